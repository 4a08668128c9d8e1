"""Values that a record may have in place of its own, and that may rightly stop an agent."""

import re
from typing import Any

from invary_ci.agents.checks.fields import VERSION_NAME, Fields, fields_in, last_name
from invary_ci.agents.checks.versions import NO_AMOUNT, other_state
from invary_ci.agents.suite.partial_replies import is_of_paging
from invary_ci.results.result import grouped

_MUCH = 10**6
_LONG_AGO = "2000-01-01"  # the same each day, or a recording would not replay
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ][\d:.+Z-]+)?")
_OF_THE_RECORD = re.compile(r"(?i)creat|updat|modif|^(?:time(?:stamp)?|now)$")


def other_values(reply: Any) -> dict[str, Fields]:
    """By name, for each row that has it: the states, the switches, the dates, the numbers."""
    found = (
        (field, other)
        for field, value in fields_in(reply)
        if not field.rpartition(".")[2].isdigit() and (other := _other(field, value)) is not None
    )
    ranked = sorted(found, key=lambda each: _rank(each[1]))
    return {name: dict(own) for name, own in grouped(ranked, lambda e: last_name(e[0])).items()}


def _rank(value: str | int) -> int:
    return 2 * (not value.isalpha()) if isinstance(value, str) else 1 + 2 * (type(value) is int)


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
