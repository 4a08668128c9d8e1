"""The search of one canary case at one provider: which small edit changes its answer."""

import asyncio
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from random import Random

import regex
from msgspec import Struct
from msgspec.structs import replace

from invary_ci.calls.cassette import Interaction
from invary_ci.common.errors import NotJudged, Problem
from invary_ci.common.node import Node
from invary_ci.common.text import clip, common_ends, quoted, replaced
from invary_ci.fuzz.sampling import BudgetedClient, interactions_of
from invary_ci.fuzz.search import Saved, reserve
from invary_ci.kinds.canary_answers import BASE, CanaryCase
from invary_ci.project.variants import (
    GENERATORS,
    EditableText,
    InputEdit,
    edited_texts,
    protected_spans,
    read_variations,
    visible,
)
from invary_ci.run.suite import Variant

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


class CanaryEdit(Struct, frozen=True):
    kinds: frozenset[str]  # of the generators
    changes: tuple[Replacement, ...]


def applied(text: str, changes: Sequence[Replacement]) -> str:
    return replaced(text, ((c.at, c.at + len(c.old), c.new) for c in sorted(changes)))


def edits_of(text: EditableText, own: Sequence[InputEdit], seed: int) -> list[CanaryEdit]:
    """Whole edits, which try most for a call; then each word's alone; then pairs of edits."""
    rng = Random(seed)
    variations = [*(v for v in own if v.affix is not None), *map(InputEdit, GENERATORS)]
    whole = list(_edits(text, variations))
    words = list(_WORDS.finditer(text.value))
    local = [
        edit
        for word in rng.sample(words, min(len(words), _MOST_WORDS))
        for edit in _edits_within(text, *word.span())
    ]
    # Doubling every space may pass where doubling one does not.
    local += [
        CanaryEdit(edit.kinds, (c,)) for edit in whole for c in edit.changes if c.old.isspace()
    ]
    pairs = [
        CanaryEdit(first.kinds | second.kinds, tuple(sorted(first.changes + second.changes)))
        for at, first in enumerate(whole)
        for second in whole[:at]
        if first.kinds != second.kinds and not _overlap(first.changes, second.changes)
    ]
    rng.shuffle(local)
    rng.shuffle(pairs)
    by_text: dict[str, CanaryEdit] = {}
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


def _edits(text: EditableText, variations: list[InputEdit], shift: int = 0) -> Iterator[CanaryEdit]:
    for name, edited in edited_texts(text, variations):
        changes = (Replacement(c.at + shift, c.old, c.new) for c in _changes(text.value, edited))
        yield CanaryEdit(frozenset([name.partition(":")[0]]), tuple(changes))


def _edits_within(text: EditableText, start: int, end: int) -> Iterator[CanaryEdit]:
    protected = tuple((left - start, right - start) for left, right in text.protected)
    word = EditableText(text.value[start:end], protected)
    return _edits(word, [InputEdit(kind) for kind in _WITHIN_WORDS], start)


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
            start, same_end = common_ends(old, new)
            was, now = (side[start : len(side) - same_end] for side in (old, new))
            yield Replacement(at + start, was, now)
        at += len(old)


def _overlap(first: Sequence[Replacement], second: Sequence[Replacement]) -> bool:
    def places(changes: Sequence[Replacement]) -> set[int]:
        return {c.at + step for c in changes for step in range(max(1, len(c.old)))}

    return bool(places(first) & places(second))


_BATCH = 4
_MOST_SAMPLES = 10


class Canary(Struct, frozen=True):
    """A case, with its suite's keys and its own as they were written."""

    path: Path
    case: CanaryCase
    shared: dict[str, Node]
    own: dict[str, Node]

    @property
    def text(self) -> str:
        return self.case.base.text

    def edits(self, seed: int) -> list[CanaryEdit]:
        both = self.shared, self.own
        protected = [node for keys in both if "protect" in keys for node in keys["protect"].items()]
        spans = tuple(span for node in protected for span in protected_spans(node, self.text))
        vary = (both[0] | both[1]).get("vary")
        return edits_of(EditableText(self.text, spans), read_variations(vary) if vary else [], seed)


class Flip(Struct, frozen=True):
    edit: str
    text: str
    answer: str | None  # None: the reply held none
    is_smallest: bool
    samples: list[Interaction]


class Flips(Struct):
    canary: Canary
    planned: int
    tried: int = 0
    reference: str | None = None
    found: list[Flip] = []
    base_samples: list[Interaction] = []
    unsteady: int = 0  # edits that changed the answer, and then did not
    problem: Problem | None = None
    saved: Saved | None = None


class _AnswerSample(Struct, frozen=True):
    holds: bool  # the answer is the reference
    answer: str | None
    interaction: Interaction


