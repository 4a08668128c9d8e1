"""The JSON Schema keywords that Invary applies in its own way.

jsonschema's own `unevaluatedProperties` has no time limit, and does not name the property.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from fractions import Fraction
from functools import partial
from typing import Any

from jsonschema import ValidationError

from invary_ci.checks.effort import spend
from invary_ci.checks.formats import FORMATS
from invary_ci.checks.patterns import matches
from invary_ci.checks.schema_parts import REFERENCES, SAME_VALUE_LISTS, Schema, is_declared

# For each anchor, the part that has it in the outermost resource that was entered.
_outermost: ContextVar[Mapping[str, Any]] = ContextVar("in_scope")
_RECURSIVE = ""  # draft 2019-09 has one anchor, with no name


class DynamicScope:
    def __init__(self, parts: list[tuple[dict[str, Any], Any]]) -> None:
        """Each part of a schema comes with the root of its resource."""
        by_resource: dict[int, dict[str, Any]] = {}
        self._anchors = {id(part): by_resource.setdefault(id(root), {}) for part, root in parts}
        for part, root in parts:
            if isinstance(name := part.get("$dynamicAnchor"), str):
                self._anchors[id(part)][name] = part
            if part is root and part.get("$recursiveAnchor") is True:
                self._anchors[id(part)][_RECURSIVE] = part

    @contextmanager
    def entering(self, part: Any) -> Iterator[None]:
        token = _outermost.set({**self._anchors.get(id(part), {}), **_outermost.get({})})
        try:
            yield
        finally:
            _outermost.reset(token)

    def target(self, reference: str, written_target: Any) -> Any:
        """A reference is dynamic only if the part that it names has the anchor itself."""
        name = reference.partition("#")[2]
        if self._anchors.get(id(written_target), {}).get(name) is not written_target:
            return written_target
        return _outermost.get({}).get(name, written_target)


Key = str | int
Keyword = Callable[[Any, Any, Any, Any], Iterator[ValidationError]]

_ERROR_STEPS = 3  # an error is kept, and takes more memory than a step takes time
_NULLABLE = ("type", "enum", "const", "$ref", *SAME_VALUE_LISTS)


def keywords_for(
    stock: dict[str, Keyword], schema: Schema, scope: DynamicScope | None
) -> dict[str, Keyword]:
    keywords = {**stock, "uniqueItems": _unique_items, "format": _format}
    keywords |= {"multipleOf": _multiple_of, "pattern": _pattern, "required": _required}
    keywords |= {"patternProperties": _pattern_properties, "additionalProperties": _additional}
    for name in stock.keys() & REFERENCES:
        keywords[name] = partial(_follow, schema, name)
    for name in stock.keys() & {"unevaluatedProperties", "unevaluatedItems"}:
        keywords[name] = partial(_unevaluated, schema, scope, name)
    return {name: _wrapped(name, keyword, scope) for name, keyword in keywords.items()}


def _wrapped(name: str, keyword: Keyword, scope: DynamicScope | None) -> Keyword:
    """It counts its steps, gives way to `nullable`, and runs in its part's dynamic scope."""
    has_branches, may_be_null = name in SAME_VALUE_LISTS, name in _NULLABLE

    def check(validator: Any, rule: Any, value: Any, part: Any) -> Iterator[ValidationError]:
        spend(1 + len(rule) if has_branches else 1)
        if value is None and may_be_null and part.get("nullable") is True:
            return iter(())
        if scope is None:
            return map(_counted_error, keyword(validator, rule, value, part) or ())
        with scope.entering(part):  # a list, since a generator would run on outside the scope
            return map(_counted_error, list(keyword(validator, rule, value, part) or ()))

    return check


def _counted_error(error: ValidationError) -> ValidationError:
    spend(_ERROR_STEPS)
    return error


def _multiple_of(validator: Any, step: Any, value: Any, _: Any) -> Iterator[ValidationError]:
    # In decimal, as written: in binary floats 19.99 is no multiple of 0.01.
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError("not a multiple")


def _pattern(_: Any, pattern: str, value: Any, __: Any) -> Iterator[ValidationError]:
    if isinstance(value, str) and not matches(pattern, value):
        yield ValidationError("no match")


