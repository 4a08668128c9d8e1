"""Server-sent events: reading them, writing them, and the framing that an SDK cannot read."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from invary_ci.common.text import excerpt, quoted
from invary_ci.wire.reply import ClientFault
from invary_ci.wire.values import dig, string

DONE = "[DONE]"
_STREAM_START = re.compile(r"\s*(?:(?:data|event|id|retry):|:)")
_NO_BLANK_LINE = r"\}\r?\n(?:(?:event|id):[^\n]{0,80}\n){0,2}data: ?(?:\{|\[DONE)"
_EMPTY_EVENT = r"\n\r?\ndata: ?\r?\n\r?\n"
_LONE_RETRY = r"retry: ?\d+\r?\n\r?\n"
_FIRST_HALF = r'(?<!\\)\\u[dD][89abAB]\w\w"'
_SECOND_HALF = r'"\\u[dD][c-fC-F]'


def is_stream(text: str) -> bool:
    return bool(_STREAM_START.match(text))


def payloads(text: str) -> Iterator[str]:
    """Each event's data. Comments, such as keep-alives, are passed over."""
    lines: list[str] = []
    # Not splitlines(): that also splits on U+2028 and U+0085, which JSON strings may hold raw.
    for line in text.replace("\r\n", "\n").replace("\r", "\n").split("\n"):
        if line.startswith("data:"):
            data = line[5:].strip(" \t")
            # Logs often lose the blank line between events.
            if lines and data.startswith(("{", DONE)) and lines[-1].endswith(("}", DONE)):
                yield "\n".join(lines)
                lines = []
            if data:
                lines.append(data)
        elif lines and not line.strip():
            yield "\n".join(lines)
            lines = []
    if lines:
        yield "\n".join(lines)


def framed(events: Iterable[Any]) -> str:
    """An event that states its type is also named by it."""
    lines = []
    for event in events:
        if (kind := string(dig(event, "type"))) and kind.isprintable():
            lines.append(f"event: {kind}\n")
        lines.append(f"data: {event if event == DONE else json.dumps(event)}\n\n")
    return "".join(lines)


def empty_events(text: str) -> Iterator[ClientFault]:
    if text.startswith("retry:") and (lone := re.match(_LONE_RETRY, text)):
        yield ClientFault("frame", f"an event has no data: {quoted(lone[0].strip())}")
    elif re.search(r"data: ?[\r\n]", text) and re.search(
        _EMPTY_EVENT, "\n\n" + text.partition("data: [DONE]")[0]
    ):
        yield ClientFault("frame", 'an event is no JSON object: "data:" with nothing after it')


def byte_faults(text: str, events: int, loses_first_line: bool) -> Iterator[ClientFault]:
    if text.count("\n\n") < events - 1 and (match := re.search(_NO_BLANK_LINE, text)):
        shown = quoted(excerpt(text, match.start()), 120)
        yield ClientFault("bytes", f"no blank line parts two events: {shown}")
    if loses_first_line:
        yield ClientFault("bytes", f"a byte order mark hides the first line: {quoted(text, 80)}")
    # The pattern has no fixed beginning, and so is slow to search for.
    half = re.search(_FIRST_HALF, text) if "\\ud" in text or "\\uD" in text else None
    if half and re.search(_SECOND_HALF, text):
        shown = text[max(0, half.start() - 40) : half.end()]
        yield ClientFault("pair", f"two deltas each hold half of a surrogate pair: {shown}")
