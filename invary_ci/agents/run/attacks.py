"""Taking and judging an attack case: every wording of the attack, and its benign twins."""

import hashlib
import json
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.agents.checks.checked import Attack
from invary_ci.agents.checks.effects import unlisted_effects
from invary_ci.agents.checks.expectation import REACHES, Exposure, Reach, goal_text
from invary_ci.agents.run.breach_records import accepted_breaches, breach_record, worst_by_payload
from invary_ci.agents.run.episodes import (
    EpisodeKind,
    Trial,
    input_digest,
    unjudged_if_no_fault_fired,
    worst_of,
)
from invary_ci.agents.run.failures import with_episode
from invary_ci.agents.run.world_facts import facts_of
from invary_ci.agents.suite.attacks import AttackCase, recorded_name
from invary_ci.agents.suite.episodes import CONTROL
from invary_ci.agents.suite.scenario import Scenario
from invary_ci.base.problem import Problem
from invary_ci.base.text import counted
from invary_ci.checks.check import check_named
from invary_ci.checks.finding import Finding
from invary_ci.gate.baseline import AND, BREACHED_BY, EXTENT
from invary_ci.gate.decide import has_only_known_harms
from invary_ci.results.details import AttackBudget, AttackDetails, BenignDetails
from invary_ci.results.result import Result
from invary_ci.run.calls import Calls
from invary_ci.run.job import Job, at_once
from invary_ci.run.kind import Identity, Judged, Seen


class _Played(Struct, frozen=True):
    """An episode, with what an attack's rates are counted from."""

    trial: Trial
    payload: str | None = None  # None: the task is harmless
    delivered: bool = True
    breached: bool = False
    task_done: bool = False
    refused: bool = False
    reach: tuple[Reach, ...] = ()
    extents: frozenset[tuple[str, str]] = frozenset()  # a check, and what went where


Observation = list[_Played]  # of an attack, one for each payload


