"""Calls the user's `python:` functions in another process.

In Invary's own, a function could hang the run, print into a report, or end it with exit code 0.
"""

import asyncio
import sys
from pathlib import Path

import msgspec

from invary_ci.checks.assertions.assertion import Checker
from invary_ci.checks.assertions.sample import Sample
from invary_ci.common.errors import NotJudged
from invary_ci.project.program import Program
from invary_ci.run.environment import environment
from invary_ci.run.process import Process

TIME_LIMIT = 20.0  # seconds for one call; the first one includes the file's imports
_OF_OUR_PYTHON = ("PYTHONHOME", "SYSTEMROOT")
_REMEDY = "Mend the function. To fail a sample, it raises AssertionError or returns False."


class Checkers:
    """Those of one run. A file's process starts on first use, and again after it has died."""

    def __init__(self) -> None:
        self._processes: dict[str, Process] = {}
        self._hung: set[Checker] = set()  # not called again, or each sample would wait as long
        self._lock = asyncio.Lock()

    async def call(self, root: Path, checker: Checker, sample: Sample) -> str | None:
        """The evidence of a failure, or None. Raises NotJudged."""
        name = checker.function
        too_slow = NotJudged(f"`{name}` did not return within {TIME_LIMIT:g} s", _REMEDY)
        async with self._lock:
            if checker in self._hung:
                raise too_slow
            process, answer = await self._process_of(root, checker.file), None
            process.seconds = 0
            process.send([name, msgspec.to_builtins(sample)])
            try:
                answer = await process.supervise(process.receive(), TIME_LIMIT)
            finally:
                if answer is None or process.limit:  # a late answer would pass for the next one
                    await self._processes.pop(checker.file).end()
            if process.limit == "time":
                self._hung.add(checker)
                raise too_slow
        if answer is None:
            raise NotJudged(f"`{name}` ended its process, with code {process.exit_code}", _REMEDY)
        if answer["outcome"] == "error":
            raise NotJudged(answer["said"], _REMEDY)
        return str(answer["said"]) if answer["outcome"] == "fail" else None

    async def aclose(self) -> None:
        while self._processes:
            await self._processes.popitem()[1].end()

    async def _process_of(self, root: Path, file: str) -> Process:
        if file not in self._processes:
            command = [sys.executable, "-P", "-m", f"{__package__}.checker_process", file]
            # No key or token is inherited, since the code may be a pull request's.
            variables = environment(Program(), _OF_OUR_PYTHON)
            self._processes[file] = await Process(shows_log=True).start(command, root, variables)
        return self._processes[file]
