"""A program's calls to a host that the suite lists as `record`."""

import re
import time
from typing import Any
from urllib.parse import unquote

from invary_ci.calls.forwarded import Received, stored_headers
from invary_ci.common.errors import NotJudged
from invary_ci.project.providers import Provider
from invary_ci.proxy.bodies import bytes_of, document_of, form_in
from invary_ci.proxy.destinations import Address
from invary_ci.proxy.program_secrets import ProgramSecrets
from invary_ci.proxy.recording import ProxiedCall, Recording
from invary_ci.proxy.server import HttpRequest, HttpResponse, end_to_end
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
    live: list[HttpResponse] = []  # with its secrets, which the program may need for its next call

    async def send() -> Received:
        started = time.monotonic()
        try:
            live.append(response := await _send(request, address, url))
        except NotJudged as error:
            return Received(Reply(problem=secrets.redact_in(error.problem)))
        secrets.learn(response.headers)
        return Received(
            Reply(),
            response.status,
            response.headers.get("content-type", "application/octet-stream"),
            secrets.without_secrets(response.body),
            round((time.monotonic() - started) * 1000),
            headers=stored_headers(response.headers, secrets.in_header),
        )

    provider = recording.recorder.providers[0]
    names = _header_names(request, _CREDENTIAL, _IDEMPOTENCY)
    call = ProxiedCall("host", request.method, stored_url, body, provider, names)
    _, got, replayed = await recording.answer(call, send)
    return live[0] if live else HttpResponse(got.status, replayed, recording.headers_of(got))


def _document(body: bytes, secrets: ProgramSecrets) -> Any:
    def redacted(data: bytes) -> bytes:
        return secrets.without_fields(data.decode("latin-1")).encode("latin-1")

    body = redacted(body)
    form = form_in(body)  # whose fields' names can be seen only as JSON
    return document_of(redacted(bytes_of(form)) if form else body)


def _header_names(request: HttpRequest, *kinds: re.Pattern[str]) -> str:
    names = sorted(end_to_end(request.headers).keys() - _INCIDENTAL)
    return ", ".join(name for name in names if any(kind.fullmatch(name) for kind in kinds))


async def _send(request: HttpRequest, address: Address, url: str) -> HttpResponse:
    """Raises NotJudged. Any other error is the host's own answer, as a declined card is."""
    import httpx

    from invary_ci.calls.transport import WholeReplyTransport, proxy_for

    proxy = None if address.is_loopback else proxy_for(address.origin)
    async with WholeReplyTransport(Provider(address.host, url, ""), proxy) as transport:
        try:
            sent = httpx.Request(
                request.method, url, headers=_encoded(request.headers), content=request.body
            )
        except httpx.InvalidURL:
            raise NotJudged(f"a URL at {address.host} is not valid", "Mend it.") from None
        reply = await transport.handle_async_request(sent)
    if cut := reply.extensions["problem"]:
        remedy = "Check that it answers, or list it as `pass` in `hosts`."
        raise NotJudged(f"{address.host} could not be recorded: {cut.cause}", remedy, cut.kind)
    status = reply.status_code
    cause = f"{address.host} answered with HTTP {status}, which is not recorded"
    if status == 401 and _header_names(request, _CREDENTIAL):
        raise NotJudged(cause, "Check the credential, and that `env` passes it on.", "key")
    if status in OF_THE_MOMENT:
        remedy = "Run again. To test how the code meets such an error, use a fault suite."
        raise NotJudged(cause, remedy, "throttled" if status == 429 else "outage")
    headers = {k.decode().lower(): v.decode("latin-1") for k, v in reply.headers.raw}
    return HttpResponse(status, reply.content, end_to_end(headers))


def _encoded(headers: dict[str, str]) -> list[tuple[bytes, bytes]]:
    return [(k.encode(), v.encode("latin-1")) for k, v in end_to_end(headers).items()]
