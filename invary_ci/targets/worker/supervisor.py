"""Starting each sample when Invary asks, and ending whatever it leaves behind.

Each line on stdin asks for a sample, once a first has asked for any code to be loaded. A line on
stdout gives a sample's process, and another its end.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import shutil
import signal
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NoReturn

from .errors import described
from .forking import Snapshot, children
from .warming import Warmer

_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36
_DYING_SECONDS = 3  # less than Invary waits for a worker to end


def leave(
    folder: Path, work: Callable[[], dict[str, Any]], last: Callable[[], None] = lambda: None
) -> NoReturn:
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
        if os.getpid() == pid:
            last()
    finally:
        os._exit(0)


class Supervisor:
    def __init__(self, folder: Path) -> None:
        """It moves its own pipes out of the way of the user's code."""
        self._folder = folder
        self._dying = 0  # a fork that was killed, and whose memory is being freed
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

    def wait_until_asked(self) -> bytes:
        """Ends the worker once Invary has no more to ask."""
        return os.read(self._asked, 1) or self._end()

    def spawn_samples(self) -> NoReturn:
        import subprocess

        self.say({})
        while True:
            self.wait_until_asked()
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

    def fork_samples(
        self, run: Callable[[], dict[str, Any]], snapshot: Snapshot, found: dict[str, Any]
    ) -> NoReturn:
        """`found` goes to Invary with the news that the code is loaded.

        Making a fork and freeing its memory take longer than a short sample. So the next fork is
        made while a sample runs, and the last one is freed meanwhile.
        """
        theirs = signal.signal(signal.SIGTERM, self._end)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        obstacle = snapshot.obstacle()
        self.say({**found, "obstacle": obstacle})
        warmer, worker = Warmer(self._folder), os.getpid()

        def sample() -> dict[str, Any]:
            snapshot.rewind()
            self._become_sample()
            result = run()
            warmer.teach()
            return result

        def stop() -> None:
            if os.getppid() == worker and snapshot.let_go():
                os.kill(os.getpid(), signal.SIGSTOP)

        def wait_for_turn(gate: int) -> NoReturn:
            signal.signal(signal.SIGTERM, signal.SIG_DFL if theirs == self._end else theirs)
            warmer.copy_pages(until_readable=gate)
            if not os.read(gate, 1):
                os._exit(0)
            os.close(gate)
            leave(self._folder, sample, stop)

        def fork() -> _Fork:
            warmer.count_fork()
            return _Fork(snapshot, wait_for_turn)

        spare, has_learnt = None, False
        while True:
            self.wait_until_asked()
            if spare and (has_learnt or spare.has_ended):
                spare.discard()
                self._reap()
                spare, obstacle = None, snapshot.obstacle()
            if obstacle:
                self.say({"obstacle": obstacle})
                continue
            pid = (spare or fork()).start()
            spare = fork()
            self._await_sample(pid, spare.pid)
            has_learnt = warmer.learn()  # while Invary judges the sample

    def _become_sample(self) -> None:
        """In a fork."""
        os.setsid()
        for number, stream in enumerate(self._open_streams()):
            os.dup2(stream, number)
            os.close(stream)
        self.say({"pid": os.getpid()})
        os.close(self._asked)
        os.close(self._told)

    def _await_sample(self, pid: int, *spared: int) -> None:
        """One that stops itself after its result can do no more, and need not be waited for."""
        self._reap()
        while os.WIFSTOPPED(status := os.waitpid(pid, os.WUNTRACED)[1]):
            if (self._folder / "result.json").exists():
                self._dying = pid
                self.say({"exit_code": 0, "left_running": _sweep(None, but=(pid, *spared))})
                os.kill(pid, signal.SIGKILL)
                return
        code = os.waitstatus_to_exitcode(status)
        self.say({"exit_code": code, "left_running": _sweep(pid, but=spared)})

    def _reap(self) -> None:
        if self._dying:
            os.waitpid(self._dying, 0)
            self._dying = 0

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


class _Fork:
    """One that waits for its sample."""

    def __init__(self, snapshot: Snapshot, wait: Callable[[int], NoReturn]) -> None:
        self._theirs, self._ours = os.pipe()
        self.pid = snapshot.fork()
        if not self.pid:
            try:
                os.close(self._ours)
                wait(self._theirs)
            finally:
                os._exit(1)

    @property
    def has_ended(self) -> bool:
        return bool(os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT))

    def start(self) -> int:
        os.write(self._ours, b".")
        self._close()
        return self.pid

    def discard(self) -> None:
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)
        self._close()

    def _close(self) -> None:
        os.close(self._ours)
        os.close(self._theirs)


def _sweep(group: int | None, but: Collection[int] = ()) -> list[str]:
    """Ends all that descends from us, and gives the names of what was still running."""
    names = []
    while found := [pid for pid in children() if pid not in but]:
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
