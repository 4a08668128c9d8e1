"""From a run's report to what the history keeps of it."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from invary_ci.gate.baseline import served_by
from invary_ci.nights import coincidences
from invary_ci.nights.history import History
from invary_ci.nights.night import Row, Run, Served, Watched
from invary_ci.results.history import Fall
from invary_ci.results.report import Report
from invary_ci.results.result import NO_USAGE, Result, grouped


def add_run(
    history: History, report: Report, rows: Sequence[Row], watched: Mapping[str, Watched]
) -> tuple[Run, Report]:
    """Adds it to `history`. The report that it returns says what else changed with each fall.

    Merged shards give no rows: each shard has added its own, and only broad drift is news.
    """
    assert report.night is not None
    by_provider, usage = grouped(report.results, lambda result: result.provider), report.usage()
    served = {}
    for name in dict.fromkeys([*(row.series.provider for row in rows), *watched]):
        by = served_by(by_provider.get(name, ()))  # a shard probes for the others' providers too
        served[name] = Served(usage.get(name, NO_USAGE), by.models, by.fingerprints)
    run = Run(
        night=report.night,
        number=history.next_number(report.night),
        rows=tuple(rows),
        served=served,
        drifts={} if report.shard else dict(_drifts(history, report, by_provider)),
        watched=dict(watched),
    )
    history.add(run)
    results = tuple(_explained(history, result) for result in report.results)
    falls = {result.key: result.fall for result in results if result.fall}
    drift = tuple(
        replace(each, changes=tuple(coincidences.at_provider(history, each.provider, each.since)))
        if each.since
        else each
        for each in report.drift
    )
    run = replace(run, rows=tuple(_with_fall(row, falls.get(row.series.key)) for row in rows))
    return run, replace(report, results=results, drift=drift)


def _explained(history: History, result: Result) -> Result:
    """Only on the night that names it: what changes later did not cause it."""
    fall = result.fall
    if fall is None or fall.named != history.runs[-1].night:
        return result
    changes = tuple(coincidences.at_result(history, result.key, fall.since))
    return replace(result, fall=replace(fall, changes=changes))


def _with_fall(row: Row, fall: Fall | None) -> Row:
    return replace(row, rare=replace(row.rare, fall=fall)) if fall else row


def _drifts(
    history: History, report: Report, by_provider: Mapping[str, Sequence[Result]]
) -> Iterator[tuple[str, str | None]]:
    named = {drift.provider: drift.since or report.night for drift in report.drift}
    yield from named.items()
    for provider, results in by_provider.items():
        period = history.open_drift(provider)
        if period is None or provider in named or any(result.problem for result in results):
            continue
        # A part of the results may be too few to show it, and so cannot end it.
        then = (run for run in history.runs if run.night == period.named)
        keys = {row.series.key for run in then for row in run.rows}
        left_out = {key for key in keys if key[3] == provider} - {r.key for r in results}
        if report.selection is None or not left_out:
            yield provider, None
