"""The target that is the user's function or command: running a sample, and what came of it."""

import asyncio
import json
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import replace

from invary_ci.calls.cassette import Interaction, Slot
from invary_ci.checks.finding import Flaw
from invary_ci.common.errors import Problem
from invary_ci.common.node import Node
from invary_ci.common.text import clip, counted, first_of
from invary_ci.gate.evidence import Source
from invary_ci.project.reading import SuiteFile
from invary_ci.proxy.paths import Run
from invary_ci.proxy.recording import Recording, is_write, named_call
from invary_ci.proxy.second_run import SecondRun
from invary_ci.report.advice import command
from invary_ci.run.environment import with_keys
from invary_ci.run.job import Job
from invary_ci.run.judging import code_check
from invary_ci.run.refusals import refusal_in, unanswered_warning
from invary_ci.run.suite import files_named
from invary_ci.targets.app.ending import Ending, failure_of, setup_problem
from invary_ci.targets.app.failures import failures_in
from invary_ci.targets.app.runner import Launch, Pool, Runner
from invary_ci.targets.app.spec import APP, App, read_app
from invary_ci.targets.inputs import InputTarget, Turn, Turns
from invary_ci.trace import Input, Trace
from invary_ci.wire import azure
from invary_ci.wire.values import leaves

_SAMPLES_FOR_A_WORKER = 16  # about what one more import costs, in forks


@code_check(
    "Mend the code at that line, or make it handle this reply.",
    when=lambda trace: trace.given.check_on_failure == "app_finished",
)
def app_finished(trace: Trace) -> Iterator[Flaw]:
    """Your code answers with no exception or error code, and within its limits.

    The limits are `timeout`, `max_calls` and 8 MB of output. A service also fails if it answers 4xx
    or 5xx, sends an error event, lacks the `answer`, or ends.
    """
    if trace.error:
        yield trace.error


class ProgramTarget(InputTarget):
    """One that is a process, which a sandbox can also start. A subclass sets `app`."""

    app: App

    @property
    def program(self) -> App:
        return self.app

    def source_files(self, root: Path) -> Sequence[Path]:
        module = (self.app.function or "").rpartition(":")[0]
        return files_named(root, [module, module.replace(".", "/") + ".py", *self.app.command[1:]])

    async def run(self, given: Input, slot: Slot, source: Source, job: Job) -> Trace:
        assert isinstance(given, Turns)
        fixed_text = "\n".join(map(str, leaves(list(given.turns))))
        new = partial(Recording, job.recorder, slot, self.app, fixed_text)
        return await self._sample(new, partial(self._run_once, given, source, job), job)

    @property
    def _reads_lines(self) -> bool:
        """One for each turn, and not all its turns as JSON."""
        return bool(self.app.command)

    async def _sample(self, new: Callable[[], Recording], run: Run, job: Job) -> Trace:
        recording = new()
        return await job.paths[recording.first.variant].sample(recording, run)

    def _new_runner(self, job: Job) -> Callable[[Launch], Runner]:
        return Runner

    def _runners_worth_starting(self, samples: int) -> int:
        return sys.maxsize if self.app.command else 1 + samples // _SAMPLES_FOR_A_WORKER

    async def _run_once(
        self, given: Turns, source: Source, job: Job, recording: Recording
    ) -> Trace:
        app, new = self.app, self._new_runner(job)
        launch, places = job.of_suite(launch_of, app, job), job.of_suite(self._places, job)
        if isinstance(recording, SecondRun):
            launch = launch.for_second_runs()
        alone = job.resources.shared_state if app.runs_alone else nullcontext()
        async with places, alone, job.resources.shared(Pool).runner(launch, new) as runner:
            start = time.monotonic()
            ending = await runner.run(self._text_of(given).encode(errors="replace"), recording)
        trace = Trace(given=given, slot=recording.first, source=source)
        trace.seconds = time.monotonic() - start
        trace.outlines, trace.beside, trace.conduct = ending.outlines, ending.beside, ending.conduct
        note_ending(ending, launch, recording, trace, job, job.title)
        if trace.error:
            entry = job.entry(trace.slot.variant)
            trace.failures = failures_in(ending, trace.portable, recording.secrets.settings, entry)
        trace.outputs = () if trace.error or trace.problem else (ending.output,)
        return trace

    def _text_of(self, given: Turns) -> str:
        """As the program reads it."""
        if not self._reads_lines:
            return json.dumps(given.turns)
        lines = [
            t if isinstance(t, str) else json.dumps(t, ensure_ascii=False) for t in given.turns
        ]
        return "\n".join(lines) + ("\n" if len(lines) > 1 else "")

    def _places(self, job: Job) -> asyncio.Semaphore:
        if self.app.runs_alone or self.app.workers:
            return asyncio.Semaphore(self.app.workers or 1)
        if job.recorder.client:
            return asyncio.Semaphore(min(job.recorder.client.width, job.options.concurrency or 8))
        cores = job.options.concurrency or os.cpu_count() or 1
        samples = job.resources.planned[job.suite, job.provider.name]
        return asyncio.Semaphore(min(cores, self._runners_worth_starting(samples)))

    def _one_of_several(self, node: Node) -> Turn:
        turn = super()._one_of_several(node)
        if self._reads_lines and isinstance(turn, str) and "\n" in turn:
            remedy = "Remove the line break, or give a mapping, which is sent as JSON."
            raise node.error("a command gets each turn as one line", remedy)
        return turn


