"""What the page's script draws a result from. The script sets all of it as text."""

from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote

from invary_ci.base.errors import place
from invary_ci.base.text import clip, printable
from invary_ci.checks.check import shown_names
from invary_ci.checks.finding import fault_in
from invary_ci.report.advice import show_command
from invary_ci.report.blocks import Code, Line, Mark
from invary_ci.report.failures import counts_of, evidence_of, with_traffic_that_fits
from invary_ci.report.grids import state_of
from invary_ci.report.marking import marked
from invary_ci.report.requests import request_parts
from invary_ci.results.details import TimelineEntry
from invary_ci.results.report import Report
from invary_ci.results.result import (
    LONGEST_BODY,
    NOTHING_RETURNED,
    Result,
    ResultKey,
    ShownExchange,
)

_SHORTEST_SHARED = 40  # characters


def link_to(key: ResultKey) -> str:
    return "#" + "/".join(quote(name, safe="", errors="backslashreplace") for name in key)


def page_data(report: Report) -> dict[str, Any]:
    """A long text stands once, under `texts`, and a number in its place refers to it."""
    texts: dict[str, int] = {}
    bases = {r.key[:2]: r.details.shown_edit for r in report.results if r.variant == "base"}

    def shared(value: Any) -> Any:
        if isinstance(value, str):
            is_long = len(value) >= _SHORTEST_SHARED
            return texts.setdefault(value, len(texts)) if is_long else value
        if isinstance(value, dict):
            return {key: shared(item) for key, item in value.items() if item}
        return [shared(item) for item in value] if isinstance(value, list | tuple) else value

    fitting = with_traffic_that_fits(report.results)
    results = [shared(_result(report, result, bases.get(result.key[:2]))) for result in fitting]
    return {"results": results, "texts": list(texts)}


def _result(report: Report, result: Result, base: str | None) -> dict[str, Any]:
    state, details = state_of(result), result.details
    is_traced = report.mode == "check"
    return {
        "names": [printable(name) for name in result.key],
        "link": link_to(result.key),
        "state": [state.text, state.tone],
        "hint": printable(_hint(result)),
        "failing": result.status != "pass",
        "isBase": base is not None and result.variant == "base",
        "edit": printable(details.shown_edit or ""),
        "facts": [[label, printable(text)] for label, text in _facts(result, base) if text],
        "evidence": [_spans(line) for line in evidence_of(result, in_full=True)],
        "breaches": [
            {
                "title": printable(breach.summary),
                "isNew": breach.is_new,
                "wording": _lines(breach.wording),
                "evidence": _lines("\n".join(f"{f.check}: {f.evidence}" for f in breach.findings)),
                "timeline": _timeline(breach.timeline),
            }
            for breach in details.shown_breaches
        ],
        "timeline": _timeline(details.shown_timeline) if not details.shown_breaches else [],
        "ledgers": [list(map(printable, rows)) for rows in details.shown_ledgers or ()],
        "traffic": result.traffic and _traffic(result, result.traffic),
        "hadCalls": bool(result.usage.replies) or is_traced,
        "show": "" if is_traced else printable(show_command(report, result, True)),
    }


def _hint(result: Result) -> str:
    answer = clip(result.answer or "", 40) if result.details.shown_edit is not None else ""
    what = result.details.shown_hint
    words = [what, answer or ("" if what else clip(shown_names(result.failed), 60))]
    words += ["(silent breaker)"] * result.silent_breaker
    words += ["(advisory)"] * bool(result.advisories)
    return " ".join(filter(None, words))


def _facts(result: Result, base: str | None) -> Iterator[tuple[str, str | None]]:
    yield "Where", place(result.file, result.line)
    yield "Samples", counts_of(result)
    yield "Served model", ", ".join(result.models)
    yield "Base input", base
    if result.variant != "base":
        yield "Edited input", result.details.shown_edit
    yield from result.details.shown_facts
    yield "Answer, or tools called", result.answer
    if result.answer_before != result.answer:
        yield "When accepted", result.answer_before
    for finding in result.advisories:
        yield "Advisory", f"{finding.check}: {finding.evidence}"


def _timeline(entries: Sequence[TimelineEntry]) -> list[list[Any]]:
    return [[printable(entry.actor), printable(entry.text), entry.injected] for entry in entries]


def _traffic(result: Result, traffic: ShownExchange) -> dict[str, Any]:
    returned = traffic.returned
    return {
        "request": _request(traffic.request),
        "earlier": [_marked(reply, result) for reply in traffic.earlier_replies],
        "earlierRequests": list(map(_request, traffic.earlier_requests)),
        "reply": _marked(traffic.reply, result),
        "returned": returned is not None and _marked(returned or NOTHING_RETURNED, result),
        "sent": _lines(traffic.request),
        "received": _lines(traffic.response),
        "isCut": LONGEST_BODY in (len(traffic.request), len(traffic.response)),
    }


def _request(body: str) -> list[list[str]]:
    return [[printable(name), _lines(text)] for name, text in request_parts(body)]


def _marked(text: str, result: Result) -> list[list[str]]:
    spans = marked(text, fault_in(text, result.causes), len(text))
    return [[_lines(span.text), span.mark or ""] for span in spans]


def _lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def _spans(line: Line) -> list[list[str]]:
    """Pairs of a text and its class."""
    spans = []
    for span in line:
        if isinstance(span, Code):
            spans.append([printable(span.text), f"code {span.mark or ''}"])
        elif isinstance(span, Mark):
            spans.append([printable(span.text), span.tone])
        else:
            spans.append([printable(span), ""])
    return spans
