"""Traffic that someone else saved, in whatever form they had at hand."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any, AnyStr

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.calls.captures import recorders
from invary_ci.calls.captures.http import HttpCall, HttpMessage, decompressed, read_each
from invary_ci.calls.cassette_file import unpack_requests
from invary_ci.calls.compression import INSTALL_CODECS, Damaged, MissingCodec, TooLarge, Undecodable
from invary_ci.common.documents import check_json_limits, parse_json, too_many
from invary_ci.common.errors import InvaryError, Problem
from invary_ci.common.files import MAX_TRAFFIC_BYTES, MEGABYTE, read_text
from invary_ci.common.text import clip, counted
from invary_ci.wire import aws_events, sse
from invary_ci.wire.formats import format_at, json_events
from invary_ci.wire.reply import Reply
from invary_ci.wire.response import read_body, read_response
from invary_ci.wire.saved import (
    StreamKey,
    as_stream,
    asks_for_reply,
    is_input,
    is_pair,
    is_whole,
    read_saved,
    split_streams,
)
from invary_ci.wire.values import loads, mapping, with_repeated_keys

MAX_REPLIES = 200_000
_MAX_VALUES = 5_000_000  # in all the streams and bodies of a file
_RECORD_WEIGHT = 10  # even one that is passed over is tried in every format
_FORMS = (
    "Give a model's reply, an assistant message, a tool call, "
    "a stream, JSON Lines of those, "
    "or a recording: HAR, vcrpy, go-vcr, Ruby VCR or nock."
)
_OTHER_MODEL = Problem(
    "unjudgeable",
    "the reply was not checked, since of Bedrock's `invoke` Invary reads only Claude's Messages",
    "To have this model's replies checked, call it through Converse.",
)
_NO_RESPONSE = Problem(
    "unjudgeable",
    "the recording holds no reply to this call",
    "Record it again, with the bodies of responses.",
)
_HOLDS_NO_TEXT = re.compile(rb'"(?:embeddings?|images|artifacts|relevance_score)"\s*:')
_SPACE = re.compile(r"\s*")


class CapturedReply(Struct, frozen=True):
    reply: Reply
    line: int = 1
    request: dict[str, Any] | None = None
    streamed: bool = False
    body: bytes = b""  # where the file holds the whole response, and not just a part of it
    secrets: frozenset[str] = frozenset()  # the keys and cookies that were recorded with it


class Capture(list[CapturedReply]):
    """A file's replies, and what is known of its other calls."""

    skipped = 0  # calls that asked no model for a reply
    secrets: frozenset[str] = frozenset()  # of all the calls

    @property
    def skipped_note(self) -> str:
        return f"{counted(self.skipped, 'call')} skipped, which asked no model for a reply"


def read_capture(path: Path, name: str) -> Capture:
    reader = _Reader(name)
    capture = Capture(
        islice(reader.read(read_text(path, name, MAX_TRAFFIC_BYTES)), MAX_REPLIES + 1)
    )
    capture.skipped, capture.secrets = reader.skipped, frozenset(reader.secrets)
    if len(capture) > MAX_REPLIES:
        raise too_many("replies", MAX_REPLIES, name)
    if not capture and capture.skipped:
        remedy = "Give a recording with a call that a model answers."
        raise InvaryError(f"holds nothing to judge: {capture.skipped_note}", remedy, name)
    if not capture:
        why = ": it is in an unknown format" * reader.has_unknown
        raise InvaryError(f"holds nothing to judge{why}", _FORMS, name)
    return capture


