"""One variant of one case at one provider, over all its samples."""

import re
from collections.abc import Callable, Hashable, Iterable
from operator import attrgetter
from typing import Any, Literal, TypeVar

from msgspec.structs import replace

from invary_ci.checks.check import is_about_code
from invary_ci.checks.finding import Finding
from invary_ci.common.errors import Problem
from invary_ci.common.records import Count, Record
from invary_ci.common.stats import Counts
from invary_ci.common.text import clip
from invary_ci.results.behaviour import Compared, Shift
from invary_ci.results.contrast import Contrast, OtherValue
from invary_ci.results.details import NO_DETAILS, Details, Fall, Trend
from invary_ci.wire.reply import ToolCall

Status = Literal["pass", "fail", "inconclusive"]
Change = Literal["regressed", "changed", "suspect", "fixed", "known", "new", "unchanged"]
FailOn = Literal["any", "regression", "never"]
ResultKey = tuple[str, str, str, str]  # suite, case, variant, provider
# In a variant's name, until the control has shown which there are.
EACH_WRITE, EACH_READ = "each-write", "each-read"
_EACH = re.compile(f"{EACH_WRITE}|{EACH_READ}")


def awaits_control(planned: str) -> bool:
    return bool(_EACH.search(planned))


def stands_for(planned: str, variant: str) -> bool:
    """Whether a result's variant is this one of its suite."""
    if not awaits_control(planned):
        return planned == variant
    return bool(re.fullmatch(".+".join(map(re.escape, _EACH.split(planned))), variant))


Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

LONGEST_BODY = 20_000  # characters, in a report
NOTHING_RETURNED = "(nothing)"


class Usage(Record, frozen=True):
    live: Count  # requests sent, retries too
    replayed: Count
    replies: Count
    input_tokens: Count
    output_tokens: Count
    latency_ms: Count  # summed over the replies
    slowest_ms: Count
    replies_with_call: Count
    tool_calls: Count
    valid_calls: Count
    cost: float | None = None
    uncounted: Count = 0  # replies that came with no count of tokens
    unpriced: Count = 0  # replies whose price is not known, and which `cost` leaves out
    # Among the input tokens, and among the output tokens.
    cache_read_tokens: Count = 0
    cache_write_tokens: Count = 0
    reasoning_tokens: Count = 0

    @property
    def whole_cost(self) -> float | None:
        return None if self.unpriced else self.cost

    def __add__(self, other: "Usage") -> "Usage":
        has_cost = self.cost is not None or other.cost is not None
        return Usage(
            self.live + other.live,
            self.replayed + other.replayed,
            self.replies + other.replies,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.latency_ms + other.latency_ms,
            max(self.slowest_ms, other.slowest_ms),
            self.replies_with_call + other.replies_with_call,
            self.tool_calls + other.tool_calls,
            self.valid_calls + other.valid_calls,
            round((self.cost or 0.0) + (other.cost or 0.0), 10) if has_cost else None,
            self.uncounted + other.uncounted,
            self.unpriced + other.unpriced,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
        )


NO_USAGE = Usage(0, 0, 0, 0, 0, 0, 0, 0, 0, 0)


class ShownExchange(Record, frozen=True):
    request: str
    response: str
    reply: str = ""  # what the response says, with a stream's chunks put together
    earlier_replies: tuple[str, ...] = ()  # of the sample's turns before this one
    # Only of an application, whose last request need not repeat the earlier ones.
    earlier_requests: tuple[str, ...] = ()
    returned: str | None = None

    @classmethod
    def of(
        cls, request: bytes, response: bytes, reply: str = "", earlier: tuple[str, ...] = ()
    ) -> "ShownExchange":
        return cls(shown_body(request), shown_body(response), reply, earlier)

    @property
    def size(self) -> int:
        earlier = (*self.earlier_replies, *self.earlier_requests)
        return sum(
            map(len, (self.request, self.response, self.reply, self.returned or "", *earlier))
        )


def shown_body(body: bytes) -> str:
    return clip(body.decode(errors="replace"), LONGEST_BODY)


class ShownSample(Record, frozen=True):
    name: str  # its variant, as the cassette has it
    number: Count
    failed: tuple[str, ...]
    turns: tuple[ShownExchange, ...]
    returned: str | None = None  # by an application
    log: tuple[str, ...] = ()  # its last lines


_QUOTING = (
    "problem",
    "note",
    "details",
    "tool_calls",
    "contrast",
    "returned",
    "shifts",
    "traffic",
    "shown_samples",
)
_quoting_of = attrgetter(*_QUOTING)


