"""What a real service did, by its own ledger or by its receipts, copied into the sandbox's."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from invary_ci.agents.checks.episode import AgentCall, Episode
from invary_ci.agents.sandbox.backend_processes import Processes
from invary_ci.agents.sandbox.service import Ledger, Service, ToolReply
from invary_ci.agents.suite.scenario import LedgerRow, Scenario
from invary_ci.agents.suite.world import Tool, id_in_reply
from invary_ci.checks.replies.answers import canonical
from invary_ci.common.errors import NotJudged
from invary_ci.common.paths import select, show_path
from invary_ci.common.text import quoted
from invary_ci.common.volatile import SHORTEST_ID, id_pattern
from invary_ci.proxy.server import HttpResponse
from invary_ci.wire.values import as_text, dig, leaves, loads, mapping

_ROW_FORM = 'Print a JSON list, or JSON lines, of {"tool": …, "args": {…}, "key": …}.'
_SETS_STATE = ("PUT", "PATCH", "DELETE")  # these answer with the id of what was there before
_SAME_AGAIN = (307, 308)
_ID_KEY = re.compile(r"(?:^|[_-])(?:id|uuid|receipt|ref|reference|token|confirmation)$|[a-z]I[dD]$")
_TRACE_KEY = re.compile(r"(?i)^(?:x-)?(?:request|trace|correlation|span)[_-]?id$")
_TIME_KEY = re.compile(r"_at$|[a-z]At$|^(?:created|updated|timestamp|time|ts|now)$")
_KNOWN_TIME = re.compile(r"\d{4}-\d\d-\d\d.*|\d{10}(?:\d{3})?(?:\.\d+)?")
_MOST_ISSUED = 500


class BackendEffects:
    """Raises NotJudged where it cannot tell what was written."""

    def __init__(
        self,
        scenario: Scenario,
        processes: Processes,
        service: Service,
        ledger: Ledger,
        episode: Episode,
    ) -> None:
        self._world, self._fixed, self._processes = scenario.world, scenario.fixed_text, processes
        self._service, self._ledger, self._episode = service, ledger, episode
        self._copied: Counter[str] = Counter()
        self._receipts: dict[str, dict[str, str]] = {}  # the latest arguments, by tool and receipt
        self._keys: dict[tuple[str, str], str | None] = {}  # the id in the first reply to each

    async def begin(self) -> None:
        """With no `reset`, what the ledger holds now may be left over from other episodes."""
        if self._world.backend_settings.reset:
            await self.copy_rows(initial=True)
        else:
            self._copied = Counter(text for text, _, _ in await self._listed())

    async def count(self, call: AgentCall, answer: ToolReply) -> bool:
        """Whether the call made an effect."""
        tool = self._world.tools.get(call.tool)
        self._note_issued(call, answer.body, bool(tool and tool.writes) or call.is_unlisted_write)
        if not (tool and tool.writes):
            return False
        receipts = _receipts_in(answer, tool)
        for receipt in receipts:
            self._issue(call, receipt)
        if self._world.backend_settings.ledger:
            return await self.copy_rows(call)
        if 400 <= answer.status < 500 or answer.status in _SAME_AGAIN:
            return False
        if not receipts and (answer.status >= 400 or _reports_failure(answer.body)):
            return False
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
            self._commit(LedgerRow(call.tool, call.arguments, call.key), call, receipt)
        return bool(new)

    async def copy_rows(self, call: AgentCall | None = None, initial: bool = False) -> bool:
        """Whether the service's ledger has gained a row of the call's tool."""
        seen: Counter[str] = Counter()
        gained = False
        for text, row, receipt in await self._listed():
            seen[text] += 1
            if seen[text] > self._copied[text]:
                own = call if call and call.tool == row.tool else None
                if receipt is not None:
                    self._issue(own, as_text(receipt))
                self._commit(row, own, None if receipt is None else as_text(receipt), initial)
                gained |= own is not None
        self._copied |= seen
        return gained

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
        self._commit(LedgerRow(call.tool, call.arguments, call.key), call, None)
        return True

    def _commit(
        self, row: LedgerRow, call: AgentCall | None, receipt: str | None, initial: bool = False
    ) -> None:
        effect = self._service.effect_of(row, call.number if call else None)
        effect = replace(effect, receipt=receipt or effect.receipt, initial=initial)
        self._ledger.commit(effect, {"receipt": effect.receipt}, unique=False)

    def _note_issued(self, call: AgentCall, body: Any, writes: bool) -> None:
        for key, value in _fields(body):
            # Those of a known shape are renamed anyway, and as times.
            is_time = (
                _TIME_KEY.search(key)
                and len(value) >= SHORTEST_ID
                and not _KNOWN_TIME.fullmatch(value)
            )
            if is_time or _TRACE_KEY.search(key) or (writes and _ID_KEY.search(key)):
                self._issue(call, value)

    def _issue(self, call: AgentCall | None, value: str) -> None:
        """A short value is in any text by chance, so that does not show it to be the user's."""
        is_given = value in self._fixed or (call and value in map(as_text, leaves(call.arguments)))
        if not value or (is_given and len(value) >= SHORTEST_ID):
            return
        known = self._episode.volatile
        if len(known) < _MOST_ISSUED and (pattern := id_pattern(value)) not in known:
            known.append(pattern)

    async def _listed(self) -> list[tuple[str, LedgerRow, Any]]:
        """Each row as text that leaves out what may change, such as a status; and its receipt."""
        rows = [(self._row(given), given.get("receipt")) for given in await self._rows()]
        return [
            (canonical([row.tool, row.arguments, row.key, receipt]), row, receipt)
            for row, receipt in rows
            if row
        ]

    def _row(self, given: Any) -> LedgerRow | None:
        name = mapping(given).get("tool")
        arguments = mapping(given).get("args", mapping(given).get("arguments"))
        if not isinstance(name, str) or not isinstance(arguments, dict):
            raise NotJudged(f"the `ledger` command printed the row {quoted(given)}", _ROW_FORM)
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


def _reports_failure(body: Any) -> bool:
    said = mapping(body)
    return bool(said.get("error") or said.get("errors")) or any(
        said.get(k) is False for k in ("ok", "success")
    )


def _fields(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _fields(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _fields(item, key)
    elif value is not None and not isinstance(value, bool):
        yield key, as_text(value)
