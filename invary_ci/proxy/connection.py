"""HTTP on one connection to a server of ours, which Tornado reads and writes."""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable, Coroutine
from http.client import responses
from typing import Any, Protocol

from tornado import httputil
from tornado.http1connection import (
    HTTP1Connection,
    HTTP1ConnectionParameters,
    HTTP1ServerConnection,
)
from tornado.iostream import IOStream, StreamClosedError

from invary_ci.common.files import MEGABYTE
from invary_ci.proxy.bodies import MOST_REQUEST_BYTES
from invary_ci.proxy.messages import HttpRequest, HttpResponse
from invary_ci.wire import aws_events

# Tornado would answer a larger one with a bare 400, for which the caller would be blamed.
_PARAMETERS = HTTP1ConnectionParameters(max_body_size=2**62)

# What a caller does wrong is told in the sample's result, and not on our stderr.
logging.getLogger("tornado.general").addHandler(logging.NullHandler())


class Serving(Protocol):
    origin: str
    in_flight: int
    handle: Callable[[HttpRequest], Awaitable[HttpResponse]]
    answered: Callable[[], None]

    def start(self, work: Coroutine[None, None, None]) -> None: ...


class Caller(httputil.HTTPServerConnectionDelegate):
    def __init__(self, server: Serving, tunnel_to: str = "", port: int = 0) -> None:
        """`port` is its own."""
        self.server, self.tunnel_to, self.port = server, tunnel_to, port
        self._left = asyncio.Event()
        self.is_taken_over = False

    async def serve(self, stream: IOStream | socket.socket) -> None:
        """Until it leaves, or a response takes the connection over."""
        stream = stream if isinstance(stream, IOStream) else IOStream(stream)
        connection = HTTP1ServerConnection(stream, _PARAMETERS)
        connection.start_serving(self)
        try:
            await self._left.wait()
        finally:
            if not self.is_taken_over:
                await connection.close()

    def start_request(self, server_conn: object, request_conn: Any) -> "_Message":
        return _Message(self, request_conn)

    def on_close(self, server_conn: object) -> None:
        self._left.set()


class _Message(httputil.HTTPMessageDelegate):
    def __init__(self, caller: Caller, connection: HTTP1Connection) -> None:
        self.caller, self.connection = caller, connection
        self._body = bytearray()
        self._has_begun = False
        self._written: Awaitable[None] | None = None  # the response

    def headers_received(self, start_line: Any, headers: httputil.HTTPHeaders) -> None:
        self._method, self._target = start_line.method, start_line.path
        self._headers = {name.lower(): value for name, value in headers.items()}

    def data_received(self, chunk: bytes) -> None:
        if len(self._body) <= MOST_REQUEST_BYTES:  # the handler refuses it by its length
            self._body += chunk

    def finish(self) -> None:
        server, tunnel_to, hung_up = self.caller.server, self.caller.tunnel_to, asyncio.Event()
        self.connection.set_close_callback(hung_up.set)
        if self.connection.stream.closed():
            hung_up.set()

        origin, (path, _, query) = tunnel_to, self._target.partition("?")
        if self._method == "CONNECT":
            origin, path = path, ""
        elif path.startswith(("http://", "https://")):
            scheme, _, host, *rest = path.split("/", 3)
            origin, path = f"{scheme}//{host}", "/" + "".join(rest)
        origin = "" if origin == server.origin else origin
        sent = self._method, path, self._headers, bytes(self._body), hung_up.wait, query
        caller = origin, bool(tunnel_to), self.caller.port
        request = HttpRequest(*sent, *caller, self._send_events, self._send, self._has_left)
        server.start(self._answer(request))

    async def _answer(self, request: HttpRequest) -> None:
        server, stream, is_whole = self.caller.server, self.connection.stream, False
        try:
            server.in_flight += 1
            try:
                response = await server.handle(request)
                is_whole = await self._respond(response)
            finally:
                server.in_flight -= 1
                server.answered()
            if response.take_over and not stream.closed():
                self.caller.is_taken_over = True
                await response.take_over(self.connection.detach())
        except StreamClosedError:
            pass
        finally:
            if not is_whole:
                stream.close()

    def _has_left(self) -> bool:
        stream = self.connection.stream
        try:  # beneath any TLS
            return stream.closed() or not socket.socket.recv(stream.socket, 1, socket.MSG_PEEK)
        except OSError as error:
            return not isinstance(error, BlockingIOError)

    async def _respond(self, response: HttpResponse) -> bool:
        """Whether it was sent whole, so that the connection can take another request."""
        if not response.status or response.take_over:
            return False
        self._send(response)
        assert self._written
        await self._written
        if not response.is_cut:
            self.connection.finish()
        return not response.is_cut

    def _send(self, response: HttpResponse) -> None:
        if self._written:
            return
        has_body = self._method != "HEAD" and response.status not in (204, 304)
        content_type = response.headers.get("content-type", "")
        body = aws_events.as_sent(content_type, response.body) if has_body else b""
        if self._has_begun:
            self._written = self.connection.write(body)
        else:
            length = {} if response.is_cut else {"content-length": str(len(body))}
            self._written = self._begin(response.status, response.headers | length, body)

    def _send_events(self, events: bytes, content_type: str) -> None:
        """It waits for no slow reader, since a reply's size is limited anyway."""
        events = aws_events.as_sent(content_type, events)
        if self._has_begun:
            self.connection.write(events)
        else:
            self._begin(200, {"content-type": content_type}, events)

    def _begin(self, status: int, headers: dict[str, str], body: bytes) -> Awaitable[None]:
        self._has_begun = True
        line = httputil.ResponseStartLine("HTTP/1.1", status, responses.get(status, ""))
        if len(body) <= MEGABYTE:
            return self.connection.write_headers(line, httputil.HTTPHeaders(headers), body)
        self.connection.write_headers(line, httputil.HTTPHeaders(headers))  # which would copy it
        return self.connection.write(body)
