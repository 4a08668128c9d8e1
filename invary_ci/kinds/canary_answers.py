"""Judging a canary case: each answer against the reference, and whether an edit is to blame."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.checks.check import Checklist, is_promise
from invary_ci.checks.finding import Finding, Flaw, Span
from invary_ci.checks.replies.answers import NO_CALL, AnswerRule
from invary_ci.checks.replies.expectation import ExpectedCall
from invary_ci.checks.replies.limits import told_by
from invary_ci.common.errors import Problem
from invary_ci.common.records import UNKNOWN
from invary_ci.common.redaction import MARK, REDACTED, with_each_text
from invary_ci.common.stats import Counts
from invary_ci.common.text import first_of, quoted
from invary_ci.gate.evidence import commonest_answer
from invary_ci.gate.verdict import naming_level, stands_out
from invary_ci.report.canary import CanaryDetails
from invary_ci.results.behaviour import OF_THE_TEXT, answer_key
from invary_ci.results.result import Result
from invary_ci.run.job import Job
from invary_ci.run.judging import add_missed_calls, judge_trace
from invary_ci.run.suite import Case, Sampled
from invary_ci.targets.inputs import TextInput
from invary_ci.targets.prompt import spelled
from invary_ci.trace import Judgement, Trace
from invary_ci.wire.reply import Choice

BASE = "base"
_FEWEST_FOR_A_NEW_ANSWER = 3
_UNSTABLE = "the base disagrees with itself, so no edit is blamed"
_UNCLEAR = "too few answers differ from the base's to tell the edit's effect from noise"
_NEW_ANSWER = (
    "The case states no `expect`, so it is held to the answer that was accepted. If the new answer "
    "is right, accept it."
)


class CheckedAnswer(Struct, frozen=True):
    """What a check on a canary's answer is given."""

    case: "CanaryCase"
    said: Choice
    read: str | Flaw  # by the case's `answer`


class Comparand(Struct, frozen=True):
    """Of a case that states no `expect`: one answer, and the one that all must give."""

    case: "CanaryCase"
    answer: str
    reference: str | None
    is_of_base: bool
    is_accepted: bool  # the reference is

    def differences(self, whose: str) -> Iterator[Flaw]:
        if self.answer != self.reference:
            wanted, got = (_shown_answer(each, self.case) for each in (self.reference, self.answer))
            yield Flaw(f"expected {whose} {wanted}, got {got}", span=Span.of(self.answer))


answer_check = Checklist[CheckedAnswer]("answer")
reference_check = Checklist[Comparand]("answer", holds_baseline=True)


@answer_check("Ask for the format that `answer` reads, or correct `answer`.")
def has_answer(answer: CheckedAnswer) -> Iterator[Flaw]:
    """The reply holds what a canary's `answer` reads, or in a tool loop any text or call."""
    if isinstance(answer.read, Flaw):
        yield answer.read


@answer_check(
    "Make the prompt clearer about this case, or correct `expect`.",
    when=lambda answer: answer.case.expect is not None and not answer.case.base.expected_calls,
)
def expected_answer(answer: CheckedAnswer) -> Iterator[Flaw]:
    """The answer is the one in a canary's `expect`, or in a tool loop's `answer`."""
    case, read = answer.case, answer.read
    if not isinstance(read, Flaw) and not case.is_met(answer.said, read):
        wanted, got = (_shown_answer(each, case) for each in (case.expected, read))
        yield Flaw(f"expected {wanted}, got {got}", span=Span.of(read))


@reference_check(
    "The same input gets different answers. Tighten the prompt, lower the temperature, or set a "
    "`pass_rate`.",
    when=lambda each: each.is_of_base,
)
def stable_answer(each: Comparand) -> Iterator[Flaw]:
    """With no `expect`, a canary's unedited input always gets the same answer."""
    return each.differences("the accepted" if each.is_accepted else "the base's")


@reference_check(
    "Normalise the input before it reaches the model, or tighten the prompt.",
    when=lambda each: not each.is_of_base,
)
def same_answer(each: Comparand) -> Iterator[Flaw]:
    """With no `expect`, an edited input gets the answer of the unedited one."""
    return each.differences("the base's")


