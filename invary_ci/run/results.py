"""From a case's samples and the gate's decisions to its results."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import asdict, replace

from invary_ci.base.problem import Problem
from invary_ci.base.text import counted
from invary_ci.checks.finding import Finding, distinct
from invary_ci.checks.table import EDITION
from invary_ci.gate.baseline import Entry
from invary_ci.gate.evidence import batch_of, commonest_answer, counts_of
from invary_ci.gate.sequential import STEADY_BASELINE
from invary_ci.results.result import Result, Traffic
from invary_ci.run import accepted
from invary_ci.run.calls import Calls
from invary_ci.run.kind import Judged
from invary_ci.run.samples import Samples
from invary_ci.run.sampling import CaseSampler


class Finished(Struct, frozen=True):
    result: Result
    entry: Entry | None  # what `accept` would store, where the run was asked for that
    improved: bool  # surely; only a refresh asks
    compares_providers: bool


def finish(sampler: CaseSampler) -> list[Finished]:
    kind, every = sampler.kind, list(sampler.variants.values())
    results = kind.describe([_result(samples) for samples in every], sampler.variants)
    return [
        Finished(
            result,
            _entry(samples, result) if kind.job.options.keep_entries else None,
            samples.decision.improved,
            kind.compares_providers,
        )
        for samples, result in zip(every, results, strict=True)
    ]


def _result(samples: Samples) -> Result:
    job, decision, meter, most = (
        samples.job,
        samples.decision,
        samples.meter,
        samples.kind.most_findings,
    )
    entry = samples.entry if decision.is_compared else None
    numbers = {sample.number for sample in decision.pooled}
    shown = [pair for pair in samples.judged if pair[0].number in numbers or pair[1].problem]
    findings = [finding for _, judged in shown for finding in judged.findings]
    failing = (
        dict.fromkeys(f.check for f in j.findings if f.is_cause) for _, j in shown if not j.problem
    )
    failed = dict(Counter(check for checks in failing for check in checks))
    counts = counts_of(decision.pooled)
    if entry and decision.stopped_calling:
        silent = [sample for sample in decision.pooled if sample.made_call is False]
        findings += job.check_settings.apply([_no_call(entry)])
        failed["still_calls"] = len(silent)
        counts = counts_of([s for s in decision.pooled if s.made_call is not False]).plus(
            0, len(silent)
        )
    answer, answered = commonest_answer([sample.answer for sample in decision.pooled])
    shrunk = (job.recorder.shrunk.get(name) for name in samples.kind.recorded_as(samples.variant))
    return Result(
        suite=job.suite.name,
        case=job.case.name,
        variant=samples.variant,
        provider=job.provider.name,
        kind=job.suite.kind,
        status=decision.status,
        passed=counts.passed,
        samples=counts.samples,
        change=decision.change,
        silent_breaker=False,
        file=job.case.file or job.suite.file,
        line=job.case.line,
        findings=distinct(findings, most),
        failed=failed,
        problem=samples.problem or _undecided(samples),
        note=_note(samples, len(shown)),
        pass_rate=None if job.case.pass_rate == 1 else job.case.pass_rate,
        before=entry.counts if entry else None,
        screening=decision.screening,
        former=decision.former,
        blame=decision.blame,
        reason=entry.reason if entry and decision.change == "known" else None,
        answer=answer,
        answered=answered,
        answer_before=entry.answer if entry else None,
        former_answer=entry.answer if entry and decision.answer_changed else None,
        advisories=distinct(samples.advisories, 1),
        models=tuple(sorted(meter.models)),
        fingerprints=tuple(sorted(meter.fingerprints)),
        recorded=meter.recorded,
        shrunk=max(filter(None, shrunk), default=None),
        usage=meter.usage,
        traffic=_traffic(shown, decision.stopped_calling),
    )


def _traffic(shown: Sequence[tuple[Calls, Judged]], stopped_calling: bool) -> Traffic | None:
    failing = (c for c, j in shown if j.findings or (stopped_calling and j.made_call is False))
    return next(failing, shown[0][0]).traffic if shown else None


def _no_call(entry: Entry) -> Finding:
    accepted_calls = f"{entry.called} of the {counted(entry.samples, 'accepted sample')} made one"
    return Finding("still_calls", f"the reply makes no call, and {accepted_calls}")


def _undecided(samples: Samples) -> Problem | None:
    decision, job, entry = samples.decision, samples.job, samples.entry
    if decision.need:
        cause = "more samples are needed to tell a change from noise, and further tries gave none"
        return Problem("undecided", cause, f"Record it anew: `{job.command('--mode record')}`")
    if not decision.is_undecided or entry is None:
        return None
    cause = (
        f"every sample fails, but {counted(len(decision.pooled), 'sample')} against a baseline of "
        f"{entry.samples} are too few to tell that from noise"
    )
    record = job.command(f"--mode record --samples {max(STEADY_BASELINE, 2 * entry.samples)}")
    remedy = f"Raise `max_samples` to 20, or on a good version run `{record}` and accept it."
    return Problem("undecided", cause, remedy)


def _note(samples: Samples, shown: int) -> str | None:
    entry, decision, notes = samples.entry, samples.decision, []
    if entry and not decision.is_compared and entry.conditions != samples.identity.conditions:
        notes.append(
            f"The rate is not compared with the baseline's, which was measured with "
            f"`{entry.conditions}`. This run has `{samples.identity.conditions}`."
        )
    elif entry and not decision.is_compared and decision.status == "fail":
        notes.append("Its known failure was accepted for another input, and does not excuse this.")
    if left_out := len(samples.judged) - shown:
        notes.append(
            f"The counts leave out {counted(left_out, 'sample')} of an earlier run, which the "
            "newer ones disagree with."
        )
    if entry and decision.change == "regressed" and decision.screening and not decision.former:
        request = samples.kind.first_request(samples.variant)
        if request is None or not samples.kind.can_take_former():
            notes.append(
                "An agent or a tool loop has no former request that could be sent again, so an "
                "edit cannot be told from a change at the provider."
            )
        elif samples.former_request or entry.request not in (
            "",
            accepted.request_digest(samples.job.provider, request),
        ):
            notes.append(
                "The request was edited, and the former one could not be compared with it."
            )
    return " ".join(notes) or None


def _entry(samples: Samples, result: Result) -> Entry:
    job, names = samples.job, samples.kind.recorded_as(samples.variant)
    replies = accepted.replies_digest(job, names, samples.calls)
    batch = batch_of(samples.decision.pooled, result.status, replies, len(samples.calls))
    request = samples.kind.first_request(samples.variant)
    return Entry(
        case=result.case,
        variant=result.variant,
        provider=result.provider,
        **asdict(replace(batch, answer=result.answer)),
        **asdict(samples.identity),
        request=accepted.request_digest(job.provider, request) if request else "",
        checks=EDITION,
        models=result.models,
        fingerprints=result.fingerprints,
    )
