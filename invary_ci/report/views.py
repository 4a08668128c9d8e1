"""The tables and the metrics of one suite. A kind that has its own subclasses `View`."""

from collections.abc import Sequence

from invary_ci.base.stats import with_interval
from invary_ci.report.blocks import Block, Code, Line, Table
from invary_ci.report.grids import case_grid
from invary_ci.results.details import Details
from invary_ci.results.report import Metric
from invary_ci.results.result import NO_USAGE, Result, grouped


class View(Details, frozen=True, kw_only=True):
    """Details that also draw their whole suite. As it stands, it draws a contract or tests."""

    def metrics(self, results: Sequence[Result]) -> list[Metric]:
        found = []
        for provider, own in grouped(results, lambda result: result.provider).items():
            used = sum((result.usage for result in own), NO_USAGE)
            found += [
                Metric(
                    own[0].suite, provider, "called_a_tool", used.replies_with_call, used.replies
                ),
                Metric(own[0].suite, provider, "valid_calls", used.valid_calls, used.tool_calls),
            ]
        return found

    def tables(self, results: Sequence[Result], most: int) -> list[Block]:
        rates = self.metrics(results)
        rows: list[list[Line]] = [
            [
                [Code(pair[0].provider)],
                *([with_interval(m.count, m.total) if m.total else "–"] for m in pair),
            ]
            for pair in zip(rates[::2], rates[1::2], strict=True)
        ]
        header = ["provider", "replies that called a tool", "valid calls"]
        return [case_grid(results, most), Table(header, rows)]


def view_of(results: Sequence[Result]) -> View:
    details = results[0].details
    return details if isinstance(details, View) else View()
