"""GitHub-flavoured Markdown. Text that is not ours stands in code spans, where it is inert."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date
from html import escape

from invary_ci.common.text import clip, printable
from invary_ci.report import outline
from invary_ci.report.blocks import (
    Block,
    Code,
    Inline,
    Items,
    Line,
    Mark,
    Paragraph,
    Section,
    left_out_line,
    plain,
)
from invary_ci.results.report import Report
from invary_ci.results.result import Status

_LIST_LENGTHS = (50, 20, 8, 3, 1)
_MOST_CAUSES = 10
_CUT = "The rest does not fit here. The JSON and JUnit reports have it."
_TAGS = {"removed": "del", "added": "ins", "fault": "b", "differs": "ins"}
_PUNCTUATION = re.compile(r"[\\`*_\[\]<>|~&$]")
# GitHub finds mentions, issue numbers, emoji and links in plain text whatever is escaped.
_ACTIVE = re.compile(r"(?<=[@#])(?=\w)|(?<=:)(?=//|\w+:)|(?<=www)(?=\.)")
_ICONS = {"pass": "✅", "fail": "❌", "inconclusive": "⚠️"}


def render_markdown(
    report: Report,
    today: date | None = None,
    max_bytes: int = 1_000_000,
    more_sections: Callable[[int], Iterable[Section]] = lambda _: (),
    verbose: bool = False,
) -> str:
    """Shortens every list until the whole fits. `more_sections` takes a list's greatest length."""
    verbose = verbose or report.mode == "check"
    for most in _LIST_LENGTHS:
        causes = most if verbose else min(most, _MOST_CAUSES)
        parts = [
            f"## {_ICONS[report.verdict]} Invary {_line(outline.headline(report))}",
            *map(render_section, outline.finding_sections(report, causes, each=verbose)),
            *map(render_section, more_sections(most)),
            *map(render_section, outline.weakened_sections(report, most)),
            *(() if verbose else map(_line, outline.note_lines(report))),
            *map(_line, outline.closing_lines(report, today, verbose)),
        ]
        if verbose:
            more = outline.provider_sections, outline.lesser_sections, outline.table_sections
            parts += [render_section(section) for each in more for section in each(report, most)]
        if _size(parts) <= max_bytes:
            return "\n\n".join(parts) + "\n"
    while _size([*parts, _CUT]) > max_bytes and len(parts) > 1:
        parts.pop()
    return "\n\n".join([*parts, _CUT]) + "\n"


def render_document(
    verdict: Status | None, headline: Line, sections: Iterable[Section], lines: Sequence[Line] = ()
) -> str:
    """For what is no run's report."""
    title = f"## {f'{_ICONS[verdict]} ' if verdict else ''}Invary {_line(headline)}"
    return "\n\n".join([title, *map(render_section, sections), *map(_line, lines)]) + "\n"


def render_section(section: Section) -> str:
    body = "\n\n".join("\n".join(_block(block)) for block in section.blocks)
    if not section.folded:
        return f"### {_line(section.title)}\n\n{body}"
    title = "".join(map(_html_span, section.title))
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def _html_span(span: Inline) -> str:
    text = escape(printable(clip(span if isinstance(span, str) else span.text, 200)))
    return f"<code>{text}</code>" if isinstance(span, Code) else text


def _size(parts: Sequence[str]) -> int:
    return sum(len(part.encode()) + 2 for part in parts)


def _block(block: Block) -> Iterator[str]:
    if isinstance(block, Paragraph):
        yield _line(block.line)
        return
    if isinstance(block, Items):
        for item in block.items:
            yield f"- {_line(item.head)}"
            yield from (f"  - {_line(line)}" for line in item.body)
    else:
        yield _row([[span] for span in block.header])
        yield "|" + " --- |" * len(block.header)
        yield from map(_row, block.rows)
    if block.left_out:
        yield f"\n{_line(left_out_line(block))}."


def _row(cells: Sequence[Line]) -> str:
    # A bar ends a cell even in a code span, and a backslash in the text can undo its escape.
    return "| " + " | ".join(_line(cell).replace("|", "¦") for cell in cells) + " |"


def _line(line: Line) -> str:
    return "".join(map(_span, line))


def _span(span: Inline) -> str:
    if isinstance(span, Code) and span.mark:
        text = plain([span]) if span.mark == "fault" else span.text
        return f"<{_TAGS[span.mark]}>{_code(text)}</{_TAGS[span.mark]}>"
    if isinstance(span, Code):
        return _code(span.text)
    if isinstance(span, Mark):
        text = _span(span.text.rstrip())
        bold = span.tone in ("bad", "strong")
        return (f"**{text}**" if bold else text) + " " * span.text.endswith(" ")
    return _ACTIVE.sub("\u2060", _PUNCTUATION.sub(r"\\\g<0>", printable(clip(span, 2000))))


def _code(text: str) -> str:
    # A comment's marker is looked for in the raw text, so a code span alone would not disarm it.
    text = printable(clip(text, 1000)).replace("<!--", "<!\u2060--") or " "
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " if text[0] in "` " or text[-1] in "` " else ""
    return f"{fence}{padding}{text}{padding}{fence}"
