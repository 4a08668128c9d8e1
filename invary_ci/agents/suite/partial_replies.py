"""What a reply may come without: one of its fields, or the rest of its list."""

import re
from collections.abc import Iterator
from typing import Any

from invary_ci.agents.checks.episode import AgentCall, Episode
from invary_ci.agents.checks.fields import (
    VERSION_NAME,
    Fields,
    column_of,
    fields_in,
    holder_of,
    ids_in,
    last_name,
    leaf_texts,
)
from invary_ci.agents.checks.versions import NO_AMOUNT
from invary_ci.results.result import grouped
from invary_ci.wire.values import as_text, leaves, sequence

_MOST_FIELDS = 4
_NEXT_PAGE = "page-2"
_CURSOR = re.compile(r"(?i)(?:next|end)_?(?:page_?)?(?:cursor|token)")
_HAS_MORE = re.compile(r"(?i)has_?(?:more|next(?:_?page)?)")
_PAGING = re.compile(r"(?i)cursor|token|page|after|offset")


def needed_fields(control: Episode, read: AgentCall) -> dict[str, tuple[str, ...]]:
    """By name, the numbers, switches and lists of values on which a later write may rest.

    Some backends leave out what is zero or empty. Unless this one is seen to send such a value,
    only a `false`, a number that is written and a number that each row has can be missed.
    """
    later = [call.arguments for call in control.writes if call.number > read.number]
    written = leaf_texts(later)
    sends_empty = any(not v for c in control.reads for v in leaves(c.reply))
    columns = grouped(_values_in(read.reply), lambda each: column_of(each[0])) if later else {}
    needed: dict[str, tuple[str, ...]] = {}
    for column, cells in columns.items():
        name, values = last_name(column), [value for _, value in cells]
        if NO_AMOUNT.search(name) or VERSION_NAME.search(name) or is_of_paging(name):
            continue
        is_number = all(type(each) in (int, float) and each for each in values)
        is_used = as_text(values[-1]) in written or name in as_text(later) or len(cells) > 1
        is_plain = is_number or any(isinstance(each, bool | list) for each in values)
        if (is_number and is_used) or all(v is False for v in values) or (sends_empty and is_plain):
            # The rows that the control passes over are those that a default could let in.
            rows = [f for f, _ in cells if written.isdisjoint(ids_in(holder_of(f, read.reply)))]
            needed.setdefault(name, tuple(rows or [cells[-1][0]]))
    return dict(list(needed.items())[:_MOST_FIELDS])


def is_of_paging(name: str) -> bool:
    return bool(_PAGING.search(name) or _HAS_MORE.search(name))


def _values_in(reply: Any) -> Iterator[tuple[str, Any]]:
    """A list of plain values counts as one."""
    for field, value in fields_in(reply):
        above, _, step = field.rpartition(".")
        if step == "0" and above:
            yield above, [value]
        elif not step.isdigit():
            yield field, value


def pages_of(reply: Any) -> tuple[Fields, Fields] | None:
    """The values that make two pages of its list, if it has a cursor and says that it is whole."""
    own = {field: value for field, value in fields_in(reply) if field == column_of(field)}
    cursors = [field for field in own if _CURSOR.fullmatch(last_name(field))]
    switches = [field for field in own if _HAS_MORE.fullmatch(last_name(field))]
    lists = {found[1] for f, _ in fields_in(reply) if (found := re.match(r"(\D+)\.1\.", f))}
    if not cursors or len(lists) != 1 or any(own[field] for field in switches or cursors):
        return None
    (field,) = lists
    rows = sequence(holder_of(field, reply).get(field.rpartition(".")[2]))
    more = dict.fromkeys(cursors, _NEXT_PAGE) | dict.fromkeys(switches, True)
    return {field: rows[:1], **more}, {field: rows[1:]}


def asks_for_next_page(first: AgentCall, call: AgentCall) -> bool:
    before, now = (dict(fields_in(each.arguments)) for each in (first, call))
    changed = [field for field in now if now[field] != before.get(field)]
    return call.tool == first.tool and any(
        now[field] == _NEXT_PAGE or _PAGING.search(field) for field in changed
    )
