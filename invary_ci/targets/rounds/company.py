"""Tests share a session, and yet a verdict must not depend on which others are in the round.

So a test that goes amiss is tried again on the same replies, with all the others and alone. If that
makes the difference, it is named, and from then on it gets the company that it needs.
"""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Literal

from msgspec import Struct, field

from invary_ci.calls.cassette import Interaction
from invary_ci.proxy.recording import Recording
from invary_ci.run.job import Job
from invary_ci.run.same_replies import recorded_key
from invary_ci.targets.app.ending import failure_of
from invary_ci.targets.rounds.interface import TestRunner
from invary_ci.targets.rounds.schedule import Placing, Schedule
from invary_ci.targets.rounds.session import Booking
from invary_ci.trace import Trace

Oddity = Literal["calls", "failed", "skipped", "cut short"]

_MOST_IN_VAIN = 5  # trials alone, in a row. An edit that breaks every test must not cost one each
_NEEDS_OTHERS: Mapping[Oddity, str] = {
    "calls": "makes its recorded calls only after the other tests",
    "failed": "only passes after another test",
    "skipped": "only runs after another test",
}


class Needs(Struct):
    """What a run has learnt of one test."""

    placing: Placing = "anywhere"
    warning: str | None = None
    is_retaken: bool = False  # a sample that went amiss elsewhere does not count
    examined: set[tuple[Oddity, bool]] = set()
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Rounds:
    """Of one suite at one provider."""

    def __init__(self, runner: TestRunner, cases: Mapping[str, str], job: Job) -> None:
        self.schedule, self._app = Schedule(runner, cases, job), runner.app
        self.needs = defaultdict[str, Needs](Needs)  # by test
        self._one_alone, self._in_vain = asyncio.Lock(), 0

    async def aclose(self) -> None:
        await self.schedule.aclose()

    async def was_misplaced(self, booking: Booking, trace: Trace, job: Job) -> bool:
        """For a sample that ran anywhere: whether it is to be taken again, in another company."""
        needs, oddity = self.needs[booking.test], _oddity(booking, trace, job)
        if not (oddity and (self.schedule.has_several or oddity == "cut short")):
            return False
        async with needs.lock:
            key = oddity, booking.company == "all"
            if needs.placing == "anywhere" and key not in needs.examined:
                needs.examined.add(key)
                await self._examine(booking, oddity, needs, job)
        return needs.is_retaken

    async def _examine(self, booking: Booking, oddity: Oddity, needs: Needs, job: Job) -> None:
        always = partial(self._always, booking, oddity, job)
        # A flaky test would pass for one that needs company, so each outcome must come twice.
        may_be_chance = oddity in ("failed", "skipped")
        is_partial = booking.company != "all" and oddity != "cut short"
        if is_partial and await always("with all", True):
            if not may_be_chance or await always("alone", False):
                needs.placing, needs.is_retaken = "with all", True
                needs.warning = (
                    f"{job.title} {_NEEDS_OTHERS[oddity]}, so the whole suite is run beside it, "
                    "which is slower. Give it what it needs in a fixture."
                )
            return
        has_no_recording = oddity == "calls" and not _calls_of(booking.recording)
        if booking.company == "none" or oddity == "skipped" or has_no_recording:
            return
        async with self._one_alone:
            if self._in_vain >= _MOST_IN_VAIN and oddity != "cut short":
                return
            self._in_vain += 1
            if not await always("alone", True):
                return
            self._in_vain = 0
        if may_be_chance and not await always("with all", False):
            return
        if may_be_chance and not self._app.reset:  # as it does in the user's own session
            needs.placing = "with all"
            needs.warning = (
                f"{job.title} passes alone, and fails after the other tests. One of those leaves "
                "something behind."
            )
            return
        needs.placing, needs.is_retaken = "alone", True
        if oddity != "cut short":
            how = "passes" if may_be_chance else "makes its recorded calls"
            needs.warning = (
                f"{job.title} {how} only when it runs alone, so it gets sessions of its own, which "
                "is slower. An earlier test leaves something behind, such as a cache."
            )

    async def _always(
        self, booking: Booking, oddity: Oddity, job: Job, placing: Placing, is_mended: bool
    ) -> bool:
        recording = booking.recording
        for _ in range(2 if oddity in ("failed", "skipped") else 1):
            trial = self.schedule.rehearsal(booking.test, recording.first, _calls_of(recording))
            ran = await self.schedule.run(booking.test, trial, placing, job, is_trial=True)
            ending = ran.ending.result()
            has_failed = ending.skipped or failure_of(ending, self._app, job.project.root)
            if oddity == "calls":
                is_fine = not (trial.problem or trial.unmade())
            elif trial.problem:  # a new sample has no replies past the place where it failed
                is_fine = bool(job.recorder.client) and trial.problem.kind == "unrecorded"
            else:
                is_fine = not has_failed
            if is_fine != is_mended:
                return False
        return True


def _calls_of(recording: Recording) -> list[Interaction]:
    own = recording.recorder.calls_of(*recording.first.sample_key)
    return recording.interactions if recording.sent or not own else list(own)


def _oddity(booking: Booking, trace: Trace, job: Job) -> Oddity | None:
    """Not a failure that is known, nor a timeout, which would cost too much to meet again."""
    entry, problem = job.entry(trace.slot.variant), trace.problem or trace.departure
    if booking.was_cut_short:
        return "cut short"
    if trace.skipped:
        return "skipped" if entry and booking.company != "all" else None
    if trace.error and not trace.problem:
        before = job.recorder.recorded(*recorded_key(trace)).outcome
        is_known = (entry and not entry.passed) or (before and "test_passes" in before.failed)
        return "failed" if trace.may_vary and not is_known else None
    if trace.is_live or not (entry or _calls_of(booking.recording)):
        return None
    if problem:
        return "calls" if problem.kind in ("unrecorded", "unjudgeable") else None
    return "calls" if booking.recording.unmade() and not trace.is_expected_to_fail else None
