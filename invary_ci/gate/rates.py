"""Which samples may be pooled, and the rates that are held against the baseline."""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from invary_ci.common.stats import Counts, fisher_below
from invary_ci.gate.baseline import Batch, passing
from invary_ci.gate.evidence import Evidence, Outcome, Policy, counts_of
from invary_ci.gate.sequential import NO_SAMPLES, FallTest, State, next_step
from invary_ci.gate.shares import is_large_screening
from invary_ci.results.result import grouped

# A hint of a fall sets older passes aside, and only proof of a recovery sets older failures aside.
_NEWER_IS_WORSE, _NEWER_IS_BETTER = 0.1, 0.001


class Screening(Struct, frozen=True):
    """One run's screening samples, and those that were taken to settle what they left in doubt."""

    screened: Sequence[Outcome]
    confirming: Sequence[Outcome]
    former: Sequence[Outcome]

    @property
    def samples(self) -> list[Outcome]:
        return [*self.screened, *self.confirming]

    @property
    def share(self) -> float | None:
        shares = (sample.origin.share for sample in self.samples)
        return max((share for share in shares if share is not None), default=None)

    def doubts(self, before: Batch, pass_rate: float) -> list["Rate"]:
        first = self.screened or self.samples
        return [rate for rate in rates_of(before, first) if rate.fell_in(first, pass_rate)]

    def step(
        self,
        rate: "Rate",
        level: float,
        evidence: Evidence,
        policy: Policy,
        with_former: bool = False,
    ) -> tuple[State, int]:
        """Where the test of that doubt stands, and the fewest samples that could end it."""
        is_large = is_large_screening(len(self.screened), policy)
        test = FallTest(
            before=rate.before,
            level=level,
            max_samples=policy.max_samples,
            pass_rate=evidence.pass_rate,
            set_aside=NO_SAMPLES if is_large else rate.among(self.screened),
            with_former=with_former,
            is_whole_result=rate.of == "all checks",
            is_sampling=evidence.is_sampling,
        )
        tested = self.samples if is_large else self.confirming
        return next_step(test, rate.among(tested), rate.among(self.former))


def pooled(samples: Sequence[Outcome]) -> list[Outcome]:
    """The newest run's samples, and the runs before it for as long as they agree with those."""
    by_run = grouped(samples, lambda sample: sample.origin.run)
    kept: list[Outcome] = []
    for run in sorted(by_run, reverse=True):
        if kept and not _agree(by_run[run], kept):
            break
        kept = by_run[run] + kept
    return kept


def screenings(samples: Sequence[Outcome], former: Sequence[Outcome]) -> list[Screening]:
    """Oldest first. A run that only confirms goes on with the screening that was cut short."""
    parts: list[list[Outcome]] = []
    for _, own in sorted(grouped(samples, lambda sample: sample.origin.run).items()):
        if not parts or any(sample.origin.source == "screen" for sample in own):
            parts.append([])
        parts[-1] += own
    return [
        Screening(
            [sample for sample in part if sample.origin.source == "screen"],
            [sample for sample in part if sample.origin.source != "screen"],
            [s for s in former if part[0].origin.run <= s.origin.run <= part[-1].origin.run],
        )
        for part in parts
    ]


def _agree(older: Sequence[Outcome], newer: Sequence[Outcome]) -> bool:
    old, new = counts_of(older), counts_of(newer)
    if fisher_below(old, new) <= _NEWER_IS_BETTER:
        return False
    if new.is_below(old) and (not new.passed or fisher_below(new, old) <= _NEWER_IS_WORSE):
        return False
    if fisher_below(_calls(newer), _calls(older)) <= _NEWER_IS_WORSE:
        return False
    # Failures stay in the count even so: a new name is no proof of a recovery.
    models_before, models = ({s.model for s in part if s.model} for part in (older, newer))
    return old.is_below(new) or not (models and models_before and models.isdisjoint(models_before))


def _calls(samples: Sequence[Outcome]) -> Counts:
    return Counts(sum(sample.made_call is not False for sample in samples), len(samples))


class Rate(Struct, frozen=True):
    of: Literal["all checks", "one check", "calls"]
    before: Counts
    check: str = ""

    @classmethod
    def accepted(cls, before: Batch, of: str, check: str = "") -> "Rate":
        if of == "calls":
            return cls("calls", Counts(before.called, before.samples))
        if of == "one check":
            return cls("one check", passing(before, check), check)
        return cls("all checks", before.counts)

    def among(self, samples: Sequence[Outcome]) -> Counts:
        if self.of == "one check":
            return Counts(sum(self.check not in sample.failed for sample in samples), len(samples))
        return _calls(samples) if self.of == "calls" else counts_of(samples)

    def fell_in(self, samples: Sequence[Outcome], pass_rate: float) -> bool:
        return self.is_too_low(self.among(samples), pass_rate)

    def is_too_low(self, now: Counts, pass_rate: float) -> bool:
        """A rate that rose and came back to what was accepted has broken no promise."""
        return now.is_below(self.before) and not now.meets(pass_rate)


def rates_of(before: Batch, samples: Sequence[Outcome]) -> Iterator[Rate]:
    """A known failure of one check must hide neither another check, nor its own growth."""
    if before.passed:
        yield Rate("all checks", before.counts)
    # With no `failed`, nothing is known of which checks the failures were.
    if before.failed:
        for check in sorted({check for sample in samples for check in sample.failed}):
            # Or else the rate of all checks shows it.
            if before.failed.get(check, 0) < before.counts.failed:
                yield Rate.accepted(before, "one check", check)
    if before.called * 2 >= before.samples and any(s.made_call is False for s in samples):
        yield Rate.accepted(before, "calls")
