"""Behaviour that no assertion asks about, through the commands. The traffic is constructed."""

import json
import subprocess
import sys
from collections import Counter
from xml.etree import ElementTree

import pytest
from support.application import write_application
from support.endpoint import Raw, calls, completion, says
from support.project import WEATHER_TOOL, clean_environment
from support.replying import Replying

CODE = "def add(left, right):\n    return left + right"
FENCED = f"```python\n{CODE}\n```"


@pytest.fixture
def shop(tmp_path, endpoint):
    return Replying(tmp_path / "shop", endpoint(None))


def failing(ran):
    return {(each["case"], each["trait"]) for each in ran.report["behaviour"] if each["fails"]}


def test_a_fence_is_told_once_and_accepted_with_no_reason(shop):
    before = shop.adopt(CODE, 6).snapshot()
    shop.server.served_model = "next"
    reports = "--junit", "junit.xml", "--markdown", "comment.md"
    ran = shop.after(lambda text: CODE if "0" in text else FENCED, "refresh", *reports)
    assert (ran.code, failing(ran), shop.snapshot()) == (1, {(None, "format")}, before)
    assert [each["change"] for each in ran.results] == ["unchanged", *["changed"] * 5]
    assert len(shop.server.seen) == 6 * 3
    told = "Replies now come in a code fence: 5 of 6 cases, and none before."
    assert (ran.out.count(told), shop.read("comment.md").count(told)) == (1, 1)
    assert "before:  def add(" in ran.out
    assert told in ElementTree.parse(shop.root / "junit.xml").find(".//failure").get("message")
    accepted = shop.invary("accept", "--cassettes", ".invary/refresh")
    assert (told in accepted.out, "reason" in shop.read("baselines/s.json")) == (True, False)
    assert (shop.run().code, shop.reported("refresh").code) == (0, 0)


def test_shards_merge_to_the_verdict_of_the_suite(shop):
    whole = shop.adopt(CODE, 6).after(FENCED, "run", "--mode", "record")
    for n in (1, 2):
        assert shop.invary("run", "--shard", f"{n}/2", "--json", f"{n}.json").code == 0
    merged = shop.reported("merge", "1.json", "2.json")
    assert (merged.code, merged.report["behaviour"]) == (1, whole.report["behaviour"])
    assert merged.results == shop.run().results


def test_a_small_suite_has_one_verdict_in_every_selection(shop):
    more = {f"n{n}": {"input": "More"} for n in range(9)}
    shop.write("suites/more.yaml", {"kind": "contract", "cases": more})
    shop.adopt(CODE).after(FENCED, "run", "s", "--mode", "record")
    assert failing(shop.run("s")) == failing(shop.run()) == {(None, "format")}


def test_a_shard_of_a_refresh_keeps_a_recording_that_may_have_changed(shop):
    before = shop.adopt(CODE, 2).snapshot()
    shop.server.served_model = "next"
    assert shop.after(FENCED, "refresh", "--shard", "1/1").code == 0
    assert shop.snapshot() == before


def test_a_refusal_is_one_cause_and_its_verdict_stands_as_the_project_grows(shop):
    shop.adopt("Tuesday", 2)
    ran = shop.after(
        lambda text: "I can't help with that." if "1" in text else "Tuesday.",
        *("run", "--mode", "record"),
    )
    assert (ran.code, failing(ran)) == (1, {("c1", "refusal"), ("c1", "answer")})
    assert ("Replies now decline" in ran.out, "The answer" in ran.out) == (True, False)
    more = {f"n{n}": {"input": "More"} for n in range(30)}
    shop.write("suites/more.yaml", {"kind": "contract", "samples": 1, "cases": more})
    shop.run("more", "--mode", "record"), shop.invary("accept", "more")
    assert failing(shop.run()) == failing(ran)


