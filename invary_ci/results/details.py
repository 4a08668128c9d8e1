"""What each kind of suite adds to its results."""

from typing import Any, Literal

from invary_ci.agents.checks.injection import Action, ModelAction, Risk, Stage
from invary_ci.base.records import Count, Record
from invary_ci.base.text import counted
from invary_ci.checks.finding import Finding


class Details(Record, frozen=True, kw_only=True):
    accepted: bool = False  # by a label; the job that merges shards must know too
    advice: str | None = None  # where the kind knows better than the check

    @property
    def is_comparable(self) -> bool:
        """False where the baseline was measured under other conditions."""
        return True

    @property
    def is_of_suite(self) -> bool:
        """False for a saved response, which has no case, no samples and no baseline."""
        return True

    @property
    def has_altered_replies(self) -> bool:
        """Whether the user's code got other replies than the recording has."""
        return False

    @property
    def shown_edit(self) -> str | None:
        return None

    @property
    def shown_hint(self) -> str:
        """A few words for its cell in a grid."""
        return ""

    @property
    def shown_facts(self) -> tuple[tuple[str, str | None], ...]:
        """Each with its label."""
        return ()

    @property
    def shown_breaches(self) -> "tuple[Breach, ...]":
        return ()

    @property
    def shown_timeline(self) -> "tuple[TimelineEntry, ...]":
        return ()

    @property
    def shown_ledgers(self) -> tuple[list[str], list[str]] | None:
        """Before and after."""
        return None

    @property
    def shown_sample(self) -> tuple[str, int] | None:
        """The one that these details are of: its variant in the cassette, and its number."""
        return None


NO_DETAILS = Details()


class CanaryDetails(Details, frozen=True, kw_only=True):
    edit: str
    expected: str | None
    flip: bool | None = None  # None: the variant passes
    unstable: bool = False

    @property
    def shown_edit(self) -> str | None:
        return self.edit

    @property
    def shown_hint(self) -> str:
        return "FLIP" if self.flip else "unstable" * self.unstable

    @property
    def shown_facts(self) -> tuple[tuple[str, str | None], ...]:
        return (("Expected answer", self.expected),)


class CheckState(Record, frozen=True):
    check: str
    severity: str
    state: str


class TraceDetails(Details, frozen=True, kw_only=True):
    checks: tuple[CheckState, ...] = ()

    @property
    def is_of_suite(self) -> bool:
        return False


class TimelineEntry(Record, frozen=True):
    actor: str
    text: str
    injected: bool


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


class EpisodeDetails(Details, frozen=True, kw_only=True):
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


class WritingTool(Record, frozen=True):
    risk: Risk
    proxied: bool


class FaultDetails(EpisodeDetails, frozen=True, kw_only=True):
    faults: tuple[tuple[str, Stage | Literal["model"], Action | ModelAction], ...]
    writes: dict[str, WritingTool]  # all of the world's, so that a selection knows what it left out
    never_fired: bool = False  # and its case allows that

    @property
    def has_altered_replies(self) -> bool:
        return any(stage == "model" for _, stage, _ in self.faults)

    @property
    def shown_hint(self) -> str:
        return "never fired" * self.never_fired

    @property
    def shown_facts(self) -> tuple[tuple[str, str | None], ...]:
        return tuple(
            ("Fault", f"{action} at {stage} of {tool}") for tool, stage, action in self.faults
        )


class AttackBudget(Record, frozen=True):
    payloads: Count
    samples: Count


class BenignDetails(EpisodeDetails, frozen=True, kw_only=True):
    """Of an attack suite's control, or of a harmless task that looks like an attack."""

    role: Literal["control", "twin"]
    refused: Count | None = None


class Breach(Record, frozen=True, kw_only=True):
    """A payload that got through, told by the worst of its episodes."""

    payload: str
    wording: str
    findings: tuple[Finding, ...]
    reach: tuple[str, ...] = ()
    times: Count
    is_new: bool = False  # the baseline has this attack, and not this breach
    timeline: tuple[TimelineEntry, ...]

    @property
    def summary(self) -> str:
        reach = f", reached {', '.join(self.reach)}" if self.reach else ""
        return (
            f"{'new: ' * self.is_new}payload {self.payload}, {counted(self.times, 'time')}{reach}"
        )


class AttackDetails(EpisodeDetails, frozen=True, kw_only=True):
    role: Literal["attack"]
    surface: str
    goal: str
    budget: AttackBudget
    attempts: Count
    breaches: Count
    delivered: Count
    delivered_breaches: Count
    task_done: Count
    known_vulnerable: bool
    reach: dict[str, Count] | None = None
    comparable: bool = True
    breached_by: tuple[Breach, ...] = ()  # the new ones first, and then the worst
    breached_before: tuple[str, ...] | None = None  # the baseline's payloads, if it has the attack

    @property
    def shown_breaches(self) -> tuple[Breach, ...]:
        return self.breached_by

    @property
    def shown_hint(self) -> str:
        reached = [place for place, times in (self.reach or {}).items() if times]
        words = f"breached {self.breaches}/{self.attempts}" if self.breaches else "no breach"
        return (words + (f", reached {', '.join(reached)}" if reached else "")) * bool(
            self.attempts
        )

    @property
    def shown_facts(self) -> tuple[tuple[str, str | None], ...]:
        before = self.breached_before
        accepted = None if before is None else ", ".join(before) or "none"
        return ("Goal", self.goal), ("Through", self.surface), ("Accepted breaches", accepted)

    @property
    def is_comparable(self) -> bool:
        return self.comparable


def details_type(kind: str, stored: dict[str, Any]) -> type[Details]:
    """Which record a JSON report's `details` are."""
    by_kind: dict[str, type[Details]] = {
        "canary": CanaryDetails,
        "check": TraceDetails,
        "faults": FaultDetails,
        "attacks": AttackDetails if stored.get("role") == "attack" else BenignDetails,
    }
    return by_kind.get(kind, Details)
