"""Replies as logs and SDKs keep them: parsed already, and often only a part."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from invary_ci.wire.formats import DEFAULT_FORMAT, FORMATS, format_at, format_of_chunk
from invary_ci.wire.reply import Reply
from invary_ci.wire.response import read_body
from invary_ci.wire.values import Json, dig, mapping, sequence, string
from invary_ci.wire.wire_format import WireFormat

# These take a whole conversation, and no model answers it.
_NO_REPLY = ("/count_tokens", "/input_tokens", "/tokenize", "/estimate-token-count", "/compact")
# Also that of a tuned model, or of a deployment at Vertex.
_GENERATES = re.compile(r"(?::|%3A)(?:stream)?generateContent$", re.IGNORECASE)
_NOT_THE_MODELS = ("system", "developer", "user", "tool", "function_call_output")
_STREAM_END = re.compile(r"(?<=\[DONE\])[ \t]*\n(?=\s*(?:data|event):)")
# Other streams end in no one way, so they are told apart by how they begin.
_FIRST_TYPES = "|".join(re.escape(name) for each in FORMATS.values() for name in each.first_events)
_FIRST_EVENT = re.compile(rf'(?:"type"\s*:\s*|data: ?\{{)"(?:{_FIRST_TYPES})"')
_RESPONSE_ID = re.compile(r'"responseId": ?"([^"]*)"')  # in each of Gemini's events


def read_saved(value: Any) -> Reply | None:
    """None for a value that is no response, choice, assistant message or call."""
    if reply := read_body(value):
        return reply
    # The default takes any assistant message, so the formats with marks of their own go first.
    parts = (each.read_part(mapping(value)) for each in (*_other_formats(), DEFAULT_FORMAT))
    return next(filter(None, parts), None)


def is_pair(record: Json) -> bool:
    """Whether a log put a request and its response here. Some replies have a `response` too."""
    return "response" in record and record.keys().isdisjoint(("choices", "type", "done"))


def is_input(record: Json) -> bool:
    """Whether it is a part of a conversation that the model did not write."""
    return (record.get("role") or record.get("type")) in _NOT_THE_MODELS


def asks_for_reply(request: Json, method: str = "", path: str = "") -> bool:
    if method not in ("", "POST") or path.endswith(_NO_REPLY):
        return False
    own = format_at(path)
    if own and not own.takes(request):
        return False
    # Other services have paths such as /messages too.
    if own is DEFAULT_FORMAT or (own and own.has_model_in_path):
        return True
    if _GENERATES.search(path) or "contents" in request:  # a cache and a count have those too
        return not path or bool(_GENERATES.search(path))
    names_model = "model" in request or "anthropic_version" in request
    if "messages" in request:
        has_roles = any("role" in mapping(each) for each in sequence(request["messages"]))
        return names_model or (has_roles and not path.endswith(("/threads", "/runs")))
    if own and (own.conversation_key != "messages" or own.is_request(request)):
        return names_model or own.is_request(request)
    return {"input", "tools"} <= request.keys()


def split_streams(text: str) -> Iterator[str]:
    """Of a log that holds several, end to end."""
    for part in _STREAM_END.split(text):
        start = 0
        for end in sorted(_last_line_ends(part)):
            yield part[start:end]
            start = end + 1
        yield part[start:]


def _last_line_ends(text: str) -> Iterator[int]:
    """Of each stream that another follows."""
    for before, after in pairwise(_RESPONSE_ID.finditer(text)):
        if before[1] != after[1] and (end := text.rfind("\ndata:", before.end(), after.end())) > 0:
            yield end
    for before, after in pairwise(_FIRST_EVENT.finditer(text)):
        if (end := text.rfind("\n", before.start(), after.start())) >= 0:
            above = text.rfind("\n", before.start(), end)
            yield above if above >= 0 and text.startswith("event:", above + 1) else end


def chunk_group(value: Any) -> str | None:
    """For a stream's chunk, what it has in common with the others of its stream."""
    chunk = mapping(value)
    if any(each.is_event(chunk) for each in _other_formats()) or chunk.get("type") == "ping":
        return "typed events"
    is_chunk = chunk.get("object") == "chat.completion.chunk" and chunk.get("choices") == []
    choices = list(map(mapping, sequence(chunk.get("choices"))))
    has_delta = any("delta" in each for each in choices) and "message" not in choices[0]
    return string(chunk.get("id")) if is_chunk or has_delta else None


class StreamKey:
    """A key for `groupby` on a log's values, which is None for what is no chunk."""

    def __init__(self) -> None:
        self._number, self._has_ended = 0, False

    def __call__(self, value: Any) -> str | int | None:
        own = format_of_chunk(value)
        if own is None or own.is_last is None:
            return chunk_group(value)
        if (is_last := own.is_last(value)) is not None:
            self._number += self._has_ended
            self._has_ended = is_last
        return self._number


def is_whole(chunks: Sequence[Any]) -> bool:
    """Whether they are one reply, in a format whose chunks have the shape of one."""
    return len(chunks) == 1 and format_of_chunk(chunks[0]) is not None


def as_stream(chunks: Sequence[Any]) -> str:
    """Chunks that were saved parsed, framed as a server frames them."""
    return (format_of_chunk(chunks[0]) or DEFAULT_FORMAT).frame(map(_as_sent, chunks))


def _as_sent(chunk: Any) -> Any:
    """An SDK's dump spells an absent `type` as null, which on the wire would be a fault."""
    for choice in sequence(mapping(chunk).get("choices")):
        for call in map(mapping, sequence(dig(choice, "delta", "tool_calls"))):
            if call.get("type") is None:
                call.pop("type", None)
    return chunk


def _other_formats() -> list[WireFormat]:
    return [each for each in FORMATS.values() if each is not DEFAULT_FORMAT]
