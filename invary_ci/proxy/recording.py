"""All that one sample sends through its endpoints: each call is replayed, or sent and recorded."""

import asyncio
import platform
import re
from bisect import insort
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, Self

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.calls.cassette import Callee, Interaction, Slot
from invary_ci.calls.forwarded import Received
from invary_ci.calls.mismatch import Mismatch, explain_miss
from invary_ci.calls.recorder import Exchange, Recorder, headers_digest
from invary_ci.calls.secrets import Secrets
from invary_ci.common.errors import NotJudged, Problem, ProblemKind
from invary_ci.common.holes import Place
from invary_ci.common.names import matched_url
from invary_ci.common.records import UNKNOWN
from invary_ci.common.secret_rules import is_placeholder
from invary_ci.common.text import clip, quoted
from invary_ci.common.volatile import HEX_WORD, SHORTEST_ID, whole_word
from invary_ci.project.program import Program
from invary_ci.project.providers import Provider
from invary_ci.proxy.bodies import bytes_of, document_of
from invary_ci.proxy.matching import Fitting, compared, has_shape_of, pairs
from invary_ci.proxy.misses import Beside, beside, error_told, is_one_word, volatile_line
from invary_ci.proxy.naming import Leaf, Names
from invary_ci.proxy.twins import Twins, in_other_order
from invary_ci.wire.fragments import substituted, whole_texts
from invary_ci.wire.reply import Reply
from invary_ci.wire.response import read_response

if TYPE_CHECKING:
    from invary_ci.proxy.lender import Lender  # it loads tornado

CHECK_WRITE = "Check that this call is meant, since recording sends it."
_OF_THE_ACCOUNT = (401, 402, 408, 429)  # or of the moment, whatever the error's words say


class ProxiedCall(Struct, frozen=True):
    """As it goes on from the endpoint."""

    target: Callee
    method: str
    url: str
    body: Any  # a JSON object, or else text
    provider: Provider  # with the call's format and URL; of a host's call, the one under test
    features: str = ""
    named_model: str = ""  # where the body has the provider's model in its place
    is_tested: bool = True  # its provider is the suite's
    handled: tuple[ProblemKind, ...] = ()  # errors that go to the program, and end no run
    # Is given a recorded reply before we read it, so that the program need not wait for that.
    pass_on: Callable[[Interaction, bytes], None] = lambda found, body: None

    def is_evidence(self, got: Received) -> bool:
        """Whether it is an error that is recorded like any reply."""
        failed, is_passing = got.reply.problem, got.status in _OF_THE_ACCOUNT or got.status >= 500
        return bool(failed and failed.kind in self.handled and not is_passing)

    def is_like(self, recorded: Interaction) -> bool:
        """In all but the URL and the body. Providers on loopback differ only in their ports, which
        are not matched, and so in their names.
        """
        is_named = recorded.provider == self.provider.name or (
            self.is_tested and not recorded.provider
        )
        return (
            (is_named or matched_url(self.url) == self.url)
            and (recorded.target, recorded.method) == (self.target, self.method)
            and recorded.features in (self.features, UNKNOWN)
            and recorded.headers in (headers_digest(self.provider), UNKNOWN)
        )


class Sent(Struct):
    """A new call. Its holes are known only after a second run, and it is then stored again."""

    interaction: Interaction
    document: Any  # prepared, and still with no holes
    patterns: Sequence[str]  # those that were declared by then


# The body has this run's ids and times, and also secrets, so only the program may get it.
Answered = tuple[Exchange, Interaction, bytes]
Send = Callable[[], Awaitable[Received]]


