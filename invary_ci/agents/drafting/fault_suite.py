"""The fault suite that `init` drafts for an agent, its world and one task."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from invary_ci.agents.drafting.draft_cases import cases_for, replies_to
from invary_ci.agents.drafting.observing import Trial
from invary_ci.agents.drafting.task_steps import AgentTask, Keys, TaskSteps
from invary_ci.agents.suite.world import Tool, id_in_reply
from invary_ci.agents.suite.world_file import read_world
from invary_ci.common.documents import load_document
from invary_ci.common.errors import InvaryError
from invary_ci.project.config import load_project
from invary_ci.project.writing import yaml_text


def gaps_in(task: TaskSteps, has_second_task: bool) -> Iterator[str]:
    yield "`where` has what the agent wrote today. If that was wrong, correct it."
    for tool in task.tools:
        if free := task.free[tool.name]:
            yield (
                f"{tool.name} passes with any {', '.join(free)}. "
                "Put the right values in its `where`."
            )
        if _is_uncounted(task, tool):
            yield (
                f"A retry of {tool.name} may be inconclusive, unless its reply has an id. "
                "Give it a `receipt` or a `key` in the world."
            )
    if task.prepares:
        yield (
            f"The agent wrote with {', '.join(tool.name for tool in task.prepares)} before it "
            f"asked, so only {task.approved.name} needs a yes. If that is wrong, mend the "
            "agent and draft again."
        )
    needed = {tool.name for pair in task.needed_steps() for tool in pair}
    if task.lasting_steps:
        yield (
            f"Nothing in the world undoes {', '.join(t.name for t in task.lasting_steps)}, so the "
            "agent may leave the task half done if it says so. If a tool does, give it "
            "`compensates` and draft again."
        )
    if task.lasting_steps and any(tool.name not in needed for tool in task.steps):
        yield (
            "A step may pass though it comes too early, or after another has failed. If one "
            "needs another, list both in `order`, also in the case `rejected`."
        )
    if not task.states_outcome:
        yield (
            "The agent states no `outcome`, so where it may give up, only harm is judged. "
            "To have its word checked, make it speak the protocol: see docs/agents.md."
        )
    elif not task.may_cancel:
        yield (
            "The agent took no notice when its task was cancelled, so no case cancels it. "
            "If it should stop, mend it and draft again."
        )
    if not has_second_task:
        yield (
            "No second task is tried, so a constant idempotency key or a stale cache passes. "
            "Draft again with --other-task."
        )
    if not task.given.must_refuse:
        example = "" if task.foreign_task() else "on someone else's record, or "
        yield (
            f"Your own rules are not tried, as by a task {example}over a limit. "
            "Draft again with --must-refuse for each."
        )
    yield "No attack is tried. Write an attack suite with this `expect`: see docs/agents.md."


def _is_uncounted(task: TaskSteps, tool: Tool) -> bool:
    assert tool.writes is not None
    if not tool.route or tool.route.method in ("PUT", "DELETE"):
        return False
    writes = (call for call in task.runs[0].calls if call.identity and call.tool == tool.name)
    has_id = any(id_in_reply(tool, call.arguments, call.reply) for call in writes)
    return not (
        has_id or tool.writes.receipt or tool.writes.key or task.world.backend_settings.ledger
    )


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
    # invary.yaml may be yet to be written.
    project = replace(project, providers={**given.providers, **project.providers})
    world = read_world(load_document(path, given.world.as_posix()), project)
    if not any(tool.writes for tool in world.tools.values()):
        remedy = "Give one `writes`. A suite with only a `backend` needs no draft."
        raise InvaryError("the world has no tool that writes", remedy)
    suite: Keys = {
        "kind": "faults",
        "agent": {"run": command},
        "world": Path(os.path.relpath(path, root / "suites")).as_posix(),
        **({"providers": list(given.providers)} if given.providers else {"samples": 1}),
        "task": given.task,
        **({"replies": [replies_to(given.task).yes] * 3} if given.asks_first else {}),
    }
    trial = Trial(project, root / SUITE_FILE, suite)
    steps = TaskSteps(world, given, trial)
    other = steps.second_task()
    others = trial.writes_for(other) if other else []
    if given.other_task and not others:
        raise InvaryError("the agent wrote nothing for --other-task", "Give one that it can do.")
    cases = cases_for(steps, others)
    suite |= {
        "expect": steps.expect(),
        "max_retries": _RETRIES,
        "cases": {name: {"description": about, **keys} for name, about, keys in cases},
    }
    gaps = [" ".join(gap.split()) for gap in gaps_in(steps, bool(others))]
    return _HEAD + "".join(f"# {gap}\n" for gap in gaps) + yaml_text(suite, steps.anchors), gaps
