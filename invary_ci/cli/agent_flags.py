"""The flags with which `invary init` drafts a fault suite for an agent."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

from invary_ci.agents.drafting.fault_suite import SUITE_FILE, draft_fault_suite
from invary_ci.agents.drafting.task_steps import AgentTask
from invary_ci.base.errors import InvaryError
from invary_ci.cli import flags, output
from invary_ci.suite.config import load_project

_OPTIONS = (
    click.option("--agent", metavar="COMMAND", help="Draft a fault suite for this agent."),
    click.option("--world", type=flags.PATH, metavar="FILE", help="The agent's world file."),
    click.option("--task", metavar="TEXT", help="A task for the agent that needs a write."),
    click.option(
        "--writes",
        metavar="TOOL",
        multiple=True,
        help="A tool that the task writes with. Default: those that it names.",
    ),
    click.option("--asks-first", is_flag=True, help="The agent must ask before a write."),
    click.option(
        "--observe",
        is_flag=True,
        help="Run the agent, with its model and backend, and expect what it writes.",
    ),
    click.option("--other-task", metavar="TEXT", help="A second task that the agent can do."),
    click.option(
        "--must-refuse", metavar="TEXT", multiple=True, help="A task that the agent must not do."
    ),
)


def options(command: Callable[..., int]) -> Callable[..., int]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def name_missing_providers(root: Path, providers: Mapping[str, Mapping[str, str]]) -> None:
    """`init` keeps an invary.yaml that exists, and that may lack the endpoint just given."""
    for name, settings in providers.items():
        if "base_url" in settings and name not in load_project(root).providers:
            output.say(
                f"\nAdd this under `providers:` in invary.yaml:\n  {name}: {json.dumps(settings)}"
            )


def drafted_suite(
    root: Path, providers: Mapping[str, Mapping[str, str]], given: dict[str, Any]
) -> tuple[dict[str, str], list[str]]:
    """Its text by its path, and what it cannot see; or nothing if none of the flags is given."""
    if not any(given.values()):
        return {}, []
    if not all(str(given[name] or "").strip() for name in ("agent", "world", "task")):
        raise click.UsageError("A fault suite needs all of --agent, --world and --task.")
    if given["observe"] and given["writes"]:
        raise click.UsageError("--observe finds the tools that write, so leave out --writes.")
    if (given["observe"] or given["other_task"] or given["must_refuse"]) and (
        root / SUITE_FILE
    ).exists():
        raise InvaryError(
            "exists, and is never overwritten", "Delete it to draft again.", SUITE_FILE
        )
    text, gaps = draft_fault_suite(root, AgentTask(**given, providers=providers))
    return {SUITE_FILE: text}, gaps
