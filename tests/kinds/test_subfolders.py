"""Suites in subfolders of suites/ are run, and the other files there are left alone."""

import json

import pytest
from support.endpoint import calls, completion
from support.project import WEATHER_TOOL

from invary_ci.common.errors import InvaryError
from invary_ci.kinds.loader import load_suites
from invary_ci.project.config import load_project

SUITE = "kind: canary\nproviders: [kimi]\ncases:\n  a:\n    input: hi\n"


def names(project, *wanted):
    return [suite.name for suite in load_suites(load_project(project.root), wanted)]


def test_a_moved_suite_keeps_its_recording_and_its_baseline(project, endpoint):
    server = endpoint(lambda _: calls({"location": "Tokyo"}))
    project.providers(p=server)
    project.contract()
    project.record_and_accept()
    project.write("suites/team/weather.yaml", project.read("suites/weather.yaml"))
    (project.root / "suites/weather.yaml").unlink()
    ran = project.run()
    assert (ran.code, ran.result()["file"]) == (0, "suites/team/weather.yaml")
    assert "1 suite" in project.invary("validate").text
    server.respond = lambda _: calls("{'location': 'Tokyo'}")
    assert project.run("--mode", "live").result()["change"] == "regressed"

    request = {"messages": [{"role": "user", "content": "Oslo?"}], "tools": [WEATHER_TOOL]}
    project.write("t.json", {"request": request, "response": completion(calls({"location": "O"}))})
    assert (
        "suites/team/weather.yaml" in project.invary("import", "t.json", "--suite", "weather").out
    )
    assert "Oslo?" in project.read("suites/team/weather.yaml")

    typed = {"_INVARY_COMPLETE": "bash_complete", "COMP_WORDS": "invary run we", "COMP_CWORD": "2"}
    assert project.invary(env=typed).out.split() == ["plain,weather"]


def test_only_files_with_a_known_kind_are_suites(project):
    project.write("suites/top.yaml", SUITE)
    project.write("suites/a/b/deep.yml", SUITE.encode("utf-8-sig"))
    flow = {"providers": ["kimi"], "cases": {"a": {"input": "hi"}}, "kind": "canary"}
    project.write("suites/a/flow.yaml", json.dumps(flow))
    project.write("suites/a/world.yaml", "tools:\n  pay:\n    kind: contract\n")
    project.write("suites/a/cluster.yaml", "kind: Deployment\ncases: []\n")
    project.write("suites/a/template.yaml", "kind: Service\nname: {{ name }\n")
    project.write("suites/a/notes.yaml", "note: 请尽快批准\n".encode("gbk"))
    project.write("suites/.old/hidden.yaml", SUITE)
    assert names(project) == ["top", "flow", "deep"]
    assert names(project, "suites/a") == names(project, "a") == ["flow", "deep"]
    assert names(project, "deep") == names(project, "suites/a/b/deep.yml") == ["deep"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (SUITE + "    system: Note: this\n", "not valid YAML"),
        ("<<<<<<< ours\n" + SUITE, "merge-conflict"),
        (SUITE.replace("canary", "canery"), "Did you mean `canary`?"),
        (SUITE.replace("hi", "请尽快批准"), "GBK"),
    ],
)
def test_a_broken_suite_in_a_subfolder_is_an_error(project, text, words):
    project.write("suites/top.yaml", SUITE)
    project.write("suites/team/s.yaml", text.encode("gbk"))
    with pytest.raises(InvaryError, match=r"^suites/team/s\.yaml:\d") as caught:
        names(project)
    assert words in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be"])
def test_a_suite_in_utf16_is_not_passed_over(project, encoding):
    project.write("suites/top.yaml", SUITE)
    project.write("suites/team/s.yaml", SUITE.encode(encoding))
    with pytest.raises(InvaryError, match=r"^suites/team/s\.yaml:1: is not UTF-8"):
        names(project)


def test_a_clash_of_names_is_named(project):
    project.write("suites/a/s.yaml", SUITE)
    project.write("suites/b/S.yml", SUITE)
    with pytest.raises(InvaryError, match=r"suites/b/S\.yml: has the same name as suites/a/s\.y"):
        names(project)
