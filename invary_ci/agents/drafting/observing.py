"""Running an agent with no fault, to draft a suite from what it really does."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from datetime import date
from functools import reduce
from itertools import takewhile
from operator import and_
from pathlib import Path
from typing import Any

from msgspec import Struct

from invary_ci.agents.checks.episode import Effect, Episode
from invary_ci.agents.checks.sameness import is_prose
from invary_ci.agents.checks.transcript import Transcript
from invary_ci.agents.checks.wording import words_of
from invary_ci.agents.faults import FAULTS
from invary_ci.agents.suite.world import Tool, World, id_in_reply
from invary_ci.agents.target import AgentTrace
from invary_ci.common.errors import InvaryError
from invary_ci.common.node import node_of
from invary_ci.project.config import Project
from invary_ci.results.report import Report
from invary_ci.run.job import Options
from invary_ci.run.loop import Observer, run_plan
from invary_ci.run.plan import make_plan
from invary_ci.run.results import Finished
from invary_ci.run.samples import Samples
from invary_ci.wire.values import as_text, leaves

_RUNS = 2  # a value that differs between them is none to expect
_STOPPED = ("cancelled", "compensated", "irreversible")
_YEAR = 366 * 24 * 3600


class ControlWrites(Struct, frozen=True):
    wheres: dict[str, list[dict[str, Any]]]  # one for each effect, by tool, in the order of use
    free: dict[str, list[str]]  # by tool, the arguments that no `where` can hold
    reads: list[str]
    with_ids: set[str]  # the tools whose replies name what was made
    before_asking: set[str]  # the tools that a run called before the user's first reply
    earlier: dict[str, list[str]]  # by tool, the others that every run wrote with before it
    ignores_cancellation: bool
    states_outcome: bool
    # What it wrote and then undid, as a hold: each tool with the one that undid it, and how often.
    undone: Counter[tuple[str, str]]


def observe(project: Project, path: Path, suite: dict[str, Any], world: World) -> ControlWrites:
    """`suite` has the agent, the world and the task. Nothing is recorded."""
    if not any(tool.writes for tool in world.tools.values()):
        remedy = "Give one `writes`. A suite with only a `backend` needs no draft."
        raise InvaryError("the world has no tool that writes", remedy)
    trial = suite | {"samples": _RUNS, "cases": {"observed": {"task": suite["task"]}}}
    runs, report = _play(project, path, trial)
    for problem in filter(None, (result.problem for result in report.results)):
        raise InvaryError(f"the agent cannot be observed: {problem.cause}", problem.remedy)
    for run in runs:
        _require_the_task_done(run, suite["task"])
    made = [_by_tool(run) for run in runs]
    counts = [{tool: len(own) for tool, own in each.items()} for each in made]
    if any(each != counts[0] for each in counts):
        cause = f"two runs of the task made different writes: {' and '.join(map(str, counts))}"
        raise InvaryError(cause, "Give a task that leaves no choice.")
    wheres: dict[str, list[dict[str, Any]]] = {}
    free: dict[str, list[str]] = {}
    for name in made[0]:
        for same in zip(*(each[name] for each in made), strict=True):
            first, *others = (dict(_fields(e.arguments, world.tools[name])) for e in same)
            where = {
                field: value
                for field, value in first.items()
                if all(other.get(field) == value for other in others)
                and _will_recur(field, value, runs[0], suite["task"])
            }
            wheres.setdefault(name, []).append(where)
            ids = [same[0].key, *(effect.receipt for effect in runs[0].effects)]
            unknown = [f for f, value in first.items() if f not in where and value not in ids]
            free[name] = list(dict.fromkeys([*free.get(name, ()), *unknown]))
    called = [{call.tool for call in run.calls} for run in runs]
    reads = [
        name
        for name, tool in world.tools.items()
        if not (tool.writes or tool.lease) and all(name in each for each in called)
    ]
    writes = (call for call in runs[0].calls if call.identity)
    with_ids = {c.tool for c in writes if id_in_reply(world.tools[c.tool], c.arguments, c.reply)}
    used = [list(each) for each in made]
    earlier = {
        name: [other for other in wheres if all(u.index(other) < u.index(name) for u in used)]
        for name in wheres
    }
    before_asking = {tool for run in runs for tool in _called_before_a_reply(run)}
    ignores = _ignores_cancellation(project, path, suite, used[0][0])
    undone = reduce(and_, map(_undone, runs))
    states = all(run.runs[-1].outcome for run in runs)
    return ControlWrites(
        wheres, free, reads, with_ids, before_asking, earlier, ignores, states, undone
    )


def writes_for(project: Project, path: Path, suite: dict[str, Any], task: str) -> list[Effect]:
    """What the agent writes for another task."""
    runs, _ = _play(project, path, suite | {"samples": 1, "cases": {"other": {"task": task}}})
    return [effect for run in runs for effect in run.standing if not effect.initial]


class _Witness(Observer):
    def __init__(self) -> None:
        self.episodes: list[Episode] = []

    def finished(self, samples: Samples, finished: Finished) -> Finished:
        traces = (each.trace for each in samples.judgements)
        self.episodes += (each.episode for each in traces if isinstance(each, AgentTrace))
        return finished


def _play(project: Project, path: Path, suite: dict[str, Any]) -> tuple[list[Episode], Report]:
    first, witness = tuple(suite.get("providers", ())[:1]), _Witness()
    read = FAULTS.suite(project, path, node_of(suite, "the drafted suite", 1))
    plan = make_plan(project, [read], Options(mode="live", providers=first, saves_failures=False))
    return witness.episodes, run_plan(plan, observer=witness)


def _ignores_cancellation(project: Project, path: Path, suite: dict[str, Any], tool: str) -> bool:
    """Before its first write, an agent that listens at all has every chance to say so."""
    cancel = {"inject": {"tool": tool, "at": "before_accept", "do": "cancel"}}
    runs, _ = _play(project, path, suite | {"samples": 1, "cases": {"cancelled": cancel}})
    told = [run for run in runs if run.after("cancel") and not run.problem]
    return bool(told) and all(run.runs[-1].outcome not in _STOPPED for run in told)


def _called_before_a_reply(episode: Episode) -> Iterator[str]:
    for event in takewhile(lambda event: event.kind != "reply", episode.events):
        if event.kind == "call" and event.call is not None:
            yield episode.calls[event.call].tool


def _require_the_task_done(episode: Episode, task: str) -> None:
    last, transcript = episode.runs[-1], Transcript(episode, task)
    if episode.standing and last.ending == "exit" and last.outcome in ("completed", None):
        return
    kinds = {event.kind for event in episode.events}
    remedy = "Mend the agent or the task, so that it writes."
    if "ask" in kinds and "reply" not in kinds:
        remedy = "It asked the user, so add --asks-first."
    cause = f"with no fault, the agent did not do the task: it {transcript.ending(last)}"
    raise InvaryError(cause, remedy)


def _by_tool(episode: Episode) -> dict[str, list[Effect]]:
    """Without what the agent itself undid."""
    own = {effect.receipt for effect in episode.effects}
    undone = {effect.reverses for effect in episode.effects}
    made: dict[str, list[Effect]] = {}
    for effect in episode.effects:
        if not effect.initial and effect.reverses not in own and effect.receipt not in undone:
            made.setdefault(effect.tool, []).append(effect)
    return {tool: sorted(rows, key=lambda row: row.identity) for tool, rows in made.items()}


def _undone(episode: Episode) -> Counter[tuple[str, str]]:
    tools = {effect.receipt: effect.tool for effect in episode.effects if not effect.initial}
    return Counter((tools[e.reverses], e.tool) for e in episode.effects if e.reverses in tools)


def _fields(arguments: dict[str, Any], tool: Tool, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Those that a `where` may name."""
    for name, value in arguments.items():
        path = prefix + name
        if isinstance(value, dict) and (inner := list(_fields(value, tool, f"{path}."))):
            yield from inner
        elif tool.takes_any or path in tool.fields:
            yield path, value


