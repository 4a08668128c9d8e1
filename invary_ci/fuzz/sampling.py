"""Sampling one provider within its budget, and reading what a probe's sample shows."""

from collections.abc import Hashable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.calls.cassette import Interaction, Slot
from invary_ci.calls.client import Client, Limits
from invary_ci.calls.forwarded import Received
from invary_ci.checks.check import ASSERTION_PREFIX, check_named
from invary_ci.checks.finding import Finding
from invary_ci.checks.replies.arguments import violations_in
from invary_ci.checks.schema import BrokenSchema, Location
from invary_ci.common.errors import InvaryError, Problem
from invary_ci.common.node import node_of
from invary_ci.common.paths import differences, same_json
from invary_ci.fuzz.locations import schema_of
from invary_ci.fuzz.probe import Probe
from invary_ci.kinds.loader import read_suite
from invary_ci.project.config import Project
from invary_ci.project.invariants import check_against_tools
from invary_ci.project.providers import Provider
from invary_ci.run.job import Options, Resources
from invary_ci.run.loop import sample_once
from invary_ci.run.suite import Case
from invary_ci.targets.prompt import Sender
from invary_ci.trace import Judgement
from invary_ci.wire.formats import request_in
from invary_ci.wire.reply import Reply
from invary_ci.wire.values import loads

_ERRORS = ("outage", "ended_early", "unreadable")  # that a probe may be the cause of


class BudgetedClient(Client):
    def __init__(self, project: Project, provider: Provider, budget: int, shared: Limits) -> None:
        super().__init__(provider, Limits(budget, shared.concurrency))
        self.limits.in_flight = shared.in_flight
        self.budget = budget
        # A probe is made to fit its schema, and knows nothing of the user's invariants.
        project = replace(project, check_settings=replace(project.check_settings, invariants=()))
        self._resources = {
            patient: Resources(
                project, Options(mode="live", is_patient=patient), {provider.name: self}
            )
            for patient in (True, False)
        }

    @property
    def problem(self) -> Problem | None:
        """Set: nothing more is sent."""
        return self._stopped

    def give_up(self, problem: Problem) -> None:
        self._stopped = self._stopped or problem

    @property
    def sent(self) -> int:
        return self.limits.sent

    @property
    def left(self) -> int:
        """Of what the present search was allowed."""
        return 0 if self.problem else (self.limits.max_calls or 0) - self.sent

    def allow(self, share: float) -> None:
        """Gives the next search this share of what the earlier ones left."""
        self.limits.max_calls = self.sent + int((self.budget - self.sent) * share)

    async def sample(self, case: Case, patient: bool = True) -> Judgement:
        return await sample_once(Sender(), case, self.provider, self._resources[patient])

    def _note(self, received: Received, case: Hashable) -> None:
        """Each call is a case of its own. After an error, the search asks if the provider is up."""
        if (failed := received.reply.problem) and failed.kind in _ERRORS:
            self._given_up.clear()
        else:
            super()._note(received, object())


def interactions_of(judgement: Judgement) -> list[Interaction]:
    return [each.interaction for each in judgement.trace.exchanges if each.interaction]


def as_samples(variant: str, samples: list[list[Interaction]]) -> list[Interaction]:
    return [
        replace(each, slot=Slot(variant, number, each.slot.turn))
        for number, turns in enumerate(samples)
        for each in turns
    ]


CauseKind = Literal["broken", "unsupported", "error"]
UNSUPPORTED, ERROR = "unsupported", "error"
# One defect shows in any of these checks, depending on how much the schema happens to forbid.
WRONG_CALL, _WRONG_OUTPUT = "expected_call", "structured_output"
# Beside another failure, these are the same defect seen again.
_SIDE_EFFECTS = ("clean_text", "not_empty", "complete_reply")


class ProbeSample(Struct, frozen=True):
    """With no symptom and no problem it passed; with a problem alone it was not judged."""

    symptoms: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    problem: Problem | None = None
    suspect: Location = ()  # the first value that came back wrong
    interactions: list[Interaction] = []
    guesses: tuple[Finding, ...] = ()  # about its prose, which fail nothing

    @property
    def passed(self) -> bool:
        return not self.symptoms and not self.problem

    def finding(self, symptom: str) -> Finding | None:
        return next((f for f in self.findings if symptom_of(f.check) == symptom), None)

    def evidence(self, symptom: str) -> str:
        found = self.finding(symptom)
        return found.evidence if found else self.problem.cause if self.problem else ""


