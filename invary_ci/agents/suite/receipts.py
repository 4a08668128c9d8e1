"""Guessing which field of a backend's reply names what a write has made."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from invary_ci.agents.checks.episode import leaves
from invary_ci.agents.checks.wording import words_of
from invary_ci.agents.suite.world import Tool
from invary_ci.wire.values import as_text, mapping

_USUAL = ("receipt", "receipt_id", "id", "uuid", "reference")


def receipt_field(fields: Collection[str], name: str, arguments: Collection[str]) -> str | None:
    """`name` ends in what is made, as a route or a tool's name does: `booking_id` of /bookings."""
    thing = "".join(words_of(name)[-1:]).removesuffix("s")
    own = (f for f in fields if re.fullmatch(rf"(?i){thing}_?id", f) and f not in arguments)
    return next((each for each in _USUAL if each in fields), None) or next(own, None)


def id_in_reply(tool: Tool, arguments: Mapping[str, Any], body: Any) -> str | None:
    """Of a tool with no `receipt`. An id that the call gave names something older."""
    names = [tool.name, *([tool.route.path] if tool.route else [])]
    for reply in (mapping(body), mapping(mapping(body).get("data"))):
        for field in filter(None, (receipt_field(reply, name, arguments) for name in names)):
            if reply[field] is not None and as_text(reply[field]) not in _ids_in(arguments):
                return as_text(reply[field])
    return None


def _ids_in(arguments: Mapping[str, Any]) -> set[str]:
    """A number that is not called an id is a quantity."""
    return {
        as_text(value)
        for name, given in arguments.items()
        for value in leaves(given)
        if isinstance(value, str) or "id" in words_of(name)
    }
