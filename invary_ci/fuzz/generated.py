"""Probes with schemas of our own: each edge case alone, and then one inside another."""

import json
from collections.abc import Callable, Iterator
from itertools import product
from random import Random
from typing import Any, TypeVar
from zlib import crc32

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.fuzz.probe import CONTROL, KEYS, TOOL_NAME, WORDS, Probe, probe_of, record
from invary_ci.wire.values import json_type

STRING = {"type": "string"}
_INTEGER = {"type": "integer"}
OMITTED: Any = object()


class Property(Struct, frozen=True):
    """A property's schema, and a value for it."""

    schema: dict[str, Any]
    value: Any
    optional: bool = False
    key: str | None = None  # where the name is what is tested
    definitions: dict[str, Any] = {}


def typed(value: Any) -> Property:
    return Property({"type": json_type(value)}, value)


def gathered(properties: list[Property]) -> Property:
    """An object with these properties."""
    named = {prop.key or KEYS[at]: prop for at, prop in enumerate(properties)}
    optional = tuple(key for key, prop in named.items() if prop.optional)
    return Property(
        record({key: prop.schema for key, prop in named.items()}, optional),
        {key: prop.value for key, prop in named.items() if prop.value is not OMITTED},
        definitions={name: part for p in properties for name, part in p.definitions.items()},
    )


