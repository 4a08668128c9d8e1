"""`invary compare`."""

from typing import Any

import click

from invary_ci.cli import flags, reports
from invary_ci.cli.output import progress
from invary_ci.cli.run import print_forecast
from invary_ci.common.errors import EXIT_CODES
from invary_ci.operations.compare import comparison_plan, run_comparison
from invary_ci.report import comparison as view
from invary_ci.report.advice import spelled
from invary_ci.report.markdown import render_document
from invary_ci.report.page import render_comparison_page
from invary_ci.run.job import Options

_MOST_CAUSES, _MOST_IN_A_FILE, _MOST_VERBOSE = 5, 25, 500


@click.command("compare")
@click.argument("old", metavar="A")
@click.argument("new", metavar="B")
@flags.suites
@flags.directory
@flags.cases
@flags.samples
@flags.mode("Where the replies come from, as in `invary run`.")
@flags.spending
@flags.cassettes
@reports.markdown
@reports.html
@click.option("-v", "--verbose", is_flag=True, help="List each result, and not each cause once.")
def command(old: str, new: str, suites: tuple[str, ...], **given: Any) -> int:
    """Say what would break and mend in a move from provider A to provider B.

    It runs the suites that use A at both. Exit codes: 0 nothing breaks, 1 something does, 2 it
    cannot tell yet.

    \b
    Example:
      invary compare smol-1.7b smol-360m weather --html compare.html
    """
    destinations = reports.take_destinations(given)
    directory, dry_run, verbose = (given.pop(key) for key in ("directory", "dry_run", "verbose"))
    options = Options(**given)
    loaded = reports.load_and_claim(
        destinations, directory, suites, [options.cassettes], not dry_run
    )
    plan = comparison_plan(*loaded, old, new, options)
    if dry_run:
        return print_forecast(plan)
    with progress() as advance:
        found = run_comparison(plan, advance)
    cases = (word for case in options.cases for word in ("--case", case))
    folder = plan.cassettes_name if options.cassettes else None
    again = spelled("compare", [old, new, *suites, *cases], folder)
    kept_in = None if options.mode == "live" else plan.cassettes_name
    headline, lines = view.headline(found), view.closing_lines(found, again, kept_in)

    def text_of(name: str) -> str:
        sections = view.sections(found, _MOST_VERBOSE if verbose else _MOST_IN_A_FILE, verbose)
        if name == "html":
            occasion = reports.occasion_of(plan.project.root)
            return render_comparison_page(found, sections, lines, occasion)
        return render_document(found.verdict, headline, sections, lines)

    shown = view.sections(found, _MOST_VERBOSE if verbose else _MOST_CAUSES, verbose)
    return reports.publish(
        destinations, text_of, shown, [*lines, headline], EXIT_CODES[found.verdict]
    )
