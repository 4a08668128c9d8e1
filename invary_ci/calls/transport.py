"""One connection to a provider. It reads a whole reply, within a deadline and a size limit."""

import asyncio
import os
import ssl
import time
from collections.abc import AsyncIterator
from functools import cache
from urllib.request import getproxies, proxy_bypass

import httpx

from invary_ci.calls.compression import (
    INSTALL_CODECS,
    Damaged,
    Decompressor,
    MissingCodec,
    TooLarge,
    Undecodable,
)
from invary_ci.calls.forwarded import Received, Relay
from invary_ci.common.errors import InvaryError, Problem
from invary_ci.common.names import is_loopback
from invary_ci.common.text import clip
from invary_ci.project.providers import Provider
from invary_ci.wire import aws_events
from invary_ci.wire.problems import REMEDIES, problem
from invary_ci.wire.reply import Reply
from invary_ci.wire.response import has_ended

_CONNECT_SECONDS = 20
_GRACE_SECONDS = 1  # for a server that keeps the connection open after its last event
_CA_FILE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


class Connection:
    """It follows no redirect. One for each caller is far cheaper than a shared pool, which walks
    all its connections on every request.
    """

    def __init__(self, provider: Provider, proxy: str | None) -> None:
        self._provider = provider
        secure = provider.url.startswith("https:") or (proxy or "").startswith("https:")
        context = ssl_context(secure)
        try:
            via = httpx.Proxy(proxy) if proxy else None
            if via and via.url.scheme == "https":
                via.ssl_context = context
            self._inner = httpx.AsyncHTTPTransport(verify=context, proxy=via)
        except (ImportError, ValueError, httpx.InvalidURL):
            remedy = "Set HTTPS_PROXY to an http:// URL. A SOCKS proxy needs `pip install socksio`."
            raise InvaryError("the proxy in the environment cannot be used", remedy) from None

    async def send(self, request: httpx.Request, relay: Relay | None = None) -> Received:
        """What arrived, decompressed and not yet read. Its problem says why that is not all."""
        started = time.monotonic()
        request.extensions["timeout"] = {"connect": _CONNECT_SECONDS}
        response, body, cut = httpx.Response(200), bytearray(), None
        try:
            async with asyncio.timeout(self._provider.timeout) as deadline:
                response = await self._inner.handle_async_request(request)
                try:
                    cut = await self._read(response, body, deadline, relay)
                finally:
                    await response.aclose()
        except TimeoutError:
            cause = f"the reply did not end within {self._provider.timeout:g} s"
            cut = None if has_ended(body) else problem("deadline", cause)
        except Undecodable as error:
            remedy = "Add `Accept-Encoding: gzip` to the provider's `headers`."
            remedy += f" Or: {INSTALL_CODECS}" if isinstance(error, MissingCodec) else ""
            cut = Problem("unreadable", f"the reply is compressed as `{clip(str(error))}`", remedy)
        except (httpx.RequestError, OSError, Damaged) as error:
            cut = _connection_problem(error, request.url, has_begun=bool(body))
        latency_ms, headers = round((time.monotonic() - started) * 1000), _headers_of(response)
        whole = bytes(body)
        if self._provider.format.is_signed:
            whole = aws_events.with_error_type(whole, headers.get(aws_events.ERROR_HEADER, ""))
        status, content_type = response.status_code, headers.get("content-type", "")
        return Received(Reply(problem=cut), status, content_type, whole, latency_ms, 0, headers)

    async def _read(
        self,
        response: httpx.Response,
        body: bytearray,
        deadline: asyncio.Timeout,
        relay: Relay | None,
    ) -> Problem | None:
        """The relay never sees a stream's end, on which a program would go on before we have."""
        limit = self._provider.max_reply_bytes
        decompressor = Decompressor(response.headers.get("content-encoding", ""), limit)
        content_type = response.headers.get("content-type", "").partition(";")[0]
        is_binary = content_type == self._provider.format.stream_type == aws_events.CONTENT_TYPE
        frames = aws_events.Decoder() if is_binary else None
        async for received in response.aiter_raw():
            new = len(body)
            try:
                for block in decompressor.feed(received):
                    body += frames.feed(block) if frames else block
            except TooLarge:
                body.clear()
                return problem("too_large", f"the reply is larger than {limit:,} bytes")
            if has_ended(body) and not deadline.expired():
                soon = asyncio.get_running_loop().time() + _GRACE_SECONDS
                deadline.reschedule(min(soon, deadline.when() or soon))
            elif relay and response.status_code == 200:
                relay.arrived(body, new, response.headers.get("content-type", "text/event-stream"))
        return None

    async def aclose(self) -> None:
        await self._inner.aclose()


