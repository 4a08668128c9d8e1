"""One result against its earlier nights: naming and dating a fall.

docs/contributing/method.md derives the thresholds.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import exp, lgamma, log

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.common.stats import Counts
from invary_ci.gate.baseline import Entry
from invary_ci.gate.evidence import Decision, Evidence, Policy
from invary_ci.gate.falls import LEAST_IN_A_RUN, STEP, smoothed, standing
from invary_ci.gate.rates import Rate, rates_of
from invary_ci.gate.shares import FOR_RESULTS, NIGHTS_TO_A_RATE
from invary_ci.nights.format import Row
from invary_ci.results.behaviour import Shift
from invary_ci.results.details import Fall, Trend

SPANS = (1, 2, 4, 7, 14, 30, 90)  # nights, with tonight; all of them make one more
_WORTH_A_LOOK = 1.5  # log odds. It sets the cost, and has no bearing on false alarms


class EarlierNights(Struct, frozen=True):
    """What the earlier nights say of one result."""

    tonight: str
    rows: Sequence[Row] = ()  # of its series, oldest first, and none of a fall that was named
    fall: Fall | None = None  # that was named, and has neither recovered nor been accepted
    drift_since: str | None = None  # likewise
    level_rows: Sequence[Row] = ()  # under that drift: as `rows`, but of any request
    shifts: tuple[Shift, ...] = ()  # that stand, of its own and across its suite

    @property
    def nights(self) -> int:
        return len(self.rows)

    def stray_rate(self, key: str) -> float:
        rows = self.rows[-NIGHTS_TO_A_RATE:]
        strays = sum(row.rare.strays.get(key, 0) for row in rows)
        return strays / sum(row.samples for row in rows) if strays else 0

    def revise(
        self, decision: Decision, entry: Entry, evidence: Evidence, policy: Policy
    ) -> Decision:
        """Adds what the nights show to what the baseline alone showed."""
        samples = decision.pooled
        if self.fall and (
            stands := standing(decision, self.fall, samples, entry, evidence, policy)
        ):
            return stands
        rates = list(rates_of(entry, samples))
        doubts = [rate for rate in rates if not rate.among(samples).meets(evidence.pass_rate)]
        if decision.change == "regressed":
            rate = max(
                doubts or rates or [Rate("all checks", entry.counts)],
                key=lambda rate: smoothed(rate.before) - smoothed(rate.among(samples)),
            )
            return replace(decision, fall=_dated(rate, self, rate.among(samples)))
        if not self.rows:
            return decision
        for rate in doubts:
            tonight = rate.among(samples)
            odds = _log_odds_of_a_fall(rate, self, tonight, evidence.pass_rate)
            threshold = log(
                policy.results
                * len(doubts)
                * NIGHTS_TO_A_RATE
                / (policy.false_alarm_rate * FOR_RESULTS)
            )
            lacking = min(LEAST_IN_A_RUN, policy.max_samples) - tonight.samples
            if odds >= threshold and lacking <= 0:
                fall, stopped = _dated(rate, self, tonight), rate.of == "calls"
                return replace(
                    decision, change="regressed", fall=fall, stopped_calling=stopped, need=0
                )
            # The bar for going on rises with each sample, to half of the threshold at the last.
            extra = tonight.samples - (decision.screening or tonight).samples
            bar = _WORTH_A_LOOK + (threshold / 2 - _WORTH_A_LOOK) * extra / policy.max_samples
            room = policy.max_samples - tonight.samples
            if odds >= min(bar, threshold) and room > 0:
                decision = replace(decision, need=min(decision.need or STEP, STEP, room))
        return decision


def trend_of(past: EarlierNights, baseline: Counts, screening: Counts) -> Trend | None:
    rows, reference = past.rows, baseline
    if since := past.drift_since:
        rows = [row for row in past.level_rows if row.night >= since]
        for row in past.level_rows[: len(past.level_rows) - len(rows)]:
            reference += row.rare.screening or Counts(row.passed, row.samples)
    elif not rows:
        return None
    screened = [row.rare.screening or row for row in reversed(rows)]
    passed = list(accumulate([each.passed for each in screened], initial=screening.passed))
    samples = list(accumulate([each.samples for each in screened], initial=screening.samples))
    backs = [min(span - 1, len(rows)) for span in SPANS] + [len(rows)]
    spans = tuple((_night(past, rows, back), passed[back], samples[back]) for back in backs)
    return Trend(nights=len(past.rows), reference=reference, spans=spans, drift_since=since)


def _night(past: EarlierNights, rows: Sequence[Row], back: int) -> str:
    return rows[-back].night if back else past.tonight


def _passes(rate: Rate, rows: Sequence[Row]) -> list[int]:
    if rate.of == "calls":
        return [row.samples - row.rare.silent for row in rows]
    if rate.of == "one check":
        return [row.samples - row.rare.failed.get(rate.check, 0) for row in rows]
    return [row.passed for row in rows]


def _splits(
    rate: Rate, past: EarlierNights, tonight: Counts, backs: Sequence[int]
) -> Iterator[tuple[int, Counts, Counts]]:
    """The counts before and since each of these nights, which are counted back from tonight."""
    newest_first = past.rows[::-1]
    passed = list(accumulate(_passes(rate, newest_first), initial=tonight.passed))
    samples = list(accumulate([row.samples for row in newest_first], initial=tonight.samples))
    whole = rate.before + Counts(passed[-1], samples[-1])
    for back in backs:
        since = Counts(passed[back], samples[back])
        yield back, whole.minus(since), since


def _log_odds_of_a_fall(
    rate: Rate, past: EarlierNights, tonight: Counts, pass_rate: float
) -> float:
    """Part of Shiryaev and Roberts's sum, over the nights on which a fall may have begun."""
    backs = [span - 1 for span in SPANS if span <= len(past.rows)] + [len(past.rows)]
    terms = [
        _log_ratio(before, since)
        for _, before, since in _splits(rate, past, tonight, backs)
        if since.is_below(before) and rate.is_too_low(since, pass_rate)
    ]
    if not terms:
        return float("-inf")
    return (largest := max(terms)) + log(sum(exp(term - largest) for term in terms))


def _log_ratio(before: Counts, since: Counts) -> float:
    """How much likelier the samples are at some new rate than at the one that came before."""
    passed, failed = before.passed + 0.5, before.failed + 0.5
    foreseen = _log_beta(passed + since.passed, failed + since.failed) - _log_beta(passed, failed)
    return _log_beta(since.passed + 1, since.failed + 1) - foreseen


def _log_beta(a: float, b: float) -> float:
    return lgamma(a) + lgamma(b) - lgamma(a + b)


def _dated(rate: Rate, past: EarlierNights, tonight: Counts) -> Fall:
    back, before, now = max(
        _splits(rate, past, tonight, range(len(past.rows) + 1)),
        key=lambda split: (split[2].is_below(split[1]), _log_ratio(*split[1:])),
    )
    since = _night(past, past.rows, back)
    return Fall(
        since=since, named=past.tonight, before=before, now=now, of=rate.of, check=rate.check
    )
