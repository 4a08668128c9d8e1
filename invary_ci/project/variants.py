"""`vary`, `protect` and `variants`: edits that should not matter. Recordings hold their texts."""

import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any

import regex
from msgspec import Struct

from invary_ci.checks.patterns import MAX_SIZE, TIME_LIMIT, BrokenPattern, compile_pattern
from invary_ci.common.node import Node
from invary_ci.common.text import clip, common_ends, printable, replaced
from invary_ci.project.shapes import TEXT, about, either, explained, fields, one_or_more, record

_HAN = regex.compile(r"\p{Han}")
# Swapping or doubling a numeral or a negation would change what a Chinese sentence says.
_HAN_RUN = r"(?:(?![〇零一二两三四五六七八九十百千万亿不没无非未别勿])\p{Han}){2,}"
_FULL_WIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}
_HALF_WIDTH = {wide: code for code, wide in _FULL_WIDTH.items()} | {0x3000: 0x20, 0x3002: 0x2E}
_ENDING = r"[.!?。！？．]+(?=\s*\Z)"

Edits = Iterator[tuple[str, str]]  # a name and the edited text


class EditableText(Struct, frozen=True):
    value: str
    protected: tuple[tuple[int, int], ...] = ()

    @property
    def is_chinese(self) -> bool:
        return bool(_HAN.search(self.value))

    def free(self, pattern: str) -> list[regex.Match[str]]:
        spans = sorted(self.protected)
        starts = [start for start, _ in spans]
        reach = [0, *accumulate((end for _, end in spans), max)]  # of the first so many spans
        return [
            match
            for match in regex.finditer(pattern, self.value)
            if reach[bisect_left(starts, match.end())] <= match.start()
        ]

    def edit(self, matches: list[regex.Match[str]], change: Callable[[str], str]) -> str:
        return replaced(self.value, ((*each.span(), change(each[0])) for each in matches))

    def sub(self, pattern: str, change: Callable[[str], str]) -> str:
        return self.edit(self.free(pattern), change)


def _case(text: EditableText) -> Edits:
    yield "upper", text.sub(r"\p{Ll}", str.upper)
    yield "lower", text.sub(r"\p{Lu}", str.lower)
    yield "title", text.sub(r"(?<![\p{LC}\p{M}\d'’])\p{Ll}", str.upper)
    yield "first", text.edit(text.free(r"\p{LC}")[:1], str.swapcase)


