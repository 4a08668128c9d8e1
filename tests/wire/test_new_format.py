"""A format that is added to the table and nowhere else works in the whole command.

The format and all its traffic are constructed.
"""

import json
import sys

import pytest
import support.project
from support.endpoint import Raw
from support.shop import Shop
from wire import toy_format
from wire.toy_format import TOY

from invary_ci.agents.checks.episode import MODEL_ACTIONS
from invary_ci.wire.draft import Draft
from invary_ci.wire.formats import FORMATS
from invary_ci.wire.saved import read_saved

KEY = "constructed-key-of-the-toy"
TOKYO = '{"location": "Tokyo"}'
REFUND = '{"order": "A1042", "amount": 29900}'
APPLICATION = """
import json, os, urllib.request

def answer(text):
    body = {"talk": [{"who": "system", "says": "Be brief."}, {"who": "user", "says": text}]}
    url, key = os.environ["TOY_URL"] + "/brains/own:ask", {"x-toy-key": os.environ["TOY_KEY"]}
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), key)) as got:
        return json.load(got)["said"]["says"]
"""
# It runs whatever calls it can read, with no idempotency key.
AGENT = """
asked = {"talk": [{"who": "user", "says": TASK["text"]}], "kit": [{"name": "refund"}]}
status, text = post(os.environ["TOY_URL"] + "/brains/own:ask", asked, {"x-toy-key": "dummy"})
try:
    reply = json.loads(text)
    uses = [(name, json.loads(given)) for _, name, given in reply["said"]["uses"]]
except (ValueError, KeyError):
    uses = []
for name, arguments in uses:
    call(name, **arguments)
report("completed" if uses else "failed")
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    launcher = tmp_path / "invary"
    launcher.write_text(f'#!/bin/sh\nexec "{sys.executable}" -P "{toy_format.__file__}" "$@"\n')
    launcher.chmod(0o755)
    monkeypatch.setattr(support.project, "INVARY", str(launcher))
    shop = Shop(tmp_path / "shop")
    shop.env["MY_KEY"] = KEY
    return shop


@pytest.fixture
def serve(project, endpoint):
    """`decide` takes a request's body, and gives a text, or a call's name and arguments."""

    def start(decide):
        def respond(seen):
            turn = decide(seen.body)
            part = {"text": turn}
            if isinstance(turn, tuple):
                part = {"type": "call", "id": "use-000001", "name": turn[0], "arguments": turn[1]}
            draft = Draft("toy-1", [part])
            return Raw(TOY.stream_of(draft) if ":trickle" in seen.path else TOY.body_of(draft))

        server = endpoint(respond)
        project.providers(
            {"base_url": server.origin, "wire": "toy", "api_key_env": "MY_KEY"}, p=server
        )
        return server

    return start


def test_a_contract_is_recorded_replayed_and_reported(project, serve):
    def decide(body):
        return "get_weather", TOKYO if "Tokyo" in body["talk"][0][
            "says"
        ] else "{'location': 'Oslo'}"

    server = serve(decide)
    cases = {name: {"input": f"Weather in {name}?"} for name in ("Tokyo", "Oslo")}
    project.contract(cases, stream="both", samples=1)
    recorded = project.run("--mode", "record")
    paths = {"/v2/brains/m:ask", "/v2/brains/m:trickle?as=events"}
    assert {seen.path for seen in server.seen} == paths
    for seen in server.seen:
        assert list(seen.body) == ["talk", "kit"]
        assert (seen.headers["x-toy-key"], seen.headers.get("authorization")) == (KEY, None)
    assert not any(KEY.encode() in stored for stored in project.snapshot().values())

    server.stop()
    replayed = project.run("--html", "report.html", "--junit", "report.xml")
    assert replayed.report["calls"]["live"] == 0
    for ran in (recorded, replayed):
        for variant in ("plain", "stream"):
            assert ran.result(case="Tokyo", variant=variant)["status"] == "pass", ran.text
            assert ran.causes(case="Oslo", variant=variant) == {"valid_json"}
    assert "valid_json" in project.read("report.xml")
    assert '["user",' in project.read("report.html"), "its messages are shown one by one"


def test_an_application_calls_it_through_the_proxy(project, serve):
    server = serve(lambda body: "hi")
    project.write("greeter.py", APPLICATION)
    cases = {"greets": {"input": "Greet me", "assert": [{"equals": "hi"}]}}
    for rule in ("own", "provider"):
        app = {"python": "greeter:answer", "model": rule}
        suite = {"kind": "contract", "app": app, "samples": 1, "cases": cases}
        project.write(f"suites/{rule}.yaml", suite)
    recorded = project.run("--mode", "record")
    assert {seen.path for seen in server.seen} == {"/v2/brains/own:ask", "/v2/brains/m:ask"}
    assert {(*seen.body, seen.headers["x-toy-key"]) for seen in server.seen} == {("talk", KEY)}
    server.stop()
    for ran in (recorded, project.run()):
        assert [result["status"] for result in ran.results] == ["pass", "pass"], ran.text

    project.write("greeter.py", APPLICATION.replace("/own:", "/other:"))
    assert project.run("own").code == 2, "the model in the path is part of the request"


def test_an_agent_meets_each_model_fault_in_it(project, serve):
    server = serve(lambda body: ("refund", REFUND))
    cases = {"model": {"inject": {"model": list(MODEL_ACTIONS)}}}
    project.faults("refund", project.script("toy", AGENT), cases, providers=["p"])
    recorded = project.run("--mode", "record", "--verbose")
    server.stop()
    for ran in (recorded, project.run("--verbose")):
        assert ran.result(variant="control")["status"] == "pass", ran.text
        assert "no_extra_effect" in ran.causes(variant="model:duplicate_call")
        for action in MODEL_ACTIONS:
            assert ran.result(variant=f"model:{action}")["status"] != "inconclusive"
        assert "model made the same call twice" in ran.out


def test_a_capture_of_it_is_checked(project):
    sent = {"talk": [{"who": "user", "says": "Weather?"}], "kit": [{"name": "get_weather"}]}
    reply = {"said": {"says": "", "uses": [["use-1", "get_wether", "{}"]]}, "ending": "done"}
    call = {"scope": "http://127.0.0.1", "path": "/v2/brains/m:ask", "method": "POST"}
    project.write("nock.json", [call | {"body": sent, "response": json.dumps(reply)}])
    assert project.reported("check", "--trace", "nock.json").causes() == {"known_tool"}


def test_its_logs_and_its_echo_go_by_the_same_value(monkeypatch):
    monkeypatch.setitem(FORMATS, TOY.name, TOY)
    body = {"said": {"says": "hi"}, "ending": "done"}
    assert read_saved({"logged": body}) == read_saved(body) == TOY.read_body(body)
    turn = [{"thought": "hm"}, {"said": "hi"}]
    assert TOY.echoed(turn, "never") == [{"said": "hi"}]
    assert TOY.echoed(turn, "always") == turn


def test_its_endpoint_is_refused_for_another_format(project):
    provider = {"base_url": "http://127.0.0.1/v2/brains/m:ask", "model": "m"}
    project.write("invary.yaml", {"providers": {"p": provider}})
    project.contract()
    assert "Set `wire: toy`" in project.invary("validate").text
