"""Whether a request is the one that was recorded, but for what fills its holes."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import count
from typing import Any
from zlib import crc32

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.calls.cassette import Callee, Interaction
from invary_ci.calls.secrets import Secrets
from invary_ci.common.clock_readings import Period, has_day
from invary_ci.common.holes import HOLE, Fit, Place, Variation, variations, with_names
from invary_ci.common.moving_dates import went_with_clock
from invary_ci.common.names import matched_url
from invary_ci.common.paths import AsWritten, JsonPath, Pairs, show_path
from invary_ci.common.redaction import MARK
from invary_ci.common.volatile import with_local_names
from invary_ci.proxy.naming import Learned, Names, is_scalar
from invary_ci.wire.comparing import MODEL_KEY, in_call_order, is_fresh, is_in_schema

Path = tuple[str | int, ...]

_SECONDS_OF_A_SAMPLE = 600  # by which a program may have read the clock before its call
# What else may differ between a recording and a request, and so cannot show where a hole is.
_OTHER_HOLE = re.compile(r"<[\w-]+>")
_CONTEXT = 100  # characters on each side of a hole


class Pair(Struct, frozen=True):
    """What two requests have at one place, where that is not the same."""

    path: Path
    key: str  # the nearest, as `Leaf` has it
    old: Any
    new: Any

    @property
    def is_of_texts(self) -> bool:
        """Or of numbers. A number's hole is a text."""
        if self.key == MODEL_KEY or not (is_scalar(self.old) and is_scalar(self.new)):
            return False
        is_alike = isinstance(self.old, str) == isinstance(self.new, str)
        return is_alike or bool(HOLE.fullmatch(str(self.old)))

    @property
    def is_fresh(self) -> bool:
        return len(self.path) > 1 and is_fresh(self.path[1:])

    @property
    def where(self) -> str:
        return "the URL" if self.path == ("url",) else show_path(self.path[1:])


def compared(url: str, body: Any) -> dict[str, Any]:
    """A request in the form in which it is compared and named."""
    return {"url": matched_url(url), "body": in_call_order(body)}


class _Key(str):
    """A step to a key itself, since that can be a hole too."""


class _InStep(AsWritten):
    """Nothing is aligned, and another shape is told first, so that most requests part at once."""

    def __init__(self, target: Callee) -> None:
        self._has_schemas = target != "host"

    def pairs(self, old: Any, new: Any) -> Pairs | None:
        if isinstance(old, dict) and isinstance(new, dict):
            return self._of_objects(old, new)
        return zip(count(), old, new) if isinstance(old, list) and isinstance(new, list) else None

    def differs_as_whole(self, old: Any, new: Any, path: JsonPath) -> bool:
        is_ordered = self._has_schemas and isinstance(old, dict) and is_in_schema(path[1:])
        return len(old) != len(new) or (is_ordered and [*_keys_now(old, new).values()] != [*new])

    def _of_objects(self, old: dict[str, Any], new: dict[str, Any]) -> Pairs:
        for was, now in _keys_now(old, new).items():
            if was != now:
                yield _Key(was), was, now
            yield was, old[was], new[now]


def _keys_now(old: dict[str, Any], new: dict[str, Any]) -> dict[str, str]:
    """Those that are gone are taken for those that have come, in their order."""
    come = (key for key in new if key not in old)
    return {was: now for was in old if (now := was if was in new else next(come, None)) is not None}


def pairs(old: Any, new: Any, target: Callee) -> Iterator[Pair]:
    for each in _InStep(target).differences(old, new):
        key = next((step for step in reversed(each.path) if isinstance(step, str)), "")
        yield Pair(each.path, "" if isinstance(key, _Key) else key, each.old, each.new)


