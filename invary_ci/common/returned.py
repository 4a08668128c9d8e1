"""What code returned, as a cassette holds it: JSON or a text, with holes where it varies."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import product
from math import isclose, isfinite
from typing import Any

from msgspec import Struct

from invary_ci.common.caching import lazy_pattern
from invary_ci.common.clock_readings import readings_and_weekdays_in, readings_in
from invary_ci.common.holes import with_names
from invary_ci.common.paths import (
    ABSENT,
    Differ,
    JsonPath,
    Pairs,
    changed_stretches,
    leaves_by_path,
    select,
    unpaired,
)
from invary_ci.common.records import digest
from invary_ci.common.redaction import MARK
from invary_ci.common.text import common_ends

ANY = "<any>"  # text
ANY_ORDER = "<any order>"  # stands in a list before its items
_ANY_OR_EMPTY = f"{ANY} or empty"
ANY_VALUE = f"{ANY} (value)"
_ANY_NUMBER = f"{ANY} (number)"
_KINDS = {int: "number", float: "number", bool: "boolean", list: "list", dict: "object"}
_HOLES = (ANY, ANY_VALUE, *(f"{ANY} ({kind})" for kind in _KINDS.values()))
_LONG = "<long:"
_EMPTY: tuple[Any, ...] = (None, "", [], {}, _ANY_OR_EMPTY)
_LONGEST = 20_000  # characters; of a longer value only a digest and the first dates are held
_MOST_DATES = 100
_MOST_UNORDERED = 200  # items; pairing them takes quadratic time
_DEEPEST = 20
# With the space after it. Chinese has no spaces, so each of its characters stands alone.
_WORD = lazy_pattern(r"""(?:[^\s"',;=()\[\]{}\u2e80-\U0003ffff]+|.)\s*""", re.DOTALL)
# Up to the first folder with a digit, which may be a year or the beginning of an id.
_LINK = lazy_pattern(r"(?:\w+://[^/\s]+)?(?:/[A-Za-z_-]+|/v\d)*/")
_ID = lazy_pattern(r"[\w-]{16,}|(?=[\w-]*\d)[\w-]{8,}", re.ASCII)
# What Python, JavaScript and Go print for no value, for an object, or of a template left unfilled.
_SLIP = lazy_pattern(
    r"None|null|undefined|NaN|<nil>|\[object \w+\]|<[\w.<> -]+ at 0x[0-9a-f]+>"
    r"|\$?\{[A-Za-z_][\w.]*\}"
)
_NUMBER = re.compile(r"(\d+(?:\.\d+)?(?:e-?\d+)?)")
_UNIT = r"(?:[mnuµ]?s|secs?|(?:milli)?seconds?|millis)(?![a-z])"
_TIME_TAKEN = "took|elapsed|duration|latency|耗时|用时"
_TIMING = rf"{_TIME_TAKEN}|time(?!s)|(?<![a-z']){_UNIT}"
_BEFORE_DURATION = lazy_pattern(rf"(?:{_TIMING})[a-z_]*\W*$|\d:$", re.IGNORECASE)
_AFTER_DURATION = lazy_pattern(rf" ?(?:{_UNIT}|毫?秒)")
_OF_THE_MOMENT = lazy_pattern(
    rf"(?<![a-z])(?:(?:up)?(?:{_TIMING}|timestamp|timing)|(?:(?:uu|gu|p)?ids?|at|ts|created|updated)$)",
    re.IGNORECASE,
)

HasMoved = Callable[[str, str], bool]  # whether the clock has made the second date of the first
Places = tuple[str, ...]  # in a value, that have one id


class ValueChange(Struct, frozen=True):
    where: str
    before: Any
    now: Any
    is_outline: bool = False  # of a service's reply, which has types in place of values
    lost: tuple[Any, ...] = ()  # keys or items, if that is all that is told

    @property
    def numbers(self) -> dict[int, tuple[float, float]]:
        """Those that differ, by their place among its pieces, if nothing else does."""
        old, new = _pieces(self.before), _pieces(self.now)
        if old[::2] != new[::2] or dates_in(self.before) != dates_in(self.now):
            return {}
        places = (at for at in range(1, len(old), 2) if old[at] != new[at])
        return {at: (float(old[at]), float(new[at])) for at in places}


def _pieces(value: Any) -> list[str]:
    """Every other one is a number."""
    return _NUMBER.split(json.dumps(value, ensure_ascii=False))


def is_duration(name: str, value: Any) -> bool:
    """Whether its first number is called one, by its field or by the words around it."""
    before, *rest = _pieces(value)
    words = f"{_in_words(name)} {before[-40:]}"
    return bool(rest and (_BEFORE_DURATION.search(words) or _AFTER_DURATION.match(rest[1])))


def is_of_the_moment(name: str) -> bool:
    """Whether a field is called an id, a time or a duration."""
    return bool(_OF_THE_MOMENT.search(_in_words(name)))


def is_slip(text: str) -> bool:
    return bool(_SLIP.fullmatch(text))


def _has_slip_in_hole(before: str, now: str) -> bool:
    return ANY in before and any(before.replace(ANY, each) == now for each in _SLIP.findall(now))


def _is_slip_in(name: str, value: Any) -> bool:
    """The id of a row that was not stored, or the time from an end to its start."""
    if type(value) not in (int, float) or value > 0:
        return False
    called = f"(?:{_TIME_TAKEN})" if value else "id$"
    return bool(re.search(f"(?i)(?<![a-z]){called}", _in_words(name)))


def _in_words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|\[\d+\]", "_", name)


def storable(value: Any, depth: int = _DEEPEST) -> Any:
    """What is nested too deeply, or is no JSON, becomes a text."""
    if isinstance(value, dict) and depth:
        return {key: storable(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list) and depth:
        return [storable(item, depth - 1) for item in value]
    if isinstance(value, dict | list) or (isinstance(value, float) and not isfinite(value)):
        return json.dumps(value, ensure_ascii=False)
    return value


def dates_in(value: Any) -> list[str]:
    """And times, also those that are numbers or keys."""
    if isinstance(value, dict | list):
        parts = value if isinstance(value, list) else [*value, *value.values()]
        return [each for part in parts for each in dates_in(part)]
    text = str(value)
    return [text[start:end] for start, end in readings_and_weekdays_in(text)]


def hole_for(value: Any) -> str:
    if isinstance(value, str):
        return value if value in _HOLES else ANY
    return f"{ANY} ({_KINDS[type(value)]})"


def merged(first: Any, second: Any, has_moved: HasMoved = lambda old, new: False) -> Any:
    """What two runs on the same replies have in common. A date that `has_moved` is the first's."""
    both = partial(merged, has_moved=has_moved)
    if isinstance(first, dict) and isinstance(second, dict):
        shared = {key: both(item, second[key]) for key, item in first.items() if key in second}
        holes = (key for key in shared if shared[key] == _ANY_NUMBER)
        slips = (k for k in holes if _is_slip_in(k, first[k]) or _is_slip_in(k, second[k]))
        return shared | dict.fromkeys(slips, ANY_VALUE)
    if _are_as_long(first, second):
        ours, theirs = _items(first), _items(second)
        paired = _in_order_of(ours, theirs)
        if (ours, theirs) == (first, second) and paired in (None, theirs):
            return list(map(both, ours, theirs))
        if paired and len(paired) <= _MOST_UNORDERED:
            return [ANY_ORDER, *map(both, ours, paired)]
    second = second if first == second else _set_back(first, second, has_moved)
    if _is_same(first, second):
        return first
    if first in _EMPTY or second in _EMPTY:
        return _ANY_OR_EMPTY
    if {hole_for(first), hole_for(second)} != {ANY}:
        return hole_for(first) if hole_for(first) == hole_for(second) else ANY_VALUE
    words, others = _words(first), _words(second)
    for start, end, *theirs in reversed(list(changed_stretches(words, others))):
        old, new = "".join(words[start:end]), "".join(others[slice(*theirs)])
        link = _LINK.match(old[: common_ends(old, new)[0]])
        kept = link[0] if link and link[0] != "/" else ""
        words[start:end] = [kept + ANY + (old[len(old.rstrip()) :] if old else " ")]
    common = "".join(words)
    may_lack = _has_slip_in_hole(common, first) or _has_slip_in_hole(common, second)
    return _ANY_OR_EMPTY if may_lack else common


def places_of_holes(value: Any) -> set[str]:
    return {_where(path) for path, leaf in leaves_by_path(value) if ANY in str(leaf)}


def places_of_ids(value: Any) -> tuple[Places, ...]:
    """For each id that stands in more than one."""
    places = defaultdict(set)
    for path, leaf in leaves_by_path(value):
        for word in _ID.findall(without_dates(leaf)) if isinstance(leaf, str) else ():
            places[word].add(_where(path))
    return tuple(sorted({tuple(sorted(own)) for own in places.values() if len(own) > 1}))


def places_of_fresh_ids(
    first: Sequence[Places], second: Sequence[Places], common: Any
) -> tuple[Places, ...]:
    """Those that had one id in each of two runs. What they have in `common` holds all others."""
    holes = places_of_holes(common) if first else set()
    shared = (holes.intersection(ours, theirs) for ours, theirs in product(first, second))
    return tuple(sorted({tuple(sorted(own)) for own in shared if len(own) > 1}))


def with_free_order(value: Any, common: Any) -> Any:
    """One run's value, whose lists are in any order where those of all the runs are."""
    if isinstance(value, dict) and isinstance(common, dict):
        return {key: with_free_order(item, common.get(key)) for key, item in value.items()}
    if not _are_as_long(value, common):
        return value
    return (
        [ANY_ORDER, *value] if ANY_ORDER in common[:1] else [*map(with_free_order, value, common)]
    )


def shortened(value: Any) -> Any:
    if isinstance(value, dict):
        value = {key: shortened(item) for key, item in value.items()}
    if len(text := json.dumps(value, sort_keys=True)) <= _LONGEST:
        return value
    if ANY in text or ANY_ORDER in text:
        return ANY_VALUE
    undated = json.dumps(without_dates(value))
    return "; ".join([f"{_LONG}{digest(undated)}>", *dates_in(value)[:_MOST_DATES]])


def changes(before: Any, now: Any, has_moved: HasMoved) -> Iterator[ValueChange]:
    """Those that are in no hole of either, and are no key that was only added."""
    differ = _WithHoles(has_moved)
    for each in differ.differences(before, now):
        path: JsonPath = each.path
        old, new = each.old, each.new
        if new is ABSENT:  # a lost key is a change of its object
            old, (path, new) = each.parents[-1], next(select(now, path[:-1]))
        yield ValueChange(_where(path), old, new, lost=differ.lost(old, new))


def _where(path: JsonPath) -> str:
    return "".join(f".{at}" if isinstance(at, str) else f"[{at}]" for at in path).lstrip(".")


class _WithHoles(Differ):
    def __init__(self, has_moved: HasMoved) -> None:
        self._has_moved = has_moved

    def pairs(self, old: Any, new: Any) -> Pairs | None:
        if isinstance(old, dict) and isinstance(new, dict):
            held = (key for key in old if not self._is_moved_date(key, old[key], new))
            slips = (k for k in new if old.get(k) == _ANY_NUMBER and _is_slip_in(k, new[k]))
            wanted = old | dict.fromkeys(slips, f"{ANY} (number above zero)")
            return ((key, wanted[key], new.get(key, ABSENT)) for key in held)
        is_in_order = _are_as_long(old, new) and ANY_ORDER not in old[:1] + new[:1]
        return super().pairs(old, new) if is_in_order else None

    def is_same_leaf(self, old: Any, new: Any) -> bool:
        if _are_as_long(old, new):
            return next(self._unpaired(_items(old), _items(new)), ABSENT) is ABSENT
        return new is not ABSENT and (
            _is_same(old, new) or _may_be_same(old, _set_back(old, new, self._has_moved))
        )

    def lost(self, old: Any, new: Any) -> tuple[Any, ...]:
        """An object's keys, or the items of a list that has kept all its others."""
        if isinstance(old, dict) and isinstance(new, dict):
            return tuple(key for key, _, now in self.pairs(old, new) or () if now is ABSENT)
        if not (isinstance(old, list) and isinstance(new, list) and len(old) <= _MOST_UNORDERED):
            return ()
        lost = tuple(self._unpaired(_items(old), _items(new)))
        return lost if len(lost) == len(_items(old)) - len(_items(new)) else ()

    def _unpaired(self, old: list[Any], new: list[Any]) -> Iterator[Any]:
        fits = cache(lambda ours, theirs: self._is_same(old[ours], new[theirs]))
        return (old[at] for at in unpaired(len(old), len(new), fits, {}))

    def _is_moved_date(self, key: str, item: Any, new: dict[str, Any]) -> bool:
        pairs = map(list, new.items()) if dates_in(key) else ()
        return any(self._is_same([key, item], each) for each in pairs)

    def _is_same(self, old: Any, new: Any) -> bool:
        return not any(self.differences(old, new))


def _items(value: list[Any]) -> list[Any]:
    return value[1:] if value[:1] == [ANY_ORDER] else value


def _are_as_long(first: Any, second: Any) -> bool:
    are_lists = isinstance(first, list) and isinstance(second, list)
    return are_lists and len(_items(first)) == len(_items(second))


def _in_order_of(first: Sequence[Any], second: Sequence[Any]) -> list[Any] | None:
    """The second's items, if each is one of the first's, or shares a word with that one alone."""
    ours, theirs = ([json.dumps(each, sort_keys=True) for each in own] for own in (first, second))
    if sorted(ours) == sorted(theirs):
        return list(first)
    votes = [Counter[int]() for _ in ours]
    owners = _sole_owners(theirs)
    for word, at in _sole_owners(ours).items():
        if word in owners:  # two numbers are more often equal by chance
            votes[at][owners[word]] += 1 if _NUMBER.fullmatch(word) else 2
    # In doubt, an item has stayed in its place.
    order = [max([at, *own], key=own.__getitem__) for at, own in enumerate(votes) if own]
    return [second[at] for at in order] if len(set(order)) == len(second) else None


def _sole_owners(texts: Sequence[str]) -> dict[str, int]:
    owners = defaultdict(set)
    for at, text in enumerate(texts):
        for word in re.findall(r"[\w.\\-]+", text):
            owners[word].add(at)
    return {word: min(own) for word, own in owners.items() if len(own) == 1}


def without_dates(value: Any) -> Any:
    if isinstance(value, dict):
        pairs = (without_dates(list(each)) for each in value.items())
        return {"pairs": sorted(pairs, key=json.dumps)}
    if isinstance(value, list):
        return list(map(without_dates, value))
    places = readings_and_weekdays_in(str(value))
    return with_names(str(value), places, lambda _: "time") if places else value


def _set_back(before: Any, now: Any, has_moved: HasMoved) -> Any:
    """`now`, with the recorded date in place of each that only the clock has changed."""
    if not (isinstance(before, str) and isinstance(now, str)):
        are_numbers = type(before) is type(now) and isinstance(now, int | float)
        are_times = are_numbers and dates_in([before, now]) == [str(before), str(now)]
        return before if are_times and has_moved(str(before), str(now)) else now
    olds, places = dates_in(before), readings_and_weekdays_in(now)
    for at, (start, end) in reversed(list(enumerate(places))):
        # A hole of either may have taken the place of a date.
        first, last = sorted((at, at + len(olds) - len(places)))
        own = olds[max(first, 0) : last + 1]
        if (new := now[start:end]) not in own:
            now = now[:start] + next((old for old in own if has_moved(old, new)), new) + now[end:]
    return now


def _words(text: str) -> list[str]:
    """A date is one word with its time, so that no part of it is held without the rest."""
    words, at = [], 0
    for start, end in readings_in(text):
        words += _WORD.findall(text, at, start)
        at = len(text) - len(text[end:].lstrip())
        words.append(text[start:at])
    return words + _WORD.findall(text, at)


def _is_same(first: Any, second: Any) -> bool:
    if type(first) is type(second) is float:  # machines round the last digit differently
        return isclose(first, second, rel_tol=1e-14)
    return bool(first == second) and isinstance(first, bool) == isinstance(second, bool)


def _may_be_same(before: Any, now: Any) -> bool:
    if _ANY_OR_EMPTY in (before, now) or _is_same(before, now):
        return True
    if isinstance(before, str) and isinstance(now, str) and _has_slip_in_hole(before, now):
        return False
    if before in _HOLES or now in _HOLES:
        if before in _EMPTY or now in _EMPTY:
            return False
        kinds = {ANY_VALUE if str(e).startswith(_LONG) else hole_for(e) for e in (before, now)}
        return len(kinds) == 1 or ANY_VALUE in kinds
    if not (isinstance(before, str) and isinstance(now, str)):
        return False
    # A secret may be unset here, or have been no secret where it was recorded.
    before, now = MARK.sub(ANY, before), MARK.sub(ANY, now)
    if ANY not in before + now:
        return False
    old, new = _words(before), _words(now)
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
