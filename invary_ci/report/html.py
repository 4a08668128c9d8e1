"""One HTML file that loads nothing. Text that is not ours is escaped here, or set as text there."""

import base64
import hashlib
import json
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from typing import Any

from invary_ci.base.errors import place
from invary_ci.base.text import clip, printable
from invary_ci.report import outline
from invary_ci.report.blocks import Block, Code, Items, Line, Mark, Paragraph, Section, Table
from invary_ci.report.failures import counts_of, evidence_of, worst_first
from invary_ci.report.grids import state_of
from invary_ci.results.report import Report
from invary_ci.results.result import Result

_MOST_LISTED = 25
_MOST_ROWS = 200
_MOST_TRAFFIC = 12_000_000  # characters; failures come first


def render_html(report: Report) -> str:
    style, script = (
        (files(__package__) / name).read_text("utf-8") for name in ("page.css", "page.js")
    )
    policy = f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}"
    # With no < left in it, no text can end the element that holds the data.
    data = json.dumps(_results(report), ensure_ascii=False, separators=(",", ":")).replace(
        "<", "\\u003c"
    )
    tables = (
        Section(s.title, blocks)
        for s in outline.table_sections(report, _MOST_ROWS)
        if (blocks := [b for b in s.blocks if not (isinstance(b, Table) and b.is_grid)])
    )
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Invary: {report.verdict}</title>
<style>{style}</style>
</head>
<body>
<header class="{report.verdict}">
<h1>Invary {_line(outline.headline(report))}</h1>
{"".join(f"<p>{_line(line)}</p>" for line in outline.closing_lines(report))}
</header>
<main>
{_sections(outline.finding_sections(report, _MOST_LISTED))}
{_sections(outline.provider_sections(report, _MOST_LISTED))}
<section id="results">
<h2>Results</h2>
<p class="filters">
<label><input type="checkbox" id="failures"> Failures only</label>
<label>Find <input type="search" id="find" placeholder="case, provider or check"></label>
<span id="count" class="quiet" role="status"></span>
</p>
<noscript>The grid needs JavaScript.</noscript>
<div id="grids"></div>
</section>
{_sections(tables)}
{_sections(outline.lesser_sections(report, _MOST_LISTED))}
</main>
<dialog id="detail" aria-labelledby="detail-title">
<form method="dialog"><h2 id="detail-title"></h2><button>Close</button></form>
<div id="detail-body"></div>
</dialog>
<script type="application/json" id="data">{data}</script>
<script>{script}</script>
</body>
</html>
"""


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _results(report: Report) -> list[dict[str, Any]]:
    left, with_traffic = _MOST_TRAFFIC, set()
    for result in worst_first(report.results):
        left -= len(result.traffic.request) + len(result.traffic.response) if result.traffic else 0
        if left >= 0:
            with_traffic.add(id(result))
    return [_result(result, id(result) in with_traffic) for result in report.results]


def _result(result: Result, with_traffic: bool) -> dict[str, Any]:
    state = state_of(result)
    hint = (result.answer if result.details.shown_edit is not None else None) or ", ".join(
        result.failed
    )
    shown: dict[str, Any] = {
        "names": [printable(n) for n in result.key],
        "state": [state.text, state.tone],
        "hint": printable(clip(hint, 40)) + (" (silent breaker)" if result.silent_breaker else ""),
        "failing": result.status != "pass",
        "facts": [
            ["Where", printable(place(result.file, result.line))],
            ["Samples", counts_of(result)],
        ],
        "evidence": [_spans(line) for line in evidence_of(result)],
    }
    if result.before:
        shown["compared"] = [str(result.before), str(result.counts)]
        shown["compared"] += [
            printable(text or "") for text in (result.answer_before, result.answer)
        ]
    if result.models:
        shown["facts"].append(["Served model", printable(", ".join(result.models))])
    if edit := result.details.shown_edit:
        shown["edit"] = printable(edit)
    if timeline := result.details.shown_timeline:
        shown["timeline"] = [[printable(e.actor), printable(e.text), e.injected] for e in timeline]
    if result.traffic and with_traffic:
        texts = (result.traffic.request, result.traffic.response)
        shown["traffic"] = ["\n".join(map(printable, text.split("\n"))) for text in texts]
    return shown


def _spans(line: Line) -> list[list[str]]:
    """Pairs of a text and its class."""
    return [
        [printable(span), ""]
        if isinstance(span, str)
        else [printable(span.text), span.tone if isinstance(span, Mark) else "code"]
        for span in line
    ]


def _sections(sections: Iterable[Section]) -> str:
    return "\n".join(
        f"<details{'' if section.folded else ' open'}>"
        f"<summary><h2>{_line(section.title)}</h2></summary>"
        f"{''.join(map(_block, section.blocks))}</details>"
        for section in sections
    )


def _block(block: Block) -> str:
    if isinstance(block, Paragraph):
        return f"<p>{_line(block.line)}</p>"
    more = f'<p class="quiet">… and {block.left_out:,} more</p>' if block.left_out else ""
    if isinstance(block, Items):
        items = (_line(item.head) + _each("div", item.body) for item in block.items)
        return f"<ul>{''.join(f'<li>{item}</li>' for item in items)}</ul>{more}"
    head = _each("th", [[span] for span in block.header])
    rows = "".join(f"<tr>{_each('td', row)}</tr>" for row in block.rows)
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table>"
    return f'<div class="scroll">{table}</div>{more}'


def _each(tag: str, lines: Sequence[Line]) -> str:
    return "".join(f"<{tag}>{_line(line)}</{tag}>" for line in lines)


def _line(line: Line) -> str:
    parts = []
    for span in line:
        text = escape(printable(span if isinstance(span, str) else span.text))
        if isinstance(span, Mark):
            text = f'<span class="{span.tone}">{text}</span>'
        parts.append(f"<code>{text}</code>" if isinstance(span, Code) else text)
    return "".join(parts)
