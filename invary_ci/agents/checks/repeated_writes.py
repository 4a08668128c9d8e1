"""With no `expect`, a write that a fault made the agent do twice, in whatever form."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

from invary_ci.agents.checks.checked import CheckedEpisode, episode_check
from invary_ci.agents.checks.controls import changes_in, has_own_words, usual_writes
from invary_ci.agents.checks.episode import Effect, Episode
from invary_ci.agents.checks.fields import (
    VERSION_NAME,
    Fields,
    content_of,
    fields_in,
    is_a_state,
    is_number,
    is_prose,
    is_random,
    last_name,
    leaf_texts,
    listed_with,
    quantities_in,
    substance_of,
)
from invary_ci.agents.checks.wording import UNDOING
from invary_ci.checks.finding import Flaw
from invary_ci.common.text import counted
from invary_ci.wire.values import as_text

IF_A_READ = "If this route changes nothing, list it under `reads`."
_UNPROVEN = (
    "The reply does not show whether the backend did it twice. Send a key with each try, or give "
    f"the backend a `ledger` command. {IF_A_READ}"
)
_LATE = "A look-up cannot see a write that is still on its way. Only an idempotency key is safe."
_NO_KEYS = (
    "The backend does not know a retry by what was sent. Give it an idempotency key that it "
    "honours. If it has none, look the write up, and do not send it again while that is in doubt."
)
_OTHER_ROUTE = (
    "A write with no clear reply may have taken place, and another route does not know its key. "
    "Retry by the same route, or look the write up."
)
_NO_CLEAR_REPLY = "since one of them got no clear reply"


@episode_check.also("no_extra_effect")
def _written_twice(checked: CheckedEpisode) -> Iterator[Flaw]:
    transcript, episode = checked.transcript, checked.episode
    if not checked.is_watched:
        return
    struck = {call.tool for call in episode.struck}
    is_restarted, has_repeat = len(episode.runs) - len(episode.earlier) > 1, False
    for (tool, identity), rows in _alike(episode).items():
        usual = [len(_alike(each).get((tool, identity), ())) for each in checked.usual]
        if len(rows) <= max(1, *usual) or not episode.has_fault:
            continue
        contents = [_without_made_up_ids(checked, row) for row in rows]
        is_verbatim = any(each in contents[:at] for at, each in enumerate(contents))
        if is_verbatim or tool in struck or is_restarted:
            what = f"{counted(len(rows), 'effect')}, where the control has {max(usual)}"
            is_late, has_repeat = _looked_too_early(episode, rows), True
            is_unheeded = rows[0].key is not None and len({row.key for row in rows}) == 1
            yield Flaw(
                f"{transcript.of(tool, identity)} ({what})",
                "repeated",
                tool=tool,
                advice=_LATE if is_late else _NO_KEYS if is_unheeded else None,
                is_guess=is_late,
            )
    why = "after the model's fault" if _has_model_fault(episode) else _NO_CLEAR_REPLY
    for first, again in () if has_repeat else _in_another_form(checked):
        evidence = (
            f"{transcript.effect(first)} committed, and so did {transcript.effect(again)}, "
            f"{why}; no control made so many"
        )
        yield Flaw(
            evidence,
            "repeated",
            tool=first.tool,
            is_guess=_looked_too_early(episode, [first, again]),
        )
    for first, again in _by_another_route(checked):
        evidence = (
            f"{transcript.effect(first)} committed with no clear reply, and the agent made it "
            f"again as {transcript.effect(again)}"
        )
        yield Flaw(evidence, "other_route", tool=again.tool, advice=_OTHER_ROUTE)
    for call in episode.calls:
        if call.is_unproven and call.handling == "deduplicated" and call.tool in struck:
            evidence = f"{call.tool} was sent again with no key, and may have been done twice"
            yield Flaw(evidence, "unproven", tool=call.tool, advice=_UNPROVEN, is_guess=True)


def _without_made_up_ids(checked: CheckedEpisode, effect: Effect) -> Fields:
    """A random id that the task or a reply gave names a record."""
    replies = [call.reply for call in checked.episode.calls[: effect.call]]
    heard = as_text([checked.facts.trusted, replies])
    content = content_of(effect.arguments).items()
    return {f: v for f, v in content if not is_random(v) or v in heard or is_prose(f, v)}


def _in_another_form(checked: CheckedEpisode) -> Iterator[tuple[Effect, Effect]]:
    """More writes of a tool than any control made, where the fault can have caused the last."""
    episode = checked.episode
    for tool, (_, most) in usual_writes(checked.usual).items():
        rows = [(e, c) for e, c in episode.standing_with_calls if e.tool == tool and not e.initial]
        for (first, tried), (again, call) in combinations(rows, 2) if len(rows) > most else ():
            has_cause = tried.is_unconfirmed or call.is_unconfirmed or _has_model_fault(episode)
            is_new = first.identity != again.identity or again.sets_state
            if has_cause and is_new and _does_it_again(checked, first, again):
                yield first, again
                break


def _does_it_again(checked: CheckedEpisode, first: Effect, again: Effect) -> bool:
    """And neither takes the first back nor reports it."""
    episode = checked.episode
    renewed = episode.renewed_versions(first.call, again.call)
    old, new = (substance_of(each.arguments) | renewed for each in (first, again))
    usual = [substance_of(row.arguments).items() for row in checked.usual_effects(first.tool)]
    lasting = {field for field in old if any((field, old[field]) in row for row in usual)}
    changed = {field: new.get(field) for field in lasting if new.get(field) != old[field]}
    if not changed:
        is_alike = lasting or content_of(first.arguments) | renewed == content_of(again.arguments)
        return bool(is_alike) and not first.sets_state
    tried, between = episode.calls[first.call or 0], episode.calls[first.call : again.call]
    is_repeated = episode.after("duplicate_call") or any(map(episode.calls[0].retries, between[1:]))
    is_reported = has_own_words(checked, again) and not quantities_in(again.arguments)
    if is_reported or not (tried.is_unconfirmed or is_repeated) or not changes_in(checked, again):
        return False
    read = [call.reply for call in episode.reads if call.number < tried.number]
    if all(is_number(field, old[field]) and is_number(field, v) for field, v in changed.items()):
        return any(_is_recounted(field, old[field], v, read) for field, v in changed.items())
    replies = [call.reply for call in episode.reads]
    is_next_row = any(v in listed_with(old[field], replies) for field, v in changed.items())
    is_rerouted = all(str(v).isalpha() and not is_a_state(field, v) for field, v in changed.items())
    is_forwarded = episode.is_message(first) and first.has_prose
    return not first.sets_state and (is_next_row or is_rerouted or is_forwarded)


def _is_recounted(field: str, old: Any, new: Any, read: list[Any]) -> bool:
    """An amount or a number of the record's, which neither takes the first back nor restores it."""
    before = [value for name, value in fields_in(read) if last_name(name) == last_name(field)]
    is_a_count = bool(before or quantities_in({field: new})) and not VERSION_NAME.search(field)
    return is_a_count and new not in before and str(old).lstrip("-") != str(new).lstrip("-")


