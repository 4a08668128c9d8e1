"""All that a run found, and all that the renderers know."""

from dataclasses import dataclass, field

from invary_ci.base.stats import Counts
from invary_ci.results.result import FailOn, Result, Status, Usage


@dataclass(frozen=True, slots=True)
class ServedModel:
    """What a provider said that it served, as the baseline has it and as it is now."""

    suite: str
    provider: str
    models_before: tuple[str, ...] = ()
    fingerprints_before: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    fingerprints: tuple[str, ...] = ()

    @property
    def model_changed(self) -> bool:
        return bool(self.models_before and set(self.models) - set(self.models_before))

    @property
    def fingerprint_changed(self) -> bool:
        before = self.fingerprints_before
        return bool(before and set(self.fingerprints) - set(before))


@dataclass(frozen=True, slots=True)
class Drift:
    provider: str
    before: Counts
    now: Counts
    results: int  # those that fell
    chance: float


@dataclass(frozen=True, slots=True)
class Metric:
    suite: str
    provider: str
    name: str
    count: int
    total: int


@dataclass(frozen=True, slots=True)
class Shard:
    index: int  # from 1
    count: int
    plan: str = ""  # a digest of the whole run's plan, the same in all its shards
    positions: tuple[int, ...] = ()  # of this shard's results in the whole run


@dataclass(slots=True, kw_only=True)
class Report:
    verdict: Status = "inconclusive"
    mode: str
    fail_on: FailOn = "regression"
    false_alarm_rate: float = 0.05
    shard: Shard | None = None
    results: list[Result]
    metrics: list[Metric] = field(default_factory=list)
    drift: list[Drift] = field(default_factory=list)
    served: list[ServedModel] = field(default_factory=list)
    unused_cassettes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def blocking(self) -> list[Result]:
        return [result for result in self.results if result.blocks(self.fail_on)]

    @property
    def unjudged(self) -> list[Result]:
        return [r for r in self.results if r.problem and not r.blocks(self.fail_on)]

    @property
    def exit_code(self) -> int:
        if self.verdict == "fail" and self.fail_on != "never":
            return 1
        return 2 if any(result.problem for result in self.results) else 0

    def usage(self) -> dict[str, Usage]:
        """By provider."""
        totals: dict[str, Usage] = {}
        for result in self.results:
            totals.setdefault(result.provider, Usage()).add(result.usage)
        return totals

    def recorded(self) -> tuple[str, str] | None:
        """The days of the oldest and the newest recording that was replayed."""
        days = {day for result in self.results for day in result.recorded}
        return (min(days), max(days)) if days else None
