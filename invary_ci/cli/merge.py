"""`invary merge`."""

from pathlib import Path
from typing import Any

import click

from invary_ci.cli import flags, reports


@click.command("merge")
@click.argument("shards", nargs=-1, required=True, type=flags.PATH, metavar="REPORT...")
@click.option("--fail-on", type=flags.FAIL_ON, help="Default: what the shards ran with.")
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
    return reports.deliver(merge(shards, given["fail_on"]), destinations, given["verbose"])
