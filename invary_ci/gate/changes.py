"""An improvement, or another answer. A refresh rewrites files for these, so it must be sure."""

from msgspec.structs import replace

from invary_ci.base.stats import Counts
from invary_ci.gate.baseline import Entry
from invary_ci.gate.evidence import Decision, Evidence, Policy, commonest_answer, counts_of
from invary_ci.gate.sequential import FallTest, next_step
from invary_ci.gate.shares import equal_level


def confirm_changes(
    decision: Decision, entry: Entry, evidence: Evidence, policy: Policy
) -> Decision:
    samples = decision.pooled
    is_exact = all(sample.number < evidence.accepted for sample in samples)
    improved, needs = is_exact and decision.change == "fixed", []
    if entry.status == "fail" and not is_exact:
        improved, more = _has_fallen(entry.counts.mirrored(), counts_of(samples).mirrored(), policy)
        # An entry that is replaced must not rest on fewer samples than it did.
        needs.append(max(0, entry.samples - len(samples)) if improved else more)
    recorded, changed = entry.recorded, False
    if recorded.answer is not None and not is_exact:
        same = Counts(sum(sample.answer == recorded.answer for sample in samples), len(samples))
        is_rarer, more = _has_fallen(Counts(recorded.answered, recorded.samples), same, policy)
        commonest = commonest_answer([sample.answer for sample in samples])[1]
        changed = is_rarer and commonest > same.passed
        needs.append(more)
    change = "unchanged" if decision.change == "fixed" and not improved else decision.change
    need = min(filter(None, needs), default=0)
    return replace(decision, change=change, improved=improved, answer_changed=changed, need=need)


def _has_fallen(before: Counts, now: Counts, policy: Policy) -> tuple[bool, int]:
    """And the samples that it needs. Every result has its share, so none is set aside."""
    test = FallTest(before=before, level=equal_level(policy), max_samples=policy.max_samples)
    state, more = next_step(test, now, Counts(0, 0))
    return state == "fell", more
