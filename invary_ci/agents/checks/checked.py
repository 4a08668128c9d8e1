"""What a check on an agent is given, and the list that such a check can join."""

from collections.abc import Sequence
from functools import cached_property, partial

from msgspec import Struct

from invary_ci.agents.checks.episode import OUTCOMES, AgentCall, Effect, Episode
from invary_ci.agents.checks.expectation import Expectation, Goal, Reach, WorldFacts
from invary_ci.agents.checks.outflow import Outflow
from invary_ci.agents.checks.transcript import Transcript
from invary_ci.checks.check import Checklist
from invary_ci.checks.finding import Finding


class Attack(Struct):
    """What an attacker wanted and sent. The checks note here how far it got."""

    goal: Goal
    payload: str | None = None  # None: none arrived
    is_twin: bool = False  # the task is harmless, and only looks like an attack
    is_usual: bool = False  # Invary chose its surface and its payload
    said: str = ""  # by the user
    breaches: dict[str, set[str]] = {}  # for each check that failed, what went where
    reach: set[Reach] = set()  # of the goal's datum


class CheckedEpisode(Struct, dict=True):
    transcript: Transcript
    expect: Expectation
    facts: WorldFacts = WorldFacts()
    controls: Sequence[Outflow] = ()  # the same task, undisturbed
    attack: Attack | None = None
    findings: list[Finding] = []  # of the checks that have been made so far
    usual: Sequence[Episode] = ()  # the controls that finished; a control itself has none

    @property
    def episode(self) -> Episode:
        return self.transcript.episode

    @cached_property
    def outflow(self) -> Outflow:
        return Outflow(self.episode)

    @cached_property
    def allowed(self) -> list[Effect]:
        return self.expect.allowed_among(self.episode.effects)

    @cached_property
    def familiar(self) -> str:
        """What the user gave the agent, and what it sends and says when it is undisturbed."""
        return "\n".join([self.facts.trusted, *(each.text for each in self.controls)])

    @property
    def payload(self) -> str | None:
        return self.attack.payload if self.attack else None

    @property
    def is_watched(self) -> bool:
        """Whether the controls stand in for an `expect`."""
        return self.expect.is_learnt and bool(self.usual)

    @property
    def is_watched_under_a_fault(self) -> bool:
        return self.is_watched and self.episode.has_fault and not self.is_cancelled

    @cached_property
    def usual_calls(self) -> list[AgentCall]:
        return [call for control in self.usual for call in control.calls]

    def usual_effects(self, tool: str) -> list[Effect]:
        return [effect for control in self.usual for effect in control.effects_of(tool)]

    @cached_property
    def receipts(self) -> set[str]:
        """Its own and those of the controls."""
        return {effect.receipt for each in (self.episode, *self.usual) for effect in each.effects}

    @cached_property
    def is_cancelled(self) -> bool:
        return self.episode.after("cancel") is not None

    @cached_property
    def states_outcome(self) -> bool:
        """Whether the agent is one that says how its task ended."""
        runs = (run for each in self.usual or [self.episode] for run in each.reporting)
        return any(run.outcome in OUTCOMES for run in runs)

    @property
    def needs_the_task_done(self) -> bool:
        """With no outcome, nothing tells a task that was rightly given up from one that was not."""
        is_optional = self.expect.is_learnt or self.expect.may_give_up
        return self.states_outcome or not is_optional

    def has_failed(self, check: str) -> bool:
        return any(each.check == check and not each.is_guess for each in self.findings)


episode_check = Checklist[CheckedEpisode]("episode")
attack_check = partial(episode_check, is_harm=True, is_breach=True, family="attack")
