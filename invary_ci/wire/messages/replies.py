"""Anthropic Messages: whole replies, read and written."""

import json
import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from invary_ci.wire.draft import Draft, in_fragments
from invary_ci.wire.problems import problem
from invary_ci.wire.reply import Choice, Reply, ToolCall
from invary_ci.wire.reply_parts import calls_and_defects, is_assistant, read_call
from invary_ci.wire.values import Json, count, dig, loads, mapping, sequence, string

_OWN_BLOCKS = ("tool_use", "redacted_thinking")
_USUAL_BLOCKS = ("text", "thinking", *_OWN_BLOCKS, None)
CUT_OFF = ("max_tokens", "model_context_window_exceeded")
_INPUT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_DECLINES = (
    r"(?i)\bI(?: can['’]?t| cannot| won['’]t| will not|(?: am|['’]m) (?:unable|not able)"
    r"| (?:must|have to) decline)\b|(?:无法|無法|不能)(?:帮|幫|协助|協助|提供|回答|满足)"
)


def is_body(body: Json) -> bool:
    # An output item of the Responses format has the type `message` too, and a `status`.
    is_message = body.get("type") == "message" and "status" not in body
    return "content" in body and (is_message or "stop_reason" in body)


def read_part(saved: Json) -> Reply | None:
    """An assistant message or a call, saved apart from its response."""
    message = mapping(saved.get("message")) or saved
    if is_assistant(message) and _has_own_blocks(message) and "tool_calls" not in message:
        return read_body(message)
    return read_body({"content": [saved]}) if saved.get("type") == "tool_use" else None


def _has_own_blocks(message: Json) -> bool:
    """Whether a saved assistant message can only be of this format."""
    blocks = map(mapping, sequence(message.get("content")))
    return any(block.get("type") in _OWN_BLOCKS or "thinking" in block for block in blocks)


def read_body(body: Json, streamed: dict[int, str] | None = None) -> Reply:
    """`streamed` holds the raw text of the inputs that came in fragments, by their position."""
    content, reason = body.get("content"), body.get("stop_reason")
    if reason == "refusal" and not _declines(content):
        return Reply(problem=problem("filtered", "the reply was stopped with stop_reason refusal"))
    if isinstance(content, str):
        content = [{"type": "text", "text": content}]
    if not isinstance(content, list):
        return Reply(problem=problem("unreadable", "the reply holds no content"))
    blocks = [mapping(block) for block in content]
    read = [
        _read_call(block, (streamed or {}).get(at))
        for at, block in enumerate(blocks)
        if block.get("type") == "tool_use"
    ]
    calls, defects = calls_and_defects(read)
    if reason == "tool_use" and not calls:
        defects += ("stop_reason is tool_use, but the reply holds no call",)
    usage = mapping(body.get("usage"))
    others = [at for at, block in enumerate(blocks) if block.get("type") not in _USUAL_BLOCKS]
    choice = Choice(
        text="".join(string(block.get("text")) for block in blocks),
        reasoning="".join(string(block.get("thinking")) for block in blocks),
        calls=calls,
        cut_off=reason in CUT_OFF,
        envelope_defects=defects,
        rejection="stop_reason is schema_enforcement_failed"
        if reason == "schema_enforcement_failed" and not calls
        else "",
        finish_reason=string(reason) if "stop_reason" in body else None,
        refused=reason == "refusal",
        other_output=bool(others),
        last_text="".join(string(b.get("text")) for b in blocks[others[-1] :]) if others else None,
        # The API sends empty text blocks, and refuses to take them back.
        echo=({"role": "assistant", "content": [b for b in blocks if b.get("text") != ""]},),
    )
    return Reply(
        choices=(choice,),
        model=string(body.get("model")) or None,
        input_tokens=sum(count(usage.get(key)) for key in _INPUT_TOKENS),
        output_tokens=count(usage.get("output_tokens")),
        reasoning_tokens=count(dig(usage, "output_tokens_details", "thinking_tokens")),
        cache_read_tokens=count(usage.get("cache_read_input_tokens")),
        cache_write_tokens=count(usage.get("cache_creation_input_tokens")),
        cache_write_1h_tokens=count(dig(usage, "cache_creation", "ephemeral_1h_input_tokens")),
        wire="messages",
    )


def _declines(content: Any) -> bool:
    """The same stop reason ends a model's own refusal, and an answer that a filter cut short."""
    blocks = [mapping(block) for block in sequence(content)]
    text = "".join(string(block.get("text")) for block in blocks).strip()
    if any(block.get("type") == "tool_use" for block in blocks):
        return False
    return text.endswith(tuple(".!?。！？")) and bool(re.search(_DECLINES, text[:300]))


def _read_call(block: Json, streamed: str | None) -> tuple[ToolCall, list[str]]:
    given = block if streamed is None else block | {"input": {}}
    call, defects = read_call(block.get("id"), given, key="input", as_object=True)
    return call if streamed is None else replace(call, arguments=streamed), defects


def draft_parts(choice: Choice) -> list[Json]:
    return [
        block | {"type": "call", "arguments": json.dumps(block.get("input"), ensure_ascii=False)}
        if block.get("type") == "tool_use"
        else block
        for turn in choice.echo
        for block in turn["content"]
    ]


def write_body(draft: Draft) -> Json:
    head = {"id": "msg_invary", "type": "message", "role": "assistant", "model": draft.model}
    usage = {"input_tokens": draft.input_tokens, "output_tokens": draft.output_tokens}
    content = list(map(written_block, draft.parts))
    return {**head, "content": content, **_stopped(draft), "usage": usage}


def write_events(draft: Draft, ended: bool) -> Iterator[Any]:
    begun: Json = write_body(draft) | {"content": [], "stop_reason": None}
    yield {"type": "message_start", "message": begun}
    for index, part in enumerate(draft.parts):
        block, deltas = written_block(part), []
        if part.get("type") == "call":
            block["input"] = {}
            fragments = in_fragments(part["arguments"])
            deltas = [{"type": "input_json_delta", "partial_json": f} for f in fragments]
        for key in ("text", "thinking", "signature"):
            if block.get(key):
                deltas.append({"type": f"{key}_delta", key: block[key]})
                block[key] = ""
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    if ended:
        usage = {"output_tokens": draft.output_tokens}
        yield {"type": "message_delta", "delta": _stopped(draft), "usage": usage}
        yield {"type": "message_stop"}


def write_error(status: int, message: str) -> Json:
    kind = {429: "rate_limit_error", 529: "overloaded_error"}.get(status, "api_error")
    return {"type": "error", "error": {"type": kind, "message": message}}


def written_block(part: Json) -> Json:
    block = {"type": "text", **part} if part.keys() == {"text"} else dict(part)
    if block.get("type") == "call":
        block |= {"type": "tool_use", "input": mapping(loads(block.pop("arguments")))}
    return block


def _stopped(draft: Draft) -> Json:
    reason = {"limit": "max_tokens", "filter": "refusal"}.get(draft.stop)
    usual = "tool_use" if draft.call_parts else "end_turn"
    return {"stop_reason": reason or usual, "stop_sequence": None}