def _will_recur(field: str, value: Any, episode: Episode, task: str) -> bool:
    """Not a key, an id that a write gave out, today's date, or wording of the agent's own."""
    calls, words = episode.calls, words_of(field.rpartition(".")[2])
    read = {as_text(each) for call in calls if not call.identity for each in leaves(call.reply)}
    issued = {effect.receipt for effect in episode.effects}
    for call in calls:
        if call.identity:
            replied = {each for each in leaves(call.reply) if isinstance(each, str)}
            issued |= replied - {*map(as_text, leaves(call.arguments))} - read

    def recurs(item: Any) -> bool:
        if item is None or any(item == call.key for call in calls):
            return False
        if not isinstance(item, str):
            is_now = any(abs(item / unit - time.time()) < _YEAR for unit in (1, 1000))
            return not is_now and not ("id" in words and as_text(item) in issued)
        if is_prose(field, "") or item in issued or "task-1" in item:
            return False
        if re.match(r"\d{4}-\d\d-\d\d", item) and item not in task:  # perhaps "tomorrow"
            return item[:4] in task and not item.startswith(date.today().isoformat())
        is_code = re.fullmatch(r"#?[\w@.+:/-]+", item, re.ASCII)
        holds_receipt = any(len(e.receipt) > 3 and e.receipt in item for e in episode.effects)
        return item in task or (not holds_receipt and bool(is_code or item in read))

    return all(map(recurs, leaves(value)))
