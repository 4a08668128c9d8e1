"""Telling one member of a group from the rest: silent breakers, and canary flips."""

from collections.abc import Iterator, Mapping

from invary_ci.base.stats import Counts, fisher_below


def naming_level(false_alarm_rate: float, members: int) -> float:
    """By the group alone, so that a member is named alike in every selection."""
    return false_alarm_rate / members


def stands_out(own: Counts, others: Counts, threshold: float) -> bool:
    """Never passing beside always passing shows no noise at all; anything less takes a test."""
    if not own.passed and not others.failed:
        return True
    return own.is_below(others) and fisher_below(own, others) <= threshold


def silent_breakers(
    by_provider: Mapping[str, Counts], pass_rate: float, threshold: float
) -> Iterator[str]:
    """The counts are of one check, on one variant of one case, for each provider that answered."""
    passing = [counts for counts in by_provider.values() if counts.meets(pass_rate)]
    if len(passing) * 2 <= len(by_provider):
        return
    majority = Counts(sum(c.passed for c in passing), sum(c.samples for c in passing))
    for provider, counts in by_provider.items():
        if not counts.meets(pass_rate) and stands_out(counts, majority, threshold):
            yield provider
