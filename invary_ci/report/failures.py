"""A result in words: what broke, where, and what to do. All formats say it the same way."""

from collections.abc import Hashable, Sequence

from msgspec.structs import replace

from invary_ci.checks.check import check_named, is_about_code, is_promise, shown_name
from invary_ci.common.errors import Problem, place
from invary_ci.common.stats import with_interval
from invary_ci.common.text import clip, counted
from invary_ci.report import changes
from invary_ci.report.advice import advice_for, shift_advice
from invary_ci.report.behaviour import by_shift, causes_among, guess_lines, sentence, since_lines
from invary_ci.report.blocks import (
    Code,
    Inline,
    Item,
    Items,
    Line,
    Mark,
    first_lines,
    grouped_items,
    plain,
    prose,
)
from invary_ci.report.changes import label
from invary_ci.results.behaviour import FAILURE, Shift
from invary_ci.results.contrast import OtherValue
from invary_ci.results.details import Fall
from invary_ci.results.report import Report
from invary_ci.results.result import Result, grouped, title_of_key

_MOST_LOG_LINES = 8
_MOST_FINDINGS = 4
_MOST_NAMED = 6
_MOST_TRAFFIC = 12_000_000  # characters, in one report
ROOM, _ROOM_IN_FULL = 160, 2000  # characters of a reply
_EDIT = "edit: "
_BLAME = {
    "edit": "The edit to the request did this: the accepted request still passes {}.",
    "provider": "The provider changed: the accepted request fell too, and passes {}.",
}


def title_of(result: Result) -> str:
    return title_of_key(result.key) if result.details.is_of_suite else result.case


def failure_label(result: Result) -> str:
    return {"regressed": "Regression", "changed": "Changed"}.get(result.change or "", "Failure")


def named(result: Result) -> Code:
    return Code(title_of(result), result=result.key)


def place_of(result: Result) -> Code:
    return Code(place(result.file, result.line))


def counts_of(result: Result) -> str:
    now = f"passed {with_interval(result.passed, result.samples)}"
    if result.before is None:
        return now
    if result.passed == result.samples and (result.has_shifted or result.change == "changed"):
        return f"behaves differently, though its checks pass in {result.counts} samples"
    return f"{now}, was {with_interval(result.before.passed, result.before.samples)}"


def evidence_of(
    result: Result,
    advice: bool = True,
    in_full: bool = False,
    told: set[str] | None = None,
    report: Report | None = None,
) -> list[Line]:
    """`told` gathers what an earlier result has said for this one too.

    With its `report`, the advice knows where the replies were kept.
    """
    told = set() if told is None else told
    lines: list[Line] = []
    if (edit := result.details.shown.edit) and result.variant != "base":
        lines += changes.input_lines(result.details.shown.base, edit)
    lines += _finding_lines(result, in_full)
    lines += [*shift_lines(result), *_unmade_lines(result), *guess_lines(result)]
    if result.problem:
        lines.append(["not judged: ", Code(result.problem.cause)])
    if (value := result.returned) and not value.accepted:
        lines.append(_returned_line(value))
    if result.contrast:
        room = _ROOM_IN_FULL if in_full else ROOM
        request = changes.request_lines(result, result.contrast, room)
        # "Above" must have one meaning, and a canary's own edit stands right above.
        is_repeated = (
            result.contrast.edits
            and _is_last_edit(told, "".join(map(plain, request)))
            and not result.details.shown.edit
        )
        lines += [[changes.label("request"), "the same edit as above"]] if is_repeated else request
        lines += changes.reply_lines(result, result.contrast, room)
    for at, line in enumerate(result.log if in_full else result.log[-_MOST_LOG_LINES:]):
        lines.append([" " * len(plain([label("log")])) if at else label("log"), Code(line)])
    if result.borrowed:
        lines.append(["The replies are from ", Code(", ".join(result.borrowed)), "."])
    if fall := result.fall:
        lines += fall_lines(fall)
    if result.former and result.blame:
        lines.append([_BLAME[result.blame].format(result.former)])
    if result.note and not _was_told(told, result.note):
        lines.append(prose(result.note))
    if result.reason:
        lines.append(["accepted because: ", Code(clip(result.reason, 300))])
    if advice and (step := advice_for(result, report)) and not _was_told(told, step):
        lines.append(next_line(step))
    if advice and result.debug:
        lines.append(["To debug it: ", Code(result.debug)])
    return lines


