"""The kinds of suite: each one's keys, and its reader."""

from collections.abc import Callable, Mapping

from invary_ci.base.lazy import LazyTable
from invary_ci.base.node import Node
from invary_ci.suite.model import Suite
from invary_ci.suite.reading import SuiteFile
from invary_ci.suite.shapes import Shape

Reader = tuple[Shape, Callable[[SuiteFile], Suite]]

KINDS: Mapping[str, Reader] = LazyTable(
    "invary_ci",
    {
        "contract": "suite.contract",
        "canary": "suite.canary",
        "faults": "agents.suite.faults",
        "attacks": "agents.suite.attacks",
        "tests": "suite.apps.tests",
    },
    lambda module: (module.SHAPE, module.read),
)
# Under `app`, the user's code writes the requests, and so these kinds have other keys.
WITH_APP: Mapping[str, Reader] = LazyTable(
    "invary_ci.suite.apps",
    {"contract": "contract", "canary": "canary"},
    lambda module: (module.SHAPE, module.read),
)


def reader_of(document: Node) -> Reader:
    kind = document.at(["kind"]).choice(list(KINDS))
    return (WITH_APP if "app" in document.entries() and kind in list(WITH_APP) else KINDS)[kind]
