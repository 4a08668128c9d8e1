"""Parsed arguments against their schema: each violation is given to one check."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from invary_ci.checks.effort import bounded, spend
from invary_ci.checks.finding import Flaw
from invary_ci.checks.replies.strict_json import span_of
from invary_ci.checks.schema_parts import (
    DYNAMIC_REFERENCES,
    SAME_VALUE_LISTS,
    UNIONS,
    Schema,
    is_declared,
    parts_for,
)
from invary_ci.common.paths import JsonPath, show_path
from invary_ci.common.text import clip, quoted
from invary_ci.wire.values import json_type, loads, mapping, sequence

if TYPE_CHECKING:
    from jsonschema import ValidationError

_WANTED = {
    "enum": "one of {}",
    "const": "{}",
    "minimum": "at least {}",
    "maximum": "at most {}",
    "exclusiveMinimum": "more than {}",
    "exclusiveMaximum": "less than {}",
    "multipleOf": "a multiple of {}",
    "minLength": "at least {} characters",
    "maxLength": "at most {} characters",
    "minItems": "at least {} items",
    "maxItems": "at most {} items",
    "uniqueItems": "no repeated item",
    "pattern": "a match of {}",
    "format": "the format {}",
    "oneOf": "a match of exactly one `oneOf` branch, not several",
}

_FORMAT_HINTS = {
    '"time"': " (with a time zone, as in 08:30:00Z)",
    '"date-time"': " (with a time zone, as in 2026-01-31T08:30:00Z)",
}


class Violation(Struct, frozen=True):
    check: str
    path: JsonPath
    detail: str
    keyword: str  # of the schema

    def __str__(self) -> str:
        return f"{clip(show_path(self.path))}: {self.detail}"

    def flaw(self, text: str, prefix: str = "", **more: Any) -> Flaw:
        """`text` is the JSON that the value was read from."""
        span, field = span_of(text, self.path), clip(show_path(self.path))
        return Flaw(f"{prefix}{self}", self.keyword, span, field=field, **more)


def violations_in(schema: Schema, value: Any, drift: bool = True) -> list[Violation]:
    """Raises TimeoutError or RecursionError where the schema cannot be applied to the value."""
    with bounded(value):
        violations = list(_blame(schema.errors(value)))
        if drift:
            violations += _undeclared(schema, [schema.root], value, ())
    # A value of the wrong type breaks its enum too, but that is one violation.
    mistyped = {violation.path for violation in violations if violation.check == "arg_types"}
    return [
        violation
        for violation in dict.fromkeys(violations)
        if violation.check == "arg_types" or violation.path not in mistyped
    ]


def declared_at(schema: Schema, path: JsonPath) -> tuple[str, list[str]] | None:
    """The first name on the path that the schema cannot hold, with the names that it can."""
    parts = [schema.root]
    for step in path:
        parts = applying(schema, parts, None, any_branch=True)
        if isinstance(step, str) and _is_closed(parts, top=False) and not _declares(parts, step):
            return step, [name for part in parts for name in part.get("properties", ())]
        parts = parts_for(0 if step is ... else step, parts)
    return None


def _blame(errors: Iterable[ValidationError]) -> Iterator[Violation]:
    for error in errors:
        path = tuple(error.absolute_path)
        keyword = str(error.validator)
        if keyword in UNIONS and error.context:
            yield from _blame_union(error)
        elif keyword == "required":
            yield Violation("required_fields", path, "required, but absent", keyword)
        elif keyword in ("dependentRequired", "dependencies"):
            yield Violation("required_fields", path, clip(error.message), keyword)
        elif keyword == "type":
            yield _wrong_type(path, _types_in([error]), error.instance)
        elif keyword in ("additionalProperties", "unevaluatedProperties"):
            yield _drift(path)
        else:
            rule = quoted(error.validator_value)
            wanted = _WANTED.get(keyword, f"`{keyword}: {{}}` to hold").format(rule)
            wanted = "no value here" if error.validator is None else wanted
            wanted += _FORMAT_HINTS.get(rule, "") if keyword == "format" else ""
            detail = f"expected {wanted}, got {quoted(error.instance)}"
            yield Violation("arg_values", path, detail, keyword)


def _blame_union(error: ValidationError) -> list[Violation]:
    path = tuple(error.absolute_path)
    branches: dict[Any, list[ValidationError]] = {}
    for inner in error.context or ():
        branches.setdefault(next(iter(inner.relative_schema_path), None), []).append(inner)
    blamed = [list(_blame(errors)) for errors in branches.values()]
    best = min(blamed, key=lambda violations: _distance(violations, path))
    if _distance(best, path)[0]:
        return [_wrong_type(path, _types_in(error.context or ()), error.instance)]
    return best


def _distance(violations: list[Violation], at: JsonPath) -> tuple[bool, bool, int]:
    """How far a value is from a union's branch: its type, then its tag, then its violations."""
    wrong_type = any(
        violation.check == "arg_types" and violation.path == at for violation in violations
    )
    wrong_tag = any(
        violation.keyword in ("enum", "const") and len(violation.path) == len(at) + 1
        for violation in violations
    )
    return wrong_type, wrong_tag, len(violations)


