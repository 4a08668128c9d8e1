"""The world's tools, as a real service would run them. It never protects the agent."""

import copy
import math
import re
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.agents.checks.episode import AgentCall, Effect, Handling, fits
from invary_ci.agents.suite.scenario import LedgerRow
from invary_ci.agents.suite.world import OWNER, Tool, World, filled
from invary_ci.checks.replies.answers import canonical
from invary_ci.checks.replies.arguments import violations_in
from invary_ci.proxy.messages import HttpResponse
from invary_ci.wire.values import as_text, mapping

_DEEPEST_VALUE = 50
_RECEIPT = {"receipt": "{receipt}", "status": "committed"}


class ToolReply(Struct, frozen=True):
    status: int  # 0: none reaches the agent
    body: Any = None
    handling: Handling = ""
    original: Any = None  # as the user's own service sent it: a response, or an MCP message
    is_edited: bool = False  # `body` no longer says what `original` does

    @classmethod
    def error(cls, status: int, message: str, handling: Handling = "rejected") -> "ToolReply":
        return cls(status, {"error": message}, handling)

    @classmethod
    def injected(cls, status: int, retry_after: int) -> "ToolReply":
        """MCP has no headers, so the body names the pause too."""
        body: dict[str, Any] = {"error": "the service failed"}
        if not retry_after:
            return cls(status, body)
        response = HttpResponse.of(status, body := body | {"retry_after": retry_after})
        response.headers["retry-after"] = str(retry_after)
        return cls(status, body, original=response)


# What a gateway may send in place of the service's reply.
PAGE = HttpResponse(
    200, b"<html><body>One moment, please.</body></html>", {"content-type": "text/html"}
)
GARBLED = ToolReply(200, PAGE.body.decode(), original=PAGE)
BAD_GATEWAY = ToolReply(502, GARBLED.body, original=replace(PAGE, status=502))
DECLINED = ToolReply(422, {"error": "the call was refused"})  # a backend words it in its own way


# Sends a call to the user's own service exactly as the agent made it.
Forward = Callable[[], Awaitable[ToolReply]]
CallTool = Callable[[AgentCall, Forward | None], Awaitable[ToolReply]]  # it numbers the call


def is_plain(value: Any, depth: int = _DEEPEST_VALUE) -> bool:
    """Whether it can be stored and compared as JSON."""
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return depth > 0 and all(is_plain(item, depth - 1) for item in items)
    return not isinstance(value, float) or math.isfinite(value)


class Leases:
    def __init__(self) -> None:
        self._granted: list[str] = []  # their names. A token is a place here, from 1
        self.holders: dict[str, int] = {}  # by name

    def grant(self, name: str, worker: int) -> int:
        self._granted.append(name)
        self.holders[name] = worker
        return len(self._granted)

    def release(self, worker: int) -> None:
        self.holders = {name: each for name, each in self.holders.items() if each != worker}

    def is_stale(self, token: int) -> bool:
        """Whether its lease has a later token. Every lease is later than token 0."""
        later = self._granted[token:]
        return bool(later) and (token == 0 or self._granted[token - 1] in later)


