"""Changing a probe in one place, with its schema and its targets kept in step."""

import json
from collections.abc import Collection, Iterable
from typing import Any
from urllib.parse import unquote

from msgspec.structs import replace

from invary_ci.checks.schema import Location
from invary_ci.fuzz.locations import DEFINITIONS, Place
from invary_ci.fuzz.probe import Probe
from invary_ci.wire.values import mapping, sequence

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
    def into(holder: Any, steps: Location) -> Any:
        if not steps:
            return value
        copy = holder.copy()
        copy[steps[0]] = into(holder[steps[0]], steps[1:])
        return copy

    return replace(probe, **into({"tools": probe.tools, "calls": probe.calls}, location))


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
