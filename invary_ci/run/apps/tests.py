"""Taking and judging one of the user's own tests."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.base.records import digest
from invary_ci.gate.baseline import EXPECTED_FAILURE
from invary_ci.results.result import Result
from invary_ci.run.apps.execution import Application
from invary_ci.run.calls import Calls
from invary_ci.run.job import Job
from invary_ci.run.kind import Identity, Judged, Kind, Seen
from invary_ci.suite.apps.tests import PytestCase


class Outcome(Struct, frozen=True):
    judged: Judged | None  # None: the test was skipped
    skipped: str | None = None
    line: int | None = None  # of the test's own file, where it failed


class PytestKind(Kind[Outcome]):
    compares_providers = True
    runs_application = True

    def __init__(self, job: Job, case: PytestCase) -> None:
        super().__init__(job)
        self._case, self._application = case, Application(job, case.app, "test_passes")
        self._is_newly_expected_to_fail = False

    def identity(self, variant: str) -> Identity:
        return Identity(input=digest(self._case.node_id))

    def source_files(self) -> Sequence[Path]:
        return [self.job.plan.project.root / self._case.file] if self._case.file else []

    def warnings(self) -> Sequence[str]:
        title = f"`{self.job.suite.name} / {self._case.name}`"
        marked = f"{title} was accepted as an ordinary test, and is now expected to fail."
        return [*self._application.warnings, *[marked] * self._is_newly_expected_to_fail]

    async def take(self, variant: str, calls: Calls) -> Outcome:
        name = self._case.node_id
        execution = await self._application.run(json.dumps(name), name, variant, calls)
        ending, entry = execution.ending, self.job.entry(variant)
        if not execution.problem and ending.skipped:
            return Outcome(None, ending.skipped)
        if not execution.problem and ending.is_expected_to_fail:
            self._is_newly_expected_to_fail = entry is not None and entry.answer is None
            return Outcome(Judged(answer=EXPECTED_FAILURE))
        places = ending.error.places if ending.error and not ending.error.phase else ()
        line = next((line for file, line in places if file == self._case.file), None)
        return Outcome(execution.held_to_recording(execution.judged(), entry), line=line)

    def judge(
        self, variant: str, observations: Sequence[Outcome], seen: Mapping[str, Seen[Outcome]]
    ) -> list[list[Judged]]:
        return [[each.judged] if each.judged else [] for each in observations]

    def skipped(self, observations: Sequence[Outcome]) -> str | None:
        return observations[0].skipped if all(each.skipped for each in observations) else None

    def describe(self, results: list[Result], seen: Mapping[str, Seen[Outcome]]) -> list[Result]:
        lines = (each.line for own in seen.values() for each in own.observations if each.line)
        line = next(lines, self._case.line)
        return [replace(result, line=line) for result in results]


def kind_of(job: Job) -> PytestKind:
    assert isinstance(job.case, PytestCase)
    return PytestKind(job, job.case)