def _required(_: Any, names: list[str], value: Any, __: Any) -> Iterator[ValidationError]:
    if isinstance(value, dict):
        yield from (ValidationError("absent", path=[name]) for name in names if name not in value)


def _pattern_properties(
    validator: Any, patterns: dict[str, Any], value: Any, _: Any
) -> Iterator[ValidationError]:
    for name in value if isinstance(value, dict) else ():
        for pattern, rule in patterns.items():
            if matches(pattern, name):
                yield from validator.descend(value[name], rule, path=name)


def _additional(validator: Any, rule: Any, value: Any, part: Any) -> Iterator[ValidationError]:
    if isinstance(value, dict):
        yield from _others(validator, rule, value, (n for n in value if not is_declared(n, part)))


def _others(
    validator: Any, rule: Any, value: Any, keys: Iterable[Key]
) -> Iterator[ValidationError]:
    """Those that no other keyword took. Each that is forbidden gets an error with its own path."""
    for key in keys:
        if rule is False:
            yield ValidationError("not declared", path=[key], instance=value[key])
        else:
            yield from validator.descend(value[key], rule, path=key)


def _unique_items(_: Any, wanted: bool, value: Any, __: Any) -> Iterator[ValidationError]:
    """By hashing: jsonschema compares every object with every other."""
    if wanted and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
        yield ValidationError("repeated")


def _hashable(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((name, _hashable(item)) for name, item in value.items())
    if isinstance(value, list):
        return "list", tuple(map(_hashable, value))
    return isinstance(value, bool), value


def _format(_: Any, name: Any, value: Any, __: Any) -> Iterator[ValidationError]:
    if isinstance(value, str) and name in FORMATS and not FORMATS[name](value):
        yield ValidationError("not of the format")


def _follow(
    schema: Schema, keyword: str, validator: Any, _: Any, value: Any, part: Any
) -> Iterator[ValidationError]:
    yield from validator.descend(value, schema.target(part, keyword))


def _unevaluated(
    schema: Schema,
    scope: DynamicScope | None,
    keyword: str,
    validator: Any,
    rule: Any,
    value: Any,
    part: Any,
) -> Iterator[ValidationError]:
    if not isinstance(value, dict if keyword == "unevaluatedProperties" else list):
        return
    keys: list[Any] = list(value if isinstance(value, dict) else range(len(value)))

    def evaluated(each: Any) -> set[Key]:
        if not isinstance(each, dict):
            return set()
        spend(1 + len(keys))
        if keyword in each and each is not part:
            return set(keys)
        with scope.entering(each) if scope else nullcontext():
            inner = [schema.target(each, reference) for reference in REFERENCES]
            inner += _applied(validator, value, each)
            return set(_own_keys(validator, value, each)).union(*map(evaluated, inner))

    done = evaluated(part)
    yield from _others(validator, rule, value, (key for key in keys if key not in done))


def _own_keys(validator: Any, value: Any, part: dict[str, Any]) -> Iterator[Key]:
    if isinstance(value, dict):
        yield from (n for n in value if "additionalProperties" in part or is_declared(n, part))
        return
    is_2020 = "prefixItems" in validator.VALIDATORS
    leading, has_rest = part.get("prefixItems", ()) if is_2020 else (), "items" in part
    if isinstance(part.get("items"), list):
        leading, has_rest = part["items"], "additionalItems" in part
    yield from range(len(value) if has_rest else len(leading))
    if is_2020 and "contains" in part:
        yield from (n for n, item in enumerate(value) if _fits(validator, item, part["contains"]))


def _applied(validator: Any, value: Any, part: dict[str, Any]) -> Iterator[Any]:
    """A branch that makes the whole fail counts too, or its keys would be blamed a second time."""
    yield from part.get("allOf", ())
    for branches in (part.get("anyOf", ()), part.get("oneOf", ())):
        yield from [each for each in branches if _fits(validator, value, each)] or branches
    if isinstance(value, dict):
        yield from (
            rule for name, rule in part.get("dependentSchemas", {}).items() if name in value
        )
    if "if" in part:
        holds = _fits(validator, value, part["if"])
        yield from [part["if"], part.get("then")] if holds else [part.get("else")]


def _fits(validator: Any, value: Any, part: Any) -> bool:
    return next(validator.descend(value, part), None) is None
