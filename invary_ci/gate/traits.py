"""From each sample's traits to what a baseline stores, and to the habits that it is held to."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from math import expm1, inf, log, log1p, sqrt
from statistics import median_low

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.common.stats import Counts
from invary_ci.gate.wording import is_free_words, is_reworded
from invary_ci.results.behaviour import (
    ERROR,
    FAILURE,
    GUESS,
    SAYING,
    Prose,
    Shift,
    Size,
    Traits,
    in_order_of_cause,
    trait_of,
)

UNKNOWN = "?"  # among a value's spellings: it may differ by itself, and so matches any
PROSE = "a longer text"  # in place of an answer. Only its format is held, across a suite
HEDGED = "refusal in part"  # the reply neither plainly declines nor plainly answers
WRITES = "requests writes"
# With fewer samples, a value that varies too often looks as if it never did.
FEWEST_FOR_A_HABIT = 3
_FEWEST_FOR_LABELS = 10
_SAMPLES_TO_A_LABEL = 2.5  # with fewer, the labels that were seen are too small a part of all
_MOST_VALUES, _MOST_SPELLINGS = 60, 3
_ABSENT = "nothing"
_MANY_TIMES = 8  # "about ten", so that a tenfold change is not missed by its noise
# A smaller difference is a sentence, a few words, or the network.
_LEAST_DIFFERENCE = {"length": 100, "tokens": 50, "cache": 50, "latency": 100}
# Rewording does not move all the cases one way, so across a suite a few words are enough.
_LEAST_ACROSS_A_SUITE = _LEAST_DIFFERENCE | {"length": 20, "tokens": 5}
_WRITING = ("writes", "POST ", "PUT ", "PATCH ", "DELETE ")


class Reading(Struct, frozen=True):
    """One sample's traits, by key."""

    counts: dict[str, int] = {}
    values: dict[str, tuple[str, ...]] = {}  # the value itself, and then ever less of it
    sizes: dict[str, float] = {}
    said: str = ""  # where the user's code runs, a digest of what its model said
    # A little too long to be a value, so perhaps one reworded. Empty where each word counts.
    texts: dict[str, str] = {}
    prose: str = ""  # a digest of the model's reply, where that is no short answer
    steady_reads: tuple[str, ...] = ()  # as its cassette has them


def summary(readings: Sequence[Reading], failed: frozenset[str] = frozenset()) -> Traits:
    counts: dict[str, Counter[int]] = {}
    logarithms: dict[str, list[float]] = {}
    for reading in readings:
        for key, times in reading.counts.items():
            counts.setdefault(key, Counter())[times] += 1
        for key, size in reading.sizes.items():
            logarithms.setdefault(key, []).append(log1p(size))
    said = {reading.said for reading in readings}
    prose = Counter(sorted(reading.prose for reading in readings if reading.prose))
    return Traits(
        samples=len(readings),
        failed=tuple(sorted(failed)),
        counts={k: {str(n): own[n] for n in sorted(own)} for k, own in sorted(counts.items())},
        values=_steady_values(readings) if len(readings) >= FEWEST_FOR_A_HABIT else {},
        varied=_usual_values(readings),
        sizes={key: _size(own) for key, own in sorted(logarithms.items())},
        prose=Prose(*prose.most_common(1)[0]) if prose else None,
        said=said.pop() if WRITES in counts and len(said) == 1 else "",
    )


def _steady_values(readings: Sequence[Reading]) -> dict[str, str]:
    steady = {}
    for key, spellings in readings[0].values.items():
        for spelling in spellings:
            is_held = spelling not in (UNKNOWN, PROSE)
            if is_held and all(spelling in each.values.get(key, ()) for each in readings):
                steady[key] = spelling
                break
    return {key: steady[key] for key in _shallowest(steady)}


def _shallowest(keys: Iterable[str]) -> list[str]:
    return sorted(sorted(sorted(keys), key=len)[:_MOST_VALUES])


def varied_values(readings: Sequence[Reading]) -> dict[str, dict[str, int]]:
    """Where the samples differ, how many had each value, the commonest first."""
    found = {}
    for key in {key for each in readings for key in each.values}:
        own = [each.values.get(key, (_ABSENT,)) for each in readings]
        tally = Counter(spellings[0] for spellings in own)
        if len(tally) > 1 and not any(UNKNOWN in spellings for spellings in own):
            found[key] = dict(sorted(tally.items(), key=lambda each: (-each[1], each[0])))
    return found


def _usual_values(readings: Sequence[Reading]) -> dict[str, dict[str, int]]:
    """Labels, and those that most samples had, so that no id swells a baseline."""
    usual = {}
    for key, tally in varied_values(readings).items():
        value, samples = next(iter(tally.items()))
        is_usual = 2 * samples > len(readings) and value != _ABSENT and not is_type(value)
        if (labels := _labels_in(tally, len(readings))) or is_usual:
            usual[key] = dict(islice(tally.items(), max(len(labels), _MOST_SPELLINGS)))
    return {key: usual[key] for key in _shallowest(usual)}


