"""The verdict on one response: every check, on each call and each choice of it."""

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.checks.check import is_promise
from invary_ci.checks.finding import Finding, facts_and_guesses
from invary_ci.checks.invariants import CheckSettings
from invary_ci.checks.replies import (
    calls,
    clean_text,
    client_protocol,
    expected_calls,
    limits,
    structured_output,
)
from invary_ci.checks.replies.contract import CheckedReply, Contract, call_check, reply_check
from invary_ci.wire.reply import Choice, Reply

_WITHHELD = " (the provider withheld this call: tool_use_failed)"

# A check can only echo one that was made before it.
reply_check.order_by(calls, clean_text, client_protocol, limits, structured_output, expected_calls)


class ReplyFindings(Struct):
    findings: tuple[Finding, ...] = ()
    applied: set[str] = set()  # the checks that had something to look at
    valid_calls: int = 0
    guesses: tuple[Finding, ...] = ()


def checks_on_replies() -> list[str]:
    return [rule.check for rule in call_check.rules] + [rule.check for rule in reply_check.rules]


def judge_reply(reply: Reply, contract: Contract, settings: CheckSettings) -> ReplyFindings:
    judgement, by_choice = ReplyFindings(), []
    # A stream that broke off before its first choice may still be one that no client can read.
    for choice in reply.choices or (Choice(),):
        checked = CheckedReply(reply, choice, contract, settings)
        _judge_calls(checked, judgement)
        reply_check.run(checked, checked.findings, settings.taken, judgement.applied)
        by_choice.append(checked.findings)
    if findings := by_choice[0] if len(by_choice) == 1 else _of_choices(by_choice):
        judgement.findings, judgement.guesses = facts_and_guesses(settings.apply(findings))
    return judgement


def _of_choices(by_choice: list[list[Finding]]) -> list[Finding]:
    """What all the choices share is a fault of the response, and is told once."""
    shared = [each for each in by_choice[0] if all(each in own for own in by_choice)]
    return shared + [
        replace(finding, evidence=f"choice {number}: {finding.evidence}")
        for number, own in enumerate(by_choice)
        for finding in own
        if finding not in shared
    ]


def broken_promises(
    reply: Reply, contract: Contract, settings: CheckSettings
) -> tuple[Finding, ...]:
    """Of the first choice, and with no check on its calls."""
    checked = CheckedReply(reply, reply.choices[0], contract, settings)
    on_calls = {rule.check for rule in reply_check.rules if not is_promise(rule.check)}
    reply_check.run(checked, checked.findings, settings.taken | on_calls, set())
    return settings.apply(checked.findings)


def _judge_calls(reply: CheckedReply, judgement: ReplyFindings) -> None:
    choice, settings = reply.choice, reply.settings
    is_readable = not choice.envelope_defects or "call_envelope" in settings.off
    for call in reply.calls:
        call_check.run(call, call.findings, settings.taken, judgement.applied)
        for invariant in settings.invariants:
            if calls.may_hold_for(invariant, call):
                judgement.applied.add(invariant.name)
                flaws = calls.breaches_of(invariant, call)
                call.findings += [flaw.finding(invariant.name) for flaw in flaws]
        if choice.rejection:
            reply.findings += [replace(f, evidence=f.evidence + _WITHHELD) for f in call.findings]
        else:
            reply.findings += call.findings
            judgement.valid_calls += is_readable and not (
                call.findings and settings.apply(call.findings)
            )
