"""Live calls to one provider: its key, pacing, retries, and knowing when to stop."""

import asyncio
import random
import time
from collections.abc import Callable, Hashable, Mapping
from contextlib import nullcontext, suppress
from email.utils import parsedate_to_datetime

import httpx
from msgspec.structs import replace

from invary_ci.calls.credentials import SET_CREDENTIALS, Credentials, credentials_for
from invary_ci.calls.forwarded import Forwarded, Received, Relay, stored_headers
from invary_ci.calls.transport import Connection, proxy_for
from invary_ci.common.errors import Problem
from invary_ci.common.redaction import Redactor
from invary_ci.project.providers import Provider
from invary_ci.wire.reply import Reply
from invary_ci.wire.response import read_response

# Seconds between single calls. They span a minute, and end quietly enough for a provider that
# counts refused calls against the limit.
PAUSES = (1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 30.0)


class Throttle:
    """Once one of a provider's calls is throttled, they go one at a time until an answer."""

    def __init__(self) -> None:
        self.next_start = 0.0
        self._since: float | None = None
        self._pauses: list[float] = []

    def starting(self) -> None:
        if self._pauses:
            self.next_start = time.monotonic() + self._pauses.pop(0)

    def answered(self) -> None:
        self.next_start, self._since, self._pauses = 0.0, None, []

    def may_pass(self) -> bool:
        """Notes a throttled call. False once the pauses have gone by with no answer."""
        if self._since is None:
            self._since, self._pauses = time.monotonic(), list(PAUSES)
            self.starting()
        return time.monotonic() < self._since + sum(PAUSES)


DEFAULT_CONCURRENCY = 4
_FIRST_PAUSE = {"throttled": 1.0, "outage": 0.5, "ended_early": 0.5}  # the kinds that are retried
_LONGEST_PAUSE = 60.0
_SECONDS_APART, _SECONDS_TO_OPEN_ALL = 0.004, 0.15  # for new connections
FINAL_ERRORS = ("balance", "key", "model", "redirect")
# So many calls in a row that used up their tries mean that the provider is down, not one case.
_DOWN_AFTER_CALLS, _DOWN_AFTER_CASES = 5, 3
_REPEATS_THE_KEY = Problem(
    "unreadable",
    "the reply repeats the key in a form that cannot be redacted, so it was dropped",
    "Find out what shows the key to the model, and replace the key.",
)


class Limits:
    """What all the providers of a run share."""

    def __init__(self, max_calls: int | None = None, concurrency: int | None = None) -> None:
        self.max_calls = max_calls
        self.concurrency = concurrency
        self.sent = 0
        self.clients: dict[str, Client] = {}  # by their providers' names
        self.in_flight = asyncio.Semaphore(concurrency) if concurrency else nullcontext()
        self.halt: Callable[[], Problem | None] = lambda: None  # why no reply could be kept

    def exhausted(self) -> Problem | None:
        if self.max_calls is None or self.sent < self.max_calls:
            return self.halt()
        remedy = "Raise --max-calls; --dry-run counts the calls."
        return Problem("budget", f"the budget of {self.max_calls:,} calls ran out", remedy)


