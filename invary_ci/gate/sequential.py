"""Whether a rate has fallen: a one-sided Fisher test that takes samples until it can tell."""

from functools import lru_cache
from math import sqrt
from typing import Literal

from msgspec import Struct

from invary_ci.common.stats import Counts, chance_of_at_least, fisher_below

State = Literal["fell", "open", "undecided", "noise"]

NO_SAMPLES = Counts(0, 0)
STEADY_BASELINE = 10  # samples; with fewer, only a steep fall can be seen
# So many failures in a row settle a collapse, however small the baseline is.
COLLAPSE_SAMPLES = 20
# A result that was accepted with no failure is no pass at this rate or below it.
_LOW_RATE = 0.4
_NOT_LOW = 0.01  # the chance of so many passes at that rate, at which sampling may stop
# The test goes on while a rate this many standard errors below the present one could end it.
_ERRORS_WORSE = 1.5
# With the former request, this part of the level is for a fall of both, which it cannot show.
_FOR_BOTH_FALLING = 0.25


class FallTest(Struct, frozen=True, kw_only=True):
    before: Counts
    level: float
    max_samples: int
    pass_rate: float = 1.0
    # Screening samples that chose this result for the test. They would bias it, so they can only
    # end it, and never make it significant.
    set_aside: Counts = NO_SAMPLES
    with_former: bool = False
    is_whole_result: bool = False  # the rate is that of all its checks
    is_sampling: bool = False  # more samples can be had, also where the verdict needs none

    def is_significant(self, tested: Counts, former: Counts) -> bool:
        if not self.with_former:
            return self._is_below(tested, self.before, self.level)
        reference = self.before + former
        return self._is_below(tested, self.before, self.level * _FOR_BOTH_FALLING) or (
            self._is_below(tested, reference, self.level * (1 - _FOR_BOTH_FALLING))
        )

    def _is_below(self, tested: Counts, reference: Counts, level: float) -> bool:
        """Every further sample is another look, and so another chance for noise.

        Up to 4 samples against 40, Fisher's own caution makes up for that. Past it the level
        shrinks, by a rule that tests/gate/test_statistics.py checks exactly.
        """
        looks: float = max(1, reference.samples * self.max_samples / 160) ** (1 / 3)
        return tested.is_below(reference) and fisher_below(tested, reference) <= level / looks


def can_confirm_collapse(baseline_samples: int, max_samples: int) -> bool:
    return max_samples >= COLLAPSE_SAMPLES or baseline_samples >= STEADY_BASELINE


@lru_cache(maxsize=65536)
def next_step(test: FallTest, tested: Counts, former: Counts) -> tuple[State, int]:
    """The state, and while it is open, the fewest samples that could end the test."""
    if (state := _state(test, tested, former)) != "open":
        return state, 0
    more = 1
    while True:
        passing = former.plus(passes=more * test.with_former)
        outcomes = (tested.plus(failures=more), tested.plus(passes=more))
        if any(_state(test, outcome, passing) != "open" for outcome in outcomes):
            return "open", more
        more += 1


def _state(test: FallTest, tested: Counts, former: Counts) -> State:
    seen = tested + test.set_aside
    if seen.meets(test.pass_rate) or not seen.is_below(test.before):
        return "noise"
    if test.is_significant(tested, former):
        return "fell"
    room = test.max_samples - seen.samples
    if is_collapse(test.before, seen):
        if room > 0:
            return "open"
        return "fell" if seen.samples >= COLLAPSE_SAMPLES else "undecided"
    if room > 0 and _could_end_in_a_fall(test, tested, former, seen, room):
        return "open"
    if not test.is_whole_result:
        return "noise"
    if is_low(seen, test.before):
        return "open" if room > 0 else "undecided"
    return "open" if room > 0 and test.is_sampling and _may_end_low(test, seen) else "noise"


def is_collapse(before: Counts, now: Counts) -> bool:
    return before.meets(0.5) and not now.passed


def is_low(now: Counts, before: Counts) -> bool:
    return not before.failed and now.passed <= _LOW_RATE * now.samples + 1e-9


def _may_end_low(test: FallTest, seen: Counts) -> bool:
    chance = chance_of_at_least(seen.passed, seen.samples, _LOW_RATE)
    return chance > _NOT_LOW and is_low(Counts(seen.passed, test.max_samples), test.before)


def _could_end_in_a_fall(
    test: FallTest, tested: Counts, former: Counts, seen: Counts, room: int
) -> bool:
    """Were the rest of the samples to come at about the present rates, or a little worse."""
    smoothed = (seen.passed + 1) / (seen.samples + 2)
    error = sqrt(smoothed * (1 - smoothed) / seen.samples)
    passes = round(max(0.0, seen.passed / seen.samples - _ERRORS_WORSE * error) * room)
    if test.with_former:
        reference = test.before + former
        former_passes = round(reference.passed / reference.samples * room)
        former = former.plus(former_passes, room - former_passes)
    return test.is_significant(tested.plus(passes, room - passes), former)
