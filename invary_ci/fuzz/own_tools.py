"""Probes from the user's own tools: awkward values wherever the schemas allow them."""

from collections.abc import Iterator, Mapping, Sequence
from random import Random
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.fuzz.generated import Probes, plain_and_streamed, scalars, shuffled
from invary_ci.fuzz.locations import places_of, schema_of
from invary_ci.fuzz.probe import CONTROL, Probe
from invary_ci.fuzz.targets import Targets

_TRIES_FOR_A_TARGET = 5
_MOST_REPEATS = 50  # in a row, before the tools count as having nothing more to give


class ToolSet(Struct, frozen=True):
    """The tools that one request offers together."""

    tools: list[dict[str, Any]]
    params: Mapping[str, Any]
    is_output: bool = False  # its one tool stands for the schema of a `response_format`


class _Tool:
    def __init__(self, tool: dict[str, Any], among: ToolSet, rng: Random) -> None:
        self.tool, self.among = tool, among
        self.targets = Targets(schema_of(tool), rng)

    def probe(self, fullness: float, favoured: Sequence[Any] = (), calls: int = 1) -> Probe | None:
        if self.among.is_output and calls > 1:
            return None
        drawn: list[dict[str, Any]] = []
        for _ in range(_TRIES_FOR_A_TARGET * calls):
            target = self.targets.draw(fullness, favoured)
            if target is not None and target not in drawn:
                drawn.append(target)
            if len(drawn) == calls:
                made = [{"name": self.tool["name"], "arguments": each} for each in drawn]
                probe = Probe([self.tool], made, params=self.among.params)
                return replace(probe, output="json_schema") if self.among.is_output else probe
        return None


def own_probes(sets: Sequence[ToolSet], seed: int) -> tuple[Probes, list[str], list[str]]:
    """With the names of the tools that got no target, and of those with a part that got none."""
    rng = Random(seed)
    every: list[_Tool] = []
    for among in sets:
        known = [each.tool for each in every]
        every += [_Tool(tool, among, rng) for tool in among.tools if tool not in known]
    fullest = {tool: probe for tool in every if (probe := tool.probe(1))}
    tools = list(fullest)
    alone: list[Probe | None] = []
    for tool, probe in fullest.items():
        alone += [replace(probe, tools=tool.among.tools), tool.probe(0)]
    for tool in [tool for tool in tools if not tool.among.is_output][:1]:
        alone.append(replace(fullest[tool], loop=True))
    alone.append(next(filter(None, (tool.probe(1, calls=2) for tool in tools)), None))
    for group in shuffled(_groups(rng), rng):
        holding = (_holding(tool, group) for tool in shuffled(tools, rng))
        alone.append(next(filter(None, holding), None))
    opening = plain_and_streamed(list(dict.fromkeys(filter(None, alone))))
    control = replace(CONTROL, params=sets[0].params)
    if all(among.is_output for among in sets) and fullest:  # the provider may take no tools at all
        control = tools[0].probe(0) or fullest[tools[0]]
    return (
        Probes(control, opening, _further(tools, set(opening), rng)),
        [each.tool["name"] for each in every if each not in fullest],
        [each.tool["name"] for each in tools if each.targets.fell_short],
    )


def _groups(rng: Random) -> list[list[Any]]:
    """A tool may have one place for a value, so each group's values also come singly, later."""
    return [*scalars(rng), [None], [[], {}]]


def _holding(tool: _Tool, values: list[Any]) -> Probe | None:
    """A probe of the tool that holds one of the values, if the schema has a place for any."""
    probe = tool.probe(1, values)
    held = [place.value for place in places_of(probe) if place.depth] if probe else []
    return probe if any(repr(value) in map(repr, held) for value in values) else None


def _further(tools: list[_Tool], seen: set[Probe], rng: Random) -> Iterator[Probe]:
    repeats = 0
    while tools and repeats < _MOST_REPEATS:
        values = shuffled([value for group in _groups(rng) for value in group], rng)
        for value in values:
            tool, extra = rng.choice(tools), rng.randrange(8)
            probe = tool.probe(rng.choice((0.5, 1)), [value], calls=2 if extra == 0 else 1)
            if probe:
                offered = tool.among.tools if extra == 1 else probe.tools
                loop = extra == 2 and not probe.output
                probe = replace(probe, tools=offered, loop=loop, stream=rng.random() < 0.5)
            repeats = 0 if probe and probe not in seen else repeats + 1
            if probe and not repeats:
                seen.add(probe)
                yield probe
