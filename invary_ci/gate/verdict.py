"""A run's verdict: what shows only across results, and what a label accepts."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from invary_ci.checks.check import check_named
from invary_ci.common.errors import Problem
from invary_ci.common.stats import Counts, fisher_below
from invary_ci.gate.baseline import Entry, rate_pairs
from invary_ci.gate.drift import drifts
from invary_ci.gate.sequential import NO_SAMPLES, is_collapse
from invary_ci.gate.shares import FOR_DRIFT, UNALLOTTED
from invary_ci.gate.suite_behaviour import with_suite_shifts
from invary_ci.results.report import Proviso, Report
from invary_ci.results.result import Result, ResultKey, Status


def with_verdict(report: Report) -> Report:
    """Goes by the report alone, so that merged shards get the verdict of one whole run."""
    rate = report.false_alarm_rate * (report.selection.share if report.selection else 1)
    drift = () if report.shard else tuple(drifts(report.results, rate * FOR_DRIFT))
    if not report.shard:
        results = held_to_provisos(report.results, report.provisos)
        report = replace(report, results=with_suite_shifts(results, report.false_alarm_rate))
    verdict: Status = "inconclusive" if report.unjudged or report.lapses else "pass"
    return replace(report, drift=drift, verdict="fail" if report.blocking or drift else verdict)


def held_to_provisos(results: Sequence[Result], provisos: Iterable[Proviso]) -> Sequence[Result]:
    for each in provisos:
        own = {r.key: r for r in results if (r.suite, r.provider) == (each.suite, each.provider)}
        if all(r.variant == each.lead and not r.problem for r in own.values()):
            cause, remedy = each.cause, each.remedy
            results = [as_unjudged(r, cause, remedy) if r.key in own else r for r in results]
    return results


def as_unjudged(result: Result, cause: str, remedy: str) -> Result:
    result = replace(result, problem=Problem("unjudgeable", cause, remedy))
    if result.status == "fail":
        return result
    return replace(result, status="inconclusive", change=None)


def is_covered_by(entry: Entry, result: Result, false_alarm_rate: float) -> bool:
    """Whether a result that fails by its base's baseline is no worse than this proposed entry."""
    failed, recorded = dict(result.failed), entry.recorded
    if any(each.is_regression for each in result.shifts):
        return all(each.accepted for each in result.shifts if each.fails)
    if result.former_answer is not None and result.answer == recorded.answer:
        # The entry holds it to its new answer, and so lists no failure for giving it.
        failed = {check: n for check, n in failed.items() if not check_named(check).holds_baseline}
        if not failed:
            return True
    is_failure = entry.status == "fail" or (failed and result.counts.meets(result.required_rate))
    if not is_failure or not failed.keys() <= entry.failed.keys():
        return False
    whole, *each = rate_pairs(recorded, result, failed)
    pairs = [whole, *each] if failed == result.failed else each
    if result.samples == recorded.samples and not result.usage.live:
        return not any(now.is_below(before) for before, now in pairs)
    return not any(
        is_collapse(before, now) or fisher_below(now, before) <= false_alarm_rate * UNALLOTTED
        for before, now in pairs
    )


def with_accepted(report: Report, accepted: Collection[ResultKey]) -> Report:
    """Lets these results through as known failures, for a reviewer has agreed to them."""
    results = (
        replace(
            r,
            change="known",
            screening=None,
            fall=None,
            problem=None,
            shifts=tuple(replace(each, fails=False, since="") for each in r.shifts),
            compared=None,
            details=replace(r.details, accepted=True),
        )
        if r.key in accepted
        else r
        for r in report.results
    )
    return with_verdict(replace(report, results=tuple(results)))


def naming_level(false_alarm_rate: float, members: int) -> float:
    """By the group alone, so that a member is named alike in every selection."""
    return false_alarm_rate / members


def stands_out(own: Counts, others: Counts, threshold: float) -> bool:
    """Never passing beside always passing shows no noise at all; anything less takes a test."""
    if not own.passed and not others.failed:
        return True
    return own.is_below(others) and fisher_below(own, others) <= threshold


def silent_breakers(
    by_provider: Mapping[str, Counts], pass_rate: float, threshold: float
) -> Iterator[str]:
    """The counts are of one check, on one variant of one case, for each provider that answered."""
    sound = [counts for counts in by_provider.values() if counts.meets(pass_rate)]
    if len(sound) * 2 <= len(by_provider):
        return
    majority = sum(sound, NO_SAMPLES)
    for provider, counts in by_provider.items():
        if not counts.meets(pass_rate) and stands_out(counts, majority, threshold):
            yield provider
