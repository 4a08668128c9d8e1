"""Anthropic Messages: whole bodies, and streams put together as one."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from invary_ci.base.text import clip
from invary_ci.wire import chat_reply, stream_faults
from invary_ci.wire.problems import problem
from invary_ci.wire.repeated_deltas import repeated_text
from invary_ci.wire.reply import ARGUMENT_ALIASES, Choice, Reply, ToolCall
from invary_ci.wire.values import (
    as_text,
    count,
    joined,
    json_type,
    loads,
    mapping,
    sequence,
    string,
)

_EVENTS = ("message_start", "message_delta", "message_stop", "content_block_")
_OWN_BLOCKS = ("tool_use", "redacted_thinking")
_USUAL_BLOCKS = ("text", "thinking", *_OWN_BLOCKS, None)
_CUT_OFF = ("max_tokens", "model_context_window_exceeded")
_INPUT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_DECLINES = (
    r"(?i)\bI(?: can['’]?t| cannot| won['’]t| will not|(?: am|['’]m) (?:unable|not able)"
    r"| (?:must|have to) decline)\b|(?:无法|無法|不能)(?:帮|幫|协助|協助|提供|回答|满足)"
)
_DELTA_FIELDS = ("text", "thinking", "signature", "partial_json")


def is_body(body: dict[str, Any]) -> bool:
    # An output item of the Responses format has the type `message` too, and a `status`.
    is_message = body.get("type") == "message" and "status" not in body
    return "content" in body and (is_message or "stop_reason" in body)


def is_event(event: dict[str, Any]) -> bool:
    return string(event.get("type")).startswith(_EVENTS)


def read_part(saved: dict[str, Any]) -> Reply | None:
    """An assistant message or a call, saved apart from its response."""
    message = mapping(saved.get("message")) or saved
    if (
        chat_reply.is_assistant(message)
        and _has_own_blocks(message)
        and "tool_calls" not in message
    ):
        return read_body(message)
    return read_body({"content": [saved]}) if saved.get("type") == "tool_use" else None


def _has_own_blocks(message: dict[str, Any]) -> bool:
    """Whether a saved assistant message can only be of this format."""
    blocks = map(mapping, sequence(message.get("content")))
    return any(block.get("type") in _OWN_BLOCKS or "thinking" in block for block in blocks)


def read_body(body: dict[str, Any], streamed: dict[int, str] | None = None) -> Reply:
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
    calls = [call for call, _ in read]
    defects = chat_reply.id_defects(calls) + [defect for _, own in read for defect in own]
    if reason == "tool_use" and not calls:
        defects.append("stop_reason is tool_use, but the reply holds no call")
    usage = mapping(body.get("usage"))
    others = [at for at, block in enumerate(blocks) if block.get("type") not in _USUAL_BLOCKS]
    choice = Choice(
        text="".join(string(block.get("text")) for block in blocks),
        reasoning="".join(string(block.get("thinking")) for block in blocks),
        calls=tuple(calls),
        cut_off=reason in _CUT_OFF,
        envelope_defects=tuple(defects),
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
        wire="messages",
    )


def _declines(content: Any) -> bool:
    """The same stop reason ends a model's own refusal, and an answer that a filter cut short."""
    blocks = [mapping(block) for block in sequence(content)]
    text = "".join(string(block.get("text")) for block in blocks).strip()
    if any(block.get("type") == "tool_use" for block in blocks):
        return False
    return text.endswith(tuple(".!?。！？")) and bool(re.search(_DECLINES, text[:300]))


def _read_call(block: dict[str, Any], streamed: str | None) -> tuple[ToolCall, list[str]]:
    prefix, defects = f"{clip(string(block.get('name')), 60) or 'a call'}: ", []
    call_id = block.get("id")
    if not isinstance(call_id, str | None):
        defects.append(f"{prefix}the id must be a string, got {json_type(call_id)}")
    key = next((key for key in ("input", "arguments", *ARGUMENT_ALIASES) if key in block), "")
    arguments = streamed
    if streamed is None:
        value = block[key] if key else None
        arguments = None if value is None else as_text(value)
        if not key:
            defects.append(f"{prefix}`input` is absent")
        elif key != "input":
            defects.append(f"{prefix}`input` is renamed to `{key}`")
        elif value is None or (isinstance(value, str) and isinstance(loads(value), dict)):
            # Anything else that is no object is for `valid_json` to tell of.
            defects.append(f"{prefix}`input` must be an object, got {json_type(value)}")
    call_id = None if call_id is None else as_text(call_id)
    return ToolCall(call_id, as_text(block.get("name") or ""), arguments), defects


