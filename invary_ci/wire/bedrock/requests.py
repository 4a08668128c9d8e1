"""Converse's requests and blocks. They are Messages under other names, so that does most work."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from invary_ci.wire import common_keys
from invary_ci.wire.chat_form import STORED, NoChatForm, loses_detail
from invary_ci.wire.messages import requests as messages
from invary_ci.wire.request import Prompt, Request, encoded, request_bytes
from invary_ci.wire.values import Json, as_text, dig, loads, mapping, sequence, string

_INFERENCE = {
    "max_tokens": "maxTokens",
    "temperature": "temperature",
    "top_p": "topP",
    "stop_sequences": "stopSequences",
}
SETTINGS = _INFERENCE | {"stop": "stopSequences", "max_completion_tokens": "maxTokens"}
_MODELS_OWN = "additionalModelRequestFields"
_CONVERSATION = ("system", "messages", "toolConfig")
_OWN_KEYS = {
    *("modelId", "inferenceConfig", "toolConfig", "outputConfig", "guardrailConfig", _MODELS_OWN),
    *("additionalModelResponseFieldPaths", "promptVariables", "requestMetadata"),
    *("performanceConfig", "serviceTier", "projectIdentifier"),
}


def is_request(body: Mapping[str, Any]) -> bool:
    if "messages" not in body:
        return "promptVariables" in body
    if not _OWN_KEYS.isdisjoint(body):
        return True
    first = sequence(dig(next(iter(sequence(body["messages"])), None), "content"))
    is_untyped = bool(first) and all(len(mapping(block)) == 1 for block in first)
    return is_untyped and body.keys() <= {"model", "stream", *_CONVERSATION}


def write_request(model: str, prompt: Prompt, params: Mapping[str, Any]) -> bytes:
    """A param that Converse does not know goes to the model itself, as `thinking` does."""
    own = {key: value for key, value in params.items() if key in _OWN_KEYS}
    others = {key: value for key, value in params.items() if key not in _OWN_KEYS}
    if "max_completion_tokens" not in others:
        others.setdefault("max_tokens", None)  # only Messages demands a limit
    others.pop("parallel_tool_calls", None)  # Converse has no such switch
    given = json.loads(messages.write_request(model, prompt, others))
    shape = mapping(given.get("output_config")).pop("format", None)
    tools, choice = given.pop("tools", None), mapping(given.pop("tool_choice", None))
    if choice.get("type") == "none":  # it has no such choice, and needs the tools of past calls
        has_called = prompt.turns or any(each.get("tool_calls") for each in prompt.messages)
        tools, choice = tools if has_called else None, {}
    body = {
        "model": given.pop("model"),
        "system": from_messages(given.pop("system", None)) or None,
        "messages": _alternating(given.pop("messages")),
        "stream": given.pop("stream", None),
    }
    sections: dict[str, Json] = {
        "toolConfig": _tool_config(tools, choice) if tools else {},
        "inferenceConfig": {name: given.pop(k) for k, name in _INFERENCE.items() if k in given},
        "outputConfig": {"textFormat": _text_format(shape)} if shape else {},
        _MODELS_OWN: {key: value for key, value in given.items() if value != {}},
    }
    for key, section in sections.items():
        if (more := own.get(key, {})) is not None:
            merged = section | mapping(more)
            own[key] = {name: value for name, value in merged.items() if value is not None} or None
    return encoded(body, own)


def _alternating(turns: list[Json]) -> list[Json]:
    """Converse refuses two messages in a row from one side."""
    joined: list[Json] = []
    for turn in turns:
        if not joined or joined[-1]["role"] != turn["role"]:
            joined.append({"role": turn["role"], "content": []})
        joined[-1]["content"] += from_messages(turn["content"])
    return joined


def _tool_config(tools: list[Json], choice: Json) -> Json:
    specs = [
        {key: tool[key] for key in ("name", "description", "strict") if tool.get(key)}
        | {"inputSchema": {"json": tool["input_schema"]}}
        for tool in tools
    ]
    config: Json = {"tools": [{"toolSpec": spec} for spec in specs]}
    if kind := choice.get("type"):
        config["toolChoice"] = {kind: {"name": choice.get("name")} if kind == "tool" else {}}
    return config


def _text_format(shape: Json) -> Json:
    schema = {"name": "reply", "schema": request_bytes(dig(shape, "schema")).decode()}
    return {"type": "json_schema", "structure": {"jsonSchema": schema}}


def read_request(body: Mapping[str, Any]) -> Request:
    request = common_keys.read_request(_as_messages(body))
    is_stored = ":prompt/" in request.model or "promptVariables" in body
    return replace(
        request,
        body=body,
        settings={key: value for key, value in body.items() if key not in _CONVERSATION},
        token_limit_key="maxTokens" if request.token_limit else "",
        keeps_stop=True,  # some models leave it in
        is_partial=is_stored,
        tools=request.tools or (None if is_stored else []),
    )


def chat_params(params: Mapping[str, Any]) -> Json:
    """What a suite's params ask of a reply, which is no more than Converse was told."""
    untold = ("model", "system", "messages", "tools", "parallel_tool_calls")
    asked = {key: value for key, value in _as_messages(params).items() if key not in untold}
    return asked | {"include_stop_str_in_output": True}


