"""The answer in a service's reply: JSON, text, server-sent events, or a stream of the AI SDK's."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct

from invary_ci.common.paths import parse_path, select
from invary_ci.wire.sse import DONE
from invary_ci.wire.values import as_text, dig, joined, loads, mapping, string

_LINE_END = re.compile(r"\r\n?|\n")
_PART = re.compile(r"([0-9a-z]):(.+)")  # a line of the data stream of the AI SDK up to version 4
_HEARTBEATS = ("ping", "heartbeat", "keepalive", "keep-alive")
_WITHOUT_TEXT = (*_HEARTBEATS, "done", "end", "close")
_TYPES = {str: "text", int: "number", float: "number", bool: "boolean"}
_DEEPEST = 8
_MEND_ANSWER = "Mend the service, or correct `answer` in `app.http`."


class BadReply(Exception):
    """`what` follows the route in a sentence. `shown` is the part of the reply that proves it."""

    def __init__(self, what: str, shown: str = "", advice: str = "") -> None:
        self.what, self.shown, self.advice = what, shown, advice


class StreamEvent(Struct, frozen=True):
    name: str
    data: str
    value: Any  # None if the data is no JSON


class ServiceReply:
    def __init__(self, headers: Mapping[str, str], text: str) -> None:
        self.headers, self.text = headers, text
        self.events = _events(headers, text)  # None: it is no stream
        self.values = [loads(text)] if self.events is None else [e.value for e in self.events]

    def answer(self, path: str | None) -> str:
        """Raises BadReply."""
        if self.events is not None:
            return self._of_stream(self.events, path)
        value = self.values[0]
        if path is None:
            return self.text.strip() if value is None else as_text(value)
        steps = parse_path(path)
        found = [each for _, each in select(value, steps)] if value is not None else []
        if not found:
            what = "is no JSON, and so has" if value is None else "has"
            raise BadReply(f"gave a reply that {what} no `{path}`", self.text, _MEND_ANSWER)
        return as_text(found if ... in steps else found[0])

    @property
    def outline(self) -> Any:
        """What a client can count on beside the answer. A stream's is by its kinds of event."""
        if self.events is None:
            return _outline([self.text.strip() if self.values[0] is None else self.values[0]])
        events = (
            {string(dig(each.value, "type")) or each.name or "data": each.value or each.data}
            for each in self.events
        )
        return _outline([each for each in events if each.keys().isdisjoint(_HEARTBEATS)])

    def _of_stream(self, events: list[StreamEvent], path: str | None) -> str:
        for each in filter(_is_error, events):
            raise BadReply("sent an error in its stream", each.data)
        values = [each.value for each in events if isinstance(each.value, dict | list)]
        types = [string(dig(each, "type")) for each in values]
        is_of_sdk = "x-vercel-ai-ui-message-stream" in self.headers or "text-delta" in types
        if is_of_sdk and path in (None, "delta"):  # its reasoning has a `delta` too
            texts = (
                mapping(v) for v, kind in zip(values, types, strict=True) if kind == "text-delta"
            )
            return joined([string(each.get("delta", each.get("textDelta"))) for each in texts])
        if path is not None:
            steps = parse_path(path)
            found = [v for each in values for _, v in select(each, steps) if v is not None]
            if not found:
                raise BadReply(f"sent no event with `{path}`", self.text, _MEND_ANSWER)
            return _whole(found)
        events = [each for each in events if each.name not in _WITHOUT_TEXT]
        texts_alone = [each for each in events if not isinstance(each.value, dict)]
        if all(isinstance(each.value, str) for each in texts_alone):
            return _whole([each.value for each in texts_alone or events])
        return "".join(each.data for each in texts_alone)


def _outline(values: Sequence[Any], depth: int = _DEEPEST) -> Any:
    """The fields that any of them fills, with their types. The values may be ids or tokens."""
    filled = [each for each in values if each not in (None, "", [], {})]
    fields = defaultdict(list)
    for each in filled if depth else ():
        for key, value in each.items() if isinstance(each, dict) else ():
            fields["*" if re.search(r"\d", key) else key].append(value)  # an id or a date
    if fields:
        return {key: own for key, each in fields.items() if (own := _outline(each, depth - 1))}
    if depth and (items := [item for each in filled if isinstance(each, list) for item in each]):
        return [_outline(items, depth - 1)]
    return " or ".join(sorted({_TYPES.get(type(each), "more") for each in filled}))


def _whole(pieces: list[Any]) -> str:
    if all(isinstance(each, str) for each in pieces):
        return joined(pieces)
    return as_text(pieces[0] if len(pieces) == 1 else pieces)


def _is_error(event: StreamEvent) -> bool:
    is_named = "error" in (event.name, dig(event.value, "type"), dig(event.value, "finishReason"))
    return is_named or (bool(dig(event.value, "error")) and len(event.value) == 1)


def _events(headers: Mapping[str, str], text: str) -> list[StreamEvent] | None:
    kind = headers.get("content-type", "").lower()
    lines = _LINE_END.split(text)
    filled = list(filter(None, lines))
    parts = [_PART.fullmatch(line) for line in filled]
    if "x-vercel-ai-data-stream" in headers or (
        all(each and loads(each[2]) is not None for each in parts)
        and any(line.startswith('0:"') for line in filled)
    ):
        return [
            StreamEvent("", "", {"type": "text-delta"}),
            *(_of_part(each) for each in parts if each),
        ]
    if "event-stream" in kind or ("json" not in kind and re.match(r"(event:.*\s)?data:", text)):
        found = list(_server_sent(lines))
        return found if found or not re.match(r"(?!:|\w+:)\s*\S", text) else None
    if re.search(r"ndjson|jsonl|json-lines", kind):
        return [StreamEvent("", line, loads(line)) for line in filled]
    return None


def _of_part(part: re.Match[str]) -> StreamEvent:
    """As the later versions have it."""
    value = loads(part[2])
    if part[1] == "0":
        value = {"type": "text-delta", "delta": value}
    return StreamEvent("error" if part[1] == "3" else "", part[2], value)


def _server_sent(lines: list[str]) -> Iterator[StreamEvent]:
    """To the letter, unlike a provider's stream, since a piece of text may begin with a space."""
    name, data = "", []
    for line in (*lines, ""):
        field, _, value = line.partition(":")
        if field == "event":
            name = value.strip()
        elif field == "data":
            data.append(value.removeprefix(" "))
        elif not line:
            if data and (text := "\n".join(data)).strip() != DONE:
                yield StreamEvent(name, text, loads(text))
            name, data = "", []
