"""Two providers on the same cases: what breaks, mends or behaves otherwise, and what is noise."""

from collections.abc import Collection, Mapping, Sequence
from math import log1p
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.checks.check import check_named
from invary_ci.common.stats import Counts, fisher_below
from invary_ci.gate.baseline import rate_pairs
from invary_ci.gate.drift import drift_chance
from invary_ci.gate.sequential import is_collapse
from invary_ci.gate.shares import FOR_DRIFT, FOR_HABITS, FOR_RESULTS, FOR_SUITES
from invary_ci.gate.suite_behaviour import leanings, with_suite_shifts
from invary_ci.gate.suite_habits import broken_habits
from invary_ci.gate.traits import Reading, habits_of, varied_values
from invary_ci.results.behaviour import Compared, Held, Shift, Traits
from invary_ci.results.result import Result, ResultKey, ShownExchange, Status

PairKind = Literal[
    "breaks", "other answer", "too few samples", "not judged", "mends", "noise", "both fail", "same"
]


class Observed(Struct, frozen=True):
    """What one result's samples did."""

    held: Held
    traits: Traits
    readings: Sequence[Reading]
    traffic: Sequence[ShownExchange | None]  # one for each reading


def with_shifts(
    pairs: Sequence[tuple[Result, Result]], observed: Mapping[ResultKey, Observed], rate: float
) -> dict[ResultKey, Result]:
    """The second of each pair, where both were observed, with a sample that shows its shifts."""
    results, level = [], rate * FOR_HABITS / max(len(pairs), 1)
    share = FOR_SUITES / max(len({new.suite for _, new in pairs}), 1)
    for old, new in pairs:
        before, now = observed.get(old.key), observed.get(new.key)
        # A sample that fails in another way is its check's business.
        if before and now and before.readings and before.traits.failed == now.traits.failed:
            later = replace(now.traits, varied=varied_values(now.readings))
            compared = Compared.of(before.traits, later, now.held, share)
            shifts = _shifts(before.traits, now, level)
            results.append(replace(new, compared=compared, shifts=shifts))
    shifted = with_suite_shifts(results, rate)
    return {result.key: _with_example(result, observed[result.key]) for result in shifted}


def _shifts(before: Traits, now: Observed, level: float) -> tuple[Shift, ...]:
    """No further samples are taken, so a habit that none keeps may stay in doubt."""
    habits = [each for each in habits_of(before, now.traits) if now.held.covers(each.key)]
    kept = ((habit, habit.among(now.readings)) for habit in habits)
    broken = [(habit, own) for habit, own in kept if own.samples and not own.meets(0.5)]
    sure = [h for h, own in broken if fisher_below(own, h.before) <= level / len(habits)]
    told = (habit for habit, own in broken if habit in sure or not own.passed)
    return tuple(habit.shift(now.readings, fails=bool(sure)) for habit in told)


def _with_example(result: Result, now: Observed) -> Result:
    compared = result.compared
    if not (compared and result.shifts and now.readings):
        return result
    moves = {key: compared.move(key) or 0 for key in leanings(compared)}
    samples = zip(now.readings, now.traffic, strict=True)
    shifts = [*result.shifts, *broken_habits(compared)]
    _, traffic = max(samples, key=lambda each: plainness_of(each[0], shifts, moves))
    return replace(result, traffic=traffic) if result.status == "pass" else result


def plainness_of(
    reading: Reading, shifts: Sequence[Shift], moves: Mapping[str, float]
) -> tuple[int, float]:
    """How well a sample shows its result's shifts, and then the ways in which that leans."""
    amounts = {**reading.counts, **reading.sizes}
    shown = sum(s.now in reading.values.get(s.key, [amounts.get(s.key, 0)]) for s in shifts)
    return shown, sum(move * log1p(amounts.get(key, 0)) for key, move in moves.items())


class ResultPair(Struct, frozen=True):
    old: Result  # at the provider that is in use
    new: Result
    difference: PairKind


class Comparison(Struct, frozen=True):
    old: str
    new: str
    pairs: tuple[ResultPair, ...]
    # The chance of so broad a fall over all results, if that is too small for noise.
    broad_fall: float | None = None

    def of(self, *differences: PairKind) -> list[ResultPair]:
        return [pair for pair in self.pairs if pair.difference in differences]

    @property
    def shifted(self) -> list[ResultPair]:
        return [pair for pair in self.pairs if pair.new.has_shifted]

    @property
    def may_have_shifted(self) -> list[ResultPair]:
        """No new sample keeps a habit of the old ones, and they are too few to be sure."""
        unsure = (pair for pair in self.pairs if not pair.new.has_shifted)
        return [pair for pair in unsure if any(not shift.cases for shift in pair.new.shifts)]

    @property
    def breaks(self) -> bool:
        return self.broad_fall is not None or bool(self.of("breaks", "other answer"))

    @property
    def verdict(self) -> Status:
        if self.breaks or self.shifted:
            return "fail"
        if not any(pair.new.passed for pair in self.pairs):  # nothing shows that it works at all
            return "inconclusive"
        is_open = self.of("too few samples", "not judged") or self.may_have_shifted
        return "inconclusive" if is_open else "pass"


