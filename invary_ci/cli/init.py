"""`invary init`."""

import json
import os
import select
import shlex
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from invary_ci.agents.drafting.fault_suite import SUITE_FILE, draft_fault_suite
from invary_ci.agents.drafting.openapi import WORLD, drafted_world
from invary_ci.agents.drafting.task_steps import AgentTask
from invary_ci.cli import flags, output
from invary_ci.common.errors import COULD_NOT_JUDGE, InvaryError
from invary_ci.common.files import write_text
from invary_ci.common.names import is_loopback
from invary_ci.project.config import load_project
from invary_ci.project.discovery import suite_files
from invary_ci.project.providers import READY_PRESETS, Provider
from invary_ci.starter.drafts import ProjectDraft, from_source, from_watching
from invary_ci.starter.project import lacking_attributes, lacking_ignores, starter_files
from invary_ci.starter.providers import Settings, keys_of, provider_of
from invary_ci.starter.sightings import Command
from invary_ci.starter.workflows import ACTION, Workflows, installed_action

_ANY: dict[str, Settings] = {"deepseek": {"model": READY_PRESETS["deepseek"].model}}


def drafted_suite(
    root: Path, asked: Mapping[str, Settings], given: dict[str, Any]
) -> tuple[dict[str, str], list[str]]:
    """Its text by its path, and what it cannot see; or nothing if none of the flags is given."""
    if not any(given.values()):
        return {}, []
    if not all(str(given[name] or "").strip() for name in ("agent", "world", "task")):
        raise click.UsageError("A fault suite needs all of --agent, --world and --task.")
    if (root / SUITE_FILE).exists():
        raise InvaryError(
            "exists, and is never overwritten", "Delete it to draft again.", SUITE_FILE
        )
    providers = {name: provider_of(name, settings) for name, settings in asked.items()}
    text, gaps = draft_fault_suite(root, AgentTask(**given, providers=providers))
    return {SUITE_FILE: text}, gaps


