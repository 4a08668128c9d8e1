"""For each kind of suite, the module that runs its cases."""

from typing import Protocol

from invary_ci.results.result import Result
from invary_ci.run.agents import attacks, faults
from invary_ci.run.job import Job
from invary_ci.run.models import canary, contract


class Runner(Protocol):
    def first_requests(self, job: Job, /) -> dict[str, bytes | None]:
        """For each variant, the request that a sample begins with; None if an agent decides."""

    async def run_case(self, job: Job, /) -> list[Result]: ...


RUNNERS: dict[str, Runner] = {
    "contract": contract,
    "canary": canary,
    "faults": faults,
    "attacks": attacks,
}