class Client:
    def __init__(self, provider: Provider, limits: Limits) -> None:
        self.provider = provider
        self.width = provider.concurrency or limits.concurrency or DEFAULT_CONCURRENCY
        self.limits = limits
        limits.clients[provider.name] = self
        self._others: list[Client] = []
        self._own = Forwarded(provider, "POST", provider.url, {})  # how Invary's own requests go
        found = credentials_for(provider)
        self._credentials = (
            found if isinstance(found, Credentials) else Credentials({}, Redactor(()))
        )
        self._stopped = found if isinstance(found, Problem) else None
        try:
            self._url, self._proxy = httpx.URL(provider.url), proxy_for(provider.url)
        except (httpx.InvalidURL, ValueError) as error:
            self._stopped = Problem("model", f"`base_url` is no URL: {error}", "Mend invary.yaml.")
        self._free = asyncio.Semaphore(self.width)
        self._idle: list[Connection] = []
        self._opening = asyncio.Lock()
        self._next_start = 0.0
        self._throttle = Throttle()
        self._given_up: list[Hashable] = []

    def beside(self, provider: Provider) -> "Client":
        """The run's one client of any provider that a program calls."""
        if provider.name == self.provider.name:
            return self
        if provider.name not in self.limits.clients:
            self._others.append(Client(provider, self.limits))
        return self.limits.clients[provider.name]

    async def send(
        self,
        request: bytes,
        case: Hashable = None,
        patient: bool = True,
        forwarded: Forwarded | None = None,
    ) -> Received:
        """Not `patient`: only a throttle is retried, for a caller who is after the error itself."""
        received = await self._send(request, patient, how := forwarded or self._own)
        failed = received.reply.problem
        if not (failed and failed.kind in how.handled):
            self._note(received, case)
        return received

    async def send_optional(self, request: bytes) -> Received:
        """Its failure says nothing of the provider: it may name a model that has been retired."""
        return await self._send(request, patient=False, how=self._own)

    async def _send(self, request: bytes, patient: bool, how: Forwarded) -> Received:
        if (signer := self._credentials.signer) and not self._stopped:
            self._stopped = signer.renew()
        if self._credentials.secrets.finds(request.decode("latin-1")):
            remedy = "A cassette would store it. Take the key out of the suite and its files."
            return Received(Reply(problem=Problem("refused", "the request holds the key", remedy)))
        async with self._free:
            return await self._send_with_retries(request, patient, how)

    async def aclose(self) -> None:
        while self._idle:
            await self._idle.pop().aclose()
        for other in self._others:
            await other.aclose()

    async def _send_with_retries(self, request: bytes, patient: bool, how: Forwarded) -> Received:
        attempts = tries = 0
        relay = Relay(how.relay, self._credentials.secrets) if how.relay else None
        retried = _FIRST_PAUSE.keys() if patient else {"throttled"}
        while True:
            await self._pace()
            async with self.limits.in_flight:
                if barred := self._stopped or self.limits.exhausted():
                    return Received(Reply(problem=barred), attempts=attempts)
                self.limits.sent += 1
                received, asked_pause = await self._attempt(request, how, relay)
            attempts += 1
            if relay and relay.sent:  # the program has had a part of this very reply
                retried = set()
            failed = received.reply.problem
            if not failed:
                self._throttle.answered()
            elif retried and self._waits_out(failed, asked_pause):
                continue
            tries += 1
            if not failed or failed.kind not in retried or tries > self.provider.retries:
                return replace(received, attempts=attempts)
            if asked_pause is None:
                pause = _FIRST_PAUSE[failed.kind] * 2 ** (tries - 1)
                await asyncio.sleep(min(pause, _LONGEST_PAUSE) * random.uniform(0.5, 1))
            else:  # the provider asked this of all our calls, not just of this one
                resume = time.monotonic() + min(asked_pause, _LONGEST_PAUSE)
                self._next_start = max(self._next_start, resume)

    def _waits_out(self, failed: Problem, asked_pause: float | None) -> bool:
        """A limit is usually by the minute, which a call's few tries would not outlast."""
        if failed.kind != "throttled" or asked_pause is not None or not self.provider.retries:
            return False
        return self._throttle.may_pass()

    async def _pace(self) -> None:
        while not (self._stopped or self.limits.exhausted()):
            wait = max(self._next_start, self._throttle.next_start) - time.monotonic()
            if wait <= 0:
                self._throttle.starting()
                if self.provider.rpm:
                    self._next_start = time.monotonic() + 60 / self.provider.rpm
                return
            await asyncio.sleep(min(wait, 1))

    async def _new_connection(self) -> Connection:
        """A little apart: calls that start together stay in step, and each waits for the rest."""
        async with self._opening:
            await asyncio.sleep(min(_SECONDS_APART, _SECONDS_TO_OPEN_ALL / self.width))
            return Connection(self.provider, self._proxy)

    async def _attempt(
        self, request: bytes, how: Forwarded, relay: Relay | None
    ) -> tuple[Received, float | None]:
        connection = self._idle.pop() if self._idle else await self._new_connection()
        try:
            got = await connection.send(self._request(request, how), relay)
        finally:
            self._idle.append(connection)
        secrets, cut = self._credentials.secrets, got.reply.problem
        body = secrets.redact_body(got.body)
        if how.is_chat or got.status >= 300:
            reply = read_response(got.status, body, self.provider.preset)
        else:
            reply = Reply(problem=cut, wire=how.provider.wire)
        # A reply that was whole before its connection broke is judged like any other.
        if cut and (reply.problem or cut.kind == "too_large"):
            reply = Reply(problem=replace(cut, cause=secrets.redact(cut.cause)))
        elif secrets and secrets.finds(repr(reply)):  # in fragments that only the parser could join
            reply, body = Reply(problem=_REPEATS_THE_KEY), b""
        content_type = secrets.redact(got.content_type or "application/json")
        # A program's client decodes the reply by its charset.
        content_type = content_type.partition(";")[0] if how is self._own else content_type
        reply = self._explained(reply, how.provider)
        kept = {} if how.is_chat else stored_headers(got.headers, secrets.redact)
        received = replace(got, reply=reply, content_type=content_type, body=body, headers=kept)
        return received, _retry_after(got.headers)

    def _request(self, body: bytes, how: Forwarded) -> httpx.Request:
        headers, called, url = self._credentials.headers, how.provider, how.url
        if how.is_chat:
            url, body = called.format.outgoing(url, body)
        if called != self.provider and isinstance(found := credentials_for(called), Credentials):
            headers = found.headers  # another format has the key in another header
        content_type = how.headers.get("content-type", headers["content-type"])
        headers = {**how.headers, **headers, "content-type": content_type}
        parsed = self._url if url == self.provider.url else url  # parsing one is slow
        request = httpx.Request(how.method, parsed, headers=headers, content=body)
        if self._credentials.signer:
            self._credentials.signer.sign(request)
        return request

    def _explained(self, reply: Reply, called: Provider) -> Reply:
        failed, wire = reply.problem, called.wire
        # A call that the provider withheld comes as an error, which is alike in every format.
        is_own = reply.wire in (wire, called.format.replies_as)
        if not failed and not is_own and not any(c.rejection for c in reply.choices):
            cause = f"the request was in the `{wire}` format, and the reply in `{reply.wire}`"
            remedy = "Check the provider's `wire` and `base_url` in invary.yaml."
            return Reply(problem=Problem("unreadable", cause, remedy))
        if not failed or failed.kind != "key" or self.provider.key_variables:
            return reply
        if self.provider.format.is_signed:
            is_sent = self._credentials.signer or "authorization" in self._credentials.headers
            remedy = f"No key was sent. {SET_CREDENTIALS} A key for a gateway needs `api_key_env`."
            return reply if is_sent else replace(reply, problem=replace(failed, remedy=remedy))
        remedy = "No key was sent: a preset's key goes only to its own hosts. Set `api_key_env`."
        remedy = remedy if self.provider.preset else "No key was sent. Set `api_key_env`."
        return replace(reply, problem=replace(failed, remedy=remedy))

    def _note(self, received: Received, case: Hashable) -> None:
        failed = received.reply.problem
        if failed is None:
            self._given_up.clear()
        elif failed.kind in FINAL_ERRORS:
            self._stopped = self._stopped or failed
        elif failed.kind in _FIRST_PAUSE or failed.kind == "deadline":
            self._given_up.append(case)
            calls, cases = len(self._given_up), len(set(self._given_up))
            if calls >= _DOWN_AFTER_CALLS and cases >= _DOWN_AFTER_CASES:
                self._stopped = self._stopped or failed


def _retry_after(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
