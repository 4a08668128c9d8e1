"""One result against its baseline. docs/contributing/method.md gives the laws and the reasons."""

from collections.abc import Iterable, Sequence
from functools import partial

from msgspec.structs import replace

from invary_ci.common.records import UNKNOWN
from invary_ci.common.stats import fisher_below
from invary_ci.gate.baseline import EXTENT, Entry
from invary_ci.gate.behaviour import with_behaviour
from invary_ci.gate.evidence import (
    Decision,
    Evidence,
    Outcome,
    Policy,
    batch_of,
    commonest_answer,
    counts_of,
)
from invary_ci.gate.falls import STEP, confirm_fall, confirm_improvement, with_recorded_fall
from invary_ci.gate.rates import pooled, rates_of, screenings
from invary_ci.gate.repeats import (
    as_recorded,
    confirm_on_same_replies,
    confirm_other_value,
    is_worse_than_recorded,
    without_flakiness,
)
from invary_ci.gate.sequential import is_low
from invary_ci.results.result import Change, Status

# "Fixed" blocks nothing, so it takes no share of the false-alarm rate.
_LABEL_LEVEL = 0.05


def decide(evidence: Evidence, policy: Policy) -> Decision:
    decision = _decide_by_checks(evidence, policy)
    if not decision.is_final or decision.change == "regressed":
        return decision
    if decision.status == "fail" and not decision.is_compared:
        return decision
    decision = with_behaviour(decision, evidence, policy)
    may_regress = decision.need and any(each.trait == "requests" for each in decision.shifts)
    is_open = may_regress or decision.repeat or decision.status == "inconclusive"
    if is_open or decision.change == "regressed":
        return decision
    has_changed, repeat = confirm_other_value(evidence)
    if not has_changed:
        return decision
    # It is the code's doing, so no new sample could tell more.
    decision = replace(decision, need=0, shifts=tuple(s for s in decision.shifts if s.fails))
    return replace(decision, change="changed", repeat=repeat, on_same_replies=True)


def _decide_by_checks(evidence: Evidence, policy: Policy) -> Decision:
    own = [sample for sample in evidence.samples if sample.origin.source != "former"]
    kept = pooled(own)
    if any(sample.did_harm for sample in own):  # a witness stands, whichever run saw it
        kept = own
    entry, status = comparable_entry(evidence), _status(kept, evidence)
    if entry is None:
        is_new = evidence.has_baseline and (evidence.entry is None or status != "inconclusive")
        change: Change | None = "new" if is_new else None
        if evidence.entry and not evidence.entry.harms and any(s.subjects for s in own):
            change = "regressed"  # a first breach is one under any conditions
        decision = Decision(status=status, change=change, pooled=kept)
        is_worse, repeat = (
            _is_worse_than_recorded(own, evidence, policy) if status == "pass" else (False, ())
        )
        return _worse_on_same_replies(decision, repeat) if is_worse else decision
    decision = Decision(status=status, change=None, pooled=kept, is_compared=True)
    if own:
        decision = _compare(decision, own, entry, evidence, policy)
    if any(sample.number >= evidence.accepted for sample in own) and not decision.on_same_replies:
        revise = evidence.past.revise if evidence.past else with_recorded_fall
        decision = revise(decision, entry, evidence, policy)
    if decision.change == "regressed":
        answer = commonest_answer([sample.answer for sample in kept])[0]
        changed = None not in (answer, entry.answer) and answer != entry.answer
        need = decision.need if decision.fall else 0  # a named fall may yet show a recovery
        return replace(
            decision, status="fail", need=need, is_undecided=False, answer_changed=changed
        )
    if own and evidence.past and evidence.past.fall:
        decision = replace(decision, recovered=True)
    if status == "inconclusive":
        return replace(decision, change=None)
    if policy.confirms_changes and not decision.need:
        return confirm_improvement(decision, entry, evidence, policy)
    return decision


def comparable_entry(evidence: Evidence) -> Entry | None:
    """A known failure excuses only its own input."""
    entry = evidence.entry
    if entry is None or entry.conditions != evidence.conditions:
        return None
    return entry if entry.status == "pass" or entry.may_be_of(evidence.input) else None


def is_doubtful(evidence: Evidence) -> bool:
    """Whether its newest screening needs a share of the false-alarm rate.

    How far it fell is not asked, since choosing by that would bias the test against the baseline.
    """
    entry = comparable_entry(evidence)
    newest = max((sample.origin.run for sample in evidence.samples), default=0)
    screened = [
        s for s in evidence.samples if (s.origin.run, s.origin.source) == (newest, "screen")
    ]
    return entry is not None and any(
        not rate.among(screened).meets(evidence.pass_rate) for rate in rates_of(entry, screened)
    )


