import re
from xml.etree import ElementTree

import junitparser
import pytest
import xmlschema
from markdown_it import MarkdownIt
from rich.cells import cell_len
from support.endpoint import calls, error, says
from support.results import make_result

from invary_ci.checks.finding import Finding
from invary_ci.report.markdown import render_markdown
from invary_ci.results.report import Report
from invary_ci.run.conclude import conclude

HOSTILE = (
    "`` @team ![x](http://127.0.0.1/x) | <img src=x>\n::error::a ##[error]b \x1b[2J\x00 ]]> [red]"
)


@pytest.fixture
def mixed(project, endpoint):
    """A pass, a known failure, a regression and an outage."""
    good, bad = calls({"location": "a"}), calls("{'location': 'a'}")
    replies = {"好的": good, "known": bad, "broke": good, "down": good}
    project.providers(p=endpoint(lambda seen: replies[seen.text]))
    project.contract({name: {"input": name} for name in replies}, samples=1)
    project.record_and_accept()
    replies |= {"broke": bad, "down": error(503)}
    return project.run(
        "--mode", "live", "--junit", "out/junit.xml", "--markdown", "out/report.md", "--verbose"
    )


def test_junit(project, mixed):
    (suite,) = junitparser.JUnitXml.fromfile(str(project.root / "out/junit.xml"))
    kinds = [[type(outcome).__name__ for outcome in case.result] for case in suite]
    assert (mixed.code, kinds) == (1, [[], ["Skipped"], ["Failure"], ["Error"]])
    broke = ElementTree.parse(project.root / "out/junit.xml").findall(".//testcase")[2]
    assert project.read(broke.get("file")).splitlines()[int(broke.get("line")) - 1] == "  broke:"
    assert "single quotes" in broke[0].get("message")
    assert "single quotes" in broke[0].text


def test_junit_fits_the_jenkins_schema_but_for_file_and_line(project, mixed, shared_data):
    tree = ElementTree.parse(project.root / "out/junit.xml")
    for case in tree.iter("testcase"):
        del case.attrib["file"], case.attrib["line"]
    xmlschema.XMLSchema(shared_data / "junit-10.xsd").validate(tree)


def test_markdown_opens_with_the_verdict_and_folds_known_failures(project, mixed):
    text = project.read("out/report.md")
    assert "FAIL" in text.splitlines()[0]
    assert text.index("Regressions") < text.index("<details>") < text.index("Known failures")


def test_chinese_aligns_in_a_table(mixed):
    rows = [line for line in mixed.out.splitlines() if re.match(r"  \S+ +plain  ", line)]
    assert len(rows) == 4
    assert len({cell_len(row[: row.index("plain")]) for row in rows}) == 1


def test_a_models_text_stays_text(project, endpoint):
    server = endpoint(
        lambda seen: says(HOSTILE) if "tools" not in seen.body else calls(HOSTILE, HOSTILE)
    )
    server.served_model = HOSTILE
    project.providers(p=server)
    project.contract()
    project.write("suites/c.yaml", "kind: canary\ncases: {a: {input: hi, expect: ok}}")
    ran = project.run(
        "--mode", "live", "--junit", "j.xml", "--markdown", "r.md", env={"COLUMNS": "50"}
    )
    assert ran.code == 1
    assert not re.search(r"^\s*::|##\[|[\x00\x1b]", ran.text, re.MULTILINE)
    assert "[red]" in ran.out
    assert "@team" in ElementTree.parse(project.root / "j.xml").find(".//failure").text
    html = MarkdownIt("commonmark").enable("table").render(project.read("r.md"))
    assert "@team" in html
    assert not re.search("@team|<img|<a ", re.sub("<code>.*?</code>", "", html))


def test_markdown_fits_its_limit_with_ten_thousand_failures():
    failure = {"status": "fail", "passed": 0, "samples": 3, "file": "s.yaml", "line": 1}
    results = [
        make_result(
            suite=f"s{n % 40}",
            case=f"c{n}",
            variant="plain",
            provider="p",
            **failure,
            findings=(Finding("valid_json", "错" * 900),),
        )
        for n in range(10_000)
    ]
    text = render_markdown(conclude(Report(mode="live", results=results)), max_bytes=60_000)
    assert len(text.encode()) <= 60_000
    assert re.search(r"and 9,9\d\d more", text)


def test_a_report_that_cannot_be_written_is_no_pass(project, endpoint):
    project.providers(p=endpoint(lambda _: calls({"location": "a"})))
    project.contract()
    ran = project.run("--mode", "live", "--junit", "invary.yaml/junit.xml")
    assert (ran.code, ran.report["verdict"]) == (2, "pass")
