"""`invary validate`."""

from pathlib import Path

import click

from invary_ci.cli import flags, output
from invary_ci.common.text import counted
from invary_ci.operations.preflight import validate


@click.command("validate")
@flags.directory
def command(directory: Path | None) -> int:
    """Check every file of the project. No request is sent, and no agent is started.

    \b
    Example:
      invary validate
    """
    errors, warnings, counts = validate(flags.root_of(directory))
    for warning in warnings:
        output.say(f"warning: {warning}", error=True)
    for error in errors:
        output.say(f"error: {error}", error=True)
    read = ", ".join(counted(count, noun) for noun, count in counts.items())
    output.say(f"{counted(len(errors), 'error') if errors else 'No error'} in {read}.")
    return 2 if errors else 0
