"""The runners of a whole run, lent to one sample at a time."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from invary_ci.targets.runner import Launch, Runner

_MOST_IDLE = 8  # of other applications; each holds a whole interpreter in memory


class Pool:
    def __init__(self) -> None:
        self.launches: dict[tuple[str, str], tuple[Launch, asyncio.Semaphore]] = {}
        self._idle: list[Runner] = []  # the longest unused first

    @asynccontextmanager
    async def runner(self, launch: Launch) -> AsyncIterator[Runner]:
        runner = next((each for each in reversed(self._idle) if each.launch is launch), None)
        if runner:
            self._idle.remove(runner)
        elif len(self._idle) >= _MOST_IDLE:
            await self._idle.pop(0).close()
        runner = runner or Runner(launch)
        try:
            yield runner
        except BaseException:
            await runner.close()
            raise
        self._idle.append(runner)

    async def aclose(self) -> None:
        idle, self._idle = self._idle, []
        await asyncio.gather(*(runner.close() for runner in idle))
