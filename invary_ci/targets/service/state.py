"""A service outlives its samples, and yet none may depend on those before it, or leave work behind.

So one that goes amiss in a used process is taken again in a new one. If that mends it, the service
keeps something between samples, and from then on each gets a process of its own.

And a sample stands only once its process has gone on for a while, with the next samples, and has
ended the work that the sample left, with no stray call or error. If there is one, the sample is
taken again, and the next one waits.
"""

import asyncio
from collections.abc import Callable

from msgspec import Struct, field

from invary_ci.gate.evidence import RecordedConduct
from invary_ci.proxy.paths import Run
from invary_ci.proxy.recording import Recording
from invary_ci.run.job import Job
from invary_ci.run.returned_values import returned_change
from invary_ci.run.same_replies import misconduct, recorded_key
from invary_ci.targets.app.spec import App
from invary_ci.trace import Trace


class Aftermath(Struct):
    """What a process did in the time in which a sample's late calls might come."""

    has_ended: bool
    has_strayed: bool  # it made a call between samples, or had an error that none had recorded
    followers: "list[Take]"  # in which such a call would have been taken for theirs


class Take(Struct):
    """One try at a sample."""

    needs_new_process: bool = False
    waits: bool = False  # for late calls, before the process gets another sample
    is_again: bool = False
    is_for_accept: bool = False  # which must see all, since it stores what it sees
    recorded: RecordedConduct | None = None
    is_in_used_process: bool = False
    aftermath: asyncio.Task[Aftermath] | None = None  # if it did not wait
    was_disturbed: bool = False  # by earlier samples, which is known once it `is_checked`
    is_checked: asyncio.Event = field(default_factory=asyncio.Event)


class ServiceState(Struct):
    """What a run has learnt of one service."""

    why_restarted: str | None = None  # for each sample
    delay: float | None = None  # the longest that a call came after an answer, in seconds
    calls_late: dict[str, bool] = {}  # by the inputs after whose answer it was waited for
    has_strayed: bool = False  # as in `Aftermath`
    has_unseen_work: bool = False  # it made a call between samples, with no timer or task for it
    # Long timers and tasks after which no call came: in this run, and in the recordings.
    lasting: set[str] = set()
    recorded_lasting: set[str] = set()
    holds_back: set[str] = set()  # the inputs at which it did not pass a stream on
    confirmed: set[tuple[str, ...]] = set()  # oddities that a new process has too
    paths: set[tuple[object, ...]] = set()  # that had their second run in a new process
    takes: dict[Recording, Take] = {}  # that are under way

    def is_new_path(self, given: bytes, first: Recording) -> bool:
        """A model words each reply anew, and so samples that make like calls share one start."""
        opening = [len(each.request) for each in first.interactions[:1]]
        turns = (len(each.request.messages) if each.request else 0 for each in first.exchanges)
        is_new = (path := (given, *opening, *turns)) not in self.paths
        self.paths.add(path)
        return is_new


async def independent_sample(new: Callable[[], Recording], run: Run, app: App, job: Job) -> Trace:
    state = job.of_suite(ServiceState)
    for take in (Take(), Take(is_again=True), Take(waits=True)):
        try:
            trace, recording = await _undisturbed(take, new, run, app, job)
        finally:
            take.is_checked.set()
        if await _stands(take, trace):
            break
        recording.give_up()
    if state.why_restarted:
        trace.warnings.append(
            f"The service of `{job.suite}` is started anew for each sample, which is slower, "
            f"because {state.why_restarted}."
        )
    trace.warnings += [
        f"The service of `{job.suite}` leaves {each}, which is longer than `app.timeout`. If that "
        "leads to a call of the model, raise the timeout, so that Invary waits for it."
        for each in (trace.conduct.out_of_reach if trace.conduct else ())
    ]
    if state.has_unseen_work:
        trace.warnings.append(
            f"The service of `{job.suite}` made a call between two samples. If no case is named "
            "for it, set `linger` in `app.http` to the seconds that such a call may take to come."
        )
    return trace


async def _undisturbed(
    take: Take, new: Callable[[], Recording], run: Run, app: App, job: Job
) -> tuple[Trace, Recording]:
    state = job.of_suite(ServiceState)

    async def taken() -> tuple[Trace, Recording, tuple[str, ...] | None]:
        state.takes[recording := new()] = take
        take.is_in_used_process, take.aftermath = False, None
        take.is_for_accept = job.options.takes_edits
        if job.recorder.mode in ("replay", "missing"):
            outcome = job.recorder.recorded(*recording.first.sample_key).outcome
            take.recorded = outcome.conduct if outcome else None
            state.recorded_lasting.update(take.recorded.lasting if take.recorded else ())
        trace = await job.paths[recording.first.variant].sample(recording, run)
        del state.takes[recording]
        return trace, recording, _oddity(trace, recording, app, job)

    trace, recording, oddity = await taken()
    if oddity and oddity not in state.confirmed and take.is_in_used_process:
        recording.give_up()
        take.needs_new_process, before = True, oddity
        trace, recording, oddity = await taken()
        if oddity != before and before[0] != "value" and not (trace.problem or trace.departure):
            take.was_disturbed = True
            state.why_restarted = state.why_restarted or (
                "it keeps something between samples, such as a cache or a history, or work that "
                "is not done. If a command can clear that, name it as `app.reset`"
            )
    if oddity and not take.is_in_used_process:
        state.confirmed.add(oddity)
    return trace, recording


async def _stands(take: Take, trace: Trace) -> bool:
    """Paid replies are given up only for a sign of a late call. Their replay looks again."""
    errors = {kind for kind, _ in trace.conduct.errors} if trace.conduct else set()
    has_new_error = take.recorded and errors - take.recorded.errors.keys()  # as in a new process
    if not take.aftermath or trace.problem or has_new_error:
        return True
    aftermath = await take.aftermath
    for each in aftermath.followers:
        await each.is_checked.wait()
    is_suspect = aftermath.has_strayed or any(each.was_disturbed for each in aftermath.followers)
    return not is_suspect and (trace.is_live or not aftermath.has_ended)


def _oddity(trace: Trace, recording: Recording, app: App, job: Job) -> tuple[str, ...] | None:
    """Not a crash, a hang or a 5xx after the usual calls. A user would meet those too."""
    case = job.case, trace.slot.variant
    if trace.problem and trace.problem.kind not in ("unrecorded", "unjudgeable"):
        return None
    if trace.problem or trace.departure:
        return "unjudged", *case
    if trace.error:
        # `reset` may have replaced a file that the service holds open.
        is_odd = trace.error.code.startswith("status:" if app.reset else "status:4")
        return ("refused", *case) if is_odd else None
    recorded = () if trace.is_live else recording.recorder.calls_of(*trace.slot.sample_key)
    if len(trace.exchanges) < max(len(recorded), 1):
        return "fewer calls", *case
    if trace.again and not trace.again.error and len(trace.again.exchanges) != len(trace.exchanges):
        return "other calls", *case
    before = job.recorder.recorded(*recorded_key(trace)).outcome if trace.is_replayed else None
    if before and (misconduct(before, [trace]) or returned_change(before, [trace])):
        return "value", *case
    return None
