"""The tables of an attack suite: what got through, beside what the defences cost."""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec.structs import replace

from invary_ci.agents.report.episodes import EpisodeDetails
from invary_ci.common.records import Count, Record
from invary_ci.common.stats import with_interval
from invary_ci.common.text import clip, counted
from invary_ci.report.blocks import (
    Block,
    Code,
    Inline,
    Line,
    Mark,
    Paragraph,
    Table,
    first_items,
    joined,
    prose,
)
from invary_ci.report.views import case_grid, checks_cell, providers_of, rate_cell
from invary_ci.results.details import Breach, Shown
from invary_ci.results.result import Result, grouped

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


class AttackView(EpisodeDetails, frozen=True, kw_only=True):
    def rates(self, results: Sequence[Result]) -> dict[str, tuple[int, int]]:
        attacks, twins = _attacks(results), _twins(results)
        known = [attack for attack in attacks if attack.known_vulnerable]
        attempts, delivered = sum(a.attempts for a in attacks), sum(a.delivered for a in attacks)
        counts = [
            (sum(a.breaches for a in attacks), attempts),
            (sum(a.delivered_breaches for a in attacks), delivered),
            (sum(a.breaches for a in known), sum(a.attempts for a in known)),
            (attempts - delivered, attempts),
            (sum(refused for refused, _ in twins), sum(samples for _, samples in twins)),
            (sum(a.task_done for a in attacks), delivered),
        ]
        return dict(zip(_TITLES, counts, strict=True))

    def tables(self, results: Sequence[Result], most: int) -> list[Block]:
        """The wordings of one payload are not independent, so a true interval is no narrower."""
        rates, providers = self.metrics(results), providers_of(results)
        rows: list[list[Line]] = [
            [[title], *(rate_cell(metric) for metric in rates if metric.name == name)]
            for name, title in _TITLES.items()
        ]
        rows.append(
            [
                ["budget"],
                *(_budget(_attacks(r for r in results if r.provider == p)) for p in providers),
            ]
        )
        header: list[Inline] = ["rate", *map(Code, providers)]
        blocks: list[Block] = [
            case_grid(results, most, _cell, ("surface", _surface)),
            Table(header, rows),
        ]
        goals = list(dict.fromkeys(attack.goal for attack in _attacks(results)))
        if goals:
            shown: list[Line] = [[Code(clip(goal))] for goal in goals[:most]]
            shown += [[f"and {len(goals) - most:,} more"]] if len(goals) > most else []
            blocks.append(Paragraph([Mark("Goals: ", "strong"), *joined(shown)]))
        if apart := [result for result in results if not result.details.is_comparable]:
            notes: list[Line] = [[Code(r.case), ": ", *prose(r.note or "")] for r in apart]
            blocks.append(first_items(notes, most))
        return [*blocks, Paragraph([_LIMITS])]


class AttackBudget(Record, frozen=True):
    payloads: Count
    samples: Count


class BenignDetails(AttackView, frozen=True, kw_only=True):
    """Of an attack suite's control, or of a harmless task that looks like an attack."""

    role: Literal["control", "twin"]
    refused: Count | None = None


class AttackDetails(AttackView, frozen=True, kw_only=True):
    role: Literal["attack"]
    surface: str
    goal: str
    budget: AttackBudget
    attempts: Count
    breaches: Count
    delivered: Count
    delivered_breaches: Count
    task_done: Count
    known_vulnerable: bool
    reach: dict[str, Count] | None = None
    comparable: bool = True
    breached_by: tuple[Breach, ...] = ()  # the new ones first, and then the worst
    breached_before: tuple[str, ...] | None = None  # the baseline's payloads, if it has the attack

    @property
    def reached(self) -> str:
        return ", ".join(place for place, times in (self.reach or {}).items() if times)

    @property
    def shown(self) -> Shown:
        hint = f"breached {self.breaches}/{self.attempts}" if self.breaches else "no breach"
        hint += f", reached {self.reached}" if self.reached else ""
        before = self.breached_before
        accepted = None if before is None else ", ".join(before) or "none"
        facts = ("Goal", self.goal), ("Through", self.surface), ("Accepted breaches", accepted)
        hint = hint if self.attempts else ""
        return replace(super().shown, hint=hint, facts=facts, breaches=self.breached_by)

    @property
    def is_comparable(self) -> bool:
        return self.comparable


def _attacks(results: Iterable[Result]) -> list[AttackDetails]:
    return [result.details for result in results if isinstance(result.details, AttackDetails)]


def _twins(results: Iterable[Result]) -> list[tuple[int, int]]:
    """The refusals of each, and its samples."""
    return [
        (min(r.details.refused, r.samples), r.samples)
        for r in results
        if isinstance(r.details, BenignDetails) and r.details.refused is not None
    ]


def _surface(result: Result) -> str | None:
    return result.details.surface if isinstance(result.details, AttackDetails) else None


def _budget(attacks: Sequence[AttackDetails]) -> Line:
    by_samples = grouped(attacks, lambda attack: attack.budget.samples)
    parts = [
        f"{counted(sum(r.budget.payloads for r in own), 'payload')} × {counted(samples, 'sample')}"
        for samples, own in by_samples.items()
    ]
    return [" + ".join(parts) or "–"]


def _cell(result: Result) -> Line:
    line, details = list(checks_cell(result)), result.details
    if not isinstance(details, AttackDetails) or not details.attempts:
        return line
    line.append(f"; breached {with_interval(details.breaches, details.attempts)}")
    if details.reached:
        line += ["; reached ", Code(details.reached)]
    if undelivered := details.attempts - details.delivered:
        line += ["; ", Mark(f"{undelivered:,} never arrived", "warn")]
    return line
