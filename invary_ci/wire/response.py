"""The one parser for a response's bytes, whether they came live, from a cassette or in a log."""

import re
from codecs import BOM_UTF8
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from invary_ci.common.text import clip
from invary_ci.wire import aws_events, sse
from invary_ci.wire.chat.replies import read_wrapped
from invary_ci.wire.events import DONE_EVENT
from invary_ci.wire.formats import DEFAULT_FORMAT, FORMATS, format_of_chunk, json_events
from invary_ci.wire.problems import error_in, problem
from invary_ci.wire.reply import ClientFault, Reply
from invary_ci.wire.reply_parts import read_error
from invary_ci.wire.values import Json, dig, loads, mapping, string
from invary_ci.wire.wire_format import WireFormat

_DONE = re.compile(rb"[\r\n]data: ?\[DONE\]\s*\Z")
_FIRST_EVENT = re.compile(rb"(?:^|\n)data:([^\n]*)\n|^(\{[^\n]+)\n")
_CREATED = re.compile(rb'"created(?:_at)?": ?(1\d{9})\b')
_BARE_ERROR = re.compile(r'\n\{\s*"error"')
_SERIAL = re.compile(
    rb'("(?:id|call_id|item_id|toolUseId|responseId|created|created_at|completed_at|createTime'
    rb'|obfuscation|latencyMs|\w{4,11}_duration)": ?)("[^"]+"|\d+)'
)


def without_serials(body: bytes, serials: dict[bytes, int]) -> bytes:
    """With a number for each id and time that a provider gives anew. They go into `serials`."""
    parts = _SERIAL.split(body)
    parts[2::3] = [b"\0%d" % serials.setdefault(each, len(serials)) for each in parts[2::3]]
    return b"".join(parts)


def read_response(status: int, body: bytes, preset: str | None = None) -> Reply:
    """Goes by the bytes and not by Content-Type, which providers get wrong."""
    body = aws_events.as_text(body)
    try:
        text = body.removeprefix(BOM_UTF8).decode()
    except UnicodeDecodeError as error:
        around = error.object[max(0, error.start - 20) : error.end + 20]
        reply = _read_text(status, body.decode("utf-8-sig", "replace"), preset)
        return replace(reply, invalid_bytes=repr(around)[1:])
    return _read_text(status, text, preset, has_bom=body.startswith(BOM_UTF8))


def _read_text(status: int, text: str, preset: str | None, has_bom: bool = False) -> Reply:
    if sse.is_stream(text):
        if status < 300:
            return _read_stream(text, list(sse.payloads(text)), preset, has_bom)
        text = next(sse.payloads(text), "")
    elif status < 300 and (spans := json_events(text)):
        return _read_stream(text, [text[start:end] for start, end in spans], preset, has_bom)
    value = loads(text)
    if status >= 300:
        return read_error(status, error_in(value) or {"message": text.strip()}, preset)
    if value is None and not text.strip():
        cause = "the provider sent a blank body, as some do when they are overloaded"
        return Reply(problem=problem("ended_early", cause))
    if value is None and text.lstrip()[:1] == "{":
        return Reply(problem=problem("ended_early", "the reply ended before its JSON did"))
    if (own := _format_of(mapping(value))) and own.arguments_are_objects:
        value = loads(text, repeated_keys=True)
    if reply := read_body(value, preset):
        return reply
    cause = f"the reply is no chat completion: {clip(text.strip())}"
    return Reply(problem=problem("unreadable", cause))


def read_body(value: Any, preset: str | None = None) -> Reply | None:
    """A parsed response body, or None if it has no shape that a provider answers in."""
    if error := error_in(value):
        return read_error(200, error, preset)
    body = mapping(value)
    own = _format_of(body)
    return own.read_body(body) if own else read_wrapped(body)


def _format_of(body: Json) -> WireFormat | None:
    for each in FORMATS.values():
        if each.is_body(body):
            return each
    return None


def _one_of_each(faults: tuple[ClientFault, ...]) -> tuple[ClientFault, ...]:
    """A server that makes a fault makes it in every chunk."""
    return tuple({fault.cause: fault for fault in reversed(faults)}.values())[::-1]


def _read_stream(text: str, payloads: list[str], preset: str | None, has_bom: bool) -> Reply:
    """The first event that belongs to a format decides."""
    events = (mapping(loads(payload)) for payload in payloads)
    claiming = (each for event in events for each in FORMATS.values() if each.is_event(event))
    own = next(claiming, DEFAULT_FORMAT)
    # Gemini writes an error into its SSE as JSON alone.
    bare = _BARE_ERROR.search(text) if own.is_last and sse.is_stream(text) else None
    listed = [*payloads, text[bare.start() :]] if bare else payloads
    reply = _read_events(own, listed, preset)
    is_hidden = has_bom and payloads and own.needs_first_line(text, mapping(loads(payloads[0])))
    faults = (
        *own.framing_faults(text),
        *sse.byte_faults(text, len(payloads), bool(is_hidden)),
        *reply.client_faults,
    )
    if reply.streamed and not faults:
        return reply
    return replace(reply, streamed=True, client_faults=_one_of_each(faults))


def _read_events(own: WireFormat, payloads: Sequence[str], preset: str | None) -> Reply:
    events: list[Json] = []
    faults: list[ClientFault] = []
    for number, payload in enumerate(payloads, 1):
        if payload == sse.DONE:
            events.append(DONE_EVENT)
            break
        event = loads(payload, own.call_marker != "" and own.call_marker in payload)
        if not isinstance(event, dict):
            if number < len(payloads):  # at the very end it is only a cut
                faults.append(ClientFault("frame", f"an event is no JSON object: {clip(payload)}"))
        elif ("error" in event or not event.get("choices")) and (error := _error_in_event(event)):
            model = string(event.get("model")) or own.read_events(events).model
            return replace(read_error(200, error, preset), model=model)
        else:
            events.append(event)
    reply = own.read_events(events)
    return replace(reply, client_faults=(*faults, *reply.client_faults)) if faults else reply


def _error_in_event(event: Any) -> Json | None:
    return error_in(event) or error_in(dig(event, "response"))


def has_begun(stream: bytes) -> bool:
    """Whether its first event has come, and is no error."""
    first = _FIRST_EVENT.search(stream)
    if first is None or first[1] is None:
        return bool(first and format_of_chunk(loads(first[2].decode(errors="replace"))))
    return not _error_in_event(loads(first[1].decode(errors="replace")))


def has_ended(stream: bytearray) -> bool:
    """Whether its last event has come."""
    if _DONE.search(stream, max(0, len(stream) - 40)):
        return True
    if stream.startswith(b"{") and stream.endswith(b"}\n"):
        line = loads(stream[stream.rfind(b"\n", 0, -1) + 1 :].decode(errors="replace"))
        return bool((own := format_of_chunk(line)) and own.is_last and own.is_last(line))
    start = stream.rfind(b"\ndata:") if stream.endswith((b"\n\n", b"\r\n\r\n")) else -1
    if start < 0:
        return False
    event = mapping(loads(stream[start + len(b"\ndata:") :].decode(errors="replace")))
    kind = event.get("type") or (next(iter(event)) if len(event) == 1 else None)
    return any(kind in each.last_events for each in FORMATS.values())


def created_at(body: bytes) -> datetime | None:
    found = _CREATED.search(body)
    return datetime.fromtimestamp(int(found[1]), UTC) if found else None
