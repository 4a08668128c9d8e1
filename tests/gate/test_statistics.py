from collections import defaultdict
from functools import cache

import pytest

from invary_ci.common.stats import Counts, fisher_below, interval
from invary_ci.gate.drift import drift_chance
from invary_ci.gate.evidence import Policy
from invary_ci.gate.sequential import FallTest, next_step
from invary_ci.gate.shares import is_large_screening


def test_fisher_and_wilson_give_the_textbook_values():
    assert fisher_below(Counts(1, 4), Counts(3, 4)) == pytest.approx(17 / 70)
    assert fisher_below(Counts(0, 3), Counts(10, 10)) == pytest.approx(1 / 286)
    assert interval(0, 10) == (0.0, 0.2775)
    assert interval(81, 263) == (0.2553, 0.3662)


@cache
def draws(samples, rate):
    chances = {0: 1.0}
    for _ in range(samples):
        after = defaultdict(float)
        for passed, chance in chances.items():
            after[passed + 1] += chance * rate
            after[passed] += chance * (1 - rate)
        chances = after
    return chances.items()


def false_alarm_chance(rate, baseline_samples, level, screened=3, with_former=False):
    """Exact: every path that the sampling can take after a failed screening, by its chance."""
    total, nothing = 0.0, Counts(0, 0)
    screenings = [(Counts(got, screened), p) for got, p in draws(screened, rate) if got < screened]
    doubtful = sum(chance for _, chance in screenings)
    for passed, weight in draws(baseline_samples, rate):
        for screening, chance in screenings if weight > 1e-7 else ():
            is_large = is_large_screening(screened, Policy())
            test = FallTest(
                before=Counts(passed, baseline_samples),
                level=level,
                max_samples=40,
                set_aside=nothing if is_large else screening,
                with_former=with_former,
                is_whole_result=True,
                is_sampling=True,
            )
            start = screening if is_large else nothing
            total += weight * chance * chance_of_a_fall(test, start, rate)
    # A small screening's result gets a share only once it has failed, a large one's in any case.
    return total if is_large_screening(screened, Policy()) else total / doubtful


def chance_of_a_fall(test, start, rate):
    total, pending = 0.0, {n: defaultdict(float) for n in range(41)}
    pending[start.samples][start, Counts(0, 0)] = 1.0
    for states in pending.values():
        for (now, former), chance in states.items():
            state, more = next_step(test, now, former)
            total += chance * (state == "fell")
            if chance < 1e-9:  # counted as an alarm, and not followed
                total += chance * bool(more)
                continue
            for got, step in draws(more, rate) if more else ():
                for old, old_step in draws(more * test.with_former, rate):
                    after = (
                        now.plus(got, more - got),
                        former.plus(old, more * test.with_former - old),
                    )
                    pending[after[0].samples][after] += chance * step * old_step
    return total


@pytest.mark.parametrize("doubtful", [1, 20])
@pytest.mark.parametrize(
    ("baseline_samples", "screened"),
    [(1, 1), (3, 3), (10, 1), (10, 3), (30, 3), (100, 3), (10, 20)],
)
def test_looking_again_and_again_stays_within_each_results_share(
    doubtful, baseline_samples, screened
):
    level = 0.025 / doubtful
    rates = (0.3, 0.5, 0.7, 0.9, 0.97)
    worst = max(false_alarm_chance(rate, baseline_samples, level, screened) for rate in rates)
    assert 0 < worst <= level


@pytest.mark.parametrize(("baseline_samples", "level"), [(3, 0.025), (3, 0.001), (10, 0.025)])
def test_so_it_does_with_the_former_request(baseline_samples, level):
    chances = (false_alarm_chance(r, baseline_samples, level, with_former=True) for r in (0.4, 0.7))
    assert 0 < max(chances) <= level


def test_drift_needs_many_results():
    steady, slipped = (Counts(10, 10), Counts(3, 3)), (Counts(10, 10), Counts(2, 3))
    assert drift_chance([steady] * 50 + [(Counts(10, 10), Counts(0, 3))]) == 1
    assert drift_chance([steady] * 50 + [slipped] * 5) == pytest.approx((3 / 13) ** 4)
    assert drift_chance([slipped] * 400) < 1e-9
    assert drift_chance([slipped] * 90 + [(Counts(9, 10), Counts(3, 3))] * 300) > 0.3
