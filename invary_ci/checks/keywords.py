"""The JSON Schema keywords that Invary applies in its own way."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager
from fractions import Fraction
from functools import partial
from typing import Any, Protocol

from jsonschema import ValidationError

from invary_ci.checks.effort import spend
from invary_ci.checks.patterns import matches

Keyword = Callable[[Any, Any, Any, Any], Iterator[ValidationError]]

SAME_VALUE_LISTS = ("allOf", "anyOf", "oneOf")
DYNAMIC_REFERENCES = ("$dynamicRef", "$recursiveRef")
REFERENCES = ("$ref", *DYNAMIC_REFERENCES)
_ERROR_STEPS = 3  # an error is kept, and takes more memory than a step takes time


class References(Protocol):
    """What a schema knows of its own references."""

    @property
    def is_dynamic(self) -> bool: ...

    def target(self, part: dict[str, Any], keyword: str) -> Any: ...

    def referred_to(self, part: dict[str, Any]) -> list[Any]: ...

    def entering(self, part: Any) -> AbstractContextManager[None]: ...


def keywords_for(stock: dict[str, Keyword], references: References) -> dict[str, Keyword]:
    keywords = {**stock, "uniqueItems": _unique_items, "format": _format}
    keywords |= {"multipleOf": _multiple_of, "pattern": _pattern, "required": _required}
    keywords |= {"patternProperties": _pattern_properties, "additionalProperties": _additional}
    for name in stock.keys() & REFERENCES:
        keywords[name] = partial(_follow, references, name)
    for name in stock.keys() & {"unevaluatedProperties", "unevaluatedItems"}:
        keywords[name] = partial(_unevaluated, references, name)
    if references.is_dynamic:
        keywords = {name: _in_scope(references, keyword) for name, keyword in keywords.items()}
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


def _format(_: Any, name: Any, value: Any, __: Any) -> Iterator[ValidationError]:
    from invary_ci.checks.formats import FORMATS

    if isinstance(value, str) and name in FORMATS and not FORMATS[name](value):
        yield ValidationError("not of the format")


def _unevaluated(references: References, keyword: str, *given: Any) -> Iterator[ValidationError]:
    from invary_ci.checks.unevaluated import unevaluated

    return unevaluated(references, keyword, *given)


def _follow(
    references: References, keyword: str, validator: Any, _: Any, value: Any, part: Any
) -> Iterator[ValidationError]:
    yield from validator.descend(value, references.target(part, keyword))


def _in_scope(references: References, keyword: Keyword) -> Keyword:
    """The errors are gathered at once, since a generator would run on outside the scope."""

    def check(validator: Any, rule: Any, value: Any, part: Any) -> Iterator[ValidationError]:
        with references.entering(part):
            return iter(list(keyword(validator, rule, value, part) or ()))

    return check
