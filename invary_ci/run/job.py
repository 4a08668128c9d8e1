"""A task while it runs: what a kind of suite is given to work with."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Iterable
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from invary_ci.calls.recorder import Recorder
from invary_ci.gate.baseline import Entry
from invary_ci.report.advice import command
from invary_ci.run.plan import Plan, Task

if TYPE_CHECKING:
    from invary_ci.calls.client import Client

Value = TypeVar("Value")


class Job:
    def __init__(self, plan: Plan, task: Task, client: Client | None) -> None:
        self.plan, self.options, self.check_settings = (
            plan,
            plan.options,
            plan.project.check_settings,
        )
        self.suite, self.case, self.provider = task.suite, task.case, task.provider
        self.baseline = plan.baselines.get(task.suite.name)
        self._is_live = client is not None
        cassette = task.cassette
        name = f"{plan.cassettes_name}/{cassette}"
        # Not a method: that cycle would keep the cassette's bodies until the next collection.
        remedy = partial(_how_to_record, task, plan.options.samples)
        self.recorder = Recorder(
            plan.cassettes / cassette, name, task.provider, plan.options.mode, client, remedy
        )

    def entry(self, variant: str) -> Entry | None:
        key = self.case.name, variant, self.provider.name
        return self.baseline.entries.get(key) if self.baseline else None

    def command(self, flags: str) -> str:
        return f"{command('run', self.suite.name, self.case.name, self.provider.name)} {flags}"

    async def together(self, work: Iterable[Awaitable[Value]]) -> list[Value]:
        """At once where there is a network to wait for; a replay is quicker in turn."""
        listed = list(work)
        if self._is_live and len(listed) > 1:
            return await asyncio.gather(*listed)
        return [await each for each in listed]


def _how_to_record(task: Task, samples: int | None) -> str:
    flags = "--mode missing" + (f" --samples {samples}" if samples else "")
    return f"Record it: `{command('run', *task.key)} {flags}`"
