"""What is recorded of one case at one provider: its calls, and what came of each sample."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from invary_ci.calls.packing import Pieces
from invary_ci.common.names import file_stem
from invary_ci.common.records import Record
from invary_ci.gate.evidence import Origin, SampleOutcome
from invary_ci.results.behaviour import Shift
from invary_ci.results.details import Fall
from invary_ci.results.result import grouped

_NO_ORIGIN = Origin()

# Who was called: the model, another API of its provider such as embeddings, or another host.
Callee = Literal["chat", "provider", "host"]
# Whether a file's content is what Invary wrote, which is `unknown` without a digest.
# What is `salvaged` is the sound part of a file that is not. What is `borrowed` has no file yet.
State = Literal["recorded", "edited", "unknown", "salvaged", "borrowed"]
# What another order of the replies to identical requests changes, if anything.
OrderShown = Literal["", "request", "outcome"]
SampleKey = tuple[str, int]  # a variant, and the sample's number


class Slot(Struct, frozen=True):
    """A call's place in its case."""

    variant: str
    sample: int
    turn: int = 0  # where one sample takes several calls

    @property
    def sample_key(self) -> SampleKey:
        return self.variant, self.sample


class CallFacts(Record, frozen=True, kw_only=True):
    """What a file holds of a call just as a run has it."""

    # The values that the reply repeats, by the names of their holes.
    renamed: dict[str, str] = {}
    headers: str = ""  # a digest of those that the user set
    target: Callee = "chat"
    features: str = ""  # the program's headers that change what the provider does
    # Those of the stored request, by name: a time as it was, or the form of a word if it is known.
    holes: dict[str, str] = {}
    # Of another host's reply, the few that a program acts on, such as `location`.
    reply_headers: dict[str, str] = {}
    named_model: str = ""  # by an application, whose request has the provider's model in its place
    provider: str = ""  # by name, where it is another than the cassette's own
    advisory: tuple[str, ...] = ()  # checks that only advise on it, until its entry lists them
    borrowed: str = ""  # from this cassette of the user's own recorder
    is_stale: bool = False  # there, the reply answers another request
    at_once: bool = False  # a program's call of the model, which was under way beside another


class Interaction(CallFacts, frozen=True):
    slot: Slot
    url: str
    sent: bytes | Pieces  # the request, perhaps in pieces that it shares with others
    status: int
    content_type: str
    body: bytes
    recorded_at: str
    latency_ms: int
    origin: Origin = _NO_ORIGIN
    method: str = "POST"
    edited: Literal["", "unaccepted", "accepted"] = ""  # by hand, since it was recorded

    @property
    def request(self) -> bytes:
        return self.sent if isinstance(self.sent, bytes) else b"".join(self.sent)

    @property
    def is_former(self) -> bool:
        """Whether it asks what was accepted, where the case now asks something else."""
        return self.origin.source == "former"

    @property
    def identity(self) -> tuple[object, ...]:
        """What two copies of one call share, and a call that was made again does not."""
        return self.slot, self.is_former, self.recorded_at, self.latency_ms, self.body

    @classmethod
    def unanswered(cls, slot: Slot, url: str, request: bytes) -> "Interaction":
        return cls(slot, url, request, 0, "", b"", "", 0)


class FormerRequest(Struct, frozen=True):
    accepted_as: str  # the digest by which the baseline knows it
    body: str


class StandingFall(Record, frozen=True):
    """Of a variant, before and after the samples of one run."""

    against: str  # a digest of what was accepted, and of the case's input
    run: int
    before: Fall | None = None
    after: Fall | None = None
    shifts_before: tuple[Shift, ...] = ()
    shifts_after: tuple[Shift, ...] = ()

    def if_any(self) -> "StandingFall | None":
        return None if self == StandingFall(self.against, self.run) else self


class RecordedSample(Record, frozen=True):
    """What is known of a sample beside its calls."""

    outcome: SampleOutcome | None = None
    variables: tuple[str, ...] = ()  # the names of those that `env` passed on with no default
    order: OrderShown = ""
    steady_reads: tuple[str, ...] = ()  # the traits of those that its second run made too
    # These are of its variant, and the first sample of a run has them.
    fall: StandingFall | None = None
    unconfirmed: bool = False
    # Of `false_alarm_rate`, at which its own traits and those of its suite were compared.
    trait_share: Annotated[float, Meta(ge=0, le=1)] = 0.0
    suite_share: Annotated[float, Meta(ge=0, le=1)] = 0.0


class Cassette(Struct, frozen=True):
    interactions: Sequence[Interaction] = ()
    former_requests: Mapping[str, FormerRequest] = {}  # by variant
    samples: Mapping[SampleKey, RecordedSample] = {}
    state: State = "recorded"

    @property
    def own_calls(self) -> list[Interaction]:
        """By sample and turn, without those of a former request."""
        own = (each for each in self.interactions if not each.is_former)
        return sorted(own, key=lambda each: (each.slot.sample, each.slot.turn))

    def samples_of(self, variant: str) -> list[list[Interaction]]:
        own = (each for each in self.own_calls if each.slot.variant == variant)
        return list(grouped(own, lambda each: each.slot.sample).values())


def time_stamp(moment: datetime | None = None) -> str:
    """For `recorded_at`. Default: now."""
    return (moment or datetime.now(UTC)).strftime("%Y-%m-%dT%H:%M:%SZ")


def cassette_name(suite: str, provider: str, case: str) -> str:
    return f"{file_stem(suite)}/{file_stem(provider)}/{file_stem(case)}.json"
