"""The pages of a run and of a comparison. Their script draws the results, and sets text as text."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from html import escape
from typing import Any

from invary_ci.checks.check import shown_names
from invary_ci.checks.finding import fault_in
from invary_ci.common.errors import place
from invary_ci.common.text import clip, printable
from invary_ci.gate.comparison import Comparison, ResultPair
from invary_ci.report import comparison as compared
from invary_ci.report import outline
from invary_ci.report.advice import show_command
from invary_ci.report.blocks import Block, Line, Mark, Paragraph, Section, Table
from invary_ci.report.changes import differing, marked
from invary_ci.report.costs import usage_sections
from invary_ci.report.failures import counts_of, evidence_of, with_traffic_that_fits
from invary_ci.report.html import (
    Occasion,
    block_html,
    findings_html,
    laid_out,
    link_to,
    page_html,
    printable_lines,
    sections_html,
)
from invary_ci.report.show import request_parts
from invary_ci.report.views import state_of, view_of
from invary_ci.results.details import TimelineEntry
from invary_ci.results.report import Report
from invary_ci.results.result import (
    LONGEST_BODY,
    NOTHING_RETURNED,
    Result,
    ResultKey,
    ShownExchange,
    grouped,
)

_SHORTEST_SHARED = 40  # characters
_MOST_CAUSES = 10
_MOST_LISTED = 25
_MOST_ROWS = 200
_ROOM = 600  # characters of a reply that shows a shift
# What a page counts and filters by, the most urgent first. The last needs nobody's attention.
_OF_A_RUN = {
    "regressed": "bad",
    "failed": "bad",
    "changed": "other",
    "not judged": "warn",
    "suspect": "warn",
    "known": "warn",
    "passed": "good",
}
_OF_A_COMPARISON = {
    "broken": "bad",
    "answered differently": "bad",
    "other behaviour": "other",
    "in doubt": "warn",
    "not compared": "warn",
    "other tool calls": "other",
    "within the noise": "warn",
    "failing at both": "warn",
    "mended": "good",
    "pass alike": "good",
}
_DIALOG = """<dialog id="detail" aria-labelledby="detail-title">
<div class="top"><h2 id="detail-title"></h2><span id="position" class="quiet"></span>
<button id="previous" aria-label="Previous result" title="Previous (←)">←</button>
<button id="next" aria-label="Next result" title="Next (→)">→</button>
<button id="close" title="Close (Esc)">Close</button></div>
<div id="detail-body" tabindex="0" autofocus></div>
</dialog>"""


def render_run_page(report: Report, occasion: Occasion | None = None) -> str:
    is_traced = report.mode == "check"
    results = [
        _result(result, evidence_of(result, in_full=True, report=report))
        | {
            "status": _status(report, result),
            "hadCalls": bool(result.usage.replies) or is_traced,
            "show": "" if is_traced else printable(show_command(report, result, True)),
        }
        for result in with_traffic_that_fits(report.results)
    ]
    sections = [
        *outline.finding_sections(report, _MOST_CAUSES, False, "the grid below", _ROOM),
        *outline.weakened_sections(report, _MOST_ROWS),
        *outline.provider_sections(report, _MOST_LISTED),
        *_closing(outline.closing_lines(report, verbose=True)),
        *outline.lesser_sections(report, _MOST_LISTED),
    ]
    counts = Counter(_status(report, result) for result in report.results)
    after = _suite_tables(report.results) + sections_html(usage_sections(report))
    body = _body(_filters(_OF_A_RUN, counts), sections, results, after)
    about = [*(occasion or Occasion()).lines(), [f"{report.mode} mode"]]
    return page_html(report.verdict, outline.headline(report), about, body, "page.js")


def render_comparison_page(
    comparison: Comparison, sections: Iterable[Section], lines: Sequence[Line], occasion: Occasion
) -> str:
    sides = [side for pair in comparison.pairs for side in (pair.old, pair.new)]
    fitting = {result.key: result for result in with_traffic_that_fits(sides)}
    results = [each for pair in comparison.pairs for each in _sides(pair, fitting)]
    counts = Counter(map(compared.status_of, comparison.pairs))
    body = _body(_filters(_OF_A_COMPARISON, counts), [*sections, *_closing(lines)], results)
    about = [*occasion.lines(), ["comparison"]]
    return page_html(comparison.verdict, compared.headline(comparison), about, body, "page.js")


def _status(report: Report, result: Result) -> str:
    if result.change in ("regressed", "changed"):
        return result.change
    if result.blocks(report.fail_on):
        return "failed"
    if result.problem or result.status == "inconclusive":
        return "not judged"
    return (
        "passed"
        if result.status == "pass"
        else "suspect"
        if result.change == "suspect"
        else "known"
    )


def _sides(pair: ResultPair, fitting: Mapping[ResultKey, Result]) -> Iterator[dict[str, Any]]:
    status, evidence = compared.status_of(pair), compared.evidence_of(pair)
    for side in (pair.old, pair.new):
        yield _result(fitting[side.key], evidence) | {
            "status": status,
            "tone": state_of(side).tone,
            "isCompared": True,
            "hadCalls": bool(side.usage.replies),
        }


def _closing(lines: Sequence[Line]) -> list[Section]:
    return [Section(["Notes and next steps"], list(map(Paragraph, lines)))] if lines else []


def _filters(tones: Mapping[str, str], counts: Counter[str]) -> str:
    """Each button names the statuses that it keeps."""
    present = [status for status in tones if counts[status]]
    failing = [status for status in present if tones[status] != "good"]
    buttons = [("all", "", "", counts.total())]
    if 1 < len(failing) < len(present):
        buttons.append(("to look at", ",".join(failing), "", sum(map(counts.__getitem__, failing))))
    buttons += [(status, status, tones[status], counts[status]) for status in present]
    return "".join(
        f'<button value="{kept}" data-tone="{tone}"><strong>{count:,}</strong> {name}</button>'
        for name, kept, tone, count in buttons
    )


def _body(
    filters: str, sections: Iterable[Section], results: list[dict[str, Any]], after: str = ""
) -> str:
    return f"""<nav aria-label="Filters"><div id="statuses">{filters}</div>
