"""The world's tools over MCP, through the official SDK. Only an agent that asks imports this."""

import json
from collections.abc import Mapping
from functools import partial
from typing import Any

import httpx
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.exceptions import MCPError

from invary_ci import __version__
from invary_ci.agents.checks.episode import AgentCall
from invary_ci.agents.sandbox.backend_http import key_in
from invary_ci.agents.sandbox.mcp_server import McpServer
from invary_ci.agents.sandbox.service import GARBLED, CallTool, ToolReply
from invary_ci.agents.suite.world import Tool
from invary_ci.common.errors import NotJudged
from invary_ci.proxy.messages import HttpRequest, HttpResponse
from invary_ci.wire.values import as_text, dig, mapping, string

_PASSED_ON = {
    "resources/list": ("on_list_resources", types.ListResourcesResult),
    "resources/templates/list": ("on_list_resource_templates", types.ListResourceTemplatesResult),
    "resources/read": ("on_read_resource", types.ReadResourceResult),
    "prompts/list": ("on_list_prompts", types.ListPromptsResult),
    "prompts/get": ("on_get_prompt", types.GetPromptResult),
}
_KEY_AND_TOKEN = {
    "idempotency_key": {"type": "string", "description": "A retry with the same key is safe."},
    "fencing_token": {"type": "integer", "description": "The token of your lease, if any."},
}


async def serve(
    request: HttpRequest,
    tools: Mapping[str, Tool],
    call_tool: CallTool,
    own: McpServer | None = None,
) -> HttpResponse:
    """Each request stands alone, so that a restarted agent has no session to lose."""
    answers: list[ToolReply] = []
    errors: list[Exception] = []

    async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
        wrapped = own.tools if own else {}
        listed = [_listed(tool) for name, tool in tools.items() if name not in wrapped]
        return types.ListToolsResult(
            tools=[*map(types.Tool.model_validate, wrapped.values()), *listed]
        )

    async def call(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        name, arguments, tool = params.name, dict(params.arguments or {}), tools.get(params.name)
        made, forward = AgentCall(0, 0, name, arguments), None
        if own and (tool is None or tool.is_mcp):
            forward = partial(own.call, {"name": name, "arguments": params.arguments or {}})
            made.key = key_in({}, arguments, tool)
            made.is_unlisted_write = tool is None and own.may_write(name)
        else:
            made.key, made.token = (_take(arguments, each, tool) for each in _KEY_AND_TOKEN)
        try:
            answers.append(answer := await call_tool(made, forward))
        except Exception as error:  # the SDK would hand it to the agent, and hide it from us
            errors.append(error)
            answers.append(answer := ToolReply(0))
        if isinstance(answer.original, dict) and not answer.is_edited:
            return types.CallToolResult.model_validate(_unpacked(answer.original))
        return _result(answer)

    def passed_on(server: McpServer, method: str, result: Any) -> Any:
        async def handle(context: Any, params: Any) -> Any:
            sent = (
                params.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"meta"})
                if params
                else {}
            )
            try:
                return result.model_validate(_unpacked(await server.ask(method, sent)))
            except NotJudged as error:
                errors.append(error)
                raise

        return handle

    greeting = own.greeting if own else {}
    more = {
        handler: passed_on(own, method, result)
        for method, (handler, result) in _PASSED_ON.items()
        if own and method.partition("/")[0] in mapping(greeting.get("capabilities"))
    }
    server: Server[Any] = Server(
        string(dig(greeting, "serverInfo", "name")) or "invary",
        version=string(dig(greeting, "serverInfo", "version")) or __version__,
        instructions=string(greeting.get("instructions")) or None,
        on_list_tools=list_tools,
        on_call_tool=call,
        **more,
    )
    manager = StreamableHTTPSessionManager(server, json_response=True, stateless=True)
    async with manager.run():
        response = await _through_asgi(manager, request)
    if errors:
        raise errors[0]
    return response if all(answer.status for answer in answers) else HttpResponse(0)


def _unpacked(message: dict[str, Any]) -> Any:
    if error := mapping(message.get("error")):
        raise MCPError(error.get("code", 0), string(error.get("message")), error.get("data"))
    return message.get("result")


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


def _result(answer: ToolReply) -> types.CallToolResult:
    failed = not 200 <= answer.status < 300
    body = answer.body
    if failed:
        body = {**(body if isinstance(body, dict) else {"error": body}), "status": answer.status}
    text = body if answer is GARBLED else json.dumps(body, ensure_ascii=False)
    return types.CallToolResult(
        content=[types.TextContent(type="text", text=text)],
        structured_content=body if isinstance(body, dict) else None,
        is_error=failed,
    )


async def _through_asgi(
    manager: StreamableHTTPSessionManager, request: HttpRequest
) -> HttpResponse:
    headers = [(name.encode(), value.encode("latin-1")) for name, value in request.headers.items()]
    sent = httpx.Request(request.method, "http://127.0.0.1", headers=headers, content=request.body)
    response = await httpx.ASGITransport(manager.handle_request).handle_async_request(sent)
    return HttpResponse(response.status_code, await response.aread(), dict(response.headers))
