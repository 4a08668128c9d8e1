"""Traits across a suite: a shift that each case shows too faintly, or might show by rewording."""

from collections.abc import Iterable, Iterator, Sequence
from math import erfc, expm1, log, log1p, sqrt
from statistics import fmean

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.gate.baseline import Entry
from invary_ci.gate.shares import FOR_SUITES, for_one_night
from invary_ci.gate.suite_habits import (
    ADDED_UP,
    Cases,
    broken_habits,
    habits_broken_across,
    one_reply_for_all,
    still_broken,
)
from invary_ci.gate.traits import HEDGED, is_for_the_better, is_noticeable, rounded
from invary_ci.results.behaviour import (
    ALIKE,
    GUESS,
    MARKED,
    ONLY_TOLD,
    TRAITS,
    Compared,
    Moments,
    Shift,
    in_order_of_cause,
    trait_of,
)
from invary_ci.results.report import Report
from invary_ci.results.result import Result, ResultKey, grouped

# At temperature 0 a harmless edit draws one new reply and repeats it, so any difference looks
# certain. It must also be large, and be shown by several cases with few against it.
_LEAST_FACTOR, _LEAST_SHARE, _LEAST_OF_STYLE = 1.5, 0.2, 0.25
_LEAST_OF_GUESSES = 0.1  # they are rare, and seldom come with the wording
_STYLE = ("format list", "format headings", "format bold", "format table")  # come with the wording
_AGREEMENT, _AGREEMENT_OF_STYLE = 1.6, 2.0  # three cases that move alike give √3
_TOLD_LEVEL = 0.01  # of what fails nothing
_STILL_SHOWS = 0.1  # of both sides, and so a twentieth for the side that was named
_PLAIN_SHARE = 0.5
# Of `false_alarm_rate`, for one case in a steady suite. Its baseline must have been lucky too.
_FOR_ONE_CASE = 0.4


class _Case(Struct, frozen=True):
    """Its variants are alike, so they count as one."""

    before: float
    now: float
    variance: float  # of the difference, were its samples dealt to the two sides by chance


def with_suite_shifts(results: Sequence[Result], false_alarm_rate: float) -> tuple[Result, ...]:
    """A shift is put down to each result that moved its way."""
    compared = (r for r in results if r.compared and r.change != "regressed")
    marked: dict[ResultKey, Result] = {}
    for own in grouped(compared, _suite_of).values():
        by_case = grouped(own, lambda result: result.case).items()
        cases = {name: [r.compared for r in each if r.compared] for name, each in by_case}
        nights = max(r.trend.nights if r.trend else 0 for r in own)
        for shift in _judged(cases, false_alarm_rate, nights):
            moves = [(r, _move_with(r.compared, shift)) for r in own if r.compared]
            # One that only stands may have no case that would name it anew.
            least = min(_least(shift.key), max(move for _, move in moves))
            for result in (r for r, move in moves if move >= least):
                marked[result.key] = _with_shift(marked.get(result.key, result), shift)
    return tuple(marked.get(result.key, result) for result in results) if marked else tuple(results)


def _judged(cases: Cases, false_alarm_rate: float, nights: int) -> Iterable[Shift]:
    """What would fail a single run, and not one of so many nights, is suspected until the next."""
    every = [each for own in cases.values() for each in own]
    level, day = false_alarm_rate * min(e.share for e in every), max(e.day for e in every)
    levels = level, level / FOR_SUITES * _FOR_ONE_CASE  # both are shared among the suites
    found = {s.key: replace(s, since=day) if s.fails else s for s in shifts_across(cases, *levels)}
    if nights and found:
        nightly = (for_one_night(each, nights) for each in levels)
        sure = {s.key for s in shifts_across(cases, *nightly) if s.fails}
        found = {key: replace(each, fails=key in sure) for key, each in found.items()}
    for key, old in {s.key: s for each in every for s in each.standing}.items():
        new = found.get(key)
        if new and new.since and _has_risen(new) == _has_risen(old):
            found[key] = replace(new, fails=new.fails or old.fails, since=old.since)
        elif old.fails and not (new and new.fails) and (stands := _standing(old, cases)):
            found[key] = stands
    return found.values()


