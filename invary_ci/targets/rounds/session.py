"""One worker of a test runner. It runs a round at a time, and hears from the runner's plug-in."""

import asyncio
import json
import secrets
import time
from collections.abc import Awaitable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, Literal

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from invary_ci.checks.schema import compile_schema
from invary_ci.common.errors import NotJudged
from invary_ci.common.files import MEGABYTE
from invary_ci.proxy.recording import Recording
from invary_ci.proxy.server import listener
from invary_ci.proxy.shared_endpoint import SharedEndpoint
from invary_ci.run.process import MOST_OUTPUT_BYTES, Limit, Message, Process, size_of, tail_of
from invary_ci.targets.app.ending import Ending, Raised
from invary_ci.targets.app.runner import IMPORT_SECONDS, Launch, Runner
from invary_ci.targets.app.spec import App

Company = Literal["all", "some", "none"]  # of the suite's other tests, in one round

_ENDING_SECONDS = 1  # that a test gets to end by itself, once its calls are refused
_NOT_RUN = Raised("NotFound", "the test runner did not run the test", is_not_found=True)


class RoundCommand:
    """How a test runner runs one round, which is all that a session needs of it."""

    # It may try a test again after its `end`, or fail it with another. Or a later hook may call.
    tells_late: ClassVar[bool] = False
    app: App  # with no `command`, a round is a fork of the Python worker

    def worker_settings(self) -> dict[str, Any]:
        """For the Python worker."""
        return {}

    def variables(self, folder: Path) -> dict[str, str]:
        """For its processes. `folder` is theirs to write in."""
        return {}

    def command(self, tests: Sequence[str], folder: Path) -> Sequence[str]:
        """That runs one round of these tests."""
        return self.app.command

    def endings(self, session: Ending) -> Mapping[str, Ending]:
        """Once a round is over, by id: those that it has filed, and no plug-in has told of."""
        return {}


class Booking(Struct, eq=False):
    """One test's place in a round."""

    test: str
    recording: Recording
    ending: asyncio.Future[Ending] = field(
        default_factory=lambda: asyncio.get_running_loop().create_future()
    )
    company: Company = "all"
    was_cut_short: bool = False  # perhaps by another test that ran at the same time
    has_ended_session: bool = False
    needs_own_session: bool = False  # since a hook that it shares makes a call


class _Running(Struct):
    booking: Booking
    endpoint: SharedEndpoint
    seconds: float = 0.0  # that count against its time limit
    seconds_stopped: float = 0.0
    is_beside_others: bool = False
    limit: Limit | None = None
    ending: Ending | None = None  # as the plug-in has told it


