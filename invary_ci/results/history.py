"""What a history of nights adds to a result and to a report. A night is named by its date."""

from msgspec import Struct

from invary_ci.base.records import Count, Record
from invary_ci.base.stats import Counts


class Fall(Record, frozen=True, kw_only=True):
    """A regression that stays named from night to night."""

    since: str  # the likeliest first night
    named: str  # the night on which it first failed a run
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
