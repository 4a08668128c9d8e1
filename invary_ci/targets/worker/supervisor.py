"""Starting each sample when Invary asks, and ending whatever it leaves behind.

Each line on stdin asks for a sample. A line on stdout gives its process, and another its end.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from .errors import described
from .forking import Snapshot, children, preload

_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36
_DYING_SECONDS = 3  # less than Invary waits for a worker to end


def leave(folder: Path, work: Callable[[], dict[str, Any]]) -> NoReturn:
    """Ends the process with the result, and waits for no thread that the work has left."""
    pid = os.getpid()
    try:
        try:
            result = work()
        except BaseException as error:
            result = {"error": described(error)}
        if os.getpid() == pid:  # the application may have forked
            (folder / "result.json").write_bytes(json.dumps(result).encode())
        sys.stdout.flush()
    finally:
        os._exit(0)


class Supervisor:
    def __init__(self, folder: Path) -> None:
        """It moves its own pipes out of the way of the user's code."""
        self._folder = folder
        self._asked, self._told = os.dup(0), os.dup(1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        with contextlib.suppress(Exception):
            import ctypes

            # Orphans become our children, so that even a daemon is found. And we end with Invary.
            prctl = ctypes.CDLL(None).prctl
            prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
            prctl(_SET_PARENT_DEATH_SIGNAL, int(signal.SIGTERM), 0, 0, 0)
        signal.signal(signal.SIGTERM, self._end)

    def say(self, message: dict[str, Any]) -> None:
        data = json.dumps(message).encode() + b"\n"
        try:
            while data:
                data = data[os.write(self._told, data) :]
        except BrokenPipeError:
            self._end()

    def spawn_samples(self) -> NoReturn:
        self.say({})
        while os.read(self._asked, 1):
            command = json.loads((self._folder / "settings.json").read_bytes())["command"]
            streams = self._open_streams()
            try:
                process = subprocess.Popen(
                    command,
                    stdin=streams[0],
                    stdout=streams[1],
                    stderr=streams[2],
                    start_new_session=True,
                )
            except OSError as error:
                self.say({"start_error": error.strerror})
                continue
            finally:
                for stream in streams:
                    os.close(stream)
            self.say({"pid": process.pid})
            self.say({"exit_code": process.wait(), "left_running": _sweep(process.pid)})
        self._end()

    def fork_samples(
        self, run: Callable[[], dict[str, Any]], snapshot: Snapshot, found: dict[str, Any]
    ) -> NoReturn:
        """`found` goes to Invary with the news that the code is loaded."""
        theirs = signal.signal(signal.SIGTERM, self._end)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        obstacle = snapshot.obstacle()
        self.say({**found, "obstacle": obstacle})
        learned = self._folder / "imports.json"

        def sample() -> dict[str, Any]:
            self._become_sample(signal.SIG_DFL if theirs == self._end else theirs)
            result = run()
            if late := snapshot.late_imports():
                learned.write_text(json.dumps(late))
            return result

        while os.read(self._asked, 1):
            if learned.exists():
                with contextlib.suppress(ValueError):
                    preload(json.loads(learned.read_bytes()))
                learned.unlink()
                obstacle = snapshot.obstacle()
            if obstacle:
                self.say({"obstacle": obstacle})
            elif pid := snapshot.fork():
                self._await_sample(pid)
            else:
                leave(self._folder, sample)
        self._end()

    def _become_sample(self, on_sigterm: Any) -> None:
        """In a fork."""
        signal.signal(signal.SIGTERM, on_sigterm)
        os.setsid()
        for number, stream in enumerate(self._open_streams()):
            os.dup2(stream, number)
            os.close(stream)
        self.say({"pid": os.getpid()})
        os.close(self._asked)
        os.close(self._told)

    def _await_sample(self, pid: int) -> None:
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        self.say({"exit_code": code, "left_running": _sweep(pid)})

    def _open_streams(self) -> list[int]:
        """Files and not pipes, so that no reader can hold a sample up."""
        writing = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        outputs = [os.open(self._folder / name, writing) for name in ("stdout", "stderr")]
        return [os.open(self._folder / "input", os.O_RDONLY), *outputs]

    def _end(self, *_: object) -> NoReturn:
        _sweep(None)
        if self._was_invary_killed():
            shutil.rmtree(self._folder, ignore_errors=True)
        os._exit(0)

    def _was_invary_killed(self) -> bool:
        """Then its pipe closes, though it never asked us to end.

        Our parent's id would not tell: the parent may be a wrapper of the interpreter, and we get
        the signal when the first of its threads ends, while the id is still the same.
        """
        if (self._folder / "asked-to-end").exists():
            return False
        with contextlib.suppress(OSError):
            while select.select([self._asked], [], [], _DYING_SECONDS)[0]:
                if not os.read(self._asked, 1):
                    return True
        return False


def _sweep(group: int | None) -> list[str]:
    """Ends all that descends from us, and gives the names of what was still running."""
    names = []
    while found := children():
        for pid in found:
            with contextlib.suppress(OSError):
                command = Path(f"/proc/{pid}/cmdline").read_bytes()
                # One that has ended has no command, and Python's own helper ends by itself.
                if command and b"multiprocessing.resource_tracker" not in command:
                    names.append(os.path.basename(command.split(b"\0")[0]))
                os.kill(pid, signal.SIGKILL)
        for pid in found:
            with contextlib.suppress(OSError):
                os.waitpid(pid, 0)
    if group and hasattr(os, "killpg"):
        with contextlib.suppress(OSError):
            os.killpg(group, signal.SIGKILL)
    return sorted({name.decode(errors="replace") for name in names})
