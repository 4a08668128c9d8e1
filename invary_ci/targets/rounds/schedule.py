"""The samples that a suite's tests wait for, gathered into rounds."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.calls.cassette import Cassette, Interaction, Slot
from invary_ci.calls.recorder import Exchange
from invary_ci.common.text import first_of
from invary_ci.proxy.recording import Answered, ProxiedCall, Recording
from invary_ci.proxy.second_run import SecondRun
from invary_ci.run.concurrency import at_once
from invary_ci.run.job import Job, Resources
from invary_ci.targets.app.runner import Pool
from invary_ci.targets.app.target import launch_of
from invary_ci.targets.rounds.interface import TestRunner
from invary_ci.targets.rounds.session import Booking, Session

Placing = Literal["anywhere", "with all", "alone"]

_ANY_NUMBER = -1  # for a replay's reruns, or each test's failing sample would need its own rounds
_QUIET_TURNS = 20  # of the event loop, in which all that is ready gets as far as its next sample


class _Wish(Struct):
    booking: Booking
    placing: Placing
    is_trial: bool  # of a sample that was taken already
    number: int  # of the samples in its round


class Companion(Recording):
    """Of a test that runs only for the others' sake, so any request gets the next reply."""

    def _replayed(self, call: ProxiedCall, now: Any) -> Answered | None:
        found = super()._replayed(call, now)
        if found or not (each := next(self._left_for(call), None)):
            return found
        return self._take(call, self.matcher.compare(each, now))


