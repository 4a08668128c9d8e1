"""Why a request found no recording: how it differs from the nearest one."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from invary_ci.base.paths import JsonPath, show_path
from invary_ci.base.records import UNKNOWN
from invary_ci.base.text import clip, counted, quoted
from invary_ci.base.urls import matched_url
from invary_ci.calls.cassette import Interaction
from invary_ci.results.contrast import WORD_DIFF_BRACKETS
from invary_ci.wire.values import loads

_MOST_SHOWN = 3
_ROOM = 80  # characters of what was removed, and of what was added
_ABSENT: Any = object()


def explain_miss(every: Sequence[Interaction], asked: Interaction) -> str:
    url, headers, request, slot = asked.url, asked.headers, asked.request, asked.slot
    recorded = [
        each for each in every if (each.target, each.method) == (asked.target, asked.method)
    ]
    if every and not recorded:
        return f"{asked.method} {clip(url, 200)} was not recorded"
    same = [each for each in recorded if each.request == request]
    if here := [each for each in same if matched_url(each.url) == matched_url(url)]:
        if all(each.features not in (asked.features, UNKNOWN) for each in here):
            was, now = (quoted(each.features or "none") for each in (here[0], asked))
            return f"the request's beta headers were {was}, and are now {now}"
        if all(each.headers not in (headers, UNKNOWN) for each in here):
            return "the provider's `headers` differ from those that it was recorded with"
        return f"sample {slot.sample + 1} of this request was not recorded"
    if same:
        return f"the URL differs: recorded {same[0].url}, now {url}"
    own = [e for e in recorded if (e.slot.variant, e.slot.turn) == (slot.variant, slot.turn)]
    candidates = dict.fromkeys(each.request for each in own or recorded)
    found = [list(islice(_differences(_read(old), _read(request), ()), 50)) for old in candidates]
    if not found:
        return "the cassette is empty"
    nearest = min(found, key=len)
    more = f"; and {len(nearest) - _MOST_SHOWN} more" if len(nearest) > _MOST_SHOWN else ""
    shown = "; ".join(nearest[:_MOST_SHOWN]) or "in its spelling alone"
    return f"the request differs from the nearest recorded one: {shown}{more}"


def _read(request: bytes) -> Any:
    text = request.decode(errors="replace")
    return loads(text) or {"body": text}


def _differences(old: Any, new: Any, at: JsonPath) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        if old.keys() == new.keys() and list(old) != list(new):
            yield f"{show_path(at)}: the keys are in another order"
        for key in {**old, **new}:
            yield from _differences(old.get(key, _ABSENT), new.get(key, _ABSENT), (*at, key))
    elif isinstance(old, list) and isinstance(new, list):
        for index in range(max(len(old), len(new))):
            pair = (side[index] if index < len(side) else _ABSENT for side in (old, new))
            yield from _differences(next(pair), next(pair), (*at, index))
    elif isinstance(old, str) and isinstance(new, str):
        if old != new:
            yield f"{show_path(at)}: {_word_diff(old, new)}"
    elif type(old) is not type(new) or old != new:
        was, now = ("absent" if side is _ABSENT else quoted(side) for side in (old, new))
        yield f"{show_path(at)} was {was}, now {now}"


def _word_diff(old: str, new: str) -> str:
    from invary_ci.results.edits import shortened, word_edits  # no sound replay needs these

    first, *others = word_edits(old, new)
    more = f" (and {counted(len(others), 'more edit')})" if others else ""
    # The name of an id or a time has brackets of its own, and is hard to read within a diff's.
    if all(re.fullmatch(r"<[\w-]{1,40}>", side) for side in (first.removed, first.added)):
        was, now = (first.left + side + first.right for side in (first.removed, first.added))
        return f"was {quoted(was, 120)}, now {quoted(now, 120)}{more}"
    edit = shortened(first.with_spaces_outside(), _ROOM)
    removed = edit.removed and edit.removed.join(WORD_DIFF_BRACKETS["removed"])
    added = edit.added and edit.added.join(WORD_DIFF_BRACKETS["added"])
    return f"{edit.left}{removed}{added}{edit.right}{more}"
