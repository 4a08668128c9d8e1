"""The samples of one result: drawn, counted, and drawn again while that can change the verdict."""

import hashlib
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from itertools import takewhile

from invary_ci.base.problem import Problem
from invary_ci.base.stats import Counts
from invary_ci.base.text import counted
from invary_ci.calls.cassette import Slot
from invary_ci.calls.recorder import Exchange
from invary_ci.checks.finding import Finding, distinct
from invary_ci.gate.baseline import Entry
from invary_ci.gate.compare import Tally, assess, assess_exactly, find_drop
from invary_ci.results.result import Change, Result, Status, Traffic
from invary_ci.run.job import Job
from invary_ci.run.meter import Meter

_MOST_PER_CHECK = 5


@dataclass(frozen=True, slots=True)
class Sample:
    findings: tuple[Finding, ...] = ()
    answer: str | None = None
    problem: Problem | None = None  # set: the sample was not judged

    @classmethod
    def judged(cls, findings: tuple[Finding, ...], answer: str | None = None) -> "Sample":
        """A check that gave no verdict keeps a sample from passing, but not from failing."""
        if findings and all(finding.state == "inconclusive" for finding in findings):
            cause = f"{findings[0].check}: {findings[0].evidence}"
            remedy = "Simplify the schema or the pattern, or switch the check off."
            return cls(findings, answer, Problem("unjudgeable", cause, remedy))
        return cls(findings, answer)


