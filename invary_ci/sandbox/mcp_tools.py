"""The world's tools over MCP, through the official SDK. Only an agent that asks imports this."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from invary_ci import __version__
from invary_ci.proxy.server import Request, Response
from invary_ci.sandbox.service import Answer
from invary_ci.suite.agents.world import Tool
from invary_ci.wire.values import as_text

CallTool = Callable[[str, dict[str, Any], str | None, str | None], Awaitable[Answer]]
_KEY_AND_TOKEN = {
    "idempotency_key": {"type": "string", "description": "A retry with the same key is safe."},
    "fencing_token": {"type": "integer", "description": "The token of your lease, if any."},
}


async def serve(request: Request, tools: Mapping[str, Tool], call_tool: CallTool) -> Response:
    """Each request stands alone, so that a restarted agent has no session to lose."""
    answers: list[Answer] = []
    errors: list[Exception] = []

    async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_listed(tool) for tool in tools.values()])

    async def call(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        arguments, tool = dict(params.arguments or {}), tools.get(params.name)
        key, token = (_take(arguments, name, tool) for name in _KEY_AND_TOKEN)
        try:
            answers.append(await call_tool(params.name, arguments, key, token))
        except Exception as error:  # the SDK would hand it to the agent, and hide it from us
            errors.append(error)
            answers.append(Answer(0))
        return _result(answers[-1])

    server: Server[Any] = Server(
        "invary", version=__version__, on_list_tools=list_tools, on_call_tool=call
    )
    manager = StreamableHTTPSessionManager(server, json_response=True, stateless=True)
    async with manager.run():
        response = await _through_asgi(manager, request)
    if errors:
        raise errors[0]
    return response if all(answer.status for answer in answers) else Response(0)


def _listed(tool: Tool) -> types.Tool:
    properties = {**(_KEY_AND_TOKEN if tool.writes else {})}
    schema = {**tool.parameters, "properties": tool.parameters.get("properties", {}) | properties}
    return types.Tool(name=tool.name, description=tool.description or None, input_schema=schema)


def _take(arguments: dict[str, Any], name: str, tool: Tool | None) -> str | None:
    """`key` and `token` will do too, where the tool has no argument of that name."""
    if not (tool and tool.writes):
        return None
    names = [each for each in (name, name.partition("_")[2]) if each not in tool.argument_names]
    values = [arguments.pop(each, None) for each in names] + [arguments.get(name)]
    return next((as_text(value) for value in values if value not in (None, "")), None)


def _result(answer: Answer) -> types.CallToolResult:
    failed = not 200 <= answer.status < 300
    body = answer.body
    if failed:
        body = {**(body if isinstance(body, dict) else {"error": body}), "status": answer.status}
    return types.CallToolResult(
        content=[types.TextContent(type="text", text=json.dumps(body, ensure_ascii=False))],
        structured_content=body if isinstance(body, dict) else None,
        is_error=failed,
    )


async def _through_asgi(manager: StreamableHTTPSessionManager, request: Request) -> Response:
    incoming: asyncio.Queue[MutableMapping[str, Any]] = asyncio.Queue()
    incoming.put_nowait({"type": "http.request", "body": request.body})
    sent: list[MutableMapping[str, Any]] = []

    async def send(message: MutableMapping[str, Any]) -> None:
        sent.append(message)

    scope = {
        "type": "http",
        "method": request.method,
        "path": request.path,
        "query_string": b"",
        "headers": [(k.encode(), v.encode("latin-1")) for k, v in request.headers.items()],
    }
    await manager.handle_request(scope, incoming.get, send)
    headers = {k.decode(): v.decode("latin-1") for k, v in sent[0]["headers"]}
    return Response(sent[0]["status"], b"".join(m.get("body", b"") for m in sent[1:]), headers)
