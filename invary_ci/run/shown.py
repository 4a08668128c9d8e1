"""What a report shows of a result's samples: their requests and replies."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.calls.cassette import Interaction
from invary_ci.results.contrast import reply_text
from invary_ci.results.result import Result, ShownExchange, ShownSample, ShownTurn, shown_body
from invary_ci.run.job import Job
from invary_ci.run.samples import Samples
from invary_ci.trace import Judgement, Trace

_HEAD, _TAIL = 3000, 1000  # characters of a long reply


class ShownCall(Struct, frozen=True):
    request: bytes
    said: str
    body: bytes = b""
    tools: tuple[str, ...] = ()  # that the reply calls


def shown_call(call: Interaction, job: Job) -> ShownCall:
    """As it was recorded, and so with the same ids and times in every replay."""
    reply = job.recorder.replay(call).reply
    return ShownCall(call.request, _abridged(reply_text(reply), job), call.body, reply.tools)


def calls_in(trace: Trace, job: Job) -> list[ShownCall]:
    """Its calls of the model, with a request of Invary's that got no answer."""
    return [
        shown_call(each.interaction, job)
        if each.interaction
        else ShownCall(each.unanswered, _abridged(reply_text(each.reply), job))
        for each in trace.exchanges
        if each.is_chat or each.unanswered
    ]


def telling_trace(shown: Sequence[Judgement], result: Result) -> Trace | None:
    """The one that the details are of, or else the first failure."""
    told = result.details.shown_sample
    first = min(
        shown, key=lambda j: (_place(j.trace) != told, not _failed(j, result)), default=None
    )
    return first.trace if first else None


def with_exchanges(
    result: Result, trace: Trace | None, shown: Sequence[Judgement], samples: Samples
) -> Result:
    job, is_application = samples.job, samples.task.suite.target.is_application

    def returned(trace: Trace) -> str | None:
        is_there = is_application and trace.outputs
        return _abridged(trace.stable(trace.outputs[0]), job) if is_there else None

    if (
        trace
        and (job.options.keep_traffic or job.options.shard)
        and (calls := calls_in(trace, job))
    ):
        *earlier, last = calls
        traffic = ShownExchange.of(
            last.request, last.body, last.said, tuple(c.said for c in earlier)
        )
        if is_application:
            requests = tuple(shown_body(call.request) for call in earlier)
            traffic = replace(traffic, earlier_requests=requests, returned=returned(trace))
        result = replace(result, traffic=traffic)
    if not job.options.keep_samples:
        return result
    whole = (
        ShownSample(*_place(each.trace), _failed(each, result), turns, returned(each.trace))
        for each in shown
        if (turns := tuple(map(_turn, calls_in(each.trace, job))))
        or returned(each.trace) is not None
    )
    return replace(result, shown_samples=tuple(whole))


def _place(trace: Trace) -> tuple[str, int]:
    return trace.slot.variant, trace.slot.sample


def _failed(judgement: Judgement, result: Result) -> tuple[str, ...]:
    if judgement.made_call is False and "still_calls" in result.failed:
        return ("still_calls",)
    return tuple(dict.fromkeys(judgement.failed))


def _turn(call: ShownCall) -> ShownTurn:
    request, body = (each.decode(errors="replace") for each in (call.request, call.body))
    return ShownTurn(request, body, call.said)


def _abridged(said: str, job: Job) -> str:
    """The end stays, since a reply that was cut off has its fault there."""
    is_whole = job.options.keep_samples or len(said) <= _HEAD + _TAIL
    return said if is_whole else f"{said[:_HEAD]} … {said[-_TAIL:]}"
