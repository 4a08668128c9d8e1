"""OpenAI Responses: whole bodies, and streams put together as one."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from invary_ci.base.problem import Problem
from invary_ci.base.text import clip, quoted
from invary_ci.wire import chat_reply, stream_faults
from invary_ci.wire.problems import gave_up, problem
from invary_ci.wire.reply import Choice, Reply
from invary_ci.wire.values import as_text, count, dig, joined, loads, mapping, sequence, string

LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.done")
_ITEM_TYPES = ("function_call", "reasoning", "message")
# For each kind of delta, the type of the item that it adds to.
_DELTAS = {
    "response.function_call_arguments.delta": "function_call",
    "response.output_text.delta": "message",
    "response.refusal.delta": "message",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning_summary_text.delta": "reasoning",
}


def is_body(body: dict[str, Any]) -> bool:
    return body.get("object") == "response" or (
        isinstance(body.get("output"), list) and "status" in body
    )


def is_event(event: dict[str, Any]) -> bool:
    return string(event.get("type")).startswith("response.")


def read_part(saved: dict[str, Any]) -> Reply | None:
    """An item of a response's output, saved apart from it."""
    is_item = saved.get("type") in _ITEM_TYPES and saved.get("role") in (None, "assistant")
    return Reply((read_items([saved]),), wire="responses") if is_item else None


def read_body(body: dict[str, Any]) -> Reply:
    usage = mapping(body.get("usage"))
    reason = mapping(body.get("incomplete_details")).get("reason")
    output = body.get("output")
    choice = read_items(sequence(output), cut_off=body.get("status") == "incomplete")
    choice = replace(choice, finish_reason=string(reason) or string(body.get("status")))
    return Reply(
        choices=(choice,) if isinstance(output, list) else (),
        model=string(body.get("model")) or None,
        input_tokens=count(usage.get("input_tokens")),
        output_tokens=count(usage.get("output_tokens")),
        reasoning_tokens=count(dig(usage, "output_tokens_details", "reasoning_tokens")),
        problem=_status_problem(body.get("status"), reason, output),
        wire="responses",
    )


def read_items(output: list[Any], cut_off: bool = False) -> Choice:
    items = [mapping(item) for item in output]
    # Clients answer a call by its `call_id`; the item's own `id` does not stand in for it.
    read = [
        chat_reply.read_call({"id": item.get("call_id"), "function": item}, bare=False)
        for item in items
        if item.get("type") == "function_call"
    ]
    calls = [call for call, _ in read]
    messages = [item for item in items if item.get("type") == "message"]
    parts = [mapping(part) for item in messages for part in sequence(item.get("content"))]
    return Choice(
        text="".join(_texts(items, "message")),
        reasoning="".join(_texts(items, "reasoning")),
        calls=tuple(calls),
        cut_off=cut_off,
        envelope_defects=(*chat_reply.id_defects(calls), *(f for _, own in read for f in own)),
        refused=any(part.get("refusal") for part in parts),
        other_output=any(item.get("type") not in (*_ITEM_TYPES, None) for item in items),
        last_text="".join(_texts(messages[-1:], "message")) if len(messages) > 1 else None,
        echo=tuple(items),
    )


def _texts(items: list[dict[str, Any]], kind: str) -> Iterator[str]:
    for item in items:
        if item.get("type") == kind:
            yield string(item.get("content"))
            for part in map(
                mapping, sequence(item.get("content")) or sequence(item.get("summary"))
            ):
                yield string(part.get("text")) or string(part.get("refusal"))


def _status_problem(status: Any, reason: Any, output: Any) -> Problem | None:
    if reason == "content_filter":
        return problem("filtered", "the response is incomplete for the reason content_filter")
    if status in ("failed", "cancelled"):
        return gave_up(f"the provider gave up with the status {status}")
    if status in ("queued", "in_progress"):
        return problem("ended_early", f"the response has not ended: its status is {status}")
    return None if isinstance(output, list) else problem("unreadable", "the reply holds no output")


class _ItemDraft(Struct):
    item: dict[str, Any]
    fragments: list[str] = msgspec.field(default_factory=list)
    done: bool = False

    def finish(self) -> dict[str, Any]:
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

    def add(self, event: dict[str, Any]) -> None:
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

    def _begin(self, item: dict[str, Any], item_id: str, index: int | None) -> _ItemDraft:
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


def read_events(events: Sequence[dict[str, Any]]) -> Reply:
    drafts, ended = _Drafts(), False
    response: dict[str, Any] = {}
    for event in events:
        response = mapping(event.get("response")) or response
        if ended := event.get("type") in LAST_EVENTS:
            response = {"status": event["type"].removeprefix("response."), **response}
            break
        drafts.add(event)
    # Some servers leave the output out of the last event.
    output = (ended and sequence(response.get("output"))) or [d.finish() for d in drafts.listed]
    reply = read_body({**response, "output": output})
    defects = list(dict.fromkeys([*drafts.defects, *drafts.disagreements(output)]))
    early = problem("ended_early", "the stream ended with no response.completed")
    faults = [] if defects else list(stream_faults.of_responses_events(events))
    if ended and not faults and not reply.problem:
        faults += stream_faults.of_responses_text(events, reply.choices[0].text)
    return replace(
        reply,
        choices=tuple(chat_reply.with_defects(choice, defects) for choice in reply.choices),
        problem=reply.problem if ended else early,
        client_faults=tuple(faults),
    )
