"""A change, judged by its base: what it weakens, and the regressions that it accepts.

The command and the action both go through here.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.calls.cassette import Cassette, cassette_name
from invary_ci.checks.check import check_named, shown_names
from invary_ci.common.errors import InvaryError, Problem, place
from invary_ci.common.git import is_blob
from invary_ci.common.text import clip
from invary_ci.gate.baseline import Baseline, baseline_name
from invary_ci.gate.verdict import is_covered_by, with_accepted, with_verdict
from invary_ci.operations.accept import NO_REASON
from invary_ci.project.config import Project
from invary_ci.report.advice import command
from invary_ci.report.blocks import (
    Code,
    Item,
    Items,
    Line,
    Paragraph,
    Section,
    counted_section,
    prose,
)
from invary_ci.report.failures import counts_of, shift_lines, title_of, worst_first
from invary_ci.results.report import Report, in_key_order
from invary_ci.results.result import Result
from invary_ci.review.base import Base, Sides, following_renames
from invary_ci.review.recordings import unaccepted_edits
from invary_ci.review.weakening import find_weakenings
from invary_ci.run.job import Options
from invary_ci.run.plan import current_baselines, suite_names
from invary_ci.run.renames import Renames, case_key, find_renames, with_renames
from invary_ci.run.suite import Suite, every_task

_FIRST_RUN = (
    "The base branch has no baseline, so this is a first run. It is judged by its own baseline, "
    "if it has one."
)
_MOST_TOLD = 3
_TOLD = "This report tells each in full, with the author's reason."
# Whether a reviewer has agreed to the results that the change accepts in its own baselines, and a
# line that says so or says how to.
Approval = Callable[[Sequence[Result], Mapping[str, Baseline]], tuple[bool, Line]]


class Review(Struct, kw_only=True):
    """A report, with what its reader must know beside it."""

    report: Report
    sections: Callable[[int], Iterable[Section]] = lambda _: ()  # given a list's greatest length
    needs_review: bool = False  # even if it passes


class Change:
    def __init__(
        self, base: Base, project: Project, suites: Sequence[Suite], may_run_code: bool = True
    ) -> None:
        self._project, self._suites, self._process = project, suites, os.getpid()
        names, folders = suite_names(project, suites), [project.root / "cassettes"]
        base = following_renames(base, names, suites)
        renames = find_renames(project, suites, base.baselines, folders, may_run_code)
        self._base = replace(
            base,
            baselines=with_renames(base.baselines, renames, suites),
            former_cases={new[:2]: old[:2] for new, old in renames.items()},
            former_cassettes=dict(_former_cassettes(base, suites, renames)),
        )
        own, _ = current_baselines(project, suites, folders, may_run_code)
        self._proposed = {name: own[name] for name in names if name in own}

    @property
    def baselines(self) -> Mapping[str, Baseline]:
        """Those that the run goes by."""
        stored, names = self._base.baselines, suite_names(self._project, self._suites)
        return {n: stored[n] for n in names if n in stored} if stored else self._proposed

    def applied_to(self, options: Options) -> Options:
        return replace(options, baselines=self.baselines, base_cassette=self._cassette)

    def _cassette(self, name: str) -> Cassette | None:
        """The base's, or None if it is the project's too. A fork must not use our connection."""
        if os.getpid() != self._process:
            return Cassette()
        old = self._base.cassette_for(name)
        if not (blob := self._base.blob(old)):
            return Cassette()
        if (path := self._project.root / name).is_file() and is_blob(blob, path.read_bytes()):
            return None
        return self._base.cassette(old) or Cassette()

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
        sides = Sides(self._base, self._project)
        edits = unaccepted_edits(sides, self._suites, report)
        lapses = in_key_order(dict.fromkeys([*report.lapses, *edits]))  # a shard has found its own
        report = replace(report, warnings=tuple(warnings), lapses=lapses)
        report, accepted = find_accepted(report, self._suites, self._proposed)
        is_approved, line = approval(accepted, self._proposed) if accepted else (False, [])
        if is_approved:
            report = with_accepted(report, {result.key for result in accepted})
        weakened = find_weakenings(
            self._base, self._project, self._suites, self._proposed, report, accepted
        )
        report = replace(report, base=self._base.commit, weakened=weakened)
        if not accepted:
            return Review(report=report)
        sections = partial(_accepted_sections, report, accepted, Paragraph(line))
        return Review(report=report, sections=sections, needs_review=True)


def _former_cassettes(
    base: Base, suites: Sequence[Suite], renames: Renames
) -> Iterator[tuple[str, str]]:
    """Each path with the base's for it, since `accept` moves the cassette of a renamed case."""
    former = {case_key(new): case_key(old) for new, old in renames.items()}
    for task in every_task(suites) if former or base.renamed else ():
        suite, case, provider = former.get(task.key, task.key)
        old = cassette_name(base.renamed.get(suite, suite), provider, case)
        yield f"cassettes/{task.own_cassette}", f"cassettes/{old}"


