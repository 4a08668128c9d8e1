"""JUnit XML: a test case for each result, and for each test that was skipped."""

from collections.abc import Iterator
from xml.etree import ElementTree

import junit_xml

from invary_ci.checks.check import shown_name
from invary_ci.common.errors import place
from invary_ci.common.text import clip, printable
from invary_ci.report.advice import show_command
from invary_ci.report.blocks import plain, prose
from invary_ci.report.failures import account_of, counts_of, shift_lines
from invary_ci.report.lapses import lapse_text
from invary_ci.report.outline import drift_line
from invary_ci.results.report import Report
from invary_ci.results.result import Result, ResultKey, grouped


def render_junit(report: Report) -> str:
    files = {printable(result.suite): printable(result.file) for result in report.results[::-1]}
    suites = []
    for suite, cases in grouped(_cases(report), lambda case: case.classname).items():
        names: set[str] = set()
        for case in cases:
            while case.name in names:  # GitLab drops a test whose name it has seen
                case.name += "'"
            names.add(case.name)
        suites.append(junit_xml.TestSuite(suite, cases, file=files.get(suite)))
    root = ElementTree.Element("testsuites")
    root.extend(suite.build_xml_doc() for suite in suites)
    for element in root:  # Jenkins's schema refuses `disabled`, and long fractions
        del element.attrib["disabled"]
        element.set("time", f"{float(element.attrib['time']):.3f}")
    for total in ("tests", "failures", "errors"):
        root.set(total, str(sum(int(element.attrib[total]) for element in root)))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _cases(report: Report) -> Iterator[junit_xml.TestCase]:
    # One that has lapsed is an error, unless it is a failure or an error already.
    told = {result.key for result in (*report.blocking, *report.unjudged)}
    lapses = [lapse for lapse in report.lapses if lapse.result not in told]
    lapsed = {lapse.result for lapse in lapses}
    yield from (_of_result(result, report) for result in report.results if result.key not in lapsed)
    for test in (test for test in report.skipped_tests if test.result not in lapsed):
        case = _case(*_names(test.result))
        case.add_skipped_info(printable(f"skipped by the tests: {test.reason}"))
        yield case
    for lapse in lapses:
        case = _case(*_names(lapse.result), lapse.file, lapse.line)
        text = printable(lapse_text(report, lapse))
        case.add_error_info(text, place(case.file, case.line), "lapsed")
        yield case
    for drift in report.drift:
        case = _case("broad drift", f"broad drift @ {drift.provider}")
        message = printable(plain(drift_line(drift)))
        case.add_failure_info(message, message, "drift")
        yield case
    for found in report.weakened:
        case = _case("for review", plain(prose(found.what)), found.file, found.line)
        case.add_skipped_info(f"changes what is checked: {case.name}", place(case.file, case.line))
        yield case


def _names(key: ResultKey) -> tuple[str, str]:
    suite, case, variant, provider = key
    return suite, f"{case} [{variant}] @ {provider}"


def _case(suite: str, name: str, file: str = "", line: int | None = None) -> junit_xml.TestCase:
    return junit_xml.TestCase(printable(name), printable(suite), file=printable(file), line=line)


def _of_result(result: Result, report: Report) -> junit_xml.TestCase:
    case = _case(*_names(result.key), result.file, result.line)
    case.elapsed_sec = result.usage.latency_ms / 1000
    if result.status == "pass" and not (result.problem or result.blocks(report.fail_on)):
        return case
    lines = account_of(result, report)
    if (result.findings or result.has_shifted) and report.mode != "check":
        lines.append(f"To see it in full: {show_command(report, result, True)}")
    text = "\n".join(map(printable, lines))
    first = next(iter(result.causes), None)
    cause, kind = counts_of(result), "failure"
    if result.has_shifted:
        cause, kind = plain(shift_lines(result)[0]), "behaviour"
    elif first:
        cause, kind = f"{shown_name(first.check)}: {first.evidence}", printable(first.check)
    cause = printable(clip(cause, 500))
    if result.blocks(report.fail_on):
        label = f"{result.change}: " if result.change in ("regressed", "changed") else ""
        case.add_failure_info(label + cause, text, kind)
    elif result.problem:
        case.add_error_info(printable(result.problem.cause), text, result.problem.kind)
    else:
        label = "known failure" if result.change == "known" else "suspect, within the noise"
        case.add_skipped_info(f"{label}: {cause}", text)
    return case
