"""`client_protocol`: what makes an official SDK, or a usual tool loop, crash or lose a call."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from invary_ci.checks.finding import Finding, Flaw
from invary_ci.checks.replies.contract import CheckedReply, reply_check
from invary_ci.common.text import clip, excerpt, first_difference, quoted
from invary_ci.common.walks import strings_in
from invary_ci.wire.formats import FORMATS
from invary_ci.wire.reply import Reply, ToolCall
from invary_ci.wire.request import Request
from invary_ci.wire.values import loads

_OR_PLAIN = "Tell the provider or fix the gateway, and until then do not stream."
_ADVICE_BY_CODE = {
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
    "lines": f"The ollama SDK parses each line as JSON, and raises an error here. {_OR_PLAIN}",
    "late": f"Many clients stop at the first finish reason, and lose what follows. {_OR_PLAIN}",
    "identity": f"The openai SDK raises an error when an id changes within a stream. {_OR_PLAIN}",
    "finish": "A loop that branches on the finish reason never runs this call. Go by whether the "
    "reply holds calls, or tell the provider.",
    "id": "A client that keeps results by id takes this call for one that it has run. Give calls "
    "ids of your own, or tell the provider.",
    "stream": "The server ignores `stream`, and an SDK reads nothing from this body. Ask for the "
    "form that it sends, or fix the gateway.",
}


def unreadable_by_clients(reply: Reply, request: Request | None) -> Iterator[Flaw]:
    for fault in reply.client_faults:
        # A log may have lost blank lines, or gained a byte order mark.
        if fault.cause == "bytes" and (request is None or request.stream is None):
            continue
        yield Flaw(fault.evidence, fault.cause)
    is_one_event = not reply.streamed and FORMATS[reply.wire].is_last
    if request and request.stream not in (None, reply.streamed) and not is_one_event:
        wanted, came = ("a stream", "one JSON body") if request.stream else ("JSON", "a stream")
        evidence = f"the request asks for {wanted}, and {came} came"
        yield Flaw(evidence, "stream")


@reply_check(
    "The official SDKs cannot read this reply. Tell the provider, or fix the gateway.",
    advice_by_code=_ADVICE_BY_CODE,
)
def client_protocol(checked: CheckedReply) -> Iterator[Flaw]:
    """An official SDK, and a loop that goes by the finish reason, can read the whole reply.

    It fails if a call ends with another finish reason than a call's (a forced call may end with
    `stop`), if a call has the id of one in the request, and if one JSON body answers `stream: true`
    or the reverse. In a stream it finds events that are no JSON object, lack a field or an index,
    come out of order or after the finish reason, repeat text, split a surrogate pair, or do not add
    up to the final response. Each format's reader lists its own as `client_faults`.

    tests/checks/test_official_sdks.py holds it to fail just where the openai and anthropic SDKs
    lose a call or a delta. It is more lenient than they are in two ways. Google's calls need no
    `index` and Mistral's `content` may be a list, since those dialects need their own client
    anyway. And a stream may lack `object` or `content_index`, which logs often leave out.

    Where one request has plain and streamed replies, `damaged_in_stream` compares them. A model may
    word two replies differently even at temperature 0, so a mere difference never fails.
    """
    reply, choice, request = checked.response, checked.choice, checked.request
    yield from unreadable_by_clients(reply, request)
    if not choice.calls:
        return
    is_forced = checked.contract.tool_choice and checked.contract.tool_choice.required
    for call in choice.calls:
        if request and call.id in request.earlier_ids:
            yield Flaw(reused_id(call), "id")
    wire = FORMATS[reply.wire]
    reason, due = choice.finish_reason, wire.call_reasons
    if not due or reason is None or reason in due or choice.cut_off or reply.problem:
        return
    # OpenAI itself ends a forced call with `stop`, and an unknown request may have forced it.
    if reason == wire.forced_call_reason and (is_forced or request is None):
        return
    name, came = clip(choice.calls[0].name or "a tool", 60), quoted(reason) if reason else "absent"
    evidence = f'the reply calls {name}, but its {wire.finish_key} is {came}, not "{due[0]}"'
    yield Flaw(evidence, "finish")


def reused_id(call: ToolCall) -> str:
    return f"{clip(call.name or 'a call', 60)}: the id {quoted(call.id)} was an earlier turn's"


_MOST_COMPARED = 50
_DELTA_ADVICE = (
    "The server loses or repeats deltas when it streams, often in its tool or reasoning parser. "
    "Tell the provider or fix the gateway, and until then do not stream."
)


class Wording(Struct, frozen=True):
    """What is compared of a reply."""

    text: str
    arguments: str  # the strings in its calls
    tokens: int

    @classmethod
    def of(cls, reply: Reply) -> "Wording | None":
        if reply.problem or len(reply.choices) != 1 or reply.choices[0].cut_off:
            return None
        values = [loads(call.arguments or "") for call in reply.calls]
        arguments = " | ".join(text for value in values for text in strings_in(value))
        return cls(reply.choices[0].text.strip(), arguments, reply.output_tokens)


def damaged_in_stream(
    streamed: Wording, plain: Sequence[Wording], request: Request | None
) -> list[Finding]:
    distinct = list(dict.fromkeys(plain[:_MOST_COMPARED]))
    is_greedy = request is not None and request.temperature == 0
    for part in ("text", "arguments"):
        came, due = getattr(streamed, part), {getattr(each, part): each for each in distinct}
        if not came or came in due:
            continue
        for text, whole in due.items():
            is_steady = is_greedy and len(due) == 1
            # The same count of tokens for another text shows that the model wrote the same.
            same_count = is_steady and 0 < whole.tokens == streamed.tokens
            if how := _damage(text, came, same_count):
                at = first_difference(text, came)
                left, right = (quoted(excerpt(each, at, 30)) for each in (text, came))
                evidence = f"the stream {how} of the {part}: plain gives {left}, streamed {right}"
                flaw = Flaw(evidence, "stream_differs", advice=_DELTA_ADVICE)
                return [flaw.finding("client_protocol")]
    return []


def _damage(plain: str, streamed: str, same_count: bool) -> str | None:
    if "".join(plain.split()) == "".join(streamed.split()):
        if loads(plain) is not None and loads(plain) == loads(streamed):
            return None
        is_lost = len(streamed) < len(plain) and (same_count or _fuses_words(plain, streamed))
        return "loses white space" if is_lost else None
    shorter, longer = sorted((plain, streamed), key=len)
    rest = iter(longer)
    if not same_count or not shorter or not all(character in rest for character in shorter):
        return None
    if sum(map(str.isalnum, longer)) == sum(map(str.isalnum, shorter)):
        return None
    return "loses a part" if shorter is streamed else "repeats or adds a part"


def _fuses_words(plain: str, streamed: str) -> bool:
    """At a line's end or in three places: "pick up" and "pickup" are both a model's own."""
    kept, lost = _gaps(streamed), _gaps(plain)
    fused = [gap for at, gap in lost.items() if at not in kept]
    return len(fused) >= 3 or any("\n" in gap for gap in fused)


def _gaps(text: str) -> dict[int, str]:
    """The white space between Latin words, by the number of other characters before it."""
    gaps, spaces = {}, 0
    for gap in re.finditer(r"\s+", text):
        sides = text[max(0, gap.start() - 1) : gap.start()] + text[gap.end() : gap.end() + 1]
        if re.fullmatch("[A-Za-z0-9]{2}", sides):
            gaps[gap.start() - spaces] = gap[0]
        spaces += len(gap[0])
    return gaps