class Series:
    """`take` makes the sample of a given number, and sends its calls through `ask`."""

    def __init__(
        self,
        job: Job,
        variant: str,
        first_request: bytes | None,
        take: Callable[["Series", int], Awaitable[Sample]],
    ) -> None:
        self.job, self.variant, self.first_request = job, variant, first_request
        self.entry = job.entry(variant)
        self.meter = Meter(job.provider.prices)
        self.samples: list[Sample] = []
        # A kind that can judge a sample only once it has seen others replaces this.
        self.grade: Callable[[Sample], tuple[Finding, ...]] = lambda sample: sample.findings
        self._take = take
        self._digests: dict[int, bytes] = {}
        self._traffic: dict[int, Traffic] = {}
        self._screened: int | None = None
        self._change: Change | None = None
        self._former_answer: str | None = None
        self._improved = False
        self._undecided: Problem | None = None

    async def ask(self, request: bytes, sample: int, turn: int = 0) -> Exchange:
        extra = self._screened is not None and sample >= self._screened
        exchange = await self.job.recorder.ask(request, Slot(self.variant, sample, turn), extra)
        self.meter.add(exchange)
        body = exchange.interaction.body if exchange.interaction else b""
        if body and not turn:
            self._digests[sample] = _digest(body)
        if self.job.options.keep_traffic:
            self._traffic[sample] = Traffic.of(request, body)
        return exchange

    async def screen(self) -> None:
        count = planned_samples(self.job, self.variant, self.first_request)
        await self.draw(count)
        self._screened = count

    async def draw(self, count: int) -> bool:
        """Whether all of them could be judged."""
        numbers = range(len(self.samples), len(self.samples) + count)
        drawn = await self.job.together(self._take(self, number) for number in numbers)
        self.samples += drawn
        return not any(sample.problem for sample in drawn)

    @property
    def judged(self) -> list[Sample]:
        return [sample for sample in self.samples if not sample.problem]

    def commonest_answer(self) -> tuple[str | None, int]:
        answers = [sample.answer for sample in self.judged if sample.answer is not None]
        commonest = max(dict.fromkeys(answers), key=answers.count, default=None)
        return commonest, 0 if commonest is None else answers.count(commonest)

    def tally(self, first: int | None = None) -> Tally:
        graded = [self.grade(sample) for sample in self.samples[:first] if not sample.problem]
        failed: dict[str, int] = {}
        for findings in graded:
            for check in dict.fromkeys(f.check for f in findings if f.is_cause):
                failed[check] = failed.get(check, 0) + 1
        return Tally(Counts(graded.count(()), len(graded)), failed)

    async def answer_changed(self) -> bool:
        """Whether the baseline's answer has surely given way to another."""
        entry = self.entry
        if entry is None or entry.answer is None or not self.judged:
            return False

        def same() -> Counts:
            return Counts(sum(s.answer == entry.answer for s in self.judged), len(self.judged))

        exact = self._has_same_replies(entry) or self._is_single
        fell = exact or await self._confirm(Counts(entry.answered, entry.samples), same)
        if fell and self.commonest_answer()[1] > same().passed:
            self._former_answer = entry.answer
        return self._former_answer is not None

    async def settle(self) -> None:
        """Compares with the baseline."""
        entry, pass_rate, test = self.entry, self.job.case.pass_rate, self.job.plan.test
        if entry is None:
            self._change = None if self.job.baseline is None else "new"
            return
        if not self.judged:
            return
        same = self._has_same_replies(entry)
        if same or self._is_single:
            self._change = assess_exactly(entry, self.tally(entry.samples), pass_rate, same)
            self._improved = self._change == "fixed"
            if self._change == "regressed" or len(self.samples) <= entry.samples:
                return
        if self.job.options.confirm_changes:
            await self.answer_changed()
            self._improved = entry.status == "fail" and await self._confirm(
                entry.counts.mirrored(), lambda: self.tally().counts.mirrored()
            )
        can_draw = True
        while (found := assess(entry, self.tally(), pass_rate, test)).more and can_draw:
            can_draw = await self.draw(found.more)
        self._change = found.change
        if found.change == "fixed" and self.job.options.confirm_changes and not self._improved:
            self._change = "unchanged"
        collapsed = not entry.counts.failed and not self.tally().counts.passed
        if found.change == "suspect" and collapsed and not found.more:
            cause = (
                f"every sample fails, but a baseline of {counted(entry.samples, 'sample')} "
                "is too small to tell that from noise"
            )
            flags = f"--mode record --samples {test.samples_needed()}"
            remedy = f"On a good version, run `{self.job.command(flags)}` and accept it."
            self._undecided = Problem("undecided", cause, remedy)

    def result(self) -> Result:
        job, entry, tally = self.job, self.entry, self.tally()
        status, meter = self._status(tally.counts), self.meter
        answer, answered = self.commonest_answer()
        graded = [s.findings if s.problem else self.grade(s) for s in self.samples]
        is_new_evidence = entry and not self._has_same_replies(entry)
        judged_at_all = status != "inconclusive" or self._change == "new"
        return Result(
            suite=job.suite.name,
            case=job.case.name,
            variant=self.variant,
            provider=job.provider.name,
            kind=job.suite.kind,
            status=status,
            passed=tally.counts.passed,
            samples=tally.counts.samples,
            change=self._change if judged_at_all else None,
            file=job.case.file or job.suite.file,
            line=job.case.line,
            findings=distinct((f for findings in graded for f in findings), _MOST_PER_CHECK),
            failed=dict(tally.failed),
            problem=self._problem(),
            pass_rate=job.case.pass_rate,
            before=entry.counts if entry else None,
            screening=self.tally(self._screened).counts if is_new_evidence else None,
            reason=entry.reason if entry and self._change == "known" else None,
            answer=answer,
            answered=answered,
            answer_before=entry.answer if entry else None,
            former_answer=self._former_answer,
            models=tuple(sorted(meter.models)),
            fingerprints=tuple(sorted(meter.fingerprints)),
            recorded=meter.recorded,
            usage=meter.usage,
            replies=self._replies(len(self.samples)),
            improved=self._improved,
            traffic=self._traffic.get(next((n for n, found in enumerate(graded) if found), 0)),
        )

    @property
    def _is_single(self) -> bool:
        return len(self.samples) == 1

    async def _confirm(self, before: Counts, now: Callable[[], Counts]) -> bool:
        can_draw = True
        while (drop := find_drop(before, now(), self.job.plan.test)).more and can_draw:
            can_draw = await self.draw(drop.more)
        return drop.state == "confirmed"

    def _status(self, counts: Counts) -> Status:
        unjudged = len(self.samples) - counts.samples
        at_best = counts.plus(passes=unjudged)
        if self._change == "regressed" or not at_best.meets(self.job.case.pass_rate):
            return "fail"
        return "inconclusive" if unjudged else "pass"

    def _problem(self) -> Problem | None:
        number, problem = next(
            ((n, sample.problem) for n, sample in enumerate(self.samples) if sample.problem),
            (0, self._undecided),
        )
        if problem and self._screened and number >= self._screened:
            cause = f"more samples are needed to tell a change from noise, and {problem.cause}"
            return Problem(problem.kind, cause, problem.remedy)
        return problem

    def _has_same_replies(self, entry: Entry) -> bool:
        return bool(entry.replies) and entry.replies == self._replies(entry.samples)

    def _replies(self, count: int) -> str:
        if any(number not in self._digests for number in range(count)):
            return ""
        return _joined(self._digests[number] for number in range(count))


def planned_samples(job: Job, variant: str, first_request: bytes | None) -> int:
    """A replay takes all that the recording screened, so that it reaches the same verdict."""
    options, entry = job.options, job.entry(variant)
    at_least = entry.samples if entry and options.at_least == "baseline" else 0
    if options.samples:
        return max(options.samples, at_least)
    recorded = job.recorder.first_calls(variant, first_request)
    if options.at_least == "recorded":
        at_least = len(recorded)
    screened = max(
        job.case.samples, at_least, len(list(takewhile(lambda e: not e.extra, recorded)))
    )
    if entry and screened < entry.samples <= len(recorded):
        accepted = _joined(_digest(each.body) for each in recorded[: entry.samples])
        return entry.samples if accepted == entry.replies else screened
    return screened


def _digest(body: bytes) -> bytes:
    return hashlib.sha256(body).digest()


def _joined(digests: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(digests)).hexdigest()[:12]
