"""From a case's samples and the gate's decisions to its results."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import asdict, replace

from invary_ci.calls.cassette import Cassette, RecordedSample, SampleKey, StandingFall, State
from invary_ci.calls.journal import RESUMED
from invary_ci.calls.recorder import Exchange
from invary_ci.checks.check import CHECKS, Check, declare, is_about_code
from invary_ci.checks.finding import Finding, distinct
from invary_ci.common.errors import Problem
from invary_ci.common.text import counted
from invary_ci.gate.baseline import Entry
from invary_ci.gate.behaviour import traits_of
from invary_ci.gate.comparison import Observed, plainness_of
from invary_ci.gate.decide import has_only_known_harms
from invary_ci.gate.evidence import SampleOutcome, batch_of, commonest_answer, counts_of
from invary_ci.gate.sequential import STEADY_BASELINE
from invary_ci.gate.suite_behaviour import leanings
from invary_ci.gate.suite_habits import broken_habits, has_one_new_reply
from invary_ci.results.behaviour import ALIKE, ALWAYS_HELD, Held, Shift, Traits, in_order_of_cause
from invary_ci.results.contrast import OF_AN_EDIT, OtherValue
from invary_ci.results.result import Result, Usage
from invary_ci.run.contrast import (
    contrast_of,
    has_edited_request,
    log_of,
    telling_trace,
    with_exchanges,
)
from invary_ci.run.refusals import model_calls_of
from invary_ci.run.same_replies import accepted_value, is_other, shown_value
from invary_ci.run.samples import Samples
from invary_ci.run.usage import served_names, spent_on, spent_on_embeddings, unchecked_warnings
from invary_ci.trace import Judgement

_UNCONFIRMED = "it was left unconfirmed, since the run that sampled it had surely failed already"


class Finished(Struct, frozen=True):
    result: Result
    entry: Entry | None  # what `accept` would store, where the run was asked for that
    improved: bool  # surely; only a refresh asks
    compares_providers: bool
    skipped: str | None = None  # why; the report then has no such result
    warnings: Sequence[str] = ()
    cassette_state: State = "recorded"  # where edits are taken
    is_partial: bool = False  # a round without the calls of a test that this machine skips
    is_codes_doing: bool = False  # on the recorded replies, it now fails or returns another value
    outcomes: Mapping[SampleKey, SampleOutcome] = {}  # of the user's code, for `accept`
    has_other_outcome: bool = False  # than its cassette stores
    called: frozenset[str] = frozenset()  # the providers that its case's code called
    borrowed: Cassette | None = None  # for `accept` to write
    observed: Observed | None = None  # for `compare`
    standing: tuple[SampleKey, StandingFall] | None = None  # as its new recording has it


def finish(case: Mapping[str, Samples]) -> list[Finished]:
    """One for each variant. A case may find that it needs none, or that one does not apply."""
    if not (every := list(case.values())):
        return []
    own, job = every[0].task.case, every[0].job
    results = own.describe([result_of(samples) for samples in every], case, job)
    traces = (j.trace for samples in every for j in (*samples.judgements, *samples.repeats))
    warnings = sorted({trace.redact(warning) for trace in traces for warning in trace.warnings})
    exchanges = [e for samples in every for j in samples.judgements for e in j.trace.exchanges]
    called = frozenset(each.provider.name for each in exchanges if each.provider)
    warnings += sorted(set(unchecked_warnings(exchanges, job))) if called else ()
    warnings += [RESUMED] * job.recorder.has_resumed
    state: State = job.recorder.cassette.state if job.options.takes_edits else "recorded"
    finished = []
    for result in results:
        samples = case[result.variant]
        skips = [each.trace.skipped for each in samples.judgements]
        skipped = skips[0] if all(skips) else None
        entry = _entry(samples, result) if job.options.keep_entries and not skipped else None
        shown, improved = _with_account(samples, result), samples.decision.improved
        if samples.judgements:
            shown = shown.redacted(samples.judgements[0].trace.redact)
        verdict = shown, entry, improved, own.compares_providers, skipped
        standing = samples.standing if job.recorder.client else None
        done = Finished(*verdict, warnings, state, called=called, standing=standing)
        if any(each.trace.is_partial for each in samples.judgements):
            done = replace(done, is_partial=True)
        if entry and not job.options.is_for_baselines:
            done = replace(done, observed=_observed(samples, result, entry.traits))
        finished.append(_with_outcomes(done, samples))
    return finished


def _observed(samples: Samples, result: Result, traits: Traits) -> Observed:
    case, way = samples.task.case, frozenset(traits.failed)
    numbers = {each.number for each in samples.decision.pooled if each.failed == way}
    own = [j for j in samples.judged if j.trace.slot.sample in numbers and not j.problem]
    return Observed(
        Held(case.hold | ALWAYS_HELD, tuple(case.judged_by_rules())),
        traits,
        [each.trace.redact(samples.behaviour.reading(each)) for each in own],
        [
            each.trace.redact(with_exchanges(result, each.trace, [], samples).traffic)
            for each in own
        ],
    )


def _edit_sizes(samples: Samples) -> dict[str, tuple[float, float]]:
    """Against the base's entry, so that accepting the edit on its branch hides nothing."""
    before = samples.entry.recorded.traits if samples.entry else None
    if not (before and before.sizes and has_edited_request(samples)):
        return {}
    now = traits_of(samples.decision.pooled).sizes
    keys = (key for key in OF_AN_EDIT if key in before.sizes and key in now)
    return {key: (float(before.sizes[key].typical), float(now[key].typical)) for key in keys}


