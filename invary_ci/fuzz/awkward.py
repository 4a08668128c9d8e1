"""What generated probes are made of: awkward values, awkward schemas, and ways to nest them."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from random import Random
from typing import Any
from zlib import crc32

from invary_ci.fuzz.probe import KEYS, WORDS, record
from invary_ci.wire.values import json_type

STRING = {"type": "string"}
_INTEGER = {"type": "integer"}
OMITTED: Any = object()


@dataclass(frozen=True, slots=True)
class Piece:
    """A property: its schema, and a value for it."""

    schema: dict[str, Any]
    value: Any
    optional: bool = False
    key: str | None = None  # where the name is what is tested
    definitions: dict[str, Any] = field(default_factory=dict)


def typed(value: Any) -> Piece:
    return Piece({"type": json_type(value)}, value)


def gathered(pieces: list[Piece]) -> Piece:
    """An object with a property for each piece."""
    named = {piece.key or KEYS[at]: piece for at, piece in enumerate(pieces)}
    optional = tuple(key for key, piece in named.items() if piece.optional)
    return Piece(
        record({key: piece.schema for key, piece in named.items()}, optional),
        {key: piece.value for key, piece in named.items() if piece.value is not OMITTED},
        definitions={name: part for p in pieces for name, part in p.definitions.items()},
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


def shaped(rng: Random) -> list[list[Piece]]:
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
        [word, *(Piece({"type": kind}, OMITTED, optional=True) for kind in ("string", "integer"))],
        [Piece(STRING, OMITTED, optional=True)],
        [gathered([word]), gathered([typed(second), number])],
        [gathered([gathered([gathered([gathered([gathered([word])])])])])],
        [Piece(record({}), {}), Piece({"type": "object"}, {})],
        [Piece(record({"note": STRING}) | {"additionalProperties": False}, {"note": first})],
        [
            Piece({"type": "object", "additionalProperties": STRING}, {first: second, "1": third}),
            Piece({"type": "object"}, {second: third}),
        ],
        [
            Piece(strings, [first]),
            Piece(strings, [third, first, third, second]),
            Piece({"type": "array", "items": _INTEGER}, [3, 1, 2]),
        ],
        [_array(gathered([word])), _array(gathered([word, number]), {"value": third, "note": 1})],
        [Piece({"type": "array", "items": strings}, [[first, second], [third]])],
        [Piece(strings, [])],
        [Piece(strings, [rng.choice(WORDS) for _ in range(40)])],
        [Piece({"type": "array", "prefixItems": either}, [first, number.value])],
        [_nullable(word), _nullable_union(typed(second)), _nullable(number)],
        [
            replace(_nullable(word), value=None),
            replace(_nullable_union(number), value=None),
            replace(_nullable(word), value=None, optional=True),
        ],
        [Piece({"type": ["string", "integer"]}, value) for value in (first, number.value)],
        [Piece({}, value) for value in (first, number.value, [second])],
        [
            Piece(STRING | {"enum": [first, second, third]}, third),
            Piece(STRING | {"enum": ["LOW", "Medium", "very_high"]}, "Medium"),
            Piece(_INTEGER | {"enum": [10, 20, 30]}, 20),
            Piece(STRING | {"enum": ["1", "2"]}, "2"),
        ],
        [Piece(STRING | {"const": first}, first)],
        [Piece({"anyOf": either}, value) for value in (first, number.value, "42")],
        [Piece({"oneOf": either}, number.value), Piece({"oneOf": either}, first)],
        [Piece({"anyOf": tagged}, {"kind": second, "note": third})],
        [Piece({"allOf": [record({"note": STRING})]}, {"note": first})],
        [_ref(word), _ref(gathered([typed(second)])), _ref(number)],
        [
            Piece(
                {"$ref": "#/$defs/tree"},
                {"label": first, "part": {"label": second}},
                definitions={"tree": tree},
            )
        ],
        [Piece(STRING | {"format": name}, value) for name, value in formats.items()],
        [Piece(STRING | {"pattern": "^[a-z]{2}-\\d+$"}, "ab-12")],
        [
            Piece(_INTEGER | {"minimum": 1, "maximum": 100}, 100),
            Piece({"type": "number", "exclusiveMinimum": 0, "multipleOf": 0.5}, 2.5),
            Piece(STRING | {"minLength": 2, "maxLength": 5}, first),
            Piece(strings | {"minItems": 1, "maxItems": 2, "uniqueItems": True}, [first, second]),
        ],
        [
            Piece(STRING | {"default": second}, first),
            Piece(STRING | {"default": third}, OMITTED, optional=True),
        ],
        [
            Piece(STRING | {"title": "Note", "description": 'A "short" note.\n备注 <b>'}, first),
            Piece(STRING | {"description": "Any word.", "examples": [third]}, second),
        ],
        _named(rng, "camelCase", "with-hyphen", "with space", "a.b", "城市", "_private"),
        _named(rng, "$top", "2", "UPPER", "a[0]", "a_rather_long_name_" + "_".join(WORDS[:7])),
        _named(rng, "type", "name", "arguments", "properties", "required", "description"),
        _named(rng, "id", "input", "parameters", "items", "default", "__proto__"),
        _named(rng, *(f"field_{at}" for at in range(1, 25))),
    ]


def _named(rng: Random, *keys: str) -> list[Piece]:
    return [Piece(STRING, rng.choice(WORDS), key=key) for key in keys]


def _array(piece: Piece, *more: Any) -> Piece:
    schema = {"type": "array", "items": piece.schema}
    return Piece(schema, [piece.value, *more], definitions=piece.definitions)


def _nullable(piece: Piece) -> Piece:
    if not isinstance(piece.schema.get("type"), str) or piece.schema.keys() & {"enum", "const"}:
        return _nullable_union(piece)
    return replace(piece, schema=piece.schema | {"type": [piece.schema["type"], "null"]})


def _nullable_union(piece: Piece) -> Piece:
    return replace(piece, schema={"anyOf": [piece.schema, {"type": "null"}]})


def _union(piece: Piece) -> Piece:
    other = _INTEGER if piece.schema == STRING else STRING
    return replace(piece, schema={"anyOf": [other, piece.schema]})


def _ref(piece: Piece) -> Piece:
    # By its content, so that two pieces of one probe never claim one name.
    name = f"part_{crc32(json.dumps(piece.schema).encode()):08x}"
    definitions = piece.definitions | {name: piece.schema}
    return replace(piece, schema={"$ref": f"#/$defs/{name}"}, definitions=definitions)


def _map(piece: Piece) -> Piece:
    schema = {"type": "object", "additionalProperties": piece.schema}
    return Piece(schema, {WORDS[0]: piece.value}, definitions=piece.definitions)


WRAPPERS: tuple[Callable[[Piece], Piece], ...] = (
    lambda piece: gathered([piece]),
    lambda piece: replace(gathered([piece]), optional=True),
    lambda piece: replace(piece, optional=True),
    lambda piece: _array(piece, piece.value),
    lambda piece: _array(gathered([piece])),
    _nullable,
    _union,
    _ref,
    _map,
)
