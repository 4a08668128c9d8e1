"""The project as the base branch has it, whoever read it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from invary_ci.gate.baseline import Baseline

CONFIG_FILES = ("invary.yaml", "invary.yml")
INVARIANTS_FILES = ("invariants.yaml", "invariants.yml")


@dataclass(frozen=True, slots=True)
class Base:
    baselines: Mapping[str, Baseline]  # by suite
    texts: Mapping[str, str]  # of the settings and the suites, by path from the project's root
    fetch: Callable[[str], bytes]  # any other file
