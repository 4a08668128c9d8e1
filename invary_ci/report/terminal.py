"""The report for a terminal or a CI log."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date

from invary_ci.common.text import printable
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
    Table,
    joined,
    left_out_line,
    plain,
)
from invary_ci.results.report import Report

_MOST = 50
_MOST_CAUSES = 5
_MOST_CLOSING_LINES = 10
_LONGEST_WORD = 24  # a longer one is folded in any case
_GAP = 2
_INDENT = "  "
# ANSI
_STYLES = {"good": "32", "bad": "1;31", "warn": "33", "quiet": "2", "side": "2", "strong": "1"}
_MARKS = {"removed": "31", "added": "32", "fault": "1;4;31", "differs": "1;4"}


def render_terminal(
    report: Report, width: int, colour: bool, today: date | None = None, verbose: bool = False
) -> str:
    """The verdict comes last, where a terminal leaves the eye."""
    verbose = verbose or report.mode == "check"  # its table is what was asked for
    lines = [*outline.closing_lines(report, today, verbose), outline.headline(report)]
    weakened = outline.weakened_sections(report, _MOST)
    if not verbose:
        notes = outline.note_lines(report, _MOST_CLOSING_LINES - len(lines))
        findings = outline.finding_sections(report, _MOST_CAUSES)
        return render_sections([*weakened, *findings], [*notes, *lines], width, colour)
    sections = [
        *outline.table_sections(report, _MOST),
        *outline.lesser_sections(report, _MOST),
        *weakened,
        *outline.finding_sections(report, _MOST, each=True),
        *outline.provider_sections(report, _MOST),
    ]
    return render_sections(sections, lines, width, colour)


def render_sections(
    sections: Iterable[Section], lines: Iterable[Line], width: int, colour: bool
) -> str:
    room = width - len(_INDENT)
    painted = [line for section in sections for line in _section(section, room, colour)]
    painted += [_painted(line, colour) for line in lines]
    return "".join(line.rstrip(" ") + "\n" for line in painted)


def _section(section: Section, room: int, colour: bool) -> Iterator[str]:
    yield _painted(section.title, colour, _STYLES["strong"])
    for above, block in zip((None, *section.blocks), section.blocks, strict=False):
        if isinstance(above, Table) and isinstance(block, Paragraph):
            yield ""
        yield from (_INDENT + line for line in _block(block, room, colour))
    yield ""


def _block(block: Block, room: int, colour: bool) -> Iterator[str]:
    if isinstance(block, Paragraph):
        yield _painted(block.line, colour)
        return
    if isinstance(block, Items):
        # Not wrapped by us, so that evidence and commands can be copied and searched for whole.
        for item in block.items:
            yield _painted(item.head, colour)
            yield from (_painted([_INDENT * 2, *line], colour) for line in item.body)
    else:
        yield from _table(block, room, colour)
    if block.left_out:
        yield _painted(left_out_line(block), colour, _STYLES["quiet"])


def _table(block: Table, room: int, colour: bool) -> list[str]:
    from rich import box, cells, console, table, text

    def inert(painted: str) -> text.Text:
        """rich reads markup and the names of emoji in a str, and not in a Text."""
        return text.Text.from_ansi(painted) if colour else text.Text(painted)

    def width_for(columns: Iterable[Iterable[str]], most: int) -> int:
        widths = (max(map(cells.cell_len, column), default=0) for column in columns)
        return sum(min(most, width) + _GAP for width in widths) - _GAP

    lines = [[title] for title in block.header], *block.rows
    texts = [[printable(plain(cell)) for cell in column] for column in zip(*lines, strict=True)]
    screen = console.Console(
        width=room, height=1, color_system="standard" if colour else None, no_color=False
    )
    if width_for((" ".join(column).split() for column in texts), _LONGEST_WORD) > room:
        # Columns would break their words apart.
        drawn: list[console.RenderableType] = [
            inert(_painted(_labelled(block.header, row), colour)) for row in block.rows
        ]
    else:
        rows = [[_painted(cell, colour) for cell in row] for row in block.rows]
        fits = width_for(texts, room + 1) <= room
        if fits and rows:  # rich draws one tall row several times as fast as many
            rows = [["\n".join(column) for column in zip(*rows, strict=True)]]
        grid = table.Table(
            box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, _GAP - 1, 0, 0)
        )
        for title in block.header:
            heading = inert(_painted([title], colour, _STYLES["strong"]))
            grid.add_column(heading, overflow="fold", no_wrap=fits)
        for row in rows:
            grid.add_row(*map(inert, row))
        drawn = ["", grid]
    with screen.capture() as captured:
        screen.print(console.Group(*drawn))
    return captured.get().splitlines()


def _labelled(header: Sequence[Inline], row: Sequence[Line]) -> Line:
    pairs = zip(header, row, strict=True)
    return joined(
        [[Mark(f"{plain([title])}: ", "quiet"), *cell] for title, cell in pairs if cell], "; "
    )


def _painted(line: Line, colour: bool, default_style: str = "") -> str:
    spans = ((printable(plain([span])), _style_of(span) or default_style) for span in line)
    return "".join(
        f"\x1b[{style}m{text}\x1b[0m" if colour and style and text else text
        for text, style in spans
    )


def _style_of(span: Inline) -> str:
    if isinstance(span, Code) and span.mark:
        return _MARKS[span.mark]
    return _STYLES[span.tone] if isinstance(span, Mark) else ""
