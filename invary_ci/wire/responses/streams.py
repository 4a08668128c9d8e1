"""OpenAI Responses: a stream's events put together as one reply, and what its SDK cannot read."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from invary_ci.common.text import clip, excerpt, first_difference, quoted
from invary_ci.wire.events import concluded
from invary_ci.wire.reply import ClientFault, Reply
from invary_ci.wire.responses.replies import read_body
from invary_ci.wire.values import Json, as_text, dig, joined, loads, mapping, sequence, string

LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.done")
# For each kind of delta, the type of the item that it adds to.
_DELTAS = {
    "response.function_call_arguments.delta": "function_call",
    "response.output_text.delta": "message",
    "response.refusal.delta": "message",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning_summary_text.delta": "reasoning",
}
_TEXT_DELTAS = ("response.output_text.delta", "response.refusal.delta")


def is_event(event: Json) -> bool:
    return string(event.get("type")).startswith("response.")


class _ItemDraft(Struct):
    item: Json
    fragments: list[str] = []
    done: bool = False

    def finish(self) -> Json:
        text, kind = joined(self.fragments), self.item.get("type")
        if self.done or not text:
            return self.item
        if kind == "function_call":
            return self.item | {"arguments": text}
        part = "output_text" if kind == "message" else "reasoning_text"
        return self.item | {"content": [{"type": part, "text": text}]}


class _Drafts:
    """Servers name an event's item by its id, by its index, or by both."""

    def __init__(self) -> None:
        self.listed: list[_ItemDraft] = []
        self.defects: list[str] = []
        self._by_id: dict[str, _ItemDraft] = {}
        self._by_index: dict[int, _ItemDraft] = {}

    def add(self, event: Json) -> None:
        kind, item = string(event.get("type")), mapping(event.get("item"))
        index = event["output_index"] if type(event.get("output_index")) is int else None
        item_id = string(event.get("item_id") or item.get("id") or item.get("call_id"))
        draft = self._by_index.get(index) if index is not None else self._by_id.get(item_id)
        if kind == "response.output_item.added":
            if draft and index is not None:
                self.defects.append(f"two items share the stream index {index}")
            self._begin(item, item_id, index)
        elif kind == "response.output_item.done":
            draft = draft or self._by_id.get(string(item.get("call_id")))
            draft = draft or self._begin(item, item_id, index)
            draft.item, draft.done = item, True
        elif kind == "response.function_call_arguments.done" and draft and "arguments" in event:
            draft.item, draft.done = draft.item | {"arguments": event["arguments"]}, True
        elif kind in _DELTAS and event.get("delta") is not None:
            if draft is None and _DELTAS[kind] == "function_call":
                self.defects.append("arguments came for a call that never began")
                return
            draft = draft or self._begin({"type": _DELTAS[kind]}, item_id, index)
            draft.fragments.append(as_text(event["delta"]))

    def _begin(self, item: Json, item_id: str, index: int | None) -> _ItemDraft:
        self.listed.append(draft := _ItemDraft(item))
        self._by_id[item_id] = draft
        if call_id := string(item.get("call_id")):
            self._by_id.setdefault(call_id, draft)
        if index is not None:
            self._by_index[index] = draft
        return draft

    def disagreements(self, output: list[Any]) -> Iterator[str]:
        """One client reads the deltas and another the last event: both must get the same call."""
        streamed = [d for d in self.listed if d.item.get("type") == "function_call"]
        final = [item for item in map(mapping, output) if item.get("type") == "function_call"]
        if streamed and len(streamed) != len(final):
            yield f"calls streamed: {len(streamed)}; calls in the last event: {len(final)}"
            return
        for draft, item in zip(streamed, final, strict=False):
            name, last = clip(string(item.get("name")), 60), as_text(item.get("arguments"))
            for text in (joined(draft.fragments), string(draft.finish().get("arguments"))):
                if text and text != last and (loads(text) is None or loads(text) != loads(last)):
                    yield f"{name}: the stream gives {quoted(text)}, its last event {quoted(last)}"


