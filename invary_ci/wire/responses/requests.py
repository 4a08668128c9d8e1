"""OpenAI Responses: a prompt as its request, and its request in chat-completions form."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from invary_ci.wire import chat_form
from invary_ci.wire.chat_form import BUILT_IN, STORED, NoChatForm, chat_content
from invary_ci.wire.reply_parts import text_of
from invary_ci.wire.request import Prompt, encoded, renamed
from invary_ci.wire.values import Json, as_text, mapping, sequence

_RENAMED = {"max_tokens": "max_output_tokens", "max_completion_tokens": "max_output_tokens"}


def write_request(model: str, prompt: Prompt, params: Mapping[str, Any]) -> bytes:
    items = [item for message in prompt.messages for item in _items(message)]
    for turn in prompt.turns:
        items += [*turn.echo, *(_result(*result) for result in turn.results)]
    body = {
        "model": model,
        "input": items,
        "tools": [_tool(tool["function"]) for tool in prompt.tools] or None,
        "stream": prompt.stream or None,
    }
    own = renamed(params, _RENAMED)
    if output := mapping(own.get("response_format")):
        flat = {"type": output.get("type"), **mapping(output.get("json_schema"))}
        own |= {"response_format": None, "text": {"format": flat} | mapping(own.get("text"))}
    return encoded(body, own | {"tool_choice": _flat(own.get("tool_choice"))})


def _tool(function: Json) -> Json:
    # Left to itself, this format makes a tool strict, and so its optional fields required.
    defaults = {"parameters": {"type": "object", "properties": {}}, "strict": False}
    absent = {key: value for key, value in defaults.items() if function.get(key) is None}
    return {"type": "function", **function, **absent}


def _flat(choice: Any) -> Any:
    """Without the wrappers that chat completions put around a tool's name."""
    if not isinstance(choice, dict):
        return choice
    flat: Json = {}
    for key, value in choice.items():
        flat |= mapping(value) if key in ("function", "allowed_tools") else {key: value}
    return flat | ({"tools": [*map(_flat, sequence(flat["tools"]))]} if "tools" in flat else {})


def _items(message: Json) -> Iterator[Json]:
    role, content = message["role"], message.get("content")
    if role == "tool":
        yield _result(message.get("tool_call_id"), text_of(content))
        return
    if reasoning := message.get("reasoning_content"):
        parts = [{"type": "reasoning_text", "text": reasoning}]
        yield {"type": "reasoning", "summary": [], "content": parts}
    if isinstance(content, list):
        yield {"role": role, "content": [_part(mapping(part), role) for part in content]}
    elif content or not message.get("tool_calls"):
        yield {"role": role, "content": content or ""}
    for call in map(mapping, sequence(message.get("tool_calls"))):
        function = mapping(call.get("function"))
        yield {
            "type": "function_call",
            "call_id": call.get("id"),
            "name": function.get("name"),
            "arguments": as_text(function.get("arguments") or {}),
        }


def _part(part: Json, role: str) -> Json:
    if part.get("type") == "text":
        return part | {"type": "output_text" if role == "assistant" else "input_text"}
    if part.get("type") == "image_url":
        image = mapping(part.get("image_url"))
        detail = image.get("detail", "auto")
        return {"type": "input_image", "image_url": image.get("url"), "detail": detail}
    return part


def _result(call_id: Any, output: str) -> Json:
    return {"type": "function_call_output", "call_id": call_id, "output": output}


def without_reasoning(echo: Sequence[Json]) -> list[Json]:
    # An item that keeps its id is refused without the reasoning item that came before it.
    kept = (item for item in echo if item.get("type") != "reasoning")
    return [{key: value for key, value in item.items() if key != "id"} for item in kept]


def in_chat_form(body: Json) -> Json:
    request = dict(body)
    instructions, given = request.pop("instructions", None), request.pop("input", None)
    messages: list[Json] = [{"role": "system", "content": instructions}] if instructions else []
    tools = list(sequence(request.get("tools")))
    items = [{"role": "user", "content": given}] if isinstance(given, str) else sequence(given)
    for item in map(mapping, items):
        kind = item.get("type") or "message"
        if kind == "message" and "role" in item:
            messages.append({"role": item["role"], "content": chat_content(item.get("content"))})
        elif kind == "function_call":
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": None})
            call = chat_form.chat_call(item.get("call_id"), item.get("name"), item.get("arguments"))
            messages[-1].setdefault("tool_calls", []).append(call)
        elif kind == "function_call_output":
            messages.append(chat_form.chat_result(item.get("call_id"), item.get("output")))
        elif kind == "additional_tools":
            tools += sequence(item.get("tools"))
        elif kind != "reasoning":
            raise NoChatForm(STORED if kind in ("item_reference", "message") else BUILT_IN)
    text = dict(mapping(request.pop("text", None)))
    shape, limit = mapping(text.pop("format", None)), request.pop("max_output_tokens", None)
    request |= {
        "messages": messages,
        "tools": [chat_form.chat_tool(mapping(tool), ("function",)) for tool in tools],
        "tool_choice": _wrapped(request.get("tool_choice")),
        "max_completion_tokens": limit,
        "text": text,
        "response_format": chat_form.chat_response_format(shape),
    }
    return chat_form.as_case(request)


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
