"""Reading JSON that may hold anything in any place."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec

Json = dict[str, Any]

_decode = msgspec.json.Decoder().decode


class _RepeatedKeys(dict[str, Any]):
    """An object that writes its duplicate keys out again, for `valid_json` to find."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self._pairs = pairs

    def items(self) -> Any:
        return self._pairs


def with_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook`, for JSON in which a call's arguments may stand as an object."""
    value = dict(pairs)
    return value if len(value) == len(pairs) else _RepeatedKeys(pairs)


def loads(text: str, repeated_keys: bool = False) -> Any:
    """The JSON value, or None."""
    if not repeated_keys:
        try:
            return _decode(text)
        except (msgspec.DecodeError, ValueError, RecursionError):
            pass  # the slower parser also takes NaN and half of a surrogate pair
    try:
        return json.loads(text, object_pairs_hook=with_repeated_keys if repeated_keys else None)
    except (ValueError, RecursionError):
        return None


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def sequence(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def string(value: Any) -> str:
    return value if isinstance(value, str) else ""


def count(value: Any) -> int:
    return value if type(value) is int and 0 <= value < 2**53 else 0


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def json_type(value: Any) -> str:
    if isinstance(value, dict):
        return "object"
    names = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array"}
    return names.get(type(value), "null")


def joined(fragments: list[str]) -> str:
    """Fragments as one text, mending a surrogate pair that the stream cut in two."""
    text = "".join(fragments)
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def dig(value: Any, *keys: str) -> Any:
    """The value under the keys, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value
