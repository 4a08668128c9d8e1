"""Working through a plan: screen everything, share out the false-alarm rate, and confirm."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Iterator, Sequence
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from invary_ci.gate.shares import Allotment
from invary_ci.results.report import Report
from invary_ci.results.result import grouped
from invary_ci.run.conclude import report_of
from invary_ci.run.cores import on_all_cores
from invary_ci.run.job import Resources, at_once
from invary_ci.run.options import Options
from invary_ci.run.plan import Plan, Task, make_plan
from invary_ci.run.results import Finished, finish
from invary_ci.run.sampling import CaseSampler, Screener
from invary_ci.suite.config import Project
from invary_ci.suite.model import Suite

if TYPE_CHECKING:
    from invary_ci.calls.client import Client

Progress = Callable[[int, int], None]  # tasks done, and in all


def run_suites(
    project: Project, suites: Sequence[Suite], options: Options, progress: Progress | None = None
) -> Report:
    return run_plan(make_plan(project, suites, options), progress)


def run_plan(plan: Plan, progress: Progress | None = None) -> Report:
    return report_of(plan, run_tasks(plan, progress))


def run_tasks(plan: Plan, progress: Progress | None = None) -> list[Finished]:
    def replay(tasks: Sequence[Task]) -> list[Finished]:
        return asyncio.run(_Run(replace(plan, tasks=tasks), None).execute())

    # The user's code has processes of its own already.
    if plan.options.mode != "replay" or any(task.case.runs_code for task in plan.tasks):
        return asyncio.run(_Run(plan, progress).execute())
    return on_all_cores(replay, plan.tasks)


class _Run:
    def __init__(self, plan: Plan, progress: Progress | None) -> None:
        self._plan, self._progress = plan, progress or (lambda done, total: None)
        self._resources = Resources(plan, _open_clients(plan))
        self._screener = Screener(plan, self._resources)
        self._done: dict[int, list[Finished]] = {}
        self._unfinished: dict[int, CaseSampler] = {}
        self._small_screenings = 0

    async def execute(self) -> list[Finished]:
        self._progress(0, len(self._plan.tasks))
        try:
            await at_once(self._workers())
            await self._confirm_doubts()
            self._charge_unselected_controls()
        finally:
            for control in self._screener.controls:
                control.cancel()
            await asyncio.gather(*self._screener.controls, return_exceptions=True)
            for sampler in self._unfinished.values():  # what was paid for is kept, after Ctrl-C too
                sampler.save(finished=False)
            await self._resources.aclose()
        finished = [each for number in sorted(self._done) for each in self._done[number]]
        if not any(each.runs_application for each in finished):
            return finished
        from invary_ci.run.apps.whole_suite import unjudged_if_no_model_call

        return unjudged_if_no_model_call(self._plan, finished)

    def _workers(self) -> Iterator[Coroutine[None, None, None]]:
        """All providers at once, each at its own pace."""
        tasks = self._plan.tasks
        for name, numbers in grouped(range(len(tasks)), lambda n: tasks[n].provider.name).items():
            client, queue = self._resources.clients.get(name), iter(numbers)
            width = client.width if client else self._plan.options.local_width
            for _ in range(min(width, len(numbers))):
                yield self._screen(queue)

    async def _screen(self, queue: Iterator[int]) -> None:
        for number in queue:
            sampler = self._unfinished[number] = await self._screener.screen(
                self._plan.tasks[number]
            )
            if self._resources.clients:
                with_entry = (samples for samples in sampler.variants.values() if samples.entry)
                self._small_screenings += sum(not sampler.is_large(each) for each in with_entry)
            if sampler.doubtful:
                sampler.save(finished=False)
            else:
                await sampler.confirm()
                self._finish(number)
            await asyncio.sleep(0)  # a replay never waits, and would not notice Ctrl-C

    async def _confirm_doubts(self) -> None:
        waiting = list(self._unfinished.values())
        doubtful = [(sampler, samples) for sampler in waiting for samples in sampler.doubtful]
        allotment = Allotment(
            in_baselines=self._plan.results_in_baselines,
            small=self._small_screenings,
            doubtful=sum(not sampler.is_large(samples) for sampler, samples in doubtful),
        )
        regressions, found = -1, 0
        while found > regressions:
            regressions = found
            for sampler in waiting:
                sampler.allot(allotment, regressions)
            await at_once(sampler.confirm() for sampler in waiting)
            found = sum(samples.decision.change == "regressed" for _, samples in doubtful)
        for number in list(self._unfinished):
            self._finish(number)

    def _finish(self, number: int) -> None:
        sampler = self._unfinished.pop(number)
        sampler.save(finished=True)
        self._done[number] = finish(sampler)
        sampler.close()
        self._progress(len(self._done), len(self._plan.tasks))

    def _charge_unselected_controls(self) -> None:
        """Such a control has no result, so what it spent is put down to one that needed it."""
        for sampler in (control.result() for control in self._screener.controls):
            suite, _, provider = sampler.job.task.key
            for usage in (s.meter.usage for s in sampler.variants.values() if s.meter.live):
                keys = (task.key for task in self._plan.tasks)
                own = self._done[
                    next(n for n, k in enumerate(keys) if (k[0], k[2]) == (suite, provider))
                ]
                result = msgspec.structs.replace(own[0].result, usage=own[0].result.usage + usage)
                own[0] = msgspec.structs.replace(own[0], result=result)


def _open_clients(plan: Plan) -> dict[str, Client]:
    if plan.options.mode == "replay":
        return {}
    from invary_ci.calls.client import Client, Limits

    limits = Limits(plan.options.max_calls, plan.options.concurrency)
    providers = {task.provider.name: task.provider for task in plan.tasks}
    return {name: Client(provider, limits) for name, provider in providers.items()}
