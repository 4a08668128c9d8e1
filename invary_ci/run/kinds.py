"""For each kind of suite, the module that takes and judges its samples."""

from importlib import import_module
from typing import Any

from invary_ci.run.job import Job
from invary_ci.run.kind import Kind

# By name, so that a run imports only the kinds that it has.
_MODULES = {
    "contract": "invary_ci.run.models.contract",
    "canary": "invary_ci.run.models.canary",
    "faults": "invary_ci.run.agents.faults",
    "attacks": "invary_ci.run.agents.attacks",
}


def kind_of(job: Job) -> Kind[Any]:
    kind: Kind[Any] = import_module(_MODULES[job.suite.kind]).kind_of(job)
    return kind
