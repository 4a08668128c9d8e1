"""What suites of every kind have in common, once loaded."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from msgspec import Struct

from invary_ci.checks.schema import Schema
from invary_ci.suite.providers import Provider

if TYPE_CHECKING:
    from invary_ci.checks.assertions.assertion import Assertion


class Case(Struct, frozen=True, kw_only=True):
    name: str
    line: int
    file: str | None = None  # where that is not the suite's own
    samples: int = 3
    pass_rate: float = 1.0
    assertions: tuple[Assertion, ...] = ()  # the suite's, and then its own

    @property
    def variant_names(self) -> tuple[str, ...]:
        raise NotImplementedError

    @property
    def most_turns(self) -> int:
        """The calls that one sample can take."""
        return 1

    def episodes_in(self, variant: str) -> int:
        """The episodes that one sample of the variant takes."""
        return 1

    @property
    def runs_code(self) -> bool:
        """Whether a sample runs code of the user's, and does not only send a request."""
        return any(assertion.key == "python" for assertion in self.assertions)

    @property
    def tool_schemas(self) -> Mapping[str, Schema]:
        """The tools that the user's invariants can speak of."""
        return {}


class Suite(Struct, frozen=True, kw_only=True):
    name: str
    kind: str
    file: str
    providers: tuple[Provider, ...]
    cases: tuple[Case, ...]
    warnings: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()  # the files that it refers to
    runs_as: str | None = None  # its entry in run/kinds.py, where it has an application
    # What its cases share, while only running the user's code can tell which there are.
    uncollected: Case | None = None

    @property
    def runs_code(self) -> bool:
        return self.uncollected is not None or any(case.runs_code for case in self.cases)
