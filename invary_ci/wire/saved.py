"""Replies as logs and SDKs keep them: parsed already, and often only a part."""

from collections.abc import Iterable
from typing import Any

from invary_ci.wire.formats import DEFAULT_FORMAT, FORMATS
from invary_ci.wire.reply import Reply
from invary_ci.wire.response import read_body
from invary_ci.wire.sse import framed
from invary_ci.wire.values import dig, mapping, sequence, string
from invary_ci.wire.wire_format import WireFormat


def read_saved(value: Any) -> Reply | None:
    """None for a value that is no response, choice, assistant message or call."""
    if reply := read_body(value):
        return reply
    # The default takes any assistant message, so the formats with marks of their own go first.
    parts = (each.read_part(mapping(value)) for each in (*_other_formats(), DEFAULT_FORMAT))
    return next(filter(None, parts), None)


def chunk_group(value: Any) -> str | None:
    """For a stream's chunk, what it has in common with the others of its stream."""
    chunk = mapping(value)
    if any(each.is_event(chunk) for each in _other_formats()) or chunk.get("type") == "ping":
        return "typed events"
    is_chunk = chunk.get("object") == "chat.completion.chunk" and chunk.get("choices") == []
    if is_chunk or any("delta" in mapping(choice) for choice in sequence(chunk.get("choices"))):
        return (
            None
            if "message" in mapping(next(iter(chunk["choices"]), None))
            else string(chunk.get("id"))
        )
    return None


def as_stream(chunks: Iterable[Any]) -> str:
    """Chunks that were saved parsed, framed as a server frames them."""
    return framed(map(_as_sent, chunks))


def _as_sent(chunk: Any) -> Any:
    """An SDK's dump spells an absent `type` as null, which on the wire would be a fault."""
    for choice in sequence(mapping(chunk).get("choices")):
        for call in map(mapping, sequence(dig(choice, "delta", "tool_calls"))):
            if call.get("type") is None:
                call.pop("type", None)
    return chunk


def _other_formats() -> list[WireFormat]:
    return [each for each in FORMATS.values() if each is not DEFAULT_FORMAT]
