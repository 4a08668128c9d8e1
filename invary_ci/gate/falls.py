"""Whether what a screening left in doubt is a fall or an improvement, and when a fall has ended."""

from collections.abc import Sequence
from functools import partial
from math import log
from typing import Literal

from msgspec.structs import replace

from invary_ci.common.stats import Counts
from invary_ci.gate.baseline import Entry
from invary_ci.gate.evidence import Decision, Evidence, Outcome, Policy, counts_of
from invary_ci.gate.rates import Rate, Screening
from invary_ci.gate.repeats import without_flakiness
from invary_ci.gate.sequential import NO_SAMPLES, FallTest, next_step
from invary_ci.gate.shares import UNALLOTTED, equal_level
from invary_ci.results.details import Fall

# Of its share. Calls are held only where the baseline mostly made one, which picks lucky baselines.
_FOR_CALLS = 0.2
STEP = 3  # samples, between two looks
# A run names a fall, or gives up on a recovery, on no fewer samples. Two failures can be
# significant after a clean year, but not tell a fall from a bad second; and `accept` needs enough
# to store the new rate.
LEAST_IN_A_RUN = 10
RECOVERED = log(100)


def confirm_fall(
    decision: Decision, screening: Screening, entry: Entry, evidence: Evidence, policy: Policy
) -> Decision:
    screened, samples = screening.screened, screening.samples
    doubts = screening.doubts(entry, evidence.pass_rate)
    # A former request that mostly gets no answer is given up.
    with_former = evidence.has_former_request and (
        len(screening.former) * 2 >= len(screening.confirming)
    )
    decision = replace(
        decision,
        screening=counts_of(screened) if screened else None,
        former=counts_of(screening.former) if screening.former else None,
    )
    needs = []
    for rate in doubts:
        is_a_trait = rate.of == "calls" and entry.traits.has_read("calls")
        share = (screening.share or UNALLOTTED) * (_FOR_CALLS if is_a_trait else 1)
        level = policy.false_alarm_rate * share / len(doubts)
        state, more = screening.step(rate, level, evidence, policy, with_former)
        if state == "fell":
            blame = _blame(rate, screening) if screening.former else None
            stopped = any(each.of == "calls" and each.fell_in(samples, 0.5) for each in doubts)
            stopped = stopped or rate.of == "calls"
            fall = Fall(before=rate.before, now=rate.among(samples), of=rate.of, check=rate.check)
            return replace(
                decision, change="regressed", blame=blame, stopped_calling=stopped, fall=fall
            )
        needs += [more] if more else []
        if state == "undecided":
            decision = replace(decision, is_undecided=True)
    return replace(decision, need=min(needs, default=0), needs_former=with_former and bool(needs))


def _blame(rate: Rate, screening: Screening) -> Literal["edit", "provider"]:
    """By which the former request is nearer to: what was accepted, or what the edited one gets."""
    before, former, now = (
        counts.passed / counts.samples
        for counts in (rate.before, rate.among(screening.former), rate.among(screening.samples))
    )
    return "edit" if former > (before + now) / 2 else "provider"


def confirm_improvement(
    decision: Decision, entry: Entry, evidence: Evidence, policy: Policy
) -> Decision:
    """Every result has its share, so no sample is set aside."""
    samples = decision.pooled
    is_exact = all(sample.number < evidence.accepted for sample in samples)
    improved, need = is_exact and decision.change == "fixed", 0
    if entry.status == "fail" and not is_exact:
        level, most = equal_level(policy), policy.max_samples
        test = FallTest(before=entry.counts.mirrored(), level=level, max_samples=most)
        state, need = next_step(test, counts_of(samples).mirrored(), NO_SAMPLES)
        if improved := state == "fell":
            # An entry that is replaced must not rest on fewer samples than it did.
            need = max(0, entry.samples - len(samples))
    change = "unchanged" if decision.change == "fixed" and not improved else decision.change
    return replace(decision, change=change, improved=improved, need=need)


def standing(
    decision: Decision,
    fall: Fall,
    samples: Sequence[Outcome],
    entry: Entry,
    evidence: Evidence,
    policy: Policy,
) -> Decision | None:
    """None once it has recovered, by Page's test of the old rate against half of the fall.

    `samples` are those that the fall does not count yet.
    """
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
