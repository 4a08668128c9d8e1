"""Each entry of `assert`, from its YAML to its finding."""

import json

import pytest

from invary_ci import Sample
from invary_ci.checks.assertions.assertion import judge_assertions
from invary_ci.checks.check import ASSERTION_ADVICE, check_named
from invary_ci.common.errors import InvaryError
from invary_ci.kinds.loader import load_suites
from invary_ci.project.assertions import ASSERTION
from invary_ci.project.config import load_project


def loaded(project, entries, **keys):
    provider = {"base_url": "http://127.0.0.1:9", "model": "m", **keys}
    project.write("invary.yaml", {"providers": {"p": provider}})
    project.contract(**{"assert": entries})
    return load_suites(load_project(project.root))[0].cases[0]


def judged(case, text):
    return judge_assertions(case.assertions, Sample(text=text), None)


@pytest.mark.parametrize(
    ("entry", "good", "bad", "evidence"),
    [
        ({"contains": "30 days"}, "In 30 days.", "In 30 Days.", "pass with `ignore_case`"),
        ({"contains": ["退款", "30天"]}, "30天内退款", "３０天内退款", "pass with `ignore_width`"),
        ({"contains": "30天", "ignore_width": True}, "３０天", "三十天", 'expected "30天"'),
        ({"contains": "café"}, "cafe\u0301", "cafe", "café"),
        ({"contains": "한"}, "\u1112\u1161\u11ab", "하", "한"),
        ({"contains": 1.5}, "1.5", "", "got no text"),
        ({"not_contains": ["As an AI", "<think>"]}, "As an aim", "x<think>", '"x<think>"'),
        ({"not_contains": "，"}, "a,b", "甲，乙", "must not hold"),
        ({"not_contains": "STRASSE", "ignore_case": True}, "Strase", "Straße", "STRASSE"),
        ({"equals": "是"}, "\u3000是\n", "是。", 'got "是。"'),
        ({"equals": "2", "ignore_width": True}, "２", "²", "²"),
        ({"one_of": ["yes", "no"]}, "no\n", "nope", '"yes" or "no"'),
        ({"regex": r"^A\d{4}$"}, "A1042\n", "A10425", "expected a match"),
        ({"regex": ["^é", "B"], "ignore_case": True}, "E\u0301b", "É", '"B"'),
        ({"not_regex": r"\d{11}"}, "1380013800", "电话13800138000", "13800138000"),
        ({"max_chars": 3}, "退款e\u0301", "退款成功", "at most 3 characters, got 4"),
        ({"script": "han"}, "订单 A1042 已退款。123456", "Refunded 退款", "mostly latin"),
        (
            {"script": "han"},
            "请先打开并登录 Microsoft Authenticator。",
            "Open the 微信支付 app",
            "latin",
        ),
        ({"script": "han"}, "𠮷", "12 😀", "no letters"),
        ({"script": "Latin"}, "Việt Nam", "Привет, Bob", "mostly cyrillic"),
        ({"script": ["han", "hiragana", "katakana"]}, "コーヒーを飲む", "커피", "hangul"),
        ({"json_schema": {"type": "array"}}, " []\n", "```json\n[]\n```", "Markdown fence"),
        ({"json_schema": {"required": ["a"]}}, '{"a":1,"b":2}', "{}", "$.a: required"),
        ({"json_schema": {"type": "number"}}, "1", "NaN", "not JSON"),
        ({"json": "total", "schema": {"minimum": 0}}, '{"total":0}', '{"total":-1}', "$.total"),
        ({"json": "total", "schema": {"minimum": 0}}, '{"total":0}', "{}", "absent"),
        ({"json": "a[*].id"}, '{"a":[]}', '{"a":[{"id":1},{}]}', "$.a[1].id: required"),
    ],
)
def test_an_entry_catches_its_fault_and_lets_a_near_miss_by(project, entry, good, bad, evidence):
    case = loaded(project, [entry])
    assert judged(case, good) == ([], None)
    (finding,), problem = judged(case, bad)
    assert evidence in finding.evidence and problem is None
    assert check_named(finding.check).advice == ASSERTION_ADVICE[next(iter(entry))]


