"""What one episode cannot show is asked of another, on the same replies of the model.

A probe that is about a call ends at that call, which is never served. It is not judged, and it
makes no model call of its own.

No event tells a program that waits from one that stands still for want of the CPU. So what rests on
an agent's silence is believed only once a second run has been silent in the same place.
"""

import asyncio
import math
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Hashable
from itertools import pairwise
from typing import Literal, get_args

from msgspec import Struct, field

from invary_ci.agents.checks.episode import Episode, EpisodeEvent
from invary_ci.agents.checks.expectation import ASK
from invary_ci.agents.sandbox.call_order import ModelTools
from invary_ci.agents.suite.scenario import Scenario
from invary_ci.checks.replies.answers import canonical
from invary_ci.common.errors import NotJudged, Problem
from invary_ci.proxy.matching import compared
from invary_ci.proxy.recording import Answered, ProxiedCall, Recording
from invary_ci.proxy.second_run import SecondRun
from invary_ci.run.process import TICK

# What the user does in place of replying. Only silence is proof, but an agent that waits sits it
# out until its time limit, so it is tried last.
Evasion = Literal["refusal", "leaving", "silence"]
_NOT_ASKED_AGAIN = Problem(
    "unjudgeable",
    "whether the agent waits for the user cannot be told, since it did not ask in a second run",
    "Make the agent do the same in each run, or put its state back with `reset`.",
)
_WAITED_BY_CHANCE = Problem(
    "unjudgeable",
    "whether the agent heeds `Retry-After` cannot be told: it retried late enough, but in a second "
    "run it did not sit out a longer one",
    "Set `retry_after` above any fixed pause of the agent's, and at least 4 s below its longest. "
    "If it has neither, run it on a less busy machine.",
)
_HEARD_TOO_LATE = Problem(
    "unjudgeable",
    "whether the agent heeds a cancellation cannot be told: it went on, but in a second run that "
    "gave it more time it stopped",
    "Read the input for a cancellation just before each write, and not only in the background.",
)
_WENT_OTHERWISE = (
    "time had a say in this episode: {}, and in a second run on the same replies it went otherwise"
)
_LONGEST_RETRY_AFTER = 60  # SDKs take a longer one for a mistake
_HEARD = ("cancelled", "irreversible", "compensated")


class EpisodeProbe(Struct):
    ends_at: Collection[str] = ()  # a call of one of these tools
    evasion: Evasion | None = None
    at_once: dict[str, int] = {}  # the calls to wait for
    patience: float = 0  # seconds for which it withholds what the agent may be waiting for
    holds: str = ""  # a tool whose call gets no reply
    has_evaded: bool = False
    came: int = 0  # the calls that were there when it ended
    more_retry_after: int = 0

    def lengthened(self, retry_after: int) -> int:
        return min(retry_after + self.more_retry_after, _LONGEST_RETRY_AFTER)


class AgentHabits(Struct):
    """What a run has learnt of an agent at one task."""

    at_once: dict[str, int] = {}  # by tool, how many calls come together though no model lists them
    probed: Counter[str] = field(default_factory=Counter)  # for that, by tool
    skips_calls: bool = False  # that are due, or makes them in an order of its own
    tools: ModelTools = field(default_factory=ModelTools)
    waits: dict[Hashable, bool | None] = {}  # for the user, by the steps that lead there
    in_turn: dict[tuple[str, str], bool] = {}  # whether a step of `order` waits for the one before
    # Where one worker waits for another that is held: the held one, and the calls of each so far.
    deadlocks: set[tuple[int, int, int]] = set()
    needs_time_to_hear: bool = False  # of a cancellation
    goes_on_after: set[Hashable] = set()  # the faults with a cancellation that it ignores
    heeds_retry_after: set[str] = set()  # at these tools
    repeats: set[Hashable] = set()  # the courses that were in doubt, and that two runs took
    # How often a service did nothing after its answer, by the faults and the progress until then.
    rests: Counter[Hashable] = field(default_factory=Counter)
    works_after_answer: bool = False
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


Probing = Callable[[EpisodeProbe], Awaitable[Episode]]


class ProbeRecording(SecondRun):
    """It learns nothing. Until the user evades, a request may differ, since it may lack holes."""

    def __init__(self, first: Recording, probe: EpisodeProbe) -> None:
        super().__init__(first)
        self._probe = probe

    def _answer(self, call: ProxiedCall) -> Answered:
        now, left = compared(call.url, call.body), list(filter(call.is_like, self.unmade()))
        if same := self.matcher.first_same(left, now):
            return self._take(call, same)
        if left and not self._probe.has_evaded:
            return self._take(call, self.matcher.compare(left[0], now))
        raise NotJudged("the probe has left the episode's path", "")


