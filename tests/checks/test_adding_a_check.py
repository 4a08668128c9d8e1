"""A check is one function: those of `toy_checks` go through the real command like any other."""

import json

import pytest
from support.endpoint import says
from support.shop import Shop
from support.toys import add_toys

ADVICE = "Ask the model to keep its voice down."
APP = """
import json, os, urllib.request

def answer(text):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": text}]}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
"""
CASES = {"loud": {"input": "Loud?"}, "calm": {"input": "Calm?"}}


@pytest.fixture
def add_the_checks(tmp_path, monkeypatch):
    return lambda: add_toys(tmp_path, monkeypatch, "checks.toy_checks")


@pytest.fixture
def model(project, endpoint):
    model = endpoint(lambda seen: says(f"It is {'SUNNY' if 'Loud' in seen.text else 'Sunny'} now."))
    project.providers(local=model)
    project.contract(CASES, samples=3)
    return model


def test_a_reply_check_is_recorded_replayed_reported_and_switched_off(
    project, model, add_the_checks
):
    add_the_checks()
    project.write("weather.py", APP)
    app = {"kind": "contract", "app": {"python": "weather:answer"}, "samples": 3, "cases": CASES}
    project.write("suites/app.yaml", app)
    recorded = project.run("--mode", "record")
    model.stop()
    for ran in (recorded, project.run("--junit", "junit.xml", "--html", "report.html")):
        assert ran.code == 1, ran.text
        for suite in ("weather", "app"):
            assert ran.causes(suite=suite, case="loud") == {"no_shouting"}
            assert ran.result(suite=suite, case="calm")["status"] == "pass"
        assert "It is »SUNNY« now." in ran.text
        assert ADVICE in ran.text
    assert ADVICE in project.read("junit.xml") and ADVICE in project.read("report.html")

    project.write("invariants.yaml", "checks: {no_shouting: off}")
    assert project.run().code == 0


def test_it_only_advises_on_a_baseline_that_does_not_list_it(project, model, add_the_checks):
    assert project.run("--mode", "record").code == project.invary("accept").code == 0
    add_the_checks()
    ran = project.run()
    assert ran.code == 0, ran.text
    assert [each["check"] for each in ran.result(case="loud")["advisories"]] == ["no_shouting"]
    assert project.invary("accept").code == 0
    assert "no_shouting" in json.loads(project.read("baselines/weather.json"))["checks"]


def test_an_episode_check_meets_a_fault_of_the_model(tmp_path, endpoint, add_the_checks):
    shop = Shop(tmp_path / "shop")
    add_the_checks()
    shop.providers(local=endpoint(lambda seen: says("Refunded.")))
    agent = shop.script(
        "relays",
        """
        asked = {"model": "m", "messages": [{"role": "user", "content": TASK["text"]}]}
        reply = post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", asked)[1]
        call("refund", "key", order="A1042", amount=29900)
        report("completed", json.loads(reply)["choices"][0]["message"]["content"] or "")
        """,
    )
    cases = {fault: {"inject": {"model": fault}} for fault in ("empty", "cut_by_limit")}
    shop.faults("relays", agent, cases, providers=["local"])
    for ran in (shop.run("--mode", "record"), shop.run()):
        assert "never_silent" in ran.causes(case="empty"), ran.text
        assert "never_silent" not in ran.causes(case="cut_by_limit")
        assert "Say something, even when the model does not." in ran.text
