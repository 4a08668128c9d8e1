"""Showing text that nobody vouches for: it stays text, on one line."""

import json
import re
from collections.abc import Iterable, Sequence

# Controls, invisible and direction-changing characters, and what XML or UTF-8 cannot hold.
_UNPRINTABLE = re.compile(
    "[\x00-\x1f\x7f-\xa0\xad\u061c\u200b\u200e\u200f\u2028-\u202f\u2060-\u206f"
    "\ud800-\udfff\ufeff\ufffe\uffff]"
)
_SHORT_ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}


def printable(text: str) -> str:
    if text.isascii() and text.isprintable():
        return text
    return _UNPRINTABLE.sub(lambda m: _SHORT_ESCAPES.get(m[0], f"\\u{ord(m[0]):04x}"), text)


def clip(text: str, limit: int = 120) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def excerpt(text: str, at: int, reach: int = 40) -> str:
    start, end = max(0, at - reach), at + reach
    return ("…" if start else "") + text[start:end] + ("…" if end < len(text) else "")


def quoted(value: object, limit: int = 80) -> str:
    """A JSON value as evidence."""
    return clip(json.dumps(value, ensure_ascii=False, default=str), limit)


def first_difference(left: str, right: str) -> int:
    pairs = enumerate(zip(left, right, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(left), len(right)))


def common_ends(old: Sequence[object], new: Sequence[object], spared: int = 0) -> tuple[int, int]:
    """How much two share at their start, and then at their end. So much of each is `spared`."""
    most = max(min(len(old), len(new)) - spared, 0)
    head = next((n for n in range(most) if old[n] != new[n]), most)
    return head, next((n for n in range(most - head) if old[-1 - n] != new[-1 - n]), most - head)


def replaced(text: str, edits: Iterable[tuple[int, int, str]]) -> str:
    """Each edit is a start, an end and what goes there. They come in order."""
    kept, at = [], 0
    for start, end, new in edits:
        kept += [text[at:start], new]
        at = end
    return "".join([*kept, text[at:]])


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_of(names: Sequence[str], most: int) -> str:
    """As in "a, b and 3 more", since no list is cut without saying so."""
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more:,} more" if more > 0 else "")
