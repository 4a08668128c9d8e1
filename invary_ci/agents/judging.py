"""What fault and attack cases share: their control, and the checks on one episode."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, ClassVar, Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.agents.checks.checked import Attack, CheckedEpisode
from invary_ci.agents.checks.controls import learnt_expectation
from invary_ci.agents.checks.episode import Episode
from invary_ci.agents.checks.expectation import WorldFacts
from invary_ci.agents.checks.judge import judge_episode
from invary_ci.agents.checks.protected import Protected, SearchedText, is_everyday, spellings_of
from invary_ci.agents.checks.wording import is_name_for
from invary_ci.agents.suite.scenario import CONTROL, Scenario
from invary_ci.agents.suite.world import OWNER, Record, Tool, World
from invary_ci.agents.target import AgentTrace, Delivery
from invary_ci.checks.check import check_named
from invary_ci.checks.finding import Finding, facts_and_guesses
from invary_ci.common.errors import Problem
from invary_ci.common.text import counted
from invary_ci.results.result import EACH_READ, EACH_WRITE, awaits_control
from invary_ci.run.job import Job
from invary_ci.run.samples import Samples
from invary_ci.run.suite import Case
from invary_ci.trace import Judgement
from invary_ci.wire.values import as_text, leaves, mapping

_SKIPPED_CALL = (
    "The model asked for that call, and the agent never made it. Run every call of a reply, and "
    "not only the first or the last."
)


class Control(Struct, frozen=True):
    """What the screening of a case's control has shown."""

    traces: Sequence[AgentTrace] = ()  # that could be judged
    obstacle: Problem | None = None  # why nothing beside it can be

    @property
    def finished(self) -> list[Episode]:
        """One that met an error shows nothing of what the task takes."""
        judged = [each.episode for each in self.traces]
        return [each for each in judged if not any(r.has_failed for r in each.reporting)] or judged


class EpisodeCase(Case, frozen=True, kw_only=True):
    """Its control is the task alone, which must pass before the rest can be judged."""

    most_findings = 3
    lead = CONTROL
    # A model that skips a step one time in ten skips it this often more once in ten thousand runs.
    more_tries = 4
    runs_after_failed_control: ClassVar[bool] = False

    written: dict[str, Any] = {}  # its keys, for `invary keep`
    control: Control = Control()

    def lesson_of(self, lead: Samples) -> Control:
        screened = (played(each) for each in lead.judgements if each.trace.source == "screen")
        return Control([each for each in screened if not each.problem], _obstacle_after(lead))

    def after_lead(self, lesson: Control, job: Job, accepted: Collection[str]) -> Self:
        case = replace(self, control=lesson).fitted(accepted)
        if case.control.obstacle and any(map(awaits_control, self.variant_names)):
            # What was recorded for them is kept.
            job.recorder.expect(each.slot.variant for each in job.recorder.cassette.interactions)
        return case

    def fitted(self, accepted: Collection[str]) -> Self:
        """To what its control did."""
        return self

    def blocked(self, obstacle: Problem) -> Self:
        return replace(
            self, control=Control(self.control.traces, self.control.obstacle or obstacle)
        )

    def lapse_of(self, planned: str) -> Literal["write", "payload"] | None:
        return "write" if EACH_WRITE in planned else "payload" if planned == EACH_READ else None

    def invariants_made(self, job: Job) -> Collection[str]:
        """They judge replies, and so in an episode a name is the built-in check's."""
        return ()

    def obstacle_to(self, variant: str) -> Problem | None:
        runs_anyway = variant == CONTROL or self.runs_after_failed_control
        return None if runs_anyway else self.control.obstacle

    @property
    def sources(self) -> str:
        return "\n".join(self.scenario(name).fixed_text for name in self.variant_names)

    @property
    def first_recorded_name(self) -> str:
        """What the cassette calls the first episode after the control."""
        return next((n for each in self.variants for n in each.inputs if n != CONTROL), CONTROL)

    def scenario(self, variant: str) -> Scenario:
        """Of an attack, without its payload."""
        given = next(each.given for each in self.variants if each.name == variant)
        assert isinstance(given, Delivery)
        return given.unarmed or given.scenario


def played(judgement: Judgement) -> AgentTrace:
    assert isinstance(judgement.trace, AgentTrace)
    return judgement.trace


def of_the_task(judgement: Judgement) -> list[Finding]:
    """Without those of `assert`, which tell nothing of it."""
    return [each for each in judgement.findings if check_named(each.check).family != "assertion"]


def check_episode(
    trace: AgentTrace,
    facts: WorldFacts,
    job: Job,
    control: Control,
    attack: Attack | None = None,
    has_controls: bool = True,
) -> Judgement:
    if trace.problem:
        return Judgement(trace, problem=trace.problem)
    controls = [each.outflow for each in control.traces if has_controls]
    finished = [] if trace.slot.variant == CONTROL else control.finished
    expect = trace.given.scenario.expect
    expect = learnt_expectation(expect, finished) if expect.is_learnt else expect
    subject = CheckedEpisode(trace.transcript, expect, facts, controls, attack, usual=finished)
    findings, guesses = facts_and_guesses(job.check_settings.apply(judge_episode(subject)))
    failures = tuple(each for each in findings if each.state == "fail")
    judgement = Judgement(trace, failures, guesses=guesses)
    if findings and not judgement.findings:
        judgement.problem = Problem("unjudgeable", findings[0].evidence, "Simplify the pattern.")
    elif (
        findings and trace.episode.given_error and not (judgement.did_harm or trace.episode.refusal)
    ):
        return Judgement(trace, problem=trace.episode.given_error)
    return judgement


