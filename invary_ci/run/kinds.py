"""For each kind of suite, the module that takes and judges its samples."""

from collections.abc import Callable
from typing import Any

from invary_ci.base.lazy import LazyTable
from invary_ci.run.job import Job
from invary_ci.run.kind import Kind

_KINDS: LazyTable[Callable[[Job], Kind[Any]]] = LazyTable(
    "invary_ci",
    {
        "contract": "run.models.contract",
        "canary": "run.models.canary",
        "faults": "agents.run.faults",
        "attacks": "agents.run.attacks",
        "app-contract": "run.apps.contract",
        "app-canary": "run.apps.canary",
        "tests": "run.apps.tests",
    },
    lambda module: module.kind_of,
)


def kind_of(job: Job) -> Kind[Any]:
    return _KINDS[job.suite.runs_as or job.suite.kind](job)
