"""Calling the user's function, and turning what it returns into JSON."""

from __future__ import annotations

import enum
import importlib
import json
import os
import sys
from collections.abc import AsyncIterable, Awaitable, Callable, Iterator, Mapping
from typing import Any

from .errors import NotFound, described

_MOST_ITEMS = 1_000_000  # of a generator, which may have no end


def load_function(target: str) -> Callable[[Any], dict[str, Any]]:
    name, _, attributes = target.rpartition(":")
    if name.endswith(".py"):
        folder, name = os.path.split(os.path.abspath(name[:-3]))
        while os.path.isfile(os.path.join(folder, "__init__.py")):
            folder, package = os.path.split(folder)
            name = f"{package}.{name}"
        sys.path.insert(0, folder)
    sys.argv = [name]
    try:
        found: Any = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise NotFound(f"there is no module `{error.name}`") from None
        raise
    for attribute in attributes.split("."):
        if not hasattr(found, attribute):
            raise NotFound(f"`{name}` has no `{attributes}`")
        found = getattr(found, attribute)
    if not callable(found):
        raise NotFound(f"`{target}` cannot be called")
    return _Conversation(found).hold


class _Conversation:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._loop: Any = None  # one for all turns, since an async client is bound to its first

    def hold(self, turns: list[Any]) -> dict[str, Any]:
        for number, given in enumerate(turns, 1):
            try:
                call = self._function
                value = self._finished(call(**given) if isinstance(given, dict) else call(given))
            except BaseException as error:
                return {"error": {**described(error), "turn": number if len(turns) > 1 else None}}
        plain = _plain(value, ())
        text = plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
        return {"output": text.encode(errors="replace").decode()}

    def _finished(self, value: Any) -> Any:
        while isinstance(value, Awaitable):
            value = self._wait_for(value)
        if isinstance(value, Iterator):
            items: list[Any] = []
            for item in value:
                _add(items, item)
        elif isinstance(value, AsyncIterable):
            items = self._wait_for(_gathered(value))
        else:
            return value
        return "".join(items) if all(isinstance(item, str) for item in items) else items

    def _wait_for(self, work: Any) -> Any:
        import asyncio

        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            asyncio.set_event_loop(self._loop)
        return self._loop.run_until_complete(work)


async def _gathered(stream: AsyncIterable[Any]) -> list[Any]:
    items: list[Any] = []
    async for item in stream:
        _add(items, item)
    return items


def _add(items: list[Any], item: Any) -> None:
    if len(items) >= _MOST_ITEMS:
        raise OverflowError(f"the generator gave more than {_MOST_ITEMS:,} items")
    items.append(item)


def _plain(value: Any, within: tuple[int, ...]) -> Any:
    if isinstance(value, enum.Enum):
        return _plain(value.value, within)
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if id(value) in within or len(within) > 50:
        return "…"
    within = (*within, id(value))
    if (fields := _fields(value)) is not None:
        return {str(_plain(key, within)): _plain(item, within) for key, item in fields.items()}
    if hasattr(value, "model_dump") and not isinstance(value, type):
        return _plain(value.model_dump(), within)
    if isinstance(value, (list, tuple)):
        return [_plain(item, within) for item in value]
    if isinstance(value, (set, frozenset)):
        return sorted((_plain(item, within) for item in value), key=repr)
    if hasattr(value, "isoformat"):
        return value.isoformat()
    kind: Any = type(value)
    if kind.__str__ is object.__str__ and kind.__repr__ is object.__repr__:
        # The default text holds an address, which differs in each run.
        own = {k: v for k, v in getattr(value, "__dict__", {}).items() if not k.startswith("_")}
        return _plain(own, within) if own else kind.__name__
    return str(value)


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if hasattr(value, "model_dump") or isinstance(value, type):
        return None
    if hasattr(type(value), "__dataclass_fields__"):
        import dataclasses

        names = [field.name for field in dataclasses.fields(value)]
    elif hasattr(value, "__attrs_attrs__"):
        names = [field.name for field in value.__attrs_attrs__]
    else:  # a named tuple, a msgspec struct, or a model of pydantic 1
        listed = (getattr(value, n, None) for n in ("_fields", "__struct_fields__", "__fields__"))
        names = list(next(filter(None, listed), ()))
        if not names:
            return None
    return {name: getattr(value, name) for name in names if not name.startswith("_")}
