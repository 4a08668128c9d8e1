"""Taking and judging a contract case whose requests the user's application writes."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import to_builtins
from msgspec.structs import replace

from invary_ci.base.problem import Problem
from invary_ci.base.records import digest
from invary_ci.checks.replies.answers import NO_CALL, canonical, tool_names
from invary_ci.run.apps.answers import all_calls, asserted, misses
from invary_ci.run.apps.execution import Application
from invary_ci.run.calls import Calls
from invary_ci.run.job import Job
from invary_ci.run.kind import Identity, Judged, Kind, Seen
from invary_ci.suite.apps.contract import AppContractCase


class AppContractKind(Kind[Judged]):
    compares_providers = True
    runs_application = True

    def __init__(self, job: Job, case: AppContractCase) -> None:
        super().__init__(job)
        self._case, self._application = case, Application(job, case.app, "app_finished")
        self._identity = Identity(
            input=digest(canonical(case.turns)), expect=digest(canonical(to_builtins(case.expect)))
        )

    def identity(self, variant: str) -> Identity:
        return self._identity

    def source_files(self) -> Sequence[Path]:
        return self._application.source_files()

    def warnings(self) -> Sequence[str]:
        return self._application.warnings

    async def take(self, variant: str, calls: Calls) -> Judged:
        case, job = self._case, self.job
        execution = await self._application.give(case.turns, variant, calls)
        if execution.problem:
            return execution.judged()
        missed = misses(execution, case.expect, "expected_call") if case.expect else []
        if isinstance(missed, Problem):
            return Judged(problem=missed)
        answer, entry = tool_names(all_calls(execution)), job.entry(variant)
        judged = execution.judged(job.check_settings.apply(missed), answer)
        is_held = (
            case.expect is None
            and not execution.has_failed
            and job.check_settings.uses_built_in("still_calls")
            and (entry is None or entry.input == self._identity.input)
        )
        judged = replace(judged, made_call=answer != NO_CALL if is_held else None)
        return execution.held_to_recording(await asserted(judged, job, variant, execution), entry)

    def judge(
        self, variant: str, observations: Sequence[Judged], seen: Mapping[str, Seen[Judged]]
    ) -> list[list[Judged]]:
        return [[judged] for judged in observations]


def kind_of(job: Job) -> AppContractKind:
    assert isinstance(job.case, AppContractCase)
    return AppContractKind(job, job.case)
