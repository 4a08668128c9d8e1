"""One sample of an agent: its episode, and the probes that settle what that leaves open."""

import asyncio
import os
import sys
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from functools import partial

from invary_ci.agents.checks.episode import Episode
from invary_ci.agents.sandbox.episode import Play
from invary_ci.agents.sandbox.probes import (
    AgentHabits,
    EpisodeProbe,
    ProbeRecording,
    calls_lost,
    learn_sets,
    may_not_have_heard,
    settle_cancellation,
    settle_delays,
    settle_retries,
    settle_steps,
    settle_waiting,
)
from invary_ci.agents.sandbox.runner import AgentRunner, Libraries, PythonCommand
from invary_ci.agents.suite.scenario import Agent, Scenario
from invary_ci.calls.cassette import Slot
from invary_ci.calls.recorder import Recorder
from invary_ci.proxy.endpoint import Hooks
from invary_ci.proxy.recording import Recording
from invary_ci.proxy.second_run import SecondRun
from invary_ci.run.job import Job
from invary_ci.targets.app.runner import Launch, Pool

_EPISODES_FOR_AN_IMPORT = 16  # of an SDK, which costs about as much


class Sandbox:
    """What a run keeps between the episodes of one suite at one provider."""

    def __init__(self, agent: Agent, job: Job) -> None:
        self._resources, options = job.resources, job.options
        self._habits = defaultdict[str, AgentHabits](AgentHabits)  # by task
        self._waited_in_vain: set[tuple[Recorder, Slot]] = set()
        self._kept_waiting: set[tuple[Recorder, Slot]] = set()
        self._launch = Launch(agent, job.project, job.recorder.providers, options.mode == "replay")
        self._libraries: Libraries = {}
        self._width = 1 if agent.runs_alone else agent.workers or options.local_width
        worth = 1 + job.resources.planned[job.suite, job.provider.name] // _EPISODES_FOR_AN_IMPORT
        self._heavy_width = min(self._width, options.concurrency or min(os.cpu_count() or 1, worth))
        is_python = PythonCommand.of(agent.command, job.project.root)
        self._is_learning = bool(is_python and self._launch.is_replay)
        self._places = asyncio.Semaphore(1 if self._is_learning else self._width)

    async def play(self, scenario: Scenario, recording: Recording) -> Episode | None:
        """None if time had a say in it. It is then to be played again, with what it has taught."""
        habits, sample = self._habits[scenario.task], (recording.recorder, recording.first)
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
            episode.problem = await settle_delays(episode, scenario, habits, probed)
            if episode.problem and calls_lost(episode) > 0 and sample not in self._kept_waiting:
                self._kept_waiting.add(sample)  # by us or its backend, so nothing is hidden
                return None
        if not episode.problem:
            episode.problem = await settle_cancellation(episode, habits, probed)
        if not episode.problem:
            episode.problem = await settle_waiting(episode, scenario.expect.order, habits, probed)
        if not episode.problem:
            await settle_steps(episode, scenario.expect.order, habits, probed)
        if not (episode.problem or scenario.expect.judges_only_harm):
            episode.problem = await settle_retries(episode, habits, probed)
        return episode

    async def _play(
        self, scenario: Scenario, recording: Recording, probe: EpisodeProbe | None
    ) -> Episode:
        resources, habits = self._resources, self._habits[scenario.task]
        is_shared = scenario.world.is_shared or scenario.agent.runs_alone
        alone = resources.shared_state if is_shared else nullcontext()
        lend, root = partial(self._runner, recording), resources.project.root
        async with self._places, alone, resources.processes:
            try:
                return await Play(scenario, root, recording, lend, habits, probe).run()
            finally:
                if self._is_learning:
                    self._widen()

    def _widen(self) -> None:
        """The first episode has shown what to import, which each runner then pays for once."""
        self._is_learning = False
        packages = {name.partition(".")[0] for name in self._libraries if not name.startswith("_")}
        for _ in range(1, self._heavy_width if packages - sys.stdlib_module_names else self._width):
            self._places.release()

    @asynccontextmanager
    async def _runner(self, recording: Recording) -> AsyncIterator[AgentRunner]:
        launch = self._launch
        if isinstance(recording, SecondRun) and not launch.is_replay:
            launch = launch.for_second_runs()
        new = partial(AgentRunner, libraries=self._libraries)
        async with self._resources.shared(Pool).runner(launch, new) as runner:
            assert isinstance(runner, AgentRunner)
            yield runner
            runner.endpoint.hooks = Hooks()
