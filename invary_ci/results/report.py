"""All that a run found, and all that the renderers know."""

from collections.abc import Iterable, Iterator
from typing import Literal

import msgspec

from invary_ci.common.records import Count
from invary_ci.common.stats import Counts
from invary_ci.results.details import Swap
from invary_ci.results.result import NO_USAGE, FailOn, Result, ResultKey, Status, Usage, grouped


class ServedModel(msgspec.Struct, frozen=True):
    """What a provider said that it served, as the baseline has it and as it is now."""

    suite: str
    provider: str
    models_before: tuple[str, ...] = ()
    fingerprints_before: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    fingerprints: tuple[str, ...] = ()

    @property
    def model_changed(self) -> bool:
        return any(newly_served(self.provider, self.models, self.models_before))


def served_name(provider: str, tested: str, name: str) -> str:
    """As a result lists a model or a fingerprint. Another provider's follows its name."""
    return name if provider == tested else f"{provider}: {name}"


def newly_served(
    tested: str, now: Iterable[str], before: Iterable[str]
) -> Iterator[tuple[str, list[str], list[str]]]:
    """Each provider that has served before, with what is new and what it served then."""
    old, own = (grouped(names, lambda name: name.rpartition(": ")[0]) for names in (before, now))
    for provider in (provider for provider in old if provider in own):
        if new := [name for name in own[provider] if name not in old[provider]]:
            prefix = f"{provider}: "
            names, was = ([e.removeprefix(prefix) for e in each] for each in (new, old[provider]))
            yield provider or tested, names, was


class Drift(msgspec.Struct, frozen=True, omit_defaults=True):
    provider: str
    before: Counts
    now: Counts
    results: Count  # those that fell
    chance: float
    since: str | None = None  # the likeliest first night, where a history is kept
    changes: tuple[str, ...] = ()  # what else changed then
    steady_only: bool = False  # the counts leave out the flaky results


class Metric(msgspec.Struct, frozen=True):
    suite: str
    provider: str
    name: str
    count: Count
    total: Count


class Shard(msgspec.Struct, frozen=True):
    index: Count  # from 1
    count: Count
    plan: str = ""  # a digest of the whole run's plan, the same in all its shards
    positions: tuple[Count, ...] = ()  # of this shard's results in the whole run
    skipped: tuple[Count, ...] = ()  # the positions of tests that were skipped, and have no result


class Selection(msgspec.Struct, frozen=True):
    """Where a run took only part of what has a baseline."""

    results: Count
    of: Count
    left_out: tuple[str, ...]  # whole suites, or else cases and their providers

    @property
    def share(self) -> float:
        return min(1.0, self.results / max(self.of, 1))


class SkippedTest(msgspec.Struct, frozen=True, order=True):
    result: ResultKey  # that it would have had
    reason: str


class Proviso(msgspec.Struct, frozen=True, order=True):
    """Why a suite is not judged at a provider, should it have no result there but its lead's."""

    suite: str
    provider: str
    lead: str  # a variant
    cause: str
    remedy: str


class Lapse(msgspec.Struct, frozen=True, omit_defaults=True):
    """An accepted result that is no longer judged as it was. It stands until `accept`."""

    result: ResultKey
    # The first six name what is gone.
    cause: Literal[
        "suite",
        "provider",
        "case",
        "variant",
        "write",
        "payload",
        "skipped",
        "expected_to_fail",
        "input",
        "answer",
        "cassette",
    ]
    file: str
    line: int | None = None
    reason: str = ""  # of a skip


def in_key_order(lapses: Iterable[Lapse]) -> tuple[Lapse, ...]:
    return tuple(sorted(lapses, key=lambda each: each.result))


class Weakening(msgspec.Struct, frozen=True):
    """A way in which a change asks less than its base does. It fails nothing."""

    what: str  # `backticks` mark the words that are not ours
    file: str
    line: int | None = None
    result: ResultKey | None = None  # where it concerns only one


def each_once(weakenings: Iterable[Weakening]) -> tuple[Weakening, ...]:
    """In an order that does not depend on how a run was split into shards."""
    return tuple(sorted(dict.fromkeys(weakenings), key=lambda each: each.result or ()))


class Report(msgspec.Struct, frozen=True, kw_only=True):
    verdict: Status = "inconclusive"
    mode: str
    fail_on: FailOn = "regression"
    false_alarm_rate: float = 0.05
    shard: Shard | None = None
    selection: Selection | None = None
    # For the commands that a report advises: the words that chose its cases, and `--cassettes`.
    chosen_by: tuple[str, ...] = ()
    cassettes: str | None = None
    results: tuple[Result, ...]
    provisos: tuple[Proviso, ...] = ()  # of the selected cases, since one may have no result
    metrics: tuple[Metric, ...] = ()
    drift: tuple[Drift, ...] = ()
    served: tuple[ServedModel, ...] = ()
    night: str | None = None  # under which a history keeps this run
    swaps: tuple[Swap, ...] = ()
    probes: dict[str, Usage] = {}  # what the watch spent, by provider
    unused_cassettes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    skipped_calls: Count = 0  # in a recording that was checked: those that asked for no reply
    skipped_tests: tuple[SkippedTest, ...] = ()
    lapses: tuple[Lapse, ...] = ()
    base: str | None = None  # the commit whose baselines the run went by
    weakened: tuple[Weakening, ...] = ()

    @property
    def blocking(self) -> list[Result]:
        return [result for result in self.results if result.blocks(self.fail_on)]

    @property
    def lacks_recordings(self) -> bool:
        return any(r.problem and r.problem.kind == "unrecorded" for r in self.results)

    @property
    def unjudged(self) -> list[Result]:
        return [r for r in self.results if r.problem and not r.blocks(self.fail_on)]

    @property
    def exit_code(self) -> int:
        if self.verdict == "fail" and self.fail_on != "never":
            return 1
        return 2 if self.lapses or any(result.problem for result in self.results) else 0

    def usage(self) -> dict[str, Usage]:
        """By provider, with the watch's probes."""
        totals: dict[str, Usage] = {}
        for result in self.results:
            totals[result.provider] = totals.get(result.provider, NO_USAGE) + result.usage
        return totals | {
            name: totals.get(name, NO_USAGE) + used for name, used in self.probes.items()
        }

    def recorded(self) -> tuple[str, str] | None:
        """The days of the oldest and the newest recording that was replayed."""
        days = {day for result in self.results for day in result.recorded}
        return (min(days), max(days)) if days else None
