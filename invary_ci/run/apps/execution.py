"""What all kinds with an application share: running one sample, and judging its model calls."""

import json
import os
from asyncio import Semaphore
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.base.errors import InvaryError
from invary_ci.base.files import is_inside
from invary_ci.base.problem import Problem
from invary_ci.base.text import clip, counted, first_of
from invary_ci.calls.cassette import Slot
from invary_ci.calls.recorder import Exchange
from invary_ci.checks.finding import Finding
from invary_ci.checks.replies.judge import judge_reply
from invary_ci.gate.baseline import Entry
from invary_ci.proxy.recording import Recording
from invary_ci.report.advice import command
from invary_ci.run.apps.changed_calls import lost_reads, lost_write, recounted_writes
from invary_ci.run.calls import Calls
from invary_ci.run.job import Job
from invary_ci.run.kind import Judged
from invary_ci.suite.apps.app import App
from invary_ci.suite.apps.inputs import Input
from invary_ci.suite.request_contract import contract_of
from invary_ci.targets.ending import Ending, advice_on, failure_of, setup_problem
from invary_ci.targets.runner import Launch, Pool
from invary_ci.wire.reply import Reply

_SAMPLES_FOR_A_WORKER = 16  # about what one more import costs, in forks


class Execution(Struct, frozen=True):
    ending: Ending
    recording: Recording
    findings: tuple[Finding, ...] = ()
    problem: Problem | None = None
    has_failed: bool = False  # the code itself, which so has no answer
    lost_write: Problem | None = None

    @property
    def replies(self) -> list[Reply]:
        return [call.reply for call in self.recording.chats]

    def judged(self, more: Sequence[Finding] = (), answer: str | None = None) -> Judged:
        if self.problem:
            return Judged(problem=self.problem)
        judged = Judged.of((*self.findings, *more), answer)
        # A limit or an import would cost too much to meet again, or be met the same way.
        error = self.ending.error
        may_vary = self.has_failed and not self.ending.limit and not (error and error.at_import)
        return Judged(judged.findings, answer, judged.problem, may_vary=may_vary)

    def held_to_recording(self, judged: Judged, entry: Entry | None) -> Judged:
        """A new failure says more than a lost call does, but a known one must not hide it."""
        is_news = any(not entry or each.check not in entry.failed for each in judged.findings)
        if self.lost_write and not judged.problem and not is_news:
            return Judged(problem=self.lost_write)
        return judged


