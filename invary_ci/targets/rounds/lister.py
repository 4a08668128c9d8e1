"""Listing a suite's tests. The workers that have loaded them are kept for the run that follows."""

import asyncio
import os

from invary_ci.calls.secrets import Secrets
from invary_ci.common.errors import NotJudged
from invary_ci.project.config import Project
from invary_ci.run.concurrency import at_once
from invary_ci.run.environment import preset_keys, with_keys
from invary_ci.run.job import Job
from invary_ci.run.suite import Suite
from invary_ci.targets.app.ending import Ending
from invary_ci.targets.app.runner import Launch, Pool
from invary_ci.targets.rounds.interface import Listing, TestRunner
from invary_ci.targets.rounds.session import Session


class Lister:
    def __init__(self, runner: TestRunner, project: Project, suite: Suite) -> None:
        app = with_keys(runner.app, preset_keys(suite.name, [project.root / "cassettes"], False))
        self._launch = Launch(app, project, project.reachable(suite.providers[0]), is_replay=True)
        self._runner = runner
        self._sessions: list[Session] = []
        self._keeping: asyncio.Task[None] | None = None

    async def listing(self, rounds: int) -> Listing | Ending:
        """The other workers for so many rounds collect meanwhile, on cores that would be idle."""
        app, found = self._launch.app, None
        most = 1 if app.command or app.runs_alone else min(app.workers or 1, os.cpu_count() or 1)
        self._sessions = [Session(self._launch, self._runner) for _ in range(min(most, rounds))]
        try:
            await self._sessions[0].reset()
            found, *_ = await at_once(map(self._runner.listing, self._sessions))
        except NotJudged as error:
            found = Ending(problem=error.problem)
        finally:
            is_loaded = all(each.is_loaded for each in self._sessions)
            if isinstance(found, Listing) and found.tests and is_loaded:
                self._keeping = asyncio.create_task(self._keep())
                await asyncio.sleep(0)  # a task that has not begun would not close them
            else:
                await self._close()
        return Secrets(self._launch.project.root, app.passed).redact_in(found)

    def hand_over(self, launch: Launch, job: Job) -> None:
        """If a worker of this launch would be no other. A recording needs it for second runs."""
        is_same = (self._launch.app, self._launch.providers) == (launch.app, launch.providers)
        is_here = self._keeping and self._keeping.get_loop() is asyncio.get_running_loop()
        while self._sessions and is_same and is_here:
            heir = launch if launch.is_replay else launch.for_second_runs()
            job.resources.shared(Pool).adopt(self._sessions.pop(), heir)

    async def _keep(self) -> None:
        """Until its event loop ends."""
        try:
            await asyncio.Future()
        finally:
            await self._close()

    async def _close(self) -> None:
        sessions, self._sessions = self._sessions, []
        await asyncio.gather(*(each.close() for each in sessions))