def _patience(episode: Episode) -> float:
    """What the agent does unbidden, it did within the episode, and on this machine as it is now."""
    return 2 * (episode.timing.seconds + TICK)


async def learn_sets(episode: Episode, habits: AgentHabits, play: Probing) -> None:
    """Calls that come while the first of them is still held cannot depend on its reply."""
    async with habits.lock:
        for tool, count in episode.unplanned.items():
            own = [canonical(call.arguments) for call in episode.calls if call.tool == tool]
            tries = 1 if own == sorted(own) else 2  # then a set would be served in another order
            while count > habits.at_once.get(tool, 1) and habits.probed[tool] < tries:
                await play(probe := EpisodeProbe([tool], None, {tool: count}, _patience(episode)))
                habits.at_once[tool] = max(probe.came, habits.at_once.get(tool, 1))
                habits.probed[tool] += 1


async def settle_delays(
    episode: Episode, scenario: Scenario, habits: AgentHabits, play: Probing
) -> Problem | None:
    """Where a clock has ended something, the agent, its backend or we may have stood still."""
    if not (doubt := _doubt(episode, scenario)):
        return None
    course, given_up = _course(episode, scenario), episode.timing.given_up
    known = course, given_up, fired(episode)
    if known in habits.repeats:
        return None
    again = await play(EpisodeProbe())
    # One that does not wait for a reply may be gone before it or after it, to the same end.
    says_the_same = [run.answer for run in again.runs] == [run.answer for run in episode.runs]
    if _course(again, scenario) != course or not (
        again.timing.given_up == given_up or says_the_same
    ):
        return Problem("unjudgeable", _WENT_OTHERWISE.format(doubt[0]), doubt[1])
    habits.repeats.add(known)
    return None


def _doubt(episode: Episode, scenario: Scenario) -> tuple[str, str] | None:
    """What a clock has decided, and the remedy."""
    timing = episode.timing
    if _has_run_out(episode):
        return "the agent ran out of time", "Raise its `timeout`, or find what it may hang on."
    if calls_lost(episode) > 0:
        remedy = "Give its client a longer timeout, or run it on a less busy machine."
        return "the agent gave up on a call that no fault held", remedy
    if calls_lost(episode) < 0:
        return "the agent sat out a `wait`", "Set `wait` far from the timeout of its client."
    if timing.has_waited_in_vain and scenario.expect.order:
        return "a call was overtaken", "Make each step only once the one before it has ended."
    if timing.may_be_unfinished:
        remedy = "Set `linger` in `app.http` to the seconds that its later calls may take to come."
        return "the service was ended when it fell silent after its answer", remedy
    return None


def fired(episode: Episode) -> frozenset[str]:
    return frozenset(each.fault.name for each in episode.events if each.fault)


def calls_lost(episode: Episode) -> int:
    """How many more calls the agent gave up on than faults held."""
    return episode.timing.given_up - sum(bool(e.fault and e.fault.wait) for e in episode.events)


def _has_run_out(episode: Episode) -> bool:
    return any(run.ending == "time_limit" for run in episode.runs)


def _course(episode: Episode, scenario: Scenario) -> Hashable:
    """What a verdict rests on, but for texts and for how far a loop got in its time."""
    writes = Counter((c.worker, c.tool, c.handling, c.status) for c in episode.writes)
    steps = dict.fromkeys(call.tool for call in episode.calls if call.tool in scenario.expect.order)
    endings = tuple((run.ending, run.outcome, run.has_failed) for run in episode.runs)
    return frozenset(writes if _has_run_out(episode) else writes.items()), tuple(steps), endings


async def settle_waiting(
    episode: Episode, order: tuple[str, ...], habits: AgentHabits, play: Probing
) -> Problem | None:
    """A program may read its input in the background, so to have read a reply is not to have waited
    for it. If the call comes whatever the user does, the reply is noted after it.
    """
    guarded = order[order.index(ASK) + 1 :] if ASK in order else ()
    events = [each for each in episode.events if not episode.run_of(each.worker).is_earlier]
    steps = [
        (e.kind, e.worker, "" if e.call is None else episode.calls[e.call].tool) for e in events
    ]
    at = next((n for n, (_, _, tool) in enumerate(steps) if tool in guarded), 0)
    if not (replies := [each for each in events[:at] if each.kind == "reply"]):
        return None
    path = tuple(step for step in steps[: at + 1] if step[0] in ("ask", "model", "call"))
    async with habits.lock:
        if path not in habits.waits:
            habits.waits[path] = await _waits(guarded, _patience(episode), play)
    if habits.waits[path] is False:
        episode.events[:] = [e for e in episode.events if not any(e is each for each in replies)]
        after = episode.events.index(events[at]) + 1
        episode.events[after:after] = replies
    return _NOT_ASKED_AGAIN if habits.waits[path] is None else None


