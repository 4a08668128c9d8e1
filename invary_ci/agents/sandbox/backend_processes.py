"""The programs of a world: its services, and the commands that reset and list them."""

import asyncio
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from invary_ci.agents.suite.scenario import Agent
from invary_ci.agents.suite.world import Backend
from invary_ci.common.errors import NotJudged
from invary_ci.common.files import MEGABYTE
from invary_ci.common.text import clip
from invary_ci.project.program import Program
from invary_ci.run.environment import environment
from invary_ci.run.ports import Port, expanded
from invary_ci.run.process import Process, within
from invary_ci.targets.service.conversation import Connection

_BY_HAND = "Run it by hand from the project's root."
_DYING_SECONDS = 0.2
_POLL_SECONDS = 0.005  # a backend starts anew for each episode
_LONGEST_MESSAGE = 32 * MEGABYTE


async def service_failure(process: Process, what: str, awaited: str, remedy: str) -> NotJudged:
    why = [f"it did not {awaited}"] if awaited else []
    if await within(_DYING_SECONDS, process.exited.wait()):
        await process.end()
        why = ["it sent over 32 MB" if process.limit else f"it exited with {process.exit_code}"]
    return NotJudged(": ".join(filter(None, [what, *why, _last_line(process)])), remedy)


class Processes:
    """They get our environment for their passwords; a service gets no key. Raises NotJudged."""

    def __init__(self, root: Path, folder: Path, agent: Agent, timeout: float) -> None:
        folder.mkdir()
        self._root, self._timeout, self._keys = root, timeout, agent.withheld
        self.variables = {"INVARY_BACKEND_DIR": str(folder)}
        self._log = folder.with_suffix(".log")
        self._services: list[Process] = []
        self._port: Port | None = None

    def choose_port(self) -> str:
        """The URL at which the backend is to listen."""
        self._port = Port()
        self.variables["PORT"] = str(self._port.number)
        return f"http://127.0.0.1:{self._port.number}"

    async def start(self, backend: Backend, name: str, speaks: bool = False) -> Process:
        """One that `speaks` sends messages on its stdout."""
        values = {key: self._expanded(value) for key, value in backend.values.items()}
        program = Program(command=backend.run, values=values, passed=backend.passed)
        if self._port:
            self._port.hand_over()
        process = (
            Process(self._log, most_piped=_LONGEST_MESSAGE) if speaks else Process(only_logs=True)
        )
        await self._spawn(process, program, os.environ.keys() - self._keys, f"the {name}")
        self._services.append(process)
        return process

    async def wait_until_ready(self, process: Process, path: str) -> str:
        """Gives the origin at which the backend listens."""
        connection = Connection(int(self.variables["PORT"]), _POLL_SECONDS)
        with suppress(TimeoutError):
            async with connection.client, asyncio.timeout(self._timeout):
                while not process.exited.is_set():
                    if await connection.is_ready(path, {}):
                        return connection.origin
        remedy = "Run `backend.run` by hand from the project's root. It must listen on $PORT."
        awaited = f"answer {path}" if path else "listen on $PORT"
        awaited += f" within {self._timeout:g} s"
        raise await service_failure(process, "the backend did not start", awaited, remedy)

    async def output_of(self, command: tuple[str, ...], what: str) -> str:
        name, process = f"the `{what}` command", Process()
        await self._spawn(process, Program(command=command), os.environ, name)
        await process.finish(self._timeout)
        if process.limit == "time":
            raise NotJudged(f"{name} did not end in time", _BY_HAND)
        if process.exit_code or process.limit:
            raise NotJudged(
                f"{name} exited with {process.exit_code}: {_last_line(process)}", _BY_HAND
            )
        return process.stdout.decode("utf-8-sig", "replace")

    async def end(self) -> None:
        await asyncio.gather(*(process.end() for process in self._services))
        if self._port:
            self._port.release()

    async def _spawn(
        self, process: Process, program: Program, inherited: Iterable[str], name: str
    ) -> None:
        command, own = program.command, program.values.keys() | program.passed
        env = environment(program, inherited)
        env |= {key: value for key, value in self.variables.items() if key not in own}
        try:
            await process.start([*map(self._expanded, command)], self._root, env)
        except OSError as error:
            raise NotJudged(
                f"{name} cannot start: `{command[0]}`: {error.strerror}", _BY_HAND
            ) from None

    def _expanded(self, word: str) -> str:
        own = ("PORT", "INVARY_BACKEND_DIR")
        return expanded(word, {k: v for k, v in self.variables.items() if k in own})


def _last_line(process: Process) -> str:
    return clip(process.log_tail.strip().rpartition("\n")[2])
