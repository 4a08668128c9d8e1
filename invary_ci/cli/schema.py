"""`invary schema`."""

from pathlib import Path

import click

from invary_ci.cli import flags, output
from invary_ci.common.files import write_text
from invary_ci.kinds.editor_schemas import editor_schemas, schema_files, schema_text


@click.command("schema")
@click.argument(
    "name", type=click.Choice(["suite", "world", "config", "invariants"]), default="suite"
)
@click.option("--write", is_flag=True, help="Write all four into the project's schemas/.")
@flags.directory
def command(name: str, write: bool, directory: Path | None) -> int:
    """Print the JSON Schema of a kind of file, for editors. Default: suite.

    \b
    Examples:
      invary schema world
      invary schema --write    # after an upgrade
    """
    if not write:
        output.write(schema_text(editor_schemas()[name]))
        return 0
    for path, text in schema_files().items():
        write_text(flags.root_of(directory) / path, text)
        output.say(f"wrote  {path}")
    return 0
