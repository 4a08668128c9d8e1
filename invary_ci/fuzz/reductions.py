"""The ways to make a probe smaller, those that gain most first.

Each try costs a call, so this does not leave shrinking to Hypothesis, which takes hundreds.
A reduction may be invalid, or bring in a feature: the shrinker passes over those for free.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from invary_ci.checks.schema import Location
from invary_ci.fuzz.features import Features, features_of
from invary_ci.fuzz.locations import DEFINITIONS, UNIONS, Site, parts_of, sites_of
from invary_ci.fuzz.mutations import changed, held_at, twins, with_names, without_properties
from invary_ci.fuzz.probe import KEYS, TOOL_DESCRIPTION, TOOL_NAME, WORDS, Probe, record
from invary_ci.fuzz.sampling import is_valid
from invary_ci.wire.values import json_type, mapping, sequence

# A label that failed is not tried again on the smaller probes that follow.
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
    sites = sites_of(probe)
    yield from _of_request(probe)
    for site in sites:
        yield from _fewer_members(probe, site, sites, suspect)
    for site in sites:
        yield from _hoisted(probe, site, sites)
    for site in sites:
        yield from _plainer(probe, site, sites)
    yield from _of_schemas(probe, sites)
    for site in sites:
        yield from _plainer_members(probe, site, sites)
        for value in _smaller(site.value):
            yield ("value", repr(value)), changed(probe, [(site.path, value)])


def without(probe: Probe, features: Features) -> Probe | None:
    """What is left of a probe to try, once these features are known to fail together."""
    sites = sites_of(probe)
    names = _names(sites[0])
    alone = {n: without_properties(probe, sites[0], sites, set(names) - {n}) for n in names}
    gone = [
        name for name in names if is_valid(alone[name]) and features <= features_of(alone[name])
    ]
    rests = [without_properties(probe, sites[0], sites, gone)] if gone and gone != names else []
    rests += [rest for _, rest in _of_request(probe)]
    return next(
        (rest for rest in filter(is_valid, rests) if not features <= features_of(rest)), None
    )


def _of_request(probe: Probe) -> Reductions:
    called = {call["name"] for call in probe.calls}
    yield "loop", replace(probe, loop=False)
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
        for label, fewer in (("keys", plain), ("description", tool | plain)):
            yield (label, tool["name"]), changed(probe, [(("tools", at), fewer)])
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


def _names(site: Site) -> list[str]:
    return list(dict.fromkeys([*site.declared, *site.value]))


def _fewer_members(probe: Probe, site: Site, sites: list[Site], suspect: Location) -> Reductions:
    inner = suspect[len(site.path) :] if suspect[: len(site.path)] == site.path else ()
    if isinstance(site.value, dict):
        names = _names(site)
        likely = [[name] for name in names if (name,) == inner[:1]]
        for kept in (*likely, list(site.value), *_sublists(names)):
            if gone := frozenset(names) - set(kept):
                yield (site.at or site.path, gone), without_properties(probe, site, sites, gone)
    elif isinstance(site.value, list) and len(site.value) > 1:
        suspects = [[item] for at, item in enumerate(site.value) if (at,) == inner[:1]]
        for items in (*suspects, site.value[:1], *_sublists(site.value)):
            # Halving a long array twice over would only find the same length again.
            label = len(items) if len(site.value) > _ONE_BY_ONE else repr(items)
            yield (site.path, label), changed(probe, [(site.path, items)])


def _hoisted(probe: Probe, site: Site, sites: list[Site]) -> Reductions:
    """A value in the place of the one that holds it."""
    if site.at is None or not site.children:
        return
    innermost = next(each for each in site.walk() if not each.children)
    for inner in (innermost, *site.children[:3]):
        schema = held_at(probe, inner.at) if inner.at else {"type": json_type(inner.value)}
        if not site.depth:
            if not isinstance(inner.value, dict) or not inner.declared:
                continue
            schema = held_at(probe, inner.parts[-1][0]) | {"type": "object"}
            schema |= {k: v for k, v in held_at(probe, site.at).items() if k in DEFINITIONS}
        steps = inner.path[len(site.path) :]
        values = [
            (twin.path, other.value)
            for twin in twins(site, sites)
            for other in twin.walk()
            if other.path == (*twin.path, *steps)
        ]
        yield ("hoist", site.path, steps), changed(probe, [(site.at, schema), *values])


def _plainer(probe: Probe, site: Site, sites: list[Site]) -> Reductions:
    """A word for the value, with none of its schema or some; then the value with less schema."""
    if not site.depth:
        return
    own = twins(site, sites)
    words = [(twin.path, WORDS[at % len(WORDS)]) for at, twin in enumerate(own)]
    words = [] if all(twin.value in WORDS for twin in own) else words
    if site.at is None:
        yield ("word", site.path), changed(probe, words)
        return
    inner_at, inner = site.parts[-1]
    yield ("word", site.path), changed(probe, [(site.at, _STRING), *words])
    if site.value is not None:
        yield ("bare", site.path), changed(probe, [(site.at, _bare_schema(site.value))])
        for at, _ in site.parts[:0:-1]:
            yield ("unwrap", site.path, at), changed(probe, [(site.at, held_at(probe, at))])
        if isinstance(inner.get("type"), list):
            one_type = held_at(probe, inner_at) | {"type": json_type(site.value)}
            yield ("type", site.path), changed(probe, [(inner_at, one_type)])
    if words and (len(site.parts) > 1 or inner != {"type": json_type(site.value)}):
        yield ("word within", site.path), changed(probe, words)
        types = ["string", "null"] if "null" in sequence(inner.get("type")) else "string"
        string = {"type": types} | ({"enum": list(WORDS[:2])} if "enum" in inner else {})
        if site.value is not None:
            yield ("word inside", site.path), changed(probe, [(inner_at, string), *words])


def _bare_schema(value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        return record({key: _bare_schema(item) for key, item in value.items()})
    if isinstance(value, list):
        return {"type": "array", "items": _bare_schema(value[0]) if value else _STRING}
    return {"type": json_type(value)}


def _of_schemas(probe: Probe, sites: list[Site]) -> Reductions:
    reached = {at: site for site in sites for at, _ in site.parts}
    for at, part in parts_of(probe):
        site = reached.get(at)
        if site is None and len(at) > 3 and list(part) != ["type"]:
            yield ("unused", at), changed(probe, [(at, _STRING)])
        for label, smaller in _smaller_parts(part, site):
            yield (label, at), changed(probe, [(at, smaller)])


def _smaller_parts(part: dict[str, Any], site: Site | None) -> Iterator[tuple[Hashable, Any]]:
    spare = [keyword for keyword in part if keyword not in _STRUCTURAL]
    kind = {} if site is None or part.keys() & _STRUCTURAL else {"type": json_type(site.value)}
    for gone in (spare, *([keyword] for keyword in spare)) if spare else ():
        yield frozenset(gone), kind | {key: part[key] for key in part if key not in gone}
    present = [name for name in mapping(part.get("properties")) if site and name in site.value]
    if optional := [name for name in present if name not in sequence(part.get("required"))]:
        for names in (optional, *([name] for name in optional)):
            required = [*sequence(part.get("required")), *names]
            yield ("required", *names), part | {"required": required}
    for keyword in UNIONS:  # to tell a fault of unions from one of nullable fields
        if _NULL in part.get(keyword, ()):
            yield (
                "not null",
                part | {keyword: [_INTEGER if b == _NULL else b for b in part[keyword]]},
            )
    for keyword in (*UNIONS, "enum"):
        for kept in _sublists(sequence(part.get(keyword))):
            if len(kept) > 1:
                yield (keyword, repr(kept)), part | {keyword: kept}


def _plainer_members(probe: Probe, site: Site, sites: list[Site]) -> Reductions:
    if not isinstance(site.value, dict):
        return
    for name in [name for name in site.declared if name not in site.value]:
        yield ("given", name), changed(probe, [(site.path, site.value | {name: WORDS[0]})])
    free = [key for key in KEYS if key not in _names(site)]
    odd = [name for name in _names(site) if name not in (*KEYS, *WORDS)]
    if 0 < len(odd) <= len(free):
        for names in (odd, *([name] for name in odd)):
            renamed: dict[str, str | None] = dict(zip(names, free, strict=False))
            yield ("names", *names), with_names(probe, site, sites, renamed)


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
