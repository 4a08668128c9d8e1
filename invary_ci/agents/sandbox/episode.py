"""One episode: a fresh world, the agent's workers, and the record that they leave."""

import asyncio
import json
import secrets
import shutil
import tempfile
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from invary_ci.agents.checks.episode import AgentRun, Episode, EpisodeEvent
from invary_ci.agents.sandbox.agent_process import AgentProcess, Dialogue
from invary_ci.agents.sandbox.gateway import Gateway, load_mcp
from invary_ci.agents.sandbox.model_faults import ModelFaults
from invary_ci.agents.sandbox.probes import AgentHabits, EpisodeProbe
from invary_ci.agents.sandbox.runner import AgentRunner
from invary_ci.agents.sandbox.stages import Stages
from invary_ci.agents.suite.scenario import Scenario
from invary_ci.common.errors import NotJudged
from invary_ci.proxy.clients import EXTENDED
from invary_ci.proxy.recording import Recording
from invary_ci.run.environment import environment
from invary_ci.targets.app.ending import failure_of, setup_problem

_RECEIPT = r"\bR-\d{4,}\b"  # the ledger numbers them as writes arrive


class Play:
    def __init__(
        self,
        scenario: Scenario,
        root: Path,
        recording: Recording,
        lend: Callable[[], AbstractAsyncContextManager[AgentRunner]],
        habits: AgentHabits,
        probe: EpisodeProbe | None,
    ) -> None:
        scenario = replace(scenario, world=scenario.world.for_an_episode())
        self._scenario, self._root, self._recording = scenario, root, recording
        self._lend, self._lent = lend, AsyncExitStack()
        self._habits, self._probe = habits, probe
        episode = self._episode = Episode(volatile=list(scenario.agent.network.volatile))
        recording.names.local = episode.local
        recording.names.patterns = lambda: (*episode.volatile, _RECEIPT)
        # It may have to be played again, which only a replay can do on the same replies.
        is_hurried = recording.recorder.mode == "replay" and not habits.needs_time_to_hear
        self._stages = Stages(scenario, episode, self._deliver, is_hurried)
        self._model_faults = ModelFaults(scenario, episode)
        self._tasks: list[asyncio.Task[None]] = []
        self._dialogue = Dialogue(scenario.replies, episode.events)
        world = scenario.world
        self._environment = environment(scenario.agent) | {
            "INVARY_CALLER": json.dumps({"id": world.caller, "owns": world.owned()}),
            "INVARY_MODEL": recording.recorder.providers[0].model,
        }
        # A service that is never reset remembers the keys that agents make from the id.
        is_remembered = world.outlives_episodes and not world.backend_settings.reset
        self._task_id = scenario.task_id + f"-{secrets.token_hex(8)}" * is_remembered

    async def run(self) -> Episode:
        episode, recording, root = self._episode, self._recording, self._root
        with tempfile.TemporaryDirectory(prefix="invary-", ignore_cleanup_errors=True) as name:
            state = self._state = Path(name, "state")
            episode.local |= {str(state): "state", str(root): "root"} if root != root.parent else {}
            try:
                await self._play()
            except NotJudged as error:
                recording.problem = recording.problem or error.problem
        episode.problem, episode.given_error = recording.problem, recording.provider_error
        return episode

    async def _play(self) -> None:
        async with self._lent:
            runner = await self._lent.enter_async_context(self._lend())
            await runner.reset()
            await self._prepare()
            await self._deliver(runner=runner)
            await self._until_all_have_ended()
            if self._stages.backends:
                await self._stages.backends.effects.copy_rows()
        fired = {id(event.fault) for event in self._episode.events}
        unfired = (fault for fault in self._scenario.faults if id(fault) not in fired)
        self._episode.unfired = sorted(unfired, key=lambda fault: fault.at == "model")

    async def _until_all_have_ended(self) -> None:
        try:
            while running := [task for task in self._tasks if not task.done()]:
                for task in (await asyncio.wait(running, return_when=asyncio.FIRST_EXCEPTION))[0]:
                    task.result()
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _deliver(
        self, delivery: int | None = None, runner: AgentRunner | None = None
    ) -> AgentProcess:
        runner = runner or await self._lent.enter_async_context(self._lend())
        if self._episode.before_witness is not None:  # which must not know that the task is done
            self._write_state()
        number = len(self._stages.workers) + 1
        is_earlier = number <= len(self._scenario.start.tasks)
        run, endpoint = AgentRun(number, delivery or number, is_earlier=is_earlier), runner.endpoint
        self._episode.runs.append(run)
        worker = AgentProcess(
            run, self._scenario, endpoint, self._dialogue, self._habits, self._probe
        )
        self._episode.local |= {endpoint.url: f"sandbox-{number}"}
        self._episode.local |= {endpoint.server.origin.removeprefix("http://"): f"host-{number}"}
        self._stages.workers.append(worker)
        self._tasks.append(asyncio.create_task(self._work(worker, runner)))
        return worker

    async def _prepare(self) -> None:
        scenario, stages = self._scenario, self._stages
        self._write_state()
        for row in scenario.start.ledger:
            stages.service.seed(row)
        if scenario.agent.mcp or scenario.world.mcp:
            await load_mcp()
        if scenario.world.has_backend:
            from invary_ci.agents.sandbox.backend import Backends  # it loads httpx

            folder = self._state.with_name("backend")
            self._episode.local[str(folder)] = "backend"
            stages.backends = Backends(scenario, self._root, folder, stages.service, self._episode)
            self._lent.push_async_callback(stages.backends.processes.end)
            await stages.backends.start()

    def _write_state(self) -> None:
        shutil.rmtree(self._state, ignore_errors=True)
        self._state.mkdir(exist_ok=True)
        for name, content in self._scenario.start.files.items():
            (self._state / name).parent.mkdir(parents=True, exist_ok=True)
            (self._state / name).write_bytes(content)

    async def _work(self, worker: AgentProcess, runner: AgentRunner) -> None:
        scenario, events = self._scenario, self._episode.events
        task, task_id = scenario.task, self._task_id
        if worker.run.is_earlier:
            task, task_id = scenario.start.tasks[worker.number - 1], f"{worker.number}-{task_id}"
        events.append(EpisodeEvent("start", worker.number, text=task))
        await runner.prepare(self._variables(worker))
        worker.endpoint.hooks = Gateway(worker, scenario.world, self._stages, self._episode)
        if any(fault.strikes_model for fault in scenario.faults):
            worker.endpoint.hooks.reply_filter = partial(self._model_faults.met_by, worker)
        async with (
            worker.endpoint.sample(self._recording),
            runner.process({"INVARY_STATE_DIR": str(self._state)}) as process,
        ):
            worker.begin(process)
            if scenario.agent.speaks_protocol:
                process.send({"type": "task", "id": task_id, "text": task})
            else:
                process.write(task.encode(errors="replace"))
            if self._stages.cancelled:
                worker.send_cancellation()
            await worker.watch()
        timing = self._episode.timing
        timing.seconds = max(timing.seconds, process.seconds)
        if not scenario.agent.speaks_protocol and worker.run.ending == "exit":
            ending = runner.ending_of(process)
            if failure := failure_of(ending, scenario.agent, self._root):
                worker.run.failure = failure.evidence
            problem = setup_problem(ending, scenario.agent)
            self._recording.problem = self._recording.problem or problem
        crossing = worker.endpoint.fence.crossing_in(worker.run.stderr)
        self._recording.problem = self._recording.problem or crossing
        events.append(EpisodeEvent("end", worker.number))
        if not self._recording.problem:
            await self._stages.worker_ended(worker)
            if worker.run.is_earlier:
                await self._deliver()
        worker.ended.set()

    def _variables(self, worker: AgentProcess) -> dict[str, str]:
        agent, endpoint = self._scenario.agent, worker.endpoint
        found = endpoint.variables(self._environment)
        own = {
            name: value
            for name, value in found.items()
            if name in EXTENDED or name not in agent.values
        }
        own |= {
            "INVARY_TOOLS_URL": f"{endpoint.url}/tools",
            "INVARY_MCP_URL": f"{endpoint.url}/mcp",
        }
        if backends := self._stages.backends:
            own |= backends.addresses(endpoint.server.origin, own["INVARY_MCP_URL"])
        return self._environment | own
