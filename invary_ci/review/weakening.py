"""Ways in which a pull request asks less than its base does. They are listed for the reviewer."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Literal

from invary_ci.checks.check import CHECKS
from invary_ci.common.stats import Counts
from invary_ci.common.text import clip, counted
from invary_ci.gate.baseline import Baseline, Batch, Entry, baseline_name, rate_pairs
from invary_ci.operations.accept import accepted_shifts
from invary_ci.project.config import Project
from invary_ci.report.blocks import Code, Line
from invary_ci.results.report import Report, Weakening, each_once
from invary_ci.results.result import Result, ResultKey, title_of_key
from invary_ci.review.base import Base, Sides, weakening
from invary_ci.review.recordings import edited_cassettes, passed_otherwise
from invary_ci.review.suites import (
    loosened_checks,
    loosened_statistics,
    removed_suites,
    suite_changes,
)
from invary_ci.review.tests import lost_tests
from invary_ci.run.plan import shard_index
from invary_ci.run.suite import Suite


def find_weakenings(
    base: Base,
    project: Project,
    suites: Sequence[Suite],
    proposed: Mapping[str, Baseline],
    report: Report,
    accepted: Sequence[Result] = (),
) -> tuple[Weakening, ...]:
    sides, found = Sides(base, project), list[Weakening]()
    if base.moved_from:
        what: Line = ["compared with the project that was in the folder ", Code(base.moved_from)]
        found += [weakening(what, suite.file) for suite in suites[:1]]
    found += [*removed_suites(sides), *loosened_checks(sides), *loosened_statistics(sides)]
    # What the report speaks of already needs no second line for its lowered baseline.
    reported = {result.key for result in (*accepted, *report.blocking, *report.unjudged)}
    for suite in suites:
        skipped = (test.result for test in report.skipped_tests if test.result[0] == suite.name)
        reported |= {key for key in skipped if not suite.target.may_skip(key[1])}
        before = base.baselines.get(suite.name, Baseline())
        found += [*suite_changes(sides, suite), *edited_cassettes(sides, suite)]
        found += passed_otherwise(suite, before, report)
        if suite.target.lists_cases:
            found += lost_tests(sides, suite, before, report)
        found += _baseline_changes(suite, base, proposed.get(suite.name), reported)
    # Only the shard that has a result knows whether it is reported.
    if shard := report.shard:
        found = [
            w
            for w in found
            if not w.result or shard_index(*w.result[:2], shard.count) == shard.index
        ]
    return each_once([*found, *sides.unreadable])


def _baseline_changes(
    suite: Suite, base: Base, now: Baseline | None, reported: Collection[ResultKey]
) -> Iterator[Weakening]:
    before, file = base.baselines.get(suite.name), baseline_name(suite.name)
    if before and not now:
        yield weakening(["deleted the baseline of ", Code(suite.name)], file)
    elif now and base.baselines:
        for key, what in lowered_entries(suite, before or Baseline(), now):
            if key not in reported:
                yield weakening(what, file, result=key)
        for own, line in accepted_shifts(suite.name, before or Baseline(), now):
            result = (suite.name, *own) if own else None
            if result not in reported:
                yield weakening(["accepted other behaviour in ", *line], file, result=result)
    elif now and (failing := sum(entry.status == "fail" for entry in now.entries.values())):
        yield weakening([f"accepted {counted(failing, 'failure')} in a first baseline"], file)


_Reference = Literal["answer", "called"] | None


def lowered_entries(
    suite: Suite, before: Baseline, now: Baseline
) -> Iterator[tuple[ResultKey, Line]]:
    # The review names a removed case, variant or provider as such.
    cases, providers = {c.name: c for c in suite.cases}, [each.name for each in suite.providers]
    planned = {
        (case, variant, provider): cases[case].held_to
        for case, variant, provider in (*now.entries, *before.entries)
        if case in cases and cases[case].planned_as(variant) and provider in providers
    }
    for key in dict.fromkeys([*now.entries, *filter(planned.__contains__, before.entries)]):
        old, entry = before.entries.get(key), now.entries.get(key)
        title = Code(title_of_key((suite.name, *key)))
        if entry is None:
            yield (suite.name, *key), ["removed ", title, " from the baseline"]
            continue
        why: Line = ["; reason: ", Code(clip(entry.reason, 300))] if entry.reason else []
        for line in _losses(title, old, entry, planned.get(key)):
            yield (suite.name, *key), [*line, *why]


def _losses(title: Code, old: Entry | None, now: Entry, reference: _Reference) -> Iterator[Line]:
    if _fell(old, now) if old else now.status == "fail":
        was = f", was {old.counts}" if old else ""
        yield ["lowered the baseline of ", title, f" to {now.counts}{was}"]
    elif old and now.recording and _fell(old.recorded, now.recording):
        counts = f" to {now.recording.counts}, was {old.recorded.counts}"
        yield ["lowered the ", Code("recording"), " of ", title, counts]
    elif old and old.status == "pass" and now.samples < old.samples:
        yield ["cut the samples of ", title, f" to {now.samples}, was {old.samples}"]
    if old is None:
        return
    pairs = (old, now), (old.recorded, now.recorded)
    yield from dict.fromkeys(
        tuple(line) for pair in pairs for line in _excuses(title, *pair, reference)
    )
    if unlisted := sorted((CHECKS.keys() & old.checks) - set(now.checks)):
        yield ["made ", Code(", ".join(unlisted)), " only advise for ", title]


def _fell(old: Batch, now: Batch) -> bool:
    if now.status == "fail" and old.status == "pass":
        return True
    return any(rate.is_below(before) for before, rate in rate_pairs(old, now, now.failed))


def _excuses(title: Code, old: Batch, now: Batch, reference: _Reference) -> Iterator[Line]:
    for check, subjects in now.harms.items():
        if added := [subject for subject in subjects if subject not in old.harms.get(check, ())]:
            yield ["excused ", Code(check), " on ", Code(clip(", ".join(added))), " for ", title]
    calls, called = Counts(now.called, now.samples), Counts(old.called, old.samples)
    if reference == "called" and called.meets(0.5) and calls.is_below(called):
        yield ["lowered the samples of ", title, f" that make a call to {calls}, was {called}"]
    # A failing answer that gives way to a passing one is a fix.
    is_fixed = (old.status, now.status) == ("fail", "pass")
    if reference == "answer" and old.answer not in (None, now.answer) and not is_fixed:
        answers = Code(clip(now.answer or "nothing")), ", was ", Code(clip(old.answer or ""))
        yield ["changed the accepted answer of ", title, " to ", *answers]
