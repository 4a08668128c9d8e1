"""From a case's samples and the gate's decisions to its results."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import asdict, replace

from invary_ci.base.problem import Problem
from invary_ci.base.text import counted
from invary_ci.checks.check import CHECKS
from invary_ci.checks.finding import Finding, distinct
from invary_ci.gate.baseline import Entry
from invary_ci.gate.decide import has_only_known_harms
from invary_ci.gate.evidence import batch_of, commonest_answer, counts_of
from invary_ci.gate.sequential import STEADY_BASELINE
from invary_ci.results.result import (
    Result,
    ShownExchange,
    ShownSample,
    ShownTurn,
    grouped,
    shown_body,
)
from invary_ci.run import accepted
from invary_ci.run.calls import Call, Calls
from invary_ci.run.kind import Judged
from invary_ci.run.samples import Samples
from invary_ci.run.sampling import CaseSampler

if TYPE_CHECKING:
    from invary_ci.nights.night import Row


class Finished(Struct, frozen=True):
    result: Result
    entry: Entry | None  # what `accept` would store, where the run was asked for that
    improved: bool  # surely; only a refresh asks
    compares_providers: bool
    runs_application: bool = False
    skipped: str | None = None  # why; the report then has no such result
    warnings: Sequence[str] = ()
    row: "Row | None" = None  # what a history would keep


def finish(sampler: CaseSampler) -> list[Finished]:
    kind, every = sampler.kind, list(sampler.variants.values())
    results = kind.describe([_result(samples) for samples in every], sampler.variants)
    skips = [kind.skipped(samples.observations) for samples in every]
    finished = [
        Finished(
            _with_traffic(samples, result),
            _entry(samples, result) if kind.job.options.keep_entries and not skipped else None,
            samples.decision.improved,
            kind.compares_providers,
            kind.runs_application,
            skipped,
            kind.warnings(),
        )
        for samples, result, skipped in zip(every, results, skips, strict=True)
    ]
    if kind.job.options.history is None:
        return finished
    return [_with_row(*pair) for pair in zip(every, finished, strict=True)]


def _with_row(samples: Samples, finished: Finished) -> Finished:
    from invary_ci.nights.falls import trend_of
    from invary_ci.nights.rows import row_of

    result, past = replace(finished.result, fall=samples.decision.fall), samples.past
    if past is None or finished.skipped:
        return finished
    if result.before and result.screening:
        result = replace(result, trend=trend_of(past, result.before, result.screening))
    return replace(finished, result=result, row=row_of(samples, result, past.tonight))


def _result(samples: Samples) -> Result:
    job, decision, meter, most = (
        samples.job,
        samples.decision,
        samples.meter,
        samples.kind.most_findings,
    )
    entry = samples.entry if decision.is_compared else None
    shown = _shown(samples)
    findings = [finding for _, judged in shown for finding in judged.findings]
    failing = (
        dict.fromkeys(f.check for f in j.findings if f.is_cause) for _, j in shown if not j.problem
    )
    failed = dict(Counter(check for checks in failing for check in checks)) if findings else {}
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
    listed, advisories = distinct(findings, most), distinct(samples.advisories, 1)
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
        findings=listed,
        findings_left_out=_left_out(findings, listed),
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
        advisories=advisories,
        advisories_left_out=_left_out(samples.advisories, advisories),
        models=tuple(sorted(meter.models)),
        fingerprints=tuple(sorted(meter.fingerprints)),
        recorded=meter.recorded,
        shrunk=max(filter(None, shrunk), default=None),
        usage=meter.usage,
    )


def _left_out(found: Sequence[Finding], listed: Sequence[Finding]) -> dict[str, int]:
    """Not counting echoes, which no reader misses."""
    own = (f.check for f in dict.fromkeys(found) if f not in listed and f.caused_by is None)
    return dict(Counter(own)) if found else {}


def _shown(samples: Samples) -> list[tuple[Calls, Judged]]:
    """A harm that the baseline does not have comes first, so that known ones cannot hide it."""
    numbers = {sample.number for sample in samples.decision.pooled}
    shown = [pair for pair in samples.judged if pair[0].number in numbers or pair[1].problem]
    if (entry := samples.entry) and entry.harms:
        shown.sort(key=lambda pair: has_only_known_harms(pair[1].subjects, entry))
    return shown


def _with_traffic(samples: Samples, result: Result) -> Result:
    options = samples.job.options
    is_news = result.change in ("regressed", "suspect") or result.blocks("regression")
    if not (is_news or options.keep_traffic or options.shard or options.keep_samples):
        return result
    shown = _shown(samples)
    calls, returned = _telling_sample(shown, result)
    if is_news:
        from invary_ci.run.contrast import contrast_of

        contrast = contrast_of(samples, result, calls)
        notes = result.note, "" if contrast.request == "same" else _why_no_former(samples)
        result = replace(result, contrast=contrast, note=" ".join(filter(None, notes)) or None)
    if calls and (options.keep_traffic or options.shard):
        *earlier, last = calls
        traffic = ShownExchange.of(
            last.request, last.body, last.said, tuple(c.said for c in earlier)
        )
        if samples.kind.runs_application:
            requests = tuple(shown_body(call.request) for call in earlier)
            traffic = replace(traffic, earlier_requests=requests, returned=returned)
        result = replace(result, traffic=traffic)
    if options.keep_samples:
        result = replace(result, shown_samples=tuple(_whole_samples(shown, result)))
    return result


def _failed(judged: Judged, result: Result) -> list[str]:
    if judged.made_call is False and "still_calls" in result.failed:
        return ["still_calls"]
    return [f.check for f in judged.findings if f.is_cause] or [f.check for f in judged.findings]


def _conversations(calls: Calls) -> dict[str, list[Call]]:
    """By the cassette's names, for one observation may hold several episodes."""
    made = sorted(calls.made, key=lambda call: (call.slot.variant, call.slot.turn))
    return grouped(made, lambda call: call.slot.variant)