class _Reader:
    """Reads a value at a time, and counts what bodies hold before it parses them."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._values = 0
        self._calls = 0
        self._text = ""
        self._lines: list[int] | None = None
        self.skipped = 0
        self.has_unknown = False
        self.secrets: set[str] = set()
        self._bytes_left = MAX_TRAFFIC_BYTES

    def read(self, text: str) -> Iterator[CapturedReply]:
        self._text = text
        if sse.is_stream(text):
            return self._streams(text)
        if text.isspace():  # all that an overloaded provider sent
            return iter([CapturedReply(read_response(200, text.encode()))])
        if text.lstrip()[:1] in '{["':
            check_json_limits(text, self._name)
            return self._from_values(_json_values(text, self._name))
        return self._from_values([(recorders.load_yaml(text, self._name), 1)])

    def _streams(self, text: str, line: int = 1) -> Iterator[CapturedReply]:
        for stream in split_streams(self._counted(text)):
            body = stream.encode(errors="surrogatepass")
            yield CapturedReply(read_response(200, body), line, streamed=True, body=body)
            line += stream.count("\n") + 1

    def _from_values(self, values: Iterable[tuple[Any, int]]) -> Iterator[CapturedReply]:
        flat = (
            (item, line)
            for value, line in values
            for item in (value if isinstance(value, list) else [value])
        )
        first = list(islice(flat, 2))
        stream_of = StreamKey()
        for group, members in groupby(chain(first, flat), key=lambda each: stream_of(each[0])):
            if group is None:
                for value, line in members:
                    yield from self._from_value(value, line, alone=len(first) == 1)
                continue
            chunks, lines = zip(*members, strict=True)
            if is_whole(chunks):
                yield from self._from_value(chunks[0], lines[0], alone=len(first) == 1)
            else:
                yield from self._streams(as_stream(chunks), lines[0])

    def _from_value(self, value: Any, line: int, alone: bool) -> Iterator[CapturedReply]:
        self._count(_RECORD_WEIGHT)
        record = mapping(value)
        if isinstance(value, str) and (sse.is_stream(value) or json_events(value)):
            yield from self._streams(value, line)
        elif (calls := self._calls_in(record)) is not None:
            yield from filter(None, (self._from_call(call, line) for call in calls))
        elif is_pair(record):
            request = record.get("request")
            request = loads(self._counted(request)) if isinstance(request, str) else request
            captured = None
            for captured in self._from_values([(record["response"], line)]):
                yield replace(captured, request=mapping(request) or None)
            if captured is None and asks_for_reply(mapping(request)):
                yield CapturedReply(Reply(problem=_NO_RESPONSE), line, request)
            elif captured is None:
                self.skipped += 1
        elif reply := read_saved(value):
            whole = json.dumps(value, ensure_ascii=False) if read_body(value) else ""
            yield CapturedReply(reply, line, body=whole.encode(errors="backslashreplace"))
        elif not is_input(record):
            self.has_unknown = True
            if not alone:  # passing over it would let a damaged line count as judged
                cause = "holds a value in an unknown format, which is no reply and no tool call"
                raise InvaryError(cause, _FORMS, self._name, line)

    def _calls_in(self, record: dict[str, Any]) -> Iterator[HttpCall] | None:
        """None for what no recorder wrote."""
        if key := next((key for key in recorders.LIST_KEYS if key in record), None):
            unpack_requests(record, self._name)
            return read_each(record[key], recorders.read_interaction, self._name)
        if "entries" in mapping(record.get("log")):
            return read_each(record["log"]["entries"], recorders.read_entry, self._name)
        if recorders.is_definition(record):
            return read_each([record], recorders.read_definition, self._name, self._calls + 1)
        return None

    def _from_call(self, call: HttpCall, line: int) -> CapturedReply | None:
        if self._lines is None:
            self._lines = _lines_of_calls(self._text)
        line = self._lines[self._calls] if self._calls < len(self._lines) else line
        self._calls += 1
        self._count(_RECORD_WEIGHT)
        secrets = frozenset((*call.keys(), *call.cookies()))
        self.secrets |= secrets
        wire = format_at(call.path)
        needed = bool(wire) or asks_for_reply({}, call.method, call.path)
        sent = self._body(call, call.request, needed)
        request = mapping(loads(sent.decode(errors="replace")))
        request = wire.incoming(call.path, request, call.url.partition("?")[2]) if wire else request
        asks = asks_for_reply(request, call.method, call.path)
        body = self._body(call, call.response, asks)
        if wire and wire.is_signed:
            error_type = dict(call.response.headers).get(aws_events.ERROR_HEADER, "")
            body = aws_events.with_error_type(body, error_type)
            if not wire.takes(request) and not _HOLDS_NO_TEXT.search(body):
                return CapturedReply(Reply(problem=_OTHER_MODEL), line)
        reply = read_response(call.status or 200, body)
        if not reply.choices:
            if not asks:
                self.skipped += 1
                return None
            if not body and call.status < 300:
                reply = Reply(problem=_NO_RESPONSE)
        streamed = reply.streamed or sse.is_stream(body[:40].decode(errors="replace"))
        return CapturedReply(reply, line, request or None, streamed, body, secrets)

    def _body(self, call: HttpCall, message: HttpMessage, needed: bool) -> bytes:
        """One that is not `needed` may be an image or an archive, and need not be readable."""
        try:
            body = decompressed(message, self._bytes_left)
        except TooLarge:
            limit = MAX_TRAFFIC_BYTES // MEGABYTE
            raise too_many("MB, once decompressed", limit, self._name) from None
        except (Undecodable, Damaged) as error:
            if not needed:
                return b""
            cause, remedy = "cannot be decompressed", "Restore the file, or record it again."
            if isinstance(error, MissingCodec):
                cause, remedy = "needs a codec that is not installed", INSTALL_CODECS
            cause = f"a body in interaction {self._calls} {cause}: {clip(str(error))}"
            raise InvaryError(cause, remedy, self._name) from None
        self._bytes_left = max(0, self._bytes_left - len(body))
        return self._counted(call.without_keys(body))

    def _counted(self, body: AnyStr) -> AnyStr:
        """Roughly, by its brackets and lines; four items cost as much as one of those."""
        *marks, commas = map(body.count, "{[\n\r," if isinstance(body, str) else b"{[\n\r,")
        self._count(sum(marks) + commas // 4)
        return body

    def _count(self, values: int) -> None:
        self._values += values
        if self._values > _MAX_VALUES:
            raise too_many("lines, objects and lists in its replies", _MAX_VALUES, self._name)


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


_YAML_LIST = r"(?m)^(?:http_)?interactions:[ \r]*\n(?:[ \r]*(?:#.*)?\n){0,20}( *-)\s"
# The key that each call has once: `scope` in nock, and `request` in all others.
_JSON_KEY = r'(?m)^([ \t]{0,40}"(?:request|scope)") ?:'


def _lines_of_calls(text: str) -> list[int]:
    """Goes by the first call's indentation. Empty where calls have no lines of their own."""
    is_json = text.lstrip()[:1] in "{["
    first = re.search(_JSON_KEY if is_json else _YAML_LIST, text)
    if first is None:
        return []
    lines, line, at = [], 1, 0
    for match in re.compile(rf"\n{re.escape(first[1])}[\s:]").finditer(text, first.start(1) - 1):
        line += text.count("\n", at, match.start() + 1)
        at = match.start() + 1
        lines.append(line)
    return lines
