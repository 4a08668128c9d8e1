"""What the sandbox adds to an agent's endpoint: the tools, and the model's events."""

import asyncio
import json
from functools import partial
from importlib import import_module
from typing import Any

from invary_ci.agents.checks.episode import AgentCall, Episode, EpisodeEvent
from invary_ci.agents.sandbox.agent_process import AgentProcess
from invary_ci.agents.sandbox.probes import fired
from invary_ci.agents.sandbox.service import is_plain
from invary_ci.agents.sandbox.stages import Stages
from invary_ci.agents.suite.world import World
from invary_ci.calls.recorder import Exchange
from invary_ci.common.errors import NotJudged
from invary_ci.proxy.destinations import api_path
from invary_ci.proxy.endpoint import NOT_FOUND, Hooks
from invary_ci.proxy.messages import HttpRequest, HttpResponse
from invary_ci.targets.service.spec import LINGER_SECONDS
from invary_ci.wire.reply import Reply


async def load_mcp() -> Any:
    """In a thread: the import takes seconds, in which other episodes' agents would time out."""
    try:
        return await asyncio.to_thread(import_module, "invary_ci.agents.sandbox.mcp_tools")
    except ImportError:
        remedy = "Install it: `pip install 'invary-ci[mcp]'`"
        raise NotJudged(
            "the agent uses MCP, and the extra for it is not installed", remedy
        ) from None


class Gateway(Hooks):
    def __init__(
        self, worker: AgentProcess, world: World, stages: Stages, episode: Episode
    ) -> None:
        self._worker, self._world, self._stages, self._episode = worker, world, stages, episode
        self._turns: dict[int, int] = {}  # of its model events, by their identity

    def requested(self, body: dict[str, Any]) -> None:
        self._episode.model_requests.append(json.dumps(body, ensure_ascii=False))

    def replied(self, exchange: Exchange) -> None:
        """Replies with nothing between them stand in their recorded order."""
        events, reply = self._episode.events, exchange.reply
        given = tuple(call.arguments or "" for call in reply.calls if call.name)
        event = EpisodeEvent(
            "model", self._worker.number, text=_said(reply), tools=reply.tools, arguments=given
        )
        at = len(events)
        while at and self._turns.get(id(events[at - 1]), -1) > exchange.turn:
            at -= 1
        events.insert(at, event)
        self._turns[id(event)] = exchange.turn
        self._worker.order.expect(reply.calls)

    def answered(self) -> None:
        self._worker.thaw()

    def stopped(self) -> None:
        self._worker.stop("call_limit" if self._worker.endpoint.is_over_limit else "exit")

    async def route(self, request: HttpRequest) -> HttpResponse | None:
        worker, calls = self._worker, self._worker.endpoint.calls
        response = await self._route(request)
        is_call = response is None or worker.endpoint.calls != calls
        if is_call and worker.run.ending == "exit" and request.has_left():
            self._episode.timing.given_up += 1
        return response

    async def _route(self, request: HttpRequest) -> HttpResponse | None:
        worker, endpoint, backends = self._worker, self._worker.endpoint, self._stages.backends
        await worker.started.wait()
        worker.catch_up()
        if request.origin:
            return None
        call_tool = partial(self._stages.call, worker, request.hung_up)
        if not endpoint.is_own_path(request.path):
            if backends and self._world.backend:
                return await backends.serve(request, endpoint.server.origin, call_tool)
            return NOT_FOUND
        path = request.path[1:].partition("/")[2].rstrip("/")
        area, _, rest = path.partition("/")
        if not f"{endpoint.server.origin}{request.path}/".startswith(f"{endpoint.url}/"):
            return None  # the URL of another SDK, which has no tools
        if area == "mcp":
            with endpoint.off_the_clock():
                mcp_tools = await load_mcp()
            own = backends.mcp if backends else None
            response: HttpResponse = await mcp_tools.serve(
                request, self._world.tools, call_tool, own
            )
            return response
        if area == "answered":
            await self._linger(json.loads(request.body)["linger"])
            return HttpResponse.of(200, {})
        if area != "tools":
            return None if area == "v1" or api_path(f"/{path}") else NOT_FOUND
        if request.method == "GET" and not rest:
            if backends and backends.mcp:
                return HttpResponse.of(200, backends.mcp.definitions(self._world.tools))
            return HttpResponse.of(200, [tool.definition for tool in self._world.tools.values()])
        if request.method != "POST" or not rest:
            return HttpResponse.of(405, {"error": "GET lists the tools; POST to /NAME calls one"})
        if (arguments := _arguments(request.body)) is None:
            return HttpResponse.of(400, {"error": "the arguments must be one JSON object"})
        key, token = (request.headers.get(name) for name in ("idempotency-key", "fencing-token"))
        call = AgentCall(0, 0, rest.lstrip("/"), arguments, key or None, token or None)
        answer = await call_tool(call, None)
        if isinstance(answer.original, HttpResponse) and not answer.handling:  # a fault's own
            return answer.original
        return HttpResponse.of(answer.status, answer.body)

    async def _linger(self, stated: float | None) -> None:
        """A service has answered. Only silence tells that it is done, and two runs must show it."""
        worker, episode, habits = self._worker, self._episode, self._worker.habits

        def progress() -> int:
            return len(episode.writes) + len(episode.model_requests)

        at_answer = progress()
        point = at_answer, fired(episode)
        is_sure = habits.rests.total() >= 2 and not habits.works_after_answer
        usual = 0 if is_sure and point in habits.rests else LINGER_SECONDS
        await worker.linger(usual if stated is None else stated, progress)
        if progress() > at_answer:
            habits.works_after_answer = True
        elif not worker.process.exited.is_set():
            habits.rests[point] += 1
        episode.timing.may_be_unfinished |= stated != 0 and (
            habits.works_after_answer or not is_sure
        )


def _arguments(body: bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(body or b"{}")
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) and is_plain(value) else None


def _said(reply: Reply) -> str:
    if reply.problem:
        return f"answers with an error: {reply.problem.cause}"
    texts = [choice.text.strip() for choice in reply.choices]
    calls = [f"calls {call.name} {call.arguments or ''}" for call in reply.calls]
    return "; ".join(filter(None, [*texts, *calls])) or "says nothing"
