"""Running or merging suites. A change that is still to be merged is judged by its base."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import msgspec

from invary_ci.base.errors import place
from invary_ci.forges.annotations import Annotation
from invary_ci.forges.base import read_base
from invary_ci.forges.labels import has_label
from invary_ci.forges.step import Step, StepResult, listing
from invary_ci.gate.baseline import Baseline
from invary_ci.gate.verdict import with_accepted
from invary_ci.operations.merge import merge
from invary_ci.report.blocks import Code, Line, Section, plain
from invary_ci.results.report import Report
from invary_ci.review.acceptance import accepted_sections, find_accepted
from invary_ci.review.base import Base
from invary_ci.review.weakening import find_weakenings
from invary_ci.run.execute import run_suites
from invary_ci.run.plan import load_baselines, suite_names
from invary_ci.suite.config import Project
from invary_ci.suite.model import Suite

_FIRST_RUN = (
    "The base branch has no baseline, so this is a first run. It is judged by its own baseline, "
    "if it has one."
)
_MERGED_BLIND = (
    "With no checkout, the comment cannot list what the pull request accepts or stops checking. "
    "Add actions/checkout to this job."
)
_NOT_CHECKED_OUT = (
    "Under `pull_request_target` the checkout is not the pull request, so its changes were not "
    "tested. Use the `pull_request` event."
)


def run_gate(step: Step) -> StepResult:
    if step.inputs.merge and not step.event.is_proposal:
        return StepResult(report=_merged(step))
    has_suites = step.inputs.suites or (step.workspace.project / "suites").is_dir()
    if step.inputs.merge and not has_suites:
        step.remarks.append(Annotation("warning", "Invary", _MERGED_BLIND))
        return StepResult(report=_merged(step))
    project, suites = step.load()
    if not step.event.is_proposal:
        return StepResult(report=run_suites(project, suites, step.options(), step.progress))
    base, proposed = read_base(step.posts.api, step.workspace), load_baselines(project, suites)
    names = suite_names(project, suites)
    trusted = {name: base.baselines[name] for name in names if name in base.baselines}
    if step.inputs.merge:
        report = _merged(step)
    else:
        options = replace(step.options(), baselines=trusted if base.baselines else proposed)
        report = run_suites(project, suites, options, step.progress)
    if step.event.name == "pull_request_target" and step.workspace.checked_out() == step.event.sha:
        step.remarks.append(Annotation("warning", "Invary", _NOT_CHECKED_OUT))
    if not base.baselines and _FIRST_RUN not in report.warnings:
        report = msgspec.structs.replace(report, warnings=(*report.warnings, _FIRST_RUN))
    return _reviewed(step, report, base, project, suites, proposed)


def _merged(step: Step) -> Report:
    return merge(step.workspace.matching(step.inputs.merge), step.inputs.fail_on)


def _reviewed(
    step: Step,
    report: Report,
    base: Base,
    project: Project,
    suites: Sequence[Suite],
    proposed: Mapping[str, Baseline],
) -> StepResult:
    report, accepted = find_accepted(report, suites, proposed)
    label, labelled = step.inputs.accept_label, False
    if accepted and label:
        with step.attempting("warning", "Invary could not read the pull request's labels"):
            labelled = has_label(step.posts.api, label)
    if labelled:
        report = with_accepted(report, {result.key for result in accepted})
    reported = {result.key for result in (*accepted, *report.blocking, *report.unjudged)}
    weakenings = find_weakenings(base, project, suites, proposed, reported)
    lines: list[Line] = [[*w.what, " at ", Code(place(w.file, w.line))] for w in weakenings]

    def sections(most: int) -> Iterator[Section]:
        yield from accepted_sections(accepted, label, labelled, most)
        yield from listing("For review: this pull request changes what is checked", lines, most)

    return StepResult(
        report=report,
        sections=sections,
        annotations=[
            Annotation("warning", "Changes what is checked", plain(w.what), w.file, w.line)
            for w in weakenings
        ],
        needs_review=bool(accepted or weakenings),
    )
