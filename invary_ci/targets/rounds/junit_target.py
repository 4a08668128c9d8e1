"""`kind: tests` under a runner that cannot tell whose call each is.

One case is the whole round, with the cassette and the checks on its replies. Each test is a case
too, whose sample is its own part of that round.
"""

import asyncio
from collections import Counter
from collections.abc import Mapping

from msgspec.structs import replace

from invary_ci.calls.cassette import Callee, Slot
from invary_ci.calls.recorder import Exchange
from invary_ci.checks.finding import Flaw
from invary_ci.common.errors import Problem
from invary_ci.gate.evidence import Origin, Source
from invary_ci.project.config import Project
from invary_ci.proxy.recording import Recording, is_write
from invary_ci.run.baselines import replies_digest
from invary_ci.run.job import Job, Options, Resources
from invary_ci.run.suite import Case, Suite
from invary_ci.targets.app.ending import Ending, Raised, failure_of
from invary_ci.targets.rounds.company import Rounds
from invary_ci.targets.rounds.schedule import Companion
from invary_ci.targets.rounds.target import TestId, TestsTarget
from invary_ci.targets.rounds.with_junit import ROUND, JUnit
from invary_ci.trace import Input, Trace
from invary_ci.wire.reply import Reply

_WHOLE = TestId(node_id=ROUND, file=None)
_ABSENT = "the JUnit file does not list it"
_Played = tuple[Trace, Mapping[str, Ending]]  # a round, and how each of its tests ended


class _Shared:
    """Of one suite at one provider."""

    def __init__(self, job: Job) -> None:
        """The round's own case comes first, unless the run leaves it out."""
        key = job.suite, ROUND, job.provider.name
        self.job = (
            job if job.case == ROUND else Job(job.resources, key, job.providers, job.baseline)
        )
        self.rounds: dict[tuple[int, int], asyncio.Task[_Played]] = {}  # by sample and rerun
        self.asked = Counter[tuple[str, int]]()  # by test and sample

    async def aclose(self) -> None:
        """A test may have needed more rounds after their own case was saved."""
        tasks = self.rounds.values()
        is_whole = all(each.done() and not each.cancelled() for each in tasks)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self.job.recorder.save(is_whole)


