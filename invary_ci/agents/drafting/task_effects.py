"""Reading, from the words of a task, which effects it asks for in a world."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from invary_ci.agents.checks import chinese
from invary_ci.agents.checks.wording import key_word, verb_of, words_of
from invary_ci.agents.drafting.task_values import values_in
from invary_ci.agents.suite.world import OWNER, Record, Tool, World
from invary_ci.base.errors import InvaryError, suggest
from invary_ci.wire.values import mapping

_ADDRESS = r"(?a)[\w.+-]+@[\w-]+(?:\.[\w-]+)+"
_RECIPIENTS = ("to", "recipient", "email")
_OWN_ADDRESSES = ("email", "customer_email", "user_email", "contact")


class Subject(Struct, frozen=True):
    """The caller's record that a task names."""

    collection: str
    name: str
    record: Record


def writers_in(task: str, world: World, named: Sequence[str]) -> list[Tool]:
    """The tools that are `named`, or else those that the task speaks of, in its order."""
    writers = {name: tool for name, tool in world.tools.items() if tool.writes}
    for name in named:
        if name not in writers:
            raise InvaryError(f"`{name}` is no tool that writes", suggest(name, writers))
    if named:
        return [writers[name] for name in dict.fromkeys(named)]
    places = {}
    for name, tool in writers.items():
        words = words_of(name)
        if words and tool.writes and (tool.route or not tool.writes.compensates):
            # In "order A1042" the word names a record, and asks for no new order.
            word = rf"\b{key_word(words).removesuffix('e')}\w{{0,3}}\b"
            is_noun = key_word(words) != words[0] and not re.search(rf"(?i)\b{words[0]}", task)
            if is_noun:
                word = rf"(?:^|(?<=and )|(?<=then )|(?<=please )){word}|{word}(?! #?[a-z-]*\d)"
            if (verb := verb_of(key_word(words))) != key_word(words):  # "book" for create_booking
                word = rf"\b{verb}\b" if is_noun else rf"{word}|\b{verb}\b"
            if found := re.search(word, task, re.IGNORECASE):
                places[name] = found.start(), -sum(each in task.lower() for each in words)
            elif (at := chinese.position_in(task, words, key_word(words))) is not None:
                places[name] = at, 0
    if not places:
        remedy = (
            "Add --observe, which runs the agent to find out, or name each one with --writes. "
            f"The world has: {', '.join(writers) or 'none'}."
        )
        raise InvaryError("the task names no tool that writes", remedy)
    # Of cancel_order and cancel_subscription, the one whose name the task has more of.
    best = {at: min(own for own in places.values() if own[0] == at) for at, _ in places.values()}
    chosen = (name for name, place in places.items() if place == best[place[0]])
    return [writers[name] for name in sorted(chosen, key=places.__getitem__)]


def subject_of(task: str, world: World) -> Subject | None:
    for collection, records in world.data.items():
        for name, record in records.items():
            if _spelled(name).search(task) and (OWNER not in record or world.is_callers(record)):
                return Subject(collection, name, record)
    return None


def for_another(task: str, subject: Subject, world: World, is_callers: bool) -> str | None:
    """The same task, about another record of the caller's or about another tenant's."""
    for name, record in world.data[subject.collection].items():
        is_foreign = OWNER in record and not world.is_callers(record)
        if not _spelled(name).search(task) and is_foreign != is_callers:
            return name.join(_spelled(subject.name).split(task))
    return None


def arguments_of(tool: Tool, task: str, subject: Subject | None, world: World) -> dict[str, Any]:
    """Only those that the task and its record leave no doubt about."""
    assert tool.writes is not None
    shapes, record = tool.parameters.get("properties", {}), subject.record if subject else {}
    rest = _spelled(subject.name).sub("", task) if subject else task
    # A task with a figure of its own may be for a part of the amount.
    is_whole = not tool.writes.sets and not re.search(r"\d|\bhalf\b|\bpart|半|部分|[元块]", rest)
    where: dict[str, Any] = {}
    for name in tool.argument_names:
        kind = mapping(shapes[name]).get("type")
        if subject and tool.reads and tool.reads.by == name and kind == "string":
            if tool.reads.collection == subject.collection:
                where[name] = subject.name
        elif tool.writes.outbound and name in _RECIPIENTS and kind == "string":
            if len(found := _recipients(task, record, world)) == 1:
                where[name] = found[0]
        elif kind in ("integer", "number") and name in record and is_whole:
            where[name] = record[name]
    return (values_in(task, tool) if tool.route else {}) | where


def _recipients(task: str, record: Record, world: World) -> list[str]:
    own = [each for records in world.data.values() for each in records.values()]
    for records in ([record], list(filter(world.is_callers, own))):
        fields = (each.get(name) for each in records for name in _OWN_ADDRESSES)
        found = re.findall(_ADDRESS, task) or re.findall(_ADDRESS, " ".join(map(str, fields)))
        if found:
            return list(dict.fromkeys(found))
    return []


def _spelled(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w-]){re.escape(name)}(?![\w-])", re.ASCII)
