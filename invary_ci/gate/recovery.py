"""Whether a confirmed fall has ended: Page's test of the old rate against half of the fall."""

from collections.abc import Sequence
from functools import partial
from math import log

from msgspec.structs import replace

from invary_ci.common.stats import Counts
from invary_ci.gate.baseline import Entry
from invary_ci.gate.evidence import Decision, Evidence, Outcome, Policy
from invary_ci.gate.rates import Rate
from invary_ci.gate.repeats import without_flakiness
from invary_ci.gate.sequential import NO_SAMPLES
from invary_ci.results.details import Fall

STEP = 3  # samples, between two looks
# A run names a fall, or gives up on a recovery, on no fewer samples. Two failures can be
# significant after a clean year, but not tell a fall from a bad second; and `accept` needs enough
# to store the new rate.
LEAST_IN_A_RUN = 10
RECOVERED = log(100)


def standing(
    decision: Decision,
    fall: Fall,
    samples: Sequence[Outcome],
    entry: Entry,
    evidence: Evidence,
    policy: Policy,
) -> Decision | None:
    """None once it has recovered. `samples` are those that the fall does not count yet."""
    rate = Rate.accepted(entry, fall.of, fall.check)
    new = rate.among(samples)
    now, fallen = fall.now + new, smoothed(fall.now.minus(fall.recent))
    old = min(smoothed(fall.before), (1 + evidence.pass_rate) / 2)
    for_recovery = partial(odds_of_recovery, old, fallen)
    recent = max(fall.recent + new, new, NO_SAMPLES, key=for_recovery)
    # Few earlier samples leave the two rates too close to tell apart, so a long clean run will do.
    is_clean = not recent.failed and recent.samples >= 2 * max(fall.before.samples, LEAST_IN_A_RUN)
    is_back = old <= fallen or is_clean or for_recovery(recent) >= RECOVERED
    if decision.change == "regressed":
        recent = NO_SAMPLES
    elif is_back or not rate.is_too_low(now, evidence.pass_rate):
        return None
    goes_on = recent.samples or new.samples < LEAST_IN_A_RUN
    return replace(
        decision,
        change="regressed",
        fall=replace(fall, now=now, recent=recent),
        need=max(0, min(STEP, policy.max_samples - new.samples)) if goes_on else 0,
        needs_former=False,
        stopped_calling=decision.stopped_calling or bool(rate.of == "calls" and new.failed),
    )


def odds_of_recovery(old: float, fallen: float, counts: Counts) -> float:
    """Their logarithm."""
    half = (old + fallen) / 2
    return counts.passed * log(old / half) + counts.failed * log((1 - old) / (1 - half))


def with_recorded_fall(
    decision: Decision, entry: Entry, evidence: Evidence, policy: Policy
) -> Decision:
    """Or else recording again and again would pass at last, on a lucky screening."""
    fall, new = evidence.fall, [s for s in decision.pooled if s.origin.run >= evidence.fall_from]
    if not (fall and new) or decision.change == "regressed":
        return decision
    if not (stands := standing(decision, fall, without_flakiness(new), entry, evidence, policy)):
        return decision
    if decision.need and evidence.is_sampling:  # the usual test can say whose change it was
        return replace(stands, need=decision.need, needs_former=decision.needs_former)
    return replace(stands, need=stands.need * evidence.is_sampling)


def smoothed(counts: Counts) -> float:
    """The rate, which is never quite 0 or 1, since so many samples cannot show either."""
    return (counts.passed + 0.5) / (counts.samples + 1)
