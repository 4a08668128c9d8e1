"""The user's MCP server, on stdio. Its messages stay plain JSON, so that nothing is lost.

Its own requests and notifications, such as sampling or progress, do not reach the agent.
"""

import asyncio
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

from msgspec.structs import replace

from invary_ci import __version__
from invary_ci.agents.sandbox.backend_processes import service_failure
from invary_ci.agents.sandbox.service import ToolReply, is_plain
from invary_ci.agents.suite.world import Tool
from invary_ci.common.errors import NotJudged, suggest
from invary_ci.common.text import quoted
from invary_ci.run.process import Process, within
from invary_ci.wire.values import Json, dig, loads, mapping, sequence, string

_PROTOCOL = "2025-06-18"
_MOST_PAGES = 100
_NO_SUCH_METHOD, _INTERNAL_ERROR = -32601, -32603
_REMEDY = "Run `mcp.run` by hand from the project's root. It must speak MCP on stdin and stdout."


class McpServer:
    """One session for the whole episode, which outlives a killed agent. Raises NotJudged."""

    def __init__(self, process: Process, timeout: float) -> None:
        self._process, self._timeout = process, timeout
        self._ids = count(1)
        self._waiting: dict[int, asyncio.Future[Json]] = {}
        self.greeting: Json = {}  # its name, instructions and capabilities
        self.tools: dict[str, Json] = {}
        self._listening = asyncio.create_task(self._listen())

    async def open(self, wanted: Sequence[str]) -> None:
        client = {"name": "invary", "version": __version__}
        params = {"protocolVersion": _PROTOCOL, "capabilities": {}, "clientInfo": client}
        self.greeting = await self._result("initialize", params)
        self._process.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
        await self.list_tools()
        for name in wanted:
            if name not in self.tools:
                cause = f"the world lists `{name}`, and the MCP server has no such tool"
                raise NotJudged(cause, suggest(name, list(self.tools)))

    async def list_tools(self) -> None:
        params: Json = {}
        for _ in range(_MOST_PAGES):
            page = await self._result("tools/list", params)
            self.tools |= {string(dig(t, "name")): mapping(t) for t in sequence(page.get("tools"))}
            if not page.get("nextCursor"):
                return
            params = {"cursor": page["nextCursor"]}

    def definitions(self, tools: Mapping[str, Tool]) -> list[Json]:
        """The world's tools in OpenAI's form, and those of this server as it describes them."""

        def described(tool: Tool) -> Tool:
            own = self.tools.get(tool.name, {})
            parameters = own.get("inputSchema") if tool.takes_any else None
            about = tool.description or string(own.get("description"))
            return replace(tool, description=about, parameters=parameters or tool.parameters)

        return [described(tool).definition for tool in tools.values()]

    def may_write(self, name: str) -> bool:
        """By MCP's own default, a tool writes unless it says that it does not."""
        return (
            name in self.tools and dig(self.tools[name], "annotations", "readOnlyHint") is not True
        )

    async def call(self, params: Json) -> ToolReply:
        message = await self.ask("tools/call", params)
        if error := mapping(message.get("error")):
            status = 500 if error.get("code") == _INTERNAL_ERROR else 400
            return ToolReply(status, {"error": error.get("message")}, original=message)
        result = mapping(message.get("result"))
        return ToolReply(400 if result.get("isError") else 200, _value_of(result), original=message)

    async def ask(self, method: str, params: Json) -> Json:
        """The whole answer, with its `result` or its `error`."""
        number = next(self._ids)
        answer: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self._waiting[number] = answer
        self._process.send({"jsonrpc": "2.0", "id": number, "method": method, "params": params})
        await within(self._timeout, asyncio.shield(answer), self._process.exited.wait())
        if answer.done():
            return answer.result()
        what = f"failed at `{method}`" if self.greeting else "did not start"
        raise await service_failure(
            self._process, f"the MCP server {what}", f"answer within {self._timeout:g} s", _REMEDY
        )

    async def _result(self, method: str, params: Json) -> Json:
        message = await self.ask(method, params)
        if "error" in message:
            raise NotJudged(
                f"the MCP server refused `{method}`: {quoted(message['error'])}", _REMEDY
            )
        return mapping(message.get("result"))

    async def _listen(self) -> None:
        while (message := await self._process.receive()) is not None:
            number = message.get("id")
            if "method" in message and number is not None:
                error = {"code": _NO_SUCH_METHOD, "message": "The sandbox passes no request on."}
                reply: Json = {"result": {}} if message["method"] == "ping" else {"error": error}
                self._process.send({"jsonrpc": "2.0", "id": number, **reply})
            elif isinstance(number, int) and (waiting := self._waiting.pop(number, None)):
                waiting.set_result(message)


def _value_of(result: Json) -> Any:
    """The structured content, or else the text, parsed if it is JSON."""
    text = "\n".join(string(dig(block, "text")) for block in sequence(result.get("content")))
    structured, parsed = result.get("structuredContent"), loads(text)
    # The SDK wraps what is no object, such as the text of one, in `result`.
    is_wrapped = (
        list(mapping(structured)) == ["result"]
        and isinstance(parsed, dict)
        and isinstance(dig(structured, "result"), str | dict)
    )
    value = parsed if structured is None or is_wrapped else structured
    return value if isinstance(value, dict | list) and is_plain(value) else {"body": text}
