"""The user's own tests as a target. Each of them is a case."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from msgspec.structs import replace

from invary_ci.calls.cassette import Slot
from invary_ci.checks.finding import Flaw
from invary_ci.common.errors import InvaryError
from invary_ci.common.names import readable_id
from invary_ci.common.records import digest
from invary_ci.common.text import clip
from invary_ci.gate.baseline import EXPECTED_FAILURE
from invary_ci.gate.evidence import Source
from invary_ci.project.config import Project
from invary_ci.proxy.recording import Recording
from invary_ci.report.advice import KEPT_ASIDE, spelled
from invary_ci.results.behaviour import AT, FAILURE, PAST, mark_of
from invary_ci.results.result import Result
from invary_ci.run.concurrency import in_own_loop
from invary_ci.run.job import Job
from invary_ci.run.judging import code_check, judge_trace
from invary_ci.run.suite import USUAL_SAMPLES, Case, Sampled, Suite, Target, Variant
from invary_ci.targets.app.ending import Ending, failure_of, setup_problem
from invary_ci.targets.app.failures import known_type
from invary_ci.targets.app.spec import App
from invary_ci.targets.app.target import note_ending
from invary_ci.targets.rounds.borrowing import borrow
from invary_ci.targets.rounds.company import Rounds
from invary_ci.targets.rounds.interface import ListedTest, TestRunner, numbered
from invary_ci.targets.rounds.lister import Lister
from invary_ci.targets.rounds.session import Booking
from invary_ci.targets.rounds.source_blocks import block_at, lines_at
from invary_ci.trace import Input, Judgement, Trace

ASSERTED = "asserted"  # begins the code of a finding on a test that ran as far as an assertion
_MOST_LINES = 100  # above a failure, that are known to have passed


@code_check(
    "Mend the code or the prompt, or correct the test. If it may fail now and then, set a "
    "`pass_rate`.",
    when=lambda trace: trace.given.check_on_failure == "test_passes",
)
def test_passes(trace: Trace) -> Iterator[Flaw]:
    """Your own test passes."""
    if trace.error:
        yield trace.error


class TestId(Input, frozen=True, kw_only=True):
    check_on_failure: ClassVar[str] = "test_passes"
    node_id: str
    file: str | None
    line: int = 0

    @property
    def digest(self) -> str:
        return digest(self.node_id)

    @property
    def digest_for_outcome(self) -> str:
        """Its input is only its name."""
        return ""


class TestCase(Case, frozen=True, kw_only=True):
    compares_providers = True
    alone: tuple[str, ...] = ()  # the command that runs only this test

    def judge(self, trace: Trace, variant: str, job: Job) -> Judgement:
        if not trace.is_expected_to_fail:
            return Judgement(trace) if trace.skipped else judge_trace(trace, job.check_settings)
        return Judgement(trace, answer=EXPECTED_FAILURE)

    def compare(
        self, variant: str, own: list[Judgement], case: Mapping[str, Sampled], job: Job
    ) -> list[Judgement]:
        return [each for each in own if not each.trace.skipped]

    def describe(
        self, results: list[Result], case: Mapping[str, Sampled], job: Job
    ) -> list[Result]:
        lines = (each.trace.error_line for own in case.values() for each in own.judgements)
        line = next(filter(None, lines), self.line)
        return [replace(r, line=line, debug=self._debug(case[r.variant], job)) for r in results]

    def _debug(self, sampled: Sampled, job: Job) -> str | None:
        """For a sample in which the test itself failed, and whose replies are kept."""
        failed = [each for each in sampled.judgements if each.trace.error and each.findings]
        if not (failed and self.alone) or job.options.mode == "live":
            return None
        sample = min(failed, key=lambda each: not each.newly_failed).trace.slot.sample
        flags = ["--suite", job.suite, "--sample", str(sample + 1)]
        flags += ["--provider", job.provider.name] * (len(job.providers) > 1)
        if job.options.cassettes:
            is_refresh = job.options.confirm_changes
            flags += ["--cassettes", KEPT_ASIDE if is_refresh else job.resources.cassettes[1]]
        return spelled("exec", [*flags, "--", *self.alone])


class TestsTarget(Target):
    is_application = lists_cases = takes_cases_at_once = True

    def __init__(
        self, runner: TestRunner, line: int, sampling: Mapping[str, Any], may_skip: Sequence[str]
    ) -> None:
        self._runner, self._line, self._sampling, self._may_skip = runner, line, sampling, may_skip
        # These are known once the tests are listed.
        self._skipped_files: Mapping[str, str] = {}  # why
        self._names: dict[str, str] = {}  # of the cases, by id
        self._lister: Lister | None = None

    def why_unlisted(self, case: str) -> str | None:
        skipped = self._skipped_files.items()
        return next((why for module, why in skipped if _is_within(case, module)), None)

    def is_run_by(self, runners: Collection[str]) -> bool:
        """They are given by their keys."""
        return self._runner.key in runners

    def names_tests_in(self, path: Path, root: Path) -> bool:
        """Whether its arguments name that file, or a folder above it."""
        own = (root / word.partition("::")[0] for word in self._runner.arguments)
        return any(os.path.exists(each) and path.is_relative_to(each.resolve()) for each in own)

    def may_skip(self, case: str) -> bool:
        return any(_is_within(case, each) or fnmatchcase(case, each) for each in self._may_skip)

    @property
    def program(self) -> App:
        return self._runner.app

    def cases(self, suite: Suite, project: Project) -> tuple[Case, ...]:
        cases, spellings, runner = [], Counter[str](), self._runner
        self._names = {}
        # Not in the runner's order, which a plugin may shuffle.
        for test in sorted(self._tests(suite, project), key=lambda t: (t.file or "", t.line, t.id)):
            name = self._names[test.id] = numbered(runner.name_of(test), spellings)
            given = TestId(node_id=test.id, file=test.file, line=test.line)
            cases.append(
                TestCase(
                    name=name,
                    file=test.file,
                    line=test.line if test.file else self._line,
                    variants=(Variant.of("plain", given),),
                    code_digest=runner.code_digest(test, project.root),
                    alone=runner.debug_command(test),
                    **self._sampling,
                )
            )
        return tuple(cases)

    async def run(self, given: Input, slot: Slot, source: Source, job: Job) -> Trace:
        assert isinstance(given, TestId)
        rounds = job.of_suite(self._new_rounds, job)
        needs = rounds.needs[given.node_id]
        ran_anywhere = needs.placing == "anywhere"
        booking, trace = await self._sample(given, slot, source, job, rounds)
        if ran_anywhere and await rounds.was_misplaced(booking, trace, job):
            booking.recording.give_up()
            _, trace = await self._sample(given, slot, source, job, rounds)
        trace.warnings += filter(None, [needs.warning, rounds.schedule.warning])
        return trace

    def _new_rounds(self, job: Job) -> Rounds:
        rounds = Rounds(self._runner, self._names, job)
        if self._lister:
            self._lister.hand_over(rounds.schedule.launch, job)
        return rounds

    async def _sample(
        self, given: TestId, slot: Slot, source: Source, job: Job, rounds: Rounds
    ) -> tuple[Booking, Trace]:
        bookings: list[Booking] = []

        async def run(recording: Recording) -> Trace:
            placing, schedule = rounds.needs[given.node_id].placing, rounds.schedule
            booking = await schedule.run(given.node_id, recording, placing, job)
            bookings.extend([booking] * (type(recording) is Recording))
            trace = Trace(given=given, slot=slot, source=source)
            trace.is_partial = self._is_partial(booking.ending.result(), recording, slot, job)
            ending, who = booking.ending.result(), f"A test of `{job.suite}`"
            ending = note_ending(ending, schedule.launch, recording, trace, job, who)
            return self._with_ending(trace, ending, given, job)

        begin = partial(Recording, job.recorder, slot, self.program, given.node_id)
        trace = await job.paths[slot.variant].sample(recording := begin(), run)
        miss = trace.problem if trace.problem and trace.problem.kind == "unrecorded" else None
        if miss and job.may_borrow and recording.lender.files:
            trace.problem = await borrow(recording, miss, run, job)
            if not trace.problem:
                trace = await job.paths[slot.variant].sample(begin(), run)
        return bookings[-1], trace

    def _is_partial(self, ending: Ending, recording: Recording, slot: Slot, job: Job) -> bool:
        """Only a sample that several tests share can be."""
        return False

    def _with_ending(self, trace: Trace, ending: Ending, given: TestId, job: Job) -> Trace:
        if not trace.problem:
            trace.skipped = ending.skipped
            trace.is_expected_to_fail = ending.is_expected_to_fail and not ending.skipped
        places = ending.error.places if ending.error and not ending.error.phase else ()
        if trace.error and places and ending.error and ending.error.type in self._runner.assertions:
            trace.error = replace(trace.error, code=f"{ASSERTED}:{trace.error.code}")
        if trace.error and ending.error:
            # Without its message, since a runner's quotes the test's code and all its values.
            is_assertion = ending.error.type in self._runner.assertions
            kind = known_type(ending.error, job.entry(trace.slot.variant))
            kind = "AssertionError" if is_assertion else trace.portable(kind)
            trace.failures = {f"{FAILURE} {kind}": 1}
        trace.error_line = next((line for file, line in places if file == given.file), None)
        if trace.error and trace.error_line and given.file:
            lines = lines_at(job.project.root / given.file)
            trace.failures |= _how_far(lines, given.line, trace.error_line, trace.redact)
        return trace

    def _tests(self, suite: Suite, project: Project) -> Sequence[ListedTest]:
        """Finding them runs the user's code."""
        app, key = self.program, self._runner.key
        self._lister = Lister(self._runner, project, suite)
        rounds = self._sampling.get("samples", USUAL_SAMPLES)
        found = in_own_loop(self._lister.listing(rounds), leaves_open=True)
        if isinstance(found, Ending):
            problem, failure = setup_problem(found, app), failure_of(found, app, project.root)
            why = problem.cause if problem else failure and failure.evidence
            cause = f"no test was collected: {why}"
            mend = f"Mend it, until `{self._runner.listing_command}` passes."
            remedy = problem.remedy if problem else mend
        elif found.tests:
            self._skipped_files = found.skipped
            return found.tests
        elif found.skipped:
            module, reason = min(found.skipped.items())
            cause = f"`{key}` skips every module, such as {module} ({clip(reason, 300)})"
            remedy = "Give the tests what they need, or take the skip out."
        else:
            cause = f"`{key}` selects no test"
            remedy = "Correct its arguments. Paths start at the project's root."
        raise InvaryError(cause, remedy, suite.file, self._line)


def _how_far(
    lines: Sequence[str], first: int, failed: int, redact: Callable[[str], str]
) -> dict[str, int]:
    """By its statements' text, which outlasts an edit to the others."""
    numbers = range(max(min(first + 1, failed), failed - _MOST_LINES), failed + 1)
    *above, own = (clip(" ".join(redact(block_at(lines, n)).split()), 200) for n in numbers)
    marks = dict.fromkeys(mark_of(each) for each in above if each not in ("", own))
    return {AT + own: 1, PAST + " ".join(marks): 1}


def _is_within(test: str, scope: str) -> bool:
    """The scope is a folder, a module, a class, or a test with all its parameters."""
    scope = readable_id(scope).removesuffix("/")
    return test == scope or test.startswith((f"{scope}/", f"{scope}::", f"{scope}["))
