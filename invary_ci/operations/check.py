"""Judging saved traffic."""

import json
from collections.abc import Sequence
from typing import Any

from msgspec import structs
from msgspec.structs import replace

from invary_ci.calls.captures.reading import CapturedReply
from invary_ci.checks.invariants import CheckSettings
from invary_ci.checks.replies.client_protocol import Wording, damaged_in_stream
from invary_ci.checks.replies.contract import Contract
from invary_ci.checks.replies.judge import ReplyFindings, checks_on_replies, judge_reply
from invary_ci.checks.schema import Schema
from invary_ci.common.errors import Problem
from invary_ci.common.node import Node
from invary_ci.common.records import digest
from invary_ci.common.text import clip
from invary_ci.project.invariants import check_against_tools
from invary_ci.project.tools import Tools, contract_of, contract_with, read_schema_file
from invary_ci.report.check import CaptureDetails, CheckState
from invary_ci.results.report import Report
from invary_ci.results.result import NO_USAGE, FailOn, Result, Status
from invary_ci.run.conclude import conclude
from invary_ci.wire.comparing import without_streaming
from invary_ci.wire.formats import read_request
from invary_ci.wire.values import mapping

_NOTHING_JUDGED = ReplyFindings(())


def check_captured(
    replies: Sequence[CapturedReply],
    name: str,
    offered: Node | None,
    check_settings: CheckSettings,
    fail_on: FailOn = "regression",
) -> Report:
    """What is `offered` goes before a trace's own tools, and stands in for a lacking request."""
    schema = read_schema_file(offered) if offered else None
    request = mapping(offered.data()) if offered and isinstance(schema, Tools) else {}
    contracts = [_contract(captured, name, schema, request) for captured in replies]
    declared = {id(c.tools): c.tools for c in contracts if c.tools}.values()
    # The invariants may be a whole project's, and speak of tools that this trace does not have.
    check_against_tools(
        check_settings, [tool for tools in declared for tool in tools.items()], all_known=False
    )
    plain = _plain_replies(replies)
    results = (
        _result(captured, f"response {number}", name, contract, check_settings, plain)
        for number, (captured, contract) in enumerate(zip(replies, contracts, strict=True), 1)
    )
    return conclude(Report(mode="check", fail_on=fail_on, results=tuple(results)))


def _contract(
    captured: CapturedReply, file: str, schema: Tools | Schema | None, request: dict[str, Any]
) -> Contract:
    if schema is None and captured.request is not None:
        contract = contract_of(read_request(captured.request), file, captured.line)
    else:
        tools = schema.schemas if isinstance(schema, Tools) else None
        contract = contract_with(tools, read_request(captured.request or request))
    # A log often keeps a stream as the whole reply that it came to.
    asked = contract.request and structs.replace(contract.request, stream=None)
    any_tool = schema if isinstance(schema, Schema) else None
    return replace(contract, any_tool=any_tool, request=asked)


def _plain_replies(replies: Sequence[CapturedReply]) -> dict[str, list[Wording]]:
    """By their request, for comparing with the streams that answer the same one."""
    plain: dict[str, list[Wording]] = {}
    for captured in replies if any(each.reply.streamed for each in replies) else ():
        if (
            captured.request
            and not captured.reply.streamed
            and (wording := Wording.of(captured.reply))
        ):
            plain.setdefault(_question(captured.request), []).append(wording)
    return plain


def _question(request: dict[str, Any]) -> str:
    return digest(json.dumps(without_streaming(request), sort_keys=True))


def _result(
    captured: CapturedReply,
    case: str,
    file: str,
    contract: Contract,
    check_settings: CheckSettings,
    plain: dict[str, list[Wording]],
) -> Result:
    reply, problem = captured.reply, captured.reply.problem
    judgement = _NOTHING_JUDGED
    if problem is None:
        judgement = judge_reply(reply, contract, check_settings)
        if plain and captured.request and reply.streamed and (wording := Wording.of(reply)):
            others = plain.get(_question(captured.request), [])
            found = check_settings.apply_built_in(
                damaged_in_stream(wording, others, contract.request)
            )
            judgement = structs.replace(judgement, findings=judgement.findings + found)
    elif problem.kind == "ended_early":
        # No retry can mend a saved stream, and a client would have acted on what arrived.
        cut = replace(contract, tool_choice=None)
        judgement = judge_reply(reply, cut, check_settings)
    failed = dict.fromkeys((f.check for f in judgement.findings if f.is_cause), 1)
    if judgement.findings and not failed and not problem:
        remedy = "Give the tools with --schema, or a trace that holds its request."
        remedy = judgement.findings[0].advice or remedy
        problem = Problem("unjudgeable", judgement.findings[0].evidence, remedy)
    status: Status = "fail" if failed else "inconclusive" if problem else "pass"
    return Result(
        suite="check",
        case=case,
        variant="stream" if captured.streamed else "plain",
        provider=clip(reply.model or "trace"),
        kind="check",
        status=status,
        passed=int(status == "pass"),
        samples=int(status != "inconclusive"),
        change=None,
        silent_breaker=False,
        before=None,
        usage=NO_USAGE,
        file=file,
        line=captured.line,
        findings=judgement.findings,
        failed=failed,
        guesses=judgement.guesses,
        guessed={each.check: 1 for each in judgement.guesses},
        problem=None if failed else problem,
        details=CaptureDetails(
            checks=_states(judgement, check_settings) if judgement.applied and reply.choices else ()
        ),
        tool_calls=tuple(reply.calls),
        models=(clip(reply.model),) if reply.model else (),
    )


def _states(judgement: ReplyFindings, check_settings: CheckSettings) -> tuple[CheckState, ...]:
    def state(check: str) -> str:
        found = {finding.state for finding in judgement.findings if finding.check == check}
        if found:
            return "fail" if "fail" in found else "inconclusive"
        if any(each.check == check for each in judgement.guesses):
            return "guess"
        if check in check_settings.off:
            return "off"
        return "pass" if check in judgement.applied else "not applicable"

    checks = (*checks_on_replies(), *(invariant.name for invariant in check_settings.invariants))
    return tuple(CheckState(c, check_settings.severity(c), state(c)) for c in dict.fromkeys(checks))