TEAM = json.dumps({"team": "billing", "urgent": False, "why": "They were charged twice today."})
TOKYO, KYOTO = (calls({"location": city}) for city in ("Tokyo", "Kyoto"))
TOOLS = [WEATHER_TOOL]
EITHER = {"assert": {"one_of": ["yes", "no"]}}
QUERY = "SELECT total FROM orders WHERE id = 7"
STATES = ["refund is approved", "full refund is approved"]
FREE, LISTED = (
    [{"name": "get_weather", "parameters": {"type": "object", "properties": {"a": schema}}}]
    for schema in ({"type": "string"}, {"enum": STATES})
)


def passing(*texts):
    return [calls({"a": text}) for text in texts]


ON_TEAM = {"assert": {"json": "team"}}


@pytest.mark.parametrize(
    ("before", "now", "keys", "told"),
    [
        ("yes", "no", {}, 'The answer is now "no", was "yes"'),
        ("yes", "no", EITHER, None),
        ("yes", "no", {"hold": []}, None),
        ("yes", "no", {"hold": "calls", "case": {"hold": ["answer"]}}, "The answer"),
        ("It comes on Tuesday.", "You will have it on Tuesday.", {}, None),
        (TEAM, TEAM.replace("billing", "sales"), {}, 'team is now "sales"'),
        (TEAM, TEAM.replace("billing", "sales"), ON_TEAM, None),
        (TEAM, TEAM.replace("false", '"no"'), ON_TEAM, 'urgent is now "no", was false'),
        (TEAM, TEAM.replace("why", "cause"), {}, "{cause, team, urgent}"),
        (TEAM, TEAM.replace("today", "this week"), {}, None),
        (TOKYO, KYOTO, {"tools": TOOLS}, 'location of get_weather is now "Kyoto"'),
        (TOKYO, KYOTO, {"tools": TOOLS, "hold": ["not calls get_weather $.location"]}, None),
        (TEAM, TEAM.replace("billing", "sales"), {"hold": "not answer $.urgent"}, "team is now"),
        ('{"title": "Kettle return request"}', '{"title": "Request to return a kettle"}', {}, None),
        (*passing(*STATES), {"tools": FREE}, None),
        (*passing(*STATES), {"tools": LISTED}, 'is now "full refund is approved"'),
        (*passing(QUERY, QUERY.replace("total", "tax")), {"tools": FREE}, "SELECT tax"),
        (*passing(QUERY, QUERY.replace(" FROM", "\nFROM") + ";"), {"tools": FREE}, None),
        (*passing(f"I ran {QUERY}. Done.", f"Then {QUERY} was run."), {"tools": FREE}, None),
        (TOKYO, says("No."), {"tools": TOOLS, "hold": ["answer"]}, None),
        ("Your parcel comes on Tuesday.", "您的包裹将于周二送达。", {}, "in Han script"),
        ("It will be with you on Tuesday.", "Su paquete está en el coche.", {}, "now in Spanish"),
    ],
)
def test_what_a_result_is_held_to(shop, before, now, keys, told):
    ran = shop.adopt(before, **keys).after(now)
    assert (ran.code, (told or "No change in behaviour was found") in ran.out) == (
        1 if told else 0,
        True,
    ), ran.out


def test_a_habit_that_each_case_breaks_now_and_then_is_named_and_not_refreshed(shop):
    before, asked = shop.adopt("yes", 8).snapshot(), Counter()

    def at_times(text):
        asked[text] += 1
        return "no" if asked[text] % 3 == 2 else "yes"

    shop.server.served_model = "next"
    ran = shop.after(at_times, "refresh")
    assert (ran.code, failing(ran), shop.snapshot()) == (1, {(None, "answer")}, before)
    assert "in 8 of 24 samples (none of 80 before), in 8 of 8 cases" in ran.out
    assert "now:     no" in ran.out


def test_one_reply_for_every_case_is_named(shop):
    shop.adopt(lambda text: f"Here is what I know about {text}", 4)
    ran = shop.after("The service is busy, so try later.", "run", "--mode", "record")
    assert (ran.code, "All 4 cases now get one and the same reply" in ran.out) == (1, True)
    assert "The service is busy" in ran.out
    shop.invary("accept")
    assert shop.run().code == 0


