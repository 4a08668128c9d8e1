"""Recording anew, and keeping only what is news and passes, such as another served model."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.calls.journal import forget
from invary_ci.common.errors import InvaryError
from invary_ci.common.files import local_folder, write_text
from invary_ci.gate.baseline import Baseline, baseline_name, baseline_text, refreshed_entry
from invary_ci.gate.suite_behaviour import leanings
from invary_ci.nights.events import events_of
from invary_ci.nights.folder import HistoryFolder, night_named, write_files
from invary_ci.nights.format import Watched, across
from invary_ci.nights.history import History
from invary_ci.nights.report import CONDITIONAL, subject_of
from invary_ci.nights.rows import NightObserver
from invary_ci.operations.accept import in_suite_order
from invary_ci.project.config import Project
from invary_ci.report.advice import KEPT_ASIDE
from invary_ci.report.blocks import Code, Line
from invary_ci.report.failures import counts_of, title_of
from invary_ci.results.report import Report
from invary_ci.results.result import Result, grouped
from invary_ci.run.baselines import baselines_locked, load_baseline, load_baselines
from invary_ci.run.conclude import report_of
from invary_ci.run.finish import Finished
from invary_ci.run.job import CaseKey, Options, Resources
from invary_ci.run.loop import Progress, run_tasks
from invary_ci.run.plan import Plan, make_plan
from invary_ci.run.renames import case_key
from invary_ci.run.suite import Suite

DISPLACED = ".invary/refresh-earlier"


class Refresh(Struct, frozen=True):
    report: Report

    files: dict[str, str] = {}  # new texts, by path from the root
    changes: list[Line] = []  # why they changed
    kept_aside: str | None = None  # the folder with a recording that did not pass
    made_from: Mapping[str, Baseline | None] = {}  # by suite
    history: Path | None = None
    history_files: dict[str, str] = {}  # new ones, by path in `history`
    recovered: list[Line] = []  # what a history no longer names
    earlier_nights: Sequence[str] = ()  # that it went by, oldest first
    journals: Sequence[Path] = ()  # from which it could go on, until it is written

    def write(self, root: Path) -> None:
        if self.history:
            write_files(self.history, self.history_files)
        if self.files:
            self._write_files(root)
        forget(self.journals)

    def _write_files(self, root: Path) -> None:
        with baselines_locked(root):
            for suite, baseline in self.made_from.items():
                if load_baseline(root, suite) != baseline:
                    for name in (name for name in self.files if name.startswith("cassettes/")):
                        kept = root / KEPT_ASIDE / name.removeprefix("cassettes/")
                        write_text(kept, self.files[name])
                    cause = "changed while the refresh ran, so nothing was rewritten"
                    remedy = f"Refresh again. The new recordings are in {KEPT_ASIDE}."
                    raise InvaryError(cause, remedy, baseline_name(suite))
            for name, text in self.files.items():
                write_text(root / name, text)


def refresh(
    project: Project,
    suites: Sequence[Suite],
    options: Options,
    progress: Progress | None = None,
    history: Path | None = None,
    night: date | None = None,
) -> Refresh:
    """Changes no cassette, baseline or history: `Refresh.write` does. `night` is today in UTC."""
    tonight = night_named(night)
    nights = HistoryFolder(history, tonight) if history else None
    on_disk = load_baselines(project)
    stored = make_plan(project, suites, replace(options, mode="replay", samples=None))
    for task in stored.tasks:
        if task.suite.name not in stored.baselines:
            remedy = "Run `invary run --mode record` and `invary accept` first."
            raise InvaryError("has no baseline to compare with", remedy, task.suite.file)
    if nights:
        nights.refuse_earlier_night({task.key for task in stored.tasks})
    with tempfile.TemporaryDirectory(prefix="invary-refresh-") as name:
        folder = Path(name)
        anew = replace(options, mode="record", cassettes=folder, confirm_changes=True)
        anew = replace(anew, keep_entries=True, night=tonight if nights else "")
        plan = make_plan(project, suites, anew)
        observer = NightObserver(nights.history, plan) if nights else None
        finished = run_tasks(plan, progress, observer)
        report = report_of(plan, finished)
        report, watched = _with_watch(report, plan, nights.history if nights else None)
        report = replace(report, mode="refresh", cassettes=None)
        added: dict[str, str] = {}
        recovered: list[Line] = []
        if nights and observer:
            rows = [row for each in finished if (row := observer.rows.get(each.result.key))]
            warnings = (*nights.warnings(report), *report.warnings)
            report = replace(report, warnings=warnings)
            report, added = nights.add(report, rows, watched, observer.shifts)
            warnings = (*nights.dropped_falls(plan), *report.warnings)
            report = replace(report, warnings=warnings)
            recovered = list(_recoveries(nights.history, report))
        journals = Resources(project, anew).journals
        outcome = Refresh(
            report,
            journals=[journals.path_of(task.cassette) for task in plan.tasks],
            history=history,
            history_files=added,
            recovered=recovered,
            earlier_nights=nights.earlier_nights(report) if nights else (),
        )
        if report.verdict != "pass":
            return replace(outcome, kept_aside=_keep_aside(folder, plan))
        _displace(plan)
        finished = [each for each in finished if not each.skipped]
        affected = dict(_affected(report, finished, stored))
        files = {
            f"{stored.cassettes_name}/{task.cassette}": recording.read_text("utf-8")
            for task in stored.tasks
            if task.key in affected and (recording := folder / task.cassette).exists()
        }
    rewritten = [each for each in finished if case_key(each.result.key) in affected]
    # Only `accept` stores a new name, so a renamed result's entry is revised where it is.
    by_suite = grouped(rewritten, lambda f: stored.renames.get(f.result.key, f.result.key)[0])
    made_from = {name: on_disk.get(name) for name in by_suite}
    for name, own in by_suite.items():
        revised = _revised(name, made_from[name] or Baseline(), own, stored)
        if revised != made_from[name]:
            files[baseline_name(name)] = baseline_text(revised)
    reasons = {tuple(line): None for lines in affected.values() for line in lines}
    return replace(outcome, files=files, changes=list(reasons), made_from=made_from)


def _recoveries(history: History, report: Report) -> Iterator[Line]:
    ran = {key for r in report.results for key in (r.key, across(r.suite, r.provider))}
    events = [event for event in events_of(history) if event.night == report.night]
    accepted = {
        k
        for e in events
        if e.kind == "accepted" and e.key
        for k in (e.key, across(e.key[0], e.provider))
    }
    for event in (each for each in events if each.kind == "recovered"):
        key = event.key or across(event.suite, event.provider)
        if key in ran and not (event.shifts and key in accepted):
            yield [Code(subject_of(event)), *[CONDITIONAL] * event.is_conditional]


def _with_watch(
    report: Report, plan: Plan, history: History | None
) -> tuple[Report, dict[str, Watched]]:
    """After the cases, which have the first call on the budget. One shard probes for all."""
    options = plan.options
    if history is None or (options.shard and options.shard[0] != 1):
        return report, {}
    whole = (
        make_plan(plan.project, plan.suites, replace(options, shard=None)) if plan.shard else plan
    )
    providers = {task.provider.name: task.provider for task in whole.tasks if task.provider.watch}
    if not providers:
        return report, {}
    from invary_ci.nights.watch import watch_providers  # it loads httpx

    spent = sum(usage.live for usage in report.usage().values())
    found = watch_providers(plan.project, options, list(providers.values()), history, spent)
    swaps = tuple(w.watched.swap for w in found.values() if w.watched and w.watched.swap)
    probes = {name: watch.usage for name, watch in found.items() if watch.usage.live}
    watched = {name: new for name in probes if (new := found[name].watched)}
    warnings = (*report.warnings, *(watch.warning for watch in found.values() if watch.warning))
    return replace(report, swaps=swaps, probes=probes, warnings=warnings), watched


def _revised(suite: str, baseline: Baseline, finished: Sequence[Finished], plan: Plan) -> Baseline:
    entries = dict(baseline.entries)
    for each in finished:
        assert each.entry is not None
        _, case, variant, provider = plan.renames.get(each.result.key, each.result.key)
        new = replace(each.entry, case=case, variant=variant, provider=provider)
        old = entries.get(new.key) if each.result.before else None
        entries[new.key] = refreshed_entry(old, new, each.improved)
    return in_suite_order(entries.values(), suite, plan)


def _affected(
    report: Report, finished: Sequence[Finished], stored: Plan
) -> Iterator[tuple[CaseKey, list[Line]]]:
    swapped = {(s.suite, s.provider): s for s in report.served if s.model_changed}
    again = run_tasks(stored)
    replay = report_of(stored, again)
    # New replies would hide what a change of the code does to the stored ones.
    held = {case_key(each.result.key) for each in again if each.is_codes_doing}
    held |= {case_key(each.key) for each in report.results if _may_have_changed(each, report)}
    replayed = {result.key: result for result in replay.results}
    replayed = {each.result.key: each.result for each in finished} | replayed  # a test may skip
    drifting = {drift.provider for drift in replay.drift}
    for key, own in grouped(finished, lambda each: case_key(each.result.key)).items():
        lines: list[Line] = []
        if served := swapped.get((key[0], key[2])):
            now, before = (Code(", ".join(m)) for m in (served.models, served.models_before))
            lines.append([Code(key[2]), " now serves ", now, ", was ", before])
        for each in own:
            if line := _reason(each, replayed[each.result.key], drifting):
                lines.append([Code(title_of(each.result)), *line])
        for result in (each.result for each in own) if lines else ():
            if result.samples < (before_samples := replayed[result.key].samples):
                had = f"What had {before_samples} samples is recorded with {result.samples}"
                lines.append([f"{had}, and its accepted counts stay."])
        if lines and key not in held:
            yield key, lines


def _may_have_changed(result: Result, report: Report) -> bool:
    """Part of a suite cannot tell whether a case's move is one of many."""
    is_part = report.shard or "--case" in report.chosen_by
    is_in_doubt = any(each.since or not each.cases for each in result.shifts)
    return is_in_doubt or bool(is_part and result.compared and leanings(result.compared))


def _reason(finished: Finished, replayed: Result, drifting: set[str]) -> Line:
    result = finished.result
    if finished.improved:
        return [f" improved: {counts_of(result)}"]
    if result.change == "new":
        return [f" is new: {counts_of(result)}"]
    if replayed.problem:
        return [" had no whole recording of today's request"]
    if replayed.blocks("regression") or (replayed.screening and replayed.provider in drifting):
        return [" passes now, and its stored recording did not"]
    return []


def _keep_aside(recording: Path, plan: Plan) -> str | None:
    _displace(plan)
    if not any(recording.iterdir()):
        return None
    shutil.copytree(
        recording, local_folder(plan.project.root).parent / KEPT_ASIDE, dirs_exist_ok=True
    )
    return KEPT_ASIDE


def _displace(plan: Plan) -> None:
    """An earlier night's recording of these cases must not pass for this one's. Others' stay."""
    root = plan.project.root
    for task in plan.tasks:
        if (kept := root / KEPT_ASIDE / task.cassette).exists():
            (root / DISPLACED / task.cassette).parent.mkdir(parents=True, exist_ok=True)
            kept.replace(root / DISPLACED / task.cassette)
