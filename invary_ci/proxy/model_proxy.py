"""The handler that passes a program's model calls to the recorder, and tells a listener."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct

from invary_ci.base.problem import NotJudged, Problem, ProblemKind
from invary_ci.base.text import clip
from invary_ci.calls.recorder import Exchange, Recorder
from invary_ci.proxy.destinations import OTHER_APIS, TOKEN_COUNTS, api_path, api_url
from invary_ci.proxy.headers import features_in, for_provider
from invary_ci.proxy.recorded_calls import Answer, Call, RecordedCalls
from invary_ci.proxy.server import Request, Response
from invary_ci.suite.program import ModelRule
from invary_ci.suite.providers import Provider
from invary_ci.wire.formats import FORMATS
from invary_ci.wire.reply import Reply
from invary_ci.wire.request import Prompt, request_bytes
from invary_ci.wire.response import read_response
from invary_ci.wire.values import loads, string

if TYPE_CHECKING:
    from invary_ci.calls.client import Received


class Recording(Struct, frozen=True):
    """Where one sample's model calls go."""

    provider: Provider
    recorder: Recorder
    variant: str
    sample: int
    count: Callable[[Exchange], None]


class ModelCall(Struct, frozen=True):
    request: dict[str, Any]  # as the provider gets it
    reply: Reply  # as the program got it, with this run's ids and times
    exchange: Exchange  # as recorded, so the same in every replay
    turn: int = 0
    named_model: str = ""  # by an application, where the request has the provider's model instead


class Listener(Protocol):
    def requested(self, body: dict[str, Any]) -> None:
        """With the request as it goes to the provider, whether or not an answer comes."""

    def replied(self, call: ModelCall) -> None:
        """With a reply, or with an error that the program may handle."""


# Stands between the recorder and the program. It is given a chat request's body and a way to get
# the whole reply, which it need not use, and returns what the program gets.
ReplyFilter = Callable[[dict[str, Any], Callable[[], Awaitable[Response]]], Awaitable[Response]]


def lists_models(request: Request, path: str) -> bool:
    return request.method == "GET" and path == "/models"


