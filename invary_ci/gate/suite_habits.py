"""Habits across a suite: each case breaks one too seldom to be named, and together they are."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.common.stats import Counts, fisher_below
from invary_ci.gate.sequential import NO_SAMPLES
from invary_ci.gate.traits import Reading, SameValue, habits_of, is_type
from invary_ci.gate.wording import is_free_words
from invary_ci.results.behaviour import ALIKE, Compared, Shift, Traits, in_order_of_cause, trait_of

ADDED_UP = ("calls", "answer")
_FEWEST_CASES, _LEAST_RISE = 3, 0.1
_STILL_SHOWS = 0.05
# One case is named alone on so many samples, if so few of its suite's cases ever varied.
_MANY_SAMPLES, _LARGE_MINORITY, _UNSTEADY_CASES = 30, 0.25, 0.1
_FEWEST_ALIKE = 6  # samples

Cases = Mapping[str, Sequence[Compared]]  # each one's variants


class _Part(Struct, frozen=True):
    """A result's samples at one key. Those that pass did the usual thing."""

    case: str
    before: Counts
    now: Counts
    shift: Shift | None


def broken_habits(compared: Compared) -> list[Shift]:
    """Those that any of its samples broke, by chance or not."""
    before, now, found = compared.before, compared.now, []
    for habit in habits_of(before, now):
        if trait_of(habit.key) in ADDED_UP and trait_of(habit.key) in compared.held:
            if isinstance(habit, SameValue):
                readings = _values_in(now, habit.key, str(habit.was))
            else:
                readings = [Reading({habit.key: times}) for times in now.times(habit.key)]
            if habit.among(readings).failed:
                found.append(habit.shift(readings, fails=False))
    return found


def _values_in(traits: Traits, key: str, was: str) -> list[Reading]:
    """A summary has no more than the type of a long text, which may be a rewording."""
    if is_type(was):
        return []
    steady = traits.values.get(key)
    own = traits.varied.get(key) or (
        {steady: traits.samples} if steady and not is_type(steady) else {}
    )
    told = (each for each in Counter(own).elements() if not (is_type(each) and is_free_words(was)))
    return [Reading(values={key: (each,)}) for each in told]


def _parts(cases: Cases) -> dict[str, list[_Part]]:
    """A habit was chosen because its samples agreed, and so it looks steadier than it is. The
    cases that varied too much to have it are therefore counted in, with all their strays.
    """
    found: dict[str, list[_Part]] = {}
    for case, compared in ((case, each) for case, own in cases.items() for each in own):
        before, now, broken = compared.before, compared.now, broken_habits(compared)
        for key in {*before.values, *before.varied, *before.counts, *now.counts}:
            if trait_of(key) in ADDED_UP and trait_of(key) in compared.held:
                own = [each for each in broken if each.key == key]
                kept = now.samples - sum(each.samples[0] for each in own if each.samples)
                usual = max(before.varied.get(key, {}).values(), default=0)
                usual = usual or max(Counter(before.times(key)).values())
                sides = Counts(usual, before.samples), Counts(kept, now.samples)
                found.setdefault(key, []).append(_Part(case, *sides, own[0] if own else None))
    return found


def habits_broken_across(cases: Cases, level: float, level_alone: float) -> Iterator[Shift]:
    parts = _parts(cases)
    tests = sum(len({p.case for p in own}) >= _FEWEST_CASES for own in parts.values())
    for key in sorted(parts, key=in_order_of_cause):
        # A habit that no sample keeps has its result's own test.
        own = [part for part in parts[key] if part.now.passed]
        is_broad = len({part.case for part in own if part.shift}) >= _FEWEST_CASES
        if is_broad and _has_fallen(own, _LEAST_RISE, level / tests):
            yield _described(parts[key])
        elif alone := [part for part in own if _is_sure_alone(part, level_alone)]:
            alike = (p for k in parts if trait_of(k) == trait_of(key) for p in parts[k])
            if len({p.case for p in alike if p.before.failed}) <= _UNSTEADY_CASES * len(cases):
                yield _described(alone)


def has_one_new_reply(compared: Compared) -> bool:
    old, new = compared.before.prose, compared.now.prose
    return bool(old and new and old.digest != new.digest and new.samples == compared.now.samples)


def one_reply_for_all(cases: Cases) -> Iterator[Shift]:
    """Where the cases had different ones, as when a gateway answers in the model's place."""
    held = [(case, each) for case, own in cases.items() for each in own if "answer" in each.held]
    spoken = {case: each.before.prose.digest for case, each in held if each.before.prose}
    own = [each.now for case, each in held if case in spoken]
    replies = {
        each.prose.digest if each.prose and each.prose.samples == each.samples else None
        for each in own
    }
    if len(replies) == 1 and None not in replies and sum(e.samples for e in own) >= _FEWEST_ALIKE:
        others = set(spoken.values()) - replies
        if len(others) >= max(_FEWEST_CASES, len(spoken) / 2):
            every = len(spoken), len(spoken)
            yield Shift(key=ALIKE, before=len({*spoken.values()}), now=1, fails=True, cases=every)


def still_broken(old: Shift, cases: Cases) -> Shift | None:
    parts = _parts(cases).get(old.key, [])
    if old.cases and old.cases[1] < _FEWEST_CASES:
        parts = [part for part in parts if part.shift]
    if not _has_fallen(parts, _LEAST_RISE / 2, _STILL_SHOWS):
        return None
    return replace(_described(parts), since=old.since)


def _is_sure_alone(part: _Part, level: float) -> bool:
    is_large = part.now.samples >= _MANY_SAMPLES and part.now.meets(0.5)
    return is_large and _has_fallen([part], _LARGE_MINORITY, level)


def _has_fallen(parts: Sequence[_Part], least: float, level: float) -> bool:
    """A case's variants are alike, so they count as one."""
    before, now = _totals(parts)
    if not now.failed or now.failed / now.samples - before.failed / before.samples < least:
        return False
    each = len(parts) / len({part.case for part in parts})
    before, now = (Counts(*(round(n / each) for n in (c.passed, c.samples))) for c in (before, now))
    # The same test as of the samples that keep it, in far fewer terms.
    return fisher_below(before.mirrored(), now.mirrored()) <= level


def _totals(parts: Sequence[_Part]) -> tuple[Counts, Counts]:
    return sum((p.before for p in parts), NO_SAMPLES), sum((p.now for p in parts), NO_SAMPLES)


def _described(parts: Sequence[_Part]) -> Shift:
    """With the values of the first case that shows it."""
    before, now = _totals(parts)
    return replace(
        next(part.shift for part in parts if part.shift),
        fails=True,
        samples=(now.failed, now.samples),
        samples_before=(before.failed, before.samples),
        cases=(len({p.case for p in parts if p.shift}), len({p.case for p in parts})),
    )
