"""One worker with its endpoint: it loads the user's code, and runs one sample at a time."""

import asyncio
import json
import os
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import ClassVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from invary_ci.common.errors import NotJudged
from invary_ci.common.files import MEGABYTE
from invary_ci.common.text import clip
from invary_ci.project.config import Project
from invary_ci.project.providers import Provider
from invary_ci.proxy.authority import complete_trust
from invary_ci.proxy.endpoint import Endpoint
from invary_ci.proxy.recording import Recording
from invary_ci.run.environment import environment
from invary_ci.run.process import Message, Process, tail_of
from invary_ci.targets.app.ending import Ending, not_installed
from invary_ci.targets.app.failures import telling_lines
from invary_ci.targets.app.spec import START_SCRIPT, App

IMPORT_SECONDS = 30  # on top of `timeout`
_GRACE_SECONDS = 5
_LONGEST_MESSAGE = 256 * MEGABYTE  # one lists all the tests
_OF_A_SAMPLE = ("stderr", "stdout", "result.json")
_ASKED_TO_END = "asked-to-end"  # without this file, a worker that ends removes the folder
_MOST_IDLE = 8  # of other applications; each holds a whole interpreter in memory


class Launch(Struct):
    """One application at its providers, and what its runners have learnt of it."""

    app: App
    project: Project
    providers: list[Provider]  # the first is under test
    is_replay: bool
    fork_obstacle: str | None = None
    import_failure: Ending | None = None  # every sample would end so
    # For second runs. Its workers are apart, since forks share what was made on import.
    second: "Launch | None" = None
    calls_outside_tests: bool = False  # so that each test needs a session of its own

    def for_second_runs(self) -> "Launch":
        self.second = self.second or replace(self, is_replay=True)
        return self.second


