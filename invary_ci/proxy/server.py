"""A small HTTP server on loopback, which can hang up on a caller and can be drained."""

import asyncio
import json
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

import h11

from invary_ci.base.files import MEGABYTE

_MOST_BYTES = 32 * MEGABYTE
_LINGER_SECONDS = 2  # for a connection held by a process that has left the caller's group


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    path: str
    headers: dict[str, str]
    body: bytes
    hung_up: Callable[[], Awaitable[None]]  # ends when the caller gives up
    query: str = ""


@dataclass(frozen=True, slots=True)
class Response:
    status: int  # 0: hang up with no reply
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=lambda: {"content-type": "application/json"})
    is_cut: bool = False  # hang up after the body, as if more were to come

    @classmethod
    def of(cls, status: int, value: Any) -> "Response":
        text = json.dumps(value, ensure_ascii=False)
        return cls(status, text.encode("utf-8", "backslashreplace"))


class Server:
    def __init__(
        self, handle: Callable[[Request], Awaitable[Response]], answered: Callable[[], None]
    ) -> None:
        """`answered` is called once a reply is on its way."""
        self._handle, self._answered = handle, answered
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setblocking(False)
        self._connections: set[asyncio.Task[None]] = set()
        self.origin = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.in_flight = 0
        asyncio.get_running_loop().add_reader(self._listener, self._accept)

    async def drain(self) -> None:
        """Once the caller is gone: handles all that it sent, even what it did not wait for."""
        self._accept()
        while open_now := [task for task in self._connections if not task.done()]:
            _, still_open = await asyncio.wait(open_now, timeout=_LINGER_SECONDS)
            if still_open and not self.in_flight:
                break
        for task in self._connections:
            if task.done():
                task.result()

    async def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._listener)
        self._listener.close()
        for task in self._connections:
            task.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    def _accept(self) -> None:
        with suppress(BlockingIOError, ConnectionError):
            while True:
                connection, _ = self._listener.accept()
                self._connections.add(asyncio.create_task(self._serve(connection)))

    async def _serve(self, connection: socket.socket) -> None:
        """On the bare socket: a stream would discard a request whose sender has reset."""
        with connection, suppress(ConnectionError, h11.RemoteProtocolError):
            connection.setblocking(False)
            with suppress(OSError):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            peer = _Peer(connection)
            while request := await peer.request():
                self.in_flight += 1
                try:
                    response = await self._handle(request)
                    if not (response.status and await peer.send(response, request.method)):
                        return
                finally:
                    self.in_flight -= 1
                    self._answered()


class _Peer:
    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._http = h11.Connection(h11.SERVER)
        self._loop = asyncio.get_running_loop()

    async def request(self) -> Request | None:
        head, body = None, bytearray()
        while len(body) <= _MOST_BYTES:
            event = self._http.next_event()
            if event is h11.NEED_DATA:
                if self._http.they_are_waiting_for_100_continue:
                    await self._write(h11.InformationalResponse(status_code=100, headers=[]))
                await self._receive()
            elif isinstance(event, h11.Request):
                head = event
            elif isinstance(event, h11.Data):
                body += event.data
            elif isinstance(event, h11.EndOfMessage) and head:
                headers = {k.decode(): v.decode("latin-1") for k, v in head.headers}
                path, _, query = head.target.decode("latin-1").partition("?")
                return Request(
                    head.method.decode(), path, headers, bytes(body), self._hung_up, query
                )
            else:
                break
        return None

    async def send(self, response: Response, method: str) -> bool:
        """Whether the connection can take another request."""
        headers = {**response.headers, "content-length": str(len(response.body))}
        if response.is_cut:
            cut = h11.Response(status_code=response.status, headers=[*response.headers.items()])
            await self._write(cut, h11.Data(response.body))
            return False
        reason = next((s.phrase for s in HTTPStatus if s == response.status), "")
        await self._write(
            h11.Response(status_code=response.status, headers=[*headers.items()], reason=reason),
            h11.Data(b"" if method == "HEAD" else response.body),
            h11.EndOfMessage(),
        )
        if self._http.our_state is not h11.DONE or self._http.their_state is not h11.DONE:
            return False
        self._http.start_next_cycle()
        return True

    async def _write(self, *events: h11.Event) -> None:
        data = b"".join(self._http.send(event) or b"" for event in events)
        await self._loop.sock_sendall(self._socket, data)

    async def _receive(self) -> bool:
        data = await self._loop.sock_recv(self._socket, 65536)
        self._http.receive_data(data)
        return bool(data)

    async def _hung_up(self) -> None:
        with suppress(ConnectionError):
            while await self._receive():
                pass
