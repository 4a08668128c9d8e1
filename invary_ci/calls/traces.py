"""Traffic that someone else saved, in whatever form they had at hand."""

import json
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any, AnyStr

from invary_ci.base.documents import check_json_limits, parse_json, too_many
from invary_ci.base.errors import InvaryError
from invary_ci.base.files import MAX_TRAFFIC_BYTES, MEGABYTE, read_text
from invary_ci.calls.foreign_cassettes import interactions_in, load_yaml
from invary_ci.wire import sse
from invary_ci.wire.reply import Reply
from invary_ci.wire.response import read_body, read_response
from invary_ci.wire.saved import chunk_group, read_saved
from invary_ci.wire.values import loads, mapping, with_repeated_keys

MAX_REPLIES = 200_000
_MAX_VALUES = 5_000_000  # in all the streams and bodies of a trace
_RECORD_WEIGHT = 10  # even one that is passed over is tried in every format
_FORMS = (
    "Give a chat completion, a Messages or Responses reply, an assistant message, a tool call, "
    "an SSE stream, JSON Lines of those, or a vcrpy cassette."
)
_NOT_THE_MODELS = ("system", "developer", "user", "tool", "function_call_output")
_SPACE = re.compile(r"\s*")
_STREAM_END = re.compile(r"(?<=\[DONE\])[ \t]*\n(?=\s*(?:data|event):)")
# The other two formats end in no one way, so their streams are told apart by how they begin.
_FIRST_EVENT = re.compile(r'"type"\s*:\s*"(?:message_start|response\.created)"')


@dataclass(frozen=True, slots=True)
class Traced:
    reply: Reply
    line: int = 1
    request: dict[str, Any] | None = None
    streamed: bool = False
    body: bytes = b""  # where the trace holds the whole response, and not just a part of it


def read_trace(path: Path, name: str) -> list[Traced]:
    replies = _Reader(name).read(read_text(path, name, MAX_TRAFFIC_BYTES))
    traced = list(islice(replies, MAX_REPLIES + 1))
    if len(traced) > MAX_REPLIES:
        raise too_many("replies", MAX_REPLIES, name)
    if not traced:
        raise InvaryError("holds nothing to judge", _FORMS, name)
    return traced


class _Reader:
    """Reads a value at a time, and counts what bodies hold before it parses them."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._values = 0
        self._bytes_left = MAX_TRAFFIC_BYTES

    def read(self, text: str) -> Iterator[Traced]:
        if sse.is_stream(text):
            return self._streams(text)
        if text.lstrip()[:1] in '{["':
            check_json_limits(text, self._name)
            return self._from_values(_json_values(text, self._name))
        return self._from_values([(load_yaml(text, self._name), 1)])

    def _streams(self, text: str, line: int = 1) -> Iterator[Traced]:
        parts = _STREAM_END.split(self._counted(text))
        for stream in (each for part in parts for each in _split_typed(part)):
            body = stream.encode(errors="surrogatepass")
            yield Traced(read_response(200, body), line, streamed=True, body=body)
            line += stream.count("\n") + 1

    def _from_values(self, values: Iterable[tuple[Any, int]]) -> Iterator[Traced]:
        flat = (
            (item, line)
            for value, line in values
            for item in (value if isinstance(value, list) else [value])
        )
        first = list(islice(flat, 2))
        for group, members in groupby(chain(first, flat), key=lambda each: chunk_group(each[0])):
            if group is None:
                for value, line in members:
                    yield from self._from_value(value, line, alone=len(first) == 1)
            else:
                events = [(f"data: {json.dumps(chunk)}\n\n", line) for chunk, line in members]
                yield from self._streams("".join(event for event, _ in events), events[0][1])

    def _from_value(self, value: Any, line: int, alone: bool) -> Iterator[Traced]:
        self._count(_RECORD_WEIGHT)
        record = mapping(value)
        if isinstance(value, str) and sse.is_stream(value):
            yield from self._streams(value, line)
        elif "interactions" in record:
            yield from self._from_cassette(record)
        elif "response" in record and "choices" not in record and "type" not in record:
            request = record.get("request")
            request = loads(self._counted(request)) if isinstance(request, str) else request
            for traced in self._from_values([(record["response"], line)]):
                yield replace(traced, request=mapping(request) or None)
        elif reply := read_saved(value):
            whole = json.dumps(value, ensure_ascii=False) if read_body(value) else ""
            yield Traced(reply, line, body=whole.encode(errors="backslashreplace"))
        elif not alone and (record.get("role") or record.get("type")) not in _NOT_THE_MODELS:
            # Passing over it would let a damaged line count as judged.
            raise InvaryError(
                "holds a value that is no reply and no tool call", _FORMS, self._name, line
            )

    def _from_cassette(self, cassette: dict[str, Any]) -> Iterator[Traced]:
        for request_body, status, body in interactions_in(cassette, self._name):
            request = mapping(loads(self._unzipped(request_body).decode(errors="replace")))
            body = self._unzipped(body)
            reply = read_response(status, body)
            # A cassette also holds the other calls of its test, such as for embeddings.
            if reply.choices or "messages" in request or {"input", "tools"} <= request.keys():
                streamed = sse.is_stream(body[:40].decode(errors="replace"))
                yield Traced(reply, 1, request or None, streamed, body)

    def _unzipped(self, body: bytes) -> bytes:
        """By the bytes: filters often remove Content-Encoding, or leave it on a decoded body."""
        with suppress(zlib.error):
            stream = zlib.decompressobj(zlib.MAX_WBITS | 32)
            body = stream.decompress(body, self._bytes_left + 1) or body
        self._bytes_left -= len(body)
        if self._bytes_left < 0:
            raise too_many("MB, once decompressed", MAX_TRAFFIC_BYTES // MEGABYTE, self._name)
        return self._counted(body)

    def _counted(self, body: AnyStr) -> AnyStr:
        """Roughly, by its brackets and lines; four items cost as much as one of those."""
        *marks, commas = map(body.count, "{[\n\r," if isinstance(body, str) else b"{[\n\r,")
        self._count(sum(marks) + commas // 4)
        return body

    def _count(self, values: int) -> None:
        self._values += values
        if self._values > _MAX_VALUES:
            raise too_many("lines, objects and lists in its replies", _MAX_VALUES, self._name)


def _split_typed(text: str) -> Iterator[str]:
    start = 0
    for first in list(_FIRST_EVENT.finditer(text))[1:]:
        if (end := text.rfind("\n", start, first.start())) >= 0:
            yield text[start:end]
            start = end + 1
    yield text[start:]


def _json_values(text: str, name: str) -> Iterator[tuple[Any, int]]:
    decoder = json.JSONDecoder(object_pairs_hook=with_repeated_keys)
    at, line = 0, 1
    while (space := _SPACE.match(text, at)) and space.end() < len(text):
        line += space[0].count("\n")
        try:
            value, at = decoder.raw_decode(text, space.end())
        except (ValueError, RecursionError):
            parse_json("\n" * (line - 1) + text[space.end() :], name)
            raise InvaryError("is not valid JSON", "Mend the JSON there.", name, line) from None
        yield value, line
        line += text.count("\n", space.end(), at)