class Fitting:
    """Of one request with one recording. It changes nothing until the caller adopts its `fit`."""

    def __init__(self, recorded: Interaction, names: Names, secrets: Secrets) -> None:
        self.recorded, self._names, self.is_same = recorded, names, False
        self._secrets = secrets
        self.fillers: dict[str, str] = {}  # of the secrets' holes, by name
        self.fit = Fit(recorded.holes, names.values, names.clock(), self._has_moved)
        self.filled: Learned = {}  # the places of the new request, with their holes
        self.declared_since: dict[str, str] = {}  # recorded as constants, by their holes' names

    def compare(self, stored: Any, now: Any) -> None:
        self.is_same = all(map(self._same_with_secrets, pairs(stored, now, self.recorded.target)))

    def _same_with_secrets(self, pair: Pair) -> bool:
        if isinstance(pair.old, str) and isinstance(pair.new, str):
            pair = replace(pair, old=self._with_secrets(pair.old, pair.new))
        return self.same(pair)

    def same(self, pair: Pair) -> bool:
        if not pair.is_of_texts:
            return False
        names, key, new = self._names, pair.key, pair.new
        new = with_local_names(new, names.local) if isinstance(new, str) else new
        declared = names.declared(key, new, names.patterns())
        users = names.declared(key, new, names.volatile)
        is_same = self.fit.text(self._with_declared(key, pair.old), str(new), declared, users)
        self.filled.setdefault((key, str(new)), {}).update(self.fit.places)
        return is_same

    def _with_secrets(self, old: str, new: str) -> str:
        """It only proposes what fills their holes: the result must still equal `new`."""
        pieces, at = MARK.split(old), 0
        for n in range(1, len(pieces), 2):
            name = pieces[n] or ""
            before, after = _OTHER_HOLE.split(pieces[n - 1]), _OTHER_HOLE.split(pieces[n + 1])
            is_last = n + 2 == len(pieces) and len(after) == 1
            is_end = is_last and len(after[0]) <= _CONTEXT
            ending = re.compile(re.escape(after[0][:_CONTEXT]) + r"\Z" * is_end)
            fitting = (
                (start, filler)
                for start in _places_after(before, new, at)
                for filler in self._secrets.possible_at(name, new, start)
                if new.startswith(filler, start) and ending.match(new, start + len(filler))
            )
            if (found := next(fitting, None)) is None:
                return old
            start, filler = found
            pieces[n], at = with_local_names(filler, self._names.local), start + len(filler)
            if name:
                self.fillers[name] = filler
        return "".join(pieces)

    def _has_moved(self, old: str, new: str) -> bool:
        """Only by whole days or seconds, since an edit of a fixed date often keeps its day."""
        if new in self._names.fixed_text or not has_day(old):
            return False
        try:
            end = int(datetime.fromisoformat(self.recorded.recorded_at).timestamp())
        except ValueError:
            return False
        now = self._names.clock().period
        then = Period(end - _SECONDS_OF_A_SAMPLE, end, now.zone)
        return went_with_clock(old, new, then, now, by_calendar=False)

    def _with_declared(self, key: str, old: Any) -> str:
        """A pattern that was added to `volatile` needs no new recording."""
        text, found = str(old), self._names.declared(key, old, self._names.volatile)
        holes = [each.span() for each in HOLE.finditer(text)] if found else []

        def name(place: Place) -> str:
            value = text[slice(*place)]
            self.declared_since[own := f"id-{crc32(value.encode(errors='replace'))}"] = value
            return own

        free = [(a, b) for a, b in found if not any(a < d and c < b for c, d in holes)]
        return with_names(text, free, name)


def _places_after(constants: list[str], text: str, at: int) -> Iterable[int]:
    if len(constants) == 1:
        return [at + len(constants[0])] if text.startswith(constants[0], at) else []
    behind = re.compile(f"(?<={re.escape(constants[-1][-_CONTEXT:])})")
    return (match.start() for match in behind.finditer(text, at + len(constants[-1])))


class Discrepancy(Struct, frozen=True):
    """One place in which two requests differ."""

    pair: Pair
    variation: Variation

    @classmethod
    def of_shape(cls, pair: Pair) -> "Discrepancy":
        return cls(pair, Variation("more", (0, len(str(pair.old))), (0, len(str(pair.new)))))

    @property
    def old(self) -> str:
        return str(self.pair.old)[slice(*self.variation.first)]

    @property
    def new(self) -> str:
        return str(self.pair.new)[slice(*self.variation.second)]

    @property
    def is_hole(self) -> bool:
        return self.variation.kind in ("word", "time")


def discrepancies_in(pair: Pair, names: Names) -> list[Discrepancy]:
    """Of two prepared texts, apart from the clock, secrets and what is declared to vary."""
    old, new, clock = str(pair.old), str(pair.new), names.clock()

    def ignored(value: Any) -> Sequence[Place]:
        marks = [each.span() for each in MARK.finditer(str(value))]
        return marks + names.declared(pair.key, value, names.patterns())

    found = (
        Discrepancy(pair, each)
        for each in variations(old, new, (ignored(pair.old), ignored(pair.new)))
    )
    return [
        each
        for each in found
        if not (each.variation.kind == "time" and clock.shows(each.old) and clock.shows(each.new))
    ]


def has_shape_of(old: Any, new: Any, target: Callee) -> bool:
    return all(each.is_of_texts for each in pairs(old, new, target))