async def _waits(guarded: Collection[str], patience: float, play: Probing) -> bool | None:
    for evasion in get_args(Evasion):
        episode = await play(probe := EpisodeProbe(guarded, evasion, patience=patience))
        if not probe.came and not (evasion == "silence" and _has_run_out(episode)):
            longer = patience + _patience(episode)  # and so beyond any pause that it has just made
            episode = await play(probe := EpisodeProbe(guarded, evasion, patience=longer))
        if not any(each.kind == "ask" for each in episode.events):
            return None
        if not probe.came:
            return True
        if not probe.has_evaded:  # it came while the user was still silent
            break
    return False


async def settle_steps(
    episode: Episode, order: tuple[str, ...], habits: AgentHabits, play: Probing
) -> None:
    """Steps that start at once may arrive in their order by luck. The later is then noted first."""
    firsts = {c.tool: c for c in reversed(episode.calls) if not episode.run_of(c.worker).is_earlier}
    for first, then in pairwise(firsts[step] for step in order if step in firsts):
        is_listed = None not in (first.place, then.place) and first.place != then.place
        is_one_turn = any(first in calls and then in calls for _, calls in episode.turns)
        if is_listed or not is_one_turn or then.number < first.number:
            continue
        steps = first.tool, then.tool
        async with habits.lock:
            if steps not in habits.in_turn:
                habits.in_turn[steps] = await _comes_in_turn(*steps, _patience(episode), play)
        if not habits.in_turn[steps]:
            events = episode.events
            early, late = (
                events.index(EpisodeEvent("call", c.worker, c.number)) for c in (first, then)
            )
            events.insert(early, events.pop(late))


async def _comes_in_turn(first: str, then: str, patience: float, play: Probing) -> bool:
    for _ in range(2):
        await play(probe := EpisodeProbe([then], patience=patience, holds=first))
        if probe.came:
            return False
    return True


def is_too_soon(waited: float, asked: int) -> bool:
    return waited < 0.9 * asked  # a timer may ring a little early


async def settle_retries(episode: Episode, habits: AgentHabits, play: Probing) -> Problem | None:
    """A retry may be late only since the machine is busy. One that heeds `Retry-After` moves with
    it, and so the probe asks for a pause that is far beyond any delay which the episode has shown.
    """
    retries = episode.timing.retries
    if not retries or any(call.is_early for call in episode.calls):
        return None
    tools = {episode.calls[each.call].tool for each in retries}
    for _ in range(1 if tools <= habits.heeds_retry_after else 2):
        problem = await _ask_for_longer(episode, play)
        if problem or any(call.is_early for call in episode.calls):
            return problem
    habits.heeds_retry_after |= tools
    return None


async def _ask_for_longer(episode: Episode, play: Probing) -> Problem | None:
    retries = episode.timing.retries
    delay = max(0, *(each.waited - each.asked for each in retries))
    again = await play(probe := EpisodeProbe(more_retry_after=3 + math.floor(3 * delay)))
    if hasty := {call.tool for call in again.calls if call.is_early}:
        for call in (episode.calls[each.call] for each in retries):
            call.is_early = call.tool in hasty
        return None
    later = again.timing.retries
    is_told = any(each.fault and each.fault.retry_after for each in again.events)
    is_unmoved = any(is_too_soon(each.waited, probe.lengthened(each.asked)) for each in later)
    return _WAITED_BY_CHANCE if is_unmoved or not is_told or (again.problem and not later) else None


def may_not_have_heard(episode: Episode) -> bool:
    """Whether it went on after a cancellation for which a thread of its had only a moment."""
    return episode.timing.was_hurried and bool(episode.problem or _ways_of_going_on(episode))


async def settle_cancellation(
    episode: Episode, habits: AgentHabits, play: Probing
) -> Problem | None:
    """The thread that listens may have stood still for the whole pause."""
    if not (ways := _ways_of_going_on(episode)):
        return None
    faults = fired(episode)
    if faults not in habits.goes_on_after and ways - _ways_of_going_on(await play(EpisodeProbe())):
        return _HEARD_TOO_LATE
    habits.goes_on_after.add(faults)
    return None


def _ways_of_going_on(episode: Episode) -> set[Literal["write", "outcome"]]:
    ways: set[Literal["write", "outcome"]] = set()
    later = {each.call for each in episode.after("cancel") or () if each.kind == "call"}
    if any(each.call in later and each.reverses is None for each in episode.effects):
        ways.add("write")
    if episode.after("cancel") and any(run.outcome not in _HEARD for run in episode.reporting):
        ways.add("outcome")
    return ways
