"""Replies that no model wrote, which let watched code go on to its next call. None is stored."""

import json
import math
import re
import secrets
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from invary_ci.common.errors import InvaryError
from invary_ci.project.tools import contract_of
from invary_ci.wire.draft import Draft, plain_parts
from invary_ci.wire.reply import Choice, ToolCall
from invary_ci.wire.request import Request, ToolChoice
from invary_ci.wire.values import Json, dig, mapping, sequence, string

TEXT = "This is a constructed reply."
_MOST_ITEMS, _DEEPEST = 100, 6
_STRINGS = {
    "date": "2030-01-01",
    "date-time": "2030-01-01T12:00:00Z",
    "time": "12:00:00",
    "duration": "PT1H",
    "email": "someone@example.com",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
    "ipv4": "192.0.2.1",
}


def draft_for(request: Request, may_call: Collection[str] = ()) -> Draft:
    calls = _calls(request, may_call)
    choice = Choice(text="" if calls else _text(request), calls=calls)
    return Draft(request.model, plain_parts(choice), "end", 1, 1, dict(request.body))


def uncalled_tools(request: Request, may_call: Collection[str]) -> set[str]:
    """Those that a model might call, and no constructed reply does."""
    tools = _offered(request)
    return set() if _is_forced(request, tools) else tools.keys() - {*may_call}


def _offered(request: Request) -> dict[str, Any]:
    """The schema of each tool that the reply may call."""
    try:
        tools = contract_of(request).tools or {}
    except InvaryError:
        return {}
    allowed = (request.tool_choice or ToolChoice()).allowed
    return {name: own.root for name, own in tools.items() if allowed is None or name in allowed}


def _is_forced(request: Request, tools: Collection[str]) -> bool:
    """Then any model would call that tool. It is how many libraries ask for structured output."""
    return len(tools) == 1 and (request.tool_choice or ToolChoice()).required


def _calls(request: Request, may_call: Collection[str]) -> tuple[ToolCall, ...]:
    """The code runs a tool for real, and nothing in a request tells what harm that would do."""
    tools = _offered(request)
    wanted = [name for name in tools if name in may_call and name not in request.earlier_calls]
    names = list(tools) if _is_forced(request, tools) else wanted
    return tuple(
        ToolCall(f"call_{secrets.token_hex(6)}", name, json.dumps(_arguments(tools[name])))
        for name in names[: 1 if request.one_call else None]
    )


def _arguments(schema: Any) -> Json:
    return mapping(instance_of(schema))


def _text(request: Request) -> str:
    if request.output_schema is not None:
        return json.dumps(instance_of(request.output_schema))
    prompt = "\n".join(message.text for message in request.messages)
    if not request.json_output and "json" not in prompt.lower():
        return TEXT
    shown = _object_in(prompt)
    return json.dumps(instance_of(shown) if "properties" in shown else shown)


def _object_in(prompt: str) -> Json:
    """A prompt that asks for JSON often shows a schema or an example."""
    for start in list(re.finditer(r'\{\s*"', prompt))[:_MOST_ITEMS]:
        with suppress(ValueError, RecursionError):
            return mapping(json.JSONDecoder().raw_decode(prompt, start.start())[0])
    return {}


def instance_of(schema: Any, root: Any = None, depth: int = 0) -> Any:
    """A plain value that fits the usual keywords. A pattern is met only by a given example."""
    own, root = mapping(schema), root or schema
    if depth > 4 * _DEEPEST:
        return None
    if reference := string(own.get("$ref")):
        return instance_of(dig(root, *reference.split("/")[1:]), root, depth + 1)
    if "const" in own:
        return own["const"]
    if given := sequence(own.get("enum")) or sequence(own.get("examples")):
        return given[0]
    if own.get("default") is not None:
        return own["default"]
    if branches := sequence(own.get("anyOf") or own.get("oneOf") or own.get("allOf")):
        # Deep down, a recursive schema is left by its null.
        ordered = sorted(branches, key=lambda each: (_type(each) == "null") != (depth > _DEEPEST))
        if "properties" not in own:
            return instance_of(ordered[0], root, depth + 1)
    match _type(own):
        case "object":
            return {
                name: instance_of(part, root, depth + 1)
                for name, part in mapping(own.get("properties")).items()
                if depth <= _DEEPEST or name in sequence(own.get("required"))
            }
        case "array":
            length = int(_within(own, int(depth <= _DEEPEST), "minItems", "maxItems"))
            items = sequence(own.get("prefixItems")) or [own.get("items")] * min(
                length, _MOST_ITEMS
            )
            return [instance_of(item, root, depth + 1) for item in items]
        case "integer":
            return math.ceil(_number(own, 1))
        case "number":
            return _number(own, 0.001)
        case "boolean":
            return True
        case "null":
            return None
    length = min(int(_within(own, len("example"), "minLength", "maxLength")), 10_000)
    return _STRINGS.get(string(own.get("format"))) or "example".ljust(length, "s")[:length]


def _type(schema: Any) -> str:
    own = mapping(schema)
    named = [string(each).lower() for each in sequence(own.get("type")) or [own.get("type")]]
    return min(named, key="null".__eq__) or ("object" if "properties" in own else "string")


def _number(schema: Json, step: float) -> float:
    value = _within(schema, 1, "minimum", "maximum")
    return _within(schema, value, "exclusiveMinimum", "exclusiveMaximum", step)


def _within(schema: Json, value: float, least: str, most: str, margin: float = 0) -> float:
    bounds = {k: v for k, v in schema.items() if type(v) in (int, float) and abs(v) < 1e300}
    value = max(value, bounds.get(least, -math.inf) + margin)
    return float(min(value, bounds.get(most, math.inf) - margin))
