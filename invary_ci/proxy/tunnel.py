"""Connections that the proxy only carries, through the user's own proxy if there is one."""

import asyncio
import base64
import re
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from tornado.iostream import IOStream, StreamClosedError

from invary_ci.calls.transport import proxy_for, ssl_context
from invary_ci.proxy.destinations import Address
from invary_ci.proxy.server import ESTABLISHED, HttpRequest, HttpResponse

_CONNECT_SECONDS = 20
_BLOCK = 65536
_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
_OF_ONE_HOP = ("proxy-authorization", "proxy-connection", "transfer-encoding", "expect")


async def carried(request: HttpRequest, address: Address) -> HttpResponse:
    """The whole connection, or one request and all that comes back. Raises OSError."""
    proxy = None if address.is_loopback else proxy_for(address.origin)
    is_connect = request.method == "CONNECT"
    # Many proxies allow CONNECT only to port 443, so plain HTTP goes to them as a request.
    asks_proxy = bool(proxy) and not is_connect and address.scheme == "http"
    async with asyncio.timeout(_CONNECT_SECONDS):
        if proxy:
            reader, writer = await _to_proxy(proxy)
        else:
            reader, writer = await asyncio.open_connection(address.host, address.port)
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
            await caller.write(ESTABLISHED)
        await _copy_both_ways(caller, (reader, writer), is_one_reply=not is_connect)

    return HttpResponse(200, take_over=carry)


async def _to_proxy(proxy: str) -> _Streams:
    url = urlsplit(proxy)
    if url.scheme not in ("http", "https"):
        raise OSError(f"a {url.scheme} proxy cannot carry it")
    context = ssl_context() if url.scheme == "https" else None
    return await asyncio.open_connection(
        url.hostname, url.port or (443 if context else 80), ssl=context
    )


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
