"""`vary`, `protect` and `variants`: from one text to the edited texts that are tried."""

from collections.abc import Iterator

import regex
from msgspec import Struct

from invary_ci.base.node import Node
from invary_ci.base.text import clip
from invary_ci.checks.patterns import MAX_SIZE, TIME_LIMIT, BrokenPattern, compile_pattern
from invary_ci.suite.edits import GENERATORS, Text, visible
from invary_ci.suite.shapes import TEXT, about, either, fields, one_or_more, record, words

REORDER = "order"
MAX_EDITED_LENGTH = 1_000_000
_MOST_LISTED = 1000
_AFFIXES = record({"prefix": one_or_more(TEXT), "suffix": one_or_more(TEXT)})
PATTERN = record({"regex": TEXT}, ["regex"])
VARY = about(
    "The kinds of edit to generate; [] for none.",
    one_or_more(either(words(*GENERATORS, REORDER), _AFFIXES)),
)
PROTECT = about("Text that no generated edit touches.", one_or_more(either(TEXT, PATTERN)))


class Variation(Struct, frozen=True):
    kind: str
    affix: str | None = None  # the user's own prefix or suffix


def read_variations(node: Node) -> list[Variation]:
    variations = []
    for item in node.items():
        if not item.is_mapping:
            variations.append(Variation(item.choice((*GENERATORS, REORDER))))
            continue
        for kind, affixes in fields(item, _AFFIXES).items():
            variations += [Variation(kind, affix.text()) for affix in affixes.items()]
    _refuse_too_many(node, len(variations))
    return variations


def read_protected(node: Node | None) -> list[Node]:
    if node:
        _refuse_too_many(node, len(node.items()))
    return node.items() if node else []


def _refuse_too_many(node: Node, count: int) -> None:
    if count > _MOST_LISTED:
        raise node.error(
            f"`{node.key}` lists more than the limit of {_MOST_LISTED:,}", "List fewer."
        )


def read_pattern(node: Node) -> str:
    try:
        compile_pattern(node.text())
    except BrokenPattern as error:
        remedy = f"{error.remedy} In YAML, put it in single quotes."
        raise node.error(f"`{clip(node.text())}` {error.cause}", remedy) from None
    return node.text()


def protected_spans(node: Node, text: str) -> list[tuple[int, int]]:
    if not node.is_mapping and len(node.text()) > MAX_SIZE:
        raise node.error("is too long to protect", "Protect it in parts, or with a `regex`.")
    pattern = (
        read_pattern(fields(node, PATTERN)["regex"])
        if node.is_mapping
        else regex.escape(node.text())
    )
    try:
        return [match.span() for match in regex.finditer(pattern, text, timeout=TIME_LIMIT)]
    except (TimeoutError, MemoryError):
        raise node.error("the pattern takes too long", "Simplify it.") from None


def edited_texts(text: Text, variations: list[Variation]) -> Iterator[tuple[str, str]]:
    """Each edit's name and text. An edit that repeats the base or an earlier one is dropped."""
    texts, names = {text.value}, set()
    for variation in variations:
        for label, edited in _edits(text, variation):
            name = f"{variation.kind}:{label}"
            while name in names:
                name += "+"
            if edited not in texts:
                texts.add(edited)
                names.add(name)
                yield name, edited


def _edits(text: Text, variation: Variation) -> Iterator[tuple[str, str]]:
    affix = variation.affix
    if affix is not None:
        edited = affix + text.value if variation.kind == "prefix" else text.value + affix
        yield clip(visible(affix.strip() or affix), 24), edited
    elif variation.kind != REORDER:
        yield from GENERATORS[variation.kind](text)
