"""One sample of a contract case: its first turn, and each turn of its tool loop."""

from collections.abc import Awaitable, Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.base.problem import Problem
from invary_ci.checks.finding import Finding
from invary_ci.checks.invariants import CheckSettings
from invary_ci.checks.replies import loop
from invary_ci.checks.replies.judge import judge_reply
from invary_ci.checks.replies.limits import told_by
from invary_ci.run.models.asked import contract_for
from invary_ci.suite.contract import ContractCase
from invary_ci.suite.providers import Provider
from invary_ci.wire.reply import Reply
from invary_ci.wire.request import ToolRound

Ask = Callable[[bytes, int], Awaitable[Reply]]  # a request and its turn's number, from 0
# After these, sending the turn back would only blame the provider a second time.
_ENDS_THE_LOOP = ("valid_json", "known_tool", "call_envelope", "no_leaked_call", "expected_call")


class JudgedTurns(Struct):
    findings: tuple[Finding, ...] = ()
    replies: list[Reply] = []
    valid_calls: int = 0
    problem: Problem | None = None  # set: nothing failed, and a turn could not be judged


class Conversation:
    def __init__(
        self,
        case: ContractCase,
        provider: Provider,
        check_settings: CheckSettings,
        stream: bool,
    ) -> None:
        self._case, self._provider, self._check_settings = case, provider, check_settings
        self._prompt = prompt = case.prompt(stream)
        self.first_request = provider.request(prompt, case.asked.params)
        contract = contract_for(provider, prompt, case.asked.params, case.tool_schemas)
        self.first_contract = (
            contract if case.expect is None else replace(contract, expect=case.expect)
        )

    async def hold(self, ask: Ask) -> JudgedTurns:
        judged, steps = JudgedTurns(), self._case.steps
        request, contract = self.first_request, self.first_contract
        turns: list[ToolRound] = []
        for number in range(len(steps) + 1):
            reply = await ask(request, number)
            if reply.problem:
                return self._stopped(judged, reply.problem, number)
            judged.replies.append(reply)
            choice, judgement = reply.choices[0], judge_reply(reply, contract, self._check_settings)
            judged.valid_calls += judgement.valid_calls
            findings = judgement.findings
            if number:
                used = {call_id for turn in turns for call_id, _ in turn.results}
                found = loop.follow_up_findings(choice, steps[number - 1], used)
                findings = told_by("has_answer", findings + self._check_settings.apply(found))
            self._add(judged, findings, number)
            failed = {finding.check for finding in judged.findings if finding.is_cause}
            if number == len(steps) or failed.intersection(_ENDS_THE_LOOP):
                break
            step = steps[number]
            if obstacles := loop.unanswerable(choice, step):
                return self._blocked(judged, obstacles, number)
            echo = self._provider.format.echoed(choice.echo, self._provider.echo_reasoning)
            turns.append(
                ToolRound(echo, [(c.id or "", step.result_for(c) or "") for c in choice.calls])
            )
            # A forced choice is for the first turn: were it repeated, no loop could end.
            params = self._case.asked.params | {"tool_choice": None}
            prompt = replace(self._prompt, turns=turns)
            request = self._provider.request(prompt, params)
            called = contract.earlier_calls | {call.name or "" for call in choice.calls}
            contract = contract_for(self._provider, prompt, params, self._case.tool_schemas)
            contract = replace(contract, expect=step.expect, earlier_calls=called)
        return judged

    def _add(self, judged: JudgedTurns, findings: Sequence[Finding], number: int) -> None:
        if self._case.steps:
            findings = [replace(f, evidence=f"turn {number + 1}: {f.evidence}") for f in findings]
        judged.findings += tuple(findings)

    def _stopped(self, judged: JudgedTurns, problem: Problem, number: int) -> JudgedTurns:
        if number and loop.is_rejection(problem):
            return self._blocked(judged, [loop.rejected_turn(problem)], number)
        if not any(finding.state == "fail" for finding in judged.findings):
            at = f"turn {number + 1}: " if number else ""
            judged.problem = replace(problem, cause=at + problem.cause)
        return judged

    def _blocked(self, judged: JudgedTurns, reasons: Sequence[Finding], number: int) -> JudgedTurns:
        """With their check switched off, the reasons fail nothing, yet the loop is not judged."""
        self._add(judged, self._check_settings.apply(reasons), number)
        if not judged.findings:
            cause = f"turn {number + 1}: {reasons[0].evidence}"
            remedy = f"The loop cannot go on. Switch `{reasons[0].check}` on, or remove `then`."
            judged.problem = Problem("unjudgeable", cause, remedy)
        return judged
