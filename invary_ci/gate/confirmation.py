"""Whether what a screening left in doubt is a fall, or an improvement."""

from typing import Literal

from msgspec.structs import replace

from invary_ci.gate.baseline import Entry
from invary_ci.gate.evidence import Decision, Evidence, Policy, counts_of
from invary_ci.gate.rates import Rate, Screening
from invary_ci.gate.sequential import NO_SAMPLES, FallTest, next_step
from invary_ci.gate.shares import UNALLOTTED, equal_level
from invary_ci.results.details import Fall

# Of its share. Calls are held only where the baseline mostly made one, which picks lucky baselines.
_FOR_CALLS = 0.2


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