def _labels_in(tally: dict[str, int], samples: int) -> tuple[str, ...]:
    """The few values among which the samples were split. Those that came once hint at more."""
    labels = tuple(value for value, times in tally.items() if times > 1)
    covered = sum(tally[each] for each in labels)
    is_closed = samples - covered <= _strays_among(samples)
    are_labels = not any(v == _ABSENT or is_type(v) or is_free_words(v) for v in labels)
    return (
        labels if is_closed and are_labels and covered >= _SAMPLES_TO_A_LABEL * len(labels) else ()
    )


def _labels(traits: Traits, key: str) -> tuple[str, ...]:
    is_enough = traits.samples >= _FEWEST_FOR_LABELS
    return _labels_in(traits.varied.get(key, {}), traits.samples) if is_enough else ()


def _usual_value(traits: Traits, key: str) -> tuple[str | None, int]:
    """And the samples that had it. One stray in ten does not undo it."""
    for value, samples in traits.varied.get(key, {}).items():
        if 0 <= traits.samples - samples <= _strays_among(traits.samples):
            return value, samples
    return traits.values.get(key), traits.samples


def _strays_among(samples: int) -> int:
    return samples // 10


def _size(logarithms: Sequence[float]) -> Size:
    mean = sum(logarithms) / len(logarithms)
    spread = sqrt(sum((each - mean) ** 2 for each in logarithms) / len(logarithms))
    return Size(rounded(expm1(mean)), rounded(round(spread, 2)), len(logarithms))


def rounded(number: float) -> float:
    near = round(number) if number >= 100 else float(f"{number:.3g}")
    return int(near) if near == int(near) else near


def is_write(key: str) -> bool:
    return trait_of(key) == "requests" and key.partition(" ")[2].startswith(_WRITING)


def is_noticeable(key: str, before: float, now: float, is_across_suite: bool = False) -> bool:
    least = _LEAST_ACROSS_A_SUITE if is_across_suite else _LEAST_DIFFERENCE
    return abs(now - before) >= least.get(key, 0)


def is_for_the_better(key: str, has_risen: bool) -> bool:
    if key == "cache":
        return has_risen
    return trait_of(key) in ("cost", "latency", GUESS) and not has_risen


class Habit(Struct, frozen=True):
    """What the accepted samples did. A later one keeps it, or breaks it."""

    key: str
    before: Counts
    was: str | float

    def is_kept_by(self, reading: Reading) -> bool | None:
        """None where the sample does not tell."""
        raise NotImplementedError

    def usual_in(self, readings: Sequence[Reading]) -> str | float:
        raise NotImplementedError

    def among(self, readings: Sequence[Reading]) -> Counts:
        kept = [each for each in map(self.is_kept_by, readings) if each is not None]
        return Counts(sum(kept), len(kept))

    def shift(self, readings: Sequence[Reading], fails: bool = True) -> Shift:
        broken = [each for each in readings if self.is_kept_by(each) is False]
        return Shift(
            key=self.key,
            before=self.was,
            now=self.usual_in(broken or readings),
            fails=fails,
            samples=(len(broken or readings), len(readings)),
            samples_before=(self.before.failed, self.before.samples),
        )


class SameValue(Habit, frozen=True):
    labels: tuple[str, ...] = ()  # any of which will do

    def is_kept_by(self, reading: Reading) -> bool | None:
        spellings = reading.values.get(self.key, ())
        if any(each in spellings for each in (self.was, *self.labels)):
            return True
        # A whole answer of a few words is a label.
        text = reading.texts.get(self.key, spellings[0] if spellings else "")
        if self.key != "answer $" and is_reworded(str(self.was), text):
            return True
        return None if UNKNOWN in spellings else False

    def shift(self, readings: Sequence[Reading], fails: bool = True) -> Shift:
        shift = super().shift(readings, fails)
        strays = self.before.failed - len(self.labels[1:])
        return replace(shift, samples_before=(strays, self.before.samples))

    def usual_in(self, readings: Sequence[Reading]) -> str:
        own = Counter(each.values.get(self.key, (_ABSENT,))[0] for each in readings)
        return own.most_common(1)[0][0]


class CountWithin(Habit, frozen=True):
    low: float = 0
    high: float = inf

    def is_kept_by(self, reading: Reading) -> bool | None:
        if self.key == "refusal" and HEDGED in reading.counts:
            return None
        return self.low <= reading.counts.get(self.key, 0) <= self.high

    def usual_in(self, readings: Sequence[Reading]) -> int:
        return median_low(each.counts.get(self.key, 0) for each in readings)


class SizeWithin(Habit, frozen=True):
    low: float = -inf  # of its logarithm
    high: float = inf

    def is_kept_by(self, reading: Reading) -> bool | None:
        size = reading.sizes.get(self.key)
        return None if size is None else self.low <= log1p(size) <= self.high

    def usual_in(self, readings: Sequence[Reading]) -> float:
        return _size([log1p(r.sizes[self.key]) for r in readings if self.key in r.sizes]).typical


