"""What a check on a reply is given, and the lists that such a check can join."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from msgspec import Struct

from invary_ci.checks.check import Checklist
from invary_ci.checks.finding import Finding, Flaw
from invary_ci.checks.invariants import CheckSettings
from invary_ci.checks.replies.arguments import Violation, violations_in
from invary_ci.checks.replies.expectation import ExpectedCall, MadeCall
from invary_ci.checks.replies.strict_json import parse_arguments
from invary_ci.checks.schema import Schema
from invary_ci.common.caching import cached_property
from invary_ci.common.text import clip
from invary_ci.wire.reply import Choice, Reply, ToolCall
from invary_ci.wire.request import Request, ToolChoice


class Contract(Struct, frozen=True):
    tools: Mapping[str, Schema] | None = None
    any_tool: Schema | None = None  # a bare schema, which names no tool
    expect: tuple[ExpectedCall, ...] | None = None
    tool_choice: ToolChoice | None = None
    earlier_calls: frozenset[str] = frozenset()
    request: Request | None = None  # None: the request is not known


class CheckedCall:
    """One tool call, parsed and validated once for all the checks."""

    def __init__(self, call: ToolCall, number: int, choice: Choice, contract: Contract) -> None:
        self.call, self.number, self.choice, self.contract = call, number, choice, contract
        self.name, tools = call.name, contract.tools
        if call.name is None and tools and len(tools) == 1:
            (self.name,) = tools
        self.schema = contract.any_tool if tools is None else tools.get(self.name or "")
        self.text = call.arguments or ""
        # None: the call has no arguments at all.
        self.arguments = (
            None if call.arguments is None else _parse(self.text, self.schema, choice.cut_off)
        )
        self.violations: tuple[Violation, ...] | None = ()  # None: the schema could not be applied
        if self.schema and isinstance(self.arguments, dict):
            try:
                self.violations = _violations(self.schema, self.text)
            except (TimeoutError, RecursionError):
                self.violations = None
        self.findings: list[Finding] = []  # of the checks that have been made so far

    @property
    def prefix(self) -> str:
        """Of each evidence."""
        which = f" (call {self.number})" if len(self.choice.calls) > 1 else ""
        return f"{clip(self.name or '', 60)}{which} ".lstrip()

    @property
    def made(self) -> MadeCall:
        if isinstance(self.arguments, dict):
            return MadeCall(self.name, self.arguments, self.text)
        return MadeCall(self.name, None)

    @property
    def may_need_no_arguments(self) -> bool:
        """They are empty, and no schema says whether that is right."""
        is_empty = self.arguments is not None and not self.text.strip()
        return is_empty and self.schema is None and not self.choice.cut_off

    @property
    def unread_because(self) -> str | None:
        """The check that tells why there are no arguments to look at."""
        if isinstance(self.arguments, dict) or self.may_need_no_arguments:
            return None
        return "call_envelope" if self.arguments is None else "valid_json"


class CheckedReply(Struct, dict=True):
    """One choice of a response, with what its request asked for."""

    response: Reply
    choice: Choice
    contract: Contract
    settings: CheckSettings
    findings: list[Finding] = []  # of the checks that have been made so far

    @property
    def request(self) -> Request | None:
        return self.contract.request

    @cached_property
    def calls(self) -> list[CheckedCall]:
        choice = self.choice
        calls = (choice.rejected_call,) if choice.rejected_call else choice.calls
        return [CheckedCall(call, n, choice, self.contract) for n, call in enumerate(calls, 1)]

    @property
    def has_leaked_call(self) -> bool:
        return any(each.check == "no_leaked_call" and not each.is_guess for each in self.findings)

    @property
    def owes_text(self) -> bool:
        """It arrived whole, and it neither makes a call nor tries to."""
        choice = self.choice
        tries = choice.calls or choice.rejection or choice.envelope_defects or self.has_leaked_call
        return not (tries or self.response.problem)


call_check = Checklist[CheckedCall]("call")
reply_check = Checklist[CheckedReply]("reply", reads_envelope=True)


def _parse(text: str, schema: Schema | None, cut_off: bool) -> dict[str, Any] | Flaw:
    if not text.strip() and schema and not cut_off and not schema.errors({}):
        return {}
    return parse_arguments(text, cut_off)


@lru_cache(maxsize=256)
def _violations(schema: Schema, arguments: str) -> tuple[Violation, ...]:
    """Samples and providers often send the very same arguments, and validating is the slow part."""
    return tuple(violations_in(schema, _parse(arguments, schema, cut_off=False)))
