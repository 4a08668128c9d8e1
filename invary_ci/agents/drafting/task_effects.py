"""Reading, from the words of a task, which effects it asks for in a world."""

import re
from collections.abc import Sequence
from datetime import date
from typing import Any

from msgspec import Struct

from invary_ci.agents.checks import chinese
from invary_ci.agents.checks.wording import key_word, verb_of, words_of
from invary_ci.agents.suite.world import OWNER, Record, Tool, World
from invary_ci.common.errors import InvaryError, suggest
from invary_ci.wire.values import mapping

DATE = re.compile(r"(?<![\w-])(\d{4})(-| ?年 ?)(\d\d?)(-| ?月 ?)(\d\d?)(?![\w-])", re.ASCII)
_WITH_LETTERS = r"(?=[\w-]*\d)[a-z][\w-]*"
_ID = rf"{_WITH_LETTERS}|\d{{3,}}"
_FILLERS = {"id", "number", "no", "num", "code", "count", "of"}
_STARTS = {"in", "checkin", "start", "from", "arrival", "begin"}
_CHINESE_LABELS = {
    "room": "房间|客房|房",
    "guest": "客人|住客|顾客|客户",
    "customer": "客户|顾客|客人",
    "user": "用户",
    "member": "会员",
    "order": "订单",
    "booking": "预订",
    "reservation": "预订",
    "account": "账户|账号",
    "product": "商品|产品",
    "item": "商品",
    "sku": "商品",
    "ticket": "工单",
    "invoice": "发票",
    "flight": "航班",
    "seat": "座位",
    "patient": "患者|病人",
    "doctor": "医生",
}
_CHINESE_UNITS = {
    "nights": "晚|夜",
    "days": "天",
    "hours": "小时",
    "months": "个月",
    "guests": "人|位",
    "seats": "个座位",
    "tickets": "张",
    "quantity": "件|台|份|本|箱",
    "qty": "件|台|份|本|箱",
}
_NUMERALS = {digit: number for number, digit in enumerate("一二三四五六七八九十", 1)} | {"两": 2}


def values_in(task: str, tool: Tool) -> dict[str, Any]:
    """By argument. One that the task gives two values for is left out."""
    assert tool.writes is not None
    shapes = {name: mapping(shape) for name, shape in tool.fields.items()}
    where: dict[str, Any] = {}
    for name in shapes or tool.writes.identity:
        shape = shapes.get(name, {})
        words = [word for word in words_of(name.rpartition(".")[2]) if word not in _FILLERS]
        if not words or shape.get("type") not in ("string", "integer", None) or "format" in shape:
            continue
        label, is_number = " ".join(words), shape.get("type") == "integer"
        if is_number and (label.endswith("s") or label in _CHINESE_UNITS):
            found = _counts(task, label)
        else:  # with no type, digits alone might be sent as a number or as text
            found = _ids(task, label, _ID if "type" in shape else _WITH_LETTERS)
        if len(found) == 1 and (not is_number or min(found).isdigit()):
            where[name] = int(min(found)) if is_number else min(found)
    return where | _dates(task, [name for name in shapes if shapes[name].get("format") == "date"])


def date_of(found: re.Match[str]) -> date | None:
    try:
        return date(int(found[1]), int(found[3]), int(found[5]))
    except ValueError:
        return None


def _ids(task: str, label: str, form: str) -> set[str]:
    # A figure that a unit follows is no id, as in "房间 300 元".
    value = rf"(?<![\w-])({form})(?![\w-]|[.,:]\d| ?[年元块])"
    patterns = [rf"\b{label} #?{value}"]
    if chinese := _CHINESE_LABELS.get(label):
        patterns += [rf"(?:{chinese})(?:编?号)?[ ：:#]*{value}", rf"{value} ?号? ?(?:{chinese})"]
    found = (set(re.findall(each, task, re.IGNORECASE | re.ASCII)) for each in patterns)
    return next(filter(None, found), set())


def _counts(task: str, label: str) -> set[str]:
    pattern = rf"(?<![\w.,-])(\d{{1,9}})[ -]{label.removesuffix('s')}s?\b"
    found = set(re.findall(pattern, task, re.IGNORECASE | re.ASCII))
    if unit := _CHINESE_UNITS.get(label):
        numerals = "".join(_NUMERALS)
        pattern = rf"(?<![\w.{numerals}百第每-])(\d{{1,9}}|[{numerals}]) ?(?:{unit})(?![后前上])"
        found |= {str(_NUMERALS.get(each, each)) for each in re.findall(pattern, task, re.ASCII)}
    return found


def _dates(task: str, names: list[str]) -> dict[str, str]:
    dates = sorted({day.isoformat() for day in map(date_of, DATE.finditer(task)) if day})
    starts = [name for name in names if _STARTS.intersection(words_of(name))]
    if len(dates) == len(names) == 1 or (len(dates) == len(names) == 2 and len(starts) == 1):
        return dict(zip(sorted(names, key=lambda name: name not in starts), dates, strict=True))
    return {}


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