@click.command("init")
@click.argument("watched", nargs=-1, metavar="[-- COMMAND]")
@click.option(
    "-C", "--directory", type=flags.PATH, default=".", metavar="DIR", help="Where to write."
)
@click.option(
    "--provider",
    "presets",
    multiple=True,
    type=click.Choice(list(READY_PRESETS)),
    help="A preset to use. Default: those that COMMAND calls, or those whose key is set.",
)
@click.option(
    "--base-url", metavar="URL", help="Use this OpenAI-compatible endpoint, with --model."
)
@click.option(
    "--openapi", type=flags.PATH, metavar="FILE", help="Draft a world from this OpenAPI file."
)
@click.option("--model", metavar="ID", help="The model at --base-url.")
@click.option(
    "--workflows/--no-workflows",
    default=None,
    help="Write GitHub workflows for pull requests and a nightly refresh. Default: ask.",
)
@click.option(
    "--action",
    metavar="OWNER/REPO@REF",
    help="The action's repository, for the workflows. Default: where Invary was installed from.",
)
@click.option(
    "--examples", is_flag=True, help="Write the example suites, and do not look for your own code."
)
@click.option(
    "--input", "given", metavar="TEXT", help="COMMAND's input, for the first case. Default: stdin."
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=60,
    metavar="SECONDS",
    help="Stop COMMAND after so long with no call. Default 60, or ten times that if it is busy.",
)
@click.option(
    "--call",
    "may_call",
    metavar="TOOL",
    multiple=True,
    help="A tool of COMMAND's that may be called, with made-up arguments. It really runs.",
)
@click.option("--agent", metavar="COMMAND", help="Run this agent, and draft a fault suite from it.")
@click.option("--world", type=flags.PATH, metavar="FILE", help="The agent's world file.")
@click.option("--task", metavar="TEXT", help="A task for the agent that needs a write.")
@click.option("--asks-first", is_flag=True, help="The agent must ask before a write.")
@click.option("--other-task", metavar="TEXT", help="A second task that the agent can do.")
@click.option(
    "--must-refuse", metavar="TEXT", multiple=True, help="A task that the agent must not do."
)
def command(
    watched: tuple[str, ...],
    directory: Path,
    presets: tuple[str, ...],
    base_url: str | None,
    model: str | None,
    openapi: Path | None,
    workflows: bool | None,
    action: str | None,
    examples: bool,
    given: str | None,
    timeout: float,
    may_call: tuple[str, ...],
    **agent: Any,
) -> int:
    """Write a suite for your own tests or code, or else examples. Your files are never overwritten.

    COMMAND is run with no key and no call let out, and what it sends shows the providers. It may
    also be a Python function, as MODULE:FUNCTION. Without it, your source is only read.

    \b
    Examples:
      invary init --workflows -- pytest tests/
      invary init --input "Refund order A1042" -- node triage.mjs
      invary init --base-url http://127.0.0.1:8000/v1 --model my-model
    """
    if watched and (examples or openapi or any(agent.values())):
        raise click.UsageError("A command to watch does not go with examples or a fault suite.")
    if (given is not None or may_call) and not watched:
        flag = "--call" if may_call else "--input"
        raise click.UsageError(f"{flag} is for a command to watch, which goes after `--`.")
    if bool(base_url) != bool(model):
        raise click.UsageError("--base-url and --model go together.")
    if action is not None:
        if not ACTION.fullmatch(action):
            raise click.UsageError("--action takes OWNER/REPO@REF, where REF is a tag or a commit.")
        workflows = workflows is not False
    if openapi:
        write_new_files(directory, {WORLD: drafted_world(openapi)})
        if not (any(agent.values()) or presets or base_url or examples or workflows):
            output.say(f"\nNext: set `backend` in {WORLD}, and draft a suite for your agent:")
            place = f" -C {shlex.quote(str(directory))}" if directory != Path() else ""
            output.say(f'  invary init{place} --world {WORLD} --agent "COMMAND" --task "TASK"')
            return 0
        agent["world"] = agent["world"] or (agent["agent"] and Path(WORLD))
    root = directory.resolve()
    asked: dict[str, Settings] = {name: {"model": READY_PRESETS[name].model} for name in presets}
    asked |= {"local": {"base_url": base_url, "model": model}} if base_url and model else {}
    drafted, gaps = drafted_suite(directory, asked, agent)
    if watched:
        order = Command(root, watched, given or _piped(), timeout, may_call, output.say)
        draft = from_watching(order, load_project(root).providers, asked)
    elif drafted or examples:
        draft = ProjectDraft(providers=asked or _keyed() or _ANY, suites=drafted or None)
    else:
        draft = _unwatched(root, asked)
    if not watched and (asked or not drafted):
        draft.keys += [
            key for each in draft.providers.items() for key in keys_of(provider_of(*each))
        ]
    for line in draft.findings:
        output.say(line)
    again = ["--action", action] if workflows and action else ["--workflows"] * bool(workflows)
    proposed = shlex.join(["invary", "init", *again, "--", *(draft.to_watch or ["COMMAND"])])
    if not (draft.providers or draft.suites or suite_files(root / "suites")):
        output.say("\nNothing was written. Let Invary watch a command that calls a model:")
        output.say(f"  {proposed}    # runs it with no key, to see which providers it calls")
        output.say("Or start from the examples: invary init --examples")
        return 0
    _write_project(root, draft, is_named=bool(watched or base_url))
    if workflows is None and sys.stdin.isatty() and sys.stdout.isatty():
        workflows = click.confirm("Add GitHub workflows for pull requests and a nightly refresh?")
    fitted = Workflows(root, (names[0] for names in draft.keys)) if workflows else None
    to_do = _write_workflows(fitted, action) if fitted and fitted.providers else []
    for note in draft.notes:
        output.say(f"\n{note}")
    if watched and not draft.suites:
        return COULD_NOT_JUDGE
    output.say("\nNext:" + f"\n  cd {shlex.quote(str(directory))}" * (directory != Path()))
    if draft.to_watch:
        output.say(f"  # if your code calls other providers, let Invary watch it: {proposed}")
    _say_how_to_record(draft)
    if drafted:
        output.say(f"\nThe suite is a draft: check `expect` in {next(iter(drafted))} first.")
        for gap in gaps:
            output.say(f"  - {gap}")
    elif workflows is None:
        purpose = "For GitHub workflows (pull requests, and a nightly refresh)"
        output.say(f"\n{purpose}: invary init --workflows")
    for line in to_do:
        output.say(f"\n{line}")
    return 0


def _keyed() -> dict[str, Settings]:
    ready = READY_PRESETS.items()
    return {n: {"model": p.model} for n, p in ready if any(map(os.environ.get, p.key_variables))}


def _listed(root: Path) -> dict[str, Provider]:
    return load_project(root).providers if root.is_dir() else {}


def _piped() -> str:
    with suppress(OSError, ValueError):
        if not sys.stdin.isatty() and select.select([sys.stdin], [], [], 0)[0]:
            return sys.stdin.buffer.read().decode("utf-8-sig", "replace").strip()
    return ""


