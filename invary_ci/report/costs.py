"""The calls of a run, with their tokens and costs. A cost that is not known never reads as zero."""

from collections.abc import Iterator, Sequence
from math import floor, log10

from invary_ci.common.text import clip, counted
from invary_ci.report.blocks import Code, Line, Section, Table, joined
from invary_ci.results.report import Report
from invary_ci.results.result import NO_USAGE, Result, Usage


def cost_text(cost: float | None) -> str:
    """With two digits at least, since a few calls may cost very little."""
    if cost is None:
        return "unknown"
    return f"{cost:,.{max(4, 1 - floor(log10(cost))) if 0 < cost < 1 else 4}f}"


def replayed_line(results: Sequence[Result]) -> Line:
    """Empty where nothing was replayed. It has no full stop."""
    if not (days := sorted({day for result in results for day in result.recorded})):
        return []
    used = sum((result.usage for result in results), NO_USAGE)
    both = f"Sent {counted(used.live, 'call')}, and replayed {used.replayed:,}"
    span = joined([[Code(day)] for day in dict.fromkeys([days[0], days[-1]])], " to ")
    return [f"{both if used.live else 'Replayed'} from recordings of ", *span]


def usage_sections(report: Report) -> Iterator[Section]:
    header = ["provider", "served model", "live", "replayed", "tokens in / out", "mean / slowest"]
    rows = [_row(report, name, u) for name, u in report.usage().items() if u.live or u.replayed]
    if rows:
        yield Section(["Calls"], [Table([*header, "cost"], rows)], folded=True)


def _row(report: Report, provider: str, used: Usage) -> list[Line]:
    models = sorted({m for each in report.served if each.provider == provider for m in each.models})
    mean = used.latency_ms / max(used.replies, 1) / 1000
    latency = f"{mean:.2f} / {used.slowest_ms / 1000:.2f} s"
    figures = f"{used.live:,}", f"{used.replayed:,}", _tokens_text(used), latency, _spent_text(used)
    names: list[Line] = [[Code(provider)], [Code(clip(", ".join(models), 60))] if models else []]
    return [*names, *([figure] for figure in figures)]


def _spent_text(used: Usage) -> str:
    if used.cost is None and used.unpriced:
        return "no price"
    is_part = used.cost is not None and (used.unpriced or used.uncounted)
    return "at least " * bool(is_part) + cost_text(used.cost)


def _tokens_text(used: Usage) -> str:
    cached = f" ({used.cache_read_tokens:,} cached)" * bool(used.cache_read_tokens)
    reasoning = f" ({used.reasoning_tokens:,} reasoning)" * bool(used.reasoning_tokens)
    part = f" in {used.replies - used.uncounted:,} of {used.replies:,} replies"
    counts = f"{used.input_tokens:,}{cached} / {used.output_tokens:,}{reasoning}"
    return counts + part * bool(used.uncounted)
