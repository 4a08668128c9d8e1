"""`invary show`."""

from pathlib import Path
from typing import Any

import click

from invary_ci.cli import flags, output
from invary_ci.cli.output import progress
from invary_ci.operations.show import results_to_show
from invary_ci.report.advice import accept_step
from invary_ci.report.blocks import Code, Line, prose
from invary_ci.report.failures import title_of
from invary_ci.report.show import result_section
from invary_ci.report.views import state_of
from invary_ci.run.job import Options

_MOST_SHOWN = 3


@click.command("show")
@click.argument("suite", shell_complete=flags.complete_suite)
@flags.directory
@flags.cases
@flags.providers
@click.option("--variant", "variants", multiple=True, metavar="GLOB", help="Only these variants.")
@flags.mode("live asks the provider anew, and writes no cassette.", ["replay", "live"])
@flags.cassettes
@click.option("--raw", is_flag=True, help="Print the bodies as they were sent and received.")
@click.option("--all", "everything", is_flag=True, help="Print every result and every sample.")
def command(
    suite: str,
    directory: Path | None,
    variants: tuple[str, ...],
    raw: bool,
    everything: bool,
    **given: Any,
) -> int:
    """Print a result's requests, replies and findings, the worst result first.

    It exits with 0 whatever they are: `invary run` gives the verdict.

    \b
    Example:
      invary show weather --case fahrenheit --provider smol-360m
    """
    project, suites = flags.load(directory, [suite])
    with progress() as advance:
        report = results_to_show(project, suites, Options(**given), variants, advance)
    shown = report.results if everything else report.results[:_MOST_SHOWN]
    lines: list[Line] = []
    if others := report.results[len(shown) :]:
        lines.append(prose(f"Not shown: {len(others):,} more. Choose among them, or add `--all`."))
        lines += [["  ", state_of(r), " ", Code(title_of(r))] for r in others[:10]]
        lines += [[f"  … and {len(others) - 10:,} more"]] if len(others) > 10 else []
    listed = {provider.name for each in suites for provider in each.providers}
    if listed.issuperset(given["providers"]) and (step := accept_step(report)):
        lines.append(prose(step))
    output.show([result_section(result, raw, everything) for result in shown], lines)
    return 0
