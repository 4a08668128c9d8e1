"""Calls the user's `python:` functions in another process.

In Invary's own, a function could hang the run, print into a report, or end it with exit code 0.
"""

import atexit
import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import msgspec

from invary_ci.base.problem import NotJudged
from invary_ci.checks.assertions.assertion import Checker
from invary_ci.checks.assertions.sample import Sample

TIME_LIMIT = 20.0  # seconds for one call; the first one includes the file's imports
# No key or token is among them, since the code may be a pull request's.
_INHERITED = (
    "PATH",
    "HOME",
    "LANG",
    "LC_ALL",
    "TZ",
    "TMPDIR",
    "PYTHONPATH",
    "PYTHONHOME",
    "LD_LIBRARY_PATH",
    "SYSTEMROOT",
)
_REMEDY = "Mend the function. To fail a sample, it raises AssertionError or returns False."


class _Process:
    """One file's functions. It starts on first use, and again after it has died."""

    def __init__(self, root: Path, checker: Checker) -> None:
        self.source_digest = checker.source_digest
        self._root, self._file = root, checker.file
        self._child: subprocess.Popen[bytes] | None = None
        self._hung: set[str] = set()  # not called again, or each sample would wait as long
        self._lock = threading.Lock()

    def call(self, function: str, sample: Sample) -> str | None:
        with self._lock:
            answer = b"" if function in self._hung else self._ask(function, sample)
            if function in self._hung:
                raise NotJudged(f"`{function}` did not return within {TIME_LIMIT:g} s", _REMEDY)
            if not answer.endswith(b"\n"):
                raise NotJudged(f"`{function}` ended its process, with code {self.stop()}", _REMEDY)
        outcome, said = json.loads(answer)
        if outcome == "error":
            raise NotJudged(said, _REMEDY)
        return str(said) if outcome == "fail" else None

    def stop(self) -> int | None:
        child, self._child = self._child, None
        if child is None:
            return None
        with suppress(OSError), child:
            child.kill()
        return child.wait()

    def _start(self) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-P", "-m", f"{__package__}.checker_process", self._file]
        env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        pipe = subprocess.PIPE
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd=self._root, env=env)

    def _ask(self, function: str, sample: Sample) -> bytes:
        child = self._child = self._child or self._start()
        assert child.stdin and child.stdout

        def give_up() -> None:
            self._hung.add(function)
            child.kill()

        timer = threading.Timer(TIME_LIMIT, give_up)
        timer.start()
        try:
            child.stdin.write(json.dumps([function, msgspec.to_builtins(sample)]).encode() + b"\n")
            child.stdin.flush()
            return child.stdout.readline()
        except OSError:
            return b""
        except BaseException:  # its late answer would be taken for the next sample's
            self.stop()
            raise
        finally:
            timer.cancel()
            timer.join()
            if function in self._hung:
                self.stop()


_processes: dict[Path, _Process] = {}


def call_checker(root: Path, checker: Checker, sample: Sample) -> str | None:
    """The evidence of a failure, or None. Raises NotJudged."""
    path = root / checker.file
    if path in _processes and _processes[path].source_digest != checker.source_digest:
        _processes.pop(path).stop()
    if path not in _processes:
        _processes[path] = _Process(root, checker)
    return _processes[path].call(checker.function, sample)


@atexit.register
def stop_checkers() -> None:
    while _processes:
        _processes.popitem()[1].stop()
