"""Calls that a sample's recording has and the code no longer makes, or makes more often.

A recorded host is never called in a replay, so no assertion of the user's can miss such a call.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import urlsplit

from invary_ci.base.problem import Problem
from invary_ci.base.text import clip, counted
from invary_ci.calls.cassette import Interaction
from invary_ci.proxy.recording import is_write
from invary_ci.run.job import Job


def lost_write(job: Job, unmade: Sequence[Interaction]) -> Problem | None:
    if not (lost := next(filter(is_write, unmade), None)):
        return None
    cause = f"the app did not make a {_named(lost)} that is recorded in {job.recorder.name}"
    remedy = (
        "Mend the code if it must make that call, or clear a cache that answers it with "
        f"`app.reset`. If the call is meant to be gone: `{job.command('--mode record')}`"
    )
    return Problem("unjudgeable", cause, remedy)


def lost_reads(title: str, unmade: Sequence[Interaction]) -> Iterator[str]:
    """Only a warning, since a cache or a race may spare a call that changes nothing."""
    if names := sorted({_named(each) for each in unmade if not is_write(each)}):
        yield (
            f"{title} did not make a recorded {names[0]}. If that is meant, record the case again "
            "with `--mode record`."
        )


def recounted_writes(
    title: str, before: Sequence[Interaction], now: Sequence[Interaction]
) -> Iterator[str]:
    """For a sample that is being recorded in part, after which no replay can tell."""
    old, new = _writes(before), _writes(now)
    for (method, host), was in old.items():
        if (made := new[method, host]) != was:
            calls = counted(made, f"{method} call")
            yield f"{title} now makes {calls} to `{host}`, where its recording had {was}."


def _writes(calls: Iterable[Interaction]) -> Counter[tuple[str, str]]:
    return Counter((each.method, urlsplit(each.url).netloc) for each in calls if is_write(each))


def _named(call: Interaction) -> str:
    return (
        "call of the model" if call.target == "chat" else f"`{call.method} {clip(call.url, 200)}`"
    )
