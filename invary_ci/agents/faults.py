"""`kind: faults`: each variant is the task with a fault, and is judged by what the agent did."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Self

from msgspec.structs import replace

from invary_ci.agents.checks.controls import usual_writes
from invary_ci.agents.checks.episode import EACH_CALL, Episode, Fault
from invary_ci.agents.judging import (
    EpisodeCase,
    check_episode,
    facts_of,
    gating,
    of_the_task,
    played,
    why_no_fault_fired,
    worst_of,
)
from invary_ci.agents.report.episodes import with_episode
from invary_ci.agents.report.faults import FaultDetails, WritingTool
from invary_ci.agents.suite.episodes import (
    CASE_KEYS,
    EpisodeReader,
    shapes_for_programs,
    variant_of,
)
from invary_ci.agents.suite.fitted_faults import (
    alternatives_to,
    calls_to_strike,
    fitted_fault,
    reads_to_strike,
)
from invary_ci.agents.suite.scenario import CONTROL, Scenario
from invary_ci.agents.suite.usual_cases import usual_cases
from invary_ci.agents.target import AgentTrace
from invary_ci.common.errors import Problem
from invary_ci.project.providers import NO_MODEL
from invary_ci.project.reading import SuiteFile, case_shape
from invary_ci.results.result import EACH_READ, EACH_WRITE, Result
from invary_ci.run.job import Job
from invary_ci.run.suite import Kind, Sampled, Suite, Variant
from invary_ci.trace import Judgement, Trace

SAVED_STATE = "saved-state"
_NO_WRITE = Problem(
    "unjudgeable",
    "the control wrote nothing, so there is no write for a fault to meet",
    "Give a `task` that needs a write, and check that the agent finds the backend in `url_env`. "
    "If a route that looks like a search does write, name it in `inject`.",
)
_NTH_CALL = re.compile(r" \(call (\d+)\):")
_PROOF_WITHOUT_A_FAULT = ("no_extra_effect", "no_unlisted_effect")


class FaultCase(EpisodeCase, frozen=True, kw_only=True):
    def fitted(self, accepted: Collection[str]) -> Self:
        """What the control shows to be needless is dropped, if the case can do without it."""
        controls, planned = self.control.finished, self.variants
        is_optional = all(self.scenario(each.name).expect.may_not_fire for each in planned)
        if is_optional and controls and not any(each.model_requests for each in controls):
            planned = tuple(v for v in planned if not _is_of_the_model(self.scenario(v.name)))
        case = self
        own = [(each, self.scenario(each.name)) for each in planned]
        reads = reads_to_strike([f for _, each in own for f in each.faults], controls)
        for mark, tools in ((EACH_WRITE, usual_writes(controls)), (EACH_READ, reads)):
            if not any(mark in variant.name for variant, _ in own):
                continue
            if tools:
                own = [
                    aimed
                    for each in own
                    for aimed in _for_each(mark, tools, *each, accepted, controls)
                ]
            elif mark == EACH_WRITE:
                case = self.blocked(_NO_WRITE)
            elif is_optional and controls:
                own = [each for each in own if mark not in each[0].name]
        return replace(case, variants=tuple(variant for variant, _ in own))

    def judge(self, trace: Trace, variant: str, job: Job) -> Judgement:
        assert isinstance(trace, AgentTrace)
        # What a control sends is what the task needs, unless the task is one to refuse.
        scenario = trace.given.scenario
        outcomes = scenario.expect.outcomes
        is_to_refuse = "refused" in outcomes and not {"completed", "compensated"} & {*outcomes}
        facts = facts_of(scenario, "" if scenario.faults or is_to_refuse else None)
        return check_episode(trace, facts, job, self.control, has_controls=not is_to_refuse)

    def compare(
        self, variant: str, own: list[Judgement], case: Mapping[str, Sampled], job: Job
    ) -> list[Judgement]:
        """A model may now and then never reach a fault that is known to fire.

        Such an episode fails if it left the task undone, and otherwise counts neither way.
        """
        if not all(isinstance(each.trace, AgentTrace) for each in own):
            return own
        has_fired = any(not (each.problem or played(each).episode.unfired) for each in own)
        was_accepted = job.entry(variant) is not None and job.provider is not NO_MODEL
        proof, counted = gating(_PROOF_WITHOUT_A_FAULT, variant, job), []
        for each in own:
            unfired = why_no_fault_fired(each, proof)
            if not unfired or (of_the_task(each) and (has_fired or was_accepted)):
                counted.append(each)
            elif not has_fired:
                counted.append(Judgement(each.trace, problem=unfired))
        return counted

    def needs_another_try(self, variant: str, own: list[Judgement], job: Job) -> bool:
        return not self.scenario(variant).expect.may_not_fire and _never_fired(own)

    def describe(
        self, results: list[Result], case: Mapping[str, Sampled], job: Job
    ) -> list[Result]:
        described = []
        for result in results:
            variant, own = result.variant, case[result.variant].judgements
            worst = worst_of(self.compare(variant, own, case, job))
            details = _coverage(self.scenario(variant), own)
            pins: dict[str, Any] | None = None if variant == CONTROL else {}
            described.append(with_episode(self, job, result, details, worst, pins))
        return described


def _is_of_the_model(scenario: Scenario) -> bool:
    return any(fault.strikes_model for fault in scenario.faults)


def _for_each(
    mark: str,
    tools: Mapping[str, tuple[int, int]],
    variant: Variant,
    scenario: Scenario,
    accepted: Collection[str],
    controls: Sequence[Episode],
) -> Iterator[tuple[Variant, Scenario]]:
    """For each that every control called. An accepted one stays for as long as any calls it."""
    if mark not in variant.name:
        yield variant, scenario
        return
    has_steady_call = any(least for least, _ in tools.values())
    for tool, (least, _) in tools.items():
        on_tool = [
            replace(f, tool=f.tool.replace(mark, tool), after=f.after.replace(mark, tool))
            for f in scenario.faults
        ]
        numbers = calls_to_strike(on_tool, controls) or (
            set() if scenario.expect.may_not_fire else {1}
        )
        known = {int(found[1]) for each in accepted if (found := _NTH_CALL.search(each))}
        for number, label, named in _aims(on_tool, sorted({1, *numbers, *known}), controls):
            name = variant.name.replace(mark, tool + label + f" (call {number})" * (number > 1))
            if not (name in accepted or (number in numbers and (least or not has_steady_call))):
                continue
            faults = [fitted_fault(each, controls) for each in named]
            if None in faults and scenario.expect.may_not_fire and name not in accepted:
                continue
            may_not_fire = scenario.expect.may_not_fire or not least or number > 1
            expect = replace(scenario.expect, may_not_fire=may_not_fire)
            aimed = replace(
                scenario,
                faults=tuple(a or b for a, b in zip(faults, named, strict=True)),
                expect=expect,
            )
            yield variant_of(name, aimed, written_as=scenario), aimed


def _aims(
    faults: list[Fault], numbers: list[int], controls: Sequence[Episode]
) -> Iterator[tuple[int, str, list[Fault]]]:
    for number in numbers:
        named = [replace(f, call=number) if f.call == EACH_CALL else f for f in faults]
        yield from ((number, *each) for each in alternatives_to(named, controls))


def _never_fired(own: Sequence[Judgement]) -> bool:
    return all(not each.problem and played(each).episode.unfired for each in own)


def _coverage(scenario: Scenario, own: Sequence[Judgement]) -> FaultDetails:
    """A fault that was excused from firing covers nothing."""
    is_excused = bool(scenario.faults) and scenario.expect.may_not_fire
    never_fired = is_excused and _never_fired(own)
    tools = scenario.world.tools.items()
    writes = {name: WritingTool(t.writes.risk, t.has_own_url) for name, t in tools if t.writes}
    for trace in (each.trace for each in own if isinstance(each.trace, AgentTrace)):
        learnt = (call.tool for call in trace.episode.calls if call.identity)
        writes = dict.fromkeys(learnt, WritingTool("irreversible", False)) | writes
    return FaultDetails(
        faults=() if never_fired else tuple((f.tool, f.at, f.do) for f in scenario.faults),
        never_fired=never_fired,
        writes=writes,
    )


def _read(file: SuiteFile) -> Suite:
    reader, cases = EpisodeReader(file, FaultCase), []
    agent = reader.agent
    reader.default_to(usual_cases(agent.speaks_protocol, reader.has_model, agent.runs_alone))
    for own, scenario, common in reader.cases():
        for name, faults in reader.faults(own, scenario).items():
            common["variants"] += (variant_of(name, replace(scenario, faults=faults)),)
        if "inject" not in own and "start" in own:
            common["variants"] += (variant_of(SAVED_STATE, scenario),)
        elif "inject" not in own:
            common |= {"variants": (variant_of(CONTROL, scenario),), "shared_lead": None}
        cases.append(FaultCase(**common))
    return reader.suite(cases)


FAULTS = Kind(
    name="faults",
    shapes=lambda: shapes_for_programs("faults", {}, case_shape(CASE_KEYS)),
    read=_read,
    details=lambda _: FaultDetails,
)