<input type="search" id="find" aria-label="Find" autocomplete="off"
 placeholder="Find a case, check, prompt or reply">
</nav>
<main>
<div id="findings">{findings_html(sections)}</div>
<h2 class="part">Results <span id="count" role="status"></span></h2>
<noscript>The results need JavaScript.</noscript>
<div id="grids"></div>
<div id="after">{after}</div>
</main>
{_DIALOG}
<script type="application/json" id="data">{_data(results)}</script>"""


def _suite_tables(results: Sequence[Result]) -> str:
    """The script moves each into its suite's card. Of too many suites, the failing keep theirs."""
    suites = list(grouped(results, lambda result: result.suite).values())
    suites.sort(key=lambda own: all(result.status == "pass" for result in own))
    return "".join(
        f'<div class="tables" data-suite="{escape(printable(own[0].suite))}">'
        f"{''.join(map(block_html, _without_grids(view_of(own).tables(own, _MOST_ROWS))))}</div>"
        for own in suites[:_MOST_ROWS]
    )


def _without_grids(blocks: Sequence[Block]) -> Iterator[Block]:
    """The script draws those. A paragraph right above one is its heading, and goes with it."""
    is_grid = [isinstance(block, Table) and block.is_grid for block in blocks] + [False]
    for at, block in enumerate(blocks):
        if not is_grid[at] and not (isinstance(block, Paragraph) and is_grid[at + 1]):
            yield block


