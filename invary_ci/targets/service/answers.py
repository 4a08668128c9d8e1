"""The answer in a service's reply: JSON, text, server-sent events, or a stream of the AI SDK's."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct

from invary_ci.common.paths import parse_path, select
from invary_ci.common.returned import storable, without_dates
from invary_ci.common.secret_rules import is_secret_name
from invary_ci.wire.sse import DONE
from invary_ci.wire.values import as_text, dig, joined, loads, mapping, string

_LINE_END = re.compile(r"\r\n?|\n")
_PART = re.compile(r"([0-9a-z]):(.+)")  # a line of the data stream of the AI SDK up to version 4
_HEARTBEATS = ("ping", "heartbeat", "keepalive", "keep-alive")
_CLOSING = ("done", "end", "close")
_WITHOUT_TEXT = (*_HEARTBEATS, *_CLOSING)
_TYPES = {str: "text", int: "number", float: "number", bool: "boolean"}
_EMPTY: tuple[Any, ...] = (None, "", [], {})
_DEEPEST = 8
_OfLeaf = Callable[[str, list[Any]], Any]  # of a field's name and its values
_MEND_ANSWER = "Mend the service, or correct `answer` in `app.http`."


class BadReply(Exception):
    """`what` follows the route in a sentence. `shown` is the part of the reply that proves it."""

    def __init__(self, what: str, shown: str = "", advice: str = "") -> None:
        self.what, self.shown, self.advice = what, shown, advice


class StreamEvent(Struct, frozen=True):
    name: str
    data: str
    value: Any  # None if the data is no JSON

    @property
    def content(self) -> Any:
        return self.value if isinstance(self.value, dict | list | str) else self.data

    @property
    def kind(self) -> str:
        return string(dig(self.value, "type")) or self.name or "data"


class ServiceReply:
    def __init__(
        self, headers: Mapping[str, str], text: str, status: int = 200, chunks: int = 1
    ) -> None:
        self.headers, self.text, self.status = headers, text, status
        self._pieces = chunks  # of its answer
        self._closes = ""  # of a stream
        self.events = _events(headers, text)  # None: it is no stream
        self.values = [loads(text)] if self.events is None else [e.value for e in self.events]

    def answer(self, path: str | None) -> str:
        """Raises BadReply."""
        if self.events is not None:
            early, whole = self._until_closed(self.events, path), self._of_stream(self.events, path)
            self._closes = "after its answer" if early == whole else "before its answer is whole"
            return whole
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
        """The fields that a client can count on, with their types."""
        return _fields(self._contents, _types)

    def beside(self, answer: str) -> dict[str, Any]:
        """All else that a client gets, but for its secrets."""

        def is_held(name: str, values: list[Any]) -> bool:
            is_secret = any(isinstance(each, str) for each in values) and is_secret_name(name)
            return not is_secret and _whole(values) != answer

        def of_json(value: Any, name: str = "") -> Any:
            if not is_held(name, [value]):
                return ""
            if isinstance(value, dict):
                return {key: of_json(item, key) for key, item in value.items()}
            return [of_json(item, name) for item in value] if isinstance(value, list) else value

        def of_events(name: str, values: list[Any]) -> Any:
            """Of what comes with each piece only the first counts, as they may be cut elsewhere."""
            own = values[:1] if len(values) >= self._pieces > 1 else values
            distinct = list({as_text(without_dates(each)): each for each in own}.values())
            return (distinct if distinct[1:] else distinct[0]) if is_held(name, values) else ""

        is_json = self.events is None and self.values[0] is not None
        is_in_pieces = self._pieces > 1 and not (is_json or "content-length" in self.headers)
        sent = "in pieces" if is_in_pieces else "in one piece"
        contents = storable(self._contents)
        body = of_json(contents[0]) if self.events is None else _fields(contents, of_events)
        held = {"status": self.status, "sent": sent, "closes": self._closes, "body": body}
        return {key: value for key, value in held.items() if value}

    @property
    def _contents(self) -> list[Any]:
        """A stream's are by its kinds of event."""
        if self.events is None:
            return [self.text.strip() if self.values[0] is None else self.values[0]]
        return [{each.kind: each.content} for each in self.events if each.kind not in _HEARTBEATS]

    def _until_closed(self, events: list[StreamEvent], path: str | None) -> str:
        """The answer as a client has it that stops at the first closing event."""
        end = next((at for at, each in enumerate(events) if each.kind in _CLOSING), len(events))
        try:
            return self._of_stream(events[: end + 1], path)
        except BadReply:
            return ""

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
            return self._whole([string(each.get("delta", each.get("textDelta"))) for each in texts])
        if path is not None:
            steps = parse_path(path)
            found = [v for each in values for _, v in select(each, steps) if v is not None]
            if not found:
                raise BadReply(f"sent no event with `{path}`", self.text, _MEND_ANSWER)
            return self._whole(found)
        events = [each for each in events if each.name not in _WITHOUT_TEXT]
        texts_alone = [each for each in events if not isinstance(each.value, dict)]
        if all(isinstance(each.value, str) for each in texts_alone):
            return self._whole([each.value for each in texts_alone or events])
        return self._whole([each.data for each in texts_alone])

    def _whole(self, pieces: list[Any]) -> str:
        self._pieces = sum(each != "" for each in pieces)
        return _whole(pieces)


def _fields(values: Sequence[Any], of_leaf: _OfLeaf, name: str = "", depth: int = _DEEPEST) -> Any:
    """Those that any of the values fills, each with what `of_leaf` makes of all that it holds."""
    filled = [each for each in values if each not in _EMPTY]
    fields = defaultdict(list)
    for each in filled if depth else ():
        for key, value in each.items() if isinstance(each, dict) else ():
            fields["*" if re.search(r"\d", key) else key].append(value)  # an id or a date
    if fields:
        found = {key: _fields(each, of_leaf, key, depth - 1) for key, each in fields.items()}
        return {key: own for key, own in found.items() if own not in _EMPTY}
    if depth and (items := [item for each in filled if isinstance(each, list) for item in each]):
        return [_fields(items, of_leaf, name, depth - 1)]
    return of_leaf(name, filled) if filled else ""


def _types(_name: str, values: list[Any]) -> str:
    return " or ".join(sorted({_TYPES.get(type(each), "more") for each in values}))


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
    return StreamEvent("error" if part[1] == "3" else f"part {part[1]}", part[2], value)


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
