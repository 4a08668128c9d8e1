"""The handler that passes a program's model calls to the recorder, and tells a listener."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import count
from typing import Any, Protocol
from urllib.parse import urlsplit

from invary_ci.base.problem import NotJudged
from invary_ci.base.text import clip
from invary_ci.base.volatile import Renamer
from invary_ci.calls.cassette import Slot
from invary_ci.calls.recorder import Exchange, Original, Recorder
from invary_ci.proxy.server import Request, Response
from invary_ci.suite.network import ModelRule
from invary_ci.suite.providers import Provider
from invary_ci.wire.fragments import substituted
from invary_ci.wire.reply import Reply
from invary_ci.wire.request import Prompt, request_bytes
from invary_ci.wire.response import read_response
from invary_ci.wire.values import loads

_NEVER_RANDOM = ("model", "tools")


@dataclass(frozen=True, slots=True)
class Recording:
    """Where one sample's model calls go."""

    provider: Provider
    recorder: Recorder
    variant: str
    sample: int
    count: Callable[[Exchange], None]


@dataclass(frozen=True, slots=True)
class ModelCall:
    request: dict[str, Any]  # as the provider gets it
    reply: Reply  # as the program got it, with this run's ids and times
    exchange: Exchange  # as recorded, so the same in every replay


class Listener(Protocol):
    def requested(self, body: dict[str, Any]) -> None:
        """With the request as it goes to the provider, whether or not an answer comes."""

    def replied(self, summary: str) -> None:
        """With what the model said and called, in the values that the program gets."""


# Stands between the recorder and the program. It is given a chat request's body and a way to get
# the whole reply, which it need not use, and returns what the program gets.
ReplyFilter = Callable[[dict[str, Any], Callable[[], Awaitable[Response]]], Awaitable[Response]]


def lists_models(request: Request, path: str) -> bool:
    return request.method == "GET" and path == "/models"


class ModelProxy:
    """For one sample. `program` is the suite's key for the caller, by which problems name it."""

    def __init__(
        self, recording: Recording, renamer: Renamer, program: str, model: ModelRule = "provider"
    ) -> None:
        self._model = model
        self.reply_filter: ReplyFilter | None = None
        self.calls: dict[int, ModelCall] = {}  # by turn
        self._recording, self._renamer, self._program = recording, renamer, program
        self._turns: set[int] = set()

    async def handle(self, request: Request, path: str, listener: Listener | None) -> Response:
        """Raises NotJudged. `path` is what follows the base URL."""
        provider = self._recording.provider
        if lists_models(request, path):
            listed = [{"id": provider.model, "object": "model"}]
            return Response.of(200, {"object": "list", "data": listed})
        body = self._body(request, path)
        if listener:
            listener.requested(body)
        if self.reply_filter:
            return await self.reply_filter(body, lambda: self._answer(body, listener))
        return await self._answer(body, listener)

    async def _answer(self, body: dict[str, Any], listener: Listener | None) -> Response:
        recording, provider = self._recording, self._recording.provider
        try:
            stable = {k: v if k in _NEVER_RANDOM else self._renamed(v) for k, v in body.items()}
        except (TimeoutError, RecursionError):
            remedy = f"Simplify the patterns of `{self._program}.volatile`."
            cause = f"the {self._program}'s request is too complex to match"
            raise NotJudged(cause, remedy) from None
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
        if listener:
            listener.replied(json.loads(said)[0])
        reply = (
            substituted(got.body.decode(errors="replace"), changes).encode() if changes else None
        )
        given = read_response(got.status, reply, provider.preset) if reply else exchange.reply
        self.calls[slot.turn] = ModelCall(body, given, exchange)
        return Response(got.status, reply or got.body, {"content-type": got.content_type})

    def _body(self, request: Request, path: str) -> dict[str, Any]:
        provider, program = self._recording.provider, self._program
        own = urlsplit(provider.url).path
        if request.method != "POST" or not path or not own.endswith(path):
            cause = (
                f"the {program} called {request.method} {clip(path, 60)}, and `{provider.name}` "
                f"answers only at …/{own.rpartition('/')[2]}"
            )
            remedy = f"Make the {program} use that API, or set the provider's `wire`."
            raise NotJudged(cause, remedy)
        given = loads(request.body.decode(errors="replace"))
        if not isinstance(given, dict):
            cause = f"the {program}'s model request is no JSON object"
            raise NotJudged(cause, f"Mend the {program}.")
        if self._model == "own":
            return given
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
        """Calls that a program makes at once can arrive in another order than was recorded."""
        recording = self._recording
        recorded = recording.recorder.turns_with(request, recording.variant, recording.sample)
        turn = next(n for each in (recorded, count()) for n in each if n not in self._turns)
        self._turns.add(turn)
        return turn


def _said(reply: Reply) -> str:
    texts = [choice.text.strip() for choice in reply.choices]
    calls = [f"calls {call.name} {call.arguments or ''}" for call in reply.calls]
    return "; ".join(filter(None, [*texts, *calls])) or "says nothing"
