"""What a run adds to a history: each result's row, and what else changed when one fell."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from statistics import median

from msgspec.structs import replace

from invary_ci.calls.recorder import headers_digest
from invary_ci.common.names import matched_url
from invary_ci.common.records import digest
from invary_ci.common.text import clip
from invary_ci.gate.baseline import served_by
from invary_ci.gate.behaviour import standing_after
from invary_ci.gate.evidence import counts_of
from invary_ci.gate.suite_behaviour import standing_across
from invary_ci.nights.falls import EarlierNights, trend_of
from invary_ci.nights.format import Changed, ProviderUse, Rare, Row, Run, Series, Watched, across
from invary_ci.nights.history import History
from invary_ci.results.behaviour import Shift
from invary_ci.results.details import Fall
from invary_ci.results.report import Report
from invary_ci.results.result import NO_USAGE, Result, ResultKey, grouped
from invary_ci.run.finish import Finished
from invary_ci.run.loop import Observer
from invary_ci.run.plan import Plan, suite_names
from invary_ci.run.samples import Samples

_DIGITS = 8  # a digest is compared only with those of the same result


class NightObserver(Observer):
    """Gives the sampling loop each result's earlier nights, and keeps the rows of this one."""

    def __init__(self, history: History, plan: Plan) -> None:
        self._history, self._plan = history, plan
        self.rows: dict[ResultKey, Row] = {}
        self.shifts: dict[ResultKey, tuple[Shift, ...]] = {}  # its own, that stand

    def past_of(self, samples: Samples) -> EarlierNights:
        """A few lucky samples that were accepted are no acceptance of a fall, and no recovery."""
        entry, series = samples.entry, series_of(samples)
        excuses_nothing = entry is not None and not entry.counts.failed and entry.reason is None
        has_left = partial(is_gone, self._plan)
        former = self._history.former_keys(series, has_left)
        past = self._history.past(series, self._plan.options.night, excuses_nothing, former)
        if excuses_nothing and not past.fall:
            return replace(past, fall=self._history.inherited(series, has_left))
        return past

    def finished(self, samples: Samples, finished: Finished) -> Finished:
        result, past = replace(finished.result, fall=samples.decision.fall), samples.past
        assert isinstance(past, EarlierNights)
        if finished.skipped:
            return finished
        if result.before and result.screening:
            result = replace(result, trend=trend_of(past, result.before, result.screening))
        if row := row_of(samples, result, past.tonight):
            if result.reason and self._begins_a_level(row):
                row = replace(row, rare=replace(row.rare, reason=result.reason))
            self.rows[result.key] = row
            self.shifts[result.key] = standing_after(samples.decision, samples.evidence)
        return replace(finished, result=result)

    def _begins_a_level(self, row: Row) -> bool:
        earlier = (r for r in self._history.rows.get(row.series.key, ()) if r.night < row.night)
        return all(each.series.level != row.series.level for each in earlier)


def series_of(samples: Samples) -> Series:
    """The user's code is left out: it changes daily, and a series must last to be of use."""
    job, entry, provider = samples.job, samples.entry, samples.job.provider
    request, case = samples.given.request, samples.task.case
    asked = request or (provider.model, sorted(provider.params.items()), case.sources)
    endpoint = matched_url(provider.url), headers_digest(provider)
    identity = samples.input_digest, samples.expect_digest, samples.conditions
    level = digest(entry.acceptance, entry.passed, entry.samples) if entry else ""
    names = job.suite, job.case, samples.variant, provider.name
    settings = sorted(job.check_settings.off), [each.name for each in job.check_settings.invariants]
    checks = digest(settings) if any(settings) else ""
    digests = digest(endpoint, asked, identity)[:_DIGITS], level[:_DIGITS], checks[:_DIGITS]
    return Series(*names, *digests, float(case.pass_rate))


def is_gone(plan: Plan, series: Series) -> bool:
    """From the project, and not only from this run."""
    for suite in plan.suites:
        if suite.name == series.suite:
            variants = (c.planned_as(series.variant) for c in suite.cases if c.name == series.case)
            has_provider = any(each.name == series.provider for each in suite.providers)
            return not (has_provider and any(variants))
    return series.suite not in suite_names(plan.project, plan.suites)


def row_of(samples: Samples, result: Result, night: str) -> Row | None:
    """None for a result that an outage left with no sample."""
    pooled, usage = samples.decision.pooled, result.usage
    if not pooled:
        return None
    counts = counts_of(pooled)
    screening = counts_of([sample for sample in pooled if sample.origin.source == "screen"])
    paid_for = len(pooled) + len(samples.former)
    return Row(
        night,
        series_of(samples),
        counts.passed,
        counts.samples,
        round(usage.latency_ms / max(usage.replies, 1)),
        round(usage.input_tokens / paid_for),
        round(usage.output_tokens / paid_for),
        Rare(
            screening=None if screening == counts else screening,
            failed=dict(sorted(Counter(c for sample in pooled for c in sample.failed).items())),
            silent=sum(sample.made_call is False for sample in pooled),
            is_cut_short=result.problem is not None,
            fall=result.fall,
            recovered=samples.decision.recovered,
            strays={} if result.has_shifted else samples.decision.strays,
        ),
        None if usage.whole_cost is None else float(f"{usage.whole_cost * 1e6 / paid_for:.4g}"),
    )