class CanaryCase(Case, frozen=True, kw_only=True, dict=True):
    base: TextInput
    edits: Mapping[str, tuple[str | None, str]]  # by variant, before and after, as a report shows
    rule: AnswerRule
    expect: str | tuple[ExpectedCall, ...] | None

    @property
    def held_to(self) -> Literal["answer"] | None:
        return "answer" if "answer" in self.hold else None

    def judged_by_rules(self) -> Iterator[str]:
        """Its own checks hold what `answer` reads, to `expect` or to what was accepted."""
        yield from super().judged_by_rules()
        parts = {"text": OF_THE_TEXT, "regex": ["answer"], "json": [answer_key(self.rule.path)]}
        yield from parts.get(self.rule.source, ["calls"])

    @property
    def lacks_expect(self) -> bool:
        return self.expect is None

    @cached_property
    def expect_digest(self) -> str:
        reading = self.rule.source, self.rule.pattern, self.rule.path, self.rule.ignore_case
        return self.base.answer_digest(reading, spelled(self.expect))

    @property
    def expected(self) -> str:
        expect = self.expect
        return expect if isinstance(expect, str) else ", ".join(map(str, expect or ())) or NO_CALL

    def is_met(self, said: Choice, answer: str) -> bool:
        expect = self.expect
        return answer == expect or (isinstance(expect, tuple) and self.rule.meets(said, expect))

    def judge(self, trace: Trace, variant: str, job: Job) -> Judgement:
        settings = job.check_settings
        judgement = judge_trace(trace, settings)
        if judgement.problem or trace.error:
            return judgement
        said = trace.given.said(trace)
        if self.rule.source in ("call", "tool") and trace.given.tools is None:
            said = replace(said, text=NO_CALL)  # which is an answer, whatever the code returned
        read = self._read(said)
        judgement.answer = None if isinstance(read, Flaw) else self._stored(read, said, trace, job)
        found = settings.apply(answer_check.findings(CheckedAnswer(self, said, read)))
        if trace.given.tools is None:
            judgement.add(found)
        else:  # the one reply is the answer, so an empty one is told once
            judgement.findings = told_by("has_answer", found + judgement.findings)
        if judgement.answer is not None:
            add_missed_calls(judgement, "expected_answer", settings)
        return judgement

    def _read(self, said: Choice) -> str | Flaw:
        try:
            return self.rule.answer(said)
        except (TimeoutError, RecursionError):
            evidence = "the pattern took too long, or the reply is nested too deeply"
            return Flaw(evidence, state="inconclusive")

    def _stored(self, answer: str, said: Choice, trace: Trace, job: Job) -> str:
        """With holes for its secrets, unless the suite or the baseline spells it otherwise."""
        if (hidden := with_each_text(said, trace.with_secret_holes)) == said:
            return answer
        read = self._read(hidden)
        marked = trace.with_secret_holes(answer) if isinstance(read, Flaw) else read
        written = self.expect, (entry := job.entry(BASE)) and entry.answer
        spellings = answer, MARK.sub(REDACTED, marked)
        return next((each for each in spellings if each in written), marked)

    def compare(
        self, variant: str, own: list[Judgement], case: Mapping[str, Sampled], job: Job
    ) -> list[Judgement]:
        if self.expect is not None:
            return own
        base = case[BASE].judgements
        if all(each.problem for each in base):
            return [each if each.problem else replace(base[0], trace=each.trace) for each in own]
        reference, is_accepted = self._reference(case[BASE], job)

        def compared(each: Judgement) -> Judgement:
            if each.answer is None or each.answer == reference:
                return each
            subject = Comparand(self, each.answer, reference, variant == BASE, is_accepted)
            found = job.check_settings.apply(reference_check.findings(subject))
            return replace(each, findings=found + each.findings)

        return list(map(compared, own))

    def describe(
        self, results: list[Result], case: Mapping[str, Sampled], job: Job
    ) -> list[Result]:
        expected = self._reference(case[BASE], job)[0] if self.expect is None else self.expected
        answers = [each.answer for each in case[BASE].judgements if not each.problem]
        return _with_flips(job, self, results, expected, answers)

    def _reference(self, base: Sampled, job: Job) -> tuple[str | None, bool]:
        """The answer that all must give, and whether it is the one that was accepted."""
        if self.held_to and (entry := job.entry(BASE)) and entry.answer is not None:
            # An edit to `assert` does not lift the hold on the answer. Where the entry does not
            # say how its answer was read, the accepted replies are read again.
            is_alike = entry.own_expect == self.expect_digest
            if is_alike or (entry.expect == UNKNOWN and not base.accepted):
                return entry.answer, True
        accepted = base.judgements[: base.accepted]
        commonest = commonest_answer([each.answer for each in accepted or base.judgements])[0]
        newest = [each.answer for each in base.newest if each.answer is not None]
        if not accepted and len(newest) >= _FEWEST_FOR_A_NEW_ANSWER and commonest not in newest:
            return commonest_answer(newest)[0], False
        return commonest, False


