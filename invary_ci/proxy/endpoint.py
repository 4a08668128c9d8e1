"""The address that a user's process is given. It routes each call to a provider or a host.

async with Endpoint(providers, program, is_replay) as endpoint:
    environment |= endpoint.variables(environment)
    async with endpoint.sample(recording):
        ...  # run the program, and end it if `endpoint.is_stopped`
    recording.exchanges, recording.problem
"""

import base64
import secrets
from collections.abc import AsyncIterator, Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any, Self

from invary_ci.calls.recorder import Exchange
from invary_ci.common.errors import NotJudged, Problem
from invary_ci.common.text import clip
from invary_ci.project.program import OTHER_HOSTS, Program
from invary_ci.project.providers import NO_MODEL, PRESETS, Provider
from invary_ci.proxy.admission import refuse_websocket, response_to
from invary_ci.proxy.authority import complete_trust
from invary_ci.proxy.bodies import MOST_REQUEST_BYTES, TOO_LARGE
from invary_ci.proxy.clients import holds_login, proxy_variables
from invary_ci.proxy.destinations import Address, api_path, is_azure, takes_v1
from invary_ci.proxy.fence import Fence
from invary_ci.proxy.host_calls import answer_host_call
from invary_ci.proxy.lender import NOTES, Lender
from invary_ci.proxy.messages import HttpRequest, HttpResponse
from invary_ci.proxy.model_calls import (
    Choose,
    Outgoing,
    ReplyFilter,
    answer_provider_call,
    prepared,
)
from invary_ci.proxy.recording import Recording
from invary_ci.proxy.routes import DUMMY_KEY, Claim, Routes, is_below
from invary_ci.proxy.server import Server

_MOST_PREPARED, _MOST_PREPARED_BYTES = 1000, 8000  # requests that are kept, and the size of each
_LOG_IN = HttpResponse(407, headers={"proxy-authenticate": 'Basic realm="invary"'})
_IF_A_MODELS = "If it is a model's host, add it to invary.yaml as a provider, or to `intercept`."
HANG_UP = HttpResponse(0)
NOT_FOUND = HttpResponse.of(404, {"error": "there is nothing at this URL"})


class Hooks:
    """What a sandbox adds to an endpoint. These add nothing."""

    reply_filter: ReplyFilter | None = None

    async def route(self, request: HttpRequest) -> HttpResponse | None:
        """It sees each request first. None leaves it to the endpoint. Raises NotJudged."""
        return None

    def requested(self, body: dict[str, Any]) -> None:
        """With a chat request as it goes to the provider, whether or not an answer comes."""

    def replied(self, exchange: Exchange) -> None:
        """With a model's reply, or with an error that the program may handle."""

    def answered(self) -> None:
        """A response is on its way."""

    def stopped(self) -> None:
        """The process is to be ended."""


