"""Streams in which each event states its type."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from invary_ci.base.text import clip
from invary_ci.wire.chat_reply import read_error
from invary_ci.wire.problems import error_in, problem
from invary_ci.wire.reply import Reply
from invary_ci.wire.sse import DONE
from invary_ci.wire.values import loads


def read_typed_events(
    payloads: Sequence[str],
    preset: str | None,
    read: Callable[[Iterable[dict[str, Any]]], Reply],
    call_marker: str | None = None,
) -> Reply:
    """An event that holds `call_marker` may hold arguments as an object, with repeated keys."""
    events: list[dict[str, Any]] = []
    for number, payload in enumerate(payloads, 1):
        event = loads(payload, repeated_keys=call_marker is not None and call_marker in payload)
        if not isinstance(event, dict):
            if payload == DONE or number == len(payloads):  # at the very end it is only a cut
                break
            return Reply(problem=problem("unreadable", f"an event is not JSON: {clip(payload)}"))
        if error := error_in(event) or error_in(event.get("response")):
            return replace(read_error(200, error, preset), model=read(events).model)
        events.append(event)
    return read(events)
