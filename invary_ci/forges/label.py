"""The label by which a reviewer agrees to what a pull request accepted at that moment."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from invary_ci.common.errors import Refused
from invary_ci.common.files import decode
from invary_ci.forges.api import Api, unless_absent
from invary_ci.forges.event import label_names
from invary_ci.forges.step import Step
from invary_ci.gate.baseline import Baseline, baseline_name
from invary_ci.report.blocks import Code, Line, Mark
from invary_ci.report.failures import title_of
from invary_ci.results.result import Result, grouped
from invary_ci.run.baselines import read_baseline
from invary_ci.wire.values import dig


def approval(
    step: Step, accepted: Sequence[Result], proposed: Mapping[str, Baseline]
) -> tuple[bool, Line]:
    label, first = step.inputs.accept_label, Mark("Next: ", "strong")
    if not label:
        rest = " in the workflow, and have a reviewer add that label. Until then these fail."
        return False, [first, "set ", Code("accept-label"), rest]
    is_on = False
    with step.attempting("warning", "Invary could not read the pull request's labels"):
        is_on = _has_label(step.posts.api, label)
    if not is_on:
        rest = " to let these pass, or asks for a fix."
        return False, [first, "a reviewer adds the label ", Code(label), rest]
    why: Line = ["Invary cannot tell which commit got the label."]
    with step.attempting("warning", "Invary could not read which commit got the label"):
        if commit := _labelled_commit(step):
            later = next(_accepted_since(commit, step, accepted, proposed), None)
            if later is None:
                return True, ["The label ", Code(label), " lets these pass."]
            why = [Code(title_of(later)), " was accepted after the label was added."]
    rest = " and adds it again, or asks for a fix."
    return False, [*why, " ", first, "a reviewer removes the label ", Code(label), rest]


def _labelled_commit(step: Step) -> str | None:
    event, label = step.event, step.inputs.accept_label.casefold()
    pull = event.pull_request
    if pull is None:  # a merge queue, which takes only a pull request whose own check has passed
        return event.sha
    added = dig(event.payload, "label", "name") if dig(event.payload, "action") == "labeled" else ""
    if str(added).casefold() == label:
        return pull.head
    return step.posts.forge.labelled_commit(pull, label)


def _accepted_since(
    commit: str, step: Step, accepted: Sequence[Result], proposed: Mapping[str, Baseline]
) -> Iterator[Result]:
    """Entry by entry, so that other work and a merge of the base need no new consent."""
    pull, workspace = step.event.pull_request, step.workspace
    if pull is None or commit == pull.head:
        return
    for suite, results in grouped(accepted, lambda result: result.suite).items():
        name, now = baseline_name(suite), proposed[suite].entries if suite in proposed else {}
        then = {}
        with unless_absent():
            text = decode(step.posts.forge.read(commit, workspace.in_repository(name)), name)
            then = read_baseline(text, workspace.project, suite).entries
        for result in results:
            key = result.case, result.variant, result.provider
            if then.get(key) != now.get(key):
                yield result


_QUEUED_PULL = re.compile(r"/pr-(\d+)-[0-9a-f]+$")


def _has_label(api: Api, label: str) -> bool:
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