class Recording:
    lender: "Lender"  # its endpoint's, once it is attached to one

    def __init__(
        self,
        recorder: Recorder,
        first: Slot,
        program: Program,
        fixed_text: str,
    ) -> None:
        """`fixed_text` is what the user wrote for the program, in which nothing is volatile."""
        self.recorder, self.first, self.program = recorder, first, program
        self.is_replay = recorder.mode == "replay"
        self.secrets = Secrets(recorder.root, program.passed)
        self.names = Names(fixed_text, program.network.volatile, _machine_patterns())
        self.names.redact = self.secrets.redact
        self.order = 0  # in which identical requests get their replies
        self.is_rearranged = False  # a request had those in another order than was recorded
        self.moved: set[str] = set()  # the replies that it had in another place
        self._under_way: set[int] = set()  # the turns of new calls of the model
        self._at_once: set[int] = set()
        self._turns: set[int] = set()
        self._used: set[int] = set()  # by identity
        self._documents: dict[int, tuple[Interaction, Any]] = {}  # each recording is parsed once
        self._learned = 0  # the places that the new calls were last stored with
        self.sent: dict[int, Sent] = {}  # by turn
        # The words of an interrupted run that are taken for holes, with this run's. None: none are.
        self.guesses: dict[str, str] | None = {}
        self.exchanges: list[Exchange] = []  # in the same order in every replay
        self.given_up: list[tuple[ProxiedCall, asyncio.Future[Answered]]] = []  # by the program
        self.problem: Problem | None = None  # why the sample cannot be judged
        self.network_error: Problem | None = None  # the first that the program was given
        # Errors that Invary gave in a provider's place, each after so many exchanges.
        self.turned_down: list[tuple[int, Problem]] = []
        self.printed = ""  # its output, its error and its log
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

    def anew(self, order: int = 0) -> "Recording":
        other = Recording(self.recorder, self.first, self.program, self.names.fixed_text)
        other.order = order
        return other

    def stable(self, text: str) -> str:
        """For a report: the text without the ids and times that differ from run to run."""
        unseen = [
            whole_word(word)
            for word in set(re.findall(HEX_WORD, text))
            if word in self.printed
            and not any(word.encode() in each.request + each.body for each in self.interactions)
        ]
        try:
            return self.names.in_report(text, unseen)
        except TimeoutError:
            return str(self.names.prepared(text))

    def portable(self, text: str) -> str:
        """The same on every machine: without its secrets and paths, and the words that vary."""
        text = self.secrets.with_holes(text)
        try:
            return self.names.in_output(text)
        except TimeoutError:
            return text

    def headers_of(self, got: Interaction) -> dict[str, str]:
        """Of its reply, as the program gets them."""
        return {"content-type": got.content_type} | {
            name: self.secrets.put_back(value.encode()).decode(errors="replace")
            for name, value in got.reply_headers.items()
        }

    def has_host(self, origin: str) -> bool:
        """Whether calls to it may replay as those to any other host."""
        calls = self.recorder.calls_for(*self.first.sample_key)
        own = matched_url(origin) + "/"
        return any(e.target == "host" and matched_url(e.url).startswith(own) for e in calls)

    def unmade(self) -> list[Interaction]:
        """The sample's own recordings that no call has asked for."""
        own = self.recorder.calls_of(*self.first.sample_key)
        return [each for each in own if id(each) not in self._used]

    async def answer(self, call: ProxiedCall, send: Send) -> Answered:
        """Raises NotJudged."""
        if found := self._verbatim(call):
            return self._collect(call, *found)
        with self._within_limits():
            now = compared(call.url, call.body)
            found, edit = self._replayed(call, now)
            if found:
                return self._collect(call, *found)
            sent = self._new(call, now)
            asked = self._as_stored(sent)
            if found := self._resumed(call, now, sent, asked):
                return self._collect(call, *found)
        self._turns.add(asked.slot.turn)
        if problem := self.recorder.why_not_live(asked, partial(self._why_missed, asked, edit)):
            if is_write(asked) and problem.kind == "unrecorded":
                problem = replace(problem, remedy=f"{CHECK_WRITE} {problem.remedy}", flags="")
            exchange = Exchange(Reply(problem=problem))
        else:
            got = await (self._among_others(asked, send) if call.target == "chat" else send())
            kept = self.secrets.redact_body(got.body)
            asked = replace(asked, at_once=asked.slot.turn in self._at_once)
            sent.interaction = replace(
                asked, body=kept, reply_headers=got.headers, named_model=call.named_model
            )
            asked = self._as_stored(sent)
            exchange = self.recorder.keep(asked, replace(got, body=kept), call.is_evidence(got))
        if exchange.interaction is None:
            self.exchanges.append(exchange)
            problem = exchange.reply.problem
            assert problem is not None
            raise NotJudged.of(problem)
        if self.recorder.mode != "live":
            self.sent[asked.slot.turn] = replace(sent, interaction=exchange.interaction)
        return self._collect(call, exchange, exchange.interaction, got.body)

    def store_again(self, turn: int) -> Interaction:
        """A new call, with the holes that are known by now."""
        sent = self.sent[turn]
        if (stored := self._as_stored(sent)) != sent.interaction:
            self.recorder.amend(stored)
            self.exchanges[:] = [
                replace(each, interaction=stored) if each.interaction is sent.interaction else each
                for each in self.exchanges
            ]
            sent.interaction = stored
        return sent.interaction

    def store_what_was_learned(self) -> bool:
        """Whether there was anything."""
        learned = sum(len(self.names.learned.get(leaf, ())) for leaf in self.names.leaves)
        if learned == self._learned:
            return False
        self._learned = learned
        for turn in sorted(self.sent):
            self.store_again(turn)
        return True

    def takes_holes_of(self, other: Self) -> bool:
        """If its new calls are the other's, but for their holes and the provider's own ids."""
        left, names = list(other.sent.values()), self.names.copy()
        filled: list[tuple[Leaf, dict[Place, str]]] = []
        if len(left) != len(self.sent):
            return False
        for _, sent in sorted(self.sent.items()):
            own = sent.interaction
            for number, theirs in enumerate(each.interaction for each in left):
                comparison = Fitting(theirs, names, self.secrets)
                found = pairs(other._document(theirs), sent.document, own.target)
                is_like = (theirs.method, theirs.features) == (own.method, own.features)
                if is_like and all(each.is_fresh or comparison.same(each) for each in found):
                    names.values = comparison.fit.values
                    filled += comparison.filled.items()
                    del left[number]
                    break
            else:
                return False
        for leaf, places in filled:
            self.names.learned[leaf] = places | self.names.learned.get(leaf, {})
        return True

    async def _among_others(self, asked: Interaction, send: Send) -> Received:
        self._under_way.add(asked.slot.turn)
        if len(self._under_way) > 1:
            self._at_once |= self._under_way
        try:
            return await send()
        finally:
            self._under_way.remove(asked.slot.turn)

    @contextmanager
    def _within_limits(self) -> Iterator[None]:
        try:
            yield
        except (TimeoutError, RecursionError):
            program = self.program.key
            cause = f"the {program}'s request is too complex to match"
            raise NotJudged(cause, f"Simplify the patterns of `{program}.volatile`.") from None

    def _collect(
        self, call: ProxiedCall, exchange: Exchange, got: Interaction, body: bytes
    ) -> Answered:
        if call.target == "chat":
            # The checks see what the program sees, so that redaction changes no verdict.
            reply, request = exchange.reply, call.provider.format.read_request(call.body)
            if not exchange.live_calls and (body != got.body or not exchange.replayed):
                reply = read_response(got.status, body, call.provider.preset)
            exchange = replace(exchange, reply=reply, request=request, named_model=call.named_model)
        if call.target != "host":
            exchange = replace(exchange, provider=call.provider)
        insort(self.exchanges, exchange, key=lambda each: each.turn)
        return exchange, got, body

    def _verbatim(self, call: ProxiedCall) -> Answered | None:
        """Most requests are the next recorded one byte for byte, and need no parsing."""
        each = next(filter(call.is_like, self._unused()), None)
        if each is None or each.holes or self.recorder.is_journaled(each):
            return None
        with self._within_limits():
            if matched_url(each.url) != matched_url(call.url):
                return None
            if each.request != bytes_of(call.body):
                return None
            return self._take(call, Fitting(each, self.names, self.secrets))

    def _replayed(
        self, call: ProxiedCall, now: Any
    ) -> tuple[Answered | None, tuple[str, str] | None]:
        """The answer, or else the date whose edit hinders one, if there is such."""
        edit = None
        for each in filter(call.is_like, self._unused()):
            if self.recorder.is_journaled(each):
                continue
            if (fitting := self._compare(each, now)).is_same:
                return self._take(call, fitting), None
            edit = edit or fitting.fit.edit
        twins = Twins.among(self.exchanges)
        if twins and self.recorder.recorded(*twins.sample).order:
            left = (each for each in self._unused() if not self.recorder.is_journaled(each))
            for each, other in self._rearranged(twins, filter(call.is_like, left), now):
                if (fitting := self._compare(each, other)).is_same:
                    self.is_rearranged = True
                    self.moved |= twins.moved(other, now)
                    return self._take(call, fitting), None
        return None, edit

    def _rearranged(
        self, twins: Twins, left: Iterable[Interaction], now: Any
    ) -> Iterator[tuple[Interaction, Any]]:
        """Those that have the same of their replies as this request, and it in their order."""
        prepared = self.names.prepared(now)
        for each in left:
            if other := twins.rearranged(self._document(each), prepared):
                yield each, other

    def _resumed(
        self, call: ProxiedCall, now: Any, sent: Sent, asked: Interaction
    ) -> Answered | None:
        """What an interrupted run paid for may still lack its holes, so any word may differ. The
        second run then shows whether each of those was a hole.
        """
        paid = filter(self.recorder.is_journaled, filter(call.is_like, self._unused()))
        left = [each for each in paid if each.slot.turn not in self._turns]
        if not left or self.guesses is None:
            return None
        found = next((each for each in left if self._compare(each, now).is_same), None)
        if found is None:
            found, near = self._nearest(left, asked)
            if not all(each.is_hole and "<id-" not in each.old for each in near.others):
                return None
            self.guesses |= {each.old: each.new for each in near.others}
        exchange, _, body = self._take(call, self._compare(found, now), self.guesses)
        assert exchange.interaction is not None
        kept = replace(exchange.interaction, body=self.secrets.redact_body(body))
        sent.interaction = self._as_stored(replace(sent, interaction=kept))
        self.recorder.amend(sent.interaction)
        self.sent[found.slot.turn] = sent
        return replace(exchange, interaction=sent.interaction), sent.interaction, body

    def _nearest(
        self, left: Sequence[Interaction], asked: Interaction
    ) -> tuple[Interaction, Beside]:
        now = compared(asked.url, document_of(asked.request))
        alike = [e for e in left if has_shape_of(self._document(e), now, e.target)]
        at_turn = [each for each in left if each.slot.turn == asked.slot.turn]
        besides = (
            (each, beside(self._document(each), now, each.target, self.names.copy()))
            for each in alike or at_turn or left
        )
        return min(besides, key=lambda found: found[1].distance)

    def _compare(self, recorded: Interaction, now: Any) -> Fitting:
        fitting = Fitting(recorded, self.names, self.secrets)
        fitting.compare(self._document(recorded), now)
        return fitting

    def _document(self, recorded: Interaction) -> Any:
        if id(recorded) not in self._documents:
            document = compared(recorded.url, document_of(recorded.request))
            self._documents[id(recorded)] = recorded, document
        return self._documents[id(recorded)][1]

    def _unused(self) -> list[Interaction]:
        """Its own recordings at any turn, since calls that are made at once arrive in any order."""
        variant = self.first.variant
        calls = self.recorder.calls_for(variant, self.first.sample)
        return [
            each
            for each in in_other_order(calls, self.order, variant)
            if id(each) not in self._used
            and (each.slot.variant == variant or each.slot.turn not in self._turns)
        ]

    def _take(self, call: ProxiedCall, fitting: Fitting, words: Mapping[str, str] = {}) -> Answered:
        """The recorded reply, with what fills its holes in this run."""
        found, fit = fitting.recorded, fitting.fit
        self.secrets.adopt(fitting.fillers)
        self.names.values = fit.values
        self._used.add(id(found))
        self._turns.add(found.slot.turn)
        self._documents.pop(id(found), None)
        times = {f"time-{n}": value for n, value in enumerate(fit.times, 1)}
        now, then = self._values(times), found.renamed | fitting.declared_since
        changes = {old: now[name] for name, old in then.items() if now.get(name, old) != old}
        dates = {f"time-{old}": old for old in fit.moved}
        for old in _repeated(dates, found.body).values():
            changes[old] = fit.moved[old]
            self.names.recorded_dates[changes[old]] = old
        body = found.body
        if changes := {**changes, **words}:
            body = bytes_of(substituted(body.decode(errors="surrogateescape"), changes))
        call.pass_on(found, filled := self.secrets.put_back(body))
        return self._exchange(call, found), found, filled

    def _exchange(self, call: ProxiedCall, found: Interaction) -> Exchange:
        return self.recorder.reuse(found, call.provider)

    def _new(self, call: ProxiedCall, now: Any) -> Sent:
        return Sent(self._unanswered(call), self.names.prepared(now), tuple(self.names.patterns()))

    def _unanswered(self, call: ProxiedCall) -> Interaction:
        turn = next(n for n in count() if n not in self._turns)
        return replace(
            Interaction.unanswered(Slot(*self.first.sample_key, turn), call.url, b""),
            method=call.method,
            target=call.target,
            provider="" if call.provider == self.recorder.providers[0] else call.provider.name,
            features=call.features,
            headers=headers_digest(call.provider),
        )

    def _as_stored(self, sent: Sent) -> Interaction:
        named, own = self.names.named(sent.document, sent.patterns), sent.interaction
        origin = "/".join(own.url.split("/")[:3])
        return replace(
            own,
            url=named.document["url"].replace(matched_url(origin), origin, 1),
            sent=bytes_of(named.document["body"]),
            holes=named.holes,
            renamed=_repeated(self._values(named.times), own.body),
        )

    def _values(self, times: Mapping[str, str]) -> dict[str, str]:
        local = {name: value for value, name in self.names.local.items()}
        return local | self.names.values | dict(times)

    def _why_missed(self, asked: Interaction, edit: tuple[str, str] | None) -> Mismatch | None:
        if edit:
            return Mismatch(f"the request had {quoted(edit[0])}, and now has {quoted(edit[1])}")
        program, own = self.program.key, self.recorder.calls_of(*asked.slot.sample_key)
        left = [each for each in self.unmade() if each.target == asked.target]
        if own and not left:
            what = "call of the model" if asked.target == "chat" else f"{asked.method} {asked.url}"
            why = f"the {program} made one {what} more than was recorded"
            if told := error_told(asked.url, document_of(asked.request)):
                aside = ". But first see whether the code now fails on a recorded reply"
                return Mismatch(f'{why}, which tells the model "{told}"', aside=aside)
            return Mismatch(why)
        if not left:
            return None
        # A recording may hold in clear what is a secret here.
        left = [replace(each, sent=self.secrets.redact_body(each.request)) for each in left]
        nearest, laid = self._nearest(left, asked)
        shown, others = laid.shown, laid.others
        url = asked.url if shown["url"] == matched_url(asked.url) else shown["url"]
        asked = replace(asked, url=url, sent=bytes_of(shown["body"]))
        found = explain_miss([nearest], asked)
        was, now = (each.provider or self.recorder.providers[0].name for each in (nearest, asked))
        if was != now and not others:
            return Mismatch(f"the call went to `{was}`, and now goes to `{now}`")
        if asked.target != "chat" and asked.url not in found.why:
            found = Mismatch(f"in {asked.method} {clip(asked.url, 200)}, {found.why}")
        is_of_model = asked.target == "chat" and any(e.pair.path == ("url",) for e in others)
        if (
            is_one_word(others)
            and not is_of_model
            and (line := volatile_line(others, self.names.volatile))
        ):
            aside = f". If that word differs in each run, add this under `{program}`: `{line}`"
            return replace(found, aside=aside)
        return found


