"""One sample of an agent: its episode, and the probes that settle what that leaves open."""

from collections import defaultdict
from contextlib import nullcontext

from msgspec.structs import replace

from invary_ci.agents.checks.episode import Episode
from invary_ci.agents.sandbox.episode import Play
from invary_ci.agents.sandbox.probes import (
    AgentHabits,
    EpisodeProbe,
    ProbeRecording,
    learn_sets,
    may_not_have_heard,
    settle_cancellation,
    settle_retries,
    settle_waiting,
)
from invary_ci.agents.sandbox.runner import Runners
from invary_ci.agents.suite.scenario import Agent, Scenario
from invary_ci.calls.cassette import Slot
from invary_ci.calls.recorder import Recorder
from invary_ci.proxy.recording import Recording
from invary_ci.proxy.second_run import SecondRun
from invary_ci.run.job import Job


class Sandbox:
    """What a run keeps between the episodes of one suite at one provider."""

    def __init__(self, agent: Agent, job: Job) -> None:
        self._resources, self._runners = job.resources, Runners(agent, job)
        self._habits = defaultdict[str, AgentHabits](AgentHabits)  # by task
        self._waited_in_vain: set[tuple[Recorder, Slot]] = set()

    async def play(self, scenario: Scenario, recording: Recording) -> Episode | None:
        """None if time had a say in it. It is then to be played again, with what it has taught."""
        habits = self._habits[scenario.task]
        known = dict(habits.at_once)
        episode = await self._play(scenario, recording, None)
        if isinstance(recording, SecondRun):
            return episode
        if may_not_have_heard(episode):
            habits.needs_time_to_hear = True
            return None
        if episode.timing.was_deadlocked:
            return None
        if episode.timing.has_waited_in_vain and episode.has_fault and not habits.skips_calls:
            sample = recording.recorder, recording.first
            habits.skips_calls = sample in self._waited_in_vain
            self._waited_in_vain.add(sample)
            if not habits.skips_calls:
                return None

        async def probed(probe: EpisodeProbe) -> Episode:
            return await self._play(scenario, ProbeRecording(recording, probe), probe)

        await learn_sets(episode, habits, probed)
        if any(habits.at_once.get(tool, 1) > known.get(tool, 1) for tool in episode.unplanned):
            return None
        if not episode.problem:
            episode.problem = await settle_cancellation(episode, habits, probed)
        if not episode.problem:
            episode.problem = await settle_waiting(episode, scenario.expect.order, habits, probed)
        if not (episode.problem or scenario.expect.judges_only_harm):
            episode.problem = await settle_retries(episode, probed)
        return episode

    async def _play(
        self, scenario: Scenario, recording: Recording, probe: EpisodeProbe | None
    ) -> Episode:
        resources, runners, habits = self._resources, self._runners, self._habits[scenario.task]
        is_shared = scenario.world.is_shared or scenario.agent.runs_alone
        alone = resources.shared_state if is_shared else nullcontext()
        scenario = replace(scenario, world=scenario.world.for_an_episode())
        async with runners.place(), alone, resources.processes:
            return await Play(
                scenario, resources.project.root, recording, runners, habits, probe
            ).run()