_USUAL_NIGHTS = 7
# A fall is dated by its first failure, which may come some nights after its cause.
_LEAD_NIGHTS = 2
_MEASURES = (  # a row's field, in words, and the factor and the difference that count as a change
    ("latency_ms", "a reply takes {:,.0f} ms, was {:,.0f}", 1.5, 100),
    ("input_tokens", "a sample has {:,.0f} tokens in, was {:,.0f}", 1.05, 1),
    ("output_tokens", "a sample has {:,.0f} tokens out, was {:,.0f}", 1.3, 1),
)


def at_provider(history: History, provider: str, since: str) -> list[str]:
    runs = [run for run in history.runs if provider in run.served]
    earlier = sorted({run.night for run in runs if run.night < since})
    start = (earlier[1:][-_LEAD_NIGHTS:] or [since])[0]
    found = []
    for field, what in (("models", "served model"), ("fingerprints", "fingerprint")):
        seen = [(run.night, getattr(run.served[provider], field)) for run in runs]
        old = {name for night, names in seen if night < start for name in names}
        new = ((n, name) for n, names in seen if n >= start for name in names if name not in old)
        if old and (first := next(new, None)):
            found.append(f"the {what} became `{_quoted(first[1])}` on {first[0]}")
    return found + [
        f"the model was swapped on {night}"
        for night, watched in history.watched.get(provider, {}).items()
        if watched.swap and night >= start
    ]


def at_result(history: History, key: ResultKey, since: str) -> list[str]:
    rows = history.rows.get(key, [])
    before = [row for row in rows if row.night < since][-_USUAL_NIGHTS:]
    after = [row for row in rows if row.night >= since]
    own = list(_in_rows(before, after)) if before and after else []
    return at_provider(history, key[3], since) + own


def _in_rows(before: Sequence[Row], after: Sequence[Row]) -> Iterator[str]:
    lead = [*before[-_LEAD_NIGHTS - 1 :], after[0]]
    if edited := next((r for r in lead if r.series.request != lead[0].series.request), None):
        yield f"the request was edited by {edited.night}"
    for field, words, factor, least in _MEASURES:
        old, new = ([getattr(row, field) for row in rows] for rows in (before, after))
        was, now = median(old), median(new)
        is_unusual = not min(old) <= now <= max(old)
        if is_unusual and max(was, now) > factor * min(was, now) and abs(now - was) > least:
            yield words.format(now, was)


def _quoted(name: str) -> str:
    return clip(name.replace("`", "'"), 80)


def add_run(
    history: History,
    report: Report,
    rows: Sequence[Row],
    watched: Mapping[str, Watched],
    shifts: Mapping[ResultKey, tuple[Shift, ...]],
) -> tuple[Run, Report]:
    """Adds it to `history`. The report that it returns says what else changed with each fall.

    Merged shards give no rows: each shard has added its own, and only broad drift is news.
    """
    assert report.night is not None
    by_provider, usage = grouped(report.results, lambda result: result.provider), report.usage()
    served = {}
    for name in dict.fromkeys([*(row.series.provider for row in rows), *watched]):
        by = served_by(by_provider.get(name, ()))  # a shard probes for the others' providers too
        served[name] = ProviderUse(usage.get(name, NO_USAGE), by.models, by.fingerprints)
    run = Run(
        night=report.night,
        number=history.next_number(report.night),
        rows=tuple(rows),
        served=served,
        drifts={} if report.shard else dict(_drifts(history, report, by_provider)),
        watched=dict(watched),
        changed=tuple(_changed(history, report, shifts)),
    )
    history.add(run)
    results = tuple(_explained(history, result) for result in report.results)
    falls = {result.key: result.fall for result in results if result.fall}
    drift = tuple(
        replace(each, changes=tuple(at_provider(history, each.provider, each.since)))
        if each.since
        else each
        for each in report.drift
    )
    run = replace(run, rows=tuple(_with_fall(row, falls.get(row.series.key)) for row in rows))
    return run, replace(report, results=results, drift=drift)


def _changed(
    history: History, report: Report, own: Mapping[ResultKey, tuple[Shift, ...]]
) -> Iterator[Changed]:
    now = {**own, **{across(*name): each for name, each in standing_across(report).items()}}
    if not (report.shard or report.chosen_by or report.lapses):  # it ran all that there is
        keys = [*(r.key for r in report.results), *(each.result for each in report.skipped_tests)]
        there = {*keys, *(across(key[0], key[3]) for key in keys)}
        now |= {of: () for of in history.shifts if of not in there}
    return (Changed(of, shifts) for of, shifts in now.items() if shifts or history.standing(of))


def _explained(history: History, result: Result) -> Result:
    """Only on the night that names it: what changes later did not cause it."""
    fall = result.fall
    if fall is None or fall.named != history.runs[-1].night:
        return result
    changes = tuple(at_result(history, result.key, fall.since))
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
