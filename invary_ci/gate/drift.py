"""Broad drift: many results a little worse, none of them enough to be named."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from math import comb, erfc, sqrt

from invary_ci.common.stats import Counts
from invary_ci.gate.shares import for_one_night
from invary_ci.results.details import Trend
from invary_ci.results.report import Drift
from invary_ci.results.result import Result, grouped

Stratum = tuple[Counts, Counts]  # before, now

_NORMAL_FROM_VARIANCE = 25
_STEADY_RATE = 0.95
# A named drift ends when the nights since no longer show it, or when the latest ones are surely
# better than the rest and no worse than those before it.
_STILL_SHOWS, _SURELY_BETTER, _NO_WORSE = 0.05, 0.001, 0.1


def drifts(results: Sequence[Result], level: float) -> Iterator[Drift]:
    """Each required rate is judged apart, or a lenient suite's surplus would hide a strict one."""
    screened = (r for r in results if r.before and r.screening and r.screening.samples)
    groups = grouped(screened, lambda result: (result.provider, result.required_rate))
    found: list[tuple[bool, Drift]] = []
    for (provider, required), own in groups.items():
        # A confirmed regression has been named already.
        trends = [_trend(result) for result in own if result.change != "regressed"]
        for since, alike in grouped(trends, lambda trend: trend.drift_since).items():
            if since:
                drift = _standing(provider, alike, since)
                found += [(False, drift)] if drift and not drift.now.meets(required) else []
            else:
                new = _new(provider, alike, level / len(groups))
                found += [(True, drift) for drift in new if not drift.now.meets(required)]
    for own_found in grouped(found, lambda pair: pair[1].provider).values():
        yield min(own_found, key=lambda pair: (pair[0], pair[1].chance))[1]


def _trend(result: Result) -> Trend:
    """With no earlier night, there is one span: this run's screening."""
    assert result.before and result.screening
    span = "", result.screening.passed, result.screening.samples
    return result.trend or Trend(nights=0, reference=result.before, spans=(span,))


def _spans(trends: Sequence[Trend]) -> list[tuple[str | None, list[Stratum]]]:
    """For each span that differs, its first night, and each result's counts before it and in it."""
    found: list[tuple[str | None, list[Stratum]]] = []
    for at in range(max(len(trend.spans) for trend in trends)):
        spans = [trend.spans[min(at, len(trend.spans) - 1)] for trend in trends]
        strata = [
            (_whole(trend).minus(now := Counts(*span[1:])), now)
            for trend, span in zip(trends, spans, strict=True)
        ]
        if not found or strata != found[-1][1]:
            nights = Counter(span[0] for span in spans if span[0])
            found.append((nights.most_common(1)[0][0] if nights else None, strata))
    return found


def _whole(trend: Trend) -> Counts:
    return trend.reference + Counts(*trend.spans[-1][1:])


def _new(provider: str, trends: Sequence[Trend], level: float) -> Iterator[Drift]:
    spans, nights = _spans(trends), max(trend.nights for trend in trends)
    views = (False, True) if nights else (False,)
    level = for_one_night(level, nights) / (len(spans) * len(views))
    for (since, every), is_steady in product(spans, views):
        strata = _steady(every) if is_steady else every
        if (chance := drift_chance(strata, level)) <= level:
            yield _drift(provider, strata, chance, since, len(strata) < len(every))


def _standing(provider: str, trends: Sequence[Trend], since: str) -> Drift | None:
    references, spans = [trend.reference for trend in trends], _spans(trends)
    whole = [(old, new) for old, (_, new) in zip(references, spans[-1][1], strict=True)]
    if _least_chance(whole, _STILL_SHOWS) > _STILL_SHOWS:
        return None
    for _, strata in spans[:-1]:
        latest = [(old, new) for old, (_, new) in zip(references, strata, strict=True)]
        rest = [(new, every.minus(new)) for (_, new), (_, every) in zip(latest, whole, strict=True)]
        is_better = _least_chance(rest, _SURELY_BETTER) <= _SURELY_BETTER
        if is_better and _least_chance(latest, _NO_WORSE) > _NO_WORSE:
            return None
    shown = whole if drift_chance(whole) <= _STILL_SHOWS else _steady(whole)
    return _drift(provider, shown, drift_chance(shown), since, len(shown) < len(whole))


def _steady(strata: Sequence[Stratum]) -> list[Stratum]:
    """The noise of a few flaky results would drown a small fall in all the others.

    They are picked by both sides together, which the test holds fixed, so this biases nothing.
    """
    return [(old, new) for old, new in strata if (old + new).meets(_STEADY_RATE)]


def _least_chance(strata: Sequence[Stratum], level: float) -> float:
    return min(drift_chance(strata, level), drift_chance(_steady(strata), level))


def _drift(
    provider: str, strata: Sequence[Stratum], chance: float, since: str | None, is_steady: bool
) -> Drift:
    before, now = (sum(counts, Counts(0, 0)) for counts in zip(*strata, strict=True))
    fell = sum(new.is_below(old) for old, new in strata)
    return Drift(provider, before, now, fell, float(f"{chance:.3g}"), since, steady_only=is_steady)


def drift_chance(strata: Sequence[Stratum], level: float = 1.0) -> float:
    """One-sided Mantel-Haenszel test: the chance of so many failures now, were nothing changed.

    The worst result is left out, so that a single one never counts as broad. A chance above
    `level` may be rough.
    """
    varied = [
        (old, new)
        for old, new in strata
        if 0 < old.passed + new.passed < old.samples + new.samples and new.samples
    ]
    varied = sorted(varied, key=lambda stratum: stratum[1].failed - _moments(*stratum)[0])[:-1]
    observed = sum(new.failed for _, new in varied)
    moments = [_moments(*stratum) for stratum in varied]
    mean, variance = sum(m for m, _ in moments), sum(v for _, v in moments)
    if observed <= mean:
        return 1.0
    normal = erfc((observed - mean - 0.5) / sqrt(2 * variance)) / 2
    if variance >= _NORMAL_FROM_VARIANCE or normal > 10 * level:
        return normal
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