def _with_outcomes(finished: Finished, samples: Samples) -> Finished:
    job, result = samples.job, finished.result
    if not samples.task.suite.target.runs_code:
        return finished
    is_codes = bool(samples.other_values) or any(map(is_about_code, result.failed))
    outcomes = samples.outcomes if job.options.takes_edits else {}
    if outcomes and job.recorder.cassette.state == "borrowed":
        known = {key: RecordedSample(outcome=each) for key, each in outcomes.items()}
        return replace(finished, borrowed=replace(job.recorder.cassette, samples=known))
    stored = ((job.recorder.recorded(*key).outcome, now) for key, now in outcomes.items())
    return replace(
        finished,
        is_codes_doing=samples.decision.on_same_replies and is_codes,
        outcomes=outcomes,
        has_other_outcome=any(is_other(*pair) for pair in stored),
    )


def _returned(samples: Samples) -> OtherValue | None:
    if samples.decision.on_same_replies and samples.other_values:
        return shown_value(list(samples.other_values.values()), is_accepted=False)
    accepted = [found for j in samples.judgements if (found := accepted_value(j, samples.job))]
    return shown_value(accepted, is_accepted=True) if accepted else None


def usage_of(samples: Samples) -> Usage:
    """A former request is paid for, but tells nothing of today's request or model."""
    own = _provider_calls(samples.judgements)
    every = own + _provider_calls(samples.former) if samples.former else own
    latencies, calls, live, replayed, uncounted = [], [], 0, 0, 0
    for each in every:
        live, replayed = live + each.live_calls, replayed + each.replayed
    for each in own:
        if each.interaction and each.is_chat:
            latencies.append(each.interaction.latency_ms)
            calls.append(sum([len(c.calls) + bool(c.rejection) for c in each.reply.choices]))
            uncounted += not (each.reply.input_tokens or each.reply.output_tokens)
    spent = spent_on(every, samples.job.provider, samples.job.project)
    return replace(
        spent + spent_on_embeddings(own) if len(calls) < len(own) else spent,
        live=live,
        replayed=replayed,
        replies=len(calls),
        latency_ms=sum(latencies),
        slowest_ms=max(latencies, default=0),
        replies_with_call=len(calls) - calls.count(0),
        tool_calls=sum(calls),
        valid_calls=sum(each.valid_calls for each in samples.judgements),
        uncounted=uncounted,
    )


def _provider_calls(judgements: Iterable[Judgement]) -> list[Exchange]:
    return [
        each
        for judgement in judgements
        for each in judgement.trace.exchanges
        if not (each.interaction and each.interaction.target == "host")
    ]


