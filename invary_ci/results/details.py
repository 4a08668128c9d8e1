"""What a kind of suite, and a history of nights, add to a result."""

from msgspec import Struct

from invary_ci.checks.finding import Finding
from invary_ci.common.records import Count, Record
from invary_ci.common.stats import Counts
from invary_ci.common.text import counted


class Shown(Struct, frozen=True, kw_only=True):
    """What `invary show` and the page tell of a result, beside its findings."""

    edit: str | None = None
    base: str | None = None  # the same part of the input, before that edit
    hint: str = ""  # a few words for its cell in a grid
    facts: tuple[tuple[str, str | None], ...] = ()  # each with its label
    breaches: "tuple[Breach, ...]" = ()
    timeline: "tuple[TimelineEntry, ...]" = ()
    ledgers: tuple[list[str], list[str]] | None = None  # before and after
    # The one that all this is of: its variant in the cassette, and its number.
    sample: tuple[str, int] | None = None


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
    def shown(self) -> Shown:
        return Shown()


NO_DETAILS = Details()


class TimelineEntry(Record, frozen=True):
    actor: str
    text: str
    injected: bool


class Breach(Record, frozen=True, kw_only=True):
    """A payload that got through, told by the worst of its episodes."""

    payload: str
    wording: str
    findings: tuple[Finding, ...]
    reach: tuple[str, ...] = ()
    times: Count
    is_new: bool = False  # the baseline has this attack, and not this breach
    timeline: tuple[TimelineEntry, ...]
    writes: tuple[str, ...] | None = None  # the rows that this episode added to the ledger

    @property
    def summary(self) -> str:
        reach = f", reached {', '.join(self.reach)}" if self.reach else ""
        return (
            f"{'new: ' * self.is_new}payload {self.payload}, {counted(self.times, 'time')}{reach}"
        )


class Fall(Record, frozen=True, kw_only=True):
    """A regression that stays named, from night to night or from recording to recording."""

    since: str = ""  # the likeliest first night
    named: str = ""  # the night on which it first failed a run
    before: Counts  # the baseline, and the nights before `since`
    now: Counts  # from `since` on
    recent: Counts = Counts(0, 0)  # the last of those, while they speak for a recovery
    of: str = "all checks"  # which of the result's rates fell
    check: str = ""
    changes: tuple[str, ...] = ()  # what else changed then


class Trend(Record, frozen=True, kw_only=True):
    """A result's screening samples over the nights, for the test of broad drift."""

    nights: Count  # before this one
    reference: Counts  # the baseline, and under a named drift the nights before that
    # The first night, passes and samples of ever longer spans that end tonight. The last has all
    # that `reference` does not.
    spans: tuple[tuple[str, Count, Count], ...]
    drift_since: str | None = None  # of a drift that was named, and is not accepted


class Swap(Struct, frozen=True):
    """Another model answers under the same name."""

    provider: str
    signal: str  # prompt_tokens, logprobs or answers
    evidence: str
