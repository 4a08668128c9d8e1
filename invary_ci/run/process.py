"""One supervised process of the user's: its environment, its limits, and the end of its group."""

import asyncio
import atexit
import json
import math
import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from invary_ci.common.files import MEGABYTE
from invary_ci.wire.values import loads

MOST_OUTPUT_BYTES = 8 * MEGABYTE
TICK = 0.05
_LOG_BYTES = 4000
_PIPE_SECONDS = 2  # a process that left the group can keep the pipes open
# Each line lists the groups that are running, and the input ends when Invary does.
_WATCHER_SCRIPT = """
while read -r line; do groups=$line; done
[ -z "$groups" ] && exit
for group in $groups; do kill -s TERM -- "-$group"; done
sleep 1
for group in $groups; do kill -s KILL -- "-$group"; done
"""
_running: set[int] = set()
_lock = threading.Lock()

Limit = Literal["time", "output", "calls"]
Message = dict[str, Any]
_Result = TypeVar("_Result")


class Process(asyncio.SubprocessProtocol):
    """It leads a group of its own, which ends with it."""

    _transport: asyncio.SubprocessTransport
    _input: asyncio.WriteTransport
    _stdin = _stdout = subprocess.PIPE
    _leads_group = True

    def __init__(
        self,
        *files: Path,
        most_piped: float = MOST_OUTPUT_BYTES,
        only_logs: bool = False,
        shows_log: bool = False,
        ends_group: bool = True,
    ) -> None:
        """`files` count as its output, and the first is its log. With none, the log is piped, or
        else it `shows_log` on our stderr. One that `only_logs` may print there without limit.
        """
        self._files = files
        self._most_filed = math.inf if only_logs else MOST_OUTPUT_BYTES
        self._most_piped = math.inf if only_logs else most_piped
        self._only_logs, self._shows_log, self._ends_group = only_logs, shows_log, ends_group
        self._log, self._logged_bytes = b"", 0
        self._has_news, self._closed = asyncio.Event(), asyncio.Event()
        self.pid = self.exit_code = 0
        self.exited = asyncio.Event()
        self.stdout = bytearray()  # that is still unread
        self.last_news: Message | None = None  # from the worker that started it
        self.seconds = 0.0  # that count against its time limit
        self.limit: Limit | None = None  # that it was stopped at

    async def start(
        self,
        command: Sequence[str],
        root: Path,
        env: Mapping[str, str],
        first: Callable[[], None] | None = None,
    ) -> Self:
        """Raises OSError. The new process runs `first` before the command."""
        unfiled = None if self._shows_log else subprocess.PIPE
        with self._files[0].open("ab") if self._files else nullcontext(unfiled) as log:
            await asyncio.get_running_loop().subprocess_exec(
                lambda: self, *command, cwd=root, env=env, preexec_fn=first, **self._placing(log)
            )
        return self

    def _placing(self, log: Any) -> dict[str, Any]:
        """Its streams and its group."""
        stdout = log if self._only_logs else self._stdout
        return {"stdin": self._stdin, "stdout": stdout, "stderr": log, "start_new_session": True}

    def adopt(self, pid: int, worker: "Process") -> None:
        """For one that a worker has started. Only that worker can tell of its end."""
        self.pid, self._listening = pid, asyncio.create_task(self._hear_of_end(worker))

    async def _hear_of_end(self, worker: "Process") -> None:
        try:
            self.last_news = await worker.receive()
        finally:
            if self.last_news is None:  # it has ended its worker, or we are cancelled
                self.stop()
            self.exit_code = (self.last_news or {}).get("exit_code", 1)
            self.exited.set()

    @property
    def log_tail(self) -> str:
        log = tail_of(self._files[0]) if self._files else _uncut(self._log)
        return re.sub(r"(?m)^Picked up JAVA_TOOL_OPTIONS: .*\n", "", log)  # which are ours

    @property
    def is_asleep(self) -> bool:
        """Whether no thread of its family has work to do. One that waits for a busy CPU has."""
        for thread in self.threads():
            with suppress(OSError, IndexError):
                if (thread / "stat").read_bytes().rpartition(b") ")[2][0] in b"RD":
                    return False
        return True

    def threads(self) -> Iterator[Path]:
        """Its own and its descendants', as folders of /proc. So only Linux tells."""
        waiting = [str(self.pid)]
        while waiting:
            with suppress(OSError):
                for thread in Path("/proc", waiting.pop(), "task").iterdir():
                    yield thread
                    with suppress(OSError):
                        waiting += (thread / "children").read_text().split()

    def send(self, message: Any) -> None:
        self.write(json.dumps(message).encode() + b"\n")

    def write(self, data: bytes) -> None:
        if not self._input.is_closing():
            self._input.write(data)

    def close_input(self) -> None:
        self._input.close()

    async def receive(self) -> Message | None:
        """The next JSON object that it prints on a line, or None if it has ended."""
        while True:
            while end := self.stdout.find(b"\n") + 1:
                line = self.stdout[:end]
                del self.stdout[:end]
                # A wrapper of the interpreter, or a `sitecustomize`, may print lines of its own.
                if isinstance(message := loads(line.decode("utf-8-sig", "replace")), dict):
                    return message
            if self._closed.is_set():
                return None
            self._has_news.clear()
            await self._has_news.wait()

    async def supervise(
        self,
        until: Awaitable[_Result],
        timeout: float,
        is_waiting: Callable[[], bool] = lambda: False,
        on_tick: Callable[[float], None] = lambda seconds: None,
    ) -> _Result:
        """Holds it to its limits meanwhile. Time in which it `is_waiting` is not its own."""
        awaited = asyncio.ensure_future(until)
        try:
            while True:
                passed = await _tick([awaited], TICK)
                if sum(map(size_of, self._files)) > self._most_filed:
                    self.stop("output")
                if awaited.done():
                    return awaited.result()
                self.seconds += 0 if is_waiting() else passed
                if self.seconds > timeout:
                    self.stop("time")
                on_tick(passed)
        finally:
            awaited.cancel()

    async def finish(self, timeout: float) -> None:
        """For a command that takes no input."""
        try:
            self.close_input()
            await self.supervise(self.exited.wait(), timeout)
        finally:
            await self.end()

    def stop(self, limit: Limit | None = None) -> None:
        self.limit = self.limit or limit
        if hasattr(os, "killpg"):
            self.signal(signal.SIGKILL)
        elif self.pid and not self.exited.is_set():
            with suppress(OSError):
                os.kill(self.pid, signal.SIGTERM)

    def signal(self, number: int) -> None:
        """To the whole group, which a child that starts a session of its own has left.

        Once the group has ended, its id may be another's.
        """
        if self.pid and not self.exited.is_set():
            with suppress(ProcessLookupError, PermissionError):
                (os.killpg if self._leads_group else os.kill)(self.pid, number)

    async def end(self, grace: float = 0) -> None:
        """With seconds of `grace` it is asked first, so that it can end what it has started."""
        self.close_input()
        try:
            if grace and not self.exited.is_set():
                self._ends_group = False  # it may be a wrapper, whose child still has that to do
                with suppress(ProcessLookupError):
                    os.kill(self.pid, signal.SIGTERM)
                await within(grace, self._closed.wait())
            self.stop()
            await self.exited.wait()
            await within(_PIPE_SECONDS, self._closed.wait())
        finally:
            self.stop()
            self._transport.close()

    def connection_made(self, transport: Any) -> None:
        self._transport, self.pid = transport, transport.get_pid()
        if piped := transport.get_pipe_transport(0):
            self._input = piped
        if self._leads_group:
            note_group(self.pid, is_running=True)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if len(self.stdout) + self._logged_bytes + len(data) > self._most_piped:
            self.stop("output")
        elif fd == 1 and not self._only_logs:
            self.stdout += data
            self._has_news.set()
        else:
            self._log = (self._log + data)[-_LOG_BYTES:]
            self._logged_bytes += len(data)

    def process_exited(self) -> None:
        if self._ends_group:
            self.stop()
        if self._leads_group:
            note_group(self.pid, is_running=False)
        self.exit_code = self._transport.get_returncode() or 0
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._closed.set()
        self._has_news.set()