def result_of(samples: Samples) -> Result:
    job, decision = samples.job, samples.decision
    case, suite = samples.task.case, samples.task.suite
    exchanges = [each for j in samples.judgements for each in j.trace.exchanges]
    chats = [each for each in exchanges if each.is_chat]
    calls = [each.interaction for each in exchanges if each.interaction]
    days = {e.interaction.recorded_at[:10] for e in chats if e.replayed and e.interaction}
    entry = samples.entry if decision.is_compared else None
    shown = _shown(samples)
    findings: list[Finding] = []
    guesses: list[Finding] = []
    for judged in shown:
        findings += judged.findings
        guesses += judged.guesses
    failed = _times_failed(shown) if findings else {}
    counts = counts_of(decision.pooled)
    if entry and decision.stopped_calling:
        calling = [sample for sample in decision.pooled if sample.made_call is not False]
        findings += job.check_settings.apply([_no_call(entry)])
        failed["still_calls"] = counts.samples - len(calling)
        counts = replace(counts, passed=counts_of(calling).passed)
    answer, answered = commonest_answer([sample.answer for sample in decision.pooled])
    shrunk = map(job.recorder.shrunk.get, samples.inputs)
    listed, advisories = distinct(findings, case.most_findings), distinct(samples.advisories, 1)
    return Result(
        suite=job.suite,
        case=job.case,
        variant=samples.variant,
        provider=job.provider.name,
        kind=suite.kind,
        status=decision.status,
        passed=counts.passed,
        samples=counts.samples,
        change=decision.change,
        silent_breaker=False,
        file=case.file or suite.file,
        line=case.line,
        findings=listed,
        findings_left_out=_left_out(findings, listed),
        failed=failed,
        problem=samples.problem or _undecided(samples),
        note=_note(samples, len(shown)),
        pass_rate=None if case.pass_rate == 1 else case.pass_rate,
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
        models=served_names(chats, "model", job),
        fingerprints=served_names(chats, "fingerprint", job),
        guesses=distinct(guesses, 1),
        guessed=dict(Counter(check for j in shown for check in j.guessed)) if guesses else {},
        borrowed=tuple(sorted({each.borrowed for each in calls} - {""})),
        is_stale=any(each.is_stale for each in calls),
        recorded=(min(days), max(days)) if days else (),
        shrunk=max(filter(None, shrunk), default=None),
        usage=usage_of(samples),
        returned=_returned(samples),
        shifts=decision.shifts,
        compared=decision.compared,
        edit_sizes=_edit_sizes(samples),
    )


def _times_failed(shown: Sequence[Judgement]) -> dict[str, int]:
    judged = (each for each in shown if not each.problem)
    failing = (dict.fromkeys(f.check for f in each.findings if f.is_cause) for each in judged)
    return dict(Counter(check for checks in failing for check in checks))


def _left_out(found: Sequence[Finding], listed: Sequence[Finding]) -> dict[str, int]:
    """Not counting echoes, which no reader misses."""
    if not found:
        return {}
    own = (f.check for f in dict.fromkeys(found) if f not in listed and f.caused_by is None)
    return dict(Counter(own))


def _shown(samples: Samples) -> list[Judgement]:
    """A harm that the baseline does not have comes first, so that known ones cannot hide it."""
    numbers = {sample.number for sample in samples.decision.pooled}
    shown = [each for each in samples.judged if each.trace.slot.sample in numbers or each.problem]
    if samples.decision.on_same_replies:
        shown.sort(key=lambda each: not each.newly_failed)
    if (entry := samples.entry) and entry.harms:
        shown.sort(key=lambda each: has_only_known_harms(each.subjects, entry))
    return shown


def _with_account(samples: Samples, result: Result) -> Result:
    """While the cassette is in memory."""
    options = samples.job.options
    result = _with_example(samples, result) if result.compared or result.shifts else result
    is_news = result.change in ("regressed", "suspect") or result.blocks("regression")
    if not (is_news or options.keep_traffic or options.shard or options.keep_samples):
        return result
    shown = _shown(samples)
    trace = telling_trace(shown, result)
    if is_news and result.change != "changed" and not result.has_shifted:
        contrast = contrast_of(samples, result, trace)
        notes = result.note, "" if contrast.request == "same" else _why_no_former(samples)
        result = replace(
            result, contrast=contrast, log=log_of(trace), note=" ".join(filter(None, notes)) or None
        )
    return with_exchanges(result, trace, shown, samples)


def _with_example(samples: Samples, result: Result) -> Result:
    """A reply before and now, also where only its suite can tell whether it shows a shift."""
    compared = result.compared
    moves = {key: compared.move(key) or 0 for key in leanings(compared)} if compared else {}
    if compared and not moves and has_one_new_reply(compared):
        moves = {ALIKE: 0}
    shifts = [each for each in result.shifts if each.fails]
    if not (shifts or moves):
        return result
    shown = shifts or (broken_habits(compared) if compared else [])

    def plainness(judgement: Judgement) -> tuple[int, float, int]:
        own = samples.behaviour.reading(judgement)
        return *plainness_of(own, shown, moves), judgement.trace.slot.sample

    trace = max((each for each in samples.judged if not each.problem), key=plainness).trace
    leaning = (Shift(key=key, before=0, now=move, fails=False) for key, move in moves.items())
    cause = min(shown or leaning, key=lambda each: in_order_of_cause(each.key))
    example = trace.redact(contrast_of(samples, result, trace, cause))
    compared = compared and replace(compared, example=example if moves else None)
    return replace(result, contrast=example if shifts else None, compared=compared)


declare(
    Check(
        "still_calls",
        "answer",
        "The model no longer calls a tool here. If that is right, accept it; if the call "
        "matters, state it with `expect`.",
        holds_baseline=True,
        summary="A case with no `expect` goes on calling a tool, if it mostly did when accepted.",
    )
)


