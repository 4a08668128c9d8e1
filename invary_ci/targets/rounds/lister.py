"""Listing a suite's tests. The worker that has loaded them is kept for the run that follows."""

import asyncio

from invary_ci.calls.secrets import Secrets
from invary_ci.checks.schema import compile_schema
from invary_ci.common.errors import NotJudged
from invary_ci.project.config import Project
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
        self._session: Session | None = None
        self._keeping: asyncio.Task[None] | None = None

    async def listing(self) -> Listing | Ending:
        session, found = Session(self._launch, self._runner), None
        try:
            await session.reset()
            # It loads while the tests are collected, and not while the first one waits.
            asyncio.get_running_loop().call_soon(compile_schema, {})
            found = await self._runner.listing(session)
        except NotJudged as error:
            found = Ending(problem=error.problem)
        finally:
            if isinstance(found, Listing) and found.tests and session.is_loaded:
                self._session, self._keeping = session, asyncio.create_task(self._keep())
                await asyncio.sleep(0)  # a task that has not begun would not close it
            else:
                await session.close()
        return Secrets(self._launch.project.root, self._launch.app.passed).redact_in(found)

    def hand_over(self, launch: Launch, job: Job) -> None:
        """If a worker of this launch would be no other. A recording needs it for second runs."""
        own, session = self._launch, self._session
        is_same = (own.app, own.providers) == (launch.app, launch.providers)
        is_here = self._keeping and self._keeping.get_loop() is asyncio.get_running_loop()
        if session and is_same and is_here:
            self._session = None
            heir = launch if launch.is_replay else launch.for_second_runs()
            job.resources.shared(Pool).adopt(session, heir)

    async def _keep(self) -> None:
        """Until its event loop ends."""
        try:
            await asyncio.Future()
        finally:
            session, self._session = self._session, None
            if session:
                await session.close()