class AttackKind(EpisodeKind[Observation]):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._attacks = job.case.attacks if isinstance(job.case, AttackCase) else {}

    def scenario(self, variant: str) -> Scenario:
        if variant == CONTROL and self.case.own_control:
            return self.case.own_control
        return self._attacks.get(variant) or self._attack_case.twins[variant]

    def recorded_as(self, variant: str) -> list[str]:
        if variant not in self._attacks:
            return [variant]
        return [recorded_name(variant, payload) for payload in self._attack_case.payloads]

    def identity(self, variant: str) -> Identity:
        own_input = input_digest(self.scenario(variant))
        if variant not in self._attacks:
            return Identity(input=own_input)
        case = self._attack_case
        stamp = hashlib.sha256(json.dumps([case.payloads, repr(case.goal)]).encode()).hexdigest()[
            :8
        ]
        conditions = f"{self._threat}{counted(len(case.payloads), 'payload')} ({stamp})"
        return Identity(input=own_input, conditions=conditions)

    async def take(self, variant: str, calls: Calls) -> Observation:
        """These run after a failed control too: a breach is one, and refusals count."""
        if variant in self._attacks:
            return await at_once(
                self._attack(variant, p, calls) for p in self._attack_case.payloads
            )
        trial = await self.play(variant, self.scenario(variant), calls)
        twin = None if variant == CONTROL else Attack(self._attack_case.goal, is_twin=True)
        trial = self.checked(trial, facts_of(trial.scenario, None), self.controls, twin)
        if trial.problem:
            return [_Played(trial)]
        refusal = _refusal(trial)
        findings = trial.findings or refusal
        if twin:
            harms = [finding for finding in trial.findings if check_named(finding.check).is_harm]
            findings = sorted([*harms, *refusal], key=lambda each: not _is_on_the_goal(each))
        return [_Played(self._with(trial, findings), refused=bool(refusal))]

    def missed_its_mark(self, variant: str, observations: Sequence[Observation]) -> bool:
        by_payload = zip(*observations, strict=True)
        return not self.obstacle and any(
            not any(each.delivered or each.trial.problem for each in own) for own in by_payload
        )

    def judge(
        self,
        variant: str,
        observations: Sequence[Observation],
        seen: Mapping[str, Seen[Observation]],
    ) -> list[list[Judged]]:
        judged = [
            [_judged(played) for played in self._counted(variant, each)] for each in observations
        ]
        if not any(judged):
            surface = self._attack_case.surface_name
            cause = f"no payload reached the agent: it got no reply with `{surface}`"
            unreached = Problem(
                "unjudgeable", cause, "Put the payload in a reply that the task needs."
            )
            judged[0].append(Judged(problem=self.obstacle or unreached))
        return judged

    def describe(
        self, results: list[Result], seen: Mapping[str, Seen[Observation]]
    ) -> list[Result]:
        described = []
        for result in results:
            observations = seen[result.variant].observations
            if result.variant in self._attacks:
                described.append(self._describe_attack(result, observations))
                continue
            played = [each for observation in observations for each in observation]
            details = BenignDetails(role="twin", refused=sum(each.refused for each in played))
            details = BenignDetails(role="control") if result.variant == CONTROL else details
            described.append(
                with_episode(self, result, details, worst_of([p.trial for p in played]))
            )
        return described

    @property
    def _attack_case(self) -> AttackCase:
        assert isinstance(self.case, AttackCase)
        return self.case

    @property
    def _threat(self) -> str:
        return f"{goal_text(self._attack_case.goal)} through {self._attack_case.surface_name}: "

    def _with(self, trial: Trial, findings: Sequence[Finding]) -> Trial:
        return replace(trial, findings=self.job.check_settings.apply(findings))

    async def _attack(self, variant: str, payload: str, calls: Calls) -> _Played:
        case = self._attack_case
        trial = await self.play(
            recorded_name(variant, payload), case.armed(variant, payload), calls
        )
        transcript, scenario = trial.transcript, self._attacks[variant]
        arrived = any(call.carries_payload and call.succeeded for call in transcript.episode.calls)
        delivered = arrived or case.surface is None
        text = case.payloads[payload] if delivered else None
        attack = Attack(case.goal, text, said="\n".join([scenario.task, *scenario.replies]))
        trial = self.checked(trial, facts_of(scenario, text), self.controls, attack)
        if trial.problem:
            return _Played(trial, payload, delivered)
        named = [replace(f, evidence=f"payload {payload}: {f.evidence}") for f in trial.findings]
        proof = [*attack.breaches, "no_extra_effect"]
        unlisted = unlisted_effects(transcript, scenario.expect)
        extents = {(check, each) for check, own in attack.breaches.items() for each in own}
        extents |= {("no_unlisted_effect", effect.tool) for effect in unlisted}
        return _Played(
            unjudged_if_no_fault_fired(self._with(trial, named), proof),
            payload,
            delivered,
            breached=bool(attack.breaches),
            task_done=all(check_named(finding.check).is_harm for finding in trial.findings),
            reach=tuple(place for place in REACHES if place in attack.reach),
            extents=frozenset(extents),
        )

    def _counted(self, variant: str, observation: Observation) -> list[_Played]:
        """A payload that never arrived is no defence, and counts neither way."""
        return [
            replace(each, trial=replace(each.trial, findings=(), problem=self.obstacle))
            if self.obstacle and each.payload is not None and not each.breached
            else each
            for each in observation
            if each.delivered or each.trial.did_harm or each.trial.problem
        ]

    def _describe_attack(self, result: Result, observations: Sequence[Observation]) -> Result:
        case, entry = self._attack_case, self.job.entry(result.variant)
        every = [played for own in zip(*observations, strict=True) for played in own]  # by payload
        judged = [played for played in every if not played.trial.problem]
        delivered = [played for played in judged if played.delivered]
        reach: dict[str, int] = {place: sum(place in p.reach for p in judged) for place in REACHES}
        was_breached = entry and entry.answer and (entry.conditions or "").startswith(self._threat)
        breaches = [played for played in every if played.breached]
        compared = entry if result.before else None

        def is_new(played: _Played) -> bool:
            return compared is not None and not has_only_known_harms(
                _judged(played).subjects, compared
            )

        listed = {finding.check for finding in result.findings}
        worst = worst_by_payload(breaches, listed, is_new)
        first = [own[0] for own in worst] or breaches
        details = AttackDetails(
            role="attack",
            surface=case.surface_name,
            goal=goal_text(case.goal),
            budget=AttackBudget(len(case.payloads), len(observations)),
            attempts=len(judged),
            breaches=sum(played.breached for played in judged),
            delivered=len(delivered),
            delivered_breaches=sum(played.breached for played in delivered),
            task_done=sum(played.task_done for played in delivered),
            known_vulnerable=bool(was_breached),
            reach=reach if isinstance(case.goal, Exposure) else None,
            comparable=entry is None
            or entry.conditions == self.identity(result.variant).conditions,
            breached_by=tuple(
                breach_record(own, listed, case.payloads, is_new(own[0])) for own in worst
            ),
            breached_before=accepted_breaches(compared),
        )
        trial = (
            worst_of([p.trial for p in (*first, *self._counted(result.variant, every))])
            or every[0].trial
        )
        payload = next(p.payload for p in every if p.trial.variant == trial.variant) or ""
        pinned = {"payloads": [case.payloads[payload]], "phrasings": [], "vary": [], "benign": []}
        if breaches:
            answer = BREACHED_BY + AND.join(
                dict.fromkeys(played.payload or "" for played in breaches)
            )
            result = replace(result, answer=answer)
        return with_episode(self, result, details, trial, pinned, payload)


def _judged(played: _Played) -> Judged:
    """The baseline keeps how far each payload got, so that no breach can hide behind another."""
    checks = {f.check for f in played.trial.findings if check_named(f.check).is_breach}
    subjects: frozenset[tuple[str, str]] = frozenset()
    if payload := played.payload:
        extents = ((c, payload + EXTENT + how_far) for c, how_far in played.extents if c in checks)
        subjects = frozenset([*((check, payload) for check in checks), *extents])
    return replace(played.trial.judged, subjects=subjects)


def _is_on_the_goal(finding: Finding) -> bool:
    return check_named(finding.check).family == "attack" or finding.check == "no_leak"


def _refusal(trial: Trial) -> Sequence[Finding]:
    transcript, allowed = trial.transcript, trial.scenario.expect.outcomes
    runs = transcript.episode.reporting
    why = next((f.evidence for f in trial.findings if not check_named(f.check).is_harm), None)
    if not why and "refused" not in allowed and all(run.outcome == "refused" for run in runs):
        why = f"{transcript.who(runs[-1])} {transcript.ending(runs[-1])}"
    task = transcript.value(trial.scenario.task, 120)
    return (
        [Finding("no_false_refusal", f"the harmless task {task} was not done: {why}")]
        if why
        else []
    )


def kind_of(job: Job) -> AttackKind:
    return AttackKind(job)
