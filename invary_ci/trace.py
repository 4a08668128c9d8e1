"""What one sample is given, all that it did, and what the checks made of that."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Self

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.calls.cassette import Slot
from invary_ci.calls.recorder import Exchange
from invary_ci.checks.assertions.sample import SampleCall
from invary_ci.checks.check import check_named
from invary_ci.checks.finding import Finding, Flaw
from invary_ci.checks.invariants import CheckSettings
from invary_ci.checks.replies.expectation import ExpectedCall
from invary_ci.checks.replies.expected_calls import ExpectedCalls
from invary_ci.checks.replies.judge import judge_reply
from invary_ci.common.errors import InvaryError, Problem
from invary_ci.gate.evidence import SampleOutcome, Source
from invary_ci.project.providers import Provider
from invary_ci.project.tools import Tools, contract_of
from invary_ci.wire.reply import Choice, Reply


class Input(Struct, frozen=True, kw_only=True):
    """What a target is given for one sample."""

    check_on_failure: ClassVar[str] = "app_finished"  # of the user's code
    request: bytes | None = None  # the first, where Invary writes it; `at` fills it in
    tools: Tools | None = None  # None: they are known only once the user's code runs
    expected_calls: ExpectedCalls | None = None  # of the whole sample

    @property
    def digest(self) -> str:
        """Of the case's own input, without any prompt that cases share. A baseline stores it."""
        raise NotImplementedError

    @property
    def digest_for_outcome(self) -> str:
        """Code may return a part of its input that no request has."""
        return "" if self.request else self.digest

    @property
    def expect_digest(self) -> str:
        """Of what a contract expects of it."""
        return ""

    @property
    def expects_calls(self) -> bool:
        return self.expected_calls is not None

    @property
    def named_calls(self) -> Sequence[ExpectedCall]:
        """All that it expects, in any turn."""
        if (expected := self.expected_calls) is None:
            return ()
        return [*expected.ordered, *(call for call, count in expected.counts if count)]

    @property
    def most_turns(self) -> int:
        """The requests that Invary may write for it."""
        return 1

    def at(self, provider: Provider) -> Self:
        return self

    def as_formerly(self, request: bytes) -> Self | None:
        """With an earlier request in place of its own, where that can be sent again."""
        return None

    def said(self, trace: "Trace") -> Choice:
        """The sample as one reply: all the model's calls, and what the code returned."""
        calls = tuple(call for reply in trace.replies for call in reply.choices[0].calls)
        return Choice(text="".join(trace.outputs), calls=calls)

    def check_replies(self, trace: "Trace", settings: CheckSettings) -> "Judgement":
        """Each reply is held to what its own request asked for."""
        judgement, chats = Judgement(trace), trace.chats
        for number, chat in enumerate(chats, 1):
            assert chat.request is not None
            try:
                found = judge_reply(chat.reply, contract_of(chat.request), settings)
            except InvaryError as error:
                cause = f"a request's schema cannot be used: {error.cause}"
                return Judgement(trace, problem=Problem("unjudgeable", cause, error.remedy))
            judgement.valid_calls += found.valid_calls
            where = f"model call {number} of {len(chats)}: " * (len(chats) > 1)
            judgement.add((*found.findings, *found.guesses), where)
        return judgement


class Conduct(Struct, frozen=True):
    """What a service did in a sample, apart from its replies."""

    errors: tuple[tuple[str, str], ...] = ()  # that no reply shows: each one's type, and its words
    lasting: tuple[str, ...] = ()  # long timers and tasks that it left, of which no call came
    out_of_reach: tuple[str, ...] = ()  # new timers that were too long to wait for, in words
    streams: bool | None = None  # it passed a model's stream on before that ended, if it was tried