def _standing(old: Shift, cases: Cases) -> Shift | None:
    """Among the results that were not accepted since."""
    key = old.key
    known = {
        name: [each for each in own if any(s.key == key for s in each.standing)]
        for name, own in cases.items()
    }
    if old.trait in ADDED_UP:
        return still_broken(old, known)
    before, now = (abs(float(each)) for each in (old.before, old.now))
    if not (old.cases and (measured := _measured(key, known, only_held=True))):
        return None
    was = (now - before) / max(old.cases[1], 1) if _is_flag(key) else log1p(now) - log1p(before)
    move = fmean(case.now - case.before for case in measured) * (1 if was > 0 else -1)
    if move < max(_least(key) / 2, abs(was) / 4) or _chance(measured) > _STILL_SHOWS:
        return None
    new = _described(key, measured)
    return old if new.before == new.now else replace(new, fails=True, since=old.since)


def standing_across(report: Report) -> dict[tuple[str, str], tuple[Shift, ...]]:
    """By suite and provider, the shifts for the next run. Only the whole of a suite can end one,
    so a part that shows none is left out.
    """
    found = {}
    for name, own in grouped(() if report.shard else report.results, _suite_of).items():
        is_part = "--case" in report.chosen_by or any(r.problem for r in own)
        is_part = is_part or any(r.change == "regressed" for r in own)
        earlier = (s for r in own if is_part and r.compared for s in r.compared.standing)
        shifts = {
            s.key: s for s in (*earlier, *(s for r in own for s in r.shifts)) if s.cases and s.since
        }
        if shifts or not is_part:
            found[name] = tuple(shifts.values())
    return found


def _suite_of(result: Result) -> tuple[str, str]:
    return result.suite, result.provider


def shifts_across(cases: Cases, level: float, level_alone: float = 0) -> Iterator[Shift]:
    yield from habits_broken_across(cases, level, level_alone)
    yield from one_reply_for_all(cases)
    keys = {key for own in cases.values() for each in own for key in _keys(each)}
    held = {key: _measured(key, cases, only_held=True) for key in keys}
    tests = sum(any(case.variance for case in own) for own in held.values())
    for key in sorted(keys, key=in_order_of_cause):
        if shift := _shift(key, held[key], level / max(tests, 1)):
            yield replace(shift, fails=not is_for_the_better(key, _has_risen(shift)))
        elif trait_of(key) in ONLY_TOLD and (
            told := _shift(key, _measured(key, cases, only_held=False), max(level, _TOLD_LEVEL))
        ):
            yield told


def shifts_between(pairs: Iterable[tuple[Entry, Entry]], level: float) -> list[Shift]:
    """Of one suite and provider, from each result's entry in one baseline to that in the next.
    As in a run, one that has regressed is told by itself, and not counted.
    """
    cases: dict[str, list[Compared]] = {}
    for old, new in pairs:
        if new.status == "fail" and new.counts.is_below(old.counts):
            continue
        is_alike = (old.input, old.traits.only) == (new.input, new.traits.only)
        if is_alike and old.traits != new.traits:
            own = Compared(before=old.traits, now=new.traits, held=(*TRAITS, GUESS))
            cases.setdefault(new.case, []).append(own)
    return [replace(each, fails=False) for each in shifts_across(cases, level)]


def leanings(compared: Compared) -> list[str]:
    """The held keys that this one result plainly moved in, by chance or not."""
    keys = (key for key in sorted(_keys(compared)) if trait_of(key) in compared.held)
    moved = [
        k for k in keys if abs(compared.move(k) or 0) >= max(_least(k), _PLAIN_SHARE * _is_flag(k))
    ]
    return [*(each.key for each in broken_habits(compared)), *moved]


def _keys(compared: Compared) -> set[str]:
    counted = compared.before.counts.keys() | compared.now.counts.keys()
    return {key for key in counted if _is_flag(key) and key != HEDGED} | compared.now.sizes.keys()