def in_chat_form(body: Json) -> Json:
    if "promptVariables" in body:
        raise NoChatForm(STORED)
    return messages.in_chat_form(_as_messages(body) | {"requestMetadata": None})


def loses_in_chat_form(body: Json) -> bool:
    return loses_detail(_as_messages(body))


def without_reasoning(echo: Sequence[Json]) -> list[Json]:
    return [
        turn | {"content": [block for block in turn["content"] if "reasoningContent" not in block]}
        for turn in echo
    ]


def _as_messages(body: Mapping[str, Any]) -> Json:
    rest = dict(body)
    inference, tools, output, models_own = (
        dict(mapping(rest.pop(key, None)))
        for key in ("inferenceConfig", "toolConfig", "outputConfig", _MODELS_OWN)
    )
    request = models_own | rest | {k: inference[n] for k, n in _INFERENCE.items() if n in inference}
    request["model"] = request.pop("modelId", None) or body.get("model")
    request["system"] = to_messages(body.get("system"))
    request["messages"] = [
        turn | {"content": to_messages(turn.get("content"))}
        for turn in map(mapping, sequence(body.get("messages")))
    ]
    if tools:
        listed = map(mapping, sequence(tools.get("tools")))
        request["tools"] = [_tool(tool) for tool in listed if "cachePoint" not in tool]
    for kind, fields in mapping(tools.get("toolChoice")).items():
        request["tool_choice"] = {"type": kind, **mapping(fields)}
    if schema := string(dig(output.pop("textFormat", None), "structure", "jsonSchema", "schema")):
        shape = {"type": "json_schema", "schema": loads(schema)}
        request["output_config"] = mapping(request.get("output_config")) | {"format": shape}
    return request | ({"outputConfig": output} if output else {})


def _tool(tool: Json) -> Json:
    if name := string(dig(tool, "systemTool", "name")):
        return {"type": name, "name": name}
    spec = dict(mapping(tool.get("toolSpec")))
    schema = dig(spec.pop("inputSchema", None), "json")
    return spec | {"input_schema": schema}


def to_messages(blocks: Any) -> list[Json]:
    """A mark for the cache is no content."""
    return [
        _read_block(block) for block in map(mapping, sequence(blocks)) if "cachePoint" not in block
    ]


def _read_block(block: Json) -> Json:
    match block:
        case {"text": text} | {"guardContent": {"text": {"text": text}}}:
            return {"type": "text", "text": text}
        case {"json": value}:
            return {"type": "text", "text": as_text(value)}
        case {"citationsContent": {"content": list(cited)}}:
            return {"type": "text", "text": "".join(string(dig(each, "text")) for each in cited)}
        case {"reasoningContent": {"reasoningText": dict(thought)}}:
            return {"type": "thinking", "thinking": thought.get("text")}
        case {"reasoningContent": _}:
            return {"type": "redacted_thinking"}
        case {"toolUse": dict(use)}:
            kind = "server_tool_use" if use.get("type") == "server_tool_use" else "tool_use"
            return use | {"type": kind, "id": use.get("toolUseId")}
        case {"toolResult": dict(result)}:
            return {
                "type": "tool_result",
                "tool_use_id": result.get("toolUseId"),
                "content": to_messages(result.get("content")),
            } | ({"is_error": True} if result.get("status") == "error" else {})
        case {"image": {"format": kind, "source": {"bytes": data}}}:
            source = {"type": "base64", "media_type": f"image/{kind}", "data": data}
            return {"type": "image", "source": source}
    return {"type": next(iter(block), None), **block}


def from_messages(content: Any) -> list[Json]:
    """A block that has no type is Converse's already."""
    if not isinstance(content, list):
        return [{"text": content}] if content else []
    return list(map(_written_block, content))


def _written_block(block: Json) -> Json:
    match block:
        case {"type": "text", "text": text}:
            return {"text": text}
        case {"type": "thinking", "thinking": text}:
            return {"reasoningContent": {"reasoningText": {"text": text}}}
        case {"type": "tool_use", "id": call_id, "name": name, "input": given}:
            return {"toolUse": {"toolUseId": call_id, "name": name, "input": given}}
        case {"type": "tool_result", "tool_use_id": call_id, "content": result}:
            return {"toolResult": {"toolUseId": call_id, "content": from_messages(result)}}
        case {"type": "image", "source": {"media_type": str(kind), "data": data}}:
            return {"image": {"format": kind.removeprefix("image/"), "source": {"bytes": data}}}
    return block
