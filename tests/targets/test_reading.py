import pytest

from invary_ci.common.errors import InvaryError
from invary_ci.kinds.loader import load_suites
from invary_ci.project.config import load_project

APP = "providers: [deepseek]\napp: {python: 'a:b'}\n"
CONTRACT, CANARY = f"kind: contract\n{APP}", f"kind: canary\n{APP}"
CASE = "cases: {c: {input: hi}}\n"


def load(project, text):
    project.write("suites/s.yaml", text)
    return load_suites(load_project(project.root))[0]


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (CONTRACT.replace("a:b", "a.b") + CASE, 3, "MODULE:FUNCTION"),
        (CONTRACT.replace("}", ", run: [x]}") + CASE, 3, "exactly one"),
        (CONTRACT.replace("}", ", reset: [x], workers: 2}") + CASE, 3, "one at a time"),
        (CONTRACT.replace("}", ", env: [DEEPSEEK_API_KEY]}") + CASE, 3, "key"),
        (CONTRACT + "system: Be kind.\n" + CASE, 4, "your code writes the requests"),
        (CONTRACT + "cases: {c: {input: a, turns: [b]}}", 4, "`input` or `turns`"),
        (CONTRACT + "cases: {c: {input: a, expect: {count: 1}}}", 4, "`call` is missing"),
        (CONTRACT + "cases: {c: {input: a, expect: {never: true}}}", 4, "a tool's name"),
        (CANARY + "cases: {c: {input: {a: x, b: y}}}", 4, "edit: b"),
        (CANARY + "vary: [order]\n" + CASE, 4, "your code lists those"),
        ("kind: tests\npytest: [t]\napp: {python: 'a:b'}", 3, "unknown key `python`"),
    ],
)
def test_bad_input_is_named_with_its_line(project, text, line, words):
    with pytest.raises(InvaryError) as raised:
        load(project, text)
    assert (raised.value.line, words in str(raised.value)) == (line, True), raised.value


def test_cases_may_come_from_a_table_and_invariants_may_name_the_applications_tools(project):
    project.write("suites/rows.csv", "name,input\none,Refund me\n")
    rule = {"tool": "pay", "path": "n", "schema": {"maximum": 9}}
    project.write("invariants.yaml", {"invariants": {"small": rule}})
    (case,) = load(project, CONTRACT + "cases: {file: rows.csv}").cases
    assert case.variants[0].given.turns == ("Refund me",)


def test_a_suite_of_tests_counts_as_code_before_it_has_cases(project):
    suite = load(project, "kind: tests\nproviders: [deepseek]\npytest: []")
    assert (suite.cases, suite.runs_code) == ((), True)