class _BlockDraft(Struct):
    start: dict[str, Any]
    fragments: dict[str, list[str]] = msgspec.field(default_factory=dict)

    def add(self, delta: dict[str, Any]) -> None:
        for key in _DELTA_FIELDS:
            if delta.get(key) not in (None, ""):
                self.fragments.setdefault(key, []).append(as_text(delta[key]))

    def finish(self) -> tuple[dict[str, Any], str | None]:
        """The whole block, and the raw text of its input if that came in fragments."""
        texts = {key: joined(parts) for key, parts in self.fragments.items()}
        raw = texts.pop("partial_json", None)
        block = self.start | {key: string(self.start.get(key)) + t for key, t in texts.items()}
        return (block if raw is None else block | {"input": loads(raw)}), raw


def read_events(events: Sequence[dict[str, Any]]) -> Reply:
    message: dict[str, Any] = {}
    usage: dict[str, Any] = {}
    drafts: list[_BlockDraft] = []
    latest_at: dict[int, _BlockDraft] = {}
    defects: list[str] = []
    ended = False
    for event in events:
        kind, index = event.get("type"), count(event.get("index"))
        if kind == "message_start":
            message = dict(mapping(event.get("message")))
            usage = mapping(message.get("usage"))
            drafts += [_BlockDraft(mapping(b)) for b in sequence(message.get("content"))]
        elif kind == "content_block_start":
            if index in latest_at:
                defects.append(f"two blocks share the stream index {index}")
            latest_at[index] = _BlockDraft(mapping(event.get("content_block")))
            drafts.append(latest_at[index])
        elif kind == "content_block_delta" and index not in latest_at:
            delta = mapping(event.get("delta"))
            if said := next((key for key in ("text", "thinking") if key in delta), None):
                # No call is at stake, so this is for `client_protocol` to tell of.
                latest_at[index] = _BlockDraft({"type": said})
                latest_at[index].add(delta)
                drafts.append(latest_at[index])
            else:
                defects.append(f"a delta is for block {index}, which never began")
        elif kind == "content_block_delta":
            if not isinstance(mapping(event.get("delta")).get("partial_json"), str | None):
                defects.append("`partial_json` in a delta is not a string")
            latest_at[index].add(mapping(event.get("delta")))
        elif kind == "message_delta":
            reason = mapping(event.get("delta")).get("stop_reason")
            message["stop_reason"] = reason or message.get("stop_reason")
            usage = usage | {key: n for key, n in mapping(event.get("usage")).items() if n}
        elif kind == "message_stop":
            ended = True
            break
    ended = ended or bool(message.get("stop_reason"))
    finished = [draft.finish() for draft in drafts]
    streamed = {at: raw for at, (_, raw) in enumerate(finished) if raw is not None}
    is_cut = not ended or message.get("stop_reason") in _CUT_OFF
    if is_cut and drafts and not drafts[-1].start.get("input"):
        streamed.setdefault(len(drafts) - 1, "")  # the `{}` that a call begins with is no input
    content = [block for block, _ in finished]
    reply = read_body(
        {"stop_reason": None, **message, "content": content, "usage": usage}, streamed
    )
    choices = tuple(chat_reply.with_defects(c, list(dict.fromkeys(defects))) for c in reply.choices)
    early = problem("ended_early", "the stream ended with no stop_reason or message_stop")
    faults = [] if defects else list(stream_faults.of_messages_events(events))
    for draft in drafts:
        faults += repeated_text(draft.fragments.get("text", ()))
    return replace(
        reply,
        choices=choices,
        problem=reply.problem if ended else early,
        client_faults=tuple(faults),
    )
