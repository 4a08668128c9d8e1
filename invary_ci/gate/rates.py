"""The rates of one result that are each held against the baseline."""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from invary_ci.base.stats import Counts
from invary_ci.gate.baseline import Batch
from invary_ci.gate.evidence import Outcome


class Rate(Struct, frozen=True):
    of: Literal["all checks", "one check", "calls"]
    before: Counts
    check: str = ""

    def among(self, samples: Sequence[Outcome]) -> Counts:
        if self.of == "calls":
            return Counts(sum(sample.made_call is not False for sample in samples), len(samples))
        if self.of == "one check":
            return Counts(sum(self.check not in sample.failed for sample in samples), len(samples))
        return Counts(sum(not sample.failed for sample in samples), len(samples))

    def fell_in(self, samples: Sequence[Outcome], pass_rate: float) -> bool:
        now = self.among(samples)
        return now.is_below(self.before) and not now.meets(pass_rate)


def rates_of(before: Batch, samples: Sequence[Outcome]) -> Iterator[Rate]:
    """A known failure of one check must hide neither another check, nor its own growth."""
    if before.passed:
        yield Rate("all checks", before.counts)
    # With no `failed`, nothing is known of which checks the failures were.
    if before.failed:
        for check in sorted({check for sample in samples for check in sample.failed}):
            failures = before.failed.get(check, 0)
            if failures < before.counts.failed:  # or else the rate of all checks shows it
                yield Rate("one check", Counts(before.samples - failures, before.samples), check)
    if before.called * 2 >= before.samples and any(s.made_call is False for s in samples):
        yield Rate("calls", Counts(before.called, before.samples))
