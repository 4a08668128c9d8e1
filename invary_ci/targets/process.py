"""A worker's process, as Invary sees it. `worker/supervisor.py` is the other end."""

import asyncio
import json
import os
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from invary_ci.base.files import MEGABYTE

START_SCRIPT = str(Path(__file__).with_name("worker") / "start.py")
_TICK = 0.05
_GRACE_SECONDS = 5
_LONGEST_MESSAGE = 256 * MEGABYTE  # one lists all the tests

Message = dict[str, Any]


class WorkerProcess:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process = process

    @classmethod
    async def start(
        cls, command: Sequence[str], root: Path, env: Mapping[str, str], log: Path
    ) -> Self:
        """Raises OSError."""
        with log.open("ab") as stderr:
            process = await asyncio.create_subprocess_exec(
                *command,
                cwd=root,
                env=env,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=stderr,
                start_new_session=True,
                limit=_LONGEST_MESSAGE,
            )
        return cls(process)

    def ask_for_sample(self) -> None:
        assert self._process.stdin
        self._process.stdin.write(b"\n")

    async def message(self, on_tick: Callable[[float], None]) -> Message | None:
        """None if the process has ended. `on_tick` gets the seconds since its last call."""
        reading = asyncio.ensure_future(self._read())
        try:
            while True:
                before = time.monotonic()
                if (await asyncio.wait([reading], timeout=_TICK))[0]:
                    return reading.result()
                if self._process.returncode is not None:
                    self.kill()  # a child of its own may hold the pipe open
                # In a long tick we were kept from running, perhaps with a call unread.
                on_tick(min(time.monotonic() - before, 4 * _TICK))
        finally:
            reading.cancel()

    def kill(self) -> None:
        kill_group(self._process.pid)

    async def end(self) -> int:
        """It is asked first, so that it can end a sample and whatever that has started."""
        process = self._process
        assert process.stdin
        process.stdin.close()
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGTERM)
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), _GRACE_SECONDS)
        finally:
            if process.returncode is None:
                self.kill()
        return await process.wait()

    async def _read(self) -> Message | None:
        assert self._process.stdout
        while line := await self._process.stdout.readline():
            # A wrapper of the interpreter, or a `sitecustomize`, may print before the worker does.
            with suppress(ValueError):
                if isinstance(message := json.loads(line), dict):
                    return message
        return None


def kill_group(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if hasattr(os, "killpg"):
            os.killpg(pid, signal.SIGKILL)
        else:
            os.kill(pid, signal.SIGTERM)