def _whitespace(text: EditableText) -> Edits:
    yield "double", text.sub(" ", lambda _: "  ")
    yield "leading", " " + text.value
    yield "trailing", text.value + "\n"
    between = text.free(r"(?<=[\p{Han}，。！？、；：])(?=\p{Han})")
    yield "inserted", text.edit(between[len(between) // 2 :][:1], lambda _: " ")


def _punctuation(text: EditableText) -> Edits:
    stop, bang = "。！" if text.is_chinese else ".!"
    if regex.search(_ENDING, text.value):
        yield "dropped", text.sub(_ENDING, lambda _: "")
        yield "exclamation", text.sub(_ENDING, lambda old: bang if old in ".。" else old + bang)
    else:
        body = text.value.rstrip()
        yield "period", body + stop + text.value[len(body) :]
        yield "exclamation", body + bang + text.value[len(body) :]


def _typo(text: EditableText) -> Edits:
    words = text.free(r"(?<![\p{LC}\d])\p{LC}{4,}(?![\p{LC}\d])") + text.free(_HAN_RUN)
    if not words:
        return
    word = max(words, key=lambda match: len(match[0]))
    at = len(word[0]) // 2
    yield "swap", text.edit([word], lambda w: w[: at - 1] + w[at] + w[at - 1] + w[at + 1 :])
    yield "double", text.edit([word], lambda w: w[:at] + w[at] + w[at:])
    if not _HAN.match(word[0]):
        yield "drop", text.edit([word], lambda w: w[:at] + w[at + 1 :])


def _width(text: EditableText) -> Edits:
    yield "full", text.sub("[!-~]", lambda char: char.translate(_FULL_WIDTH))
    yield "half", text.sub("[！-～\u3000。]", lambda char: char.translate(_HALF_WIDTH))
    yield "punctuation", text.sub(r"[,:;!?()](?!\d)", lambda char: char.translate(_FULL_WIDTH))


def _unicode(text: EditableText) -> Edits:
    yield "nbsp", text.sub(" ", lambda _: "\xa0")
    quotes = list(text.value)
    for number, match in enumerate(text.free('"')):
        quotes[match.start()] = "“”"[number % 2]
    for match in text.free("'"):
        quotes[match.start()] = (
            "’" if text.value[max(0, match.start() - 1) : match.start()].strip() else "‘"
        )
    yield "curly", "".join(quotes)
    yield "straight", text.sub("[“”‘’]", lambda quote: '"' if quote in "“”" else "'")
    yield "nfd", text.sub(r"[^\x00-\x7f]", lambda char: unicodedata.normalize("NFD", char))


GENERATORS: dict[str, Callable[[EditableText], Edits]] = {
    "case": _case,
    "whitespace": _whitespace,
    "punctuation": _punctuation,
    "prefix": lambda text: iter(
        [("hello", ("你好。", "Hello. ")[not text.is_chinese] + text.value)]
    ),
    "suffix": lambda text: iter(
        [("thanks", text.value + ("谢谢", " Thanks")[not text.is_chinese])]
    ),
    "typo": _typo,
    "width": _width,
    "unicode": _unicode,
}


def reordered_tools(tools: list[dict[str, Any]]) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    yield "tools", tools[::-1]
    yield "properties", _reverse_properties(tools)


def _reverse_properties(value: Any) -> Any:
    if isinstance(value, list):
        return [_reverse_properties(item) for item in value]
    if not isinstance(value, dict):
        return value
    changed = {key: _reverse_properties(item) for key, item in value.items()}
    if isinstance(value.get("properties"), dict):
        listed = reversed(value["properties"].items())
        changed["properties"] = {name: _reverse_properties(part) for name, part in listed}
    return changed


def visible(text: str) -> str:
    return printable(text.replace(" ", "·").replace("\n", "⏎").replace("\t", "⇥"))


def show_edit(base: str, edited: str) -> tuple[str, str]:
    """The same part of both, around the first change, with whitespace that can be seen."""
    if max(len(base), len(edited)) <= _SHOWN:
        return visible(base), visible(edited)
    head, tail = common_ends(base, edited) if base != edited else (0, len(base))
    start = max(0, head - _SHOWN // 3)
    # Both end in the same place where that is near, so that the cut does not look like a change.
    changed = max(len(base), len(edited)) - tail
    after = start + _SHOWN - changed

    def part(text: str) -> str:
        end = len(text) - tail + after if after >= 0 else start + _SHOWN
        return visible("…" * bool(start) + text[start:end] + "…" * (end < len(text)))

    return part(base), part(edited)


_SHOWN = 60  # characters of an input
REORDER = "order"
MAX_EDITED_LENGTH = 1_000_000
_MOST_LISTED = 1000
_AFFIXES = record(
    {
        "prefix": about("Your own text to put before the input.", one_or_more(TEXT)),
        "suffix": about("Your own text to put after it.", one_or_more(TEXT)),
    }
)
_EDIT = explained(
    [*GENERATORS, REORDER],
    case="`upper`, `lower` and `title` change every word, and `first` the first letter.",
    whitespace="`double` doubles spaces, `leading` and `trailing` add a blank, and `inserted` "
    "puts a space into Chinese text.",
    punctuation="`period`, `dropped` and `exclamation` change the final mark.",
    prefix="Adds a greeting.",
    suffix="Adds thanks.",
    typo="`swap`, `double` and `drop` misspell the longest word.",
    width="`full`, `half` and `punctuation` switch between full-width and half-width characters.",
    unicode="`nbsp` changes spaces, `curly` and `straight` quotes, and `nfd` accents.",
    order="`tools` and `properties` reverse the order of the tools, or of their properties.",
)
PATTERN = record({"regex": about("A pattern for such text.", TEXT)}, ["regex"])
VARY = about(
    "The kinds of edit to make. A canary's default is case, whitespace and punctuation.",
    one_or_more(either(_EDIT, _AFFIXES)),
)
PROTECT = about("Text that no generated edit touches.", one_or_more(either(TEXT, PATTERN)))


class InputEdit(Struct, frozen=True):
    kind: str
    affix: str | None = None  # the user's own prefix or suffix


def read_variations(node: Node) -> list[InputEdit]:
    variations = []
    for item in node.items():
        if not item.is_mapping:
            variations.append(InputEdit(item.choice((*GENERATORS, REORDER))))
            continue
        for kind, affixes in fields(item, _AFFIXES).items():
            variations += [InputEdit(kind, affix.text()) for affix in affixes.items()]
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


def edited_texts(text: EditableText, variations: list[InputEdit]) -> Iterator[tuple[str, str]]:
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


def _edits(text: EditableText, variation: InputEdit) -> Iterator[tuple[str, str]]:
    affix = variation.affix
    if affix is not None:
        edited = affix + text.value if variation.kind == "prefix" else text.value + affix
        yield clip(visible(affix.strip() or affix), 24), edited
    elif variation.kind != REORDER:
        yield from GENERATORS[variation.kind](text)
