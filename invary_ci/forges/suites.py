"""Running or merging suites. A change that is still to be merged is judged by its base."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from invary_ci.common.errors import Refused
from invary_ci.forges.annotations import Annotation
from invary_ci.forges.api import Api
from invary_ci.forges.base import base_on_forge
from invary_ci.forges.event import label_names
from invary_ci.forges.recording import PullRecorder
from invary_ci.forges.step import Step, StepResult
from invary_ci.operations.merge import merge
from invary_ci.report.blocks import Code, Line, Mark
from invary_ci.results.report import Report
from invary_ci.review.change import Change
from invary_ci.run.loop import run_plan, run_suites
from invary_ci.run.plan import make_plan
from invary_ci.wire.values import dig

_MERGED_BLIND = (
    "With no checkout, this job cannot list what the pull request accepts, or apply the label. "
    "Add actions/checkout to it."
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
    base = base_on_forge(step.posts.forge, step.workspace)
    change = Change(base, project, suites, may_run_code=not step.event.lends_secrets_to_forks)
    if step.event.name == "pull_request_target" and step.workspace.checked_out() == step.event.sha:
        step.remarks.append(Annotation("warning", "Invary", _NOT_CHECKED_OUT))

    def reviewed(report: Report) -> StepResult:
        review = change.review(report, lambda: _approval(step))
        return StepResult(
            report=review.report, sections=review.sections, needs_review=bool(review.accepted)
        )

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


def _approval(step: Step) -> tuple[bool, Line]:
    label, first = step.inputs.accept_label, Mark("Next: ", "strong")
    if not label:
        rest = " in the workflow, and have a reviewer add that label. Until then these fail."
        return False, [first, "set ", Code("accept-label"), rest]
    with step.attempting("warning", "Invary could not read the pull request's labels"):
        if has_label(step.posts.api, label):
            return True, ["The label ", Code(label), " lets these pass."]
    rest = " to let these pass, or asks for a fix."
    return False, [first, "a reviewer adds the label ", Code(label), rest]


_QUEUED_PULL = re.compile(r"/pr-(\d+)-[0-9a-f]+$")


def has_label(api: Api, label: str) -> bool:
    def among(names: Sequence[str]) -> bool:
        return label.casefold() in map(str.casefold, names)

    pull = api.event.pull_request
    queued = _QUEUED_PULL.search(dig(api.event.payload, "merge_group", "head_ref") or "")
    number = pull.number if pull else queued and queued[1]
    # The event's labels may be out of date, as when a job is run again or has waited in a queue.
    # A merge queue's event has none.
    if not number:
        return False
    try:
        fetched = api.get(f"pulls/{number}")
    except Refused as error:
        if error.status in (403, 404) and pull and among(pull.labels):  # the token may not look
            return True
        raise
    # The API can lag too, just after the label was added. So the later copy counts.
    if pull and not _is_as_recent(fetched, api.event.payload["pull_request"]):
        return among(pull.labels)
    return among(label_names(fetched))


def _is_as_recent(fetched: Any, sent: Any) -> bool:
    fetched_at, sent_at = (dig(each, "updated_at") for each in (fetched, sent))
    if not (fetched_at and sent_at):
        return bool(fetched_at)
    return datetime.fromisoformat(fetched_at) >= datetime.fromisoformat(sent_at)
