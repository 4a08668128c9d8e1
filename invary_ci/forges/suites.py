"""Running or merging suites. A change that is still to be merged is judged by its base."""

from functools import partial

from invary_ci.forges.annotations import Annotation
from invary_ci.forges.base import base_on_forge
from invary_ci.forges.label import approval
from invary_ci.forges.recording import PullRecorder
from invary_ci.forges.step import Step
from invary_ci.operations.merge import merge
from invary_ci.results.report import Report
from invary_ci.review.change import Change, Review
from invary_ci.run.loop import run_plan, run_suites
from invary_ci.run.plan import make_plan

_MERGED_BLIND = (
    "With no checkout, this job cannot list what the pull request accepts, or apply the label. "
    "Add actions/checkout to it."
)
_NOT_CHECKED_OUT = (
    "Under `pull_request_target` the checkout is not the pull request, so its changes were not "
    "tested. Use the `pull_request` event."
)


def run_gate(step: Step) -> Review:
    if step.inputs.merge and not step.event.is_proposal:
        return Review(report=_merged(step))
    has_suites = step.inputs.suites or (step.workspace.project / "suites").is_dir()
    if step.inputs.merge and not has_suites:
        step.remarks.append(Annotation("warning", "Invary", _MERGED_BLIND))
        return Review(report=_merged(step))
    project, suites = step.load()
    if not step.event.is_proposal:
        return Review(report=run_suites(project, suites, step.options(), step.progress))
    base = base_on_forge(step.posts.forge, step.workspace)
    change = Change(base, project, suites, may_run_code=not step.event.lends_secrets_to_forks)
    if step.event.name == "pull_request_target" and step.workspace.checked_out() == step.event.sha:
        step.remarks.append(Annotation("warning", "Invary", _NOT_CHECKED_OUT))
    reviewed = partial(change.review, approval=partial(approval, step))
    if step.inputs.merge:
        change.check_merged(merged := _merged(step))
        return reviewed(merged)
    plan = make_plan(project, suites, change.applied_to(step.options()))
    if step.inputs.commit and step.event.name == "pull_request" and step.event.pull_request:
        recording = PullRecorder(step, step.event.pull_request, base, plan)
        return recording.publish(reviewed(recording.run()))
    return reviewed(run_plan(plan, step.progress))


def _merged(step: Step) -> Report:
    return merge(step.workspace.matching(step.inputs.merge), step.inputs.fail_on)