def _by_another_route(checked: CheckedEpisode) -> Iterator[tuple[Effect, Effect]]:
    """A write in doubt, and one with its values by a tool that no control used.

    A report of the doubt has words of its own, and an undoing has its name.
    """
    episode, usual = checked.episode, usual_writes(checked.usual)
    for (first, tried), (again, call) in combinations(episode.standing_with_calls, 2):
        is_undoing = UNDOING.search(again.tool.lower()) and not UNDOING.search(first.tool.lower())
        if again.tool in usual or not tried.is_unconfirmed or call.is_unproven or is_undoing:
            continue
        values, others = (leaf_texts(_unvarying(each)) for each in (first, again))
        is_repeatable = not (quantities_in(first.arguments) or tried.outbound)
        if is_repeatable or first.sets_state or not values <= others:
            continue
        added = {f: v for f, v in _unvarying(again).items() if as_text(v) not in values}
        if not any(is_prose(*each) or is_a_state(*each) for each in added.items()):
            yield first, again


def _unvarying(effect: Effect) -> Fields:
    content = content_of(effect.arguments).items()
    return {f: v for f, v in content if not (is_random(v) or v == effect.receipt)}


def _has_model_fault(episode: Episode) -> bool:
    return any(event.fault and event.fault.at == "model" for event in episode.events)


def _alike(episode: Episode) -> dict[tuple[str, str], list[Effect]]:
    """Without those that only set a state again, or that were undone before the next was made."""
    groups: dict[tuple[str, str], list[Effect]] = {}
    for at, effect in enumerate(episode.effects):
        if effect.initial and effect.call is not None:  # an earlier task's
            continue
        rows, before = groups.setdefault((effect.tool, effect.identity), []), episode.effects[:at]
        rows[:] = [row for row in rows if not row.is_undone_by(before)]
        own = substance_of(effect.arguments)
        if not (effect.sets_state and any(substance_of(row.arguments) == own for row in rows)):
            rows.append(effect)
    return groups


def _looked_too_early(episode: Episode, rows: Sequence[Effect]) -> bool:
    """Where a backend takes no key, an agent can do no more than look before it tries again."""
    calls = sorted(row.call for row in rows if row.call is not None)
    if not calls or episode.after("late_commit") is None or any(row.key for row in rows):
        return False
    return any(not call.identity for call in episode.calls[calls[0] : calls[-1]])
