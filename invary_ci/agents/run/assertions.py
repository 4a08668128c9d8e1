"""`assert` on an agent's episode, whose text is the agent's answer."""

import json
from collections.abc import Sequence

from invary_ci.agents.checks.episode import Episode
from invary_ci.checks.assertions.sample import SampleCall
from invary_ci.run.assertions.judge import sample_of, with_assertions
from invary_ci.run.job import Job
from invary_ci.run.kind import Judged
from invary_ci.wire.reply import Reply

# Of several workers with one task, the others may only say that it was done already.
_MET_BY_ONE_WORKER = ("contains", "equals", "one_of", "regex", "json", "json_schema")


async def judge_answers(
    job: Job, variant: str, episode: Episode, replies: Sequence[Reply]
) -> Judged:
    calls = [
        SampleCall(call.tool, json.dumps(call.arguments, ensure_ascii=False))
        for call in episode.calls
    ]
    answers = dict.fromkeys(run.answer for run in episode.reporting if run.answer) or [""]
    each = [
        await with_assertions(Judged(), job, sample_of(job, variant, replies, answer, calls))
        for answer in answers
    ]
    failed_by_all = set.intersection(*({f.check for f in judged.findings} for judged in each))
    met = {a.name for a in job.case.assertions if a.key in _MET_BY_ONE_WORKER} - failed_by_all
    findings = dict.fromkeys(f for judged in each for f in judged.findings if f.check not in met)
    return Judged(tuple(findings), problem=next((j.problem for j in each if j.problem), None))
