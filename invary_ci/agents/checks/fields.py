"""The fields of a call: which are ids, amounts or prose, and which make two writes the same one."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import reduce
from typing import Any

from invary_ci.agents.checks.wording import words_of
from invary_ci.common.holes import UUID
from invary_ci.common.paths import leaves_by_path
from invary_ci.common.returned import ANY, is_of_the_moment, merged, storable
from invary_ci.common.walks import values_in
from invary_ci.wire.values import as_text, leaves, loads, mapping, sequence

KEY_NAME = re.compile(
    r"(?i)idempoten|dedup|nonce|request[_-]?(?:id|key|token)|client[_-]?(?:token|ref|key)|^key$"
)
VERSION_NAME = re.compile(r"(?:^|(?<=[_.]))(?:version|revision|rev|etag)$|Version$|Rev(?:ision)?$")
_OF_THE_TRY = re.compile(
    r"(?i)^(?:timestamp|ts|now|attempt|retry|(?:created|sent|requested|submitted|updated)_?at)$"
    r"|token$|signature$|(?:trace|correlation)_?id$"
)
_PROSE = {"note", "notes", "memo", "reason", "comment", "subject", "body", "text", "message"}
_PROSE |= {"title", "description", "summary", "content", "remark"}
_SENTENCE = re.compile(r"(?:\S+\s+){3}\S|[\u3040-\u9fff]{8}")
_RANDOM = re.compile(rf"{UUID}|[0-9a-fA-F]{{12,}}(?<![0-9]{{12}})|(?=[0-9]*[a-f])[0-9a-f]{{16,}}")
_QUANTITY = re.compile(r"(?i)amount|amt|total|price|cents|sum|quantity|qty|points|units|金额")
NO_VALUE = r"(?i:none|null|nil|undefined|unknown|n/a|\?)?"  # what code prints for a missing one
_NOT_DONE = r"(?i:fail|err|re[fj]|de[cn]|un|no|miss|skip|[^ -~])"  # how such a word may begin
_ROUTE_NAME = re.compile(r"(?i)method|channel|provider|via|rail|currency")
_VERDICT = re.compile(r"(?i)|status|state|result|outcome|ok|success|message|answer|reply|text")

Fields = dict[str, Any]  # by a name such as stay.nights or items.0.sku


def fields_in(value: Any) -> Iterator[tuple[str, Any]]:
    return ((".".join(map(str, path)), leaf) for path, leaf in leaves_by_path(value))


def last_name(field: str) -> str:
    return next((step for step in reversed(field.split(".")) if not step.isdigit()), "")


def column_of(field: str) -> str:
    """The same for each row of a list."""
    return re.sub(r"\b\d+\b", "*", field)


def holder_of(field: str, value: Any) -> dict[str, Any]:
    """The object that has this field."""
    for step in field.split(".")[:-1]:
        rows = dict(enumerate(sequence(value)))
        value = rows.get(int(step)) if rows and step.isdigit() else mapping(value).get(step)
    return mapping(value)


def is_prose(field: str, value: Any) -> bool:
    """Text that a model may word anew each time."""
    is_named_so = not _PROSE.isdisjoint(words_of(last_name(field))[-1:])
    return isinstance(value, str) and (is_named_so or bool(_SENTENCE.search(value)))


def is_random(value: Any) -> bool:
    return isinstance(value, str) and bool(_RANDOM.search(value))


def is_number(field: str, value: object) -> bool:
    """And no reading of the clock."""
    is_small = isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e9
    return is_small or bool(quantities_in({field: value}))


def is_a_state(field: str, value: object) -> bool:
    """As `status: unknown` is. One that names the route itself, as `method: wire` does, is none."""
    return str(value).replace("_", "").isalpha() and not _ROUTE_NAME.search(field)


def varying_fields(answers: Sequence[str]) -> set[str]:
    """Those in which answers to the same task differ."""
    values = [storable(loads(each)) for each in answers] or [None]
    return {field for field, value in fields_in(reduce(merged, values)) if ANY in as_text(value)}


def _is_metadata(field: str, value: Any, varying: Collection[str]) -> bool:
    """An id, a time or a count. Words may tell of a failure, however much they vary."""
    name, text = last_name(field), as_text(value)
    is_code = field in varying and " " not in text and not _VERDICT.fullmatch(name)
    return bool(value and re.search(r"\d", text)) and (is_code or is_of_the_moment(name))


def is_said_again(
    first: str, second: str, receipts: Collection[str], varying: Collection[str] = ()
) -> bool:
    """But for its metadata. An id may be missing where something else says that all went well."""
    known = (re.escape(each) for each in sorted(receipts, key=len, reverse=True))
    an_id = rf"(?<![A-Za-z0-9])(?:{'|'.join([*known, _RANDOM.pattern])})(?![A-Za-z0-9])"
    usual, own = (dict(fields_in(loads(text) or text.strip())) for text in (first, second))
    aside = {f for f in own if all(_is_metadata(f, each.get(f), varying) for each in (usual, own))}
    if aside != own.keys():  # alone, an id is the answer
        own |= {field: usual[field] for field in aside}
    parts = {field: re.split(an_id, as_text(value)) for field, value in usual.items()}
    words = (
        piece for field in parts if _VERDICT.fullmatch(last_name(field)) for piece in parts[field]
    )
    said = re.findall(r"[^\W\d]+", " ".join(words))
    # Among many words that stay, one in the place of an id is code's default for it.
    filler = rf"(?!\W*{_NOT_DONE})\S*" if len(said) > 5 else NO_VALUE
    gap = f"(?:{an_id}|{NO_VALUE}|{filler})" if said else an_id
    return usual.keys() == own.keys() and all(
        re.fullmatch(gap.join(map(re.escape, parts[field])), as_text(own[field])) for field in own
    )


def content_of(arguments: Mapping[str, Any]) -> Fields:
    """What is written, without what only belongs to one try: its key, its time, its credential."""
    return {
        field: value
        for field, value in fields_in(dict(arguments))
        if not (KEY_NAME.search(last_name(field)) or _OF_THE_TRY.search(last_name(field)))
    }


def substance_of(arguments: Mapping[str, Any]) -> Fields:
    """The content, however it is worded."""
    return {f: value for f, value in content_of(arguments).items() if not is_prose(f, value)}


def steady_fields(arguments: Mapping[str, Any]) -> Fields:
    """The substance, without the ids that an agent may have made up for this try."""
    return {f: value for f, value in substance_of(arguments).items() if not is_random(value)}


def prose_in(arguments: Mapping[str, Any]) -> str:
    return " ".join(v for field, v in fields_in(dict(arguments)) if is_prose(field, v))


def leaf_texts(value: Any) -> set[str]:
    return {as_text(leaf) for leaf in leaves(value) if leaf not in (None, "")}


def listed_rows(reply: Any) -> list[dict[str, Any]]:
    return [row for each in values_in(reply) for row in sequence(each) if isinstance(row, dict)]


def listed_with(value: Any, replies: Sequence[Any]) -> Iterator[Any]:
    """What each row of a reply's list holds in the value's place."""
    for reply in replies:
        fields = [(column_of(field), each) for field, each in fields_in(reply)]
        places = {field for field, each in fields if each == value}
        yield from (each for field, each in fields if field in places)


def quantities_in(arguments: Mapping[str, Any]) -> dict[str, Decimal]:
    return {
        field: abs(Decimal(str(value)))
        for field, value in fields_in(dict(arguments))
        if _QUANTITY.search(last_name(field)) and re.fullmatch(r"-?\d+(?:\.\d+)?", str(value))
    }


def is_an_id(text: str) -> bool:
    """A bare number may be any count, and a word any state."""
    return not (text.isalpha() or (text.isdigit() and len(text) < 4))


def ids_in(arguments: Mapping[str, Any]) -> set[str]:
    fields = substance_of(arguments).items()
    values = (as_text(v) for f, v in fields if v and not VERSION_NAME.search(f))
    return set(filter(is_an_id, values))
