"""The report for a terminal or a CI log."""

from collections.abc import Iterable
from datetime import date
from io import StringIO

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.padding import Padding
from rich.table import Table as RichTable
from rich.text import Text

from invary_ci.base.text import printable
from invary_ci.report import outline
from invary_ci.report.blocks import (
    Block,
    Items,
    Line,
    Mark,
    Paragraph,
    Section,
    Table,
    joined,
    plain,
)
from invary_ci.results.report import Report

_MOST = 50
_LONGEST_WORD = 24
_STYLES = {"good": "green", "bad": "bold red", "warn": "yellow", "quiet": "dim", "strong": "bold"}


def render_terminal(report: Report, width: int, colour: bool, today: date | None = None) -> str:
    """The verdict comes last, where a terminal leaves the eye."""
    sections = [
        *outline.table_sections(report, _MOST),
        *outline.lesser_sections(report, _MOST // 5),
        *outline.finding_sections(report, _MOST // 2),
    ]
    lines = [*outline.closing_lines(report, today), outline.headline(report)]
    return render_sections(sections, lines, width, colour)


def render_sections(
    sections: Iterable[Section], lines: Iterable[Line], width: int, colour: bool
) -> str:
    output = StringIO()
    system = "standard" if colour else None
    console = Console(file=output, width=width, force_terminal=colour, color_system=system)  # type: ignore[arg-type]
    for section in sections:
        console.print(_text(section.title), style="bold")
        for above, block in zip((None, *section.blocks), section.blocks, strict=False):
            if isinstance(above, Table) and isinstance(block, Paragraph):
                console.print()
            _print(console, block)
        console.print()
    for line in lines:
        console.print(_text(line), soft_wrap=True)
    return "".join(line.rstrip(" ") + "\n" for line in output.getvalue().split("\n")[:-1])


def _print(console: Console, block: Block) -> None:
    if isinstance(block, Paragraph):
        console.print(_text(["  ", *block.line]), soft_wrap=True)
        return
    if isinstance(block, Items):
        # Not wrapped by us, so that evidence and commands can be copied and searched for whole.
        for item in block.items:
            console.print(_text(["  ", *item.head]), soft_wrap=True)
            for line in item.body:
                console.print(_text(["      ", *line]), soft_wrap=True)
    elif _narrowest(block) <= console.width:
        console.print(Padding(_table(block), (1, 0, 0, 2), expand=False))
    else:  # columns would break their words apart
        for row in block.rows:
            cells = [
                [Mark(f"{plain([title])}: ", "quiet"), *cell]
                for title, cell in zip(block.header, row, strict=True)
                if cell
            ]
            console.print(Padding(_text(joined(cells, "; ")), (0, 0, 0, 2), expand=False))
    if block.left_out:
        console.print(
            f"  … and {block.left_out:,} more; --json lists them all", style="dim", highlight=False
        )


def _narrowest(block: Table) -> int:
    """With every word whole, but for those so long that they are folded in any case."""
    columns = zip(([title] for title in block.header), *block.rows, strict=True)
    words = ([word for cell in column for word in plain(cell).split()] for column in columns)
    return sum(min(_LONGEST_WORD, max(map(cell_len, own), default=0)) + 2 for own in words)


def _table(block: Table) -> RichTable:
    table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for title in block.header:
        table.add_column(_text([title]), overflow="fold")
    for row in block.rows:
        table.add_row(*map(_text, row))
    return table


def _text(line: Line) -> Text:
    text = Text()
    for span in line:
        style = _STYLES[span.tone] if isinstance(span, Mark) else None
        text.append(printable(span if isinstance(span, str) else span.text), style)
    return text
