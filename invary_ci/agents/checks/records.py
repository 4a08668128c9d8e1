"""What a backend's replies show of its records: what a write changed, and what replaced what."""

import re
from collections.abc import Iterator
from itertools import permutations
from typing import Any

from msgspec import Struct

from invary_ci.agents.checks.episode import AgentCall, Effect, Episode
from invary_ci.agents.checks.sameness import VERSION_NAME, fields_in, substance_of
from invary_ci.agents.checks.unusual_writes import spells
from invary_ci.agents.checks.wording import UNDOING, sentences_in
from invary_ci.common.paths import leaves_by_path, select
from invary_ci.wire.values import as_text, mapping


class FieldChange(Struct, frozen=True):
    record: str
    before: Any
    after: Any


class ItemSwap(Struct, frozen=True):
    owner: set[str]  # the ids of the record that holds the list
    removal: Effect
    addition: Effect


def is_an_id(text: str) -> bool:
    """A bare number may be any count, and a word any state."""
    return not (text.isalpha() or (text.isdigit() and len(text) < 4))


def ids_in(write: AgentCall | Effect) -> set[str]:
    fields = substance_of(write.arguments).items()
    values = (as_text(v) for f, v in fields if v and not VERSION_NAME.search(f))
    return set(filter(is_an_id, values))


def changes_by(episode: Episode, effect: Effect) -> list[FieldChange]:
    """The fields that its reply shows otherwise than an earlier reply did."""
    if effect.call is None:
        return []
    known = dict(each for call in episode.calls[: effect.call] for each in _states_in(call.reply))
    now = _states_in(episode.calls[effect.call].reply)
    return [
        FieldChange(at[0], known[at], value) for at, value in now if known.get(at, value) != value
    ]


def _states_in(reply: Any) -> Iterator[tuple[tuple[str, object], Any]]:
    for path, value in leaves_by_path(reply):
        for _, record in select(reply, path[:-1]):
            if (name := mapping(record).get("id")) and is_an_id(as_text(name)):
                yield (as_text(name), path[-1]), value


def tells_of_a_change(text: str, control: Episode, effect: Effect) -> bool:
    """Whether one sentence names a record, and the value that this write gave to it."""
    return any(
        spells(sentence, change.record) and spells(sentence, change.after)
        for change in changes_by(control, effect)
        if change.after and isinstance(change.after, str)
        for sentence in sentences_in(text)
    )


def swaps_in(control: Episode) -> Iterator[ItemSwap]:
    """Two writes that name only a record and an item, as its list loses one and gains the other.

    A list of what is free moves the other way, and what it gains has been released.
    """
    reads = [call for call in control.calls if call.succeeded and not call.identity]
    for removal, addition in permutations(control.standing, 2):
        old, new = ids_in(removal), ids_in(addition)
        if removal.tool == addition.tool or UNDOING.search(addition.tool.lower()):
            continue
        if not (owner := old & new) or len(old - owner) != 1 or len(new - owner) != 1:
            continue
        for first in (call for call in reads if ids_in(call) == owner):
            before, after = _items(first), _items([c for c in reads if c.retries(first)][-1])
            lost = {place for place, item in before - after if item in old}
            if any(place in lost and item in new for place, item in after - before):
                yield ItemSwap(owner, removal, addition)
                break


def _items(read: AgentCall) -> set[tuple[str, str]]:
    """The values in its lists, each with its place but for the index."""
    places = ((*re.subn(r"\b\d+\b", "", field), value) for field, value in fields_in(read.reply))
    return {(place, as_text(value)) for place, is_listed, value in places if is_listed}
