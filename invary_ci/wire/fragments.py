"""Text that a stream has cut into fragments: reading it whole, and changing it in place."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import regex

from invary_ci.common.holes import UNIQUE_LENGTH
from invary_ci.common.text import replaced
from invary_ci.common.volatile import SHORTEST_ID, id_pattern, whole_word
from invary_ci.wire.formats import json_events
from invary_ci.wire.values import loads

_Fragment = tuple[Any, Any]  # a container, and the key of a string in it
_DATA_LINE = re.compile(r"data:(?<![^\r\n]data:) ?([^\r\n]*)")  # a fixed beginning is found quickly
_POSITIONS = ("index", "output_index", "content_index", "contentBlockIndex")


def joined_texts(values: Iterable[Any]) -> list[str]:
    """The strings that stand at the same place in each value, end to end."""
    return ["".join(holder[key] for holder, key in own) for own in _channels(values)]


def whole_texts(body: str) -> list[str]:
    """Every text of a JSON body or of an event stream."""
    return joined_texts(loads(body[start:end]) for start, end in _events(body)) or [body]


def substituted(body: str, changes: Mapping[str, str]) -> str:
    """The body with each old value changed to its new one, even across a stream's events."""
    if not changes:
        return body
    pattern = regex.compile("|".join(map(_pattern, sorted(changes, key=len, reverse=True))))
    spans = _events(body) or [(0, len(body))]
    values = [loads(body[start:end]) for start, end in spans]
    if values == [None] and spans == [(0, len(body))]:
        return pattern.sub(lambda match: changes[match[0]], body)
    for fragments in _channels(values):
        _substitute(fragments, pattern, changes)
    events = zip(spans, values, strict=True)
    return replaced(body, ((*span, json.dumps(own)) for span, own in events if own is not None))


def _events(body: str) -> list[tuple[int, int]]:
    return [line.span(1) for line in _DATA_LINE.finditer(body)] or json_events(body)


def _pattern(value: str) -> str:
    """A short word is changed only where it is whole, and a short number where it is an id."""
    if len(value) < SHORTEST_ID and value.isdigit():
        return id_pattern(value)
    return whole_word(value) if len(value) < UNIQUE_LENGTH else re.escape(value)


def _substitute(fragments: list[_Fragment], pattern: Any, changes: Mapping[str, str]) -> None:
    """A new value goes whole into the fragment in which the old one began."""
    texts = [holder[key] for holder, key in fragments]
    whole = "".join(texts)
    cells = list(whole)
    for match in pattern.finditer(whole):
        new = changes[match[0]]
        if loads(f'"{new}"') is None and isinstance(loads(whole), dict | list):
            new = json.dumps(new)[1:-1]  # a call's arguments must stay JSON
        cells[match.start() : match.end()] = [new, *[""] * (len(match[0]) - 1)]
    at = 0
    for (holder, key), text in zip(fragments, texts, strict=True):
        holder[key] = "".join(cells[at : at + len(text)])
        at += len(text)


def _channels(values: Iterable[Any]) -> list[list[_Fragment]]:
    channels = defaultdict[tuple[Any, ...], list[_Fragment]](list)

    def gather(value: Any, at: tuple[Any, ...]) -> None:
        if is_object := isinstance(value, dict):
            for name in _POSITIONS:
                if name in value:
                    at += (str(value[name]),)
        for key, item in value.items() if is_object else enumerate(value):
            if isinstance(item, str):
                channels[(*at, key)].append((value, key))
            elif isinstance(item, dict):
                # An item that states its own position may stand anywhere in its event's list.
                gather(item, at if "index" in item else (*at, key))
            elif isinstance(item, list):
                gather(item, (*at, key))

    for value in values:
        if isinstance(value, dict | list):
            gather(value, ())
    return list(channels.values())
