"""A JSON Schema and its parts, as far as they are known without the library that applies it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from invary_ci.checks.patterns import matches
from invary_ci.wire.values import sequence

if TYPE_CHECKING:
    from jsonschema import ValidationError

Location = tuple[str | int, ...]
SAME_VALUE_LISTS = ("allOf", "anyOf", "oneOf")
DYNAMIC_REFERENCES = ("$dynamicRef", "$recursiveRef")
REFERENCES = ("$ref", *DYNAMIC_REFERENCES)
UNIONS = ("anyOf", "oneOf")
DEFINITIONS = ("$defs", "definitions")
SAME_VALUE = (*SAME_VALUE_LISTS, "not", "if", "then", "else")
HOLDS_SCHEMAS = (
    *SAME_VALUE,
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
)
MAPS_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "dependencies", *DEFINITIONS)


class BrokenSchema(Exception):
    def __init__(self, at: Sequence[str | int], cause: str, remedy: str) -> None:
        super().__init__(cause)
        self.at, self.cause, self.remedy = tuple(at), cause, remedy


class Schema(ABC):
    root: Any

    @abstractmethod
    def errors(self, value: Any, part: Any = None) -> "list[ValidationError]":
        """Raises TimeoutError where that takes too much work."""

    @abstractmethod
    def target(self, part: dict[str, Any], keyword: str = "$ref") -> Any:
        """What the part's reference points to, or None."""


def is_declared(name: str, part: dict[str, Any]) -> bool:
    return name in part.get("properties", ()) or any(
        matches(pattern, name) for pattern in part.get("patternProperties", ())
    )


def children(part: dict[str, Any]) -> Iterator[tuple[Location, Any]]:
    for keyword, value in part.items():
        if keyword in MAPS_SCHEMAS and isinstance(value, dict):
            yield from (((keyword, name), child) for name, child in value.items())
        elif keyword in HOLDS_SCHEMAS and isinstance(value, list):
            yield from (((keyword, index), child) for index, child in enumerate(value))
        elif keyword in HOLDS_SCHEMAS:
            yield (keyword,), value


def item_parts(part: dict[str, Any]) -> tuple[list[Any], Any]:
    """Those of an array's first items, and that of the rest."""
    if isinstance(items := part.get("items", True), list):  # a tuple, before draft 2020-12
        return items, part.get("additionalItems", True)
    return sequence(part.get("prefixItems")), items


def parts_for(step: str | int, parts: list[dict[str, Any]]) -> list[Any]:
    """What the parts of an object or an array say of one property or item."""
    found = []
    for part in parts:
        if isinstance(step, int):
            leading, rest = item_parts(part)
            own = leading[step : step + 1]
        else:
            patterned, rest = part.get("patternProperties", {}), part.get("additionalProperties")
            own = [part["properties"][step]] if step in part.get("properties", ()) else []
            own += [rule for pattern, rule in patterned.items() if matches(pattern, step)]
        found += own or [rest]
    return found