def _data(results: list[dict[str, Any]]) -> str:
    """A long text stands once, under `texts`, and a number in its place refers to it."""
    texts: dict[str, int] = {}

    def shared(value: Any) -> Any:
        if isinstance(value, str):
            is_long = len(value) >= _SHORTEST_SHARED
            return texts.setdefault(value, len(texts)) if is_long else value
        if isinstance(value, dict):
            return {key: shared(item) for key, item in value.items() if item}
        return [shared(item) for item in value] if isinstance(value, list | tuple) else value

    data = {"results": shared(results), "texts": list(texts)}
    # With no < left in it, no text can end the element that holds the data.
    return json.dumps(data, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")


def _result(result: Result, evidence: Iterable[Line]) -> dict[str, Any]:
    shown = result.details.shown
    edit = shown.edit or ""
    return {
        "names": [printable(name) for name in result.key],
        "link": link_to(result.key),
        "kind": result.kind,
        "state": state_of(result).text,
        "hint": printable(_hint(result)),
        "isBase": shown.edit is not None and result.variant == "base",
        "edit": _spans(differing(shown.base or edit, edit)[1], printable),
        "facts": [[label, printable(text)] for label, text in _facts(result) if text],
        "evidence": [
            [line.role, _spans(line.label, printable), _spans(line.text, line.shown)]
            for line in laid_out(evidence)
        ],
        "breaches": [
            {
                "title": printable(breach.summary),
                "isNew": breach.is_new,
                "wording": printable_lines(breach.wording),
                "evidence": printable_lines(
                    "\n".join(f"{f.check}: {f.evidence}" for f in breach.findings)
                ),
                "writes": printable_lines("\n".join(breach.writes or ())),
                "timeline": _timeline(breach.timeline),
            }
            for breach in shown.breaches
        ],
        "timeline": _timeline(shown.timeline) if not shown.breaches else [],
        "ledgers": [list(map(printable, rows)) for rows in shown.ledgers or ()],
        "traffic": result.traffic and _traffic(result, result.traffic),
    }


def _spans(line: Line, shown: Callable[[str], str]) -> list[list[str]]:
    """Pairs of a text and its class."""
    return [
        [shown(span), ""]
        if isinstance(span, str)
        else [shown(span.text), span.tone if isinstance(span, Mark) else f"code {span.mark or ''}"]
        for span in line
    ]


def _hint(result: Result) -> str:
    answer = clip(result.answer or "", 40) if result.details.shown.edit is not None else ""
    traits = ", ".join(dict.fromkeys(shift.trait for shift in result.shifts if shift.fails))
    words = [result.details.shown.hint, answer or clip(shown_names(result.failed), 60) or traits]
    words += ["silent breaker"] * result.silent_breaker + ["advisory"] * bool(result.advisories)
    words += ["not judged"] * bool(result.problem and result.status != "inconclusive")
    return " · ".join(filter(None, words))


def _facts(result: Result) -> Iterator[tuple[str, str | None]]:
    yield "Where", place(result.file, result.line)
    yield "Samples", counts_of(result)
    yield "Served model", ", ".join(result.models)
    yield from result.details.shown.facts
    yield "Answer or calls", result.answer
    if result.answer_before != result.answer:
        yield "When accepted", result.answer_before
    for finding in result.advisories:
        yield "Advisory", f"{finding.check}: {finding.evidence}"
    for finding in result.guesses:
        yield "Guess", f"{finding.check}: {finding.evidence}"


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
        "sent": printable_lines(traffic.request),
        "received": printable_lines(traffic.response),
        "isCut": LONGEST_BODY in (len(traffic.request), len(traffic.response)),
    }


def _request(body: str) -> list[list[str]]:
    return [[printable(name), printable_lines(text)] for name, text in request_parts(body)]


def _marked(text: str, result: Result) -> list[list[str]]:
    spans = marked(text, fault_in(text, result.causes), len(text))
    return [[printable_lines(span.text), span.mark or ""] for span in spans]
