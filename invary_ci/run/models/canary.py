"""Taking and judging a canary case: every variant's answer against the reference."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from invary_ci.base.errors import InvaryError
from invary_ci.base.records import digest
from invary_ci.checks.finding import Finding, Flaw, Span
from invary_ci.checks.replies.answers import NO_CALL
from invary_ci.checks.replies.judge import broken_promises
from invary_ci.checks.replies.limits import told_by
from invary_ci.gate.evidence import commonest_answer
from invary_ci.results.result import Result
from invary_ci.run.calls import Calls
from invary_ci.run.job import Job
from invary_ci.run.kind import Identity, Judged, Kind, Seen
from invary_ci.run.models.asked import (
    contract_for,
    former_contract,
    input_digest,
    spelled,
)
from invary_ci.run.models.flips import shown_answer, with_flips
from invary_ci.suite.canary import BASE, CanaryCase
from invary_ci.wire.reply import Choice, Reply

_FEWEST_FOR_A_NEW_ANSWER = 3


class CanaryKind(Kind[Judged]):
    def __init__(self, job: Job, case: CanaryCase) -> None:
        super().__init__(job)
        self._case = case
        self._prompts = {variant.name: variant.prompt for variant in case.variants}
        self._requests = {
            name: job.provider.request(prompt, case.asked.params)
            for name, prompt in self._prompts.items()
        }
        rule = case.rule
        reading = rule.source, rule.pattern, rule.path, rule.ignore_case
        # With no `expect`, the accepted answer is expected, and that is one to the base's input.
        wanted = input_digest(case.asked.messages) if case.expect is None else spelled(case.expect)
        self._expect = digest(reading, wanted)

    def first_request(self, variant: str) -> bytes | None:
        return self._requests[variant]

    def identity(self, variant: str) -> Identity:
        return Identity(input=input_digest(self._prompts[variant].messages), expect=self._expect)

    async def take(self, variant: str, calls: Calls) -> Judged:
        return await self.take_former(variant, self._requests[variant], calls)

    def can_take_former(self) -> bool:
        return True

    async def take_former(self, variant: str, request: bytes, calls: Calls) -> Judged:
        reply = await calls.ask(request)
        if reply.problem:
            return Judged(problem=reply.problem)
        judged = self._read(reply.choices[0])
        if broken := self._broken_promises(variant, request, reply):
            judged = Judged.of(told_by("has_answer", judged.findings + broken), judged.answer)
        return await self.asserted(judged, variant, [reply])

    def _broken_promises(self, variant: str, request: bytes, reply: Reply) -> tuple[Finding, ...]:
        """A canary's calls are its answer, so the checks on their arguments are not made."""
        asked = self._case.asked
        contract = contract_for(self.job.provider, self._prompts[variant], asked.params, {})
        if request != self._requests[variant]:
            with suppress(InvaryError, ValueError):
                contract = former_contract(request, contract)
        return broken_promises(reply, contract, self.job.check_settings)

    def judge(
        self, variant: str, observations: Sequence[Judged], seen: Mapping[str, Seen[Judged]]
    ) -> list[list[Judged]]:
        if self._case.expect is not None:
            return [[judged] for judged in observations]
        base = seen[BASE].observations
        if all(judged.problem for judged in base):
            return [[judged if judged.problem else base[0]] for judged in observations]
        reference, is_accepted = self._reference(seen[BASE])
        check = "stable_answer" if variant == BASE else "same_answer"
        whose = "the accepted" if is_accepted and variant == BASE else "the base's"

        def compared(judged: Judged) -> Judged:
            if judged.answer in (None, reference):
                return judged
            wanted, got = (shown_answer(each, self._case) for each in (reference, judged.answer))
            finding = Finding(
                check, f"expected {whose} {wanted}, got {got}", span=Span.of(judged.answer or "")
            )
            findings = (*self.job.check_settings.apply([finding]), *judged.findings)
            return Judged(findings, judged.answer, judged.problem)

        return [[compared(judged)] for judged in observations]

    def describe(self, results: list[Result], seen: Mapping[str, Seen[Judged]]) -> list[Result]:
        stated = self._case.expect is not None
        expected = self._expected() if stated else self._reference(seen[BASE])[0]
        answers = [judged.answer for judged in seen[BASE].observations if not judged.problem]
        return with_flips(self.job, self._case, results, expected, answers)

    def _reference(self, base: Seen[Judged]) -> tuple[str | None, bool]:
        """The answer that all must give, and whether it is the one that was accepted."""
        entry = self.job.entry(BASE)
        # An edit to `assert` does not lift the hold on the answer.
        if entry and entry.answer is not None and entry.expect.split("+")[0] == self._expect:
            return entry.answer, True
        # Where the entry does not say how its answer was read, the replies are read again.
        if entry and entry.answer is not None and not entry.expect and not base.recognised:
            return entry.answer, True
        accepted = base.observations[: base.recognised]
        commonest = commonest_answer([j.answer for j in accepted or base.observations])[0]
        newest = [judged.answer for judged in base.newest if judged.answer is not None]
        if not accepted and len(newest) >= _FEWEST_FOR_A_NEW_ANSWER and commonest not in newest:
            return commonest_answer(newest)[0], False
        return commonest, False

    def _expected(self) -> str:
        expect = self._case.expect
        return expect if isinstance(expect, str) else ", ".join(map(str, expect or ())) or NO_CALL

    def _read(self, choice: Choice) -> Judged:
        case, apply = self._case, self.job.check_settings.apply
        try:
            answer = case.rule.answer(choice)
        except (TimeoutError, RecursionError):
            evidence = "the pattern took too long, or the reply is nested too deeply"
            return Judged.of((Finding("has_answer", evidence, state="inconclusive"),))
        if isinstance(answer, Flaw):
            return Judged(apply([answer.finding("has_answer")]))
        expect = case.expect
        if expect in (None, answer) or (
            isinstance(expect, tuple) and case.rule.meets(choice, expect)
        ):
            return Judged(answer=answer)
        wanted, got = (shown_answer(each, case) for each in (self._expected(), answer))
        finding = Finding("expected_answer", f"expected {wanted}, got {got}", span=Span.of(answer))
        return Judged(apply([finding]), answer)


def kind_of(job: Job) -> CanaryKind:
    assert isinstance(job.case, CanaryCase)
    return CanaryKind(job, job.case)