class Runner:
    stays_up: ClassVar[bool] = False  # between samples, and so holds its files while it is idle
    _endpoint_class = Endpoint

    def __init__(self, launch: Launch) -> None:
        self.launch, self._app, self._root = launch, launch.app, launch.project.root
        self.folder = Path(tempfile.mkdtemp(prefix="invary-app-"))
        # A fixed hash seed keeps the order of a set in a prompt the same.
        self._variables = {"PYTHONHASHSEED": "0"} | environment(launch.app)
        self.endpoint = self._endpoint_class(launch.providers, launch.app, launch.is_replay)
        self._process: Process | None = None
        self._imports_each_time = self._can_fork = False

    async def close(self) -> None:
        try:
            await self._end_process()
            await self.endpoint.close()
        finally:
            shutil.rmtree(self.folder, ignore_errors=True)

    async def run(self, given: bytes, recording: Recording) -> Ending:
        launch, ending = self.launch, self.launch.import_failure
        try:
            if not ending:
                await self.reset()
                ending = await self._prepare()
        except NotJudged as error:
            ending = Ending(problem=error.problem)
        recording.names.local |= {str(self._root): "root", str(self.folder): "temporary"}
        async with self.endpoint.sample(recording):
            self._write("input", given)
            ending = ending or await self._sample()
        recording.problem = recording.problem or self.endpoint.fence.crossing_in(ending.stderr)
        if ending.error and ending.error.at_import and not (recording.chats or recording.problem):
            launch.import_failure = ending
        return replace(recording.secrets.redact_in(ending), output=ending.output)

    async def reset(self) -> None:
        """Raises NotJudged. What the command leaves running stays, as it may be a database."""
        if not self._app.reset:
            return
        command, log = self._resolved(self._app.reset, "reset"), self.folder / "reset"
        log.unlink(missing_ok=True)
        process = await self._spawn(
            Process(log, only_logs=True, ends_group=False), command, self._variables
        )
        await process.finish(self._app.timeout)
        if process.limit == "time":
            cause = f"`app.reset` did not end within {self._app.timeout:g} s"
            raise NotJudged(cause, "Mend the command, or raise `app.timeout`.")
        if process.exit_code:
            said = clip(" ".join(process.log_tail.split()[-40:]), 300)
            cause = f"`app.reset` ended with exit code {process.exit_code}: {said or 'no output'}"
            raise NotJudged(cause, "Mend the command.")

    async def _prepare(self) -> Ending | None:
        """Leaves a process that is ready for a sample, or says why none can be had."""
        launch = self.launch
        if self._process is None and not self._app.command and not launch.fork_obstacle:
            loaded = await self.load()
            if self.endpoint.problem:  # in a process of its own, that call is part of the sample
                launch.fork_obstacle = "it makes a call when it is imported"
            elif isinstance(loaded, Ending):
                launch.import_failure = loaded
                return loaded
            elif loaded.get("obstacle"):
                launch.fork_obstacle = loaded["obstacle"]
            if launch.fork_obstacle:
                await self._end_process()
                await self.reset()
        if self._process is None:
            await self._start_spawner()
        return None

    async def load(self) -> Message | Ending:
        variables = self._variables | self.endpoint.early_variables(self._variables)
        process = await self._start([*self._python(), "fork", str(self.folder)], {}, variables)
        complete_trust()  # while its interpreter starts
        process.write(b"\n")
        self._load_libraries()
        message = await process.supervise(process.receive(), self._app.timeout + IMPORT_SECONDS)
        if message is not None and "error" not in message:
            self._can_fork = not message.get("obstacle")
            return message
        code = await self._end_process()
        ending = msgspec.convert(message, Ending) if message else Ending(exit_code=code)
        problem = self.endpoint.problem if message else None
        return replace(ending, limit=process.limit, stderr=process.log_tail, problem=problem)

    def _load_libraries(self) -> None:
        """Our own: while the user's code loads, and not in its first call."""
        import invary_ci.proxy.connection  # noqa: F401

        if not self.launch.is_replay:
            from invary_ci.calls.transport import load_libraries

            load_libraries()

    async def _start_spawner(self) -> None:
        folder, command = str(self.folder), self._app.command
        each = self._resolved(command, "run") if command else [*self._python(), "once", folder]
        spawner = [sys.executable, "-I", "-S", START_SCRIPT, "spawn", folder]
        process = await self._start(spawner, {"command": each})
        self._imports_each_time = not command
        await process.receive()
        asyncio.get_running_loop().call_soon(self._load_libraries)  # once the command is asked for

    @property
    def _worker(self) -> Process:
        assert self._process is not None
        return self._process

    async def _start(
        self, command: list[str], settings: Message, variables: dict[str, str] | None = None
    ) -> Process:
        log = self.folder / "log"
        self._write_settings(settings)
        for former in (log, self.folder / _ASKED_TO_END):
            former.unlink(missing_ok=True)
        worker = Process(log, most_piped=_LONGEST_MESSAGE)
        variables = variables or self._variables | self.endpoint.variables(self._variables)
        self._process = await self._spawn(worker, command, variables, self.endpoint.before_start())
        return worker

    def _settings(self) -> Message:
        return {"function": self._app.function}

    def _write_settings(self, more: Message) -> None:
        self._write("settings.json", json.dumps(self._settings() | more).encode())

    def _write(self, name: str, content: bytes) -> None:
        """As a new file. ext4 sends one that is overwritten to disk, and the next write waits."""
        path = self.folder / name
        path.unlink(missing_ok=True)
        path.write_bytes(content)

    async def _spawn(
        self,
        process: Process,
        command: list[str],
        env: dict[str, str],
        first: Callable[[], None] | None = None,
    ) -> Process:
        try:
            return await process.start(command, self._root, env, first)
        except OSError as error:
            raise _unstartable(command[0], error.strerror) from None

    async def _start_sample(self, sample: Process) -> Message:
        """Has the worker start it. The answer has its `pid`, or else says why not."""
        self._worker.write(b"\n")
        if "pid" in (started := await self._worker.receive() or {}):
            sample.adopt(started["pid"], self._worker)
        return started

    async def _sample(self) -> Ending:
        folder = self.folder
        for name in (*_OF_A_SAMPLE, "loaded"):
            (folder / name).unlink(missing_ok=True)
        sample = Process(*(folder / name for name in _OF_A_SAMPLE))
        started = await self._start_sample(sample)
        if "start_error" in started:
            program = (self._app.command or self._app.python)[0]
            return Ending(problem=_unstartable(program, started["start_error"]).problem)
        if "obstacle" in started:  # which came with a library that an earlier sample imported
            self.launch.fork_obstacle = started["obstacle"]
            await self._end_process()
            await self._start_spawner()
            return await self._sample()
        try:
            if sample.pid:
                sample.seconds = -IMPORT_SECONDS if self._imports_each_time else 0
                await self._supervise(sample, sample.exited.wait())
        finally:
            sample.stop()
        ended = sample.last_news or {"exit_code": await self._end_process() or 1}
        limit = "calls" if self.endpoint.is_over_limit else sample.limit
        return replace(
            Ending() if limit else self._result(ended["exit_code"]),
            limit=limit,
            stderr=sample.log_tail,
            printed="" if self._app.command else tail_of(folder / "stdout"),
            left_running=tuple(ended.get("left_running", ())),
        )

    async def _supervise(self, sample: Process, until: Awaitable[object]) -> None:
        def on_tick(_: float) -> None:
            if sample.seconds < 0 and (self.folder / "loaded").exists():
                sample.seconds = 0
            if self.endpoint.is_stopped:
                sample.stop()

        await sample.supervise(until, self._app.timeout, lambda: self.endpoint.is_waiting, on_tick)

    def _result(self, exit_code: int) -> Ending:
        if self._app.command and not exit_code:
            return Ending(output=self._printed("stdout").strip())
        if self._app.command:
            printed = f"{self._printed('stdout')}\n{self._printed('stderr')}"
            return Ending(exit_code=exit_code, telling_lines=telling_lines(printed))
        with suppress(OSError, ValueError):
            if not exit_code:
                result = json.loads((self.folder / "result.json").read_bytes())
                return msgspec.convert(result, Ending)
        return Ending(exit_code=exit_code)

    def _printed(self, stream: str) -> str:
        with suppress(FileNotFoundError):  # the worker has ended before it could start the sample
            return (self.folder / stream).read_bytes().decode("utf-8-sig", "replace")
        return ""

    def _python(self) -> list[str]:
        return self._resolved((*self._app.python, START_SCRIPT), "interpreter")

    def _resolved(self, command: tuple[str, ...], key: str) -> list[str]:
        """Raises NotJudged. A link is not followed, since a virtual environment's Python is one."""
        word, path = command[0], self._variables["PATH"]
        if found := shutil.which(str(self._root / word) if "/" in word else word, path=path):
            return [os.path.abspath(found), *command[1:]]
        problem = not_installed(
            f"there is no program `{word}`", f"Install it, or correct `app.{key}`."
        )
        raise NotJudged.of(problem)

    async def _end_process(self) -> int:
        process, self._process = self._process, None
        if process is None:
            return 0
        with suppress(OSError):
            (self.folder / _ASKED_TO_END).touch()
        await process.end(_GRACE_SECONDS)
        return process.exit_code