class AppTarget(ProgramTarget):
    key, shape = "app", APP

    def __init__(self, file: SuiteFile) -> None:
        super().__init__(file)
        self.app = read_app(file.given["app"], file.project)


def launch_of(app: App, job: Job) -> Launch:
    keyed = with_keys(app, job.resources.preset_keys(job.suite))
    return Launch(keyed, job.project, job.recorder.providers, job.options.mode == "replay")


def note_ending(
    ending: Ending, launch: Launch, recording: Recording, trace: Trace, job: Job, who: str
) -> Ending:
    """Puts into the trace what a sample did. `who` is what a warning calls its code."""
    app = launch.app
    trace.exchanges, trace.log, trace.stable = (
        recording.exchanges,
        ending.printed + ending.stderr,
        recording.stable,
    )
    trace.redact, trace.portable = recording.secrets.redact_in, recording.portable
    trace.with_secret_holes = recording.secrets.with_holes
    trace.fixed_text = recording.names.fixed_text
    trace.warnings = [*_left_running(ending, who), *_own_model(app, trace, job)]
    if launch.fork_obstacle and not launch.is_replay:
        trace.warnings.append(
            f"The code of `{job.suite}` is imported anew for each sample, which is slower, "
            f"because {launch.fork_obstacle}."
        )
    failure = failure_of(ending, app, job.project.root)
    recording.printed = f"{ending.output} {failure and failure.said} {ending.stderr}"
    problem = recording.problem or setup_problem(ending, app)
    refusal = refusal_in(trace.exchanges, recording.turned_down, trace.slot.variant, job)
    if refusal and not problem:
        trace.error = refusal
        return replace(ending, skipped=None, is_expected_to_fail=False)
    trace.warnings += unanswered_warning(trace.exchanges, job)
    if failure or ending.skipped:
        problem = problem or (None if ending.limit else recording.provider_error)
    ended_early = failure or ending.skipped or ending.is_expected_to_fail or trace.is_partial
    trace.problem = problem or (None if ended_early else _no_call_now(trace, job))
    trace.problem = trace.problem or untested_model(trace, job)
    if trace.problem:
        return ending
    if failure:
        trace.error = _with_silent_service(failure, recording)
        # A limit or an import would cost too much to meet again, or be met the same way.
        trace.may_vary = not ending.limit and not (ending.error and ending.error.at_import)
    elif not ended_early:
        _compare_with_recording(trace, recording, job)
    return ending


def _with_silent_service(flaw: Flaw, recording: Recording) -> Flaw:
    if not recording.unanswered:
        return flaw
    address = min(recording.unanswered)
    evidence = f"nothing listens at {address}, which the app called, and then: {flaw.evidence}"
    advice = "Start that service, or list it as `record` in `app.hosts`."
    return replace(flaw, evidence=evidence, code=f"unanswered:{address}", advice=advice)


