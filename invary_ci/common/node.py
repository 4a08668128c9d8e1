"""A parsed YAML or JSON value that knows its file and line, and reads as the type asked for."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, TypeVar

from msgspec import Struct

from invary_ci.common.errors import InvaryError, suggest
from invary_ci.common.text import clip

Word = TypeVar("Word", bound=str)

MAX_DEPTH = 64
TOO_DEEP = f"is nested past the limit of {MAX_DEPTH} levels"

# Only JSON's own spellings become numbers, so 010, 12:30 and 1_000 stay as typed.
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,400})(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_BOOLEANS = {"true": True, "True": True, "TRUE": True}
_BOOLEANS |= {"false": False, "False": False, "FALSE": False}
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Node(Struct):
    value: str | list[Node] | dict[str, Node]
    file: str
    line: int  # for a mapping's value, the line of its key
    plain: bool = False  # a scalar written without quotes
    key: str = ""

    def error(self, cause: str, remedy: str = "") -> InvaryError:
        return InvaryError(cause, remedy, self.file, self.line)

    def mismatch(self, wanted: str, remedy: str = "") -> InvaryError:
        if isinstance(self.value, str):
            came = f"`{clip(self.value, 40)}`" if self.value else "empty"
        else:
            came = "a list" if isinstance(self.value, list) else "a mapping"
        subject = f"`{self.key}`" if self.key else "this"
        return self.error(
            f"{subject} must be {wanted}, but is {came}", remedy or f"Write {wanted}."
        )

    @property
    def is_null(self) -> bool:
        return self.plain and self.value in _NULLS

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.value, dict)

    def text(self) -> str:
        """The scalar exactly as typed."""
        if not isinstance(self.value, str):
            raise self.mismatch("text", "Put text that starts with [ or { or holds `: ` in quotes.")
        if self.plain and not self.value:
            raise self.mismatch("text")
        return self.value

    def choice(self, options: Sequence[Word]) -> Word:
        text = self.text()
        for option in options:
            if option == text:
                return option
        cause = f"`{clip(text, 40)}` is not a known value" + (f" of `{self.key}`" * bool(self.key))
        raise self.error(cause, suggest(text, options))

    def boolean(self) -> bool:
        if not isinstance(self.value, str) or self.value.lower() not in _SWITCHES:
            raise self.mismatch("true or false")
        return _SWITCHES[self.value.lower()]

    def number(self, low: float, high: float) -> float:
        value = _number(self.value) if isinstance(self.value, str) else None
        if value is None or not low <= value <= high:
            raise self.mismatch(f"a number from {low:,} to {high:,}")
        return value

    def integer(self, low: int, high: int) -> int:
        value = _number(self.value) if isinstance(self.value, str) else None
        if value is None or not low <= value <= high or value != int(value):
            raise self.mismatch(f"a whole number from {low:,} to {high:,}")
        return int(value)

    def items(self) -> list[Node]:
        """A list's items. One value stands for a list of one."""
        if isinstance(self.value, list):
            return self.value
        if self.is_null:
            raise self.mismatch("a list")
        return [self]

    def entries(self) -> dict[str, Node]:
        if not isinstance(self.value, dict):
            raise self.mismatch("a mapping", "Write `key: value`, with an ASCII colon and a space.")
        return self.value

    def fields(self, known: Collection[str], required: Collection[str] = ()) -> dict[str, Node]:
        entries = self.entries()
        for key, node in entries.items():
            if key not in known:
                raise node.error(f"unknown key `{clip(key, 60)}`", suggest(key, known))
        for key in required:
            if key not in entries:
                raise self.error(f"`{key}` is missing", f"Add `{key}:`.")
        return entries

    def data(self) -> Any:
        """The JSON value."""
        if isinstance(self.value, dict):
            return {key: node.data() for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.data() for node in self.value]
        if not self.plain:
            return self.value
        if self.value in _NULLS:
            return None
        number = _number(self.value)
        return _BOOLEANS.get(self.value, self.value) if number is None else number

    def walk(self) -> Iterator[Node]:
        """This node and all that are in it."""
        yield self
        if not isinstance(self.value, str):
            for child in self.value.values() if isinstance(self.value, dict) else self.value:
                yield from child.walk()

    def at(self, path: Sequence[object]) -> Node:
        """The deepest node that exists along the path, to point an error at."""
        node = self
        for step in path:
            if isinstance(node.value, dict) and step in node.value:
                node = node.value[str(step)]
            elif isinstance(node.value, list) and isinstance(step, int) and step < len(node.value):
                node = node.value[step]
            else:
                break
        return node


def node_of(value: Any, file: str, line: int, depth: int = 1) -> Node:
    """A value that was parsed elsewhere, to be read as if it stood on that line."""
    if isinstance(value, dict | list) and depth > MAX_DEPTH:
        raise InvaryError(TOO_DEEP, "Flatten it.", file, line)
    if isinstance(value, dict):
        return Node({k: node_of(v, file, line, depth + 1) for k, v in value.items()}, file, line)
    if isinstance(value, list):
        return Node([node_of(item, file, line, depth + 1) for item in value], file, line)
    if isinstance(value, str):
        return Node(value, file, line)
    return Node(json.dumps(value), file, line, plain=True)


def _number(text: str) -> float | None:
    spelt = _NUMBER.fullmatch(text)
    if not spelt:
        return None
    if not (spelt[1] or spelt[2]):
        return int(text)
    return float(text) if math.isfinite(float(text)) else None
