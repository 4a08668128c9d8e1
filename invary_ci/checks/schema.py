"""A user's JSON Schema, checked once and made ready to validate with."""

import copy
import json
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Any

import regex
from jsonschema import (
    Draft4Validator,
    Draft7Validator,
    Draft202012Validator,
    FormatChecker,
    ValidationError,
    validators,
)
from jsonschema.exceptions import best_match
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from invary_ci.base.errors import nearest
from invary_ci.base.text import clip
from invary_ci.checks.patterns import matches, schema_pattern

Location = tuple[str | int, ...]
Keyword = Callable[[Any, Any, Any, Any], Iterator[ValidationError]]

SAME_VALUE_LISTS = ("allOf", "anyOf", "oneOf")
_SAME_VALUE = (*SAME_VALUE_LISTS, "not", "if", "then", "else")
_HOLDS_SCHEMAS = (
    *_SAME_VALUE,
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
)
_MAPS_SCHEMAS = (
    *("properties", "patternProperties", "dependentSchemas", "dependencies"),
    *("$defs", "definitions"),
)
_ASSERTING = frozenset(Draft202012Validator.VALIDATORS) | {"nullable"}
_KNOWN = _ASSERTING | {*_HOLDS_SCHEMAS, *_MAPS_SCHEMAS, "minContains", "maxContains", "ref"}

# Named one by one, so that a verdict does not depend on which packages happen to be installed.
_FORMATS = FormatChecker(
    ["date", "date-time", "time", "email", "ipv4", "ipv6", "uuid", "uri", "uri-reference"]
)
_LABEL = r"[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
_HOSTNAME = rf"^(?=.{{1,253}}$){_LABEL}(?:\.{_LABEL})*\.?$"
_DURATION = r"^P(?!$)(\d+Y)?(\d+M)?(\d+W)?(\d+D)?(T(?=\d)(\d+H)?(\d+M)?(\d+(\.\d+)?S)?)?$"
_FORMATS.checks("hostname")(lambda value: not isinstance(value, str) or matches(_HOSTNAME, value))
_FORMATS.checks("duration")(lambda value: not isinstance(value, str) or matches(_DURATION, value))


class BrokenSchema(Exception):
    def __init__(self, at: Sequence[str | int], cause: str, remedy: str) -> None:
        super().__init__(cause)
        self.at, self.cause, self.remedy = tuple(at), cause, remedy


class Schema:
    """Raises BrokenSchema. `typos` also refuses keywords that look misspelt and assert nothing."""

    def __init__(self, source: Any, typos: bool = True) -> None:
        self.root = copy.deepcopy(source)
        self._draft = _draft_of(self.root)
        self._typos = typos
        self._targets: dict[int, Any] = {}
        self._places: dict[int, tuple[Location, dict[str, Any]]] = {}
        self._specification = specification_with(self._draft.ID_OF(self._draft.META_SCHEMA))
        resource = self._specification.create_resource(self.root)
        # An empty registry retrieves nothing; the default one would fetch any URL.
        self._visit(self.root, (), Registry().resolver_with_root(resource))
        for _, part in self._places.values():
            part.pop("$schema", None)  # it would switch jsonschema back to its stock keywords
        self._refuse_endless_refs()
        validator = validators.extend(self._draft, self._keywords())  # type: ignore[no-untyped-call]
        self._validator = validator(self.root, format_checker=_FORMATS, registry=Registry())

    def errors(self, value: Any, part: Any = None) -> list[ValidationError]:
        validator = self._validator if part is None else self._validator.evolve(schema=part)
        return list(validator.iter_errors(value))

    def target(self, part: dict[str, Any]) -> Any:
        """What the part's `$ref` points to, or None."""
        return self._targets.get(id(part))

    def _keywords(self) -> dict[str, Keyword]:
        def follow(validator: Any, _: str, value: Any, part: Any) -> Iterator[ValidationError]:
            yield from validator.descend(value, self.target(part))

        keywords: dict[str, Keyword] = {**self._draft.VALIDATORS, "$ref": follow}
        keywords |= {"multipleOf": _multiple_of, "pattern": _pattern, "required": _required}
        keywords |= {"patternProperties": _pattern_properties, "additionalProperties": _additional}
        for name in ("type", "enum", "const", "$ref", *SAME_VALUE_LISTS):
            if name in keywords:
                keywords[name] = _unless_nullable(keywords[name])
        return keywords

    def _visit(self, part: Any, at: Location, resolver: Any) -> None:
        if not isinstance(part, dict) or id(part) in self._places:
            return
        self._places[id(part)] = at, part
        resolver = resolver.in_subresource(self._specification.create_resource(part))
        self._check_words(part, at)
        for step, child in _children(part):
            self._visit(child, (*at, *step), resolver)
        for keyword in ("$ref", "$dynamicRef"):
            if keyword in part:
                resolved = _resolve(resolver, part[keyword], (*at, keyword))
                if id(resolved.contents) not in self._places:
                    if error := _first_error(self._draft, resolved.contents):
                        cause = f"`{keyword}` points to no valid schema: {clip(error.message)}"
                        raise BrokenSchema((*at, keyword), cause, "Point it at a schema.")
                    self._visit(resolved.contents, (*at, keyword), resolved.resolver)
                if keyword == "$ref":
                    self._targets[id(part)] = resolved.contents

    def _check_words(self, part: dict[str, Any], at: Location) -> None:
        patterns = [("patternProperties", text) for text in part.get("patternProperties", ())]
        patterns += [("pattern", part["pattern"])] if "pattern" in part else []
        for keyword, text in patterns:
            try:
                schema_pattern(text)
            except regex.error as error:
                cause = f"`{clip(text)}` is no regular expression: {error}"
                raise BrokenSchema((*at, keyword), cause, "Mend the pattern.") from None
        for keyword in sorted(part.keys() - _KNOWN) if self._typos else ():
            if (meant := _meant_keyword(keyword)) and meant not in part:
                cause = f"`{keyword}` is no schema keyword, and would check nothing"
                raise BrokenSchema((*at, keyword), cause, f"Did you mean `{meant}`?")

    def _refuse_endless_refs(self) -> None:
        cleared: set[int] = set()

        def walk(part: Any, trail: frozenset[int]) -> None:
            if not isinstance(part, dict) or id(part) in cleared:
                return
            if id(part) in trail:
                remedy = "Recur only through a property or an item."
                raise BrokenSchema(self._places[id(part)][0], "`$ref` refers to itself", remedy)
            same_value = [child for step, child in _children(part) if step[0] in _SAME_VALUE]
            for child in (self.target(part), *same_value):
                walk(child, trail | {id(part)})
            cleared.add(id(part))

        for _, part in self._places.values():
            walk(part, frozenset())


