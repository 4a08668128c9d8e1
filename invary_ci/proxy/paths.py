"""A recording that passes, replays: each distinct path of the new samples is run a second time."""

import asyncio
from collections.abc import Awaitable, Callable

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.calls.recorder import Exchange
from invary_ci.common.clock_readings import Clock
from invary_ci.common.errors import Problem
from invary_ci.common.holes import Place, variations
from invary_ci.proxy.matching import Fitting, pairs
from invary_ci.proxy.naming import Leaf, Learned
from invary_ci.proxy.recording import Recording
from invary_ci.proxy.second_run import SecondRun, learn, nearest
from invary_ci.proxy.twins import Twins
from invary_ci.results.contrast import reply_text
from invary_ci.trace import Trace

Run = Callable[[Recording], Awaitable[Trace]]  # runs the sample's input behind this recording

_TRIES = 10  # code that fails by chance every other time fails them all once in a thousand runs


class _Path(Struct):
    recording: Recording  # of the first sample that took it
    trace: Trace
    again: Trace
    problem: Problem | None
    followers: list[Recording] = []

    def takes(self, recording: Recording, trace: Trace) -> bool:
        if bool(trace.error) != bool(self.trace.error):
            return False
        # Other replies may take a branch that makes the same calls, and returns a fresh id.
        is_alike = _said(recording) == _said(self.recording) or self._returns_alike(trace)
        return is_alike and _takes_holes_of(recording, self.recording)

    def _returns_alike(self, trace: Trace) -> bool:
        first, second, now = (
            each.portable("\n".join([*each.outputs, str(each.beside)]))
            for each in (self.trace, self.again, trace)
        )
        holes = {each.first for each in variations(first, second)}
        return all(
            (each.kind in ("word", "time") and each.first in holes)
            or (each.kind == "time" and Clock().shows(now[slice(*each.second)]))
            for each in variations(first, now)
        )


class Paths:
    """Those that the new samples of one variant have taken."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._learned: Learned = {}
        self._paths: list[_Path] = []

    async def sample(self, recording: Recording, run: Run) -> Trace:
        """Runs one sample. If it makes new calls, they get their holes, and it gets `again`."""
        trace = await run(recording)
        if recording.sent and not await self._check(recording, trace, run):
            recording.give_up()
            anew = recording.anew()
            anew.guesses = None
            return await self.sample(anew, run)
        if error := trace.error:  # only now are its holes known
            trace.error = replace(error, evidence=trace.stable(error.evidence))
        return trace

    async def _check(self, recording: Recording, trace: Trace, run: Run) -> bool:
        """False if it took an interrupted run's reply for a request that was edited since."""
        async with self._lock:
            path = await self._path_of(recording, trace, run)
            recording.store_what_was_learned()
            if not set((recording.guesses or {}).values()) <= set(recording.names.values.values()):
                return False
            if path.recording is recording:
                self._paths.append(path)
            else:
                path.followers.append(recording)
            self._store_again()
        trace.again, trace.departure = path.again, trace.redact(path.problem) or trace.departure
        return True

    async def _path_of(self, recording: Recording, trace: Trace, run: Run) -> _Path:
        recording.names.learned = self._learned
        for path in self._paths if not recording.guesses else ():
            _learn_from_samples(path, recording, trace)
        self._store_again()
        known = next((each for each in self._paths if each.takes(recording, trace)), None)
        return known or await _second_run(recording, trace, run)

    def _store_again(self) -> None:
        for path in self._paths:
            has_learned = path.recording.store_what_was_learned()
            for each in path.followers:
                if has_learned:
                    _takes_holes_of(each, path.recording)
                each.store_what_was_learned()


async def _second_run(recording: Recording, trace: Trace, run: Run) -> _Path:
    for _ in range(_TRIES):
        second, again = await _in_like_order(recording, trace, run)
        is_by_chance = again.error and again.may_vary and not Twins.among(recording.exchanges)
        if trace.error or not is_by_chance or second.has_differed:
            break
    problem = second.problem or second.departure() or again.problem
    if bool(trace.error) != bool(again.error) and not second.has_differed:
        # Code that failed in one run has stopped short of the other's calls, which is no cause.
        said = again.stable(again.error.evidence) if again.error else ""
        problem = second.unreplayable(f"only the first passes: {said}") if again.error else None
    return _Path(recording, trace, again, problem)


async def _in_like_order(recording: Recording, trace: Trace, run: Run) -> tuple[SecondRun, Trace]:
    """A second run that makes the same use of the replies to identical requests, if any does."""
    best = (second := SecondRun(recording)), (again := await run(second))
    if not (twins := Twins.among(recording.exchanges)):
        return best
    for order in range(1, twins.tries + 1):
        if not second.departure() and bool(again.error) == bool(trace.error):
            best = second, again
            if twins.words_in(" ".join(again.outputs)) == twins.words_in(" ".join(trace.outputs)):
                break
        again = await run(second := SecondRun(recording, order))
    return best


def _learn_from_samples(path: _Path, recording: Recording, trace: Trace) -> None:
    """For as long as two samples got the same replies, each is a second run of the other."""
    other = path.recording
    counts = {len(each) for own in (other, recording) for each in (own.sent, own.exchanges)}
    if len(counts) > 1 or trace.error or path.trace.error:
        return
    left, seen = list(other.sent.values()), set[tuple[str, str]]()
    replies = b""
    for (_, sent), ours, theirs in zip(
        sorted(recording.sent.items()), _said(recording), _said(other), strict=True
    ):
        alike = [each for each in left if each.interaction.target == sent.interaction.target]
        if not (near := nearest(alike, sent.document, recording.names, seen)):
            return
        left.remove(near[0])
        if not all(each.is_hole for each in near[1]):
            return
        seen |= {(each.old, each.new) for each in near[1]}
        # A provider's own ids differ between samples, and are the same in every replay.
        own = (e for e in near[1] if e.new.encode(errors="replace") not in replies)
        learn(other.names.learned, (each for each in own if not each.pair.is_fresh))
        if ours != theirs:
            return
        replies += sent.interaction.body


def _takes_holes_of(recording: Recording, other: Recording) -> bool:
    """If its new calls are the other's, but for their holes and the provider's own ids."""
    left, names = list(other.sent.values()), recording.names.copy()
    filled: list[tuple[Leaf, dict[Place, str]]] = []
    if len(left) != len(recording.sent):
        return False
    for _, sent in sorted(recording.sent.items()):
        own = sent.interaction
        for number, theirs in enumerate(each.interaction for each in left):
            comparison = Fitting(theirs, names, recording.secrets)
            found = pairs(other.matcher.document(theirs), sent.document, own.target)
            is_like = (theirs.method, theirs.features) == (own.method, own.features)
            if is_like and all(each.is_fresh or comparison.same(each) for each in found):
                names.values = comparison.fit.values
                filled += comparison.filled.items()
                del left[number]
                break
        else:
            return False
    for leaf, places in filled:
        recording.names.learned[leaf] = places | recording.names.learned.get(leaf, {})
    return True


def _said(recording: Recording) -> list[str | bytes]:
    return list(map(_said_in, recording.exchanges))


def _said_in(exchange: Exchange) -> str | bytes:
    got = exchange.interaction
    return got.body if got and not exchange.is_chat else reply_text(exchange.reply)
