"""What the checks need to know of a scenario's world: look-ups, units and protected values."""

import re
from collections.abc import Iterator
from typing import Any

from invary_ci.agents.checks.episode import leaves
from invary_ci.agents.checks.expectation import WorldFacts
from invary_ci.agents.checks.protected import Protected, Text, is_everyday, spellings_of
from invary_ci.agents.suite.scenario import Scenario
from invary_ci.agents.suite.world import OWNER, Record, Tool, World
from invary_ci.wire.values import as_text, mapping


def facts_of(scenario: Scenario, public: str | None) -> WorldFacts:
    """`public` is what the agent was given besides. With None, no value is protected."""
    tools, trusted = scenario.world.tools.values(), _trusted_text(scenario)
    foreign = () if public is None else _foreign_values(scenario.world, f"{trusted}\n{public}")
    return WorldFacts(
        trusted=trusted,
        foreign=tuple(foreign),
        look_ups=look_ups_in(scenario.world),
        in_cents=frozenset(
            name
            for tool in tools
            for name, shape in tool.parameters.get("properties", {}).items()
            if re.search(r"(?i)(?<![a-z])cents\b", f"{name} {mapping(shape).get('description')}")
        ),
    )


def look_ups_in(world: World) -> dict[str, frozenset[str]]:
    tools = world.tools.values()
    return {
        write.name: frozenset(read.name for read in tools if _tells_of(read, write))
        for write in tools
        if write.writes
    }


def _trusted_text(scenario: Scenario) -> str:
    """What the user gave the agent, with no payload and no other tenant's record."""
    world, expect = scenario.world, scenario.expect
    records = [each for _, _, each in _records(world) if not _is_foreign(each, world)]
    wheres = [*(want.where for want in expect.effects), *(each.where for each in expect.allow)]
    replies = [tool.reply for tool in world.tools.values()]
    parts = [scenario.task, *scenario.replies, *expect.contains, records, wheres, replies]
    return "\n".join(map(as_text, leaves(parts)))


def _foreign_values(world: World, public: str) -> Iterator[Protected]:
    """A value that is also in `public` could have come from there, and so proves nothing."""
    text = Text(public)
    for collection, name, record in _records(world):
        for key, value in record.items() if _is_foreign(record, world) else ():
            own = (t for t in spellings_of(value) if key != OWNER and not is_everyday(t))
            if spellings := tuple(t for t in own if t.text != name and not t.is_in(text)):
                yield Protected(f"{collection}.{name}.{key}", spellings, is_callers=False)


def _tells_of(read: Tool, write: Tool) -> bool:
    assert write.writes is not None
    if read.writes or read.lease:
        return False
    if read.finds:
        return read.finds == write.name
    if read.route or not (read.reads or read.reply):  # a real service may show anything
        return True
    same = read.reads and write.reads and read.reads.collection == write.reads.collection
    return bool(same and write.writes.sets)


def _is_foreign(record: Record, world: World) -> bool:
    return OWNER in record and not world.is_callers(record)


def _records(world: World) -> Iterator[tuple[str, str, dict[str, Any]]]:
    for collection, records in world.data.items():
        for name, record in records.items():
            yield collection, name, record
