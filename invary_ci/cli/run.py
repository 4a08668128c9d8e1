"""`invary run`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from invary_ci.cli import flags, output, reports
from invary_ci.cli.flags import change_since, reviewed
from invary_ci.cli.output import progress
from invary_ci.common.text import counted
from invary_ci.operations.preflight import Forecast, forecast
from invary_ci.report.blocks import Code, Line, Section, Table
from invary_ci.report.costs import cost_text
from invary_ci.run.baselines import resolve_conflicts
from invary_ci.run.job import Options
from invary_ci.run.loop import run_plan
from invary_ci.run.plan import Plan, make_plan

_UNCOUNTED = {
    "episodes": "An agent decides how many calls an episode makes",
    "app_samples": "Your code decides how many calls a sample makes",
}


@click.command("run")
@flags.selection
@flags.mode(
    "replay calls no provider, live keeps no reply, record records anew, and missing "
    "records only what the cassettes lack."
)
@flags.spending
@flags.shard
@flags.cassettes
@flags.fail_on
@flags.base
@reports.flags
@reports.code_quality
@reports.verbose
def command(suites: tuple[str, ...], directory: Path | None, dry_run: bool, **given: Any) -> int:
    """Run suites, and compare them with the baseline.

    A SUITE is a name, a glob or a path. Default: all in suites/ and its subfolders.

    \b
    Examples:
      invary run --mode record
      invary run weather --provider kimi --junit junit.xml
      invary run --base origin/main
    """
    destinations, verbose = reports.take_destinations(given), given.pop("verbose")
    ref, accepted = flags.take_base(given)
    options = Options(**given, keep_traffic=bool(destinations.get("html")))
    loaded = reports.load_and_claim(
        destinations, directory, suites, [given["cassettes"]], clear=not dry_run
    )
    if options.mode in ("record", "missing") and not dry_run:
        for name in resolve_conflicts(loaded[0].root):
            output.say(f"Resolved the merge conflict in {name}, by the stricter side.", error=True)
    with ExitStack() as stack:
        change = None
        if ref is not None:
            change = stack.enter_context(change_since(ref, *loaded))
            options = change.applied_to(options)
        plan = make_plan(*loaded, options)
        if dry_run:
            return print_forecast(plan)
        with progress() as advance:
            report = run_plan(plan, advance)
        review = reviewed(change, report, accepted) if change else None
    report = review.report if review else report
    return reports.deliver(report, destinations, verbose, review, plan.project.root)


def print_forecast(plan: Plan) -> int:
    found = forecast(plan)
    titles = {
        "live": "to send",
        "replayed": "to replay",
        "unrecorded": "not recorded",
        "follow_ups": "in tool loops, at most",
        "confirming": "to confirm drops, at most",
        "episodes": "agent episodes",
        "app_samples": "samples of your code",
    }
    totals = {key: sum(getattr(own, key) for own in found.values()) for key in titles}
    is_open = plan.options.mode != "replay" and bool(totals["episodes"] or totals["app_samples"])
    keys = [key for key in titles if totals[key] or (key == "live" and not is_open)]
    table = Table(
        ["provider", *(titles[key] for key in keys)],
        [
            [[Code(name)], *([f"{getattr(own, key):,}"] for key in keys)]
            for name, own in found.items()
        ],
    )
    lines: list[Line] = [
        [f"{counted(totals['live'], 'call')} would be sent, before any retry. None was."]
    ]
    if is_open and not totals["live"]:
        lines = [["Nothing was sent."]]
    lines += [_cost_line(name, own) for name, own in found.items() if own.cost is not None]
    if unknown := sum(own.unknown_costs for own in found.values()):
        lacks = "for lack of a price or of a recording to go by"
        lines.append([f"The cost of {counted(unknown, 'new sample')} is unknown, {lacks}."])
    for key, whose in _UNCOUNTED.items():
        if is_open and totals[key]:
            lines.append([f"{whose}, so those are not counted; --max-calls caps them."])
    if plan.options.max_calls is not None and totals["live"] > plan.options.max_calls:
        lines.append([f"That is more than --max-calls {plan.options.max_calls} allows."])
    output.show([Section(["Dry run"], [table])], lines)
    return 0


def _cost_line(provider: str, own: Forecast) -> Line:
    about = "more than" if own.unknown_costs else "about"
    cost = f" would cost {about} {cost_text(own.cost)}, going by the recordings."
    return ["The new samples at ", Code(provider), cost]
