"""Where Invary has recorded nothing of a test, the cassettes of the test's own recorder serve."""

from collections.abc import Iterator

from msgspec.structs import replace

from invary_ci.calls.cassette import Cassette, Interaction
from invary_ci.common.errors import NotJudged, Problem
from invary_ci.proxy.borrowing import Borrowing
from invary_ci.proxy.paths import Paths, Run
from invary_ci.proxy.recording import Recording
from invary_ci.run.baselines import load_baseline
from invary_ci.run.job import Job


async def borrow(missed: Recording, miss: Problem, run: Run, job: Job) -> Problem | None:
    """After a replay that found no recording. None: the job's recorder now has one, in memory."""
    recorder, before = job.recorder, job.recorder.cassette
    borrowing = Borrowing(recorder, missed.first, missed.program, missed.names.fixed_text)
    borrowing.is_sole_provider = len(job.providers) == 1
    recorder.go_by(Cassette(), is_borrowing=True)
    try:
        trace = await Paths().sample(borrowing, run)
        if problem := trace.problem or trace.departure:
            raise NotJudged.of(problem)
        calls = list(_taken(borrowing, before, job))
    except NotJudged as error:
        recorder.go_by(before)
        if before.interactions:  # how the request differs from those says more
            return miss
        cause = f"{miss.cause}, and {error.problem.cause}"
        remedy = " ".join(filter(None, [error.problem.remedy, miss.remedy]))
        return Problem("unrecorded", cause, remedy, flags=miss.flags * (not error.problem.remedy))
    recorder.go_by(Cassette(calls, state="borrowed"))
    return None


def _taken(borrowing: Borrowing, before: Cassette, job: Job) -> Iterator[Interaction]:
    """Raises NotJudged. A reply to another request is a start, and never the judge of an edit."""
    known = {(each.request, each.body): each for each in before.interactions}
    said = {each.body for each in before.interactions if each.target == "chat"}
    for call, edit, recorder_minds in borrowing.borrowed():
        if old := known.get((call.request, call.body)):
            yield replace(call, is_stale=old.is_stale)
            continue
        if call.body in said or (edit and (recorder_minds or _was_accepted(job))):
            raise NotJudged(f"{call.borrowed} answers another request: {edit}", "")
        yield call


def _was_accepted(job: Job) -> bool:
    """`accept` itself runs without the baselines."""
    baseline = job.baseline or load_baseline(job.project.root, job.suite)
    entries = baseline.entries.values() if baseline else ()
    return any((each.case, each.provider) == (job.case, job.provider.name) for each in entries)
