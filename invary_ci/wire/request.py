"""Requests: what Invary sends, and what a recorded one asked for."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from invary_ci.wire.values import mapping, sequence, string

_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False)


class Turn(msgspec.Struct, frozen=True):
    """A model's own turn in a tool loop, and what its calls returned."""

    echo: Sequence[dict[str, Any]]  # in the terms of the format that it came in
    results: Sequence[tuple[str, str]]  # a call's id, and its result


class Prompt(Struct, frozen=True):
    messages: Sequence[dict[str, Any]]
    tools: Sequence[dict[str, Any]] = ()
    stream: bool = False
    turns: Sequence[Turn] = ()  # after the messages


class ToolChoice(msgspec.Struct, frozen=True):
    required: bool = False
    allowed: frozenset[str] | None = None  # None: any tool; empty: no tool


def tool_choice_of(request: Mapping[str, Any]) -> ToolChoice | None:
    """What the request demands, or None where the model is free."""
    choice = request.get("tool_choice") or request.get("function_call")
    if mapping(choice).get("type") in ("none", "any"):
        choice = mapping(choice)["type"]
    if choice == "none":
        return ToolChoice(allowed=frozenset())
    if choice in ("required", "any"):
        return ToolChoice(required=True)
    choice = mapping(choice)
    if choice.get("type") == "allowed_tools":
        limits = mapping(choice.get("allowed_tools")) or choice
        names = frozenset(_name_in(tool) for tool in sequence(limits.get("tools")))
        return ToolChoice(limits.get("mode") == "required", names)
    name = _name_in(choice)
    return ToolChoice(True, frozenset([name])) if name else None


def earlier_calls(messages: Any) -> frozenset[str]:
    """The tools that the conversation has already called."""
    names: set[str] = set()
    for message in map(mapping, sequence(messages)):
        if message.get("role") in ("user", "system"):
            continue
        parts = map(mapping, (message, *sequence(message.get("content"))))
        typed = [part for part in parts if part.get("type") in ("function_call", "tool_use")]
        names.update(map(_name_in, sequence(message.get("tool_calls")) + typed))
    return frozenset(names)


def _name_in(value: Any) -> str:
    value = mapping(value)
    return string(mapping(value.get("function")).get("name") or value.get("name"))


def encoded(body: dict[str, Any], params: Mapping[str, Any]) -> bytes:
    merged = body | dict(sorted(params.items()))
    return request_bytes({key: value for key, value in merged.items() if value is not None})


def request_bytes(body: dict[str, Any]) -> bytes:
    """Recordings match on these exact bytes, so this encoding is part of the cassette format."""
    # An echoed turn may hold half of a surrogate pair, which JSON spells as an escape.
    return _ENCODER.encode(body).encode(errors="backslashreplace")


def renamed(params: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    """Under another format's names. A param that is given by that name already wins."""
    moved = {names[key]: v for key, v in params.items() if key in names and v is not None}
    return moved | {key: value for key, value in params.items() if key not in names}
