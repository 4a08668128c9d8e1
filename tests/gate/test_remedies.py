"""The commands that a report advises do what it says, and no older recording gets in their way."""

import re
import shlex

import pytest
from support.endpoint import calls, error, says

GOOD, BAD = {"location": "Tokyo"}, "{'location': 'Tokyo'}"


@pytest.fixture
def server(project, endpoint):
    server = endpoint(lambda _: calls(GOOD))
    project.providers(p=server)
    project.contract({name: {"input": name} for name in "ab"})
    project.contract(name="other")
    project.record_and_accept()
    return server


def follow(project, ran, words):
    return project.invary(*shlex.split(re.search(f"{words}:? invary (.*)", ran.out)[1]))


def test_advice_keeps_the_selection_and_the_cassettes(project, server):
    server.respond = lambda _: calls(BAD)
    replayed = follow(project, project.invary("refresh", "weather"), "replay it with")
    assert (replayed.code, "not judged" in replayed.out) == (1, False)
    shown = follow(project, replayed, "first failure in full")
    assert "REGRESSED" in shown.out and "single quotes" in shown.out
    assert "Copied 1 cassette" in follow(project, shown, "as known failures").out
    replayed = project.invary("run", "weather", "--cassettes", ".invary/refresh", "--verbose")
    assert "Copied" in follow(project, replayed, "as known failures").out
    ran = project.run("weather")
    assert (ran.code, {result["change"] for result in ran.results}) == (0, {"known"})


def test_an_earlier_night_is_not_taken_for_the_one_that_was_cut_short(project, server):
    server.respond = lambda _: calls(BAD)
    assert project.invary("refresh", "weather").code == 1
    server.respond = lambda seen: error(503) if seen.text == "a" else calls(GOOD)
    cut_short = project.invary("refresh", "weather")
    server.respond = lambda _: calls(GOOD)
    assert (cut_short.code, follow(project, cut_short, "finish it with").code) == (2, 0)
    assert len(project.snapshot(".invary/refresh-earlier")) == 2


def test_a_new_answer_to_an_edited_input_is_shown(project, endpoint):
    server = endpoint(lambda _: says("BILLING"))
    project.providers(p=server)
    suite = "kind: canary\nvary: []\ncases: {a: {input: %s twice}}"
    project.write("suites/c.yaml", suite % "charged")
    project.record_and_accept()
    project.write("suites/c.yaml", suite % "billed")
    assert "was BILLING" not in project.run("--mode", "live").out
    server.respond = lambda _: says("Sorry.")
    assert "answers Sorry., was BILLING" in project.run("--mode", "missing").out
