"""Holding a finished sample to what its case states: `expect` for the calls, and `assert`."""

from msgspec.structs import replace

from invary_ci.base.problem import Problem
from invary_ci.checks.finding import Finding
from invary_ci.checks.replies.expected_calls import ExpectedCalls, undeclared_tool, unmet_sequence
from invary_ci.run.apps.execution import Execution
from invary_ci.run.job import Job
from invary_ci.run.kind import Judged
from invary_ci.suite.request_contract import contract_of
from invary_ci.wire.reply import Choice

# Each of these tells already why an expected call is not there.
_LOSE_A_CALL = ("app_finished", "valid_json", "no_leaked_call")


def all_calls(execution: Execution) -> Choice:
    """The sample as one reply: all the model's calls, and what the application returned."""
    calls = tuple(call for reply in execution.replies for call in reply.choices[0].calls)
    return Choice(text=execution.ending.output, calls=calls)


def misses(execution: Execution, expected: ExpectedCalls, check: str) -> list[Finding] | Problem:
    requests = (call.request for call in execution.recording.chats if call.request)
    declared = {name for request in requests for name in contract_of(request).tools or ()}
    if slip := undeclared_tool(expected, declared):
        cause = f"`expect` forbids `{slip[0]}`, which is none of the application's tools"
        return Problem("unjudgeable", cause, f"Did you mean `{slip[1]}`?")
    replies = [reply.choices[0] for reply in execution.replies]
    # A call too many is no echo of another failure, and must not hide behind a known one.
    surplus = ExpectedCalls(counts=tuple(each for each in expected.counts if not each[1]))
    forbidden = set(unmet_sequence(surplus, replies))
    echo_of = next((f.check for f in execution.findings if f.check in _LOSE_A_CALL), None)
    return [
        replace(miss.finding(check), caused_by=None if miss in forbidden else echo_of)
        for miss in unmet_sequence(expected, replies)
    ]


async def asserted(judged: Judged, job: Job, variant: str, execution: Execution) -> Judged:
    if not job.case.assertions or execution.has_failed:
        return judged
    from invary_ci.run.assertions.judge import sample_of, with_assertions

    sample = sample_of(job, variant, execution.replies, execution.ending.output)
    whole, stable = await with_assertions(judged, job, sample), execution.recording.stable
    added = whole.findings[len(judged.findings) :]
    shown = (each.reworded(stable) for each in added)
    return replace(whole, findings=(*judged.findings, *shown))