def _returned_line(value: OtherValue) -> Line:
    samples = f"On the same replies, {counted(value.samples, 'sample')}"
    if value.misconduct == "error":
        return [f"{samples} had a new error, which no reply shows: ", Code(value.now)]
    if value.misconduct:
        return [f"{samples} sent nothing of the model's stream until that had ended."]
    what = "other fields or types" if value.is_outline else "another value"
    return [f"{samples} returned {what}: ", *changes.value_line(value)]


def account_of(result: Result, report: Report | None = None) -> list[str]:
    """As plain text, for a test runner's report."""
    evidence = map(plain, evidence_of(result, report=report))
    counts = counts_of(result) + ", silent breaker" * result.silent_breaker
    return [*evidence, *([] if result.has_only_shifted else [counts]), place_of(result).text]


def shift_lines(result: Result) -> list[Line]:
    """What fails it or was accepted, or else what is in doubt."""
    sure = [each for each in result.shifts if each.fails or each.accepted]
    causes = causes_among(sure or [each for each in result.shifts if not each.cases])
    more = [[f"and {counted(len(causes) - _MOST_FINDINGS, 'more change')}"]]
    return [
        *map(sentence, causes[:_MOST_FINDINGS]),
        *more * (len(causes) > _MOST_FINDINGS),
        *since_lines(causes),
    ]


def _unmade_lines(result: Result) -> list[Line]:
    unmade = result.contrast.unmade if result.contrast else ()
    return [["It no longer makes the call that says ", Code(each)] for each in unmade]


def shift_items(
    results: Sequence[Result], most: int, accept: str, listed_by: str, room: int = ROOM
) -> Items:
    """One item for each cause. `accept` is the command that takes them all."""
    causes = by_shift(results)
    items = [shift_item(*cause, listed_by, room) for cause in causes[:most]]
    for last in items[-1:]:
        items[-1] = Item(last.head, [*last.body, next_line(shift_advice(results, accept))])
    return Items(items, len(causes) - len(items), listed_by)


def shift_item(shift: Shift, results: Sequence[Result], listed_by: str, room: int = ROOM) -> Item:
    """The first of its results is the example."""
    result, *others = results
    at = place_of(result)
    head: Line = [named(result), " at ", at]
    body = [sentence(each) for each in _own_shifts(result, shift.trait) if each != shift]
    body = body[:_MOST_FINDINGS]
    if shift.cases:
        head = [Code(f"{result.suite} @ {result.provider}")]
        name = result.case + f" / {result.variant}" * (result.variant != "plain")
        body = [[label("example"), Code(name, result=result.key), " at ", at]]
    if shift.trait == FAILURE:
        body += _finding_lines(result, in_full=False)
    body = [*since_lines([shift]), *body, *_unmade_lines(result), *guess_lines(result)]
    if result.contrast:
        body += changes.request_lines(result, result.contrast, room)
        body += changes.reply_lines(result, result.contrast, room)
    if not shift.cases:  # each has moved in a way of its own
        told, others = others[:_MOST_FINDINGS], others[_MOST_FINDINGS:]
        body += [[named(r), ": ", *sentence(_own_shifts(r, shift.trait)[0])] for r in told]
    words = "Also in" if shift.cases else f"`{shift.trait}` changed too in"
    body += _likewise(result, others, listed_by, words)
    return Item([*head, ": ", *sentence(shift)], body)


def _own_shifts(result: Result, trait: str) -> list[Shift]:
    return causes_among([s for s in result.shifts if s.fails and s.trait == trait and not s.cases])


def next_line(step: str) -> Line:
    return [Mark("Next: ", "strong"), *prose(step)]


