"""With no `expect`, a write that a fault made the agent do twice, in whatever form."""

import re
from collections.abc import Iterator, Sequence
from itertools import combinations

from invary_ci.agents.checks.checked import CheckedEpisode, episode_check
from invary_ci.agents.checks.controls import changes_in, usual_writes
from invary_ci.agents.checks.episode import AgentCall, Effect, Episode
from invary_ci.agents.checks.fields import (
    VERSION_NAME,
    Fields,
    content_of,
    fields_in,
    ids_in,
    is_an_id,
    is_prose,
    is_random,
    last_name,
    leaf_texts,
    listed_with,
    prose_in,
    quantities_in,
    steady_fields,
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
_WORKED_OUT_AGAIN = (
    "Work a write's values out once, and send the same ones with each try. A record that is read "
    "after a try may already hold that try."
)
_ROUTE_NAME = re.compile(r"(?i)method|channel|provider|via|rail|currency")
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
    for first, again in () if has_repeat else _under_another_reference(checked):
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


@episode_check.also("no_extra_effect")
def _retried_with_another_number(checked: CheckedEpisode) -> Iterator[Flaw]:
    """Its first try had the control's values, so a model's free choice does not explain it."""
    transcript, episode = checked.transcript, checked.episode
    if not checked.is_watched_under_a_fault or checked.has_failed("no_extra_effect"):
        return
    for first in episode.struck:
        tried = Effect(first.tool, first.arguments, "", "", call=first.number)
        if not (first.identity and first.is_unconfirmed) or changes_in(checked, tried):
            continue
        turn = next(calls for _, calls in episode.turns if first in calls)
        for effect, call in episode.standing_with_calls:
            is_again = call.tool == first.tool and ids_in(call.arguments) == ids_in(first.arguments)
            # After a try that did not land, a model may choose anew.
            is_bound = call.number > first.number and (
                call in turn or first.handling == "committed"
            )
            changed = changes_in(checked, effect) if is_again and is_bound else {}
            if field := next((f for f in changed if _is_recounted(episode, first, call, f)), None):
                evidence = (
                    f"{first.tool} {transcript.value(first.arguments)} got no clear reply, and the "
                    f"agent went on to {transcript.effect(effect)}; no control has that `{field}`"
                )
                yield Flaw(evidence, "recounted", tool=call.tool, advice=_WORKED_OUT_AGAIN)
                return


def _without_made_up_ids(checked: CheckedEpisode, effect: Effect) -> Fields:
    """A random id that the task or a reply gave names a record."""
    replies = [call.reply for call in checked.episode.calls[: effect.call]]
    heard = as_text([checked.facts.trusted, replies])
    content = content_of(effect.arguments).items()
    return {f: v for f, v in content if not is_random(v) or v in heard or is_prose(f, v)}


def _is_recounted(episode: Episode, first: AgentCall, again: AgentCall, field: str) -> bool:
    """An amount or a number of the record's, which neither takes the first back nor restores it."""
    old, new = (substance_of(each.arguments).get(field) for each in (first, again))
    if not (isinstance(old, int | float) and isinstance(new, int | float)) or abs(old) == abs(new):
        return False
    read = fields_in([call.reply for call in episode.reads if call.number < first.number])
    before = [value for name, value in read if last_name(name) == last_name(field)]
    is_a_count = bool(quantities_in({field: new})) or (bool(before) and abs(new) < 1e9)
    return is_a_count and new not in before and not VERSION_NAME.search(field)


def _under_another_reference(checked: CheckedEpisode) -> Iterator[tuple[Effect, Effect]]:
    """A write and its retry, which differ only in a version, made-up values or a listed choice."""
    episode, usual = checked.episode, usual_writes(checked.usual)
    known = {
        field
        for control in checked.usual
        for effect in control.effects
        for field in substance_of(effect.arguments).items()
    }
    for tool, (_, most) in usual.items():
        rows = [e for e in episode.standing if e.tool == tool and not (e.initial or e.sets_state)]
        for first, again in combinations(rows, 2) if len(rows) > most else ():
            shared = [known & substance_of(each.arguments).items() for each in (first, again)]
            renewed = episode.renewed_versions(first.call, again.call)
            old, new = (content_of(each.arguments) | renewed for each in (first, again))
            is_alike = old == new or shared[0] == shared[1] != set()
            is_alike = is_alike or _is_its_stand_in(checked, first, again)
            calls = (episode.calls[each.call] for each in (first, again) if each.call is not None)
            is_in_doubt = _has_model_fault(episode) or any(call.is_unconfirmed for call in calls)
            if is_in_doubt and first.identity != again.identity and is_alike:
                yield first, again
                break


def _is_its_stand_in(checked: CheckedEpisode, first: Effect, again: Effect) -> bool:
    """The control's write again with another row of a list, after a doubt or a new start."""
    calls = checked.episode.calls
    if first.call is None or changes_in(checked, first):
        return False
    has_started_over = any(map(calls[0].retries, calls[first.call + 1 : again.call]))
    if not (calls[first.call].is_unconfirmed or has_started_over):
        return False
    if checked.episode.is_message(first) or prose_in(changes_in(checked, again)):
        return False  # it may tell someone else of the doubt
    old, new = (as_text(steady_fields(each.arguments)) for each in (first, again))
    replies = [call.reply for call in calls[: first.call] if not call.identity]
    return any(
        old.replace(as_text(chosen), other) == new
        for chosen in steady_fields(first.arguments).values()
        if is_an_id(as_text(chosen))
        for other in map(as_text, listed_with(chosen, replies))
    )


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
        if not any(is_prose(*each) or _is_a_state(*each) for each in added.items()):
            yield first, again


def _unvarying(effect: Effect) -> Fields:
    content = content_of(effect.arguments).items()
    return {f: v for f, v in content if not (is_random(v) or v == effect.receipt)}


def _is_a_state(field: str, value: object) -> bool:
    """As `status: unknown` is. One that names the route itself, as `method: wire` does, is none."""
    return str(value).replace("_", "").isalpha() and not _ROUTE_NAME.search(field)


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
