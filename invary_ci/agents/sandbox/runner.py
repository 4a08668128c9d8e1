"""What starts an agent's processes. It outlives an episode, with its endpoint and its imports."""

import asyncio
import fcntl
import json
import os
import re
import sys
import termios
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct

from invary_ci.agents.suite.scenario import Agent
from invary_ci.common.errors import NotJudged
from invary_ci.run.environment import environment
from invary_ci.run.process import Process
from invary_ci.targets.app.ending import Ending
from invary_ci.targets.app.runner import IMPORT_SECONDS, Launch, Runner
from invary_ci.targets.app.spec import START_SCRIPT

_PLAIN_FLAGS = ("-u", "-B", "-P", "-O", "-OO")  # with any other, the command is run as it is
_PIECE_BYTES = 1 << 16
_WORKER_ENDED = "its worker has ended"
Libraries = dict[str, dict[str, str]]  # modules, each with the variables that were set for it


class PipedProcess(Process):
    """We hold both ends of its input, and so can tell how much of that it has read."""

    on_output: Callable[[], None] = staticmethod(lambda: None)
    written = 0  # bytes

    async def open(self) -> Self:
        (self._stdin, to_input), (self._output, self._stdout) = os.pipe(), os.pipe()
        self._loop = asyncio.get_running_loop()
        self._input, _ = await self._loop.connect_write_pipe(
            asyncio.Protocol, FileIO(to_input, "w")
        )
        os.set_blocking(self._output, False)
        self._loop.add_reader(self._output, self._on_readable)
        return self

    def link_pipes(self, folder: Path) -> None:
        """For a fork. Were they named pipes, to open /dev/stdin would hang once the input ends."""
        for name, number in (("input", self._stdin), ("stdout", self._stdout)):
            (folder / name).unlink(missing_ok=True)
            (folder / name).symlink_to(f"/proc/{os.getpid()}/fd/{number}")

    @property
    def has_read(self) -> int:
        """Bytes of its input."""
        piped = int.from_bytes(fcntl.ioctl(self._stdin, termios.FIONREAD, bytes(4)), sys.byteorder)
        return self.written - self._input.get_write_buffer_size() - piped

    def write(self, data: bytes) -> None:
        self.written += 0 if self._input.is_closing() else len(data)
        super().write(data)

    def catch_up(self) -> None:
        """With all that it has printed so far."""
        with suppress(BlockingIOError):
            while not self.limit and (piece := os.read(self._output, _PIECE_BYTES)):
                self.pipe_data_received(1, piece)

    def release(self) -> None:
        if self._input.get_write_buffer_size():
            self._input.abort()
        self.close_input()
        self._loop.remove_reader(self._output)
        for each in (self._stdin, self._output, self._stdout):
            os.close(each)
        if hasattr(self, "_transport"):
            self._transport.close()

    def _on_readable(self) -> None:
        self.catch_up()
        if self.limit:
            self._loop.remove_reader(self._output)
        self.on_output()


class PythonCommand(Struct, frozen=True):
    interpreter: Sequence[str]  # with its flags
    arguments: Sequence[str]
    path: str  # where it looks first for a module, if anywhere

    @classmethod
    def of(cls, command: Sequence[str], root: Path) -> "PythonCommand | None":
        at = next((n for n, word in enumerate(command) if n and word not in _PLAIN_FLAGS), 0)
        is_python = re.fullmatch(r"python[\d.]*", os.path.basename(command[0]))
        if not (at and is_python and sys.platform == "linux"):
            return None
        is_module = command[at] == "-m" and command[at + 1 :]
        if not (is_module or (command[at].endswith(".py") and (root / command[at]).is_file())):
            return None
        folder = root if is_module else (root / command[at]).resolve().parent
        is_left_out = "-P" in command[:at] or command[at] == START_SCRIPT
        return cls(command[:at], command[at:], "" if is_left_out else str(folder))


