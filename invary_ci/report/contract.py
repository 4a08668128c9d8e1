"""The tables of a contract suite."""

from collections.abc import Sequence

from invary_ci.base.stats import with_interval
from invary_ci.report.blocks import Block, Code, Line, Table
from invary_ci.report.grids import case_grid
from invary_ci.results.report import Metric
from invary_ci.results.result import NO_USAGE, Result, grouped


def metrics(results: Sequence[Result]) -> list[Metric]:
    found = []
    for provider, own in grouped(results, lambda result: result.provider).items():
        used = sum((result.usage for result in own), NO_USAGE)
        found += [
            Metric(own[0].suite, provider, "called_a_tool", used.replies_with_call, used.replies),
            Metric(own[0].suite, provider, "valid_calls", used.valid_calls, used.tool_calls),
        ]
    return found


def tables(results: Sequence[Result], most: int) -> list[Block]:
    rates = metrics(results)
    rows: list[list[Line]] = [
        [
            [Code(pair[0].provider)],
            *([with_interval(m.count, m.total) if m.total else "–"] for m in pair),
        ]
        for pair in zip(rates[::2], rates[1::2], strict=True)
    ]
    header = ["provider", "replies that called a tool", "valid calls"]
    return [case_grid(results, most), Table(header, rows)]