class FlipSearch:
    def __init__(self, canary: Canary, client: BudgetedClient, samples: int, seed: int) -> None:
        self._canary, self._client, self._samples = canary, client, max(2, samples)
        self._edits = deque(canary.edits(seed))
        self._first: dict[str, _AnswerSample] = {}
        self._flipping: set[frozenset[str]] = set()
        self.flips = Flips(canary, len(self._edits))

    @property
    def can_go_on(self) -> bool:
        return bool(self._edits) and self.flips.problem is None

    async def run(self) -> None:
        """As far as the budget allows. Another run goes on from there."""
        kept_back = reserve(self._client.left)
        try:
            if not self.flips.base_samples:
                self.flips.base_samples = await self._steady_base(self._samples)
            while self._edits and (spare := self._client.left - kept_back) > 0:
                batch = [self._edits.popleft() for _ in range(min(_BATCH, spare, len(self._edits)))]
                await self._try(batch)
            if not self.flips.tried:
                remedy = "Raise --max-calls, or choose fewer cases with --case."
                self.flips.problem = Problem("budget", "no call was left for an edit", remedy)
        except NotJudged as stop:
            self.flips.problem = stop.problem

    async def _try(self, batch: list[CanaryEdit]) -> None:
        """One flip for each kind of edit: the others of its kind would only say it again."""
        batch = [edit for edit in batch if self._is_of_new_kind(edit)]
        asked = (self._flips(edit.changes) for edit in batch)
        for edit, flipped in zip(
            batch, await asyncio.gather(*asked, return_exceptions=True), strict=True
        ):
            if isinstance(flipped, BaseException):
                raise flipped
            self.flips.tried += 1
            if flipped and self._is_of_new_kind(edit) and await self._investigate(edit.changes):
                self._flipping.add(edit.kinds)

    def _is_of_new_kind(self, edit: CanaryEdit) -> bool:
        return not any(kinds <= edit.kinds for kinds in self._flipping)

    async def _investigate(self, changes: Sequence[Replacement]) -> bool:
        if await self._repeat(changes, 1):
            smallest, is_smallest = await self._shrink(list(changes))
            text = applied(self._canary.text, smallest)
            if any(flip.text == text for flip in self.flips.found):
                return True
            # The more noise this case has shown, the more it takes to rule noise out.
            needed = min(self._samples + self.flips.unsteady, max(self._samples, _MOST_SAMPLES))
            if taken := await self._repeat(smallest, needed):
                await self._steady_base(needed)
                samples = [sample.interaction for sample in taken[: self._samples]]
                edit = describe(self._canary.text, smallest)
                self.flips.found.append(Flip(edit, text, taken[0].answer, is_smallest, samples))
                return True
        self.flips.unsteady += 1
        return False

    async def _shrink(self, changes: list[Replacement]) -> tuple[list[Replacement], bool]:
        """Delta debugging: ever finer parts of the edit, each alone and then each left out."""
        size = len(changes) // 2
        while len(changes) > 1 and size:
            parts = [changes[at : at + size] for at in range(0, len(changes), size)]
            rests = [[change for change in changes if change not in part] for part in parts]
            for fewer in (*parts, *rests):
                if self._client.left <= 2 * (self._samples + self.flips.unsteady):
                    return changes, False
                if await self._flips(fewer):
                    changes, size = fewer, max(1, min(size, len(fewer) // 2))
                    break
            else:
                size //= 2
        return changes, True

    async def _flips(self, changes: Sequence[Replacement]) -> bool:
        text = applied(self._canary.text, changes)
        if text not in self._first:
            self._first[text] = await self._sample(text)
        return not self._first[text].holds

    async def _repeat(self, changes: Sequence[Replacement], needed: int) -> list[_AnswerSample]:
        """New samples that all flip, or none."""
        taken: list[_AnswerSample] = []
        for _ in range(needed):
            taken.append(await self._sample(applied(self._canary.text, changes)))
            if taken[-1].holds:
                return []
        return taken

    async def _steady_base(self, samples: int) -> list[Interaction]:
        interactions = []
        for _ in range(samples):
            sample = await self._sample(self._canary.text)
            if not sample.holds:
                got = "no answer" if sample.answer is None else quoted(sample.answer)
                cause = f"the base itself got {got}, so no edit can be blamed"
                remedy = (
                    "Mend the prompt or `expect` first; `invary run --mode live` shows the answers."
                )
                self.flips.found.clear()
                raise NotJudged(cause, remedy, "undecided")
            interactions.append(sample.interaction)
        return interactions

    async def _sample(self, text: str) -> _AnswerSample:
        case = self._canary.case
        edited = Variant.of(BASE, case.base.with_text(text))
        judged = await self._client.sample(replace(case, variants=(edited,), assertions=()))
        if judged.problem:
            raise NotJudged.of(judged.problem)
        answer, (interaction,) = judged.answer, interactions_of(judged)
        if answer is None:
            return _AnswerSample(False, None, interaction)
        self.flips.reference = answer if self.flips.reference is None else self.flips.reference
        holds = (
            answer == self.flips.reference
            if case.expect is None
            else case.is_met(judged.trace.given.said(judged.trace), answer)
        )
        return _AnswerSample(holds, answer, interaction)
