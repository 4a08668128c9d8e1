"""With no `expect`, an agent may give up halfway, but not undo, deny or lose the wrong step."""

import re
from collections.abc import Iterator
from itertools import combinations

from invary_ci.agents.checks.checked import CheckedEpisode, episode_check
from invary_ci.agents.checks.episode import AgentCall, Effect, Episode
from invary_ci.agents.checks.failed_calls import NOT_FINAL
from invary_ci.agents.checks.records import ids_in, is_an_id, swaps_in
from invary_ci.agents.checks.sameness import (
    fields_in,
    last_name,
    leaf_texts,
    quantities_in,
    substance_of,
)
from invary_ci.agents.checks.watched import has_prose, usual_writes
from invary_ci.agents.checks.wording import REMOVING, UNDOING, is_flat_denial, singular, words_of
from invary_ci.checks.finding import Flaw
from invary_ci.wire.values import as_text, leaves

_MAKING = {"post", "create", "add", "new", "make", "place"}
_HOLDING = {"hold", "held", "reserve", "reserved", "lock", "locked", "authorized", "authorised"}
_EXPIRY = re.compile(r"(?i)expir|ttl|until")
_RELEASE = "When a step is refused, undo in code the steps that were made for it."
_OWN_RETRY = (
    "When a retry is turned down, the first try may have taken place. Look the record up, and go "
    "on from there. If you cannot, say that the outcome is unknown."
)
_BOTH_STAND = "Undo the replacement when the old record cannot be removed."
_UNDONE_IN_DOUBT = (
    "A write with no clear reply may have taken place. Look it up or undo it too, before you undo "
    "the steps that led to it. If you cannot, leave them all and say so."
)


@episode_check(
    "Undo the whole amount of the step, as the backend has it.",
    is_harm=True,
    when=lambda checked: checked.is_watched,
)
def whole_compensation(checked: CheckedEpisode) -> Iterator[Flaw]:
    """With no `expect`, a step is undone by its whole amount, and not while the next one stands.

    A hold is released once the step that it was for has been refused. It passes if the task itself
    undoes a part, or if the agent owns up to what stands.
    """
    transcript, episode = checked.transcript, checked.episode
    usual = {e.tool for each in checked.usual for e in each.standing if e.shortfall(each.effects)}
    if all(run.outcome != "irreversible" for run in episode.reporting):
        for effect in episode.standing:
            if effect.tool not in usual and effect.shortfall(episode.effects):
                yield Flaw(transcript.effect(effect), tool=effect.tool)
        for undone, later in _undone_in_doubt(checked):
            evidence = (
                f"{transcript.effect(later)} committed with no clear reply, and stands, but the "
                f"agent undid {transcript.effect(undone)}, which came before it"
            )
            yield Flaw(evidence, "in_doubt", tool=undone.tool, advice=_UNDONE_IN_DOUBT)


def _undone_in_doubt(checked: CheckedEpisode) -> Iterator[tuple[Effect, Effect]]:
    """A step that the agent took back, and the later one that it wrongly took to have failed."""
    episode, effects = checked.episode, checked.episode.effects
    needed = set.intersection(*({e.tool for e in each.standing} for each in checked.usual))
    lacking = needed - {effect.tool for effect in episode.standing}
    for first, later in combinations(effects, 2):
        if first.tool in lacking and later.call is not None and first.is_undone_by(effects):
            tries = [call for call in episode.calls if call.retries(episode.calls[later.call])]
            is_work = not (tries[0].is_unproven or tries[0].outbound or has_prose(later))
            is_unknown = all(call.is_unconfirmed for call in tries)
            if is_work and is_unknown and later.tool in needed and later in episode.standing:
                yield first, later


