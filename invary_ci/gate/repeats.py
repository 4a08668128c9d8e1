"""Another outcome on the very same replies: is the user's code broken, or only flaky?

Running a sample again costs no model call, so a replay can ask for as many as it needs.
"""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from invary_ci.checks.check import is_about_code
from invary_ci.gate.baseline import Batch
from invary_ci.gate.evidence import Evidence, Outcome, Policy, counts_of
from invary_ci.gate.rates import Screening
from invary_ci.gate.sequential import COLLAPSE_SAMPLES
from invary_ci.gate.shares import equal_level
from invary_ci.results.result import grouped

IsWorse = Callable[[Sequence[Outcome]], bool]


def is_worse_than_recorded(samples: Sequence[Outcome], pass_rate: float) -> bool:
    """`pass_rate` leaves room for a stricter check, but none for code that has stopped working."""
    new = {check for each in samples for check in each.failed & (each.newly_failed or set())}
    return any(map(is_about_code, new)) or (bool(new) and not counts_of(samples).meets(pass_rate))


def as_recorded(sample: Outcome) -> Outcome:
    return replace(sample, failed=sample.failed - (sample.newly_failed or set()))


def without_flakiness(samples: Sequence[Outcome]) -> list[Outcome]:
    """Once reruns have shown that the code is only flaky, which says nothing of the model."""
    return [as_recorded(sample) if sample.may_vary else sample for sample in samples]


def confirm_other_value(evidence: Evidence) -> tuple[bool, tuple[int, ...]]:
    """Whether the code returns another value, and the samples to run again before asking anew."""
    for number in (sample.number for sample in evidence.samples if sample.has_other_value):
        tries = 1 + sum(each.number == number for each in evidence.repeats)
        return True, (number,) * min(tries, COLLAPSE_SAMPLES - tries)
    return False, ()


def confirm_on_same_replies(
    accepted: Sequence[Outcome],
    before: Batch,
    is_worse: IsWorse,
    evidence: Evidence,
    policy: Policy,
) -> tuple[bool, tuple[int, ...]]:
    """Whether the samples count as worse, and the numbers of those to run again before asking anew.

    They do if their rate has surely fallen, or if the failures that never go away are too many.
    """
    if not accepted or not is_worse(accepted):
        return False, ()
    if not any(sample.may_vary for sample in accepted):
        return True, ()
    repeats = grouped(evidence.repeats, lambda sample: sample.number)
    tries = [[sample, *repeats.get(sample.number, ())] for sample in accepted]
    if is_worse([_lasting(own, COLLAPSE_SAMPLES) for own in tries]):
        return True, ()
    # Only whole rounds count toward the rate, since the other repeats were chosen for failing.
    rounds = [sample for own in tries for sample in own[1 : min(map(len, tries))]]
    screening, replayed = Screening(accepted, rounds, ()), replace(evidence, is_sampling=False)
    doubts, level = screening.doubts(before, evidence.pass_rate), equal_level(policy)
    steps = [screening.step(rate, level / len(doubts), replayed, policy) for rate in doubts]
    # No model is left to explain a rate that stays low on the same replies.
    is_many = len(accepted) + len(rounds) >= COLLAPSE_SAMPLES
    if any(state == "fell" or (state == "undecided" and is_many) for state, _ in steps):
        return True, ()
    if need := min((more for _, more in steps if more), default=0):
        return True, tuple(sample.number for sample in accepted) * -(-need // len(accepted))
    if not is_worse([_lasting(own, 1) for own in tries]):
        return False, ()
    own = next(own for own in tries if _lasting(own, 1) != _lasting(own, COLLAPSE_SAMPLES))
    return True, (own[0].number,) * min(len(own), COLLAPSE_SAMPLES - len(own))


def _lasting(tries: Sequence[Outcome], fewest: int) -> Outcome:
    """The first try, without the failures of the code that so many tries have not all shown."""
    first = tries[0]
    if not first.may_vary:
        return first
    if len(tries) < fewest:
        old = as_recorded(first).failed
        return replace(first, failed=frozenset(c for c in old if not is_about_code(c)))
    return replace(first, failed=first.failed.intersection(*(each.failed for each in tries)))
