"""`client_protocol`: what makes an official SDK, or a usual tool loop, crash or lose a call."""

from collections.abc import Iterator

from invary_ci.base.text import clip, quoted
from invary_ci.checks.finding import Flaw
from invary_ci.checks.replies.contract import (
    CheckedReply,
    CheckedResponse,
    reply_check,
    response_check,
)
from invary_ci.wire.formats import FORMATS

_OR_PLAIN = "Tell the provider or fix the gateway, and until then do not stream."
_ADVICE = {
    "frame": "The official SDKs cannot read this event. A keep-alive must be an SSE comment, and "
    f"each event one whole JSON object. {_OR_PLAIN}",
    "index": f"The official SDKs find a delta's place by its index, from 0. {_OR_PLAIN}",
    "name": f"The openai SDK joins the names of all deltas, and so finds no such tool. {_OR_PLAIN}",
    "field": f"The official SDK's stream reader raises an error without this field. {_OR_PLAIN}",
    "order": f"The official SDK's stream reader raises an error on this order. {_OR_PLAIN}",
    "text": f"Code that shows the deltas gets another text than the last event's. {_OR_PLAIN}",
    "repeat": f"Clients join the deltas, so each must hold only what is new. {_OR_PLAIN}",
    "pair": "Python's SDKs do not join the halves, and the text then cannot be printed or stored "
    f"as UTF-8. {_OR_PLAIN}",
    "bytes": f"The official SDKs lose an event or raise an error on these bytes. {_OR_PLAIN}",
    "block": f"The anthropic SDK drops a delta that is not of its block's type. {_OR_PLAIN}",
    "output": "The openai SDK takes the final response from this event, and so finds no text and "
    "no call. Collect the `response.output_item.done` events in your code, or tell the provider.",
    "identity": f"The openai SDK raises an error when an id changes within a stream. {_OR_PLAIN}",
}
_FINISH_ADVICE = (
    "A loop that branches on the finish reason never runs this call. Go by whether the reply "
    "holds calls, or tell the provider."
)
_ID_ADVICE = (
    "A client that keeps results by id takes this call for one that it has run. Give calls ids "
    "of your own, or tell the provider."
)
_STREAM_ADVICE = (
    "The server ignores `stream`, and an SDK reads nothing from this body. Ask for the form that "
    "it sends, or fix the gateway."
)


@response_check.also("client_protocol")
def unreadable_by_clients(whole: CheckedResponse) -> Iterator[Flaw]:
    reply, request = whole.response, whole.request
    for fault in reply.client_faults:
        # A log may have lost blank lines, or gained a byte order mark.
        if fault.cause == "bytes" and (request is None or request.stream is None):
            continue
        yield Flaw(fault.evidence, fault.cause, advice=_ADVICE[fault.cause])
    if request and request.stream not in (None, reply.streamed):
        wanted, came = ("a stream", "one JSON body") if request.stream else ("JSON", "a stream")
        evidence = f"the request asks for {wanted}, and {came} came"
        yield Flaw(evidence, "stream", advice=_STREAM_ADVICE)


@reply_check("The official SDKs cannot read this reply. Tell the provider, or fix the gateway.")
def client_protocol(checked: CheckedReply) -> Iterator[Flaw]:
    reply, choice, request = checked.response, checked.choice, checked.request
    if not choice.calls:
        return
    is_forced = checked.contract.tool_choice and checked.contract.tool_choice.required
    for call in choice.calls if request else ():
        if request and call.id in request.earlier_ids:
            name = clip(call.name or "a call", 60)
            evidence = f"{name}: the id {quoted(call.id)} was an earlier turn's"
            yield Flaw(evidence, "id", advice=_ID_ADVICE)
    wire = FORMATS[reply.wire]
    reason, due = choice.finish_reason, wire.call_reasons
    if not due or reason is None or reason in due or choice.cut_off or reply.problem:
        return
    # OpenAI itself ends a forced call with `stop`, and an unknown request may have forced it.
    if reason == wire.forced_call_reason and (is_forced or request is None):
        return
    name, came = clip(choice.calls[0].name or "a tool", 60), quoted(reason) if reason else "absent"
    evidence = f'the reply calls {name}, but its {wire.finish_key} is {came}, not "{due[0]}"'
    yield Flaw(evidence, "finish", advice=_FINISH_ADVICE)
