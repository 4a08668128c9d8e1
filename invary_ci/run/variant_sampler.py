"""Taking the samples of one variant, and judging each."""

from __future__ import annotations

from collections.abc import Awaitable, Iterable, Mapping, Sequence
from typing import TypeVar

from invary_ci.calls.cassette import Interaction, SampleKey, Slot
from invary_ci.checks.finding import Finding
from invary_ci.common.caching import cached_property
from invary_ci.common.errors import Problem
from invary_ci.gate.baseline import Entry
from invary_ci.gate.evidence import (
    Origin,
    SampleOutcome,
    Source,
)
from invary_ci.project.providers import NO_MODEL
from invary_ci.run.alike import AlikeSamples
from invary_ci.run.baselines import replies_digest, request_digest
from invary_ci.run.concurrency import at_once
from invary_ci.run.job import Job
from invary_ci.run.judging import add_assertions, held_to_recording, without_advisories
from invary_ci.run.refusals import unaccepted_refusal
from invary_ci.run.same_replies import outcome_of, with_recorded_outcome
from invary_ci.run.suite import Task, Variant
from invary_ci.run.unset_variables import PassedVariables
from invary_ci.trace import Input, Judgement, Trace

Value = TypeVar("Value")


class VariantSampler:
    _derived: tuple[str, ...] = ("accepted", "_split")  # cached until the case has other samples

    def __init__(
        self,
        task: Task,
        variant: Variant,
        job: Job,
        case: Mapping[str, VariantSampler],
        proposed: Entry | None = None,
    ) -> None:
        """`case` has all the case's variants, since one may be judged by another. `proposed` is the
        entry of a change that is judged by its base.
        """
        self.task, self.job, self._case = task, job, case
        self.variant, self.conditions = variant.name, variant.conditions
        self.inputs = {name: given.at(job.provider) for name, given in variant.inputs.items()}
        self.given = next(iter(self.inputs.values()))
        self.entry, self.input_digest = job.entry(variant.name), self.given.digest
        self._proposed = proposed
        self.taken: list[list[Judgement]] = []  # by number, one for each input
        self.judgements: list[Judgement] = []  # the same, end to end
        self.former: list[Judgement] = []  # of the request that was accepted
        self.repeats: list[Judgement] = []  # on replies that were used before
        self._alike = AlikeSamples(task.suite.target, list(self.inputs), job)
        self.share: float | None = None
        self.can_take = True  # no longer, once a confirming sample could not be had

    async def take(self, count: int, source: Source) -> None:
        numbers = range(len(self.taken), len(self.taken) + count)
        if not numbers:
            return
        self.taken += await self._alike.each_once(numbers, source, self.taken, self._run)
        self.judgements = [each for own in self.taken for each in own]
        self._changed()
        if source != "confirm":
            return
        new = [each for each in self.judged if each.trace.slot.sample in numbers]
        if not all(each.trace.is_replayed for each in new):
            self.can_take = not any(each.problem for each in new)

    async def repeat(self, numbers: Sequence[int]) -> None:
        """Runs the user's code again on the replies of these samples. No usage counts twice."""
        taken = await self._run(numbers, "confirm")
        again = [each for own in taken for each in own]
        self.repeats += again
        self._changed()
        # Or else the gate would ask for the same again, without end.
        self.can_take = sum(not each.problem for each in self._compared(again)) >= len(numbers)

    def stand_ins(self, count: int) -> list[int]:
        """The samples to run again in place of new ones, where the user's code has failed in a
        replay and no outcome tells whether it did so before.
        """
        later = [each.trace for each in self.judged if self._has_no_outcome(each)]
        if self.job.recorder.client or not any(trace.may_vary for trace in later):
            return []
        done = sum(map(self._has_no_outcome, self.repeats))
        return [later[(done + at) % len(later)].slot.sample for at in range(count)]

    async def take_former(self, count: int) -> None:
        given, first = self._former_input, len(self.former)
        assert given is not None
        slots = (Slot(self.variant, number) for number in range(first, first + count))
        self.former += await self.together(self._judged(given, slot, "former") for slot in slots)
        self._changed()

    async def replay_former(self) -> None:
        if (given := self._former_input) and given.request:
            await self.take_former(len(self.job.recorder.former_calls(self.variant, given.request)))

    async def together(self, work: Iterable[Awaitable[Value]]) -> list[Value]:
        """At once where there is something to wait for; a plain replay is quicker in turn."""
        listed = list(work)
        if len(listed) == 1:
            return [await listed[0]]
        if listed and (self.job.recorder.client or self.task.runs_code):
            return await at_once(listed)
        return [await each for each in listed]

    @property
    def wanted(self) -> int:
        """The samples of its screening. A first recording takes more, for a baseline's sake."""
        options, case = self.job.options, self.task.case
        is_recording = options.mode in ("record", "missing") and options.is_for_baselines
        is_first = is_recording and not (self.entry or options.samples)
        return max(options.samples_for(case.samples), case.first_samples * is_first)

    def recorded_sources(self) -> list[Source]:
        recorder = self.task.suite.target.recording_job(self.job).recorder
        first_calls = (recorder.first_calls(n, g.request) for n, g in self.inputs.items())
        return [each.origin.source for each in min(first_calls, key=len)]

    def replies_digest(self, count: int, with_hosts: bool = True) -> str:
        """Of the first samples, with any reply that an agent stopped short of."""
        replies, recorder = list[tuple[int, Interaction]](), self.job.recorder
        for number, own in enumerate(self.taken[:count]):
            calls = [got for each in own for e in each.trace.exchanges if (got := e.interaction)]
            calls += [each for name in self.inputs for each in recorder.calls_of(name, number)]
            replies += [(number, each) for each in calls if with_hosts or each.target != "host"]
        return replies_digest(replies)

    @cached_property
    def expect_digest(self) -> str:
        """The digest of the case's assertions follows its own after a +."""
        case = self.task.case
        return case.expect_digest + (f"+{case.assertions_digest}" if case.assertions else "")

    @cached_property
    def request_digest(self) -> str:
        return request_digest(self.job.provider, self.given.request) if self.given.request else ""

    @cached_property
    def former_request(self) -> bytes | None:
        """The request that the entry was accepted with, if that was another and is still at hand.

        It is never sent to another endpoint, or with other headers, than it was accepted with.
        """
        entry, job = self.entry, self.job
        if entry is None or self.request_digest in ("", entry.request):
            return None
        kept = job.earlier.former_requests.get(self.variant)
        own = (each for each in job.earlier.interactions if each.slot.variant == self.variant)
        bodies = [kept.body.encode(errors="replace")] if kept else []
        bodies += (each.request for each in own if not each.slot.turn)
        known = (
            b for b in dict.fromkeys(bodies) if request_digest(job.provider, b) == entry.request
        )
        return next((body for body in known if self.given.as_formerly(body)), None)

    @cached_property
    def accepted(self) -> int:
        """How many of the first samples have the very replies that the entry was made from."""
        return self._accepted_by(self.entry)

    def _accepted_by(self, entry: Entry | None) -> int:
        if entry is None or self.job.provider is NO_MODEL:
            return len(self.taken) if entry else 0
        count = entry.recorded.covered
        is_known = len(self.taken) >= count and entry.recorded.replies == self.replies_digest(count)
        return count if is_known else 0

    @property
    def newest(self) -> list[Judgement]:
        runs = [self._origin(own).run for own in self.taken]
        last = max(runs, default=0)
        return [j for own, run in zip(self.taken, runs, strict=True) if run == last for j in own]

    @property
    def is_replayed(self) -> bool:
        return all(each.trace.is_replayed for each in self.judgements)

    @property
    def has_live_screening(self) -> bool:
        if not self.job.recorder.client:
            return False
        traces = (each.trace for each in self.judgements)
        return any(trace.source == "screen" and trace.is_live for trace in traces)

    @property
    def judged(self) -> list[Judgement]:
        """Those that count, without their advisories."""
        return self._split[0]

    @property
    def advisories(self) -> list[Finding]:
        return self._split[1]

    @property
    def problem(self) -> Problem | None:
        for each in self.judged:
            if (problem := each.problem) and each.trace.source == "confirm":
                return problem.after("more samples are needed to tell a change from noise, and ")
            if problem:
                return problem
        return None

    @property
    def outcomes(self) -> dict[SampleKey, SampleOutcome]:
        """Of the samples that have calls in the cassette."""
        own = (j for j in self.judgements if not (j.problem or j.trace.skipped))
        keyed = ((each.trace.slot.sample_key, each) for each in own)
        job = self.job
        return {key: outcome_of(each, job) for key, each in keyed if job.recorder.calls_of(*key)}

    @cached_property
    def _former_input(self) -> Input | None:
        """Under another `expect`, its replies would fail for no fault of the model's."""
        if self.entry and self.former_request and self.entry.may_expect(self.expect_digest):
            return self.given.as_formerly(self.former_request)
        return None

    async def _run(self, numbers: Sequence[int], source: Source) -> list[list[Judgement]]:
        inputs, recorder = self.inputs, self.job.recorder
        slots = [Slot(name, number) for number in numbers for name in inputs]
        if recorder.client:  # for its journal
            origin = Origin(source, recorder.run, self.share)
            recorder.origins |= {slot.sample_key: origin for slot in slots}
        judged = await self.together([self._judged(inputs[s.variant], s, source) for s in slots])
        return [judged[at : at + len(inputs)] for at in range(0, len(judged), len(inputs))]

    async def _judged(self, given: Input, slot: Slot, source: Source) -> Judgement:
        job, case = self.job, self.task.case
        if obstacle := case.obstacle_to(self.variant):
            return Judgement(Trace(given=given, slot=slot, source=source), problem=obstacle)
        variables = self._variables  # which may forbid any live call
        trace = await self.task.suite.target.run(given, slot, source, job)
        judgement = case.judge(trace, self.variant, job).settled()
        if case.assertions and not judgement.problem:
            await add_assertions(judgement, self.variant, job, case)
        if self.task.suite.target.is_application and not (trace.departure or trace.error):
            trace.departure = unaccepted_refusal(trace.exchanges, self._proposed or self.entry, job)
        judgement = held_to_recording(judgement, self.entry).redacted()
        if job.options.is_for_baselines:
            judgement = with_recorded_outcome(judgement, job, self.entry)
        return variables.settle(judgement) if variables else judgement

    @cached_property
    def _variables(self) -> PassedVariables | None:
        target = self.task.suite.target
        if not (target.program and target.program.needed_variables):
            return None
        return PassedVariables(target.program, target.recording_job(self.job))

    def _has_no_outcome(self, judgement: Judgement) -> bool:
        """To be held to, as when its input was edited and its requests stayed the same, or its
        replies are borrowed from another recorder.
        """
        is_recorded = judgement.recorded is not None or judgement.newly_failed is not None
        return not is_recorded and judgement.trace.slot.sample >= self.accepted

    def _changed(self) -> None:
        for known in map(vars, self._case.values()):
            for name in known.keys() & self._derived:
                del known[name]

    def _compared(self, own: list[Judgement]) -> list[Judgement]:
        return self.task.case.compare(self.variant, own, self._case, self.job) if own else []

    @cached_property
    def _split(self) -> tuple[list[Judgement], list[Finding]]:
        whole = self._compared(self.judgements)
        if not self.job.baseline:
            return whole, []
        gating = list(map(self._without_advisories, whole))
        pairs = zip(whole, gating, strict=True)
        return gating, [f for a, b in pairs for f in a.findings if f not in b.findings]

    def _without_advisories(self, judgement: Judgement) -> Judgement:
        if not (judgement.findings and self.job.baseline):
            return judgement
        is_accepted = judgement.trace.slot.sample < self.accepted
        return without_advisories(judgement, self.entry, is_accepted, self._is_users)

    def _is_users(self, check: str) -> bool:
        return check in self.task.case.invariants_made(self.job)

    def _origin(self, own: Sequence[Judgement]) -> Origin:
        """Of one sample."""
        source, newest = own[0].trace.source, None
        for each in [exchange for judgement in own for exchange in judgement.trace.exchanges]:
            if each.interaction and not each.replayed:
                return Origin(source, self.job.recorder.run, self.share)
            if each.interaction and (newest is None or each.interaction.origin.run > newest.run):
                newest = each.interaction.origin
        if newest:
            return newest
        # It called no model, and so belongs to whichever run the others do.
        others = (e.interaction for j in self.judgements for e in j.trace.exchanges)
        return Origin(source, max((e.origin.run for e in others if e), default=1), self.share)
