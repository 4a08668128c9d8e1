"""Tornado's HTTP server on loopback, made to hang up on a caller and to be drained."""

import asyncio
import json
import logging
import socket
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping
from contextlib import suppress
from http.client import responses
from typing import Any

from msgspec import Struct, field
from tornado import httputil
from tornado.http1connection import (
    HTTP1Connection,
    HTTP1ConnectionParameters,
    HTTP1ServerConnection,
)
from tornado.iostream import IOStream, StreamClosedError

from invary_ci.common.errors import refuse_code_on_windows
from invary_ci.common.files import MEGABYTE
from invary_ci.proxy.bodies import MOST_REQUEST_BYTES
from invary_ci.wire import aws_events

ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"  # the answer to CONNECT
# Tornado would answer a larger one with a bare 400, for which the caller would be blamed.
_PARAMETERS = HTTP1ConnectionParameters(max_body_size=2**62)
_LINGER_SECONDS = 1  # for a connection held by a process that has left the caller's group
_OF_ONE_HOP = {
    *("host", "connection", "keep-alive", "content-length", "transfer-encoding", "te", "expect"),
    *("upgrade", "accept-encoding", "proxy-authorization", "proxy-connection"),
}


# What a caller does wrong is told in the sample's result, and not on our stderr.
logging.getLogger("tornado.general").addHandler(logging.NullHandler())


class HttpRequest(Struct, frozen=True):
    method: str
    path: str
    headers: dict[str, str]
    body: bytes
    hung_up: Callable[[], Awaitable[Any]]  # ends when the caller gives up
    query: str = ""
    origin: str = ""  # whom it is for, if it was sent to us as a proxy; of CONNECT, host and port
    is_in_tunnel: bool = False
    caller_port: int = 0
    # Sends the first events of a stream, of that content type. The response's body is the rest.
    send_events: Callable[[bytes, str], None] = lambda events, content_type: None
    # Sends the response at once, which the handler then returns too.
    send_early: Callable[["HttpResponse"], None] = lambda response: None
    has_left: Callable[[], bool] = lambda: False  # the caller, though we may not have read that yet

    @property
    def target(self) -> str:
        return f"{self.path}?{self.query}" if self.query else self.path


class HttpResponse(Struct, frozen=True):
    status: int  # 0: hang up with no reply
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=lambda: {"content-type": "application/json"})
    is_cut: bool = False  # hang up after the body, as if more were to come
    take_over: Callable[[IOStream], Awaitable[None]] | None = None  # gets the bare connection

    @classmethod
    def of(cls, status: int, value: Any) -> "HttpResponse":
        text = json.dumps(value, ensure_ascii=False)
        return cls(status, text.encode("utf-8", "backslashreplace"))


def end_to_end(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name not in _OF_ONE_HOP}


def listener(avoided: Collection[int] = (), port: int = 0) -> socket.socket:
    """A provider on loopback may be down in a replay, and then the system may hand out its port."""
    found = socket.create_server(("127.0.0.1", port), backlog=1024)
    if found.getsockname()[1] not in avoided:
        return found
    with found:
        return listener(avoided)


class Server:
    def __init__(
        self,
        handle: Callable[[HttpRequest], Awaitable[HttpResponse]],
        answered: Callable[[], None],
        port: int = 0,
        avoided: Collection[int] = (),
    ) -> None:
        """`answered` is called once a reply is on its way."""
        refuse_code_on_windows()
        self._handle, self._answered = handle, answered
        self._listener = listener(avoided, port)
        self._listener.setblocking(False)
        self._tasks: set[asyncio.Task[None]] = set()
        self._defect: BaseException | None = None
        self.port: int = self._listener.getsockname()[1]
        self.origin = f"http://127.0.0.1:{self.port}"
        self.in_flight = 0
        asyncio.get_running_loop().add_reader(self._listener, self._accept)

    def open_now(self) -> frozenset[asyncio.Task[None]]:
        return frozenset(self._tasks)

    async def drain(self, but: Collection[asyncio.Task[None]] = ()) -> None:
        """Once the caller is gone: handles all that it sent, even what it did not wait for."""
        self._accept()
        silences = 0  # two, since we may have stood still through one, with a request unread
        while silences < 2 and (open_now := self._tasks.difference(but)):
            _, still_open = await asyncio.wait(open_now, timeout=_LINGER_SECONDS)
            silences = silences + 1 if still_open and not self.in_flight else 0
        if defect := self._defect:
            self._defect = None
            raise defect

    async def disconnect(self, but: Collection[asyncio.Task[None]] = ()) -> None:
        while tasks := self._tasks.difference(but):
            await asyncio.sleep(0)  # a task that has not begun would not close its socket
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._listener)
        self._listener.close()
        await self.disconnect()

    async def serve(self, stream: IOStream, tunnel_to: str = "", port: int = 0) -> None:
        """Until the caller leaves, or a response takes the connection over. `port` is its own."""
        caller = _Caller(self, tunnel_to, port)
        connection = HTTP1ServerConnection(stream, _PARAMETERS)
        connection.start_serving(caller)
        try:
            await caller.left.wait()
        finally:
            if not caller.is_taken_over:
                await connection.close()

    def _accept(self) -> None:
        with suppress(BlockingIOError, ConnectionError):
            while True:
                connection, (_, port) = self._listener.accept()
                stream = IOStream(connection)
                stream.set_nodelay(True)
                self._start(self.serve(stream, port=port))

    def _start(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            self._defect = self._defect or task.exception()

    async def _answer(self, request: HttpRequest, message: "_Message") -> None:
        stream, is_whole = message.connection.stream, False
        try:
            self.in_flight += 1
            try:
                response = await self._handle(request)
                is_whole = await message.respond(response)
            finally:
                self.in_flight -= 1
                self._answered()
            if response.take_over and not stream.closed():
                message.caller.is_taken_over = True
                await response.take_over(message.connection.detach())
        except StreamClosedError:
            pass
        finally:
            if not is_whole:
                stream.close()


class _Caller(httputil.HTTPServerConnectionDelegate):
    def __init__(self, server: Server, tunnel_to: str, port: int) -> None:
        self.server, self.tunnel_to, self.port = server, tunnel_to, port
        self.left = asyncio.Event()
        self.is_taken_over = False

    def start_request(self, server_conn: object, request_conn: Any) -> "_Message":
        return _Message(self, request_conn)

    def on_close(self, server_conn: object) -> None:
        self.left.set()


class _Message(httputil.HTTPMessageDelegate):
    def __init__(self, caller: _Caller, connection: HTTP1Connection) -> None:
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
        server._start(server._answer(request, self))

    def _has_left(self) -> bool:
        stream = self.connection.stream
        try:  # beneath any TLS
            return stream.closed() or not socket.socket.recv(stream.socket, 1, socket.MSG_PEEK)
        except OSError as error:
            return not isinstance(error, BlockingIOError)

    async def respond(self, response: HttpResponse) -> bool:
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
