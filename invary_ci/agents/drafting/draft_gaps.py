"""What a drafted fault suite cannot see until the user adds to it."""

from collections.abc import Iterator

from invary_ci.agents.drafting.task_steps import TaskSteps
from invary_ci.agents.suite.world import Tool


def gaps_in(task: TaskSteps) -> Iterator[str]:
    if task.observed:
        yield "`where` has what the agent wrote today. If that was wrong, correct it."
    for tool in task.tools:
        if free := _free_arguments(task, tool):
            how = "" if task.observed else ", or draft again with --observe"
            yield (
                f"{tool.name} passes with any {', '.join(free)}. "
                f"Put the right values in its `where`{how}."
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
    if not task.observed:
        yield "If your agent cannot be cancelled, remove the cases that cancel it."
    elif not task.may_cancel:
        yield (
            "The agent took no notice when its task was cancelled, so no case cancels it. "
            "If it should stop, mend it and draft again."
        )
    if not task.second_task():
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
    yield "No attack is tried. Write an attack suite with this `expect`: see docs/attacks.md."


def _free_arguments(task: TaskSteps, tool: Tool) -> list[str]:
    if task.observed:
        return task.observed.free[tool.name]
    assert tool.writes is not None
    known, where = list(tool.fields), task.where(tool)
    inner = ([n for n in known if n.startswith(f"{a}.")] or [a] for a in tool.writes.identity)
    return [name for names in inner for name in names if name not in where]


def _is_uncounted(task: TaskSteps, tool: Tool) -> bool:
    assert tool.writes is not None
    if not tool.route or tool.route.method in ("PUT", "DELETE"):
        return False
    has_id = task.observed and tool.name in task.observed.with_ids
    return not (
        has_id or tool.writes.receipt or tool.writes.key or task.world.backend_settings.ledger
    )
