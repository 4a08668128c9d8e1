"""Why a request found no recording: how it differs from the nearest one."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

from msgspec import Struct

from invary_ci.calls.cassette import Interaction
from invary_ci.common.names import matched_url
from invary_ci.common.paths import ABSENT, Difference, differences, show_path
from invary_ci.common.records import UNKNOWN
from invary_ci.common.text import clip, counted, quoted
from invary_ci.results.contrast import WORD_DIFF_BRACKETS
from invary_ci.results.edits import shortened, word_edits
from invary_ci.wire.values import loads

_MOST_SHOWN = 3
_ROOM = 80  # characters of what was removed, and of what was added


class Mismatch(Struct, frozen=True):
    why: str
    edit: str = ""  # where the request itself differs: how
    aside: str = ""  # another remedy than to record it
    names_url: bool = False


def explain_miss(every: Sequence[Interaction], asked: Interaction) -> Mismatch:
    url, headers, request, slot = asked.url, asked.headers, asked.request, asked.slot
    recorded = [
        each for each in every if (each.target, each.method) == (asked.target, asked.method)
    ]
    if every and not recorded:
        return Mismatch(f"{asked.method} {clip(url, 200)} was not recorded", names_url=True)
    same = [each for each in recorded if each.request == request]
    if here := [each for each in same if matched_url(each.url) == matched_url(url)]:
        if all(each.features not in (asked.features, UNKNOWN) for each in here):
            was, now = (quoted(each.features or "none") for each in (here[0], asked))
            kind = "credential and idempotency" if asked.target == "host" else "beta"
            return Mismatch(f"the request's {kind} headers were {was}, and are now {now}")
        if all(each.headers not in (headers, UNKNOWN) for each in here):
            return Mismatch("the provider's `headers` differ from those that it was recorded with")
        had = 1 + max(each.slot.sample for each in here)
        aside = f". If you recorded with `--samples {had}`, give that here too"
        why = f"sample {slot.sample + 1} of this request was not recorded"
        return Mismatch(why, aside=aside if had <= slot.sample else "")
    if same:
        return Mismatch(f"the URL differs: recorded {same[0].url}, now {url}", names_url=True)
    own = [e for e in recorded if (e.slot.variant, e.slot.turn) == (slot.variant, slot.turn)]
    candidates = dict.fromkeys(each.request for each in own or recorded)
    found = [list(islice(differences(_read(old), _read(request)), 50)) for old in candidates]
    if not found:
        return Mismatch("the cassette is empty")
    nearest = min(found, key=len)
    nearest.sort(key=lambda each: each.is_of_order)
    more = f"; and {len(nearest) - _MOST_SHOWN} more" if len(nearest) > _MOST_SHOWN else ""
    shown = "; ".join(map(_in_words, nearest[:_MOST_SHOWN])) or "in its spelling alone"
    edit = f"{shown}{more}"
    return Mismatch(f"the request differs from the nearest recorded one: {edit}", edit)


def _read(request: bytes) -> Any:
    text = request.decode(errors="replace")
    return loads(text) or {"body": text}


def _in_words(difference: Difference) -> str:
    where, old, new = show_path(difference.path), difference.old, difference.new
    if difference.is_of_order:
        return f"{where}: the keys are in another order"
    if isinstance(old, str) and isinstance(new, str):
        return f"{where}: {_word_diff(old, new)}"
    was, now = ("absent" if side is ABSENT else quoted(side) for side in (old, new))
    return f"{where} was {was}, now {now}"


def _word_diff(old: str, new: str) -> str:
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
