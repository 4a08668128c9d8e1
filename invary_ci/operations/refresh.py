"""Recording anew, and keeping only what shows a change in behaviour."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from invary_ci.base.errors import InvaryError
from invary_ci.base.files import write_text
from invary_ci.gate.baseline import baseline_name, baseline_text
from invary_ci.operations.accept import revise
from invary_ci.report.blocks import Code, Line
from invary_ci.report.failures import counts_of, title_of
from invary_ci.results.report import Report
from invary_ci.results.result import Result
from invary_ci.run.conclude import conclude
from invary_ci.run.execute import Progress, run_plan, run_suites
from invary_ci.run.options import CaseKey, Options
from invary_ci.run.plan import Plan, make_plan
from invary_ci.suite.config import Project
from invary_ci.suite.model import Suite

KEPT_ASIDE = ".invary/refresh"


@dataclass(frozen=True, slots=True)
class Refresh:
    report: Report
    files: dict[str, str] = field(
        default_factory=dict
    )  # new texts, by path from the project's root
    changes: list[Line] = field(default_factory=list)  # why they changed
    kept_aside: str | None = None  # the folder with a regression's recording

    def write(self, root: Path) -> None:
        for name, text in self.files.items():
            write_text(root / name, text)


def refresh(
    project: Project, suites: Sequence[Suite], options: Options, progress: Progress | None = None
) -> Refresh:
    """Changes none of the project's cassettes or baselines: `Refresh.write` does."""
    stored = make_plan(project, suites, replace(options, mode="replay"))
    for task in stored.tasks:
        if task.suite.name not in stored.baselines:
            remedy = "Run `invary run --mode record` and `invary accept` first."
            raise InvaryError("has no baseline to compare with", remedy, task.suite.file)
    with tempfile.TemporaryDirectory(prefix="invary-refresh-") as folder:
        anew = replace(options, mode="record", cassettes=Path(folder), baselines=stored.baselines)
        report = run_suites(project, suites, replace(anew, confirm_changes=True), progress)
        affected = dict(_affected(report, stored)) if report.verdict == "pass" else {}
        if affected:
            anew = replace(anew, only=frozenset(affected))
            report = _topped_up(stored, anew, report, progress)
        report.mode = "refresh"
        if report.verdict == "fail":
            return Refresh(report, kept_aside=_keep_aside(Path(folder), project.root))
        if report.verdict != "pass" or not affected:
            return Refresh(report)
        files = {
            f"{stored.cassettes_name}/{task.cassette}": recording.read_text("utf-8")
            for task in stored.tasks
            if task.key in affected and (recording := Path(folder, task.cassette)).exists()
        }
        revisions = revise(
            project,
            suites,
            replace(anew, samples=None),
            stored.baselines,
            "within the noise at a refresh",
        )
        files |= {baseline_name(r.suite): baseline_text(r.new) for r in revisions if r.new != r.old}
        reasons = {tuple(line): None for lines in affected.values() for line in lines}
        return Refresh(report, files, list(reasons))


def _affected(report: Report, stored: Plan) -> Iterator[tuple[CaseKey, list[Line]]]:
    swapped = {(s.suite, s.provider): s for s in report.served if s.model_changed}
    stale = {
        _case_key(r)
        for r in run_plan(stored).results
        if r.problem and r.problem.kind == "unrecorded"
    }
    reasons: dict[CaseKey, list[Line]] = {}
    for result in report.results:
        own, title = reasons.setdefault(_case_key(result), []), Code(title_of(result))
        if served := swapped.get((result.suite, result.provider)):
            now, before = (Code(", ".join(m)) for m in (served.models, served.models_before))
            own.append([Code(result.provider), " now serves ", now, ", was ", before])
        if result.improved:
            own.append([title, f" improved: {counts_of(result)}"])
        elif result.former_answer is not None:
            now, before = Code(result.answer or "nothing"), Code(result.former_answer)
            own.append([title, " now answers ", now, ", was ", before])
        elif result.change == "new":
            own.append([title, f" is new: {counts_of(result)}"])
        if not own and _case_key(result) in stale:
            own.append([title, " had no recording of today's request"])
    return ((key, lines) for key, lines in reasons.items() if lines)


def _topped_up(stored: Plan, anew: Options, first: Report, progress: Progress | None) -> Report:
    """A baseline line that is replaced must not rest on fewer samples than it did."""
    spent = sum(used.live for used in first.usage().values())
    budget = None if anew.max_calls is None else anew.max_calls - spent
    options = replace(anew, mode="missing", at_least="baseline", max_calls=budget)
    second = run_suites(stored.project, stored.suites, options, progress)
    earlier = {result.key: result for result in first.results}
    for result in second.results:
        key = result.key
        result.usage.live += earlier[key].usage.live
        result.usage.replayed, result.recorded = 0, ()
        # Looked at twice, noise would get a second chance to pass for drift.
        result.screening = earlier[key].screening
        earlier[key] = result
    first.results = list(earlier.values())
    return conclude(first)


def _case_key(result: Result) -> CaseKey:
    return result.suite, result.case, result.provider


def _keep_aside(recording: Path, root: Path) -> str:
    write_text(root / ".invary" / ".gitignore", "*\n")
    shutil.rmtree(root / KEPT_ASIDE, ignore_errors=True)
    shutil.copytree(recording, root / KEPT_ASIDE)
    return KEPT_ASIDE
