"""Values that differ from run to run, such as ids and times, and stable names for them."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import regex

from invary_ci.common.clock_readings import Clock, readings_in

_HEX = "[0-9a-fA-F]"
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d+)?"
_TIMES = (
    rf"\d{{4}}-\d\d-\d\d(?:[T ](?:{_CLOCK}|\d\d:\d\d)(?:Z|[+-]\d\d:?\d\d)?)?",
    rf"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? (?:\d\d? \w{{3}}|\w{{3}} +\d\d?) "
    rf"(?:\d{{4}} {_CLOCK}|{_CLOCK} \d{{4}})",
    _CLOCK,
    r"(?:1[6-9]|2[01])\d{8}(?:\d{3})?(?:\.\d+)?",  # seconds or milliseconds since 1970
)
_UUID = rf"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}"
_SHAPES = re.compile(
    rf"(?<![A-Za-z0-9])(?:(?P<uuid>{_UUID})|(?P<time>{'|'.join(_TIMES)})|{_HEX}{{8,}})"
    r"(?![A-Za-z0-9])",
)
_WORD = re.compile(r"[A-Za-z0-9_-]{16,}")
_ULID = re.compile(r"(?:^|[_-])[0-7][0-9A-Z]{25}$")
_PATTERN_SECONDS = 1
SHORTEST_ID = 4  # a shorter value is in many a text by chance
_AS_AN_ID = (
    r"(?<=(?i:(?:\b|_)id|receipt|reference)[\\\"']{0,4}\s?[:=]?\s?[\\\"']{0,4}|[a-z]Id\\?\": ?|#)"
)


SpanKind = Literal["id", "time", "declared"]  # the last by a pattern of the user's


class Span(NamedTuple):
    start: int
    end: int
    kind: SpanKind


class Renamer:
    """For reports. Ids are numbered as they appear, so a repeated and a fresh one stay distinct.

    All times get one name: whether two readings of a clock are equal is itself chance.
    """

    def __init__(self, fixed: str, local: Mapping[str, str], patterns: Sequence[str] = ()) -> None:
        """What occurs in `fixed` is the user's own. `local` gives names to paths and URLs."""
        self._fixed, self._local, self._patterns = fixed, local, patterns
        self._ids: dict[str, str] = {}

    def rename(self, text: str) -> str:
        text = with_local_names(text, self._local)
        clock = Clock()
        spans = shaped_spans(text, self._patterns)
        spans += [s for s in reading_spans(text) if clock.shows(text[s.start : s.end])]
        return with_names(text, spans, self._name)

    def _name(self, value: str, kind: SpanKind) -> str:
        if value in self._fixed and len(value) >= SHORTEST_ID:
            return value
        if kind == "time":
            return "<time>"
        return f"<{self._ids.setdefault(value, f'id-{len(self._ids) + 1}')}>"


def shaped_spans(text: str, patterns: Sequence[str]) -> list[Span]:
    """All that has the shape of an id or of a machine's time. They may overlap."""
    spans = []
    for pattern in patterns:
        found = regex.finditer(pattern, text, timeout=_PATTERN_SECONDS)
        spans += [Span(match.start(), match.end(), "declared") for match in found if match[0]]
    spans += [Span(*m.span(), "time" if m["time"] else "id") for m in _SHAPES.finditer(text)]
    return spans + [Span(*m.span(), "id") for m in _WORD.finditer(text) if _is_random(m[0])]


def reading_spans(text: str) -> list[Span]:
    """Dates and times as people write them."""
    return [Span(start, end, "time") for start, end in readings_in(text)]


def with_local_names(text: str, local: Mapping[str, str]) -> str:
    for value in sorted(local, key=len, reverse=True):
        text = text.replace(value, f"<{local[value]}>")
    return text


def with_names(text: str, spans: Iterable[Span], name: Callable[[str, SpanKind], str]) -> str:
    """Of spans that overlap, the first and longest is named."""
    fragments, at = [], 0
    for start, end, kind in sorted(spans, key=lambda span: (span.start, -span.end)):
        if start >= at:
            fragments += [text[at:start], name(text[start:end], kind)]
            at = end
    return "".join(fragments) + text[at:]


def _is_random(word: str) -> bool:
    """Base64 and its like change case more often than a name in camelCase, and have few vowels."""
    if _ULID.search(word):
        return True
    if any(match.end() - match.start() >= 10 for match in _SHAPES.finditer(word)):
        return False  # a prefix, and an id or a time of a known shape
    upper, lower = sum(map(str.isupper, word)), sum(map(str.islower, word))
    if not upper or not lower:
        return False
    parts = re.findall(r"[A-Z][a-z]+|[A-Z]|[a-z]+|[0-9]+", word)
    vowels = sum(letter in "aeiou" for letter in word.lower())
    return len(word) / len(parts) <= 3.2 or vowels / (upper + lower) < 0.25


def id_pattern(value: str) -> str:
    """Finds an id that a service has issued, whatever its shape, by the `regex` library.

    A short value counts only after a word such as `id`.
    """
    own = re.escape(value)
    if len(value) < SHORTEST_ID:
        return rf"{_AS_AN_ID}(?<![0-9]){own}(?![A-Za-z0-9]|\.[0-9])"
    return rf"(?<![A-Za-z0-9]){own}(?![A-Za-z0-9])"
