"""The target that is a prompt: Invary writes each request, and each turn of a tool loop."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from msgspec.structs import replace

from invary_ci.calls.cassette import Slot
from invary_ci.calls.recorder import Exchange
from invary_ci.checks.finding import Finding
from invary_ci.checks.invariants import CheckSettings
from invary_ci.checks.replies.answers import canonical
from invary_ci.checks.replies.contract import Contract
from invary_ci.checks.replies.expectation import ExpectedCall
from invary_ci.checks.replies.judge import ReplyFindings, broken_promises, judge_reply
from invary_ci.checks.replies.limits import told_by
from invary_ci.checks.replies.loop import (
    FollowUp,
    follow_up_findings,
    is_rejection,
    rejected_turn,
    unanswerable,
)
from invary_ci.common.caching import cached_property
from invary_ci.common.errors import InvaryError, Problem
from invary_ci.common.node import Node
from invary_ci.common.records import digest
from invary_ci.gate.evidence import Source
from invary_ci.project.prompts import Asked, PromptReader, read_expected_calls, read_steps
from invary_ci.project.providers import NO_MODEL, Provider
from invary_ci.project.reading import SuiteFile
from invary_ci.project.shapes import Shape
from invary_ci.project.tools import contract_of, contract_with
from invary_ci.project.variants import reordered_tools
from invary_ci.run.job import Job
from invary_ci.run.suite import Target
from invary_ci.targets.inputs import InputTarget, TextInput
from invary_ci.trace import Input, Judgement, Trace
from invary_ci.wire.formats import DEFAULT_FORMAT, read_request, request_in
from invary_ci.wire.reply import Choice, Reply
from invary_ci.wire.request import SYSTEM_ROLES, Prompt, ToolRound
from invary_ci.wire.response import read_response

# After these, sending the turn back would only blame the provider a second time.
_ENDS_THE_LOOP = ("valid_json", "known_tool", "call_envelope", "no_leaked_call", "expected_call")


class Conversation(TextInput, frozen=True, kw_only=True, dict=True):
    prompt: Prompt
    params: Mapping[str, Any]
    expect: tuple[ExpectedCall, ...] | None = None  # of the first turn
    steps: tuple[FollowUp, ...] = ()  # of a tool loop
    calls_are_answer: bool = False  # as a canary's are, so their arguments are not checked
    # `at` fills these in.
    provider: Provider = NO_MODEL
    contract: Contract = Contract()

    @cached_property
    def digest(self) -> str:
        return digest(canonical([m for m in self.prompt.messages if m["role"] not in SYSTEM_ROLES]))

    @cached_property
    def _contracts(self) -> dict[str, Contract]:
        return {}

    @property
    def expect_digest(self) -> str:
        return digest(spelled(self.expect))

    @property
    def expects_calls(self) -> bool:
        return self.expect is not None

    @property
    def named_calls(self) -> Sequence[ExpectedCall]:
        turns = self.expect, *(step.expect for step in self.steps)
        return [call for turn in turns for call in turn or ()]

    @property
    def most_turns(self) -> int:
        return 1 + len(self.steps)

    @property
    def last_user_message(self) -> int | None:
        users = [at for at, message in enumerate(self.prompt.messages) if message["role"] == "user"]
        return users[-1] if users else None

    @property
    def text(self) -> str:
        return str(self.prompt.messages[self.last_user_message or 0]["content"])

    def with_text(self, text: str) -> Self:
        at, messages = self.last_user_message or 0, list(self.prompt.messages)
        messages[at] = {**messages[at], "content": text}
        return replace(self, prompt=replace(self.prompt, messages=messages))

    def with_tools_reordered(self) -> Iterator[tuple[str, Self]]:
        for what, tools in reordered_tools(list(self.prompt.tools)):
            if json.dumps(tools) != json.dumps(self.prompt.tools):
                yield what, replace(self, prompt=replace(self.prompt, tools=tools))

    def answer_digest(self, reading: object, expected: object | None) -> str:
        return digest(reading, self.digest if expected is None else expected)

    def at(self, provider: Provider) -> Self:
        request = provider.request(self.prompt, self.params)
        params = provider.format.chat_params(provider.merged(self.params))
        if (key := repr(params)) not in self._contracts:  # most providers add none of their own
            self._contracts[key] = self._contract(provider, self.prompt, self.params, self.expect)
        placed = replace(self, provider=provider, request=request, contract=self._contracts[key])
        vars(placed)["digest"] = self.digest  # which is then made once for all providers
        return placed

    def as_formerly(self, request: bytes) -> Self | None:
        """It is held to its own tools and limits, which the edit may have changed."""
        try:
            former = contract_of(request_in(request))
        except (InvaryError, ValueError):
            return None
        usage = bool(self.contract.request and self.contract.request.usage)
        asked = former.request and replace(former.request, usage=former.request.usage and usage)
        contract = replace(former, expect=self.expect, request=asked)
        return None if self.steps else replace(self, request=request, contract=contract)

    def said(self, trace: Trace) -> Choice:
        return trace.exchanges[0].reply.choices[0]

    def check_replies(self, trace: Trace, settings: CheckSettings) -> Judgement:
        judgement, replies = Judgement(trace), [each.reply for each in trace.exchanges]
        if self.calls_are_answer:
            judgement.add(broken_promises(replies[0], self.contract, settings))
            return judgement
        for turn, reply in enumerate(replies):
            where = f"turn {turn + 1}: " if self.steps else ""
            obstacles: Sequence[Finding] = ()
            if reply.problem and is_rejection(reply.problem):
                obstacles = [rejected_turn(reply.problem)]
            elif reply.problem and not any(each.state == "fail" for each in judgement.findings):
                return Judgement(trace, problem=reply.problem.after(where))
            elif not reply.problem:
                found = self._check_turn(replies[: turn + 1], settings)
                judgement.valid_calls += found.valid_calls
                judgement.add((*found.findings, *found.guesses), where)
                if turn < len(self.steps) and not _ends_the_loop(found):
                    obstacles = unanswerable(reply.choices[0], self.steps[turn])
            judgement.add(settings.apply(obstacles) if obstacles else (), where)
            # With their check switched off they fail nothing, and yet the loop is not judged.
            if obstacles and not judgement.findings:
                remedy = (
                    f"The loop cannot go on. Switch `{obstacles[0].check}` on, or remove `then`."
                )
                judgement.problem = Problem("unjudgeable", where + obstacles[0].evidence, remedy)
        return judgement

    def next_request(self, replies: Sequence[Reply], settings: CheckSettings) -> bytes | None:
        """None where the loop is at its end, or cannot go on."""
        if replies[-1].problem or len(replies) == self.most_turns:
            return None
        step, choice = self.steps[len(replies) - 1], replies[-1].choices[0]
        if _ends_the_loop(self._check_turn(replies, settings)) or unanswerable(choice, step):
            return None
        return self.provider.request(*self._after(replies))

    def _check_turn(self, replies: Sequence[Reply], settings: CheckSettings) -> ReplyFindings:
        """Of the last of these."""
        *earlier, reply = replies
        if not earlier:
            return judge_reply(reply, self.contract, settings)
        step, calls = self.steps[len(earlier) - 1], [c for r in earlier for c in r.choices[0].calls]
        contract = self._contract(self.provider, *self._after(earlier), step.expect)
        called = self.contract.earlier_calls | {call.name or "" for call in calls}
        found = judge_reply(reply, replace(contract, earlier_calls=called), settings)
        more = follow_up_findings(reply.choices[0], step, {call.id or "" for call in calls})
        return replace(found, findings=told_by("has_answer", found.findings + settings.apply(more)))

    def _after(self, replies: Sequence[Reply]) -> tuple[Prompt, dict[str, Any]]:
        """The prompt and the params of the turn that follows these."""
        turns = []
        for step, choice in zip(self.steps, (reply.choices[0] for reply in replies), strict=False):
            echo = self.provider.format.echoed(choice.echo, self.provider.echo_reasoning)
            turns.append(
                ToolRound(echo, [(c.id or "", step.result_for(c) or "") for c in choice.calls])
            )
        # A forced choice is for the first turn: were it repeated, no loop could end.
        return replace(self.prompt, turns=turns), {**self.params, "tool_choice": None}

    def _contract(
        self,
        provider: Provider,
        prompt: Prompt,
        params: Mapping[str, Any],
        expect: tuple[ExpectedCall, ...] | None,
    ) -> Contract:
        """What the user asked for, without Invary's own `include_usage` and default token limit."""
        body = {"messages": prompt.messages, "tools": prompt.tools, "stream": prompt.stream}
        if prompt.turns:
            body["results"] = [result for turn in prompt.turns for _, result in turn.results]
        schemas = {} if self.calls_are_answer or self.tools is None else self.tools.schemas
        body |= provider.format.chat_params(provider.merged(params))
        contract = contract_with(schemas, DEFAULT_FORMAT.read_request(body))
        return contract if expect is None else replace(contract, expect=expect)


