"""Anthropic Messages: a prompt as its request, and its request in chat-completions form."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from invary_ci.wire import chat_form
from invary_ci.wire.chat_form import REASONING, chat_call, chat_content, chat_result, chat_tool
from invary_ci.wire.common_keys import read_request
from invary_ci.wire.request import SYSTEM_ROLES, Prompt, encoded, renamed
from invary_ci.wire.values import Json, dig, mapping, sequence, string

# The format demands a limit. This one leaves a thinking model room, and most models take it.
DEFAULT_MAX_TOKENS = 8192
_RENAMED = {"max_completion_tokens": "max_tokens", "stop": "stop_sequences"}
_OWN_CHOICES = ("auto", "any", "tool", "none")


def is_request(body: Mapping[str, Any]) -> bool:
    parts = (part for m in sequence(body.get("messages")) for part in sequence(dig(m, "content")))
    return "messages" in body and (
        any(key in body for key in ("system", "stop_sequences", "anthropic_version"))
        or any("input_schema" in mapping(tool) for tool in sequence(body.get("tools")))
        or any(dig(part, "type") in ("tool_use", "tool_result", "image") for part in parts)
    )


def write_request(model: str, prompt: Prompt, params: Mapping[str, Any]) -> bytes:
    system = [m for m in prompt.messages if m["role"] in SYSTEM_ROLES]
    messages: list[Json] = []
    for message in prompt.messages:
        if message["role"] == "tool":
            _add_result(messages, message.get("tool_call_id"), _content(message))
        elif message not in system:
            messages.append(_message(message))
    for turn in prompt.turns:
        messages += turn.echo
        for call_id, result in turn.results:
            _add_result(messages, call_id, result)
    texts = (block.get("text") for m in system for block in _blocks(m))
    body = {
        "model": model,
        "max_tokens": DEFAULT_MAX_TOKENS,
        "system": "\n\n".join(map(string, texts)) or None,
        "messages": messages,
        "tools": [_tool(tool["function"]) for tool in prompt.tools] or None,
        "stream": prompt.stream or None,
    }
    return encoded(body, _params(_with_format(params)))


def _with_format(params: Mapping[str, Any]) -> Mapping[str, Any]:
    """This format has no JSON mode without a schema."""
    schema = dig(params.get("response_format"), "json_schema", "schema")
    if schema is None:
        return params
    config = {"format": {"type": "json_schema", "schema": schema}}
    config |= mapping(params.get("output_config"))
    return {**params, "response_format": None, "output_config": config}


def _params(params: Mapping[str, Any]) -> Json:
    own = renamed(params, _RENAMED)
    if isinstance(own.get("stop_sequences"), str):
        own["stop_sequences"] = [own["stop_sequences"]]
    choice = own.get("tool_choice")
    if choice is not None and mapping(choice).get("type") not in _OWN_CHOICES:
        demand = read_request(own).tool_choice
        if demand is None or not demand.required:
            choice = {"type": "none" if demand and not demand.allowed else "auto"}
        elif demand.allowed and len(demand.allowed) == 1:
            choice = {"type": "tool", "name": min(demand.allowed)}
        else:
            choice = {"type": "any"}
    if own.pop("parallel_tool_calls", None) is False and choice != {"type": "none"}:
        choice = {**(choice or {"type": "auto"}), "disable_parallel_tool_use": True}
    return own | {"tool_choice": choice}


def _tool(function: Json) -> Json:
    schema = function.get("parameters") or {"type": "object", "properties": {}}
    return {k: v for k, v in function.items() if k != "parameters"} | {"input_schema": schema}


def _message(message: Json) -> Json:
    thinking, calls = message.get("reasoning_content"), sequence(message.get("tool_calls"))
    if not thinking and not calls:
        return {"role": message["role"], "content": _content(message)}
    blocks = [{"type": "thinking", "thinking": thinking, "signature": ""}] if thinking else []
    blocks += _blocks(message)
    for call, name, arguments in chat_form.calls_of(message):
        blocks.append({"type": "tool_use", "id": call.get("id"), "name": name, "input": arguments})
    return {"role": message["role"], "content": blocks}


def _add_result(messages: list[Json], call_id: Any, content: Any) -> None:
    """The results of one turn's calls must stand in one message."""
    block = {"type": "tool_result", "tool_use_id": call_id, "content": content}
    last = sequence(messages[-1]["content"]) if messages else []
    if last and mapping(last[-1]).get("type") == "tool_result":
        last.append(block)
    else:
        messages.append({"role": "user", "content": [block]})


def _content(message: Json) -> Any:
    content = message.get("content")
    return _blocks(message) if isinstance(content, list) else content or ""


def _blocks(message: Json) -> list[Json]:
    return list(map(_block, chat_form.parts_of(message)))


def _block(part: Json) -> Json:
    if part.get("type") != "image_url":
        return part
    url = string(mapping(part.get("image_url")).get("url"))
    if inline := chat_form.DATA_URL.fullmatch(url):
        source = {"type": "base64", "media_type": inline[1], "data": inline[2]}
        return {"type": "image", "source": source}
    return {"type": "image", "source": {"type": "url", "url": url}}


def without_reasoning(echo: Sequence[Json]) -> list[Json]:
    return [
        turn | {"content": [each for each in turn["content"] if each.get("type") not in REASONING]}
        for turn in echo
    ]


def in_chat_form(body: Json) -> Json:
    request = dict(body)
    request.pop("anthropic_version", None)
    system = request.pop("system", None)
    messages = [{"role": "system", "content": chat_content(system)}] if system else []
    for message in map(mapping, sequence(request.get("messages"))):
        messages += _turn(message)
    choice = mapping(request.pop("tool_choice", None))
    forced = {"type": "function", "function": {"name": choice.get("name")}}
    kind = choice.get("type")
    output = dict(mapping(request.pop("output_config", None)))
    shape = mapping(output.pop("format", None) or request.pop("output_format", None))
    stop = request.pop("stop_sequences", None)
    request |= {
        "messages": messages,
        "tools": [
            chat_tool(mapping(tool), (None, "custom")) for tool in sequence(request.get("tools"))
        ],
        "tool_choice": forced if kind == "tool" else "required" if kind == "any" else kind,
        "parallel_tool_calls": False if choice.get("disable_parallel_tool_use") else None,
        "stop": stop,
        "output_config": output,
        "response_format": chat_form.chat_response_format(
            {"name": "reply", **shape} if shape else {}
        ),
    }
    return chat_form.as_case(request)


def _turn(message: Json) -> Iterator[Json]:
    role, content = message.get("role"), message.get("content")
    calls, said = [], []
    for block in map(mapping, sequence(content)):
        if block.get("type") == "tool_result":
            yield chat_result(block.get("tool_use_id"), block.get("content"))
        elif block.get("type") == "tool_use":
            calls.append(chat_call(block.get("id"), block.get("name"), block.get("input")))
        elif block.get("type") not in REASONING:
            said.append(block)
    if calls:
        yield {"role": role, "content": chat_content(said) or None, "tool_calls": calls}
    elif said or isinstance(content, str):
        yield {"role": role, "content": chat_content(said or content)}