def _left_running(ending: Ending, who: str) -> Iterator[str]:
    if ending.left_running and not ending.limit:
        names = first_of([f"`{name}`" for name in ending.left_running], 5)
        yield f"{who} left {names} running, which was stopped."


def _own_model(app: App, trace: Trace, job: Job) -> Iterator[str]:
    """Or else a new `model` in invary.yaml would pass without ever being asked."""
    named = (
        azure.deployment_in(chat.provider.url) or chat.request.model
        for chat in trace.chats
        if chat.request and chat.provider and chat.provider.name == job.provider.name
    )
    asked = sorted(set(named) - {""})
    own = {job.provider.model, azure.deployment_in(job.provider.url)}
    if asked and own.isdisjoint(asked) and not app.network.states_model:
        yield (
            f"The code of `{job.suite}` names its own model (`{clip(', '.join(asked))}`), so the "
            f"model of the provider `{job.provider.name}` (`{job.provider.model}`) is not tested. "
            "To test it, set `model: provider` under `app`. If this is meant, set `model: own`."
        )


def untested_model(trace: Trace, job: Job) -> Problem | None:
    """`model: provider` keeps a change of the code's model out of every request."""
    named = {chat.named_model for chat in trace.chats} - {""}
    untested = named - {provider.model for provider in job.providers}
    before = {each.named_model for each in job.earlier.interactions} - {""} if untested else set()
    # One call may have moved from the provider's model to one that another call named all along.
    moved = untested & {
        chat.named_model
        for chat in trace.chats
        if chat.interaction and chat.interaction.named_model == job.provider.model
    }
    if not before or not (new := (untested - before) | moved):
        return None
    now, was = (clip(", ".join(sorted(each))) for each in (new, before - new))
    remedy = "To test it, give a provider that model in invary.yaml."
    if job.options.mode in ("live", "record"):
        trace.warnings.append(
            f"The code of `{job.suite}` now names the model `{now}`, was `{was}`. Under "
            f"`model: provider` that model is never asked. {remedy}"
        )
        return None
    cause = (
        f"your code now names the model {now}, but under model: provider the replies are "
        f"still those of {job.provider.model}"
    )
    remedy += f" If it is not meant to be tested: `{command('run', job.suite)} --mode record`"
    return Problem("unjudgeable", cause, remedy)


def _no_call_now(trace: Trace, job: Job) -> Problem | None:
    recorder = job.recorder
    if trace.exchanges or not recorder.calls_of(trace.slot.variant, trace.slot.sample):
        return None
    cause = (
        f"no model call came through Invary, and {recorder.name} has "
        f"{counted(len(recorder.cassette.interactions), 'call')}"
    )
    remedy = (
        "If the code now answers from a cache, clear that with `app.reset`. If it needs no "
        "model here any more, delete the cassette."
    )
    return Problem("unjudgeable", cause, remedy)


def _compare_with_recording(trace: Trace, recording: Recording, job: Job) -> None:
    """A recorded host is never called in a replay, so no assertion can miss a call to it."""
    if trace.is_live:  # after a sample is recorded in part, no replay can tell
        old = _writes(job.recorder.calls_of(trace.slot.variant, trace.slot.sample))
        new = _writes(recording.interactions)
        trace.warnings += [
            f"{job.title} now makes {counted(new[method, host], f'{method} call')} to `{host}`, "
            f"where its recording had {was}."
            for (method, host), was in old.items()
            if new[method, host] != was
        ]
    elif lost := next(filter(is_write, recording.unmade()), None):
        cause = f"the app did not make a {named_call(lost)} that is recorded in {job.recorder.name}"
        remedy = (
            "Mend the code if it must make that call, or clear a cache that answers it with "
            f"`app.reset`. If the call is meant to be gone: `{job.command('--mode record')}`"
        )
        trace.departure = Problem("unjudgeable", cause, remedy)
    elif reads := recording.unmade():  # a cache or a race may spare a call that changes nothing
        trace.warnings.append(
            f"{job.title} did not make a recorded {min(map(named_call, reads))}. If that is meant, "
            "record the case again with `--mode record`."
        )


def _writes(calls: Iterable[Interaction]) -> Counter[tuple[str, str]]:
    return Counter((each.method, urlsplit(each.url).netloc) for each in calls if is_write(each))
