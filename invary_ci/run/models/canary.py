"""Running a canary case: every variant's answer against the reference, and who is to blame."""

from collections import Counter
from dataclasses import replace
from functools import partial

from invary_ci.base.problem import Problem
from invary_ci.base.stats import Counts
from invary_ci.base.text import quoted
from invary_ci.checks.finding import Finding
from invary_ci.checks.replies.answers import NO_CALL, NoAnswer
from invary_ci.gate.breakers import stands_out
from invary_ci.results.result import Result
from invary_ci.run.job import Job
from invary_ci.run.sampling import Sample, Series
from invary_ci.suite.canary import CanaryCase
from invary_ci.wire.reply import Choice

_UNSTABLE = "the base disagrees with itself, so no edit is blamed"
_UNCLEAR = "too few answers differ from the base's to tell the edit's effect from noise"


def first_requests(job: Job) -> dict[str, bytes | None]:
    case = _case_of(job)
    return {v.name: job.provider.request(v.prompt, case.asked.params) for v in case.variants}


async def run_case(job: Job) -> list[Result]:
    case = _case_of(job)

    async def take(series: Series, number: int) -> Sample:
        assert series.first_request is not None
        reply = (await series.ask(series.first_request, number)).reply
        return Sample(problem=reply.problem) if reply.problem else _sample(job, reply.choices[0])

    every = [Series(job, name, request, take) for name, request in first_requests(job).items()]
    await job.together(series.screen() for series in every)
    expected = _shown_expectation(case) if case.expect is not None else await _refer_to_base(every)
    await job.together(series.settle() for series in every)
    results = [series.result() for series in every]
    for result, variant in zip(results, case.variants, strict=True):
        result.details = {"edit": variant.edit, "expected": expected}
    _blame(job, every[0], results)
    return results


def _case_of(job: Job) -> CanaryCase:
    assert isinstance(job.case, CanaryCase)
    return job.case


def _shown_expectation(case: CanaryCase) -> str:
    if isinstance(case.expect, str):
        return case.expect
    return ", ".join(map(str, case.expect or ())) or NO_CALL


def _sample(job: Job, choice: Choice) -> Sample:
    case = _case_of(job)
    try:
        answer = case.rule.answer(choice)
    except (TimeoutError, RecursionError):
        evidence = "the pattern took too long, or the reply is nested too deeply"
        return Sample.judged((Finding("has_answer", evidence, state="inconclusive"),))
    if isinstance(answer, NoAnswer):
        return Sample(job.check_settings.apply([Finding("has_answer", answer.evidence)]))
    expect = case.expect
    if (
        expect is None
        or answer == expect
        or (isinstance(expect, tuple) and case.rule.meets(choice, expect))
    ):
        return Sample(answer=answer)
    evidence = f"expected {_shown(_shown_expectation(case), case)}, got {_shown(answer, case)}"
    return Sample(job.check_settings.apply([Finding("expected_answer", evidence)]), answer)


def _shown(answer: str | None, case: CanaryCase) -> str:
    if answer is None:
        return "no answer"
    return answer if case.rule.source in ("call", "tool") else quoted(answer, 130)


async def _refer_to_base(every: list[Series]) -> str | None:
    base, job = every[0], every[0].job
    # The commonest of a few noisy samples wanders, and every variant would seem to flip with it.
    stored = base.entry.answer if base.entry else None
    reference = (
        base.commonest_answer()[0] if stored is None or await base.answer_changed() else stored
    )

    def grade(check: str, sample: Sample) -> tuple[Finding, ...]:
        if sample.answer is None or sample.answer == reference:
            return sample.findings
        wanted, got = (_shown(answer, _case_of(job)) for answer in (reference, sample.answer))
        return job.check_settings.apply(
            [Finding(check, f"expected the base's {wanted}, got {got}")]
        )

    for series in every:
        series.grade = partial(grade, "stable_answer" if series is base else "same_answer")
        if not base.judged:
            series.samples = [s if s.problem else base.samples[0] for s in series.samples]
    return reference


def _blame(job: Job, base_series: Series, results: list[Result]) -> None:
    base, *variants = results
    answers = Counter(sample.answer for sample in base_series.judged)
    unstable = base.status == "fail" and len(answers) > 1
    if unstable:
        shares = ", ".join(f"{_shown(a, _case_of(job))} ×{n}" for a, n in answers.most_common(4))
        own = job.check_settings.apply(
            [Finding("stable_answer", f"unstable: the same input got {shares}")]
        )
        base.findings = (*own, *(f for f in base.findings if f.check != "stable_answer"))
        base.details["unstable"] = True
    for result in variants:
        if result.status != "fail":
            continue
        # The variants that sometimes agree with the base show how much noise there is.
        others = [other for other in results if other is not result and other.passed]
        noise = Counts(
            sum(other.passed for other in others), sum(other.samples for other in others)
        )
        clear = result.change == "regressed" or stands_out(
            result.counts, noise, job.plan.naming_threshold
        )
        result.details["flip"] = base.status == "pass" and clear
        doubt = _UNSTABLE if unstable else _UNCLEAR if base.status == "pass" and not clear else None
        if doubt:
            _withhold_blame(job, result, doubt)


def _withhold_blame(job: Job, result: Result, doubt: str) -> None:
    wrong_in_itself = {"has_answer"} | ({"expected_answer"} if doubt == _UNCLEAR else set())
    if result.before or result.failed.keys() & wrong_in_itself:
        result.note = f"Not counted as a flip: {doubt}."
        return
    remedy = "Steady the base's answer first, or accept these counts as the baseline."
    if doubt == _UNCLEAR:
        more = job.command(f"--mode missing --samples {max(10, result.samples * 2)}")
        remedy = f"Take more samples with `{more}`, or accept these counts as the baseline."
    result.status = "inconclusive"
    result.problem = result.problem or Problem("undecided", doubt, remedy)
    result.findings = tuple(replace(f, state="inconclusive") for f in result.findings)
