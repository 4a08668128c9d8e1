from collections import defaultdict

import pytest

from invary_ci.base.stats import Counts, fisher_below, interval
from invary_ci.gate import compare
from invary_ci.gate.baseline import Entry
from invary_ci.gate.drift import drift_chance


def test_fisher_and_wilson_give_the_textbook_values():
    assert fisher_below(Counts(1, 4), Counts(3, 4)) == pytest.approx(17 / 70)
    assert fisher_below(Counts(0, 3), Counts(10, 10)) == pytest.approx(1 / 286)
    assert interval(0, 10) == (0.0, 0.2775)
    assert interval(81, 263) == (0.2553, 0.3662)


def draws(samples, rate):
    chances = {0: 1.0}
    for _ in range(samples):
        after = defaultdict(float)
        for passed, chance in chances.items():
            after[passed + 1] += chance * rate
            after[passed] += chance * (1 - rate)
        chances = after
    return chances.items()


def false_alarm_chance(rate, baseline_samples, test):
    """Exact: every path that the sampling can take, weighed by its chance."""
    total = 0.0
    for passed, weight in draws(baseline_samples, rate):
        failed = {"check": baseline_samples - passed} if passed < baseline_samples else {}
        entry = Entry("", "", "", passed, baseline_samples, "fail" if failed else "pass", failed)
        pending = defaultdict(float, {Counts(got, 3): chance for got, chance in draws(3, rate)})
        while pending:
            now = min(pending, key=lambda counts: counts.samples)
            chance = pending.pop(now)
            tally = compare.Tally(now, {"check": now.failed} if now.failed else {})
            found = compare.assess(entry, tally, 1.0, test)
            total += weight * chance * (found.change == "regressed")
            for got, step in draws(found.more, rate) if found.more else ():
                pending[now.plus(got, found.more - got)] += chance * step
    return total


@pytest.mark.parametrize("results", [1, 200])
@pytest.mark.parametrize("baseline_samples", [3, 10, 30, 100])
def test_looking_again_and_again_stays_within_each_results_share(results, baseline_samples):
    test = compare.Test.for_run(0.05, results)
    worst = max(false_alarm_chance(rate / 10, baseline_samples, test) for rate in (1, 3, 5, 7, 9))
    assert 0 < worst <= test.threshold


def test_drift_needs_many_results():
    steady, slipped = (Counts(10, 10), Counts(3, 3)), (Counts(10, 10), Counts(2, 3))
    assert drift_chance([steady] * 50 + [(Counts(10, 10), Counts(0, 3))]) == 1
    assert drift_chance([steady] * 50 + [slipped] * 5) == pytest.approx((3 / 13) ** 4)
    assert drift_chance([slipped] * 400) < 1e-9
    assert drift_chance([slipped] * 90 + [(Counts(9, 10), Counts(3, 3))] * 300) > 0.3
