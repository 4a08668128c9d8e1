"""The checks on a tool loop: what only shows once a model's own calls are sent back to it."""

from collections.abc import Collection, Iterator, Sequence

from msgspec import Struct

from invary_ci.checks.check import Check, declare
from invary_ci.checks.finding import Finding, Flaw, Span
from invary_ci.checks.replies.client_protocol import reused_id
from invary_ci.checks.replies.expectation import ExpectedCall, MadeCall, satisfies
from invary_ci.common.errors import Problem
from invary_ci.common.text import clip, quoted
from invary_ci.wire.reply import Choice, ToolCall
from invary_ci.wire.values import loads, mapping


class ScriptedResult(Struct, frozen=True):
    text: str
    call: ExpectedCall | None = None  # None: for any call


class FollowUp(Struct, frozen=True):
    """The results of one turn's calls, and what the turn after them must be."""

    results: tuple[ScriptedResult, ...]
    expect: tuple[ExpectedCall, ...] | None = None
    contains: tuple[str, ...] = ()

    def result_for(self, call: ToolCall) -> str | None:
        made = MadeCall(call.name, mapping(loads(call.arguments or "")))
        fitting = (r.text for r in self.results if r.call is None or satisfies(made, r.call))
        return next(fitting, None)


def is_rejection(problem: Problem) -> bool:
    """Whether the answer to a turn that only added the provider's own is a breach."""
    return problem.code == "rejected"


declare(
    Check(
        "accepts_own_turn",
        "loop",
        "No tool loop gets past this turn. If the error speaks of reasoning, set the "
        "provider's `echo_reasoning`; otherwise tell the provider, or fix the gateway.",
        # An outage, a rate limit or a prompt that has grown too long is inconclusive instead.
        summary="The provider takes back its own turn, with the tools' results added.",
    )
)


def rejected_turn(problem: Problem) -> Finding:
    evidence = f"the provider refused its own previous turn: {problem.cause}"
    return Finding("accepts_own_turn", evidence)


def follow_up_findings(
    choice: Choice, step: FollowUp, used_ids: Collection[str]
) -> Iterator[Finding]:
    for call in choice.calls:
        if call.id and call.id in used_ids:
            yield Finding("call_envelope", reused_id(call), code="reused_id", tool=call.name)
    text, flaws = choice.text.strip(), []
    if not (text or choice.calls or choice.rejection or choice.envelope_defects or step.expect):
        check = "has_answer"
        flaws.append(Flaw("the reply to the results holds no text and no call", "empty"))
    else:
        check = "expected_answer"
        for wanted in (each for each in step.contains if each not in text):
            evidence = f"expected text that holds {quoted(wanted)}, got {quoted(text, 130)}"
            flaws.append(Flaw(evidence, span=Span.of(text)))
    for flaw in flaws:
        yield (flaw.at_token_limit() if choice.cut_off else flaw).finding(check)


def unanswerable(choice: Choice, step: FollowUp) -> Sequence[Finding]:
    """Why the step's results cannot be sent after this turn."""
    text, found = choice.text.strip(), []
    if not choice.calls:
        came = f"the text {quoted(text)}" if text else "no text"
        evidence = f"expected a call to answer, got no call and {came}"
        found.append(Finding("expected_call", evidence, code="no_call", span=Span.of(text)))
    for call in (each for each in choice.calls if step.result_for(each) is None):
        evidence = f"no result is scripted for {call.name}({clip(call.arguments or '')})"
        found.append(Finding("expected_call", evidence, code="unscripted", tool=call.name))
    return found
