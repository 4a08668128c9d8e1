"""Taking a canary case from the user's application. It is judged as any other canary is."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from invary_ci.base.problem import Problem
from invary_ci.base.records import digest
from invary_ci.checks.finding import Finding
from invary_ci.checks.replies.answers import NO_CALL, canonical
from invary_ci.run.apps.answers import all_calls, asserted, misses
from invary_ci.run.apps.execution import Application
from invary_ci.run.calls import Calls
from invary_ci.run.job import Job
from invary_ci.run.kind import Identity, Judged
from invary_ci.run.models.canary import CanaryKind
from invary_ci.suite.apps.canary import AppCanaryCase


class AppCanaryKind(CanaryKind):
    runs_application = True

    def __init__(self, job: Job, case: AppCanaryCase) -> None:
        super().__init__(job, case)
        self._expected_calls = case.expected_calls
        self._turns = {variant.name: case.turns_of(variant) for variant in case.variants}
        self._application = Application(job, case.app, "app_finished")
        # The accepted answer is one to the whole input, and not only to the part that is edited.
        whole = canonical(case.turns) if case.expect is None else repr(case.expected_calls)
        self._expect = digest(self._expect, whole)

    def first_request(self, variant: str) -> None:
        return None

    def can_take_former(self) -> bool:
        return False

    def identity(self, variant: str) -> Identity:
        return Identity(input=digest(canonical(self._turns[variant])), expect=self._expect)

    def source_files(self) -> Sequence[Path]:
        return self._application.source_files()

    def warnings(self) -> Sequence[str]:
        return self._application.warnings

    async def take(self, variant: str, calls: Calls) -> Judged:
        execution = await self._application.give(self._turns[variant], variant, calls)
        if execution.problem or execution.has_failed:
            return execution.judged()
        choice = all_calls(execution)
        if self._case.rule.source in ("call", "tool"):
            choice = replace(choice, text=NO_CALL)  # which is an answer, whatever was returned
        read = self._read(choice)
        findings: Sequence[Finding] = read.findings
        if self._expected_calls and read.answer is not None:
            missed = misses(execution, self._expected_calls, "expected_answer")
            if isinstance(missed, Problem):
                return Judged(problem=missed)
            findings = self.job.check_settings.apply(missed)
        judged = await asserted(
            execution.judged(findings, read.answer), self.job, variant, execution
        )
        return execution.held_to_recording(judged, self.job.entry(variant))


def kind_of(job: Job) -> AppCanaryKind:
    assert isinstance(job.case, AppCanaryCase)
    return AppCanaryKind(job, job.case)
