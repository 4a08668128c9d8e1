"""`invary fuzz`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from invary_ci.cli import flags, reports
from invary_ci.cli.output import progress
from invary_ci.common.errors import EXIT_CODES
from invary_ci.fuzz import report
from invary_ci.fuzz.execute import run_searches
from invary_ci.fuzz.plan import FuzzOptions, plan_searches
from invary_ci.report.markdown import render_document


@click.command("fuzz")
@flags.suites
@flags.directory
@click.option(
    "--tools",
    type=flags.PATH,
    multiple=True,
    metavar="FILE",
    help="Probe these tools: a tools array, a request body or a JSON Schema.",
)
@flags.provider_names("The provider to ask. Default: the suites', or those of invary.yaml.")
@flags.cases
@click.option(
    "--seed",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="The same seed gives the same probes. Default: 0.",
)
@click.option(
    "--samples",
    type=click.IntRange(1, 100),
    default=3,
    metavar="N",
    help="How often the smallest case must fail again to count. Default: 3.",
)
@flags.spending
@click.option("--save/--no-save", default=True, help="Write what is found as cases. Default: yes.")
@reports.json
@reports.markdown
def command(directory: Path | None, dry_run: bool, **given: Any) -> int:
    """Search for defects that nobody wrote a case for, and shrink them.

    With no SUITE it probes generated schemas. With a contract suite it probes that suite's tools,
    and with a canary suite it searches for edits that change an answer. It calls providers live:
    300 times each at most, or --max-calls times in all.

    \b
    Examples:
      invary fuzz --provider kimi --provider qwen
      invary fuzz weather triage --max-calls 200
    """
    destinations = reports.take_destinations(given)
    options = FuzzOptions(**given)
    if options.suites:
        project, _ = reports.load_and_claim(destinations, directory, options.suites, options.tools)
    else:
        reports.claim(destinations, options.tools, directory)
        project = flags.project_at(directory)
    plan, seed = plan_searches(project, options), options.seed
    if dry_run:
        sections, lines = report.forecast(plan, seed)
        json_text, verdict = partial(report.forecast_json, plan, seed), None
    else:
        with progress("calls") as advance:
            results = run_searches(project, plan, options, advance)
        sections, lines = report.sections(results), report.closing_lines(results, seed)
        json_text, verdict = partial(report.as_json, results, seed), report.verdict_of(results)

    def text_of(name: str) -> str:
        if name == "json":
            return json_text()
        *notes, last = lines
        return render_document(verdict, ["fuzz. ", *last], reversed(sections), notes)

    return reports.publish(destinations, text_of, sections, lines, EXIT_CODES[verdict or "pass"])
