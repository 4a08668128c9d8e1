"""A service outlives its samples, and yet none may depend on those before it.

So one that goes amiss in a used process is taken again in a new one. If that mends it, the service
keeps something between samples, and from then on each gets a process of its own.
"""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.proxy.paths import Run
from invary_ci.proxy.recording import Recording
from invary_ci.run.job import Job
from invary_ci.run.outcomes import other_value, recorded_key
from invary_ci.targets.app import App
from invary_ci.trace import Judgement, Trace


class ServiceState(Struct):
    """What a run has learnt of one service."""

    why_restarted: str | None = None  # for each sample
    delay: float | None = None  # the longest that a call came after an answer, in seconds
    watched: set[str] = set()  # the inputs after whose answer it was watched for long
    confirmed: set[tuple[str, ...]] = set()  # oddities that a new process has too
    paths: set[tuple[object, ...]] = set()  # that had their second run in a new process
    # The samples that are under way, by their recordings.
    in_used_process: set[Recording] = set()
    for_new_process: set[Recording] = set()

    def is_new_path(self, given: bytes, first: Recording) -> bool:
        """A model words each reply anew, and so samples that make like calls share one start."""
        opening = [len(each.request) for each in first.interactions[:1]]
        turns = (len(each.request.messages) if each.request else 0 for each in first.exchanges)
        is_new = (path := (given, *opening, *turns)) not in self.paths
        self.paths.add(path)
        return is_new


async def independent_sample(new: Callable[[], Recording], run: Run, app: App, job: Job) -> Trace:
    state, recording = job.of_suite(ServiceState), new()
    paths = job.paths[recording.first.variant]
    trace = await paths.sample(recording, run)
    oddity = _oddity(trace, recording, app, job)
    if oddity and oddity not in state.confirmed and recording in state.in_used_process:
        state.in_used_process.discard(recording)
        job.recorder.forget(recording.first.sample_key)
        recording.sent.clear()  # or its path would store them again
        state.for_new_process.add(recording := new())
        trace, before = await paths.sample(recording, run), oddity
        oddity = _oddity(trace, recording, app, job)
        if oddity != before and before[0] != "value" and not (trace.problem or trace.departure):
            state.why_restarted = state.why_restarted or (
                "it keeps something between samples, such as a cache or a history. If a command "
                "can clear that, name it as `app.reset`"
            )
    if oddity and recording not in state.in_used_process:
        state.confirmed.add(oddity)
    state.in_used_process.discard(recording)
    state.for_new_process.discard(recording)
    if state.why_restarted:
        trace.warnings.append(
            f"The service of `{job.suite}` is started anew for each sample, which is slower, "
            f"because {state.why_restarted}."
        )
    return trace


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
    if not trace.exchanges or (not trace.is_live and recording.unmade()):
        return "fewer calls", *case
    if trace.again and not trace.again.error and len(trace.again.exchanges) != len(trace.exchanges):
        return "other calls", *case
    before = job.recorder.recorded(*recorded_key(trace)).outcome if trace.is_replayed else None
    if before and other_value(Judgement(trace, recorded=replace(before, failed=())), ()):
        return "value", *case
    return None
