"""A user's JSON Schema, checked once and made ready to validate with."""

import copy
import sys
from functools import cache, lru_cache
from itertools import islice
from typing import Any

from jsonschema import (
    Draft4Validator,
    Draft6Validator,
    Draft7Validator,
    Draft201909Validator,
    Draft202012Validator,
    ValidationError,
    validators,
)
from jsonschema.exceptions import best_match
from jsonschema_specifications import REGISTRY as META_SCHEMAS
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from invary_ci.checks.effort import bounded
from invary_ci.checks.keywords import DynamicScope, keywords_for
from invary_ci.checks.patterns import BrokenPattern, schema_pattern
from invary_ci.checks.schema_parts import (
    DYNAMIC_REFERENCES,
    HOLDS_SCHEMAS,
    MAPS_SCHEMAS,
    REFERENCES,
    SAME_VALUE,
    BrokenSchema,
    Location,
    Schema,
    children,
)
from invary_ci.common.errors import nearest
from invary_ci.common.text import clip
from invary_ci.common.walks import values_in

MAX_PARTS = 10_000  # in a schema, and that references make apply to one value
_MAX_VALUES = 200_000
_PATTERN_BYTES = 50_000_000
_ASSERTING = frozenset(Draft202012Validator.VALIDATORS) | {"nullable"}
_OTHER_KEYWORDS = ("minContains", "maxContains", "ref", "title", "description", "default")
_KNOWN = _ASSERTING | {*HOLDS_SCHEMAS, *MAPS_SCHEMAS, *_OTHER_KEYWORDS}

# By a part of the address, which people also write with https, or without its last segment.
_DRAFTS = {
    "draft-04": Draft4Validator,
    "draft-06": Draft6Validator,
    "draft-07": Draft7Validator,
    "2019-09": Draft201909Validator,
}


