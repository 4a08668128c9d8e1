"""What code returned, as a cassette holds it: JSON or a text, with holes where it varies."""

import json
import re
from collections.abc import Callable
from math import isclose, isfinite
from typing import Any, NamedTuple

from invary_ci.common.clock_readings import readings_in
from invary_ci.common.holes import with_names
from invary_ci.common.paths import changed_stretches
from invary_ci.common.records import digest
from invary_ci.common.redaction import MARK

ANY = "<any>"
_ANY_OR_EMPTY = f"{ANY} or empty"
_EMPTY: tuple[Any, ...] = (None, "", [], {}, _ANY_OR_EMPTY)
_LONGEST = 20_000  # characters; of a longer value only a digest is held
_DEEPEST = 20
# With the space after it. Chinese has no spaces, so each of its characters stands alone.
_WORD = re.compile(r"""(?:[^\s"',;=()\[\]{}\u2e80-\U0003ffff]+|.)\s*""", re.DOTALL)


class Difference(NamedTuple):
    where: str
    before: Any
    now: Any

    @property
    def is_in_digits(self) -> bool:
        before, now = (re.sub(r"[\d.]+", "0", json.dumps(each)) for each in (self.before, self.now))
        return before == now


def without_times(value: Any, is_fixed: Callable[[str], bool], depth: int = _DEEPEST) -> Any:
    """A due date goes by the clock as today's does, and no second run shows that."""
    if isinstance(value, dict) and depth:
        return {
            without_times(key, is_fixed): without_times(item, is_fixed, depth - 1)
            for key, item in value.items()
        }
    if isinstance(value, list) and depth:
        return [without_times(item, is_fixed, depth - 1) for item in value]
    text = value if isinstance(value, str) else json.dumps(value)
    times = [(start, end) for start, end in readings_in(text) if not is_fixed(text[start:end])]
    if isinstance(value, str | dict | list) or (isinstance(value, float) and not isfinite(value)):
        return with_names(text, times, lambda _: "any")
    return ANY if times else value


def merged(first: Any, second: Any) -> Any:
    """What two runs on the same replies have in common."""
    if isinstance(first, dict) and isinstance(second, dict):
        return {key: merged(item, second[key]) for key, item in first.items() if key in second}
    if isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        return list(map(merged, first, second))
    if _is_same(first, second):
        return first
    if first in _EMPTY or second in _EMPTY:
        return _ANY_OR_EMPTY
    if not (isinstance(first, str) and isinstance(second, str)):
        return ANY
    words = _WORD.findall(first)
    for start, end, _, _ in reversed(list(changed_stretches(words, _WORD.findall(second)))):
        old = "".join(words[start:end])
        words[start:end] = [ANY + (old[len(old.rstrip()) :] if old else " ")]
    return "".join(words)


def shortened(value: Any) -> Any:
    if isinstance(value, dict):
        value = {key: shortened(item) for key, item in value.items()}
    if len(text := json.dumps(value, sort_keys=True)) <= _LONGEST:
        return value
    return ANY if ANY in text else f"<long:{digest(text)}>"


def difference(before: Any, now: Any, where: str = "") -> Difference | None:
    """The first that is in no hole of either, and is no key that was only added."""
    if isinstance(before, dict) and isinstance(now, dict):
        if any(key not in now and ANY not in key for key in before):
            return Difference(where, before, now)
        pairs = [
            (f"{where}.{key}".lstrip("."), before[key], now[key]) for key in before if key in now
        ]
    elif isinstance(before, list) and isinstance(now, list) and len(before) == len(now):
        pairs = [(f"{where}[{at}]", before[at], item) for at, item in enumerate(now)]
    else:
        return None if _may_be_same(before, now) else Difference(where, before, now)
    return next(filter(None, (difference(old, new, at) for at, old, new in pairs)), None)


def _is_same(first: Any, second: Any) -> bool:
    if type(first) is type(second) is float:  # machines round the last digit differently
        return isclose(first, second, rel_tol=1e-14)
    return bool(first == second) and isinstance(first, bool) == isinstance(second, bool)


def _may_be_same(before: Any, now: Any) -> bool:
    if _ANY_OR_EMPTY in (before, now) or _is_same(before, now):
        return True
    if ANY in (before, now):
        return before not in _EMPTY and now not in _EMPTY
    if not (isinstance(before, str) and isinstance(now, str)):
        return False
    # A secret may be unset here, or have been no secret where it was recorded.
    before, now = MARK.sub(ANY, before), MARK.sub(ANY, now)
    if ANY not in before + now:
        return False
    old, new = _WORD.findall(before), _WORD.findall(now)
    parts = (("".join(old[a:b]), "".join(new[c:d])) for a, b, c, d in changed_stretches(old, new))
    return _either_fills(before, now) or all(
        _either_fills(*pair) or all(ANY in each for each in pair) for pair in parts
    )


def _either_fills(first: str, second: str) -> bool:
    return _fills(first, second) or _fills(second, first)


def _fills(text: str, pattern: str) -> bool:
    """A hole may stand for several words, some of which then match others by chance."""
    first, *middle = pattern.split(ANY)
    if not middle or not text.startswith(first):
        return False
    at, last = len(first), middle.pop()
    for piece in middle:
        if (at := text.find(piece, at)) < 0:
            return False
        at += len(piece)
    return text[at:].endswith(last)