class Sender(Target):
    """Runs a `Conversation`, whether or not a suite's file holds it."""

    runs_code = False

    async def run(self, given: Input, slot: Slot, source: Source, job: Job) -> Trace:
        assert isinstance(given, Conversation)
        request, recorder, exchanges = given.request, job.recorder, list[Exchange]()
        patient, stored = job.options.is_patient, list[Reply]()
        while request:
            if source == "former":
                exchanges.append(await recorder.ask_former(request, slot))
            elif exchanges:
                later = replace(slot, turn=len(exchanges))
                exchanges.append(await recorder.ask(request, later, patient, is_rejection))
            else:
                exchanges.append(await recorder.ask(request, slot, patient))
            stored.append(_as_stored(exchanges[-1], job))
            exchanges[-1] = _with_secrets(exchanges[-1], job)
            request = given.next_request(stored, job.check_settings)
        # A loop that broke off has no last reply to assert on.
        last = exchanges[-1].reply.choices if len(exchanges) == given.most_turns else ()
        return Trace(
            given=given,
            slot=slot,
            source=source,
            exchanges=exchanges,
            outputs=() if exchanges[-1].reply.problem else tuple(choice.text for choice in last),
            problem=exchanges[0].reply.problem,
            redact=recorder.secrets.redact_in,
            with_secret_holes=recorder.secrets.with_holes,
            warnings=list(_secret_in_request(exchanges[0], job)),
        )