def _headers_of(response: httpx.Response) -> dict[str, str]:
    """Of its decompressed body. Cookies cannot be joined as other headers are."""
    headers = httpx.Headers(response.headers.raw, "latin-1")
    if cookies := headers.get_list("set-cookie"):
        headers["set-cookie"] = cookies[-1]
    return {name: value for name, value in headers.items() if name != "content-encoding"}


async def inflated(response: httpx.Response, limit: int) -> AsyncIterator[bytes]:
    """As `aiter_bytes`, which inflates a piece of any size. This raises TooLarge at the limit."""
    try:
        decompressor = Decompressor(response.headers.get("content-encoding", ""), limit)
        async for received in response.aiter_raw():
            if piece := b"".join(decompressor.feed(received)):
                yield piece
    except MissingCodec as error:
        raise httpx.DecodingError(f"it is compressed as `{error}`. {INSTALL_CODECS}") from None
    except (Undecodable, Damaged) as error:
        raise httpx.DecodingError(str(error)) from None


def load_libraries() -> None:
    """httpx imports those that do its work with its first transport, which takes 0.1 s."""
    httpx.AsyncHTTPTransport(verify=ssl_context(False))


def proxy_for(url: str) -> str | None:
    """httpx reads the proxy variables only in a client that makes its own transport."""
    address, proxies = httpx.URL(url), getproxies()
    proxy = proxies.get(address.scheme) or proxies.get("all")
    # `proxy_bypass` knows neither a `*` among other hosts nor an IPv6 address without brackets.
    exempt = {host.strip().strip("[]").lower() for host in proxies.get("no", "").split(",")}
    if not proxy or exempt & {"*", address.host} or proxy_bypass(address.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


@cache
def ssl_context(secure: bool = True) -> ssl.SSLContext:
    """Shared, because loading the certificates takes longer than many calls do."""
    if not secure:
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    variable = next((name for name in _CA_FILE_VARIABLES if os.environ.get(name)), None)
    try:
        if variable:
            return ssl.create_default_context(cafile=os.environ[variable])
        return httpx.create_ssl_context()
    except OSError:
        remedy = "Point it at a PEM file of certificates, or unset it."
        raise InvaryError(f"{variable or 'SSL_CERT_DIR'} names no certificates", remedy) from None


def _connection_problem(error: Exception, url: httpx.URL, has_begun: bool) -> Problem:
    detail = str(error) or type(error).__name__
    if "CERTIFICATE_VERIFY_FAILED" in detail:
        remedy = "If the server has its own certificate authority, set SSL_CERT_FILE to it."
        return Problem("refused", f"the certificate of {url.host} is not trusted", remedy)
    cause = f"the connection to {url.netloc.decode()} failed: {detail}"
    if not has_begun and is_loopback(url.host) and os.environ.get("INVARY_IN_CONTAINER"):
        remedy = (
            "The container action cannot reach the job's localhost. Add `/composite` before the "
            "`@` in `uses:`."
        )
        return Problem("outage", cause, remedy)
    return Problem("outage", cause, REMEDIES["ended_early" if has_begun else "outage"])
