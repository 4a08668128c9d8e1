"""Accepted tests of a `kind: tests` suite that check less than they did, or nothing."""

import ast
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cache

from invary_ci.common.text import clip, counted
from invary_ci.gate.baseline import EXPECTED_FAILURE, Baseline
from invary_ci.report.blocks import Code, Line
from invary_ci.results.report import Report, Weakening
from invary_ci.review.base import Sides, weakening
from invary_ci.run.suite import Suite
from invary_ci.targets.rounds.function_source import (
    Functions,
    function_of,
    functions_at,
    functions_in,
)
from invary_ci.targets.rounds.source_blocks import assertions_in, lines_at

# By a test function's name within its file, such as `TestShop::test_refund`.
_Assertions = dict[str, list[str]]


def lost_tests(sides: Sides, suite: Suite, before: Baseline, report: Report) -> Iterator[Weakening]:
    """Those that are gone, skipped or newly expected to fail, or that have lost an assertion."""
    cases = {case.name: case for case in suite.cases}
    if not (cases and suite.target.has_listed_all):  # they were not collected
        return

    @cache
    def now(file: str) -> _Assertions:
        return _assertions_in(functions_at(sides.project.root / file))

    @cache
    def earlier(file: str, is_moved: bool) -> _Assertions:
        with sides.comparing(file):
            if sides.edited(file) or (is_moved and sides.base.blob(file)):
                return _assertions_in(functions_in(sides.base.fetch(file)))
        return {}

    collected = set(map(function_of, cases))
    for name in sorted({entry.case for entry in before.entries.values()} - cases.keys()):
        file, function = function_of(name)
        title = Code(f"{suite.name} / {name}")
        if reason := suite.target.why_unlisted(name):
            if not suite.target.may_skip(name):
                yield weakening(_skipped(title, reason), file)
        elif (file, function) not in collected and function in now(file):
            yield weakening(["left out the test ", title, ", which pytest no longer selects"], file)
        else:
            yield weakening(["removed the test ", title], suite.file)
    skipped = {test.result: test.reason for test in report.skipped_tests}
    may_fail = {result.key for result in report.results if result.answer == EXPECTED_FAILURE}
    compared = set()
    successors = defaultdict[str, set[str]](set)  # of a file not in Python: where its tests are now
    for entry in (entry for entry in before.entries.values() if entry.case in cases):
        key, case = (suite.name, *entry.key), cases[entry.case]
        title = Code(f"{suite.name} / {entry.case} @ {entry.provider}")
        # pytest counts an id's path from its own root, which may not be the project's.
        file, function = case.file or "", function_of(entry.case)[1]
        is_first = (file, function) not in compared  # its parameters and providers share its code
        compared.add((file, function))
        was = function_of(sides.base.former_cases.get(key[:2], key)[1])
        is_moved = was[0] != function_of(entry.case)[0]
        if file and not file.endswith(".py"):
            successors[was[0] if is_moved and sides.base.blob(was[0]) else file].add(file)
        if key in skipped and not suite.target.may_skip(case.name):
            what = _skipped(title, skipped[key])
        elif key in may_fail and entry.answer != EXPECTED_FAILURE:
            what = ["marked the test ", title, " as expected to fail"]
        elif (
            is_first
            and (old := earlier(was[0] if is_moved else file, is_moved).get(was[1]))
            and now(file)
        ):
            if not (lost := [each for each in old if each not in now(file).get(function, ())]):
                continue
            title = Code(f"{suite.name} / {'::'.join(function_of(entry.case))}")
            what = [*_changed(lost), " in the test ", title]
        else:
            continue
        yield weakening(what, case.file or suite.file, case.line, key)
    for file, files in successors.items():
        with sides.comparing(file):
            if lost := _lost_from_file(sides, file, files):
                yield weakening([*_changed(lost), " in ", Code(file)], min(files))


def _lost_from_file(sides: Sides, file: str, successors: Collection[str]) -> list[str]:
    """With no parser for its language, a test cannot be found in the base's copy."""
    if not (sides.edited(file) or (file not in successors and sides.base.blob(file))):
        return []
    sources = ("\n".join(lines_at(sides.project.root / each)) for each in {file, *successors})
    kept = Counter(spelled for source in sources for spelled, _ in assertions_in(source))
    old = list(assertions_in(sides.base.fetch(file).decode(errors="replace")))
    lost = Counter(spelled for spelled, _ in old) - kept
    return list(map(dict(old).__getitem__, lost.elements()))


def _changed(lost: Sequence[str]) -> Line:
    more = f" and {counted(len(lost) - 1, 'more assertion')}" * (len(lost) > 1)
    return ["changed or removed ", Code(clip(lost[0])), more]


def _skipped(title: Code, reason: str) -> Line:
    return ["skipped the test ", title, "; reason: ", Code(clip(reason))]


def _assertions_in(functions: Functions) -> _Assertions:
    return {n: list(filter(None, map(_assertion, ast.walk(f)))) for n, f in functions.items()}


def _assertion(node: ast.AST) -> str | None:
    """Spelled in one way, so that its layout and its message do not count."""
    if isinstance(node, ast.Assert):
        return f"assert {ast.unparse(node.test)}"
    if isinstance(node, ast.Call):
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        if name.startswith("assert") or name == "raises":
            return ast.unparse(node)
    return None
