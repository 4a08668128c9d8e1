"""The report flags, and delivering a report to the terminal and to files."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from time import monotonic
from typing import Any

import click

from invary_ci.cli import output
from invary_ci.cli.flags import PATH, load, root_of, stacked
from invary_ci.common.errors import InvaryError
from invary_ci.common.files import write_text
from invary_ci.common.git import Repository, repository_of
from invary_ci.operations.destinations import claim_destinations, files_of
from invary_ci.project.config import Project
from invary_ci.report.blocks import Line, Section
from invary_ci.report.code_quality import render_code_quality
from invary_ci.report.html import Occasion
from invary_ci.report.json_report import render_json
from invary_ci.report.junit import render_junit
from invary_ci.report.markdown import render_markdown
from invary_ci.report.page import render_run_page
from invary_ci.report.terminal import render_terminal
from invary_ci.results.report import Report
from invary_ci.review.change import Review
from invary_ci.run.suite import Suite

_CODE_QUALITY = "code-quality"
_FORMATS = {
    "json": "Write the JSON report; - is standard output.",
    "junit": "Write JUnit XML.",
    "markdown": "Write Markdown.",
    "html": "Write one self-contained page.",
    _CODE_QUALITY: "Write GitLab's Code Quality report.",
}
_MOST_REVIEWED = 40
_STARTED = "invary.started"

Destinations = Mapping[str, Path | None]

json, junit, markdown, html, code_quality = (
    click.option(f"--{name}", type=PATH, metavar="FILE", help=about)
    for name, about in _FORMATS.items()
)
flags = stacked(json, junit, markdown, html)
verbose = click.option(
    "-v", "--verbose", is_flag=True, help="Print every table and list, here and in the Markdown."
)


def take_destinations(arguments: dict[str, Any]) -> Destinations:
    return {name: arguments.pop(name.replace("-", "_"), None) for name in _FORMATS}


def claim(
    destinations: Destinations,
    inputs: Collection[Path | None] = (),
    directory: Path | None = None,
    clear: bool = True,
) -> None:
    """Before any work: refuses to write over what is needed, and removes earlier reports."""
    if named := {f"--{name}": path for name, path in destinations.items() if path}:
        claim_destinations(named, root_of(directory), [path for path in inputs if path], clear)


def load_and_claim(
    destinations: Destinations,
    directory: Path | None,
    names: Sequence[str],
    inputs: Collection[Path | None] = (),
    clear: bool = True,
) -> tuple[Project, list[Suite]]:
    """Only loaded suites tell which files they read, and loading them can fail."""
    try:
        project, suites = load(directory, names)
        inputs = [*inputs, *files_of(project, suites)]
    finally:
        claim(destinations, inputs, directory, clear)
    return project, suites


def clear_after_misuse(error: click.ClickException, words: Sequence[str]) -> None:
    """A mistyped flag ends a command before it starts, and must leave no earlier report either."""
    context = getattr(error, "ctx", None)
    # With its input missing, a command's destination may be what was meant as the input.
    if not context or isinstance(error, click.MissingParameter) or "--dry-run" in words:
        return
    own = {flag for parameter in context.command.params for flag in parameter.opts}
    parts = [part for w in words for part in (w.split("=", 1) if w.startswith("--") else [w])]
    destinations, others = {}, []
    for flag, word in pairwise(parts):
        if flag in own and flag.removeprefix("--") in _FORMATS:
            destinations[flag.removeprefix("--")] = Path(word)
        else:
            others.append(Path(word))
    with suppress(InvaryError, OSError):
        claim(destinations, others)


def deliver(
    report: Report,
    destinations: Destinations,
    verbose: bool = False,
    review: Review | None = None,
    root: Path | None = None,
    occasion: Occasion | None = None,
) -> int:
    """Gives the exit code."""

    def text_of(name: str) -> str:
        if name == _CODE_QUALITY:
            folder = (root or root_of(None)).resolve()
            return render_code_quality(report, folder.relative_to(repository_of(folder)).as_posix())
        if name == "html":
            return render_run_page(report, occasion or occasion_of(root))
        if name == "markdown":
            more = review.sections if review else lambda _: ()
            return render_markdown(report, more_sections=more, verbose=verbose)
        return render_json(report) if name == "json" else render_junit(report)

    written = write_files(destinations, text_of)
    if review:
        output.show(review.sections(_MOST_REVIEWED), error=takes_stdout(destinations))
    if not takes_stdout(destinations):
        print_report(report, verbose)
    return report.exit_code or (0 if written else 2)


def start_clock() -> None:
    click.get_current_context().meta[_STARTED] = monotonic()


def occasion_of(root: Path | None, project: str = "", commit: str = "") -> Occasion:
    """With no `root`, the command ran no suite, and its own duration says nothing."""
    folder = (root or Path.cwd()).resolve()
    with suppress(InvaryError):
        commit = commit or Repository(folder).commit("HEAD")
    seconds = monotonic() - click.get_current_context().meta[_STARTED] if root else None
    return Occasion(project or folder.name, commit, datetime.now(UTC), seconds)


def publish(
    destinations: Destinations,
    text_of: Callable[[str], str],
    sections: Iterable[Section],
    lines: Iterable[Line],
    exit_code: int = 0,
) -> int:
    """As `deliver`, for what is no run's report."""
    written = write_files(destinations, text_of)
    if not takes_stdout(destinations):
        output.show(sections, lines)
    return exit_code or (0 if written else 2)


def write_files(destinations: Destinations, text_of: Callable[[str], str]) -> bool:
    """Whether every file could be written. One that cannot does not cost the others."""
    written = True
    for name, path in destinations.items():
        if path is None:
            continue
        text = text_of(name)
        if str(path) == "-":
            is_json = name in ("json", _CODE_QUALITY)
            output.write(
                text.replace("##[", "##\\u005b") if is_json else text,
                verbatim=is_json,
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


def print_report(report: Report, verbose: bool = False) -> None:
    today = datetime.now(UTC).date()
    output.write(render_terminal(report, output.width(), output.uses_colour(), today, verbose))
