"""What an episode adds to a result."""

from typing import Any

from invary_ci.common.records import Count, Record
from invary_ci.report.views import View
from invary_ci.results.details import Shown, TimelineEntry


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
    def shown(self) -> Shown:
        episode, keep = self.episode, self.keep
        return Shown(
            timeline=self.timeline or (),
            ledgers=(episode.initial.ledger, episode.final.ledger) if episode else None,
            sample=(keep.variant, keep.sample) if keep else None,
        )
