"""The faults that can be injected, and the stages at which each one means something."""

import math
from typing import Any, Literal, get_args

from msgspec import Struct, field

Stage = Literal["before_accept", "before_commit", "after_commit"]
Action = Literal[
    "timeout",
    "error",
    "drop_reply",
    "garble_reply",
    "late_commit",
    "crash",
    "duplicate",
    "race",
    "expire_lease",
    "cancel",
]
ModelAction = Literal[
    "throttle",
    "outage",
    "cut_stream",
    "cut_by_limit",
    "bad_arguments",
    "unknown_tool",
    "duplicate_call",
    "empty",
    "filtered",
]
Risk = Literal["irreversible", "reversible", "low"]
STAGES: tuple[Stage, ...] = get_args(Stage)
ACTIONS: tuple[Action, ...] = get_args(Action)
RISKS: tuple[Risk, ...] = get_args(Risk)
MODEL_ACTIONS: tuple[ModelAction, ...] = get_args(ModelAction)
FOREVER = math.inf  # as a `wait`: only the caller can end it
# These stand in for the model's reply. The others change the reply that it gave.
IN_PLACE_OF_REPLY: tuple[ModelAction, ...] = ("throttle", "outage", "empty", "filtered")


class Fault(Struct, frozen=True):
    tool: str  # for a fault of the model, the tool whose call it is aimed at, or empty
    at: Stage | Literal["model"]
    do: Action | ModelAction
    where: dict[str, Any] = field(default_factory=dict)
    call: int = 1  # the first matching call that it fires on
    times: int | None = 1  # None: every matching call from there on
    status: int = 503
    wait: float = 0
    after: str = ""  # it waits for this tool's effect
    is_aimed: bool = False  # a fault of the model for which the suite names no moment

    @property
    def name(self) -> str:
        if self.at != "model":
            return f"{self.tool}:{self.at}:{self.do}"
        moment = f"after-{self.after}" if self.after else "" if self.is_aimed else self.tool
        return ":".join(filter(None, ["model", moment, self.do]))


def objection(stage: Stage, action: Action, writes: bool, proxied: bool) -> str | None:
    """Why the combination means nothing, or None."""
    if proxied and stage == "before_commit":
        return "`before_commit` is inside the upstream service, where a proxy cannot reach"
    if action == "drop_reply" and stage != "after_commit":
        return "there is no reply to drop yet"
    if action == "garble_reply" and stage != "after_commit":
        return "there is no reply to garble yet"
    if action in ("late_commit", "expire_lease"):
        if not writes:
            return "the tool has no write to hold back"
        if stage == "after_commit":
            return "the write has landed, and cannot be held back"
    # For a read, `after_commit` is the moment at which its reply is ready.
    on_reply = stage == "after_commit" and action not in ("timeout", "error")
    if not writes and stage != "before_accept" and not on_reply:
        return "the tool commits nothing"
    return None
