"""One worker with its endpoint: it loads the user's code, and runs one sample at a time."""

import asyncio
import json
import os
import shutil
import sys
import tempfile
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from invary_ci.base.files import MEGABYTE
from invary_ci.base.problem import NotJudged
from invary_ci.base.text import clip
from invary_ci.proxy.endpoint import Endpoint
from invary_ci.proxy.model_proxy import Recording
from invary_ci.proxy.program_secrets import ProgramSecrets
from invary_ci.proxy.traffic import Traffic
from invary_ci.suite.apps.app import App
from invary_ci.suite.config import Project
from invary_ci.suite.providers import Provider
from invary_ci.targets.ending import Ending, Limit
from invary_ci.targets.environment import not_installed, program_path, variables_of
from invary_ci.targets.process import START_SCRIPT, Message, WorkerProcess, kill_group

MOST_OUTPUT_BYTES = 8 * MEGABYTE
IMPORT_SECONDS = 30  # on top of `timeout`
_STDERR_BYTES = 4000
_OF_A_SAMPLE = ("stdout", "stderr", "result.json")
_ASKED_TO_END = "asked-to-end"  # without this file, a worker that ends removes the folder


class Launch(Struct):
    """One application at one provider, and what its runners have learnt of it."""

    app: App
    project: Project
    provider: Provider
    is_replay: bool
    fork_obstacle: str | None = None
    import_failure: Ending | None = None  # every sample would end so


class _Limits(Struct):
    seconds: float
    outputs: list[Path]
    spent: float = 0

    def exceeded(self, seconds: float) -> Limit | None:
        self.spent += seconds
        if sum(map(_size, self.outputs)) > MOST_OUTPUT_BYTES:
            return "output"
        return "time" if self.spent > self.seconds else None


