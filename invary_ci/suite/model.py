"""What suites of every kind have in common, once loaded."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from invary_ci.checks.schema import Schema
from invary_ci.suite.providers import Provider


@dataclass(frozen=True, slots=True, kw_only=True)
class Case:
    name: str
    line: int
    file: str | None = None  # where that is not the suite's own
    samples: int = 3
    pass_rate: float = 1.0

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
        """Whether a sample runs a program of the user's, and does not only send a request."""
        return False

    @property
    def tool_schemas(self) -> Mapping[str, Schema]:
        """The tools that the user's invariants can speak of."""
        return {}


@dataclass(frozen=True, slots=True, kw_only=True)
class Suite:
    name: str
    kind: str
    file: str
    providers: tuple[Provider, ...]
    cases: tuple[Case, ...]
    warnings: tuple[str, ...] = ()
    sources: tuple[str, ...] = field(default=(), compare=False)  # the files that it refers to
