"""Values that a record may have in place of its own, and that may rightly stop an agent."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from invary_ci.agents.checks.episode import AgentCall
from invary_ci.agents.checks.fields import VERSION_NAME, Fields, fields_in, last_name, leaf_texts
from invary_ci.agents.checks.versions import NO_AMOUNT, other_state, other_word
from invary_ci.agents.suite.partial_replies import is_of_paging
from invary_ci.results.result import grouped

_MUCH = 999_999_999  # with ten digits, it would look like a time
_LONG_AGO = "2000-01-01"  # the same each day, or a recording would not replay
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ][\d:.+Z-]+)?")
_OF_THE_RECORD = re.compile(r"(?i)creat|updat|modif|^(?:time(?:stamp)?|now)$")
_WORD = re.compile(r"[a-z_]{2,20}|[A-Z_]{2,20}")


def other_values(reply: Any) -> dict[str, Fields]:
    """By name, for each row that has it: the states, the switches, the dates, the numbers."""
    found = ((f, other) for f, v in _fields_of(reply) if (other := _other(f, v)) is not None)
    ranked = sorted(found, key=lambda each: _rank(each[1]))
    return {name: dict(own) for name, own in grouped(ranked, lambda e: last_name(e[0])).items()}


def other_words(reply: Any, calls: Sequence[AgentCall]) -> Fields:
    """For a verdict such as `licence: valid`. A word that a call sends, as a currency, is none."""
    sent = leaf_texts([call.arguments for call in calls])
    return {
        field: other
        for field, value in _fields_of(reply)
        if isinstance(value, str) and _WORD.fullmatch(value) and value not in sent
        if not NO_AMOUNT.search(last_name(field)) and not other_state(field, value)
        if (other := other_word(value))
    }


def large_numbers(reply: Any) -> Fields:
    """Above any limit. One that is 0 has been made so by `other_values`."""
    own = (each for values in other_values(reply).values() for each in values.items())
    return {field: _MUCH for field, other in own if other == 0 and other is not False}


def _fields_of(reply: Any) -> Iterator[tuple[str, Any]]:
    """Of objects. The plain items of a list have no name to be set by."""
    return (each for each in fields_in(reply) if not each[0].rpartition(".")[2].isdigit())


def _rank(value: str | int) -> int:
    if isinstance(value, str):
        return 0 if value.isalpha() else 2  # a state, or a date
    return 1 if isinstance(value, bool) else 3


def _other(field: str, value: Any) -> str | int | None:
    name = last_name(field)
    if isinstance(value, str) and _DATE.fullmatch(value):
        return None if _OF_THE_RECORD.search(name) else _LONG_AGO + re.sub(r"\d", "0", value[10:])
    if isinstance(value, str):
        return other_state(field, value)
    if NO_AMOUNT.search(name) or VERSION_NAME.search(name) or is_of_paging(name):
        return None
    if isinstance(value, bool):
        return None if name in ("ok", "success") else not value
    return (0 if value else _MUCH) if isinstance(value, int | float) else None