class Application:
    """The user's code, for one case at one provider. `check` is failed when the code itself is."""

    def __init__(self, job: Job, app: App, check: str) -> None:
        self._job, self._app, self._check = job, app, check
        self._warnings: set[str] = set()

    @property
    def warnings(self) -> list[str]:
        return sorted(self._warnings)

    def source_files(self) -> list[Path]:
        root, app = self._job.plan.project.root, self._app
        module = (app.function or "").rpartition(":")[0]
        words = [module, module.replace(".", "/") + ".py", *(app.command or ())[1:]]
        named = (root / word for word in words if len(word) < 200 and "\0" not in word)
        return [path for path in named if is_inside(path, root)]

    async def give(self, turns: Sequence[Input], variant: str, calls: Calls) -> Execution:
        given = json.dumps(turns)
        if self._app.command:
            lines = (t if isinstance(t, str) else json.dumps(t, ensure_ascii=False) for t in turns)
            given = "\n".join(lines) + ("\n" if len(turns) > 1 else "")
        execution = await self.run(given, "\n".join(_texts(turns)), variant, calls)
        if not execution.problem and not execution.has_failed:
            calls.note_returned(execution.ending.output, execution.recording.stable)
        return execution

    async def run(self, given: str, fixed_text: str, variant: str, calls: Calls) -> Execution:
        job, resources = self._job, self._job.resources
        pool = resources.shared(Pool)
        key = job.suite.name, job.provider.name
        if key not in pool.launches:
            launch = Launch(
                self._app, job.plan.project, job.recorder.providers, job.options.mode == "replay"
            )
            pool.launches[key] = launch, Semaphore(self._width())
        launch, places = pool.launches[key]
        recording = Recording(
            job.recorder, Slot(variant, calls.number), self._app, fixed_text, calls.count
        )
        alone = resources.shared_state if self._app.runs_alone else nullcontext()
        data = given.encode(errors="replace")
        async with places, alone, pool.runner(launch) as runner:
            ending = await runner.run(data, recording)
        self._note(ending, launch)
        self._note_own_model(recording)
        return self._judge(ending, recording, variant, calls)

    def _width(self) -> int:
        job, app = self._job, self._app
        if app.runs_alone or app.workers:
            return app.workers or 1
        if job.recorder.client:
            return min(job.recorder.client.width, job.options.concurrency or 8)
        cores = job.options.concurrency or os.cpu_count() or 1
        own = (
            t.case for t in job.plan.tasks if t.suite is job.suite and t.provider is job.provider
        )
        samples = sum(job.options.samples_for(c.samples) * len(c.variant_names) for c in own)
        return cores if app.command else min(cores, 1 + samples // _SAMPLES_FOR_A_WORKER)

    def _note(self, ending: Ending, launch: Launch) -> None:
        job = self._job
        if ending.left_running and not ending.limit:
            names = first_of([f"`{name}`" for name in ending.left_running], 5)
            self._warnings.add(
                f"`{job.suite.name} / {job.case.name}` left {names} running, which was stopped."
            )
        if launch.fork_obstacle and not launch.is_replay:
            self._warnings.add(
                f"The code of `{job.suite.name}` is imported anew for each sample, which is "
                f"slower, because {launch.fork_obstacle}."
            )

    def _note_own_model(self, recording: Recording) -> None:
        """Or else a new `model` in invary.yaml would pass without ever being asked."""
        job = self._job
        asked = sorted({call.request.model for call in recording.chats if call.request} - {""})
        if asked and job.provider.model not in asked and not self._app.network.states_model:
            self._warnings.add(
                f"The code of `{job.suite.name}` names its own model (`{clip(', '.join(asked))}`), "
                f"so the model of the provider `{job.provider.name}` (`{job.provider.model}`) is "
                "not tested. To test it, set `model: provider` under `app`. If this is meant, set "
                "`model: own`."
            )

    @cached_property
    def _models_named_before(self) -> set[str]:
        return {each.named_model for each in self._job.earlier.interactions} - {""}

    def _untested_model(self, recording: Recording) -> Problem | None:
        """`model: provider` keeps a change of the code's model out of every request."""
        job, named = self._job, {call.named_model for call in recording.chats} - {""}
        untested = named - {provider.model for provider in job.suite.providers}
        before = self._models_named_before if untested else set()
        if not before or untested <= before:
            return None
        now, was = (clip(", ".join(sorted(each))) for each in (untested - before, before))
        remedy = "To test it, give a provider that model in invary.yaml."
        # A provider that was a stand-in all along says as much about the new model as the old.
        if job.provider.model not in before - named or job.options.mode not in (
            "replay",
            "missing",
        ):
            self._warnings.add(
                f"The code of `{job.suite.name}` now names the model `{now}`, was `{was}`. Under "
                f"`model: provider` that model is never asked. {remedy}"
            )
            return None
        cause = (
            f"your code now names the model {now}, but under model: provider the replies are "
            f"still those of {job.provider.model}"
        )
        again = command("run", job.suite.name)
        remedy += f" If it is not meant to be tested: `{again} --mode record`"
        return Problem("unjudgeable", cause, remedy)

    def _judge(self, ending: Ending, recording: Recording, variant: str, calls: Calls) -> Execution:
        job = self._job
        failure = failure_of(ending, self._app, job.plan.project.root)
        problem = recording.problem or setup_problem(ending, self._app)
        if failure or ending.skipped:
            problem = problem or (None if ending.limit else recording.provider_error)
        elif not calls.digests and job.recorder.calls_of(variant, calls.number):
            problem = problem or self._no_call_now()
        if problem := problem or self._untested_model(recording):
            return Execution(ending, recording, problem=problem)
        findings = [self._failed(failure, ending, recording)] if failure else []
        try:
            findings += self._judge_calls(recording.chats, calls)
        except InvaryError as error:
            cause = f"a request's schema cannot be used: {error.cause}"
            return Execution(ending, recording, problem=Problem("unjudgeable", cause, error.remedy))
        applied = job.check_settings.apply(findings)
        if failure and not any(finding.check == self._check for finding in applied):
            remedy = f"Mend the code, or switch `{self._check}` on."
            return Execution(ending, recording, problem=Problem("unjudgeable", failure, remedy))
        ended_early = failure or ending.skipped or ending.is_expected_to_fail
        lost = None if ended_early else self._compare_with_recording(recording, variant, calls)
        return Execution(ending, recording, applied, has_failed=bool(failure), lost_write=lost)

    def _failed(self, failure: str, ending: Ending, recording: Recording) -> Finding:
        advice = advice_on(ending, self._app)
        if recording.unanswered:
            address = min(recording.unanswered)
            failure = f"nothing listens at {address}, which the app called, and then: {failure}"
            advice = "Start that service, or list it as `record` in `app.hosts`."
        return Finding(self._check, recording.stable(failure), advice=advice)

    def _compare_with_recording(
        self, recording: Recording, variant: str, calls: Calls
    ) -> Problem | None:
        job = self._job
        title = f"`{job.suite.name} / {job.case.name}`"
        if calls.is_live:
            before = job.recorder.calls_of(variant, calls.number)
            self._warnings.update(recounted_writes(title, before, recording.interactions))
            return None
        unmade = recording.unmade()
        if not (lost := lost_write(job, unmade)):
            self._warnings.update(lost_reads(title, unmade))
        return lost

    def _judge_calls(self, answered: Sequence[Exchange], calls: Calls) -> list[Finding]:
        found: list[Finding] = []
        for number, call in enumerate(answered, 1):
            assert call.request is not None
            judgement = judge_reply(call.reply, contract_of(call.request), self._job.check_settings)
            calls.meter.valid_calls += judgement.valid_calls
            which = f"model call {number} of {len(answered)}: " if len(answered) > 1 else ""
            found += [replace(f, evidence=which + f.evidence) for f in judgement.findings]
        return found

    def _no_call_now(self) -> Problem:
        recorder = self._job.recorder
        cause = (
            f"no model call came through Invary, and {recorder.name} has "
            f"{counted(len(recorder.cassette.interactions), 'call')}"
        )
        remedy = (
            "If the code now answers from a cache, clear that with `app.reset`. If it needs no "
            "model here any more, delete the cassette."
        )
        return Problem("unjudgeable", cause, remedy)


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    else:
        yield str(value)
