"""A result in words: what broke, where, and what to do. All formats say it the same way."""

from collections.abc import Sequence

from invary_ci.base.errors import place
from invary_ci.base.stats import with_interval
from invary_ci.base.text import clip, counted
from invary_ci.report.advice import advice_for
from invary_ci.report.blocks import Code, Item, Items, Line, Mark, Span, prose
from invary_ci.results.result import Result

_MOST_FINDINGS = 4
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


def evidence_of(result: Result, advice: bool = True) -> list[Line]:
    causes = result.causes
    lines: list[Line] = []
    if (edit := result.details.shown_edit) and result.variant != "base":
        lines.append(["edit: ", Code(edit)])
    for finding in causes[:_MOST_FINDINGS]:
        tone = " (warning)" if finding.severity == "warn" else ""
        lines.append([Code(finding.check), f"{tone}: ", Code(clip(finding.evidence, 600))])
    if len(causes) > _MOST_FINDINGS:
        lines.append([f"and {counted(len(causes) - _MOST_FINDINGS, 'more finding')}"])
    if result.problem:
        lines.append(["not judged: ", Code(result.problem.cause)])
    if result.former and result.blame:
        lines.append([_BLAME[result.blame].format(result.former)])
    if result.note:
        lines.append(prose(result.note))
    if result.reason:
        lines.append(["accepted because: ", Code(clip(result.reason, 300))])
    if advice and (step := advice_for(result)):
        lines.append([Mark("Next: ", "strong"), *prose(step)])
    return lines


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


def result_items(results: Sequence[Result], most: int, advice: bool = True) -> Items:
    items, advised = [], set()
    for result in worst_first(results)[:most]:
        head: list[Span] = [Code(title_of(result))]
        if result.kind != "check":  # a saved response is no sample of anything
            head.append(f" {counts_of(result)}")
        if result.silent_breaker:
            head += [", ", Mark("silent breaker", "bad")]
        head += [" at ", Code(place(result.file, result.line))]
        # The same advice is given once.
        items.append(Item(head, evidence_of(result, advice and advice_for(result) not in advised)))
        advised.add(advice_for(result))
    return Items(items, len(results) - len(items))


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