class JUnitTarget(TestsTarget):
    _runner: JUnit

    def cases(self, suite: Suite, project: Project) -> tuple[Case, ...]:
        provider = suite.providers[0].name
        job = Job(
            Resources(project, Options()), (suite.name, ROUND, provider), suite.providers, None
        )
        is_recorded, first = job.recorder.calls_of("plain", 0), Slot("plain", 0)
        rehearsal = Companion(job.recorder, first, self.program, "")
        self._runner.rehearsal = rehearsal if is_recorded else None
        found = sorted(super().cases(suite, project), key=lambda each: each.name != ROUND)
        self.has_listed_all = len(found) > 1
        return found[0], *(replace(each, hold=frozenset()) for each in found[1:])

    def recording_job(self, job: Job) -> Job:
        return job.of_suite(_Shared, job).job

    async def run(self, given: Input, slot: Slot, source: Source, job: Job) -> Trace:
        assert isinstance(given, TestId)
        shared = job.of_suite(_Shared, job)
        key = slot.sample, shared.asked[given.node_id, slot.sample]
        shared.asked[given.node_id, slot.sample] += 1
        if key not in shared.rounds:
            shared.rounds[key] = asyncio.create_task(self._play(slot, source, shared.job))
        whole, tests = await asyncio.shield(shared.rounds[key])
        if given.node_id != ROUND:
            return self._part(whole, tests, given, source, job)
        if not (self.has_listed_all or whole.problem) and _passes_over_tests(whole, job):
            cause = "the accepted tests could not be listed, since their first run wrote no JUnit"
            problem = Problem("unjudgeable", cause, "Make `run` write it each time, and run again.")
            return replace(whole, source=source, problem=problem)
        unlisted = [name for name, each in tests.items() if each.error and name not in self._names]
        failure = (
            failure_of(tests[unlisted[0]], self.program, job.project.root) if unlisted else None
        )
        if failure and not (whole.error or whole.problem):
            evidence = f"`{unlisted[0]}`, which only some rounds have, fails: {failure.evidence}"
            flaw = Flaw(evidence, unlisted[0], said=failure.said)
            return replace(whole, source=source, error=flaw, may_vary=True)
        return replace(whole, source=source)

    def _new_rounds(self, job: Job) -> Rounds:
        return Rounds(self._runner, {ROUND: ROUND}, job)

    async def _play(self, slot: Slot, source: Source, job: Job) -> _Played:
        if job.recorder.client:
            job.recorder.origins.setdefault(slot.sample_key, Origin(source, job.recorder.run))
        rounds = job.of_suite(self._new_rounds, job)
        booking, trace = await self._sample(_WHOLE, slot, source, job, rounds)
        tests = booking.ending.result().tests
        if any(each.error for each in tests.values()):  # they may have met an outage, or given up
            if not trace.exchanges:  # and not because of a cache: the build may have failed
                trace.problem = booking.recording.problem
            trace.problem = trace.problem or booking.recording.provider_error
            trace.departure = trace.departure if trace.is_live else None
        return trace, tests

    def _is_partial(self, ending: Ending, recording: Recording, slot: Slot, job: Job) -> bool:
        """An accepted test that did not run explains why calls are missing, and is told itself.
        So does one that may skip.
        """
        keys = job.baseline.entries if job.baseline and ending.tests else ()
        accepted = {case for case, _, provider in keys if provider == job.provider.name}
        accepted.update(filter(self.may_skip, self._names.values()) if ending.tests else ())
        ran = {self._names.get(test) for test, own in ending.tests.items() if not own.skipped}
        recorded = Counter(call.slot.sample for call in job.earlier.interactions)
        has_fewer = len(recording.exchanges) < (recorded[slot.sample] or recorded[0])
        return has_fewer and bool(accepted - ran - {ROUND})

    def _part(
        self, whole: Trace, tests: Mapping[str, Ending], given: TestId, source: Source, job: Job
    ) -> Trace:
        trace = Trace(given=given, slot=whole.slot, source=source)
        trace.exchanges, trace.problem = _marks_of(whole, self.recording_job(job)), whole.problem
        trace.redact, trace.stable = whole.redact, whole.stable
        if trace.problem or not tests:  # as at a limit
            return replace(trace, error=None if trace.problem else whole.error)
        has_failed = whole.error or any(each.error for each in tests.values())
        cut_short = Ending(error=Raised("it did not run", f"another failed, and {_ABSENT}"))
        ending = tests.get(given.node_id, cut_short if has_failed else Ending(skipped=_ABSENT))
        if failure := failure_of(ending, self.program, job.project.root):
            trace.error = Flaw(whole.stable(failure.evidence), failure.code, said=failure.said)
        trace.log, trace.may_vary = ending.stderr, bool(failure)
        return self._with_ending(trace, ending, given, job)


def _passes_over_tests(whole: Trace, job: Job) -> bool:
    """Whether the run could pass with only the round's own case."""
    own, keys = job.entry("plain"), job.baseline.entries if job.baseline else ()
    has_fallen = whole.error and own and own.status == "pass"
    return not has_fallen and any(case != ROUND for case, _, _ in keys)


def _marks_of(whole: Trace, job: Job) -> list[Exchange]:
    """What the gate must know of a test's round: which replies it had, of which run, and whether it
    wrote to a host. The calls themselves are judged and counted once, with the round.
    """
    calls = [each.interaction for each in whole.exchanges if each.interaction]
    if whole.is_partial and whole.is_replayed:  # the same on a machine that skips no test
        calls = list(job.recorder.calls_of(*whole.slot.sample_key))
    if not calls:
        return []
    newest = max(calls, key=lambda each: each.origin.run)
    body = replies_digest((0, each) for each in calls).encode()
    target: Callee = "host" if any(map(is_write, calls)) else "provider"
    mark = replace(newest, slot=whole.slot, target=target, method="POST", sent=b"", body=body)
    return [Exchange(Reply(), mark, replayed=whole.is_replayed)]