def read_events(events: Sequence[Json]) -> Reply:
    drafts, ended = _Drafts(), False
    response: Json = {}
    for event in events:
        response = mapping(event.get("response")) or response
        if ended := event.get("type") in LAST_EVENTS:
            response = {"status": event["type"].removeprefix("response."), **response}
            break
        drafts.add(event)
    # Some servers leave the output out of the last event.
    output = (ended and sequence(response.get("output"))) or [d.finish() for d in drafts.listed]
    reply = read_body({**response, "output": output})
    defects = [*drafts.defects, *drafts.disagreements(output)]
    faults = [] if defects else list(_faults(events))
    if ended and not faults and not reply.problem:
        faults += _text_faults(events, reply.choices[0].text)
    return concluded(reply, defects, faults, None if ended else "response.completed")


def _text_faults(events: Sequence[Json], final: str) -> Iterator[ClientFault]:
    """One client shows the deltas, and another reads the last event."""
    deltas = [each.get("delta") for each in events if each.get("type") in _TEXT_DELTAS]
    if not all(isinstance(delta, str) for delta in deltas):
        return
    streamed = joined([string(delta) for delta in deltas])
    if streamed == final or "".join(streamed.split()) == "".join(final.split()):
        return
    at = first_difference(streamed, final)
    left, right = (quoted(excerpt(each, at, 30)) for each in (streamed, final))
    came = f"the deltas give {left}" if streamed else "no delta gives any text"
    yield ClientFault("text", f"{came}, and the finished response has {right}")


def _faults(events: Sequence[Json]) -> Iterator[ClientFault]:
    if events and events[0].get("type") != "response.created":
        evidence = f"the stream begins with no response.created: {quoted(events[0], 120)}"
        yield ClientFault("order", evidence)
        return
    first = mapping(events[0].get("response")) if events else {}
    items = dict(enumerate(map(mapping, sequence(first.get("output")))))
    parts = {at: len(sequence(item.get("content"))) for at, item in items.items()}
    for event in events[1:]:
        kind, at = event.get("type"), event.get("output_index")
        at = at if type(at) is int else -1
        if isinstance(response := event.get("response"), dict):
            if response.get("id") != first.get("id"):
                ids = f"{quoted(first.get('id'))} to {quoted(response.get('id'))}"
                yield ClientFault("identity", f"the response's id changes from {ids} in {kind}")
            if kind == "response.completed" and items and response.get("output") == []:
                evidence = f"{kind} has an empty `output`, though the stream gave items"
                yield ClientFault("output", evidence)
        elif kind == "response.output_item.added":
            items[at] = mapping(event.get("item"))
            parts[at] = len(sequence(items[at].get("content")))
        elif kind == "response.content_part.added" and at in items:
            parts[at] += 1
            new = mapping(event.get("part"))
            if items[at].get("type") == "message" and items[at].get("content") is None:
                evidence = f"a message begins without its `content`: {quoted(items[at], 120)}"
                yield ClientFault("field", evidence)
            elif new.get("type") == "output_text" and new.get("text") is None:
                yield ClientFault("field", f"a part begins without its `text`: {quoted(new)}")
        elif kind in ("response.output_text.delta", "response.function_call_arguments.delta"):
            part = event.get("content_index")
            if at not in items or (type(part) is int and part >= parts[at]):
                absent = "content_part" if at in items else "output_item"
                evidence = f"a delta comes before its response.{absent}.added"
                yield ClientFault("order", f"{evidence}: {quoted(event, 160)}")
                return
            if not isinstance(event.get("delta"), str):
                yield ClientFault("field", f"a `delta` is no string: {quoted(event, 160)}")
        elif kind == "response.output_item.done" and at in items:
            for key in ("id", "call_id"):
                began, ended = items[at].get(key), dig(event, "item", key)
                if began != ended and (began or key == "call_id"):
                    ids = f"{quoted(began)} to {quoted(ended)}"
                    yield ClientFault("identity", f"an item's `{key}` changes from {ids}")
