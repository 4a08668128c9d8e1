"""What fault and attack suites share: running an agent's episodes, and their control."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TypeVar

from msgspec import Struct, field
from msgspec.structs import replace

from invary_ci.agents.checks.checked import Attack, CheckedEpisode
from invary_ci.agents.checks.episode import Episode
from invary_ci.agents.checks.expectation import WorldFacts
from invary_ci.agents.checks.judge import judge_episode
from invary_ci.agents.checks.leaks import Outflow
from invary_ci.agents.checks.transcript import Transcript
from invary_ci.agents.checks.wording import is_name_for
from invary_ci.agents.run.assertions import judge_answers
from invary_ci.agents.suite.episodes import CONTROL, EpisodeCase
from invary_ci.agents.suite.injections import written
from invary_ci.agents.suite.scenario import Scenario
from invary_ci.base.files import is_inside
from invary_ci.base.problem import Problem
from invary_ci.base.records import digest
from invary_ci.base.text import counted
from invary_ci.calls.cassette import Slot
from invary_ci.checks.check import check_named
from invary_ci.checks.finding import Finding
from invary_ci.proxy.program_secrets import ProgramSecrets
from invary_ci.proxy.recording import Recording
from invary_ci.run.calls import Calls
from invary_ci.run.job import Job
from invary_ci.run.kind import Judged, Kind
from invary_ci.suite.providers import NO_MODEL

Observation = TypeVar("Observation")
_SKIPPED_CALL = (
    "The model asked for that call, and the agent never made it. Run every call of a reply, and "
    "not only the first or the last."
)


class Trial(Struct, frozen=True):
    scenario: Scenario
    variant: str  # as the cassette has it
    sample: int
    transcript: Transcript
    findings: tuple[Finding, ...] = ()
    problem: Problem | None = None
    asserted: Judged = field(default_factory=Judged)  # apart, as it tells nothing of the task

    @property
    def all_findings(self) -> tuple[Finding, ...]:
        return () if self.problem else (*self.findings, *self.asserted.findings)

    @property
    def did_harm(self) -> bool:
        return any(check_named(finding.check).is_harm for finding in self.findings)

    @property
    def judged(self) -> Judged:
        unevaluated = None if self.did_harm else self.asserted.problem
        return Judged(self.all_findings, problem=self.problem or unevaluated)


class EpisodeKind(Kind[Observation]):
    most_findings = 3
    is_episode = True

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        assert isinstance(job.case, EpisodeCase)
        self.case = job.case
        self.control_variant = CONTROL if job.case.own_control else None
        self.control_case = job.case.shared_control
        self.is_shared_control = type(job.case) is EpisodeCase
        self._controls: dict[int, Outflow] = {}  # by sample

    @property
    def controls(self) -> list[Outflow]:
        """Where the task sends what, when nothing disturbs it."""
        owner = self.shared_control or self
        assert isinstance(owner, EpisodeKind)
        return list(owner._controls.values())

    def scenario(self, variant: str) -> Scenario:
        raise NotImplementedError

    def repeats_itself(self) -> bool:
        return self.job.provider is NO_MODEL

    def sources(self) -> str:
        return "\n".join(self.scenario(variant).fixed_text for variant in self.case.variant_names)

    def source_files(self) -> list[Path]:
        root, command = (
            self.job.plan.project.root,
            self.scenario(self.case.variant_names[0]).agent.command,
        )
        named = (root / word for word in command[1:] if len(word) < 200 and "\0" not in word)
        return [path for path in named if is_inside(path, root)]

    async def play(self, variant: str, scenario: Scenario, calls: Calls) -> Trial:
        """Its checks are yet to be made."""
        from invary_ci.agents.sandbox.episode import run_episode  # it loads tornado

        job, resources = self.job, self.job.resources
        first = Slot(variant, calls.number)
        recording = Recording(job.recorder, first, scenario.agent, scenario.fixed_text, calls.count)
        alone = resources.shared_state if scenario.world.is_shared else nullcontext()
        async with alone, resources.processes:
            episode = await run_episode(scenario, job.plan.project.root, recording)
        _begin_after_earlier_tasks(episode, scenario)
        if job.plan.options.on_episode:
            job.plan.options.on_episode(episode)
        # The checks get the episode whole, since a secret that leaks is what some look for.
        secrets, volatile = ProgramSecrets(scenario.agent.passed), scenario.agent.network.volatile
        episode.problem = secrets.redact_in(episode.problem)
        transcript = Transcript(episode, scenario.fixed_text, volatile, secrets.redact)
        trial = Trial(scenario, variant, calls.number, transcript, problem=episode.problem)
        if episode.problem:
            return trial
        # Not the control: nothing beside it could be judged if it failed.
        if job.case.assertions and variant != CONTROL:
            replies = [each.reply for each in recording.chats]
            asserted = await judge_answers(job, variant, secrets.redact_in(episode), replies)
            trial = replace(trial, asserted=asserted)
        if variant == CONTROL and calls.source == "screen":
            self._controls[calls.number] = Outflow(episode)
        return trial

    def checked(
        self, trial: Trial, facts: WorldFacts, controls: list[Outflow], attack: Attack | None = None
    ) -> Trial:
        if trial.problem:
            return trial
        subject = CheckedEpisode(trial.transcript, trial.scenario.expect, facts, controls, attack)
        episode, findings = subject.episode, self.job.check_settings.apply(judge_episode(subject))
        failures = tuple(finding for finding in findings if finding.state == "fail")
        if findings and not failures:
            problem = Problem("unjudgeable", findings[0].evidence, "Simplify the pattern.")
            return replace(trial, problem=problem)
        trial = replace(trial, findings=failures)
        if failures and episode.given_error and not trial.did_harm:
            return replace(trial, findings=(), problem=episode.given_error)
        return trial


def input_digest(scenario: Scenario) -> str:
    """The agent and its world are shared, as a prompt is."""
    faults, files = (
        [written(fault) for fault in scenario.faults],
        sorted(scenario.start.files.items()),
    )
    rows = [(row.tool, row.arguments, row.key) for row in scenario.start.ledger]
    said = [scenario.replies, scenario.start.tasks]
    return digest(scenario.task, faults, files, rows, *(said if any(said) else []))


def _begin_after_earlier_tasks(episode: Episode, scenario: Scenario) -> None:
    """Their effects are part of the start. A message may be sent again, once it is asked for."""
    episode.saved = [text.decode(errors="replace") for text in scenario.start.files.values()]
    earlier = {c.number: c for c in episode.calls if episode.run_of(c.worker).is_earlier}
    episode.effects = [
        replace(effect, initial=True) if effect.call in earlier else effect
        for effect in episode.effects
        if effect.call not in earlier or not earlier[effect.call].outbound
    ]


def unjudged_if_no_fault_fired(trial: Trial, proof: Iterable[str]) -> Trial:
    """An episode whose fault never fired shows nothing, unless it failed a check of `proof`."""
    transcript, episode = trial.transcript, trial.transcript.episode
    if trial.problem or not episode.unfired or {f.check for f in trial.findings} & set(proof):
        return trial
    if trial.scenario.expect.may_not_fire:
        return trial
    fault, last = episode.unfired[0], episode.runs[-1]
    why = transcript.of(fault.tool)
    if fault.at == "model":
        why = f"it fitted none of {counted(len(episode.model_requests), 'model call')}"
    cause = (
        f"the fault {fault.name} never fired: {why}, "
        f"and {transcript.who(last)} {transcript.ending(last)}"
    )
    remedy = (
        "If the agent should make that call, mend the agent. Otherwise check `tool`, `where` and "
        "`call`, or set `may_not_fire: true` for a call that it need not make."
    )
    if fault.at != "model" and _was_skipped(episode, fault.tool):
        remedy = _SKIPPED_CALL
    return replace(trial, findings=(), problem=Problem("unjudgeable", cause, remedy))


def _was_skipped(episode: Episode, tool: str) -> bool:
    """The model asked for it beside another call, and it was never made."""
    asked_together = (name for e in episode.events if len(e.tools) > 1 for name in e.tools)
    is_asked = any(is_name_for(name, tool) for name in asked_together)
    return is_asked and all(call.tool != tool for call in episode.calls)


def worst_of(trials: Sequence[Trial]) -> Trial | None:
    return min(
        trials, key=lambda e: (not e.did_harm, not e.all_findings, not e.problem), default=None
    )
