"""A shift of behaviour in plain words. Traits with one cause are told once."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from invary_ci.checks.check import check_named
from invary_ci.common.text import counted
from invary_ci.report.blocks import Code, Line, plain, prose
from invary_ci.report.costs import cost_text
from invary_ci.results.behaviour import (
    ALIKE,
    AT,
    COST_UNIT,
    ERROR,
    FAILURE,
    GUESS,
    LANGUAGE,
    MARKED,
    ONLY_TOLD,
    SAYING,
    TRAITS,
    Shift,
)
from invary_ci.results.contrast import OF_AN_EDIT
from invary_ci.results.result import Result, grouped

_SIZES = ("length", "tokens", "cost", "latency")
_EXPLAINS = {
    FAILURE: TRAITS[1:],
    "requests": ("tokens", "cost", "cache", "latency"),
    "refusal": TRAITS[2:],
    "script": ("answer", *_SIZES),
    "calls": ("answer", "format", *_SIZES),
    "answer": ("format", "length"),
    "length": _SIZES[1:],
    "tokens": _SIZES[2:],
}
_MARKS = {
    "refusal": "decline",
    "format fence": "come in a code fence",
    "format json": "are bare JSON",
    "format list": "have a list",
    "format headings": "have headings",
    "format bold": "have bold text",
    "format table": "have a table",
}
_UNITS = {
    "length": ("Replies are now {}", "longer", "shorter", "characters"),
    "tokens": ("Replies now take {} output", "more", "less", "tokens"),
    "cost": ("A sample now costs {}", "more", "less", ""),
    "cost input": ("Requests now take {} input", "more", "less", "tokens"),
    "cache": ("The provider's cache now serves {} input", "more", "less", "tokens"),
    "latency": ("Replies are now {}", "slower", "faster", ""),
}


def causes_among(shifts: Sequence[Shift]) -> list[Shift]:
    """Of one result, those that no other one explains. Of its calls, a new one tells most."""
    causes = [each for each in shifts if not any(_explains(other, each) for other in shifts)]
    calls = iter(sorted((e for e in causes if e.trait == "calls"), key=lambda e: e.before != 0))
    return [next(calls) if each.trait == "calls" else each for each in causes]


def _explains(cause: Shift, effect: Shift) -> bool:
    if cause.key == effect.key:
        return bool(cause.cases and not effect.cases)
    if cause.trait != effect.trait:
        is_as_sure = cause.fails or not effect.fails
        if cause.trait == "requests" and effect.trait == "calls" and _is_of_a_backend(cause):
            return is_as_sure
        return is_as_sure and effect.trait in _EXPLAINS.get(cause.trait, ())
    if cause.trait == FAILURE:
        return _vagueness(cause) < _vagueness(effect)
    if cause.trait == "script":
        is_wider = effect.key.startswith(LANGUAGE) and not cause.key.startswith(LANGUAGE)
        return _has_risen(cause) and (is_wider or not _has_risen(effect))
    if cause.trait == "format":  # one takes the place of another
        return cause.part in ("fence", "json") and _has_risen(cause) and not _has_risen(effect)
    if effect.part == "writes" or effect.key.startswith(f"{cause.key} "):
        return cause.part != "model"
    # A key that came or went, or a value of another type, explains all that was below it.
    return effect.now == "nothing" and effect.key.startswith((f"{cause.key}.", f"{cause.key}["))


def _vagueness(failure: Shift) -> int:
    """What failed tells more than its message, and that more than how many did."""
    return failure.key.startswith(SAYING) if failure.part else 2


def _has_risen(shift: Shift) -> bool:
    return float(shift.now) > float(shift.before)


def by_shift(results: Sequence[Result]) -> list[tuple[Shift, list[Result]]]:
    """Each cause with its results, the clearest first. A suite's stands once for all its cases."""
    found: dict[tuple[object, ...], list[tuple[Shift, Result]]] = {}
    for result in results:
        for shift in causes_among([each for each in result.shifts if each.fails]):
            name = shift if shift.cases else shift.trait
            found.setdefault((result.suite, result.provider, name), []).append((shift, result))
    told = Counter(result.key for own in found.values() for _, result in own)
    causes = []
    for own in found.values():
        shift, result = min(own, key=_unclearness)
        # Where other shifts explain it in most of its cases, the rest are likely noise.
        is_echo = shift.cases and 2 * len(own) < shift.cases[0]
        if not (is_echo and all(told[each.key] > 1 for _, each in own)):
            every = {each.key: each for each in (result, *(each for _, each in own))}
            causes.append((shift, list(every.values())))
    return sorted(causes, key=lambda cause: -len(cause[1]))


def _unclearness(pair: tuple[Shift, Result]) -> tuple[bool, float]:
    shift, result = pair
    move = result.compared.move(shift.key) if result.compared and shift.cases else None
    return not (result.contrast and result.contrast.reply_before), -abs(move or 0)


