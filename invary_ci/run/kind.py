"""What a kind of suite does for the sampling loop: it takes observations, and judges them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.base.problem import Problem
from invary_ci.base.records import digest
from invary_ci.checks.finding import Finding
from invary_ci.results.result import Result
from invary_ci.run.calls import Calls
from invary_ci.run.job import Job
from invary_ci.suite.model import Case
from invary_ci.wire.reply import Reply

Observation = TypeVar("Observation")


class Judged(Struct, frozen=True):
    """One sample, as the checks see it."""

    findings: tuple[Finding, ...] = ()
    answer: str | None = None
    problem: Problem | None = None  # set: it was not judged
    made_call: bool | None = None  # None unless the case expects nothing of its calls
    subjects: frozenset[tuple[str, str]] = frozenset()  # a harm's check, and what it failed on
    may_vary: bool = False  # the user's code failed, and might not on the same replies

    @classmethod
    def of(
        cls, findings: tuple[Finding, ...], answer: str | None = None, made_call: bool | None = None
    ) -> "Judged":
        """A check that gave no verdict keeps a sample from passing, but not from failing."""
        if findings and all(finding.state == "inconclusive" for finding in findings):
            cause = f"{findings[0].check}: {findings[0].evidence}"
            remedy = "Simplify the schema or the pattern, or switch the check off."
            return cls(findings, answer, Problem("unjudgeable", cause, remedy))
        return cls(findings, answer, None, made_call)


class Identity(Struct, frozen=True, kw_only=True):
    """What a baseline's entry must share with a variant to speak for it."""

    input: str  # a digest of the case's own input, without any prompt that cases share
    expect: str = ""  # a digest of what it must do
    conditions: str | None = None  # under which alone its counts hold


class Seen(Protocol[Observation]):
    """A variant's observations so far."""

    observations: list[Observation]

    @property
    def recognised(self) -> int:
        """How many of the first ones had the very replies that were accepted."""

    @property
    def newest(self) -> list[Observation]:
        """Those of the last run that took any."""


class Kind(Generic[Observation]):
    """One case at one provider."""

    most_findings: ClassVar[int] = 5  # of one check, in a result
    compares_providers: ClassVar[bool] = False  # to name silent breakers
    is_episode: ClassVar[bool] = False
    runs_application: ClassVar[bool] = False  # which must call a model, and may be flaky

    def __init__(self, job: Job) -> None:
        self.job = job
        # A control is a variant, here or in another case, that is screened before the rest.
        self.control_variant: str | None = None
        self.control_case: Case | None = None
        self.is_shared_control = False
        # The loop sets it. Never `self`: that cycle would keep the cassette's bodies in memory.
        self.shared_control: Kind[Any] | None = None
        self.obstacle: Problem | None = None  # the loop sets it if the control fails

    def first_request(self, variant: str) -> bytes | None:
        """None where the user's code writes it."""
        return None

    def recorded_as(self, variant: str) -> Sequence[str]:
        """Its names in the cassette."""
        return (variant,)

    def identity(self, variant: str) -> Identity:
        raise NotImplementedError

    def whole_identity(self, variant: str) -> Identity:
        """With the case's assertions, whose digest follows the kind's own `expect` after a +."""
        identity, assertions = self.identity(variant), self.job.case.assertions
        if not assertions:
            return identity
        rules = sorted((a.name, getattr(a.test, "source_digest", "")) for a in assertions)
        return replace(identity, expect=f"{identity.expect}+{digest(rules)}")

    async def asserted(self, judged: Judged, variant: str, replies: Sequence[Reply]) -> Judged:
        """Adds the findings of `assert`, for a sample whose text is that of its last reply."""
        if not self.job.case.assertions:
            return judged
        from invary_ci.run.assertions.judge import with_reply_assertions

        return await with_reply_assertions(judged, self.job, variant, replies)

    def sources(self) -> str:
        """Any other text that its verdicts rest on. The shards of one run must agree on it."""
        return ""

    def source_files(self) -> Sequence[Path]:
        """Likewise, the user's code that it runs."""
        return ()

    def repeats_itself(self) -> bool:
        """Whether it needs no model, and so is compared with its baseline without statistics."""
        return False

    async def take(self, variant: str, calls: Calls) -> Observation:
        raise NotImplementedError

    def missed_its_mark(self, variant: str, observations: Sequence[Observation]) -> bool:
        """Whether these never met what the variant is there to try, as another might."""
        return False

    def can_take_former(self) -> bool:
        return False

    async def take_former(self, variant: str, request: bytes, calls: Calls) -> Observation:
        raise NotImplementedError

    def judge(
        self,
        variant: str,
        observations: Sequence[Observation],
        seen: Mapping[str, Seen[Observation]],
    ) -> Sequence[Sequence[Judged]]:
        """The samples of each observation, most often one. It is pure, and is asked again."""
        raise NotImplementedError

    def skipped(self, observations: Sequence[Observation]) -> str | None:
        """Why the user's own code says that this is not to be judged. It then has no result."""
        return None

    def warnings(self) -> Sequence[str]:
        return ()

    def describe(
        self, results: list[Result], seen: Mapping[str, Seen[Observation]]
    ) -> list[Result]:
        """Adds the kind's own details. The gate has set `change`, and it stays."""
        return results
