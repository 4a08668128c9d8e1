"""What a real service did, by its own ledger or by its receipts, copied into the sandbox's."""

import copy
import re
from collections import Counter
from typing import Any

from msgspec.structs import replace

from invary_ci.agents.checks.episode import AgentCall, Effect, Episode
from invary_ci.agents.checks.fields import (
    content_of,
    fields_in,
    last_name,
    leaf_texts,
    substance_of,
)
from invary_ci.agents.checks.wording import UNDOING, singular
from invary_ci.agents.sandbox import backend_replies as replies
from invary_ci.agents.sandbox.backend_operations import Operation
from invary_ci.agents.sandbox.backend_processes import Processes
from invary_ci.agents.sandbox.service import Service, ToolReply
from invary_ci.agents.suite.learnt_tools import deed_of, learnt_tool
from invary_ci.agents.suite.scenario import LedgerRow, Scenario
from invary_ci.agents.suite.world import Route, Tool, id_in_reply
from invary_ci.checks.replies.answers import canonical
from invary_ci.common.errors import NotJudged
from invary_ci.common.paths import select, show_path
from invary_ci.common.text import quoted
from invary_ci.common.volatile import SHORTEST_ID, id_pattern
from invary_ci.proxy.messages import HttpResponse
from invary_ci.wire.values import as_text, dig, leaves, loads, mapping

_ROW_FORM = 'Print a JSON list, or JSON lines, of {"tool": …, "args": {…}, "key": …}.'
_SETS_STATE = ("PUT", "PATCH", "DELETE")  # these answer with the id of what was there before
_SAME_AGAIN = (307, 308)
_KNOWN_TIME = re.compile(r"\d{4}-\d\d-\d\d.*|\d{10}(?:\d{3})?(?:\.\d+)?")
_MOST_ISSUED = 500


