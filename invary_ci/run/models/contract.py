"""Taking and judging the samples of a contract case."""

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.base.errors import InvaryError
from invary_ci.base.problem import Problem
from invary_ci.base.records import digest
from invary_ci.checks.finding import Finding
from invary_ci.checks.replies.answers import NO_CALL, tool_names
from invary_ci.checks.replies.judge import judge_reply
from invary_ci.checks.replies.loop import is_rejection
from invary_ci.checks.replies.streaming import Wording, damaged_in_stream
from invary_ci.run.calls import Calls
from invary_ci.run.job import Job
from invary_ci.run.kind import Identity, Judged, Kind, Seen
from invary_ci.run.models.asked import former_contract, input_digest, spelled
from invary_ci.run.models.conversation import Conversation
from invary_ci.suite.contract import ContractCase
from invary_ci.wire.reply import Choice


class Taken(Struct, frozen=True):
    judged: Judged
    wording: Wording | None = None  # of its first reply, where the case is plain and streamed


class ContractKind(Kind[Taken]):
    compares_providers = True

    def __init__(self, job: Job, case: ContractCase) -> None:
        super().__init__(job)
        self._case = case
        self._conversations: dict[str, Conversation] = {}
        for name in case.variants:
            self._conversations[name] = Conversation(
                case, job.provider, job.check_settings, name == "stream"
            )
        own_input = input_digest(case.asked.messages)
        self._identity = Identity(input=own_input, expect=digest(spelled(case.expect)))
        job.recorder.is_evidence = lambda slot, problem: slot.turn > 0 and is_rejection(problem)

    def first_request(self, variant: str) -> bytes:
        return self._conversations[variant].first_request

    def identity(self, variant: str) -> Identity:
        return self._identity

    async def take(self, variant: str, calls: Calls) -> Taken:
        held = await self._conversations[variant].hold(calls.ask)
        calls.meter.valid_calls += held.valid_calls
        if held.problem:
            return Taken(Judged(problem=held.problem))
        judged = self._judged(variant, held.findings, held.replies[0].choices[0])
        # A loop that broke off has failed already, and has no last reply to assert on.
        if len(held.replies) == self._case.most_turns:
            judged = await self.asserted(judged, variant, held.replies)
        return Taken(judged, Wording.of(held.replies[0]) if len(self._conversations) > 1 else None)

    def can_take_former(self) -> bool:
        return self._case.most_turns == 1

    async def take_former(self, variant: str, request: bytes, calls: Calls) -> Taken:
        try:
            contract = former_contract(request, self._conversations[variant].first_contract)
        except (InvaryError, ValueError):
            problem = Problem("unjudgeable", "the former request cannot be read")
            return Taken(Judged(problem=problem))
        reply = await calls.ask(request)
        if reply.problem:
            return Taken(Judged(problem=reply.problem))
        findings = judge_reply(reply, contract, self.job.check_settings).findings
        judged = self._judged(variant, findings, reply.choices[0])
        return Taken(await self.asserted(judged, variant, [reply]))

    def judge(
        self, variant: str, observations: Sequence[Taken], seen: Mapping[str, Seen[Taken]]
    ) -> list[list[Judged]]:
        if variant != "stream" or "plain" not in seen:
            return [[taken.judged] for taken in observations]
        plain = [taken.wording for taken in seen["plain"].observations if taken.wording]
        return [[self._beside(plain, taken)] for taken in observations]

    def _beside(self, plain: list[Wording], streamed: Taken) -> Judged:
        judged, request = streamed.judged, self._conversations["stream"].first_contract.request
        damage = damaged_in_stream(streamed.wording, plain, request) if streamed.wording else []
        if not (found := self.job.check_settings.apply_built_in(damage)):
            return judged
        return replace(judged, findings=judged.findings + found, problem=None)

    def _judged(self, variant: str, findings: tuple[Finding, ...], choice: Choice) -> Judged:
        answer, entry = tool_names(choice), self.job.entry(variant)
        is_held = (
            self._case.expect is None
            and self.job.check_settings.uses_built_in("still_calls")
            and (entry is None or entry.input in ("", self._identity.input))
        )
        return Judged.of(findings, answer, answer != NO_CALL if is_held else None)


def kind_of(job: Job) -> ContractKind:
    assert isinstance(job.case, ContractCase)
    return ContractKind(job, job.case)
