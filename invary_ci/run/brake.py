"""When a run stops confirming: it has surely failed, and more samples would only name more."""

from collections.abc import Sequence

from invary_ci.gate.verdict import with_verdict
from invary_ci.report.behaviour import causes_among
from invary_ci.results.report import Report
from invary_ci.results.result import Result, ResultKey
from invary_ci.run.finish import result_of
from invary_ci.run.plan import Plan
from invary_ci.run.samples import Samples

FEW = 10  # results, which cost little to confirm and are enough to show a cause


class Brake:
    def __init__(self, plan: Plan, waiting: Sequence[Samples], done: Sequence[Result]) -> None:
        """Made once all is screened. `done` are the run's other results."""
        options, shards = plan.options, plan.shard.count if plan.shard else 1
        in_doubt = [each for each in waiting if not each.decision.is_final]
        # A history must name each fall on its night, and `never` leaves no run that has failed.
        may_stop = bool(in_doubt) and not (options.night or options.fail_on == "never")
        self.is_on = may_stop and len(in_doubt) * shards > FEW
        self._settled: set[ResultKey] = set()
        if not may_stop:
            return
        # A label may yet let through what a change accepts, and then the others decide.
        own = plan.own_baselines
        revised = {name for name in own if own[name] != plan.baselines.get(name)}
        self._waiting = [each for each in waiting if each.job.suite not in revised]
        # A regression that asks for samples may be about to recover.
        sure = (s for s in waiting if s.decision.is_final or s.decision.change != "regressed")
        results = [*done, *map(result_of, sure)]
        screened = Report(
            mode=options.mode,
            fail_on=options.fail_on,
            false_alarm_rate=plan.project.false_alarm_rate,
            shard=plan.shard,
            selection=plan.selection,
            results=tuple(each for each in results if each.suite not in revised),
        )
        judged = with_verdict(screened)
        self._failed_screening = judged.verdict == "fail"
        pairs = zip(screened.results, judged.results, strict=True)
        self._settled = {own.key for own, after in pairs if _is_settled_by_suite(own, after)}
        self._calls_left = sum(each.usage.live for each in results) / 2

    def allows(self, samples: Samples) -> bool:
        """Whether it may take the samples that it needs now. If so, they count as spent."""
        job = samples.job
        if (job.suite, job.case, samples.variant, job.provider.name) in self._settled:
            return False
        if not self.is_on:
            return True
        decision, judgements = samples.decision, samples.judgements
        each = sum(len(j.trace.exchanges) for j in judgements) / len(judgements)
        calls = decision.need * (each + decision.needs_former)
        decisions = (other.decision for other in self._waiting)
        named = sum(each.change in ("regressed", "changed") and each.is_final for each in decisions)
        if (self._failed_screening or named) and (calls > self._calls_left or named >= FEW):
            return False
        self._calls_left -= calls
        return True


def _is_settled_by_suite(screened: Result, judged: Result) -> bool:
    """Whether a new shift across its suite fails it, and explains all that is in doubt.

    One that stands from an earlier run may be about to recover.
    """
    across = [each for each in judged.shifts if each.cases and each.fails]
    if not (across and screened.compared) or screened.compared.standing or screened.has_shifted:
        return False
    causes = causes_among([*across, *screened.shifts])
    return screened.status == "pass" and all(each.cases for each in causes)
