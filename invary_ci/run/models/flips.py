"""Which of a canary's failures are flips, that an edit is to blame for."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from invary_ci.base.problem import Problem
from invary_ci.base.stats import Counts
from invary_ci.base.text import first_of, quoted
from invary_ci.checks.check import is_promise
from invary_ci.checks.finding import Finding
from invary_ci.gate.breakers import naming_level, stands_out
from invary_ci.results.details import CanaryDetails
from invary_ci.results.result import Result
from invary_ci.run.job import Job
from invary_ci.suite.canary import CanaryCase

_UNSTABLE = "the base disagrees with itself, so no edit is blamed"
_UNCLEAR = "too few answers differ from the base's to tell the edit's effect from noise"
_NEW_ANSWER = (
    "The case states no `expect`, so it is held to the answer that was accepted. If the new answer "
    "is right, accept it."
)


def shown_answer(answer: str | None, case: CanaryCase) -> str:
    if answer is None:
        return "no answer"
    return answer if case.rule.source in ("call", "tool") else quoted(answer, 130)


def with_flips(
    job: Job,
    case: CanaryCase,
    results: Sequence[Result],
    expected: str | None,
    base_answers: Sequence[str | None],
) -> list[Result]:
    base, answers = results[0], Counter(base_answers)
    is_new_answer = case.expect is None and base.former_answer is not None
    unstable = (
        base.status == "fail" and len(answers) > 1 and (bool(base.passed) or not is_new_answer)
    )
    if unstable := unstable and not _keeps_its_answer(base):
        shares = first_of([f"{shown_answer(a, case)} ×{n}" for a, n in answers.most_common()], 4)
        finding = Finding("stable_answer", f"unstable: the same input got {shares}")
        others = (f for f in base.findings if f.check != "stable_answer")
        base = replace(base, findings=(*job.check_settings.apply([finding]), *others))
    if case.expect is None and base.answer_before not in (None, expected) and base.status == "pass":
        # Its input was edited, so it is held to nothing, but the new answer may be no better.
        base = replace(base, former_answer=base.answer_before)
    advice = _NEW_ANSWER if is_new_answer and base.change == "regressed" else None
    details = CanaryDetails(edit=case.variants[0].edit, expected=expected, advice=advice)
    described = [replace(base, details=replace(details, unstable=unstable))]
    level = naming_level(job.plan.project.false_alarm_rate, len(results))
    for result, variant in zip(results[1:], case.variants[1:], strict=True):
        flip, doubt = None, None
        # A reply that is unclean, and yet gives the same answer, is no flip.
        if result.status == "fail" and not _keeps_its_answer(result):
            clear = result.change == "regressed" or stands_out(
                result.counts, _noise(result, results), level
            )
            flip = base.status == "pass" and clear
            doubt = (
                _UNSTABLE if unstable else _UNCLEAR if base.status == "pass" and not clear else None
            )
        result = replace(result, details=replace(details, edit=variant.edit, flip=flip))
        described.append(_without_blame(job, result, doubt) if doubt else result)
    return described


def _keeps_its_answer(result: Result) -> bool:
    return bool(result.failed) and all(map(is_promise, result.failed))


def _noise(result: Result, results: Sequence[Result]) -> Counts:
    """The variants that sometimes agree with the base show how much there is."""
    others = [other for other in results if other is not result and other.passed]
    return Counts(sum(other.passed for other in others), sum(other.samples for other in others))


def _without_blame(job: Job, result: Result, doubt: str) -> Result:
    wrong_in_itself = {"has_answer"} | ({"expected_answer"} if doubt == _UNCLEAR else set())
    wrong_in_itself |= set(filter(is_promise, result.failed))
    wrong_in_itself |= {assertion.name for assertion in job.case.assertions}
    if result.before or result.failed.keys() & wrong_in_itself:
        note = " ".join(filter(None, [f"Not counted as a flip: {doubt}.", result.note]))
        return replace(result, note=note)
    remedy = "Steady the base's answer first, or accept these counts as the baseline."
    if doubt == _UNCLEAR:
        more = job.command(f"--mode missing --samples {max(10, result.samples * 2)}")
        remedy = f"Take more samples with `{more}`, or accept these counts as the baseline."
    return replace(
        result,
        status="inconclusive",
        problem=result.problem or Problem("undecided", doubt, remedy),
        findings=tuple(replace(f, state="inconclusive") for f in result.findings),
    )