def _shown_answer(answer: str | None, case: CanaryCase) -> str:
    if answer is None:
        return "no answer"
    return answer if case.rule.source in ("call", "tool") else quoted(answer, 130)


def _with_flips(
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
        shares = first_of([f"{_shown_answer(a, case)} ×{n}" for a, n in answers.most_common()], 4)
        finding = Finding("stable_answer", f"unstable: the same input got {shares}")
        others = (f for f in base.findings if f.check != "stable_answer")
        base = replace(base, findings=(*job.check_settings.apply([finding]), *others))
    if case.expect is None and base.before is None and expected not in (None, base.answer):
        # A baseline stores this answer, so it must be the one that the samples were held to.
        base = replace(base, answer=expected, answered=min(answers[expected], base.samples))
    if case.expect is None and base.answer_before not in (None, expected) and base.status == "pass":
        # Its input was edited, so it is held to nothing, but the new answer may be no better.
        base = replace(base, former_answer=base.answer_before)
    advice = _NEW_ANSWER if is_new_answer and base.change == "regressed" else None
    details = CanaryDetails(edit=case.edits[BASE][1], expected=expected, advice=advice)
    described = [replace(base, details=replace(details, unstable=unstable))]
    level = naming_level(job.project.false_alarm_rate, len(results))
    for result in results[1:]:
        flip, why_unclear = None, None
        # A reply that is unclean, and yet gives the same answer, is no flip.
        if result.status == "fail" and not _keeps_its_answer(result):
            clear = result.change == "regressed" or stands_out(
                result.counts, _noise(result, results), level
            )
            flip = base.status == "pass" and clear
            why_unclear = (
                _UNSTABLE if unstable else _UNCLEAR if base.status == "pass" and not clear else None
            )
        unedited, edit = case.edits[result.variant]
        result = replace(result, details=replace(details, edit=edit, base=unedited, flip=flip))
        described.append(_without_blame(job, case, result, why_unclear) if why_unclear else result)
    return described


def _keeps_its_answer(result: Result) -> bool:
    return bool(result.failed) and all(map(is_promise, result.failed))


def _noise(result: Result, results: Sequence[Result]) -> Counts:
    """The variants that sometimes agree with the base show how much there is."""
    others = [other for other in results if other is not result and other.passed]
    return Counts(sum(other.passed for other in others), sum(other.samples for other in others))


def _without_blame(job: Job, case: CanaryCase, result: Result, why_unclear: str) -> Result:
    wrong_in_itself = {"has_answer"} | ({"expected_answer"} if why_unclear == _UNCLEAR else set())
    wrong_in_itself |= set(filter(is_promise, result.failed))
    wrong_in_itself |= {assertion.name for assertion in case.assertions}
    if result.before or result.failed.keys() & wrong_in_itself:
        note = " ".join(filter(None, [f"Not counted as a flip: {why_unclear}.", result.note]))
        return replace(result, note=note)
    remedy = "Steady the base's answer first, or accept these counts as the baseline."
    if why_unclear == _UNCLEAR:
        more = job.command(f"--mode missing --samples {max(10, result.samples * 2)}")
        remedy = f"Take more samples with `{more}`, or accept these counts as the baseline."
    return replace(
        result,
        status="inconclusive",
        problem=result.problem or Problem("undecided", why_unclear, remedy),
        findings=tuple(replace(f, state="inconclusive") for f in result.findings),
    )
