"""A bar on a terminal, and a quiet line now and then in a log."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from invary_ci.cli.output import say

_SECONDS_BETWEEN_LINES = 15


@contextmanager
def progress(noun: str = "cases") -> Iterator[Callable[[int, int], None]]:
    if sys.stderr.isatty() and not os.environ.get("CI"):  # act gives its steps a terminal
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

        columns = (noun, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
        bar = Progress(*columns, console=Console(stderr=True), transient=True)
        task = bar.add_task("")

        def advance(done: int, total: int) -> None:
            bar.start()  # not sooner: its thread would keep a replay from forking
            bar.update(task, completed=done, total=total)

        try:
            yield advance
        finally:
            bar.stop()
        return
    last = time.monotonic()

    def log(done: int, total: int) -> None:
        nonlocal last
        if time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            say(f"{done:,} of {total:,} {noun} done", error=True)

    yield log