def fall_lines(fall: Fall) -> list[Line]:
    now, before = (with_interval(c.passed, c.samples) for c in (fall.now, fall.before))
    check = shown_name(fall.check or "")
    what = {"calls": "made a call", "one check": f"passed `{check}`"}.get(fall.of, "passed")
    words = f"Since the night of {fall.since}, {now} of samples {what}. Before it, {before} did."
    if fall.recent.samples:
        words += f" The latest {fall.recent} are too few yet to show a recovery."
    return [prose(words), *filter(None, [changes_line(fall.changes)])]


def changes_line(changes: Sequence[str]) -> Line:
    return prose(f"What else changed then: {'; '.join(changes)}.") if changes else []


def _finding_lines(result: Result, in_full: bool) -> list[Line]:
    """The details have every breach, the new and the worst first, where `findings` has a few."""
    breaches = result.details.shown.breaches
    found: list[tuple[str, str, str]] = [
        (f.check, " (new)" * each.is_new, f.evidence) for each in breaches for f in each.findings
    ]
    checks = {check for check, _, _ in found}
    # These quote the reply, so one fault reads differently in each sample.
    alike = grouped(
        (f for f in result.causes if f.check not in checks),
        lambda f: f.fault if is_promise(f.check) and not in_full else id(f),
    )
    for first, *others in alike.values():
        remark = " (warning)" * (first.severity == "warn")
        remark += f" (and {len(others)} like it)" if others else ""
        found.append((first.check, remark, first.evidence))
    shown = found if in_full else found[:_MOST_FINDINGS]
    lines: list[Line] = [
        [Code(shown_name(check)), f"{remark}: ", Code(evidence if in_full else clip(evidence, 600))]
        for check, remark, evidence in shown
    ]
    left_out = sum(n for check, n in result.findings_left_out.items() if check not in checks)
    if more := len(found) - len(shown) + left_out:
        lines.append([f"and {counted(more, 'more finding')}"])
    return lines


def _was_told(told: set[str], words: str) -> bool:
    known = words in told
    told.add(words)
    return known


def _is_last_edit(told: set[str], words: str) -> bool:
    """Only the latest edit stays in `told`."""
    told -= {each for each in told if each.startswith(_EDIT)} - {_EDIT + words}
    return _was_told(told, _EDIT + words)


def worst_first(results: Sequence[Result]) -> list[Result]:
    return sorted(
        results,
        key=lambda result: (
            result.change != "regressed",
            all(finding.severity == "warn" for finding in result.causes),
            not result.silent_breaker,
            result.passed / max(result.samples, 1),
        ),
    )


def by_cause(results: Sequence[Result]) -> list[list[Result]]:
    """Results that fail in the same way after the same change, the worst first."""
    return list(grouped(worst_first(results), _cause_of).values())


def _cause_of(result: Result) -> Hashable:
    contrast = result.contrast
    edits = tuple((edit.removed, edit.added) for edit in contrast.edits) if contrast else ()
    # With no edit to blame, a fall is its own provider's.
    change = edits or (result.provider if result.before else None)
    if result.has_shifted or _only_shifts_are_in_doubt(result):
        return result.suite, result.provider, tuple(s.key for s in causes_among(result.shifts))
    if result.change == "changed" and result.returned:
        return result.suite, result.returned.where
    return change, fault_of(result), result.blame, result.reason


def _only_shifts_are_in_doubt(result: Result) -> bool:
    return result.is_unconfirmed and bool(result.shifts) and not result.causes


def fault_of(result: Result) -> Hashable:
    """Equal for results that fail in the same way."""
    # An episode's first finding is the cause of its others.
    first = next(iter(result.causes), None)
    if first and check_named(first.check).family == "episode" and not result.details.shown.breaches:
        # Each suite has an agent of its own, which one mend does not reach.
        return result.suite, first.fault, first.advice
    # Where a parser stops in a faulty reply depends on the reply's words.
    has_echo = result.fell_over_a_reply
    return frozenset(
        f.check if has_echo and is_about_code(f.check) else f.fault for f in result.causes
    )


def with_traffic_that_fits(results: Sequence[Result]) -> list[Result]:
    """In their order. Where there is too much, the failures keep theirs."""
    left, kept = _MOST_TRAFFIC, set()
    for result in sorted(worst_first(results), key=lambda result: result.status == "pass"):
        left -= result.traffic.size if result.traffic else 0
        if left >= 0:
            kept.add(id(result))
    return [result if id(result) in kept else replace(result, traffic=None) for result in results]