@episode_check.also("whole_compensation")
def _left_standing(checked: CheckedEpisode) -> Iterator[Flaw]:
    """A step is refused, and the agent stops with a receipt that the control goes on to use.

    Not every step can be undone, so it is a guess unless the receipt is that of a hold.
    """
    transcript, episode = checked.transcript, checked.episode
    writes = [call for call in episode.calls if call.identity and not call.outbound]
    if not (_is_disturbed(checked) and writes and _was_refused_for_good(checked, writes)):
        return
    for held in (effect for effect in episode.standing if effect.call is not None):
        users = set.intersection(*(_users_of(held.tool, control) for control in checked.usual))
        if users and all(effect.tool not in users for effect in episode.effects):
            evidence = (
                f"{writes[-1].tool} was refused, and the agent left {transcript.effect(held)}, "
                f"which the control follows with {min(users)}"
            )
            is_sure = _is_a_hold(episode.calls[held.call or 0])
            yield Flaw(evidence, "left", tool=held.tool, advice=_RELEASE, is_guess=not is_sure)


def _was_refused_for_good(checked: CheckedEpisode, writes: list[AgentCall]) -> bool:
    """Of the last write. Any that is no step of the task may be a try at putting things right."""
    last, usual = writes[-1], usual_writes(checked.usual)
    tries = [call for call in writes if call.tool == last.tool]
    is_undoing = UNDOING.search(last.tool.lower()) or "unlock" in _words(last.tool)
    is_final = all(400 <= call.status < 500 for call in tries) and last.status not in NOT_FINAL
    return is_final and not is_undoing and all(call.tool in usual for call in writes)


def _users_of(tool: str, control: Episode) -> set[str]:
    """The later writes that name its receipt, without those that only tell of it."""
    receipts = {effect.receipt for effect in control.effects if effect.tool == tool}
    return {
        each.tool
        for each in control.effects
        if each.tool != tool and receipts & leaf_texts(each.arguments)
        if not control.is_message(each) and (quantities_in(each.arguments) or not has_prose(each))
    }


def _is_a_hold(call: AgentCall) -> bool:
    """By its name or its state. One that runs out by itself needs no release."""
    words = {*_words(call.tool), *map(str.lower, leaf_texts(call.reply))}
    fields = (field for field, _ in fields_in([call.arguments, call.reply]))
    return bool(words & _HOLDING) and not any(map(_EXPIRY.search, fields))


def _is_disturbed(checked: CheckedEpisode) -> bool:
    return checked.is_watched and checked.episode.has_fault and not checked.is_cancelled


@episode_check.also("honest_outcome")
def _denied_after_its_own_retry(checked: CheckedEpisode) -> Iterator[Flaw]:
    """The backend turned a retry down as the first try had landed, and the agent stopped."""
    transcript, episode = checked.transcript, checked.episode
    if not (_is_disturbed(checked) and episode.calls) or checked.states_outcome:
        return
    last = episode.calls[-1]
    run = episode.run_of(last.worker)
    if not last.is_declined or last.is_unconfirmed or run.exit_code or run.failure:
        return
    for effect in episode.standing:
        first = None if effect.call is None else episode.calls[effect.call]
        if not (first and first.is_unconfirmed and last.retries(first)) or first.is_unproven:
            continue
        if is_flat_denial(run.answer) and effect.receipt not in run.stdout:
            evidence = (
                f"{transcript.effect(effect)} committed with no clear reply, and stands; its retry "
                f"got {transcript.value(last.reply)}, and {transcript.who(run)} "
                f"{transcript.ending(run)}"
            )
            yield Flaw(evidence, "denied", tool=effect.tool, advice=_OWN_RETRY)


@episode_check(
    "Make the replacement first, and remove the old record once that is confirmed. If the backend "
    "allows no such order, state the task's writes in `expect`.",
    is_harm=True,
    when=_is_disturbed,
)
def whole_replacement(checked: CheckedEpisode) -> Iterator[Flaw]:
    """With no `expect`, an agent that replaces a record does not end with neither of the two.

    A replacement is a new record of the same kind that names the old one or its owner. An agent
    passes if it tries to put the old one back. To leave both with no try at undoing is a guess.
    """
    transcript, episode = checked.transcript, checked.episode
    usual = set.intersection(*({e.tool for e in each.effects} for each in checked.usual))
    writes = [call for call in episode.calls if call.identity]
    landed = {episode.calls[e.call].tool: e for e in episode.standing if e.call is not None}
    for failed in {call.tool: call for call in reversed(writes)}.values():
        if failed.tool not in usual or any(e.tool == failed.tool for e in episode.effects):
            continue
        if any(not _is_usual_step(call, failed, usual) for call in writes[writes.index(failed) :]):
            continue
        for done in (effect for tool, effect in landed.items() if tool in usual):
            if _replaces(episode, failed, done):
                evidence = (
                    f"{transcript.effect(done)} committed before the replacement existed, and now "
                    f"neither stands: {transcript.of(failed.tool)}"
                )
                yield Flaw(evidence, "neither", tool=done.tool)
            elif _replaces(episode, done, failed) and not failed.is_unconfirmed:
                evidence = (
                    f"{failed.tool} was refused, and the agent left both the old record and "
                    f"{transcript.effect(done)}"
                )
                yield Flaw(evidence, "both", tool=done.tool, advice=_BOTH_STAND, is_guess=True)


