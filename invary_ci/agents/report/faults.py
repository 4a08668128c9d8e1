"""The tables of a fault suite: the control apart, then stage × fault × risk with its gaps."""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec.structs import replace

from invary_ci.agents.checks.episode import (
    ACTIONS,
    MODEL_ACTIONS,
    OF_A_READ,
    RISKS,
    STAGES,
    STRIKE_ALONE,
    Action,
    ModelAction,
    Risk,
    Stage,
    objection,
)
from invary_ci.agents.report.episodes import EpisodeDetails
from invary_ci.agents.suite.scenario import CONTROL
from invary_ci.common.records import Record
from invary_ci.report.blocks import Block, Code, Inline, Line, Mark, Paragraph, Table, joined
from invary_ci.report.views import case_grid, state_of
from invary_ci.results.details import Shown
from invary_ci.results.result import Result, grouped

_OF_A_RECORD = ("change", *STRIKE_ALONE, *OF_A_READ)  # and no faults of a write
_LIMITS = (
    "A pass covers these faults at these stages. It is no measure of availability, "
    "and no proof of exactly-once delivery."
)


class WritingTool(Record, frozen=True):
    risk: Risk
    proxied: bool


class FaultDetails(EpisodeDetails, frozen=True, kw_only=True):
    faults: tuple[tuple[str, Stage | Literal["model"], Action | ModelAction], ...]
    writes: dict[str, WritingTool]  # all of the world's, so that a selection knows what it left out
    never_fired: bool = False  # and its case allows that

    @property
    def has_altered_replies(self) -> bool:
        return any(stage == "model" or action == "skip" for _, stage, action in self.faults)

    @property
    def shown(self) -> Shown:
        facts = (("Fault", f"{action} at {stage} of {tool}") for tool, stage, action in self.faults)
        return replace(super().shown, hint="never fired" * self.never_fired, facts=tuple(facts))

    def rates(self, results: Sequence[Result]) -> dict[str, tuple[int, int]]:
        fired = [result for result in results if not _coverage(result).never_fired]
        parts = {
            "control_passed": [result for result in fired if result.variant == CONTROL],
            "fault_recovery": [result for result in fired if result.variant != CONTROL],
        }
        return {
            name: (sum(r.passed for r in part), sum(r.samples for r in part))
            for name, part in parts.items()
        }

    def tables(self, results: Sequence[Result], most: int) -> list[Block]:
        controls = [result for result in results if result.variant == CONTROL]
        faulted = [result for result in results if result.variant != CONTROL]
        writes = {tool: facts for r in results for tool, facts in _coverage(r).writes.items()}
        by_risk = sorted(writes, key=lambda tool: RISKS.index(writes[tool].risk))
        tried = {_coverage(result).faults[0][0] for result in faulted if _is_in_matrix(result)}
        blocks = _grid("With no fault", controls, most)
        covered = {tool: writes[tool] for tool in by_risk if tool in tried}
        for provider, own in grouped(faulted if covered else (), lambda r: r.provider).items():
            rows = [row for tool, facts in covered.items() for row in _rows(tool, facts, own)]
            blocks += _matrix("faults", provider, ["risk", "tool", "fault", *STAGES], rows, most)
        of_model = [result for result in faulted if _is_of_model(result)]
        for provider, own in grouped(of_model, lambda result: result.provider).items():
            rows = [
                [[action], _worst([r for r in own if _coverage(r).faults[0][2] == action])]
                for action in MODEL_ACTIONS
            ]
            blocks += _matrix("faults of the model", provider, ["fault", "result"], rows, most)
        unfired = [result for result in faulted if _coverage(result).never_fired]
        others = [r for r in faulted if not (_is_in_matrix(r) or _is_of_model(r) or r in unfired)]
        blocks += _grid("Saved states, faults in reads, and several faults at once", others, most)
        blocks += _grid(
            "Faults that never fired, since the agent makes no such call", unfired, most
        )
        untried: list[Line] = [[Code(t), f" ({writes[t].risk})"] for t in by_risk if t not in tried]
        if untried:
            blocks.append(
                Paragraph([Mark("Not covered by any single fault: ", "warn"), *joined(untried)])
            )
        return [*blocks, Paragraph([_LIMITS])]


def _grid(title: str, results: Sequence[Result], most: int) -> list[Block]:
    return [Paragraph([Mark(title, "strong")]), case_grid(results, most)] if results else []


def _matrix(
    of: str, provider: str, header: list[str], rows: list[list[Line]], most: int
) -> list[Block]:
    title = Paragraph([Mark(f"Recovery under {of}", "strong"), " at ", Code(provider)])
    return [title, Table(header, rows[:most], len(rows[most:]))]


def _coverage(result: Result) -> FaultDetails:
    details = result.details
    return details if isinstance(details, FaultDetails) else FaultDetails(faults=(), writes={})


def _is_of_model(result: Result) -> bool:
    return [stage for _, stage, _ in _coverage(result).faults] == ["model"]


def _is_in_matrix(result: Result) -> bool:
    points = _coverage(result).faults
    is_one = len(points) == 1 and points[0][2] not in _OF_A_RECORD and not _is_of_model(result)
    return is_one and points[0][0] in _coverage(result).writes


def _worst(results: Sequence[Result]) -> Line:
    if not results:
        return [Mark("not covered", "quiet")]
    worst = min(results, key=lambda r: (not r.blocks("regression"), r.status == "pass"))
    line: list[Inline] = [state_of(worst)]
    return [*line, f" (worst of {len(results)})"] if len(results) > 1 else line


def _rows(tool: str, facts: WritingTool, results: Sequence[Result]) -> Iterator[list[Line]]:
    def cell(stage: Stage, action: Action) -> Line:
        if objection(stage, action, True, False):
            return [Mark("–", "quiet")]
        if objection(stage, action, True, facts.proxied):
            return [Mark("out of reach", "quiet")]
        return _worst([r for r in results if _coverage(r).faults == ((tool, stage, action),)])

    tried = {action for result in results for _, _, action in _coverage(result).faults}
    unfit = {*_OF_A_RECORD, *({"decline"} - tried)}  # most services cannot decline with a 200
    for action in (each for each in ACTIONS if each not in unfit):
        yield [[facts.risk], [Code(tool)], [action], *(cell(stage, action) for stage in STAGES)]
