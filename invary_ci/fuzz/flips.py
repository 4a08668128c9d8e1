"""The search of one canary case at one provider: which small edit changes its answer."""

import asyncio
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.base.node import Node
from invary_ci.base.problem import Problem
from invary_ci.base.text import quoted
from invary_ci.calls.cassette import Interaction
from invary_ci.fuzz.client import BudgetedClient, interactions_of
from invary_ci.fuzz.search import reserve
from invary_ci.fuzz.survey import Saved
from invary_ci.fuzz.text_edits import Edit, Replacement, applied, describe, edits_of
from invary_ci.kinds.canary_answers import BASE, CanaryCase
from invary_ci.run.suite import Variant
from invary_ci.suite.edits import Text
from invary_ci.suite.variants import protected_spans, read_variations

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

    def edits(self, seed: int) -> list[Edit]:
        both = self.shared, self.own
        protected = [node for keys in both if "protect" in keys for node in keys["protect"].items()]
        spans = tuple(span for node in protected for span in protected_spans(node, self.text))
        vary = (both[0] | both[1]).get("vary")
        return edits_of(Text(self.text, spans), read_variations(vary) if vary else [], seed)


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


class _Stopped(Exception):
    def __init__(self, problem: Problem) -> None:
        self.problem = problem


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
        except _Stopped as stop:
            self.flips.problem = stop.problem

    async def _try(self, batch: list[Edit]) -> None:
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

    def _is_of_new_kind(self, edit: Edit) -> bool:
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
                raise _Stopped(Problem("undecided", cause, remedy))
            interactions.append(sample.interaction)
        return interactions

    async def _sample(self, text: str) -> _AnswerSample:
        case = self._canary.case
        edited = Variant.of(BASE, case.base.with_text(text))
        judged = await self._client.sample(replace(case, variants=(edited,), assertions=()))
        if judged.problem:
            raise _Stopped(judged.problem)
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
