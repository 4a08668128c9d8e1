"""The report flags, and delivering a report to the terminal and to files."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from invary_ci.base.errors import InvaryError
from invary_ci.cli import output
from invary_ci.cli.flags import PATH, stacked
from invary_ci.report.formats import render

if TYPE_CHECKING:
    from invary_ci.results.report import Report

_FORMATS = {
    "json": "Write the JSON report; - is standard output.",
    "junit": "Write JUnit XML.",
    "markdown": "Write Markdown.",
    "html": "Write one self-contained page.",
}
Destinations = Mapping[str, Path | None]

flags = stacked(
    *(
        click.option(f"--{name}", type=PATH, metavar="FILE", help=about)
        for name, about in _FORMATS.items()
    )
)


def take_destinations(arguments: dict[str, Any]) -> Destinations:
    return {name: arguments.pop(name) for name in _FORMATS}


def deliver(report: Report, destinations: Destinations) -> int:
    """Gives the exit code."""
    written = write_files(destinations, lambda name: render(report, name))
    if not takes_stdout(destinations):
        print_report(report)
    return report.exit_code or (0 if written else 2)


def write_files(destinations: Destinations, text_of: Callable[[str], str]) -> bool:
    """Whether every file could be written. One that cannot does not cost the others."""
    from invary_ci.base.files import write_text

    written = True
    for name, path in destinations.items():
        if path is None:
            continue
        text = text_of(name)
        if str(path) == "-":
            output.write(
                text.replace("##[", "##\\u005b") if name == "json" else text,
                verbatim=name == "json",
            )
            continue
        try:
            write_text(path, text)
        except InvaryError as error:
            output.say(f"error: {error}", error=True)
            written = False
    return written


def takes_stdout(destinations: Destinations) -> bool:
    return "-" in map(str, destinations.values())


def print_report(report: Report) -> None:
    from invary_ci.report.terminal import render_terminal

    today = datetime.now(UTC).date()
    output.write(render_terminal(report, output.width(), output.uses_colour(), today))
