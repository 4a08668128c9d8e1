"""An agent's model calls: through the proxy, and into the episode's history."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from invary_ci.base.problem import NotJudged
from invary_ci.base.volatile import Renamer
from invary_ci.checks.episodes.history import Event, History
from invary_ci.proxy.model_proxy import ModelProxy, Recording, ReplyFilter, lists_models
from invary_ci.proxy.server import Request, Response
from invary_ci.suite.agents.episodes import NO_MODEL
from invary_ci.suite.agents.scenario import Scenario
from invary_ci.wire.reply import ToolCall


class ModelCalls:
    def __init__(
        self,
        recording: Recording,
        scenario: Scenario,
        history: History,
        reply_filter: ReplyFilter | None = None,
    ) -> None:
        renamer = Renamer(scenario.fixed_text, history.local, history.volatile)
        self._proxy = ModelProxy(recording, renamer, "agent")
        self._proxy.reply_filter = reply_filter
        self._has_model = recording.provider is not NO_MODEL
        self._history = history
        self.on_calls: Callable[[int, list[ToolCall]], None] = lambda worker, calls: None

    async def handle(self, request: Request, path: str, worker: int) -> Response:
        """Raises NotJudged."""
        if not self._has_model and not lists_models(request, path):
            remedy = "Add `providers:` to the suite, and record it with `--mode record`."
            raise NotJudged("the agent called a model, and the suite names no provider", remedy)
        known = len(self._proxy.calls)
        response = await self._proxy.handle(request, path, _HistoryListener(self._history, worker))
        for call in list(self._proxy.calls.values())[known:][-1:]:
            self.on_calls(worker, call.reply.calls)
        return response


@dataclass(frozen=True, slots=True)
class _HistoryListener:
    history: History
    worker: int

    def requested(self, body: dict[str, Any]) -> None:
        self.history.model_requests.append(json.dumps(body, ensure_ascii=False))

    def replied(self, summary: str) -> None:
        self.history.events.append(Event("model", self.worker, text=summary))
