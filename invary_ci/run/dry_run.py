"""Counting a plan's calls before any is paid for."""

from dataclasses import dataclass

from invary_ci.run.job import Job
from invary_ci.run.kinds import RUNNERS
from invary_ci.run.plan import Plan
from invary_ci.run.sampling import planned_samples


@dataclass(slots=True)
class Forecast:
    live: int = 0
    replayed: int = 0
    unrecorded: int = 0  # in a replay
    confirming: int = 0  # at most, should every result fall
    episodes: int = 0  # whose agent decides how many calls it makes
    follow_ups: int = 0  # at most, in tool loops


def forecast(plan: Plan) -> dict[str, Forecast]:
    """By provider."""
    found: dict[str, Forecast] = {}
    is_replay = plan.options.mode == "replay"
    for task in plan.tasks:
        job, own = Job(plan, task, None), found.setdefault(task.provider.name, Forecast())
        for variant, request in RUNNERS[task.suite.kind].first_requests(job).items():
            samples = planned_samples(job, variant, request)
            if request is None:
                own.episodes += samples * task.case.episodes_in(variant)
                continue
            replayed = min(samples, len(job.recorder.first_calls(variant, request)))
            own.replayed += replayed
            if is_replay:
                own.unrecorded += samples - replayed
                continue
            own.live += samples - replayed
            own.follow_ups += (samples - replayed) * (task.case.most_turns - 1)
            if job.entry(variant) and samples > 1:
                own.confirming += max(0, plan.test.max_samples - samples) * task.case.most_turns
    return found
