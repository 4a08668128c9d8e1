"""Places in JSON values, written `items[0].sku` or `items[*].sku`, and where two values differ."""

import json
import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest
from types import EllipsisType
from typing import Any

from msgspec import Struct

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


def leaves_by_path(value: Any, at: JsonPath = ()) -> Iterator[tuple[JsonPath, Any]]:
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves_by_path(item, (*at, step))
    else:
        yield at, value


def with_value_at(holder: Any, path: Sequence[PathPart], value: Any) -> Any:
    """A copy, which shares all that is off the path."""
    if not path:
        return value
    copy = holder.copy()
    copy[path[0]] = with_value_at(holder[path[0]], path[1:], value)
    return copy


ABSENT: Any = object()
_MOST_ALIGNED = 3000  # words or items; aligning them takes quadratic time


class Difference(Struct, frozen=True):
    """An index is that of the new list, unless the item is gone from it."""

    path: tuple[str | int, ...]
    parents: tuple[Any, ...]  # for each step of the path, the object or the list that it is in
    old: Any  # either side may be ABSENT
    new: Any

    @property
    def is_of_order(self) -> bool:
        """Two objects differ as a whole only in the order of their keys."""
        return isinstance(self.old, dict) and isinstance(self.new, dict)


def differences(
    old: Any, new: Any, path: tuple[str | int, ...] = (), parents: tuple[Any, ...] = ()
) -> Iterator[Difference]:
    """Lists are aligned, so an item that was put in does not make all those after it differ."""
    if isinstance(old, dict) and isinstance(new, dict):
        if old.keys() == new.keys() and list(old) != list(new):
            yield Difference(path, parents, old, new)
        for key in {**old, **new}:
            was, now = old.get(key, ABSENT), new.get(key, ABSENT)
            yield from differences(was, now, (*path, key), (*parents, new if key in new else old))
    elif isinstance(old, list) and isinstance(new, list):
        spelt = ([json.dumps(item) for item in side] for side in (old, new))
        for start, end, new_start, new_end in changed_stretches(*spelt):
            pairs = zip_longest(old[start:end], new[new_start:new_end], fillvalue=ABSENT)
            for offset, (was, now) in enumerate(pairs):
                parent, first = (old, start) if now is ABSENT else (new, new_start)
                yield from differences(was, now, (*path, first + offset), (*parents, parent))
    elif type(old) is not type(new) or old != new:
        yield Difference(path, parents, old, new)


def changed_stretches(
    old: Sequence[str], new: Sequence[str]
) -> Iterator[tuple[int, int, int, int]]:
    """The start and the end of each, in the old sequence and then in the new."""
    shorter = min(len(old), len(new))
    head = next((n for n in range(shorter) if old[n] != new[n]), shorter)
    tail = next((n for n in range(shorter - head) if old[-1 - n] != new[-1 - n]), shorter - head)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if max(len(old), len(new)) > _MOST_ALIGNED:
        yield head, head + len(old), head, head + len(new)
        return
    for tag, a, b, c, d in SequenceMatcher(None, old, new).get_opcodes():
        if tag != "equal":
            yield head + a, head + b, head + c, head + d
