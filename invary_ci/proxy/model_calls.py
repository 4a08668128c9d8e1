"""A program's calls to a provider: what leads them to us, and how they go on."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from invary_ci.calls.forwarded import Forwarded
from invary_ci.calls.recorder import Exchange
from invary_ci.common.errors import NotJudged, Problem, ProblemKind
from invary_ci.common.text import clip
from invary_ci.project.program import ModelRule, Program
from invary_ci.project.providers import PRESETS, Provider
from invary_ci.proxy.destinations import OTHER_APIS, TOKEN_COUNTS, api_path, api_url
from invary_ci.proxy.recording import Answered, ProxiedCall, Recording
from invary_ci.proxy.server import HttpRequest, HttpResponse, end_to_end
from invary_ci.wire.comparing import MODEL_KEY
from invary_ci.wire.formats import FORMATS, key_headers
from invary_ci.wire.request import Prompt, request_bytes
from invary_ci.wire.values import loads

if TYPE_CHECKING:
    from invary_ci.calls.client import Received


DUMMY_KEY = "invary-dummy-key"
_OF_THE_ACCOUNT = (401, 402, 408, 429)  # or of the moment, whatever the error's words say
# The last two describe a body that may have been written anew, and retries that are Invary's now.
_SET_BY_INVARY = {*key_headers(), "cookie", "content-encoding", "x-stainless-retry-count"}

# Stands between the recorder and the program. It is given a chat request's body and a way to get
# the whole reply, which it need not use, and returns what the program gets.
ReplyFilter = Callable[
    [dict[str, Any], Callable[[], Awaitable[HttpResponse]]], Awaitable[HttpResponse]
]


def lists_models(request: HttpRequest, path: str) -> bool:
    return request.method == "GET" and path == "/models"


def model_variables(urls: Sequence[tuple[str, Provider]]) -> dict[str, str]:
    """An SDK is led to the first provider that speaks its format, or else to the first of all."""
    addresses = {"OPENAI_AGENTS_DISABLE_TRACING": "1"}  # that SDK would post each sample
    for wire in FORMATS.values():
        for name, path in wire.base_url_variables.items():
            speaking = (url for url, each in urls if name in each.format.base_url_variables)
            addresses[name] = next(speaking, urls[0][0]) + path
    # Code that reads its key by name must find one, also on a machine that has none.
    names = [wire.key_variable for wire in FORMATS.values() if wire.key_variable]
    for _, provider in urls:
        names += PRESETS[provider.preset].key_variables if provider.preset else ()
        names += (*provider.key_variables, *provider.header_variables.values())
    return addresses | dict.fromkeys(names, DUMMY_KEY)


def provider_call(
    request: HttpRequest, path: str, provider: Provider, caller: Program
) -> ProxiedCall:
    """Raises NotJudged. `path` is what follows the base URL."""
    program, rule, features = caller.key, caller.network.model, _features_in(request.headers)
    wire = provider.format
    is_chat = (route := wire.route(path)) is not None and not route.base
    if request.method == "GET" and path.startswith("/models/") and api_path(path) == path:
        path = path if rule == "own" else f"/models/{provider.model}"
        return ProxiedCall("provider", "GET", api_url(provider, path), "", provider, features)
    if request.method != "POST" or not (is_chat or path in OTHER_APIS):
        cause = (
            f"the {program} called {request.method} {clip(path, 60)}, and `{provider.name}` "
            f"answers only at …/{wire.path.rpartition('/')[2]}"
        )
        remedy = f"Make the {program} use that API, or set the provider's `wire`."
        raise NotJudged(cause, remedy)
    body = loads(request.body.decode(errors="replace"))
    if not isinstance(body, dict):
        cause = f"the {program}'s model request is no JSON object"
        raise NotJudged(cause, f"Mend the {program}.")
    body = wire.incoming(path, body)
    is_replaced = rule == "provider" and caller.keeps_named_model
    named = clip(wire.read_request(body).model) if is_replaced else ""
    if rule == "provider" and is_chat:
        body = _with_params(body, provider)
    if rule == "provider" and (is_chat or path in TOKEN_COUNTS):
        body[MODEL_KEY] = provider.model
    body = dict(sorted(body.items()))
    if is_chat:
        return ProxiedCall("chat", "POST", provider.url, body, provider, features, named)
    return ProxiedCall("provider", "POST", api_url(provider, path), body, provider, features)


def _with_params(given: dict[str, Any], provider: Provider) -> dict[str, Any]:
    # An empty request has the provider's params under the names that its wire gives them.
    params = {k: v for k, v in json.loads(provider.request(Prompt([]), {})).items() if v != []}
    removed = {key for key, value in provider.params.items() if value is None}
    return {key: value for key, value in (params | given).items() if key not in removed}


async def answer_provider_call(
    call: ProxiedCall,
    request: HttpRequest,
    recording: Recording,
    rule: ModelRule,
    streams: bool,
    replied: Callable[[Exchange], None],
) -> HttpResponse:
    """Raises NotJudged. If it `streams`, the program gets each event as it arrives."""
    relayed: list[bytes] = []
    statuses: list[int] = []
    given_up, recorder = recording.given_up, recording.recorder
    handled: tuple[ProblemKind, ...] = ("refused", "filtered")
    if call.target != "chat" or call.body.get(MODEL_KEY) != call.provider.model:
        handled += ("model",)  # only the provider's own model is the suite's mistake

    def relay(events: bytes) -> None:
        if not any(work is each for _, each in given_up):
            relayed.append(events)
            request.send_events(events)

    async def send() -> Received:
        url = call.url if "?" in call.url or not request.query else f"{call.url}?{request.query}"
        headers, is_chat = _for_provider(request.headers), call.target == "chat"
        how = Forwarded(call.method, url, headers, is_chat, handled, relay if streams else None)
        is_whole = not (is_chat and call.provider.format.has_model_in_path)
        as_sent = (rule == "own" and is_whole) or call.method == "GET"
        body = request.body if as_sent else request_bytes(call.body)
        got = await recorder.clients[call.provider.name].send(body, recorder.name, forwarded=how)
        statuses.append(got.status)
        return got

    def is_evidence(problem: Problem) -> bool:
        return problem.kind in handled and not any(
            s in _OF_THE_ACCOUNT or s >= 500 for s in statuses
        )

    async def ask() -> Answered:
        answered = await recording.answer(call, send, is_evidence)
        if call.target == "chat":
            replied(answered[0])
        return answered

    # An SDK that has timed out asks again. A replay, which is quick, will ask only once.
    if earlier := next((each for each in given_up if each[0] == call), None):
        given_up.remove(earlier)
    work = earlier[1] if earlier else asyncio.ensure_future(ask())
    hung_up = asyncio.ensure_future(request.hung_up())
    try:
        either: list[asyncio.Future[Any]] = [work, hung_up]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not work.done() and not relayed:
            given_up.append((call, work))
        _, got, body = await work
    finally:
        hung_up.cancel()
        work.cancel()
    # By lines, since redaction may since have changed the length of those that were sent.
    rest = body.split(b"\n", sum(each.count(b"\n") for each in relayed))[-1]
    return HttpResponse(got.status, rest, {"content-type": got.content_type})


def listing_of(model: str) -> HttpResponse:
    """In the shapes of OpenAI and of Anthropic at once."""
    listed = [{"id": model, "object": "model", "type": "model", "display_name": model}]
    return HttpResponse.of(200, {"object": "list", "data": listed, "has_more": False})


def _for_provider(headers: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in end_to_end(headers).items()
        if name not in _SET_BY_INVARY and DUMMY_KEY not in value and value.isascii()
    }


def _features_in(headers: Mapping[str, str]) -> str:
    """A change in these is a change of the request. The rest hold versions and trace ids."""
    return "; ".join(
        f"{name}: {headers[name]}" for name in sorted(headers) if name.endswith("-beta")
    )
