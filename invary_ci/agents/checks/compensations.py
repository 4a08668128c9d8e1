"""With no `expect`, an agent may give up halfway, but must undo the right steps, and wholly."""

import re
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from itertools import combinations

from invary_ci.agents.checks.checked import CheckedEpisode, episode_check
from invary_ci.agents.checks.controls import FieldChange, changes_by, is_surplus, usual_writes
from invary_ci.agents.checks.episode import AgentCall, Effect, Episode
from invary_ci.agents.checks.fields import fields_in, ids_in, leaf_texts, quantities_in
from invary_ci.agents.checks.refused_writes import NOT_FINAL
from invary_ci.agents.checks.versions import other_state
from invary_ci.agents.checks.wording import UNDOING, singular_words
from invary_ci.checks.finding import Flaw

_HOLDING = {"hold", "held", "reserve", "reserved", "lock", "locked", "authorized", "authorised"}
_EXPIRY = re.compile(r"(?i)expir|ttl|until")
_RELEASE = "When a step is refused, undo in code the steps that were made for it."
_IN_REVERSE = "Undo the steps from the last to the first, and stop at one that cannot be undone."
UNDONE_IN_DOUBT = (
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

    Once a step has been refused, a hold for it is released, and half of a move between two records
    is put back. It passes if the task itself undoes a part, or if the agent owns up to what stands.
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
            yield Flaw(evidence, "in_doubt", tool=undone.tool, advice=UNDONE_IN_DOUBT)


def _undone_in_doubt(checked: CheckedEpisode) -> Iterator[tuple[Effect, Effect]]:
    """A step that the agent took back, and the later one that it wrongly took to have failed."""
    episode, effects = checked.episode, checked.episode.effects
    needed = set.intersection(*({e.tool for e in each.standing} for each in checked.usual))
    lacking = needed - {effect.tool for effect in episode.standing}
    for first, later in combinations(effects, 2):
        if first.tool in lacking and later.call is not None and first.is_undone_by(effects):
            tries = [call for call in episode.calls if call.retries(episode.calls[later.call])]
            is_work = not (tries[0].is_unproven or tries[0].outbound or later.has_prose)
            is_unknown = all(call.is_unconfirmed for call in tries)
            if is_work and is_unknown and later.tool in needed and later in episode.standing:
                yield first, later


@episode_check.also("whole_compensation")
def _reset_under_a_later_step(checked: CheckedEpisode) -> Iterator[Flaw]:
    """The record goes back to a state in which the amount that has moved is due again."""
    transcript, episode, usual = checked.transcript, checked.episode, usual_writes(checked.usual)
    if any(_resets_in(each) for each in checked.usual):
        return
    if any(call.tool not in usual and not call.outbound for call in episode.writes):
        return  # it may have undone that step too, or have called for a person
    for change, first, reset in _resets_in(episode):
        start, end = map(episode.effects.index, (first, reset))
        between = [each for each in episode.effects[start + 1 : end] if each in episode.standing]
        for later in between:
            is_for_it = change.record in ids_in(later.arguments) and not later.sets_state
            # One more write of its tool may be the entry that reverses it.
            if is_for_it and quantities_in(later.arguments) and not is_surplus(checked, later):
                evidence = (
                    f"the agent put the `{change.field}` of {transcript.text(change.record)} back "
                    f"to {transcript.value(change.before)}, and left {transcript.effect(later)}"
                )
                yield Flaw(evidence, "reset", tool=reset.tool, advice=_IN_REVERSE)


def _resets_in(episode: Episode) -> list[tuple[FieldChange, Effect, Effect]]:
    """Each state that one write gave to a record and the last one has taken back."""
    changes = [(c, e) for e in episode.effects for c in changes_by(episode, e)]
    last = {(change.record, change.field): (change, effect) for change, effect in changes}
    return [
        (change, effect, reset)
        for change, effect in changes
        for back, reset in [last[change.record, change.field]]
        if back.after == change.before and other_state(change.field, str(change.before))
    ]


@episode_check.also("whole_compensation")
def _left_standing(checked: CheckedEpisode) -> Iterator[Flaw]:
    """A step is refused, and the agent stops with a receipt that the control goes on to use.

    Not every step can be undone, so it is a guess unless the receipt is that of a hold.
    """
    transcript, episode = checked.transcript, checked.episode
    if not (refused := _refused_for_good(checked)):
        return
    for held, call in episode.standing_with_calls:
        users = set.intersection(*(_users_of(held.tool, control) for control in checked.usual))
        if users and all(effect.tool not in users for effect in episode.effects):
            evidence = (
                f"{refused.tool} was refused, and the agent left {transcript.effect(held)}, "
                f"which the control follows with {min(users)}"
            )
            is_sure = _is_a_hold(call)
            yield Flaw(evidence, "left", tool=held.tool, advice=_RELEASE, is_guess=not is_sure)


@episode_check.also("whole_compensation")
def _left_unbalanced(checked: CheckedEpisode) -> Iterator[Flaw]:
    """Each control moves a number from one record to another, and the agent stops in between."""
    transcript, episode = checked.transcript, checked.episode
    if not (refused := _refused_for_good(checked)):
        return
    for field, changes in _changes_of_numbers(episode).items():
        usual = [_changes_of_numbers(control).get(field, []) for control in checked.usual]
        is_a_move = all(len(each) > 1 and not sum(by for _, by in each) for each in usual)
        has_tried_to_undo = any(
            ids_in(refused.arguments) == ids_in(effect.arguments) for effect, _ in changes
        )
        if is_a_move and (gap := sum(by for _, by in changes)) and not has_tried_to_undo:
            evidence = (
                f"{refused.tool} was refused, and the agent left "
                f"{transcript.effect(changes[0][0])}: the records' `{field}` is off by {gap:g}, "
                "where the control keeps its sum"
            )
            yield Flaw(evidence, "unbalanced", tool=changes[0][0].tool, advice=_RELEASE)


def _changes_of_numbers(episode: Episode) -> dict[str, list[tuple[Effect, Decimal]]]:
    changes = defaultdict(list)
    for effect in episode.effects:
        for each in changes_by(episode, effect):
            if {type(each.before), type(each.after)} <= {int, float}:
                by = Decimal(str(each.after)) - Decimal(str(each.before))
                changes[each.field].append((effect, by))
    return changes


def _refused_for_good(checked: CheckedEpisode) -> AgentCall | None:
    """The last write. One that is no step of the task may be a try at putting things right."""
    writes = [call for call in checked.episode.writes if not call.outbound]
    if not (checked.is_watched_under_a_fault and writes):
        return None
    last, usual = writes[-1], usual_writes(checked.usual)
    tries = [call for call in writes if call.is_try_of(last)]
    is_undoing = UNDOING.search(last.tool.lower()) or "unlock" in singular_words(last.tool)
    is_final = all(400 <= call.status < 500 for call in tries) and last.status not in NOT_FINAL
    is_of_the_task = all(call.tool in usual for call in writes)
    return last if is_final and is_of_the_task and not is_undoing else None


def _users_of(tool: str, control: Episode) -> set[str]:
    """The later writes that name its receipt, without those that only tell of it."""
    receipts = {effect.receipt for effect in control.effects_of(tool)}
    return {
        each.tool
        for each in control.effects
        if each.tool != tool and receipts & leaf_texts(each.arguments)
        if not control.is_message(each) and (quantities_in(each.arguments) or not each.has_prose)
    }


def _is_a_hold(call: AgentCall) -> bool:
    """By its name or its state. One that runs out by itself needs no release."""
    words = {*singular_words(call.tool), *map(str.lower, leaf_texts(call.reply))}
    fields = (field for field, _ in fields_in([call.arguments, call.reply]))
    return bool(words & _HOLDING) and not any(map(_EXPIRY.search, fields))
