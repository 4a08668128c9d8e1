"""What only all the results of a suite can show.

That is a provider under test which no case calls, so that the suite would pass whatever its model
does. And it is a shift across the suite, which is added to cassettes that are already written.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from invary_ci.calls.cassette import RecordedSample
from invary_ci.calls.cassette_file import read_cassette, write_cassette
from invary_ci.common.errors import InvaryError
from invary_ci.common.text import clip, first_of
from invary_ci.gate.suite_behaviour import standing_across
from invary_ci.gate.verdict import as_unjudged
from invary_ci.results.report import Report
from invary_ci.results.result import grouped
from invary_ci.run.finish import Finished
from invary_ci.run.plan import Plan
from invary_ci.run.refusals import REFUSED
from invary_ci.run.renames import case_key
from invary_ci.run.suite import Suite, every_task

_MOST_NAMED = 10
_WHY_NO_CALL = (
    "Check that the code reaches its model call, and that no mock, cache or other recorder answers "
    "it. If the code spells out a base URL that is not the provider's, list that in "
    "`app.intercept`."
)


def unjudged_if_untested(plan: Plan, finished: Sequence[Finished]) -> list[Finished]:
    """A recording speaks for unselected cases."""
    suites, revised = {suite.name: suite for suite in plan.suites}, list[Finished]()
    by_provider = grouped(finished, lambda each: (each.result.suite, each.result.provider))
    for (name, provider), own in by_provider.items():
        called = {other for each in own for other in each.called}
        if provider in called or any(each.result.problem for each in own):
            continue
        if called:
            revised += _calling_only(called, plan, suites[name], own)
        elif suites[name].target.is_application:
            revised += _calling_none(plan, suites[name], own)
    by_key = {each.result.key: each for each in revised}
    return [by_key.get(each.result.key, each) for each in finished]


def _calling_only(
    called: Collection[str], plan: Plan, suite: Suite, own: Sequence[Finished]
) -> Iterator[Finished]:
    """Beside other providers, its pass would be taken for one of that provider's model."""
    provider = own[0].result.provider
    for path in _cassettes(plan, suite, provider, but={each.result.case for each in own}):
        with suppress(InvaryError):
            calls = read_cassette(path, path.name).interactions
            if any(each.target != "host" and each.provider in ("", provider) for each in calls):
                return
    others = first_of([f"`{other}`" for other in sorted(called)], _MOST_NAMED)
    cause = f"`{suite.name}` calls only {others}, so the provider `{provider}` is not tested"
    remedy = "Take it out of the suite's `providers`, or lead calls to it with `intercept`."
    for each in own:
        if len(suite.providers) > 1 and each.result.status == "pass":
            yield _unjudged(each, cause, remedy)
        else:
            yield replace(each, warnings=[*each.warnings, f"The code of {cause}. {remedy}"])


def _calling_none(plan: Plan, suite: Suite, own: Sequence[Finished]) -> list[Finished]:
    results, ran = [each.result for each in own], [each for each in own if not each.skipped]
    if any(r.usage.replies or any(f.code == REFUSED for f in r.findings) for r in results):
        return []
    if not ran and all(suite.target.may_skip(result.case) for result in results):
        return []
    is_part = len({result.case for result in results}) < len(suite.cases)
    if (ran or is_part) and any(map(Path.exists, _cassettes(plan, suite, results[0].provider))):
        return []
    cause, remedy = f"no model call of `{suite.name}` came through Invary", _WHY_NO_CALL
    if any(each.result.status == "fail" for each in ran):
        remedy = f"Mend its failures first. {remedy}"
    if not ran:
        cause = f"every test of `{suite.name}` was skipped: {clip(own[0].skipped or '', 200)}"
        remedy = "Give the tests what they need. They get only the variables of `app.env`."
    return [replace(_unjudged(each, cause, remedy), skipped=None) for each in ran or own[:1]]


def _unjudged(finished: Finished, cause: str, remedy: str) -> Finished:
    return replace(finished, result=as_unjudged(finished.result, cause, remedy))


def _cassettes(plan: Plan, suite: Suite, provider: str, but: Collection[str] = ()) -> list[Path]:
    tasks = (task for task in every_task([suite]) if task.provider.name == provider)
    names = [task.cassette for task in tasks if task.case.name not in but]
    return [folder / name for folder in plan.options.folders(plan.project) for name in names]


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