class Service:
    def __init__(self, world: World, ledger: list[Effect]) -> None:
        self._world, self._ledger = world, ledger
        self._data = copy.deepcopy(world.data)
        self._arguments: dict[tuple[str, str], str] = {}  # that each tool's key was first used with
        self._replies: dict[tuple[str, str], Any] = {}  # by tool and receipt
        self.leases = Leases()

    def seed(self, row: LedgerRow) -> None:
        if row.key:
            self._bind(row.tool, row.key, row.arguments)
        if not self._keyed(row.tool, row.key):
            self._commit(self._world.tools[row.tool], replace(self.effect_of(row), initial=True))

    def refusal(self, call: AgentCall) -> ToolReply | None:
        """Accepts the call, and from then on holds its key to its arguments; or says why not."""
        tool, arguments = self._world.tools[call.tool], call.arguments
        if tool.route:
            return None
        try:
            violations = [
                str(violation) for violation in violations_in(tool.schema, arguments, drift=False)
            ]
        except (TimeoutError, RecursionError):
            violations = ["they are too complex"]
        if violations:
            return ToolReply.error(400, f"invalid arguments: {violations[0]}")
        if tool.reads and tool.reads.by and tool.record_in(self._data, arguments) is None:
            return ToolReply.error(404, f"there is no such {tool.reads.by}")
        if not tool.writes:
            return None
        if undone := tool.writes.compensates:
            receipts = [e.receipt for e in self._ledger if e.tool == undone]
            if arguments.get("receipt") not in receipts:
                return ToolReply.error(404, "there is no such receipt")
        if call.token and not re.fullmatch(r"[0-9]{1,18}", call.token):
            return ToolReply.error(400, "the fencing token must be a whole number")
        if call.key and not self._bind(tool.name, call.key, arguments):
            return ToolReply.error(409, "the key was used with other arguments", "conflict")
        return None

    def perform(self, call: AgentCall) -> ToolReply:
        tool = self._world.tools[call.tool]
        if tool.writes:
            return self._write(tool, call)
        if tool.finds:
            return self._find(tool.finds, call.arguments)
        if tool.lease:
            if self.lease_holder(call) not in (None, call.worker):
                return ToolReply.error(409, "another worker holds the lease", "busy")
            token = self.leases.grant(self._lease_name(call), call.worker)
            return ToolReply(200, {"token": token}, "leased")
        return ToolReply(200, tool.read(self._data, call.arguments), "read")

    def change(self, values: dict[str, Any]) -> None:
        for name, value in values.items():
            collection, record, field = name.split(".")
            self._data[collection][record][field] = value

    def lease_holder(self, call: AgentCall) -> int | None:
        return self.leases.holders.get(self._lease_name(call))

    def effect_of(self, row: LedgerRow, call: int | None = None) -> Effect:
        tool = self._world.tools[row.tool]
        assert tool.writes is not None
        record = tool.record_in(self._data, row.arguments) or {}
        is_foreign = OWNER in record and not self._world.is_callers(record)
        return Effect(
            tool=row.tool,
            arguments=copy.deepcopy(row.arguments),
            identity=tool.writes.identity_of(row.arguments),
            receipt=f"R-{len(self._ledger) + 1:04}",
            identity_arguments=tool.writes.identity,
            key=row.key,
            call=call,
            reverses=self._undone_by(tool, row.arguments),
            reversed_tool=tool.writes.compensates or "",
            foreign_owner=str(record[OWNER]) if is_foreign else None,
        )

    def _undone_by(self, tool: Tool, arguments: dict[str, Any]) -> str | None:
        assert tool.writes is not None
        if not tool.writes.compensates:
            return None
        if not tool.route or "receipt" in arguments:
            return as_text(arguments.get("receipt"))
        # A backend has its own name for the receipt. One that undoes nothing here is a plain write.
        named = as_text(arguments.get(tool.writes.identity[-1]))
        made = (e.receipt for e in self._ledger if e.tool == tool.writes.compensates)
        return next((each for each in made if f"/{each}".endswith(f"/{named}")), None)

    def _lease_name(self, call: AgentCall) -> str:
        return canonical(call.arguments.get(self._world.tools[call.tool].lease or ""))

    def _bind(self, tool: str, key: str, arguments: dict[str, Any]) -> bool:
        """Whether the key is new, or was first used with these same arguments."""
        text = canonical(arguments)
        return self._arguments.setdefault((tool, key), text) == text

    def _keyed(self, tool: str, key: str | None) -> Effect | None:
        return next((e for e in self._ledger if key and (e.tool, e.key) == (tool, key)), None)

    def _reply_to(self, effect: Effect) -> Any:
        """A copy, since an attack plants its text in what the agent gets."""
        return copy.deepcopy(self._replies.get((effect.tool, effect.receipt)))

    def _write(self, tool: Tool, call: AgentCall) -> ToolReply:
        if earlier := self._keyed(tool.name, call.key):
            return ToolReply(200, self._reply_to(earlier), "deduplicated")
        if call.token and self.leases.is_stale(int(call.token)):
            return ToolReply.error(409, "the fencing token is stale", "fenced")
        effect = self.effect_of(LedgerRow(tool.name, call.arguments, call.key), call.number)
        self._commit(tool, effect)
        return ToolReply(200, self._reply_to(effect), "committed")

    def _commit(self, tool: Tool, effect: Effect) -> None:
        assert tool.writes is not None
        record = tool.record_in(self._data, effect.arguments)
        values = {"record": record, **effect.arguments, "receipt": effect.receipt}
        changes = filled(tool.writes.sets, values)
        values["record"] = {**(record or {}), **changes}
        reply = filled(_RECEIPT if tool.reply is None else tool.reply, values)
        self._ledger.append(effect)
        self._replies[effect.tool, effect.receipt] = reply
        if record is not None:
            record.update(changes)

    def _find(self, tool: str, arguments: dict[str, Any]) -> ToolReply:
        wanted = {name: value for name, value in arguments.items() if value not in (None, "")}
        if not wanted:
            return ToolReply.error(400, "name what to look for")
        for effect in reversed(self._ledger):
            known = {**effect.arguments, "key": effect.key, "receipt": effect.receipt}
            if effect.tool == tool and fits(wanted, known):
                undone, reply = effect.is_undone_by(self._ledger), mapping(self._reply_to(effect))
                found = {"receipt": effect.receipt, **reply, **copy.deepcopy(effect.arguments)}
                return ToolReply(200, found | ({"status": "reversed"} if undone else {}), "read")
        return ToolReply.error(404, "there is no such receipt")
