"""What those who compare two requests as JSON need to know of their formats."""

from collections.abc import Sequence
from typing import Any

from invary_ci.wire.formats import FORMATS
from invary_ci.wire.request import SYSTEM_ROLES, name_in
from invary_ci.wire.values import Json, dig, mapping, sequence, string

MODEL_KEY = "model"  # of every request; see `WireFormat.incoming`
_CONVERSATION_KEYS = tuple(each.conversation_key for each in FORMATS.values())
_RESULT_KEYS = tuple(each.result_key for each in FORMATS.values() if each.result_key)
_CALL_KEYS = ("call_id", "id", "toolUseId")
_SCHEMA_KEYS = {"parameters", "input_schema", "inputSchema", "schema", "guided_json"}
_SCHEMA_KEYS |= {"parametersJsonSchema", "responseSchema", "responseJsonSchema"}
_FRESH_KEYS = {"id", *_RESULT_KEYS, *(each.signature_key for each in FORMATS.values())} - {""}


def is_fresh(path: Sequence[str | int]) -> bool:
    """Whether a provider makes the value there anew for each reply, which requests repeat."""
    return not _FRESH_KEYS.isdisjoint(path) and path[0] in _CONVERSATION_KEYS


def is_in_schema(path: Sequence[object]) -> bool:
    """There the order of keys tells a model what to write first."""
    is_ollamas = len(path) > 0 and path[0] == "format"
    return is_ollamas or (not _SCHEMA_KEYS.isdisjoint(path) and path[0] not in _CONVERSATION_KEYS)


def without_conversation(body: Json) -> Json:
    """The system prompt stays."""
    return body | {
        key: [each for each in sequence(body[key]) if dig(each, "role") in SYSTEM_ROLES]
        for key in _CONVERSATION_KEYS
        if key in body
    }


def without_streaming(body: Json) -> Json:
    return {key: value for key, value in body.items() if key not in ("stream", "stream_options")}


def label_of(item: Any) -> str:
    """A message's role, or a tool's name."""
    return string(dig(item, "role")) or name_in(item)


def plain_message(item: Any) -> tuple[str, str] | None:
    """The role and the text of a message that holds nothing else."""
    match item:
        case {"role": str(role), "content": str(text)} if text and len(item) == 2:
            return role, text
        case {"role": str(role), "parts": [{"text": str(text)}]} if text and len(item) == 2:
            return role, text
        case {"role": str(role), "content": [{"text": str(text), **rest}]} if text and not rest:
            return role, text
    return None


def in_call_order(value: Any, calls: dict[str, int] | None = None) -> Any:
    """The results of parallel tool calls, in the order of the calls and not of their ending."""
    calls = {} if calls is None else calls
    if isinstance(value, dict):
        if isinstance(own := next((value[key] for key in _CALL_KEYS if key in value), None), str):
            calls.setdefault(own, len(calls))
        return {key: in_call_order(item, calls) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    ordered: list[Any] = []
    results: list[tuple[int, Any]] = []
    for item in [*value, None]:
        answered = _call_answered_by(item)
        if answered in calls:
            results.append((calls[answered], item))
            continue
        ordered += [result for _, result in sorted(results, key=lambda pair: pair[0])]
        ordered.append(in_call_order(item, calls))
        results = []
    return ordered[:-1]


def _call_answered_by(item: Any) -> str:
    if not isinstance(item, dict) or "arguments" in item:
        return ""
    if result := mapping(item.get("functionResponse")):
        return string(result.get("id"))
    item = mapping(item.get("toolResult")) or item
    return next((item[key] for key in _RESULT_KEYS if isinstance(item.get(key), str)), "")
