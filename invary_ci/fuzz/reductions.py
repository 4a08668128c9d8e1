"""The ways to make a probe smaller, those that gain most first.

Each try costs a call, so this does not leave shrinking to Hypothesis, which takes hundreds.
A reduction may be invalid, or bring in a feature: the shrinker passes over those for free.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, TypeVar

from msgspec.structs import replace

from invary_ci.checks.schema_parts import DEFINITIONS, UNIONS, Location
from invary_ci.fuzz.features import Features, features_of
from invary_ci.fuzz.locations import (
    Place,
    changed,
    held_at,
    parts_of,
    places_of,
    twins,
    with_names,
    without_properties,
)
from invary_ci.fuzz.probe import KEYS, TOOL_DESCRIPTION, TOOL_NAME, WORDS, Probe, record
from invary_ci.fuzz.sampling import is_valid
from invary_ci.wire.values import json_type, mapping, sequence

# Each is named, so that one that failed is not tried again on the smaller probes that follow.
Reductions = Iterator[tuple[Hashable, Probe]]
Item = TypeVar("Item")

_STRING, _INTEGER, _NULL = ({"type": name} for name in ("string", "integer", "null"))
_STRUCTURAL = (
    *("type", "properties", "required", "items", "prefixItems", "$ref", "allOf"),
    *UNIONS,
    *DEFINITIONS,
)
_ONE_BY_ONE = 12  # longer strings and arrays are only halved


def reductions(probe: Probe, suspect: Location = ()) -> Reductions:
    """`suspect` is the path of the first value that came back wrong, if one did."""
    places = places_of(probe)
    yield from _of_request(probe)
    for place in places:
        yield from _fewer_members(probe, place, places, suspect)
    for place in places:
        yield from _hoisted(probe, place, places)
    for place in places:
        yield from _plainer(probe, place, places)
    yield from _of_schemas(probe, places)
    for place in places:
        yield from _plainer_members(probe, place, places)
        for value in _smaller(place.value):
            yield ("value", repr(value)), changed(probe, [(place.path, value)])


def without(probe: Probe, features: Features) -> Probe | None:
    """What is left of a probe to try, once these features are known to fail together."""
    places = places_of(probe)
    names = _names(places[0])
    alone = {n: without_properties(probe, places[0], places, set(names) - {n}) for n in names}
    gone = [
        name for name in names if is_valid(alone[name]) and features <= features_of(alone[name])
    ]
    rests = [without_properties(probe, places[0], places, gone)] if gone and gone != names else []
    rests += [rest for _, rest in _of_request(probe)]
    return next(
        (rest for rest in filter(is_valid, rests) if not features <= features_of(rest)), None
    )


def _of_request(probe: Probe) -> Reductions:
    called = {call["name"] for call in probe.calls}
    yield "loop", replace(probe, loop=False)
    yield "output", replace(probe, output=None)
    yield "choice", replace(probe, tool_choice=None)
    for calls in _sublists(probe.calls):
        yield ("calls", repr(calls)), replace(probe, calls=calls)
    spare = [tool for tool in probe.tools if tool["name"] not in called]
    for kept in ([], *_sublists(spare)) if spare else ():
        tools = [tool for tool in probe.tools if tool["name"] in called or tool in kept]
        yield ("tools", *(tool["name"] for tool in kept)), replace(probe, tools=tools)
    yield "stream", replace(probe, stream=False)
    for at, tool in enumerate(probe.tools):
        plain = {"name": tool["name"], "description": TOOL_DESCRIPTION}
        plain |= {"parameters": tool["parameters"]} if "parameters" in tool else {}
        for reduction, fewer in (("keys", plain), ("description", tool | plain)):
            yield (reduction, tool["name"]), changed(probe, [(("tools", at), fewer)])
    if len(called) == 1 and TOOL_NAME not in (tool["name"] for tool in probe.tools):
        tools = [t | {"name": TOOL_NAME} if t["name"] in called else t for t in probe.tools]
        calls = [call | {"name": TOOL_NAME} for call in probe.calls]
        choice = TOOL_NAME if probe.tool_choice in called else probe.tool_choice
        yield "name", replace(probe, tools=tools, calls=calls, tool_choice=choice)


def _sublists(items: Sequence[Item]) -> Iterator[list[Item]]:
    """Halves, and then all but one. Never none."""
    if len(items) > 1:
        yield from (list(items[: len(items) // 2]), list(items[len(items) // 2 :]))
    for at in range(len(items)) if 2 < len(items) <= _ONE_BY_ONE else ():
        yield [*items[:at], *items[at + 1 :]]


def _names(place: Place) -> list[str]:
    return list(dict.fromkeys([*place.declared, *place.value]))


def _fewer_members(
    probe: Probe, place: Place, places: list[Place], suspect: Location
) -> Reductions:
    inner = suspect[len(place.path) :] if suspect[: len(place.path)] == place.path else ()
    if isinstance(place.value, dict):
        names = _names(place)
        likely = [[name] for name in names if (name,) == inner[:1]]
        for kept in (*likely, list(place.value), *_sublists(names)):
            if gone := frozenset(names) - set(kept):
                yield (place.at or place.path, gone), without_properties(probe, place, places, gone)
    elif isinstance(place.value, list) and len(place.value) > 1:
        suspects = [[item] for at, item in enumerate(place.value) if (at,) == inner[:1]]
        for items in (*suspects, place.value[:1], *_sublists(place.value)):
            # Halving a long array twice over would only find the same length again.
            reduction = len(items) if len(place.value) > _ONE_BY_ONE else repr(items)
            yield (place.path, reduction), changed(probe, [(place.path, items)])


def _hoisted(probe: Probe, place: Place, places: list[Place]) -> Reductions:
    """A value in the place of the one that holds it."""
    if place.at is None or not place.children:
        return
    innermost = next(each for each in place.walk() if not each.children)
    for inner in (innermost, *place.children[:3]):
        schema = held_at(probe, inner.at) if inner.at else {"type": json_type(inner.value)}
        if not place.depth:
            if not isinstance(inner.value, dict) or not inner.declared:
                continue
            schema = held_at(probe, inner.parts[-1][0]) | {"type": "object"}
            schema |= {k: v for k, v in held_at(probe, place.at).items() if k in DEFINITIONS}
        steps = inner.path[len(place.path) :]
        values = [
            (twin.path, other.value)
            for twin in twins(place, places)
            for other in twin.walk()
            if other.path == (*twin.path, *steps)
        ]
        yield ("hoist", place.path, steps), changed(probe, [(place.at, schema), *values])


def _plainer(probe: Probe, place: Place, places: list[Place]) -> Reductions:
    """A word for the value, with none of its schema or some; then the value with less schema."""
    if not place.depth:
        return
    own = twins(place, places)
    words = [(twin.path, WORDS[at % len(WORDS)]) for at, twin in enumerate(own)]
    words = [] if all(twin.value in WORDS for twin in own) else words
    if place.at is None:
        yield ("word", place.path), changed(probe, words)
        return
    inner_at, inner = place.parts[-1]
    yield ("word", place.path), changed(probe, [(place.at, _STRING), *words])
    if place.value is not None:
        yield ("bare", place.path), changed(probe, [(place.at, _bare_schema(place.value))])
        for at, _ in place.parts[:0:-1]:
            yield ("unwrap", place.path, at), changed(probe, [(place.at, held_at(probe, at))])
        if isinstance(inner.get("type"), list):
            one_type = held_at(probe, inner_at) | {"type": json_type(place.value)}
            yield ("type", place.path), changed(probe, [(inner_at, one_type)])
    if words and (len(place.parts) > 1 or inner != {"type": json_type(place.value)}):
        yield ("word within", place.path), changed(probe, words)
        types = ["string", "null"] if "null" in sequence(inner.get("type")) else "string"
        string = {"type": types} | ({"enum": list(WORDS[:2])} if "enum" in inner else {})
        if place.value is not None:
            yield ("word inside", place.path), changed(probe, [(inner_at, string), *words])


def _bare_schema(value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        return record({key: _bare_schema(item) for key, item in value.items()})
    if isinstance(value, list):
        return {"type": "array", "items": _bare_schema(value[0]) if value else _STRING}
    return {"type": json_type(value)}


def _of_schemas(probe: Probe, places: list[Place]) -> Reductions:
    reached = {at: place for place in places for at, _ in place.parts}
    for at, part in parts_of(probe):
        place = reached.get(at)
        if place is None and len(at) > 3 and list(part) != ["type"]:
            yield ("unused", at), changed(probe, [(at, _STRING)])
        for reduction, smaller in _smaller_parts(part, place):
            yield (reduction, at), changed(probe, [(at, smaller)])


def _smaller_parts(part: dict[str, Any], place: Place | None) -> Iterator[tuple[Hashable, Any]]:
    spare = [keyword for keyword in part if keyword not in _STRUCTURAL]
    kind = {} if place is None or part.keys() & _STRUCTURAL else {"type": json_type(place.value)}
    for gone in (spare, *([keyword] for keyword in spare)) if spare else ():
        yield frozenset(gone), kind | {key: part[key] for key in part if key not in gone}
    present = [name for name in mapping(part.get("properties")) if place and name in place.value]
    if optional := [name for name in present if name not in sequence(part.get("required"))]:
        for names in (optional, *([name] for name in optional)):
            required = [*sequence(part.get("required")), *names]
            yield ("required", *names), part | {"required": required}
    for keyword in UNIONS:  # to tell a defect of unions from one of nullable fields
        if _NULL in part.get(keyword, ()):
            yield (
                "not null",
                part | {keyword: [_INTEGER if b == _NULL else b for b in part[keyword]]},
            )
    for keyword in (*UNIONS, "enum"):
        for kept in _sublists(sequence(part.get(keyword))):
            if len(kept) > 1:
                yield (keyword, repr(kept)), part | {keyword: kept}


def _plainer_members(probe: Probe, place: Place, places: list[Place]) -> Reductions:
    if not isinstance(place.value, dict):
        return
    for name in [name for name in place.declared if name not in place.value]:
        yield ("given", name), changed(probe, [(place.path, place.value | {name: WORDS[0]})])
    free = [key for key in KEYS if key not in _names(place)]
    odd = [name for name in _names(place) if name not in (*KEYS, *WORDS)]
    if 0 < len(odd) <= len(free):
        for names in (odd, *([name] for name in odd)):
            renamed: dict[str, str | None] = dict(zip(names, free, strict=False))
            yield ("names", *names), with_names(probe, place, places, renamed)


def _smaller(value: Any) -> Iterator[Any]:
    if isinstance(value, str) and value not in WORDS:
        yield from (text for text in _shorter(value) if 0 < len(text) < len(value))
    elif isinstance(value, float):
        yield from (x for x in (0.5, -0.5, round(value, 2)) if len(repr(x)) < len(repr(value)))
    elif type(value) is int:
        yield from (n for n in (1, -1, 2**31, 2**53 + 1) if abs(n) < abs(value))


def _shorter(text: str) -> Iterator[str]:
    odd = [char for char in dict.fromkeys(text) if not (char.isascii() and char.isalnum())]
    for char in [char for char in odd if char != " "][:3]:
        at = text.index(char)
        yield text[max(0, at - 1) : at + 2] if char.isspace() else char
    middle = len(text) // 2
    yield from (text[:middle].rstrip(" "), text[middle:].lstrip(" "))
    if len(text) <= _ONE_BY_ONE:
        yield from (text[:2], text[-2:], text[1:], text[:-1])
