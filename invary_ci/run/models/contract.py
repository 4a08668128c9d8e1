"""Taking and judging the samples of a contract case."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

from invary_ci.base.errors import InvaryError
from invary_ci.base.problem import Problem
from invary_ci.base.records import digest
from invary_ci.checks.finding import Finding
from invary_ci.checks.replies.answers import NO_CALL, tool_names
from invary_ci.checks.replies.contract import judge_reply
from invary_ci.checks.replies.loop import is_rejection
from invary_ci.run.calls import Calls
from invary_ci.run.job import Job
from invary_ci.run.kind import Identity, Judged, Kind, Seen
from invary_ci.run.models.asked import input_digest, spelled
from invary_ci.run.models.conversation import Conversation
from invary_ci.suite.contract import ContractCase
from invary_ci.suite.request_contract import contract_of
from invary_ci.wire.reply import Choice
from invary_ci.wire.values import mapping


class ContractKind(Kind[Judged]):
    compares_providers = True

    def __init__(self, job: Job, case: ContractCase) -> None:
        super().__init__(job)
        self._case = case
        self._conversations = {
            name: Conversation(case, job.provider, job.check_settings, name == "stream")
            for name in case.variants
        }
        own_input = input_digest(case.asked.messages)
        self._identity = Identity(input=own_input, expect=digest(spelled(case.expect)))
        job.recorder.is_evidence = lambda slot, problem: slot.turn > 0 and is_rejection(problem)

    def first_request(self, variant: str) -> bytes:
        return self._conversations[variant].first_request

    def identity(self, variant: str) -> Identity:
        return self._identity

    async def take(self, variant: str, calls: Calls) -> Judged:
        held = await self._conversations[variant].hold(calls.ask)
        calls.meter.valid_calls += held.valid_calls
        if held.problem:
            return Judged(problem=held.problem)
        judged = self._judged(variant, held.findings, held.replies[0].choices[0])
        # A loop that broke off has failed already, and has no last reply to assert on.
        is_whole = len(held.replies) == self._case.most_turns
        return self.asserted(judged, variant, held.replies) if is_whole else judged

    def can_take_former(self) -> bool:
        return self._case.most_turns == 1

    async def take_former(self, variant: str, request: bytes, calls: Calls) -> Judged:
        try:
            # It is held to its own tools, which the edit may have changed.
            contract = replace(contract_of(mapping(json.loads(request))), expect=self._case.expect)
        except (InvaryError, ValueError):
            return Judged(problem=Problem("unjudgeable", "the former request cannot be read"))
        reply = await calls.ask(request)
        if reply.problem:
            return Judged(problem=reply.problem)
        findings = judge_reply(reply, contract, self.job.check_settings).findings
        return self.asserted(self._judged(variant, findings, reply.choices[0]), variant, [reply])

    def judge(
        self, variant: str, observations: Sequence[Judged], seen: Mapping[str, Seen[Judged]]
    ) -> list[list[Judged]]:
        return [[judged] for judged in observations]

    def _judged(self, variant: str, findings: tuple[Finding, ...], choice: Choice) -> Judged:
        answer, entry = tool_names(choice), self.job.entry(variant)
        is_held = (
            self._case.expect is None
            and "still_calls" not in self.job.check_settings.off
            and (entry is None or entry.input in ("", self._identity.input))
        )
        return Judged.of(findings, answer, answer != NO_CALL if is_held else None)


def kind_of(job: Job) -> ContractKind:
    assert isinstance(job.case, ContractCase)
    return ContractKind(job, job.case)