def test_limits_hold_at_their_bound_and_never_pass_unmeasured(project):
    entries = [{"max_output_tokens": 5}, {"max_cost": 0.001}, {"complete": True}]
    case = loaded(project, entries, prices={"input": 1, "output": 1})

    def verdict(**known):
        findings, problem = judge_assertions(case.assertions, Sample(**known), None)
        return len(findings), problem and problem.cause

    assert verdict(input_tokens=1, output_tokens=5, cost=0.001) == (0, None)
    assert verdict(input_tokens=1, output_tokens=6, cost=0.0011, cut_off=True) == (3, None)
    assert "token usage" in verdict()[1]
    assert "no prices" in verdict(input_tokens=1, output_tokens=1)[1]


def test_a_name_survives_reordering_and_no_edit(project):
    def names(*entries):
        return [each.name for each in loaded(project, list(entries)).assertions]

    first = names({"contains": ["a", "b"]}, {"max_chars": 600})
    assert first[::-1] == names({"max_chars": 600}, {"contains": ["b", "a"]})
    assert first[1] == "assert:max_chars:600"
    alike = [
        {"contains": text} for text in ("a b", "a-b", "a  b", "x" * 40, "x" * 41, ["a b", "c"])
    ]
    alike += [{"contains": "a-b", "ignore_case": True}, {"json": "a"}]
    alike += [{"json": "a", "schema": {"minimum": n}} for n in (0, 1)]
    assert len(names(*alike, *alike)) == len(alike)


def test_a_schema_file_is_part_of_the_name(project):
    names = set()
    for kind in ("array", "object"):
        project.write("suites/schemas/t.json", json.dumps({"type": kind}))
        names.add(loaded(project, {"json_schema": {"file": "schemas/t.json"}}).assertions[0].name)
    assert len(names) == 2


def test_a_slow_pattern_is_given_up(project, monkeypatch):
    monkeypatch.setattr("invary_ci.checks.assertions.rules.TIME_LIMIT", 0.02)
    case = loaded(project, [{"not_regex": "^(a|aa)+$"}])
    for text in ["a" * 200 + "!"] * 3 + ["b"]:
        findings, problem = judged(case, text)
        assert not findings and "Simplify" in problem.remedy


def test_reading_a_checker_runs_nothing_and_counts_as_code(project):
    project.write("suites/checks.py", "open(__file__ + '.ran', 'w')\ndef fine(sample): ...\n")
    loaded(project, [{"python": "checks.py:fine"}])
    assert load_suites(load_project(project.root))[0].runs_code
    assert not list(project.root.rglob("*.ran"))
    loaded(project, [{"contains": "a"}])
    assert not load_suites(load_project(project.root))[0].runs_code


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({"contain": "a"}, "Did you mean `contains`"),
        ("complete", "must be an assertion"),
        ({"ignore_case": True}, "asserts nothing"),
        ({"contains": "a", "equals": "b"}, "has both"),
        ({"contains": ""}, "empty text"),
        ({"contains": []}, "empty list"),
        ({"equals": ["a"]}, "must be text"),
        ({"regex": "("}, "no regular expression"),
        ({"regex": "(a{9999}){9999}"}, "past the limit"),
        ({"max_chars": -1}, "whole number"),
        ({"max_chars": 1, "ignore_case": True}, "does nothing"),
        ({"max_cost": 1}, "`p` has no prices"),
        ({"complete": False}, "checks nothing"),
        ({"script": "chinese"}, "han (Chinese)"),
        ({"json_schema": {}}, "checks nothing"),
        ({"json_schema": {"minimun": 1}}, "Did you mean `minimum`"),
        ({"json_schema": {"file": "../../x.json"}}, "outside the project"),
        ({"json": "a["}, "no path"),
        ({"python": "checks.fine"}, "a file and a function"),
        ({"python": "check.py:fine"}, "Did you mean `checks.py`"),
        ({"python": "checks.py:fin"}, "Did you mean `fine`"),
        ({"python": "broken.py:fine"}, "not valid Python"),
    ],
)
def test_a_bad_entry_is_refused_with_its_place(project, entry, said):
    project.write("suites/checks.py", "def fine(sample): ...\n")
    project.write("suites/broken.py", "def fine(sample:\n")
    with pytest.raises(InvaryError) as raised:
        loaded(project, [entry])
    error = raised.value
    assert said in f"{error.cause} {error.remedy}" and error.file and error.line and error.remedy


def test_editors_are_told_of_every_key():
    options = {"schema", "ignore_case", "ignore_width"}
    assert ASSERTION["properties"].keys() - options == ASSERTION_ADVICE.keys()