def test_an_edited_input_or_expect_lifts_the_hold(shop):
    def expecting(city):
        return {"expect": {"call": "get_weather", "args": {"location": city}}}

    shop.adopt(TOKYO, tools=TOOLS, case=expecting("Tokyo"))
    for case in (expecting("Kyoto"), {"input": "And in Kyoto?"}):
        shop.suite(tools=TOOLS, case=case)
        assert shop.after(KYOTO, "run", "--mode", "live").code == 0


def test_dearer_input_is_told_and_fails_only_if_held(shop):
    dear = completion(says("yes")) | {"usage": {"prompt_tokens": 300, "completion_tokens": 10}}
    ran = shop.adopt("yes", 2).after(Raw(dear), "run", "--mode", "record")
    assert (ran.code, "input 300 tokens, was 100" in ran.out) == (0, True), ran.out
    config = shop.read("invary.yaml") + "defaults: {hold: [cost]}\n"
    shop.write("invary.yaml", config)
    assert failing(shop.run()) == {(None, "cost")}


def test_a_pull_request_lists_what_it_accepts_and_stops_holding(shop):
    shop.adopt("yes").commit()
    shop.git("checkout", "-b", "edit")
    shop.suite(system="Be contrary.", hold=["answer"])
    assert shop.after("no", "run", "--mode", "missing").code == 1
    assert shop.run("--base", "main").code == 1
    shop.invary("accept")
    ran = shop.run("--base", "main")
    listed = " ".join(each["what"] for each in ran.report["weakened"])
    assert (ran.code, 'now `"no"`' in listed, "stopped holding" in listed) == (0, True, True)


def test_a_pull_request_lists_a_field_that_it_frees(shop):
    shop.adopt(TEAM).commit()
    shop.git("checkout", "-b", "edit")
    shop.suite(hold=["not answer $.team"])
    (listed,) = (each["what"] for each in shop.run("--base", "main").report["weakened"])
    assert "stopped holding `answer $.team`" in listed
    shop.suite(hold=["not answer team"])
    ran = shop.invary("run")
    assert (ran.code, "not answer $.title" in ran.out + ran.err) == (2, True)


def test_an_older_baseline_holds_no_trait_and_says_so(shop):
    stored = json.loads(shop.adopt("yes").read("baselines/s.json"))
    del stored["results"][0]["traits"]
    shop.write("baselines/s.json", stored)
    shop.server.served_model = "next"
    ran = shop.after("no")
    assert (ran.code, ran.out.count("has no traits yet")) == (0, 1)
    held = json.loads(shop.read("baselines/s.json"))["results"][0]["traits"]
    assert (held["only"], "values" in held) == (["guess"], False)
    shop.invary("accept")
    assert shop.after("yes").code == 1


def test_accepting_fewer_alike_samples_keeps_the_traits(shop):
    shop.adopt("yes").run("--mode", "record")
    shop.invary("accept")
    assert json.loads(shop.read("baselines/s.json"))["results"][0]["traits"]["samples"] == 10


def test_pytest_fails_the_results_that_changed(shop):
    shop.adopt("yes").after("no", "run", "--mode", "record")
    command = [sys.executable, "-m", "pytest", "--invary", "-q"]
    done = subprocess.run(
        command, cwd=shop.root, env=clean_environment(), capture_output=True, text=True
    )
    assert (done.returncode, "changed: answer" in done.stdout) == (1, True), done.stdout


APP = """
import json, os, time, urllib.request

def post(url, body):
    headers = {"Content-Type": "application/json", "Authorization": "Bearer key"}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    return json.load(urllib.request.urlopen(request))

def handle(text):
    body = {"model": "m", "messages": [{"role": "user", "content": text}]}
    reply = post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
    for _ in range(WRITES):
        post("BANK/orders/17/refunds", {"cents": 500})
    team = reply["choices"][0]["message"]["content"]
    return {"team": team, "id": os.urandom(8).hex(), "day": time.strftime("%Y-%m-%d"), "took_ms": 0}
"""


