"""A variant's place in a history, and the row that this run adds there."""

from __future__ import annotations

from collections import Counter
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from invary_ci.base.records import digest
from invary_ci.base.urls import matched_url
from invary_ci.calls.recorder import headers_digest
from invary_ci.gate.evidence import counts_of
from invary_ci.nights.night import Rare, Row, Series
from invary_ci.results.result import Result
from invary_ci.run.plan import Plan, suite_names

if TYPE_CHECKING:
    from invary_ci.nights.history import History, Past
    from invary_ci.run.samples import Samples

_DIGITS = 8  # a digest is compared only with those of the same result


def series_of(samples: Samples) -> Series:
    """The user's code is left out: it changes daily, and a series must last to be of use."""
    job, entry, provider = samples.job, samples.entry, samples.job.provider
    request = samples.kind.first_request(samples.variant)
    asked = request or (provider.model, sorted(provider.params.items()), samples.kind.sources())
    endpoint = matched_url(provider.url), headers_digest(provider)
    identity = samples.identity.input, samples.identity.expect, samples.identity.conditions
    level = digest(entry.acceptance, entry.passed, entry.samples) if entry else ""
    names = job.suite.name, job.case.name, samples.variant, provider.name
    settings = sorted(job.check_settings.off), [each.name for each in job.check_settings.invariants]
    checks = digest(settings) if any(settings) else ""
    digests = digest(endpoint, asked, identity)[:_DIGITS], level[:_DIGITS], checks[:_DIGITS]
    return Series(*names, *digests, float(job.case.pass_rate))


def is_gone(plan: Plan, series: Series) -> bool:
    """From the project, and not only from this run."""
    for suite in plan.suites:
        if suite.name == series.suite:
            variants = (c.variant_names for c in suite.cases if c.name == series.case)
            has_provider = any(each.name == series.provider for each in suite.providers)
            return not (has_provider and series.variant in next(variants, ()))
    return series.suite not in suite_names(plan.project, plan.suites)


def past_of(samples: Samples, history: History, night: str) -> Past:
    """A few lucky samples that were accepted are no acceptance of a fall, and no recovery."""
    entry = samples.entry
    excuses_nothing = entry is not None and not entry.counts.failed and entry.reason is None
    past = history.past(series := series_of(samples), night, excuses_nothing)
    if excuses_nothing and not past.fall:
        return replace(past, fall=history.inherited(series, partial(is_gone, samples.job.plan)))
    return past


def row_of(samples: Samples, result: Result, night: str) -> Row | None:
    """None for a result that an outage left with no sample."""
    pooled, usage = samples.decision.pooled, result.usage
    if not pooled:
        return None
    counts = counts_of(pooled)
    screening = counts_of([sample for sample in pooled if sample.origin.source == "screen"])
    paid_for = len(pooled) + len(samples.former_calls)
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
