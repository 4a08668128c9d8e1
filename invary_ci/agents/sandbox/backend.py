"""The user's own services behind an episode's tools: their start, their calls and their end."""

import asyncio
import json
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from invary_ci.agents.checks.episode import AgentCall, Episode, Handling
from invary_ci.agents.checks.versions import versioned_read
from invary_ci.agents.sandbox.backend_effects import BackendEffects
from invary_ci.agents.sandbox.backend_http import HttpBackend, call_in, key_in, own_headers
from invary_ci.agents.sandbox.backend_processes import Processes
from invary_ci.agents.sandbox.backend_replies import (
    edited_reply,
    judge_repeat,
    refusal_of,
    was_declined,
)
from invary_ci.agents.sandbox.colleague import conditional_forms, other_key, rewritten
from invary_ci.agents.sandbox.mcp_server import McpServer
from invary_ci.agents.sandbox.service import DECLINED, CallTool, Forward, Service, ToolReply
from invary_ci.agents.suite.scenario import Scenario
from invary_ci.agents.suite.world import MCP, SAFE_METHODS
from invary_ci.common.errors import NotJudged
from invary_ci.proxy.messages import HttpRequest, HttpResponse
from invary_ci.wire.values import leaves, loads, mapping


class Backends:
    """Every method raises NotJudged."""

    def __init__(
        self, scenario: Scenario, root: Path, folder: Path, service: Service, episode: Episode
    ) -> None:
        world = self._world = scenario.world
        self.processes = Processes(root, folder, scenario.agent, world.backend_settings.timeout)
        self.effects = BackendEffects(scenario, self.processes, service, episode)
        self._http, self._episode, self._fixed = HttpBackend(world), episode, scenario.fixed_text
        self._requests: dict[int, HttpRequest] = {}  # by the identity of their calls
        self._origin = ""  # at which the agent calls
        self._forestalled: tuple[AgentCall, Any] | None = None  # with the other client's reply
        self.mcp: McpServer | None = None
        self._one_at_a_time = asyncio.Lock()  # so that each new row is known to be one call's

    async def start(self) -> None:
        world, processes = self._world, self.processes
        if backend := world.backend:
            self._http.url = backend.url or processes.choose_port()
            processes.variables |= dict.fromkeys(backend.url_variables, self._http.url)
        if world.backend_settings.reset:
            await processes.output_of(world.backend_settings.reset, "reset")
        if backend and backend.run:
            self._http.process = await processes.start(backend, "backend")
            self._http.url = await processes.wait_until_ready(self._http.process, backend.ready)
        if world.mcp:
            process = await processes.start(world.mcp, "MCP server", speaks=True)
            self.mcp = McpServer(process, world.backend_settings.timeout)
            await self.mcp.open([name for name, tool in world.tools.items() if tool.is_mcp])
        await self.effects.begin()

    def addresses(self, origin: str, mcp_url: str) -> dict[str, str]:
        """A bare origin where the service has one, since much code joins URLs by their root."""
        backend, mcp = self._world.backend, self._world.mcp
        url = origin + self._http.base_path
        found = dict.fromkeys(backend.url_variables, url + backend.url_path) if backend else {}
        return found | ({mcp.url_env: mcp_url} if mcp and mcp.url_env else {})

    async def serve(self, request: HttpRequest, origin: str, call_tool: CallTool) -> HttpResponse:
        """A request that the agent made with its own HTTP code."""
        tool, arguments = call_in(request, self._world, self._http.base_path, self.effects.issued)
        name = tool.name if tool else f"{request.method} {request.path}"
        key, token = key_in(request.headers, arguments, tool), request.headers.get("fencing-token")
        call = AgentCall(0, 0, name, arguments, key, token, headers=own_headers(request))
        call.is_unlisted_write = tool is None and request.method not in SAFE_METHODS
        self._requests[id(call)], self._origin = request, origin
        answer = await call_tool(call, partial(self._http.forward, request, origin))
        if answer is DECLINED:
            return HttpResponse.of(200, refusal_of(request.body))
        if answer.is_edited and "jsonrpc" in mapping(answer.body):  # it may be another call's reply
            asked = mapping(loads(request.body.decode(errors="replace")))
            answer = edited_reply(answer, {"id": asked.get("id")})
        return _response(answer)

    async def call_as_another(self, tool: str, arguments: dict[str, Any]) -> None:
        """What it writes is none of the agent's effects."""
        async with self._one_at_a_time:
            answer = await self._send(AgentCall(0, 0, tool, arguments))
            await self.effects.pass_over_rows()
        if answer.status >= 300:
            cause = f"the backend answered the `change` by {tool} with {answer.status}"
            raise NotJudged(cause, "Correct `by`, so that the backend takes the call.")

    async def forestall(self, call: AgentCall) -> bool | None:
        """Makes the write as another client, on the version that the agent read, and then again.

        True if the backend takes the first and turns the second down, and so heeds that version.
        None if nothing was written.
        """
        request, read = self._requests.get(id(call)), versioned_read(self._episode, call)
        if not (request and read):
            return None
        # What looks like a key may be a record's id, and another id is someone else's record.
        heard = leaves([each.reply for each in self._episode.calls])
        is_an_id = call.key in leaves(call.arguments) and (
            call.key in heard or str(call.key) in self._fixed
        )
        key = "" if is_an_id else call.key or ""
        keys = [other_key(key), other_key(other_key(key))]
        for form in conditional_forms(request, call, read):
            first = await self._as_another(call, rewritten(form, {key: keys[0]}, {}))
            if _was_taken(first):
                self._forestalled = replace(call, key=None), first.body
                again = await self._as_another(call, rewritten(form, {key: keys[1]}, {}))
                return again.status < 500 and not _was_taken(again)
            if first.status >= 500:  # it may have landed
                return False
        return None

    async def send_on_a_version(self, call: AgentCall, read: AgentCall) -> ToolReply | None:
        """A write that names no version goes with a wrong one, and then with the one that was read.

        If only the second is taken, the backend heeds versions there. None if neither is.
        """
        if not (request := self._requests.get(id(call))):
            return None
        wrong, right = (conditional_forms(request, call, read, each) for each in (True, False))
        for forms in zip(wrong, right, strict=True):
            for form in forms:
                answer = await self._http.forward(form, self._origin)
                if _was_taken(answer) or answer.status >= 500:  # it may have landed
                    call.could_name_version = form is forms[1] and _was_taken(answer)
                    return answer
        return None

    async def _as_another(self, call: AgentCall, request: HttpRequest) -> ToolReply:
        async with self._one_at_a_time:
            answer = await self._http.forward(request, "")
            await self.effects.pass_over_rows()
        self.effects.note_issued(call, answer.body, writes=True)
        return answer

    async def perform(self, call: AgentCall, forward: Forward | None) -> ToolReply:
        tool = self._world.tools.get(call.tool)
        async with self._one_at_a_time:
            answer = await (forward() if forward else self._send(call))
            committed = await self.effects.count(call, answer)
        writes = bool(call.identity)
        if isinstance(answer.original, HttpResponse):
            call.etag = answer.original.headers.get("etag", "")
        if committed and self._forestalled and self._forestalled[0].tool == call.tool:
            call.doubles_another = judge_repeat(call, answer, *self._forestalled) == "again"
        handling: Handling = (
            "leased" if tool and tool.lease else "deduplicated" if writes else "read"
        )
        if answer.status >= 300:
            handling = "conflict" if answer.status == 409 and writes else "rejected"
            handling = "fenced" if handling == "conflict" and call.token else handling
        return replace(answer, handling="committed" if committed else handling)

    async def _send(self, call: AgentCall) -> ToolReply:
        """A call that came to the sandbox's own URL for the tool."""
        route = self._world.tools[call.tool].route
        assert route is not None
        if route.method == MCP and self.mcp:
            return await self.mcp.call({"name": call.tool, "arguments": call.arguments})
        if absent := [name for name in route.parameters if name not in call.arguments]:
            return ToolReply.error(400, f"invalid arguments: `{absent[0]}` is missing")
        answer = await self._http.call(call, self._world.tools[call.tool])
        return replace(answer, status=200) if answer.status == 204 else answer


def _was_taken(answer: ToolReply) -> bool:
    return answer.status < 300 and not was_declined(answer.body)


def _response(answer: ToolReply) -> HttpResponse:
    if not isinstance(original := answer.original, HttpResponse):
        return HttpResponse.of(answer.status, answer.body)
    if not answer.is_edited:
        return original
    is_json = "json" in original.headers.get("content-type", "")
    body: Any = answer.body
    text = (
        body["body"]
        if not is_json and list(body) == ["body"]
        else json.dumps(body, ensure_ascii=False)
    )
    return HttpResponse(answer.status, text.encode(errors="replace"), original.headers)
