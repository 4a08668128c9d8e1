"""From results to a verdict: what shows only across results."""

from collections.abc import Iterator, Mapping, Sequence

from invary_ci.base.stats import Counts
from invary_ci.gate.baseline import Baseline, ServedBy
from invary_ci.gate.breakers import silent_breakers
from invary_ci.gate.drift import drift_chance
from invary_ci.report.grids import grouped
from invary_ci.report.kinds import VIEWS
from invary_ci.results.report import Drift, Report, ServedModel
from invary_ci.results.result import Result

_ALL_FAIL = "Every provider fails this, so the prompt or the schema is the likely cause."


def conclude(report: Report) -> Report:
    """Goes by the results alone, so that merged shards get the verdict of one whole run."""
    by_suite = grouped(report.results, lambda result: result.suite).values()
    report.metrics = [metric for own in by_suite for metric in VIEWS[own[0].kind].metrics(own)]
    report.drift = [] if report.shard else list(find_drift(report.results, report.false_alarm_rate))
    if report.blocking or report.drift:
        report.verdict = "fail"
    else:
        report.verdict = "inconclusive" if report.unjudged else "pass"
    return report


def find_drift(results: Sequence[Result], false_alarm_rate: float) -> Iterator[Drift]:
    compared = grouped((r for r in results if r.before), lambda result: result.provider)
    for provider, own in compared.items():
        # A confirmed regression has been named already.
        rest = [r for r in own if r.screening and r.screening.samples and r.change != "regressed"]
        strata = [(r.before, r.screening) for r in rest if r.before and r.screening]
        required = sum(r.pass_rate * now.samples for r, (_, now) in zip(rest, strata, strict=True))
        before, now = _total([old for old, _ in strata]), _total([new for _, new in strata])
        if now.passed >= required - 1e-9:
            continue
        if (chance := drift_chance(strata)) <= false_alarm_rate / 2 / len(compared):
            fell = sum(new.is_below(old) for old, new in strata)
            yield Drift(provider, before, now, fell, float(f"{chance:.3g}"))


def mark_breakers(results: Sequence[Result], threshold: float) -> None:
    judged = (result for result in results if result.kind == "contract" and result.samples)
    for group in grouped(judged, lambda r: (r.suite, r.case, r.variant)).values():
        failing = {result.provider: result for result in group if result.status == "fail"}
        if len(failing) == len(group) > 1:
            for result in group:
                result.note = _ALL_FAIL
            continue
        for check in {check for result in failing.values() for check in result.failed}:
            counts = {
                r.provider: Counts(r.samples - r.failed.get(check, 0), r.samples) for r in group
            }
            for provider in silent_breakers(counts, group[0].pass_rate, threshold):
                if provider in failing:
                    failing[provider].silent_breaker = True


def served_models(
    results: Sequence[Result], baselines: Mapping[str, Baseline]
) -> list[ServedModel]:
    served = []
    for (suite, provider), own in grouped(results, lambda r: (r.suite, r.provider)).items():
        before = (
            baselines[suite].providers.get(provider, ServedBy())
            if suite in baselines
            else ServedBy()
        )
        now = served_by(own)
        served.append(
            ServedModel(
                suite, provider, before.models, before.fingerprints, now.models, now.fingerprints
            )
        )
    return served


def served_by(results: Sequence[Result], also: ServedBy | None = None) -> ServedBy:
    sources: list[Result | ServedBy] = [*results, also or ServedBy()]
    return ServedBy(
        models=tuple(sorted({model for source in sources for model in source.models})),
        fingerprints=tuple(sorted({each for source in sources for each in source.fingerprints})),
    )


def _total(counts: Sequence[Counts]) -> Counts:
    return Counts(sum(each.passed for each in counts), sum(each.samples for each in counts))
