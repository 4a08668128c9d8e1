"""The contract checks, over every call in every choice of one reply."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.base.errors import nearest
from invary_ci.base.text import clip, quoted
from invary_ci.checks.finding import Finding
from invary_ci.checks.invariants import CheckSettings
from invary_ci.checks.replies import promises
from invary_ci.checks.replies.arguments import Violation, violations_in
from invary_ci.checks.replies.expectation import (
    ExpectedCall,
    MadeCall,
    Miss,
    unmet_choice,
    unmet_expectation,
)
from invary_ci.checks.replies.leaks import leaked_calls
from invary_ci.checks.replies.strict_json import parse_arguments
from invary_ci.checks.schema import Schema
from invary_ci.checks.table import CHECKS, INVARIANT, SCHEMA_CHECKS
from invary_ci.wire.reply import Choice, Reply, ToolCall
from invary_ci.wire.request import Request, ToolChoice

_MOST_VIOLATIONS = 20  # shown for one check of one call
_GAVE_UP = "the schema or a pattern took too long, or the value is nested too deeply"


class Contract(Struct, frozen=True):
    tools: Mapping[str, Schema] | None = None
    any_tool: Schema | None = None  # a bare schema, which names no tool
    expect: tuple[ExpectedCall, ...] | None = None
    tool_choice: ToolChoice | None = None
    earlier_calls: frozenset[str] = frozenset()
    request: Request | None = None  # None: the request is not known


class Judgement(Struct, frozen=True):
    findings: tuple[Finding, ...]
    applied: frozenset[str]  # the checks that had something to look at
    valid_calls: int


class _JudgedCall(Struct):
    made: MadeCall
    findings: list[Finding] = []
    violations: list[Violation] = []
    unread_because: str | None = None


def judge_reply(reply: Reply, contract: Contract, check_settings: CheckSettings) -> Judgement:
    judge = _Judge(reply, contract, check_settings)
    findings: list[Finding] = []
    for number, choice in enumerate(reply.choices):
        for finding in judge.choice(choice):
            if len(reply.choices) > 1:
                finding = replace(finding, evidence=f"choice {number}: {finding.evidence}")
            findings.append(finding)
    if broken := promises.broken_by_reply(reply, contract.request):
        findings += check_settings.apply_built_in(broken)
    return Judgement(check_settings.apply(findings), frozenset(judge.applied), judge.valid_calls)


class _Judge:
    def __init__(self, reply: Reply, contract: Contract, check_settings: CheckSettings) -> None:
        self.reply = reply
        self.contract = contract
        self.check_settings = check_settings
        self.applied = {"call_envelope", "no_leaked_call", *promises.applying(contract.request)}
        self.valid_calls = 0

    def choice(self, choice: Choice) -> list[Finding]:
        calls = (choice.rejected_call,) if choice.rejected_call else choice.calls
        judged = [self._call(call, choice, number) for number, call in enumerate(calls, 1)]
        findings = [finding for call in judged for finding in call.findings]
        if choice.rejection:
            withheld = " (the provider withheld this call: tool_use_failed)"
            findings = [replace(f, evidence=f.evidence + withheld) for f in findings]
            if not any(finding.is_cause for finding in self.check_settings.apply(findings)):
                evidence = f"the provider withheld the call (tool_use_failed): {choice.rejection}"
                findings.append(Finding("call_envelope", evidence))
        elif not choice.envelope_defects or "call_envelope" in self.check_settings.off:
            self.valid_calls += sum(not self.check_settings.apply(call.findings) for call in judged)
        findings += [Finding("call_envelope", each) for each in choice.envelope_defects]
        leaks = leaked_calls(choice, self.contract.tools, self.contract.earlier_calls)
        findings += [Finding("no_leaked_call", evidence) for evidence in leaks]
        demand = self.contract.tool_choice
        broken = promises.broken_by_choice(
            self.reply,
            choice,
            self.contract.request,
            is_forced=bool(demand and demand.required),
            has_leak=bool(leaks),
            schema=self.contract.any_tool,
        )
        findings += self.check_settings.apply_built_in(broken) if broken else ()
        misses = self._misses([call.made for call in judged], choice)
        return findings + [
            Finding("expected_call", miss.evidence, caused_by=_cause_of(miss, judged, findings))
            for miss in misses
        ]

    def _misses(self, calls: list[MadeCall], choice: Choice) -> list[Miss]:
        misses: list[Miss] = []
        if self.contract.expect is not None:
            self.applied.add("expected_call")
            misses += unmet_expectation(self.contract.expect, calls, choice.text)
        # A tool that the provider runs itself meets a demand for a call.
        if self.contract.tool_choice and not misses and (calls or not choice.other_output):
            self.applied.add("expected_call")
            misses += unmet_choice(self.contract.tool_choice, calls, choice.text)
        if choice.cut_off:
            return [replace(m, evidence=f"{m.evidence} (the token limit was hit)") for m in misses]
        return misses

    def _call(self, call: ToolCall, choice: Choice, number: int) -> _JudgedCall:
        name, schema, findings = self._tool_of(call)
        prefix = clip(name or "", 60) + (f" (call {number})" if len(choice.calls) > 1 else "")
        prefix = f"{prefix} ".lstrip()
        own = [
            invariant
            for invariant in self.check_settings.invariants
            if invariant.tool in (None, name)
        ]
        dependents = [*(SCHEMA_CHECKS if schema else ()), *(invariant.name for invariant in own)]
        self.applied.update(("valid_json", *dependents))
        parsed = None if call.arguments is None else _parse(call.arguments, schema, choice.cut_off)
        if not isinstance(parsed, dict):
            cause = "call_envelope" if parsed is None else "valid_json"
            if parsed is None:
                dependents.insert(0, "valid_json")
            elif schema is None and not choice.cut_off and not (call.arguments or "").strip():
                evidence = "empty arguments are valid only if the tool requires nothing"
                findings.append(Finding("valid_json", prefix + evidence, state="inconclusive"))
                return _JudgedCall(MadeCall(name, None), findings)
            else:
                findings.append(
                    Finding("valid_json", f"{prefix.rstrip() or 'arguments'}: {parsed}")
                )
            unread = f"{prefix}arguments could not be read"
            findings += [Finding(check, unread, caused_by=cause) for check in dependents]
            return _JudgedCall(MadeCall(name, None), findings, unread_because=cause)
        judged = _JudgedCall(MadeCall(name, parsed), findings)
        try:
            judged.violations = list(_violations(schema, call.arguments or "")) if schema else []
        except (TimeoutError, RecursionError):
            findings += [Finding(c, prefix + _GAVE_UP, state="inconclusive") for c in SCHEMA_CHECKS]
        for check in SCHEMA_CHECKS if judged.violations else ():
            violations = [violation for violation in judged.violations if violation.check == check]
            findings += [
                Finding(check, f"{prefix}{violation}")
                for violation in violations[:_MOST_VIOLATIONS]
            ]
        for invariant in own:
            try:
                breaches = list(invariant.breaches(parsed))[:_MOST_VIOLATIONS]
                advice = INVARIANT.advice if invariant.name in CHECKS else None
                findings += [Finding(invariant.name, prefix + b, advice=advice) for b in breaches]
            except (TimeoutError, RecursionError):
                findings.append(Finding(invariant.name, prefix + _GAVE_UP, state="inconclusive"))
        return judged

    def _tool_of(self, call: ToolCall) -> tuple[str | None, Schema | None, list[Finding]]:
        tools, name = self.contract.tools, call.name
        if tools is None:
            if self.contract.any_tool:
                return name, self.contract.any_tool, list(self._nameless(name))
            return name, None, _unjudged((*SCHEMA_CHECKS, "known_tool"), "no schema was given")
        if name is None:
            if len(tools) == 1:
                return *next(iter(tools.items())), []
            return name, None, _unjudged(SCHEMA_CHECKS, "the call names none of the several tools")
        self.applied.add("known_tool")
        if name in tools:
            return name, tools[name], []
        meant = nearest(name, tools)
        known = f"nearest is {meant}" if meant else f"declared: {clip(', '.join(tools)) or 'none'}"
        evidence = f"{quoted(name)} is not a declared tool ({known})"
        return name, None, [Finding("known_tool", evidence)]

    def _nameless(self, name: str | None) -> Iterator[Finding]:
        for invariant in self.check_settings.invariants if name is None else ():
            if invariant.tool:
                yield from _unjudged((invariant.name,), "the call names no tool")


def _parse(text: str, schema: Schema | None, cut_off: bool) -> dict[str, Any] | str:
    if not text.strip() and schema and not cut_off and not schema.errors({}):
        return {}
    return parse_arguments(text, cut_off)


@lru_cache(maxsize=256)
def _violations(schema: Schema, arguments: str) -> tuple[Violation, ...]:
    """Samples and providers often send the very same arguments, and validating is the slow part."""
    return tuple(violations_in(schema, _parse(arguments, schema, cut_off=False)))


def _unjudged(checks: tuple[str, ...], reason: str) -> list[Finding]:
    return [Finding(check, reason, state="inconclusive") for check in checks]


def _cause_of(miss: Miss, calls: list[_JudgedCall], findings: list[Finding]) -> str | None:
    """The check that already tells of this miss, if one does."""
    if miss.call is not None:
        call = calls[miss.call]
        violated = (f.check for f in call.violations if f.path == miss.path[: len(f.path)])
        return call.unread_because or next(violated, None)
    if miss.unwanted:
        return None
    lost_call = ("no_leaked_call", "known_tool", *(() if calls else ("call_envelope",)))
    return next((f.check for f in findings if f.is_cause and f.check in lost_call), None)
