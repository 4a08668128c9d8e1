"""A captured request of any format in chat-completions form, which is how suites are written."""

from collections.abc import Iterator
from typing import Any

from invary_ci.wire.values import as_text, mapping, sequence, string

Json = dict[str, Any]

_KEPT_BY_THE_PROVIDER = ("previous_response_id", "conversation", "prompt", "container")
_REASONING = ("thinking", "redacted_thinking", "reasoning")
_STATE = "part of its conversation is stored at the provider"
_BUILT_IN = "it uses a tool that is built into the provider"


class NoChatForm(Exception):
    """Says why a case cannot ask what this request asked."""


def wire_of(request: Json) -> str | None:
    """The format, where the request alone shows it."""
    if "messages" not in request:
        return "responses" if "input" in request else None
    messages = map(mapping, sequence(request["messages"]))
    kinds = [mapping(part).get("type") for m in messages for part in sequence(m.get("content"))]
    is_messages = (
        any(key in request for key in ("system", "stop_sequences", "anthropic_version"))
        or any("input_schema" in mapping(tool) for tool in sequence(request.get("tools")))
        or any(kind in ("tool_use", "tool_result", "image") for kind in kinds)
    )
    return "messages" if is_messages else None


def chat_form(request: Json, wire: str) -> Json:
    if wire not in ("messages", "responses"):
        return request
    if any(request.get(key) for key in _KEPT_BY_THE_PROVIDER):
        raise NoChatForm(_STATE)
    if request.get("mcp_servers"):
        raise NoChatForm(_BUILT_IN)
    form = _from_messages(dict(request)) if wire == "messages" else _from_responses(dict(request))
    return {key: value for key, value in form.items() if value not in (None, [], {})}


def loses_detail(request: Json, wire: str) -> bool:
    """Whether the chat form lacks something that the model saw: reasoning, or a mark of error."""
    items = [*map(mapping, sequence(request.get("messages") or request.get("input")))]
    parts = [mapping(part) for item in items for part in sequence(item.get("content"))]
    return wire != "chat" and any(
        each.get("type") in _REASONING or each.get("is_error") for each in (*items, *parts)
    )


def _from_messages(request: Json) -> Json:
    request.pop("anthropic_version", None)
    system = request.pop("system", None)
    messages = [{"role": "system", "content": _content(system)}] if system else []
    for message in map(mapping, sequence(request.get("messages"))):
        messages += _turn(message)
    choice = mapping(request.pop("tool_choice", None))
    forced = {"type": "function", "function": {"name": choice.get("name")}}
    kind = choice.get("type")
    output = dict(mapping(request.pop("output_config", None)))
    shape = mapping(output.pop("format", None) or request.pop("output_format", None))
    stop = request.pop("stop_sequences", None)
    return request | {
        "messages": messages,
        "tools": [
            _tool(mapping(tool), (None, "custom")) for tool in sequence(request.get("tools"))
        ],
        "tool_choice": forced if kind == "tool" else "required" if kind == "any" else kind,
        "parallel_tool_calls": False if choice.get("disable_parallel_tool_use") else None,
        "stop": stop,
        "output_config": output,
        "response_format": _response_format({"name": "reply", **shape} if shape else {}),
    }


def _turn(message: Json) -> Iterator[Json]:
    role, content = message.get("role"), message.get("content")
    calls, said = [], []
    for block in map(mapping, sequence(content)):
        if block.get("type") == "tool_result":
            yield _result(block.get("tool_use_id"), block.get("content"))
        elif block.get("type") == "tool_use":
            calls.append(_call(block.get("id"), block.get("name"), block.get("input")))
        elif block.get("type") not in _REASONING:
            said.append(block)
    if calls:
        yield {"role": role, "content": _content(said) or None, "tool_calls": calls}
    elif said or isinstance(content, str):
        yield {"role": role, "content": _content(said or content)}


def _from_responses(request: Json) -> Json:
    instructions, given = request.pop("instructions", None), request.pop("input", None)
    messages: list[Json] = [{"role": "system", "content": instructions}] if instructions else []
    tools = list(sequence(request.get("tools")))
    items = [{"role": "user", "content": given}] if isinstance(given, str) else sequence(given)
    for item in map(mapping, items):
        kind = item.get("type") or "message"
        if kind == "message" and "role" in item:
            messages.append({"role": item["role"], "content": _content(item.get("content"))})
        elif kind == "function_call":
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": None})
            call = _call(item.get("call_id"), item.get("name"), item.get("arguments"))
            messages[-1].setdefault("tool_calls", []).append(call)
        elif kind == "function_call_output":
            messages.append(_result(item.get("call_id"), item.get("output")))
        elif kind == "additional_tools":
            tools += sequence(item.get("tools"))
        elif kind != "reasoning":
            raise NoChatForm(_STATE if kind in ("item_reference", "message") else _BUILT_IN)
    text = dict(mapping(request.pop("text", None)))
    shape, limit = mapping(text.pop("format", None)), request.pop("max_output_tokens", None)
    return request | {
        "messages": messages,
        "tools": [_tool(mapping(tool), ("function",)) for tool in tools],
        "tool_choice": _wrapped(request.get("tool_choice")),
        "max_completion_tokens": limit,
        "text": text,
        "response_format": _response_format(shape),
    }


def _wrapped(choice: Any) -> Any:
    """With the wrappers that chat completions put around a tool's name."""
    if not isinstance(choice, dict):
        return choice
    if choice.get("type") == "allowed_tools":
        limits = {
            "mode": choice.get("mode"),
            "tools": [*map(_wrapped, sequence(choice.get("tools")))],
        }
        return {"type": "allowed_tools", "allowed_tools": limits}
    return {"type": "function", "function": {"name": choice.get("name")}}


def _response_format(shape: Json) -> Json | None:
    if shape.get("type") == "json_schema":
        inner = {key: value for key, value in shape.items() if key != "type"}
        return {"type": "json_schema", "json_schema": inner}
    return shape if shape.get("type") == "json_object" else None


def _tool(tool: Json, own_types: tuple[str | None, ...]) -> Json:
    if tool.get("type") not in own_types:
        raise NoChatForm(_BUILT_IN)
    function = {
        "parameters" if key == "input_schema" else key: value
        for key, value in tool.items()
        if key not in ("type", "cache_control") and value is not None
    }
    return {"type": "function", "function": function}


def _call(call_id: Any, name: Any, arguments: Any) -> Json:
    function = {"name": name, "arguments": as_text(arguments or {})}
    return {"id": call_id, "type": "function", "function": function}


def _result(call_id: Any, content: Any) -> Json:
    return {"role": "tool", "tool_call_id": call_id, "content": _content(content)}


def _content(content: Any) -> Any:
    if not isinstance(content, list):
        return string(content)
    parts = [_part(mapping(part)) for part in content]
    return parts[0]["text"] if len(parts) == 1 and "text" in parts[0] else parts or ""


def _part(part: Json) -> Json:
    kind, source = part.get("type"), mapping(part.get("source"))
    if kind in ("text", "input_text", "output_text", "refusal"):
        return {"type": "text", "text": string(part.get("text") or part.get("refusal"))}
    if kind == "input_image" and part.get("image_url"):
        detail = {"detail": part["detail"]} if part.get("detail", "auto") != "auto" else {}
        return {"type": "image_url", "image_url": {"url": part["image_url"], **detail}}
    if kind == "image" and source.get("type") in ("base64", "url"):
        url = source.get("url") or f"data:{source.get('media_type')};base64,{source.get('data')}"
        return {"type": "image_url", "image_url": {"url": url}}
    raise NoChatForm("it holds content other than text, images and calls")
