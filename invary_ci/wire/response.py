"""The one parser for a response's bytes, whether they came live, from a cassette or in a trace."""

from codecs import BOM_UTF8
from typing import Any

from msgspec.structs import replace

from invary_ci.base.text import clip
from invary_ci.wire import chat_reply, sse
from invary_ci.wire.formats import DEFAULT_FORMAT, FORMATS
from invary_ci.wire.problems import error_in, problem
from invary_ci.wire.reply import ClientFault, Reply
from invary_ci.wire.stream_faults import of_bytes, of_framing
from invary_ci.wire.values import loads, mapping
from invary_ci.wire.wire_format import WireFormat


def read_response(status: int, body: bytes, preset: str | None = None) -> Reply:
    """Goes by the bytes and not by Content-Type, which providers get wrong."""
    try:
        text = body.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        around = error.object[max(0, error.start - 20) : error.end + 20]
        reply = _read_text(status, body.decode("utf-8-sig", "replace"), preset)
        return replace(reply, invalid_bytes=repr(around)[1:])
    return _read_text(status, text, preset, has_bom=body.startswith(BOM_UTF8))


def _read_text(status: int, text: str, preset: str | None, has_bom: bool = False) -> Reply:
    if sse.is_stream(text):
        if status < 300:
            payloads = list(sse.payloads(text))
            reply = _read_stream(payloads, preset)
            faults = (
                *of_framing(text, reply.wire),
                *of_bytes(text, payloads, reply.wire, has_bom),
                *reply.client_faults,
            )
            if reply.streamed and not faults:
                return reply
            return replace(reply, streamed=True, client_faults=_one_of_each(faults))
        text = next(sse.payloads(text), "")
    value = loads(text)
    if status >= 300:
        return chat_reply.read_error(status, error_in(value) or {"message": text.strip()}, preset)
    if value is None and not text.strip():
        cause = "the provider sent a blank body, as some do when they are overloaded"
        return Reply(problem=problem("ended_early", cause))
    if value is None and text.lstrip()[:1] == "{":
        return Reply(problem=problem("ended_early", "the reply ended before its JSON did"))
    if (own := _format_of(mapping(value))) and own.arguments_are_objects:
        value = loads(text, repeated_keys=True)
    unreadable = problem("unreadable", f"the reply is no chat completion: {clip(text.strip())}")
    return read_body(value, preset) or Reply(problem=unreadable)


def read_body(value: Any, preset: str | None = None) -> Reply | None:
    """A parsed response body, or None if it has no shape that a provider answers in."""
    if error := error_in(value):
        return chat_reply.read_error(200, error, preset)
    body = mapping(value)
    own = _format_of(body)
    return own.read_body(body) if own else chat_reply.read_wrapped(body)


def _format_of(body: dict[str, Any]) -> WireFormat | None:
    return next((each for each in FORMATS.values() if each.is_body(body)), None)


def _read_stream(payloads: list[str], preset: str | None) -> Reply:
    """The first event that belongs to a format decides."""
    events = (mapping(loads(payload)) for payload in payloads)
    claiming = (each for event in events for each in FORMATS.values() if each.is_event(event))
    return next(claiming, DEFAULT_FORMAT).read_stream(payloads, preset)


def _one_of_each(faults: tuple[ClientFault, ...]) -> tuple[ClientFault, ...]:
    """A server that makes a fault makes it in every chunk."""
    return tuple({fault.cause: fault for fault in reversed(faults)}.values())[::-1]
