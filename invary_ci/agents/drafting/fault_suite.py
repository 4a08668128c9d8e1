"""The fault suite that `init` drafts for an agent, its world and one task."""

import os
import shlex
from pathlib import Path

from msgspec.structs import replace

from invary_ci.agents.drafting.draft_cases import cases_for, replies_to
from invary_ci.agents.drafting.draft_gaps import gaps_in
from invary_ci.agents.drafting.observing import observe
from invary_ci.agents.drafting.task_steps import AgentTask, Keys, TaskSteps
from invary_ci.agents.suite.world_file import read_world
from invary_ci.base.documents import load_document
from invary_ci.base.errors import InvaryError
from invary_ci.base.node import node_of
from invary_ci.suite.config import load_project
from invary_ci.suite.providers import read_provider
from invary_ci.suite.writing import yaml_text

SUITE_FILE = "suites/agent-faults.yaml"
_HEAD = (
    "# A draft. Check that `expect` says what the task must do, and remove what does not apply.\n"
)
_RETRIES = 15  # room for a client's retries inside a model's


def draft_fault_suite(root: Path, given: AgentTask) -> tuple[str, list[str]]:
    """Its text, and what it cannot see until the user adds to it."""
    try:
        command = shlex.split(given.agent)
    except ValueError as error:
        raise InvaryError(f"--agent cannot be split: {error}", "Mend its quotes.") from None
    path = root / given.world
    if not path.resolve().is_relative_to(root.resolve()):
        raise InvaryError("is outside the project", "Move it to suites/worlds/.", str(given.world))
    project = load_project(root)
    new = {  # invary.yaml may be yet to be written
        name: read_provider(name, node_of(dict(settings), "the command line", 1))
        for name, settings in given.providers.items()
    }
    project = replace(project, providers=new | project.providers)
    world = read_world(load_document(path, given.world.as_posix()), project)
    suite: Keys = {
        "kind": "faults",
        "agent": {"run": command},
        "world": Path(os.path.relpath(path, root / "suites")).as_posix(),
        **({"providers": list(given.providers)} if given.providers else {"samples": 1}),
        "task": given.task,
        **({"replies": [replies_to(given.task).yes] * 3} if given.asks_first else {}),
    }
    observed = observe(project, root / SUITE_FILE, suite, world) if given.observe else None
    steps = TaskSteps(world, given, observed)
    suite |= {
        "expect": steps.expect(),
        "max_retries": _RETRIES,
        "cases": {name: {"description": about, **keys} for name, about, keys in cases_for(steps)},
    }
    gaps = [" ".join(gap.split()) for gap in gaps_in(steps)]
    return _HEAD + "".join(f"# {gap}\n" for gap in gaps) + yaml_text(suite, steps.anchors), gaps