def symptom_of(check: str) -> str:
    if check.startswith(ASSERTION_PREFIX):  # a probe has one, which holds a reply to its target
        return _WRONG_OUTPUT
    return WRONG_CALL if check_named(check).is_schema else check


def kind_of(symptom: str) -> CauseKind:
    return "unsupported" if symptom == UNSUPPORTED else "error" if symptom == ERROR else "broken"


def is_valid(probe: Probe) -> bool:
    """Whether a faithful provider could pass it."""
    calls = [repr(call) for call in probe.calls]
    if not all(isinstance(call["arguments"], dict) for call in probe.calls):
        return False
    if len(set(calls)) < len(calls):  # a model may well make a repeated call only once
        return False
    try:
        schemas = {tool["name"]: schema_of(tool) for tool in probe.tools}
        return not any(
            violations_in(schemas[call["name"]], call["arguments"]) for call in probe.calls
        )
    except (BrokenSchema, TimeoutError, RecursionError):
        return False


class Prober:
    def __init__(self, project: Project, client: BudgetedClient) -> None:
        self.client = client
        self.first: dict[Probe, ProbeSample] = {}  # of each probe that was judged
        self._project = project
        self._cases: dict[Probe, Case | None] = {}

    def can_send(self, probe: Probe) -> bool:
        if probe not in self._cases:
            self._cases[probe] = self._load(probe) if is_valid(probe) else None
        return self._cases[probe] is not None

    async def once(self, probe: Probe, patient: bool) -> ProbeSample:
        if probe not in self.first:
            sample = await self.again(probe, patient)
            if sample.problem and not sample.symptoms:
                return sample
            self.first[probe] = sample
        return self.first[probe]

    async def again(self, probe: Probe, patient: bool = True) -> ProbeSample:
        case = self._cases[probe] if self.can_send(probe) else None
        assert case is not None
        judged = await self.client.sample(case, patient)
        judged = judged.redacted()
        causes = tuple(finding for finding in judged.findings if finding.is_cause)
        if judged.problem:
            kind = judged.problem.kind
            is_refusal = kind == "refused" and judged.trace.exchanges[-1].status
            symptoms = (UNSUPPORTED,) if is_refusal else (ERROR,) if kind in _ERRORS else ()
            return ProbeSample(symptoms, problem=judged.problem)
        if judged.findings and (problem := _why_unclear(judged, causes)):
            return ProbeSample(problem=problem)
        causes = tuple(f for f in causes if f.check not in _SIDE_EFFECTS) or causes
        symptoms_found = tuple(dict.fromkeys(symptom_of(finding.check) for finding in causes))
        suspect = _suspect(probe, judged.trace.replies[0])
        calls = interactions_of(judged)
        return ProbeSample(symptoms_found, causes, None, suspect, calls, tuple(judged.guesses))

    def _load(self, probe: Probe) -> Case | None:
        provider, project = self.client.provider, self._project
        suite = {"kind": "contract", "providers": [provider.name], "cases": {"probe": probe.case}}
        try:
            (case,) = read_suite(project, project.root / "probe", node_of(suite, "probe", 1)).cases
            check_against_tools(project.check_settings, case.tool_schemas.items(), all_known=False)
        except InvaryError:
            return None
        return case


def _why_unclear(judged: Judgement, causes: tuple[Finding, ...]) -> Problem | None:
    """Why these findings say nothing of the provider."""
    if not causes:
        return Problem("unjudgeable", judged.findings[0].evidence, "Simplify the schema.")
    limit, reply = (
        request_in(judged.trace.given.request or b"").token_limit,
        judged.trace.replies[-1],
    )
    # A reply that stopped well short of our limit was cut off by the provider's own.
    if limit and reply.choices[0].cut_off and not 0 < reply.output_tokens < limit / 2:
        cause = f"the reply hit the request's limit of {limit:,} tokens"
        return Problem("unjudgeable", cause, "Raise `max_tokens` in `params`.")
    return None


def _suspect(probe: Probe, reply: Reply) -> Location:
    texts = [reply.choices[0].text] if probe.output else [call.arguments for call in reply.calls]
    for number, (target, text) in enumerate(zip(probe.calls, texts, strict=False)):
        came = loads(text or "")
        for each in differences(target["arguments"], came) if isinstance(came, dict) else ():
            if not each.is_of_order and not same_json(each.old, each.new):
                return ("calls", number, "arguments", *each.path)
    return ()
