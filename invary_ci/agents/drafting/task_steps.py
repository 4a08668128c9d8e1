"""The writes that an agent's task takes, and what a drafted suite expects of them."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from msgspec import Struct

from invary_ci.agents.checks.expectation import ASK
from invary_ci.agents.checks.wording import amounts_in
from invary_ci.agents.drafting.observing import Observed
from invary_ci.agents.drafting.task_effects import (
    DATE,
    arguments_of,
    date_of,
    for_another,
    subject_of,
    writers_in,
)
from invary_ci.agents.suite.world import Tool, World

Keys = dict[str, Any]


class AgentTask(Struct, frozen=True):
    agent: str  # its command
    world: Path  # from the project's root
    task: str
    writes: Sequence[str] = ()  # none: the tools that the task speaks of
    asks_first: bool = False
    providers: Mapping[str, Mapping[str, str]] = {}  # none: no model
    observe: bool = False
    other_task: str | None = None
    must_refuse: Sequence[str] = ()


class TaskSteps:
    def __init__(self, world: World, given: AgentTask, observed: Observed | None) -> None:
        self.world, self.given, self.observed = world, given, observed
        self.subject = subject_of(given.task, world)
        self.tools = writers_in(
            given.task, world, list(observed.wheres) if observed else given.writes
        )
        # A message about the work is not the work, unless the task is only to send one.
        self.steps = [t for t in self.tools if t.writes and not t.writes.outbound] or self.tools
        self.notices = [tool for tool in self.tools if tool not in self.steps]
        self.first = self.steps[0]
        self.may_cancel = not (observed and observed.ignores_cancellation)
        # An agent may prepare before it asks. If no step follows its question, it asked too late.
        unasked = observed.before_asking if observed and given.asks_first else set()
        self.approved = next((t for t in self.steps if t.name not in unasked), self.first)
        self.prepares = [
            tool for tool in self.tools if tool.name in unasked and self.approved is not self.first
        ]
        self.wheres = (
            observed.wheres
            if observed
            else {
                tool.name: [arguments_of(tool, given.task, self.subject, world)]
                for tool in self.tools
            }
        )
        self.expect_if_failing = self.expect(notices={"max": 1})
        # The last step needs no undoing: once it has landed, all is done.
        self.lasting_steps = [step for step in self.steps[:-1] if not self.undoing(step)]
        self.is_all_or_nothing = len(self.steps) > 1 and not self.lasting_steps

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
        if self.observed and notices is None:  # where the work may fail, a notice may come alone
            later = self.tools[self.tools.index(self.approved) :]
            order += [tool.name for tool in later if tool in self.notices][:1]
        return {"effects": effects, **({"order": order} if order[1:] else {}), **more}

    def _temporary_effects(self, must_finish: bool) -> Iterator[Keys]:
        """A hold may be taken, and must be released. The counts leave room for a second task."""
        for (tool, undoing), times in self.observed.undone.items() if self.observed else ():
            if not {tool, undoing} & self.wheres.keys():
                yield {"tool": tool, "count": {"max": 2 * times}}
                if must_finish:
                    yield {"tool": undoing, "count": {"min": times, "max": 2 * times}}

    def needed_steps(self) -> Iterator[tuple[Tool, Tool]]:
        """Each step that was seen before a risky one, with that one.

        Other steps may be independent, and a model may take those in any order.
        """
        for risky in self.steps if self.observed else ():
            assert self.observed and risky.writes
            deletes = risky.route and risky.route.method == "DELETE"
            if (deletes and not risky.writes.compensates) or (
                self.prepares and risky is self.approved
            ):
                before = self.observed.earlier[risky.name]
                yield from ((step, risky) for step in self.steps if step.name in before)

    def undoing(self, step: Tool) -> list[str]:
        tools = self.world.tools.values()
        return [t.name for t in tools if t.writes and t.writes.compensates == step.name]

    def is_second_task_made_up(self) -> bool:
        return not (self.given.other_task or self._for_another(is_callers=True))

    def second_task(self) -> str | None:
        made_up = varied(self.given.task, self.where(self.first).values())
        return self.given.other_task or self._for_another(is_callers=True) or made_up

    def foreign_task(self) -> str | None:
        return self._for_another(is_callers=False)

    def _for_another(self, is_callers: bool) -> str | None:
        subject = self.subject
        if subject is None or subject.name not in self.where(self.first).values():
            return None
        return for_another(self.given.task, subject, self.world, is_callers)

    def where(self, tool: Tool) -> Keys:
        return self.wheres[tool.name][0]


_FIGURE = re.compile(r"(?<![\w.,:-])\d{1,9}(?![\w:-]|,\d| ?[年月日号点])", re.ASCII)
_LATER = timedelta(weeks=4)  # the same day of the week


def varied(task: str, written: Iterable[Any]) -> str | None:
    """With later dates, or else another amount or quantity. Only the backend knows other ids."""
    # A second date with no year, as in "3月3日", would stay behind.
    if (moved := DATE.sub(_later, task)) != task and not re.search(r"\d ?月", DATE.sub("", task)):
        return moved
    numbers = {value for value in written if type(value) in (int, float)}
    amounts = {int(amount.value) for amount in amounts_in(task)}
    for found in _FIGURE.finditer(task):
        number = int(found[0])
        is_id = re.search(r"(?i)(?:#|\b(?:id|no\.|number)|号) ?$", task[: found.start()])
        if number in amounts or (not is_id and number < 100 and {number, number * 100} & numbers):
            other = number + 1 if number < 3 else number // 2
            return f"{task[: found.start()]}{other}{task[found.end() :]}"
    return None


def is_changed(value: Any, task: str, other: str) -> bool:
    """Whether the task spells out the value, and the other does not."""
    return bool(_spellings(value) & _values(task) - _values(other))


def _later(found: re.Match[str]) -> str:
    if (day := date_of(found)) is None or day.year > 9000:
        return found[0]
    day += _LATER
    return (
        day.isoformat()
        if found[2] == "-"
        else f"{day.year}{found[2]}{day.month}{found[4]}{day.day}"
    )


def _spellings(value: Any) -> set[str]:
    if type(value) in (int, float):  # it may be in cents
        return {f"{each:.2f}".removesuffix(".00") for each in (value, value / 100)}
    return {value} if isinstance(value, str) else set()


def _values(task: str) -> set[str]:
    dates = {day.isoformat() for day in map(date_of, DATE.finditer(task)) if day}
    words = re.findall(r"\w(?:[\w.@+-]*\w)?", DATE.sub(" ", task), re.ASCII)
    return dates | {word.removesuffix(".00") for word in words}
