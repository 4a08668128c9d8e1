"""From a trace to its judgement: the checks on any trace, and the case's own assertions."""

import asyncio
from collections.abc import Callable

from msgspec.structs import replace

from invary_ci.checks.assertions.assertion import Checker, judge_assertions
from invary_ci.checks.assertions.sample import Sample
from invary_ci.checks.check import CHECKS, Checklist
from invary_ci.checks.finding import Finding
from invary_ci.checks.invariants import CheckSettings
from invary_ci.checks.replies.expected_calls import ExpectedCalls, undeclared_tool, unmet_sequence
from invary_ci.common.errors import Problem
from invary_ci.common.text import quoted
from invary_ci.gate.baseline import Entry
from invary_ci.run.checkers import Checkers
from invary_ci.run.job import Job
from invary_ci.run.suite import Case
from invary_ci.run.usage import spent_on
from invary_ci.trace import Judgement, Trace
from invary_ci.wire.reply import Reply

# Each of these tells already why an expected call is not there.
_LOSE_A_CALL = ("app_finished", "valid_json", "no_leaked_call")

code_check = Checklist[Trace]("app")
trace_check = Checklist[Trace]("trace")


def judge_trace(trace: Trace, settings: CheckSettings) -> Judgement:
    """The failure of the code comes first, then each reply, and then the sample as a whole."""
    if trace.problem:
        return Judgement(trace, problem=trace.problem)
    failure = code_check.findings(trace)
    if failure and failure[0].check in settings.off:
        remedy = f"Mend the code, or switch `{failure[0].check}` on."
        return Judgement(trace, problem=Problem("unjudgeable", failure[0].evidence, remedy))
    judgement = trace.given.check_replies(trace, settings)
    if not judgement.problem:
        whole = trace_check.findings(trace)
        if failure or whole:
            first, last = settings.apply(failure), settings.apply_built_in(whole)
            judgement.findings = (*first, *judgement.findings, *last)
    return judgement


def add_missed_calls(judgement: Judgement, check: str, settings: CheckSettings) -> None:
    """Holds all the sample's replies to the calls that its case expects, in order and number."""
    trace = judgement.trace
    if (expected := trace.given.expected_calls) is None:
        return
    declared = {name for chat in trace.chats if chat.request for name in chat.request.tool_names}
    if slip := undeclared_tool(expected, declared):
        cause = f"`expect` forbids `{slip[0]}`, which is none of the application's tools"
        judgement.findings = ()
        judgement.problem = Problem("unjudgeable", cause, f"Did you mean `{slip[1]}`?")
        return
    replies = [reply.choices[0] for reply in trace.replies]
    # A call too many is no echo of another failure, and must not hide behind a known one.
    surplus = ExpectedCalls(counts=tuple(each for each in expected.counts if not each[1]))
    forbidden = set(unmet_sequence(surplus, replies))
    echo_of = next((f.check for f in judgement.findings if f.check in _LOSE_A_CALL), None)
    judgement.add(
        settings.apply(
            replace(miss.finding(check), caused_by=None if miss in forbidden else echo_of)
            for miss in unmet_sequence(expected, replies)
        )
    )


async def add_assertions(judgement: Judgement, variant: str, job: Job, case: Case) -> None:
    """Holds each of the sample's outputs to the case's `assert`.

    An entry that cannot be evaluated leaves the sample unjudged even if others fail, or their known
    failure would hide it. Only a witnessed harm stands regardless.
    """
    trace, checkers = judgement.trace, job.resources.shared(Checkers)
    own = dict.fromkeys(a.test for a in case.assertions if isinstance(a.test, Checker))

    async def judged(sample: Sample) -> tuple[list[Finding], Problem | None]:
        root = job.project.root
        asked = {each: asyncio.ensure_future(checkers.call(root, each, sample)) for each in own}
        await asyncio.gather(*asked.values(), return_exceptions=True)
        return judge_assertions(case.assertions, sample, lambda checker, _: asked[checker].result())

    async def asserted(text: str) -> tuple[list[Finding], Problem | None]:
        sample = _sample_of(trace, text, case.name, variant, job)
        findings, problem = await judged(sample)
        if findings and (redacted := trace.redact(sample)) != sample:
            # Evidence may quote a secret in part or in another case, where no redactor knows it.
            told = {each.check: each for each in (await judged(redacted))[0]}
            evidence = f"a secret makes it fail, in the calls or in {quoted(redacted.text, 160)}"
            findings = [told.get(each.check, Finding(each.check, evidence)) for each in findings]
        return findings, trace.redact(problem)

    each = [await asserted(text) for text in trace.outputs]
    findings = [finding for found, _ in each for finding in found]
    if trace.met_by_one_output and each:
        failed_by_all = set.intersection(*({f.check for f in found} for found, _ in each))
        met = {a.name for a in case.assertions if a.key in trace.met_by_one_output} - failed_by_all
        findings = list(dict.fromkeys(f for f in findings if f.check not in met))
    if not judgement.did_harm:
        judgement.problem = next((problem for _, problem in each if problem), None)
    judgement.add(finding.reworded(trace.stable) for finding in findings)


def held_to_recording(judgement: Judgement, entry: Entry | None) -> Judgement:
    """A new failure says more than a departure does, but a known one must not hide it."""
    trace = judgement.trace
    if not trace.departure or judgement.problem:
        return judgement
    is_news = any(not entry or each.check not in entry.failed for each in judgement.findings)
    return judgement if is_news else Judgement(trace, problem=trace.departure)


def _sample_of(trace: Trace, text: str, case: str, variant: str, job: Job) -> Sample:
    replies, spent = trace.replies, spent_on(trace.chats, job.provider, job.project)
    # A reply that has no usage reads as 0 tokens, which no request and no output can have.
    has_input = all(reply.input_tokens for reply in replies)
    has_output = all(r.billed_output_tokens or (r.input_tokens and _is_empty(r)) for r in replies)
    cost = spent.whole_cost if replies else 0.0
    return Sample(
        text=text,
        calls=tuple(trace.tool_calls),
        input_tokens=spent.input_tokens if has_input else None,
        output_tokens=spent.output_tokens if has_output else None,
        cost=cost if has_input and has_output else None,
        broke_off=any(reply.broke_off(choice) for reply in replies for choice in reply.choices),
        cut_off=any(choice.cut_off for reply in replies for choice in reply.choices),
        case=case,
        variant=variant,
        provider=job.provider.name,
    )


def _is_empty(reply: Reply) -> bool:
    return not any(choice.text or choice.reasoning or choice.calls for choice in reply.choices)


def without_advisories(
    judgement: Judgement, entry: Entry | None, is_accepted: bool, is_users: Callable[[str], bool]
) -> Judgement:
    """A check that the baseline does not list only advises, on the accepted replies and on those
    that are stored with it as advisory.
    """
    calls = (each.interaction for each in judgement.trace.exchanges)
    stored = [set(call.advisory) for call in calls if call] or [set()]
    if not (advisory := set(CHECKS) if is_accepted else set.intersection(*stored)):
        return judgement

    def gates(check: str) -> bool:
        return check in (entry.checks if entry else ()) or check not in advisory or is_users(check)

    findings = tuple(f for f in judgement.findings if gates(f.caused_by or f.check))
    subjects = frozenset(pair for pair in judgement.subjects if gates(pair[0]))
    problem = judgement.problem if findings else None
    return replace(judgement, findings=findings, subjects=subjects, problem=problem)
