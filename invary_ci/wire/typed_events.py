"""Streams in which each event states its type."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from invary_ci.wire.chat_reply import read_error
from invary_ci.wire.problems import error_in
from invary_ci.wire.reply import ClientFault, Reply
from invary_ci.wire.sse import DONE
from invary_ci.wire.stream_faults import not_json
from invary_ci.wire.values import loads


def read_typed_events(
    payloads: Sequence[str],
    preset: str | None,
    read: Callable[[Sequence[dict[str, Any]]], Reply],
    call_marker: str | None = None,
) -> Reply:
    """An event that holds `call_marker` may hold arguments as an object, with repeated keys."""
    events: list[dict[str, Any]] = []
    faults: list[ClientFault] = []
    for number, payload in enumerate(payloads, 1):
        event = loads(payload, repeated_keys=call_marker is not None and call_marker in payload)
        if not isinstance(event, dict):
            if payload == DONE or number == len(payloads):  # at the very end it is only a cut
                break
            faults.append(not_json(payload))
            continue
        if error := error_in(event) or error_in(event.get("response")):
            return replace(read_error(200, error, preset), model=read(events).model)
        events.append(event)
    reply = read(events)
    return replace(reply, client_faults=(*faults, *reply.client_faults)) if faults else reply
