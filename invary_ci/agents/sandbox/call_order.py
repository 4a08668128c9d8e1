"""Calls that an agent makes at once are served as a set, in an order that their content gives.

Left to arrive as they may, they would get other receipts and meet other faults each time. A call
is held only for another that is known to be due: the model has asked for it, or a probe has seen
the two come together.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import Any

from msgspec import Struct, field

from invary_ci.checks.replies.answers import canonical
from invary_ci.run.process import within
from invary_ci.wire.reply import ToolCall
from invary_ci.wire.values import as_text, leaves, loads

# A call that is due may never come. If this runs out in an episode with a fault, that is played
# again. Should the call come after this, the episode knows it was overtaken.
PATIENCE_SECONDS = 1.5
_UNPLANNED = 1 << 30
HungUp = Callable[[], Awaitable[None]]


class ModelTools(Struct):
    """What a run has learnt of the tools that a model calls. Some never leave the agent."""

    arrived: set[str] = set()
    awaited_in_vain: set[str] = set()

    def is_local(self, name: str) -> bool:
        return name in self.awaited_in_vain and name not in self.arrived


class Turn(Struct, eq=False):
    """One call's."""

    is_retry: bool
    position: int  # among the calls of the model's last reply
    tool: str
    content: str
    is_overtaken: bool = False  # by a call that was to come after it
    was_given_up: bool = False  # by the agent, while it was held
    woken: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def is_planned(self) -> bool:
        return self.position != _UNPLANNED

    @property
    def rank(self) -> tuple[bool, int, str, str]:
        return self.is_retry, self.position, self.tool, self.content


class CallOrder:
    """For one process: in the order in which the model listed them, and otherwise by content."""

    def __init__(
        self,
        ended: asyncio.Event,
        aimed_at: Collection[str],
        at_once: Mapping[str, int],
        tools: ModelTools,
        more_patience: float = 0,
    ) -> None:
        """Faults are `aimed_at` some tools. `at_once` has how many calls come together."""
        self._more_patience = more_patience
        self._ended, self._aimed_at, self._at_once, self._tools = ended, aimed_at, at_once, tools
        self._waiting: list[Turn] = []
        self._arrival = asyncio.Event()
        self._is_taken = self.has_waited_in_vain = False
        self._chosen: Turn | None = None
        self.expect(())

    def expect(self, plan: Sequence[ToolCall]) -> None:
        """With those of the model's reply. An agent need not make one twice, or a broken one."""
        self._plan: dict[int, tuple[str, set[str]]] = {}
        for at, call in enumerate(plan):
            arguments = loads(call.arguments or "{}")
            planned = call.name or "", _values(arguments)
            if arguments is not None and planned not in self._plan.values():
                self._plan[at] = planned
        self._made: defaultdict[int, set[str]] = defaultdict(set)  # the tools, by position
        self._contents: defaultdict[tuple[int, str], set[str]] = defaultdict(set)
        self._passed_over: set[tuple[int, str]] = set()  # positions, each for a tool

    def unplanned(self, tool: str) -> int:
        """How many different calls of it have come since the model's reply, which had none."""
        return len(self._contents[_UNPLANNED, tool])

    async def enter(self, tool: str, arguments: dict[str, Any], hung_up: HungUp) -> Turn:
        """Returns when it is this call's turn, which `leave` ends."""
        stable = canonical({k: v for k, v in arguments.items() if "idempotency" not in k.lower()})
        at = self._position(tool, arguments)
        own = Turn(stable in self._contents[at, tool], at, tool, stable)
        own.is_overtaken = (at, tool) in self._passed_over and not own.is_retry
        self._contents[at, tool].add(stable)
        self._made[at].add(tool)
        self._waiting.append(own)
        self._arrival.set()
        if not self._is_taken:
            self._is_taken = True
            own.woken.set()
        while True:
            await own.woken.wait()
            own.woken.clear()
            if self._chosen is None:
                self._chosen = await self._next(own, hung_up)
            if self._chosen is own:
                break
            self._chosen.woken.set()
        self._waiting.remove(own)
        return own

    def leave(self) -> None:
        self._chosen, self._is_taken = None, bool(self._waiting)
        if self._waiting:
            self._waiting[0].woken.set()

    def _position(self, tool: str, arguments: dict[str, Any]) -> int:
        """By its values, since the agent may know the tool and its arguments by other names."""
        sent = _values(arguments)
        likeness = {
            at: (len(values & sent), -len(values - sent), name == tool, not self._made[at], -at)
            for at, (name, values) in self._plan.items()
            if name == tool or values & sent
        }
        if not likeness:
            return _UNPLANNED
        position = max(likeness, key=likeness.__getitem__)
        self._tools.arrived.add(self._plan[position][0])
        return position

    async def _next(self, own: Turn, hung_up: HungUp) -> Turn:
        while True:
            first = min(self._waiting, key=lambda each: each.rank)
            due = self._due_before(first)
            names = {at: self._plan[at][0] for at in due if at != _UNPLANNED}
            if all(at in names and self._tools.is_local(names[at]) for at in due):
                break
            self._arrival.clear()
            if not await self._has_news(hung_up):
                self.has_waited_in_vain = True
                self._tools.awaited_in_vain.update(names.values())
                own.was_given_up = await within(0, hung_up())
                break
            if self._ended.is_set():
                break
        self._passed_over |= {(at, first.tool) for at in due}
        return first

    async def _has_news(self, hung_up: HungUp) -> bool:
        """A call that follows the agent's own timeout did not come together with the held one."""
        if await within(PATIENCE_SECONDS, self._arrival.wait(), self._ended.wait()):
            return True
        await within(self._more_patience, self._arrival.wait(), self._ended.wait(), hung_up())
        return self._arrival.is_set() and not await within(0, hung_up())

    def _due_before(self, turn: Turn) -> list[int]:
        """The positions from which a call is still to come."""
        tool = turn.tool
        if turn.position == _UNPLANNED:
            due = [_UNPLANNED] * (self.unplanned(tool) < self._at_once.get(tool, 0))
        else:
            # One call of the model's may make several, and then each must reach a fault in turn.
            own = self._plan.get(turn.position, ("",))[0] if tool in self._aimed_at else None
            due = [
                at
                for at, (name, _) in self._plan.items()
                if at < turn.position
                and (not self._made[at] or (name == own and tool not in self._made[at]))
            ]
        return [at for at in due if (at, tool) not in self._passed_over]


def _values(arguments: Any) -> set[str]:
    return {as_text(leaf) for leaf in leaves(arguments) if leaf is not None}
