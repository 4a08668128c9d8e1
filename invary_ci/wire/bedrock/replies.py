"""Converse's replies and streams, read and written."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from invary_ci.common.text import quoted
from invary_ci.wire.bedrock.requests import from_messages, to_messages
from invary_ci.wire.draft import Draft, in_fragments
from invary_ci.wire.events import Block, Blocks, concluded
from invary_ci.wire.messages import replies as messages
from invary_ci.wire.problems import problem
from invary_ci.wire.reply import Choice, ClientFault, Reply, is_malformed_call
from invary_ci.wire.reply_parts import is_assistant
from invary_ci.wire.values import Json, as_text, count, dig, loads, mapping, sequence, string

_EVENTS = ("messageStart", "messageStop", "contentBlock")
_USAGE = {
    "input_tokens": "inputTokens",
    "output_tokens": "outputTokens",
    "cache_read_input_tokens": "cacheReadInputTokens",
    "cache_creation_input_tokens": "cacheWriteInputTokens",
}
_STOPS = {"limit": "max_tokens", "filter": "content_filtered"}
_ERRORS = {429: "ThrottlingException", 503: "ServiceUnavailableException"}


def is_body(body: Json) -> bool:
    return "output" in body and "stopReason" in body


def is_event(event: Json) -> bool:
    name = next(iter(event)) if len(event) == 1 else ""
    return name.startswith(_EVENTS) or "inputTokens" in mapping(dig(event, "metadata", "usage"))


def read_part(saved: Json) -> Reply | None:
    """An assistant message or a call, saved apart from its response."""
    message = mapping(dig(saved, "output", "message") or saved.get("message")) or saved
    blocks = [saved] if "toolUse" in saved else is_assistant(message) and message.get("content")
    if any(mapping(b).keys() & {"toolUse", "reasoningContent"} for b in sequence(blocks)):
        return read_body({"output": {"message": {"content": blocks}}})
    return None


def read_body(body: Json, streamed: dict[int, str] | None = None) -> Reply:
    reason, content = string(body.get("stopReason")), dig(body, "output", "message", "content")
    if reason == "content_filtered":
        return Reply(problem=problem("filtered", f"the reply was stopped with stopReason {reason}"))
    message = {
        "model": dig(body, "trace", "promptRouter", "invokedModelId"),
        "content": to_messages(content) if isinstance(content, list) or reason else None,
        "usage": _usage(mapping(body.get("usage"))),
    } | ({"stop_reason": reason} if "stopReason" in body else {})
    reply = messages.read_body(message, streamed)
    if not reply.choices:
        return reply
    choice = reply.choices[0]
    choice = replace(
        choice,
        envelope_defects=tuple(
            each.replace("stop_reason", "stopReason") for each in choice.envelope_defects
        ),
        rejection=f"stopReason is {reason}" if is_malformed_call(reason) else "",
        refused=reason == "guardrail_intervened",  # the text is the guardrail's, or masked by it
        echo=({"role": "assistant", "content": list(filter(_is_taken_back, sequence(content)))},),
    )
    return replace(reply, choices=(choice,), wire="bedrock")


def _is_taken_back(block: Any) -> bool:
    """Models send blank texts, which Converse refuses in a request."""
    return bool(mapping(block)) and ("text" not in block or bool(string(block["text"]).strip()))


def _usage(usage: Json) -> Json:
    by_life = {
        f"ephemeral_{dig(each, 'ttl')}_input_tokens": dig(each, "inputTokens")
        for each in sequence(usage.get("cacheDetails"))
    }
    return {key: usage.get(own) for key, own in _USAGE.items()} | {"cache_creation": by_life}


def read_events(events: Sequence[Json]) -> Reply:
    body: Json = {"stopReason": ""}
    blocks = Blocks()
    faults: list[ClientFault] = []
    for name, fields in ((name, mapping(f)) for event in events for name, f in event.items()):
        index = count(fields.get("contentBlockIndex"))
        if name in ("messageStop", "metadata"):
            body |= fields
        elif name.startswith("contentBlock") and type(fields.get("contentBlockIndex")) is not int:
            evidence = f"{name} has no `contentBlockIndex`: {quoted(fields, 120)}"
            faults.append(ClientFault("index", evidence))
        for kind, start in mapping(fields.get("start")).items():
            blocks.begin(index, mapping(start), kind)
        for kind, delta in mapping(fields.get("delta")).items():
            if kind == "toolUse" and not isinstance(dig(delta, "input"), str):
                blocks.defects.append("`input` in a delta is not a string")
            if kind != "citation":  # text and reasoning have no start
                new = delta if isinstance(delta, dict) else {"text": delta}
                blocks.add(index, new, None if kind == "toolUse" else {}, kind)
    streamed = blocks.inputs("input", is_cut=body["stopReason"] in ("", *messages.CUT_OFF))
    content = list(map(_whole, blocks.listed))
    reply = read_body(body | {"output": {"message": {"content": content}}}, streamed)
    faults += blocks.repeats()
    return concluded(reply, blocks.defects, faults, None if body["stopReason"] else "messageStop")


def _whole(block: Block) -> Json:
    if block.kind == "text":
        return {"text": block.text("text")}
    if block.kind == "toolUse":
        return {"toolUse": block.start | {"input": loads(block.text("input") or "{}")}}
    texts = {key: block.text(key) for key in block.fragments}
    if block.kind == "reasoningContent" and "redactedContent" not in texts:
        return {block.kind: {"reasoningText": {"text": ""} | texts}}
    return {block.kind: block.start | texts}


def draft_parts(choice: Choice) -> list[Json]:
    return [_part(block) for turn in choice.echo for block in turn["content"]]


def _part(block: Json) -> Json:
    use = mapping(block.get("toolUse"))
    if not use or use.get("type") == "server_tool_use":
        return block
    arguments = json.dumps(use.get("input"), ensure_ascii=False)
    call = {"id": use.get("toolUseId"), "name": use.get("name"), "arguments": arguments}
    return {"type": "call", **call}


def _block(part: Json) -> Json:
    return from_messages([messages.written_block(part)])[0] if part.get("type") == "call" else part


def write_body(draft: Draft) -> Json:
    tokens = {"inputTokens": draft.input_tokens, "outputTokens": draft.output_tokens}
    return {
        "output": {"message": {"role": "assistant", "content": list(map(_block, draft.parts))}},
        "stopReason": _STOPS.get(draft.stop, "tool_use" if draft.call_parts else "end_turn"),
        "usage": tokens | {"totalTokens": sum(tokens.values())},
        "metrics": {"latencyMs": 0},
    }


def write_events(draft: Draft, ended: bool) -> Iterator[Json]:
    yield {"messageStart": {"role": "assistant"}}
    for index, part in enumerate(draft.parts):
        at = {"contentBlockIndex": index}
        deltas: list[Json] = [
            {"text": block["text"]} for block in to_messages([part]) if "text" in block
        ]
        if use := dict(mapping(_block(part).get("toolUse"))):
            given = as_text(use.pop("input", {}))
            yield {"contentBlockStart": at | {"start": {"toolUse": use}}}
            fragments = in_fragments(part.get("arguments", given))
            deltas = [{"toolUse": {"input": each}} for each in fragments]
        elif thought := mapping(part.get("reasoningContent")):
            pieces = mapping(thought.get("reasoningText")) or thought
            deltas = [{"reasoningContent": {key: value}} for key, value in pieces.items()]
        yield from ({"contentBlockDelta": at | {"delta": delta}} for delta in deltas)
        yield {"contentBlockStop": at}
    if ended:
        body = write_body(draft)
        yield {"messageStop": {"stopReason": body["stopReason"]}}
        yield {"metadata": {key: body[key] for key in ("usage", "metrics")}}


def write_error(status: int, message: str) -> Json:
    return {"__type": _ERRORS.get(status, "InternalServerException"), "message": message}