class Validator(Schema):
    """Raises BrokenSchema. `typos` also refuses keywords that look misspelt and assert nothing."""

    def __init__(self, source: Any, typos: bool = True) -> None:
        _refuse_huge(source)
        self.root = copy.deepcopy(source)
        self._draft = _draft_of(self.root)
        self._typos = typos
        self._patterns: set[str] = set()
        self._pattern_bytes = 0
        self._targets: dict[tuple[int, str], Any] = {}
        self._places: dict[int, tuple[Location, dict[str, Any], Any]] = {}  # and its resolver
        self._specification = specification_with(self._draft.ID_OF(self._draft.META_SCHEMA))
        resource = self._specification.create_resource(self.root)
        # The default registry would fetch any URL.
        registry: Registry[Any] = Registry(retrieve=cache(_meta_schema))  # type: ignore[call-arg]
        self._visit(self.root, (), registry.resolver_with_root(resource))
        self._resolve_references()
        self._scope = self._dynamic_scope()
        for _, part, _ in self._places.values():
            part.pop("$schema", None)  # it would switch jsonschema back to its stock keywords
        self._refuse_runaway_refs()
        keywords = keywords_for(self._draft.VALIDATORS, self, self._scope)
        validator = validators.extend(self._draft, keywords)  # type: ignore[no-untyped-call]
        self._validator = validator(self.root, registry=Registry())
        try:
            self.errors({})
        except TimeoutError:
            raise BrokenSchema((), "it takes too many steps to apply", "Flatten it.") from None

    def errors(self, value: Any, part: Any = None) -> list[ValidationError]:
        validator = self._validator if part is None else self._validator.evolve(schema=part)
        with bounded(value):
            return list(validator.iter_errors(value))

    def target(self, part: dict[str, Any], keyword: str = "$ref") -> Any:
        written = self._targets.get((id(part), keyword))
        if self._scope is None or written is None or keyword == "$ref":
            return written
        return self._scope.target(part[keyword], written)

    def _visit(self, part: Any, at: Location, resolver: Any) -> None:
        """`resolver` is the part's own."""
        if not isinstance(part, dict) or id(part) in self._places:
            return
        self._places[id(part)] = at, part, resolver
        self._check_words(part, at)
        for step, child in children(part):
            if isinstance(child, dict):
                own = resolver.in_subresource(self._specification.create_resource(child))
                self._visit(child, (*at, *step), own)

    def _resolve_references(self) -> None:
        """Once every part has its place, so that none is first met through a reference."""
        keywords = [keyword for keyword in REFERENCES if keyword in self._draft.VALIDATORS]
        done = 0
        while waiting := list(self._places.values())[done:]:
            done += len(waiting)
            for at, part, resolver in waiting:
                for keyword in (keyword for keyword in keywords if keyword in part):
                    found = _resolve(resolver, part[keyword], (*at, keyword))
                    self._visit_target(found, (*at, keyword))
                    self._targets[id(part), keyword] = found.contents

    def _visit_target(self, resolved: Any, at: Location) -> None:
        if id(resolved.contents) not in self._places:
            if error := _first_error(self._draft, resolved.contents):
                cause = f"`{at[-1]}` points to no valid schema: {clip(error.message)}"
                raise BrokenSchema(at, cause, "Point it at a schema.")
            self._visit(resolved.contents, at, resolved.resolver)

    def _dynamic_scope(self) -> DynamicScope | None:
        if not any(keyword in DYNAMIC_REFERENCES for _, keyword in self._targets):
            return None
        places = self._places.values()
        return DynamicScope([(part, _resolve(own, "#", at).contents) for at, part, own in places])

    def _check_words(self, part: dict[str, Any], at: Location) -> None:
        patterns = [("patternProperties", text) for text in part.get("patternProperties", ())]
        patterns += [("pattern", part["pattern"])] if "pattern" in part else []
        for keyword, text in patterns:
            try:
                compiled = schema_pattern(text)
            except BrokenPattern as error:
                cause = f"`{clip(text)}` {error.cause}"
                raise BrokenSchema((*at, keyword), cause, error.remedy) from None
            self._pattern_bytes += 0 if text in self._patterns else sys.getsizeof(compiled)
            self._patterns.add(text)
            if self._pattern_bytes > _PATTERN_BYTES:
                cause = "its patterns are too large together, once their repeats are written out"
                raise BrokenSchema((*at, keyword), cause, "Use smaller counts.")
        for keyword in sorted(part.keys() - _KNOWN) if self._typos else ():
            if (meant := _meant_keyword(keyword)) and meant not in part:
                cause = f"`{keyword}` is no schema keyword, and would check nothing"
                raise BrokenSchema((*at, keyword), cause, f"Did you mean `{meant}`?")

    def _refuse_runaway_refs(self) -> None:
        sizes: dict[int, int] = {}

        def walk(part: Any, trail: frozenset[int]) -> int:
            """How many parts apply to a value through this one, counting each way to them."""
            if not isinstance(part, dict) or id(part) in sizes:
                return sizes.get(id(part), 0)
            at = self._places[id(part)][0]
            if id(part) in trail:
                remedy = "Recur only through a property or an item."
                raise BrokenSchema(at, "`$ref` refers to itself", remedy)
            same_value = [child for step, child in children(part) if step[0] in SAME_VALUE]
            trail |= {id(part)}
            size = 1
            for child in (self.target(part), *same_value):
                size += walk(child, trail)
            if size > MAX_PARTS:
                cause = f"through `$ref`, over {MAX_PARTS:,} parts apply to one value"
                raise BrokenSchema(at, cause, "Refer to each part once, or flatten the schema.")
            sizes[id(part)] = size
            return size

        for _, part, _ in self._places.values():
            walk(part, frozenset())


@lru_cache(maxsize=1024)
def _meant_keyword(keyword: str) -> str | None:
    return nearest(keyword, sorted(_ASSERTING), cutoff=0.85)


def _refuse_huge(schema: Any) -> None:
    values = list(islice(values_in(schema), _MAX_VALUES + 1))
    if len(values) > _MAX_VALUES or sum(isinstance(each, dict) for each in values) > MAX_PARTS:
        cause = f"it is past the limit of {MAX_PARTS:,} parts or {_MAX_VALUES:,} values"
        raise BrokenSchema((), cause, "Keep only what the tool needs.")


def _draft_of(schema: Any) -> Any:
    """The declared draft, or else the newest under which the schema is valid."""
    drafts: list[Any] = [Draft202012Validator, Draft7Validator, Draft4Validator]
    if isinstance(schema, dict) and isinstance(schema.get("$schema"), str):
        drafts[:0] = (draft for name, draft in _DRAFTS.items() if name in schema["$schema"])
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
    errors = draft(draft.META_SCHEMA).iter_errors(_with_short_enums(schema))
    error: ValidationError | None = best_match(errors)
    while error and error.context:
        error = error.context[0]
    return error


def _with_short_enums(value: Any, key: str = "") -> Any:
    """Older drafts compare each member of an enum with every other."""
    if isinstance(value, dict):
        return {name: _with_short_enums(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return value[:100] if key == "enum" else [_with_short_enums(item) for item in value]
    return value


def _meta_schema(address: str) -> Resource[Any]:
    """The drafts' own schemas come with jsonschema. A copy, since a `Validator` edits its parts."""
    return Resource.from_contents(copy.deepcopy(META_SCHEMAS.contents(address)))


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
