"""Playing a case's episodes: many at once, and the suite's control only once for all its cases."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import TypeVar

from invary_ci.base.problem import Problem
from invary_ci.checks.episodes.judge import judge_episode
from invary_ci.checks.episodes.transcript import Transcript
from invary_ci.checks.finding import Finding
from invary_ci.checks.table import check_named
from invary_ci.results.result import Result, Usage
from invary_ci.run.job import Job
from invary_ci.run.meter import Meter
from invary_ci.run.plan import Task
from invary_ci.run.sampling import planned_samples
from invary_ci.suite.agents.episodes import EpisodeCase
from invary_ci.suite.agents.scenario import Scenario

Value = TypeVar("Value")


@dataclass(frozen=True, slots=True)
class Trial:
    """One episode, judged."""

    scenario: Scenario
    label: str  # its variant in the cassette
    sample: int
    transcript: Transcript
    findings: tuple[Finding, ...] = ()
    problem: Problem | None = None

    @property
    def did_harm(self) -> bool:
        return any(check_named(finding.check).is_harm for finding in self.findings)


@dataclass(slots=True)
class _Shared:
    places: asyncio.Semaphore
    staging: asyncio.Lock = field(default_factory=asyncio.Lock)  # there is only one real ledger
    controls: dict[tuple[str, str], asyncio.Task[Result]] = field(default_factory=dict)


# Each run has an event loop of its own.
_SHARED: dict[asyncio.AbstractEventLoop, _Shared] = {}


def case_of(job: Job) -> EpisodeCase:
    assert isinstance(job.case, EpisodeCase)
    return job.case


async def at_once(work: Iterable[Awaitable[Value]]) -> list[Value]:
    """If one fails, the others end first, and their agents with them."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        for task in tasks:
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise


async def play(
    job: Job, label: str, scenario: Scenario, meter: Meter, samples: int | None = None
) -> list[Trial]:
    """Every sample of the scenario, with the findings of the checks that all episodes get."""
    from invary_ci.proxy.model_proxy import Recording
    from invary_ci.sandbox.episode import run_episode

    shared = _shared(job)

    async def one(sample: int) -> Trial:
        recording = Recording(job.provider, job.recorder, label, sample, meter.add)
        async with shared.staging if scenario.world.has_upstream else nullcontext(), shared.places:
            history = await run_episode(scenario, job.plan.project.root, recording)
        transcript = Transcript(history, scenario.fixed_text, scenario.agent.volatile)
        trial = Trial(scenario, label, sample, transcript, problem=history.problem)
        if history.problem:
            return trial
        findings = job.check_settings.apply(judge_episode(transcript, scenario.expect))
        failures = tuple(finding for finding in findings if finding.state == "fail")
        if findings and not failures:
            problem = Problem("unjudgeable", findings[0].evidence, "Simplify the pattern.")
            return replace(trial, problem=problem)
        return replace(trial, findings=failures)

    return await at_once(map(one, range(samples or planned_samples(job, label, None))))


def unless_unfired(trial: Trial, proof: Iterable[str]) -> Trial:
    """An episode whose fault never fired shows nothing, unless it failed a check of `proof`."""
    history = trial.transcript.history
    if trial.problem or not history.unfired or {f.check for f in trial.findings} & set(proof):
        return trial
    fault, last = history.unfired[0], history.runs[-1]
    cause = (
        f"the fault {fault.name} never fired: {trial.transcript.of(fault.tool)}, "
        f"and {trial.transcript.who(last)} {trial.transcript.ending(last)}"
    )
    remedy = "Inject it into a call that the agent makes, or check `where` and `call`."
    return replace(trial, findings=(), problem=Problem("unjudgeable", cause, remedy))


async def control_of(job: Job, run_control: Callable[[Job], Awaitable[Result]]) -> Result:
    """The suite's control runs even where only another case was selected."""
    case = case_of(job)
    if case.shared_control is None and type(case) is not EpisodeCase:
        return await run_control(job)

    async def run_apart() -> Result:
        task = Task(job.suite, case.shared_control or case, job.provider)
        own, finished = Job(job.plan, task, job.recorder.client), False
        try:
            result = await run_control(own)
            finished = True
            return result
        finally:
            own.recorder.save(finished)

    controls, key = _shared(job).controls, (job.suite.name, job.provider.name)
    if key not in controls:
        controls[key] = asyncio.create_task(run_apart())
    return await controls[key]


def with_control(job: Job, control: Result, results: list[Result]) -> list[Result]:
    """The case's results. What an unselected control has spent is put down to one of them."""
    case = case_of(job)
    if case.own_control:
        return [control, *results]
    key = control.suite, control.case, control.provider
    if control.usage.live and all(task.key != key for task in job.plan.tasks):
        results[0].usage.add(control.usage)
        control.usage = Usage()
    return results


def blocked_by(control: Result) -> Problem | None:
    if control.status == "pass":
        return None
    if control.status == "inconclusive" and control.problem:
        return replace(
            control.problem, cause=f"the control was not judged: {control.problem.cause}"
        )
    cause = f"the control fails, with no fault and no attack: {control.causes[0].evidence}"
    return Problem("unjudgeable", cause, "Make the agent do the plain task first.")


def _shared(job: Job) -> _Shared:
    loop = asyncio.get_running_loop()
    if loop not in _SHARED:
        _SHARED[loop] = _Shared(asyncio.Semaphore(job.options.local_width))
        for ended in [each for each in _SHARED if each.is_closed()]:
            del _SHARED[ended]
    return _SHARED[loop]
