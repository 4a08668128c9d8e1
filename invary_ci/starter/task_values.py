"""The arguments that a task spells out, as in "room R101" or "2 nights"."""

import re
from typing import Any

from invary_ci.checks.episodes.wording import words_of
from invary_ci.suite.agents.world import Tool
from invary_ci.wire.values import mapping

_DATE = r"(?<![\w-])\d{4}-\d\d-\d\d(?![\w-])"
_ID = r"(?=[\w-]*\d)[a-z][\w-]*|\d{3,}"
_FILLERS = {"id", "number", "no", "num", "code", "count", "of"}
_STARTS = {"in", "checkin", "start", "from", "arrival", "begin"}


def values_in(task: str, tool: Tool) -> dict[str, Any]:
    """By argument. One that the task gives two values for is left out."""
    shapes = {name: mapping(shape) for name, shape in tool.fields.items()}
    where: dict[str, Any] = {}
    for name, shape in shapes.items():
        words = [word for word in words_of(name.rpartition(".")[2]) if word not in _FILLERS]
        if not words or shape.get("type") not in ("string", "integer") or "format" in shape:
            continue
        label, is_text = " ".join(words), shape["type"] == "string"
        named = rf"\b{label} #?({_ID})(?![\w-]|[.,:]\d)"
        counted = rf"(?<![\w.,-])(\d{{1,9}})[ -]{label.removesuffix('s')}s?\b"
        is_count = not is_text and label.endswith("s")
        found = set(re.findall(counted if is_count else named, task, re.IGNORECASE | re.ASCII))
        if len(found) == 1 and (is_text or min(found).isdigit()):
            where[name] = min(found) if is_text else int(min(found))
    return where | _dates(task, [name for name in shapes if shapes[name].get("format") == "date"])


def _dates(task: str, names: list[str]) -> dict[str, str]:
    dates = sorted(set(re.findall(_DATE, task, re.ASCII)))
    starts = [name for name in names if _STARTS.intersection(words_of(name))]
    if len(dates) == len(names) == 1 or (len(dates) == len(names) == 2 and len(starts) == 1):
        return dict(zip(sorted(names, key=lambda name: name not in starts), dates, strict=True))
    return {}
