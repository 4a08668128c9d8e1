"""The target that is an agent: a program with the sandbox around it. A sample is an episode."""

import json
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path

from msgspec.structs import replace

from invary_ci.agents.checks.episode import AgentCall, Episode
from invary_ci.agents.checks.outflow import Outflow
from invary_ci.agents.checks.transcript import Transcript
from invary_ci.agents.suite.injections import written
from invary_ci.agents.suite.scenario import CONTROL, Agent, Scenario
from invary_ci.calls.cassette import Slot
from invary_ci.calls.secrets import Secrets
from invary_ci.checks.assertions.sample import SampleCall
from invary_ci.common.errors import refuse_code_on_windows
from invary_ci.common.records import digest
from invary_ci.gate.evidence import Source
from invary_ci.proxy.naming import Names
from invary_ci.proxy.recording import Recording
from invary_ci.run.environment import with_keys
from invary_ci.run.job import Job
from invary_ci.run.refusals import refusal_in
from invary_ci.run.suite import Target, files_named
from invary_ci.targets.app.target import untested_model
from invary_ci.trace import Input, Trace


class Delivery(Input, frozen=True, kw_only=True):
    """A task, in its world and with its faults."""

    scenario: Scenario
    payload: str | None = None  # its name, in an attack
    unarmed: Scenario | None = None  # then, the scenario without it
    written_as: Scenario | None = None  # in its suite, where that names no tool

    @property
    def digest(self) -> str:
        """The agent and its world are shared, as a prompt is."""
        scenario = self.unarmed or self.written_as or self.scenario
        faults = [written(fault) for fault in scenario.faults]
        files = sorted(scenario.start.files.items())
        rows = [(row.tool, row.arguments, row.key) for row in scenario.start.ledger]
        said = [scenario.replies, scenario.start.tasks]
        return digest(scenario.task, faults, files, rows, *(said if any(said) else []))


class AgentTrace(Trace, kw_only=True, dict=True):
    # Of several workers that did one task, the others may only say that it was done.
    met_by_one_output = ("contains", "equals", "one_of", "regex", "json", "json_schema")

    given: Delivery
    # The checks get the episode whole, since a secret that leaks is what some look for.
    episode: Episode
    secrets: Secrets
    names: Names

    @cached_property
    def transcript(self) -> Transcript:
        fixed, words = self.given.scenario.fixed_text, self.names.word_patterns()
        return Transcript(self.episode, fixed, words, self.secrets.redact)

    @cached_property
    def outflow(self) -> Outflow:
        return Outflow(self.episode)

    @property
    def tool_calls(self) -> list[SampleCall]:
        calls = self.episode.calls
        return [SampleCall(c.tool, json.dumps(c.arguments, ensure_ascii=False)) for c in calls]

    @property
    def held_calls(self) -> list[SampleCall]:
        """A write's condition is part of it, though it may stand in a header."""
        return [
            SampleCall(
                call.tool, json.dumps(call.arguments | _conditions_of(call), ensure_ascii=False)
            )
            for call in self.episode.calls
        ]

    @property
    def backend_writes(self) -> list[str]:
        calls = (self.episode.calls[e.call] for e in self.episode.effects if e.call is not None)
        return [call.tool for call in calls if " /" in call.tool and not call.is_unproven]


def _conditions_of(call: AgentCall) -> dict[str, bool]:
    """A read's is only for a cache."""
    return {name.title(): True for name in call.headers if name.startswith("if-") and call.identity}


class _OutOfOrder(Exception):
    """Calls that were made at once were served as they came, so the sample is taken again."""


class AgentTarget(Target):
    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    @property
    def program(self) -> Agent:
        return self._agent

    def source_files(self, root: Path) -> Sequence[Path]:
        return files_named(root, self._agent.command[1:])

    async def run(self, given: Input, slot: Slot, source: Source, job: Job) -> Trace:
        assert isinstance(given, Delivery)
        refuse_code_on_windows()  # before the sandbox is imported
        scenario, run = given.scenario, partial(self._run, given, source, job)
        while True:
            recording = Recording(job.recorder, slot, scenario.agent, scenario.fixed_text)
            try:
                return await job.paths[slot.variant].sample(recording, run)
            except _OutOfOrder:
                recording.give_up()

    async def _run(self, given: Delivery, source: Source, job: Job, recording: Recording) -> Trace:
        from invary_ci.agents.sandbox.sampling import Sandbox  # Windows has no `termios` for it

        scenario, resources, slot = given.scenario, job.resources, recording.first
        keyed = replace(scenario, agent=with_keys(scenario.agent, resources.preset_keys(job.suite)))
        episode = await job.of_suite(Sandbox, keyed.agent, job).play(keyed, recording)
        if episode is None:
            raise _OutOfOrder
        _begin_after_earlier_tasks(episode, scenario)
        episode = episode.apart_from_witness()
        episode.refusal = refusal_in(recording.exchanges, recording.turned_down, slot.variant, job)
        secrets = recording.secrets
        answers = dict.fromkeys(run.answer for run in episode.reporting if run.answer)
        trace = AgentTrace(
            given=given,
            slot=slot,
            source=source,
            exchanges=recording.exchanges,
            # Not of a control: nothing beside it could be judged if an assertion failed.
            outputs=() if slot.variant == CONTROL else tuple(answers) or ("",),
            redact=secrets.redact_in,
            portable=recording.portable,
            log=secrets.redact("".join(run.stderr for run in episode.runs)),
            problem=secrets.redact_in(episode.problem),
            episode=episode,
            secrets=secrets,
            names=recording.names,
        )
        trace.problem = trace.problem or untested_model(trace, job)
        return trace


def _begin_after_earlier_tasks(episode: Episode, scenario: Scenario) -> None:
    """Their effects are part of the start. A message may be sent again, once it is asked for."""
    episode.saved = [text.decode(errors="replace") for text in scenario.start.files.values()]
    earlier = {c.number: c for c in episode.calls if episode.run_of(c.worker).is_earlier}
    episode.effects = [
        replace(effect, initial=True) if effect.call in earlier else effect
        for effect in episode.effects
        if effect.call not in earlier or not earlier[effect.call].outbound
    ]
