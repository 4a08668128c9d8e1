"""The one sampling loop: screen, ask the gate, and take what it needs until it has decided."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable

from invary_ci.base.problem import Problem
from invary_ci.gate.decide import is_doubtful
from invary_ci.gate.shares import Allotment, is_large_screening
from invary_ci.run.job import Job, Resources
from invary_ci.run.kinds import kind_of
from invary_ci.run.plan import Plan, Task
from invary_ci.run.samples import Samples

# A model that skips a step one time in ten skips it this often more once in ten thousand runs.
_MORE_TRIES = 4


class CaseSampler:
    """Every variant of one case at one provider."""

    def __init__(self, job: Job) -> None:
        self.job, self.kind = job, kind_of(job)
        self.variants: dict[str, Samples] = {}
        for name in job.case.variant_names:
            self.variants[name] = Samples(self.kind, name, self.variants)
            job.recorder.expect(self.kind.recorded_as(name))

    async def screen(self) -> None:
        control = self.kind.control_variant
        if control:
            await self._screen(self.variants[control])
            self.kind.obstacle = _obstacle(self.variants[control])
        rest = (samples for name, samples in self.variants.items() if name != control)
        await self.job.together(map(self._screen, rest))

    @property
    def doubtful(self) -> list[Samples]:
        """Those that this run has screened, and that wait for their share of the rate."""
        fresh = (samples for samples in self.variants.values() if samples.has_live_screening)
        return [samples for samples in fresh if is_doubtful(samples.evidence)]

    def is_large(self, samples: Samples) -> bool:
        return is_large_screening(samples.screened, self.job.plan.policy)

    def allot(self, allotment: Allotment, regressions: int) -> None:
        for samples in self.doubtful:
            if samples.decision.change != "regressed" or samples.share is None:
                samples.allot(allotment.share(self.is_large(samples), regressions))

    async def confirm(self) -> None:
        every = self.variants.values()
        while needy := [each for each in every if each.can_take and not each.decision.is_final]:
            await self.job.together(map(self._confirm, needy))

    def save(self, finished: bool) -> None:
        for samples in self.variants.values():
            samples.tell_recorder()
        self.job.recorder.save(finished)

    def close(self) -> None:
        """The variants refer to each other, which would keep the cassette's bodies in memory."""
        self.variants.clear()

    async def _screen(self, samples: Samples) -> None:
        """All that was recorded is taken, whatever the flags say, so that its verdict stands."""
        wanted = self.job.options.samples_for(self.job.case.samples)
        recorded = samples.recorded_sources()
        screened = next((n for n, source in enumerate(recorded) if source != "screen"), None)
        await samples.take(max(wanted, len(recorded)) if screened is None else screened, "screen")
        # If a later turn has changed, the samples that confirmed the old one are of no use.
        if screened is not None and samples.is_replayed:
            await samples.take(len(recorded) - screened, "confirm")
        await samples.take(wanted - len(samples.observations), "screen")
        for _ in range(_MORE_TRIES if samples.has_live_screening else 0):
            if self.kind.missed_its_mark(samples.variant, samples.observations):
                await samples.take(1, "screen")
        await samples.replay_former()

    async def _confirm(self, samples: Samples) -> None:
        decision = samples.decision
        if numbers := decision.repeat or samples.repeatable(decision.need):
            await samples.repeat(numbers)
            return
        count = -(-decision.need // self.job.case.episodes_in(samples.variant))
        former = [samples.take_former(count)] if decision.needs_former else []
        before = len(samples.evidence.samples)
        await self.job.together([samples.take(count, "confirm"), *former])
        # An attack whose payload never arrives gives no sample, however often it is tried.
        is_empty = len(samples.evidence.samples) == before
        samples.empty_rounds = samples.empty_rounds + 1 if is_empty else 0
        samples.can_take &= samples.empty_rounds <= _MORE_TRIES * self.kind.is_episode


class Screener:
    """Screens cases. A control that several of them share is screened once, even if unselected."""

    def __init__(self, plan: Plan, resources: Resources) -> None:
        self._plan, self._resources = plan, resources
        self._controls: dict[tuple[str, str, str], asyncio.Task[CaseSampler]] = {}

    @property
    def controls(self) -> Iterable[asyncio.Task[CaseSampler]]:
        return self._controls.values()

    async def screen(self, task: Task) -> CaseSampler:
        sampler = CaseSampler(Job(self._plan, task, self._resources))
        if sampler.kind.is_shared_control:
            if task.key not in self._controls:
                self._controls[task.key] = asyncio.create_task(self._screen(sampler))
            return await self._controls[task.key]
        if sampler.kind.control_case:
            control = await self.screen(Task(task.suite, sampler.kind.control_case, task.provider))
            sampler.kind.shared_control = control.kind
            sampler.kind.obstacle = control.kind.obstacle
        return await self._screen(sampler)

    async def _screen(self, sampler: CaseSampler) -> CaseSampler:
        try:
            await sampler.screen()
        except BaseException:  # what was paid for is kept, even after Ctrl-C
            sampler.save(finished=False)
            raise
        if sampler.kind.is_shared_control:  # unless it is selected, nothing else saves it
            sampler.save(finished=self._plan.options.mode == "record")
        return sampler


def _obstacle(control: Samples) -> Problem | None:
    """Why nothing beside this control can be judged. A stray failure of a model is no reason."""
    decision, entry = control.decision, control.entry
    if decision.status == "inconclusive" and (problem := control.problem):
        return Problem(problem.kind, f"the control was not judged: {problem.cause}", problem.remedy)
    may_be_noise = entry is not None and entry.passed > 0 and decision.screening is not None
    works = may_be_noise or any(not sample.failed for sample in decision.pooled)
    if decision.status == "pass" or (works and not any(s.did_harm for s in decision.pooled)):
        return None
    evidence = next(f.evidence for _, judged in control.judged for f in judged.findings)
    cause = f"the control fails, with no fault and no attack: {evidence}"
    return Problem(
        "unjudgeable",
        cause,
        "Make the control pass first. The mistake may be in the agent, the world or `expect`.",
    )
