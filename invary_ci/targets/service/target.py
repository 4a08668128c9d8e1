"""The target that is a service: `app.serve` starts it, and `app.http` says how to ask it."""

from collections.abc import Callable
from functools import partial

from invary_ci.project.reading import SuiteFile
from invary_ci.proxy.paths import Run
from invary_ci.proxy.recording import Recording
from invary_ci.run.job import Job
from invary_ci.targets.app.runner import Launch, Runner
from invary_ci.targets.app.target import AppTarget
from invary_ci.targets.service.state import ServiceState, independent_sample
from invary_ci.trace import Trace

_SAMPLES_FOR_A_START = 100  # about what one more costs, in requests


class ServiceTarget(AppTarget):
    takes_cases_at_once = True  # so that they share the wait for late calls

    @classmethod
    def is_chosen_by(cls, file: SuiteFile) -> bool:
        app = file.given.get(cls.key)
        return app is not None and app.is_mapping and "serve" in app.entries()

    @property
    def _reads_lines(self) -> bool:
        return False

    async def _sample(self, new: Callable[[], Recording], run: Run, job: Job) -> Trace:
        return await independent_sample(new, run, self.app, job)

    def _new_runner(self, job: Job) -> Callable[[Launch], Runner]:
        from invary_ci.targets.service.runner import ServiceRunner  # it loads httpx

        return partial(ServiceRunner, state=job.of_suite(ServiceState))

    def _runners_worth_starting(self, samples: int) -> int:
        return 1 + samples // _SAMPLES_FOR_A_START
