"""What a probe puts to the test. Features are read from the probe, whoever made or shrank it."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import regex

from invary_ci.checks.schema_parts import UNIONS
from invary_ci.fuzz.locations import Place, parts_of, places_of
from invary_ci.fuzz.probe import TOOL_DESCRIPTION, Probe
from invary_ci.wire.values import loads, mapping, sequence

Features = frozenset[str]

BASIC = "simple-call"  # what is left to blame when a probe with no feature fails
STREAMING = "streaming"
COMMONPLACE = frozenset({STREAMING, "several-properties"})  # most probes have these
OUTPUTS = frozenset({"json-schema-output", "json-object-output"})
_MANY = 7

_OF_REQUESTS: dict[str, Callable[[Probe], Any]] = {
    STREAMING: lambda probe: probe.stream,
    "several-tools": lambda probe: len(probe.tools) > 1,
    "parallel-calls": lambda probe: len(probe.calls) > 1,
    "tool-loop": lambda probe: probe.loop,
    "required-choice": lambda probe: probe.tool_choice == "required",
    "named-choice": lambda probe: probe.tool_choice not in (None, "required"),
    "json-schema-output": lambda probe: probe.output == "json_schema",
    "json-object-output": lambda probe: probe.output == "json_object",
    "strict-tools": lambda probe: any(tool.get("strict") for tool in probe.tools),
    "unusual-tool-names": lambda probe: any(_is_unusual(tool["name"]) for tool in probe.tools),
}
_OF_KEYWORDS = {
    "enums": ("enum",),
    "constants": ("const",),
    "unions": UNIONS,
    "all-of": ("allOf",),
    "refs": ("$ref",),
    "tuples": ("prefixItems",),
    "formats": ("format",),
    "patterns": ("pattern", "patternProperties"),
    "bounds": (
        *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
        *("minLength", "maxLength", "minItems", "maxItems", "uniqueItems"),
    ),
    "defaults": ("default",),
    "annotations": ("description", "title", "examples"),
}
_TYPING = ("type", "enum", "const", "$ref", "allOf", "properties", "items", *UNIONS)
_OF_STRINGS = {
    "empty-strings": r"\A\Z",
    "long-strings": r"\A(?s:.){60}",
    "numeric-strings": r"\A[-+]?(?:0x)?[0-9.][0-9.,_]*(?:[eE][-+]?[0-9]+)?\Z",
    "keyword-strings": r"\A(?i:null|none|true|false|nan|infinity|undefined|yes|no)\Z",
    "date-strings": r"\A\d{4}-\d\d-\d\d|\A\d\d:\d\d",
    "edge-whitespace": r"\A\s|\s\Z",
    "newlines": r"[\r\n]",
    "control-characters": r"[\x00-\x09\x0b\x0c\x0e-\x1f\x7f]",
    "double-quotes": '"',
    "single-quotes": "'",
    "backslashes": r"\\",
    "markup": "[<>&`]",
    "brackets": r"[{}\[\]]",
    "chinese": r"[\p{Han}\u3000-\u303f\uff00-\uffef]",
    "emoji": r"[\U00010000-\U0010ffff]",
    "other-unicode": r"[^\x00-\x7f\p{Han}\u3000-\u303f\uff00-\uffef\U00010000-\U0010ffff]",
    "symbols": r"[!#$%()*+,./:;=?@^|~_-]",
    "capitals": "[A-Z]",
    "spaces": " ",
}
_RESERVED = frozenset(
    {"type", "name", "arguments", "parameters", "properties", "required", "description"}
    | {"items", "input", "function", "id", "default", "__proto__", "constructor", "self"}
)
FEATURES = (
    BASIC,
    *_OF_REQUESTS,
    *("no-parameters", "several-properties", "many-properties"),
    *("unusual-keys", "reserved-keys", "optional-fields", "omitted-fields"),
    *("nested-objects", "deep-nesting", "empty-objects", "closed-objects", "maps"),
    *("arrays", "arrays-of-objects", "nested-arrays", "empty-arrays", "long-arrays"),
    *("nullable-fields", "nulls", "type-lists", "untyped-fields"),
    *_OF_KEYWORDS,
    "recursive-refs",
    *("booleans", "integers", "negative-numbers", "large-integers", "decimals"),
    "json-strings",
    *_OF_STRINGS,
)

_INCIDENTAL = ("symbols", "capitals", "spaces")  # to a string that has any other feature
_IMPLIED = {
    **{name: _INCIDENTAL for name in _OF_STRINGS if name not in _INCIDENTAL},
    "json-strings": ("double-quotes", "brackets", *_INCIDENTAL),
    "many-properties": ("several-properties",),
    "omitted-fields": ("optional-fields", "several-properties"),
    "deep-nesting": ("nested-objects",),
    "empty-objects": ("nested-objects", "maps", "optional-fields", "omitted-fields"),
    "maps": ("nested-objects",),
    **dict.fromkeys(
        ("arrays-of-objects", "nested-arrays", "empty-arrays", "long-arrays", "tuples"), ("arrays",)
    ),
    "nullable-fields": ("unions", "type-lists"),
    "nulls": ("nullable-fields", "unions", "type-lists"),
    "recursive-refs": ("refs",),
    "formats": ("date-strings", *_INCIDENTAL),
    "patterns": _INCIDENTAL,
    "strict-tools": ("closed-objects",),
    **dict.fromkeys(("large-integers", "negative-numbers"), ("integers",)),
}


def blamed(features: Features) -> tuple[str, ...]:
    """The features of a smallest case, without those that another of them brings along."""
    implied = {name for feature in features for name in _IMPLIED.get(feature, ())}
    named = [name for name in FEATURES if name in features - implied]
    return tuple(sorted(named, key=lambda name: name == STREAMING)) or (BASIC,)


@cache
def features_of(probe: Probe) -> Features:
    found = {name for name, applies in _OF_REQUESTS.items() if applies(probe)}
    if any(tool.get("description", TOOL_DESCRIPTION) != TOOL_DESCRIPTION for tool in probe.tools):
        found.add("annotations")
    for at, part in parts_of(probe):
        found.update(_of_part(part, at))
    for place in places_of(probe):
        found.update(_of_place(place))
    return frozenset(found)


def _of_part(part: dict[str, Any], at: tuple[Any, ...]) -> Iterator[str]:
    yield from (name for name, keywords in _OF_KEYWORDS.items() if part.keys() & keywords)
    properties, others = mapping(part.get("properties")), part.get("additionalProperties")
    branches = [mapping(branch) for keyword in UNIONS for branch in part.get(keyword, ())]
    types = sequence(part.get("type")) + [branch.get("type") for branch in branches]
    ref, is_root = str(part.get("$ref")), len(at) == 3
    applying = {
        "several-properties": len(properties) > 1,
        "many-properties": len(properties) >= _MANY,
        "unusual-keys": any(map(_is_unusual, properties.keys() - _RESERVED)),
        "reserved-keys": properties.keys() & _RESERVED,
        "optional-fields": properties.keys() - sequence(part.get("required")),
        "closed-objects": others is False,
        "maps": others not in (None, False)
        or (part.get("type") == "object" and "properties" not in part and not is_root),
        "type-lists": isinstance(part.get("type"), list),
        "nullable-fields": "null" in types or part.get("nullable"),
        "untyped-fields": not part.keys() & _TYPING and not is_root,
        "recursive-refs": ref == "#" or ref == "/".join(("#", *map(str, at[3:5]))),
    }
    yield from (name for name, applies in applying.items() if applies)


def _of_place(place: Place) -> Iterator[str]:
    value, in_array = place.value, isinstance(place.path[-1], int)
    is_container = isinstance(value, dict | list)
    if is_container and place.depth >= 3:
        yield "deep-nesting"
    if isinstance(value, dict):
        if set(place.declared) - value.keys():
            yield "omitted-fields"
        if place.depth:
            yield "arrays-of-objects" if in_array else "nested-objects"
        if not value and (place.depth or not place.declared):
            yield "empty-objects" if place.depth else "no-parameters"
    elif isinstance(value, list):
        yield "arrays"
        kinds = {"nested-arrays": in_array, "empty-arrays": not value}
        kinds["long-arrays"] = len(value) >= _MANY
        yield from (name for name, applies in kinds.items() if applies)
    else:
        yield from of_scalar(value)


def of_scalar(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield from (name for name, pattern in _OF_STRINGS.items() if regex.search(pattern, value))
        if isinstance(loads(value), dict | list):
            yield "json-strings"
    elif value is None or isinstance(value, bool):
        yield "nulls" if value is None else "booleans"
    else:
        yield "integers" if isinstance(value, int) else "decimals"
        if value < 0:
            yield "negative-numbers"
        if isinstance(value, int) and abs(value) >= 2**31:
            yield "large-integers"


def _is_unusual(name: str) -> bool:
    return not regex.fullmatch(r"[a-z][a-z0-9_]{0,29}", name)
