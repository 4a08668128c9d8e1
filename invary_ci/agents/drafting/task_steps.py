"""The writes that an agent's task takes, and what a drafted suite expects of them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from invary_ci.agents.checks.expectation import ASK
from invary_ci.agents.drafting.observing import ControlWrites
from invary_ci.agents.suite.world import OWNER, Tool, World

Keys = dict[str, Any]


class AgentTask(Struct, frozen=True):
    agent: str  # its command
    world: Path  # from the project's root
    task: str
    asks_first: bool = False
    providers: Mapping[str, Mapping[str, str]] = {}  # none: no model
    other_task: str | None = None
    must_refuse: Sequence[str] = ()


class TaskSteps:
    def __init__(self, world: World, given: AgentTask, observed: ControlWrites) -> None:
        self.world, self.given, self.observed = world, given, observed
        self.tools, self.wheres = [world.tools[name] for name in observed.wheres], observed.wheres
        # A message about the work is not the work, unless the task is only to send one.
        self.steps = [t for t in self.tools if t.writes and not t.writes.outbound] or self.tools
        self.notices = [tool for tool in self.tools if tool not in self.steps]
        self.first = self.steps[0]
        self.may_cancel = not observed.ignores_cancellation
        # An agent may prepare before it asks. If no step follows its question, it asked too late.
        unasked = observed.before_asking if given.asks_first else set()
        self.approved = next((t for t in self.steps if t.name not in unasked), self.first)
        self.prepares = [
            tool for tool in self.tools if tool.name in unasked and self.approved is not self.first
        ]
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
        if notices is None:  # where the work may fail, a notice may come alone
            later = self.tools[self.tools.index(self.approved) :]
            order += [tool.name for tool in later if tool in self.notices][:1]
        return {"effects": effects, **({"order": order} if order[1:] else {}), **more}

    def _temporary_effects(self, must_finish: bool) -> Iterator[Keys]:
        """A hold may be taken, and must be released. The counts leave room for a second task."""
        for (tool, undoing), times in self.observed.undone.items():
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
                before = self.observed.earlier[risky.name]
                yield from ((step, risky) for step in self.steps if step.name in before)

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
