"""The JSON Schema keywords that Invary applies in its own way."""

from collections.abc import Callable, Hashable, Iterator
from fractions import Fraction
from typing import Any

from jsonschema import ValidationError

from invary_ci.checks.effort import spend
from invary_ci.checks.patterns import matches

Keyword = Callable[[Any, Any, Any, Any], Iterator[ValidationError]]
Targets = Callable[[dict[str, Any]], list[Any]]

SAME_VALUE_LISTS = ("allOf", "anyOf", "oneOf")
_ERROR_STEPS = 3  # an error is kept, and takes more memory than a step takes time


def keywords_for(
    stock: dict[str, Keyword], follow: Keyword, targets: Targets
) -> dict[str, Keyword]:
    """`follow` applies a `$ref`, and `targets` gives all that a part refers to."""
    keywords = {**stock, "$ref": follow, "uniqueItems": _unique_items}
    keywords |= {"multipleOf": _multiple_of, "pattern": _pattern, "required": _required}
    keywords |= {"patternProperties": _pattern_properties, "additionalProperties": _additional}
    if "unevaluatedProperties" in stock:
        keywords["unevaluatedProperties"] = _unevaluated(targets)
    for name in ("type", "enum", "const", "$ref", *SAME_VALUE_LISTS):
        if name in keywords:
            keywords[name] = _unless_nullable(keywords[name])
    return {name: _counted(keyword, name in SAME_VALUE_LISTS) for name, keyword in keywords.items()}


def _counted(keyword: Keyword, has_branches: bool) -> Keyword:
    def check(validator: Any, rule: Any, value: Any, part: Any) -> Iterator[ValidationError]:
        spend(1 + len(rule) if has_branches else 1)
        return map(_counted_error, keyword(validator, rule, value, part) or ())

    return check


def _counted_error(error: ValidationError) -> ValidationError:
    spend(_ERROR_STEPS)
    return error


def is_declared(name: str, part: dict[str, Any]) -> bool:
    return name in part.get("properties", ()) or any(
        matches(pattern, name) for pattern in part.get("patternProperties", ())
    )


def _unless_nullable(keyword: Keyword) -> Keyword:
    def check(validator: Any, rule: Any, value: Any, part: Any) -> Iterator[ValidationError]:
        if value is None and part.get("nullable") is True:
            return iter(())
        return keyword(validator, rule, value, part)

    return check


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
    for name in value if isinstance(value, dict) else ():
        if is_declared(name, part):
            continue
        if rule is False:
            yield ValidationError("not declared", path=[name])
        else:
            yield from validator.descend(value[name], rule, path=name)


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


def _unevaluated(targets: Targets) -> Keyword:
    """jsonschema's own searches `patternProperties` with no time limit."""

    def evaluated(validator: Any, value: dict[str, Any], part: Any) -> set[str]:
        if not isinstance(part, dict):
            return set()
        spend(1 + len(value))
        names = {name for name in value if is_declared(name, part)}
        for keyword in part.keys() & {"additionalProperties", "unevaluatedProperties"}:
            names |= {name for name in value if _fits(validator, value[name], part[keyword])}
        branches = (branch for keyword in SAME_VALUE_LISTS for branch in part.get(keyword, ()))
        inner = [*targets(part), *(b for b in branches if _fits(validator, value, b))]
        inner += [rule for name, rule in part.get("dependentSchemas", {}).items() if name in value]
        if "if" in part:
            holds = _fits(validator, value, part["if"])
            inner += [part["if"], part.get("then")] if holds else [part.get("else")]
        return names.union(*(evaluated(validator, value, each) for each in inner))

    def check(validator: Any, _: Any, value: Any, part: Any) -> Iterator[ValidationError]:
        if isinstance(value, dict) and value.keys() - evaluated(validator, value, part):
            yield ValidationError("not evaluated")

    return check


def _fits(validator: Any, value: Any, part: Any) -> bool:
    return next(validator.descend(value, part), None) is None