class Trace(Struct, kw_only=True):
    """All that one sample did."""

    met_by_one_output: ClassVar[tuple[str, ...]] = ()  # the keys of assertions; the rest need all

    given: Input
    slot: Slot  # its variant as the cassette has it, and its number
    source: Source
    exchanges: Sequence[Exchange] = ()  # with any provider or host, in their recorded order
    # The texts that it ended with, most often one. They keep their secrets, since an assertion may
    # be there to find one, so `redact` what is shown or stored.
    outputs: tuple[str, ...] = ()
    outlines: dict[str, Any] = {}  # of a service's replies, of which the output is only a part
    beside: dict[str, Any] = {}  # their statuses and other values
    conduct: Conduct | None = None
    redact: Callable[[Any], Any] = lambda value: value  # in a text or a record
    with_secret_holes: Callable[[str], str] = str  # the same whatever this machine's secrets are
    portable: Callable[[str], str] = str  # also for its paths, and the matches of `volatile`
    error: Flaw | None = None  # the user's code failed
    failures: dict[str, int] = {}  # what failed in it, as traits
    error_line: int | None = None  # of its case's own file
    may_vary: bool = False  # and might not, on the same replies
    log: str = ""  # its tail
    seconds: float = math.inf  # that it took at most
    problem: Problem | None = None  # why it cannot be judged
    # It no longer makes a recorded write, or its new recording does not replay.
    departure: Problem | None = None
    skipped: str | None = None  # why the user's own code says that it is not to be judged
    is_partial: bool = False  # a round without the calls of a test that has dropped out
    fixed_text: str | None = None  # what the user wrote for an application, as its input
    is_expected_to_fail: bool = False
    warnings: list[str] = []
    stable: Callable[[str], str] = str  # hides the values that differ in each run
    again: "Trace | None" = None  # of a new recording: the second run of its path

    @property
    def chats(self) -> list[Exchange]:
        """Those in which a model replied. Errors are not among them."""
        return [each for each in self.exchanges if each.is_chat and not each.reply.problem]

    @property
    def replies(self) -> list[Reply]:
        return [each.reply for each in self.chats]

    @property
    def tool_calls(self) -> list[SampleCall]:
        calls = (call for reply in self.replies for call in reply.calls)
        return [SampleCall(call.name or "", call.arguments or "") for call in calls]

    @property
    def held_calls(self) -> list[SampleCall]:
        """With all that a baseline remembers of them."""
        return self.tool_calls

    @property
    def backend_writes(self) -> list[str]:
        """The route of each write that took place at an agent's own backend."""
        return []

    @property
    def is_live(self) -> bool:
        return any(each.interaction and not each.replayed for each in self.exchanges)

    @property
    def is_replayed(self) -> bool:
        return all(each.replayed for each in self.exchanges)


class Judgement(Struct):
    trace: Trace
    findings: tuple[Finding, ...] = ()
    problem: Problem | None = None  # set: it was not judged
    answer: str | None = None
    subjects: frozenset[tuple[str, str]] = frozenset()  # a harm's check, and what it failed on
    valid_calls: int = 0
    # Of a replay, where its cassette says what came of the same replies.
    recorded: SampleOutcome | None = None
    newly_failed: frozenset[str] | None = None
    guesses: tuple[Finding, ...] = ()  # these are not among the findings, and fail no sample

    @property
    def did_harm(self) -> bool:
        return any(check_named(finding.check).is_harm for finding in self.findings)

    @property
    def failed(self) -> list[str]:
        """The checks, without their echoes."""
        causes = [finding.check for finding in self.findings if finding.is_cause]
        return causes or [finding.check for finding in self.findings]

    @property
    def guessed(self) -> list[str]:
        return sorted({each.check for each in self.guesses})

    def add(self, findings: Iterable[Finding], where: str = "") -> None:
        for each in findings:
            own = replace(each, evidence=where + each.evidence) if where else each
            if each.is_guess:
                self.guesses += (own,)
            else:
                self.findings += (own,)

    def redacted(self) -> Self:
        if not (self.findings or self.guesses or self.problem):
            return self
        redact = self.trace.redact
        findings = tuple(each.redacted(redact) for each in self.findings)
        guesses = tuple(each.redacted(redact) for each in self.guesses)
        return replace(self, findings=findings, guesses=guesses, problem=redact(self.problem))

    def settled(self) -> Self:
        """A check that gave no verdict keeps a sample from passing, but not from failing."""
        if self.problem or not self.findings or any(f.state == "fail" for f in self.findings):
            return self
        cause = f"{self.findings[0].check}: {self.findings[0].evidence}"
        remedy = "Simplify the schema or the pattern, or switch the check off."
        return replace(self, problem=Problem("unjudgeable", cause, remedy))