def _unstartable(program: str, why: str | None) -> NotJudged:
    problem = not_installed(f"`{program}` cannot be started: {why}", "Name a program that runs.")
    return NotJudged.of(problem)


class Pool:
    """The runners of a whole run, lent to one sample at a time."""

    def __init__(self) -> None:
        self._idle: list[Runner] = []  # the longest unused first

    def adopt(self, runner: Runner, launch: Launch) -> None:
        """One that was started before the run."""
        runner.launch = launch
        self._idle.append(runner)

    @asynccontextmanager
    async def runner(
        self, launch: Launch, new: Callable[[Launch], Runner] = Runner
    ) -> AsyncIterator[Runner]:
        if launch.app.runs_alone:
            own = (each for each in self._idle if each.launch.app.command == launch.app.command)
            for other in [each for each in own if each.stays_up and each.launch is not launch]:
                self._idle.remove(other)
                await other.close()
        runner = next((each for each in reversed(self._idle) if each.launch is launch), None)
        if runner:
            self._idle.remove(runner)
        elif len(self._idle) >= _MOST_IDLE and self._idle[0].launch.app is not launch.app:
            await self._idle.pop(0).close()
        runner = runner or new(launch)
        try:
            yield runner
        except BaseException:
            await runner.close()
            raise
        self._idle.append(runner)

    async def aclose(self) -> None:
        idle, self._idle = self._idle, []
        await asyncio.gather(*(runner.close() for runner in idle))
