"""Whether a request is the one that was recorded, but for what varies by itself.

Names alone cannot tell: a constant date is today's for one day, and parallel calls meet their ids
in any order. So the request is laid beside the recording, and each difference must be explained.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

from invary_ci.calls.cassette import Interaction
from invary_ci.common.clock_readings import layout_of
from invary_ci.common.volatile import SpanKind, with_local_names
from invary_ci.proxy.naming import Names, id_digest

# A short random id can happen to have no letter, and is then stored as the number that it may be.
NAME_OR_NUMBER = re.compile(r"(<time>|<id-\d+>|(?<![A-Za-z0-9])\d{8,19}(?![A-Za-z0-9]))")


class Comparison:
    """Of one request with one recording. It changes nothing until the caller adopts its `ids`."""

    def __init__(
        self, recorded: Interaction, names: Names, has_varied: Callable[[str], bool]
    ) -> None:
        """`has_varied` says whether a number of the recording is known to differ in each run."""
        self._recorded, self._names, self._has_varied = recorded, names, has_varied
        self._clock = names.clock()
        self.ids = dict(names.ids)
        self.times: list[str] = []
        self.numbers: dict[str, str] = {}  # recorded, and now
        self.edit: tuple[str, str] | None = None  # of a constant that was recorded as a name

    def same(self, old: Any, new: Any) -> bool:
        if isinstance(old, dict) and isinstance(new, dict):
            return list(old) == list(new) and all(
                old[key] == new[key] if key == "model" else self.same(old[key], new[key])
                for key in old
            )
        if isinstance(old, list) and isinstance(new, list):
            return len(old) == len(new) and all(map(self.same, old, new))
        if isinstance(old, str) and isinstance(new, str):
            return self._same_text(old, with_local_names(new, self._names.local))
        if type(old) is type(new) and old == new:
            return True
        is_comparable = old.startswith("<") if isinstance(old, str) else type(old) is int
        is_number = type(new) in (int, float)
        return is_comparable and is_number and self._same_text(str(old), str(new))

    def _same_text(self, old: str, new: str) -> bool:
        if old == new:
            return True
        first, *rest = NAME_OR_NUMBER.split(old)
        if not rest or not new.startswith(first):
            return False
        ends: dict[int, list[tuple[int, SpanKind]]] = {}
        for start, end, kind in sorted(self._names.spans(new), key=lambda span: -span.end):
            ends.setdefault(start, []).append((end, kind))
        at = len(first)
        for name, following in zip(rest[::2], rest[1::2], strict=True):
            if new.startswith(name + following, at):
                at += len(name + following)
                continue
            for end, kind in ends.get(at, ()):
                if new.startswith(following, end) and self._stands_for(name, new[at:end], kind):
                    at = end + len(following)
                    break
            else:
                return False
        return at == len(new)

    def _stands_for(self, name: str, value: str, kind: SpanKind) -> bool:
        if name == "<time>":
            return self._is_time(value)
        if name.isdigit():
            return self._is_number(name, value)
        return self._is_id(name[1:-1], value, kind)

    def _is_time(self, value: str) -> bool:
        name, constants = f"time-{len(self.times) + 1}", self._names.constants
        old = self._recorded.values.get(name, "")
        if name in self._recorded.written and old not in constants and value in constants:
            self.edit, fits = (old, value), False
        else:
            is_alike = layout_of(value) == layout_of(old or value)
            fits = value == old or (self._clock.shows(value) and is_alike)
            self.edit = self.edit if fits else (old, value)
        self.times += [value] * fits
        return fits

    def _is_id(self, name: str, value: str, kind: SpanKind) -> bool:
        old, constants = self._recorded.values.get(name), self._names.constants
        is_id = kind == "id" or value.isdigit()
        varies = kind == "declared" or (is_id and value not in constants)
        return (varies or old == id_digest(value)) and self._bind(name, value)

    def _is_number(self, old: str, value: str) -> bool:
        name = f"id-{old}"
        if self.ids.get(value) != name:
            is_alike = len(value) == len(old) and value not in self._names.constants
            could_vary = old not in self._names.constants and re.fullmatch("[0-9a-fA-F]+", value)
            if not (is_alike and could_vary and (not value.isdigit() or self._has_varied(old))):
                return False
        self.numbers[old] = value
        return self._bind(name, value)

    def _bind(self, name: str, value: str) -> bool:
        if value not in self.ids and name not in self.ids.values():
            self.ids[value] = name
        return self.ids.get(value) == name


def has_varied(number: str, recorded: Interaction, others: Sequence[Interaction]) -> bool:
    """Whether another sample of the same run sent the same request with something else for it.

    After the first turn two numbers may differ by what the model said, so only an id counts there.
    """
    own = NAME_OR_NUMBER.split(recorded.request.decode(errors="replace"))
    for other in others:
        if (other.origin.run, other.slot.turn) == (recorded.origin.run, recorded.slot.turn):
            theirs = NAME_OR_NUMBER.split(other.request.decode(errors="replace"))
            instead = {b for a, b in zip(own, theirs, strict=False) if a == number != b}
            if len(own) == len(theirs) and any(
                each.startswith("<id") or (not other.slot.turn and own[::2] == theirs[::2])
                for each in instead
            ):
                return True
    return False
