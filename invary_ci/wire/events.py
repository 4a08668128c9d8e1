"""What the readers of all streams share.

A `ClientFault` is what Invary can read in a stream, and an official SDK cannot. Each format's rules
are held to its SDK's own behaviour in tests/checks/test_official_sdks.py.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

from msgspec.structs import replace

from invary_ci.common.text import clip, quoted
from invary_ci.wire.problems import error_in
from invary_ci.wire.reply import ClientFault, Reply
from invary_ci.wire.reply_parts import read_error
from invary_ci.wire.sse import DONE
from invary_ci.wire.values import Json, dig, loads

_FEWEST_DELTAS = 4
_FEWEST_CHARACTERS = 6  # distinct ones: laughter and ruled lines have fewer


def read_typed_events(
    payloads: Sequence[str],
    preset: str | None,
    read: Callable[[Sequence[Json]], Reply],
    call_marker: str | None = None,
) -> Reply:
    """An event that holds `call_marker` may hold arguments as an object, with repeated keys."""
    events: list[Json] = []
    faults: list[ClientFault] = []
    for number, payload in enumerate(payloads, 1):
        event = loads(payload, repeated_keys=call_marker is not None and call_marker in payload)
        if not isinstance(event, dict):
            if payload == DONE or number == len(payloads):  # at the very end it is only a cut
                break
            faults.append(not_json(payload))
            continue
        if error := error_in_event(event):
            return replace(read_error(200, error, preset), model=read(events).model)
        events.append(event)
    reply = read(events)
    return replace(reply, client_faults=(*faults, *reply.client_faults)) if faults else reply


def error_in_event(event: Any) -> Json | None:
    return error_in(event) or error_in(dig(event, "response"))


def not_json(payload: str) -> ClientFault:
    return ClientFault("frame", f"an event is no JSON object: {clip(payload)}")


def repeated_text(deltas: Sequence[str]) -> Iterator[ClientFault]:
    """`deltas` are those of one choice or block, in order.

    A model may repeat itself too, so only their own boundaries count as evidence.
    """
    parts = list(filter(None, deltas))
    if len(parts) < _FEWEST_DELTAS:
        return
    if parts[-1].startswith(parts[0]) and len(set(parts[-1])) >= _FEWEST_CHARACTERS:
        if parts[-1] == "".join(parts[:-1]):
            evidence = f"the last delta repeats the whole text: {quoted(parts[-1], 120)}"
            yield ClientFault("repeat", evidence)
        elif _is_cumulative(parts):
            yield ClientFault("repeat", f"each delta holds all the text so far: {_first(parts)}")
    if parts[0] == parts[1] and _is_doubled(parts):
        yield ClientFault("repeat", f"each delta comes twice: {_first(parts)}")


def _is_cumulative(parts: list[str]) -> bool:
    is_growing = all(later.startswith(earlier) for earlier, later in pairwise(parts))
    return is_growing and len(set(parts)) >= _FEWEST_DELTAS


def _is_doubled(parts: list[str]) -> bool:
    # Chinese doubles its characters, as in 开开心心, but not the spaces and stops between them.
    once = parts[::2]
    return once == parts[1::2] and len(set(once)) >= _FEWEST_DELTAS and not "".join(once).isalnum()


def _first(parts: list[str]) -> str:
    return quoted(parts[:_FEWEST_DELTAS], 160)
