"""Reads a request in the keys of chat completions, Messages and Responses at once.

Gateways take one format's keys in another's body, and so do a suite's `params`.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from invary_ci.wire.reply import ToolCall
from invary_ci.wire.request import Message, Request, ToolChoice, name_in, unwrapped
from invary_ci.wire.values import as_text, count, dig, loads, mapping, sequence, string

_NO_SETTINGS = frozenset(("system", "instructions", "input", "messages", "tools"))
_OF_A_QUESTION = {"messages", "input", "prompt", "response_format", "text", "output_config"}
# With these the server adds tools that the request does not list.
_STORED_TOOLS = ("prompt", "agent", "agent_id")
# Where a request sets several, servers go by the newer name.
TOKEN_LIMITS = ("max_completion_tokens", "max_output_tokens", "max_tokens")
_FORMAT_PLACES = (
    ("response_format",),
    ("text", "format"),
    ("output_config", "format"),
    ("output_format",),
)
# Each vendor's switch for reasoning, and the value that turns it off.
_THINKING_SWITCHES = {
    ("enable_thinking",): False,
    ("chat_template_kwargs", "enable_thinking"): False,
    ("chat_template_kwargs", "thinking"): False,
    ("thinking", "type"): "disabled",
    ("reasoning_effort",): "none",
    ("reasoning", "effort"): "none",
    ("reasoning", "enabled"): False,
}


def read_request(body: Mapping[str, Any]) -> Request:
    key = next((key for key in TOKEN_LIMITS if key in body and count(body[key])), "")
    stop = body.get("stop") or body.get("stop_sequences")
    formats = (mapping(dig(body, *place)) for place in _FORMAT_PLACES if place[0] in body)
    output = next((f for f in formats if f.get("type") in ("json_object", "json_schema")), None)
    if output is None and ("guided_json" in body or "structured_outputs" in body):
        output = _vllm_format(body)
    turns = body.get("messages") or body.get("input")
    last = mapping((sequence(body.get("messages")) or [None])[-1])
    temperature = body.get("temperature")
    return Request(
        body=body,
        model=string(body.get("model")),
        messages=tuple(_messages(body, turns)),
        prefill=string(last.get("content")) if last.get("role") == "assistant" else "",
        is_fragment=_OF_A_QUESTION.isdisjoint(body),
        tools=_tools(body),
        tool_choice=_tool_choice(body.get("tool_choice") or body.get("function_call")),
        settings={key: value for key, value in body.items() if key not in _NO_SETTINGS},
        temperature=temperature if isinstance(temperature, int | float) else None,
        is_guided=bool(body.get("guided_json")),
        keeps_stop=bool(body.get("include_stop_str_in_output")),
        json_output=output is not None,
        output_schema=_schema_in(output) if output else None,
        is_strict=output is not None and _is_strict(output, body),
        token_limit=body[key] if key else None,
        token_limit_key=key,
        stop=tuple(filter(None, map(string, sequence(stop) or [stop]))) if stop else (),
        one_call=body.get("parallel_tool_calls") is False
        or dig(body, "tool_choice", "disable_parallel_tool_use") is True,
        usage=dig(body, "stream_options", "include_usage") is True,
        logprobs=body.get("logprobs") is True,
        thinking_off=_thinking_off(body),
        choices=count(body.get("n")) or 1,
        stream=body.get("stream") is True,
        is_partial=bool(body.get("prompt") or body.get("preset")),
    )


def _messages(body: Mapping[str, Any], turns: Any) -> Iterator[Message]:
    for key in ("system", "instructions"):
        if body.get(key):
            yield _message({"role": "system", "content": body[key]})
    if isinstance(turns, list):
        yield from map(_message, turns)
    elif turns:
        yield Message("user", (turns,))


def _message(turn: Any) -> Message:
    fields = mapping(turn)
    role, content = string(fields.get("role")), fields.get("content")
    if fields.get("type") == "function_call":
        return Message("assistant", (), (_call(fields.get("call_id"), fields),))
    if not (role or content or "tool_calls" in fields) or fields.get("type") == "reasoning":
        return Message(string(fields.get("type")) or "message", (turn,))
    parts, calls = [], []
    for part in content if isinstance(content, list) else filter(None, [content]):
        if isinstance(part, str):
            parts.append(part)
        elif dig(part, "type") in ("tool_use", "function_call"):
            calls.append(_call(part.get("id"), part))
        else:
            parts.append(string(dig(part, "text")) or part)
    calls += (_call(dig(call, "id"), call) for call in sequence(fields.get("tool_calls")))
    return Message(role or "message", tuple(parts), tuple(calls))


def _call(call_id: Any, call: Any) -> ToolCall:
    function = mapping(unwrapped(call))
    arguments = function.get("arguments", function.get("input"))
    return ToolCall(string(call_id), name_in(call), as_text(arguments))


def _tools(body: Mapping[str, Any]) -> list[Any] | None:
    listed = body.get("tools") or body.get("functions") or []
    tools = list(listed) if isinstance(listed, list | tuple) else [listed]
    for item in map(mapping, sequence(body.get("input"))):
        if item.get("type") in ("additional_tools", "tool_search_output"):
            tools += sequence(item.get("tools"))
    return None if not tools and any(map(body.get, _STORED_TOOLS)) else tools


def _tool_choice(choice: Any) -> ToolChoice | None:
    if mapping(choice).get("type") in ("none", "any"):
        choice = mapping(choice)["type"]
    if choice == "none":
        return ToolChoice(allowed=frozenset())
    if choice in ("required", "any"):
        return ToolChoice(required=True)
    choice = mapping(choice)
    if choice.get("type") == "allowed_tools":
        limits = mapping(choice.get("allowed_tools")) or choice
        names = frozenset(name_in(tool) for tool in sequence(limits.get("tools")))
        return ToolChoice(limits.get("mode") == "required", names)
    name = name_in(choice)
    return ToolChoice(True, frozenset([name])) if name else None


def _vllm_format(body: Mapping[str, Any]) -> dict[str, Any] | None:
    given = {"schema": body.get("guided_json") or dig(body, "structured_outputs", "json")}
    return given | {"strict": True} if _schema_in(given) else None


def _thinking_off(body: Mapping[str, Any]) -> str:
    """Where two switches disagree, the server may go by either."""
    given = {
        ".".join(place): value == off
        for place, off in _THINKING_SWITCHES.items()
        if place[0] in body and (value := dig(body, *place)) is not None
    }
    return next(iter(given), "") if all(given.values()) else ""


def _is_strict(output: dict[str, Any], body: Mapping[str, Any]) -> bool:
    """The Messages format has no such switch: it always is."""
    is_set = dig(output, "json_schema", "strict") is True or output.get("strict") is True
    return is_set or "output_config" in body or "output_format" in body


def _schema_in(output: dict[str, Any]) -> dict[str, Any] | None:
    schema = dig(output, "json_schema", "schema") or output.get("schema")
    return mapping(loads(schema) if isinstance(schema, str) else schema) or None
