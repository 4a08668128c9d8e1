"""Working through a plan: all providers at once, each at its own pace."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from invary_ci.base.text import counted
from invary_ci.results.report import Report
from invary_ci.results.result import Result
from invary_ci.run.conclude import conclude, mark_breakers, served_models
from invary_ci.run.cores import on_all_cores
from invary_ci.run.job import Job
from invary_ci.run.kinds import RUNNERS
from invary_ci.run.options import Options
from invary_ci.run.plan import Plan, Task, make_plan, unused_cassettes
from invary_ci.suite.config import Project
from invary_ci.suite.model import Suite

if TYPE_CHECKING:
    from invary_ci.calls.client import Client

Progress = Callable[[int, int], None]  # tasks done, and in all
# Seconds. Workers that start together stay in step, and each then waits for all the others.
_STAGGER = 0.1
_PARSING_ONLY = ("contract", "canary")


def run_suites(
    project: Project, suites: Sequence[Suite], options: Options, progress: Progress | None = None
) -> Report:
    return run_plan(make_plan(project, suites, options), progress)


def run_plan(plan: Plan, progress: Progress | None = None) -> Report:
    results = _results(plan, progress or (lambda done, total: None))
    mark_breakers(results, plan.naming_threshold)
    options = plan.options
    report = Report(
        mode=options.mode,
        fail_on=options.fail_on,
        false_alarm_rate=plan.project.false_alarm_rate,
        shard=plan.shard,
        results=results,
        served=served_models(results, plan.baselines),
        unused_cassettes=[] if options.mode == "live" else unused_cassettes(plan),
        warnings=list(_warnings(plan)),
    )
    return conclude(report)


def _results(plan: Plan, progress: Progress) -> list[Result]:
    def replay(tasks: Sequence[Task]) -> list[Result]:
        return asyncio.run(_execute(replace(plan, tasks=tasks), lambda done, total: None))

    # Agents have processes of their own already.
    if plan.options.mode != "replay" or any(s.kind not in _PARSING_ONLY for s in plan.suites):
        return asyncio.run(_execute(plan, progress))
    return on_all_cores(replay, plan.tasks)


async def _execute(plan: Plan, progress: Progress) -> list[Result]:
    done: dict[int, list[Result]] = {}
    queues: dict[str, list[int]] = {}
    for number, task in enumerate(plan.tasks):
        queues.setdefault(task.provider.name, []).append(number)
    clients = _open_clients(plan)

    async def work(queue: Iterator[int], client: Client | None, delay: float) -> None:
        await asyncio.sleep(delay)
        for number in queue:
            job = Job(plan, plan.tasks[number], client)
            try:
                done[number] = await RUNNERS[job.suite.kind].run_case(job)
            finally:  # what was paid for is kept, even after Ctrl-C
                job.recorder.save(finished=number in done)
            progress(len(done), len(plan.tasks))
            await asyncio.sleep(0)  # a replay never waits, and would not notice Ctrl-C

    workers = []
    for name, numbers in queues.items():
        client, queue = clients.get(name), iter(numbers)
        width = client.width if client else plan.options.local_width
        delays = (_STAGGER * at / width if client else 0 for at in range(min(width, len(numbers))))
        workers += [asyncio.create_task(work(queue, client, delay)) for delay in delays]
    progress(0, len(plan.tasks))
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
        for client in clients.values():
            await client.aclose()
    return [result for number in sorted(done) for result in done[number]]


def _open_clients(plan: Plan) -> dict[str, Client]:
    if plan.options.mode == "replay":
        return {}
    from invary_ci.calls.client import Client, Limits

    limits = Limits(plan.options.max_calls, plan.options.concurrency)
    providers = {task.provider.name: task.provider for task in plan.tasks}
    return {name: Client(provider, limits) for name, provider in providers.items()}


def _warnings(plan: Plan) -> Iterator[str]:
    for suite in plan.suites:
        yield from suite.warnings
        baseline = plan.baselines.get(suite.name)
        if baseline is None:
            continue
        cases = {case.name: case for case in suite.cases}
        providers = {provider.name for provider in suite.providers}
        current = [
            entry
            for entry in baseline.entries.values()
            if entry.provider in providers
            and entry.case in cases
            and entry.variant in cases[entry.case].variant_names
        ]
        gone = len(baseline.entries) - len(current)
        if gone and plan.options.baselines is None:
            yield (
                f"The baseline of `{suite.name}` has {counted(gone, 'result')} that the suite no "
                "longer has. `invary accept` removes what is gone."
            )
        sampled = (e for e in current if cases[e.case].needs_statistics(plan.options.samples))
        if thin := sum(not plan.test.can_confirm(entry.samples) for entry in sampled):
            yield thin_baseline_warning(suite.name, thin, plan.test.samples_needed())


def thin_baseline_warning(suite: str, results: int, needed: int) -> str:
    return (
        f"The baseline of `{suite}` has too few samples to confirm a drop in "
        f"{counted(results, 'result')}. Record {needed} samples: "
        f"`invary run --mode missing --samples {needed} && invary accept`"
    )