class BackendEffects:
    """Raises NotJudged where it cannot tell what was written."""

    def __init__(
        self, scenario: Scenario, processes: Processes, service: Service, episode: Episode
    ) -> None:
        self._world, self._fixed, self._processes = scenario.world, scenario.fixed_text, processes
        self._service, self._episode = service, episode
        self._copied: Counter[str] = Counter()
        self._receipts: dict[str, dict[str, str]] = {}  # the latest arguments, by tool and receipt
        self._keys: dict[tuple[str, str], str | None] = {}  # the id in the first reply to each
        self._done: list[tuple[AgentCall, Any]] = []  # the calls that made an effect, with replies
        self._operations: list[Operation] = []
        self.issued: set[str] = set()  # the receipts

    async def begin(self) -> None:
        """With no `reset`, what the ledger holds now may be left over from other episodes."""
        if self._world.backend_settings.reset:
            await self.copy_rows(initial=True)
        else:
            await self.pass_over_rows()

    async def pass_over_rows(self) -> None:
        self._copied |= Counter(text for text, _, _ in await self._listed())

    async def count(self, call: AgentCall, answer: ToolReply) -> bool:
        """Whether the call made an effect."""
        call.is_declined = 400 <= answer.status < 500 or replies.was_declined(answer.body)
        if has_effect := await self._count(call, answer):
            self._done.append((call, copy.deepcopy(answer.body)))
        for operation in [each for each in self._operations if each.has_failed(call, answer)]:
            self._take_back(operation)
        if has_effect:  # what becomes of its records is now this write's doing
            named = leaf_texts(call.arguments)
            self._operations = [each for each in self._operations if each.name not in named]
        return has_effect and any(each is call for each, _ in self._done)

    def _take_back(self, operation: Operation) -> None:
        write, effects = operation.call, self._episode.effects
        self._operations.remove(operation)
        self._done = [each for each in self._done if each[0] is not write]
        effects[:] = [each for each in effects if each.call != write.number]
        write.handling, write.is_declined = "rejected", True

    async def _count(self, call: AgentCall, answer: ToolReply) -> bool:
        tool = self._world.tools.get(call.tool)
        self.note_issued(call, answer.body, bool(tool and tool.writes) or call.is_unlisted_write)
        if not (tool and tool.writes):
            return False
        receipts = _receipts_in(answer, tool)
        for receipt in receipts:
            self._issue(call, receipt)
        if self._world.backend_settings.ledger:
            return await self.copy_rows(call)
        if 400 <= answer.status < 500 or answer.status in _SAME_AGAIN:
            return False
        if not receipts and (answer.status >= 400 or replies.reports_failure(answer.body)):
            return False
        if (other := self._repeated_write(tool, call, answer)) is not None:
            call.repeats = other.number
            return False
        if not tool.writes.identity:
            return self._count_learnt(tool, call, answer)
        if tool.writes.receipt is None:
            return self._count_unnumbered(tool, call, answer)
        if not receipts and call.tool not in self._receipts:
            where = show_path(tool.writes.receipt).removeprefix("$.")
            keys = ", ".join(mapping(answer.body)) or "none"
            cause = f"the backend's reply to `{tool.name}` has no `{where}`; its keys are: {keys}"
            raise NotJudged(
                cause, "Set the tool's `receipt` to the field that names what was made."
            )
        new = [receipt for receipt in receipts if self._is_new(tool, call, receipt)]
        for receipt in new:
            self._commit(call, receipt)
        return bool(new)

    async def copy_rows(self, call: AgentCall | None = None, initial: bool = False) -> bool:
        """Whether the service's ledger has gained a row of the call's tool."""
        seen: Counter[str] = Counter()
        gained = False
        for text, row, receipt in await self._listed():
            seen[text] += 1
            if seen[text] > self._copied[text]:
                own = call if call and call.tool == row.tool else None
                self._issue(own, receipt)
                self._add(row, own, receipt, initial=initial)
                gained |= own is not None
        self._copied |= seen
        return gained

    def _repeated_write(self, tool: Tool, call: AgentCall, answer: ToolReply) -> AgentCall | None:
        """Another write with the call's key, whose very reply the backend has now given again."""
        assert tool.writes is not None
        # Two tables may both begin at 1, and any write may answer with a bare yes.
        data = replies.own_data(call, answer.body).values()
        if not call.key or (len(data) < 2 and all(len(as_text(v)) < SHORTEST_ID for v in data)):
            return None
        for other, body in self._done:
            is_another = other.tool != call.tool or (
                not tool.writes.identity and other.identity != call.identity
            )
            has_record = replies.receipt_in(other, ToolReply(200, body)) is not None
            is_same = other.key == call.key and replies.only_repeats(answer.body, body)
            if is_another and is_same and has_record and _method(tool) not in _SETS_STATE:
                return other
        return None

    def _count_learnt(self, tool: Tool, call: AgentCall, answer: ToolReply) -> bool:
        """Of a tool that no world describes."""
        method, receipt = _method(tool), replies.receipt_in(call, answer)
        receipt = None if receipt and self._was_read(receipt) else receipt
        receipt = receipt or self._made_up_id(call, answer)
        if method == "POST" and replies.changes_nothing(call, answer):
            call.identity = None
            return False
        if replies.was_declined(answer.body) and method == "POST":
            return False
        sets_state, first = method in _SETS_STATE, self._earlier_try(call)
        if first and method in ("PUT", "DELETE"):
            return False
        if not sets_state and any(
            each.is_shown_again(call, answer, is_retry=bool(first and first[0] is each.call))
            for each in self._operations
            if each.call.tool == call.tool
        ):
            return False
        if operation := Operation.begun_by(call, answer, receipt):
            receipt = operation.name
        if receipt and not sets_state:
            if not self._is_new(tool, call, receipt):
                return False
        elif first and any(each.call is first[0] for each in self._operations) and sets_state:
            return False  # whichever operation sets it, the state is the same
        elif first:
            repeat, sets_state = replies.judge_repeat(call, answer, *first), False
            if repeat == "again" and first[0].is_unproven and self._has_written_since(first[0]):
                repeat = "unknown"  # a look-up would show that other write too
            call.is_unproven = repeat == "unknown"
            if repeat != "again":
                return False
        else:
            call.is_unproven = replies.may_be_a_read(call, answer)
        if receipt:
            self.issued.add(receipt)
            self._issue(call, receipt)
        if operation:
            self._operations.append(operation)
        undone = self._undone_by(call)
        undoes = {"reverses": undone.receipt, "reversed_tool": undone.tool} if undone else {}
        self._commit(call, receipt, sets_state=sets_state, **undoes)
        return True

    def _has_written_since(self, call: AgentCall) -> bool:
        later = (each for each, _ in self._done if each.number > call.number)
        return any(each.tool != call.tool and not each.is_unproven for each in later)

    def _was_read(self, name: str) -> bool:
        """Whether it is the id of an older record. A short one may be another table's."""
        reads = [call.reply for call in self._episode.calls if call.handling == "read"]
        return len(name) >= SHORTEST_ID and name not in self.issued and name in leaves(reads)

    def _made_up_id(self, call: AgentCall, answer: ToolReply) -> str | None:
        """An id that neither the task nor the backend gave the agent names a new record."""
        name = replies.chosen_id(call, answer) or ""
        heard = [each.reply for each in self._episode.calls if each is not call]
        is_new = len(name) >= SHORTEST_ID and name not in self._fixed and name not in leaves(heard)
        return name if is_new and not self._earlier_try(call) else None

    def _earlier_try(self, call: AgentCall) -> tuple[AgentCall, Any] | None:
        """The same write, or after a doubtful reply, the same in other words.

        A state that was set to something else in between is set anew.
        """
        for other, body in reversed(self._done):
            if other.tool == call.tool:
                is_retry = other.is_unconfirmed or call.number < other.number
                is_retry |= bool(call.key) and call.key == other.key
                compared = substance_of if is_retry else content_of
                renewed = self._episode.renewed_versions(other.number, call.number)
                if compared(other.arguments) | renewed == compared(call.arguments) | renewed:
                    return other, body
                if call.tool.startswith(_SETS_STATE):
                    break
        return None

    def _undone_by(self, call: AgentCall) -> Effect | None:
        """The earlier effect whose receipt a DELETE, a refund or the like names."""
        if not (call.tool.startswith("DELETE ") or UNDOING.search(" ".join(deed_of(call.tool)))):
            return None
        named = {
            as_text(value): f"{call.tool} {field}".lower()
            for field, value in fields_in(call.arguments)
            if isinstance(value, str) or replies.ID_KEY.search(last_name(field))
        }
        rows = [e for e in self._episode.effects if e.receipt in named and e.tool != call.tool]

        def is_of_its_kind(row: Effect) -> bool:
            return singular("".join(deed_of(row.tool)[-1:])) in named[row.receipt]

        return max(reversed(rows), key=is_of_its_kind, default=None)

    def _is_new(self, tool: Tool, call: AgentCall, receipt: str) -> bool:
        known, now = self._receipts.setdefault(tool.name, {}), canonical(call.arguments)
        before, known[receipt] = known.get(receipt), now
        return before is None or (before != now and _method(tool) in _SETS_STATE)

    def _count_unnumbered(self, tool: Tool, call: AgentCall, answer: ToolReply) -> bool:
        assert tool.writes is not None
        made = id_in_reply(tool, call.arguments, answer.body)
        if _method(tool) in ("PUT", "DELETE"):
            if not self._is_new(tool, call, call.identity or ""):
                return False
        elif call.key and (tool.name, call.key) in self._keys:
            first = self._keys[tool.name, call.key]
            if not (made and first) and not tool.writes.key:
                raise NotJudged(
                    f"nothing tells whether the backend ran `{tool.name}` again for the same key",
                    "Give the tool a `receipt`, or the backend a `ledger` command. If you know "
                    "that it honours the key, name the key's header or argument in `writes.key`.",
                )
            if not (made and first) or made == first:
                return False
        self._keys.setdefault((tool.name, call.key or ""), made)
        self._commit(call, None)
        return True

    def _commit(self, call: AgentCall, receipt: str | None, **more: Any) -> None:
        self._add(LedgerRow(call.tool, call.arguments, call.key), call, receipt, **more)

    def _add(
        self, row: LedgerRow, call: AgentCall | None, receipt: str | None, **more: Any
    ) -> None:
        effect = self._service.effect_of(row, call.number if call else None)
        self._episode.effects.append(replace(effect, receipt=receipt or effect.receipt, **more))

    def note_issued(self, call: AgentCall, body: Any, writes: bool) -> None:
        for field, given in fields_in(body):
            key, value = last_name(field), as_text(given)
            if given is None or isinstance(given, bool):
                continue
            # Those of a known shape are renamed anyway, and as times.
            is_time = (
                replies.TIME_KEY.search(key)
                and len(value) >= SHORTEST_ID
                and not _KNOWN_TIME.fullmatch(value)
            )
            if is_time or replies.TRACE_KEY.search(key) or (writes and replies.ID_KEY.search(key)):
                self._issue(call, value)

    def _issue(self, call: AgentCall | None, value: str) -> None:
        """A short value is in any text by chance, so that does not show it to be the user's."""
        is_given = value in self._fixed or (call and value in map(as_text, leaves(call.arguments)))
        if not value or (is_given and len(value) >= SHORTEST_ID):
            return
        known = self._episode.volatile
        if len(known) < _MOST_ISSUED and (pattern := id_pattern(value)) not in known:
            known.append(pattern)

    async def _listed(self) -> list[tuple[str, LedgerRow, str]]:
        """Each row as text that leaves out what may change, such as a status; and its receipt."""
        rows = [(self._row(given), given.get("receipt")) for given in await self._rows()]
        return [
            (
                canonical([row.tool, row.arguments, row.key, receipt]),
                row,
                "" if receipt is None else as_text(receipt),
            )
            for row, receipt in rows
            if row
        ]

    def _row(self, given: Any) -> LedgerRow | None:
        name = mapping(given).get("tool")
        arguments = mapping(given).get("args", mapping(given).get("arguments"))
        if not isinstance(name, str) or not isinstance(arguments, dict):
            raise NotJudged(f"the `ledger` command printed the row {quoted(given)}", _ROW_FORM)
        if self._world.named_routes is not None and name not in self._world.tools:
            remedy = "With no world, print each row's `tool` as its route: POST /transfers."
            if " /" not in name:
                raise NotJudged(f"the `ledger` command printed the tool {quoted(name)}", remedy)
            method, path, *operation = name.split()
            self._world.tools[name] = learnt_tool(Route(method, path), " ".join(operation), True)
        tool = self._world.tools.get(name)
        if not (tool and tool.writes and tool.route):
            return None
        if absent := [each for each in tool.writes.identity if each not in arguments]:
            raise NotJudged(f"a row of the `ledger` command lacks `{absent[0]}`", _ROW_FORM)
        for each in arguments.keys() & tool.route.parameters:
            if dig(tool.parameters, "properties", each, "type") == "string":
                arguments[each] = as_text(arguments[each])
        return LedgerRow(name, arguments, as_text(given["key"]) if given.get("key") else None)

    async def _rows(self) -> list[Any]:
        if not self._world.backend_settings.ledger:
            return []
        text = await self._processes.output_of(self._world.backend_settings.ledger, "ledger")
        if isinstance(whole := loads(text), list):
            return whole
        return [loads(line) or line for line in text.split("\n") if line.strip()]


def _method(tool: Tool) -> str:
    return tool.route.method if tool.route else ""


def _receipts_in(answer: ToolReply, tool: Tool) -> list[str]:
    """A name that the body lacks may be a header's, such as Location."""
    path = tool.writes.receipt if tool.writes else None
    if path is None:
        return []
    values = [value for _, value in select(answer.body, path)]
    if not values and len(path) == 1 and isinstance(answer.original, HttpResponse):
        values = [answer.original.headers.get(str(path[0]).lower())]
    return [as_text(value) for value in values if value not in (None, "")]