class Runner:
    def __init__(self, launch: Launch) -> None:
        self.launch, self._app, self._root = launch, launch.app, launch.project.root
        self._folder = Path(tempfile.mkdtemp(prefix="invary-app-"))
        self._variables = variables_of(launch.app, launch.project)
        self._exits = AsyncExitStack()
        self._endpoint: Endpoint | None = None
        self._process: WorkerProcess | None = None
        self._imports_each_time = False

    async def close(self) -> None:
        try:
            await self._end_process()
            await self._exits.aclose()
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)

    async def collect(self) -> Message | Ending:
        """What the worker found while it loaded the code."""
        try:
            await self.reset()
            found = await self._load()
        except NotJudged as error:
            found = Ending(problem=error.problem)
        return ProgramSecrets(self._app.passed).redact_in(found)

    async def run(self, given: bytes, recording: Recording, fixed: str) -> tuple[Ending, Traffic]:
        """`fixed` is the case's own text, in which nothing is volatile."""
        launch, endpoint, ending = self.launch, await self._opened(), self.launch.import_failure
        try:
            if not ending:
                await self.reset()
                ending = await self._prepare()
        except NotJudged as error:
            ending = Ending(problem=error.problem)
        local = {str(self._root): "root", str(self._folder): "temporary"}
        async with endpoint.sample(recording, fixed, local) as traffic:
            (self._folder / "input").write_bytes(given)
            ending = ending or await self._sample(traffic)
        if ending.error and ending.error.at_import and not traffic.calls and not traffic.problem:
            launch.import_failure = ending
        return traffic.secrets.redact_in(ending), traffic

    async def reset(self) -> None:
        """Raises NotJudged. What the command leaves running stays, as it may be a database."""
        if not self._app.reset:
            return
        command, log = self._resolved(self._app.reset, "reset"), self._folder / "reset"
        with log.open("wb") as output:
            try:
                process = await asyncio.create_subprocess_exec(
                    *command,
                    cwd=self._root,
                    env=self._variables,
                    stdin=asyncio.subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            except OSError as error:
                raise _unstartable(command[0], error.strerror) from None
        try:
            await asyncio.wait_for(process.wait(), self._app.timeout)
        except TimeoutError:
            cause = f"`app.reset` did not end within {self._app.timeout:g} s"
            raise NotJudged(cause, "Mend the command, or raise `app.timeout`.") from None
        finally:
            if process.returncode is None:
                kill_group(process.pid)
                await process.wait()
        if process.returncode:
            said = clip(" ".join(_tail(log).split()[-40:]), 300)
            cause = f"`app.reset` ended with exit code {process.returncode}: {said or 'no output'}"
            raise NotJudged(cause, "Mend the command.")

    async def _opened(self) -> Endpoint:
        if self._endpoint is None:
            launch, app = self.launch, self._app
            endpoint = Endpoint(launch.provider, app.network, launch.is_replay, passed=app.passed)
            self._endpoint = await self._exits.enter_async_context(endpoint)
        return self._endpoint

    async def _prepare(self) -> Ending | None:
        """Leaves a process that is ready for a sample, or says why none can be had."""
        launch, endpoint = self.launch, await self._opened()
        if self._process is None and not self._app.command and not launch.fork_obstacle:
            loaded = await self._load()
            if endpoint.problem:  # in a process of its own, that call is part of the sample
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

    async def _load(self) -> Message | Ending:
        log = self._folder / "log"
        process = await self._start([*self._python(), "fork", str(self._folder)], {})
        limits, hit = _Limits(self._app.timeout + IMPORT_SECONDS, [log]), list[Limit]()

        def on_tick(seconds: float) -> None:
            if limit := limits.exceeded(seconds):
                hit.append(limit)
                process.kill()

        message = await process.message(on_tick)
        if message is not None and "error" not in message:
            return message
        code = await self._end_process()
        ending = msgspec.convert(message, Ending) if message else Ending(exit_code=code)
        endpoint = await self._opened()
        problem = endpoint.problem if message else None
        return replace(ending, limit=hit[0] if hit else None, stderr=_tail(log), problem=problem)

    async def _start_spawner(self) -> None:
        folder, command = str(self._folder), self._app.command
        each = self._resolved(command, "run") if command else [*self._python(), "once", folder]
        spawner = [sys.executable, "-I", "-S", START_SCRIPT, "spawn", folder]
        process = await self._start(spawner, {"command": each})
        self._imports_each_time = not command
        await process.message(lambda _: None)

    async def _start(self, command: list[str], settings: Message) -> WorkerProcess:
        app, log, endpoint = self._app, self._folder / "log", await self._opened()
        own = {"function": app.function} if app.pytest is None else {"pytest": app.pytest}
        (self._folder / "settings.json").write_text(json.dumps(own | settings))
        for former in (log, self._folder / _ASKED_TO_END):
            former.unlink(missing_ok=True)
        variables = endpoint.environment(self._variables)
        try:
            self._process = await WorkerProcess.start(command, self._root, variables, log)
        except OSError as error:
            raise _unstartable(command[0], error.strerror) from None
        return self._process

    async def _sample(self, traffic: Traffic) -> Ending:
        process, folder = self._process, self._folder
        assert process is not None
        for name in (*_OF_A_SAMPLE, "loaded"):
            (folder / name).unlink(missing_ok=True)
        process.ask_for_sample()
        started = await process.message(lambda _: None) or {}
        if "start_error" in started:
            program = (self._app.command or [self._app.interpreter])[0]
            return Ending(problem=_unstartable(program, started["start_error"]).problem)
        if "obstacle" in started:  # which came with a library that an earlier sample imported
            self.launch.fork_obstacle = started["obstacle"]
            await self._end_process()
            await self._start_spawner()
            return await self._sample(traffic)
        limits = _Limits(self._app.timeout, [folder / name for name in _OF_A_SAMPLE])
        limits.spent = -IMPORT_SECONDS if self._imports_each_time else 0
        hit: list[Limit] = []

        def on_tick(seconds: float) -> None:
            if limits.spent < 0 and (folder / "loaded").exists():
                limits.spent = 0
            if limit := limits.exceeded(0 if traffic.is_waiting else seconds):
                hit.append(limit)
            if hit or traffic.stopped.is_set():
                kill_group(started["pid"])

        ended = None
        try:
            ended = await process.message(on_tick) if "pid" in started else None
        finally:
            if ended is None and "pid" in started:  # it has ended its worker, or we are cancelled
                kill_group(started["pid"])
        ended = ended or {"exit_code": await self._end_process() or 1}
        if limits.exceeded(0) == "output":
            hit.append("output")
        limit: Limit | None = "calls" if traffic.over_limit else hit[0] if hit else None
        return replace(
            Ending() if limit else self._result(ended["exit_code"]),
            limit=limit,
            stderr=_tail(folder / "stderr"),
            left_running=tuple(ended.get("left_running", ())),
        )

    def _result(self, exit_code: int) -> Ending:
        if self._app.command and not exit_code:
            printed = (self._folder / "stdout").read_bytes().decode("utf-8-sig", "replace")
            return Ending(output=printed.strip())
        with suppress(OSError, ValueError):
            if not exit_code:
                result = json.loads((self._folder / "result.json").read_bytes())
                return msgspec.convert(result, Ending)
        return Ending(exit_code=exit_code)

    def _python(self) -> list[str]:
        return self._resolved((self._app.interpreter, START_SCRIPT), "interpreter")

    def _resolved(self, command: tuple[str, ...], key: str) -> list[str]:
        return [program_path(command[0], key, self._root, self._variables["PATH"]), *command[1:]]

    async def _end_process(self) -> int:
        process, self._process = self._process, None
        if process is None:
            return 0
        with suppress(OSError):
            (self._folder / _ASKED_TO_END).touch()
        return await process.end()


def _unstartable(program: str, why: str | None) -> NotJudged:
    problem = not_installed(f"`{program}` cannot be started: {why}", "Name a program that runs.")
    return NotJudged(problem.cause, problem.remedy)


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


def _tail(path: Path) -> str:
    with suppress(OSError), path.open("rb") as stream:
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - _STDERR_BYTES))
        return stream.read(_STDERR_BYTES).decode(errors="replace")
    return ""
