"""`invary keep`."""

from pathlib import Path

import click

from invary_ci.agents.keep import keep
from invary_ci.cli import flags, output
from invary_ci.report.advice import command as spelt

_USUAL_CASES = (
    "The default cases are now written out too, since a suite runs only those it lists.\n"
)


@click.command("keep")
@click.argument("saved", type=flags.PATH, metavar="FILE")
@flags.directory
@click.option(
    "--name", metavar="NAME", help="The new case's name. Default: made from the failure's."
)
@click.option("--case", metavar="GLOB", help="Choose among the failures of a report.")
@click.option("--variant", metavar="GLOB", help="Choose among the failures of a report.")
@click.option("--provider", metavar="NAME", help="Choose among the failures of a report.")
def command(saved: Path, directory: Path | None, name: str | None, **only: str | None) -> int:
    """Turn a failed fault or attack into a permanent case.

    FILE is a saved failure in .invary/failures/, or a JSON report. The case is added to its suite,
    with the model calls that were recorded for it.

    \b
    Example:
      invary keep report.json --variant refund:after_commit:timeout --name lost-refund
    """
    project = flags.project_at(directory)
    # Reports name a saved failure from the project's root.
    saved = saved if saved.exists() or not (project.root / saved).exists() else project.root / saved
    kept = keep(project, saved, only, name)
    again = spelt("run", kept.suite.name, kept.case) + " --mode missing" * kept.needs_recording
    usual = _USUAL_CASES * kept.lists_usual_cases
    output.say(f"Added to {kept.suite.file}:\n\n{kept.text}\n{usual}To run it: {again}")
    return 0