class ModelProxy:
    """For one sample. `program` is the suite's key for the caller, by which problems name it."""

    def __init__(
        self, recording: Recording, calls: RecordedCalls, program: str, model: ModelRule
    ) -> None:
        self._recorder, self._provider = recording.recorder, recording.provider
        self._recorded, self._program, self._model = calls, program, model
        self._given_up: list[tuple[Call, asyncio.Future[Answer]]] = []
        self.reply_filter: ReplyFilter | None = None
        self.calls: list[ModelCall] = []
        self.errors: dict[int, Problem] = {}  # that the program was given, by turn

    async def handle(self, request: Request, path: str, listener: Listener | None) -> Response:
        """Raises NotJudged. `path` is what follows the base URL."""
        if lists_models(request, path):
            return _listing(self._provider.model)
        call = self._call(request, path)
        if call.target != "chat":
            return await self._respond(call, request, None)
        if listener:
            listener.requested(call.body)
        if self.reply_filter:
            return await self.reply_filter(
                call.body, lambda: self._respond(call, request, listener)
            )
        return await self._respond(call, request, listener)

    def _call(self, request: Request, path: str) -> Call:
        provider, program, features = self._provider, self._program, features_in(request.headers)
        chat_path = FORMATS[provider.wire].path
        if request.method == "GET" and path.startswith("/models/") and api_path(path) == path:
            path = path if self._model == "own" else f"/models/{provider.model}"
            return Call("provider", "GET", api_url(provider, path), "", features)
        if request.method != "POST" or path not in (chat_path, *OTHER_APIS):
            cause = (
                f"the {program} called {request.method} {clip(path, 60)}, and `{provider.name}` "
                f"answers only at …/{chat_path.rpartition('/')[2]}"
            )
            remedy = f"Make the {program} use that API, or set the provider's `wire`."
            raise NotJudged(cause, remedy)
        body = loads(request.body.decode(errors="replace"))
        if not isinstance(body, dict):
            cause = f"the {program}'s model request is no JSON object"
            raise NotJudged(cause, f"Mend the {program}.")
        is_replaced = self._model == "provider" and program == "app"
        named = clip(string(body.get("model"))) if is_replaced else ""
        if self._model == "provider" and path == chat_path:
            body = self._with_params(body)
        if self._model == "provider" and path in (chat_path, *TOKEN_COUNTS):
            body["model"] = provider.model
        body = dict(sorted(body.items()))
        if path == chat_path:
            return Call("chat", "POST", provider.url, body, features, named)
        return Call("provider", "POST", api_url(provider, path), body, features)

    def _with_params(self, given: dict[str, Any]) -> dict[str, Any]:
        provider = self._provider
        # An empty request has the provider's params under the names that its wire gives them.
        params = {k: v for k, v in json.loads(provider.request(Prompt([]), {})).items() if v != []}
        removed = {key for key, value in provider.params.items() if value is None}
        return {key: value for key, value in (params | given).items() if key not in removed}

    async def _respond(self, call: Call, request: Request, listener: Listener | None) -> Response:
        relayed: list[bytes] = []

        def relay(events: bytes) -> None:
            if not any(work is each for _, each in self._given_up):
                relayed.append(events)
                request.send_events(events)

        # An SDK that has timed out asks again. A replay, which is quick, will ask only once.
        if earlier := next((each for each in self._given_up if each[0] == call), None):
            self._given_up.remove(earlier)
            work = earlier[1]
        else:
            streams = call.target == "chat" and not self.reply_filter
            work = asyncio.ensure_future(
                self._ask(call, request, relay if streams else None, listener)
            )
        hung_up = asyncio.ensure_future(request.hung_up())
        try:
            either: list[asyncio.Future[Any]] = [work, hung_up]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not work.done() and not relayed:
                self._given_up.append((call, work))
            answer = await work
        finally:
            hung_up.cancel()
            work.cancel()
        # By lines, since redaction may since have changed the length of those that were sent.
        rest = answer.body.split(b"\n", sum(each.count(b"\n") for each in relayed))[-1]
        got = answer.interaction
        return Response(got.status, rest, {"content-type": got.content_type})

    async def _ask(
        self,
        call: Call,
        request: Request,
        relay: Callable[[bytes], None] | None,
        listener: Listener | None,
    ) -> Answer:
        handled: tuple[ProblemKind, ...] = ("refused", "filtered")
        if call.target != "chat" or call.body.get("model") != self._provider.model:
            handled += ("model",)  # only the provider's own model is the suite's mistake

        async def send() -> Received:
            from invary_ci.calls.forwarded import Forwarded

            assert self._recorder.client is not None
            url = (
                call.url if "?" in call.url or not request.query else f"{call.url}?{request.query}"
            )
            headers = for_provider(request.headers)
            how = Forwarded(call.method, url, headers, call.target == "chat", handled, relay)
            is_own = self._model == "own" or call.method == "GET"
            body = request.body if is_own else request_bytes(call.body)
            return await self._recorder.client.send(body, self._recorder.name, forwarded=how)

        answer = await self._recorded.answer(call, send, lambda problem: problem.kind in handled)
        got, reply = answer.interaction, answer.exchange.reply
        if reply.problem:
            self.errors[got.slot.turn] = reply.problem
        if call.target == "chat":
            if answer.body != got.body:
                given = self._recorded.secrets.redact_body(answer.body)
                reply = read_response(got.status, given, self._provider.preset)
            self.calls.append(
                ModelCall(call.body, reply, answer.exchange, got.slot.turn, call.named_model)
            )
            if listener:
                listener.replied(self.calls[-1])
        return answer


def _listing(model: str) -> Response:
    """In the shapes of OpenAI and of Anthropic at once."""
    listed = [{"id": model, "object": "model", "type": "model", "display_name": model}]
    return Response.of(200, {"object": "list", "data": listed, "has_more": False})