def named_call(call: Interaction) -> str:
    return (
        "call of the model" if call.target == "chat" else f"`{call.method} {clip(call.url, 200)}`"
    )


def is_write(call: Interaction) -> bool:
    """Whether it may change something at a recorded host."""
    return call.target == "host" and call.method not in ("GET", "HEAD", "OPTIONS")


def _repeated(values: Mapping[str, str], body: bytes) -> dict[str, str]:
    """Not a time that is also part of another, as December 2 is of December 25."""
    # Joining a long stream's fragments is slow, and most values are paths, which few replies have.
    has_slash = b"/" in body or b"\\u002" in body
    if not (body and any(has_slash or "/" not in value for value in values.values())):
        return {}
    text = "\n".join(whole_texts(body.decode(errors="replace")))
    found = {name: value for name, value in values.items() if value in text}
    return {
        name: value
        for name, value in found.items()
        if not name.startswith("time-")
        or not re.search(rf"\d{re.escape(value)}|{re.escape(value)}\d", text)
    }


def _machine_patterns() -> list[str]:
    """Its name, unless that is a plain word. As the host of a URL, it says who is called."""
    name = platform.node()
    is_telling = len(name) >= SHORTEST_ID and not is_placeholder(name)
    return [f"(?<!://){whole_word(name)}"] if is_telling else []
