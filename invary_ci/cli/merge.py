"""`invary merge`."""

from pathlib import Path
from typing import Any

import click

from invary_ci.cli import flags, reports


@click.command("merge")
@click.argument("shards", nargs=-1, required=True, type=flags.PATH, metavar="REPORT...")
@click.option("--fail-on", type=flags.FAIL_ON, help="Default: what the shards ran with.")
@click.option(
    "--history", type=flags.PATH, metavar="DIR", help="The shards' history, to keep broad drift in."
)
@reports.flags
@reports.verbose
def command(shards: tuple[Path, ...], **given: Any) -> int:
    """Join the shards' JSON reports into one whole run.

    \b
    Example:
      invary merge shard-*.json --junit junit.xml
    """
    from invary_ci.operations.merge import merge

    destinations = reports.take_destinations(given)
    reports.claim(destinations, shards)
    report = merge(shards, given["fail_on"])
    if given["history"]:
        from invary_ci.operations.history import add_merged

        report = add_merged(given["history"], report)
    return reports.deliver(report, destinations, given["verbose"])
