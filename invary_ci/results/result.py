"""The `Report` value: all that a run found, and all that the renderers know."""

from dataclasses import dataclass, field
from typing import Any, Literal

from invary_ci.base.codec import NEVER_STORED, STORED_IF_SET
from invary_ci.base.problem import Problem
from invary_ci.base.stats import Counts
from invary_ci.base.text import clip
from invary_ci.checks.finding import Finding
from invary_ci.wire.reply import ToolCall

Status = Literal["pass", "fail", "inconclusive"]
Change = Literal["regressed", "suspect", "fixed", "known", "new", "unchanged"]
FailOn = Literal["any", "regression", "never"]
ResultKey = tuple[str, str, str, str]  # suite, case, variant, provider


@dataclass(slots=True)
class Usage:
    live: int = 0  # requests sent, retries too
    replayed: int = 0
    replies: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    latency_ms: int = 0  # summed over the replies
    slowest_ms: int = 0
    cost: float | None = field(default=None, metadata=STORED_IF_SET)
    replies_with_call: int = 0
    tool_calls: int = 0
    valid_calls: int = 0

    def add(self, other: "Usage") -> None:
        self.live += other.live
        self.replayed += other.replayed
        self.replies += other.replies
        self.input_tokens += other.input_tokens
        self.output_tokens += other.output_tokens
        self.latency_ms += other.latency_ms
        self.slowest_ms = max(self.slowest_ms, other.slowest_ms)
        if other.cost is not None:
            self.cost = round((self.cost or 0) + other.cost, 10)
        self.replies_with_call += other.replies_with_call
        self.tool_calls += other.tool_calls
        self.valid_calls += other.valid_calls


@dataclass(frozen=True, slots=True)
class Traffic:
    request: str
    response: str

    @classmethod
    def of(cls, request: bytes, response: bytes) -> "Traffic":
        return cls(*(clip(data.decode(errors="replace"), 20_000) for data in (request, response)))


@dataclass(slots=True, kw_only=True)
class Result:
    suite: str
    case: str
    variant: str
    provider: str
    kind: str = "contract"
    status: Status
    passed: int
    samples: int  # those that were judged
    change: Change | None = None
    silent_breaker: bool = False
    file: str
    line: int
    findings: tuple[Finding, ...] = ()
    failed: dict[str, int] = field(default_factory=dict)  # samples, by check
    problem: Problem | None = None  # why all or part of it could not be judged
    note: str | None = field(default=None, metadata=STORED_IF_SET)
    pass_rate: float = field(default=1.0, metadata=STORED_IF_SET)
    before: Counts | None = None
    # The samples drawn before any was looked at, where they are new evidence: drift goes by these.
    screening: Counts | None = field(default=None, metadata=STORED_IF_SET)
    reason: str | None = field(default=None, metadata=STORED_IF_SET)  # why its failure was accepted
    answer: str | None = field(default=None, metadata=STORED_IF_SET)  # the commonest
    answered: int = field(default=0, metadata=STORED_IF_SET)
    answer_before: str | None = field(default=None, metadata=STORED_IF_SET)  # the baseline's
    former_answer: str | None = field(default=None, metadata=STORED_IF_SET)  # if it surely changed
    details: dict[str, Any] = field(default_factory=dict, metadata=STORED_IF_SET)  # the kind's own
    tool_calls: tuple[ToolCall, ...] | None = field(default=None, metadata=STORED_IF_SET)
    models: tuple[str, ...] = ()
    fingerprints: tuple[str, ...] = field(default=(), metadata=STORED_IF_SET)
    recorded: tuple[str, ...] = field(default=(), metadata=STORED_IF_SET)  # oldest and newest day
    usage: Usage = field(default_factory=Usage)
    replies: str = field(default="", metadata=NEVER_STORED)  # their digest, for the baseline
    improved: bool = field(default=False, metadata=NEVER_STORED)  # surely; only refresh asks
    conditions: str | None = field(default=None, metadata=NEVER_STORED)
    traffic: Traffic | None = field(default=None, metadata=NEVER_STORED)

    @property
    def key(self) -> ResultKey:
        return self.suite, self.case, self.variant, self.provider

    @property
    def counts(self) -> Counts:
        return Counts(self.passed, self.samples)

    @property
    def causes(self) -> list[Finding]:
        """What every output shows but the JSON report: the findings that no other one explains."""
        return [f for f in self.findings if f.is_cause] or list(self.findings)

    def blocks(self, fail_on: FailOn) -> bool:
        if self.change == "regressed":
            return True
        return self.status == "fail" and (fail_on == "any" or self.change in (None, "new"))
