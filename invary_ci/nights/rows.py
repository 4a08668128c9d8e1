"""A variant's place in a history, and the row that this run adds there."""

from collections import Counter
from functools import partial

from msgspec.structs import replace

from invary_ci.base.records import digest
from invary_ci.base.urls import matched_url
from invary_ci.calls.recorder import headers_digest
from invary_ci.gate.evidence import counts_of
from invary_ci.nights.falls import EarlierNights, trend_of
from invary_ci.nights.history import History
from invary_ci.nights.night import Rare, Row, Series
from invary_ci.results.result import Result, ResultKey
from invary_ci.run.loop import Observer
from invary_ci.run.plan import Plan, suite_names
from invary_ci.run.results import Finished
from invary_ci.run.samples import Samples

_DIGITS = 8  # a digest is compared only with those of the same result


class Tonight(Observer):
    """Gives the sampling loop each result's earlier nights, and keeps the rows of this one."""

    def __init__(self, history: History, plan: Plan) -> None:
        self._history, self._plan = history, plan
        self.rows: dict[ResultKey, Row] = {}

    def past_of(self, samples: Samples) -> EarlierNights:
        """A few lucky samples that were accepted are no acceptance of a fall, and no recovery."""
        entry, series = samples.entry, series_of(samples)
        excuses_nothing = entry is not None and not entry.counts.failed and entry.reason is None
        past = self._history.past(series, self._plan.options.night, excuses_nothing)
        if excuses_nothing and not past.fall:
            return replace(past, fall=self._history.inherited(series, partial(is_gone, self._plan)))
        return past

    def finished(self, samples: Samples, finished: Finished) -> Finished:
        result, past = replace(finished.result, fall=samples.decision.fall), samples.past
        assert isinstance(past, EarlierNights)
        if finished.skipped:
            return finished
        if result.before and result.screening:
            result = replace(result, trend=trend_of(past, result.before, result.screening))
        if row := row_of(samples, result, past.tonight):
            self.rows[result.key] = row
        return replace(finished, result=result)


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
            variants = (c.variant_names for c in suite.cases if c.name == series.case)
            has_provider = any(each.name == series.provider for each in suite.providers)
            return not (has_provider and series.variant in next(variants, ()))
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
        ),
    )
