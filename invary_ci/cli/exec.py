"""`invary exec`."""

from pathlib import Path
from typing import Any

import click

from invary_ci.cli import flags, output
from invary_ci.common.errors import Problem
from invary_ci.kinds.loader import load_suites
from invary_ci.project.discovery import suite_files
from invary_ci.run.job import Options


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND...")
@flags.directory
@flags.mode("missing and record keep new replies in .invary/exec/, and never in cassettes/.")
@click.option(
    "--suite",
    "suites",
    multiple=True,
    metavar="SUITE",
    shell_complete=flags.complete_suite,
    help="Only this suite's recordings and settings.",
)
@flags.cases
@click.option(
    "--provider",
    metavar="NAME",
    help="Whose recordings to play. Default: the first provider that the suites name.",
)
@click.option(
    "--sample",
    type=click.IntRange(1),
    default=1,
    show_default=True,
    metavar="N",
    help="Which sample's replies to play.",
)
@flags.cassettes
@flags.max_calls
def command(
    words: tuple[str, ...],
    directory: Path | None,
    suites: tuple[str, ...],
    provider: str | None,
    sample: int,
    **given: Any,
) -> int:
    """Run any command on the project's recordings, and exit as it does.

    \b
    Examples:
      invary exec --sample 3 -- pytest tests/test_shop.py::test_refund --pdb
      invary exec --mode missing -- npm run dev
    """
    from invary_ci.operations.execute import execute  # it loads the proxy

    project = flags.project_at(directory)
    has_suites = suites or suite_files(project.root / "suites")
    loaded = load_suites(project, suites) if has_suites else []
    options = Options(**given, providers=(provider,) if provider else ())
    return execute(project, loaded, options, sample - 1, words, _tell)


def _tell(problem: Problem) -> None:
    output.say(f"\ninvary: {problem.cause}\n{problem.remedy}", error=True)
