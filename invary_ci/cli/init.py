"""`invary init`."""

import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from invary_ci.cli import flags, output
from invary_ci.suite.presets import READY_PRESETS


@click.command("init")
@click.option(
    "-C", "--directory", type=flags.PATH, default=".", metavar="DIR", help="Where to write."
)
@click.option(
    "--provider",
    "presets",
    multiple=True,
    type=click.Choice(list(READY_PRESETS)),
    help="A preset to use. Default: those whose key is set.",
)
@click.option(
    "--base-url", metavar="URL", help="Use this OpenAI-compatible endpoint, with --model."
)
@click.option("--model", metavar="ID", help="The model at --base-url.")
@click.option(
    "--workflows/--no-workflows",
    default=None,
    help="Write GitHub workflows for pull requests and a nightly refresh. Default: ask.",
)
def command(
    directory: Path,
    presets: tuple[str, ...],
    base_url: str | None,
    model: str | None,
    workflows: bool | None,
) -> int:
    """Write a small project to start from. No file is overwritten.

    \b
    Examples:
      invary init --provider deepseek --provider kimi --workflows
      invary init --base-url http://127.0.0.1:8000/v1 --model my-model
    """
    from invary_ci.starter.project import starter_files

    if bool(base_url) != bool(model):
        raise click.UsageError("--base-url and --model go together.")
    keyed = [name for name, p in READY_PRESETS.items() if any(map(os.environ.get, p.key_variables))]
    chosen = presets or ([] if base_url else keyed or ["deepseek"])
    providers = {name: {"model": READY_PRESETS[name].model} for name in chosen}
    if base_url and model:
        providers["local"] = {"base_url": base_url, "model": model}
    write_new_files(directory, starter_files(providers))
    if workflows is None and sys.stdin.isatty() and sys.stdout.isatty():
        workflows = click.confirm("Add GitHub workflows for pull requests and a nightly refresh?")
    keys = [READY_PRESETS[name].key_variables[0] for name in chosen]
    if workflows:
        _write_workflows(directory.resolve(), keys)
    output.say("\nNext:" + (f"\n  cd {directory}" if directory != Path() else ""))
    for name in chosen:
        if name not in keyed:
            output.say(f"  export {READY_PRESETS[name].key_variables[0]}=...")
    output.say("  invary run --mode record    # calls the providers, and writes cassettes/")
    output.say("  invary accept               # stores the baseline; then commit both")
    if workflows is None:
        same = [f"--provider={name}" for name in chosen]
        same += [f"--base-url={base_url}", f"--model={model}"] if base_url else []
        again = shlex.join(["invary", "init", "--workflows", *same])
        output.say(f"\nFor GitHub workflows (pull requests, and a nightly refresh): {again}")
    elif workflows and keys:
        output.say(f"\nFor the nightly refresh, add repository secrets: {', '.join(keys)}")
    return 0


def _write_workflows(project: Path, keys: Sequence[str]) -> None:
    from invary_ci.starter.workflows import repository_of, workflow_files

    repository = repository_of(project)
    write_new_files(repository, workflow_files(project.relative_to(repository).as_posix(), keys))


def write_new_files(root: Path, texts: dict[str, str]) -> None:
    from invary_ci.base.files import write_text

    for name, text in texts.items():
        path = root / name
        twin = path.with_suffix(".yml") if path.suffix == ".yaml" else path
        if os.path.lexists(path) or twin.exists():
            output.say(f"kept   {name} (it exists)")
        else:
            write_text(path, text)
            output.say(f"wrote  {name}")