def find_accepted(
    report: Report, suites: Sequence[Suite], proposed: Mapping[str, Baseline]
) -> tuple[Report, list[Result]]:
    """Gives each its reason, and a note to those that the baseline takes in without one."""
    drifting = {drift.provider for drift in report.drift}
    planned = {(suite.name, case.name): case.samples for suite in suites for case in suite.cases}
    results, accepted = [], []
    for result in report.results:
        entries = proposed[result.suite].entries if result.suite in proposed else {}
        entry = entries.get((result.case, result.variant, result.provider))
        # It may lack the samples that would confirm a drop, but none that its case asks for.
        judged = result.samples >= planned.get((result.suite, result.case), 1)
        if result.details.accepted:
            accepted.append(result)
        elif (
            entry
            and judged
            and _holds_up(result, drifting)
            and is_covered_by(entry, result, report.false_alarm_rate)
        ):
            reason = (entry.reason or "").strip()
            has_reason = reason not in ("", NO_REASON)
            if has_reason and _is_new_and_flaky(result):  # it is listed for review instead
                result = replace(result, change="known", reason=reason)
            elif has_reason or result.before is None:
                note = _without_a_label(result) if _is_new_and_flaky(result) else result.note
                result = replace(result, reason=reason or None, note=note)
                accepted.append(result)
            else:
                result = _asking_for_reason(result)
        results.append(result)
    return with_verdict(replace(report, results=tuple(results))), accepted


def _accepted_sections(
    report: Report, accepted: Sequence[Result], approval: Paragraph, most: int
) -> list[Section]:
    # Until they are approved they fail the run, whose report has room to tell a few in full.
    failing = {result.key for result in report.blocking if not result.details.accepted}
    title, count = "Accepted by this pull request", len(accepted)
    if count <= _MOST_TOLD and all(r.reason and r.key in failing for r in accepted):
        return counted_section(title, count, Paragraph(prose(_TOLD)), approval)
    items = [_item(result) for result in worst_first(accepted)[:most]]
    return counted_section(title, count, approval, Items(items, count - len(items)))


def _item(result: Result) -> Item:
    head: Line = [Code(title_of(result)), f" {counts_of(result)} at "]
    failed: Line = ["fails ", Code(clip(shown_names(result.failed)))]
    failed = failed if result.failed else next(iter(shift_lines(result)), failed)
    why: Line = ["; reason: ", Code(clip(result.reason, 300))] if result.reason else ["; it is new"]
    return Item([*head, Code(place(result.file, result.line))], [[*failed, *why]])


def _is_new_and_flaky(result: Result) -> bool:
    """Any model slips now and then, so a new case that mostly passes is no regression."""
    did_harm = any(check_named(check).is_harm for check in result.failed)
    is_judged = result.change == "new" and not result.problem
    return is_judged and result.passed * 2 > result.samples and not did_harm


def _without_a_label(result: Result) -> str:
    accept = f'{command("accept", result.suite, result.case)} --reason "…"'
    note = f"It is new and mostly passes, so after `{accept}` it needs no reviewer's consent."
    return " ".join(filter(None, [result.note, note]))


def _asking_for_reason(result: Result) -> Result:
    note = (
        f"This pull request edits `{baseline_name(result.suite)}` to take this in, and gives no "
        "reason. Fix the regression, or give one with `invary accept --reason` or as `reason` on "
        "its entry there."
    )
    # Recording would add nothing: the branch's own baseline is content.
    problem = result.problem and Problem(result.problem.kind, result.problem.cause, note)
    return replace(result, note=note, problem=problem)


def _holds_up(result: Result, drifting: set[str]) -> bool:
    if result.change == "changed":  # it stops blocking once its cassette has the new value
        return False
    if result.blocks("regression") or (result.problem and result.status != "inconclusive"):
        return True
    return result.change == "suspect" and result.provider in drifting