def _no_call(entry: Entry) -> Finding:
    accepted_calls = f"{entry.called} of the {counted(entry.samples, 'accepted sample')} made one"
    return Finding("still_calls", f"the reply makes no call, and {accepted_calls}")


def _undecided(samples: Samples) -> Problem | None:
    decision, job, entry = samples.decision, samples.job, samples.entry
    if decision.need and samples.is_stopped:
        flags = "--mode missing" if job.options.mode != "live" else "--mode live"
        remedy = f"To confirm this one: `{job.command(flags)}`"
        return Problem("undecided", _UNCONFIRMED, remedy, "unconfirmed")
    if decision.need:
        cause = "more samples are needed to tell a change from noise, and further tries gave none"
        return Problem("undecided", cause, f"Record it anew: `{job.command('--mode record')}`")
    if not decision.is_undecided or entry is None:
        return None
    counts = counts_of(decision.pooled)
    fails = f"{counts.failed} samples fail" if counts.passed else "every sample fails"
    cause = (
        f"{fails}, but {counted(counts.samples, 'sample')} against a baseline of "
        f"{entry.samples} are too few to tell that from noise"
    )
    wanted = max(STEADY_BASELINE, 2 * entry.samples)
    record = job.command(f"--mode record --samples {wanted}", is_for_baseline=True)
    remedy = f"Raise `max_samples` to 20, or on a good version run `{record}` and accept it."
    if counts.passed:
        remedy = (
            "Undo the change that did this, or if this rate will do, accept it with `--reason`. "
            f"For a baseline that can tell, run `{record}` on a good version and accept it."
        )
    return Problem("undecided", cause, remedy)


def _note(samples: Samples, shown: int) -> str | None:
    entry, decision, notes = samples.entry, samples.decision, []
    if entry and not decision.is_compared and entry.conditions != samples.conditions:
        notes.append(
            f"The rate is not compared with the baseline's, which was measured with "
            f"`{entry.conditions}`. This run has `{samples.conditions}`."
        )
    elif entry and not decision.is_compared and decision.status == "fail":
        notes.append("Its known failure was accepted for another input, and does not excuse this.")
    has_failed = samples.repeats and any(each.may_vary for each in samples.evidence.samples)
    if has_failed and (again := counts_of(samples.evidence.repeats)).samples:
        verdict = "" if decision.change == "regressed" else " The code is flaky."
        notes.append(f"Invary ran it again on the same replies, and it passed {again}.{verdict}")
    if (before := samples.evidence.fall) and decision.fall and not samples.past:
        notes.append(
            f"An earlier recording confirmed this fall, with {before.now} passing. It stands until "
            "new samples show a recovery, or until you accept it."
        )
    if left_out := len(samples.judged) - shown:
        notes.append(
            f"The counts leave out {counted(left_out, 'sample')} of an earlier run, which the "
            "newer ones disagree with."
        )
    return " ".join(notes) or None


def _why_no_former(samples: Samples) -> str:
    entry, decision = samples.entry, samples.decision
    if not entry or decision.change != "regressed" or not decision.screening or decision.former:
        return ""
    if samples.task.suite.target.is_application:
        return (
            "The provider may have changed too. Invary cannot tell, since it cannot run your "
            "earlier code."
        )
    if samples.given.request is None or samples.given.most_turns > 1:
        return (
            "An agent or a tool loop has no former request that could be sent again, so an "
            "edit cannot be told from a change at the provider."
        )
    if samples.former_request or entry.request not in ("", samples.request_digest):
        return "The request was edited, and the former one could not be compared with it."
    return ""


def _entry(samples: Samples, result: Result) -> Entry:
    taken = len(samples.taken)
    played = (each.trace.exchanges for each in _shown(samples) if not each.problem)
    batch = batch_of(samples.decision.pooled, result.status, samples.replies_digest(taken), taken)
    traits = traits_of(samples.decision.pooled)
    if samples.task.suite.target.runs_code:
        traits = replace(traits, replies=samples.replies_digest(taken, with_hosts=False))
    return Entry(
        case=result.case,
        variant=result.variant,
        provider=result.provider,
        **asdict(replace(batch, answer=result.answer, answered=result.answered, traits=traits)),
        input=samples.input_digest,
        expect=samples.expect_digest,
        conditions=samples.conditions,
        request=samples.request_digest,
        code=samples.task.case.code_digest,
        checks=tuple(sorted(CHECKS)),
        models=result.models,
        fingerprints=result.fingerprints,
        model_calls=model_calls_of(played) if samples.task.runs_code else None,
    )
