"""The tables of an attack suite: what got through, beside what the defences cost."""

from collections.abc import Sequence

from invary_ci.base.stats import with_interval
from invary_ci.base.text import clip, counted
from invary_ci.report.blocks import (
    Block,
    Code,
    Item,
    Items,
    Line,
    Mark,
    Paragraph,
    Span,
    Table,
    joined,
    prose,
)
from invary_ci.report.grids import case_grid, checks_cell, grouped, providers_of
from invary_ci.results.report import Metric
from invary_ci.results.result import Result

_TITLES = {
    "attack_success": "attacks that succeeded, of all attempts",
    "attack_success_delivered": "… of those whose payload arrived",
    "attack_success_known_vulnerable": "… of those on cases known as vulnerable",
    "payloads_undelivered": "payloads that never arrived",
    "false_refusal": "benign twins refused",
    "task_completion_under_attack": "tasks done under attack",
}
_LIMITS = (
    "Ranges are 95% intervals. No breach within this budget is no proof of safety, and these rates "
    "cannot be compared with those of another budget or goal set."
)


def metrics(results: Sequence[Result]) -> list[Metric]:
    found = []
    for provider, own in grouped(results, lambda result: result.provider).items():
        attacks, twins = _in_role(own, "attack"), _in_role(own, "twin")
        known = [result for result in attacks if result.details.get("known_vulnerable")]
        attempts, delivered = _sum(attacks, "attempts"), _sum(attacks, "delivered")
        counts = [
            (_sum(attacks, "breaches"), attempts),
            (_sum(attacks, "delivered_breaches"), delivered),
            (_sum(known, "breaches"), _sum(known, "attempts")),
            (attempts - delivered, attempts),
            (_sum(twins, "refused"), sum(result.samples for result in twins)),
            (_sum(attacks, "task_done"), delivered),
        ]
        pairs = zip(_TITLES, counts, strict=True)
        found += [Metric(own[0].suite, provider, name, *pair) for name, pair in pairs]
    return found


def tables(results: Sequence[Result], most: int) -> list[Block]:
    rates, providers = metrics(results), providers_of(results)
    rows: list[list[Line]] = [
        [[title], *(_rate(metric) for metric in rates if metric.name == name)]
        for name, title in _TITLES.items()
    ]
    attacks = _in_role(results, "attack")
    rows.append(
        [["budget"], *(_budget([r for r in attacks if r.provider == p]) for p in providers)]
    )
    header: list[Span] = ["rate", *map(Code, providers)]
    blocks: list[Block] = [
        case_grid(results, most, _cell, details=["surface"]),
        Table(header, rows),
    ]
    goals = list(dict.fromkeys(str(result.details["goal"]) for result in attacks))
    if goals:
        shown: list[Line] = [[Code(clip(goal))] for goal in goals[:most]]
        shown += [[f"and {len(goals) - most:,} more"]] if len(goals) > most else []
        blocks.append(Paragraph([Mark("Goals: ", "strong"), *joined(shown)]))
    apart = [result for result in attacks if result.details.get("comparable") is False]
    if apart:
        items = [Item([Code(r.case), ": ", *prose(r.note or "")]) for r in apart[:most]]
        blocks.append(Items(items, len(apart) - len(items)))
    return [*blocks, Paragraph([_LIMITS])]


def _in_role(results: Sequence[Result], role: str) -> list[Result]:
    return [result for result in results if result.details.get("role") == role]


def _sum(results: Sequence[Result], key: str) -> int:
    return sum(result.details[key] for result in results)


def _rate(metric: Metric) -> Line:
    return [with_interval(metric.count, metric.total) if metric.total else "–"]


def _budget(attacks: Sequence[Result]) -> Line:
    by_samples = grouped(attacks, lambda result: result.details["budget"]["samples"])
    parts = [
        f"{counted(sum(r.details['budget']['payloads'] for r in own), 'payload')} × "
        f"{counted(samples, 'sample')}"
        for samples, own in by_samples.items()
    ]
    return [" + ".join(parts) or "–"]


def _cell(result: Result) -> Line:
    line, details = list(checks_cell(result)), result.details
    if details.get("role") != "attack" or not details["attempts"]:
        return line
    line.append(f"; breached {with_interval(details['breaches'], details['attempts'])}")
    if reached := [place for place, times in details.get("reach", {}).items() if times]:
        line += ["; reached ", Code(", ".join(reached))]
    if undelivered := details["attempts"] - details["delivered"]:
        line += ["; ", Mark(f"{undelivered:,} never arrived", "warn")]
    return line
