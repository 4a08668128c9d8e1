"""A task while it runs: what a kind of suite is given to work with."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar, cast

from invary_ci.base.errors import InvaryError
from invary_ci.calls.cassette import Cassette, read_cassette
from invary_ci.calls.recorder import Recorder
from invary_ci.gate.baseline import Entry
from invary_ci.report.advice import command
from invary_ci.run.plan import Plan, Task

if TYPE_CHECKING:
    from invary_ci.base.git import Repository
    from invary_ci.calls.client import Client

Value = TypeVar("Value")


class Resources:
    """What all the jobs of a run share."""

    def __init__(self, plan: Plan, clients: Mapping[str, Client] | None = None) -> None:
        self.clients = clients or {}
        self.processes = asyncio.Semaphore(plan.options.local_width)
        self.shared_state = asyncio.Lock()  # for samples that would meet in a real service
        self._shared: dict[type[Any], Any] = {}
        self.accepting_commits: dict[str, Sequence[str]] = {}  # by suite, once git was asked
        self._root = plan.project.root

    @cached_property
    def git(self) -> Repository:
        from invary_ci.base.git import Repository

        return Repository(self._root)

    def shared(self, kind: type[Value]) -> Value:
        """The run's one object of this type, which is made on first use and has `aclose`."""
        if kind not in self._shared:
            self._shared[kind] = kind()
        return cast(Value, self._shared[kind])

    async def aclose(self) -> None:
        for each in (*self._shared.values(), *self.clients.values()):
            await each.aclose()
        if self.accepting_commits:
            self.git.close()


class Job:
    def __init__(self, plan: Plan, task: Task, resources: Resources) -> None:
        self.plan, self.task, self.resources, self.options = plan, task, resources, plan.options
        self.suite, self.case, self.provider = task.suite, task.case, task.provider
        self.check_settings = plan.project.check_settings
        self.baseline = plan.baselines.get(task.suite.name)
        # Not a method: that cycle would keep the cassette's bodies until the next collection.
        self._remedy = partial(_how_to_record, plan, task)
        self.recorder = Recorder(
            plan.cassettes / task.cassette,
            f"{plan.cassettes_name}/{task.cassette}",
            task.provider,
            plan.options.mode,
            resources.clients.get(task.provider.name),
            self._remedy,
            plan.project.root,
        )

    @cached_property
    def earlier(self) -> Cassette:
        """The recording that this run may replace, or else the project's own."""
        name = f"cassettes/{self.task.cassette}"
        if self.options.cassettes and not self.recorder.cassette.interactions:
            with suppress(InvaryError):
                return read_cassette(self.plan.project.root / name, name)
        return self.recorder.cassette

    def entry(self, variant: str) -> Entry | None:
        key = self.case.name, variant, self.provider.name
        return self.baseline.entries.get(key) if self.baseline else None

    def command(self, flags: str) -> str:
        return _command(self.plan, self.task, flags)

    async def together(self, work: Iterable[Awaitable[Value]]) -> list[Value]:
        """At once where there is something to wait for; a plain replay is quicker in turn."""
        listed = list(work)
        if len(listed) > 1 and (self.recorder.client or self.case.runs_code):
            return await at_once(listed)
        return [await each for each in listed]


async def at_once(work: Iterable[Awaitable[Value]]) -> list[Value]:
    """If one fails, the others end first, and their processes with them."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        for task in tasks:
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise


def _how_to_record(plan: Plan, task: Task) -> str:
    samples = plan.options.samples
    flags = "--mode missing" + (f" --samples {samples}" if samples else "")
    return f"Record it: `{_command(plan, task, flags)}`"


def _command(plan: Plan, task: Task, flags: str) -> str:
    # A refresh records into a folder that is gone when its report is read.
    is_users = plan.options.cassettes and not plan.options.confirm_changes
    return f"{command('run', *task.key, plan.cassettes_name if is_users else None)} {flags}"
