"""Making up a second task of the same kind, where no record of the world can give one."""

import re
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from invary_ci.agents.checks.wording import amounts_in
from invary_ci.agents.drafting.task_values import DATE, date_of

_FIGURE = re.compile(r"(?<![\w.,:-])\d{1,9}(?![\w:-]|,\d| ?[年月日号点])", re.ASCII)
_LATER = timedelta(weeks=4)  # the same day of the week


def varied(task: str, written: Iterable[Any]) -> str | None:
    """With later dates, or else another amount or quantity. Only the backend knows other ids."""
    # A second date with no year, as in "3月3日", would stay behind.
    if (moved := DATE.sub(_later, task)) != task and not re.search(r"\d ?月", DATE.sub("", task)):
        return moved
    numbers = {value for value in written if type(value) in (int, float)}
    amounts = {int(amount.value) for amount in amounts_in(task)}
    for found in _FIGURE.finditer(task):
        number = int(found[0])
        is_id = re.search(r"(?i)(?:#|\b(?:id|no\.|number)|号) ?$", task[: found.start()])
        if number in amounts or (not is_id and number < 100 and {number, number * 100} & numbers):
            other = number + 1 if number < 3 else number // 2
            return f"{task[: found.start()]}{other}{task[found.end() :]}"
    return None


def is_changed(value: Any, task: str, other: str) -> bool:
    """Whether the task spells out the value, and the other does not."""
    return bool(_spellings(value) & _values(task) - _values(other))


def _later(found: re.Match[str]) -> str:
    if (day := date_of(found)) is None or day.year > 9000:
        return found[0]
    day += _LATER
    return (
        day.isoformat()
        if found[2] == "-"
        else f"{day.year}{found[2]}{day.month}{found[4]}{day.day}"
    )


def _spellings(value: Any) -> set[str]:
    if type(value) in (int, float):  # it may be in cents
        return {f"{each:.2f}".removesuffix(".00") for each in (value, value / 100)}
    return {value} if isinstance(value, str) else set()


def _values(task: str) -> set[str]:
    dates = {day.isoformat() for day in map(date_of, DATE.finditer(task)) if day}
    words = re.findall(r"\w(?:[\w.@+-]*\w)?", DATE.sub(" ", task), re.ASCII)
    return dates | {word.removesuffix(".00") for word in words}
