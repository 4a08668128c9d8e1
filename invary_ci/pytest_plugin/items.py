"""A suite as a collector, and each of its results as a test item."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from invary_ci.checks.check import shown_names
from invary_ci.common.errors import InvaryError
from invary_ci.common.text import printable
from invary_ci.report.behaviour import causes_among
from invary_ci.report.blocks import plain
from invary_ci.report.failures import account_of
from invary_ci.report.lapses import lapse_text
from invary_ci.report.outline import drift_line
from invary_ci.results.report import Report
from invary_ci.results.result import Result, ResultKey, awaits_control, stands_for
from invary_ci.run.renames import case_key
from invary_ci.run.suite import Suite


class RunResults:
    def __init__(self, report: Report) -> None:
        self.fail_on = report.fail_on
        self.results = {result.key: result for result in report.results}
        self.lapses = {lapse.result: lapse_text(report, lapse) for lapse in report.lapses}
        self._drift = {drift.provider: plain(drift_line(drift)) for drift in report.drift}

    def key_for(self, planned: ResultKey) -> ResultKey:
        """An item for `each-write` is as good as the worst of its results."""
        if not awaits_control(planned[2]):
            return planned

        def is_own(key: ResultKey) -> bool:
            return case_key(key) == case_key(planned) and stands_for(planned[2], key[2])

        own = [result for key, result in self.results.items() if is_own(key)]
        blocking = [result.key for result in own if result.blocks(self.fail_on)]
        own.sort(key=lambda r: (not r.problem, not self.drift_in(r), r.status == "pass"))
        return [*blocking, *filter(is_own, self.lapses), *(r.key for r in own), planned][0]

    def drift_in(self, result: Result) -> str | None:
        """Broad drift fails the results that fell."""
        fell = result.screening and result.before and result.screening.is_below(result.before)
        return self._drift.get(result.provider) if fell else None


Source = Callable[[], RunResults | InvaryError]


class SuiteCollector(pytest.File):
    def __init__(
        self, *, suite: Suite, gone: Sequence[ResultKey], outcomes: Source, **node: Any
    ) -> None:
        super().__init__(**node)
        self.suite, self.gone, self.outcomes = suite, gone, outcomes

    def collect(self) -> Iterator[pytest.Item]:
        lines = {case.name: case.line for case in self.suite.cases if not case.file}
        for key in (*((self.suite.name, *each) for each in self.suite.result_keys()), *self.gone):
            yield result_item(self, key, self.outcomes, lines.get(key[1], 1))


def result_item(
    parent: pytest.Collector, key: ResultKey, outcomes: Source, line: int = 1
) -> "ResultItem":
    name = "{1}[{2}-{3}]".format(*key)
    if not isinstance(parent, SuiteCollector):
        name = f"{key[0]}::{name}"
    return ResultItem.from_parent(parent, name=name, key=key, line=line, outcomes=outcomes)


class ResultItem(pytest.Item):
    def __init__(self, *, key: ResultKey, line: int, outcomes: Source, **node: Any) -> None:
        super().__init__(**node)
        self.key, self._line, self._source = key, line, outcomes
        self.add_marker("invary")

    def setup(self) -> None:
        """What could not be judged is an error, as in JUnit: neither a failure nor a pass."""
        outcomes = self._source()
        if isinstance(outcomes, InvaryError):
            pytest.fail(str(outcomes), pytrace=False)
        key = self._shown = outcomes.key_for(self.key)
        found = outcomes.results.get(key)
        if key in outcomes.lapses and not (
            found and found.blocks(outcomes.fail_on) and outcomes.fail_on != "never"
        ):
            pytest.fail(inert(outcomes.lapses[key]), pytrace=False)
        if found is None and awaits_control(key[2]):
            pytest.skip("the control makes no call for this fault to meet")
        if found is None:
            pytest.skip("the test that this stands for was skipped")
        self._outcomes, result = outcomes, found
        if result.problem and (outcomes.fail_on == "never" or not result.blocks(outcomes.fail_on)):
            heading = f"not judged: {result.problem.cause}"
            pytest.fail(inert(heading, *account_of(result)), pytrace=False)

    def runtest(self) -> None:
        outcomes = self._outcomes
        result = outcomes.results[self._shown]
        drift = outcomes.drift_in(result)
        fails = result.blocks(outcomes.fail_on) or drift
        if result.status == "pass" and not fails:
            return
        label = (
            "broad drift" if drift and result.change != "regressed" else result.change or "failed"
        )
        traits = [each.trait for each in causes_among([s for s in result.shifts if s.fails])]
        heading = f"{label}: {shown_names([*result.failed, *traits])}".removesuffix(": ")
        if fails and outcomes.fail_on != "never":
            pytest.fail(inert(heading, *account_of(result), *filter(None, [drift])), pytrace=False)
        pytest.xfail(printable(heading))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self._line - 1, f"{self.key[0]} / {self.name}"


def inert(*lines: str) -> str:
    """A CI runner would obey `##[` in a model's text."""
    return "\n".join(printable(line).replace("##[", "##\\[") for line in lines)
