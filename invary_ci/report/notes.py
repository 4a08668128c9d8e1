"""What a run lets through and must still name, each in one line. `--verbose` has the lists."""

from collections.abc import Sequence

from invary_ci.base.text import clip, counted
from invary_ci.checks.table import CODE_CHECKS, shown_name
from invary_ci.report import outline
from invary_ci.report.blocks import Code, Line, and_more, joined, prose
from invary_ci.report.failures import title_of
from invary_ci.results.report import Report
from invary_ci.results.result import Result

_MOST_NAMED = 3
_MOST_WARNINGS = 20


def note_lines(report: Report, most_lines: int | None = None) -> list[Line]:
    """Past `most_lines` the last ones share a line, so that none is lost."""
    results = report.results
    suspects = (r for r in results if r.change == "suspect" and not r.blocks(report.fail_on))
    advised: list[Line] = [
        [Code(finding.check), " in ", Code(title_of(r))]
        for r in results
        for finding in r.advisories
    ]
    lists: dict[str, Sequence[Line]] = {
        "The model changed": outline.model_lines(report, untold=True),
        "Suspect, below the baseline but within the noise": [_suspect(r) for r in suspects],
        "Passed, and not compared with the baseline's rate, since the conditions differ": [
            [Code(title_of(r))] for r in results if not r.details.is_comparable and not r.findings
        ],
        "Silent breaker": outline.breaker_lines(results),
        "Fixed": [[Code(title_of(r))] for r in results if r.change == "fixed"],
        "Found by checks that are newer than the baseline, and let through for now": advised,
        "Recordings that shrank": outline.shrunk_lines(results),
        "No case uses these cassettes, so delete or move them": [
            [Code(clip(name))] for name in report.unused_cassettes
        ],
    }
    lines = [_named(title, listed) for title, listed in lists.items() if listed]
    lines += [["Warning: ", *prose(warning)] for warning in report.warnings[:_MOST_WARNINGS]]
    if (more := len(report.warnings) - _MOST_WARNINGS) > 0:
        lines[-1] = [*lines[-1], *prose(f" `--verbose` lists {counted(more, 'more warning')}.")]
    if most_lines is not None and len(lines) > most_lines:
        lines[most_lines - 1 :] = [joined(lines[most_lines - 1 :], " ")]
    return lines


def _named(title: str, listed: Sequence[Line]) -> Line:
    more = and_more(len(listed) - _MOST_NAMED, lead="; ")
    return [f"{title}: ", *joined(listed[:_MOST_NAMED], "; "), *more, "."]


def _suspect(result: Result) -> Line:
    line: Line = [Code(title_of(result)), f" passed {result.counts}, was {result.before}"]
    contrast = result.contrast
    is_new_reply = contrast and contrast.reply is not None and not contrast.is_accepted_sample
    own = next((each for each in result.findings if each.check in CODE_CHECKS), None)
    if own and not is_new_reply:
        return [*line, ", and its own code may be flaky: ", Code(clip(own.evidence, 200))]
    for cause in result.causes[:1]:
        check, evidence = Code(shown_name(cause.check)), Code(clip(cause.evidence, 120))
        line = [*line, ", and fails ", check, ": ", evidence]
    return line
