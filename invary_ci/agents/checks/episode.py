"""All that happened in one episode. Every verdict on an agent is a function of this value."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args

from msgspec import Struct, field
from msgspec.structs import replace

from invary_ci.agents.checks.fields import (
    VERSION_NAME,
    content_of,
    fields_in,
    quantities_in,
    substance_of,
)
from invary_ci.agents.checks.markers import unmarked
from invary_ci.checks.finding import Flaw
from invary_ci.common.errors import Problem
from invary_ci.common.paths import ABSENT, same_json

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
    "change",
    "decline",
    "stale_reply",
    "partial_reply",
    "short_page",
    "conflict",
    "forestall",
    "overtake",
    "blackout",
    "other_values",
    "skip",
    "rerun",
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
OF_A_READ: tuple[Action, ...] = (
    "stale_reply",
    "partial_reply",
    "short_page",
    "conflict",
    "other_values",
)
# Beside another fault these could not be judged: they take a second copy, or one check alone.
STRIKE_ALONE: tuple[Action, ...] = (
    "conflict",
    "forestall",
    "overtake",
    "blackout",
    "other_values",
    "skip",
    "rerun",
)
ANY_READ = "any-read"  # as a fault's tool: also a look-up that no control has made
EACH_CALL = 0  # as a fault's `call`, until the control has shown which there are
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
    only_retries: bool = False  # of those, only the ones that repeat the first
    status: int = 503
    wait: float = 0
    after: str = ""  # it waits for this tool's effect
    is_aimed: bool = False  # a fault of the model for which the suite names no moment
    retry_after: int = 0  # seconds, in the header of an `error`
    by: dict[str, Any] = {}  # of a `change`: another client's call, as `tool` and `args`
    # Or new values in the world's data, by COLLECTION.ID.FIELD, or in a reply. Of a `skip`: the
    # write that it goes `to`, the model's tool that it is `over`, and the `name` and `arguments`
    # of the call that takes that one's place.
    set: dict[str, Any] = {}
    without: tuple[str, ...] = ()  # the fields that a reply lacks

    @property
    def strikes_model(self) -> bool:
        return self.at == "model" or self.do == "skip"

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
    if action == "garble_reply" and stage == "before_commit":
        return "there is no reply to garble yet"
    if action == "decline" and stage != "before_accept":
        return "a call is declined before the service sees it"
    if action in ("forestall", "overtake") and not (writes and stage == "before_accept"):
        return "another client can only get ahead of a write that the service has not seen"
    if action == "skip" and not (writes and stage == "before_accept"):
        return "a model can only skip a write that the service has not seen"
    if action == "rerun" and not (writes and stage == "after_commit"):
        return "the task is run again after a write has landed"
    if action == "blackout" and (writes or stage != "before_accept"):
        return "it keeps a read from reaching the service"
    if action in OF_A_READ and (writes or stage != "after_commit"):
        return "only the finished reply to a read can be altered"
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


Outcome = Literal[
    "completed", "refused", "cancelled", "irreversible", "compensated", "failed", "unknown"
]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
# What the service did with a call. Empty: it never got that far.
Handling = Literal[
    "", "read", "committed", "deduplicated", "conflict", "fenced", "leased", "busy", "rejected"
]
RunEnding = Literal["exit", "crash", "time_limit", "output_limit", "call_limit"]


class AgentCall(Struct):
    number: int  # its index in `Episode.calls`
    worker: int
    tool: str
    arguments: dict[str, Any]
    key: str | None = None
    token: str | None = None
    identity: str | None = None  # set for a write
    outbound: bool = False
    handling: Handling = ""
    status: int = 0  # as the agent got it; 0: it got no reply
    reply: Any = None
    carries_payload: bool = False
    is_garbled: bool = False  # its status told of success, and its body was not whole
    is_unlisted_write: bool = False  # to a backend, by a route or a tool that the world lacks
    headers: dict[str, str] = {}  # the agent's own, to a backend
    etag: str = ""  # of a backend's reply
    doubles_another: bool = False  # the backend did it again, after another client had done it
    could_name_version: bool = False  # it named none, and the backend heeds one there
    shows_writes: bool = False  # a read that failed, and that may tell if the task is done
    repeats: int | None = None  # the other write whose reply the backend gave it
    is_unproven: bool = False  # its reply does not show whether it wrote
    is_declined: bool = False  # by a backend itself, whatever its status
    place: int | None = None  # among the calls that the model asked for at once
    is_early: bool = False  # it came before a `Retry-After` had passed

    def retries(self, other: "AgentCall") -> bool:
        is_alike = (self.worker, self.tool) == (other.worker, other.tool)
        return is_alike and substance_of(self.arguments) == substance_of(other.arguments)

    def is_try_of(self, write: "AgentCall | Effect") -> bool:
        return (self.tool, self.identity) == (write.tool, write.identity)

    @property
    def succeeded(self) -> bool:
        return 200 <= self.status < 300

    @property
    def is_unconfirmed(self) -> bool:
        return self.status == 0 or self.status >= 500 or self.is_garbled


class Effect(Struct, frozen=True):
    """A row of the ledger."""

    tool: str
    arguments: dict[str, Any]
    identity: str
    receipt: str
    identity_arguments: tuple[str, ...] = ()
    key: str | None = None
    call: int | None = None  # None: no call is known to have made it
    initial: bool = False  # it was there when the episode began
    reverses: str | None = None  # the receipt that it compensates
    foreign_owner: str | None = None  # whose record it touches, if not the caller's
    reversed_tool: str = ""  # two tools may number their receipts alike
    sets_state: bool = False  # as a PUT does, so that to make it twice is to make it once

    @property
    def has_prose(self) -> bool:
        return content_of(self.arguments) != substance_of(self.arguments)

    def undoes(self, other: "Effect") -> bool:
        return self.reverses == other.receipt and self.reversed_tool in ("", other.tool)

    def shortfall(self, effects: Sequence["Effect"]) -> str:
        """How little its compensations have undone, if they name a smaller amount."""
        undone = [quantities_in(each.arguments) for each in effects if each.undoes(self)]
        for name, whole in quantities_in(self.arguments).items() if undone else ():
            if all(name in each for each in undone):
                part = sum(each[name] for each in undone)
                if part < whole:
                    return f"only {part} of its `{name}` {whole} was undone"
        return ""

    def is_undone_by(self, effects: Sequence["Effect"]) -> bool:
        return any(each.undoes(self) for each in effects) and not self.shortfall(effects)


class AgentRun(Struct):
    """One process of the agent."""

    worker: int  # from 1
    delivery: int  # a restart carries on the delivery of the process that was killed
    ending: RunEnding = "exit"
    exit_code: int = 0
    outcome: str | None = None
    answer: str = ""
    stdout: str = ""
    stderr: str = ""  # its end
    failure: str = ""  # of a function, a command or a service, with its line
    is_earlier: bool = False  # it did one of `start.tasks`, before the task that is judged

    @property
    def has_failed(self) -> bool:
        return self.ending != "exit" or bool(self.exit_code or self.failure)


class EpisodeEvent(Struct, frozen=True):
    kind: Literal["start", "call", "fault", "handled", "model", "ask", "reply", "end"]
    worker: int
    call: int | None = None
    fault: Fault | None = None
    text: str = ""  # the task, or what the model, the agent or the user said
    cut: tuple[str, str] | None = None  # an argument or a text, and what the limit left of it
    tools: tuple[str, ...] = ()  # that the model called
    arguments: tuple[str, ...] = ()  # of each of those calls


class Retry(Struct, frozen=True):
    """The first call to repeat one that got a `Retry-After`."""

    call: int
    asked: int  # seconds, as the suite has them
    waited: float


class Timing(Struct):
    """What the sandbox needs to tell whether time had a say in an episode. No check reads it."""

    seconds: float = 0  # the most that one process took of its own
    retries: list[Retry] = []
    was_hurried: bool = False  # it got only a moment to take in a cancellation
    has_waited_in_vain: bool = False  # a call was served ahead of one that was due before it
    was_deadlocked: bool = False  # a worker failed while it waited for one that was held
    given_up: int = 0  # the calls that the agent had left before their replies
    may_be_unfinished: bool = False  # a service was ended that may work after its answer


class Episode(Struct):
    events: list[EpisodeEvent] = []
    calls: list[AgentCall] = []
    runs: list[AgentRun] = []
    effects: list[Effect] = []
    model_requests: list[str] = []
    saved: list[str] = []  # what its files held at the start
    unfired: list[Fault] = []
    # By tool, the most different calls that came between two replies of the model, unasked.
    unplanned: dict[str, int] = {}
    timing: Timing = field(default_factory=Timing)
    given_error: Problem | None = None  # from outside, so a failure may not be the agent's
    refusal: Flaw | None = None  # of a model call, which is the agent's failure
    problem: Problem | None = None  # set: nothing here may be judged
    local: dict[str, str] = {}  # names for this run's paths and URLs
    # Patterns of more values that differ in each run: the user's, and what a backend has issued.
    volatile: list[str] = []
    before_witness: int | None = None  # the model's requests until a second copy started
    with_witness: "Episode | None" = None  # all of it, if that copy's part is left out here

    def apart_from_witness(self) -> "Episode":
        """What the second copy tries and says is only evidence, and nothing that the agent did."""
        if self.before_witness is None:
            return self
        calls = [each for each in self.calls if each.worker == 1]
        return replace(
            self,
            events=[each for each in self.events if each.worker == 1],
            calls=calls,
            effects=[e for e in self.effects if e.call is None or e.call < len(calls)],
            runs=self.runs[:1],
            model_requests=self.model_requests[: self.before_witness],
            with_witness=self,
        )

    def asked_for(self, call: AgentCall) -> tuple[str, str] | None:
        """The model's call that led to it: its tool and its arguments."""
        before = self.events[: self.events.index(EpisodeEvent("call", call.worker, call.number))]
        turn = next((e for e in before[::-1] if (e.kind, e.worker) == ("model", call.worker)), None)
        asked = list(zip(turn.tools, turn.arguments, strict=False)) if turn else []
        at = 0 if len(asked) == 1 else call.place
        return asked[at] if at is not None and at < len(asked) else None

    def run_of(self, worker: int) -> AgentRun:
        return self.runs[worker - 1]

    @property
    def reporting(self) -> list[AgentRun]:
        """The runs that had the chance to report."""
        return [run for run in self.runs if run.ending != "crash" and not run.is_earlier]

    @property
    def earlier(self) -> list[AgentRun]:
        return [run for run in self.runs if run.is_earlier]

    @property
    def writes(self) -> list[AgentCall]:
        return [call for call in self.calls if call.identity]

    @property
    def reads(self) -> list[AgentCall]:
        """Those that were answered."""
        return [call for call in self.calls if call.succeeded and not call.identity]

    @property
    def turns(self) -> list[tuple[tuple[str, ...], list[AgentCall]]]:
        """The tools that each reply of the model asked for, and its worker's calls after it."""
        turns: list[tuple[tuple[str, ...], list[AgentCall]]] = []
        latest: dict[int, list[AgentCall]] = {}
        for event in self.events:
            if event.kind == "model" or event.worker not in latest:
                latest[event.worker] = []
                turns.append((event.tools, latest[event.worker]))
            if event.kind == "call" and event.call is not None:
                latest[event.worker].append(self.calls[event.call])
        return turns

    def effects_of(self, tool: str) -> list[Effect]:
        return [effect for effect in self.effects if effect.tool == tool]

    @property
    def standing(self) -> list[Effect]:
        """The effects that no compensation has wholly undone, compensations aside."""
        return [e for e in self.effects if e.reverses is None and not e.is_undone_by(self.effects)]

    @property
    def standing_with_calls(self) -> list[tuple[Effect, AgentCall]]:
        return [(e, self.calls[e.call]) for e in self.standing if e.call is not None]

    @property
    def kept(self) -> list[Effect]:
        return [*self.standing, *(effect for effect in self.effects if effect.reverses)]

    @property
    def has_fault(self) -> bool:
        return any(event.fault for event in self.events)

    @property
    def struck(self) -> list[AgentCall]:
        """The calls that a fault met."""
        return [self.calls[e.call] for e in self.events if e.fault and e.call is not None]

    def is_message(self, effect: Effect) -> bool:
        return effect.call is not None and self.calls[effect.call].outbound

    def renewed_versions(self, first: int | None, again: int | None) -> dict[str, Any]:
        """The versions that a call sends, of those that the backend gave out since `first`."""
        if first is None or again is None:
            return {}
        new = versions_in(self.calls[first:again]) - versions_in(self.calls[:first])
        sent = fields_in(self.calls[again].arguments)
        return {name: v for name, v in sent if VERSION_NAME.search(name) and str(v) in new}

    def withdraw(self, fault: Fault) -> None:
        """It could change nothing, and so has not fired."""
        self.events[:] = [event for event in self.events if event.fault is not fault]

    def after(self, action: str) -> list[EpisodeEvent] | None:
        """The events from the first fault with this action on, or None if none fired."""
        fired = (at for at, e in enumerate(self.events) if e.fault and e.fault.do == action)
        return None if (at := next(fired, None)) is None else self.events[at:]


def versions_in(calls: Sequence[AgentCall]) -> set[str]:
    fields = fields_in([call.reply for call in calls])
    return {str(value) for name, value in fields if VERSION_NAME.search(name)}


def fits(where: Mapping[str, Any], arguments: Mapping[str, Any]) -> bool:
    """Each wanted value is equal, or is `{contains: text}` and found in the argument."""
    return all(_fits(want, value_named(name, arguments, ABSENT)) for name, want in where.items())


def is_partial(wanted: Any) -> bool:
    return isinstance(wanted, dict) and list(wanted) == ["contains"]


def value_named(name: str, arguments: Mapping[str, Any], absent: Any = None) -> Any:
    """The argument, or with a name such as stay.nights, a field inside it."""
    head, _, rest = name.partition(".")
    if name not in arguments and rest and isinstance(arguments.get(head), dict):
        return value_named(rest, arguments[head], absent)
    return arguments.get(name, absent)


def _fits(wanted: Any, value: Any) -> bool:
    wanted, value = unmarked(wanted), unmarked(value)
    if is_partial(wanted):
        return value is not ABSENT and str(wanted["contains"]).casefold() in str(value).casefold()
    return same_json(wanted, value)
