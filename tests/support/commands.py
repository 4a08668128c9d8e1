"""Every command by its name. `invary` itself loads only the one that it runs."""

import click

from invary_ci.cli.main import invary

_CONTEXT = click.Context(invary)
COMMANDS = {name: invary.get_command(_CONTEXT, name) for name in invary.list_commands(_CONTEXT)}
