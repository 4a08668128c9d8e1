"""Variables that a suite passes on and this run lacks. What follows from that is no regression."""

import os
import re
from collections.abc import Sequence

from msgspec.structs import replace

from invary_ci.common.errors import Problem
from invary_ci.common.secret_rules import is_secret_name
from invary_ci.project.program import Program
from invary_ci.run.job import Job
from invary_ci.run.same_replies import other_value
from invary_ci.trace import Judgement


class PassedVariables:
    """Many are optional, so one counts only if the recording had it, or if a failure names it."""

    def __init__(self, program: Program, job: Job) -> None:
        """`job` is the one whose cassette has the samples."""
        self._key, self._recorder, needed = program.key, job.recorder, program.needed_variables
        self._given = tuple(name for name in needed if os.environ.get(name))
        self._unset = [name for name in needed if name not in self._given]
        is_fresh_start = job.options.mode == "record" and not job.options.confirm_changes
        recorded = job.earlier.samples.values() if self._unset and not is_fresh_start else ()
        self._lost = sorted({n for each in recorded for n in each.variables} & {*self._unset})
        # A secret is a hole in a request, and so cannot be why that differs.
        self._settings = [name for name in self._lost if not is_secret_name(name)]
        if self._settings and job.recorder.client:
            job.recorder.stop_calling(self._problem(self._settings, "so no call was made"))

    def settle(self, judgement: Judgement) -> Judgement:
        trace, problem = judgement.trace, judgement.problem
        if trace.is_live and self._given:
            self._recorder.note(*trace.slot.sample_key, variables=self._given)
        if not self._unset:
            return judgement
        if problem and problem.kind == "unrecorded" and self._settings:
            aside = f" But first set {', '.join(self._settings)}, which the recording had."
            problem = replace(problem, remedy=problem.remedy + aside, aside=problem.aside + aside)
            return replace(judgement, problem=problem)
        if problem or not (outcome := _unexpected(judgement)):
            return judgement
        words = re.findall(r"\w+", trace.error.said if trace.error else "")
        if names := [name for name in self._unset if name in words] or self._lost:
            return Judgement(trace, problem=self._problem(names, f"and {outcome}"))
        return judgement

    def _problem(self, names: Sequence[str], outcome: str) -> Problem:
        verb = "is" if len(names) == 1 else "are"
        cause = f"{', '.join(names)} of `{self._key}.env` {verb} not set, {outcome}"
        remedy = (
            "Set each, in a workflow under the step's `env:`. If the code can do without, give "
            "it a `default` in the suite."
        )
        return Problem("unjudgeable", cause, remedy)


def _unexpected(judgement: Judgement) -> str:
    """What the code did that it did not do when it was recorded."""
    newly_failed = judgement.newly_failed
    if judgement.findings and (judgement.trace.error if newly_failed is None else newly_failed):
        return f"the sample fails: {judgement.findings[0].evidence}"
    return "the code returns another value" if other_value(judgement, ()) else ""
