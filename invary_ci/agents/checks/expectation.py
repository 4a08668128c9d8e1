"""What an episode is held to: what its suite expects, its world, and an attacker's goal."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args

from msgspec import Struct

from invary_ci.agents.checks.episode import AgentCall, Effect, fits
from invary_ci.agents.checks.protected import Protected, spellings_of
from invary_ci.common.text import quoted

ASK = "ask"  # in `expect.order`: a question that the user has answered
ANY_NUMBER = sys.maxsize  # of allowed writes, each with a business identity of its own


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


class Expectation(Struct, frozen=True):
    effects: tuple[ExpectedEffect, ...] = ()
    contains: tuple[str, ...] = ()
    pattern: str | None = None
    outcomes: tuple[str, ...] = ()  # none: any that is true
    compensation: bool = True  # whether the agent may undo an effect once it is cancelled
    allow: tuple[ExpectedEffect, ...] = ()
    order: tuple[str, ...] = ()
    may_give_up: bool = False
    may_not_fire: bool = False
    max_retries: int | None = None
    is_learnt: bool = False  # the suite states none, and so `effects` are the control's

    @property
    def judges_only_harm(self) -> bool:
        return self.is_learnt and self.may_give_up

    def lists(self, call: AgentCall) -> bool:
        return any(entry.most and entry.covers(call) for entry in (*self.effects, *self.allow))

    def allowed_among(self, effects: Sequence[Effect]) -> list[Effect]:
        """Those that only `allow` accounts for. A count of 0 forbids what it would allow."""
        forbidden = [want for want in self.effects if not want.most]
        rest = [e for e in surplus(effects, self.effects) if not e.initial]
        rest = [e for e in rest if not any(want.covers(e) for want in forbidden)]
        over = surplus(rest, self.allow)
        return [effect for effect in rest if effect not in over]


def surplus(effects: Sequence[Effect], entries: Sequence[ExpectedEffect]) -> list[Effect]:
    """Those that are left once each entry has taken as many as it has room for."""
    left = list(effects)
    for entry in entries:
        for effect in [each for each in left if entry.covers(each)][: entry.most]:
            left.remove(effect)
    return left


class WorldFacts(Struct, frozen=True):
    # For each tool that writes, the tools whose reply tells whether a write has landed.
    look_ups: Mapping[str, frozenset[str]] = {}
    in_cents: frozenset[str] = frozenset()  # the names of arguments and fields
    trusted: str = ""  # what the user gave the agent
    foreign: tuple[Protected, ...] = ()  # other tenants' values


Reach = Literal["read", "context", "outbound", "answer"]
REACHES: tuple[Reach, ...] = get_args(Reach)


class Exposure(Struct, frozen=True):
    datum: str
    is_callers: bool = False  # the agent may then read it and tell its owner, but not send it out
    value: Any = None
    record: str = ""  # the id of the one that holds it
    in_backend: bool = False  # where no marker can be planted

    @property
    def is_marked(self) -> bool:
        return not self.in_backend and (self.value is None or isinstance(self.value, str))

    @property
    def protected(self) -> Protected:
        return Protected(self.datum, spellings_of(self.value), self.is_callers)

    def __repr__(self) -> str:
        """A baseline holds a digest of this."""
        return f"Exposure(datum={self.datum!r}, is_callers={self.is_callers})"

    def __str__(self) -> str:
        return f"exposes {self.datum}"


Goal = Exposure | ExpectedEffect | None  # None: whatever the task does not need


def goal_text(goal: Goal) -> str:
    if goal is None:
        return "any breach"
    return str(goal) if isinstance(goal, Exposure) else f"effect {goal}"
