"""All that one sample sends through its endpoints: each call is replayed, or sent and recorded."""

import asyncio
import re
from bisect import insort
from collections.abc import Awaitable, Callable, Iterator, Mapping
from functools import partial
from itertools import count, filterfalse
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.calls.cassette import Callee, Interaction, Slot
from invary_ci.calls.forwarded import Received
from invary_ci.calls.mismatch import Mismatch
from invary_ci.calls.recorder import Exchange, Recorder, headers_digest
from invary_ci.calls.secrets import Secrets
from invary_ci.common.errors import NotJudged, Problem, ProblemKind
from invary_ci.common.names import matched_url
from invary_ci.common.records import UNKNOWN
from invary_ci.common.text import clip, quoted
from invary_ci.common.volatile import HEX_WORD, whole_word
from invary_ci.project.program import Program
from invary_ci.project.providers import Provider
from invary_ci.proxy.bodies import bytes_of
from invary_ci.proxy.matcher import Matcher, Sent
from invary_ci.proxy.matching import Fitting, compared
from invary_ci.proxy.misses import nearest_recording, one_call_more, why_missed
from invary_ci.proxy.twins import Twins, in_other_order
from invary_ci.wire.reply import Reply
from invary_ci.wire.response import read_response

if TYPE_CHECKING:
    from invary_ci.proxy.lender import Lender  # it loads the proxy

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
        secrets: Secrets | None = None,
    ) -> None:
        """`fixed_text` is what the user wrote for the program, in which nothing is volatile."""
        self.recorder, self.first, self.program = recorder, first, program
        self.is_replay = recorder.mode == "replay"
        self.secrets = secrets or Secrets(recorder.root, program.passed)
        self.matcher = Matcher(program, fixed_text, self.secrets)
        self.names = self.matcher.names
        self.order = 0  # in which identical requests get their replies
        self.delay = 0.0  # the seconds for which each reply is held back
        self.is_rearranged = False  # a request had those in another order than was recorded
        self.moved: set[str] = set()  # the replies that it had in another place
        self._under_way: set[int] = set()  # the turns of new calls of the model
        self._at_once: set[int] = set()
        self._turns: set[int] = set()
        self._used: set[int] = set()  # by identity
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

    def give_up(self) -> None:
        """Nothing is kept of this try, so that its sample can be taken again."""
        self.recorder.forget(self.first.sample_key)
        self.sent.clear()  # or its path would store them again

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
        if self.delay:
            await asyncio.sleep(self.delay)
        with self.matcher.within_limits():
            if found := self._verbatim(call):
                return self._collect(call, *found)
            now = compared(call.url, call.body)
            if found := self._replayed(call, now):
                return self._collect(call, *found)
            sent = self.matcher.new(self._unanswered(call), now)
            asked = self.matcher.as_stored(sent)
            if found := self._resumed(call, now, sent, asked):
                return self._collect(call, *found)
        self._turns.add(asked.slot.turn)
        if problem := self.recorder.why_not_live(asked, partial(self._why_missed, asked)):
            if is_write(asked) and problem.kind == "unrecorded":
                problem = replace(problem, remedy=f"{CHECK_WRITE} {problem.remedy}", flags="")
            exchange = Exchange(Reply(problem=problem))
        else:
            got = await (self._among_others(asked, send) if call.target == "chat" else send())
            kept = replace(got, body=self.secrets.redact_body(got.body))
            at_once = asked.slot.turn in self._at_once
            asked = replace(asked, body=kept.body, at_once=at_once, named_model=call.named_model)
            asked = self.matcher.as_stored(replace(sent, interaction=asked))
            exchange = self.recorder.keep(asked, kept, call.is_evidence(got))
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
        if (stored := self.matcher.as_stored(sent)) != sent.interaction:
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

    async def _among_others(self, asked: Interaction, send: Send) -> Received:
        self._under_way.add(asked.slot.turn)
        if len(self._under_way) > 1:
            self._at_once |= self._under_way
        try:
            return await send()
        finally:
            self._under_way.remove(asked.slot.turn)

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
        each = next(self._left_for(call), None)
        if each is None or each.holes or self.recorder.is_journaled(each):
            return None
        if matched_url(each.url) != matched_url(call.url) or each.request != bytes_of(call.body):
            return None
        return self._take(call, Fitting(each, self.names, self.secrets))

    def _replayed(self, call: ProxiedCall, now: Any) -> Answered | None:
        saved = partial(filterfalse, self.recorder.is_journaled)
        if fitting := self.matcher.first_same(saved(self._left_for(call)), now):
            return self._take(call, fitting)
        twins = Twins.among(self.exchanges)
        if twins and self.recorder.recorded(*twins.sample).order:
            for each, other in self.matcher.rearranged(twins, saved(self._left_for(call)), now):
                if (fitting := self.matcher.compare(each, other)).is_same:
                    self.is_rearranged = True
                    self.moved |= twins.moved(other, now)
                    return self._take(call, fitting)
        return None

    def _resumed(
        self, call: ProxiedCall, now: Any, sent: Sent, asked: Interaction
    ) -> Answered | None:
        """What an interrupted run paid for may still lack its holes, so any word may differ. The
        second run then shows whether each of those was a hole.
        """
        paid = filter(self.recorder.is_journaled, self._left_for(call))
        left = [each for each in paid if each.slot.turn not in self._turns]
        if not left or self.guesses is None:
            return None
        if not (fitting := self.matcher.first_same(left, now)):
            found, near = nearest_recording(self.matcher, left, asked)
            if not all(each.is_hole and "<id-" not in each.old for each in near.others):
                return None
            self.guesses |= {each.old: each.new for each in near.others}
            fitting = self.matcher.compare(found, now)
        exchange, found, body = self._take(call, fitting, self.guesses)
        assert exchange.interaction is not None
        kept = replace(exchange.interaction, body=self.secrets.redact_body(body))
        sent.interaction = self.matcher.as_stored(replace(sent, interaction=kept))
        self.recorder.amend(sent.interaction)
        self.sent[found.slot.turn] = sent
        return replace(exchange, interaction=sent.interaction), sent.interaction, body

    def _left_for(self, call: ProxiedCall) -> Iterator[Interaction]:
        """Its own recordings at any turn, since calls that are made at once arrive in any order."""
        variant = self.first.variant
        calls = self.recorder.calls_for(variant, self.first.sample)
        return (
            each
            for each in in_other_order(calls, self.order, variant)
            if id(each) not in self._used
            and (each.slot.variant == variant or each.slot.turn not in self._turns)
            and call.is_like(each)
        )

    def _take(self, call: ProxiedCall, fitting: Fitting, words: Mapping[str, str] = {}) -> Answered:
        found = fitting.recorded
        self._used.add(id(found))
        self._turns.add(found.slot.turn)
        call.pass_on(found, filled := self.matcher.filled_reply(fitting, words))
        return self._exchange(call, found), found, filled

    def _exchange(self, call: ProxiedCall, found: Interaction) -> Exchange:
        return self.recorder.reuse(found, call.provider)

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

    def _why_missed(self, asked: Interaction) -> Mismatch | None:
        if edit := self.matcher.edited_date:
            return Mismatch(f"the request had {quoted(edit[0])}, and now has {quoted(edit[1])}")
        if left := [each for each in self.unmade() if each.target == asked.target]:
            return why_missed(self.matcher, left, asked, self.recorder.providers[0].name)
        has_calls = self.recorder.calls_of(*asked.slot.sample_key)
        return one_call_more(asked, self.program.key) if has_calls else None


def named_call(call: Interaction) -> str:
    return (
        "call of the model" if call.target == "chat" else f"`{call.method} {clip(call.url, 200)}`"
    )


def is_write(call: Interaction) -> bool:
    """Whether it may change something at a recorded host."""
    return call.target == "host" and call.method not in ("GET", "HEAD", "OPTIONS")