def _as_stored(exchange: Exchange, job: Job) -> Reply:
    """The next request repeats it, and must hold no secret and be the same in a replay."""
    call = None if exchange.replayed else exchange.interaction
    return (
        job.recorder.replay(call).reply if call and b"[redacted:" in call.body else exchange.reply
    )


def _with_secrets(exchange: Exchange, job: Job) -> Exchange:
    """The checks see a replayed reply as they saw the live one."""
    call = exchange.interaction if exchange.replayed else None
    if call is None or (body := job.recorder.secrets.put_back(call.body)) == call.body:
        return exchange
    return replace(exchange, reply=read_response(call.status, body, job.provider.preset))


def _secret_in_request(exchange: Exchange, job: Job) -> Iterator[str]:
    call = None if exchange.replayed or job.options.mode == "live" else exchange.interaction
    if call and (names := job.recorder.secrets.names_in(call.request.decode(errors="replace"))):
        yield (
            f"A prompt of `{job.suite}` seems to hold a secret ({', '.join(names)}), and its "
            "cassettes hold their prompts whole. If it is one, take it out and record again."
        )


class PromptTarget(InputTarget, Sender):
    is_application = False
    key = ""

    def __init__(self, file: SuiteFile) -> None:
        super().__init__(file)
        self._prompts = PromptReader(file)

    @classmethod
    def suite_shape(
        cls, kind: str, of_prompts: Shape, keys: dict[str, Shape], expect: Shape
    ) -> Shape:
        return of_prompts

    def contract_inputs(self, case: Node, own: dict[str, Node]) -> Mapping[str, Input]:
        asked, file = self._prompts.read(case, own), self._file
        if not asked.tools.definitions and ("then" in own or _must_call(asked)):
            raise case.error(f"`{case.key}` has no tools to call", "Add `tools:` to the suite.")
        expect = read_expected_calls(own["expect"], asked.tools) if "expect" in own else None
        names = _variants(own.get("stream") or file.given.get("stream"))
        steps = read_steps(own["then"], file, asked, expect) if "then" in own else ()
        return {n: _conversation(asked, n == "stream", expect=expect, steps=steps) for n in names}

    def canary_input(self, case: Node, own: dict[str, Node]) -> TextInput:
        asked, stream = self._prompts.read(case, own), (self._file.given | own).get("stream")
        given = _conversation(asked, bool(stream and stream.boolean()), calls_are_answer=True)
        at = given.last_user_message
        if at is None or not isinstance(asked.messages[at].get("content"), str):
            remedy = "End the conversation's user turns with one whose `content` is text."
            raise case.error(f"`{case.key}` has no user text to edit", remedy)
        return given


def spelled(expect: str | Sequence[ExpectedCall] | None) -> object:
    """As plain values, for a digest."""
    if expect is None or isinstance(expect, str):
        return expect
    return [(call.name, canonical(call.arguments), call.exact) for call in expect]


def _conversation(asked: Asked, stream: bool, **more: Any) -> Conversation:
    prompt = Prompt(asked.messages, asked.tools.definitions, stream)
    return Conversation(prompt=prompt, params=asked.params, tools=asked.tools, **more)


def _ends_the_loop(found: ReplyFindings) -> bool:
    return any(each.is_cause and each.check in _ENDS_THE_LOOP for each in found.findings)


def _must_call(asked: Asked) -> bool:
    demand = read_request(asked.params).tool_choice
    return demand is not None and demand.required


def _variants(node: Node | None) -> tuple[str, ...]:
    if node is None:
        return ("plain",)
    if node.text().lower() in ("true", "false", "yes", "no", "on", "off"):
        return ("stream",) if node.boolean() else ("plain",)
    node.choice(("false", "true", "both"))
    return ("plain", "stream")
