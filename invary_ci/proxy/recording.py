"""All that one sample sends through its endpoints: each call is replayed, or sent and recorded."""

from __future__ import annotations

import asyncio
import re
from bisect import insort
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.calls.cassette import Interaction, Slot, Target
from invary_ci.calls.mismatch import Mismatch, explain_miss
from invary_ci.calls.recorder import Exchange, Recorder, headers_digest
from invary_ci.common.errors import NotJudged, Problem
from invary_ci.common.names import matched_url
from invary_ci.common.records import UNKNOWN
from invary_ci.common.text import clip, quoted
from invary_ci.common.volatile import with_local_names
from invary_ci.project.program import Program
from invary_ci.project.providers import Provider
from invary_ci.proxy.matching import Comparison, has_varied
from invary_ci.proxy.naming import Constants, Names
from invary_ci.proxy.program_secrets import ProgramSecrets
from invary_ci.proxy.secret_holes import Filling, has_holes
from invary_ci.wire.comparing import in_call_order
from invary_ci.wire.formats import read_request
from invary_ci.wire.fragments import substituted, whole_texts
from invary_ci.wire.reply import Reply
from invary_ci.wire.request import request_bytes
from invary_ci.wire.response import read_response
from invary_ci.wire.values import loads

if TYPE_CHECKING:
    from invary_ci.calls.client import Received


class ProxiedCall(Struct, frozen=True):
    """As it goes on from the endpoint."""

    target: Target
    method: str
    url: str
    body: Any  # a JSON object, or else text
    provider: Provider  # of a host's call, the one under test
    features: str = ""
    named_model: str = ""  # where the body has the provider's model in its place


# The body has this run's ids and times, and also secrets, so only the program may get it.
Answered = tuple[Exchange, Interaction, bytes]


