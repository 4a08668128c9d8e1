"""One constructed turn, spelt in each of the three wire formats, and requests read back."""

import json
from dataclasses import dataclass, field
from itertools import count

from support.endpoint import Raw, completion, events

WIRES = ("chat", "messages", "responses")
_ids = count(1)


@dataclass
class Call:
    name: str
    arguments: str
    id: str = field(default_factory=lambda: f"call_{next(_ids)}")


def wire_of(seen):
    return {"completions": "chat"}.get(ending := seen.path.rpartition("/")[2], ending)


def respond(seen, calls=(), text="", reasoning=""):
    """In the request's own format, plain or streamed as it asks."""
    return spelt(wire_of(seen), seen.body.get("stream"), calls, text, reasoning)


def spelt(wire, stream, calls=(), text="", reasoning=""):
    whole, fragments = _SPELLERS[wire](calls, text, reasoning)
    return (
        Raw("".join(fragments), headers={"content-type": "text/event-stream"})
        if stream
        else Raw(whole)
    )


def sse(*listed):
    return [f"event: {e['type']}\ndata: {json.dumps(e, ensure_ascii=False)}\n\n" for e in listed]


def user_text(seen):
    listed = seen.body.get("messages") or seen.body["input"]
    return next(m["content"] for m in listed if m.get("role") == "user")


def tools_of(seen):
    tools = (tool.get("function", tool) for tool in seen.body.get("tools", ()))
    return {tool["name"]: tool.get("parameters", tool.get("input_schema")) for tool in tools}


def results_in(seen):
    """Each result sent back so far, with its call's id."""
    found = []
    for item in seen.body.get("messages") or seen.body["input"]:
        for part in [item, *(item["content"] if isinstance(item.get("content"), list) else [])]:
            for id_key in ("tool_call_id", "tool_use_id"):
                found += [(part[id_key], part["content"])] if id_key in part else []
            found += [(part["call_id"], part["output"])] if "output" in part else []
    return found


def _fragments(text, size=24):
    return [text[at : at + size] for at in range(0, len(text), size)]


def _chat(calls, text, reasoning):
    listed = [
        {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
        for c in calls
    ]
    message = {"role": "assistant", "content": text or None, "tool_calls": listed}
    whole = completion(message | ({"reasoning_content": reasoning} if reasoning else {}))
    deltas = ({"choices": [{"delta": {"reasoning_content": p}}]} for p in _fragments(reasoning))
    return whole, [f"data: {json.dumps(delta)}\n\n" for delta in deltas] + events(whole, 24)


def _messages(calls, text, reasoning):
    blocks = []  # each whole, as it begins, and in deltas
    if reasoning:
        deltas = [{"type": "thinking_delta", "thinking": p} for p in _fragments(reasoning)]
        deltas.append({"type": "signature_delta", "signature": "signed"})
        start = {"type": "thinking", "thinking": ""}
        blocks.append((start | {"thinking": reasoning, "signature": "signed"}, start, deltas))
    if text:
        deltas = [{"type": "text_delta", "text": fragment} for fragment in _fragments(text)]
        blocks.append(({"type": "text", "text": text}, {"type": "text", "text": ""}, deltas))
    for at, call in enumerate(calls):
        start = {"type": "tool_use", "id": call.id, "name": call.name, "input": {}}
        deltas = [
            {"type": "input_json_delta", "partial_json": p} for p in _fragments(call.arguments)
        ]
        blocks.append((start | {"input": f"INPUT {at}"}, start, deltas))
    stop = {"stop_reason": "tool_use" if calls else "end_turn"}
    head = {"type": "message", "role": "assistant", "model": "constructed", "content": []}
    listed = [{"type": "message_start", "message": head | {"usage": {"input_tokens": 100}}}]
    for index, (_, start, deltas) in enumerate(blocks):
        listed.append({"type": "content_block_start", "index": index, "content_block": start})
        listed += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        listed.append({"type": "content_block_stop", "index": index})
    listed.append({"type": "message_delta", "delta": stop, "usage": {"output_tokens": 10}})
    usage = {"input_tokens": 100, "output_tokens": 10}
    whole = json.dumps(head | stop | {"content": [b for b, _, _ in blocks], "usage": usage})
    for at, call in enumerate(calls):
        whole = whole.replace(f'"INPUT {at}"', call.arguments)
    return whole, sse(*listed, {"type": "message_stop"})


def _responses(calls, text, reasoning):
    items = []  # each whole, with the kind and the text of its deltas
    if reasoning:
        content = [{"type": "reasoning_text", "text": reasoning}]
        items.append(({"type": "reasoning", "content": content}, "reasoning_text", reasoning))
    if text:
        content = [{"type": "output_text", "text": text}]
        item = {"type": "message", "role": "assistant", "content": content}
        items.append((item, "output_text", text))
    for call in calls:
        item = {"type": "function_call", "call_id": call.id, "name": call.name}
        items.append(
            (item | {"arguments": call.arguments}, "function_call_arguments", call.arguments)
        )
    head = {"object": "response", "model": "constructed", "status": "in_progress", "output": []}
    listed, output = [{"type": "response.created", "response": head}], []
    for index, (item, kind, streamed) in enumerate(items):
        output.append(item := item | {"id": f"item_{index}"})
        at = {"output_index": index}
        empty = item | ({"arguments": ""} if "arguments" in item else {"content": []})
        listed.append({"type": "response.output_item.added", **at, "item": empty})
        listed += [
            {"type": f"response.{kind}.delta", **at, "delta": p} for p in _fragments(streamed)
        ]
        listed.append({"type": "response.output_item.done", **at, "item": item})
    usage = {"input_tokens": 100, "output_tokens": 10}
    whole = head | {"status": "completed", "output": output, "usage": usage}
    return whole, sse(*listed, {"type": "response.completed", "response": whole})


_SPELLERS = {"chat": _chat, "messages": _messages, "responses": _responses}
