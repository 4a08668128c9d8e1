"""Anthropic Messages: a stream's events put together as one reply, and what its SDK cannot read."""

import re
from collections.abc import Iterable, Iterator, Sequence

from invary_ci.common.text import clip, quoted
from invary_ci.wire.events import Block, Blocks, concluded
from invary_ci.wire.messages.replies import CUT_OFF, read_body
from invary_ci.wire.reply import ClientFault, Reply
from invary_ci.wire.values import Json, count, loads, mapping, sequence, string

_EVENTS = ("message_start", "message_delta", "message_stop", "content_block_")
_DELTA_FIELDS = ("text", "thinking", "signature", "partial_json")
# For each kind of delta, the type of the block that the SDK adds it to, and the key of its text.
_BLOCK_DELTAS = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "input_json_delta": ("tool_use", "partial_json"),
}


def is_event(event: Json) -> bool:
    return string(event.get("type")).startswith(_EVENTS)


def read_events(events: Sequence[Json]) -> Reply:
    message: Json = {}
    usage: Json = {}
    blocks, ended = Blocks(), False
    for event in events:
        kind, index = event.get("type"), count(event.get("index"))
        if kind == "message_start":
            message = dict(mapping(event.get("message")))
            usage = mapping(message.get("usage"))
            blocks.listed += [Block(mapping(b)) for b in sequence(message.get("content"))]
        elif kind == "content_block_start":
            blocks.begin(index, mapping(event.get("content_block")))
        elif kind == "content_block_delta":
            delta = mapping(event.get("delta"))
            if "partial_json" in delta and not isinstance(delta["partial_json"], str | None):
                blocks.defects.append("`partial_json` in a delta is not a string")
            # With words no call is at stake, so a lost start is for `client_protocol` to tell of.
            said = "text" if "text" in delta else "thinking"
            new = {key: delta[key] for key in _DELTA_FIELDS if key in delta and delta[key] != ""}
            blocks.add(index, new, {"type": said} if said in delta else None)
        elif kind == "message_delta":
            reason = mapping(event.get("delta")).get("stop_reason")
            message["stop_reason"] = reason or message.get("stop_reason")
            usage = usage | {key: n for key, n in mapping(event.get("usage")).items() if n}
        elif kind == "message_stop":
            ended = True
            break
    ended, listed = ended or bool(message.get("stop_reason")), blocks.listed
    streamed = blocks.inputs("partial_json", not ended or message.get("stop_reason") in CUT_OFF)
    body = {"stop_reason": None, **message, "content": list(map(_whole, listed)), "usage": usage}
    faults = [] if blocks.defects else list(_faults(events))
    faults += blocks.repeats()
    lacking = None if ended else "stop_reason or message_stop"
    return concluded(read_body(body, streamed), blocks.defects, faults, lacking)


def _whole(block: Block) -> Json:
    texts = {key: string(block.start.get(key)) + block.text(key) for key in block.fragments}
    given = {"input": loads(texts.pop("partial_json"))} if "partial_json" in texts else {}
    return block.start | texts | given


def framing_faults(text: str) -> Iterator[ClientFault]:
    if not re.search(r"(?:^|[\r\n])event:", text):
        evidence = f"no event has an `event:` line, so the SDK skips them all: {clip(text, 80)}"
        yield ClientFault("frame", evidence)


def needs_first_line(text: str, first: Json) -> bool:
    return text.startswith(("event:", "data:")) and first.get("type") == "message_start"


def _faults(events: Iterable[Json]) -> Iterator[ClientFault]:
    start: Json | None = None
    blocks = 0
    types: dict[int, str] = {}
    for event in events:
        kind, index = string(event.get("type")), event.get("index")
        if kind == "message_start" and start is None:
            start = mapping(event.get("message"))
            blocks = len(sequence(start.get("content")))
        elif not kind.startswith(("message_", "content_block_")):
            continue
        elif start is None:
            yield ClientFault("order", f"{kind} comes before message_start: {quoted(event, 120)}")
            return
        elif kind == "content_block_start":
            blocks += 1
            if not isinstance(start.get("content"), list):
                yield ClientFault("field", f"message_start has no `content`: {quoted(start, 120)}")
            block = mapping(event.get("content_block"))
            types[blocks - 1] = string(block.get("type"))
            if block.get("type") in ("text", "thinking") and block.get(block["type"]) is None:
                evidence = f"a block begins without its `{block['type']}`: {quoted(event, 120)}"
                yield ClientFault("field", evidence)
        elif kind.startswith("content_block_") and (type(index) is not int or index >= blocks):
            began = f"{blocks} began, counted from 0" if blocks else "no content_block_start came"
            evidence = f"{kind} is for block {quoted(index)}, but {began}"
            yield ClientFault("index", f"{evidence}: {quoted(event, 120)}")
            return
        elif kind == "content_block_delta":
            if not isinstance(delta := event.get("delta"), dict):
                yield ClientFault("field", f"{kind} has no `delta` object: {quoted(event, 120)}")
            elif delta.get("type") == "text_delta" and not isinstance(delta.get("text"), str):
                yield ClientFault("field", f"a delta's `text` is no string: {quoted(event, 120)}")
            elif _is_misplaced(delta, began := types.get(count(index), "")):
                evidence = f"a {began} block gets a {delta['type']}: {quoted(event, 160)}"
                yield ClientFault("block", evidence)
        elif kind == "message_delta":
            for name, holder in (("message_start", start), (kind, event)):
                if not isinstance(holder.get("usage"), dict):
                    yield ClientFault("field", f"{name} has no `usage`: {quoted(holder, 160)}")


def _is_misplaced(delta: Json, block: str) -> bool:
    """Blanks between two calls are no loss, and other blocks are of the provider's own tools."""
    due, key = _BLOCK_DELTAS.get(string(delta.get("type")), (block, ""))
    if block == due or block not in ("text", "thinking", "tool_use"):
        return False
    return bool(string(delta.get(key)).strip())
