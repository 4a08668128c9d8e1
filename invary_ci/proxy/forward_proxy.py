"""What a program sends by way of HTTPS_PROXY: opened, carried or refused, by where it is going."""

import asyncio
import base64
import secrets
import socket
from collections.abc import Mapping
from functools import partial
from typing import Protocol

from tornado.iostream import IOStream, SSLIOStream

from invary_ci.base.problem import NotJudged, Problem
from invary_ci.base.text import clip
from invary_ci.proxy.destinations import Address, api_path, intercepted
from invary_ci.proxy.server import ESTABLISHED, Request, Response, Server
from invary_ci.suite.program import Network
from invary_ci.suite.providers import Provider

_TLS_HANDSHAKE = b"\x16"
_LOOPBACK = "localhost,127.0.0.1,::1"
_LOG_IN = Response(407, headers={"proxy-authenticate": 'Basic realm="invary"'})


class Sample(Protocol):
    """The one whose program is calling."""

    async def model_call(self, request: Request, path: str) -> Response: ...

    async def host_call(self, request: Request, address: Address) -> Response: ...

    def was_given(self, problem: Problem) -> None:
        """The program meets an error that is not its own, and may be able to handle it."""

    def was_carried(self, host: str) -> None: ...

    def tried_loopback(self, address: Address, is_answered: bool) -> None: ...


class ForwardProxy:
    def __init__(
        self, server: Server, provider: Provider, network: Network, is_closed: bool, program: str
    ) -> None:
        """`is_closed`: a host that is not listed is refused, as in a replay."""
        self._server, self._network = server, network
        self._is_closed, self._program = is_closed, program
        self._intercepted = intercepted(provider, network)
        # Other programs on this machine must not be able to spend the provider's key.
        self._login = f"invary:{secrets.token_hex(12)}"

    def variables(self, inherited: Mapping[str, str]) -> dict[str, str]:
        own = self._server.origin.removeprefix("http://")
        listed = [Address.of(f"https://{host}") for host in self._network.hosts]
        opened = [address for address, _ in self._intercepted]
        sees_loopback = any(address.is_loopback for address in (*opened, *listed))
        proxy = f"http://{self._login}@{own}"
        found = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"), proxy)
        found["NO_PROXY"] = own if sees_loopback else _LOOPBACK
        found |= {name.lower(): value for name, value in found.items()}
        if "record" in self._network.hosts.values() or any(a.scheme == "https" for a in opened):
            from invary_ci.proxy.authority import trust_variables

            found |= trust_variables(inherited)
        return found | {"NODE_USE_ENV_PROXY": "1"}

    async def handle(self, request: Request, sample: Sample) -> Response:
        """For a request that has an `origin`. Raises NotJudged."""
        if not request.is_in_tunnel and not self._is_logged_in(request):
            return _LOG_IN
        is_connect = request.method == "CONNECT"
        try:
            address = Address.of(f"https://{request.origin}" if is_connect else request.origin)
        except ValueError:
            return Response.of(400, {"error": "this is no host"})
        rule = self._network.rule_for(address.host, address.port)
        bases = [base for each, base in self._intercepted if each.is_at(address)]
        is_us = address == Address.of(self._server.origin)
        if is_connect and (bases or is_us or rule == "record"):
            return Response(200, take_over=partial(self._open, address, sample))
        if any(f"{request.path}/".startswith(f"{base}/") for base in bases):
            path = api_path(request.path)
            if path or not (rule or address.is_loopback):
                return await sample.model_call(request, path or request.path)
        if rule == "record":
            return await sample.host_call(request, address)
        if rule == "refuse":
            return Response.of(403, {"error": f"`{self._program}.hosts` refuses this host"})
        if not rule and self._is_closed and not address.is_loopback:
            raise self._unlisted(address)
        return await self._carry(request, address, sample)

    def _is_logged_in(self, request: Request) -> bool:
        given = request.headers.get("proxy-authorization", "").partition(" ")[2]
        return secrets.compare_digest(given.encode(), base64.b64encode(self._login.encode()))

    def _unlisted(self, address: Address) -> NotJudged:
        host, program = clip(address.host, 100), self._program
        cause = f"the {program} called {host}, and a replay lets no call out that is not listed"
        remedy = (
            f"Add `hosts: {{{host}: record}}` to `{program}` and record again, or write `pass` to "
            "let its calls out, or `refuse`. If it is a model's host, add it to `intercept`."
        )
        return NotJudged(cause, remedy)

    async def _carry(self, request: Request, address: Address, sample: Sample) -> Response:
        from invary_ci.proxy.tunnel import carried

        if not address.is_loopback:
            sample.was_carried(address.host)
        try:
            response = await carried(request, address)
        except (OSError, ValueError) as error:
            reason = clip(str(error) or "it timed out", 100)
            cause = f"the {self._program} called {address.host}, which cannot be reached: {reason}"
            if address.is_loopback:
                sample.tried_loopback(address, is_answered=False)
            else:
                remedy = (
                    f"Check the network, or list the host as `record` in `{self._program}.hosts`."
                )
                sample.was_given(Problem("outage", cause, remedy))
            # As near as a proxy comes to a refused connection, which a program may be waiting out.
            return (
                Response.of(502, {"error": cause}) if request.method == "CONNECT" else Response(0)
            )
        if address.is_loopback:
            sample.tried_loopback(address, is_answered=True)
        return response

    async def _open(self, address: Address, sample: Sample, stream: IOStream) -> None:
        """Answers in the host's place. Node tunnels plain HTTP too, so the first byte decides."""
        with stream.socket.dup() as connection:
            stream.close()
            try:
                await asyncio.get_running_loop().sock_sendall(connection, ESTABLISHED)
                first = await _peek(connection)
            except OSError:
                return
            opened: IOStream | None
            if first == _TLS_HANDSHAKE:
                opened = await self._secured(connection, address, sample)
            else:
                opened, address = IOStream(connection), Address("http", address.host, address.port)
            if opened:
                await self._server.serve(opened, address.origin)

    async def _secured(
        self, connection: socket.socket, address: Address, sample: Sample
    ) -> IOStream | None:
        from invary_ci.proxy.authority import server_context

        stream = None
        try:
            context = server_context(address.host)
            stream = SSLIOStream(
                context.wrap_socket(connection, True, do_handshake_on_connect=False)
            )
            return await stream.wait_for_handshake()
        except (OSError, ValueError):
            cause = f"the {self._program} did not accept Invary's certificate for {address.host}"
            remedy = "Let its HTTP client trust the file in SSL_CERT_FILE or NODE_EXTRA_CA_CERTS."
            sample.was_given(Problem("unjudgeable", cause, remedy))
            return None
        except asyncio.CancelledError:
            if stream:
                stream.close()
            raise


async def _peek(connection: socket.socket) -> bytes:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(connection, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(connection)
    return connection.recv(1, socket.MSG_PEEK)
