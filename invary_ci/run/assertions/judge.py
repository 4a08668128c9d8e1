"""From what a kind of suite observed to a `Sample`, and from that to findings."""

import asyncio
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from invary_ci.checks.assertions.assertion import Checker, judge_assertions
from invary_ci.checks.assertions.sample import Sample, SampleCall
from invary_ci.checks.check import check_named
from invary_ci.run.assertions.checkers import Checkers
from invary_ci.run.job import Job
from invary_ci.run.kind import Judged
from invary_ci.wire.reply import Reply


async def with_assertions(judged: Judged, job: Job, sample: Sample) -> Judged:
    """Adds what the case's `assert` finds.

    An entry that cannot be evaluated leaves the sample unjudged even if others fail, or their known
    failure would hide it. Only a witnessed harm stands regardless.
    """
    if judged.problem:
        return judged
    checkers, root = job.resources.shared(Checkers), job.plan.project.root
    own = dict.fromkeys(a.test for a in job.case.assertions if isinstance(a.test, Checker))
    asked = {each: asyncio.ensure_future(checkers.call(root, each, sample)) for each in own}
    await asyncio.gather(*asked.values(), return_exceptions=True)
    findings, problem = judge_assertions(
        job.case.assertions, sample, lambda checker, _: asked[checker].result()
    )
    if any(check_named(finding.check).is_harm for finding in judged.findings):
        problem = None
    return replace(judged, findings=(*judged.findings, *findings), problem=problem)


def sample_of(
    job: Job,
    variant: str,
    replies: Sequence[Reply],
    text: str,
    calls: Iterable[SampleCall] | None = None,
) -> Sample:
    """`replies` are all that the model gave for this sample. `calls` default to theirs."""
    answered = [reply for reply in replies if not reply.problem]
    # A reply that has no usage reads as 0 tokens, which no request and no output can have.
    has_input = all(reply.input_tokens for reply in answered)
    has_output = all(r.output_tokens or (r.input_tokens and _is_empty(r)) for r in answered)
    input_tokens = sum(reply.input_tokens for reply in answered)
    output_tokens = sum(reply.output_tokens for reply in answered)
    cost = None
    if (prices := job.provider.prices) and has_input and has_output:
        cost = round((input_tokens * prices[0] + output_tokens * prices[1]) / 1e6, 10)
    if calls is None:
        calls = (SampleCall(c.name or "", c.arguments or "") for r in answered for c in r.calls)
    return Sample(
        text=text,
        calls=tuple(calls),
        input_tokens=input_tokens if has_input else None,
        output_tokens=output_tokens if has_output else None,
        cost=cost,
        broke_off=any(reply.broke_off(choice) for reply in answered for choice in reply.choices),
        cut_off=any(choice.cut_off for reply in answered for choice in reply.choices),
        case=job.case.name,
        variant=variant,
        provider=job.provider.name,
    )


async def with_reply_assertions(
    judged: Judged, job: Job, variant: str, replies: Sequence[Reply]
) -> Judged:
    """Where the text is the last reply's. Each of its choices is held to the assertions."""
    for choice in replies[-1].choices:
        judged = await with_assertions(judged, job, sample_of(job, variant, replies, choice.text))
    return judged


def _is_empty(reply: Reply) -> bool:
    return not any(choice.text or choice.reasoning or choice.calls for choice in reply.choices)
