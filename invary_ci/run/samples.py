"""One variant's samples as evidence for the gate, and what a replay needs to decide alike."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from invary_ci.calls.cassette import FormerRequest, SampleKey, Slot, StandingFall
from invary_ci.common.caching import cached_property
from invary_ci.common.records import digest
from invary_ci.common.returned import ValueChange
from invary_ci.gate.baseline import Entry
from invary_ci.gate.behaviour import standing_after
from invary_ci.gate.decide import decide
from invary_ci.gate.evidence import (
    Decision,
    Evidence,
    Origin,
    Outcome,
    Past,
    Policy,
    Reference,
    Source,
)
from invary_ci.gate.shares import share_with_nights, suite_share, trait_share
from invary_ci.project.providers import NO_MODEL
from invary_ci.results.behaviour import Shift
from invary_ci.results.details import Fall
from invary_ci.run.baselines import request_digest
from invary_ci.run.job import Job
from invary_ci.run.same_replies import other_value, outcome_of, recorded_key
from invary_ci.run.suite import Task, Variant
from invary_ci.run.traits import Behaviour, reads_in
from invary_ci.run.usage import last_served
from invary_ci.run.variant_sampler import VariantSampler
from invary_ci.trace import Input, Judgement, Trace


class Samples(VariantSampler):
    _derived = (*VariantSampler._derived, "other_values", "_references", "evidence", "decision")

    def __init__(
        self,
        task: Task,
        variant: Variant,
        job: Job,
        policy: Policy,
        case: Mapping[str, Samples],
        proposed: Entry | None = None,
    ) -> None:
        super().__init__(task, variant, job, case, proposed)
        self.policy, self.behaviour = policy, Behaviour(task.case, variant, job, proposed)
        self.past: Past | None = None  # where a history is kept
        self.is_stopped = False  # since its run had surely failed
        self.empty_rounds = 0  # of confirming, in a row, that gave no sample

    def allot(self, share: float) -> None:
        share = share_with_nights(share, self.past.nights if self.past else 0)
        if share != self.share:
            self.share = share
            self._changed()

    def stop(self) -> None:
        self.is_stopped, self.can_take = True, False
        self._changed()

    @property
    def was_left_unconfirmed(self) -> bool:
        keys = (each.trace.slot.sample_key for each in self.judgements)
        return any(self.job.recorder.recorded(*key).unconfirmed for key in keys)

    def tell_recorder(self) -> None:
        recorder = self.job.recorder
        for number, own in enumerate(self.taken if recorder.client else ()):
            if any(each.trace.is_live for each in own):
                recorder.origins |= {(name, number): self._origin(own) for name in self.inputs}
        for each in self.judgements if recorder.client else ():
            # What is known of a replayed sample stays, or a recording would take in a break.
            if not (each.problem or each.trace.skipped or each.recorded or each.newly_failed):
                key = each.trace.slot.sample_key if each.trace.is_live else recorded_key(each.trace)
                recorder.note(*key, outcome=outcome_of(each, self.job))
            if again := each.trace.again:
                steady = tuple(sorted(reads_in(each.trace) & reads_in(again)))
                recorder.note(*each.trace.slot.sample_key, steady_reads=steady)
        if noted := self.standing:
            (key, standing), evidence = noted, self.evidence
            is_compared = self.decision.compared or self.decision.shifts
            recorder.note(
                *key,
                fall=standing.if_any(),
                unconfirmed=self.is_stopped and bool(self.decision.need),
                trait_share=evidence.trait_share if is_compared else 0.0,
                suite_share=evidence.suite_share if is_compared else 0.0,
            )
        if request := self.former_request:
            accepted_as = request_digest(self.job.provider, request)
            recorder.former_requests[self.variant] = FormerRequest(
                accepted_as, request.decode(errors="replace")
            )

    @property
    def screened(self) -> int:
        """The samples of its newest screening."""
        runs = [s.origin.run for s in self.evidence.samples if s.origin.source == "screen"]
        return runs.count(max(runs, default=0))

    @cached_property
    def other_values(self) -> dict[Slot, ValueChange]:
        """`accept` takes whatever the code returns, and so need not ask."""
        own = () if self.job.options.takes_edits else self.judgements
        return {j.trace.slot: found for j in own if (found := other_value(j, self.repeats, own))}

    @cached_property
    def evidence(self) -> Evidence:
        origins, judged = list(map(self._origin, self.taken)), self.judged
        samples = [self._outcome(j, origins[j.trace.slot.sample]) for j in judged if not j.problem]
        unjudged = len(judged) - len(samples)
        if self.former:
            samples += self._single_outcomes(self._compared(self.former))
        repeats = []
        if self.repeats:
            stand_ins = {j.trace.slot.sample for j in self.judged if self._has_no_outcome(j)}
            again = map(self._without_advisories, self._compared(self.repeats))
            for each in self._single_outcomes(again):
                if each.number in stand_ins:
                    last = max((s.origin for s in samples), key=lambda origin: origin.run)
                    samples.append(replace(each, origin=replace(last, source="confirm")))
                else:
                    repeats.append(each)
        fall, shifts, fall_from = self._standing_before(origins)
        is_live = any(each.trace.is_live for each in self.judgements)
        for_habits, for_suite, day = self._for_traits(is_live)
        return Evidence(
            samples=samples,
            repeats=repeats,
            unjudged=unjudged,
            entry=self.entry,
            has_baseline=self.job.baseline is not None,
            pass_rate=self.task.case.pass_rate,
            accepted=self.accepted,
            input=self.input_digest,
            conditions=self.conditions,
            has_former_request=self._former_input is not None,
            is_sampling=is_live and self.can_take,
            past=self.past,
            fall=fall,
            shifts=shifts,
            fall_from=fall_from,
            held=self.behaviour.held,
            reference=self._references[0],
            base=self._references[1],
            trait_share=for_habits,
            suite_share=for_suite,
            day=day,
            has_new_calls=is_live,
        )

    @cached_property
    def _references(self) -> list[Reference | None]:
        """Code is held exactly where its providers' replies are the accepted ones."""
        found: list[Reference | None] = []
        for entry in self.behaviour.entries:
            if not entry:
                found.append(None)
                continue
            accepted = self.accepted if entry is self.entry else self._accepted_by(entry)
            recorded, count = entry.recorded.traits, entry.recorded.covered
            may_be_same = self.task.suite.target.runs_code and len(self.taken) >= count
            if may_be_same and recorded.replies == self.replies_digest(count, with_hosts=False):
                is_all = self.job.provider is NO_MODEL
                found.append(Reference(entry.traits, accepted if is_all else count, recorded))
            else:
                found.append(Reference(entry.traits, accepted))
        return found

    def _for_traits(self, is_live: bool) -> tuple[float, float, str]:
        """The two shares, and the day. A replay keeps its recording's, however the project grew."""
        if not any(each.accepted < len(self.taken) for each in filter(None, self._references)):
            return 0.0, 0.0, ""
        calls = (e.interaction for j in self.judgements for e in j.trace.exchanges)
        day = max((each.recorded_at[:10] for each in calls if each), default="")
        keys = () if is_live else (each.trace.slot.sample_key for each in reversed(self.judgements))
        for stored in (self.job.recorder.recorded(*key) for key in keys):
            if stored.suite_share:
                return stored.trait_share, stored.suite_share, day
        nights, day = (self.past.nights, self.past.tonight) if self.past else (0, day)
        return trait_share(self.policy, nights), suite_share(self.policy), day

    def _standing_before(
        self, origins: Sequence[Origin]
    ) -> tuple[Fall | None, tuple[Shift, ...], int]:
        """And the first run that they do not count. A replay begins where its recording did."""
        if self.past:
            return None, self.past.shifts, 0
        if self.entry is None or self.accepted == len(self.taken):
            return None, (), 0
        stored = self.job.earlier.samples.items()
        falls = (each.fall for (name, _), each in stored if each.fall and name in self.inputs)
        last = max(falls, key=lambda each: each.run, default=None)
        if last is None or last.against != self._fall_against:
            return None, (), 0
        if any(each.trace.is_live for each in self.judgements):
            return last.after, last.shifts_after, min(last.run + 1, self.job.recorder.run)
        if all(each.run <= last.run for each in origins):
            return last.before, last.shifts_before, last.run
        return last.after, last.shifts_after, last.run + 1

    @property
    def standing(self) -> tuple[SampleKey, StandingFall] | None:
        """For its first new sample. Only the verdict changes what stands across a suite."""
        if not (slot := next((j.trace.slot for j in self.judgements if j.trace.is_live), None)):
            return None
        standing = StandingFall(self._fall_against, self.job.recorder.run)
        if self.past:
            return slot.sample_key, standing
        before, after = self.evidence, self.decision
        shifts = (*standing_after(after, before), *(each for each in before.shifts if each.cases))
        standing = replace(standing, before=before.fall, after=after.fall)
        return slot.sample_key, replace(standing, shifts_before=before.shifts, shifts_after=shifts)

    @cached_property
    def _fall_against(self) -> str:
        return digest(self.entry and self.entry.acceptance, self.input_digest)

    @cached_property
    def decision(self) -> Decision:
        return decide(self.evidence, self.policy)

    def _may_fail_by_chance(self, judgement: Judgement) -> bool:
        """Code that returns another value may do so only now and then."""
        is_code = judgement.newly_failed and not judgement.did_harm
        return bool(is_code and other_value(judgement, ()))

    async def _judged(self, given: Input, slot: Slot, source: Source) -> Judgement:
        """A replayed test's traits are read while the next test runs, or else the last round would
        wait for those of all. A new sample's must wait, since later ones may show more holes.
        """
        judgement = await super()._judged(given, slot, source)
        is_replayed_test = self.task.suite.target.lists_cases and not self.job.recorder.client
        if is_replayed_test and self.entry and not (judgement.problem or judgement.trace.skipped):
            self.behaviour.reading(judgement)
        return judgement

    def _single_outcomes(self, own: Iterable[Judgement]) -> list[Outcome]:
        return [self._outcome(each, self._origin([each])) for each in own if not each.problem]

    def _outcome(self, judgement: Judgement, origin: Origin) -> Outcome:
        trace, failed = judgement.trace, frozenset(judgement.failed if judgement.findings else ())
        has_other_value = trace.source != "former" and trace.slot in self.other_values
        # Only code has its outcomes kept up by `accept`. The entry speaks for a prompt's.
        is_stale = trace.given.request is not None and trace.slot.sample < self.accepted
        return Outcome(
            trace.slot.sample,
            origin,
            failed,
            judgement.subjects,
            judgement.answer,
            self.behaviour.made_call(judgement),
            last_served(trace.exchanges),
            (trace.may_vary and not trace.is_live) or self._may_fail_by_chance(judgement),
            frozenset(filter(self._is_users, failed)),
            None if is_stale else judgement.newly_failed,
            has_other_value,
            self.behaviour.reading(judgement) if self._needs_traits(trace) else None,
        )

    def _needs_traits(self, trace: Trace) -> bool:
        """A prompt's accepted replies have the accepted traits, so a usual replay reads none."""
        if trace.source == "former" or trace.is_partial:
            return False
        for each in self._references:
            if each and (each.recorded or trace.slot.sample >= each.accepted):
                return True
        return self.job.options.keep_entries