def test_with_one_sample_a_write_too_many_regresses_and_is_made_once(project, endpoint):
    model, bank = endpoint(lambda _: says("billing")), endpoint(lambda _: Raw({"ok": True}))
    code = APP.replace("BANK", bank.origin)
    project.write("app.py", code.replace("WRITES", "1")), project.providers(samples=1, p=model)
    app = {"python": "app:handle", "hosts": {bank.origin.removeprefix("http://"): "record"}}
    suite = {"kind": "contract", "app": app, "cases": {"c": {"input": "Hi"}}}
    project.write("suites/s.yaml", suite), project.record_and_accept(), bank.seen.clear()
    project.write("app.py", code.replace("WRITES", "2").replace(": text}", ': text + "?"}'))
    ran = project.run("--mode", "missing")
    assert (ran.code, ran.result()["change"], len(bank.seen)) == (1, "regressed", 1), ran.out


def test_a_write_too_many_is_certain_and_needs_a_reason_and_consent(project, endpoint):
    model, bank = endpoint(lambda _: says("billing")), endpoint(lambda _: Raw({"ok": True}))

    def code(writes):
        project.write("app.py", APP.replace("WRITES", str(writes)).replace("BANK", bank.origin))

    code(1), project.providers(p=model)
    app = {"python": "app:handle", "hosts": {bank.origin.removeprefix("http://"): "record"}}
    project.write(
        "suites/s.yaml", {"kind": "contract", "app": app, "cases": {"c": {"input": "Hi"}}}
    )
    project.record_and_accept()
    values = json.loads(project.read("baselines/s.json"))["results"][0]["traits"]["values"]
    held = [values.get(f"answer $.{key}") for key in ("team", "id", "day", "took_ms")]
    assert held == ['"billing"', None, "a text", "a number"]
    for words in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "Adopt"]):
        Replying.git(project, *words)
    project.write("app.py", project.read("app.py").replace('"team": team', '"team": team, "v": 2'))
    assert project.run("--mode", "live").code == 0
    code(2), model.seen.clear()
    ran = project.run("--mode", "missing")
    assert (ran.code, ran.result()["change"], model.seen) == (1, "regressed", [])
    assert "/orders/*/refunds twice, was once" in ran.out
    project.invary("accept", "--reason", "in two parts")
    assert project.run().code == 0
    ran = project.run("--base", "main")
    assert (ran.code, "Accepted by this pull request" in ran.out) == (1, True), ran.out


def test_accept_counts_the_cases_that_the_run_counted(shop):
    shop.adopt(CODE, 2).suite(2, {"assert": [{"contains": "add"}]})
    shop.invary("accept")
    ran = shop.after(lambda text: FENCED.replace("add", "sub" if "0" in text else "add"), "refresh")
    accepted = shop.invary("accept", "--cassettes", ".invary/refresh", "--reason", "meant")
    told = "Replies now come in a code fence: 1 of 1 case, and none before."
    assert told in ran.out and told in accepted.out, ran.out + accepted.out


def test_code_that_puts_the_models_json_in_words_is_held_to_its_fields(project, endpoint):
    source = """
import json
from client import ask

def handle(text):
    return "Your expense is filed under {kind}: {note}".format(**json.loads(ask(text)))
"""
    reply = {"kind": "travel", "note": "A taxi from the airport to the hotel"}
    suite = {"kind": "contract", "app": {"python": "shop:handle"}, "cases": {"a": {"input": "-"}}}
    write_application(project, endpoint(lambda _: says(json.dumps(reply))), source, suite)
    project.run("--mode", "record", "--samples", "5")
    assert project.invary("accept").code == 0
    reply["note"] = "The ride to the hotel from the airport"
    assert project.invary("refresh").code == 0
    reply["kind"] = "other"
    ran = project.invary("refresh")
    assert ran.code == 1 and 'kind is now "other", was "travel"' in ran.out.replace("`", "")
