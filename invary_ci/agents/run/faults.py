"""Taking and judging the episodes of a fault case."""

from collections.abc import Mapping, Sequence

from invary_ci.agents.run.episodes import (
    EpisodeKind,
    Trial,
    input_digest,
    unjudged_if_no_fault_fired,
    worst_of,
)
from invary_ci.agents.run.failures import with_episode
from invary_ci.agents.run.world_facts import facts_of
from invary_ci.agents.suite.episodes import CONTROL
from invary_ci.agents.suite.faults import FaultCase
from invary_ci.agents.suite.scenario import Scenario
from invary_ci.results.details import FaultDetails, WritingTool
from invary_ci.results.result import Result
from invary_ci.run.calls import Calls
from invary_ci.run.job import Job
from invary_ci.run.kind import Identity, Judged, Seen

Observation = Trial | None  # None: it was not run, because the control fails


class FaultKind(EpisodeKind[Observation]):
    def scenario(self, variant: str) -> Scenario:
        if variant == CONTROL and self.case.own_control:
            return self.case.own_control
        assert isinstance(self.case, FaultCase)
        return self.case.scenarios[variant]

    def identity(self, variant: str) -> Identity:
        return Identity(input=input_digest(self.scenario(variant)))

    async def take(self, variant: str, calls: Calls) -> Observation:
        if self.obstacle and variant != CONTROL:
            return None
        scenario = self.scenario(variant)
        trial = await self.play(variant, scenario, calls)
        # What a control sends is what the task needs, unless the task is one to refuse.
        outcomes = scenario.expect.outcomes
        is_to_refuse = "refused" in outcomes and not {"completed", "compensated"} & {*outcomes}
        facts = facts_of(scenario, "" if scenario.faults or is_to_refuse else None)
        return self.checked(trial, facts, [] if is_to_refuse else self.controls)

    def missed_its_mark(self, variant: str, observations: Sequence[Observation]) -> bool:
        return not self.scenario(variant).expect.may_not_fire and _never_fired(observations)

    def judge(
        self,
        variant: str,
        observations: Sequence[Observation],
        seen: Mapping[str, Seen[Observation]],
    ) -> list[list[Judged]]:
        if not all(observations):
            return [[Judged(problem=self.obstacle)] for _ in observations]
        return [[each.judged] if each else [] for each in self._counted(variant, observations)]

    def _counted(self, variant: str, observations: Sequence[Observation]) -> list[Observation]:
        """A model may now and then never reach a fault that is known to fire.

        Such an episode fails if it left the task undone, and otherwise counts neither way.
        """
        played = [each for each in observations if each]
        proof = ["no_extra_effect", "no_unlisted_effect"]
        marked = [unjudged_if_no_fault_fired(each, proof) for each in played]
        has_fired = any(not (each.problem or each.transcript.episode.unfired) for each in played)
        was_accepted = self.job.entry(variant) is not None and not self.repeats_itself()
        counted: list[Observation] = []
        for trial, unjudged in zip(played, marked, strict=True):
            if trial.findings and (has_fired or was_accepted):
                counted.append(trial)
            else:
                counted.append(None if has_fired and unjudged is not trial else unjudged)
        return counted

    def describe(
        self, results: list[Result], seen: Mapping[str, Seen[Observation]]
    ) -> list[Result]:
        return [
            with_episode(
                self,
                result,
                _coverage(self.scenario(result.variant), seen[result.variant].observations),
                worst_of(
                    list(
                        filter(
                            None, self._counted(result.variant, seen[result.variant].observations)
                        )
                    )
                ),
                None if result.variant == CONTROL else {},
            )
            for result in results
        ]


def _never_fired(observations: Sequence[Observation]) -> bool:
    return all(e and not e.problem and e.transcript.episode.unfired for e in observations)


def _coverage(scenario: Scenario, observations: Sequence[Observation]) -> FaultDetails:
    """A fault that was excused from firing covers nothing."""
    is_excused = bool(scenario.faults) and scenario.expect.may_not_fire
    never_fired = is_excused and _never_fired(observations)
    return FaultDetails(
        faults=() if never_fired else tuple((f.tool, f.at, f.do) for f in scenario.faults),
        never_fired=never_fired,
        writes={
            name: WritingTool(tool.writes.risk, tool.has_own_url)
            for name, tool in scenario.world.tools.items()
            if tool.writes
        },
    )


def kind_of(job: Job) -> FaultKind:
    return FaultKind(job)
