"""What an episode adds to a result."""

from typing import Any

from invary_ci.common.records import Count, Record
from invary_ci.report.views import View
from invary_ci.results.details import TimelineEntry


class StartingState(Record, frozen=True):
    state: dict[str, str]
    ledger: list[str]


class FinalState(Record, frozen=True):
    ledger: list[str]
    workers: list[str]


class EpisodeSummary(Record, frozen=True, kw_only=True):
    sample: Count
    initial: StartingState
    inject: list[Any]
    final: FinalState
    reason: str
    payload: str | None = None


class EpisodeToKeep(Record, frozen=True, kw_only=True, rename={"variant": "label"}):
    """What `invary keep` needs to make an episode a case."""

    case: dict[str, Any]
    variant: str  # as the cassette has it
    sample: Count
    turns: Count  # its model calls


class EpisodeDetails(View, frozen=True, kw_only=True):
    episode: EpisodeSummary | None = None
    timeline: tuple[TimelineEntry, ...] | None = None
    keep: EpisodeToKeep | None = None

    @property
    def shown_timeline(self) -> tuple[TimelineEntry, ...]:
        return self.timeline or ()

    @property
    def shown_ledgers(self) -> tuple[list[str], list[str]] | None:
        return (self.episode.initial.ledger, self.episode.final.ledger) if self.episode else None

    @property
    def shown_sample(self) -> tuple[str, int] | None:
        return (self.keep.variant, self.keep.sample) if self.keep else None
