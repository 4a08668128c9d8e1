"""The samples of one variant, and the evidence that they make."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from invary_ci.base.problem import Problem
from invary_ci.calls.cassette import FormerRequest, Interaction
from invary_ci.checks.check import CHECKS
from invary_ci.checks.finding import Finding
from invary_ci.gate.decide import decide
from invary_ci.gate.evidence import Decision, Evidence, Sample
from invary_ci.gate.origin import Origin, Source
from invary_ci.gate.shares import share_with_nights
from invary_ci.run import accepted
from invary_ci.run.calls import Calls
from invary_ci.run.kind import Judged, Kind
from invary_ci.run.meter import Meter

if TYPE_CHECKING:
    from invary_ci.nights.history import Past

_DERIVED = ("recognised", "_split", "evidence", "decision")


class Samples:
    def __init__(self, kind: Kind[Any], variant: str, case: Mapping[str, Samples]) -> None:
        """`case` has all the case's variants, since one may be judged by another."""
        self.kind, self.job, self.variant, self._case = kind, kind.job, variant, case
        self.entry, self.identity = kind.job.entry(variant), kind.whole_identity(variant)
        self.meter = Meter(kind.job.provider.prices)
        self.observations: list[Any] = []
        self.calls: list[Calls] = []
        self.share: float | None = None
        self.can_take = True  # no longer, once a confirming sample could not be had
        self.empty_rounds = 0  # of confirming, in a row, that gave no sample
        self._former: list[tuple[Calls, Any]] = []
        self._repeats: list[tuple[Calls, Any]] = []

    async def take(self, count: int, source: Source) -> None:
        numbers = range(len(self.calls), len(self.calls) + count)
        if not numbers:
            return
        calls = [Calls(self.job, self.meter, self.variant, number, source) for number in numbers]
        self.observations += await self.job.together(self.kind.take(self.variant, c) for c in calls)
        self.calls += calls
        self._changed()
        if source == "confirm" and any(c.is_live or c.is_unrecorded for c in calls):
            self.can_take = not any(j.problem for c, j in self.judged if c.number in numbers)

    async def repeat(self, numbers: Sequence[int]) -> None:
        """Runs the user's code again on the replies of these samples. No usage counts twice."""
        calls = [Calls(self.job, Meter(None), self.variant, n, "confirm") for n in numbers]
        taken = await self.job.together(self.kind.take(self.variant, each) for each in calls)
        self._repeats += zip(calls, taken, strict=True)
        self._changed()
        # Or else the gate would ask for the same again, without end.
        judged = [one for _, one in self._judge(calls, taken) if not one.problem]
        self.can_take = len(judged) == len(calls)

    def repeatable(self, count: int) -> list[int]:
        """Where the user's code has failed in a replay, the samples that stand in for new ones."""
        later = [(c.number, j) for c, j in self.judged if c.number >= self.recognised]
        if self.job.recorder.client or not any(judged.may_vary for _, judged in later):
            return []
        done = sum(calls.number >= self.recognised for calls, _ in self._repeats)
        return [later[(done + at) % len(later)][0] for at in range(count)]

    async def take_former(self, count: int) -> None:
        await self._take_former([None] * count)

    async def replay_former(self) -> None:
        if self._former_body:
            await self._take_former(self.job.recorder.former_calls(self.variant, self._former_body))

    def allot(self, share: float) -> None:
        self.share = share_with_nights(share, len(self.past.rows) if self.past else 0)
        self._changed()

    def tell_recorder(self) -> None:
        """What a replay needs to decide alike."""
        recorder = self.job.recorder
        for calls in (calls for calls in self.calls if calls.is_live):
            for name in self.kind.recorded_as(self.variant):
                recorder.origins[name, calls.number] = self._origin(calls)
        if self.former_request:
            recorder.former_requests[self.variant] = self.former_request

    def recorded_sources(self) -> list[Source]:
        request, names = self.kind.first_request(self.variant), self.kind.recorded_as(self.variant)
        first_calls = min((self.job.recorder.first_calls(name, request) for name in names), key=len)
        return [each.origin.source for each in first_calls]

    @cached_property
    def former_request(self) -> FormerRequest | None:
        request = self.kind.first_request(self.variant)
        if self.entry is None or request is None or not self.kind.can_take_former():
            return None
        return accepted.former_request(self.job, self.entry, request)

    @cached_property
    def past(self) -> Past | None:
        options = self.job.options
        if options.history is None:
            return None
        from invary_ci.nights.rows import past_of

        return past_of(self, options.history, options.night)

    @cached_property
    def recognised(self) -> int:
        if self.entry is None or self.kind.repeats_itself():
            return len(self.calls) if self.entry else 0
        names = self.kind.recorded_as(self.variant)
        return accepted.recognised(self.job, self.entry, names, self.calls)

    @property
    def newest(self) -> list[Any]:
        runs = [self._origin(calls).run for calls in self.calls]
        last = max(runs, default=0)
        return [each for each, run in zip(self.observations, runs, strict=True) if run == last]

    @property
    def former_calls(self) -> list[Calls]:
        return [calls for calls, _ in self._former]

    @property
    def is_replayed(self) -> bool:
        return not any(calls.is_live or calls.is_unrecorded for calls in self.calls)

    @property
    def has_live_screening(self) -> bool:
        return any(calls.is_live and calls.source == "screen" for calls in self.calls)

    @property
    def screened(self) -> int:
        """The samples of its newest screening."""
        runs = [s.origin.run for s in self.evidence.samples if s.origin.source == "screen"]
        return runs.count(max(runs, default=0))

    @property
    def judged(self) -> list[tuple[Calls, Judged]]:
        return self._split[0]

    @property
    def advisories(self) -> list[Finding]:
        return self._split[1]

    @property
    def problem(self) -> Problem | None:
        for calls, judged in self.judged:
            if (problem := judged.problem) and calls.source == "confirm":
                cause = f"more samples are needed to tell a change from noise, and {problem.cause}"
                return Problem(problem.kind, cause, problem.remedy)
            if problem:
                return problem
        return None

    @cached_property
    def evidence(self) -> Evidence:
        former = self._judge([calls for calls, _ in self._former], [o for _, o in self._former])
        former = ((calls, self._without_advisories(calls, judged)) for calls, judged in former)
        samples = [self._sample(*pair) for pair in (*self.judged, *former) if not pair[1].problem]
        again = self._judge([calls for calls, _ in self._repeats], [o for _, o in self._repeats])
        repeats = [
            self._sample(c, self._without_advisories(c, j)) for c, j in again if not j.problem
        ]
        if later := [each for each in repeats if each.number >= self.recognised]:
            last = replace(max((s.origin for s in samples), key=lambda o: o.run), source="confirm")
            samples += [replace(each, origin=last) for each in later]
        return Evidence(
            samples=samples,
            repeats=[each for each in repeats if each.number < self.recognised],
            unjudged=sum(judged.problem is not None for _, judged in self.judged),
            entry=self.entry,
            has_baseline=self.job.baseline is not None,
            pass_rate=self.job.case.pass_rate,
            recognised=self.recognised,
            input=self.identity.input,
            conditions=self.identity.conditions,
            has_former_request=self._former_body is not None,
            past=self.past,
        )

    @cached_property
    def decision(self) -> Decision:
        return decide(self.evidence, self.job.plan.policy)

    @cached_property
    def _former_body(self) -> bytes | None:
        """Under another `expect`, its replies would fail for no fault of the model's."""
        if self.entry is None or self.entry.expect not in ("", self.identity.expect):
            return None
        return self.former_request.body.encode(errors="replace") if self.former_request else None

    async def _take_former(self, recorded: list[Any]) -> None:
        body, first = self._former_body, len(self._former)
        assert body is not None
        replies: Iterator[tuple[int, Interaction | None]] = enumerate(recorded, first)
        calls = [Calls(self.job, self.meter, self.variant, n, "former", got) for n, got in replies]
        taken = await self.job.together(self.kind.take_former(self.variant, body, c) for c in calls)
        self._former += zip(calls, taken, strict=True)
        self._changed()

    def _changed(self) -> None:
        for samples in self._case.values():
            for name in _DERIVED:
                samples.__dict__.pop(name, None)

    def _judge(self, calls: list[Calls], observations: list[Any]) -> Iterator[tuple[Calls, Judged]]:
        judged = self.kind.judge(self.variant, observations, self._case) if calls else ()
        return ((each, one) for each, own in zip(calls, judged, strict=True) for one in own)

    @cached_property
    def _split(self) -> tuple[list[tuple[Calls, Judged]], list[Finding]]:
        whole = list(self._judge(self.calls, self.observations))
        gating = [(calls, self._without_advisories(calls, judged)) for calls, judged in whole]
        pairs = zip(whole, gating, strict=True)
        return gating, [f for (_, a), (_, b) in pairs for f in a.findings if f not in b.findings]

    def _without_advisories(self, calls: Calls, judged: Judged) -> Judged:
        """A check that the baseline does not list only advises, on the accepted replies."""
        is_accepted = calls.source != "former" and calls.number < self.recognised
        if not (judged.findings and (entry := self.entry) and is_accepted):
            return judged

        def gates(check: str) -> bool:
            return check in entry.checks or check not in CHECKS or self._is_users(check)

        findings = tuple(f for f in judged.findings if gates(f.caused_by or f.check))
        subjects = frozenset(pair for pair in judged.subjects if gates(pair[0]))
        problem = judged.problem if findings else None
        return replace(judged, findings=findings, subjects=subjects, problem=problem)

    def _is_users(self, check: str) -> bool:
        """Invariants judge replies, and so in an episode the name is the built-in check's."""
        invariants = () if self.kind.is_episode else self.job.check_settings.invariants
        return any(check == each.name for each in invariants)

    def _origin(self, calls: Calls) -> Origin:
        if calls.is_live:
            run = self.job.recorder.run
            return Origin(calls.source, run, self.share)
        if calls.stored_origin:
            return calls.stored_origin
        # It called no model, and so belongs to whichever run the others do.
        runs = (other.stored_origin.run for other in self.calls if other.stored_origin)
        return Origin(calls.source, max(runs, default=1), self.share)

    def _sample(self, calls: Calls, judged: Judged) -> Sample:
        findings = judged.findings
        failed = frozenset([f.check for f in findings if f.is_cause] or [f.check for f in findings])
        origin, answer = self._origin(calls), judged.answer
        seen = judged.subjects, answer, judged.made_call, calls.model
        may_vary = judged.may_vary and not calls.is_live
        own = frozenset(check for check in failed if self._is_users(check))
        return Sample(calls.number, origin, failed, *seen, may_vary, invariants=own)
