"""A program's calls to a provider: what is sent on, and what comes back."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.calls.cassette import Interaction
from invary_ci.calls.forwarded import Forwarded, Received
from invary_ci.calls.recorder import Exchange
from invary_ci.common.errors import NotJudged, Problem, ProblemKind
from invary_ci.common.text import clip
from invary_ci.project.program import Program
from invary_ci.project.providers import NO_MODEL, Provider
from invary_ci.proxy.admission import refusal, refuse_websocket
from invary_ci.proxy.bodies import abridged, document_in, unzipped
from invary_ci.proxy.destinations import TOKEN_COUNTS, api_path, is_azure
from invary_ci.proxy.messages import HttpRequest, HttpResponse, end_to_end
from invary_ci.proxy.onward import Onward, onward
from invary_ci.proxy.recording import Answered, ProxiedCall, Recording
from invary_ci.proxy.routes import DUMMY_KEY, Called
from invary_ci.wire.comparing import MODEL_KEY
from invary_ci.wire.formats import key_headers
from invary_ci.wire.request import request_bytes
from invary_ci.wire.values import dig, string

_SET_BY_INVARY = ("cookie", "x-stainless-retry-count")  # the retries are Invary's now
_SIGNED_BY_THE_PROGRAM = ("x-amz-date", "x-amz-security-token", "x-amz-content-sha256")
_FEATURE = re.compile(r".*-beta|x-amzn-bedrock-(?:guardrail|trace|performance|service-tier).*")

Choose = Callable[[str], Called]  # by the request's model
# Stands between the recorder and the program. It is given a chat request and a way to get the
# whole reply, which it need not use, and returns what the program gets.
ReplyFilter = Callable[
    [ProxiedCall, Callable[[], Awaitable[HttpResponse]]], Awaitable[HttpResponse]
]


class Outgoing(Struct, frozen=True):
    call: ProxiedCall  # as it is stored
    url: str
    headers: dict[str, str]
    body: bytes


def prepared(
    request: HttpRequest, choose: Choose, tested: Provider, caller: Program
) -> Outgoing | Problem | HttpResponse:
    """Raises NotJudged. What goes on, why the provider would turn it down, or our own answer."""
    is_listing = request.method == "GET" and api_path(request.path) == "/models"
    if tested is NO_MODEL:
        if is_listing:
            return listing_of("")
        cause = f"the {caller.key} called a model, and the suite names no provider"
        raise NotJudged(cause, "Add `providers:` to the suite, and record it with `--mode record`.")
    body = unzipped(request.body, request.headers)
    document = document_in(body, request.headers.get("content-type", ""))
    called = choose(string(dig(document, MODEL_KEY)))
    remedy = "Leave the code that opens it out of the suite, or give it a fake in a test."
    refuse_websocket(request, caller, f"`{called.provider.name}`", remedy)
    is_tested = called.provider is tested
    to = onward(request, called, is_tested and caller.network.model == "provider")
    if refused := refusal(request, called, to, caller.network):
        return refused
    if is_listing and is_tested and to.api:
        return listing_of(tested.model)
    return _outgoing(request, document, len(body), to, is_tested, caller)


def _outgoing(
    request: HttpRequest, document: Any, size: int, to: Onward, is_tested: bool, caller: Program
) -> Outgoing:
    """`document` is the body's value, and `size` its length, uncompressed."""
    provider, wire = to.provider, to.provider.format
    replaces = is_tested and caller.network.model == "provider"
    is_chat = to.is_chat and (
        wire.takes(document) if isinstance(document, dict) else not wire.shares_path
    )
    headers = _for_provider(request.headers, provider)
    body, named, url = document, "", provider.url
    is_json = isinstance(document, dict) and "boundary=" not in headers.get("content-type", "")
    if is_chat and not is_json:
        raise NotJudged(
            f"the {caller.key}'s model request is no JSON object", f"Mend the {caller.key}."
        )
    if to.is_stand_in and to.deployment and isinstance(body, dict):
        body = body | {MODEL_KEY: to.deployment}
    if is_chat:
        body = wire.incoming(request.path.rstrip("/"), body, request.query)
    if is_chat and replaces:
        named = clip(to.deployment or wire.read_request(body).model)
        body = wire.with_params(body, provider.model, provider.params)
    if replaces and is_json and (is_chat or to.api in TOKEN_COUNTS):
        body = body | {MODEL_KEY: provider.model}
    if is_chat and wire.has_model_in_path and body[MODEL_KEY] != provider.model:
        url = wire.url(wire.base_url(url), body[MODEL_KEY])
    elif replaces and to.api.startswith("/models/") and request.method == "GET":
        url = url.replace(to.api, f"/models/{provider.model}")
    elif to.is_chat and not is_chat:  # another model's body, at the path that the formats share
        url = wire.outgoing(url, request_bytes(wire.incoming(request.path.rstrip("/"), {})))[0]
    sent = request.body
    if is_json:
        headers.pop("content-type", None)
        is_rewritten = body is not document
        body = dict(sorted(body.items()))
        if is_rewritten:
            sent = request_bytes(body)
            headers.pop("content-encoding", None)
    handled: tuple[ProblemKind, ...] = ("refused", "filtered")
    if not (is_chat and is_tested) or body.get(MODEL_KEY) != provider.model:
        handled += ("model",)  # only the provider's own model is the suite's mistake
    call = ProxiedCall(
        "chat" if is_chat else "provider",
        request.method,
        url,
        abridged(body, size),
        replace(provider, url=url),
        _features_in(request.headers),
        named,
        is_tested,
        handled,
    )
    return Outgoing(call, url if "?" in url or not to.query else f"{url}?{to.query}", headers, sent)