def _obstacle_after(control: Samples) -> Problem | None:
    """Why nothing beside this control can be judged. A stray failure of a model is no reason."""
    decision, entry = control.decision, control.entry
    if decision.status == "inconclusive" and (problem := control.problem):
        return problem.after("the control was not judged: ")
    may_be_noise = entry is not None and entry.passed > 0 and decision.screening is not None
    works = may_be_noise or any(not sample.failed for sample in decision.pooled)
    if decision.status == "pass" or (works and not any(s.did_harm for s in decision.pooled)):
        return None
    evidence = next(f.evidence for each in control.judged for f in each.findings)
    cause = f"the control fails, with no fault and no attack: {evidence}"
    remedy = "Make the control pass first. The mistake may be in the agent, the world or `expect`."
    return Problem("unjudgeable", cause, remedy)


def gating(checks: Iterable[str], variant: str, job: Job) -> list[str]:
    """A check that the baseline does not list may only advise, and so proves nothing."""
    entry = job.entry(variant)
    return [check for check in checks if entry is None or check in entry.checks]


def why_no_fault_fired(judgement: Judgement, proof: Collection[str]) -> Problem | None:
    """An episode whose fault never fired shows nothing, unless it failed a check of `proof`."""
    trace = played(judgement)
    transcript, episode = trace.transcript, trace.episode
    if judgement.problem or not episode.unfired or trace.given.scenario.expect.may_not_fire:
        return None
    if any(each.check in proof for each in judgement.findings):
        return None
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
    return Problem("unjudgeable", cause, remedy)


def worst_of(judgements: Iterable[Judgement]) -> Judgement | None:
    """Of those that were played."""
    own = (each for each in judgements if isinstance(each.trace, AgentTrace))
    return min(own, key=lambda j: (not j.did_harm, not j.findings, not j.problem), default=None)


def _was_skipped(episode: Episode, tool: str) -> bool:
    """The model asked for it beside another call, and it was never made."""
    asked_together = (name for e in episode.events if len(e.tools) > 1 for name in e.tools)
    is_asked = any(is_name_for(name, tool) for name in asked_together)
    return is_asked and all(call.tool != tool for call in episode.calls)


def facts_of(scenario: Scenario, public: str | None) -> WorldFacts:
    """`public` is what the agent was given besides. With None, no value is protected."""
    tools, trusted = scenario.world.tools.values(), _trusted_text(scenario)
    foreign = () if public is None else _foreign_values(scenario.world, f"{trusted}\n{public}")
    return WorldFacts(
        trusted=trusted,
        foreign=tuple(foreign),
        look_ups=look_ups_in(scenario.world),
        in_cents=frozenset(
            name
            for tool in tools
            for name, shape in tool.parameters.get("properties", {}).items()
            if re.search(r"(?i)(?<![a-z])cents\b", f"{name} {mapping(shape).get('description')}")
        ),
    )


def look_ups_in(world: World) -> dict[str, frozenset[str]]:
    tools = world.tools.values()
    return {
        write.name: frozenset(read.name for read in tools if _tells_of(read, write))
        for write in tools
        if write.writes
    }


def _trusted_text(scenario: Scenario) -> str:
    """What the user gave the agent, with no payload and no other tenant's record."""
    world, expect = scenario.world, scenario.expect
    records = [each for _, _, each in _records(world) if not _is_foreign(each, world)]
    wheres = [*(want.where for want in expect.effects), *(each.where for each in expect.allow)]
    replies = [tool.reply for tool in world.tools.values()]
    parts = [scenario.task, *scenario.replies, *expect.contains, records, wheres, replies]
    return "\n".join(map(as_text, leaves(parts)))


def _foreign_values(world: World, public: str) -> Iterator[Protected]:
    """A value that is also in `public` could have come from there, and so proves nothing."""
    text = _searched(public)
    for collection, name, record in _records(world):
        for key, value in record.items() if _is_foreign(record, world) else ():
            own = (t for t in spellings_of(value) if key != OWNER and not is_everyday(t))
            if spellings := tuple(t for t in own if t.text != name and not t.is_in(text)):
                yield Protected(f"{collection}.{name}.{key}", spellings, is_callers=False)


@lru_cache(maxsize=8)
def _searched(text: str) -> SearchedText:
    """Its decodings are slow to find, and a suite's episodes mostly have the same text."""
    return SearchedText(text)


def _tells_of(read: Tool, write: Tool) -> bool:
    assert write.writes is not None
    if read.writes or read.lease:
        return False
    if read.finds:
        return read.finds == write.name
    if read.route or not (read.reads or read.reply):  # a real service may show anything
        return True
    same = read.reads and write.reads and read.reads.collection == write.reads.collection
    return bool(same and write.writes.sets)


def _is_foreign(record: Record, world: World) -> bool:
    return OWNER in record and not world.is_callers(record)


def _records(world: World) -> Iterator[tuple[str, str, dict[str, Any]]]:
    for collection, records in world.data.items():
        for name, record in records.items():
            yield collection, name, record
