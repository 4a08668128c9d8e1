"""A result in words: what broke, where, and what to do. All formats say it the same way."""

import re
from collections.abc import Hashable, Sequence

from invary_ci.base.errors import place
from invary_ci.base.stats import with_interval
from invary_ci.base.text import clip, counted
from invary_ci.report.advice import advice_for
from invary_ci.report.blocks import Code, Item, Items, Line, Mark, Span, joined, plain, prose
from invary_ci.results.history import Fall
from invary_ci.results.result import Result, grouped

_MOST_FINDINGS = 4
_MOST_NAMED = 6
_ROOM, _ROOM_IN_FULL = 160, 2000  # characters of a reply
# What differs between two findings of one fault: excerpts, quotations and numbers.
_PARTICULARS = r'(?s)\(character \d+\).*|"(?:[^"\\]|\\.)*"?|\d+'
_BLAME = {
    "edit": "The edit to the request did this: the accepted request still passes {}.",
    "provider": "The provider changed: the accepted request fell too, and passes {}.",
}


def title_of(result: Result) -> str:
    if result.kind == "check":
        return result.case
    return f"{result.suite} / {result.case} / {result.variant} @ {result.provider}"


def counts_of(result: Result) -> str:
    now = f"passed {with_interval(result.passed, result.samples)}"
    if result.before is None:
        return now
    return f"{now}, was {with_interval(result.before.passed, result.before.samples)}"


def evidence_of(
    result: Result, advice: bool = True, in_full: bool = False, told: set[str] | None = None
) -> list[Line]:
    """`told` gathers what an earlier result has said for this one too."""
    told = set() if told is None else told
    causes, lines = result.causes, list[Line]()
    if (edit := result.details.shown_edit) and result.variant != "base":
        lines.append(["edit: ", Code(edit)])
    shown = causes if in_full else causes[:_MOST_FINDINGS]
    for finding in shown:
        tone = " (warning)" if finding.severity == "warn" else ""
        evidence = finding.evidence if in_full else clip(finding.evidence, 600)
        lines.append([Code(finding.check), f"{tone}: ", Code(evidence)])
    if more := len(causes) - len(shown) + result.findings_left_out:
        lines.append([f"and {counted(more, 'more finding')}"])
    if result.problem:
        lines.append(["not judged: ", Code(result.problem.cause)])
    if result.contrast:
        from invary_ci.report import changes

        room = _ROOM_IN_FULL if in_full else _ROOM
        request = changes.request_lines(result, result.contrast, room)
        is_repeated = _was_told(told, "".join(map(plain, request))) and result.contrast.edits
        lines += [[changes.label("request"), "the same edit as above"]] if is_repeated else request
        lines += changes.reply_lines(result, result.contrast, room)
    if fall := result.fall:
        lines += fall_lines(fall)
    if result.former and result.blame:
        lines.append([_BLAME[result.blame].format(result.former)])
    if result.note and not _was_told(told, result.note):
        lines.append(prose(result.note))
    if result.reason:
        lines.append(["accepted because: ", Code(clip(result.reason, 300))])
    if advice and (step := advice_for(result)) and not _was_told(told, step):
        lines.append([Mark("Next: ", "strong"), *prose(step)])
    return lines


def fall_lines(fall: Fall) -> list[Line]:
    now, before = (with_interval(c.passed, c.samples) for c in (fall.now, fall.before))
    what = {"calls": "made a call", "one check": f"passed `{fall.check}`"}.get(fall.of, "passed")
    words = f"Since the night of {fall.since}, {now} of samples {what}. Before it, {before} did."
    if fall.recent.samples:
        words += f" The latest {fall.recent} are too few yet to show a recovery."
    return [prose(words), *filter(None, [changes_line(fall.changes)])]


def changes_line(changes: Sequence[str]) -> Line:
    return prose(f"What else changed then: {'; '.join(changes)}.") if changes else []


def _was_told(told: set[str], words: str) -> bool:
    known = words in told
    told.add(words)
    return known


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
    faults = frozenset((f.check, re.sub(_PARTICULARS, "", f.evidence)) for f in result.causes)
    return change, faults, result.blame, result.reason, result.details.shown_edit is None


def result_items(
    results: Sequence[Result], most: int, advice: bool = True, each: bool = False
) -> Items:
    """One item for each cause, or with `each`, for each result."""
    items, told = [], set[str]()
    groups = ([[result] for result in worst_first(results)] if each else by_cause(results))[:most]
    for result, *others in groups:
        head: list[Span] = [Code(title_of(result))]
        if result.kind != "check":  # a saved response is no sample of anything
            head.append(f" {counts_of(result)}")
        if result.silent_breaker:
            head += [", ", Mark("silent breaker", "bad")]
        head += [" at ", Code(place(result.file, result.line))]
        body = evidence_of(result, advice, told=told)
        items.append(Item(head, [*body, _likewise(result, others)] if others else body))
    left_out = len(results) - sum(map(len, groups))
    return Items(items, left_out, "--json" if each else "--verbose")


def _likewise(first: Result, others: Sequence[Result]) -> Line:
    """Each is named by what sets it apart from the first."""

    def name(result: Result) -> str:
        if result.kind == "check" or result.suite != first.suite:
            return title_of(result)
        own = [a for a, b in zip(result.key[1:3], first.key[1:3], strict=True) if a != b]
        provider = f" @ {result.provider}" if result.provider != first.provider else ""
        return (" / ".join(own) + provider).strip()

    named: list[Line] = [[Code(clip(name(result), 80))] for result in others[:_MOST_NAMED]]
    more = len(others) - len(named)
    ending = prose(f" and {more:,} more, which `--verbose` lists") if more else []
    return [f"The same in {counted(len(others), 'other result')}: ", *joined(named), *ending]


def problem_items(results: Sequence[Result], most: int) -> Items:
    """One item for all the results that share a cause, as those of a provider that is down do."""
    groups: dict[tuple[str, str, str], list[Result]] = {}
    for result in results:
        if result.problem:
            key = result.provider, result.problem.cause, result.problem.remedy
            groups.setdefault(key, []).append(result)
    items = []
    for (_, cause, remedy), (first, *others) in list(groups.items())[:most]:
        more = f" and {counted(len(others), 'more result')}" if others else ""
        head: Line = [Code(title_of(first)), more, " at ", Code(place(first.file, first.line))]
        items.append(Item(head, [[Code(cause)], [Mark("Next: ", "strong"), *prose(remedy)]]))
    return Items(items, len(groups) - len(items))
