"""All that the commands print. None of it can pass for a CI runner's command."""

import io
import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from invary_ci.common.text import printable
from invary_ci.report.blocks import Line, Section
from invary_ci.report.terminal import render_sections

_LOG_WIDTH = 140
# GitHub's runner obeys `::` after leading spaces and `##[` anywhere; Azure's obeys `##vso[`.
_RUNNER_COMMAND = re.compile(r"^([^\S\n]*:)(?=:)|(##(?:vso)?)(?=\[)", re.MULTILINE)


def prepare_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            ascii_only = stream.encoding.lower() in ("ascii", "ansi_x3.4-1968", "cp1252")
            stream.reconfigure(encoding="utf-8" if ascii_only else None, errors="backslashreplace")


def width() -> int:
    return max(20, shutil.get_terminal_size((_LOG_WIDTH, 24)).columns)


def uses_colour() -> bool:
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return False
    return bool(os.environ.get("FORCE_COLOR")) or sys.stdout.isatty()


def say(text: str, error: bool = False) -> None:
    """For plain text, which may hold anything."""
    write("".join(printable(line) + "\n" for line in text.split("\n")), error)


def show(sections: Iterable[Section] = (), lines: Iterable[Line] = (), error: bool = False) -> None:
    write(render_sections(sections, lines, width(), uses_colour()), error)


def write(rendered: str, error: bool = False, verbatim: bool = False) -> None:
    """For what a renderer made."""
    stream = sys.stderr if error else sys.stdout
    try:
        stream.write(rendered if verbatim else _RUNNER_COMMAND.sub(r"\1\2\\", rendered))
        stream.flush()
    except BrokenPipeError:  # as with `| head`; the exit code is still the verdict's
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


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
