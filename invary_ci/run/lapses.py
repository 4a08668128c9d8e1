"""What was accepted stays judged: the results of a baseline that no longer are.

They go by the project's own baselines, also against a base. Once `accept` has taken one in, the
review of that change lists it.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from invary_ci.common.records import UNKNOWN
from invary_ci.common.text import clip
from invary_ci.gate.baseline import EXPECTED_FAILURE, Baseline, Entry
from invary_ci.results.report import Lapse
from invary_ci.results.result import Result, grouped
from invary_ci.run.plan import Plan
from invary_ci.run.renames import case_key
from invary_ci.run.suite import Case


def lapses_in(results: Iterable[tuple[Result, str | None]], plan: Plan) -> Iterator[Lapse]:
    """Each result comes with why it was skipped, if it was."""
    cases = {
        (suite.name, case.name): (suite, case) for suite in plan.suites for case in suite.cases
    }
    results = list(results)
    yield from _no_longer_tried([result for result, _ in results], plan)
    for result, skipped in results:
        baseline = plan.own_baselines.get(result.suite)
        if not baseline or not (entry := baseline.entries.get(result.key[1:])):
            continue
        (suite, case), place = cases[result.key[:2]], (result.file, result.line)
        if skipped and not suite.target.may_skip(case.name):
            yield Lapse(result.key, "skipped", *place, clip(skipped, 200))
        elif suite.target.lists_cases and result.answer == EXPECTED_FAILURE != entry.answer:
            yield Lapse(result.key, "expected_to_fail", *place)
        elif cause := _what_lifts_the_hold(case, entry):
            yield Lapse(result.key, cause, *place)


def _no_longer_tried(results: Sequence[Result], plan: Plan) -> Iterator[Lapse]:
    """A result that keeps its planned name had no lead to go by, and says so itself."""
    by_case = grouped(results, lambda result: case_key(result.key))
    for task in plan.tasks:
        (suite, name, provider), case = task.key, task.case
        variants = {result.variant for result in by_case.get(task.key, ())}
        if not case.lead or variants == {*case.variant_names}:
            continue
        place = case.file or task.suite.file, case.line
        for key in plan.own_baselines.get(suite, Baseline()).entries:
            is_gone = (key[0], key[2]) == (name, provider) and key[1] not in variants
            if is_gone and (cause := case.lapse_of(case.planned_as(key[1]) or "")):
                yield Lapse((suite, *key), cause, *place)


def _what_lifts_the_hold(case: Case, entry: Entry) -> Literal["input", "answer"] | None:
    """An accepted answer is one to the base's input, as the case's rule then read it."""
    base = case.variants[0]
    if case.held_to != "answer" or entry.variant != base.name:
        return None
    if not entry.may_be_of(base.given.digest):
        return "input"
    is_read_alike = entry.own_expect in (UNKNOWN, case.expect_digest)
    return "answer" if case.lacks_expect and not is_read_alike else None
