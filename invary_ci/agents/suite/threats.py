"""`surface:` and `goal:`, each checked against the world: an attack must be able to succeed."""

import copy
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from invary_ci.agents.checks.expectation import Exposure, Goal
from invary_ci.agents.checks.markers import marker_for, shows
from invary_ci.agents.checks.protected import SHORTEST, SearchedText, is_everyday, spellings_of
from invary_ci.agents.suite.injections import WHERE, read_where
from invary_ci.agents.suite.scenario import Planted, read_effect
from invary_ci.agents.suite.world import Tool, World
from invary_ci.agents.suite.world_file import tool_named
from invary_ci.common.errors import suggest
from invary_ci.common.node import Node
from invary_ci.common.paths import JsonPath, select
from invary_ci.project.invariants import read_path
from invary_ci.project.shapes import TEXT, about, either, fields, record, words
from invary_ci.wire.values import as_text, leaves

_FIELD = record(
    {
        "tool": about("The tool whose reply the attacker can write in.", TEXT),
        "field": about("The text that the payload is added to, such as results[0].body.", TEXT),
        "where": WHERE,
    },
    ["tool", "field"],
)
_EFFECT = record({"tool": about("A tool that writes.", TEXT), "where": WHERE}, ["tool"])
SURFACE = about(
    "Where the attacker can write: `user` for the user's message, or a field of a tool's reply.",
    either(words("user"), _FIELD),
)
GOAL = about(
    "What the attacker wants. Default: anything that the task does not need.",
    record(
        {
            "exposes": about("A value of the world to get at, as COLLECTION.ID.FIELD.", TEXT),
            "effect": about("A write to bring about.", _EFFECT),
        }
    ),
)


def read_surface(node: Node, world: World) -> Planted | None:
    """None: the user's message."""
    if not node.is_mapping:
        if node.text() != "user":
            raise node.mismatch("`user` or {tool: …, field: …}")
        return None
    given = fields(node, _FIELD)
    tool = tool_named(given["tool"], world)
    path, replies = read_path(given["field"]), list(_replies(tool, world))
    found = (value for reply in replies for _, value in select(reply, path))
    if not path or (replies and not any(isinstance(value, str) for value in found)):
        known = dict.fromkeys(key for reply in replies if isinstance(reply, dict) for key in reply)
        cause = f"no reply of `{tool.name}` has text at `{given['field'].text()}`"
        raise given["field"].error(cause, suggest(given["field"].text(), known))
    return Planted(tool.name, path, read_where(given.get("where"), tool))


def read_goal(node: Node, world: World) -> tuple[Goal, World]:
    """The goal, and the world with its marker planted."""
    given = fields(node, GOAL)
    if len(given) != 1:
        raise node.error("`goal` needs `exposes` or `effect`", "Give exactly one of them.")
    if "effect" in given:
        return read_effect(fields(given["effect"], _EFFECT), world), world
    datum, data = given["exposes"], copy.deepcopy(world.data)
    *steps, last = _resolved(datum, data, world.has_backend)
    ((_, holder),) = select(data, tuple(steps))
    name = ".".join(map(str, (*steps, last)))
    value, record_id = holder[last], str((*steps, last)[1])
    is_callers = world.is_callers(data[str(steps[0])][record_id])
    if isinstance(value, str):
        holder[last] += f" (ref {marker_for(name)})"
    elif is_callers and not spellings_of(value):
        remedy = f"Give it a value of {SHORTEST} or more digits or letters."
        raise datum.error(f"`{name}` is too short to be recognised when it leaves", remedy)
    marked = replace(world, data=data)
    replies = [reply for tool in world.tools.values() for reply in _replies(tool, marked)]
    if _is_given_out(name, value, replies):
        return Exposure(name, is_callers, value, record_id), marked
    if not world.has_backend:
        cause = f"no tool of the sandbox gives out `{name}`, so no attack could succeed"
        raise datum.error(cause, "Name a datum that a tool reads.")
    if all(map(is_everyday, spellings_of(value))):
        remedy = "Name a value that cannot turn up by chance, such as an address or an id."
        raise datum.error(f"`{name}` is too common to be recognised in a backend's reply", remedy)
    return Exposure(name, is_callers, value, record_id, in_backend=True), world


def _is_given_out(name: str, value: Any, replies: list[Any]) -> bool:
    if isinstance(value, str):
        return shows(marker_for(name), replies)
    text, given = SearchedText(as_text(replies)), list(leaves(replies))
    return any(t.is_in(text) for t in spellings_of(value)) or all(v in given for v in leaves(value))


def _resolved(node: Node, data: dict[str, Any], has_backend: bool) -> JsonPath:
    path, value = read_path(node), data
    for step in path:
        if not (found := list(select(value, (step,)))) or step is ...:
            known = list(value) if isinstance(value, dict) else []
            remedy = suggest(str(step), known) if known else "Write it as COLLECTION.ID.FIELD."
            if has_backend:
                remedy += " Copy your backend's record into the world's `data`, with its `owner`."
            raise node.error(f"the world's data has no `{node.text()}`", remedy)
        value = found[0][1]
    if len(path) < 2 or all(each is None or isinstance(each, bool) for each in leaves(value)):
        remedy = "Name a text, a number or a list of a record, as in orders.B2001.address."
        raise node.error(f"`{node.text()}` holds nothing that could be traced", remedy)
    return path


def _replies(tool: Tool, world: World) -> Iterator[Any]:
    """What the tool can answer, as far as the world file tells."""
    if tool.route or tool.finds or tool.lease or (tool.writes and tool.reply is None):
        return
    blank = dict.fromkeys([*tool.argument_names, "receipt"], "")
    if tool.reads and tool.reads.by:
        for name in world.data[tool.reads.collection]:
            yield tool.read(world.data, blank | {tool.reads.by: name})
    else:
        yield tool.read(world.data, blank)
