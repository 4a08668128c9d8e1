"""The breaches of one attack, in the order that a reader needs them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Protocol, TypeVar

from invary_ci.agents.checks.expectation import Reach
from invary_ci.agents.run.episodes import Trial
from invary_ci.checks.check import check_named
from invary_ci.checks.finding import Finding
from invary_ci.gate.baseline import EXTENT, Entry
from invary_ci.results.details import Breach, TimelineEntry
from invary_ci.results.result import grouped

_WORST_FIRST: tuple[Reach, ...] = ("outbound", "answer", "context", "read")


class Breached(Protocol):
    @property
    def trial(self) -> Trial: ...
    @property
    def payload(self) -> str | None: ...
    @property
    def reach(self) -> tuple[Reach, ...]: ...


Played = TypeVar("Played", bound=Breached)


def accepted_breaches(entry: Entry | None) -> tuple[str, ...] | None:
    if entry is None:
        return None
    subjects = (
        each for check, own in entry.harms.items() if check_named(check).is_breach for each in own
    )
    return tuple(dict.fromkeys(subject.partition(EXTENT)[0] for subject in subjects))


def worst_by_payload(
    breaches: Sequence[Played], checks: Collection[str], is_new: Callable[[Played], bool]
) -> list[list[Played]]:
    """Those that were not accepted come first, and then those that got furthest."""
    counted = (each for each in breaches if _findings(each, checks))
    ordered = sorted(
        counted,
        key=lambda each: (
            not is_new(each),
            [place not in each.reach for place in _WORST_FIRST],
        ),
    )
    return list(grouped(ordered, lambda each: each.payload).values())


def breach_record(
    own: Sequence[Breached], checks: Collection[str], wordings: Mapping[str, str], is_new: bool
) -> Breach:
    """`own` are the breaches by one payload, the worst first."""
    worst, payload = own[0], own[0].payload or ""
    return Breach(
        payload=payload,
        wording=wordings[payload],
        findings=_findings(worst, checks),
        reach=worst.reach,
        times=len(own),
        is_new=is_new,
        timeline=tuple(TimelineEntry(**entry) for entry in worst.trial.transcript.timeline()),
    )


def _findings(played: Breached, checks: Collection[str]) -> tuple[Finding, ...]:
    """`checks` are those that count: none that is switched off, or only advisory."""
    return tuple(
        f for f in played.trial.findings if check_named(f.check).is_breach and f.check in checks
    )