def sentence(shift: Shift) -> Line:
    if shift.key in _UNITS:
        words, more, less, _ = _UNITS[shift.key]
        how = words.format(more if _has_risen(shift) else less)
        return [f"{how}{_extent(shift).removeprefix(',')}: typically {_sizes(shift)}."]
    if shift.trait == GUESS:
        more = "more" if _has_risen(shift) else "less"
        return [Code(shift.part), f" now suspects a fault {more} often{_extent(shift)}."]
    if shift.trait == ERROR:
        words = f", which no reply shows{_extent(shift)}. Its log may say where."
        return ["The service now has the error ", Code(shift.part), words]
    if shift.key.startswith(AT):
        statement = Code(shift.key.removeprefix(AT))
        return ["The test now fails at a line that it got past: ", statement, f"{_extent(shift)}."]
    if shift.trait == FAILURE:
        totals = f"{int(shift.now)} failures, was {int(shift.before)}"
        return [
            "Your code now fails in another way: ",
            Code(shift.key.removeprefix(SAYING).removeprefix(FAILURE).strip() or totals),
            f"{_extent(shift)}.",
        ]
    if shift.trait in MARKED:
        return [_of_a_mark(shift)]
    if shift.key == ALIKE and shift.cases:
        had = f"They had {int(shift.before)} different ones."
        return [f"All {shift.cases[1]:,} cases now get one and the same reply. {had}"]
    tool, _, path = shift.part.partition(" $")
    if shift.trait == "requests" or (shift.trait == "calls" and tool == shift.part):
        return [*_of_a_count(shift), f"{_extent(shift)}."]
    path = (path if shift.trait == "calls" else shift.part[1:]).removeprefix(".")
    what: Line = ["The answer's ", Code(path)] if path else ["The answer"]
    if shift.trait == "calls":
        what = ["The argument ", Code(path)] if path else ["The input"]
        what = [*what, " of ", Code(tool)]
    now, before = Code(str(shift.now)), Code(str(shift.before))
    if shift.cases:  # each case has values of its own
        example: Line = ["For example, it is now ", now, ", was ", before, "."]
        return [*what, f" now strays from its accepted value{_extent(shift)}. ", *example]
    return [*what, " is now ", now, ", was ", before, f"{_extent(shift)}."]


def since_lines(shifts: Sequence[Shift]) -> list[Line]:
    if not (days := [each.since for each in shifts if each.fails and each.since]):
        return []
    return [["First seen on ", Code(min(days)), ". It stands until it recovers or is accepted."]]


def guess_lines(result: Result) -> Iterator[Line]:
    """What the guesses that rose have found, and what would mend that."""
    risen = {each.part for each in result.shifts if each.trait == GUESS and each.fails}
    for guess in (each for each in result.guesses if each.check in risen):
        yield [Code(guess.check), ": ", Code(guess.evidence)]
        advice = guess.advice or check_named(guess.check).advice
        yield prose(f"That is a guess, whatever `hold` says. If it is right: {advice}")


def _of_a_mark(shift: Shift) -> str:
    written = (
        f"are {shift.part}" if shift.key.startswith(LANGUAGE) else f"are in {shift.part} script"
    )
    does = _MARKS.get(shift.key, written)
    if not _has_risen(shift):
        less = "less often" if shift.now else "no longer"
        does = f"are {less} {does[4:]}" if does.startswith("are ") else f"{less} {does}"
    else:
        does = f"are now {does[4:]}" if does.startswith("are ") else f"now {does}"
    if not shift.cases:
        return f"Replies {does}{_extent(shift)}."
    before, now = int(shift.before), int(shift.now)  # a merged report has them as floats
    (moved, every), were = shift.cases, "were" if does.startswith("are ") else "did"
    cases = counted(every, "case")
    if moved == abs(now - before):
        if not now:
            return f"Replies {does}. They {were} in {before} of {cases}."
        return f"Replies {does}: {now} of {cases}, and {before or 'none'} before."
    # The two are sums of each case's share, so they count cases only where those move whole.
    was, share = (f"about {each / every:.0%}" if each else "none" for each in (before, now))
    shows = f"That shows in {moved} of {cases}."
    if not now:
        return f"Replies {does}. They {were} in {was} of samples. {shows}"
    return f"Replies {does}: {share} of samples, and {was} before. {shows}"


def _is_of_a_backend(shift: Shift) -> bool:
    return " /" in shift.part  # as in POST /refunds


def _of_a_count(shift: Shift) -> Line:
    who = "The model" if shift.trait == "calls" else "Your code"
    what: Line = ["calls ", Code(shift.part)]
    if _is_of_a_backend(shift):
        who = "The agent"
        what = what if shift.trait == "calls" else ["makes the write ", Code(shift.part)]
    if shift.trait == "requests" and shift.part in ("model", "writes"):
        what = ["asks the model" if shift.part == "model" else "writes to a host"]
    if not (shift.now and shift.before):
        return [f"{who} {'now' if shift.now else 'no longer'} ", *what]
    now, before = (
        {1: "once", 2: "twice"}.get(int(n), f"{int(n)} times") for n in (shift.now, shift.before)
    )
    return [f"{who} now ", *what, f" {now}, was {before}"]


