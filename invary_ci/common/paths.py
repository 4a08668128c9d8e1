"""Places in JSON values, written `items[0].sku` or `items[*].sku`, and where two values differ."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import count, zip_longest
from types import EllipsisType
from typing import Any

from msgspec import Struct

from invary_ci.common.text import common_ends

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
Pairs = Iterable[tuple[str | int, Any, Any]]  # a key or an index, and what each side has there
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


class Differ:
    """The one walk over two values. A subclass says what it compares with what, and how."""

    def pairs(self, old: Any, new: Any) -> Pairs | None:
        """None for two leaves, which are compared whole."""
        if isinstance(old, dict) and isinstance(new, dict):
            return ((key, old.get(key, ABSENT), new.get(key, ABSENT)) for key in old | new)
        if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
            return zip(count(), old, new)
        return None

    def is_same_leaf(self, old: Any, new: Any) -> bool:
        return isinstance(old, bool) == isinstance(new, bool) and bool(old == new)

    def differs_as_whole(self, old: Any, new: Any, path: JsonPath) -> bool:
        """Of two that have pairs. That is told before any difference within them."""
        return False

    def differences(
        self, old: Any, new: Any, path: tuple[str | int, ...] = (), parents: tuple[Any, ...] = ()
    ) -> Iterator[Difference]:
        if (pairs := self.pairs(old, new)) is None:
            if not self.is_same_leaf(old, new):
                yield Difference(path, parents, old, new)
            return
        if self.differs_as_whole(old, new, path):
            yield Difference(path, parents, old, new)
        for step, was, now in pairs:
            if not (was is now or (isinstance(was, str) and was == now)):  # as most leaves are
                parent = old if now is ABSENT else new
                yield from self.differences(was, now, (*path, step), (*parents, parent))


class AsWritten(Differ):
    """Lists are aligned, so an item that was put in does not make all those after it differ."""

    def pairs(self, old: Any, new: Any) -> Pairs | None:
        if not (isinstance(old, list) and isinstance(new, list)):
            return super().pairs(old, new)
        spelt = ([json.dumps(item) for item in side] for side in (old, new))
        return (
            ((a if now is ABSENT else c) + at, was, now)
            for a, b, c, d in changed_stretches(*spelt)
            for at, (was, now) in enumerate(zip_longest(old[a:b], new[c:d], fillvalue=ABSENT))
        )

    def is_same_leaf(self, old: Any, new: Any) -> bool:
        return type(old) is type(new) and bool(old == new)

    def differs_as_whole(self, old: Any, new: Any, path: JsonPath) -> bool:
        return isinstance(old, dict) and old.keys() == new.keys() and list(old) != list(new)


differences = AsWritten().differences


def same_json(left: Any, right: Any) -> bool:
    """Equality in JSON's terms: 1 equals 1.0, and true does not."""
    return bool(left == right) and not any(Differ().differences(left, right))


def unpaired(
    wanted: int, offered: int, fits: Callable[[int, int], bool], partners: dict[int, int]
) -> Iterator[int]:
    """The wanted items that find no offered one of their own. `partners` gets the others, by the
    offered item. One that fits several gives way to one that fits no other.
    """

    def pair(ours: int, tried: set[int]) -> bool:
        for theirs in sorted(range(offered), key=partners.__contains__):
            if theirs not in tried and fits(ours, theirs):
                tried.add(theirs)
                if theirs not in partners or pair(partners[theirs], tried):
                    partners[theirs] = ours
                    return True
        return False

    return (ours for ours in range(wanted) if not pair(ours, set()))


def changed_stretches(
    old: Sequence[str], new: Sequence[str]
) -> Iterator[tuple[int, int, int, int]]:
    """The start and the end of each, in the old sequence and then in the new."""
    head, tail = common_ends(old, new)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if max(len(old), len(new)) > _MOST_ALIGNED:
        yield head, head + len(old), head, head + len(new)
        return
    for tag, a, b, c, d in SequenceMatcher(None, old, new).get_opcodes():
        if tag != "equal":
            yield head + a, head + b, head + c, head + d
