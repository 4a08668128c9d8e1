"""A probe's targets and schemas side by side, and changing both in step."""

import json
from collections.abc import Collection, Iterable, Iterator
from typing import Any
from urllib.parse import unquote

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.checks.replies.arguments import applying
from invary_ci.checks.schema import Location, Schema, compile_schema
from invary_ci.checks.schema_parts import DEFINITIONS, children, parts_for
from invary_ci.common.paths import with_value_at
from invary_ci.fuzz.probe import Probe
from invary_ci.wire.values import mapping, sequence

Part = tuple[Location, dict[str, Any]]


class Place(Struct):
    """Locations begin with `calls` or `tools`, the probe's own fields."""

    path: Location
    value: Any
    parts: list[Part]  # the declared one first, then those that apply through it
    children: list["Place"]

    @property
    def depth(self) -> int:
        return len(self.path) - 3  # below a call's arguments

    @property
    def at(self) -> Location | None:
        return self.parts[0][0] if self.parts else None

    @property
    def declared(self) -> list[str]:
        """The names of an object's properties, present or not."""
        return [name for _, part in self.parts for name in mapping(part.get("properties"))]

    def walk(self) -> Iterator["Place"]:
        yield self
        for child in self.children:
            yield from child.walk()


def schema_of(tool: dict[str, Any]) -> Schema:
    return compile_schema(tool.get("parameters") or {"type": "object", "properties": {}})


def places_of(probe: Probe) -> list[Place]:
    """Outer values come before those that they hold."""
    places: list[Place] = []
    for number, call in enumerate(probe.calls):
        at, tool = next((n, t) for n, t in enumerate(probe.tools) if t["name"] == call["name"])
        path, value = ("calls", number, "arguments"), call["arguments"]
        schema = schema_of(tool)
        own = parts_in(schema.root, ("tools", at, "parameters")) if tool.get("parameters") else ()
        locations = {id(part): location for location, part in own}
        places += _place(schema, locations, path, value, [schema.root]).walk()
    return places


def parts_of(probe: Probe) -> Iterator[Part]:
    """Every part of every tool's schema, whether a target reaches it or not."""
    for number, tool in enumerate(probe.tools):
        yield from parts_in(tool.get("parameters"), ("tools", number, "parameters"))


def parts_in(part: Any, at: Location) -> Iterator[Part]:
    if isinstance(part, dict):
        yield at, part
        for steps, child in children(part):
            yield from parts_in(child, (*at, *steps))


def _place(
    schema: Schema, locations: dict[int, Location], path: Location, value: Any, declared: list[Any]
) -> Place:
    """`locations` are those of the schema's parts, by their `id`."""
    parts = [part for part in applying(schema, declared, value) if id(part) in locations]
    steps = value.items() if isinstance(value, dict) else enumerate(sequence(value))
    held = [_place(schema, locations, (*path, s), item, parts_for(s, parts)) for s, item in steps]
    return Place(path, value, [(locations[id(part)], part) for part in parts], held)


Assignments = Iterable[tuple[Location, Any]]


def changed(probe: Probe, assignments: Assignments) -> Probe:
    """With a value put at each location. Where one holds another, the outer wins."""
    for location, value in sorted(assignments, key=lambda pair: -len(pair[0])):
        probe = _put(probe, location, value)
    return replace(probe, tools=[_without_unused_definitions(tool) for tool in probe.tools])


def held_at(probe: Probe, location: Location) -> Any:
    value: Any = {"tools": probe.tools, "calls": probe.calls}
    for step in location:
        value = value[step]
    return value


def twins(place: Place, places: list[Place]) -> list[Place]:
    """The values that share this one's schema, as an array's items do."""
    own = {at for at, _ in place.parts[-1:]}
    return [s for s in places if s is place or own.intersection(at for at, _ in s.parts)]


def with_names(
    probe: Probe, place: Place, places: list[Place], names: dict[str, str | None]
) -> Probe:
    """With an object's properties renamed, or dropped where the new name is None."""

    def renamed(entries: dict[str, Any]) -> dict[str, Any]:
        return {new: v for key, v in entries.items() if (new := names.get(key, key)) is not None}

    for at, _ in sorted(place.parts, key=lambda part: -len(part[0])):
        part = dict(held_at(probe, at))
        if "properties" in part:
            part["properties"] = renamed(part["properties"])
        required = list(renamed(dict.fromkeys(sequence(part.pop("required", None)))))
        probe = _put(probe, at, part | {"required": required} if required else part)
    for twin in sorted(twins(place, places), key=lambda twin: -twin.depth):
        if isinstance(twin.value, dict):
            probe = _put(probe, twin.path, renamed(held_at(probe, twin.path)))
    return changed(probe, ())


def without_properties(
    probe: Probe, place: Place, places: list[Place], gone: Collection[str]
) -> Probe:
    return with_names(probe, place, places, dict.fromkeys(gone))


def _put(probe: Probe, location: Location, value: Any) -> Probe:
    parts = {"tools": probe.tools, "calls": probe.calls}
    return replace(probe, **with_value_at(parts, location, value))


def _without_unused_definitions(tool: dict[str, Any]) -> dict[str, Any]:
    schema = dict(mapping(tool.get("parameters")))
    for keyword in DEFINITIONS:
        listed, used = mapping(schema.pop(keyword, None)), set[str]()
        while True:
            kept = {name: part for name, part in listed.items() if name in used}
            text = unquote(json.dumps([schema, kept], ensure_ascii=False))
            reached = {name for name in listed if _is_referred_to(keyword, name, text)}
            if reached == used:
                break
            used = reached
        schema |= {keyword: kept} if kept else {}
    return tool | {"parameters": schema} if schema else tool


def _is_referred_to(keyword: str, name: str, text: str) -> bool:
    pointer = f"#/{keyword}/" + name.replace("~", "~0").replace("/", "~1")
    return f'{pointer}"' in text or f"{pointer}/" in text
