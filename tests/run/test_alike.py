"""Samples whose recorded replies are the same are replayed once."""

import itertools

import pytest
from support.application import CLIENT, NO_PLUGINS, edit, write_application
from support.endpoint import Raw, completion, says

CODE = """
import sys
from client import ask

def handle(text):
    with open("runs", "a") as runs:
        runs.write(".")
    return ask(text).lower()

def test_it():
    assert handle("Route") == "billing"

if __name__ == "__main__":
    print(handle(sys.stdin.read()))
"""
CASES = {"c": {"input": "Route", "assert": [{"equals": "billing"}]}}
SUITES = {
    "function": {"kind": "contract", "app": {"python": "shop:handle"}, "cases": CASES},
    "command": {"kind": "contract", "app": {"run": "python -S shop.py"}, "cases": CASES},
    "tests": {"kind": "tests", "pytest": ["shop.py"], "app": NO_PLUGINS},
}


def record(project, endpoint, suite, client=CLIENT):
    """Every reply has an id of its own, and one of the four has another text near its end."""
    numbers = itertools.count()

    def respond(seen):
        number = next(numbers)
        said = completion(says("Billing" if number == 2 else "billing"))
        own = {"id": f"reply-{10**number}", "created": 1700000000 + number}
        return Raw(own | {"padding": "a " * 40_000} | said | own)

    write_application(project, endpoint(respond), CODE, suite | {"samples": 4})
    project.write("client.py", client)
    assert project.run("--mode", "record").code == 0
    project.write("runs", "")


@pytest.mark.parametrize("target", SUITES)
def test_each_distinct_reply_is_replayed_once_and_every_sample_counts(project, endpoint, target):
    record(project, endpoint, SUITES[target])
    result = project.run().result()
    assert (result["passed"], result["usage"]["replayed"], project.read("runs")) == (4, 4, "..")
    assert project.invary("accept").code == 0
    assert target == "tests" or len(project.read("runs")) >= 2 + 4
    edit(project, "shop.py", ".lower()", "")
    ran = project.run()
    assert (ran.code, ran.result()["passed"]) == (1, 3)


def test_replies_whose_ids_the_code_returns_are_not_alike(project, endpoint):
    client = CLIENT.replace('["choices"][0]["message"]', "").replace('["content"]', '["id"]')
    record(project, endpoint, SUITES["function"] | {"cases": {"c": {"input": "Route"}}}, client)
    assert (project.run().code, project.read("runs")) == (0, "....")


def test_recording_what_is_missing_keeps_the_samples_that_were_not_run(project, endpoint):
    record(project, endpoint, SUITES["function"])
    assert project.run("--mode", "missing", "--samples", "5").result()["usage"]["live"] == 1
    assert project.run().result()["passed"] == 5
