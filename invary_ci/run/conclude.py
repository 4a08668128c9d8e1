"""From a run's results to its report."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from invary_ci.calls.cassette_file import read_cassette
from invary_ci.common.errors import InvaryError, Problem
from invary_ci.common.text import clip, counted, first_of
from invary_ci.gate.baseline import Baseline, passing, served_by
from invary_ci.gate.sequential import can_confirm_collapse
from invary_ci.gate.verdict import naming_level, silent_breakers, with_verdict
from invary_ci.report.views import view_of
from invary_ci.results.report import Report, ServedModel, Shard, SkippedTest, in_key_order
from invary_ci.results.result import Result, ResultKey, grouped, title_of_key
from invary_ci.run.lapses import lapses_in
from invary_ci.run.plan import Plan, suite_names, unused_cassettes
from invary_ci.run.refusals import REFUSED
from invary_ci.run.renames import case_key
from invary_ci.run.results import Finished
from invary_ci.run.suite import Suite
from invary_ci.run.task import Task, every_task

_ALL_FAIL = "Every provider fails this, so the prompt or the schema is the likely cause."
_MOST_NAMED = 10


def report_of(plan: Plan, finished: Sequence[Finished]) -> Report:
    options, rate = plan.options, plan.project.false_alarm_rate
    skipped, shard = [each for each in finished if each.skipped], _shard_of(plan, finished)
    warnings = dict.fromkeys([*_warnings(plan), *(w for each in finished for w in each.warnings)])
    lapses = lapses_in(((f.result, f.skipped) for f in finished), plan.suites, plan.own_baselines)
    lapsed = in_key_order([*plan.lapses, *lapses])
    if skipped:
        warnings |= dict.fromkeys(skip_warnings(plan, skipped))
        finished, shard = without_skipped(finished, shard)
    marked = dict(_breakers([each.result for each in finished if each.compares_providers], rate))
    results = tuple(marked.get(each.result.key, each.result) for each in finished)
    return conclude(
        Report(
            mode=options.mode,
            fail_on=options.fail_on,
            false_alarm_rate=rate,
            shard=shard,
            selection=plan.selection,
            chosen_by=tuple(_chosen_by(plan)),
            cassettes=plan.cassettes_name if options.cassettes else None,
            results=results,
            night=options.night or None,
            served=tuple(_served_models(results, plan.baselines)),
            unused_cassettes=() if options.mode == "live" else tuple(unused_cassettes(plan)),
            warnings=tuple(warnings),
            lapses=lapsed,
            skipped_tests=tuple(
                sorted(SkippedTest(f.result.key, clip(f.skipped or "", 200)) for f in skipped)
            ),
        )
    )


def conclude(report: Report) -> Report:
    by_suite = grouped(report.results, lambda result: result.suite).values()
    metrics = (metric for own in by_suite for metric in view_of(own).metrics(own))
    return with_verdict(replace(report, metrics=tuple(metrics)))


def _chosen_by(plan: Plan) -> Iterator[str]:
    if len(plan.suites) < len(suite_names(plan.project, plan.suites)):
        yield from (suite.name for suite in plan.suites)
    if not plan.is_filtered:
        return
    for flag, values in (("--case", plan.options.cases), ("--provider", plan.options.providers)):
        yield from (word for value in values for word in (flag, value))


def _breakers(results: Sequence[Result], rate: float) -> Iterator[tuple[ResultKey, Result]]:
    judged = (result for result in results if result.samples)
    for group in grouped(judged, lambda r: (r.suite, r.case, r.variant)).values():
        failing = {result.provider: result for result in group if result.status == "fail"}
        if len(failing) == len(group) > 1:
            for result in group:
                note = " ".join(filter(None, [_ALL_FAIL, result.note]))
                yield result.key, replace(result, note=note)
            continue
        level = naming_level(rate, len(group))
        for check in {check for result in failing.values() for check in result.failed}:
            counts = {result.provider: passing(result, check) for result in group}
            for provider in failing.keys() & silent_breakers(counts, group[0].required_rate, level):
                yield failing[provider].key, replace(failing[provider], silent_breaker=True)


def _served_models(
    results: Sequence[Result], baselines: Mapping[str, Baseline]
) -> Iterator[ServedModel]:
    for (suite, provider), own in grouped(results, lambda r: (r.suite, r.provider)).items():
        entries = baselines.get(suite, Baseline()).entries.values()
        before, now = served_by(e for e in entries if e.provider == provider), served_by(own)
        yield ServedModel(
            suite, provider, before.models, before.fingerprints, now.models, now.fingerprints
        )


def _warnings(plan: Plan) -> Iterator[str]:
    for suite in plan.suites:
        yield from suite.warnings
        entries = plan.own_baselines.get(suite.name, Baseline()).entries.values()
        if small := sum(
            not can_confirm_collapse(e.samples, plan.policy.max_samples) for e in entries
        ):
            yield small_baseline_warning(suite.name, small)
    baselines = ((s, plan.own_baselines.get(s.name, Baseline())) for s in plan.suites)
    if older := [
        f"`{suite.name}`"
        for suite, baseline in baselines
        if any(case.hold for case in suite.cases)
        and any(entry.traits is None for entry in baseline.entries.values())
    ]:
        yield (
            f"The baseline of {first_of(older, _MOST_NAMED)} has no traits yet, so it holds only "
            "what it held before. `invary accept` stores them."
        )
    if plan.renames:
        (new, old), more = next(iter(plan.renames.items())), len(plan.renames) - 1
        names = (f"`{clip(title_of_key(key), 300)}`" for key in (old, new))
        others = f", and {counted(more, 'more result')} likewise" if more else ""
        yield f"{' is now '.join(names)}{others}. `invary accept` stores the new names."


def small_baseline_warning(suite: str, results: int) -> str:
    return (
        f"With so low a `max_samples`, the baseline of `{suite}` has too few samples to confirm a "
        f"drop in {counted(results, 'result')}. Record 10 samples: "
        "`invary run --mode missing --samples 10 && invary accept`"
    )


_WHY_NO_CALL = (
    "Check that the code reaches its model call, and that no mock, cache or other recorder answers "
    "it. If the code spells out a base URL that is not the provider's, list that in "
    "`app.intercept`."
)


def _was_refused(result: Result) -> bool:
    return any(finding.code == REFUSED for finding in result.findings)


def unjudged_if_no_model_call(plan: Plan, finished: Sequence[Finished]) -> list[Finished]:
    """Such a suite would pass whatever the model does. A recording speaks for unselected cases."""
    finished = _noting_untested(plan, finished)
    applications = {suite.name for suite in plan.suites if suite.target.is_application}
    of_apps = (each for each in finished if each.result.suite in applications)
    revised = {}
    for (name, _), own in grouped(of_apps, lambda f: (f.result.suite, f.result.provider)).items():
        has_called = any(f.called or f.result.usage.replies for f in own)
        if has_called or any(f.result.problem or _was_refused(f.result) for f in own):
            continue
        suite = next(suite for suite in plan.suites if suite.name == name)
        provider = next(p for p in suite.providers if p.name == own[0].result.provider)
        names = [Task(suite, case, provider).cassette for case in suite.cases]
        folders = plan.cassettes, plan.project.root / "cassettes"
        ran = [each for each in own if not each.skipped]
        if not ran and all(suite.target.may_skip(each.result.case) for each in own):
            continue
        is_part = len({each.result.case for each in own}) < len(suite.cases)
        if (ran or is_part) and any((at / name).exists() for at in folders for name in names):
            continue
        cause, remedy = f"no model call of `{name}` came through Invary", _WHY_NO_CALL
        if any(each.result.status == "fail" for each in ran):
            remedy = f"Mend its failures first. {remedy}"
        if not ran:
            cause = f"every test of `{name}` was skipped: {clip(own[0].skipped or '', 200)}"
            remedy = "Give the tests what they need. They get only the variables of `app.env`."
        for each in ran or own[:1]:
            result = replace(each.result, problem=Problem("unjudgeable", cause, remedy))
            if result.status != "fail":
                result = replace(result, status="inconclusive", change=None)
            revised[result.key] = replace(each, result=result, skipped=None)
    return [revised.get(each.result.key, each) for each in finished]


def _noting_untested(plan: Plan, finished: Sequence[Finished]) -> list[Finished]:
    """Where the code called only other providers. Beside others, its pass would be taken for one
    of that provider's model.
    """
    suites, revised = {suite.name: suite for suite in plan.suites}, {}
    by_provider = grouped(finished, lambda each: (each.result.suite, each.result.provider))
    for (name, provider), own in by_provider.items():
        called = sorted({other for each in own for other in each.called})
        if not called or provider in called or any(each.result.problem for each in own):
            continue
        if _has_recorded_call(plan, suites[name], provider, {each.result.case for each in own}):
            continue
        others = first_of([f"`{other}`" for other in called], _MOST_NAMED)
        cause = f"`{name}` calls only {others}, so the provider `{provider}` is not tested"
        remedy = "Take it out of the suite's `providers`, or lead calls to it with `intercept`."
        for each in own:
            if len(suites[name].providers) > 1 and each.result.status == "pass":
                problem = Problem("unjudgeable", cause, remedy)
                result = replace(each.result, status="inconclusive", change=None, problem=problem)
                revised[result.key] = replace(each, result=result)
            else:
                warnings = [*each.warnings, f"The code of {cause}. {remedy}"]
                revised[each.result.key] = replace(each, warnings=warnings)
    return [revised.get(each.result.key, each) for each in finished]


def _has_recorded_call(plan: Plan, suite: Suite, provider: str, but: Collection[str]) -> bool:
    """Of the provider, in a case that this run leaves out."""
    tasks = (t for t in every_task([suite]) if t.provider.name == provider)
    for name in (task.cassette for task in tasks if task.case.name not in but):
        for folder in (plan.cassettes, plan.project.root / "cassettes"):
            with suppress(InvaryError):
                calls = read_cassette(folder / name, name).interactions
                if any(c.target != "host" and c.provider in ("", provider) for c in calls):
                    return True
    return False


def _shard_of(plan: Plan, finished: Sequence[Finished]) -> Shard | None:
    """The results that one variant of a suite has become share its position."""
    if plan.shard is None:
        return None
    cases = {task.key: task.case for task in plan.tasks}
    planned = ((task.key, name) for task in plan.tasks for name in task.case.variant_names)
    positions: dict[object, int] = dict(zip(planned, plan.shard.positions, strict=True))
    own = ((case_key(each.result.key), each.result.variant) for each in finished)
    placed = tuple(positions[key, cases[key].planned_as(variant)] for key, variant in own)
    unmet = sorted({*plan.shard.positions} - {*placed})  # the control made no call for them
    return replace(plan.shard, positions=placed, skipped=tuple(unmet))


def without_skipped(
    finished: Sequence[Finished], shard: Shard | None
) -> tuple[list[Finished], Shard | None]:
    if shard:
        placed = list(zip(shard.positions, finished, strict=True))
        shard = replace(
            shard,
            positions=tuple(at for at, each in placed if not each.skipped),
            skipped=(*shard.skipped, *(at for at, each in placed if each.skipped)),
        )
    return [each for each in finished if not each.skipped], shard


def skip_warnings(plan: Plan, skipped: Sequence[Finished]) -> Iterator[str]:
    """Only when recording, or for tests that were asked for: a replay skips them every time."""
    if plan.options.mode == "replay" and not plan.options.cases:
        return
    for name, own in grouped(skipped, lambda each: each.result.suite).items():
        reasons = {each.result.case: each.skipped for each in own}
        yield f"`{name}` skips {counted(len(reasons), 'test')}: {_listed(reasons)}."


def _listed(reasons: dict[str, str | None]) -> str:
    named = [f"`{clip(name)}` (`{clip(why or '', 80)}`)" for name, why in reasons.items()]
    return first_of(named, _MOST_NAMED)
