"""Connections through the proxy: opened, or only carried, through the user's own proxy if any."""

import asyncio
import base64
import re
import socket
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from msgspec.structs import replace
from tornado.iostream import IOStream, SSLIOStream, StreamClosedError

from invary_ci.proxy.authority import server_context
from invary_ci.proxy.connection import Caller, Serving
from invary_ci.proxy.destinations import Address
from invary_ci.proxy.messages import HttpRequest, HttpResponse

_ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"  # the answer to CONNECT
_CONNECT_SECONDS = 20
_BLOCK = 65536
_TLS_HANDSHAKE = b"\x16"
_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
_OF_ONE_HOP = ("proxy-authorization", "proxy-connection", "transfer-encoding", "expect")


def opened(address: Address, server: Serving, refused: Callable[[str], None]) -> HttpResponse:
    """The server answers in the host's place. `refused` is told if our certificate is."""

    async def serve(caller: IOStream) -> None:
        with caller.socket.dup() as connection:
            caller.close()
            try:
                await asyncio.get_running_loop().sock_sendall(connection, _ESTABLISHED)
                first = await _peek(connection)
            except OSError:
                return
            if first != _TLS_HANDSHAKE:  # Node tunnels plain HTTP too
                await Caller(server, replace(address, scheme="http").origin).serve(connection)
            elif secured := await _secured(connection, address.host):
                await Caller(server, address.origin).serve(secured)
            else:
                refused(address.host)

    return HttpResponse(200, take_over=serve)


async def _peek(connection: socket.socket) -> bytes:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(connection, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(connection)
    return connection.recv(1, socket.MSG_PEEK)


async def _secured(connection: socket.socket, host: str) -> IOStream | None:
    with suppress(OSError, ValueError):
        context = server_context(host)
        stream = SSLIOStream(context.wrap_socket(connection, True, do_handshake_on_connect=False))
        try:
            return await stream.wait_for_handshake()
        except asyncio.CancelledError:
            stream.close()
            raise
    return None


async def carried(request: HttpRequest, address: Address) -> HttpResponse:
    """The whole connection, or one request and all that comes back. Raises OSError."""
    from invary_ci.calls.transport import proxy_for, ssl_context  # it loads httpx

    proxy = None if address.is_loopback else proxy_for(address.origin)
    is_connect = request.method == "CONNECT"
    # Many proxies allow CONNECT only to port 443, so plain HTTP goes to them as a request.
    asks_proxy = bool(proxy) and not is_connect and address.scheme == "http"
    async with asyncio.timeout(_CONNECT_SECONDS):
        hop = _address_of(proxy) if proxy else replace(address, scheme="http")
        context = ssl_context() if hop.scheme == "https" else None
        reader, writer = await asyncio.open_connection(hop.host, hop.port, ssl=context)
        try:
            if proxy and not asks_proxy:
                await _connect_through(proxy, address, (reader, writer))
            if not is_connect and address.scheme == "https":
                await writer.start_tls(ssl_context(), server_hostname=address.host)
        except BaseException:
            writer.close()
            raise
    if not is_connect:
        writer.write(_written(request, address, proxy if asks_proxy else None))

    async def carry(caller: IOStream) -> None:
        if is_connect:
            await caller.write(_ESTABLISHED)
        await _copy_both_ways(caller, (reader, writer), is_one_reply=not is_connect)

    return HttpResponse(200, take_over=carry)


def _address_of(proxy: str) -> Address:
    if (scheme := urlsplit(proxy).scheme) not in ("http", "https"):
        raise OSError(f"a {scheme} proxy cannot carry it")
    return Address.of(proxy)


async def _connect_through(proxy: str, address: Address, streams: _Streams) -> None:
    reader, writer = streams
    headers = {"host": address.host_and_port, **_login(proxy)}
    writer.write(_head(f"CONNECT {address.host_and_port}", headers))
    try:
        status = (await reader.readuntil(b"\r\n\r\n"))[9:12].decode("latin-1")
    except (asyncio.IncompleteReadError, asyncio.LimitOverrunError):
        raise OSError("your proxy hung up") from None
    if not status.startswith("2"):
        raise OSError(f"your proxy answered {status}")


def _login(proxy: str) -> dict[str, str]:
    url = urlsplit(proxy)
    login = unquote(f"{url.username}:{url.password or ''}").encode()
    return (
        {"proxy-authorization": f"Basic {base64.b64encode(login).decode()}"} if url.username else {}
    )


def _written(request: HttpRequest, address: Address, proxy: str | None) -> bytes:
    headers = {name: value for name, value in request.headers.items() if name not in _OF_ONE_HOP}
    if "upgrade" not in headers:  # the caller's next request may be for another host
        headers["connection"] = "close"
    if request.body or "transfer-encoding" in request.headers:
        headers["content-length"] = str(len(request.body))
    target = (address.origin if proxy else "") + request.target
    login = _login(proxy) if proxy else {}
    return _head(f"{request.method} {target}", headers | login) + request.body


def _head(start: str, headers: dict[str, str]) -> bytes:
    lines = [f"{start} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    return "\r\n".join([*lines, "", ""]).encode("latin-1")


def _as_last(head: bytes) -> bytes:
    """A caller that is not told so sends its next request into the closing connection."""
    if head[9:10] == b"1":  # such as the start of a WebSocket
        return head
    kept = re.sub(rb"(?i)\r\n(?:connection|keep-alive):[^\r]*", b"", head[:-4])
    return kept + b"\r\nconnection: close\r\n\r\n"


async def _copy_both_ways(caller: IOStream, streams: _Streams, is_one_reply: bool) -> None:
    reader, writer = streams

    async def out() -> None:
        with suppress(StreamClosedError, OSError):
            while True:
                writer.write(await caller.read_bytes(_BLOCK, partial=True))
                await writer.drain()

    async def back() -> None:
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            if is_one_reply:
                await caller.write(_as_last(await reader.readuntil(b"\r\n\r\n")))
            while data := await reader.read(_BLOCK):
                await caller.write(data)

    copies = [asyncio.create_task(out()), asyncio.create_task(back())]
    try:
        await asyncio.wait(copies, return_when=asyncio.FIRST_COMPLETED)
    finally:
        caller.close()
        writer.close()
        for copy in copies:
            copy.cancel()
