"""The recording proxy between an agent and the suite's provider."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any
from urllib.parse import urlsplit

from invary_ci.base.problem import NotJudged
from invary_ci.base.text import clip
from invary_ci.base.volatile import Renamer
from invary_ci.calls.cassette import Slot
from invary_ci.calls.recorder import Exchange, Original, Recorder
from invary_ci.checks.episodes.history import Event, History
from invary_ci.proxy.server import Request, Response
from invary_ci.suite.agents.episodes import NO_MODEL
from invary_ci.suite.agents.scenario import Scenario
from invary_ci.suite.providers import Provider
from invary_ci.wire.fragments import substituted
from invary_ci.wire.reply import Reply
from invary_ci.wire.request import Prompt, request_bytes
from invary_ci.wire.values import loads

_NEVER_RANDOM = ("model", "tools")


@dataclass(frozen=True, slots=True)
class Recording:
    """Where an episode's model calls go."""

    provider: Provider
    recorder: Recorder
    variant: str
    sample: int
    count: Callable[[Exchange], None]


class ModelProxy:
    def __init__(self, recording: Recording, scenario: Scenario, history: History) -> None:
        self._recording, self._history = recording, history
        self._renamer = Renamer(scenario.fixed_text, history.local, scenario.agent.volatile)
        self._turns: set[int] = set()

    async def handle(self, request: Request, path: str, worker: int) -> Response:
        """Raises NotJudged. `path` is what follows the base URL."""
        recording, provider = self._recording, self._recording.provider
        if request.method == "GET" and path == "/models":
            listed = [{"id": provider.model, "object": "model"}]
            return Response.of(200, {"object": "list", "data": listed})
        body = self._body(request, path)
        self._history.model_requests.append(json.dumps(body, ensure_ascii=False))
        try:
            stable = {k: v if k in _NEVER_RANDOM else self._renamed(v) for k, v in body.items()}
        except (TimeoutError, RecursionError):
            remedy = "Simplify the patterns of `agent.volatile`."
            raise NotJudged("the agent's request is too complex to match", remedy) from None
        original = Original(request_bytes(body), self._renamer.values)
        stored = request_bytes(stable)
        slot = Slot(recording.variant, recording.sample, self._turn(stored))
        exchange = await recording.recorder.ask(stored, slot, original=original)
        recording.count(exchange)
        if (got := exchange.interaction) is None:
            problem = exchange.reply.problem
            assert problem is not None
            raise NotJudged(problem.cause, problem.remedy, problem.kind)
        now = self._renamer.values
        changes = {old: now[name] for name, old in got.renamed.items() if now.get(name, old) != old}
        said = substituted(json.dumps([_said(exchange.reply)]), changes)
        self._history.events.append(Event("model", worker, text=json.loads(said)[0]))
        reply = (
            substituted(got.body.decode(errors="replace"), changes).encode() if changes else None
        )
        return Response(got.status, reply or got.body, {"content-type": got.content_type})

    def _body(self, request: Request, path: str) -> dict[str, Any]:
        provider = self._recording.provider
        if provider is NO_MODEL:
            remedy = "Add `providers:` to the suite, and record it with `--mode record`."
            raise NotJudged("the agent called a model, and the suite names no provider", remedy)
        own = urlsplit(provider.url).path
        if request.method != "POST" or not path or not own.endswith(path):
            cause = (
                f"the agent called {request.method} {clip(path, 60)}, and `{provider.name}` "
                f"answers only at …/{own.rpartition('/')[2]}"
            )
            raise NotJudged(cause, "Make the agent use that API, or set the provider's `wire`.")
        given = loads(request.body.decode(errors="replace"))
        if not isinstance(given, dict):
            raise NotJudged("the agent's model request is no JSON object", "Mend the agent.")
        # An empty request has the provider's params under the names that its wire gives them.
        params = {k: v for k, v in json.loads(provider.request(Prompt([]), {})).items() if v != []}
        merged = {**params, **given, "model": provider.model}
        removed = {key for key, value in provider.params.items() if value is None}
        return {key: merged[key] for key in sorted(merged.keys() - removed)}

    def _renamed(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._renamed(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._renamed(item) for item in value]
        if isinstance(value, str):
            return self._renamer.rename(value)
        if isinstance(value, int | float) and value >= 10**9:
            name = self._renamer.rename(str(value))
            return value if name == str(value) else name
        return value

    def _turn(self, request: bytes) -> int:
        """Calls that an agent makes at once can arrive in another order than was recorded."""
        recording = self._recording
        recorded = recording.recorder.turns_with(request, recording.variant, recording.sample)
        turn = next(n for each in (recorded, count()) for n in each if n not in self._turns)
        self._turns.add(turn)
        return turn


def _said(reply: Reply) -> str:
    texts = [choice.text.strip() for choice in reply.choices]
    calls = [f"calls {call.name} {call.arguments or ''}" for call in reply.calls]
    return "; ".join(filter(None, [*texts, *calls])) or "says nothing"