class AttachedProcess(Process):
    """It has our open files, but for these `streams`. What it leaves running stays.

    Unless it `leads_group`, it is in ours, and so is stopped or killed with us.
    """

    def __init__(self, leads_group: bool = False, **streams: int) -> None:
        super().__init__(shows_log=True, ends_group=False)
        self._leads_group, self._streams = leads_group, streams

    def _placing(self, log: Any) -> dict[str, Any]:
        ours = dict.fromkeys(("stdin", "stdout", "stderr")) | self._streams
        return {**ours, "close_fds": False, "process_group": 0 if self._leads_group else None}

    def close_input(self) -> None:
        """That is no pipe of ours."""


def note_group(group: int, is_running: bool) -> None:
    """One that is running is ended, should Invary be killed before it can do so."""
    with _lock, suppress(OSError):
        (_running.add if is_running else _running.discard)(group)
        if watcher := _watcher(os.getpid()):
            os.write(watcher, " ".join(map(str, _running)).encode() + b"\n")


@cache
def _watcher(owner: int) -> int | None:
    """The pipe to a shell of this process's own. None where there is no shell."""
    if not os.path.exists("/bin/sh"):
        return None
    shell = subprocess.Popen(
        ["/bin/sh", "-c", _WATCHER_SCRIPT],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
    )
    assert shell.stdin
    atexit.register(shell.communicate)
    return shell.stdin.fileno()


async def within(seconds: float | None, *awaited: Awaitable[object]) -> bool:
    """Whether any of them has ended by then."""
    waits = list(map(asyncio.ensure_future, awaited))
    left = math.inf if seconds is None else seconds
    try:
        while True:
            left -= await _tick(waits, None if seconds is None else min(left, TICK))
            if (has_ended := any(wait.done() for wait in waits)) or left <= 0:
                return has_ended
    finally:
        for wait in waits:
            wait.cancel()


async def _tick(waits: Sequence[asyncio.Future[Any]], seconds: float | None) -> float:
    """What counts of it. In a long tick we were kept from running, perhaps with news unread."""
    before = time.monotonic()
    await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    return min(time.monotonic() - before, 4 * TICK)


def tail_of(path: Path | str) -> str:
    with suppress(OSError), open(path, "rb") as stream:
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - _LOG_BYTES))
        return _uncut(stream.read(_LOG_BYTES))
    return ""


def _uncut(tail: bytes) -> str:
    """Without its first line, or word, if that may be cut: no redactor knows half a secret."""
    if len(tail) >= _LOG_BYTES:
        tail = tail.partition(b"\n" if b"\n" in tail.rstrip() else b" ")[2]
    return tail.decode(errors="replace")


def size_of(path: Path | str) -> int:
    try:
        return os.stat(path).st_size
    except OSError:
        return 0
