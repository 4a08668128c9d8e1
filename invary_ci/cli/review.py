"""`--base` and `--accepted`: judging a change by its base, with git alone."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from invary_ci.report.blocks import Code, Line, Mark
from invary_ci.results.report import Report
from invary_ci.review.change import Change, Review
from invary_ci.review.from_git import base_in_git
from invary_ci.run.suite import Suite
from invary_ci.suite.config import Project


@contextmanager
def change_since(ref: str, project: Project, suites: Sequence[Suite]) -> Iterator[Change]:
    with base_in_git(project.root, ref) as base:
        yield Change(base, project, suites)


def reviewed(change: Change, report: Report, accepted: bool) -> Review:
    flag = Code("--accepted")
    line: Line = [flag, " lets these pass."]
    if not accepted:
        line = [Mark("Next: ", "strong"), "fix these, or once a reviewer agrees, add ", flag, "."]
    return change.review(report, lambda: (accepted, line))
