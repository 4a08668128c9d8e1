"""What an agent finds at its URLs: the tools over HTTP and MCP, and the model."""

import asyncio
import json
from functools import partial
from importlib import import_module
from typing import Any

from invary_ci.agents.checks.episode import Episode
from invary_ci.agents.sandbox.model_calls import ModelCalls
from invary_ci.agents.sandbox.service import GARBLED, PAGE, is_plain
from invary_ci.agents.sandbox.stages import Stages
from invary_ci.agents.sandbox.worker import Worker
from invary_ci.agents.suite.world import World
from invary_ci.base.problem import NotJudged
from invary_ci.proxy.destinations import api_path
from invary_ci.proxy.server import Request, Response


async def load_mcp() -> Any:
    """In a thread: the import takes seconds, in which other episodes' agents would time out."""
    try:
        return await asyncio.to_thread(import_module, "invary_ci.agents.sandbox.mcp_tools")
    except ImportError:
        remedy = "Install it: `pip install 'invary-ci[mcp]'`"
        raise NotJudged(
            "the agent uses MCP, and the extra for it is not installed", remedy
        ) from None


class Gateway:
    def __init__(self, world: World, stages: Stages, model: ModelCalls, episode: Episode) -> None:
        self._world, self._stages, self._model, self._episode = world, stages, model, episode

    def addresses(self, worker: Worker, inherited: dict[str, str]) -> dict[str, str]:
        own = {"INVARY_TOOLS_URL": f"{worker.url}/tools", "INVARY_MCP_URL": f"{worker.url}/mcp"}
        return own | self._model.variables(worker, inherited)

    async def handle(self, worker: Worker, request: Request) -> Response:
        await worker.started.wait()
        try:
            return await self._route(worker, request)
        except NotJudged as error:
            # Nothing that the agent does from here on can be judged.
            self._episode.problem = self._episode.problem or error.problem
            worker.stop("exit")
            return Response(0)

    async def _route(self, worker: Worker, request: Request) -> Response:
        caller = self._model.caller(worker)
        if request.origin:
            return await caller.proxy.handle(request, caller)
        prefix, _, path = request.path.rstrip("/").partition(worker.prefix + "/")
        area, _, rest = path.partition("/")
        call_tool = partial(self._stages.call, worker, request.hung_up)
        backends = self._stages.backends
        if backends and self._world.backend and not request.path.startswith(worker.prefix):
            return await backends.serve(request, worker.server.origin, call_tool)
        model_path = api_path(f"/{path}")  # some SDKs add /v1 to the base URL, and some do not
        if prefix or not (model_path or area in ("tools", "mcp", "v1")):
            return Response.of(404, {"error": "there is nothing at this URL"})
        if area == "mcp":
            with worker.off_the_clock():
                mcp_tools = await load_mcp()
            own = backends.mcp if backends else None
            response: Response = await mcp_tools.serve(request, self._world.tools, call_tool, own)
            return response
        if area != "tools":
            return await caller.model_call(request, model_path or "/" + rest.lstrip("/"))
        if request.method == "GET" and not rest:
            if backends and backends.mcp:
                return Response.of(200, backends.mcp.definitions(self._world.tools))
            return Response.of(200, [tool.definition for tool in self._world.tools.values()])
        if request.method != "POST" or not rest:
            return Response.of(405, {"error": "GET lists the tools; POST to /NAME calls one"})
        if (arguments := _arguments(request.body)) is None:
            return Response.of(400, {"error": "the arguments must be one JSON object"})
        key, token = (request.headers.get(name) for name in ("idempotency-key", "fencing-token"))
        answer = await call_tool(rest.lstrip("/"), arguments, key or None, token or None)
        return PAGE if answer is GARBLED else Response.of(answer.status, answer.body)


def _arguments(body: bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(body or b"{}")
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) and is_plain(value) else None
