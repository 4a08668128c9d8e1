"""The user's own invariants, and their settings for the built-in checks."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.checks.check import check_named
from invary_ci.checks.finding import Finding, Severity
from invary_ci.checks.replies.arguments import violations_in
from invary_ci.checks.schema import Schema
from invary_ci.common.caching import cached_property
from invary_ci.common.paths import JsonPath, same_json, select, show_path
from invary_ci.common.text import quoted

OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": same_json,
    "!=": lambda left, right: not same_json(left, right),
    "<": operator.lt,
    ">": operator.gt,
}


class FieldComparison(Struct, frozen=True):
    left: JsonPath
    operator: str
    right: JsonPath


class Invariant(Struct, frozen=True):
    name: str
    tool: str | None  # None: every tool
    path: JsonPath
    condition: Schema | FieldComparison
    required: bool
    line: int

    def breaches(self, arguments: dict[str, Any]) -> Iterator[tuple[JsonPath, str]]:
        found = list(select(arguments, self.path))
        if self.required and not found:
            yield (), f"{show_path(self.path)}: required, but absent"
        for at, value in found:
            if isinstance(self.condition, FieldComparison):
                yield from self._compare(self.condition, at, value)
            else:
                for violation in violations_in(self.condition, value, drift=False):
                    path = (*at, *violation.path)
                    yield path, str(replace(violation, path=path))

    def _compare(
        self, comparison: FieldComparison, at: JsonPath, value: Any
    ) -> Iterator[tuple[JsonPath, str]]:
        lefts, rights = (
            [found for found in select(value, side, at) if found[1] is not None]
            for side in (comparison.left, comparison.right)
        )
        for side, found in ((comparison.left, lefts), (comparison.right, rights)):
            if self.required and not found:
                yield (), f"{show_path((*at, *side))}: required, but absent"
        for left_at, left in lefts:
            for right_at, right in rights:
                if not _holds(left, comparison.operator, right):
                    wanted = f"{show_path(left_at)} {comparison.operator} {show_path(right_at)}"
                    yield left_at, f"expected {wanted}, got {quoted(left)} and {quoted(right)}"


def _holds(left: Any, sign: str, right: Any) -> bool:
    with suppress(TypeError, ValueError):  # times with different offsets do not sort as text
        left, right = datetime.fromisoformat(left), datetime.fromisoformat(right)
    try:
        return OPERATORS[sign](left, right)
    except TypeError:
        return False


class CheckSettings(Struct, frozen=True, dict=True):
    off: frozenset[str] = frozenset()
    severities: Mapping[str, Severity] = {}
    invariants: tuple[Invariant, ...] = ()
    file: str = ""

    def severity(self, check: str) -> Severity:
        return self.severities.get(check, check_named(check).severity)

    def uses_built_in(self, check: str) -> bool:
        """Whether this built-in check is on, and no invariant has taken its name."""
        return check not in self.off and check not in self.taken

    @cached_property
    def taken(self) -> frozenset[str]:
        """Where an invariant has the name of a newer check, that check is not made."""
        return frozenset(each.name for each in self.invariants)

    def apply_built_in(self, findings: Iterable[Finding]) -> tuple[Finding, ...]:
        return self.apply(each for each in findings if each.check not in self.taken)

    def apply(self, findings: Iterable[Finding]) -> tuple[Finding, ...]:
        """A finding whose cause is switched off stands on its own."""
        return tuple(
            replace(
                finding,
                severity=self.severity(finding.check),
                caused_by=None if finding.caused_by in self.off else finding.caused_by,
            )
            for finding in findings
            if finding.check not in self.off
        )
