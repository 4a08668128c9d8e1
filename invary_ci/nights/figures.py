"""Pass rate, latency and cost by night, for a provider and for a result."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from invary_ci.base.stats import Counts
from invary_ci.nights.history import History
from invary_ci.nights.night import Row
from invary_ci.results.result import NO_USAGE, grouped

Prices = Mapping[tuple[str, str], tuple[float, float]]  # by provider and night


class Figures(Struct, frozen=True, gc=False):
    night: str
    counts: Counts
    latency_ms: float  # of a mean reply
    tokens: int
    cost: float | None


def by_provider(history: History) -> dict[str, list[Figures]]:
    """The rate is of screening samples, since the gate takes more only of what fails.

    Tokens and cost are what was spent on the cases, in every run of the night.
    """
    spent = grouped(
        ((name, run.night, s.usage) for run in history.runs for name, s in run.served.items()),
        lambda each: each[:2],
    )
    figures: dict[str, list[Figures]] = {}
    for provider, keys in grouped(history.rows, lambda key: key[3]).items():
        rows = (row for key in keys for row in history.rows[key])
        for night, own in sorted(grouped(rows, lambda row: row.night).items()):
            screened = [row.rare.screening or row for row in own]
            counts = Counts(sum(s.passed for s in screened), sum(s.samples for s in screened))
            usage = sum((each[2] for each in spent.get((provider, night), ())), NO_USAGE)
            latency = sum(row.latency_ms for row in own) / len(own)
            tokens = usage.input_tokens + usage.output_tokens
            figures.setdefault(provider, []).append(
                Figures(night, counts, latency, tokens, usage.cost)
            )
    return figures


def prices_in(history: History) -> Prices:
    every = ((name, run.night, s.prices) for run in history.runs for name, s in run.served.items())
    return {(name, night): prices for name, night, prices in every if prices}


def of_result(rows: Sequence[Row], prices: Prices) -> list[Figures]:
    figures = []
    for row in rows:
        sent, got = row.input_tokens * row.samples, row.output_tokens * row.samples
        price = prices.get((row.series.provider, row.night))
        cost = (sent * price[0] + got * price[1]) / 1e6 if price else None
        counts = Counts(row.passed, row.samples)
        figures.append(Figures(row.night, counts, row.latency_ms, sent + got, cost))
    return figures