def habits_of(before: Traits, now: Traits) -> list[Habit]:
    """Those that a single result is held to. `now` names what the baseline never had."""
    guesses = [habit for key in sorted(now.counts) for habit in _seldom_guessed(key, before)]
    habits: list[Habit] = []
    for key in before.values.keys() | before.varied.keys():
        value, samples = _usual_value(before, key)
        labels = () if value and not is_type(value) else _labels(before, key)
        if labels:  # each was new once, and chance may have made the few look like all
            samples = sum(before.varied[key][each] - 1 for each in labels) + 1
        if was := " or ".join(labels) or value:
            habits.append(SameValue(key, Counts(samples, before.samples), was, labels))
    for key in before.counts.keys() | now.counts.keys() | {"refusal"}:
        # What code sends varies far less than what a model says, and matters more.
        if before.samples >= (1 if trait_of(key) == "requests" else FEWEST_FOR_A_HABIT):
            habits += _bounds(key, before)
    for key in before.sizes.keys() & now.sizes.keys():
        habits += _reach(key, before.sizes[key], now.sizes[key])
    return sorted([*habits, *guesses], key=lambda habit: in_order_of_cause(habit.key))


def habit_broken_by(shift: Shift, before: Traits) -> Habit | None:
    key, now = shift.key, shift.now
    if isinstance(now, str):
        reading = Reading(values={key: (now,)})
    else:
        reading = (
            Reading(sizes={key: abs(now)}) if key in before.sizes else Reading({key: int(now)})
        )
    habits = (h for h in habits_of(before, summary([reading])) if h.key == key)
    return next((h for h in habits if h.was == shift.before and not h.is_kept_by(reading)), None)


def _seldom_guessed(key: str, before: Traits) -> Iterator[Habit]:
    """However few the samples, since a guess is rare and its rise has only this test."""
    if trait_of(key) == GUESS and (times := before.times(key)) and not median_low(times):
        yield CountWithin(key, Counts(times.count(0), len(times)), 0, high=0)


def _bounds(key: str, before: Traits) -> Iterator[Habit]:
    """One stray sample in ten does not widen them."""
    trait, times = trait_of(key), before.times(key)
    strays = _strays_among(len(times))
    if trait in ("format", GUESS) or key == HEDGED or key.startswith(SAYING):
        return
    if trait == "refusal" and before.times(HEDGED)[-1 - strays]:
        return
    may_go = trait in ("script", FAILURE)  # only a new one counts
    if may_go and not (before.holds_failure(key) if trait == FAILURE else before.family(key)):
        return  # as with too few letters to tell
    low, high, was = times[strays], times[-1 - strays], median_low(times)
    if low and not may_go and trait != ERROR:
        yield CountWithin(key, Counts(sum(n >= low for n in times), len(times)), was, low=low)
    if trait != "requests" or is_write(key):
        yield CountWithin(key, Counts(sum(n <= high for n in times), len(times)), was, high=high)


def _reach(key: str, before: Size, now: Size) -> Iterator[Habit]:
    """No sample is more than √(n − 1) deviations from the mean, so all accepted ones are within."""
    mean = log1p(before.typical)
    move = log1p(now.typical) - mean
    if (
        abs(move) >= log(_MANY_TIMES)
        and before.samples >= FEWEST_FOR_A_HABIT
        and is_noticeable(key, before.typical, now.typical)
        and not is_for_the_better(key, move > 0)
    ):
        reach = max(log(_MANY_TIMES / 2), before.spread * min(3, sqrt(before.samples - 1)))
        bounds = (-inf, mean + reach) if move > 0 else (mean - reach, inf)
        yield SizeWithin(key, Counts(before.samples, before.samples), before.typical, *bounds)


def differences(before: Traits, now: Traits) -> list[Shift]:
    """The habits of one baseline that the next does not have. No test is made."""
    found = []
    for habit in habits_of(before, now) if now.samples else ():
        typical = _typical(now, habit.key)
        labels = habit.labels if isinstance(habit, SameValue) else ()
        has_same_labels = labels and set(_labels(now, habit.key)) == set(labels)
        if habit.is_kept_by(typical) is False and not has_same_labels:
            usual = habit.usual_in([typical])
            found.append(Shift(key=habit.key, before=habit.was, now=usual, fails=False))
    return found


def _typical(traits: Traits, key: str) -> Reading:
    value, size = _usual_value(traits, key)[0], traits.sizes.get(key)
    return Reading(
        {key: median_low(traits.times(key))},
        {key: (value, type_of(value)) if value else ("something else, or varies",)},
        {key: size.typical} if size else {},
    )


def type_of(spelling: str) -> str:
    """Of a value as JSON spells it, or of an object by its keys."""
    types = {'"': "a text", "{": "an object", "t": "a boolean", "f": "a boolean", "n": "null"}
    return spelling if is_type(spelling) else types.get(spelling[:1], "a number")


def is_type(spelling: str) -> bool:
    return spelling.startswith(("a ", "an "))
