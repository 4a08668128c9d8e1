"""OpenAI Responses: the format, and a prompt as its request."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from invary_ci.wire import responses_reply
from invary_ci.wire.chat_reply import text_of
from invary_ci.wire.common_keys import read_request
from invary_ci.wire.request import Prompt, encoded, renamed
from invary_ci.wire.typed_events import read_typed_events
from invary_ci.wire.values import as_text, mapping, sequence
from invary_ci.wire.wire_format import Json, WireFormat

_RENAMED = {"max_tokens": "max_output_tokens", "max_completion_tokens": "max_output_tokens"}


def _request(model: str, prompt: Prompt, params: Mapping[str, Any]) -> bytes:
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


def _tool(function: dict[str, Any]) -> dict[str, Any]:
    # Left to itself, this format makes a tool strict, and so its optional fields required.
    defaults = {"parameters": {"type": "object", "properties": {}}, "strict": False}
    absent = {key: value for key, value in defaults.items() if function.get(key) is None}
    return {"type": "function", **function, **absent}


def _flat(choice: Any) -> Any:
    """Without the wrappers that chat completions put around a tool's name."""
    if not isinstance(choice, dict):
        return choice
    flat: dict[str, Any] = {}
    for key, value in choice.items():
        flat |= mapping(value) if key in ("function", "allowed_tools") else {key: value}
    return flat | ({"tools": [*map(_flat, sequence(flat["tools"]))]} if "tools" in flat else {})


def _items(message: dict[str, Any]) -> Iterator[dict[str, Any]]:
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


def _part(part: dict[str, Any], role: str) -> dict[str, Any]:
    if part.get("type") == "text":
        return part | {"type": "output_text" if role == "assistant" else "input_text"}
    if part.get("type") == "image_url":
        image = mapping(part.get("image_url"))
        detail = image.get("detail", "auto")
        return {"type": "input_image", "image_url": image.get("url"), "detail": detail}
    return part


def _result(call_id: Any, output: str) -> dict[str, Any]:
    return {"type": "function_call_output", "call_id": call_id, "output": output}


def _without_reasoning(echo: Sequence[Json]) -> list[Json]:
    # An item that keeps its id is refused without the reasoning item that came before it.
    kept = (item for item in echo if item.get("type") != "reasoning")
    return [{key: value for key, value in item.items() if key != "id"} for item in kept]


FORMAT = WireFormat(
    name="responses",
    path="/responses",
    write=_request,
    is_request=lambda body: "input" in body and "messages" not in body,
    read_request=read_request,
    least_token_limit=16,
    is_body=responses_reply.is_body,
    read_body=responses_reply.read_body,
    is_event=responses_reply.is_event,
    read_stream=partial(read_typed_events, read=responses_reply.read_events),
    last_events=responses_reply.LAST_EVENTS,
    read_part=responses_reply.read_part,
    echo_without_reasoning=_without_reasoning,
)
