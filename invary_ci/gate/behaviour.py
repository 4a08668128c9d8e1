"""One result's traits against those that were accepted. See docs/contributing/method.md."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median_low

from msgspec.structs import replace

from invary_ci.checks.check import check_named
from invary_ci.common.stats import Counts, fisher_below
from invary_ci.gate.evidence import Decision, Evidence, Outcome, Policy, Reference
from invary_ci.gate.falls import LEAST_IN_A_RUN, RECOVERED, STEP, odds_of_recovery, smoothed
from invary_ci.gate.rates import pooled, screenings
from invary_ci.gate.sequential import COLLAPSE_SAMPLES, NO_SAMPLES, FallTest, State, next_step
from invary_ci.gate.traits import (
    WRITES,
    Habit,
    Reading,
    SameValue,
    habit_broken_by,
    habits_of,
    is_write,
    summary,
    varied_values,
)
from invary_ci.results.behaviour import (
    FAILURE,
    GUESS,
    Compared,
    Shift,
    Traits,
    in_order_of_cause,
    say_the_same,
    trait_of,
)

_GIVEN_UP = 0.5  # a habit that this share of the samples keeps is not in doubt
_WHEN_GONE = 0.05  # the share that keeps a habit which is gone, for the test of a recovery
# A change in `requests` is decided once so many samples have really written to a host.
_MOST_WRITING, _LEVEL_THEN = 6, 0.002
_UNLIKE_THE_NIGHTS = 1e-5  # the chance of so many broken samples, at the rate of earlier nights
_SAMPLES_OF_A_SUITE = 200  # by which a shift that stands across it is judged


def traits_of(samples: Sequence[Outcome]) -> Traits:
    """Of those that pass, or where most fail in one way, of those."""
    ways = Counter(sample.failed for sample in samples)
    failed = max(ways, key=lambda each: (ways[each], not each), default=frozenset())
    return summary(_readings(samples, sorted(failed)), failed)


def _readings(samples: Sequence[Outcome], failed: Sequence[str]) -> list[Reading]:
    way = frozenset(failed)
    return [each.reading for each in samples if each.reading and each.failed == way]


def with_behaviour(decision: Decision, evidence: Evidence, policy: Policy) -> Decision:
    """For a result that its checks let through."""
    if not (reference := evidence.reference):
        return decision
    own = [sample for sample in evidence.samples if sample.origin.source != "former"]
    decision = _against(reference, decision, own, evidence, policy)
    shifts = decision.shifts
    if evidence.base and decision.is_final and not any(each.is_regression for each in shifts):
        # Only a regression needs a reviewer, so only `requests` is held to the base's.
        of_requests = replace(evidence.held, traits=evidence.held.traits & {"requests"})
        asked = replace(evidence, held=of_requests, shifts=())
        found = _against(evidence.base, replace(decision, shifts=()), own, asked, policy)
        decision = replace(decision, repeat=found.repeat)
        sure = (s for s in found.shifts if s.fails or (s.samples and len({*s.samples}) == 1))
        shifts = (*(replace(each, fails=True, accepted=True) for each in sure), *shifts)
    if any(each.fails for each in shifts):
        is_regression = any(each.is_regression for each in shifts)
        decision = replace(decision, change="regressed" if is_regression else "changed")
    need = decision.need * (decision.status != "inconclusive")
    return replace(decision, shifts=shifts, need=need)


def _against(
    reference: Reference,
    decision: Decision,
    own: Sequence[Outcome],
    evidence: Evidence,
    policy: Policy,
) -> Decision:
    if reference.recorded:
        same = [sample for sample in own if sample.number < reference.accepted]
        shifts, repeat = _on_same_replies(reference.recorded, pooled(same), evidence)
        if shifts:
            return replace(decision, shifts=shifts, repeat=repeat)
    before = reference.traits
    if not (later := [sample for sample in own if sample.number >= reference.accepted]):
        return decision
    # The newest samples are tested alone too, since the model may have changed between two runs.
    newest = screenings(later, ())[-1].samples
    views = [later] if len(newest) == len(later) else [newest, later]
    level = policy.false_alarm_rate * evidence.trait_share / len(views)
    found = [_tested(decision, before, view, level, evidence, policy) for view in views]
    decision = max(found, key=lambda each: (any(s.fails for s in each.shifts), each.need))
    unseen = [sample for sample in later if sample.origin.run >= evidence.fall_from] or later
    decision = _with_standing(decision, before, unseen, evidence, policy)
    return _with_suites_part(decision, before, later, unseen, evidence, policy)


def _with_suites_part(
    decision: Decision,
    before: Traits,
    later: Sequence[Outcome],
    unseen: Sequence[Outcome],
    evidence: Evidence,
    policy: Policy,
) -> Decision:
    """A shift that stands is judged on more than a screening, which may be lucky."""
    standing = tuple(s for s in evidence.shifts if s.cases and evidence.held.covers(s.key))
    samples = unseen if standing else [s for s in later if s.origin.source == "screen"]
    readings = _readings(samples, before.failed)
    now = replace(summary(readings), varied=varied_values(readings))
    if not (before.samples and now.samples):
        return decision
    compared = Compared.of(before, now, evidence.held, evidence.suite_share)
    compared = replace(compared, day=evidence.day, standing=standing)
    wanted = max(
        (_SAMPLES_OF_A_SUITE // max(s.cases[1], 1) for s in standing if s.cases), default=0
    )
    lacking = min(wanted, LEAST_IN_A_RUN, policy.max_samples) - len(samples)
    can_take = evidence.is_sampling and WRITES not in now.counts
    return replace(decision, compared=compared, need=max(decision.need, lacking * can_take))


def _tested(
    decision: Decision,
    before: Traits,
    samples: Sequence[Outcome],
    level: float,
    evidence: Evidence,
    policy: Policy,
) -> Decision:
    """With what has shifted or is in doubt, and the samples that would tell."""
    readings = _readings(samples, before.failed)
    habits = [h for h in habits_of(before, summary(readings)) if evidence.held.covers(h.key)]
    # Code that stops asking after the usual replies has had no other cause to differ either.
    says_the_same = bool(before.said) and all(
        each.said and before.said.startswith(each.said) for each in readings
    )
    doubts: list[tuple[Habit, State, int]] = []
    strays, rate = dict[str, int](), min(_GIVEN_UP, evidence.pass_rate)
    for habit in habits:
        now = habit.among(readings)
        if now.passed and now.failed:
            strays[habit.key] = now.failed
        if not now.meets(rate):
            most = policy.max_samples - (len(samples) - now.samples)
            test = FallTest(
                before=habit.before,
                level=level / len(habits),
                max_samples=most if now.passed else min(most, COLLAPSE_SAMPLES),
                pass_rate=rate,
            )
            doubts.append((habit, *_next_step(habit, test, readings, says_the_same, evidence)))
    fallen = {trait_of(habit.key) for habit, state, _ in doubts if state == "fell"}
    shifts, needs = [], []
    for habit, state, more in (each for each in doubts if each[1] != "noise"):
        # Once one has fallen, to name the others raises no further alarm, unless as a regression.
        is_request = trait_of(habit.key) == "requests"
        is_settled = bool(fallen) and (not is_request or "requests" in fallen)
        if state == "fell" or (is_settled and not habit.among(readings).passed):
            shift = replace(habit.shift(readings), since=evidence.day)
            shifts.append(
                replace(shift, samples_before=None) if says_the_same and is_request else shift
            )
        elif not is_settled:
            shifts.append(habit.shift(readings, fails=False))
            needs += [more] if more or (is_request and _writing(readings)) else []
    return replace(decision, shifts=tuple(shifts), need=min(needs, default=0), strays=strays)


def _next_step(
    habit: Habit,
    test: FallTest,
    readings: Sequence[Reading],
    says_the_same: bool,
    evidence: Evidence,
) -> tuple[State, int]:
    now = habit.among(readings)
    state, more = next_step(test, now, NO_SAMPLES)
    if test.is_significant(now, NO_SAMPLES):
        return state, more
    if trait_of(habit.key) == "requests" and state != "noise":
        is_gone = not (now.passed or habit.before.failed)
        # A model with tools chooses anew what to look up.
        is_codes = not any(trait_of(key) == "calls" for each in readings for key in each.counts)
        writing = _writing(readings)
        if is_gone and says_the_same:
            state, more = "fell", 0
        elif writing >= _MOST_WRITING and state != "fell":
            is_plain = is_gone and (is_write(habit.key) or is_codes)
            is_sure = is_plain or fisher_below(now, habit.before) <= _LEVEL_THEN
            state, more = "fell" if is_sure else "undecided", 0
        elif writing:
            more = min(more, _MOST_WRITING - writing)
    # These rules go by no level, and a lucky baseline would meet them on some night of the year.
    stray_rate = evidence.past.stray_rate(habit.key) if evidence.past else 0
    is_usual = stray_rate**now.failed > _UNLIKE_THE_NIGHTS
    return ("undecided", 0) if state == "fell" and is_usual else (state, more)


def _writing(readings: Sequence[Reading]) -> int:
    return sum(WRITES in each.counts for each in readings)


def _with_standing(
    decision: Decision,
    before: Traits,
    samples: Sequence[Outcome],
    evidence: Evidence,
    policy: Policy,
) -> Decision:
    """Or else recording again and again would pass at last, on a lucky screening."""
    if not (earlier := [each for each in evidence.shifts if not each.cases]):
        return decision
    readings, room = _readings(samples, before.failed), policy.max_samples - len(samples)
    shifts, ended, need = {each.key: each for each in decision.shifts}, set(), 0
    for old in earlier:
        if (new := shifts.get(old.key)) and new.fails:
            shifts[old.key] = replace(new, since=old.since)
            continue
        # What the code did on the same replies, it would have done again.
        is_held = old.samples_before and evidence.held.covers(old.key)
        if not (is_held and (habit := habit_broken_by(old, before))):
            ended.add(old.key)
            continue
        now, usual = habit.among(readings), min(smoothed(habit.before), (1 + _GIVEN_UP) / 2)
        odds = odds_of_recovery(usual, _WHEN_GONE, now)
        if odds >= RECOVERED or (room <= 0 and now.samples and now.meets(usual)):
            ended.add(old.key)
            continue
        shifts[old.key] = replace(habit.shift(readings), since=old.since) if now.failed else old
        if odds > 0 and not (old.is_regression and now.failed):
            need = max(0, min(STEP, room)) * evidence.is_sampling
    stands = sorted(shifts.values(), key=lambda each: in_order_of_cause(each.key))
    need = need or decision.need * (not any(each.is_regression for each in stands))
    return replace(decision, shifts=tuple(stands), need=need, ended=frozenset(ended))


def standing_after(decision: Decision, evidence: Evidence) -> tuple[Shift, ...]:
    """Of its own shifts, those for the next run. One that this run could not judge stays."""
    earlier = (s for s in evidence.shifts if not (s.cases or s.key in decision.ended))
    return tuple({s.key: s for s in (*earlier, *decision.shifts) if s.since}.values())


def _on_same_replies(
    before: Traits, samples: Sequence[Outcome], evidence: Evidence
) -> tuple[tuple[Shift, ...], tuple[int, ...]]:
    """And the samples to run again first, since a race or a clock may vary what code does.

    What it returns is held by its cassette, which knows what varies in that.
    """
    readings = _readings(samples, before.failed)
    if not readings or len(readings) != before.samples:
        return (), ()
    shifts = {s for s in _differences(before, readings) if evidence.held.covers(s.key)}
    numbers = tuple(dict.fromkeys(sample.number for sample in samples))
    again = [each for each in evidence.repeats if each.number in numbers]
    rounds = [again[at : at + len(samples)] for at in range(0, len(again), len(samples))]
    for each in rounds if shifts else ():
        if len(own := _readings(each, before.failed)) == before.samples:
            shifts &= set(_differences(before, own))
    is_sure = any(s.trait == FAILURE for s in shifts) and not any(s.may_vary for s in samples)
    left = 0 if evidence.has_new_calls or is_sure else -(-COLLAPSE_SAMPLES // len(samples)) - 1
    repeat = numbers * min(left - len(rounds), 1 + len(rounds)) if shifts else ()
    return tuple(sorted(shifts, key=lambda each: in_order_of_cause(each.key))), repeat


def _is_steady(read: str, samples: int, readings: Sequence[Reading]) -> bool:
    """Whether each of the samples that made it did so in its second run too."""
    return 0 < samples <= sum(read in each.steady_reads for each in readings)


def _differences(before: Traits, readings: Sequence[Reading]) -> Iterator[Shift]:
    now, every = summary(readings), Counts(before.samples, before.samples)
    for key in before.counts.keys() | now.counts.keys():
        old, new = before.times(key), now.times(key)
        if trait_of(key) == "calls" or is_write(key):
            moved = [pair for pair in zip(old, new, strict=True) if pair[0] != pair[1]]
        elif trait_of(key) == GUESS:  # of a reply that is the same, only a release guesses anew
            is_agents = check_named(key.partition(" ")[2]).family == "episode"
            moved = [pair for pair in zip(old, new, strict=True) if is_agents and pair[0] < pair[1]]
        elif trait_of(key) == FAILURE:
            is_held, known = before.holds_failure(key), before.family(key)
            old = max([old, *(before.times(each) for each in known if say_the_same(key, each))])
            moved = [pair for pair in zip(old, new, strict=True) if is_held and pair[0] < pair[1]]
        elif key == "requests model" or _is_steady(key, sum(map(bool, old)), readings):
            moved = [pair for pair in zip(old, new, strict=True) if pair[1] < pair[0]]
        else:  # a read that only some samples made may be one that a cache spares now and then
            moved = [(old[0], n) for n in new if n < old[0] and trait_of(key) == "requests"]
        if moved:
            was, usual = median_low(moved)
            yield Shift(key=key, before=was, now=usual, fails=True, samples=(len(moved), len(new)))
    for key, value in before.values.items():
        if (
            trait_of(key) == "calls"
            and (habit := SameValue(key, every, value)).among(readings).failed
        ):
            yield replace(habit.shift(readings), samples_before=None)