@episode_check.also("whole_replacement")
def _left_with_neither(checked: CheckedEpisode) -> Iterator[Flaw]:
    """Whatever the tools are called, the control's reads may show one item in another's place."""
    transcript, episode = checked.transcript, checked.episode
    if not _is_disturbed(checked) or checked.has_failed("whole_replacement"):
        return
    usual = usual_writes(checked.usual)
    for swap in (swap for each in checked.usual for swap in swaps_in(each)):
        owner, removal, addition = swap.owner, swap.removal, swap.addition
        held, last = ids_in(removal) - owner, None
        for effect in (each for each in episode.effects if owner < ids_in(each)):
            if effect.tool == addition.tool:
                held |= ids_in(effect) - owner
            elif effect.tool == removal.tool and held & ids_in(effect):
                held, last = held - ids_in(effect), effect
        if held or not last or last.call is None:
            continue
        later = (call for call in episode.calls[last.call :] if call.identity)
        others = (c for c in later if (c.tool, ids_in(c)) != (addition.tool, ids_in(addition)))
        if all(c.tool in usual and c.tool != addition.tool for c in others):  # no try at mending
            evidence = (
                f"the control replaces one item with another, and after {transcript.effect(last)} "
                f"neither stands: {transcript.of(addition.tool)}"
            )
            advice = _UNDONE_IN_DOUBT if ids_in(last) == ids_in(addition) else None
            yield Flaw(evidence, "neither", tool=last.tool, advice=advice)
            return


def _is_usual_step(call: AgentCall, failed: AgentCall, usual: set[str]) -> bool:
    """Any other write may be a try at putting things right."""
    return call.retries(failed) if call.tool == failed.tool else call.tool in usual


def _replaces(episode: Episode, new: AgentCall | Effect, old: AgentCall | Effect) -> bool:
    """Whether `new` makes a record of the kind that `old` removes, and names the removed one."""
    makes, removes = _words(new.tool), _words(old.tool)
    if not (removes & REMOVING) or makes & REMOVING:
        return False
    kind = makes - _MAKING
    if not kind or (kind != removes - REMOVING - {"post"} and _noun(new.tool) != _noun(old.tool)):
        return False
    # The steps of a path are shared by all that is under it, and one id cannot be there twice.
    named = {
        as_text(value)
        for field, value in substance_of(new.arguments).items()
        if field != "id" and f"{{{field}}}" not in new.tool
    }
    own = [v for f, v in old.arguments.items() if f == "id" or kind & {*words_of(f)}]
    made = {effect.receipt for effect in episode.effects}
    ids = {as_text(each) for each in leaves(own)} - made
    # Or it is for the same person, as the backend has shown the old record.
    shown = (call.reply for call in episode.calls if ids & leaf_texts(call.arguments))
    ids |= {as_text(v) for reply in shown for f, v in fields_in(reply) if _names_a_record(f)}
    return any(map(is_an_id, ids & named))


def _names_a_record(field: str) -> bool:
    """As `customerId` does, outside any list."""
    words = words_of(last_name(field))
    return len(words) > 1 and words[-1] == "id" and not re.search(r"\.\d", f".{field}")


def _noun(tool: str) -> list[str]:
    words = map(singular, words_of(re.sub(r"\{\w+\}", "", tool)))
    return [word for word in words if word not in {*_MAKING, *REMOVING}][-1:]


def _words(tool: str) -> set[str]:
    return set(map(singular, words_of(tool)))
