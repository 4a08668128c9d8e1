"""A program's calls to a host that the suite lists as `record`."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING
from urllib.parse import unquote

from invary_ci.base.problem import Problem
from invary_ci.proxy.destinations import Address
from invary_ci.proxy.headers import end_to_end
from invary_ci.proxy.recorded_calls import Call, RecordedCalls, document_of
from invary_ci.proxy.server import Request, Response
from invary_ci.suite.providers import Provider
from invary_ci.wire.reply import Reply

if TYPE_CHECKING:
    from invary_ci.calls.client import Received

_STORED_HEADERS = ("location", "link", "etag", "content-range")


class HostCalls:
    def __init__(self, calls: RecordedCalls) -> None:
        self._calls = calls
        self.secrets = calls.secrets

    async def handle(self, request: Request, address: Address) -> Response:
        """Raises NotJudged."""
        url = address.origin + request.path + (f"?{request.query}" if request.query else "")
        self.secrets.learn(request.headers)
        stored_url = unquote(self.secrets.without_fields(url))
        body = document_of(self._without_secrets(request.body))
        live: list[Response] = []  # with its secrets, which the program may need for its next call

        async def send() -> Received:
            received, response = await self._send(request, address, url)
            live.append(response)
            return received

        answer = await self._calls.answer(Call("host", request.method, stored_url, body), send)
        got = answer.interaction
        headers = {"content-type": got.content_type, **got.reply_headers}
        return live[0] if live else Response(got.status, answer.body, headers)

    async def _send(
        self, request: Request, address: Address, url: str
    ) -> tuple[Received, Response]:
        import httpx

        from invary_ci.calls.client import Received
        from invary_ci.calls.transport import WholeReplyTransport, proxy_for

        started, proxy = (
            time.monotonic(),
            None if address.is_loopback else proxy_for(address.origin),
        )
        async with WholeReplyTransport(Provider(address.host, url, ""), proxy) as transport:
            try:
                sent = httpx.Request(
                    request.method, url, headers=_encoded(request.headers), content=request.body
                )
            except httpx.InvalidURL:
                invalid = Problem(
                    "unjudgeable", f"a URL at {address.host} is not valid", "Mend it."
                )
                return Received(Reply(problem=invalid)), Response(0)
            reply = await transport.handle_async_request(sent)
        if cut := reply.extensions["problem"]:
            cause = self.secrets.redact(f"{address.host} could not be recorded: {cut.cause}")
            remedy = "Check that it answers, or list it as `pass` in `hosts`."
            return Received(Reply(problem=Problem(cut.kind, cause, remedy))), Response(0)
        headers = end_to_end(
            {k.decode().lower(): v.decode("latin-1") for k, v in reply.headers.raw}
        )
        self.secrets.learn(headers)
        kept = {name: headers[name] for name in _STORED_HEADERS if name in headers}
        received = Received(
            Reply(),
            reply.status_code,
            headers.get("content-type", "application/octet-stream"),
            self._without_secrets(reply.content),
            round((time.monotonic() - started) * 1000),
            headers={name: self.secrets.without_fields(value) for name, value in kept.items()},
        )
        return received, Response(reply.status_code, reply.content, headers)

    def _without_secrets(self, body: bytes) -> bytes:
        return self.secrets.without_fields(body.decode("latin-1")).encode("latin-1")


def _encoded(headers: dict[str, str]) -> list[tuple[bytes, bytes]]:
    return [(k.encode(), v.encode("latin-1")) for k, v in end_to_end(headers).items()]
