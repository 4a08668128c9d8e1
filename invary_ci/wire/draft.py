"""A reply that is being changed, for its format to write out as its provider would."""

import hashlib
from typing import Any, Literal

import msgspec
from msgspec import Struct

from invary_ci.wire.reply import Choice, ToolCall
from invary_ci.wire.values import Json, as_text, mapping, string

_FRAGMENT = 16  # characters in one event of a stream
_NEW_ID_CHARACTERS = 6


class Draft(Struct):
    """Its parts are in the format's own terms, so reasoning and signatures stay as they came.

    Two sorts are alike in every format. A call has the `type` "call", an `id`, a `name`, and
    `arguments` as text. A text that no model wrote is only `text`.
    """

    model: str = ""
    parts: list[Json] = []
    stop: Literal["end", "limit", "filter"] = "end"
    input_tokens: int = 0
    output_tokens: int = 0
    request: Json = {}  # that it answers, on which the shape of a reply may depend

    @property
    def call_parts(self) -> list[Json]:
        return [part for part in self.parts if part.get("type") == "call"]

    @property
    def calls(self) -> list[ToolCall]:
        return [
            ToolCall(
                string(part.get("id")),
                string(part.get("name")),
                as_text(part.get("arguments") or ""),
            )
            for part in self.call_parts
        ]

    def repeat_call(self, number: int) -> None:
        call = self.call_parts[number]
        ids = {key: _another_id(call[key]) for key in ("id", "call_id") if string(call.get(key))}
        self.parts.insert(self.parts.index(call) + 1, call | ids)

    def cut_after_call(self, number: int) -> None:
        self.stop = "limit"
        del self.parts[self.parts.index(self.call_parts[number]) + 1 :]

    def cut_text(self) -> None:
        self.stop = "limit"
        _halve_text(self.parts)


def plain_parts(choice: Choice) -> list[Json]:
    """For a turn that holds only its text and its calls."""
    calls = [{"type": "call", **msgspec.structs.asdict(call)} for call in choice.calls]
    return [{"text": choice.text}, *calls] if choice.text or not calls else calls


def in_fragments(text: str) -> list[str]:
    return [text[at : at + _FRAGMENT] for at in range(0, len(text), _FRAGMENT)]


def _halve_text(value: Any) -> None:
    for part in value if isinstance(value, list) else [value]:
        for key in mapping(part).keys() & {"content", "text"}:
            if isinstance(part[key], str):
                part[key] = part[key][: len(part[key]) // 2]
            else:
                _halve_text(part[key])


def _another_id(given: str) -> str:
    """Of the same length and alphabet, which some providers insist on."""
    return (
        given[:-_NEW_ID_CHARACTERS]
        + hashlib.sha256(given.encode(errors="replace")).hexdigest()[:_NEW_ID_CHARACTERS]
    )