def _unwatched(root: Path, asked: dict[str, Settings]) -> ProjectDraft:
    """The source does not show a provider, and of several keys any may be the application's."""
    listed, keyed = _listed(root), _keyed()
    if suite_files(root / "suites"):
        keys = [key for each in listed.values() for key in keys_of(each)]
        return ProjectDraft(providers=asked, suites={}, keys=keys)
    draft = from_source(root, asked or (keyed if len(keyed) == 1 else {}), bool(asked))
    if draft.suites is None and (asked or _is_bare(root)):
        draft.providers = asked or keyed or _ANY
        draft.findings[0] += ", so these suites are examples"
    elif not (draft.suites and (draft.providers or listed)):
        draft.providers, draft.suites = {}, {}
    return draft


def _is_bare(root: Path) -> bool:
    """Whether it holds no code, in any language."""
    names = (path.name for path in root.glob("[!.]*"))
    return all(name.endswith((".md", ".txt", ".yaml", ".yml", "LICENSE")) for name in names)


def _write_project(root: Path, draft: ProjectDraft, is_named: bool) -> None:
    texts = starter_files(draft.providers, draft.suites)
    write_new_files(root, texts)
    _add_lines(root / ".gitattributes", lacking_attributes)
    _add_lines(root / ".gitignore", lacking_ignores)
    for name, settings in draft.providers.items() if is_named else ():
        if name not in _listed(root) and (name not in READY_PRESETS or set(settings) != {"model"}):
            line = f"{name}: {json.dumps(settings, ensure_ascii=False)}"
            output.say(f"\nAdd this under `providers:` in invary.yaml:\n  {line}")
    for name, text in (draft.suites or {}).items():
        if not (root / name).is_file() or (root / name).read_bytes() != texts[name].encode():
            output.say(f"\nTo use this suite, save it under another name than {name}:\n\n{text}")


def _say_how_to_record(draft: ProjectDraft) -> None:
    if draft.has_cassettes:
        output.say("  invary run       # needs no key: your cassettes serve as the first samples")
        output.say("  invary accept    # stores the baseline; then commit what is new")
        return
    for names in dict.fromkeys(map(tuple, draft.keys)):
        if not any(map(os.environ.get, names)):
            output.say(f"  export {names[0]}=...")
    output.say("  invary run --mode record    # calls the providers, and writes cassettes/")
    output.say("  invary accept               # stores the baseline; then commit both")


def _add_lines(path: Path, lacking_in: Callable[[bytes], str]) -> None:
    present = path.read_bytes() if path.exists() else b""
    if lacking := lacking_in(present):
        with path.open("ab") as stream:  # a rewrite could change the bytes of the team's own lines
            stream.write(lacking.encode())
        output.say(f"{'added to' if present else 'wrote '} {path.name}")


def _write_workflows(workflows: Workflows, action: str | None) -> list[str]:
    """Returns what is left for the user to do."""
    action = action or installed_action()
    texts, to_do = workflows.files(action), []
    is_new = not all((workflows.repository / name).exists() for name in texts)
    write_new_files(workflows.repository, texts)
    if is_new and action:
        to_do.append(
            f"The workflows take the action from {action}. If that repository is private, give "
            "yours access under its Settings > Actions > General > Access."
        )
    elif is_new:
        to_do.append(
            "The workflows cannot run yet, because Invary was not installed from a commit on "
            "GitHub. Push a copy of Invary's repository there, and fill in its <OWNER>, <REPO> and "
            "<REF> in both. Or delete them, and run: invary init --action OWNER/REPO@REF"
        )
    for each in workflows.providers:
        if is_loopback(urlsplit(each.url).hostname or ""):
            to_do.append(f"`{each.name}` is on this machine, so add a nightly step that starts it.")
    if names := workflows.for_replays:
        to_do.append(f"For both workflows, add repository secrets or variables: {', '.join(names)}")
    if names := [name for name in workflows.for_nights if name not in workflows.for_replays]:
        to_do.append(f"For the nightly refresh, add repository secrets: {', '.join(names)}")
    return to_do


def write_new_files(root: Path, texts: dict[str, str]) -> None:
    for name, text in texts.items():
        path = root / name
        twin = path.with_suffix(".yml") if path.suffix == ".yaml" else path
        if os.path.lexists(path) or twin.exists():
            output.say(f"kept   {name} (it exists)")
        else:
            write_text(path, text)
            output.say(f"wrote  {name}")
