"""What is known of a JSON Schema without loading the library that applies it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from invary_ci.checks.patterns import matches

if TYPE_CHECKING:
    from jsonschema import ValidationError

Location = tuple[str | int, ...]
SAME_VALUE_LISTS = ("allOf", "anyOf", "oneOf")
DYNAMIC_REFERENCES = ("$dynamicRef", "$recursiveRef")
REFERENCES = ("$ref", *DYNAMIC_REFERENCES)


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