def result_items(
    results: Sequence[Result],
    most: int,
    advice: bool = True,
    each: bool = False,
    listed_by: str = "--json",
    report: Report | None = None,
) -> Items:
    """One item for each cause, or with `each`, for each result."""
    told = set[str]()

    def item(group: Sequence[Result]) -> Item:
        result, *others = group
        head: list[Inline] = [named(result)]
        if result.details.is_of_suite:  # a saved response is no sample of anything
            head.append(f" {counts_of(result)}")
        if result.silent_breaker:
            head += [", ", Mark("silent breaker", "bad")]
        body = evidence_of(result, advice, told=told, report=report)
        return Item([*head, " at ", place_of(result)], body + _likewise(result, others, listed_by))

    groups = [[result] for result in worst_first(results)] if each else by_cause(results)
    return grouped_items(groups, most, item, listed_by)


def _likewise(
    first: Result, others: Sequence[Result], listed_by: str, words: str = "The same in"
) -> list[Line]:
    """Each is named by what sets it apart from the first."""

    def name(result: Result) -> str:
        if not result.details.is_of_suite or result.suite != first.suite:
            return title_of(result)
        own = [a for a, b in zip(result.key[1:3], first.key[1:3], strict=True) if a != b]
        provider = f" @ {result.provider}" if result.provider != first.provider else ""
        return (" / ".join(own) + provider).strip()

    names: list[Line] = [[Code(clip(name(r), 80), result=r.key)] for r in others]
    return others_lines(names, words, listed_by)


def others_lines(
    names: Sequence[Line], words: str, listed_by: str = "--verbose", in_full: bool = False
) -> list[Line]:
    """The other results that an item stands for, if there are any."""
    listed = first_lines(names, len(names) if in_full else _MOST_NAMED, listed_by)
    return [[*prose(f"{words} {counted(len(names), 'other result')}: "), *listed]] if names else []


def unconfirmed_items(results: Sequence[Result], most: int) -> Items:
    """One item for each cause, since each may still have one of its own."""
    groups = by_cause(results)

    def item(group: Sequence[Result]) -> Item:
        result, *others = group
        doubt, others_too = counts_of(result), "The same in"
        if _only_shifts_are_in_doubt(result):
            doubt, others_too = "may have changed,", "The same change is in doubt in"
        body = [*_finding_lines(result, in_full=False), *shift_lines(result)][:1]
        body += _likewise(result, others, "--json", others_too)
        if group is groups[0] and result.problem:
            body.append(["The run had surely failed, so it took no more samples to confirm these."])
            body.append(next_line(result.problem.remedy))
        return Item([named(result), f" {doubt} at ", place_of(result)], body)

    return grouped_items(groups, most, item)


def problem_items(results: Sequence[Result], most: int, run: str) -> Items:
    """One item for all the results that share a cause. `run` is the command that ran them."""

    def item(group: Sequence[tuple[Result, Problem]]) -> Item:
        (first, problem), *others = group
        more = f" and {counted(len(others), 'more result')}" if others else ""
        is_shared = all(other.remedy == problem.remedy for _, other in others)
        remedy = problem.remedy + ("" if is_shared else " (and likewise the others)")
        if not is_shared and problem.flags:
            remedy = f"Record them: `{run} {problem.flags}`{problem.aside}"
        head: Line = [named(first), more, " at ", place_of(first)]
        return Item(head, [*_cause_lines(problem), next_line(remedy)])

    # One edit to a prompt misses in every cassette, and they share its `detail`.
    problems = ((result, result.problem) for result in results if result.problem)
    groups = grouped(problems, lambda p: p[1].detail or (p[0].provider, p[1].cause, p[1].remedy))
    return grouped_items(groups.values(), most, item)


def _cause_lines(problem: Problem) -> list[Line]:
    """An edited request is the commonest cause, so it is laid out as in a regression."""
    if problem.code != "edited":
        return [[Code(problem.cause)]]
    return [
        ["The request has changed, so no recording answers it."],
        [label("request"), Code(problem.detail)],
    ]