class AgentRunner(Runner):
    """It runs one process at a time. So two of one episode share nothing that an import made."""

    def __init__(self, launch: Launch, libraries: Libraries) -> None:
        super().__init__(launch)
        # With a fixed seed, a key that is made by `hash` would outlive a restart.
        self._variables = environment(launch.app)
        self._script = PythonCommand.of(launch.app.command, self._root)
        self._libraries, self._imported = libraries, -1

    async def prepare(self, variables: Mapping[str, str]) -> None:
        """Outside any sample. `variables` are the same for each process. Raises NotJudged."""
        script, launch, app = self._script, self.launch, self._app
        assert isinstance(app, Agent)
        self._given = self._variables | dict(variables)
        if not app.speaks_protocol:
            self._resolved(app.command, "interpreter" if app.function else "run")
        if script and not launch.fork_obstacle and self._imported < len(self._libraries):
            try:
                obstacle = await self._import(script)
            except NotJudged:
                obstacle = "it cannot be started"  # which the command itself will show
            launch.fork_obstacle = launch.fork_obstacle or obstacle
        if launch.fork_obstacle:
            await self._end_process()
            self.endpoint.problem = None

    @asynccontextmanager
    async def process(self, variables: Mapping[str, str]) -> AsyncIterator[PipedProcess]:
        """`variables` are this process's own. Raises NotJudged."""
        folder = self.folder
        for name in ("stderr", "result.json", "libraries.json"):
            (folder / name).unlink(missing_ok=True)
        own = {**variables, **({"INVARY_RESULT": str(self._outcome)} if self._app.function else {})}
        process = await PipedProcess(folder / "stderr").open()
        try:
            if self._process:
                await self._fork(process, own)
            else:
                await self._spawn_command(process, own)
            yield process
        finally:
            try:
                process.stop()
                if process.pid:
                    await process.exited.wait()
            finally:
                process.release()
                self.endpoint.problem = None
        if self._process and process.last_news is None:
            self.launch.fork_obstacle = _WORKER_ENDED
        with suppress(OSError, ValueError):
            self._libraries |= json.loads((folder / "libraries.json").read_bytes())

    def ending_of(self, process: Process) -> Ending:
        """Of a function or a command, as any other suite would see it."""
        with suppress(OSError, ValueError):
            return msgspec.json.decode(self._outcome.read_bytes(), type=Ending)
        return Ending(exit_code=process.exit_code or None, stderr=process.log_tail)

    @property
    def _outcome(self) -> Path:
        return self.folder / "result.json"

    async def _import(self, script: PythonCommand) -> str | None:
        """Why it cannot be forked."""
        if self._process is None:
            command = [*script.interpreter, START_SCRIPT, "script", str(self.folder)]
            await self._start(command, {}, self._given)
        self._imported, worker = len(self._libraries), self._worker
        ours: Libraries = {"invary_worker.main": {}} if self._app.function else {}  # it calls that
        self._write_settings({"libraries": ours | self._libraries, "path": script.path})
        worker.write(b"i")
        worker.seconds = 0
        said = await worker.supervise(worker.receive(), self._app.timeout + IMPORT_SECONDS)
        if self.endpoint.problem:
            return "a library makes a call when it is imported"
        return said.get("obstacle") if said else _WORKER_ENDED

    async def _fork(self, process: PipedProcess, variables: Mapping[str, str]) -> None:
        assert self._script
        process.link_pipes(self.folder)
        path, arguments = self._script.path, self._script.arguments
        self._write_settings({"arguments": arguments, "path": path, "variables": variables})
        if "pid" not in await self._start_sample(process):
            self.launch.fork_obstacle = _WORKER_ENDED
            raise NotJudged("the agent's process could not be forked", "Run it again.")

    async def _spawn_command(self, process: PipedProcess, variables: Mapping[str, str]) -> None:
        command, first = self._app.command, self.endpoint.before_start()
        try:
            await process.start(command, self._root, self._given | dict(variables), first)
        except OSError as error:
            cause = f"the agent `{command[0]}` cannot be started: {error.strerror}"
            raise NotJudged(cause, "Check `agent.run`. It runs from the project's root.") from None