def _telling_sample(
    shown: Sequence[tuple[Calls, Judged]], result: Result
) -> tuple[list[Call], str | None]:
    """The calls and return value of the sample that the details are of, or of the first failure."""
    if not shown:
        return [], None
    name, number = result.details.shown_sample or ("", None)
    calls, _ = min(shown, key=lambda p: (p[0].number != number, not _failed(p[1], result)))
    by_name = _conversations(calls)
    return by_name.get(name) or next(iter(by_name.values()), []), calls.returned


def _whole_samples(shown: Sequence[tuple[Calls, Judged]], result: Result) -> Iterator[ShownSample]:
    for calls, pairs in grouped(shown, lambda pair: pair[0]).items():
        failed = tuple(dict.fromkeys(c for _, judged in pairs for c in _failed(judged, result)))
        by_name, told = _conversations(calls), result.details.shown_sample
        if not by_name and calls.returned is not None:
            by_name = {result.variant: []}
        for name, own in by_name.items():
            turns = tuple(
                ShownTurn(
                    c.request.decode(errors="replace"), c.body.decode(errors="replace"), c.said
                )
                for c in own
            )
            is_at_fault = len(by_name) == 1 or told == (name, calls.number)
            yield ShownSample(
                name, calls.number, failed if is_at_fault else (), turns, calls.returned
            )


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
    if (again := counts_of(samples.evidence.repeats)).samples:
        verdict = "" if decision.change == "regressed" else " The code is flaky."
        notes.append(f"Invary ran it again on the same replies, and it passed {again}.{verdict}")
    if left_out := len(samples.judged) - shown:
        notes.append(
            f"The counts leave out {counted(left_out, 'sample')} of an earlier run, which the "
            "newer ones disagree with."
        )
    return " ".join(notes) or None


def _why_no_former(samples: Samples) -> str:
    entry, decision, kind = samples.entry, samples.decision, samples.kind
    if not entry or decision.change != "regressed" or not decision.screening or decision.former:
        return ""
    request = kind.first_request(samples.variant)
    if kind.runs_application:
        return (
            "The provider may have changed too. Invary cannot tell, since it cannot run your "
            "earlier code."
        )
    if request is None or not kind.can_take_former():
        return (
            "An agent or a tool loop has no former request that could be sent again, so an "
            "edit cannot be told from a change at the provider."
        )
    own = accepted.request_digest(samples.job.provider, request)
    if samples.former_request or entry.request not in ("", own):
        return "The request was edited, and the former one could not be compared with it."
    return ""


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
        checks=tuple(sorted(CHECKS)),
        models=result.models,
        fingerprints=result.fingerprints,
    )