async def answer_provider_call(
    out: Outgoing,
    request: HttpRequest,
    recording: Recording,
    streams: bool,
    replied: Callable[[Exchange], None],
) -> HttpResponse:
    """Raises NotJudged. If it `streams`, the program gets each event as it arrives."""
    relayed: list[bytes] = []
    call, given_up, recorder = out.call, recording.given_up, recording.recorder
    is_chat = call.target == "chat"

    def relay(events: bytes, content_type: str) -> None:
        if not any(work is each for _, each in given_up):
            relayed.append(events)
            request.send_events(events, content_type)

    async def send() -> Received:
        where = call.provider, call.method, out.url, out.headers
        how = Forwarded(*where, is_chat, call.handled, relay if streams else None)
        client = recorder.client_of(call.provider.name)
        got = await client.send(out.body, recorder.name, forwarded=how)
        if call.is_tested or not (failed := got.reply.problem) or call.is_evidence(got):
            return got
        failed = failed.after(f"the {recording.program.key} also calls `{call.provider.name}`: ")
        if failed.kind == "key" and not got.status:
            failed = replace(failed, remedy="Set it where you record. A replay needs no key.")
        return replace(got, reply=replace(got.reply, problem=failed))

    async def ask(call: ProxiedCall) -> Answered:
        answered = await recording.answer(call, send)
        if is_chat:
            replied(answered[0])
        return answered

    def response(got: Interaction, body: bytes) -> HttpResponse:
        return HttpResponse(got.status, body, recording.headers_of(got))

    if recording.is_replay:  # there is nothing to wait for
        if streams:
            call = replace(call, pass_on=lambda *reply: request.send_early(response(*reply)))
        return response(*(await ask(call))[1:])
    # An SDK that has timed out asks again. A replay, which is quick, will ask only once.
    if earlier := next((each for each in given_up if each[0] == call), None):
        given_up.remove(earlier)
    work = earlier[1] if earlier else asyncio.ensure_future(ask(call))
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
    return response(got, rest)


def listing_of(model: str) -> HttpResponse:
    """In the shapes of OpenAI and of Anthropic at once."""
    listed = [{"id": model, "object": "model", "type": "model", "display_name": model}]
    return HttpResponse.of(200, {"object": "list", "data": listed, "has_more": False})


def _for_provider(headers: Mapping[str, str], provider: Provider) -> dict[str, str]:
    """Only Azure and Google, if they have no key, get the program's own: often a fresh token."""
    has_own_key = (
        is_azure(provider) or provider.format.takes_tokens
    ) and not provider.key_variables
    dropped = {*_SET_BY_INVARY, *_SIGNED_BY_THE_PROGRAM, *(() if has_own_key else key_headers())}
    return {
        name: value
        for name, value in end_to_end(headers).items()
        if name not in dropped and DUMMY_KEY not in value and value.isascii()
    }


def _features_in(headers: Mapping[str, str]) -> str:
    """A change in these is a change of the request. The rest hold versions and trace ids."""
    return "; ".join(
        f"{name}: {headers[name]}" for name in sorted(headers) if _FEATURE.fullmatch(name)
    )
