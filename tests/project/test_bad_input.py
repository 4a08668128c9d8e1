"""A mistake in a file gets its line, its cause and a remedy, before any request is sent."""

import pytest
from msgspec.structs import replace
from support.endpoint import says

from invary_ci.common.errors import InvaryError
from invary_ci.kinds.loader import load_suites
from invary_ci.project.config import load_project

HEAD = "kind: canary\nproviders: [kimi]\n"
CASE = "cases:\n  a:\n    input: hi\n"
TOOL = HEAD.replace("canary", "contract")
TOOL += "tools: [{name: f, parameters: {properties: {n: {type: string}}}}]\n"
BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


def load(project, text):
    project.write("suites/s.yaml", text if isinstance(text, bytes) else text.encode())
    return load_suites(load_project(project.root))[0]


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("kind: canery\n", 1, "Did you mean `canary`?"),
        (HEAD + "sampels: 2\n" + CASE, 3, "Did you mean `samples`?"),
        (HEAD + "samples: 0\n" + CASE, 3, "from 1 to"),
        (HEAD + CASE + "    expct: x\n", 6, "Did you mean `expect`?"),
        (HEAD + CASE + "  a:\n    input: x\n", 6, "duplicate key `a`, first on line 4"),
        (HEAD + CASE + "  A:\n    input: x\n", 6, "one file"),
        ("kind: canary\nproviders: [kimmi]\n" + CASE, 2, "Did you mean `kimi`?"),
        (HEAD + "vary: [whitespaces]\n" + CASE, 3, "Did you mean `whitespace`?"),
        (HEAD + "answer: {regex: '('}\n" + CASE, 3, "no regular expression"),
        (HEAD + "protect: [ho]\n" + CASE, 3, "in no input"),
        (HEAD + "cases: {}\n", 3, "mapping of names"),
        (HEAD + "cases:\n  ../../x: {input: hi}\n", 4, "cannot be a case's name"),
        (HEAD + "system: {file: ../../outside.txt}\n" + CASE, 3, "outside the project"),
        (HEAD + "system: {file: link.txt}\n" + CASE, 3, "outside the project"),
        (HEAD + "system: {file: promt.txt}\n" + CASE, 3, "Did you mean `prompt.txt`?"),
        (HEAD + "cases:\n\ta: 1\n", 4, "not tabs"),
        (HEAD + "cases:\n  a:\n    input: Note: this\n", 5, "in quotes"),
        (TOOL + CASE + "    expect: {call: g}\n", 7, "not one of the case's tools"),
        (TOOL + CASE + "    expect: {call: f, args: {n: 12}}\n", 7, "in quotes"),
        (HEAD + "x: " + "[" * 100_000, 3, "limit of 64"),
        (BOMB, 7, "aliases expand past"),
        ((HEAD + "cases:\n  a:\n    input: 请尽快批准\n").encode("gbk"), 5, "GBK"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_mistake_in_a_suite(project, text, line, words):
    project.write("suites/prompt.txt", "Be brief.")
    (project.root / "suites/link.txt").symlink_to(project.write("../outside.txt", "private"))
    with pytest.raises(InvaryError) as caught:
        load(project, text)
    assert str(caught.value).startswith(f"suites/s.yaml:{line}: ")
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("{model: m}", "no `base_url`"),
        ("{model: m, base_url: localhost:8000}", "no http or https URL"),
        ("{model: m, base_url: 'http://me:sk-secret@127.0.0.1'}", "password or a key"),
        ("{preset: kimi, api_key_env: sk-secret}", "never the key"),
        ("{preset: kimi, region: us}", "intl, cn"),
        ("{preset: kimi, params: {stream: true}}", "cannot be set"),
    ],
)
def test_a_mistake_in_a_provider(project, settings, words):
    project.write("invary.yaml", f"providers:\n  p: {settings}\n")
    with pytest.raises(InvaryError, match=r"^invary\.yaml:2: ") as caught:
        load_project(project.root)
    assert words in str(caught.value)
    assert "sk-secret" not in str(caught.value)


@pytest.mark.parametrize("typed", ["NO", "on", "010", "12:30", "1.10", "2026-01-01", "null", "1e3"])
def test_text_stays_as_typed(project, typed):
    (case,) = load(
        project, f"{HEAD}cases:\n  {typed}:\n    input: {typed}\n    expect: {typed}\n"
    ).cases
    assert (case.name, case.base.prompt.messages[0]["content"], case.expect) == (
        typed,
        typed,
        typed,
    )


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_another_encoding_is_refused_even_where_it_is_valid_utf8(project, encoding):
    with pytest.raises(InvaryError, match=r"^suites/s\.yaml:1: is not UTF-8.*\nSave it as UTF-8"):
        load(project, (HEAD + CASE).encode(encoding))


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_a_byte_order_mark_and_other_line_ends_change_nothing(project, line_end):
    text = HEAD + "cases:\n  紧急:\n    input: |\n      请批准\n      谢谢\n"
    saved, clean = (
        load(project, text.replace("\n", line_end).encode("utf-8-sig")),
        load(project, text),
    )
    assert replace(saved, target=clean.target) == clean


def test_one_bad_suite_stops_the_run_before_any_request(project, endpoint):
    server = endpoint(lambda _: says("hi"))
    project.providers(p=server)
    project.contract(name="a")
    project.write("suites/z.yaml", b"#" * 17_000_000)
    ran = project.run("--mode", "live")
    assert (ran.code, server.seen) == (2, [])
    assert "suites/z.yaml: is larger than the limit of 16 MB" in ran.err
