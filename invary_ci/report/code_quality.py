"""GitLab's Code Quality report, which a merge request shows with no token."""

import hashlib
import json
import posixpath
from collections import Counter
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.common.text import clip, printable
from invary_ci.report.blocks import plain, prose
from invary_ci.report.failures import counts_of, evidence_of, failure_label, title_of, worst_first
from invary_ci.report.lapses import lapse_text
from invary_ci.report.outline import drift_line
from invary_ci.results.report import Report
from invary_ci.results.result import Result

_LONGEST_DESCRIPTION = 1000


class _Issue(Struct, frozen=True):
    check: str
    severity: str
    subject: str  # the same from run to run, so that GitLab can tell a new issue from an old one
    description: str
    file: str
    line: int | None


def render_code_quality(report: Report, folder: str = ".") -> str:
    """`folder` is the project's in its repository, from where GitLab counts paths."""
    seen, entries = Counter[str](), []
    for issue in _of_report(report):
        path = posixpath.normpath(posixpath.join(folder, issue.file))
        identity = ascii((folder, issue.check, issue.subject))
        seen[identity] += 1  # GitLab keeps only one issue of a fingerprint
        entries.append(
            {
                "description": clip(printable(issue.description), _LONGEST_DESCRIPTION),
                "check_name": f"invary/{printable(issue.check)}",
                "fingerprint": hashlib.sha256(f"{identity}{seen[identity]}".encode()).hexdigest(),
                "severity": issue.severity,
                "location": {"path": path, "lines": {"begin": issue.line or 1}},
            }
        )
    return json.dumps(entries, indent=1) + "\n"


def _of_report(report: Report) -> Iterator[_Issue]:
    for drift in report.drift:
        first = next(result for result in report.results if result.provider == drift.provider)
        text = f"Broad drift: {plain(drift_line(drift))}"
        yield _Issue("drift", "critical", drift.provider, text, first.file, 1)
    for result in worst_first(report.blocking):
        severity = "critical" if result.change == "regressed" else "major"
        yield _of_result(result, failure_label(result), severity)
    for result in report.unjudged:
        yield replace(_of_result(result, "Not judged", "major"), check="not_judged")
    for lapse in report.lapses:
        text = lapse_text(report, lapse)
        yield _Issue("lapsed", "major", ascii(lapse.result), text, lapse.file, lapse.line)
    for result in report.results:
        if result.details.accepted and not result.blocks(report.fail_on):
            yield _of_result(result, "Accepted", "info")
    for found in report.weakened:
        text = plain(prose(found.what))
        yield _Issue("weakened", "info", text, text, found.file, found.line)


def _of_result(result: Result, label: str, severity: str) -> _Issue:
    evidence = " ".join(plain(line) for line in evidence_of(replace(result, log=())))
    text = f"{label}: {title_of(result)} {counts_of(result)}. {evidence}"
    check = min(result.failed, default="failure")
    return _Issue(check, severity, ascii(result.key), text, result.file, result.line)
