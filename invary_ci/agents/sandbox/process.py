"""One process of the user's, in a group of its own that ends with it."""

import asyncio
import json
import os
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, Self

from invary_ci.agents.suite.agent import Agent
from invary_ci.base.files import MEGABYTE
from invary_ci.base.redaction import SHORTEST_SECRET

MOST_OUTPUT_BYTES = 8 * MEGABYTE
CAN_SEE_THREADS = Path("/proc/self/task").is_dir()
_STDERR_BYTES = 4000
_PIPE_SECONDS = 2  # a process that left the group can keep the pipes open
_INHERITED = (
    *("PATH", "HOME", "USER", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR", "LD_LIBRARY_PATH"),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "NODE_PATH", "JAVA_HOME"),
)
_DEFAULTS = {
    "PYTHONUNBUFFERED": "1",
    "PYTHONIOENCODING": "utf-8",
    "NO_PROXY": "127.0.0.1",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",  # that SDK would post each episode to its vendor
}


def search_path() -> str:
    """Ours comes last, so that `python` is found where the user has none."""
    return os.pathsep.join([os.environ.get("PATH", os.defpath), str(Path(sys.executable).parent)])


def agent_environment(agent: Agent) -> dict[str, str]:
    sources = {name: name for name in _INHERITED} | agent.passed
    found = {name: os.environ[source] for name, source in sources.items() if source in os.environ}
    keys = [os.environ.get(name, "").strip() for name in agent.key_variables]
    keys = [key for key in keys if len(key) >= SHORTEST_SECRET]
    merged = _DEFAULTS | found | {"PATH": search_path()} | agent.values
    return {name: value for name, value in merged.items() if not any(k in value for k in keys)}


class Process(asyncio.SubprocessProtocol):
    _transport: asyncio.SubprocessTransport

    def __init__(self) -> None:
        self.stdout = bytearray()
        self.stderr = b""
        self.flooded = False
        self.exited = asyncio.Event()
        self._closed = asyncio.Event()
        self._printed = 0

    @classmethod
    async def start(cls, command: Sequence[str], root: Path, env: Mapping[str, str]) -> Self:
        """Raises OSError."""
        _, process = await asyncio.get_running_loop().subprocess_exec(
            cls, *command, cwd=root, env=env, start_new_session=True
        )
        return process

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._printed += len(data)
        if self._printed > MOST_OUTPUT_BYTES:
            self.flooded = True
            self.signal(signal.SIGKILL)
        elif fd == 2:
            self.stderr = (self.stderr + data)[-_STDERR_BYTES:]
        else:
            self.stdout += data

    def process_exited(self) -> None:
        self.signal(signal.SIGKILL)
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._closed.set()

    @property
    def exit_code(self) -> int:
        return self._transport.get_returncode() or 0

    def send(self, message: Mapping[str, Any]) -> None:
        pipe = self._transport.get_pipe_transport(0)
        if isinstance(pipe, asyncio.WriteTransport) and not pipe.is_closing():
            pipe.write(json.dumps(message).encode() + b"\n")

    def close_input(self) -> None:
        if pipe := self._transport.get_pipe_transport(0):
            pipe.close()

    def signal(self, number: int) -> None:
        """To the whole group. Once that has ended, its id may be another's."""
        if not self.exited.is_set():
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._transport.get_pid(), number)

    async def end(self) -> None:
        self.signal(signal.SIGKILL)
        self.close_input()
        try:
            await self.exited.wait()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._closed.wait(), _PIPE_SECONDS)
        finally:
            self._transport.close()

    def is_asleep(self) -> bool:
        """Whether no thread of it has work to do. One that waits for a busy CPU has."""
        return not any(state in "RD" for state in _thread_states(self._transport.get_pid()))

    def has_threads(self) -> bool:
        return len(list(islice(_thread_states(self._transport.get_pid()), 2))) > 1

    def is_waiting(self) -> bool:
        """Asleep, and with no thread that merely naps before it goes on."""
        return not any(state in "RDN" for state in _thread_states(self._transport.get_pid(), True))


def _thread_states(pid: int, tell_naps: bool = False) -> Iterator[str]:
    with suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError, IndexError):
                yield chr((thread / "stat").read_bytes().rpartition(b") ")[2][0])
                for child in (thread / "children").read_text().split():
                    yield from _thread_states(int(child), tell_naps)
            with suppress(OSError):
                if tell_naps and b"nanosleep" in (thread / "wchan").read_bytes():
                    yield "N"
