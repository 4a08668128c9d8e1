"""What the gate is given, and what it answers."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal, Protocol

from msgspec import Struct

from invary_ci.checks.check import check_named
from invary_ci.common.clock_readings import Period
from invary_ci.common.records import Record
from invary_ci.common.stats import Counts
from invary_ci.gate.baseline import Batch, Entry
from invary_ci.gate.traits import Reading
from invary_ci.results.behaviour import Compared, Held, Shift, Traits
from invary_ci.results.details import Fall
from invary_ci.results.result import Change, Status

# Screening samples are taken before any is looked at. Confirming ones follow a doubtful screening,
# and former ones are of the request that the baseline was accepted with.
Source = Literal["screen", "confirm", "former"]


class Origin(Struct, frozen=True):
    """A cassette stores it, so that a replay decides alike."""

    source: Source = "screen"
    run: int = 1  # counted in each cassette
    share: float | None = None  # of `false_alarm_rate`, allotted to its result by that run


class RecordedConduct(Record, frozen=True, kw_only=True):
    """Of a service's `Conduct`."""

    errors: dict[str, int] = {}  # by type alone, so that moving the code changes nothing
    lasting: tuple[str, ...] = ()
    streams: bool = False


class SampleOutcome(Record, frozen=True, kw_only=True):
    """What came of a sample, as its cassette stores it."""

    input: str = ""  # a digest of what the user's code was given
    failed: tuple[str, ...] = ()  # checks
    returned: tuple[Any, ...] = ()  # one value, or none
    returned_at: Period | None = None  # if that has a date which may go by the clock
    fixed_dates: tuple[str, ...] = ()  # those that do not, since a reply has them
    same_ids: tuple[tuple[str, ...], ...] = ()  # the places in it that have one id, for each id
    machine: str = ""  # its name, if that is a word of it
    conduct: RecordedConduct | None = None
    accepted: bool = False  # `accept` stored it, and not the recording


class Outcome(Struct, frozen=True):
    """One that could be judged."""

    number: int
    origin: Origin
    failed: frozenset[str] = frozenset()  # checks
    subjects: frozenset[tuple[str, str]] = frozenset()  # a harm's check, and what it failed on
    answer: str | None = None
    made_call: bool | None = None  # None unless the case expects nothing of its calls
    model: str | None = None
    may_vary: bool = False  # the user's code failed, and can be run again on the same replies
    invariants: frozenset[str] = frozenset()  # the user's, which may have a newer harm's name
    # The checks that passed on the same replies. None: it is new, or its cassette does not say.
    newly_failed: frozenset[str] | None = None
    has_other_value: bool = False  # than was recorded, in every run so far
    reading: Reading | None = None  # its traits, where they may be needed

    @property
    def harms(self) -> list[str]:
        return [check for check in self.failed - self.invariants if check_named(check).is_harm]

    @property
    def did_harm(self) -> bool:
        return bool(self.failed and self.harms)


class Reference(Struct, frozen=True):
    """The accepted traits."""

    traits: Traits
    accepted: int = 0  # the samples below this number are no new evidence
    recorded: Traits | None = None  # what the user's code made of their very replies


class Evidence(Struct, frozen=True, kw_only=True):
    """All that is known of one result."""

    samples: Sequence[Outcome]
    repeats: Sequence[Outcome] = ()  # of accepted or recorded samples, on the same replies
    unjudged: int = 0  # samples
    entry: Entry | None = None
    has_baseline: bool = True  # its suite has one
    pass_rate: float = 1.0
    accepted: int = 0  # the samples below this number had the very replies that were accepted
    input: str = ""
    conditions: str | None = None
    has_former_request: bool = False
    is_sampling: bool = False  # this run takes new samples of it, and can take more
    past: "Past | None" = None  # where a history is kept
    fall: Fall | None = None  # that an earlier recording confirmed
    shifts: tuple[Shift, ...] = ()  # that an earlier recording or night named
    fall_from: int = 0  # the first run whose samples those do not count
    held: Held = Held()
    reference: Reference | None = None
    base: Reference | None = None  # where the change under review has accepted other traits
    trait_share: float = 0.0  # of `false_alarm_rate`
    suite_share: float = 0.0
    day: str = ""  # of the newest replies, or their night
    has_new_calls: bool = False


class Policy(Struct, frozen=True, kw_only=True):
    false_alarm_rate: float = 0.05
    max_samples: int = 40
    results: int = 1  # in all the project's baselines
    sampled_results: int = 1  # those with more than one sample
    suites: int = 1  # likewise, each counted once for each of its providers
    confirms_changes: bool = False  # improvements too, and not only falls


class Decision(Struct, frozen=True, kw_only=True):
    """It stands as it is if the samples that it needs cannot be had."""

    status: Status
    change: Change | None
    pooled: Sequence[Outcome]  # those that the counts are of
    need: int = 0  # confirming samples to take before asking again
    needs_former: bool = False  # and as many of the former request
    repeat: tuple[int, ...] = ()  # or else the samples to run again, by number
    is_undecided: bool = False  # most samples fail, and no more of them could settle it
    is_compared: bool = False
    on_same_replies: bool = False  # it regressed or changed, and the model cannot be why
    screening: Counts | None = None
    former: Counts | None = None
    blame: Literal["edit", "provider"] | None = None
    fall: Fall | None = None
    recovered: bool = False  # from a fall that the history had named
    stopped_calling: bool = False
    answer_changed: bool = False
    improved: bool = False  # surely
    shifts: tuple[Shift, ...] = ()
    compared: Compared | None = None
    ended: frozenset[str] = frozenset()  # the keys of its own shifts that no longer stand
    strays: dict[str, int] = {}  # by key, the samples that broke a habit which others kept

    @property
    def is_final(self) -> bool:
        return not self.need and not self.repeat


class Past(Protocol):
    """What the earlier nights say of one result."""

    @property
    def nights(self) -> int: ...

    @property
    def tonight(self) -> str: ...

    @property
    def fall(self) -> Fall | None: ...

    @property
    def shifts(self) -> tuple[Shift, ...]: ...

    def stray_rate(self, key: str) -> float:
        """How often a sample of late broke this habit, on nights that named no change."""

    def revise(
        self, decision: Decision, entry: Entry, evidence: Evidence, policy: Policy
    ) -> Decision: ...


def counts_of(samples: Sequence[Outcome]) -> Counts:
    return Counts(sum(not sample.failed for sample in samples), len(samples))


def commonest_answer(answers: Sequence[str | None]) -> tuple[str | None, int]:
    times: dict[str | None, int] = {None: 0}  # a `Counter` would take a fiftieth of a replay
    for answer in answers:
        times[answer] = times.get(answer, 0) + (answer is not None)
    commonest = max(times, key=times.__getitem__)
    return commonest, times[commonest]


def batch_of(samples: Sequence[Outcome], status: Status, replies: str, taken: int) -> Batch:
    answer, answered = commonest_answer([sample.answer for sample in samples])
    harms: dict[str, tuple[str, ...]] = {}
    for check, subject in sorted({pair for sample in samples for pair in sample.subjects}):
        harms[check] = (*harms.get(check, ()), subject)
    return Batch(
        passed=counts_of(samples).passed,
        samples=len(samples),
        status="pass" if status == "pass" else "fail",
        failed=dict(sorted(Counter(c for sample in samples for c in sample.failed).items())),
        harms=harms,
        answer=answer,
        answered=answered,
        called=sum(bool(sample.made_call) for sample in samples),
        replies=replies,
        taken=0 if taken == len(samples) else taken,
    )
