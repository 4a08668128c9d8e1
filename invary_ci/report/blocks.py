"""A report's layout in no format's own terms, so that each table is written only once."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, TypeVar

import msgspec

from invary_ci.results.contrast import WORD_DIFF_BRACKETS
from invary_ci.results.result import ResultKey, Status

# `side` labels a reply. A page sets two in a row side by side.
Tone = Literal["good", "bad", "warn", "quiet", "strong", "side"]
Topic = Literal["broke", "changed", "doubt"]
Member = TypeVar("Member")
VERDICT_TONES: dict[Status, Tone] = {"pass": "good", "fail": "bad", "inconclusive": "warn"}
_BRACKETS = WORD_DIFF_BRACKETS | {"fault": ("»", "«")}  # for where there is no colour


class Code(msgspec.Struct, frozen=True):
    """Text that came from a model, a provider or a user's file. Every format keeps it inert."""

    text: str
    # `differs` is for characters of two lines that stand one above the other.
    mark: Literal["removed", "added", "fault", "differs"] | None = None
    result: ResultKey | None = None  # that it names, and that a page links it to


class Mark(msgspec.Struct, frozen=True):
    text: str
    tone: Tone
    result: ResultKey | None = None


Inline = str | Code | Mark  # a plain str is Invary's own words
Line = Sequence[Inline]


class Item(msgspec.Struct, frozen=True):
    head: Line
    body: Sequence[Line] = ()


class Items(msgspec.Struct, frozen=True):
    items: Sequence[Item]
    left_out: int = 0
    listed_by: str = "--json"  # what gives those that are left out


class Table(msgspec.Struct, frozen=True):
    header: Sequence[Inline]
    rows: Sequence[Sequence[Line]]
    left_out: int = 0
    is_grid: bool = False  # of cases and providers, which HTML draws in its own way


class Paragraph(msgspec.Struct, frozen=True):
    line: Line


Block = Items | Table | Paragraph


class Section(msgspec.Struct, frozen=True):
    title: Line
    blocks: Sequence[Block]
    folded: bool = False  # where the format can fold
    topic: Topic | None = None  # of what a reader must act on, by which a page sets it out


def prose(text: str) -> list[Inline]:
    """Our own sentence, whose `backticks` mark what is not ours."""
    return [Code(part) if at % 2 else part for at, part in enumerate(text.split("`")) if part]


def joined(lines: Sequence[Line], separator: str = ", ") -> list[Inline]:
    return [span for at, line in enumerate(lines) for span in ((separator, *line) if at else line)]


def and_more(number: int, listed_by: str = "--verbose", lead: str = " ") -> list[Inline]:
    """How a list ends that was cut short."""
    return prose(f"{lead}and {number:,} more, which `{listed_by}` lists") if number > 0 else []


def first_lines(lines: Sequence[Line], most: int, listed_by: str = "--verbose") -> list[Inline]:
    return [*joined(lines[:most]), *and_more(len(lines) - most, listed_by)]


def left_out_line(block: Items | Table) -> Line:
    return and_more(block.left_out, block.listed_by if isinstance(block, Items) else "--json", "… ")


def plain(line: Line) -> str:
    return "".join(map(_plain, line))


def _plain(span: Inline) -> str:
    if isinstance(span, Code) and span.mark in _BRACKETS:
        return span.text.join(_BRACKETS[span.mark])
    return span if isinstance(span, str) else span.text


def first_items(lines: Sequence[Line], most: int, listed_by: str = "--json") -> Items:
    return Items([Item(line) for line in lines[:most]], max(0, len(lines) - most), listed_by)


def grouped_items(
    groups: Iterable[Sequence[Member]],
    most: int,
    item_of: Callable[[Sequence[Member]], Item],
    listed_by: str = "--json",
) -> Items:
    """An item for each of the first groups. Of the others, the members are counted."""
    every = list(groups)
    return Items(list(map(item_of, every[:most])), sum(map(len, every[most:])), listed_by)


def counted_section(
    title: str, count: int, *blocks: Block, folded: bool = False, topic: Topic | None = None
) -> list[Section]:
    """With nothing to count there is no section."""
    return [Section([f"{title} ({count:,})"], blocks, folded, topic)] if count else []


def listing(
    title: str, lines: Sequence[Line], most: int, folded: bool = False, listed_by: str = "--json"
) -> list[Section]:
    return counted_section(title, len(lines), first_items(lines, most, listed_by), folded=folded)
