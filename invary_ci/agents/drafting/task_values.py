"""The arguments that a task spells out, as in "room R101", "2 nights" or "住两晚"."""

import re
from datetime import date
from typing import Any

from invary_ci.agents.checks.wording import words_of
from invary_ci.agents.suite.world import Tool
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
