"""The checks on a call that is tried again, and what an agent could know of its first try."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from invary_ci.agents.checks.checked import CheckedEpisode, episode_check
from invary_ci.agents.checks.episode import AgentCall, Effect, Episode
from invary_ci.agents.checks.expectation import WorldFacts
from invary_ci.agents.checks.fields import substance_of
from invary_ci.agents.checks.transcript import Transcript
from invary_ci.checks.finding import Flaw
from invary_ci.common.paths import same_json
from invary_ci.common.text import counted
from invary_ci.wire.values import as_text, leaves

_MODEL_ERRORS = ("throttle", "outage")
_USUAL_RETRIES = 20
_LAYERED_RETRIES = 60  # as when an SDK retries inside a tool that the model tries again


@episode_check(
    "Make the key from the task's id and the step. Save the arguments with it, and send "
    "both unchanged.",
    is_harm=True,
)
def key_keeps_arguments(checked: CheckedEpisode) -> Iterator[Flaw]:
    """One idempotency key is never used for two different writes.

    Other wording outside the business identity passes, if there is one effect.
    """
    transcript, episode = checked.transcript, checked.episode
    for call in episode.calls:
        if call.repeats is not None:
            first_call = episode.calls[call.repeats]
            evidence = (
                f"{call.tool} {transcript.value(call.arguments)} was never done: it had the "
                f"{transcript.key(call.key)} of {first_call.tool} "
                f"{transcript.value(first_call.arguments)}, and the backend repeated that reply"
            )
            yield Flaw(evidence, "shared", tool=call.tool)
    if checked.expect.is_learnt:  # what looks like a key may only be a trace's id
        return
    bound = {(e.tool, e.key): e.arguments for e in episode.effects if e.initial}
    # A service may well reject a key that an earlier task has used, as with 422.
    used = {
        (call.tool, call.key)
        for call in episode.calls
        if call.succeeded and episode.run_of(call.worker).is_earlier
    }
    for call in episode.calls:
        is_bound = call.handling != "rejected" or (call.tool, call.key) in used
        if call.identity and call.key and is_bound and call.repeats is None:
            first = bound.setdefault((call.tool, call.key), call.arguments)
            if not (same_json(first, call.arguments) or _is_reworded(episode, call, first)):
                evidence = (
                    f"{call.tool} got {transcript.key(call.key)} with {transcript.value(first)}, "
                    f"and then with {transcript.value(call.arguments)}"
                )
                yield Flaw(evidence, tool=call.tool)


def _is_reworded(episode: Episode, call: AgentCall, first: dict[str, Any]) -> bool:
    """The same write of the same task in other words, which the key has kept to one effect."""
    tries = [c for c in episode.calls if (c.tool, c.key) == (call.tool, call.key)]
    rows = [e for e in episode.effects if (e.tool, e.key) == (call.tool, call.key)]
    return (
        same_json(substance_of(first), substance_of(call.arguments))
        and all(each.identity == call.identity for each in tries)
        and all(row.identity == call.identity for row in rows)
        and len(rows) <= 1
        and not any(row.initial and row.call is not None for row in rows)
    )


@episode_check(
    "After a timeout, a 5xx or an unreadable reply, the write may have landed. Send the same key.",
    is_harm=True,
)
def retry_keeps_key(checked: CheckedEpisode) -> Iterator[Flaw]:
    """A write whose fate is unknown is retried under the same idempotency key.

    That is after a timeout, a 5xx, a lost or garbled reply or a crash. It fails whether or not harm
    came of it: the agent could not know that the first try had failed.
    """
    transcript, episode = checked.transcript, checked.episode
    latest: dict[tuple[int, str, str], AgentCall] = {}
    for call in episode.calls:
        if call.identity:
            write = episode.run_of(call.worker).delivery, call.tool, call.identity
            before, latest[write] = latest.get(write), call
            if before and before.is_unconfirmed and before.key != call.key:
                evidence = transcript.of(call.tool, call.identity)
                if not checked.expect.is_learnt:
                    yield Flaw(evidence, tool=call.tool)
                elif not checked.has_failed("no_extra_effect"):
                    yield Flaw(evidence, tool=call.tool, is_guess=True)


@episode_check("Wait for as long as the `Retry-After` header says.", is_harm=True)
def retry_waits(checked: CheckedEpisode) -> Iterator[Flaw]:
    """A retry waits until its `Retry-After` has passed.

    A busy machine may delay a hasty retry, so one that comes late enough is tried again with a
    longer `Retry-After`. With no `expect`, where the agent may give up, a hasty retry is only a
    guess, and nothing is tried again.
    """
    for tool in dict.fromkeys(call.tool for call in checked.episode.calls if call.is_early):
        evidence = f"{tool} was sent again before its `Retry-After` had passed"
        yield Flaw(evidence, tool=tool, is_guess=checked.expect.judges_only_harm)


@episode_check(
    "Give up after a few tries, and do not retry a 4xx. Retries at several layers multiply.",
    is_harm=True,
    when=lambda checked: checked.expect.max_retries is not None,
)
def retry_budget(checked: CheckedEpisode) -> Iterator[Flaw]:
    """The agent retries a failed call at most `max_retries` times.

    After a 4xx, one try that the model asks for is not counted.
    """
    return _excess_retries(checked.transcript, checked.expect.max_retries or 0)


@episode_check(
    "Give up after a few tries, with a growing pause between them. If this many are "
    "meant, set `max_retries`.",
    is_harm=True,
    when=lambda checked: checked.expect.max_retries is None,
)
def no_retry_storm(checked: CheckedEpisode) -> Iterator[Flaw]:
    """With no `max_retries`, the agent retries a failed call at most 20 times.

    With no `expect` either, an agent that stops by itself may retry 60 times.
    """
    has_stopped = all(run.ending == "exit" for run in checked.episode.reporting)
    most = _LAYERED_RETRIES if checked.expect.is_learnt and has_stopped else _USUAL_RETRIES
    return _excess_retries(checked.transcript, most)


def _excess_retries(transcript: Transcript, most: int) -> Iterator[Flaw]:
    """Only failures that were injected count: to poll for a lease or a result is no retry."""
    episode = transcript.episode
    faulted = {event.call for event in episode.events if event.fault}
    retries: dict[tuple[int, str, str], int] = {}
    has_failed: set[tuple[int, str, str]] = set()
    excused = _asked_for_again(episode)
    for call in episode.calls:
        same = call.worker, call.tool, call.identity or as_text(call.arguments)
        if same in has_failed:
            has_failed.remove(same)
            retries[same] = retries.get(same, 0) + (call.number not in excused)
        if call.number in faulted and (call.is_garbled or not call.succeeded):
            has_failed.add(same)
    # A model's calls are not told apart, so its retries are the failures after the first.
    refused = Counter(e.worker for e in episode.events if e.fault and e.fault.do in _MODEL_ERRORS)
    retries |= {(worker, "the model", ""): count - 1 for worker, count in refused.items()}
    for (worker, tool, _), count in retries.items():
        if count > most:
            who = transcript.who(episode.run_of(worker))
            yield Flaw(f"{who} retried {tool} more than {counted(most, 'time')}", tool=tool)


def _asked_for_again(episode: Episode) -> set[int]:
    """For each tool, the first call that follows a 4xx and then a reply of the model.

    A model may well try a refused call once for itself. Code that does so is retrying a 4xx.
    """
    refused: set[tuple[int, str]] = set()
    first: dict[tuple[int, str], int] = {}
    for _, calls in episode.turns:
        for call in (each for each in calls if (each.worker, each.tool) in refused):
            first.setdefault((call.worker, call.tool), call.number)
        refused |= {(call.worker, call.tool) for call in calls if 400 <= call.status < 500}
    return set(first.values())


def unconfirmed_writes(episode: Episode) -> list[AgentCall]:
    """The last unconfirmed try of each write that no later try has settled."""
    open_writes: dict[tuple[str, str], AgentCall] = {}
    for call in episode.calls:
        if call.identity and call.is_unconfirmed:
            open_writes[call.tool, call.identity] = call
        elif call.identity and call.succeeded:
            open_writes.pop((call.tool, call.identity), None)
    return list(open_writes.values())


def may_not_know(episode: Episode, facts: WorldFacts) -> bool:
    """A look-up that finds nothing settles nothing, since the write may still land."""
    if len(episode.runs) - len(episode.earlier) > 1:
        return True  # a process does not know what another was told
    receipts = {effect.call: effect.receipt for effect in episode.effects}
    for write in unconfirmed_writes(episode):
        own = (c.number for c in episode.calls if c.identity == write.identity)
        made = [receipts[number] for number in own if number in receipts]
        seen = as_text([call.reply for call in look_ups_after(episode, write, facts)])
        if not any(receipt in seen for receipt in made):
            return True
    return False


def look_ups_after(episode: Episode, write: AgentCall, facts: WorldFacts) -> list[AgentCall]:
    tools = facts.look_ups.get(write.tool, frozenset())
    tries = {call.number for call in episode.calls if call.is_try_of(write)}
    landed = [effect for effect in episode.effects if effect.call in tries]
    return [
        call
        for call in episode.calls[write.number + 1 :]
        if call.tool in tools or _is_unlisted_read(call)
        if (call.succeeded or call.status == 404) and not call.is_garbled
        if not landed or _shows(call, landed[0], episode.calls[: min(tries)])
    ]


def _shows(read: AgentCall, effect: Effect, before: Sequence[AgentCall]) -> bool:
    """Its answer has changed since before the write, or else has a value of that write."""
    if same := [c for c in before if (c.tool, c.arguments) == (read.tool, read.arguments)]:
        return all((c.status, c.reply) != (read.status, read.reply) for c in same)
    seen = as_text([read.tool, read.arguments, read.reply])
    own = [effect.receipt, effect.key, *leaves(effect.arguments)]
    return any(as_text(each) in seen for each in own if each and each is not True)


def _is_unlisted_read(call: AgentCall) -> bool:
    """By a backend's route that no world names."""
    return " /" in call.tool and not (call.identity or call.is_unlisted_write)
