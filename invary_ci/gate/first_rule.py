"""The stopping rule of format 1, for recordings that were made under it.

They lack the fresh samples that today's rule asks for. This rule tests all of a result's samples,
at one level for all the project's results. A refresh confirms improvements with it too.
"""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

from invary_ci.base.stats import Counts, fisher_below
from invary_ci.gate.baseline import Entry
from invary_ci.gate.evidence import Evidence, Policy, Sample, counts_of
from invary_ci.gate.shares import FOR_RESULTS
from invary_ci.results.result import Change

State = Literal["confirmed", "open", "unconfirmable", "none"]


def level_of(policy: Policy) -> float:
    return policy.false_alarm_rate * FOR_RESULTS / max(policy.sampled_results, 1)


def compare(
    entry: Entry, samples: Sequence[Sample], evidence: Evidence, policy: Policy
) -> tuple[Change, int]:
    """For samples that do not pass. Also gives the number of samples that it needs."""
    now, level = counts_of(samples), level_of(policy)
    failed = Counter(check for sample in samples for check in sample.failed)
    known = entry.failed if entry.failed or not entry.counts.failed else failed
    novel = max((count for check, count in failed.items() if check not in known), default=0)
    if evidence.is_episode:
        if entry.status == "pass" or novel:
            return "regressed", 0
        if not now.is_below(entry.counts):
            return "known", 0
        collapsed = not now.passed and entry.counts.meets(0.5)
        return "regressed" if collapsed or fisher_below(
            now, entry.counts
        ) <= level else "suspect", 0
    if now.samples == 1:
        return "regressed" if not entry.counts.failed or novel else "known", 0
    pairs = [(entry.counts, now)] if entry.passed else []
    if entry.counts.failed:
        pairs.append(
            (Counts(entry.samples, entry.samples), Counts(now.samples - novel, now.samples))
        )
    drops = [
        find_drop(old, new, level / len(pairs), policy.max_samples, evidence.pass_rate)
        for old, new in pairs
    ]
    if any(state == "confirmed" for state, _ in drops):
        return "regressed", 0
    if all(state == "none" for state, _ in drops):
        return "known", 0
    return "suspect", min((more for _, more in drops if more), default=0)


@lru_cache(maxsize=65536)
def find_drop(
    before: Counts, now: Counts, level: float, max_samples: int, enough: float = 1.0
) -> tuple[State, int]:
    """It ends once the rate is back, or meets `enough`. While open, it asks for more samples."""
    looks: float = max(1, before.samples * max_samples / 400) ** (1 / 3)

    def is_significant(counts: Counts) -> bool:
        return before.samples > 1 and fisher_below(counts, before) <= level / looks

    def state(counts: Counts) -> State:
        if not counts.is_below(before) or counts.meets(enough):
            return "none"
        if is_significant(counts):
            return "confirmed"
        at_worst = counts.plus(failures=max(0, max_samples - counts.samples))
        return "open" if is_significant(at_worst) else "unconfirmable"

    if (found := state(now)) != "open":
        return found, 0
    more = 1
    while state(now.plus(failures=more)) == "open" == state(now.plus(passes=more)):
        more += 1
    return "open", more
