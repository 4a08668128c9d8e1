import pytest
from support.endpoint import calls

from invary_ci.common.errors import InvaryError
from invary_ci.kinds.loader import load_suites
from invary_ci.project.config import load_project

CLEAN = 'name,input,expect\nfirst,"Pay, then ""ship""",NO\n紧急,"two\nlines",010\n'
DUE = [("first", 'Pay, then "ship"', "NO"), ("紧急", "two\nlines", "010")]


def load(project, content, name="cases.csv"):
    project.write(
        f"suites/data/{name}", content if isinstance(content, bytes) else content.encode()
    )
    project.write(
        "suites/s.yaml",
        {"kind": "canary", "providers": ["kimi"], "cases": {"file": f"data/{name}"}},
    )
    (suite,) = load_suites(load_project(project.root))
    return [
        (case.name, case.base.prompt.messages[0]["content"], case.expect) for case in suite.cases
    ]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("expect", "expect,Notes,# owner").replace("NO", "NO,seen twice,billing"),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").replace("Pay\t", "Pay,"),
        'sep=;\nName;INPUT ;Expect\nfirst;"Pay, then ""ship""";NO\n;;\n\n紧急;"two\nlines";010\n',
        "Input cases of March,,\n,,\n" + CLEAN + ",,\n",
        ',name,input,expect,\n,first,"Pay, then ""ship""",NO,\n,紧急,"two\nlines",010,\n',
        'name, input, expect\nfirst, "Pay, then ""ship""", NO\n紧急, "two\nlines", 010\n',
    ],
)
def test_a_spreadsheet_reads_as_a_clean_file(project, content):
    assert load(project, content) == DUE


def test_json_lines(project):
    lines = '{"Name": "first", "input": "Pay, then \\"ship\\"", "expect": "NO"}\n\n'
    lines += '{"id": "紧急", "input": "two\\nlines", "expect": "010", "system": null}'
    assert load(project, lines, "cases.jsonl") == DUE


def test_a_row_with_no_name_keeps_its_identity_when_others_come(project):
    (alone,) = load(project, "input\nPay, then ship\n")
    assert load(project, "input\nNew\nPay, then ship\n")[1] == alone


@pytest.mark.parametrize(
    ("content", "line", "words"),
    [
        ("name,input,expected\na,b,c\n", 1, "Did you mean `expect`?"),
        ("a,b\nc,d\n", 1, "no header row"),
        ("Title\nname,input\na,Pay, then ship\n", 3, "double quotes"),
        ('name,input\na,"open\nb,c\n', 2, "not valid CSV"),
        ("name,input\na,b\na,c\n", 3, "as line 2 does"),
        ("name,input\na,b\nTotal: 1,\n", 3, "needs `input`"),
        ("name,input,samples\na,b,many\n", 2, "whole number"),
        ("name,input\na,紧急处理\n".encode("gbk"), 2, "GBK"),
        (CLEAN.encode("utf-16"), 1, "Save it as UTF-8"),
    ],
)
def test_what_is_wrong_is_named(project, content, line, words):
    with pytest.raises(InvaryError, match=f"^suites/data/cases.csv:{line}: ") as caught:
        load(project, content)
    assert words in str(caught.value)


def test_a_failure_points_at_its_row(project, endpoint):
    project.providers(p=endpoint(lambda _: calls({"location": "Oslo"})))
    project.contract({"file": "c.csv"}, samples=1)
    rows = 'a,Oslo?,get_weather,"{""location"": ""Oslo""}"\nb,Bye,null,\n'
    project.write("suites/c.csv", "name,input,call,args\n" + rows)
    ran = project.run("--mode", "live")
    assert [(r["status"], r["file"], r["line"]) for r in ran.results] == [
        ("pass", "suites/c.csv", 2),
        ("fail", "suites/c.csv", 3),
    ]
