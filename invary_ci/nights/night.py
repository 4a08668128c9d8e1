"""What is kept of one run."""

from msgspec import Struct

from invary_ci.base.records import Count, Record
from invary_ci.base.stats import Counts
from invary_ci.results.history import Fall, Swap
from invary_ci.results.result import ResultKey, Usage


class Series(Struct, frozen=True, array_like=True, cache_hash=True):
    """A result's nights are counted together while its request and its level stay the same."""

    suite: str
    case: str
    variant: str
    provider: str
    request: str  # a digest of what is asked, and of what is expected
    level: str  # a digest of what was accepted
    checks: str = ""  # a digest of the project's settings for them, if it has any
    pass_rate: float = 1.0

    @property
    def key(self) -> ResultKey:
        return self.suite, self.case, self.variant, self.provider

    def is_met_by(self, other: "Series") -> bool:
        """Whether to pass there is to pass here: it asks the same, at a rate that is no lower."""
        is_alike = (self.request, self.checks) == (other.request, other.checks)
        return is_alike and self.pass_rate <= other.pass_rate


class Rare(Record, frozen=True, gc=False):
    """What most rows lack."""

    screening: Counts | None = None  # where those are not all the samples
    failed: dict[str, Count] = {}  # samples, by check
    silent: Count = 0  # samples with no call, where the case expects nothing
    is_cut_short: bool = False
    fall: Fall | None = None
    recovered: bool = False  # the run knew of a fall, and its samples ended it


USUAL = Rare()


class Row(Struct, frozen=True, gc=False):
    """One result on one night."""

    night: str
    series: Series
    passed: int
    samples: int
    latency_ms: int  # of a mean reply
    input_tokens: int  # of a mean sample
    output_tokens: int
    rare: Rare = USUAL


class Served(Record, frozen=True):
    """By one provider, in one run."""

    usage: Usage
    models: tuple[str, ...] = ()
    fingerprints: tuple[str, ...] = ()
    prices: tuple[float, float] | None = None  # of a million tokens in, and out


class Reading(Record, frozen=True, array_like=True):
    """What the reply to one probe showed."""

    prompt_tokens: Count = 0
    answer: str = ""  # a digest
    logprobs: dict[str, float] = {}  # of the likeliest first tokens, by their digests


Round = tuple[Reading, ...]  # one for each probe


class Watched(Record, frozen=True):
    """One provider's probes on one night."""

    probes: str  # a digest of the requests and the endpoint
    rounds: tuple[Round, ...]
    tokens: Count = 0
    swap: Swap | None = None


class Run(Struct, frozen=True, kw_only=True):
    night: str
    # One more than any run of that night that it could see. Clocks would not order two machines.
    number: int = 1
    rows: tuple[Row, ...] = ()
    served: dict[str, Served] = {}
    drifts: dict[str, str | None] = {}  # by provider, since when; None: it has ended
    watched: dict[str, Watched] = {}
