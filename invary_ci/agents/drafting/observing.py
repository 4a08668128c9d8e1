"""Running an agent with no fault, to draft a suite from what it really does."""

from pathlib import Path
from typing import Any

from invary_ci.agents.checks.episode import Effect, Episode
from invary_ci.agents.checks.transcript import Transcript
from invary_ci.agents.faults import FAULTS
from invary_ci.agents.target import AgentTrace
from invary_ci.common.errors import InvaryError
from invary_ci.common.node import node_of
from invary_ci.project.config import Project
from invary_ci.results.report import Report
from invary_ci.run.finish import Finished
from invary_ci.run.job import Options
from invary_ci.run.loop import Observer, run_plan
from invary_ci.run.plan import make_plan
from invary_ci.run.samples import Samples

_RUNS = 2  # a value that differs between them is none to expect
_STOPPED = ("cancelled", "compensated", "irreversible")


class Trial:
    """`suite` has the agent, the world and the task. Nothing is recorded."""

    def __init__(self, project: Project, path: Path, suite: dict[str, Any]) -> None:
        self._project, self._path, self._suite = project, path, suite

    def controls(self) -> list[Episode]:
        task = self._suite["task"]
        runs, report = self._play({"task": task}, _RUNS)
        for problem in filter(None, (result.problem for result in report.results)):
            raise InvaryError(f"the agent cannot be observed: {problem.cause}", problem.remedy)
        for run in runs:
            _require_the_task_done(run, task)
        return runs

    def writes_for(self, task: str) -> list[Effect]:
        runs, _ = self._play({"task": task})
        return [effect for run in runs for effect in run.standing if not effect.initial]

    def ignores_cancellation(self, tool: str) -> bool:
        """Before its first write, an agent that listens at all has every chance to say so."""
        runs, _ = self._play({"inject": {"tool": tool, "at": "before_accept", "do": "cancel"}})
        told = [run for run in runs if run.after("cancel") and not run.problem]
        return bool(told) and all(run.runs[-1].outcome not in _STOPPED for run in told)

    def _play(self, case: dict[str, Any], samples: int = 1) -> tuple[list[Episode], Report]:
        suite = self._suite | {"samples": samples, "cases": {"observed": case}}
        first, witness = tuple(self._suite.get("providers", ())[:1]), _Witness()
        read = FAULTS.suite(self._project, self._path, node_of(suite, "the drafted suite", 1))
        options = Options(mode="live", providers=first, saves_failures=False)
        report = run_plan(make_plan(self._project, [read], options), observer=witness)
        return witness.episodes, report


class _Witness(Observer):
    def __init__(self) -> None:
        self.episodes: list[Episode] = []

    def finished(self, samples: Samples, finished: Finished) -> Finished:
        traces = (each.trace for each in samples.judgements)
        self.episodes += (each.episode for each in traces if isinstance(each, AgentTrace))
        return finished


def _require_the_task_done(episode: Episode, task: str) -> None:
    last, transcript = episode.runs[-1], Transcript(episode, task)
    if episode.standing and last.ending == "exit" and last.outcome in ("completed", None):
        return
    kinds = {event.kind for event in episode.events}
    remedy = "Mend the agent or the task, so that it writes."
    if "ask" in kinds and "reply" not in kinds:
        remedy = "It asked the user, so add --asks-first."
    cause = f"with no fault, the agent did not do the task: it {transcript.ending(last)}"
    raise InvaryError(cause, remedy)