def _types_in(errors: Iterable[ValidationError]) -> list[str]:
    types: list[str] = []
    for error in errors:
        if error.validator == "type":
            types += sequence(error.validator_value) or [str(error.validator_value)]
        types += _types_in(inner for inner in error.context or () if not inner.relative_path)
    return list(dict.fromkeys(types))


def _wrong_type(path: JsonPath, wanted: list[str], value: Any) -> Violation:
    came = "null" if value is None else f"{json_type(value)} {quoted(value)}"
    if isinstance(value, str) and isinstance(loads(value), dict | list):
        came += " (JSON inside a string)"
    return Violation("arg_types", path, f"expected {' or '.join(wanted)}, got {came}", "type")


def _drift(path: JsonPath) -> Violation:
    return Violation("no_schema_drift", path, "not declared in the schema", "undeclared")


def _undeclared(schema: Schema, parts: list[Any], value: Any, at: JsonPath) -> Iterator[Violation]:
    """JSON Schema allows undeclared properties by default, so this takes a walk of its own."""
    parts = applying(schema, parts, value)
    closed = isinstance(value, dict) and _is_closed(parts, top=not at)
    for step, item in enumerate(value) if isinstance(value, list) else value.items():
        if closed and not _declares(parts, str(step)):
            yield _drift((*at, step))
        elif isinstance(item, dict | list):
            yield from _undeclared(schema, parts_for(step, parts), item, (*at, step))


def _is_closed(parts: list[dict[str, Any]], top: bool) -> bool:
    """A nested object that lists no properties at all is a free-form map."""
    others = [
        part[keyword]
        for part in parts
        for keyword in ("additionalProperties", "unevaluatedProperties")
        if keyword in part
    ]
    if any(rule is not False for rule in others):
        return False
    if any(keyword in part for part in parts for keyword in DYNAMIC_REFERENCES):
        return False
    return top or bool(others) or any("properties" in p or "patternProperties" in p for p in parts)


def _declares(parts: list[dict[str, Any]], name: str) -> bool:
    return any(is_declared(name, part) or name in part.get("required", ()) for part in parts)


def applying(
    schema: Schema, parts: list[Any], value: Any, any_branch: bool = False
) -> list[dict[str, Any]]:
    """The parts and all that apply to the same value through them, each once."""
    found: dict[int, dict[str, Any]] = {}
    waiting = parts[::-1]
    while waiting:
        if isinstance(part := waiting.pop(), dict) and id(part) not in found:
            spend()
            found[id(part)] = part
            waiting += reversed(_inner_parts(schema, part, value, any_branch))
    return list(found.values())


def _inner_parts(schema: Schema, part: dict[str, Any], value: Any, any_branch: bool) -> list[Any]:
    inner = [schema.target(part)]
    for keyword in SAME_VALUE_LISTS:
        branches = part.get(keyword, [])
        inner += branches if any_branch or keyword == "allOf" else _fitting(schema, branches, value)
    if any_branch:
        inner += [part.get("then"), part.get("else")]
    elif "if" in part:
        inner += [part.get("else")] if schema.errors(value, part["if"]) else [part.get("then")]
    for keyword in ("dependentSchemas", "dependencies"):
        dependents = mapping(part.get(keyword)).items()
        inner += [rule for name, rule in dependents if any_branch or name in mapping(value)]
    return inner


def _fitting(schema: Schema, branches: list[Any], value: Any) -> list[Any]:
    """The branches that the value fits, or else the nearest one."""
    distances = [_distance(list(_blame(schema.errors(value, b))), ()) for b in branches]
    fitting = [branch for branch, far in zip(branches, distances, strict=True) if not far[2]]
    return fitting or ([branches[distances.index(min(distances))]] if branches else [])
