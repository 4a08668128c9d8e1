"""One sample's calls against its cassette: each is replayed, or else sent and recorded."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.base.problem import NotJudged, Problem
from invary_ci.base.records import UNKNOWN
from invary_ci.base.text import clip, quoted
from invary_ci.base.urls import matched_url
from invary_ci.calls.cassette import Interaction, Slot, Target
from invary_ci.calls.recorder import Exchange, Recorder
from invary_ci.proxy.matching import Comparison, has_varied, in_call_order
from invary_ci.proxy.naming import Names
from invary_ci.proxy.program_secrets import ProgramSecrets
from invary_ci.wire.fragments import substituted, whole_texts
from invary_ci.wire.reply import Reply
from invary_ci.wire.request import request_bytes
from invary_ci.wire.values import loads

if TYPE_CHECKING:
    from invary_ci.calls.client import Received


class Call(Struct, frozen=True):
    target: Target
    method: str
    url: str
    body: Any  # a JSON object, or else text
    features: str = ""
    named_model: str = ""  # where the body has the provider's model in its place


class Answer(Struct, frozen=True):
    exchange: Exchange
    interaction: Interaction
    body: bytes  # with this run's ids and times


class RecordedCalls:
    def __init__(
        self,
        recorder: Recorder,
        first: Slot,
        count: Callable[[Exchange], None],
        names: Names,
        secrets: ProgramSecrets,
        program: str,
    ) -> None:
        self._recorder, self._first, self._count = recorder, first, count
        self._names, self.secrets, self._program = names, secrets, program
        self._turns: set[int] = set()
        self._used: list[Interaction] = []
        self.made: list[Interaction] = []  # replayed or live

    def unmade(self) -> list[Interaction]:
        """The sample's own recordings that no call has asked for."""
        own = self._recorder.calls_of(self._first.variant, self._first.sample)
        return [each for each in own if not any(each is used for used in self._used)]

    async def answer(
        self,
        call: Call,
        send: Callable[[], Awaitable[Received]],
        is_evidence: Callable[[Problem], bool] = lambda problem: False,
    ) -> Answer:
        """Raises NotJudged. An error that `is_evidence` is recorded like any reply."""
        try:
            found, edit = self._replayed(call)
            if found:
                self._count(found.exchange)
                self.made.append(found.interaction)
                return found
            asked, values = self._stored(call)
        except (TimeoutError, RecursionError):
            cause = f"the {self._program}'s request is too complex to match"
            raise NotJudged(
                cause, f"Simplify the patterns of `{self._program}.volatile`."
            ) from None
        if problem := self._recorder.why_not_live(asked, partial(self._why_missed, asked, edit)):
            if is_write(asked) and problem.kind == "unrecorded":
                remedy = (
                    f"Check that this call is meant, since recording sends it. {problem.remedy}"
                )
                problem = Problem(problem.kind, problem.cause, remedy)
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
            redacted = replace(got, body=kept, reply=self.secrets.redact_in(got.reply))
            exchange = self._recorder.keep(asked, redacted, is_kept)
        self._count(exchange)
        if exchange.interaction is None:
            problem = exchange.reply.problem
            assert problem is not None
            raise NotJudged(problem.cause, problem.remedy, problem.kind)
        self.made.append(exchange.interaction)
        return Answer(exchange, exchange.interaction, got.body)

    def _replayed(self, call: Call) -> tuple[Answer | None, tuple[str, str] | None]:
        """The answer, or else the constant whose edit is all that hinders one, if there is such."""
        now, edit = [matched_url(call.url), in_call_order(call.body)], None
        for each in self._unused():
            if (each.target, each.method) != (call.target, call.method):
                continue
            comparison = Comparison(each, self._names, partial(self._has_varied, each))
            body = document_of(each.request)
            if isinstance(body, dict) and call.target != "host":
                body = dict(sorted(body.items()))  # the order of a request's own keys means nothing
            then = [matched_url(each.url), in_call_order(body)]
            if each.features in (call.features, UNKNOWN) and comparison.same(then, now):
                return self._adopt(each, comparison), None
            edit = edit or comparison.edit
        return None, edit

    def _unused(self) -> list[Interaction]:
        """Its own recordings at any turn, since calls that are made at once arrive in any order."""
        variant = self._first.variant
        return [
            each
            for each in self._recorder.calls_for(variant, self._first.sample)
            if not any(each is used for used in self._used)
            and (each.slot.variant == variant or each.slot.turn not in self._turns)
        ]

    def _has_varied(self, recorded: Interaction, number: str) -> bool:
        variant = recorded.slot.variant
        others = [e for e in self._recorder.cassette.interactions if e.slot.variant == variant]
        return has_varied(number, recorded, others)

    def _adopt(self, found: Interaction, comparison: Comparison) -> Answer:
        self._names.ids = comparison.ids
        self._used.append(found)
        self._turns.add(found.slot.turn)
        now = self._values({f"time-{n}": value for n, value in enumerate(comparison.times, 1)})
        changes = {
            old: now[name] for name, old in found.renamed.items() if now.get(name, old) != old
        }
        changes |= comparison.numbers
        body = found.body
        if changes:
            body = substituted(body.decode(errors="surrogateescape"), changes).encode(
                errors="surrogateescape"
            )
        return Answer(self._recorder.reuse(found), found, body)

    def _stored(self, call: Call) -> tuple[Interaction, dict[str, str]]:
        """The call as a cassette would hold it, still with no reply, and its values by name."""
        named = self._names.named([call.url, in_call_order(call.body)])
        url, body = named.document
        turn = next(n for n in count() if n not in self._turns)
        self._turns.add(turn)
        asked = Interaction.unanswered(
            Slot(self._first.variant, self._first.sample, turn), url, bytes_of(body)
        )
        asked = replace(asked, method=call.method, target=call.target, features=call.features)
        return replace(asked, values=named.values, written=tuple(named.written)), self._values(
            named.times
        )

    def _values(self, times: Mapping[str, str]) -> dict[str, str]:
        by_value = {**self._names.local, **self._names.ids}
        return {name: value for value, name in by_value.items()} | dict(times)

    def _why_missed(self, asked: Interaction, edit: tuple[str, str] | None) -> str | None:
        if edit:
            return f"the request had {quoted(edit[0])}, and now has {quoted(edit[1])}"
        own = self._recorder.calls_of(asked.slot.variant, asked.slot.sample)
        left = [each for each in self._unused() if each in own and each.target == asked.target]
        if own and not left:
            what = "call of the model" if asked.target == "chat" else f"{asked.method} {asked.url}"
            return f"the {self._program} made one {what} more than was recorded"
        why = self._recorder.explain(asked, left) if left else None
        if why and asked.target == "host" and asked.url not in why:
            return f"in {asked.method} {clip(asked.url, 200)}, {why}"
        return why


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