def _extent(shift: Shift) -> str:
    cases = f", in {shift.cases[0]:,} of {counted(shift.cases[1], 'case')}" if shift.cases else ""
    if not shift.samples:
        return cases
    now = f", in {shift.samples[0]} of {counted(shift.samples[1], 'sample')}"
    if not shift.samples_before:
        return f"{now} on the same replies"
    return f"{now} ({shift.samples_before[0] or 'none'} of {shift.samples_before[1]} before){cases}"


def _sizes(shift: Shift) -> str:
    now, before = (_amount(shift.key, float(each)) for each in (shift.now, shift.before))
    unit = f" {_UNITS[shift.key][3]}".rstrip()
    return f"{now}{unit}, as before" if now == before else f"{now}{unit}, was {before}"


def _amount(key: str, size: float) -> str:
    if key == "cost":
        return cost_text(size * COST_UNIT)
    return f"{size / 1000:.2f} s" if key == "latency" else f"{size:,.0f}"


def edit_cost_lines(results: Sequence[Result]) -> list[Line]:
    """What an edit to the request does to a mean sample: a line for each suite and provider."""
    lines: list[Line] = []
    edited = (result for result in results if result.edit_sizes)
    for (suite, provider), own in grouped(edited, lambda r: (r.suite, r.provider)).items():
        parts = []
        for key, name in OF_AN_EDIT.items():
            if pairs := [result.edit_sizes[key] for result in own if key in result.edit_sizes]:
                before, now = map(fmean, zip(*pairs, strict=True))
                words = _sizes(Shift(key=key, before=before, now=now, fails=False))
                is_other = before and _amount(key, before) != _amount(key, now)
                parts.append(
                    f"{name} {words}" + (f" ({now / before - 1:+.0%})" if is_other else "")
                )
        lines.append([Code(f"{suite} @ {provider}"), f" now has {'; '.join(parts)}"])
    return lines


def told_lines(results: Sequence[Result]) -> list[Line]:
    """Cost, cache and latency where they fail nothing: a line for each suite and provider."""
    lines: list[Line] = []
    moved = (result for result in results if result.shifts)
    for (suite, provider), own in grouped(moved, lambda r: (r.suite, r.provider)).items():
        shifts = (s for r in own for s in r.shifts if s.cases and s.trait in ONLY_TOLD)
        known = {key for r in own for key in r.edit_sizes}
        news = {each for each in shifts if not (each.fails or each.key in known)}
        told = sorted(news, key=lambda each: each.key)
        if sizes := "; ".join(f"{each.part or each.trait} {_sizes(each)}" for each in told):
            lines.append([Code(f"{suite} @ {provider}"), f" now has {sizes}"])
    return lines


def doubt_lines(results: Sequence[Result]) -> Iterator[tuple[Result, Line]]:
    """Where no more samples could be taken to confirm a shift."""
    told: set[tuple[str, str, Shift]] = set()
    for result in (each for each in results if each.shifts and not each.problem):
        doubts = [s for s in result.shifts if not (s.fails or s.cases or s.accepted)]
        suspected = {(result.suite, result.provider, s) for s in result.shifts if s.since}
        doubts += [s for _, _, s in sorted(suspected - told, key=str) if not s.fails]
        told |= suspected
        yield from ((result, sentence(each)) for each in causes_among(doubts)[:1])


def behaviour_of(results: Sequence[Result]) -> list[dict[str, Any]]:
    """For the JSON report: every shift, also those that another explains."""
    rows: dict[tuple[object, ...], dict[str, Any]] = {}
    for result in results:
        for shift in (*result.shifts, *_of_other_holds(result)):
            case, variant = (None, None) if shift.cases else (result.case, result.variant)
            unit = COST_UNIT if shift.key == "cost" else 1
            rows[result.suite, result.provider, case, variant, shift] = {
                "suite": result.suite,
                "provider": result.provider,
                "case": case,
                "variant": variant,
                "trait": shift.trait,
                "part": shift.part or None,
                "before": shift.before if unit == 1 else round(float(shift.before) * unit, 10),
                "now": shift.now if unit == 1 else round(float(shift.now) * unit, 10),
                "fails": shift.fails,
                "since": shift.since or None,
                "text": plain(sentence(shift)),
            }
    return list(rows.values())


def _of_other_holds(result: Result) -> Iterator[Shift]:
    """Those that a report tells as a finding, or as a returned value."""
    if result.change == "changed" and (value := result.returned) and not value.accepted:
        key = f"answer $.{value.where}".rstrip(".")
        yield Shift(key=key, before=value.before, now=value.now, fails=True)
    if result.change == "regressed" and "still_calls" in result.failed:
        yield Shift(key="calls a tool", before=1, now=0, fails=True)
    elif result.former_answer is not None and result.failed.keys() & {"stable_answer"}:
        now = result.answer or "nothing"
        fails = result.change == "regressed"
        yield Shift(key="answer $", before=result.former_answer, now=now, fails=fails)
