"""Annotations: what the runner shows on a suite's line, and above the job's log."""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from invary_ci.common.errors import InvaryError
from invary_ci.common.text import clip, counted, printable
from invary_ci.forges.workspace import Workspace
from invary_ci.report.advice import accept_command, shift_advice
from invary_ci.report.behaviour import by_shift, sentence
from invary_ci.report.blocks import plain, prose
from invary_ci.report.failures import (
    counts_of,
    evidence_of,
    failure_label,
    next_line,
    shift_item,
    title_of,
    worst_first,
)
from invary_ci.report.lapses import TITLE, lapse_groups, lapse_text
from invary_ci.report.outline import drift_line
from invary_ci.results.report import Report
from invary_ci.results.result import Result, grouped

Level = Literal["error", "warning", "notice"]

_MOST_OF_A_LEVEL = 10  # the runner shows no more for one step
_LONGEST_MESSAGE = 4000  # the runner cuts at 4,096
_LONGEST_TITLE = 200
_RESULTS_IN_ONE = 3
_MESSAGE_ESCAPES = {ord(sign): f"%{ord(sign):02X}" for sign in "%\r\n"}
_PROPERTY_ESCAPES = {ord(sign): f"%{ord(sign):02X}" for sign in "%\r\n:,"}


class Annotation(Struct, frozen=True):
    level: Level
    title: str
    message: str
    file: str | None = None  # from the project's root
    line: int | None = None
    results: int = 1  # that it stands for


def of_error(level: Level, title: str, error: InvaryError) -> Annotation:
    return Annotation(level, title, str(error), error.file, error.line)


def of_report(report: Report) -> Iterator[Annotation]:
    """Worst first. A case gets one, so that its variants do not use up the runner's allowance,
    and a shift of behaviour gets one for all its cases.
    """
    level: Level = "warning" if report.fail_on == "never" else "error"
    for drift in report.drift:
        yield Annotation(level, f"Broad drift @ {drift.provider}", plain(drift_line(drift)))
    failing = [result for result in report.blocking if not result.has_only_shifted]
    for own in grouped(worst_first(failing), lambda r: (r.file, r.line)).values():
        yield _of_results(level, failure_label(own[0]), own, report)
    for shift, own in by_shift([r for r in report.blocking if r.has_only_shifted]):
        item = shift_item(shift, own, "--json")
        lines = [item.head, *item.body, next_line(shift_advice(own, accept_command(report)))]
        message = "\n".join(printable(plain(line)) for line in lines)
        title = f"Changed: {plain(sentence(shift))}"
        yield Annotation(level, title, message, own[0].file, own[0].line, len(own))
    for own in grouped(report.unjudged, lambda r: (r.provider, r.problem)).values():
        yield _of_results("error", "Not judged", own, report)
    for first, *others in lapse_groups(report.lapses):
        text = printable(lapse_text(report, first))
        yield Annotation("error", TITLE, text, first.file, first.line, 1 + len(others))
    for found in report.weakened:
        what = plain(prose(found.what))
        yield Annotation("warning", "Changes what is checked", what, found.file, found.line)


def commands(annotations: Sequence[Annotation], workspace: Workspace | None) -> str:
    """Workflow commands for as many as the runner shows, and one that counts the rest."""
    room = {"error": _MOST_OF_A_LEVEL, "warning": _MOST_OF_A_LEVEL, "notice": _MOST_OF_A_LEVEL - 1}
    shown, left_out = [], 0
    for annotation in annotations:
        room[annotation.level] -= 1
        if room[annotation.level] >= 0:
            shown.append(annotation)
        else:
            left_out += annotation.results
    if left_out:
        message = f"{left_out:,} more are not annotated. See the job summary and the reports."
        shown.append(Annotation("notice", "Invary", message))
    return "".join(_command(annotation, workspace) for annotation in shown)


def _of_results(level: Level, label: str, results: Sequence[Result], report: Report) -> Annotation:
    shown, lines = results[:_RESULTS_IN_ONE], []
    for result in shown:
        lines.append(f"{title_of(result)} {counts_of(result)}")
        evidence = evidence_of(result, advice=result is shown[0], report=report)
        lines += ["  " + plain(line) for line in evidence]
    if len(results) > len(shown):
        lines.append(f"and {counted(len(results) - len(shown), 'more result')}")
    first = results[0]
    others = f" and {len(results) - 1:,} more" if len(results) > 1 else ""
    title, message = f"{label}: {title_of(first)}{others}", "\n".join(map(printable, lines))
    return Annotation(level, title, message, first.file, first.line, len(results))


def _command(annotation: Annotation, workspace: Workspace | None) -> str:
    properties = {}
    if annotation.file and workspace and (workspace.project / annotation.file).is_file():
        properties["file"] = workspace.in_repository(annotation.file)
        properties["line"] = str(annotation.line or 1)
    properties["title"] = clip(printable(annotation.title), _LONGEST_TITLE)
    listed = ",".join(f"{k}={v.translate(_PROPERTY_ESCAPES)}" for k, v in properties.items())
    text = clip("\n".join(map(printable, annotation.message.split("\n"))), _LONGEST_MESSAGE)
    command = f"::{annotation.level} {listed}::{text.translate(_MESSAGE_ESCAPES)}\n"
    return command.replace("##[", "##\\[")
