"""Putting a request in the terms of chat completions, which is how suites are written, and back.

In such a view, what has no name there stays as it came. `as_case` then refuses that.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Any

from msgspec.structs import replace

from invary_ci.wire.common_keys import read_request
from invary_ci.wire.request import Request, name_in, renamed, unwrapped
from invary_ci.wire.values import Json, as_text, dig, loads, mapping, sequence, string

_KEPT_BY_THE_PROVIDER = ("previous_response_id", "conversation", "prompt", "container")
DATA_URL = re.compile(r"data:([^;,]+);base64,(.*)", re.DOTALL)
REASONING = ("thinking", "redacted_thinking", "reasoning")
STORED = "part of its conversation is stored at the provider"
BUILT_IN = "it uses a tool that is built into the provider"


class NoChatForm(Exception):
    """Says why a case cannot ask what this request asked."""


def as_case(view: Json) -> Json:
    """Raises NoChatForm."""
    if any(map(view.get, _KEPT_BY_THE_PROVIDER)):
        raise NoChatForm(STORED)
    if view.get("mcp_servers") or any(dig(tool, "type") != "function" for tool in view["tools"]):
        raise NoChatForm(BUILT_IN)
    parts = (part for message in view["messages"] for part in parts_of(message))
    if any(part.get("type") not in ("text", "image_url") for part in parts):
        raise NoChatForm("it holds content other than text, images and calls")
    return {key: value for key, value in view.items() if value not in (None, [], {})}


def loses_detail(request: Json) -> bool:
    """Whether the chat form lacks something that the model saw: reasoning, or a mark of error."""
    items = [*map(mapping, sequence(request.get("messages") or request.get("input")))]
    parts = [mapping(part) for item in items for part in sequence(item.get("content"))]
    return any(each.get("type") in REASONING or each.get("is_error") for each in (*items, *parts))


def chat_response_format(shape: Json) -> Json | None:
    if shape.get("type") == "json_schema":
        inner = {key: value for key, value in shape.items() if key != "type"}
        return {"type": "json_schema", "json_schema": inner}
    return shape if shape.get("type") == "json_object" else None


def chat_tool(tool: Json, own_types: tuple[str | None, ...]) -> Json:
    if tool.get("type") not in own_types:
        return tool
    function = {
        "parameters" if key == "input_schema" else key: value
        for key, value in tool.items()
        if key not in ("type", "cache_control") and value is not None
    }
    return {"type": "function", "function": function}


def chat_call(call_id: Any, name: Any, arguments: Any) -> Json:
    function = {"name": name, "arguments": as_text(arguments or {})}
    return {"id": call_id, "type": "function", "function": function}


def chat_result(call_id: Any, content: Any) -> Json:
    return {"role": "tool", "tool_call_id": call_id, "content": chat_content(content)}


def chat_content(content: Any) -> Any:
    if not isinstance(content, list):
        return string(content)
    parts = [_part(mapping(part)) for part in content]
    return parts[0]["text"] if len(parts) == 1 and parts[0].get("type") == "text" else parts or ""


def _part(part: Json) -> Json:
    kind, source = part.get("type"), mapping(part.get("source"))
    if kind in ("text", "input_text", "output_text", "refusal"):
        return {"type": "text", "text": string(part.get("text") or part.get("refusal"))}
    if kind == "input_image" and part.get("image_url"):
        detail = {"detail": part["detail"]} if part.get("detail", "auto") != "auto" else {}
        return {"type": "image_url", "image_url": {"url": part["image_url"], **detail}}
    if kind == "image" and source.get("type") in ("base64", "url"):
        return image_part(source.get("media_type"), source.get("data"), source.get("url"))
    return part


def nested(params: Mapping[str, Any], key: str, names: Mapping[str, str]) -> Json:
    """With the params that `names` has moved under `key`. What is there already wins."""
    moved = renamed({name: params[name] for name in names if name in params}, names)
    if isinstance(stop := moved.get(names["stop"]), str):
        moved[names["stop"]] = [stop]
    rest = {name: value for name, value in params.items() if name not in names}
    return rest | {key: present(moved | mapping(params.get(key)))}


def flattened(body: Mapping[str, Any], key: str, names: Mapping[str, str]) -> Json:
    """The reverse of `nested`."""
    own = present(mapping(body.get(key)))
    moved = {name: own.pop(theirs) for name, theirs in names.items() if theirs in own}
    return {**body, **moved, key: own}


def present(value: Json) -> Json:
    return {key: item for key, item in value.items() if item is not None}


def json_format(schema: Any) -> Json | None:
    """As a `response_format`. These servers enforce whatever schema they are given."""
    if not mapping(schema):
        return {"type": "json_object"}
    shape = {"name": "reply", "schema": schema, "strict": True}
    return {"type": "json_schema", "json_schema": shape}


def image_part(media_type: Any, data: Any, url: Any = None) -> Json:
    return {"type": "image_url", "image_url": {"url": url or f"data:{media_type};base64,{data}"}}


def parts_of(message: Json) -> list[Json]:
    if isinstance(content := message.get("content"), list):
        return list(map(mapping, content))
    return [{"type": "text", "text": content}] if content else []


def calls_of(message: Json) -> Iterator[tuple[Json, str, Any]]:
    """Each call of a suite's message, with its name and its parsed arguments."""
    for call in map(mapping, sequence(message.get("tool_calls"))):
        given = dig(unwrapped(call), "arguments") or {}
        parsed = loads(given) if isinstance(given, str) else None
        yield call, name_in(call), given if parsed is None else parsed


def with_result_names(messages: Sequence[Json]) -> Iterator[Json]:
    """A result gets the `name` of the call that it answers."""
    names: dict[str, str] = {}
    for message in messages:
        names |= {string(call.get("id")): name for call, name, _ in calls_of(message)}
        name = names.get(string(message.get("tool_call_id")))
        yield {"name": name} | message if message["role"] == "tool" else message


def with_ids(messages: list[Json]) -> list[Json]:
    """The reverse: a result with no id answers the first open call of its `name`."""
    waiting: list[Json] = []
    numbers = count(1)
    for message in messages:
        for call in message.get("tool_calls", ()):
            call["id"] = call["id"] or f"call{next(numbers):05}"
        waiting = list(message.get("tool_calls", waiting))
        if message["role"] == "tool":
            name, given = message.pop("name"), message["tool_call_id"]
            fitting = (c for c in waiting if c["id"] == given or not given)
            if answered := next((c for c in fitting if name in (None, name_in(c))), None):
                waiting.remove(answered)
                message["tool_call_id"] = answered["id"]
    return messages


def read_view(view: Json, body: Mapping[str, Any], talk: Sequence[str], **own: Any) -> Request:
    """`talk` are the keys of `body` that are no settings, and `own` what only the format knows."""
    settings = {key: value for key, value in body.items() if key not in talk and value != {}}
    return replace(read_request(view), body=body, settings=settings, **own)
