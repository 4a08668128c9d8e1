"""Running a contract case."""

from invary_ci.checks.replies.answers import tool_names
from invary_ci.checks.replies.loop import is_rejection
from invary_ci.results.result import Result
from invary_ci.run.job import Job
from invary_ci.run.models.conversation import Conversation
from invary_ci.run.sampling import Sample, Series
from invary_ci.suite.contract import ContractCase
from invary_ci.wire.reply import Reply


def first_requests(job: Job) -> dict[str, bytes | None]:
    return {name: talk.first_request for name, talk in _conversations(job).items()}


async def run_case(job: Job) -> list[Result]:
    conversations = _conversations(job)
    job.recorder.is_evidence = lambda slot, problem: slot.turn > 0 and is_rejection(problem)

    async def take(series: Series, number: int) -> Sample:
        async def ask(request: bytes, turn: int) -> Reply:
            return (await series.ask(request, number, turn)).reply

        judged = await conversations[series.variant].hold(ask)
        series.meter.usage.valid_calls += judged.valid_calls
        if judged.problem:
            return Sample(problem=judged.problem)
        return Sample.judged(judged.findings, tool_names(judged.replies[0].choices[0]))

    async def run_variant(name: str) -> Result:
        series = Series(job, name, conversations[name].first_request, take)
        await series.screen()
        await series.settle()
        return series.result()

    return await job.together(map(run_variant, conversations))


def _conversations(job: Job) -> dict[str, Conversation]:
    case = job.case
    assert isinstance(case, ContractCase)
    return {
        n: Conversation(case, job.provider, job.check_settings, n == "stream")
        for n in case.variants
    }