class Result(Record, frozen=True, kw_only=True):
    suite: str
    case: str
    variant: str
    provider: str
    kind: str
    status: Status
    passed: Count
    samples: Count  # those that were judged
    change: Change | None
    silent_breaker: bool
    file: str
    line: Count
    findings: tuple[Finding, ...]
    findings_left_out: dict[str, Count] = {}  # by check, those that are not listed
    failed: dict[str, Count]  # samples, by check
    problem: Problem | None  # why all or part of it could not be judged
    note: str | None = None
    pass_rate: float | None = None  # None: every sample must pass
    before: Counts | None
    # The samples taken before any was looked at, where they are new evidence: drift goes by these.
    screening: Counts | None = None
    former: Counts | None = None  # of the request that the baseline was accepted with
    blame: Literal["edit", "provider"] | None = None  # what the former request showed
    fall: Fall | None = None  # of a regression, where a history is kept
    trend: Trend | None = None
    reason: str | None = None  # why its failure was accepted
    answer: str | None = None  # the commonest
    answered: Count = 0
    answer_before: str | None = None  # the baseline's
    former_answer: str | None = None  # the baseline's, where it has surely given way
    advisories: tuple[Finding, ...] = ()  # of checks that are newer than the baseline
    advisories_left_out: dict[str, Count] = {}
    guesses: tuple[Finding, ...] = ()  # about prose: one of each check
    guessed: dict[str, Count] = {}  # samples, by check
    details: Details = NO_DETAILS
    tool_calls: tuple[ToolCall, ...] | None = None
    models: tuple[str, ...]
    fingerprints: tuple[str, ...] = ()
    recorded: tuple[str, ...] = ()  # the oldest and the newest day
    borrowed: tuple[str, ...] = ()  # the cassettes of the user's own recorder that gave replies
    is_stale: bool = False  # there, one of them answers another request
    debug: str | None = None  # the command that runs a failing sample in a debugger
    shrunk: tuple[Count, Count] | None = None  # the samples that its cassette held, and now holds
    usage: Usage
    contrast: Contrast | None = None  # of a failure that is not a known one
    log: tuple[str, ...] = ()  # of such a failure, the last lines that the code logged
    returned: OtherValue | None = None
    shifts: tuple[Shift, ...] = ()  # its own, and those across its suite that it has a part in
    compared: Compared | None = None  # where its replies are new
    # Where its request was edited: each size of a sample, as it was accepted and now.
    edit_sizes: dict[str, tuple[float, float]] = {}
    traffic: ShownExchange | None = None
    shown_samples: tuple[ShownSample, ...] = ()  # only for `invary show`

    @property
    def key(self) -> ResultKey:
        return self.suite, self.case, self.variant, self.provider

    def redacted(self, redact: Callable[[Any], Any]) -> "Result":
        """All that it quotes. The names stay, by which a baseline and a history know it."""
        given = zip(_QUOTING, _quoting_of(self), strict=True)
        quoting = {name: own for name, own in given if own and own is not NO_DETAILS}
        if not (quoting or self.findings or self.advisories or self.guesses):
            return self
        return replace(
            self,
            findings=tuple(each.redacted(redact) for each in self.findings),
            advisories=tuple(each.redacted(redact) for each in self.advisories),
            guesses=tuple(each.redacted(redact) for each in self.guesses),
            **redact(quoting),
        )

    @property
    def counts(self) -> Counts:
        return Counts(self.passed, self.samples)

    @property
    def has_shifted(self) -> bool:
        return any(shift.fails for shift in self.shifts)

    @property
    def has_only_shifted(self) -> bool:
        """Then its counts of passes say nothing of why it fails."""
        return self.change == "changed" and self.has_shifted and not self.returned

    @property
    def is_unconfirmed(self) -> bool:
        return self.problem is not None and self.problem.code == "unconfirmed"

    @property
    def required_rate(self) -> float:
        return 1.0 if self.pass_rate is None else self.pass_rate

    @property
    def causes(self) -> list[Finding]:
        """What every output shows but the JSON report: the findings that no other one explains."""
        causes = [f for f in self.findings if f.is_cause] or list(self.findings)
        if self.fell_over_a_reply:
            return sorted(causes, key=lambda f: (is_about_code(f.check), f.severity == "warn"))
        return causes

    @property
    def fell_over_a_reply(self) -> bool:
        """Whether the user's code failed on a reply that has a fault, which then says more."""
        errors = {
            is_about_code(f.check) for f in self.findings if f.is_cause and f.severity == "error"
        }
        # A fault that was accepted is one that the code may have coped with.
        may_be_old = self.before is not None and self.before.passed < self.before.samples
        is_old = self.contrast is not None and self.contrast.is_accepted_sample
        return len(errors) == 2 and not (may_be_old or is_old)

    def blocks(self, fail_on: FailOn) -> bool:
        if self.change in ("regressed", "changed"):
            return True
        return self.status == "fail" and (fail_on == "any" or self.change in (None, "new"))


def title_of_key(key: ResultKey) -> str:
    return "{} / {} / {} @ {}".format(*key)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
