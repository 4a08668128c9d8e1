"""A secret that `env` passes on reaches no cassette, baseline or report, whatever runs."""

import sys

import pytest
from support.application import NO_PLUGINS, write_application
from support.endpoint import says
from support.project import REPOSITORY

PASSWORD, TOKEN, IN_URL = "correct-horse-battery-9", "made-up-7", "tr0ub4dor-and-3"
ENVIRONMENT = {
    "DB_PASSWORD": PASSWORD,
    "OURS": TOKEN,
    "DATABASE_URL": f"postgres://app:{IN_URL}@db/shop",
    "TEST_PASSWORD": "postgres",
    "REGION": "eu-central-1-frankfurt",
}
PASSED = {name: {"env": name} for name in ENVIRONMENT} | {"OURS": "", "A_TOKEN": {"env": "OURS"}}
SOURCE = """
import json, os, sys
from client import ask

NAMES = "DB_PASSWORD A_TOKEN DATABASE_URL TEST_PASSWORD REGION".split()
SAID = " ".join(os.environ[name] for name in NAMES)

def returns(text):
    return ask(SAID) + SAID

def raises(text):
    raise ValueError(ask(SAID) + SAID)

def test_compares():
    assert ask(SAID) + SAID == "something else"

if __name__ == "__main__":
    print(SAID, file=sys.stderr)
    print(json.dumps({"outcome": "completed", "answer": ask(SAID) + SAID}))
"""
CASES = {"cases": {"one": {"input": "Hi", "assert": [{"equals": "something else"}]}}}
SUITES = {
    "returned": {"kind": "contract", "app": {"python": "shop:returns", "env": PASSED}, **CASES},
    "raised": {"kind": "contract", "app": {"python": "shop:raises", "env": PASSED}, **CASES},
    "answered": {
        "kind": "canary",
        "app": {"python": "shop:returns", "env": PASSED},
        "cases": {"one": {"input": "Hi", "expect": "something else", "vary": []}},
    },
    "test": {"kind": "tests", "pytest": ["shop.py"], "app": {"env": PASSED | NO_PLUGINS["env"]}},
    "agent": {
        "kind": "faults",
        "providers": ["p"],
        "agent": {"run": [sys.executable, "shop.py"], "env": PASSED},
        "world": "worlds/shop.yaml",
        "cases": {"one": {"task": "Hi", "expect": {"answer": {"contains": "something else"}}}},
    },
}


@pytest.fixture
def shop(project, endpoint):
    def write(suite):
        model = endpoint(lambda seen: says(seen.body["messages"][0]["content"]))
        write_application(project, model, SOURCE, {"samples": 1, **SUITES[suite]})
        world = (REPOSITORY / "suites/worlds/shop.yaml").read_bytes()
        project.write("suites/worlds/shop.yaml", world)
        project.env = dict(ENVIRONMENT)
        return model

    return write


@pytest.mark.parametrize("suite", SUITES)
def test_it_is_in_no_file_and_no_output(project, shop, suite):
    model, printed = shop(suite), ""
    reports = ("--junit", "r.xml", "--markdown", "r.md", "--html", "r.html")
    for mode in ("record", "replay"):
        ran = project.run("--mode", mode, *reports)
        assert ran.code == 1, ran.text
        printed += ran.text + "".join(map(project.read, (".report.json", *reports[1::2])))
    printed += project.invary("show", "shop").text + project.invary("accept").text
    stored = b"".join(project.snapshot("cassettes", "baselines", ".invary").values()).decode()
    assert PASSWORD in model.seen[0].body["messages"][0]["content"]
    for secret in (PASSWORD[:9], PASSWORD[-9:], TOKEN, IN_URL[:9]):
        assert secret not in printed + stored
    assert "[redacted] [redacted] postgres://app:[redacted]@db/shop postgres eu-central" in stored


def test_a_replay_matches_with_another_value(project, shop):
    shop("returned")
    project.run("--mode", "record")
    project.env["DB_PASSWORD"] = "another-made-up-password"
    assert project.run().result()["problem"] is None


def test_a_recording_still_replays_where_one_of_its_values_is_a_secret(project, shop):
    shop("returned")
    project.run("--mode", "record")
    project.env["SOME_KEY"] = ENVIRONMENT["REGION"]
    assert project.run().result()["problem"] is None


@pytest.mark.parametrize("suite", ["returned", "agent"])
def test_an_assertion_catches_one_that_leaks_and_does_not_show_it(project, shop, suite):
    shop(suite)
    case = {"input": "Hi"}
    if suite == "agent":  # with a `start` it is no control, and so its assertions are made
        case = {"task": "Hi", "start": {"ledger": []}, "expect": {"outcome": "completed"}}
    case["assert"] = [{"not_regex": r"horse-\w+"}, {"not_contains": "redacted] redacted"}]
    project.write("suites/shop.yaml", {"samples": 1, **SUITES[suite], "cases": {"one": case}})
    ran = project.run("--mode", "record")
    assert ran.code == 1 and "not_regex: a secret makes it fail" in ran.text, ran.text
    assert "not_contains" not in ran.text
    assert "battery" not in ran.text + project.read(".report.json")