def _is_flag(key: str) -> bool:
    return trait_of(key) in MARKED


def _least(key: str) -> float:
    if trait_of(key) == GUESS:
        return _LEAST_OF_GUESSES - 1e-9
    least = _LEAST_OF_STYLE if key in _STYLE else _LEAST_SHARE
    return (least if _is_flag(key) else log(_LEAST_FACTOR)) - 1e-9


def _measured(key: str, cases: Cases, only_held: bool) -> list[_Case]:
    found = []
    for variants in cases.values():
        own = (each for each in variants if not only_held or trait_of(key) in each.held)
        sides = ((each.before.moments(key), each.now.moments(key)) for each in own)
        if pairs := [(old, new) for old, new in sides if old and new]:
            before, now = (fmean(pair[side].mean for pair in pairs) for side in (0, 1))
            found.append(_Case(before, now, fmean(_variance(*p) for p in pairs) / len(pairs)))
    return found


def _variance(old: Moments, new: Moments) -> float:
    total = old.samples + new.samples
    between = old.samples * new.samples / total * (new.mean - old.mean) ** 2
    squares = old.samples * old.variance + new.samples * new.variance + between
    return squares / (total - 1) * (1 / old.samples + 1 / new.samples)


def _shift(key: str, cases: Sequence[_Case], level: float) -> Shift | None:
    moves = [case.now - case.before for case in cases]
    total, least = sum(moves), _least(key)
    if not cases or abs(total) < least * len(cases):
        return None
    shift = _described(key, cases)
    # No rewording slows a model down, and it seldom brings a fence, so one case can show those.
    is_plain = trait_of(key) in ONLY_TOLD or key in ("format fence", "format json")
    agreement = abs(total) / sqrt(sum(move**2 for move in moves))
    is_broad = agreement >= (_AGREEMENT_OF_STYLE if key in _STYLE else _AGREEMENT)
    if _chance(cases) > level or not (is_broad or (is_plain and shift.cases == (len(cases),) * 2)):
        return None
    before, now = float(shift.before), float(shift.now)
    is_told = before != now and is_noticeable(key, before, now, is_across_suite=True)
    return shift if is_told else None


def _chance(cases: Sequence[_Case]) -> float:
    total = sum(case.now - case.before for case in cases)
    return erfc(abs(total) / sqrt(2 * sum(case.variance for case in cases)))


def _described(key: str, cases: Sequence[_Case]) -> Shift:
    sums = sum(case.before for case in cases), sum(case.now for case in cases)
    before, now = (round(s) if _is_flag(key) else rounded(expm1(s / len(cases))) for s in sums)
    side = 1 if sums[1] > sums[0] else -1
    moved = sum((case.now - case.before) * side >= _least(key) for case in cases)
    return Shift(key=key, before=before, now=now, fails=False, cases=(moved, len(cases)))


def _has_risen(shift: Shift) -> bool:
    return shift.trait in ADDED_UP or float(shift.now) > float(shift.before)


def _move_with(compared: Compared, shift: Shift) -> float:
    if shift.fails and shift.trait not in compared.held:
        return 0
    if shift.key == ALIKE:
        return bool(compared.before.prose)
    if shift.trait in ADDED_UP:
        return any(each.key == shift.key for each in broken_habits(compared))
    return (compared.move(shift.key) or 0) * (1 if _has_risen(shift) else -1)


def _with_shift(result: Result, shift: Shift) -> Result:
    """It settles what the result's own samples had left in doubt."""
    assert result.compared is not None
    own = (s for s in result.shifts if s != shift and (s.fails or s.cases or not shift.fails))
    shifts = tuple(sorted((shift, *own), key=lambda s: (in_order_of_cause(s.key), not s.cases)))
    if not shift.fails:
        return replace(result, shifts=shifts)
    has_doubt = any(not each.fails and each.trait == "requests" for each in result.shifts)
    is_settled = result.is_unconfirmed and result.status == "pass" and not has_doubt
    return replace(
        result,
        shifts=shifts,
        change="changed",
        contrast=result.contrast or result.compared.example,
        problem=None if is_settled else result.problem,
    )
