"""Requests: what Invary is to send, and what any request asks, in no format's own terms."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from msgspec import Struct

from invary_ci.common.walks import strings_in
from invary_ci.wire.reply import ToolCall
from invary_ci.wire.values import dig, string

SYSTEM_ROLES = ("system", "developer")
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False)


class ToolRound(Struct, frozen=True):
    """A model's own turn in a tool loop, and what its calls returned."""

    echo: Sequence[dict[str, Any]]  # in the terms of the format that it came in
    results: Sequence[tuple[str, str]]  # a call's id, and its result


class Prompt(Struct, frozen=True):
    messages: Sequence[dict[str, Any]]
    tools: Sequence[dict[str, Any]] = ()
    stream: bool = False
    turns: Sequence[ToolRound] = ()  # after the messages


class ToolChoice(Struct, frozen=True):
    required: bool = False
    allowed: frozenset[str] | None = None  # None: any tool; empty: no tool


class Message(Struct, frozen=True):
    role: str
    parts: tuple[Any, ...] = ()  # a text is a string, and any other part is JSON as it came
    calls: tuple[ToolCall, ...] = ()

    @property
    def text(self) -> str:
        return "\n".join(part for part in self.parts if isinstance(part, str))


class Request(Struct, frozen=True, kw_only=True, dict=True):
    body: Mapping[str, Any]  # to show, store or compare; only a format knows its keys
    model: str = ""
    stream: bool | None = None  # None: the reply was saved, perhaps in another form than it came
    messages: tuple[Message, ...] = ()  # the system prompt too, wherever the format has it
    prefill: str = ""  # the start of the reply, where the request wrote that itself
    is_partial: bool = False  # the server holds more of it, such as a stored prompt
    is_fragment: bool = False  # it holds no question, and so may be only a list of tools

    # In any form that a suite could hold them in. None: the server adds them.
    tools: Sequence[Any] | None = ()
    tool_choice: ToolChoice | None = None  # None: the model is free
    one_call: bool = False

    json_output: bool = False
    output_schema: dict[str, Any] | None = None
    is_strict: bool = False  # the server is to enforce that schema
    is_guided: bool = False  # by `guided_json`, which newer servers ignore

    settings: Mapping[str, Any] = {}  # all but its messages and tools, under the format's names
    temperature: float | None = None
    token_limit: int | None = None
    token_limit_key: str = ""
    stop: tuple[str, ...] = ()
    keeps_stop: bool = False  # the reply is to end with the stop sequence
    usage: bool = False  # in a stream
    logprobs: bool = False
    thinking_off: str = ""  # the key that switches it off
    choices: int = 1

    @cached_property
    def text(self) -> str:
        """All that the request says. Its stop sequences are what a reply must not say."""
        return "\n".join(s for s in strings_in(list(self.body.values())) if s not in self.stop)

    @property
    def system_prompts(self) -> list[str]:
        return [message.text for message in self.messages if message.role in SYSTEM_ROLES]

    @property
    def tool_names(self) -> set[str]:
        return set(map(name_in, self.tools or ()))

    @property
    def earlier_calls(self) -> frozenset[str]:
        """The tools that the conversation has already called."""
        return frozenset(call.name or "" for each in self.messages for call in each.calls)

    @property
    def earlier_ids(self) -> frozenset[str]:
        return frozenset(call.id for each in self.messages for call in each.calls if call.id)


def unwrapped(tool: Any) -> Any:
    """A tool, a call or a choice of tool, without any `function` around it."""
    return dig(tool, "function") or tool


def name_in(tool: Any) -> str:
    return string(dig(unwrapped(tool), "name") or dig(tool, "name"))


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
