"""The kinds of suite: each one's keys, and its reader."""

from collections.abc import Callable

from invary_ci.suite import canary, contract
from invary_ci.suite.agents import attacks, faults
from invary_ci.suite.model import Suite
from invary_ci.suite.reading import SuiteFile
from invary_ci.suite.shapes import Shape

KINDS: dict[str, tuple[Shape, Callable[[SuiteFile], Suite]]] = {
    "contract": (contract.SHAPE, contract.read),
    "canary": (canary.SHAPE, canary.read),
    "faults": (faults.SHAPE, faults.read),
    "attacks": (attacks.SHAPE, attacks.read),
}