class Session(Runner):
    endpoint: SharedEndpoint
    _endpoint_class = SharedEndpoint

    def __init__(self, launch: Launch, runner: RoundCommand) -> None:
        super().__init__(launch)
        self._runner = runner
        self._variables |= {"INVARY_ROUND": str(self.folder / "input")}
        self._variables |= runner.variables(self.folder)
        self._outputs = str(self.folder / "stderr"), str(self.folder / "stdout")
        self._token = secrets.token_hex(12)
        self._listener: asyncio.Server | None = None
        self._plugins: set[asyncio.Task[None]] = set()
        self._waiting: dict[str, Booking] = {}
        self._running: dict[str, _Running] = {}
        self._held: dict[str, tuple[Booking, Ending]] = {}  # until a runner that `tells_late` ends
        self._one_at_a_time = asyncio.Lock()  # under `reset`
        self._is_alone = self._has_begun = self._is_ending = False
        self._last_news = 0.0

    async def close(self) -> None:
        if self._listener:
            self._listener.close()
        await super().close()

    @property
    def is_loaded(self) -> bool:
        """Whether its worker is ready to fork a round."""
        return bool(self._process and self._can_fork and not self.endpoint.problem)

    async def run_command(self, command: Sequence[str]) -> Ending:
        """For a listing. Its `output` is what the command printed. Raises NotJudged."""
        self._write("input", json.dumps({"tests": []}).encode())
        await self._ready(command)
        async with self.endpoint.session():
            return await self._sample()

    async def play(self, bookings: Sequence[Booking]) -> None:
        """A test that it never came to, since another ended the session, is left without an end."""
        self._waiting, self._running = {each.test: each for each in bookings}, {}
        self._is_alone, self._has_begun, self._is_ending = len(bookings) == 1, False, False
        self._one_at_a_time = asyncio.Lock()
        for each in bookings:
            each.has_ended_session = False
        launch, ending = self.launch, self.launch.import_failure
        try:
            if not ending:
                await self.reset()
                await self._announce(list(self._waiting))
                ending = await self._ready(self._runner.command(list(self._waiting), self.folder))
        except NotJudged as error:
            ending = Ending(problem=error.problem)
        try:
            async with self.endpoint.session():
                if self._is_alone:  # then every call is its own, also one that comes before it
                    self._open(bookings[0].test).seconds = -IMPORT_SECONDS
                ending = ending or await self._sample()
                if self._plugins:  # what they have sent is still to be read
                    await asyncio.wait(self._plugins, timeout=_ENDING_SECONDS)
        finally:
            for plugin in self._plugins:
                plugin.cancel()
        if self._has_outside_call:
            launch.calls_outside_tests = True
        for each in bookings:
            each.needs_own_session = each.test.startswith(tuple(self.endpoint.beside))
        self._conclude(ending, bookings)
        self._release_held(ending)

    def _release_held(self, session: Ending) -> None:
        """One that needs another session, and has used nothing of its recording, gets no end."""
        held, self._held = self._held, {}
        for booking, ending in held.values():
            if booking.needs_own_session and not booking.recording.exchanges:
                continue
            booking.was_cut_short |= booking.needs_own_session
            if not booking.ending.done():
                booking.ending.set_result(replace(ending, left_running=session.left_running))
            session = Ending()

    def _conclude(self, ending: Ending, bookings: Sequence[Booking]) -> None:
        filed, running = self._runner.endings(ending), self._running.values()
        has_failed = bool(ending.error or ending.limit or ending.problem or ending.exit_code)
        otherwise = ending if has_failed else replace(ending, error=_NOT_RUN)
        for each in list(running):
            told = each.ending or filed.get(each.booking.test)
            if told and not each.limit:
                own = replace(self._with_log(told), left_running=ending.left_running)
            else:
                own = self._with_log(Ending(limit=each.limit)) if each.limit else otherwise
                if self._has_begun and not (has_failed or each.limit):
                    own = replace(ending, exit_code=0)
                each.booking.was_cut_short = each.is_beside_others
                each.booking.has_ended_session = True
            self._end(each.booking, own, each.endpoint)
        is_stuck = not any(each.has_ended_session for each in bookings)
        for test, booking in self._waiting.items():
            if test in filed or (is_stuck and not self.launch.calls_outside_tests):
                self._end(booking, filed.get(test, otherwise))
        recording = bookings[0].recording
        if ending.error and ending.error.at_import and not (recording.chats or recording.problem):
            self.launch.import_failure = None if self.launch.calls_outside_tests else ending

    def _load_libraries(self) -> None:
        super()._load_libraries()
        compile_schema({})

    def _settings(self) -> Message:
        return self._runner.worker_settings()

    async def _announce(self, tests: list[str]) -> None:
        if self._listener is None:
            own = listener(self.endpoint.fence.ports)
            self._listener = await asyncio.start_server(self._serve, sock=own, limit=MEGABYTE)
        port = self._listener.sockets[0].getsockname()[1]
        told = {"tests": tests, "port": port, "token": self._token}
        self._write("input", json.dumps(told).encode())

    async def _ready(self, command: Sequence[str]) -> Ending | None:
        ending = await self._prepare()
        if command:
            self._write_settings({"command": self._resolved(tuple(command), "run")})
        return ending

    async def _supervise(self, sample: Process, until: Awaitable[object]) -> None:
        """Each test has its own clock and its own limits. Between tests, the session has them."""
        self._last_news = time.monotonic()

        def on_tick(passed: float) -> None:
            under_way = [each for each in self._running.values() if not each.ending]
            left = [each for each in under_way if self._may_go_on(each, passed)]
            self._is_ending |= len(left) < len(under_way) or self._has_outside_call
            if self._is_ending and not left:
                sample.stop()
            elif (
                not left and time.monotonic() - self._last_news > self._app.timeout + IMPORT_SECONDS
            ):
                sample.stop("time")

        await sample.supervise(until, float("inf"), on_tick=on_tick)

    def _may_go_on(self, test: _Running, passed: float) -> bool:
        test.seconds += 0 if test.endpoint.is_waiting else passed
        test.seconds_stopped += passed if test.endpoint.is_stopped else 0
        if test.seconds > self._app.timeout:
            test.limit = "time"
        return not test.limit and test.seconds_stopped < _ENDING_SECONDS

    @property
    def _has_outside_call(self) -> bool:
        return bool(self.endpoint.problem and (self._waiting or self._held))

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.current_task()
        assert task
        try:
            with suppress(ValueError, OSError, asyncio.CancelledError):
                if json.loads(await reader.readline()) != {"token": self._token}:
                    return
                self._plugins.add(task)
                async for line in reader:
                    if (answer := await self._heard(json.loads(line))) is not None:
                        writer.write(json.dumps(answer).encode() + b"\n")
        finally:
            self._plugins.discard(task)
            writer.close()

    async def _heard(self, note: Message) -> Message | None:
        self._last_news = time.monotonic()
        if "calls" in note:
            test = self._running.get(note["calls"])
            return {"calls": test.endpoint.calls + len(test.endpoint.lender.files) if test else 0}
        if "begin" in note:
            return await self._begin(note["begin"])
        await self._finish(note["end"], msgspec.convert(note.get("ending", {}), Ending))
        return None

    async def _begin(self, test: str) -> Message | None:
        """With no answer, the test waits until its session is stopped."""
        if self._is_ending or self._has_outside_call:
            return None
        if running := self._running.get(test):  # it is alone, or its runner tries it again
            running.seconds, running.ending, self._has_begun = 0, None, True
            return {"tag": running.endpoint.tag}
        if test in self._held:
            self._waiting[test] = self._held.pop(test)[0]
        if test not in self._waiting:
            return {"tag": ""}
        is_first, self._has_begun = not self._has_begun, True
        if self._app.reset:
            await self._one_at_a_time.acquire()
            try:
                await (asyncio.sleep(0) if is_first else self.reset())
            except NotJudged:  # the next session begins with it, and then says why
                self._waiting[test].has_ended_session = self._is_ending = True
                return None
        for path in self._outputs if not (is_first or self._running) else ():
            if size_of(path):
                open(path, "wb").close()  # after `truncate`, ext4 would send the next log to disk
        return {"tag": self._open(test).endpoint.tag}

    def _open(self, test: str) -> _Running:
        booking = self._waiting.pop(test)
        booking.recording.names.local |= {str(self._root): "root", str(self.folder): "temporary"}
        self._running[test] = _Running(booking, self.endpoint.open_part(booking.recording))
        for each in self._running.values() if len(self._running) > 1 else ():
            each.is_beside_others = True
        return self._running[test]

    async def _finish(self, test: str, ending: Ending) -> None:
        running = self._running.get(test)
        if running is None:
            if test in self._held:
                self._end(self._held[test][0], ending)
            if test in self._waiting and not (self._is_ending or self._has_outside_call):
                self._end(self._waiting.pop(test), ending)
            return
        if sum(map(size_of, self._outputs)) > MOST_OUTPUT_BYTES:
            running.limit = "output"
        running.ending = ending
        if self.endpoint.problem and running.is_beside_others:  # a call that named no test
            running.booking.was_cut_short = True
        # The last one waits for the session's end, and so learns what that has left running.
        is_last = not self._waiting and len(self._running) == 1
        if running.limit or (self._is_alone if self._runner.tells_late else is_last):
            self._is_ending |= bool(running.limit)
            return
        ending = self._with_log(ending)
        await self.endpoint.close_part(running.endpoint)
        del self._running[test]
        self._end(running.booking, ending, running.endpoint)
        if self._one_at_a_time.locked():
            self._one_at_a_time.release()

    def _with_log(self, ending: Ending) -> Ending:
        stderr, printed = (tail_of(path) if size_of(path) else "" for path in self._outputs)
        return replace(ending, stderr=stderr + ending.stderr, printed=printed)

    def _end(self, booking: Booking, ending: Ending, part: SharedEndpoint | None = None) -> None:
        recording = booking.recording
        if part and part.is_over_limit:
            ending = Ending(limit="calls", stderr=ending.stderr, printed=ending.printed)
        if ending.stderr:
            recording.problem = recording.problem or self.endpoint.fence.crossing_in(ending.stderr)
        ending = ending if ending == Ending() else recording.secrets.redact_in(ending)
        if self._runner.tells_late:
            self._held[booking.test] = booking, ending
        elif not booking.ending.done():
            booking.ending.set_result(ending)
