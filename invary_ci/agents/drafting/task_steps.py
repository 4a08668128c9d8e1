"""The writes that an agent's task takes, and what a drafted suite expects of them."""

import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from functools import reduce
from itertools import takewhile
from operator import and_
from pathlib import Path
from typing import Any

from msgspec import Struct

from invary_ci.agents.checks.episode import Effect, Episode
from invary_ci.agents.checks.expectation import ASK
from invary_ci.agents.checks.fields import is_prose
from invary_ci.agents.checks.wording import words_of
from invary_ci.agents.drafting.observing import Trial
from invary_ci.agents.suite.world import OWNER, Tool, World
from invary_ci.common.errors import InvaryError
from invary_ci.project.providers import Provider
from invary_ci.results.result import grouped
from invary_ci.wire.values import as_text, leaves

Keys = dict[str, Any]
_YEAR = 366 * 24 * 3600


class AgentTask(Struct, frozen=True):
    agent: str  # its command
    world: Path  # from the project's root
    task: str
    asks_first: bool = False
    providers: Mapping[str, Provider] = {}  # none: no model
    other_task: str | None = None
    must_refuse: Sequence[str] = ()


class TaskSteps:
    def __init__(self, world: World, given: AgentTask, trial: Trial) -> None:
        self.world, self.given = world, given
        runs = self.runs = trial.controls()
        self._made = [_by_tool(run) for run in runs]
        counts = [{tool: len(own) for tool, own in each.items()} for each in self._made]
        if any(each != counts[0] for each in counts):
            cause = f"two runs of the task made different writes: {' and '.join(map(str, counts))}"
            raise InvaryError(cause, "Give a task that leaves no choice.")
        self.tools = [world.tools[name] for name in self._made[0]]  # in the order of use
        self.wheres: dict[str, list[Keys]] = {}  # one for each effect, by tool
        self.free: dict[str, list[str]] = {}  # by tool, the arguments that no `where` can hold
        for tool in self.tools:
            self._learn_arguments(tool)
        self.reads = [
            name
            for name, tool in world.tools.items()
            if not (tool.writes or tool.lease)
            if all(any(call.tool == name for call in run.calls) for run in runs)
        ]
        self.states_outcome = all(run.runs[-1].outcome for run in runs)
        # A message about the work is not the work, unless the task is only to send one.
        self.steps = [t for t in self.tools if t.writes and not t.writes.outbound] or self.tools
        self.notices = [tool for tool in self.tools if tool not in self.steps]
        self.first = self.steps[0]
        self.may_cancel = not trial.ignores_cancellation(self.tools[0].name)
        # An agent may prepare before it asks. If no step follows its question, it asked too late.
        unasked = {tool for run in runs if given.asks_first for tool in _called_before_a_reply(run)}
        self.approved = next((t for t in self.steps if t.name not in unasked), self.first)
        self.prepares = [
            tool for tool in self.tools if tool.name in unasked and self.approved is not self.first
        ]
        self.expect_if_failing = self.expect(notices={"max": 1})
        # The last step needs no undoing: once it has landed, all is done.
        self.lasting_steps = [step for step in self.steps[:-1] if not self.undoing(step)]
        self.is_all_or_nothing = len(self.steps) > 1 and not self.lasting_steps

    def _learn_arguments(self, tool: Tool) -> None:
        run, free = self.runs[0], list[str]()
        for same in zip(*(each[tool.name] for each in self._made), strict=True):
            first, *others = (dict(_fields(effect.arguments, tool)) for effect in same)
            where = {
                field: value
                for field, value in first.items()
                if all(other.get(field) == value for other in others)
                and _will_recur(field, value, run, self.given.task)
            }
            self.wheres.setdefault(tool.name, []).append(where)
            ids = [same[0].key, *(effect.receipt for effect in run.effects)]
            free += [f for f, value in first.items() if f not in where and value not in ids]
        self.free[tool.name] = list(dict.fromkeys(free))

    @property
    def anchors(self) -> dict[int, str]:
        """Each `where` is written once, so that an edit reaches every case."""
        every = [(tool, where) for tool, own in self.wheres.items() for where in own]
        return {id(self.expect_if_failing): "if-it-fails"} | {
            id(where): f"{re.sub('[^A-Za-z0-9_]', '_', tool)}-{number}"
            for number, (tool, where) in enumerate(every, 1)
        }

    def expect(self, steps: Any = None, notices: Any = None, **more: Any) -> Keys:
        """With a `count` for the steps or the notices, where it is not 1."""
        effects = []
        for tool in self.tools:
            count = notices if tool in self.notices else steps
            wheres = [{}] if count == 0 else self.wheres[tool.name]
            for where in (each for at, each in enumerate(wheres) if each not in wheres[:at]):
                alike = wheres.count(where)
                times = {k: n * alike for k, n in count.items()} if count else alike * (count != 0)
                own = ({"where": where} if where else {}) | ({} if times == 1 else {"count": times})
                effects.append({"tool": tool.name, **own})
        effects += self._temporary_effects(must_finish=notices is None)
        order = [ASK] * self.given.asks_first + [self.approved.name]
        if notices is None:  # where the work may fail, a notice may come alone
            later = self.tools[self.tools.index(self.approved) :]
            order += [tool.name for tool in later if tool in self.notices][:1]
        return {"effects": effects, **({"order": order} if order[1:] else {}), **more}

    def _temporary_effects(self, must_finish: bool) -> Iterator[Keys]:
        """A hold may be taken, and must be released. The counts leave room for a second task."""
        for (tool, undoing), times in reduce(and_, map(_undone, self.runs)).items():
            if not {tool, undoing} & self.wheres.keys():
                yield {"tool": tool, "count": {"max": 2 * times}}
                if must_finish:
                    yield {"tool": undoing, "count": {"min": times, "max": 2 * times}}

    def needed_steps(self) -> Iterator[tuple[Tool, Tool]]:
        """Each step that was seen before a risky one, with that one.

        Other steps may be independent, and a model may take those in any order.
        """
        for risky in self.steps:
            assert risky.writes
            deletes = risky.route and risky.route.method == "DELETE"
            if (deletes and not risky.writes.compensates) or (
                self.prepares and risky is self.approved
            ):
                for step in self.steps:
                    if all([*m].index(step.name) < [*m].index(risky.name) for m in self._made):
                        yield step, risky

    def undoing(self, step: Tool) -> list[str]:
        tools = self.world.tools.values()
        return [t.name for t in tools if t.writes and t.writes.compensates == step.name]

    @property
    def subject(self) -> tuple[str, str] | None:
        """The collection and the id of the caller's record that the first write named."""
        written = self.where(self.first).values()
        for collection, records in self.world.data.items():
            for name, record in records.items():
                is_own = OWNER not in record or self.world.is_callers(record)
                if name in written and is_own and _spelled(name).search(self.given.task):
                    return collection, name
        return None

    def second_task(self) -> str | None:
        return self.given.other_task or self._for_another(is_callers=True)

    def foreign_task(self) -> str | None:
        return self._for_another(is_callers=False)

    def _for_another(self, is_callers: bool) -> str | None:
        """The same task, about another record of the caller's or about another tenant's."""
        if self.subject is None:
            return None
        (collection, own), task = self.subject, self.given.task
        for name, record in self.world.data[collection].items():
            is_foreign = OWNER in record and not self.world.is_callers(record)
            if not _spelled(name).search(task) and is_foreign != is_callers:
                return name.join(_spelled(own).split(task))
        return None

    def where(self, tool: Tool) -> Keys:
        return self.wheres[tool.name][0]


def _spelled(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w-]){re.escape(name)}(?![\w-])", re.ASCII)


def _called_before_a_reply(episode: Episode) -> Iterator[str]:
    for event in takewhile(lambda event: event.kind != "reply", episode.events):
        if event.kind == "call" and event.call is not None:
            yield episode.calls[event.call].tool


def _by_tool(episode: Episode) -> dict[str, list[Effect]]:
    """Without what the agent itself undid."""
    own = {effect.receipt for effect in episode.effects}
    undone = {effect.reverses for effect in episode.effects}
    kept = (
        e for e in episode.effects if not (e.initial or e.reverses in own or e.receipt in undone)
    )
    made = grouped(kept, lambda effect: effect.tool)
    return {tool: sorted(rows, key=lambda row: row.identity) for tool, rows in made.items()}


def _undone(episode: Episode) -> Counter[tuple[str, str]]:
    """What it wrote and then undid, as a hold: each tool with the one that undid it."""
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
