"""OpenAI Responses: whole replies, read and written."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from invary_ci.common.errors import Problem
from invary_ci.wire.draft import Draft, in_fragments
from invary_ci.wire.problems import gave_up, problem
from invary_ci.wire.reply import Choice, Reply
from invary_ci.wire.reply_parts import calls_and_defects, read_call, token_counts
from invary_ci.wire.values import Json, mapping, sequence, string

_ITEM_TYPES = ("function_call", "reasoning", "message")


def is_body(body: Json) -> bool:
    return body.get("object") == "response" or (
        isinstance(body.get("output"), list) and "status" in body
    )


def read_part(saved: Json) -> Reply | None:
    """An item of a response's output, saved apart from it."""
    is_item = saved.get("type") in _ITEM_TYPES and saved.get("role") in (None, "assistant")
    return Reply((read_items([saved]),), wire="responses") if is_item else None


def read_body(body: Json) -> Reply:
    usage = mapping(body.get("usage"))
    reason = mapping(body.get("incomplete_details")).get("reason")
    output = body.get("output")
    choice = read_items(sequence(output), cut_off=body.get("status") == "incomplete")
    choice = replace(choice, finish_reason=string(reason) or string(body.get("status")))
    return Reply(
        choices=(choice,) if isinstance(output, list) else (),
        model=string(body.get("model")) or None,
        problem=_status_problem(body.get("status"), reason, output),
        wire="responses",
        **token_counts(usage, "input_tokens", "output_tokens"),
    )


def read_items(output: list[Any], cut_off: bool = False) -> Choice:
    items = [mapping(item) for item in output]
    # Clients answer a call by its `call_id`; the item's own `id` does not stand in for it.
    read = [
        read_call(item.get("call_id"), item)
        for item in items
        if item.get("type") == "function_call"
    ]
    calls, defects = calls_and_defects(read)
    messages = [item for item in items if item.get("type") == "message"]
    parts = [mapping(part) for item in messages for part in sequence(item.get("content"))]
    return Choice(
        text="".join(_texts(items, "message")),
        reasoning="".join(_texts(items, "reasoning")),
        calls=calls,
        cut_off=cut_off,
        envelope_defects=defects,
        refused=any(part.get("refusal") for part in parts),
        other_output=any(item.get("type") not in (*_ITEM_TYPES, None) for item in items),
        last_text="".join(_texts(messages[-1:], "message")) if len(messages) > 1 else None,
        echo=tuple(items),
    )


def _texts(items: list[Json], kind: str) -> Iterator[str]:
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


def draft_parts(choice: Choice) -> list[Json]:
    return [i | {"type": "call"} if i.get("type") == "function_call" else i for i in choice.echo]


def _item(part: Json) -> Json:
    if part.get("type") == "call":
        new = {} if "call_id" in part else {"call_id": part.get("id"), "status": "completed"}
        return part | {"type": "function_call", **new}
    content: list[Json] = [{"type": "output_text", "text": part.get("text"), "annotations": []}]
    message = {"type": "message", "id": "msg_invary", "role": "assistant", "content": content}
    return message | {"status": "completed"} if part.keys() == {"text"} else part


def write_body(draft: Draft) -> Json:
    reason = {"limit": "max_output_tokens", "filter": "content_filter"}.get(draft.stop)
    output = list(map(_item, draft.parts))
    if reason and output:
        output[-1] = output[-1] | {"status": "incomplete"}
    return {
        "id": "resp_invary",
        "object": "response",
        "created_at": 1,
        "model": draft.model,
        "status": "incomplete" if reason else "completed",
        "incomplete_details": {"reason": reason} if reason else None,
        "error": None,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": draft.input_tokens,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": draft.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": draft.input_tokens + draft.output_tokens,
        },
    }


def write_events(draft: Draft, ended: bool) -> list[Json]:
    body = write_body(draft)
    begun: Json = body | {"status": "in_progress", "incomplete_details": None, "output": []}
    events: list[Json] = [{"type": "response.created", "response": begun | {"usage": None}}]
    for index, item in enumerate(body["output"]):
        for kind, event in _item_events(item):
            events.append({"type": f"response.{kind}", "output_index": index, **event})
    if ended:
        events.append({"type": f"response.{body['status']}", "response": body})
    return [event | {"sequence_number": number} for number, event in enumerate(events)]


def _item_events(item: Json) -> Iterator[tuple[str, Json]]:
    own, kind = {"item_id": item.get("id")}, string(item.get("type"))
    blanks: dict[str, Json] = {"function_call": {"arguments": ""}, "message": {"content": []}}
    yield "output_item.added", {"item": item | blanks.get(kind, {})}
    if kind == "function_call":
        text = string(item.get("arguments"))
        yield from (
            ("function_call_arguments.delta", own | {"delta": f}) for f in in_fragments(text)
        )
        yield (
            "function_call_arguments.done",
            own | {"name": item.get("name"), "arguments": text},
        )
    for index, part in enumerate(sequence(item.get("content")) if kind == "message" else []):
        at, text = own | {"content_index": index}, string(mapping(part).get("text"))
        yield "content_part.added", at | {"part": mapping(part) | {"text": ""}}
        yield "output_text.delta", at | {"delta": text, "logprobs": []}
        yield "output_text.done", at | {"text": text, "logprobs": []}
        yield "content_part.done", at | {"part": part}
    yield "output_item.done", {"item": item}
