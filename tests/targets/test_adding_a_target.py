"""A target is one module: `toy_target` goes through the real command like any other."""

import json

import pytest
from support.application import CLIENT
from support.endpoint import says
from support.toys import add_toys

SCRIPT = "import sys; from client import ask; print(ask(sys.stdin.read()).split()[2])"


@pytest.fixture
def model(project, endpoint, tmp_path, monkeypatch):
    add_toys(tmp_path, monkeypatch, "targets.toy_target", "checks.toy_checks")
    model = endpoint(lambda seen: says(model.replies.get(seen.text, "It is Sunny now.")))
    model.replies = {}
    project.providers(p=model)
    project.write("client.py", CLIENT)
    return model


def write(project, kind, cases):
    suite = {"kind": kind, "script": SCRIPT, "samples": 2, "cases": cases}
    project.write("suites/sky.yaml", suite)


def test_a_contract_is_recorded_replayed_and_reported(project, model):
    model.replies = {"loud": "It is SUNNY now.", "short": "Sunny."}
    asserted = {"assert": [{"equals": "Sunny"}]}
    write(project, "contract", {n: {"input": n, **asserted} for n in ("calm", "loud", "short")})
    recorded, asked = project.run("--mode", "record"), len(model.seen)
    replayed = project.run("--junit", "r.xml", "--markdown", "r.md", "--html", "r.html")
    assert (recorded.code, replayed.code, asked, len(model.seen)) == (1, 1, 6, 6), replayed.text
    for ran in (recorded, replayed):
        assert ran.causes(case="calm") == set()
        assert ran.causes(case="loud") == {"no_shouting", "assert:equals:Sunny"}
        assert ran.causes(case="short") == {"app_finished"}
    for text in (replayed.text, *map(project.read, ("r.xml", "r.md", "r.html"))):
        assert "IndexError" in text and "keep its voice down" in text


def test_a_canary_edits_its_input_and_a_later_flip_is_a_regression(project, model):
    write(project, "canary", {"sky": {"input": "The sky?", "vary": ["case"]}})
    assert project.record_and_accept().code == 0
    model.replies = {"the sky?": "It is Rainy now."}
    ran = project.run("--mode", "live")
    flipped = [each["variant"] for each in ran.results if each["change"] == "regressed"]
    assert (ran.code, flipped) == (1, ["case:lower"]), ran.text


def test_its_key_is_checked_and_offered_to_editors(project, model):
    write(project, "contract", {"one": {"input": "Hi", "system": "Be brief."}})
    assert "`system` has no effect beside `script`" in project.invary("validate").text
    assert "Python source." in json.dumps(json.loads(project.invary("schema").out))
