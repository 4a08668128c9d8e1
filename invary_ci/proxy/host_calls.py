"""A program's calls to a host that the suite lists as `record`."""

import re
from contextlib import aclosing
from typing import Any
from urllib.parse import unquote

from msgspec.structs import replace

from invary_ci.calls.forwarded import Received, stored_headers
from invary_ci.calls.secrets import Secrets
from invary_ci.common.errors import Problem
from invary_ci.project.providers import Provider
from invary_ci.proxy.bodies import bytes_of, document_of, form_in
from invary_ci.proxy.destinations import Address
from invary_ci.proxy.messages import HttpRequest, HttpResponse, end_to_end
from invary_ci.proxy.recording import ProxiedCall, Recording
from invary_ci.wire.reply import Reply

# Without these a host would refuse a call, or act on it twice, so their names are part of it.
_CREDENTIAL = re.compile(r"authorization|.*(?:auth|token|secret|signature|password|key)")
_IDEMPOTENCY = re.compile(r".*idempoten.*|paypal-request-id|repeatability-request-id")
# Whether these are sent depends on the machine or on the connection, and not on the code.
_INCIDENTAL = ("x-amz-security-token", "sec-websocket-key")
OF_THE_MOMENT = (408, 429, 500, 502, 503, 504)


async def answer_host_call(
    request: HttpRequest, address: Address, recording: Recording
) -> HttpResponse:
    """Raises NotJudged."""
    secrets = recording.secrets
    url = address.origin + request.target
    secrets.learn(request.headers)
    stored_url = unquote(secrets.without_fields(url))
    body = _document(request.body, secrets)
    live: list[Received] = []  # with its secrets, which the program may need for its next call

    async def send() -> Received:
        got = await _send(request, address, url)
        if failed := _problem_with(got, request, address.host):
            return Received(Reply(problem=secrets.redact_in(failed)))
        live.append(got := replace(got, headers=end_to_end(got.headers)))
        secrets.learn(got.headers)
        return replace(
            got,
            content_type=got.content_type or "application/octet-stream",
            body=secrets.without_secrets(got.body),
            headers=stored_headers(got.headers, secrets.in_header),
        )

    provider = recording.recorder.providers[0]
    names = _header_names(request, _CREDENTIAL, _IDEMPOTENCY)
    call = ProxiedCall("host", request.method, stored_url, body, provider, names)
    _, got, replayed = await recording.answer(call, send)
    if live:
        return HttpResponse(got.status, live[0].body, live[0].headers)
    return HttpResponse(got.status, replayed, recording.headers_of(got))


def _document(body: bytes, secrets: Secrets) -> Any:
    def redacted(data: bytes) -> bytes:
        return secrets.without_fields(data.decode("latin-1")).encode("latin-1")

    body = redacted(body)
    form = form_in(body)  # whose fields' names can be seen only as JSON
    return document_of(redacted(bytes_of(form)) if form else body)


def _header_names(request: HttpRequest, *kinds: re.Pattern[str]) -> str:
    names = sorted(end_to_end(request.headers).keys() - _INCIDENTAL)
    return ", ".join(name for name in names if any(kind.fullmatch(name) for kind in kinds))


async def _send(request: HttpRequest, address: Address, url: str) -> Received:
    import httpx

    from invary_ci.calls.transport import Connection, proxy_for

    headers = [(k.encode(), v.encode("latin-1")) for k, v in end_to_end(request.headers).items()]
    try:
        sent = httpx.Request(request.method, url, headers=headers, content=request.body)
    except httpx.InvalidURL:
        cause = f"a URL at {address.host} is not valid"
        return Received(Reply(problem=Problem("unjudgeable", cause, "Mend it.")))
    proxy = None if address.is_loopback else proxy_for(address.origin)
    async with aclosing(Connection(Provider(address.host, url, ""), proxy)) as connection:
        return await connection.send(sent)


def _problem_with(got: Received, request: HttpRequest, host: str) -> Problem | None:
    """Any other error is the host's own answer, as a declined card is."""
    if not got.status:  # it was not sent
        return got.reply.problem
    if cut := got.reply.problem:
        remedy = "Check that it answers, or list it as `pass` in `hosts`."
        return Problem(cut.kind, f"{host} could not be recorded: {cut.cause}", remedy)
    cause = f"{host} answered with HTTP {got.status}, which is not recorded"
    if got.status == 401 and _header_names(request, _CREDENTIAL):
        return Problem("key", cause, "Check the credential, and that `env` passes it on.")
    if got.status in OF_THE_MOMENT:
        remedy = "Run again. To test how the code meets such an error, use a fault suite."
        return Problem("throttled" if got.status == 429 else "outage", cause, remedy)
    return None
