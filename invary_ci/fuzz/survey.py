"""What the probes showed of one provider."""

from collections import Counter
from dataclasses import dataclass, field

from invary_ci.base.problem import Problem
from invary_ci.calls.cassette import Interaction
from invary_ci.fuzz.features import Features, blamed, features_of
from invary_ci.fuzz.probe import Probe
from invary_ci.fuzz.sampling import Kind, kind_of


@dataclass(frozen=True, slots=True)
class Saved:
    file: str
    suite: str
    case: str


@dataclass(slots=True)
class Cause:
    """A failure that came back each time, at its smallest, and all the probes that it explains."""

    symptom: str
    probe: Probe
    check: str | None
    evidence: str
    is_smallest: bool  # or else shrinking ran out of calls
    origin: str  # the tool of the probe that it was shrunk from
    samples: list[list[Interaction]]
    signatures: list[Features]  # a probe that has all of one of these is bound to fail
    probes: int = 1
    saved: Saved | None = None

    @property
    def kind(self) -> Kind:
        return kind_of(self.symptom)

    @property
    def features(self) -> tuple[str, ...]:
        return blamed(features_of(self.probe))


@dataclass(frozen=True, slots=True)
class Sighting:
    """A failure that is no cause: it did not come back, or no call was left to see."""

    probe: Probe
    evidence: str


@dataclass(slots=True)
class Survey:
    probes: int = 0  # that were judged, those of shrinking aside
    unsent: int = 0  # of the opening
    causes: list[Cause] = field(default_factory=list)
    unsteady: list[Sighting] = field(default_factory=list)
    unconfirmed: list[Sighting] = field(default_factory=list)
    unjudged: list[tuple[Probe, Problem]] = field(default_factory=list)
    # By feature:
    passed: Counter[str] = field(default_factory=Counter)
    tried: set[str] = field(default_factory=set)