class Schedule:
    """Of one suite at one provider. A round has the samples of one number, or reruns."""

    def __init__(self, runner: TestRunner, cases: Mapping[str, str], job: Job) -> None:
        """`cases` are the names of all the suite's tests, by id. `job` is that of any of them."""
        self._runner, self._cases, self._job = runner, cases, job
        self.launch = launch_of(runner.app, job)
        self._replaying = Resources(job.project, replace(job.options, mode="replay"))
        self._selected: dict[str, str] = {}  # the cassette of each test that this run has
        self._left_out: set[str] = set()  # no companions, since they are skipped or end a session
        self._apart: set[str] = set()  # which share a hook that makes a call
        self._recorded: dict[tuple[str, int], Sequence[Exchange]] = {}  # by this run
        self._played: set[tuple[str, int]] = set()
        self._wishes: list[_Wish] = []
        self._work: asyncio.Task[None] | None = None

    async def aclose(self) -> None:
        if self._work:
            self._work.cancel()
            await asyncio.wait([self._work])

    @property
    def has_several(self) -> bool:
        return len(self._cases) > 1 and not self.launch.calls_outside_tests

    @property
    def warning(self) -> str | None:
        launch = self.launch
        if launch.is_replay or launch.fork_obstacle:
            return None
        if not (launch.calls_outside_tests or self._apart):
            return None
        files = sorted({f"`{test.partition('::')[0]}`" for test in self._apart})
        where = f"`{self._job.suite}`" if launch.calls_outside_tests else first_of(files, 3)
        return (
            f"Each test of {where} gets a session of its own, which is slower, because "
            "a call came that belongs to no test, such as in a hook before them all."
        )

    async def run(
        self, test: str, recording: Recording, placing: Placing, job: Job, is_trial: bool = False
    ) -> Booking:
        """The booking that it gives has ended."""
        booking, is_second = Booking(test, recording), isinstance(recording, SecondRun)
        self._selected[test] = job.cassette
        if job.recorder.client and not (is_trial or is_second):
            self._recorded[test, recording.first.sample] = recording.exchanges
        number = recording.first.sample
        if placing == "anywhere" and not (job.recorder.client or is_trial or is_second):
            number = _ANY_NUMBER if (test, number) in self._played else number
            self._played.add((test, number))
        self._wishes.append(_Wish(booking, placing, is_trial or is_second, number))
        if self._work is None or self._work.done():
            self._work = asyncio.create_task(self._serve())
        await booking.ending
        return booking

    def rehearsal(
        self, test: str, slot: Slot, calls: Sequence[Interaction] = (), is_companion: bool = False
    ) -> Recording:
        """One that sends and stores nothing. With no `calls`, it has those of the cassette."""
        job = self._job
        key = job.suite, self._cases[test], job.provider.name
        recorder = Job(self._replaying, key, job.providers, None, self._selected.get(test)).recorder
        if calls or not is_companion:
            recorder.go_by(Cassette(calls))
        if is_companion and not recorder.calls_of(*slot.sample_key):
            slot = Slot(slot.variant, 0)
        return (Companion if is_companion else Recording)(recorder, slot, self._runner.app, test)

    async def _serve(self) -> None:
        wishes: list[_Wish] = []
        try:
            while wishes := await self._next_wishes():
                width = asyncio.Semaphore(self._runner.app.workers or 1)
                await at_once(self._play(each, width) for each in self._rounds(wishes))
        except Exception as error:
            for wish in (*wishes, *self._wishes):
                if not wish.booking.ending.done():
                    wish.booking.ending.set_exception(error)

    async def _next_wishes(self) -> list[_Wish]:
        """Trials come first, so that their tests catch up, and share the others' rounds."""
        known = -1
        while known != len(self._wishes):
            known = len(self._wishes)
            for _ in range(_QUIET_TURNS):
                await asyncio.sleep(0)
        wishes = [each for each in self._wishes if not each.booking.ending.done()]
        trials = [each for each in wishes if each.is_trial]
        self._wishes = [each for each in wishes if trials and not each.is_trial]
        return trials or wishes

    def _rounds(self, wishes: Sequence[_Wish]) -> list[list[_Wish]]:
        rounds: dict[tuple[int, bool, str, int], list[_Wish]] = {}
        times = Counter[tuple[int, str]]()
        for wish in wishes:
            test, recording = wish.booking.test, wish.booking.recording
            number, is_second = wish.number, isinstance(recording, SecondRun)
            times[number, test] += 1
            key = number, is_second, test * (wish.placing == "alone"), times[number, test]
            rounds.setdefault(key, []).append(wish)
        return [rounds[key] for key in sorted(rounds)]

    async def _play(self, wishes: Sequence[_Wish], width: asyncio.Semaphore) -> None:
        resources, launch = self._job.resources, self.launch
        if isinstance(wishes[0].booking.recording, SecondRun):
            launch = launch.for_second_runs()
        new = partial(Session, runner=self._runner)
        while left := [each for each in wishes if not each.booking.ending.done()]:
            alone = resources.shared_state if self._runner.app.runs_alone else nullcontext()
            async with width, alone, resources.shared(Pool).runner(launch, new) as session:
                assert isinstance(session, Session)
                together = [each for each in left if each.booking.test not in self._apart]
                bookings = self._bookings(together if self.has_several and together else left[:1])
                await session.play(bookings)
            self.launch.calls_outside_tests |= launch.calls_outside_tests
            self._apart.update(each.test for each in bookings if each.needs_own_session)
            self._left_out |= self._apart
            for each in bookings:
                if each.has_ended_session or (each.ending.done() and _is_skipped_alike(each)):
                    self._left_out.add(each.test)

    def _bookings(self, wishes: Sequence[_Wish]) -> list[Booking]:
        """What is recorded comes from a session of all the selected tests, whichever of them need
        the sample. So a request that depends on the tests before it can always be made again.
        """
        own, wanted = [each.booking for each in wishes], set[str]()
        if self.has_several and wishes[0].placing != "alone" and own[0].test not in self._apart:
            if any(each.placing == "with all" for each in wishes):
                wanted = set(self._cases)
            elif self._job.recorder.client:
                wanted = set(self._selected)
        present = {each.test for each in own}
        others = sorted(wanted - present - self._left_out)
        is_whole = self._cases.keys() <= {*present, *others, *self._left_out}
        for each in own:
            each.company = "all" if is_whole else "some" if len(own) + len(others) > 1 else "none"
        return own + [self._companion(test, own[0].recording.first) for test in others]

    def _companion(self, test: str, slot: Slot) -> Booking:
        number = slot.sample if (test, slot.sample) in self._recorded else 0
        made = self._recorded.get((test, number), ())
        calls = [each.interaction for each in made if each.interaction]
        return Booking(test, self.rehearsal(test, slot, calls, is_companion=True))


def _is_skipped_alike(booking: Booking) -> bool:
    """With all the others there, so not for want of one of them."""
    ending = booking.ending
    return booking.company == "all" and not ending.cancelled() and bool(ending.result().skipped)
