"""From a run's results to its report."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from invary_ci.common.errors import InvaryError
from invary_ci.common.text import clip, counted, first_of
from invary_ci.gate.baseline import Baseline, passing, served_by
from invary_ci.gate.sequential import can_confirm_collapse
from invary_ci.gate.verdict import naming_level, silent_breakers, with_verdict
from invary_ci.report.views import view_of
from invary_ci.results.report import Report, ServedModel, Shard, SkippedTest, in_key_order
from invary_ci.results.result import Result, ResultKey, grouped, title_of_key
from invary_ci.run.finish import Finished
from invary_ci.run.lapses import lapses_in
from invary_ci.run.plan import Plan, suite_names, unused_cassettes
from invary_ci.run.renames import case_key

_ALL_FAIL = "Every provider fails this, so the prompt or the schema is the likely cause."
_MOST_NAMED = 10


def report_of(plan: Plan, finished: Sequence[Finished]) -> Report:
    options, rate = plan.options, plan.project.false_alarm_rate
    skipped = [each for each in finished if each.skipped]
    warnings = dict.fromkeys([*_warnings(plan), *(w for each in finished for w in each.warnings)])
    lapses = lapses_in(((f.result, f.skipped) for f in finished), plan)
    lapsed = in_key_order([*plan.lapses, *lapses])
    warnings |= dict.fromkeys(_skip_warnings(plan, skipped))
    finished = [each for each in finished if not each.skipped]
    marked = dict(_breakers([each.result for each in finished if each.compares_providers], rate))
    results = tuple(marked.get(each.result.key, each.result) for each in finished)
    return conclude(
        Report(
            mode=options.mode,
            fail_on=options.fail_on,
            false_alarm_rate=rate,
            shard=_shard_of(plan, finished),
            selection=plan.selection,
            chosen_by=tuple(_chosen_by(plan)),
            cassettes=plan.cassettes_name if options.cassettes else None,
            results=results,
            provisos=plan.provisos,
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


def nothing_tried() -> InvaryError:
    cause = "nothing was tried, because the control makes no call for these cases to meet"
    return InvaryError(cause, "Select other cases too.")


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
            yield (
                f"With so low a `max_samples`, the baseline of `{suite.name}` has too few samples "
                f"to confirm a drop in {counted(small, 'result')}. Record 10 samples: "
                "`invary run --mode missing --samples 10 && invary accept`"
            )
    baselines = ((s, plan.own_baselines.get(s.name, Baseline())) for s in plan.suites)
    if unread := [
        f"`{suite.name}`"
        for suite, baseline in baselines
        if any(case.hold for case in suite.cases)
        and any(entry.traits.only for entry in baseline.entries.values())
    ]:
        yield (
            f"The baseline of {first_of(unread, _MOST_NAMED)} has no traits yet, so it holds only "
            "what it held before. `invary accept` stores them."
        )
    if plan.renames:
        (new, old), more = next(iter(plan.renames.items())), len(plan.renames) - 1
        names = (f"`{clip(title_of_key(key), 300)}`" for key in (old, new))
        others = f", and {counted(more, 'more result')} likewise" if more else ""
        yield f"{' is now '.join(names)}{others}. `invary accept` stores the new names."


def _shard_of(plan: Plan, finished: Sequence[Finished]) -> Shard | None:
    """The results that one variant of a suite has become share its position."""
    if plan.shard is None:
        return None
    cases = {task.key: task.case for task in plan.tasks}
    planned = ((task.key, name) for task in plan.tasks for name in task.case.variant_names)
    positions: dict[object, int] = dict(zip(planned, plan.shard.positions, strict=True))
    own = ((case_key(each.result.key), each.result.variant) for each in finished)
    placed = tuple(positions[key, cases[key].planned_as(variant)] for key, variant in own)
    # A test was skipped, or the control made no call for a variant to meet.
    skipped = sorted({*plan.shard.positions} - {*placed})
    return replace(plan.shard, positions=placed, skipped=tuple(skipped))


def _skip_warnings(plan: Plan, skipped: Sequence[Finished]) -> Iterator[str]:
    """Only when recording, or for tests that were asked for: a replay skips them every time."""
    if plan.options.mode == "replay" and not plan.options.cases:
        return
    for name, own in grouped(skipped, lambda each: each.result.suite).items():
        reasons = {each.result.case: each.skipped for each in own}
        named = [f"`{clip(case)}` (`{clip(why or '', 80)}`)" for case, why in reasons.items()]
        yield f"`{name}` skips {counted(len(named), 'test')}: {first_of(named, _MOST_NAMED)}."
