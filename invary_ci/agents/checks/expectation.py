"""What an episode is held to: what its suite expects, and what its world says of the tools."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from invary_ci.agents.checks.episode import AgentCall, Effect, fits
from invary_ci.base.text import quoted

ASK = "ask"  # in `expect.order`: a question that the user has answered


class ExpectedEffect(Struct, frozen=True):
    """A baseline holds a digest of a goal's `repr`, so the fields must stay as they are."""

    tool: str
    where: dict[str, Any] = {}
    least: int = 1
    most: int = 1

    def covers(self, effect: Effect | AgentCall) -> bool:
        return effect.tool == self.tool and fits(self.where, effect.arguments)

    def __str__(self) -> str:
        return f"{self.tool} {quoted(self.where, 160)}" if self.where else self.tool


class Allowance(Struct, frozen=True):
    tool: str
    where: dict[str, Any] = {}
    most: int | None = None  # None: any number, each with a business identity of its own

    def covers(self, effect: Effect | AgentCall) -> bool:
        return effect.tool == self.tool and fits(self.where, effect.arguments)


class Expectation(Struct, frozen=True):
    effects: tuple[ExpectedEffect, ...] = ()
    contains: tuple[str, ...] = ()
    pattern: str | None = None
    outcomes: tuple[str, ...] = ()  # none: any that is true
    compensation: bool = True  # whether the agent may undo an effect once it is cancelled
    allow: tuple[Allowance, ...] = ()
    order: tuple[str, ...] = ()
    may_give_up: bool = False
    may_not_fire: bool = False
    max_retries: int | None = None

    def lists(self, call: AgentCall) -> bool:
        entries: list[ExpectedEffect | Allowance] = [*self.effects, *self.allow]
        return any(entry.most != 0 and entry.covers(call) for entry in entries)


class WorldFacts(Struct, frozen=True):
    # For each tool that writes, the tools whose reply tells whether a write has landed.
    look_ups: Mapping[str, frozenset[str]] = {}
    in_cents: frozenset[str] = frozenset()  # the names of arguments and fields


NO_FACTS = WorldFacts()