def _status(samples: Sequence[Outcome], evidence: Evidence) -> Status:
    at_best = counts_of(samples).plus(passes=evidence.unjudged)
    if not at_best.meets(evidence.pass_rate) or any(sample.did_harm for sample in samples):
        return "fail"
    return "inconclusive" if evidence.unjudged or not samples else "pass"


def _compare(
    decision: Decision, own: Sequence[Outcome], entry: Entry, evidence: Evidence, policy: Policy
) -> Decision:
    accepted = [sample for sample in own if sample.number < evidence.accepted]
    later = [sample for sample in own if sample.number >= evidence.accepted]
    is_exactly_worse = partial(_is_exactly_worse, entry=entry, evidence=evidence)
    is_worse, repeat = confirm_on_same_replies(
        accepted, entry.recorded, is_exactly_worse, evidence, policy
    )
    if not is_worse:
        is_worse, repeat = _is_worse_than_recorded(later, evidence, policy)
    if is_worse:
        stopped = _stopped_calling(accepted, entry, evidence)
        return replace(_worse_on_same_replies(decision, repeat), stopped_calling=stopped)
    if _did_new_harm(own, entry):
        return replace(decision, change="regressed")
    later = without_flakiness(later)
    decision = replace(decision, change=_label(decision, entry, evidence, is_exact=not later))
    if not later:
        return decision
    former = [sample for sample in evidence.samples if sample.origin.source == "former"]
    # An older screening's regression stands until newer samples show a recovery.
    for screening in screenings(pooled(later), former):
        tested = confirm_fall(decision, screening, entry, evidence, policy)
        if tested.change == "regressed":
            return tested
    # A few passes on top must not end the doubt that an older screening left.
    counts = counts_of(pooled(later))
    if tested.need or counts.meets(evidence.pass_rate) or not is_low(counts, entry.counts):
        return tested
    room = max(0, policy.max_samples - counts.samples)
    return replace(tested, need=min(STEP, room), is_undecided=not room)


def _did_new_harm(samples: Sequence[Outcome], entry: Entry) -> bool:
    is_new_check = any(check not in entry.failed for sample in samples for check in sample.harms)
    return is_new_check or not all(has_only_known_harms(each.subjects, entry) for each in samples)


def _is_worse_than_recorded(
    samples: Sequence[Outcome], evidence: Evidence, policy: Policy
) -> tuple[bool, tuple[int, ...]]:
    """And the samples to run again first, where the user's code may only be flaky."""
    if not any(sample.newly_failed for sample in samples):
        return False, ()
    known = [sample for sample in samples if sample.newly_failed is not None]
    before = batch_of(list(map(as_recorded, known)), "pass", "", 0)
    is_worse = partial(is_worse_than_recorded, pass_rate=evidence.pass_rate)
    return confirm_on_same_replies(known, before, is_worse, evidence, policy)


def _worse_on_same_replies(decision: Decision, repeat: tuple[int, ...]) -> Decision:
    return replace(decision, status="fail", change="regressed", repeat=repeat, on_same_replies=True)


def has_only_known_harms(subjects: Iterable[tuple[str, str]], entry: Entry) -> bool:
    listed = ((subject, entry.harms.get(check, ())) for check, subject in subjects)
    return all(s in own or s.partition(EXTENT)[0] + EXTENT + UNKNOWN in own for s, own in listed)


def _is_exactly_worse(accepted: Sequence[Outcome], entry: Entry, evidence: Evidence) -> bool:
    """The replies are the same, so any difference comes from the checks or from the user's code."""
    recorded = entry.recorded
    samples = accepted if any(sample.did_harm for sample in accepted) else pooled(accepted)
    if _stopped_calling(samples, entry, evidence):
        return True
    if is_worse_than_recorded(samples, evidence.pass_rate):
        return True
    if _status(samples, replace(evidence, unjudged=0)) == "pass":
        return False
    rates = (rate for rate in rates_of(recorded, samples) if rate.of != "calls")
    return recorded.status == "pass" or any(r.among(samples).is_below(r.before) for r in rates)


def _stopped_calling(samples: Sequence[Outcome], entry: Entry, evidence: Evidence) -> bool:
    calls = (rate for rate in rates_of(entry.recorded, samples) if rate.of == "calls")
    return any(rate.fell_in(samples, evidence.pass_rate) for rate in calls)


def _label(decision: Decision, entry: Entry, evidence: Evidence, is_exact: bool) -> Change:
    """For a result that has not regressed."""
    samples = decision.pooled
    if decision.status == "fail":
        rates = (rate for rate in rates_of(entry, samples) if rate.of != "calls")
        fell = any(rate.among(samples).is_below(rate.before) for rate in rates)
        return "suspect" if fell and not (is_exact and entry.status == "fail") else "known"
    if is_exact:
        return "fixed" if entry.recorded.status == "fail" else "unchanged"
    is_sure = not entry.passed or fisher_below(entry.counts, counts_of(samples)) <= _LABEL_LEVEL
    return "fixed" if entry.status == "fail" and is_sure else "unchanged"
