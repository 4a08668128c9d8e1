"""Going through all that a JSON value holds, to read it or to make a changed copy."""

from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple


def values_in(value: Any) -> Iterator[Any]:
    """The value itself and all that is in it, in the order of the text, at any depth."""
    waiting = [value]
    while waiting:
        yield (each := waiting.pop())
        if isinstance(each, dict | list | tuple):
            waiting += reversed(each.values() if isinstance(each, dict) else each)


def strings_in(value: Any) -> Iterator[str]:
    """Every key and string of a record or a JSON value, at any depth."""
    waiting = [value]
    while waiting:
        if isinstance(each := waiting.pop(), str):
            yield each
        elif isinstance(each, dict):
            waiting += reversed([part for pair in each.items() for part in pair])
        elif isinstance(each, list | tuple):
            waiting += reversed(each)
        elif isinstance(each, Struct):
            waiting += reversed(astuple(each))


def with_each_string(value: Any, change: Callable[[str], Any]) -> Any:
    """The keys stay as they are."""
    if isinstance(value, dict):
        return {key: with_each_string(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [with_each_string(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