def compile_schema(source: Any, typos: bool = True) -> Schema:
    """Checking a schema takes milliseconds, and suites and traces repeat theirs."""
    try:
        return _compile(json.dumps(source), typos)
    except RecursionError:
        raise BrokenSchema((), "the schema is nested too deeply", "Flatten it.") from None


@lru_cache(maxsize=1024)
def _compile(text: str, typos: bool) -> Schema:
    return Schema(json.loads(text), typos)


@lru_cache(maxsize=1024)
def _meant_keyword(keyword: str) -> str | None:
    return nearest(keyword, sorted(_ASSERTING), cutoff=0.85)


def _draft_of(schema: Any) -> Any:
    """The declared draft, or else the newest under which the schema is valid."""
    drafts: list[Any] = [Draft202012Validator, Draft7Validator, Draft4Validator]
    if isinstance(schema, dict) and isinstance(schema.get("$schema"), str):
        declared = validators.validator_for(schema, default=Draft202012Validator)
        if declared is not validators.Draft3Validator:
            drafts.insert(0, declared)
    first = None
    for draft in drafts:
        error = _first_error(draft, schema)
        if error is None:
            return draft
        first = first or error
    assert first is not None
    remedy = "Mend the schema: it is not valid JSON Schema."
    allowed = first.validator_value if first.validator == "enum" else ()
    if isinstance(allowed, list) and (meant := nearest(str(first.instance), allowed)):
        remedy = f"Did you mean `{meant}`?"
    raise BrokenSchema(first.absolute_path, clip(first.message, 200), remedy)


def _first_error(draft: Any, schema: Any) -> ValidationError | None:
    error: ValidationError | None = best_match(draft(draft.META_SCHEMA).iter_errors(schema))
    while error and error.context:
        error = error.context[0]
    return error


def _children(part: dict[str, Any]) -> Iterator[tuple[Location, Any]]:
    for keyword, value in part.items():
        if keyword in _MAPS_SCHEMAS and isinstance(value, dict):
            yield from (((keyword, name), child) for name, child in value.items())
        elif keyword in _HOLDS_SCHEMAS and isinstance(value, list):
            yield from (((keyword, index), child) for index, child in enumerate(value))
        elif keyword in _HOLDS_SCHEMAS:
            yield (keyword,), value


def _resolve(resolver: Any, ref: Any, at: Location) -> Any:
    try:
        return resolver.lookup(ref)
    except (Unresolvable, ValueError, TypeError, AttributeError):
        if not isinstance(ref, str) or ref.startswith("#"):
            cause, remedy = f"`$ref: {ref}` points to nothing", "Check the name under `$defs`."
        else:
            cause = f"`$ref: {clip(ref)}` is remote, and Invary never fetches a schema"
            remedy = "Copy it under `$defs`, and refer to it as #/$defs/NAME."
        raise BrokenSchema(at, cause, remedy) from None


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
