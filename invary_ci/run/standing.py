"""A shift across a suite is known only after its cassettes are written, and is added to them."""

from collections.abc import Sequence

from msgspec.structs import replace

from invary_ci.calls.cassette import RecordedSample
from invary_ci.calls.cassette_file import read_cassette, write_cassette
from invary_ci.gate.suite_behaviour import standing_across
from invary_ci.results.report import Report
from invary_ci.run.plan import Plan
from invary_ci.run.renames import case_key
from invary_ci.run.results import Finished


def keep_suite_shifts(plan: Plan, finished: Sequence[Finished], report: Report) -> None:
    if plan.options.mode not in ("record", "missing"):
        return
    across, tasks = standing_across(report), {task.key: task for task in plan.tasks}
    for each in finished:
        result, shifts = each.result, across.get((each.result.suite, each.result.provider))
        if shifts is None or not (each.standing and result.compared):
            continue
        (key, old), (path, name) = each.standing, plan.cassette_of(tasks[case_key(result.key)])
        new = replace(old, shifts_after=(*(s for s in old.shifts_after if not s.cases), *shifts))
        if new != old and path.exists():
            cassette = read_cassette(path, name)
            if cassette.state == "recorded":
                sample = replace(cassette.samples.get(key, RecordedSample()), fall=new.if_any())
                write_cassette(path, replace(cassette, samples={**cassette.samples, key: sample}))
