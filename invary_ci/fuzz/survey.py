"""What the probes showed of one provider."""

from collections import Counter

from msgspec import Struct, field

from invary_ci.base.problem import Problem
from invary_ci.calls.cassette import Interaction
from invary_ci.fuzz.features import Features, blamed, features_of
from invary_ci.fuzz.probe import Probe
from invary_ci.fuzz.sampling import Kind, kind_of


class Saved(Struct, frozen=True):
    file: str
    suite: str
    case: str


class Cause(Struct):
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


class Sighting(Struct, frozen=True):
    """A failure that is no cause: it did not come back, or no call was left to see."""

    probe: Probe
    evidence: str


class Survey(Struct):
    probes: int = 0  # that were judged, those of shrinking aside
    unsent: int = 0  # of the opening
    causes: list[Cause] = []
    unsteady: list[Sighting] = []
    unconfirmed: list[Sighting] = []
    unjudged: list[tuple[Probe, Problem]] = []
    # By feature:
    passed: Counter[str] = field(default_factory=Counter)
    tried: set[str] = set()