class Endpoint:
    """It outlives the samples that are attached to it, one at a time."""

    _hangs_up = True  # on a call that ends its sample

    def __init__(self, providers: Sequence[Provider], program: Program, is_replay: bool) -> None:
        """The first provider is the one under test."""
        self._program, self._network = program, program.network
        self._is_replay, self._has_model = is_replay, providers[0] is not NO_MODEL
        self.hooks, self.lender = Hooks(), Lender()
        self._routes = Routes(providers, program)
        self._login = f"invary:{secrets.token_hex(12)}"
        self._is_left_alone = not self._has_model and not self._network.hosts  # nothing is recorded
        guarded = [each.address for each in self._routes.claims if each.provider is not NO_MODEL]
        self.fence = Fence(program, guarded, is_replay, self._fail)
        self.server = Server(self._handle, lambda: self.hooks.answered(), avoided=self.fence.ports)
        self.url = self.server.origin + self._routes.prefix
        self._recording: Recording | None = None
        self._prepared: dict[Hashable, Outgoing] = {}  # since a case's samples ask the same
        self._waits = 0
        self.calls = 0  # of this sample
        self.is_stopped = False  # it takes no more calls, and the process is to be ended
        self.is_over_limit = False  # it went past `max_calls`, which is the program's own failure
        self.problem: Problem | None = None  # with a call that came while no sample was attached

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self.fence.close()
        await self.server.close()

    @property
    def is_waiting(self) -> bool:
        """For a provider, a host or the sandbox, which is no time of the program's own."""
        return self._waits > 0

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Those that lead a program's calls here, to be added to its `environment`."""
        found = self.early_variables(environment)
        complete_trust()
        return found

    def early_variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """The same, for a worker that loads none of the user's code before `complete_trust`."""
        found, claims = self._routes.variables(self.server.origin, environment), self._routes.claims
        if self._is_left_alone:
            return found
        is_secure = any(each.address.scheme == "https" for each in claims)
        opens_tls = is_secure or "record" in self._network.hosts.values()
        proxy = self._login, self.server.port
        named = {each.address for each in claims if each.provider.model or each.is_written}
        unlikely = {each.address for each in claims} - named
        return found | proxy_variables(
            environment, *proxy, self.fence.guarded, self._network, opens_tls, unlikely
        )

    def before_start(self) -> Callable[[], None] | None:
        """What a program's new process must run first."""
        return None if self._is_left_alone else self.fence.around_process()

    @asynccontextmanager
    async def sample(
        self, recording: Recording, keeps_connections: bool = False
    ) -> AsyncIterator[None]:
        """Leave it once the program has ended: calls that it did not wait for are then finished.
        One that goes on to the next sample `keeps_connections`.
        """
        self.lender = Lender()
        self.attach(recording)
        earlier = self.server.open_now()
        self.calls, self.is_stopped, self.is_over_limit = 0, False, False
        try:
            yield
            if keeps_connections and not self.server.in_flight:
                earlier = self.server.open_now()
            await self.server.drain(but=earlier)
        finally:
            self._recording = None
            await self.server.disconnect(but=earlier)

    def attach(self, recording: Recording) -> None:
        for prefix in self._routes.prefixes:
            recording.names.local.setdefault(self.server.origin + prefix, "invary")
        self._recording, recording.lender = recording, self.lender

    def is_own_path(self, path: str) -> bool:
        """Whether it is below one of the base URLs that were given out."""
        return path.startswith(tuple(self._routes.prefixes))

    def admits_call(self) -> bool:
        self.calls += 1
        if self.calls > self._network.max_calls and not self.is_stopped:
            self.is_over_limit = True
            self._stop()
        return not self.is_stopped

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        self._waits += 1
        try:
            yield
        finally:
            self._waits -= 1

    def _stop(self) -> None:
        self.is_stopped = True
        self.hooks.stopped()

    def _fail(self, problem: Problem) -> None:
        if self._recording is None:
            self.problem = self.problem or problem
            return
        if not self.is_over_limit:
            self._recording.problem = self._recording.problem or problem
        self._stop()

    async def _handle(self, request: HttpRequest) -> HttpResponse:
        try:
            if len(request.body) > MOST_REQUEST_BYTES:
                raise NotJudged(*TOO_LARGE)
            is_note = not request.origin and request.path.startswith(NOTES)
            if is_note and self._is_logged_in(request):
                return self._noted(request)
            if response := await self.hooks.route(request):
                return response
            return await (self._as_proxy(request) if request.origin else self._at_own_url(request))
        except NotJudged as error:
            self._fail(error.problem)
            return self._response_after(error.problem)

    def _noted(self, request: HttpRequest) -> HttpResponse:
        return self.lender.noted(request)

    def _response_after(self, problem: Problem) -> HttpResponse:
        refusal = HttpResponse.of(400, {"error": {"message": problem.cause}})
        return HANG_UP if self._recording and self._hangs_up else refusal

    async def _at_own_url(self, request: HttpRequest) -> HttpResponse:
        if "/" + request.path[1:].partition("/")[0] not in self._routes.prefixes:
            return NOT_FOUND
        return await self._call_provider(request, partial(self._routes.behind, request.path))

    async def _as_proxy(self, request: HttpRequest) -> HttpResponse:
        """What comes by way of HTTPS_PROXY is opened, carried or refused, by where it is going."""
        from invary_ci.proxy.tunnel import opened  # it loads tornado

        if not request.is_in_tunnel and not self._is_logged_in(request):
            cause = f"a client of the {self._program.key} did not log in to Invary's proxy"
            remedy = "Give it the user and the password that are in `HTTPS_PROXY`."
            self._note_error(Problem("unjudgeable", cause, remedy))
            return _LOG_IN
        is_connect = request.method == "CONNECT"
        try:
            address = Address.of(f"https://{request.origin}" if is_connect else request.origin)
        except ValueError:
            return HttpResponse.of(400, {"error": "this is no host"})
        if "invary-went-around" in request.headers:  # says preload/sitecustomize.py
            raise NotJudged.of(self.fence.crossing(address.host_and_port))
        if name := self.fence.name_behind(address.host):
            raise NotJudged.of(self.fence.crossing(f"{name}:{address.port}"))
        rule = self._network.rule_for(address.host, address.port)
        claims = self._routes.at(address)
        is_us = address == Address.of(self.server.origin)
        is_lent = not rule and self.lender.holds(address)
        listed = rule  # only an entry that names a provider's host takes calls from the provider
        if not (rule or is_lent or address.is_loopback):
            rule = self._network.hosts.get(OTHER_HOSTS)
        if is_connect and (claims or is_us or is_lent or rule == "record"):
            return opened(address, self.server, self._certificate_refused)
        claims = self._routes.nearest(claims, request.path)
        if claims and self._is_providers(request, claims[0], listed):
            choose = partial(self._routes.chosen, claims, request.path)
            return await self._call_provider(request, choose)
        if rule == "record":
            return await self._call_host(request, address)
        if is_lent:
            return self.lender.answer_host(request, address) if self.admits_call() else HANG_UP
        if rule == "refuse":
            return HttpResponse.of(403, {"error": f"`{self._program.key}.hosts` refuses this host"})
        if not rule and self._is_replay and not address.is_loopback:
            raise self._unlisted(address)
        return await self._carry(request, address)

    def _is_providers(self, request: HttpRequest, claim: Claim, rule: str | None) -> bool:
        """Its key is lent for nothing beside its base URL, but at a vendor's own host."""
        provider, address = claim.provider, claim.address
        has_dummy = any(DUMMY_KEY in each for each in (request.query, *request.headers.values()))
        is_api = bool(api_path(request.path))
        if is_api and provider is self._routes.tested:
            return True
        if rule == "record":  # what was recorded as any host's calls is still replayed so
            is_recorded = self._recording and self._recording.has_host(address.origin)
            return (is_api or has_dummy) and not is_recorded
        if is_api:
            return True
        preset = PRESETS.get(provider.preset or "")
        is_vendors = preset and preset.serves(address.origin)
        is_its_own = is_vendors or not takes_v1(provider.format) or is_azure(provider)
        return not rule and bool(is_its_own or has_dummy or is_below(request.path, claim.base))

    async def _call_provider(self, request: HttpRequest, choose: Choose) -> HttpResponse:
        recording = self._attached("the model", "Move that call into the function or the test.")
        if not self.admits_call():
            return HANG_UP
        key = request.method, request.origin, request.target, request.body, *request.headers.items()
        out = self._prepared.get(key) or prepared(
            request, choose, self._routes.tested, self._program
        )
        if isinstance(out, Problem):
            recording.turned_down.append((len(recording.exchanges), out))
            return response_to(out)
        if isinstance(out, HttpResponse):
            return out
        is_small = (
            len(request.body) <= _MOST_PREPARED_BYTES and "content-encoding" not in request.headers
        )
        if is_small and len(self._prepared) < _MOST_PREPARED:
            self._prepared[key] = out
        self.lender.saw(request, out.url)
        hooks, is_chat = self.hooks, out.call.target == "chat"
        reply_filter = hooks.reply_filter if is_chat else None
        streams = is_chat and not reply_filter
        ask = partial(answer_provider_call, out, request, recording, streams, hooks.replied)
        if is_chat:
            hooks.requested(out.call.body)
        with self.off_the_clock():
            return await (reply_filter(out.call, ask) if reply_filter else ask())

    async def _call_host(self, request: HttpRequest, address: Address) -> HttpResponse:
        remedy = "Move that call into the function, or list the host as `pass`."
        recording = self._attached(address.host, remedy)
        remedy = "List that host as `pass`. It is then called in a replay too."
        refuse_websocket(request, self._program, address.host, remedy)
        if not self._has_model:
            cause = f"calls to {address.host} are to be recorded, and the suite names no provider"
            raise NotJudged(cause, "List the host as `pass`, or make it a tool of the world.")
        if not self.admits_call():
            return HANG_UP
        self.lender.saw(request, address.origin + request.path)
        with self.off_the_clock():
            return await answer_host_call(request, address, recording)

    def _attached(self, called: str, remedy: str) -> Recording:
        """What a module calls on import belongs to no sample, so no recording could hold it."""
        if self._recording is None:
            cause = f"the {self._program.key} called {called} outside any sample, as on import"
            raise NotJudged(cause, remedy)
        return self._recording

    def _is_logged_in(self, request: HttpRequest) -> bool:
        given = request.headers.get("proxy-authorization", "").partition(" ")[2]
        if not given:
            return holds_login(request.caller_port, self.server.port, self._login)
        return secrets.compare_digest(given.encode(), base64.b64encode(self._login.encode()))

    def _unlisted(self, address: Address) -> NotJudged:
        host, program = clip(address.host, 100), self._program.key
        cause = f"the {program} called {host}, and a replay lets no call out that is not listed"
        remedy = (
            f"Add `hosts: {{{host}: record}}` to `{program}` and record again, or write `pass` to "
            f"let its calls out, or `refuse`. {_IF_A_MODELS}"
        )
        return NotJudged(cause, remedy)

    async def _carry(self, request: HttpRequest, address: Address) -> HttpResponse:
        from invary_ci.proxy.tunnel import carried  # it loads tornado

        recording, program = self._recording, self._program.key
        if recording and not address.is_loopback:
            recording.carried.add(address.host)
        try:
            response = await carried(request, address)
        except (OSError, ValueError) as error:
            reason = clip(str(error) or "it timed out", 100)
            cause = f"the {program} called {address.host}, which cannot be reached: {reason}"
            if recording and address.is_loopback:
                recording.unanswered.add(address.host_and_port)
            else:
                remedy = f"Check the network, or list the host as `record` in `{program}.hosts`."
                self._note_error(Problem("outage", cause, f"{remedy} {_IF_A_MODELS}"))
            # As near as a proxy comes to a refused connection, which a program may be waiting out.
            return (
                HttpResponse.of(502, {"error": cause})
                if request.method == "CONNECT"
                else HttpResponse(0)
            )
        if recording:  # only the last try counts, as a program may wait for a server to start
            recording.unanswered.discard(address.host_and_port)
        return response

    def _note_error(self, problem: Problem) -> None:
        """The program meets an error that is not its own, and may be able to handle it."""
        if self._recording:
            self._recording.network_error = self._recording.network_error or problem

    def _certificate_refused(self, host: str) -> None:
        cause = f"the {self._program.key} did not accept Invary's certificate for {host}"
        remedy = (
            "Let its HTTP client trust the file in SSL_CERT_FILE or NODE_EXTRA_CA_CERTS. "
            "gRPC cannot be recorded, so have such a client use REST."
        )
        self._note_error(Problem("unjudgeable", cause, remedy))
