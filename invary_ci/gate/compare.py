"""One result against its baseline: a regression, noise, or too early to say.

Half of the false-alarm rate is shared equally among the baseline's results here; `drift` has the
other half. docs/statistics.md gives the reasons and the measured rates.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

from invary_ci.base.stats import Counts, fisher_below
from invary_ci.gate.baseline import Baseline, Entry
from invary_ci.results.result import Change

_FIXED_LEVEL = 0.05  # the label blocks nothing, so it takes no share of the false-alarm rate


@dataclass(frozen=True, slots=True)
class Test:
    threshold: float
    max_samples: int = 40

    @classmethod
    def for_run(cls, false_alarm_rate: float, results: int, max_samples: int = 40) -> "Test":
        return cls(false_alarm_rate / 2 / max(results, 1), max_samples)

    @classmethod
    def for_baselines(
        cls, baselines: Iterable[Baseline], false_alarm_rate: float, max_samples: int
    ) -> "Test":
        """Shared among all the project's results, so that a verdict is the same in any selection.

        A result of one sample is never tested, and takes no share.
        """
        results = sum(e.samples > 1 for baseline in baselines for e in baseline.entries.values())
        return cls.for_run(false_alarm_rate, results, max_samples)

    def is_significant(self, now: Counts, before: Counts) -> bool:
        """Every further sample is another look, and so another chance for noise.

        Up to a baseline of 10 and 40 samples, Fisher's own caution makes up for that. Past it the
        threshold shrinks, by a rule that tests/core/test_statistics.py checks exactly.
        """
        allowance: float = max(1, before.samples * self.max_samples / 400) ** (1 / 3)
        return before.samples > 1 and fisher_below(now, before) <= self.threshold / allowance

    def can_confirm(self, baseline_samples: int) -> bool:
        """Whether even a fall from always passing to never passing could be told from noise."""
        perfect = Counts(baseline_samples, baseline_samples)
        return self.is_significant(Counts(0, self.max_samples), perfect)

    def samples_needed(self) -> int:
        """For a baseline; with fewer than ten, only a near-total fall can be confirmed."""
        return next((n for n in range(10, 1000) if self.can_confirm(n)), 1000)


@dataclass(frozen=True, slots=True)
class Tally:
    counts: Counts
    failed: Mapping[str, int] = field(default_factory=dict)  # samples, by check


@dataclass(frozen=True, slots=True)
class Drop:
    state: Literal["confirmed", "open", "unconfirmable", "none"]
    more: int = 0  # while open: the fewest samples that could end the test


@dataclass(frozen=True, slots=True)
class Assessment:
    change: Change
    more: int = 0  # samples to draw before asking again


def assess(before: Entry, now: Tally, pass_rate: float, test: Test) -> Assessment:
    if now.counts.meets(pass_rate):
        better = fisher_below(before.counts, now.counts) <= _FIXED_LEVEL or not before.passed
        return Assessment("fixed" if before.status == "fail" and better else "unchanged")
    # A result that is known to fail one check must not hide that it now fails another.
    novel = max(_new_failures(before, now).values(), default=0)
    others = Counts(now.counts.samples - novel, now.counts.samples)
    views = [(before.counts, now.counts, pass_rate)] if before.passed else []
    if before.counts.failed:
        views.append((Counts(before.samples, before.samples), others, pass_rate))
    shared = Test(test.threshold / len(views), test.max_samples)
    drops = [find_drop(old, new, shared, rate) for old, new, rate in views]
    if any(drop.state == "confirmed" for drop in drops):
        return Assessment("regressed")
    if all(drop.state == "none" for drop in drops):
        return Assessment("known")
    return Assessment("suspect", min((drop.more for drop in drops if drop.more), default=0))


def assess_exactly(before: Entry, now: Tally, pass_rate: float, same_replies: bool) -> Change:
    """For a single sample, or the very replies that the baseline was made from."""
    if now.counts.meets(pass_rate):
        sure = same_replies or not before.passed
        return "fixed" if before.status == "fail" and sure else "unchanged"
    if same_replies and (before.status == "pass" or now.counts.is_below(before.counts)):
        return "regressed"
    return "regressed" if not before.counts.failed or _new_failures(before, now) else "known"


@lru_cache(maxsize=65536)
def find_drop(before: Counts, now: Counts, test: Test, enough: float = 1.0) -> Drop:
    """A sequential one-sided Fisher test. It ends once the rate is back, or meets `enough`."""

    def state(counts: Counts) -> Literal["confirmed", "open", "unconfirmable", "none"]:
        if not counts.is_below(before) or counts.meets(enough):
            return "none"
        if test.is_significant(counts, before):
            return "confirmed"
        at_worst = counts.plus(failures=max(0, test.max_samples - counts.samples))
        return "open" if test.is_significant(at_worst, before) else "unconfirmable"

    if (found := state(now)) != "open":
        return Drop(found)
    more = 1
    while state(now.plus(failures=more)) == "open" == state(now.plus(passes=more)):
        more += 1
    return Drop("open", more)


def _new_failures(before: Entry, now: Tally) -> dict[str, int]:
    if before.counts.failed and not before.failed:  # nothing is known of what failed before
        return {}
    return {check: count for check, count in now.failed.items() if check not in before.failed}
