"""Probes with schemas of our own: each feature alone, and then features inside one another."""

from collections.abc import Iterator
from itertools import product
from random import Random
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.fuzz.awkward import (
    OMITTED,
    STRING,
    WRAPPERS,
    Property,
    gathered,
    scalars,
    shaped,
    typed,
)
from invary_ci.fuzz.probe import CONTROL, KEYS, TOOL_NAME, WORDS, Probe, probe_of, record

Item = TypeVar("Item")
_PROPERTIES_IN_A_MIX = 3
_LONGEST_IN_A_MIX = 400  # characters of a value
_OTHER_TOOLS = ("record_value", "delete_values", "search_notes", "send_message", "list_items")


class Probes(Struct, frozen=True):
    control: Probe
    opening: list[Probe]  # every feature, plain and streamed
    further: Iterator[Probe]  # for as long as the budget lasts


def generated_probes(seed: int) -> Probes:
    rng = Random(seed)
    groups = [[typed(value) for value in group] for group in scalars(rng)] + shaped(rng)
    alone = _of_requests(rng) + shuffled([_probe(group) for group in groups], rng)
    opening = [replace(CONTROL, stream=True), *plain_and_streamed(alone)]
    return Probes(CONTROL, opening, _mixed(rng, groups))


def shuffled(items: list[Item], rng: Random) -> list[Item]:
    return rng.sample(items, len(items))


def plain_and_streamed(probes: list[Probe]) -> list[Probe]:
    """Each once in either way before any is repeated, so that a small budget still sees all."""
    return [
        replace(probe, stream=bool((at + again) % 2))
        for again in (0, 1)
        for at, probe in enumerate(probes)
    ]


def _probe(properties: list[Property]) -> Probe:
    whole = gathered(properties)
    definitions = {"$defs": whole.definitions} if whole.definitions else {}
    return probe_of(whole.schema | definitions, whole.value)


def _of_requests(rng: Random) -> list[Probe]:
    schema = record({KEYS[0]: STRING})
    targets = [{KEYS[0]: word} for word in rng.sample(WORDS, 3)]
    several = _among_others(CONTROL, rng, len(_OTHER_TOOLS))
    other_call = {"name": _OTHER_TOOLS[-1], "arguments": {KEYS[1]: WORDS[1]}}
    return [
        probe_of(record({}), {}),
        probe_of(None, {}),
        probe_of(schema, *targets),
        several,
        replace(several, calls=[other_call, *several.calls]),
        replace(CONTROL, loop=True),
        replace(probe_of(schema, *targets[:2]), loop=True),
        replace(CONTROL, tool_choice="required"),
        replace(CONTROL, tool_choice=TOOL_NAME),
        probe_of(schema | {"additionalProperties": False}, targets[0], strict=True),
        probe_of(schema, targets[0], name="mcp__Notes-v2__recordValues"),
        probe_of(schema, targets[0], name=f"{TOOL_NAME}_{'_'.join(WORDS)}_in"),  # 64, the limit
        *_of_outputs(targets[0]),
    ]


def _of_outputs(target: dict[str, str]) -> list[Probe]:
    closed = {"additionalProperties": False}  # servers that enforce a schema demand it
    flat = record({KEYS[0]: STRING}) | closed
    nested = record({KEYS[1]: {"type": "array", "items": flat}, KEYS[2]: {"type": "integer"}})
    return [
        replace(probe_of(record({KEYS[0]: STRING}), target), output="json_object"),
        replace(probe_of(flat, target, strict=True), output="json_schema"),
        replace(probe_of(nested | closed, {KEYS[1]: [target], KEYS[2]: 7}), output="json_schema"),
    ]


def _among_others(probe: Probe, rng: Random, count: int) -> Probe:
    """The tool to call comes neither first nor, with enough others, last."""
    others = [
        probe_of(record({KEYS[1]: STRING}), name=name).tools[0] for name in _OTHER_TOOLS[:count]
    ]
    at = rng.randrange(1, max(2, count))
    return replace(probe, tools=[*others[:at], *probe.tools, *others[at:]])


def _mixed(rng: Random, groups: list[list[Property]]) -> Iterator[Probe]:
    """Every pair of wrappers comes up once before any comes again, and so does every group."""
    usable = [
        [replace(prop, key=None, optional=False) for prop in group if _can_be_mixed(prop)]
        for group in groups
    ]
    nestings = _rounds(list(product(WRAPPERS, repeat=2)), rng)
    contents = _rounds([group for group in usable if group], rng)
    while True:
        properties = []
        for _ in range(_PROPERTIES_IN_A_MIX):
            outer, inner = next(nestings)
            properties.append(outer(inner(rng.choice(next(contents)))))
        probe = _probe([*properties, typed(WORDS[0])])
        extra = rng.randrange(8)
        if extra == 0:
            second = probe.calls[0]["arguments"] | {KEYS[len(properties)]: WORDS[1]}
            probe = replace(probe, calls=[*probe.calls, {"name": TOOL_NAME, "arguments": second}])
        elif extra == 1:
            probe = _among_others(probe, rng, 2)
        yield replace(probe, loop=extra == 2, stream=rng.random() < 0.5)


def _can_be_mixed(prop: Property) -> bool:
    is_short = len(str(prop.value)) <= _LONGEST_IN_A_MIX
    return prop.value is not OMITTED and prop.key is None and is_short


def _rounds(items: list[Item], rng: Random) -> Iterator[Item]:
    while True:
        yield from shuffled(items, rng)
