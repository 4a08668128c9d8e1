"""What a step hands on: the pull request's comment, the job's summary, and its outputs."""

import secrets
from collections.abc import Mapping
from pathlib import Path

from invary_ci.common.errors import InvaryError, place
from invary_ci.forges.posts import MAX_POST_BYTES
from invary_ci.forges.step import Step
from invary_ci.report.blocks import Code, Item, Items, Line, Section
from invary_ci.report.failures import next_line
from invary_ci.report.markdown import render_document
from invary_ci.review.change import Review

_NEEDS = (
    "Comments take `pull-requests: write`, which a fork's job never gets. "
    "The job summary holds the same report."
)


def comment_on_result(step: Step, review: Review) -> None:
    report = review.report
    is_news = review.needs_review or any(served.model_changed for served in report.served)
    is_clean = report.verdict == "pass" and not is_news and not report.weakened
    comment(step, None if is_clean else step.markdown(review, MAX_POST_BYTES))


def comment(step: Step, text: str | None) -> None:
    """With no text, an earlier comment is marked as resolved."""
    pull = step.event.pull_request
    if not pull or not step.inputs.comment or not step.inputs.token:
        return
    with step.attempting("warning", "Invary could not comment", _NEEDS):
        if text is None:
            step.posts.resolve_comment(pull.number)
        else:
            step.posts.comment(pull.number, text)


def error_markdown(error: InvaryError) -> str:
    where: Line = [Code(place(error.file, error.line)), ": "] if error.file else []
    item = Item([*where, Code(error.cause)], [next_line(error.remedy)] if error.remedy else [])
    section = Section(["Not judged"], [Items([item])])
    return render_document("inconclusive", ["INCONCLUSIVE: it could not run"], [section])


MAX_SUMMARY_BYTES = 1_000_000  # past 1,048,576 the runner drops the whole summary


def set_outputs(environ: Mapping[str, str], outputs: Mapping[str, str]) -> None:
    end = secrets.token_hex(16)
    lines = (
        f"{name}={value}\n" if value.isprintable() else f"{name}<<{end}\n{value}\n{end}\n"
        for name, value in outputs.items()
    )
    _append(environ.get("GITHUB_OUTPUT"), "".join(lines))


def add_summary(environ: Mapping[str, str], markdown: str) -> None:
    _append(environ.get("GITHUB_STEP_SUMMARY"), markdown)


def _append(path: str | None, text: str) -> None:
    if path:
        with Path(path).open("ab") as stream:
            stream.write(text.encode("utf-8", "backslashreplace"))
