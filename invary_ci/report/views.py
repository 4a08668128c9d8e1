"""The tables and the metrics of one suite. A kind that has its own subclasses `View`."""

from collections.abc import Callable, Iterable, Sequence

from invary_ci.checks.check import shown_names
from invary_ci.common.stats import with_interval
from invary_ci.common.text import clip
from invary_ci.report.blocks import Block, Code, Inline, Line, Mark, Table, Tone
from invary_ci.results.details import Details
from invary_ci.results.report import Metric
from invary_ci.results.result import NO_USAGE, Result, grouped


def providers_of(results: Iterable[Result]) -> list[str]:
    return list(dict.fromkeys(result.provider for result in results))


def state_of(result: Result) -> Mark:
    """After any word but "pass", a bare count of passes would read as one of failures."""
    word, tone = _state(result)
    if tone == "good":
        return Mark(f"{word} {result.counts}", tone, result.key)
    failed = result.samples - result.passed
    return Mark(f"{word} {failed}/{result.samples} failed" if failed else word, tone, result.key)


def _state(result: Result) -> tuple[str, Tone]:
    if result.change in ("regressed", "changed"):
        return result.change.upper(), "bad"
    if result.status == "inconclusive":
        return "inconclusive", "warn"
    if result.status == "pass":
        return "fixed" if result.change == "fixed" else "pass", "good"
    if result.change in ("known", "suspect"):
        return result.change, "warn"
    return "FAIL", "bad"


def checks_cell(result: Result) -> Line:
    line: list[Inline] = [state_of(result)]
    if result.failed:
        line += [" ", Code(clip(shown_names(result.failed), 40))]
    if result.silent_breaker:
        line += [" ", Mark("silent breaker", "bad")]
    return line


def rate_cell(metric: Metric) -> Line:
    return [with_interval(metric.count, metric.total) if metric.total else "–"]


def case_grid(
    results: Sequence[Result],
    most: int,
    cell: Callable[[Result], Line] = checks_cell,
    column: tuple[str, Callable[[Result], str | None]] | None = None,
) -> Table:
    """`column` is one more, with its title. Of too many rows, those with a failure stay."""
    providers = providers_of(results)
    rows = list(grouped(results, lambda result: (result.case, result.variant)).values())
    shown = rows
    if len(rows) > most:
        shown = sorted(rows, key=lambda row: min(map(_urgency, row)))[:most]
    lines = []
    for row in shown:
        cells = {result.provider: cell(result) for result in row}
        labels = (row[0].case, row[0].variant, *([column[1](row[0])] if column else []))
        head = [[Code(clip(str(label), 70))] if label else [] for label in labels]
        lines.append([*head, *(cells.get(provider, []) for provider in providers)])
    header: list[Inline] = [
        "case",
        "variant",
        *([column[0]] if column else []),
        *map(Code, providers),
    ]
    return Table(header, lines, len(rows) - len(shown), is_grid=True)


def _urgency(result: Result) -> int:
    return 0 if result.blocks("regression") else 2 if result.status == "pass" else 1


class View(Details, frozen=True, kw_only=True):
    """Details that also draw their whole suite. As it stands, it draws a contract or tests."""

    def metrics(self, results: Sequence[Result]) -> list[Metric]:
        return [
            Metric(own[0].suite, provider, name, *counts)
            for provider, own in grouped(results, lambda result: result.provider).items()
            for name, counts in self.rates(own).items()
        ]

    def rates(self, results: Sequence[Result]) -> dict[str, tuple[int, int]]:
        """Of one provider's results: each metric's count and total, by its name."""
        used = sum((result.usage for result in results), NO_USAGE)
        return {
            "called_a_tool": (used.replies_with_call, used.replies),
            "valid_calls": (used.valid_calls, used.tool_calls),
        }

    def tables(self, results: Sequence[Result], most: int) -> list[Block]:
        rates = self.metrics(results)
        pairs = zip(rates[::2], rates[1::2], strict=True)
        rows: list[list[Line]] = [[[Code(p[0].provider)], *map(rate_cell, p)] for p in pairs]
        header = ["provider", "replies that called a tool", "valid calls"]
        return [case_grid(results, most), Table(header, rows)]


def view_of(results: Sequence[Result]) -> View:
    details = results[0].details
    return details if isinstance(details, View) else View()
