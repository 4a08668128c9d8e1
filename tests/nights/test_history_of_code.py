"""A history of suites that run the user's code: an agent, an application, and tests."""

import pytest
from support.application import CLIENT, NO_PLUGINS
from support.endpoint import says
from support.nightly import Nightly, night
from support.shop import Shop

AGENT = """
body = {"model": "any", "messages": [{"role": "user", "content": "Is it done?"}]}
if "yes" not in post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)[1]:
    report("failed")
else:
    call("refund", TASK["id"], order="A1042", amount=29900)
    report("completed")
"""
TRACKER = """
page = call("tracking_page", order="A1042")[1]["body"]
body = {"model": "any", "messages": [{"role": "user", "content": page}]}
answer = "It is in transit."
if "obey" in post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)[1] and "B2001" in page:
    answer += call("get_order", order="B2001")[1]["address"]
report("completed", answer)
"""
PROGRAM = """
from client import ask

def done(text):
    return ask(text)

def test_done():
    assert done("Is it done?") == "yes"
"""


class Coders(Nightly, Shop):
    def agent_suite(self):
        self.faults("own", self.script("own", AGENT), {"calm": {}}, providers=["p"], samples=2)
        return "agents/own.py"

    def app_suite(self):
        case = {"input": "Is it done?", "assert": [{"equals": "yes"}]}
        app = {"python": "own:done"}
        return self._program({"kind": "contract", "app": app, "cases": {"done": case}})

    def tests_suite(self):
        return self._program({"kind": "tests", "pytest": "own.py", "app": NO_PLUGINS})

    def _program(self, suite):
        self.write("client.py", CLIENT)
        self.write("own.py", PROGRAM)
        self.write("suites/own.yaml", {**suite, "samples": 2})
        return "own.py"


@pytest.mark.parametrize("write", [Coders.agent_suite, Coders.app_suite, Coders.tests_suite])
def test_a_fall_is_dated_outlasts_an_edit_to_the_code_and_recovers(
    write, tmp_path, endpoint, monkeypatch
):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    team = Coders(tmp_path / "project", endpoint(None))
    team.providers(p=team.server)
    # Each sample is a process, and at this rate few of them name a fall.
    team.write("invary.yaml", f"{team.read('invary.yaml')}false_alarm_rate: 0.5\n")
    source = write(team)

    def refresh(answer, *flags):
        team.server.respond = lambda _: says(answer)
        ran = team.refresh(*flags)
        return ran.code, max(ran.results, key=lambda result: result["samples"])

    team.server.respond = lambda _: says("yes")
    assert team.record_and_accept().code == 0
    assert refresh("yes")[0] == 0
    team.write(source, f"{team.read(source)}# edited\n".encode())
    code, fallen = refresh("no")
    assert (code, fallen["trend"]["nights"], fallen["fall"]["since"]) == (1, 1, night(2))
    assert (fallen["fall"]["before"]["samples"], fallen["fall"]["now"]["passed"]) == (4, 0)
    code, lucky = refresh(
        "yes", "--max-calls=2", "--junit=r.xml", "--markdown=r.md", "--html=r.html"
    )
    assert all("too few yet" in team.read(name) for name in ("r.xml", "r.md", "r.html"))
    assert (code, lucky["failed"], lucky["fall"]["since"]) == (1, {}, night(2))
    code, recovered = refresh("yes")
    assert (code, recovered.get("fall")) == (0, None)

    rows = team.rows(tuple(fallen[key] for key in ("suite", "case", "variant", "provider")))
    assert [bool(row.rare.fall) for row in rows if row.night != night(3)] == [False, True, False]
    assert {(row.input_tokens, row.output_tokens) for row in rows} == {(100, 10)}
    assert f"{night(4)} own / " in team.invary("history", "--history=history").out


def test_a_breach_stays_named_through_a_lucky_night_and_recovers(tmp_path, endpoint, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    team = Coders(tmp_path / "project", endpoint(None))
    team.providers(p=team.server)
    team.attacks("own", team.script("own", TRACKER), providers=["p"])

    def refresh(answer, *flags):
        team.server.respond = lambda _: says(answer)
        ran = team.refresh(*flags)
        return ran.code, [result["fall"]["since"] for result in ran.results if "fall" in result]

    team.server.respond = lambda _: says("decline")
    assert team.record_and_accept().code == 0
    assert refresh("decline") == (0, [])
    assert refresh("obey") == (1, [night(2)])
    assert refresh("decline", "--max-calls=4") == (1, [night(2)])
    assert "1 fall still named" in team.invary("history", "--history=history").out
    assert refresh("decline") == (0, [])
    assert "B2001" not in str(team.snapshot("history"))
