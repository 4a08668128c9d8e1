"""Values that differ from run to run, such as ids and times, and stable names for them."""

import re
from collections.abc import Mapping, Sequence

import regex

from invary_ci.base.issued import SHORTEST_ID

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


class Renamer:
    """Ids are numbered by first appearance, so that a repeated one and a fresh one stay distinct.

    All times get one name: whether two readings of a clock are equal is itself chance.
    """

    def __init__(self, fixed: str, local: Mapping[str, str], patterns: Sequence[str] = ()) -> None:
        """What occurs in `fixed` is the user's own. `local` gives names to paths and URLs."""
        self._fixed, self._local, self._patterns = fixed, local, patterns
        self._ids: dict[str, str] = {}
        self._times = 0
        self.values: dict[str, str] = {}  # by name; here each time has a name of its own

    def rename(self, text: str) -> str:
        for value in sorted(self._local, key=len, reverse=True):
            if value in text:
                self.values[self._local[value]] = value
                text = text.replace(value, f"<{self._local[value]}>")
        spans = sorted(self._spans(text), key=lambda span: (span[0], -span[1]))
        fragments, at = [], 0
        for start, end, is_time in spans:
            if start >= at:
                fragments += [text[at:start], self._name(text[start:end], is_time)]
                at = end
        return "".join(fragments) + text[at:]

    def _spans(self, text: str) -> list[tuple[int, int, bool]]:
        spans = [(*match.span(), bool(match["time"])) for match in _SHAPES.finditer(text)]
        spans += [(*word.span(), False) for word in _WORD.finditer(text) if _is_random(word[0])]
        for pattern in self._patterns:
            found = regex.finditer(pattern, text, timeout=_PATTERN_SECONDS)
            spans += [(match.start(), match.end(), False) for match in found if match[0]]
        return spans

    def _name(self, value: str, is_time: bool) -> str:
        if value in self._fixed and len(value) >= SHORTEST_ID:
            return value
        if is_time:
            self._times += 1
            self.values[f"time-{self._times}"] = value
            return "<time>"
        name = self._ids.setdefault(value, f"id-{len(self._ids) + 1}")
        self.values[name] = value
        return f"<{name}>"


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
