"""An agent's calls to the model and to other hosts: through the proxy, and into its history."""

import json
from collections.abc import Callable
from typing import Any

from invary_ci.agents.checks.episode import Episode, EpisodeEvent
from invary_ci.agents.sandbox.worker import Worker
from invary_ci.agents.suite.episodes import NO_MODEL
from invary_ci.agents.suite.scenario import Scenario
from invary_ci.base.problem import NotJudged, Problem
from invary_ci.proxy.destinations import Address
from invary_ci.proxy.environment import model_variables
from invary_ci.proxy.forward_proxy import ForwardProxy
from invary_ci.proxy.model_proxy import ModelCall, Recording, ReplyFilter, lists_models
from invary_ci.proxy.server import Request, Response
from invary_ci.proxy.traffic import Traffic
from invary_ci.wire.reply import Reply, ToolCall

_RECEIPT = r"\bR-\d{4,}\b"  # the ledger numbers them as writes arrive


class ModelCalls:
    def __init__(
        self,
        recording: Recording,
        scenario: Scenario,
        episode: Episode,
        reply_filter: ReplyFilter | None = None,
    ) -> None:
        agent, recorder = scenario.agent, recording.recorder
        self._provider, self._agent, self.episode = recording.provider, agent, episode
        network = agent.network
        self.traffic = Traffic(
            recording, network, scenario.fixed_text, episode.local, "agent", agent.passed
        )
        self.traffic.names.patterns = lambda: (*episode.volatile, _RECEIPT)
        self.traffic.model.reply_filter = reply_filter
        self.has_model = recording.provider is not NO_MODEL
        self.on_calls: Callable[[int, list[ToolCall]], None] = lambda worker, calls: None
        self._is_closed = recorder.mode == "replay"
        self._callers: dict[int, Caller] = {}

    def caller(self, worker: Worker) -> "Caller":
        if worker.number not in self._callers:
            network = self._agent.network
            proxy = ForwardProxy(worker.server, self._provider, network, self._is_closed, "agent")
            self._callers[worker.number] = Caller(self, worker, proxy)
        return self._callers[worker.number]

    def variables(self, worker: Worker, inherited: dict[str, str]) -> dict[str, str]:
        """With no model and no `hosts` nothing is recorded, so its other calls are left alone."""
        found = model_variables(worker.url, self._provider)
        if self.has_model or self._agent.network.hosts:
            found |= self.caller(worker).proxy.variables(inherited)
        return {name: value for name, value in found.items() if name not in self._agent.values}


class Caller:
    """One worker, as the proxy sees it."""

    def __init__(self, calls: ModelCalls, worker: Worker, proxy: ForwardProxy) -> None:
        self._calls, self._worker, self.proxy = calls, worker, proxy
        self._episode, self._traffic = calls.episode, calls.traffic
        self._turns: dict[int, int] = {}  # of its model events, by their identity

    async def model_call(self, request: Request, path: str) -> Response:
        """Raises NotJudged."""
        if not self._worker.admits_call():
            return Response(0)
        if not self._calls.has_model and not lists_models(request, path):
            remedy = "Add `providers:` to the suite, and record it with `--mode record`."
            raise NotJudged("the agent called a model, and the suite names no provider", remedy)
        with self._worker.off_the_clock():
            response = await self._traffic.model.handle(request, path, self)
        self._episode.given_error = self._traffic.provider_error
        return response

    async def host_call(self, request: Request, address: Address) -> Response:
        if not self._calls.has_model:
            cause = f"calls to {address.host} are to be recorded, and the suite names no provider"
            raise NotJudged(cause, "List the host as `pass`, or make it a tool of the world.")
        if not self._worker.admits_call():
            return Response(0)
        with self._worker.off_the_clock():
            return await self._traffic.hosts.handle(request, address)

    def was_given(self, problem: Problem) -> None:
        self._traffic.was_given(problem)
        self._episode.given_error = self._traffic.provider_error

    def was_carried(self, host: str) -> None:
        self._traffic.was_carried(host)

    def tried_loopback(self, address: Address, is_answered: bool) -> None:
        self._traffic.tried_loopback(address, is_answered)

    def requested(self, body: dict[str, Any]) -> None:
        self._episode.model_requests.append(json.dumps(body, ensure_ascii=False))

    def replied(self, call: ModelCall) -> None:
        """Replies with nothing between them stand in their recorded order."""
        events, number = self._episode.events, self._worker.number
        event = EpisodeEvent("model", number, text=_said(call.reply), tools=call.reply.tools)
        at = len(events)
        while at and self._turns.get(id(events[at - 1]), -1) > call.turn:
            at -= 1
        events.insert(at, event)
        self._turns[id(event)] = call.turn
        self._calls.on_calls(number, call.reply.calls)


def _said(reply: Reply) -> str:
    if reply.problem:
        return f"answers with an error: {reply.problem.cause}"
    texts = [choice.text.strip() for choice in reply.choices]
    calls = [f"calls {call.name} {call.arguments or ''}" for call in reply.calls]
    return "; ".join(filter(None, [*texts, *calls])) or "says nothing"