def prose(rng: Random, length: int) -> str:
    """With no period to it, so that a lost or doubled stretch cannot pass unseen."""
    return " ".join(rng.choice(WORDS) for _ in range(length // 6))


def scalars(rng: Random) -> list[list[Any]]:
    """In groups that share a probe. Each group is about one thing that stacks get wrong."""
    first, second, third = rng.sample(WORDS, 3)
    digits = str(rng.randrange(10, 99_999))
    return [
        [True, False],
        [0, 1, rng.randrange(2, 100), rng.randrange(100_000, 10**9)],
        [-1, -rng.randrange(2, 10**6), -0.5],
        [
            2**31,
            2**32 + rng.randrange(99),
            2**53 + 1,
            2**63 - 1,
            10**21 + 2 * rng.randrange(99) + 1,
        ],
        [0.1, 19.99, 3.141592653589793, 1e-07, 1234567.890625, 6.02e23],
        ["007", digits, "1.50", "1e3", "-0", "+8613800138000"],
        ["null", "true", "false", "None", "True", "NaN"],
        ['{"a": 1}', "[1, 2]", "{}", "[]"],
        [""],
        [f" {first}", f"{second} ", f"{third}\n", " "],
        [f"{first}\n{second}", f"{first}\r\n{third}", f"{second}\n\n  {third}"],
        [f"{first}\t{second}", f"{second}\x1b{third}"],
        [f'a "{first}" b', '"', f'"{second}"'],
        [f"{first}'s", f"'{second}'"],
        [f"C:\\new\\{first}", "\\d+\\.\\w", f"{second}\\", "\\\\host", "\\u00e9", "a\\nb"],
        [f"<b>{first}</b>", "a < b && c > d", "&amp;", "<!-- x -->", f"`{third}`"],
        ["</tool_call>", "<tool_call>", "<think>a</think>", "</parameter>", "```json", "]]>"],
        ["}", "{", "a,]", f"{{{{{first}}}}}", "${HOME}", "data: [DONE]"],
        ["100%", "a+b%20c", "https://example.com/a?b=1#c", "/* a */", "a, b: c; d|e", "$1"],
        ["北京", "你好，世界。", "繁體「字」", "ＡＢ１２"],
        ["🙂", f"{first}🚀", "👩\u200d💻", "𠮷"],
        ["café", "e\u0301", "Привет", "“a” — b", "a\u2028b", "a\xa0b"],
        ["2026-03-01", "2026-03-01T09:30:00+08:00", "12:30"],
        [first.upper(), second.title(), f"{first} {second}", f"{second}  {third}"],
        [prose(rng, 320)],
        [prose(rng, 4400)],
    ]


def shaped(rng: Random) -> list[list[Property]]:
    """Like `scalars`, for what takes a schema of its own."""
    first, second, third = rng.sample(WORDS, 3)
    word, number = typed(first), typed(rng.randrange(2, 100))
    strings, either = {"type": "array", "items": STRING}, [STRING, _INTEGER]
    tagged = [record({"kind": {"enum": [tag]}, "note": STRING}) for tag in (first, second)]
    tree = record({"label": STRING, "part": {"$ref": "#/$defs/tree"}}, optional=("part",))
    formats = {"date": "2026-03-01", "date-time": "2026-03-01T09:30:00Z", "email": "a@example.com"}
    formats |= {"uuid": "123e4567-e89b-42d3-a456-426614174000", "uri": "https://example.com/a"}
    return [
        [word, typed(second), typed(third)],
        [replace(word, optional=True), typed(second)],
        [
            word,
            *(Property({"type": kind}, OMITTED, optional=True) for kind in ("string", "integer")),
        ],
        [Property(STRING, OMITTED, optional=True)],
        [gathered([word]), gathered([typed(second), number])],
        [gathered([gathered([gathered([gathered([gathered([word])])])])])],
        [Property(record({}), {}), Property({"type": "object"}, {})],
        [Property(record({"note": STRING}) | {"additionalProperties": False}, {"note": first})],
        [
            Property(
                {"type": "object", "additionalProperties": STRING}, {first: second, "1": third}
            ),
            Property({"type": "object"}, {second: third}),
        ],
        [
            Property(strings, [first]),
            Property(strings, [third, first, third, second]),
            Property({"type": "array", "items": _INTEGER}, [3, 1, 2]),
        ],
        [_array(gathered([word])), _array(gathered([word, number]), {"value": third, "note": 1})],
        [Property({"type": "array", "items": strings}, [[first, second], [third]])],
        [Property(strings, [])],
        [Property(strings, [rng.choice(WORDS) for _ in range(40)])],
        [Property({"type": "array", "prefixItems": either}, [first, number.value])],
        [_nullable(word), _nullable_union(typed(second)), _nullable(number)],
        [
            replace(_nullable(word), value=None),
            replace(_nullable_union(number), value=None),
            replace(_nullable(word), value=None, optional=True),
        ],
        [Property({"type": ["string", "integer"]}, value) for value in (first, number.value)],
        [Property({}, value) for value in (first, number.value, [second])],
        [
            Property(STRING | {"enum": [first, second, third]}, third),
            Property(STRING | {"enum": ["LOW", "Medium", "very_high"]}, "Medium"),
            Property(_INTEGER | {"enum": [10, 20, 30]}, 20),
            Property(STRING | {"enum": ["1", "2"]}, "2"),
        ],
        [Property(STRING | {"const": first}, first)],
        [Property({"anyOf": either}, value) for value in (first, number.value, "42")],
        [Property({"oneOf": either}, number.value), Property({"oneOf": either}, first)],
        [Property({"anyOf": tagged}, {"kind": second, "note": third})],
        [Property({"allOf": [record({"note": STRING})]}, {"note": first})],
        [_ref(word), _ref(gathered([typed(second)])), _ref(number)],
        [
            Property(
                {"$ref": "#/$defs/tree"},
                {"label": first, "part": {"label": second}},
                definitions={"tree": tree},
            )
        ],
        [Property(STRING | {"format": name}, value) for name, value in formats.items()],
        [Property(STRING | {"pattern": "^[a-z]{2}-\\d+$"}, "ab-12")],
        [
            Property(_INTEGER | {"minimum": 1, "maximum": 100}, 100),
            Property({"type": "number", "exclusiveMinimum": 0, "multipleOf": 0.5}, 2.5),
            Property(STRING | {"minLength": 2, "maxLength": 5}, first),
            Property(
                strings | {"minItems": 1, "maxItems": 2, "uniqueItems": True}, [first, second]
            ),
        ],
        [
            Property(STRING | {"default": second}, first),
            Property(STRING | {"default": third}, OMITTED, optional=True),
        ],
        [
            Property(STRING | {"title": "Note", "description": 'A "short" note.\n备注 <b>'}, first),
            Property(STRING | {"description": "Any word.", "examples": [third]}, second),
        ],
        _named(rng, "camelCase", "with-hyphen", "with space", "a.b", "城市", "_private"),
        _named(rng, "$top", "2", "UPPER", "a[0]", "a_rather_long_name_" + "_".join(WORDS[:7])),
        _named(rng, "type", "name", "arguments", "properties", "required", "description"),
        _named(rng, "id", "input", "parameters", "items", "default", "__proto__"),
        _named(rng, *(f"field_{at}" for at in range(1, 25))),
    ]


def _named(rng: Random, *keys: str) -> list[Property]:
    return [Property(STRING, rng.choice(WORDS), key=key) for key in keys]


def _array(prop: Property, *more: Any) -> Property:
    schema = {"type": "array", "items": prop.schema}
    return Property(schema, [prop.value, *more], definitions=prop.definitions)


def _nullable(prop: Property) -> Property:
    if not isinstance(prop.schema.get("type"), str) or prop.schema.keys() & {"enum", "const"}:
        return _nullable_union(prop)
    return replace(prop, schema=prop.schema | {"type": [prop.schema["type"], "null"]})


def _nullable_union(prop: Property) -> Property:
    return replace(prop, schema={"anyOf": [prop.schema, {"type": "null"}]})


def _union(prop: Property) -> Property:
    other = _INTEGER if prop.schema == STRING else STRING
    return replace(prop, schema={"anyOf": [other, prop.schema]})


def _ref(prop: Property) -> Property:
    # By its content, so that two properties of one probe never claim one name.
    name = f"part_{crc32(json.dumps(prop.schema).encode()):08x}"
    definitions = prop.definitions | {name: prop.schema}
    return replace(prop, schema={"$ref": f"#/$defs/{name}"}, definitions=definitions)


def _map(prop: Property) -> Property:
    schema = {"type": "object", "additionalProperties": prop.schema}
    return Property(schema, {WORDS[0]: prop.value}, definitions=prop.definitions)


WRAPPERS: tuple[Callable[[Property], Property], ...] = (
    lambda prop: gathered([prop]),
    lambda prop: replace(gathered([prop]), optional=True),
    lambda prop: replace(prop, optional=True),
    lambda prop: _array(prop, prop.value),
    lambda prop: _array(gathered([prop])),
    _nullable,
    _union,
    _ref,
    _map,
)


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
