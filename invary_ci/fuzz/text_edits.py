"""The generators' edits of a canary's text, taken apart into changes that can be undone singly."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from random import Random

import regex
from msgspec import Struct

from invary_ci.base.text import clip, first_difference
from invary_ci.suite.edits import GENERATORS, Text, visible
from invary_ci.suite.variants import Variation, edited_texts

_RUNS = regex.compile(r"\S+|\s+")
_WORDS = regex.compile(r"\p{Han}{1,4}|[^\s\p{Han}]+")
_WITHIN_WORDS = ("case", "typo", "width", "unicode")
_MOST_WORDS = 200
_MOST_PAIRS = 100
_MOST_DESCRIBED = 3


class Replacement(Struct, frozen=True, order=True):
    at: int
    old: str
    new: str


class Edit(Struct, frozen=True):
    kinds: frozenset[str]  # of the generators
    changes: tuple[Replacement, ...]


def applied(text: str, changes: Sequence[Replacement]) -> str:
    for change in sorted(changes, reverse=True):
        text = text[: change.at] + change.new + text[change.at + len(change.old) :]
    return text


def edits_of(text: Text, own: Sequence[Variation], seed: int) -> list[Edit]:
    """Whole edits, which try most for a call; then each word's alone; then pairs of edits."""
    rng = Random(seed)
    variations = [*(v for v in own if v.affix is not None), *map(Variation, GENERATORS)]
    whole = list(_edits(text, variations))
    words = list(_WORDS.finditer(text.value))
    local = [
        edit
        for word in rng.sample(words, min(len(words), _MOST_WORDS))
        for edit in _edits_within(text, *word.span())
    ]
    # Doubling every space may pass where doubling one does not.
    local += [Edit(edit.kinds, (c,)) for edit in whole for c in edit.changes if c.old.isspace()]
    pairs = [
        Edit(first.kinds | second.kinds, tuple(sorted(first.changes + second.changes)))
        for at, first in enumerate(whole)
        for second in whole[:at]
        if first.kinds != second.kinds and not _overlap(first.changes, second.changes)
    ]
    rng.shuffle(local)
    rng.shuffle(pairs)
    by_text: dict[str, Edit] = {}
    for edit in (*whole, *local[: _MOST_WORDS * 10], *pairs[:_MOST_PAIRS]):
        by_text.setdefault(applied(text.value, edit.changes), edit)
    return list(by_text.values())


def describe(text: str, changes: Sequence[Replacement]) -> str:
    """Such as "`a` to `A` at column 8"."""
    merged: list[Replacement] = []
    for change in sorted(changes):
        if merged and merged[-1].at + len(merged[-1].old) == change.at:
            last = merged.pop()
            change = Replacement(last.at, last.old + change.old, last.new + change.new)
        merged.append(change)
    more = len(merged) - _MOST_DESCRIBED
    told = [_describe(text, change) for change in merged[:_MOST_DESCRIBED]]
    return ", ".join(told) + (f", and {more} more" if more > 0 else "")


def _describe(text: str, change: Replacement) -> str:
    old, new = (f"`{clip(visible(side), 30)}`" for side in (change.old, change.new))
    what = f"{old} to {new}" if change.old and change.new else f"{new} added"
    what = what if change.new else f"{old} removed"
    line, column = text.count("\n", 0, change.at) + 1, change.at - text.rfind("\n", 0, change.at)
    return f"{what} at {f'line {line}, ' if chr(10) in text else ''}column {column}"


def _edits(text: Text, variations: list[Variation], shift: int = 0) -> Iterator[Edit]:
    for name, edited in edited_texts(text, variations):
        changes = (Replacement(c.at + shift, c.old, c.new) for c in _changes(text.value, edited))
        yield Edit(frozenset([name.partition(":")[0]]), tuple(changes))


def _edits_within(text: Text, start: int, end: int) -> Iterator[Edit]:
    protected = tuple((left - start, right - start) for left, right in text.protected)
    word = Text(text.value[start:end], protected)
    return _edits(word, [Variation(kind) for kind in _WITHIN_WORDS], start)


def _changes(base: str, edited: str) -> Iterator[Replacement]:
    """Run by run where the edit kept the text's runs; one change otherwise, as for a suffix."""
    runs = list(zip_longest(_RUNS.findall(base), _RUNS.findall(edited)))
    at = 0
    for old, new in runs if all(map(all, runs)) else [(base, edited)]:
        if len(old) == len(new):
            pairs = enumerate(zip(old, new, strict=True), at)
            yield from (Replacement(place, was, now) for place, (was, now) in pairs if was != now)
        elif old.isspace():
            yield Replacement(at, old, new)
        else:
            start = first_difference(old, new)
            same_end = first_difference(old[start:][::-1], new[start:][::-1])
            was, now = (side[start : len(side) - same_end] for side in (old, new))
            yield Replacement(at + start, was, now)
        at += len(old)


def _overlap(first: Sequence[Replacement], second: Sequence[Replacement]) -> bool:
    def places(changes: Sequence[Replacement]) -> set[int]:
        return {c.at + step for c in changes for step in range(max(1, len(c.old)))}

    return bool(places(first) & places(second))