class Recording:
    def __init__(
        self,
        recorder: Recorder,
        first: Slot,
        program: Program,
        fixed_text: str,
    ) -> None:
        """`fixed_text` is what the user wrote for the program, in which nothing is volatile."""
        self.recorder, self._first = recorder, first
        self._program = program.key
        self.secrets = ProgramSecrets(recorder.root, program.passed)
        self.names = Names(Constants(fixed_text, recorder.root), {}, program.network.volatile)
        self.names.redact = self.secrets.redact
        self._turns: set[int] = set()
        self._used: list[Interaction] = []
        self.exchanges: list[Exchange] = []  # in the same order in every replay
        self.given_up: list[tuple[ProxiedCall, asyncio.Future[Answered]]] = []  # by the program
        self.problem: Problem | None = None  # why the sample cannot be judged
        self.network_error: Problem | None = None  # the first that the program was given
        # Errors that Invary gave in a provider's place, each after so many exchanges.
        self.turned_down: list[tuple[int, Problem]] = []
        self.carried: set[str] = set()  # the hosts that it reached unseen
        self.unanswered: set[str] = set()  # the loopback addresses at which nothing listens

    @property
    def chats(self) -> list[Exchange]:
        """Those in which a model replied. Errors are not among them."""
        return [each for each in self.exchanges if each.request and not each.reply.problem]

    @property
    def interactions(self) -> list[Interaction]:
        return [each.interaction for each in self.exchanges if each.interaction]

    @property
    def provider_error(self) -> Problem | None:
        """An error from outside that the program was given. If it then fails, this is why."""
        errors = (each.reply.problem for each in reversed(self.exchanges))
        return next(filter(None, errors), self.network_error)

    def stable(self, text: str) -> str:
        """For a report: the text without the ids and times that differ from run to run."""
        try:
            return self.names.in_report(text)
        except TimeoutError:
            return self.names.prepared(text)

    def unmade(self) -> list[Interaction]:
        """The sample's own recordings that no call has asked for."""
        own = self.recorder.calls_of(self._first.variant, self._first.sample)
        return [each for each in own if not any(each is used for used in self._used)]

    async def answer(
        self,
        call: ProxiedCall,
        send: Callable[[], Awaitable[Received]],
        is_evidence: Callable[[Problem], bool] = lambda problem: False,
    ) -> Answered:
        """Raises NotJudged. An error that `is_evidence` is recorded like any reply."""
        try:
            found, edit = self._replayed(call)
            if found:
                return self._collect(call, *found)
            asked, values = self._stored(call)
        except (TimeoutError, RecursionError):
            cause = f"the {self._program}'s request is too complex to match"
            raise NotJudged(
                cause, f"Simplify the patterns of `{self._program}.volatile`."
            ) from None
        if problem := self.recorder.why_not_live(asked, partial(self._why_missed, asked, edit)):
            if is_write(asked) and problem.kind == "unrecorded":
                remedy = (
                    f"Check that this call is meant, since recording sends it. {problem.remedy}"
                )
                problem = replace(problem, remedy=remedy, flags="")
            exchange = Exchange(Reply(problem=problem))
        else:
            got = await send()
            kept = self.secrets.redact_body(got.body)
            asked = replace(
                asked,
                renamed=_repeated(values, kept),
                reply_headers=got.headers,
                named_model=call.named_model,
            )
            is_kept = bool(got.reply.problem and is_evidence(got.reply.problem))
            exchange = self.recorder.keep(asked, replace(got, body=kept), is_kept)
        if exchange.interaction is None:
            self.exchanges.append(exchange)
            problem = exchange.reply.problem
            assert problem is not None
            raise NotJudged.of(problem)
        return self._collect(call, exchange, exchange.interaction, got.body)

    def _collect(
        self, call: ProxiedCall, exchange: Exchange, got: Interaction, body: bytes
    ) -> Answered:
        if call.target == "chat":
            # The checks see what the program sees, so that redaction changes no verdict.
            reply, request = exchange.reply, read_request(call.body)
            if exchange.replayed and body != got.body:
                reply = read_response(got.status, body, call.provider.preset)
            exchange = replace(exchange, reply=reply, request=request, named_model=call.named_model)
        insort(self.exchanges, exchange, key=lambda each: each.turn)
        return exchange, got, body

    def _replayed(self, call: ProxiedCall) -> tuple[Answered | None, tuple[str, str] | None]:
        """The answer, or else the constant whose edit is all that hinders one, if there is such."""
        now, edit = [matched_url(call.url), in_call_order(call.body)], None
        headers = (headers_digest(call.provider), UNKNOWN)
        for each in self._unused():
            if (each.target, each.method) != (
                call.target,
                call.method,
            ) or each.headers not in headers:
                continue
            comparison = Comparison(each, self.names, partial(self._has_varied, each))
            body = document_of(each.request)
            if isinstance(body, dict) and call.target != "host":
                body = dict(sorted(body.items()))  # the order of a request's own keys means nothing
            then = [matched_url(each.url), in_call_order(body)]
            filling = Filling(self.secrets, partial(with_local_names, local=self.names.local))
            if has_holes(each):
                then = filling.filled(then, now)
            if each.features in (call.features, UNKNOWN) and comparison.same(then, now):
                self.secrets.adopt(filling.fillers)
                body = self.secrets.put_back(self._adopt(each, comparison))
                return (self.recorder.reuse(each, call.provider), each, body), None
            edit = edit or comparison.edit
        return None, edit

    def _unused(self) -> list[Interaction]:
        """Its own recordings at any turn, since calls that are made at once arrive in any order."""
        variant = self._first.variant
        return [
            each
            for each in self.recorder.calls_for(variant, self._first.sample)
            if not any(each is used for used in self._used)
            and (each.slot.variant == variant or each.slot.turn not in self._turns)
        ]

    def _has_varied(self, recorded: Interaction, number: str) -> bool:
        variant = recorded.slot.variant
        others = [e for e in self.recorder.cassette.interactions if e.slot.variant == variant]
        return has_varied(number, recorded, others)

    def _adopt(self, found: Interaction, comparison: Comparison) -> bytes:
        """The recorded reply, with this run's ids and times."""
        self.names.ids = comparison.ids
        self._used.append(found)
        self._turns.add(found.slot.turn)
        now = self._values({f"time-{n}": value for n, value in enumerate(comparison.times, 1)})
        changes = {
            old: now[name] for name, old in found.renamed.items() if now.get(name, old) != old
        }
        changes |= comparison.numbers
        if not changes:
            return found.body
        return bytes_of(substituted(found.body.decode(errors="surrogateescape"), changes))

    def _stored(self, call: ProxiedCall) -> tuple[Interaction, dict[str, str]]:
        """The call as a cassette would hold it, still with no reply, and its values by name."""
        named = self.names.named([call.url, in_call_order(call.body)])
        url, body = named.document
        turn = next(n for n in count() if n not in self._turns)
        self._turns.add(turn)
        asked = Interaction.unanswered(
            Slot(self._first.variant, self._first.sample, turn), url, bytes_of(body)
        )
        asked = replace(
            asked,
            method=call.method,
            target=call.target,
            provider="" if call.provider == self.recorder.providers[0] else call.provider.name,
            features=call.features,
            headers=headers_digest(call.provider),
            values=named.values,
            written=tuple(named.written),
        )
        return asked, self._values(named.times)

    def _values(self, times: Mapping[str, str]) -> dict[str, str]:
        by_value = {**self.names.local, **self.names.ids}
        return {name: value for value, name in by_value.items()} | dict(times)

    def _why_missed(self, asked: Interaction, edit: tuple[str, str] | None) -> Mismatch | None:
        if edit:
            return Mismatch(f"the request had {quoted(edit[0])}, and now has {quoted(edit[1])}")
        own = self.recorder.calls_of(asked.slot.variant, asked.slot.sample)
        left = [each for each in self._unused() if each in own and each.target == asked.target]
        if own and not left:
            what = "call of the model" if asked.target == "chat" else f"{asked.method} {asked.url}"
            return Mismatch(f"the {self._program} made one {what} more than was recorded")
        # A recording may hold in clear what is a secret here.
        left = [replace(each, sent=self.secrets.redact_body(each.request)) for each in left]
        found = explain_miss(left, asked) if left else None
        if found and asked.target == "host" and asked.url not in found.why:
            return Mismatch(f"in {asked.method} {clip(asked.url, 200)}, {found.why}")
        return found


def is_write(call: Interaction) -> bool:
    """Whether it may change something at a recorded host."""
    return call.target == "host" and call.method not in ("GET", "HEAD", "OPTIONS")


def document_of(body: bytes) -> Any:
    text = body.decode(errors="surrogateescape")
    value = loads(text) if text.lstrip()[:1] in ("{", "[") else None
    return text if value is None else value


def bytes_of(document: Any) -> bytes:
    if isinstance(document, str):
        return document.encode(errors="surrogateescape")
    return request_bytes(document)


def _repeated(values: Mapping[str, str], body: bytes) -> dict[str, str]:
    """Not a time that is also part of another, as December 2 is of December 25."""
    text = "\n".join(whole_texts(body.decode(errors="replace")))
    found = {name: value for name, value in values.items() if value in text}
    return {
        name: value
        for name, value in found.items()
        if not name.startswith("time-")
        or not re.search(rf"\d{re.escape(value)}|{re.escape(value)}\d", text)
    }
