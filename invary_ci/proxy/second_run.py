"""A new sample is run again on its own replies, which shows what varies by itself."""

from collections.abc import Iterable, Sequence
from typing import Any

from invary_ci.calls.cassette import Interaction
from invary_ci.calls.recorder import Exchange
from invary_ci.common.errors import NotJudged, Problem
from invary_ci.common.text import clip, quoted
from invary_ci.proxy.matcher import Sent
from invary_ci.proxy.matching import Discrepancy, compared, discrepancies_in, has_shape_of, pairs
from invary_ci.proxy.misses import volatile_line
from invary_ci.proxy.naming import Learned, Names
from invary_ci.proxy.recording import Answered, ProxiedCall, Recording, Send, is_write, named_call
from invary_ci.proxy.twins import Twins, in_other_order


class SecondRun(Recording):
    """It sends nothing. What it learns goes into the first run's calls."""

    def __init__(self, first: Recording, order: int = 0) -> None:
        super().__init__(first.recorder, first.first, first.program, first.names.fixed_text)
        self.is_replay, self.order = True, order
        self.original = first
        self._made: set[tuple[int, bool]] = set()
        self._seen: set[tuple[str, str]] = set()  # the two runs' words for one hole
        self._unexplained: list[Discrepancy] = []
        self._departure = ""

    @property
    def has_differed(self) -> bool:
        """In a call that both runs made."""
        return bool(self._unexplained)

    def unmade(self) -> list[Interaction]:
        return [each for each in self.original.interactions if self._place(each) not in self._made]

    def _sent(self, call: Interaction) -> Sent | None:
        """If the first run sent it, and did not replay it."""
        sent = self.original.sent.get(call.slot.turn)
        return sent if sent and sent.interaction is call else None

    def _place(self, call: Interaction) -> tuple[int, bool]:
        """A new call shares its turn with a recorded one that it was put in front of."""
        return call.slot.turn, self._sent(call) is not None

    def departure(self) -> Problem | None:
        """Why the recording would not replay, if the code itself is the cause."""
        lost = self.unmade()
        lost = list(filter(is_write, lost)) if self.exchanges else lost
        what = self._departure or (f"only the first made a {named_call(lost[0])}" if lost else "")
        return self.unreplayable(what) if what else None

    def unreplayable(self, what: str) -> Problem:
        program = self.program.key
        cause = f"the recording cannot be replayed, since two runs on its replies differ: {what}"
        remedy = f"Make the {program} do the same in each run"
        remedy += ", or put its state back with `app.reset`." if program == "app" else "."
        if line := volatile_line(self._unexplained, self.names.volatile):
            remedy += f" If that value does not matter, add this under `{program}`: `{line}`"
        return Problem("unjudgeable", cause, remedy)

    async def answer(self, call: ProxiedCall, send: Send) -> Answered:
        with self.matcher.within_limits():
            return self._collect(call, *self._answer(call))

    def _answer(self, call: ProxiedCall) -> Answered:
        first, now = self.original, compared(call.url, call.body)
        left = list(filter(call.is_like, self.unmade()))
        left = in_other_order(left, self.order, self.first.variant)
        same = self.matcher.first_same(left, now)
        twins = None if same else Twins.among(first.exchanges)
        if twins and (other := next(self.matcher.rearranged(twins, left, now), None)):
            now, self.is_rearranged = other[1], True
            same = self.matcher.first_same(left, now)
        discrepancies: list[Discrepancy] = []
        if same:
            found = same.recorded
        else:
            prepared = self.names.prepared(now)
            sent = filter(None, map(self._sent, left))
            if not (near := nearest(sent, prepared, self.names, self._seen)):
                raise self._departed(call, left, prepared)
            found, discrepancies = near[0].interaction, near[1]
            self._seen |= {(each.old, each.new) for each in discrepancies}
            own = (e for e in discrepancies if not (twins and twins.said(f"{e.old} {e.new}")))
            learn(first.names.learned, own)
        # Its reply may repeat a word that was learned from an earlier call.
        found = first.store_again(found.slot.turn) if self._sent(found) else found
        fitting = self.matcher.compare(found, now)
        if not fitting.is_same:  # it goes on, so that the holes of the later calls are found
            unexplained = [each for each in discrepancies if not each.is_hole]
            self._unexplained += unexplained
            self._departure = self._departure or _in_words(found, unexplained or discrepancies)
        return self._take(call, fitting)

    def _exchange(self, call: ProxiedCall, found: Interaction) -> Exchange:
        self._made.add(self._place(found))
        return self.recorder.replay(found, call.provider)

    def _departed(self, call: ProxiedCall, left: Sequence[Interaction], now: Any) -> NotJudged:
        if left:
            own = self._sent(left[0])
            then = own.document if own else self.matcher.document(left[0])
            found = list(pairs(then, now, call.target))
            shapes = [each for each in found if not each.is_of_texts]
            what = _in_words(left[0], list(map(Discrepancy.of_shape, shapes or found)))
        else:
            what = f"only the second made a {named_call(self._unanswered(call))}"
        self._departure = self._departure or self.secrets.redact(what)
        self._unexplained.clear()  # no pattern would be enough
        return NotJudged.of(self.unreplayable(self._departure))


def nearest(
    sent: Iterable[Sent], now: Any, names: Names, seen: set[tuple[str, str]]
) -> tuple[Sent, list[Discrepancy]] | None:
    """Calls that are made at once arrive in any order, so the one that needs the least is taken."""
    best: tuple[tuple[int, int], Sent, list[Discrepancy]] | None = None
    taken = {word for pair in seen for word in pair}
    for each in sent:
        if not has_shape_of(each.document, now, target := each.interaction.target):
            continue
        found = [
            d for pair in pairs(each.document, now, target) for d in discrepancies_in(pair, names)
        ]
        words = {(own.old, own.new) for own in found} - seen
        # A word that has its partner already, and now meets another, is a poor guess.
        poor = sum(not own.is_hole for own in found) + sum(not taken.isdisjoint(w) for w in words)
        if best is None or (poor, len(words)) < best[0]:
            best = (poor, len(words)), each, found
        if not words:
            break
    return best and best[1:]


def learn(learned: Learned, found: Iterable[Discrepancy]) -> None:
    for each in found:
        if each.is_hole:
            places = learned.setdefault((each.pair.key, str(each.pair.old)), {})
            places.setdefault(each.variation.first, each.new)


def _in_words(call: Interaction, found: Sequence[Discrepancy]) -> str:
    if not found:
        return f"a {named_call(call)} repeats a value in one of them only"
    first = found[0]
    pair, variation = first.pair, first.variation
    (start, end), (new_start, new_end) = variation.first, variation.second
    was, now = pair.old, pair.new
    if isinstance(was, str) and isinstance(now, str):
        was, now = was[max(start - 20, 0) : end + 20], now[max(new_start - 20, 0) : new_end + 20]
    where = clip(pair.where, 100)
    return f"in a {named_call(call)}, {where} had {quoted(was, 120)}, and then {quoted(now, 120)}"
