"""Counts of passes, and the tools that every comparison of them uses."""

from functools import lru_cache
from math import ceil, comb, floor, sqrt

from msgspec import Struct

_Z_95 = 1.959964


class Counts(Struct, frozen=True):
    passed: int
    samples: int

    @property
    def failed(self) -> int:
        return self.samples - self.passed

    def is_below(self, other: "Counts") -> bool:
        return self.passed * other.samples < other.passed * self.samples

    def meets(self, pass_rate: float) -> bool:
        return self.passed >= pass_rate * self.samples - 1e-9

    def plus(self, passes: int = 0, failures: int = 0) -> "Counts":
        return Counts(self.passed + passes, self.samples + passes + failures)

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(self.passed + other.passed, self.samples + other.samples)

    def minus(self, part: "Counts") -> "Counts":
        return Counts(self.passed - part.passed, self.samples - part.samples)

    def mirrored(self) -> "Counts":
        return Counts(self.failed, self.samples)

    def __str__(self) -> str:
        return f"{self.passed}/{self.samples}"


@lru_cache(maxsize=65536)
def fisher_below(now: Counts, reference: Counts) -> float:
    """One-sided Fisher test: the chance of so few passes `now` if both have one true rate."""
    passes, total = now.passed + reference.passed, now.samples + reference.samples
    ways = sum(
        comb(passes, got) * comb(total - passes, now.samples - got) for got in range(now.passed + 1)
    )
    return ways / comb(total, now.samples)


def chance_of_at_least(count: int, tries: int, rate: float) -> float:
    """The binomial tail."""
    return sum(
        comb(tries, n) * rate**n * (1 - rate) ** (tries - n) for n in range(count, tries + 1)
    )


def interval(count: int, total: int) -> tuple[float, float]:
    """Wilson's 95% score interval, which stays honest at 0 and at `total`."""
    if not total:
        return 0.0, 1.0
    square = _Z_95**2
    centre = (count + square / 2) / (total + square)
    reach = _Z_95 * sqrt(count * (total - count) / total + square / 4) / (total + square)
    return round(max(0.0, centre - reach), 4) + 0.0, round(min(1.0, centre + reach), 4)


def with_interval(count: int, total: int) -> str:
    low, high = interval(count, total)
    return f"{count:,}/{total:,} ({floor(low * 100)}–{ceil(high * 100)}%)"
