"""The one sampling loop: screen every case, share out the false-alarm rate, and take what the gate
needs until it has decided.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Iterator, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from invary_ci.calls.journal import forget
from invary_ci.gate.decide import is_doubtful
from invary_ci.gate.evidence import Past, counts_of
from invary_ci.gate.falls import smoothed
from invary_ci.gate.shares import Allotment, is_large_screening
from invary_ci.project.config import Project
from invary_ci.project.providers import Provider
from invary_ci.proxy.recording import is_write
from invary_ci.results.report import Report
from invary_ci.results.result import grouped
from invary_ci.run.brake import Brake
from invary_ci.run.conclude import nothing_tried, report_of
from invary_ci.run.concurrency import at_once, in_own_loop, on_all_cores
from invary_ci.run.finish import Finished, finish, usage_of
from invary_ci.run.job import CaseKey, Job, Options, Resources
from invary_ci.run.plan import Plan, make_plan
from invary_ci.run.renames import case_key
from invary_ci.run.samples import Samples
from invary_ci.run.suite import Case, Suite, Target, Task
from invary_ci.run.variant_sampler import VariantSampler
from invary_ci.run.whole_suite import keep_suite_shifts, unjudged_if_untested
from invary_ci.trace import Judgement, Trace

if TYPE_CHECKING:
    from invary_ci.calls.client import Client

Progress = Callable[[int, int], None]  # tasks done, and in all
_TASKS_IN_A_ROW = 8  # a replay of prompts never waits, and would not notice Ctrl-C
_HELD_BACK = (
    "A case was not recorded again if your code now treats its recorded replies differently, "
    "since new replies would hide that. Mend the code or accept the change, and then record."
)


class Observer:
    """For those who hand the loop its cases, and want more of them than a report."""

    def past_of(self, samples: Samples) -> Past | None:
        return None

    def finished(self, samples: Samples, finished: Finished) -> Finished:
        return finished


def run_suites(
    project: Project, suites: Sequence[Suite], options: Options, progress: Progress | None = None
) -> Report:
    return run_plan(make_plan(project, suites, options), progress)


def run_plan(
    plan: Plan, progress: Progress | None = None, observer: Observer | None = None
) -> Report:
    finished = run_tasks(plan, progress, observer)
    if plan.tasks and not (finished or plan.shard):
        raise nothing_tried()
    report = report_of(plan, finished)
    keep_suite_shifts(plan, finished, report)
    return report


def run_tasks(
    plan: Plan, progress: Progress | None = None, observer: Observer | None = None
) -> list[Finished]:
    def run(tasks: Sequence[Task], progress: Progress | None = None) -> list[Finished]:
        return in_own_loop(_Run(replace(plan, tasks=tasks), progress, observer).execute())

    if held := _held_back(plan):
        done = run([task for task in plan.tasks if task.key not in held], progress)
        by_case = grouped(unjudged_if_untested(plan, done), lambda f: case_key(f.result.key))
        by_case |= held
        return [each for task in plan.tasks for each in by_case[task.key]]
    # The user's code has processes of its own already.
    if plan.options.mode != "replay" or observer or any(task.runs_code for task in plan.tasks):
        return unjudged_if_untested(plan, run(plan.tasks, progress))
    return on_all_cores(run, plan.tasks)


def _held_back(plan: Plan) -> dict[CaseKey, list[Finished]]:
    """New replies would hide what a change of the code does to the recorded ones."""
    if plan.options.mode != "record" or plan.options.confirm_changes:
        return {}
    tasks = [
        task
        for task in plan.tasks
        if task.suite.target.runs_code and task.suite.name in plan.baselines
        if (plan.cassettes / task.cassette).exists()
    ]
    replay = replace(plan, tasks=tasks, options=replace(plan.options, mode="replay", samples=1))
    finished = in_own_loop(_Run(replay, None, None).execute()) if tasks else []
    return {
        key: [replace(each, warnings=[*each.warnings, _HELD_BACK]) for each in own]
        for key, own in grouped(finished, lambda each: case_key(each.result.key)).items()
        if any(each.is_codes_doing for each in own)
    }


async def sample_once(
    target: Target, case: Case, provider: Provider, resources: Resources
) -> Judgement:
    """For a search, which chooses each case by what the last one gave, and has no baseline."""
    suite = Suite(name="", kind="", file="", providers=(provider,), target=target, cases=(case,))
    task, variant = Task(suite, case, provider), case.variants[0]
    samples = VariantSampler(task, variant, Job(resources, task.key, [provider], None), {})
    await samples.take(1, "screen")
    return samples.judgements[0]


class CaseSampler:
    """Every variant of one case at one provider."""

    def __init__(self, plan: Plan, task: Task, resources: Resources) -> None:
        self.task, self._policy, suite = task, plan.policy, task.suite
        baseline = plan.baselines.get(suite.name)
        self.job = Job(resources, task.key, suite.providers, baseline, task.cassette)
        self.variants: dict[str, Samples] = {}
        self._own = own.entries if (own := plan.own_baselines.get(suite.name)) else {}
        self._has_base = bool(plan.options.base_cassette)
        self.lesson: Any = None  # of its lead
        self._take_on(task.case)

    def _take_on(self, case: Case) -> None:
        task = self.task = self.task if case is self.task.case else replace(self.task, case=case)
        earlier = dict(self.variants)
        self.variants.clear()
        for each in case.variants:
            entry = self._own.get((case.name, each.name, task.provider.name))
            proposed = entry if self._has_base else None
            samples = earlier.get(each.name)
            samples = samples or Samples(
                task, each, self.job, self._policy, self.variants, proposed
            )
            samples.task, self.variants[each.name] = task, samples
            self.job.recorder.expect(each.inputs)

    async def screen(self, observer: Observer) -> None:
        case = self.task.case
        if lead := self.variants.get(case.lead):
            lead.past = observer.past_of(lead)
            await self._screen(lead)
            self.lesson = case.lesson_of(lead)
        if case.lead:
            own = self.task.key[1:]
            accepted = [variant for name, variant, at in self._own if (name, at) == own]
            self._take_on(case.after_lead(self.lesson, self.job, accepted))
        others = [each for each in self.variants.values() if each is not lead]
        for samples in others:
            samples.past = observer.past_of(samples)
        if others:
            await others[0].together(map(self._screen, others))

    @property
    def doubtful(self) -> list[Samples]:
        """Those that this run has screened, and that wait for their share of the rate."""
        every = self.variants.values()
        return [each for each in every if each.has_live_screening and is_doubtful(each.evidence)]

    def is_large(self, samples: Samples) -> bool:
        return is_large_screening(samples.screened, self._policy)

    def allot(self, allotment: Allotment, regressions: int) -> None:
        for samples in self.doubtful:
            if samples.decision.change != "regressed" or samples.share is None:
                samples.allot(allotment.share(self.is_large(samples), regressions))

    @property
    def needy(self) -> list[Samples]:
        every = self.variants.values()
        return [each for each in every if each.can_take and not each.decision.is_final]

    @property
    def lowest_rate(self) -> float:
        return min(smoothed(counts_of(each.decision.pooled)) for each in self.variants.values())

    async def confirm(self, brake: Brake | None = None) -> None:
        while needy := self.needy:
            await needy[0].together(self._confirm(each, brake) for each in needy)

    def save(self, finished: bool) -> None:
        if self.job.options.mode == "replay":
            return
        for samples in self.variants.values():
            samples.tell_recorder()
        self.job.recorder.save(finished)

    def close(self) -> None:
        """The variants refer to each other, which would keep the cassette's bodies in memory."""
        self.variants.clear()

    async def _screen(self, samples: Samples) -> None:
        """All that was recorded is taken, whatever the flags say, so that its verdict stands."""
        case = self.task.case
        if self.task.suite.target.lists_cases and await self._is_borrowed(samples):
            return
        whole, recorded = samples.wanted, samples.recorded_sources()
        # Only running the user's code shows whether it writes to a host.
        runs_code = self.task.suite.target.runs_code
        wanted = self.job.options.samples_for(case.samples) if runs_code else whole
        screened = next((n for n, source in enumerate(recorded) if source != "screen"), None)
        first = max(wanted, len(recorded)) if screened is None else screened
        await samples.take(first - len(samples.taken), "screen")
        # If a later turn has changed, the samples that confirmed the old one are of no use.
        if screened is not None and samples.is_replayed:
            await samples.take(len(recorded) - screened, "confirm")
        await samples.take(wanted - len(samples.taken), "screen")
        more = whole - len(samples.taken)
        if more > 0 and not any(j.problem or _writes(j.trace) for j in samples.judgements):
            await samples.take(more, "screen")
        for _ in range(case.more_tries if samples.has_live_screening else 0):
            if case.needs_another_try(samples.variant, samples.judgements, self.job):
                await samples.take(1, "screen")
        await samples.replay_former()

    async def _is_borrowed(self, samples: Samples) -> bool:
        """Another recorder's cassette holds one sample, and a replay then asks for no more."""
        job = self.job
        if job.options.mode != "replay" or not job.recorder.has_nothing_of_its_own:
            return False
        job.may_borrow = True
        await samples.take(1, "screen")
        job.may_borrow = False
        return bool(job.recorder.cassette.interactions) and not job.options.samples

    async def _confirm(self, samples: Samples, brake: Brake | None) -> None:
        decision = samples.decision
        if decision.need and not decision.repeat:
            is_replay = self.job.recorder.client is None
            if samples.was_left_unconfirmed if is_replay else brake and not brake.allows(samples):
                samples.stop()
                return
        if numbers := decision.repeat or samples.stand_ins(decision.need):
            await samples.repeat(numbers)
            return
        count = -(-decision.need // len(samples.inputs))
        former = [samples.take_former(count)] if decision.needs_former else []
        before = len(samples.evidence.samples)
        await samples.together([samples.take(count, "confirm"), *former])
        # An attack whose payload never arrives gives no sample, however often it is tried.
        is_empty = len(samples.evidence.samples) == before
        samples.empty_rounds = samples.empty_rounds + 1 if is_empty else 0
        samples.can_take &= samples.empty_rounds <= self.task.case.more_tries


class _Run:
    def __init__(self, plan: Plan, progress: Progress | None, observer: Observer | None) -> None:
        self._plan, self._progress = plan, progress or (lambda done, total: None)
        self._observer = observer or Observer()
        clients = open_clients([task.provider for task in plan.tasks], plan.options)
        self._resources = Resources(plan.project, plan.options, clients)
        for client in self._resources.clients.values():
            client.limits.halt = self._resources.journals.make_room
        for task in (task for task in plan.tasks if task.suite.target.runs_code):
            samples = plan.options.samples_for(task.case.samples) * len(task.case.variants)
            self._resources.planned[task.suite.name, task.provider.name] += samples
        # One that several cases share is screened once, even if it is not selected.
        self._leads: dict[CaseKey, asyncio.Task[CaseSampler]] = {}
        self._done: dict[int, list[Finished]] = {}
        self._unfinished: dict[int, CaseSampler] = {}
        self._small_screenings = 0

    async def execute(self) -> list[Finished]:
        self._progress(0, len(self._plan.tasks))
        try:
            await at_once(self._workers())
            if not self._resources.journals.error:
                await self._confirm_doubts()
                self._charge_unselected_leads()
        finally:
            for lead in self._leads.values():
                lead.cancel()
            await asyncio.gather(*self._leads.values(), return_exceptions=True)
            for sampler in self._unfinished.values():  # what was paid for is kept, after Ctrl-C too
                sampler.save(finished=False)
            await self._resources.aclose()
            self._resources.journals.release()
        if error := self._resources.journals.error:
            raise error
        if not self._plan.options.confirm_changes:  # a refresh has yet to write its files
            forget(self._resources.journals.spent)
        return [each for number in sorted(self._done) for each in self._done[number]]

    def _workers(self) -> Iterator[Coroutine[None, None, None]]:
        """All providers at once, each at its own pace. And all the cases that share their waits."""
        tasks = self._plan.tasks
        kinds = grouped(range(len(tasks)), lambda n: tasks[n].suite.target.takes_cases_at_once)
        yield from (self._work(iter([number])) for number in kinds.get(True, ()))
        for name, numbers in grouped(
            kinds.get(False, []), lambda n: tasks[n].provider.name
        ).items():
            client, queue = self._resources.clients.get(name), iter(numbers)
            width = client.width if client else self._plan.options.local_width
            for _ in range(min(width, len(numbers))):
                yield self._work(queue)

    async def _work(self, queue: Iterator[int]) -> None:
        left = takewhile(lambda _: not self._resources.journals.error, queue)
        for count, number in enumerate(left, 1):
            sampler = self._unfinished[number] = await self._screened(self._plan.tasks[number])
            if self._resources.clients:
                with_entry = (samples for samples in sampler.variants.values() if samples.entry)
                self._small_screenings += sum(not sampler.is_large(each) for each in with_entry)
            if sampler.doubtful or (self._resources.clients and sampler.needy):
                sampler.save(finished=False)
            else:
                await sampler.confirm()
                self._finish(number)
            if count % _TASKS_IN_A_ROW == 0:
                await asyncio.sleep(0)

    async def _screened(self, task: Task) -> CaseSampler:
        if not task.is_shared_lead:
            return await self._screen(task)
        if task.key not in self._leads:
            self._leads[task.key] = asyncio.create_task(self._screen(task))
        return await self._leads[task.key]

    async def _screen(self, task: Task) -> CaseSampler:
        sampler = CaseSampler(self._plan, task, self._resources)
        if task.case.shared_lead:
            lead = await self._screened(replace(task, case=task.case.shared_lead))
            sampler.lesson = lead.lesson
        try:
            await sampler.screen(self._observer)
        except BaseException:  # what was paid for is kept, even after Ctrl-C
            sampler.save(finished=False)
            raise
        if task.is_shared_lead:  # unless it is selected, nothing else saves it
            sampler.save(finished=self._plan.options.mode == "record")
        return sampler

    async def _confirm_doubts(self) -> None:
        waiting = [sampler for _, sampler in sorted(self._unfinished.items())]
        waiting.sort(key=lambda sampler: sampler.lowest_rate)
        doubtful = [(sampler, samples) for sampler in waiting for samples in sampler.doubtful]
        allotment = Allotment(
            in_baselines=self._plan.policy.results,
            small=self._small_screenings,
            doubtful=sum(not sampler.is_large(samples) for sampler, samples in doubtful),
        )
        regressions = _allot(waiting, allotment, 0)
        every = [samples for sampler in waiting for samples in sampler.variants.values()]
        brake = Brake(self._plan, every, [f.result for own in self._done.values() for f in own])
        # The worst first, and ever more at once, so that little is under way when one regresses.
        width = 1 if brake.is_on else len(waiting)
        while needy := [sampler for sampler in waiting if sampler.needy]:
            await at_once(sampler.confirm(brake) for sampler in needy[:width])
            width *= 2
            regressions = _allot(waiting, allotment, regressions)
        for number in list(self._unfinished):
            self._finish(number)

    def _finish(self, number: int) -> None:
        sampler = self._unfinished.pop(number)
        sampler.save(finished=True)
        finished = finish(sampler.variants)
        self._done[number] = list(map(self._observer.finished, sampler.variants.values(), finished))
        sampler.close()
        self._progress(len(self._done), len(self._plan.tasks))

    def _charge_unselected_leads(self) -> None:
        """Such a lead has no result, so what it spent is put down to one that needed it."""
        for (suite, _, provider), lead in self._leads.items():
            for usage in map(usage_of, lead.result().variants.values()):
                keys = ((task.suite.name, task.provider.name) for task in self._plan.tasks)
                done = (self._done[at] for at, key in enumerate(keys) if key == (suite, provider))
                if usage.live and (own := next(filter(None, done), None)):
                    result = replace(own[0].result, usage=own[0].result.usage + usage)
                    own[0] = replace(own[0], result=result)


def _allot(waiting: Sequence[CaseSampler], allotment: Allotment, regressions: int) -> int:
    """Raises the shares for as long as that names more regressions, and returns their number."""
    while True:
        for sampler in waiting:
            sampler.allot(allotment, regressions)
        decisions = (samples.decision for sampler in waiting for samples in sampler.doubtful)
        if (found := sum(each.change == "regressed" for each in decisions)) <= regressions:
            return regressions
        regressions = found


def _writes(trace: Trace) -> bool:
    return any(each.interaction and is_write(each.interaction) for each in trace.exchanges)


def open_clients(providers: Sequence[Provider], options: Options) -> dict[str, Client]:
    if options.mode == "replay":
        return {}
    from invary_ci.calls.client import Client, Limits  # it loads httpx

    limits = Limits(options.max_calls, options.concurrency)
    named = {each.name: each for each in providers}
    return {name: Client(provider, limits) for name, provider in named.items()}
