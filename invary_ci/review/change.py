"""A proposed change, judged by its base. The command and the action both go through here."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.base.errors import InvaryError
from invary_ci.gate.baseline import Baseline, baseline_name
from invary_ci.gate.verdict import with_accepted
from invary_ci.report.blocks import Line, Section
from invary_ci.results.report import Report
from invary_ci.results.result import Result
from invary_ci.review.acceptance import accepted_sections, find_accepted
from invary_ci.review.base import Base
from invary_ci.review.moves import following_renames
from invary_ci.review.weakening import find_weakenings
from invary_ci.run.plan import load_baselines, suite_names
from invary_ci.suite.config import Project
from invary_ci.suite.model import Suite

_FIRST_RUN = (
    "The base branch has no baseline, so this is a first run. It is judged by its own baseline, "
    "if it has one."
)
# Whether a reviewer has agreed to what the change accepts, and a line that says so or says how to.
Approval = Callable[[], tuple[bool, Line]]


class Review(Struct, frozen=True):
    report: Report
    accepted: Sequence[Result]
    approval: Line

    def sections(self, most: int) -> Iterator[Section]:
        return accepted_sections(self.accepted, self.report, self.approval, most)


class Change:
    def __init__(self, base: Base, project: Project, suites: Sequence[Suite]) -> None:
        self._project, self._suites = project, suites
        self._base = following_renames(base, suite_names(project, suites), suites)
        self._proposed = load_baselines(project, suites)

    @property
    def baselines(self) -> Mapping[str, Baseline]:
        """Those that the run goes by."""
        stored, names = self._base.baselines, suite_names(self._project, self._suites)
        return {n: stored[n] for n in names if n in stored} if stored else self._proposed

    def check_merged(self, report: Report) -> None:
        """Shards that went by the change's own baselines took what it accepts for known."""
        if report.base == self._base.commit:
            return
        counted = self.baselines
        for suite in sorted({result.suite for result in report.results}):
            if self._proposed.get(suite) != counted.get(suite):
                cause = (
                    "differs from the base's, and the shards did not run against the base "
                    f"{self._base.commit[:12]}"
                )
                remedy = "Run each shard with the action, or with the same `--base` as the merge."
                raise InvaryError(cause, remedy, baseline_name(suite))

    def review(self, report: Report, approval: Approval) -> Review:
        first_run = () if self._base.baselines else (_FIRST_RUN,)
        warnings = dict.fromkeys([*self._base.warnings, *report.warnings, *first_run])
        report = replace(report, warnings=tuple(warnings))
        report, accepted = find_accepted(report, self._suites, self._proposed)
        is_approved, line = approval() if accepted else (False, [])
        if is_approved:
            report = with_accepted(report, {result.key for result in accepted})
        weakened = find_weakenings(
            self._base, self._project, self._suites, self._proposed, report, accepted
        )
        return Review(replace(report, base=self._base.commit, weakened=weakened), accepted, line)
