"""The kinds of suite: each one's keys, and its reader."""

from collections.abc import Callable, Mapping

from invary_ci.base.lazy import LazyTable
from invary_ci.suite.model import Suite
from invary_ci.suite.reading import SuiteFile
from invary_ci.suite.shapes import Shape

KINDS: Mapping[str, tuple[Shape, Callable[[SuiteFile], Suite]]] = LazyTable(
    "invary_ci.suite",
    {
        "contract": "contract",
        "canary": "canary",
        "faults": "agents.faults",
        "attacks": "agents.attacks",
    },
    lambda module: (module.SHAPE, module.read),
)
