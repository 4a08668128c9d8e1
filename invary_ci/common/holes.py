"""Holes in a text: finding them in two runs of the same code, and filling them in a third."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Literal

from msgspec import Struct

from invary_ci.common.caching import lazy_pattern
from invary_ci.common.clock_readings import Clock, end_of_reading, layout_of, readings_in
from invary_ci.common.paths import changed_stretches
from invary_ci.common.text import common_ends

HOLE = re.compile(r"<(time|id-\d+)>")
LONGEST_WORD = 128
UNIQUE_LENGTH = 8  # two shorter words may be equal by chance

_LETTER = r"[^\W\u2e80-\U0003ffff]"  # Chinese has no spaces, and so is never part of a word
# A UUID is never cut: some kinds begin with the hour or end with the machine, which two runs share.
UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_PART = lazy_pattern(rf"<id-\d+>|(?:{UUID}|{_LETTER})+|-")
_WORD = lazy_pattern(rf"(?:{_LETTER}++|-)*+")
_BASE64 = lazy_pattern(rf"(?:{_LETTER}++|[-+/=])*+")
_TOKEN = lazy_pattern(rf"(?:{_LETTER}++|[-+/=]|<id-\d+>)++|\0+|\x01+|\s+|.", re.DOTALL)
_SHORT_NUMBER = re.compile(r"[\d.]{1,7}")
_SIGN = re.compile(r"([+/=])")

Place = tuple[int, int]  # a start and an end


class Variation(Struct, frozen=True):
    """One place in which two texts differ."""

    kind: Literal["word", "time", "number", "more"]
    first: Place
    second: Place


def with_names(text: str, places: Iterable[Place], name: Callable[[Place], str]) -> str:
    """Of places that overlap, the first and longest is named."""
    fragments, at = [], 0
    for start, end in sorted(places, key=lambda place: (place[0], -place[1])):
        if start >= at:
            fragments += [text[at:start], f"<{name((start, end))}>"]
            at = end
    return "".join(fragments) + text[at:]


def example_of(value: str) -> str:
    """What a recording lists of a word: its form, and not its content."""
    return re.sub(_LETTER, "x", value[:LONGEST_WORD])


class Fit:
    """Fills the holes of one text after another, each hole with one value throughout."""

    def __init__(
        self,
        examples: Mapping[str, str] | None = None,
        values: Mapping[str, str] | None = None,
        clock: Clock | None = None,
        has_moved: Callable[[str, str], bool] = lambda old, new: False,
    ) -> None:
        """`examples` list the holes, and are empty where nothing is known of a hole's form. With no
        such list, any word or date fills a hole. `values` are those that are filled already. A
        date that `has_moved` only with the clock is the same date.
        """
        self._examples, self._clock = examples, clock or Clock()
        self.values = dict(values or {})
        self.times: list[str] = []  # all have one name: whether two readings are equal is chance
        self.places: dict[Place, str] = {}  # of the words in the last text, with their holes
        self.edit: tuple[str, str] | None = None  # a recorded time, and another date in its place
        self.moved: dict[str, str] = {}  # dates that were stored as constants, with today's
        self._has_moved = has_moved
        self._loose: Sequence[Place] = ()

    def text(
        self, stored: str, now: str, declared: Sequence[Place] = (), loose: Sequence[Place] = ()
    ) -> bool:
        """What is `declared` to vary fills a hole, whatever it holds. A short number that is
        `loose` may differ from place to place: two durations were equal only by chance.
        """
        self.places = {}
        self._loose = [(a, b) for a, b in loose if _SHORT_NUMBER.fullmatch(now, a, b)]
        if stored == now:
            return True
        filled = dict(self.values), list(self.times)
        if self._fits(stored, now, declared):
            return True
        (self.values, self.times), self.places = filled, {}
        later = self._with_moved_dates(stored, now)
        return later != stored and self._fits(later, now, declared)

    def _with_moved_dates(self, stored: str, now: str) -> str:
        """Two runs on one day cannot tell "in 30 days" from a constant, but a later day can."""
        holes = [each.span() for each in HOLE.finditer(stored) if each[1] == "time"]
        places = sorted([*holes, *readings_in(stored)])
        if len(places) == len(holes) or len(places) != len(later := readings_in(now)):
            return stored
        for (start, end), place in reversed(list(zip(places, later, strict=True))):
            old, new = stored[start:end], now[slice(*place)]
            if (start, end) not in holes and old != new and self._has_moved(old, new):
                self.moved[old] = new
                stored = stored[:start] + new + stored[end:]
        return stored

    def _fits(self, stored: str, now: str, declared: Sequence[Place]) -> bool:
        first, *rest = HOLE.split(stored)
        if not rest or not now.startswith(first):
            return stored == now
        at = len(first)
        for number, (name, following) in enumerate(zip(rest[::2], rest[1::2], strict=True), 1):
            is_last, literal = 2 * number == len(rest), f"<{name}>"
            for end in self._ends(name, now, at, declared):
                is_followed = now[end:] == following if is_last else now.startswith(following, end)
                if is_followed and (now[at:end] == literal or self._fill(name, now, (at, end))):
                    at = end + len(following)
                    break
            else:
                return False
        return True

    def bind(self, name: str, value: str) -> bool:
        """A repeated id and a fresh one stay distinct."""
        is_taken = len(value) >= UNIQUE_LENGTH and value in self.values.values()
        if name not in self.values and not is_taken:
            self.values[name] = value
        return self.values.get(name) == value

    def _ends(self, name: str, text: str, at: int, declared: Sequence[Place]) -> Iterator[int]:
        """Where a hole that begins here may end, the likeliest first."""
        if text.startswith(f"<{name}>", at):
            yield at + len(name) + 2
        if name in self.values:
            yield at + len(self.values[name])
            yield from (end for start, end in self._loose if start == at)
            return
        if name == "time":
            yield from filter(None, [end_of_reading(text, at)])
            return
        yield from sorted((end for start, end in declared if start == at), reverse=True)
        example = "" if self._examples is None else self._examples.get(name)
        if example is None:
            return
        word, wide = (at + len(_match(each, text, at)) for each in (_WORD, _BASE64))
        if example and at + len(example) <= wide:  # a slash is no part of a word but in base64
            yield at + len(example)
        if (part := _PART.match(text, at)) and (not example or len(part[0]) <= LONGEST_WORD):
            yield part.end()
        last = wide if self._examples is None else word
        yield from range(at + 1, (min(last, at + LONGEST_WORD) if example else last) + 1)
        if self._examples is None or not _WORD.fullmatch(example):
            yield from filter(None, [end_of_reading(text, at)])

    def _fill(self, name: str, text: str, place: Place) -> bool:
        value = text[slice(*place)]
        if name != "time":
            if place in self._loose:
                self.values[name] = value
            if is_bound := self.bind(name, value):
                self.places[place] = name
            return is_bound
        if self._examples is not None:
            old = self._examples.get(f"time-{len(self.times) + 1}")
            is_now = self._clock.shows(value) and layout_of(value) == layout_of(old or value)
            # A constant is today's for one day, and yesterday is today in some time zone.
            if old is None or not (is_now or value == old or self._has_moved(old, value)):
                self.edit = (old, value) if old else None
                return False
        self.times.append(value)
        return True


def variations(
    first: str, second: str, ignored: tuple[Sequence[Place], Sequence[Place]] = ((), ())
) -> Iterator[Variation]:
    if first == second:
        return
    old, new = (
        _TOKEN.findall(_masked(*each)) for each in zip((first, second), ignored, strict=True)
    )
    old_at, new_at = _starts(old), _starts(new)
    # A mask is as long as what it covers.
    old, new = ([t[0] if t[0] in "\0\x01" else t for t in each] for each in (old, new))
    stretches = [] if len(old) == len(new) else list(changed_stretches(old, new))
    a = b = 0
    uneven = [each for each in stretches if each[1] - each[0] != each[3] - each[2]]
    for start, end, new_start, new_end in [*uneven, (len(old), len(old), len(new), len(new))]:
        for i, j in zip(range(a, start), range(b, new_start), strict=True):
            here, there = (old_at[i], old_at[i + 1]), (new_at[j], new_at[j + 1])
            if old[i] == new[j]:
                if old[i] == "\0" and first[slice(*here)] != second[slice(*there)]:
                    yield Variation("time", here, there)
            elif _is_wordy(old[i]) and _is_wordy(new[j]):
                yield from _in_tokens(old[i], new[j], here[0], there[0])
            else:
                yield Variation("more", here, there)
        if (start, new_start) != (end, new_end):
            here, there = (old_at[start], old_at[end]), (new_at[new_start], new_at[new_end])
            yield Variation("more", here, there)
        a, b = end, new_end


def _in_tokens(old: str, new: str, old_at: int, new_at: int) -> Iterator[Variation]:
    """The parts of a path are words of their own. Base64 has its signs anywhere, and is one."""
    head, ours, theirs = _without_common_ends(_SIGN.split(old), _SIGN.split(new))
    here, there = _starts(ours, old_at + head), _starts(theirs, new_at + head)
    is_as_long = len(old) == len(new)
    # Its signs may meet by chance, but then nothing else does, and it has both cases.
    is_noise = set(ours[::2]).isdisjoint(theirs) and "".join(ours) != "".join(ours).lower()
    is_in_step = list(map(len, ours)) == list(map(len, theirs)) and not is_noise
    is_one = len(ours) > 1 and is_as_long and not is_in_step
    if is_one or ours[1::2] != theirs[1::2] or len(ours) != len(theirs):
        is_word = is_as_long and here[-1] - here[0] <= LONGEST_WORD
        yield Variation("word" if is_word else "more", (here[0], here[-1]), (there[0], there[-1]))
        return
    for a, b, a_at, b_at in zip(ours, theirs, here, there, strict=False):
        if a != b:
            yield _in_words(a, b, a_at, b_at)


def _in_words(old: str, new: str, old_at: int, new_at: int) -> Variation:
    """What two words share up to a hyphen is a constant, as in `refund-A1042-7f3a`."""
    head, *parts = _without_common_ends(_PART.findall(old), _PART.findall(new))
    a, b = (len("".join(each)) for each in parts)
    here, there = (old_at + head, old_at + head + a), (new_at + head, new_at + head + b)
    if not 0 < min(a, b) <= max(a, b) <= LONGEST_WORD:
        return Variation("more", here, there)
    return Variation("word" if any(map(str.isalpha, old + new)) else "number", here, there)


def _without_common_ends(old: list[str], new: list[str]) -> tuple[int, list[str], list[str]]:
    """With the length of the common beginning. Something is left of each."""
    head, tail = common_ends(old, new, spared=1)
    return len("".join(old[:head])), old[head : len(old) - tail], new[head : len(new) - tail]


def _masked(text: str, ignored: Sequence[Place]) -> str:
    cells = list(text)
    for mask, places in (("\0", readings_in(text)), ("\x01", ignored)):
        for start, end in places:
            cells[start:end] = mask * (end - start)
    return "".join(cells)


def _is_wordy(token: str) -> bool:
    return token.startswith("<id-") or bool(_match(_BASE64, token, 0))


def _starts(pieces: Iterable[str], first: int = 0) -> list[int]:
    """And the end of the last."""
    return list(accumulate(map(len, pieces), initial=first))


def _match(pattern: re.Pattern[str], text: str, at: int) -> str:
    found = pattern.match(text, at)
    return found[0] if found else ""