def compare(
    results: Sequence[tuple[Result, Result]],
    false_alarm_rate: float,
    expect_nothing: Collection[tuple[str, str]] = (),
    observed: Mapping[ResultKey, Observed] | None = None,
) -> Comparison:
    """As in a run, the rate is shared among single results, a broad fall and behaviour.

    `expect_nothing` names the suites and cases that state no `expect`.
    """
    judged = [pair for pair in results if all(map(_is_judged, pair))]
    broad_fall, fallen = _falls(judged, false_alarm_rate)
    risen = _falls([(new, old) for old, new in judged], false_alarm_rate)[1]
    level = false_alarm_rate * FOR_RESULTS / max(len(judged), 1)

    def difference(old: Result, new: Result) -> PairKind:
        if new.key in fallen or (_is_judged(old) and _does_new_harm(old, new)):
            return "breaks"
        if not (_is_judged(old) and _is_judged(new)):
            return "not judged"
        if any(is_collapse(*rate) for rate in _fallen_rates(old, new)):
            return "too few samples"
        if old.key in risen:
            return "mends"
        if old.status == new.status == "pass":
            return _of_answers(old, new, level) if old.key[:2] in expect_nothing else "same"
        return "noise" if _fallen_rates(old, new) or _fallen_rates(new, old) else "both fail"

    kinds = [(old, new, difference(old, new)) for old, new in results]
    sound = [(a, b) for a, b, kind in kinds if kind not in ("breaks", "other answer", "not judged")]
    shifted = with_shifts(sound, observed or {}, false_alarm_rate)
    pairs = tuple(ResultPair(old, shifted.get(new.key, new), kind) for old, new, kind in kinds)
    return Comparison(results[0][0].provider, results[0][1].provider, pairs, broad_fall)


def _is_judged(result: Result) -> bool:
    """The gate's own doubts are about a baseline, and leave the counts whole."""
    return bool(result.samples) and (result.problem is None or result.problem.kind == "undecided")


def _falls(
    judged: Sequence[tuple[Result, Result]], rate: float
) -> tuple[float | None, set[tuple[str, ...]]]:
    """The chance of a broad fall if there is one, and the keys of the new results that fell."""
    chances = sorted((_chance(old, new), new.key) for old, new in judged)
    # Simes's step-up rule, as in `Allotment.share`.
    each = rate * FOR_RESULTS / max(len(judged), 1)
    count = max((n for n, (chance, _) in enumerate(chances, 1) if chance <= each * n), default=0)
    fallen: set[tuple[str, ...]] = {key for _, key in chances[:count]}
    broad = drift_chance([(old.counts, new.counts) for old, new in judged])
    if broad > rate * FOR_DRIFT or all(new.status == "pass" for _, new in judged):
        return None, fallen
    # The verdict stands by now, so naming every collapse raises no further alarm.
    for old, new in judged:
        if any(is_collapse(*each) for each in _fallen_rates(old, new)):
            fallen.add(new.key)
    return float(f"{broad:.3g}"), fallen


def _fallen_rates(old: Result, new: Result) -> list[tuple[Counts, Counts]]:
    rates = dict.fromkeys(rate_pairs(old, new, new.failed))
    fallen = ((was, now) for was, now in rates if now.is_below(was))
    return [(was, now) for was, now in fallen if not now.meets(new.required_rate)]


def _chance(old: Result, new: Result) -> float:
    chances = [fisher_below(now, before) for before, now in _fallen_rates(old, new)]
    return min(chances) * len(chances) if chances else 1.0


def _does_new_harm(old: Result, new: Result) -> bool:
    return any(check_named(check).is_harm and check not in old.failed for check in new.failed)


def _of_answers(old: Result, new: Result, level: float) -> PairKind:
    """A case that expects nothing passes at both, so it is held to the old one's answer."""
    if old.answer == new.answer or old.answer is None:
        return "same"
    # How often each gave that answer; the new one at most.
    before, now = Counts(old.answered, old.samples), Counts(new.answered, new.samples).mirrored()
    if now.is_below(before) and fisher_below(now, before) <= level:
        return "other answer"
    return "too few samples" if is_collapse(before, now) else "noise"
