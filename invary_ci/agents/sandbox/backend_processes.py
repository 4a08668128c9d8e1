"""The programs of a world: its services, and the commands that reset and list them."""

import asyncio
import os
import random
import re
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from invary_ci.agents.sandbox.process import Process, search_path
from invary_ci.agents.suite.agent import Agent
from invary_ci.agents.suite.world import Backend
from invary_ci.base.problem import NotJudged
from invary_ci.base.text import clip

_BY_HAND = "Run it by hand from the project's root."
_VARIABLE = re.compile(r"\$(PORT|INVARY_BACKEND_DIR)\b|\$\{(PORT|INVARY_BACKEND_DIR)\}")
_LOG_BYTES = 4000
_DYING_SECONDS = 0.2
# A port is free while its service starts. These are below the ones that the system hands out, so
# no other episode's server or connection is given one in that time.
_PORTS = range(20_000, 30_000)
_PORT_TRIES = 20
_promised: set[int] = set()
_Kind = TypeVar("_Kind", bound=Process)


class ServiceProcess(Process):
    """It may log without limit, since only the end is kept."""

    name = "service"
    on_output: Callable[[bytes], None] | None = None

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 1 and self.on_output:
            self.on_output(data)
        else:
            self.stderr = (self.stderr + data)[-_LOG_BYTES:]

    async def failure(self, what: str, awaited: str, remedy: str) -> NotJudged:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.exited.wait(), _DYING_SECONDS)
        why = [f"it did not {awaited}"] if awaited else []
        if self.exited.is_set():
            await self.end()
            why = [f"it exited with {self.exit_code}"]
        cause = ": ".join(filter(None, [f"the {self.name} {what}", *why, _last_line(self)]))
        return NotJudged(cause, remedy)


class Processes:
    """They get our environment for their passwords; a service gets no key. Raises NotJudged."""

    def __init__(self, root: Path, folder: Path, agent: Agent, timeout: float) -> None:
        folder.mkdir()
        self._root, self._timeout, self._keys = root, timeout, agent.key_variables
        self.variables = {"PATH": search_path(), "INVARY_BACKEND_DIR": str(folder)}
        self._services: list[ServiceProcess] = []
        self._reserved: socket.socket | None = None
        self._port = 0

    def choose_port(self) -> str:
        """The URL at which the backend is to listen."""
        self._reserved = socket.socket()
        for port in [*(p for p in random.sample(_PORTS, _PORT_TRIES) if p not in _promised), 0]:
            with suppress(OSError):
                self._reserved.bind(("127.0.0.1", port))
                break
        self._port = self._reserved.getsockname()[1]
        _promised.add(self._port)
        self.variables["PORT"] = str(self._port)
        return f"http://127.0.0.1:{self._port}"

    async def start(self, backend: Backend, name: str) -> ServiceProcess:
        inherited = {key: value for key, value in os.environ.items() if key not in self._keys}
        passed = {key: os.environ[own] for key, own in backend.passed.items() if own in os.environ}
        values = {key: self._expanded(value) for key, value in backend.values.items()}
        self._free_port()
        env = {"PYTHONUNBUFFERED": "1", **inherited, **self.variables, **passed, **values}
        process = await self._spawn(ServiceProcess, backend.run, env, f"the {name}")
        process.name = name
        self._services.append(process)
        return process

    async def output_of(self, command: Sequence[str], what: str) -> str:
        name = f"the `{what}` command"
        process = await self._spawn(Process, command, {**os.environ, **self.variables}, name)
        try:
            process.close_input()
            await asyncio.wait_for(process.exited.wait(), self._timeout)
        except TimeoutError:
            raise NotJudged(f"{name} did not end in time", _BY_HAND) from None
        finally:
            await process.end()
        if process.exit_code or process.flooded:
            raise NotJudged(
                f"{name} exited with {process.exit_code}: {_last_line(process)}", _BY_HAND
            )
        return process.stdout.decode("utf-8-sig", "replace")

    async def end(self) -> None:
        self._free_port()
        await asyncio.gather(*(process.end() for process in self._services))
        _promised.discard(self._port)

    def _free_port(self) -> None:
        if self._reserved:
            self._reserved.close()

    async def _spawn(
        self, kind: type[_Kind], command: Sequence[str], env: dict[str, str], name: str
    ) -> _Kind:
        try:
            return await kind.start([*map(self._expanded, command)], self._root, env)
        except OSError as error:
            raise NotJudged(
                f"{name} cannot start: `{command[0]}`: {error.strerror}", _BY_HAND
            ) from None

    def _expanded(self, word: str) -> str:
        """No shell runs the command, and yet most servers take their port as an argument."""
        return _VARIABLE.sub(lambda found: self.variables.get(found[1] or found[2], found[0]), word)


def _last_line(process: Process) -> str:
    return clip(process.stderr.decode(errors="replace").strip().rpartition("\n")[2])
