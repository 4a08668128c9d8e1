"""The flags that several commands share."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import click

from invary_ci.calls.modes import MODES
from invary_ci.kinds.loader import load_suites
from invary_ci.project.config import Project, find_root, load_project
from invary_ci.project.discovery import suite_files
from invary_ci.report.blocks import Code, Line, Mark
from invary_ci.results.report import Report
from invary_ci.review.change import Change, Review
from invary_ci.review.from_git import base_in_git
from invary_ci.run.plan import collected
from invary_ci.run.suite import Suite

Function = TypeVar("Function", bound=Callable[..., Any])
FAIL_ON = click.Choice(["any", "regression", "never"])
PATH = click.Path(path_type=Path)


def stacked(*flags: Callable[[Any], Any]) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        for flag in reversed(flags):
            function = flag(function)
        return function

    return decorate


def mode(about: str, modes: Sequence[str] = MODES) -> Callable[[Function], Function]:
    choice = click.Choice(modes)
    return click.option("--mode", type=choice, default="replay", show_default=True, help=about)


def provider_names(about: str) -> Callable[[Function], Function]:
    return click.option("--provider", "providers", multiple=True, metavar="NAME", help=about)


def complete_suite(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    files = suite_files(root_of(context.params.get("directory")) / "suites")
    return sorted(path.stem for path in files if path.stem.startswith(typed))


def parse_shard(text: str) -> tuple[int, int]:
    parts = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise ValueError("write it as I/N, with I from 1 to N, such as 2/4")
    return int(parts[1]), int(parts[2])


directory = click.option(
    "-C",
    "--directory",
    type=PATH,
    metavar="DIR",
    help="The project's root. Default: the nearest folder with invary.yaml or suites/.",
)
suites = click.argument("suites", nargs=-1, metavar="[SUITE]...", shell_complete=complete_suite)
providers = provider_names("Only this provider. It can be repeated.")
cases = click.option(
    "--case", "cases", multiple=True, metavar="GLOB", help="Only these cases. It can be repeated."
)
samples = click.option(
    "--samples",
    type=click.IntRange(1, 1000),
    metavar="N",
    help="Take this many samples, whatever the suites say.",
)
selection = stacked(suites, directory, providers, cases, samples)
cassettes = click.option(
    "--cassettes",
    type=click.Path(path_type=Path, resolve_path=True),
    metavar="DIR",
    help="Use this folder in place of cassettes/.",
)
max_calls = click.option(
    "--max-calls",
    type=click.IntRange(0),
    metavar="N",
    help="Send at most this many requests, retries included.",
)
spending = stacked(
    click.option(
        "--concurrency", type=click.IntRange(1, 4096), metavar="N", help="The most calls at once."
    ),
    max_calls,
    click.option("--dry-run", is_flag=True, help="Count the calls, and send none."),
)
shard = click.option(
    "--shard",
    type=parse_shard,
    metavar="I/N",
    help="Run part I of N of the cases. `invary merge` joins the reports.",
)
base = stacked(
    click.option(
        "--base",
        metavar="REF",
        help="Compare with the baselines at the commit where this branch left REF.",
    ),
    click.option(
        "--accepted", is_flag=True, help="With --base: a reviewer agrees to what was accepted."
    ),
)
fail_on = click.option(
    "--fail-on",
    type=FAIL_ON,
    default="regression",
    show_default=True,
    help="What fails the run. any adds the known failures, and never turns exit 1 into 0.",
)


def take_base(arguments: dict[str, Any]) -> tuple[str | None, bool]:
    ref, accepted = arguments.pop("base"), arguments.pop("accepted")
    if accepted and ref is None:
        raise click.UsageError("--accepted goes with --base.", click.get_current_context())
    return ref, accepted


def root_of(directory: Path | None) -> Path:
    return directory.absolute() if directory else find_root(Path.cwd())


def project_at(directory: Path | None) -> Project:
    return load_project(root_of(directory))


def load(directory: Path | None, names: Sequence[str]) -> tuple[Project, list[Suite]]:
    project = project_at(directory)
    return project, collected(project, load_suites(project, names))


@contextmanager
def change_since(ref: str, project: Project, suites: Sequence[Suite]) -> Iterator[Change]:
    with base_in_git(project.root, ref) as base:
        yield Change(base, project, suites)


def reviewed(change: Change, report: Report, accepted: bool) -> Review:
    flag = Code("--accepted")
    line: Line = [flag, " lets these pass."]
    if not accepted:
        line = [Mark("Next: ", "strong"), "fix these, or once a reviewer agrees, add ", flag, "."]
    return change.review(report, lambda *_: (accepted, line))
