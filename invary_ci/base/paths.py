"""Paths into JSON values, written `items[0].sku`, or `items[*].sku` for every item."""

import json
import re
from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import Any

PathPart = str | int | EllipsisType
JsonPath = tuple[PathPart, ...]

_STEP = re.compile(r'\.([^.\[\]]+)|\[(\d{1,9})\]|\[(\*?)\]|\[("(?:[^"\\]|\\.)*")\]')
_PLAIN_KEY = re.compile(r"[\w$@-]+")


def parse_path(text: str) -> JsonPath:
    """Raises ValueError for text that is no path."""
    if text == "$" or text.startswith(("$.", "$[")):
        text = text[1:]
    elif not text.startswith("["):
        text = "." + text
    steps: list[PathPart] = []
    at = 0
    while at < len(text):
        step = _STEP.match(text, at)
        if not step:
            raise ValueError(text)
        key, index, _, quoted_key = step.groups()
        steps.append(
            key or (int(index) if index else json.loads(quoted_key) if quoted_key else ...)
        )
        at = step.end()
    return tuple(steps)


def show_path(path: Sequence[PathPart]) -> str:
    shown = "$"
    for step in path:
        if not isinstance(step, str):
            shown += "[*]" if step is ... else f"[{step}]"
        elif _PLAIN_KEY.fullmatch(step):
            shown += f".{step}"
        else:
            shown += f"[{json.dumps(step, ensure_ascii=False)}]"
    return shown


def select(value: Any, path: JsonPath, at: JsonPath = ()) -> Iterator[tuple[JsonPath, Any]]:
    """Every value that the path reaches, with its own exact path."""
    if not path:
        yield at, value
        return
    step, rest = path[0], path[1:]
    if isinstance(value, dict) and step in value:
        yield from select(value[step], rest, (*at, step))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            if step is ... or step == index:
                yield from select(item, rest, (*at, index))
