"""Broad drift: many results a little worse, none of them enough to be named."""

from collections.abc import Sequence
from math import comb, erfc, sqrt

from invary_ci.base.stats import Counts

Stratum = tuple[Counts, Counts]  # before, now

_NORMAL_FROM_VARIANCE = 25


def drift_chance(strata: Sequence[Stratum]) -> float:
    """One-sided Mantel-Haenszel test: the chance of so many failures now, were nothing changed.

    The worst result is left out, so that a single one never counts as broad.
    """
    varied = [
        (old, new) for old, new in strata if old.failed + new.failed and old.passed + new.passed
    ]
    varied = sorted(varied, key=lambda stratum: stratum[1].failed - _moments(*stratum)[0])[:-1]
    observed = sum(new.failed for _, new in varied)
    moments = [_moments(*stratum) for stratum in varied]
    mean, variance = sum(m for m, _ in moments), sum(v for _, v in moments)
    if observed <= mean:
        return 1.0
    if variance >= _NORMAL_FROM_VARIANCE:
        return erfc((observed - mean - 0.5) / sqrt(2 * variance)) / 2
    # With few failures the normal curve understates the tail, so the sum is worked out exactly.
    chances = [1.0]
    for old, new in varied:
        failures, total = old.failed + new.failed, old.samples + new.samples
        least = max(0, failures - old.samples)
        own = [
            comb(failures, got)
            * comb(total - failures, new.samples - got)
            / comb(total, new.samples)
            for got in range(least, min(failures, new.samples) + 1)
        ]
        observed -= least
        chances = _convolve(chances, own)
    return min(1.0, sum(chances[observed:]))


def _moments(old: Counts, new: Counts) -> tuple[float, float]:
    total = old.samples + new.samples
    share = (old.failed + new.failed) / total
    return new.samples * share, new.samples * old.samples * share * (1 - share) / (total - 1)


def _convolve(left: list[float], right: list[float]) -> list[float]:
    sums = [0.0] * (len(left) + len(right) - 1)
    for shift, weight in enumerate(right):
        for at, chance in enumerate(left, shift):
            sums[at] += chance * weight
    return sums
