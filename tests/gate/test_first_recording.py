"""How many samples a case gets when `samples` is not set."""

import pytest
from support.application import write_application
from support.endpoint import Raw, calls, says

APP = """
import os, urllib.request
from client import ask

def handle(text):
    urllib.request.urlopen(os.environ["CRM"], b"{}").read() if text == "POST" else None
    return ask("Hello")
"""


@pytest.fixture
def server(project, endpoint):
    project.providers(samples=None, p=(server := endpoint(lambda _: calls({"location": "Tokyo"}))))
    return server


def samples(ran):
    assert ran.code == 0, ran.text
    return {result["case"]: result["samples"] for result in ran.results}


def test_only_a_case_with_no_baseline_is_recorded_ten_times(project, server):
    project.contract({"old": {"input": "Tokyo"}})
    assert "10 calls would be sent" in project.invary("run", "--mode=record", "--dry-run").out
    assert samples(project.run("--mode", "live")) == {"old": 3}
    assert samples(project.record_and_accept()) == {"old": 10}
    cases = {"old": {"input": "Tokyo"}, "new": {"input": "Osaka"}}
    project.contract(cases | {"set": {"input": "Kyoto", "samples": 2}}, system="Be brief.")
    assert "15 calls would be sent" in project.invary("run", "--mode=missing", "--dry-run").out
    assert samples(project.run("--mode", "missing")) == {"old": 3, "new": 10, "set": 2}


def test_a_replay_and_accept_ask_for_three(project, server):
    project.contract()
    assert samples(project.run("--mode", "record", "--samples", 3)) == {"tokyo": 3}
    assert samples(project.run()) == {"tokyo": 3}
    assert project.invary("accept").code == 0


def test_code_that_writes_to_a_host_is_recorded_three_times(project, endpoint):
    model, crm = endpoint(lambda _: says("Hello")), endpoint(lambda _: Raw({}))
    app = {
        "python": "shop:handle",
        "env": {"CRM": crm.origin},
        "hosts": {crm.origin.removeprefix("http://"): "record"},
    }
    cases = {"reads": {"input": "GET"}, "writes": {"input": "POST"}}
    write_application(project, model, APP, {"kind": "contract", "app": app, "cases": cases})
    project.providers(samples=None, p=model)
    assert samples(project.run("--mode", "record")) == {"reads": 10, "writes": 3}
