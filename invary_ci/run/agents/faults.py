"""Running a fault case."""

from typing import Any

from invary_ci.base.problem import Problem
from invary_ci.results.result import Result
from invary_ci.run.agents.episodes import (
    at_once,
    blocked_by,
    case_of,
    control_of,
    play,
    unless_unfired,
    with_control,
)
from invary_ci.run.agents.failures import attach, most_telling, result_of
from invary_ci.run.job import Job
from invary_ci.run.meter import Meter
from invary_ci.suite.agents.episodes import CONTROL
from invary_ci.suite.agents.faults import FaultCase
from invary_ci.suite.agents.scenario import Scenario


def first_requests(job: Job) -> dict[str, bytes | None]:
    return dict.fromkeys(job.case.variant_names)


async def run_case(job: Job) -> list[Result]:
    case = case_of(job)
    job.recorder.expect(case.variant_names)
    control = await control_of(job, _run_control)
    scenarios = case.scenarios if isinstance(case, FaultCase) else {}
    blocked = blocked_by(control)
    results = await at_once(_run(job, *pair, blocked) for pair in scenarios.items())
    return with_control(job, control, results)


async def _run_control(job: Job) -> Result:
    scenario = case_of(job).own_control
    assert scenario is not None
    return await _run(job, CONTROL, scenario)


async def _run(
    job: Job, variant: str, scenario: Scenario, blocked: Problem | None = None
) -> Result:
    meter = Meter(job.provider.prices)
    played = [] if blocked else await play(job, variant, scenario, meter)
    trials = [unless_unfired(trial, proof=["no_extra_effect"]) for trial in played]
    result = result_of(job, variant, trials, meter, blocked)
    result.details = _coverage(scenario)
    attach(job, result, most_telling(trials), None if variant == CONTROL else {})
    return result


def _coverage(scenario: Scenario) -> dict[str, Any]:
    """Each result names all the tools that write, so that any selection knows what it left out."""
    return {
        "faults": [[fault.tool, fault.at, fault.do] for fault in scenario.faults],
        "writes": {
            name: {"risk": tool.writes.risk, "proxied": bool(tool.upstream)}
            for name, tool in scenario.world.tools.items()
            if tool.writes
        },
    }
