"""The wire formats. A new one is a module with a `WireFormat`, and its place in this table."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from invary_ci.wire import bedrock, chat, gemini, messages, ollama, responses
from invary_ci.wire.request import Request
from invary_ci.wire.values import loads, mapping
from invary_ci.wire.wire_format import WireFormat

# Where two formats would claim one body, the earlier gets it.
FORMATS = {
    each.name: each
    for each in (
        *(chat.FORMAT, gemini.FORMAT, ollama.FORMAT, bedrock.CONVERSE, bedrock.INVOKE),
        *(messages.FORMAT, responses.FORMAT),
    )
}
# Suites are written in its terms, and it gets what no format claims.
DEFAULT_FORMAT = chat.FORMAT
_DECODER = json.JSONDecoder()
_BETWEEN_EVENTS = re.compile(r"[\s,\[\]]*")


def format_of_request(body: Mapping[str, Any], default: WireFormat = DEFAULT_FORMAT) -> WireFormat:
    return next((each for each in FORMATS.values() if each.is_request(body)), default)


def read_request(body: Mapping[str, Any]) -> Request:
    return format_of_request(body).read_request(body)


def request_in(text: str | bytes) -> Request:
    """What is no JSON object asks for nothing."""
    decoded = text if isinstance(text, str) else text.decode(errors="replace")
    return read_request(mapping(loads(decoded)))


def format_of_chunk(chunk: Any) -> WireFormat | None:
    """Among those whose streams are made of replies."""
    return next((f for f in FORMATS.values() if f.is_last and f.is_event(mapping(chunk))), None)


def json_events(text: str) -> list[tuple[int, int]]:
    """Where they are in a stream that is JSON and no SSE. Any other body has none."""
    opening = text.lstrip()[:1]
    if not (opening == "[" or (opening == "{" and "\n" in text)):
        return []
    spans = _json_spans(text, is_array=opening == "[")
    first = list(islice(spans, 2))
    is_stream = len(first) == 2 or opening == "["
    is_own = first and is_stream and format_of_chunk(loads(text[slice(*first[0])]))
    return [*first, *spans] if is_own else []


def _json_spans(text: str, is_array: bool) -> Iterator[tuple[int, int]]:
    """An event that is no JSON goes to the end of its line, or of the array."""
    at = 0
    while (gap := _BETWEEN_EVENTS.match(text, at)) and (start := gap.end()) < len(text):
        try:
            at = _DECODER.raw_decode(text, start)[1] if is_array else text.index("\n", start)
        except (ValueError, RecursionError):
            at = len(text)
        yield start, at


def format_at(path: str) -> WireFormat | None:
    """The format whose endpoint this path ends in."""
    return next((each for each in FORMATS.values() if each.route(path)), None)


def key_headers() -> set[str]:
    return {"api-key", *(each.key_header for each in FORMATS.values())}  # the first is Azure's
