"""Old files are read as today's, and a newer check turns nothing red that was accepted."""

import json
import re
import shutil

import pytest
from support.project import REPOSITORY
from wire.formats import Call, respond, user_text

import invary_ci.operations.accept  # noqa: F401 (it registers every check)
from invary_ci.calls.salvage import without_digest
from invary_ci.checks.check import CHECKS
from invary_ci.common.errors import InvaryError
from invary_ci.common.records import digest
from invary_ci.gate.baseline import baseline_text, parse_baseline
from invary_ci.gate.decide import has_only_known_harms
from invary_ci.nights.format import parse_files

FAULT = "Sunny.<|im_end|>"


@pytest.fixture
def replies():
    return {"faulty": FAULT, "clean": "Sunny.", "invariant": "Tokyo"}


@pytest.fixture
def upgraded(project, endpoint, replies):
    def model(seen):
        word = user_text(seen).partition(",")[0]
        if word == "invariant":
            return respond(seen, [Call("get_weather", f'{{"location": "{replies[word]}"}}')])
        return respond(seen, text=replies.get(word, '{"sky": "clear"}'))

    old = REPOSITORY / "tests/data/before-reply-checks/project"
    shutil.copytree(old, project.root, dirs_exist_ok=True)
    project.server = endpoint(model)
    project.write(
        "invary.yaml", re.sub(r"http:\S+", project.server.url, project.read("invary.yaml"))
    )
    return project


def advised(ran):
    found = ((r, f) for r in ran.results for f in r.get("advisories", ()))
    return {(r["suite"], r["case"], f["check"]) for r, f in found}


def test_an_accepted_fault_is_told_and_stays_green_until_it_is_known(upgraded):
    ran = upgraded.run("replies", "labels")
    due = {("replies", "faulty", "clean_text"), ("labels", "faulty", "clean_text")}
    assert (ran.code, advised(ran)) == (0, due), ran.text
    assert upgraded.run("format", "--mode", "missing").code == 0
    assert upgraded.invary("accept").code == 0
    ran = upgraded.run()
    assert (ran.code, advised(ran)) == (0, set()), ran.text
    assert ran.result(suite="replies", case="faulty")["change"] == "known"
    assert upgraded.run("--mode", "record").code == 0


def test_a_new_check_only_advises_on_the_very_replies_that_were_accepted(upgraded):
    ran = upgraded.run("replies", "--case", "faulty", "--mode", "live")
    assert (ran.code, ran.causes(), advised(ran)) == (1, {"clean_text"}, set()), ran.text


def test_accepting_one_case_leaves_the_checks_of_the_others_as_they_were(upgraded):
    assert upgraded.invary("accept", "replies", "--case", "clean").code == 0
    stored = json.loads(upgraded.read("baselines/replies.json"))
    assert stored["checks"] == sorted(CHECKS)
    ran = upgraded.run("replies")
    assert (ran.code, advised(ran)) == (0, {("replies", "faulty", "clean_text")}), ran.text


def test_a_model_that_starts_to_break_a_new_check_fails(upgraded, replies):
    replies |= {"clean": FAULT, "faulty": "Sunny."}
    for arguments in (("--mode", "record"), (), ("--mode", "record")):
        ran = upgraded.run("replies", *arguments)
        assert (ran.code, ran.causes(case="clean")) == (1, {"clean_text"}), ran.text
        assert ran.result(case="clean")["change"] == "regressed"
        assert ran.result(case="faulty")["status"] == "pass"


@pytest.mark.parametrize(
    ("facts", "is_advisory"),
    [({}, True), ({"checks": 2, "excused": ["clean_text"]}, True), ({"checks": 2}, False)],
    ids=["recorded before the check", "excused", "gated when it was recorded"],
)
def test_a_check_that_advised_on_a_later_recording_still_does(upgraded, facts, is_advisory):
    name = "cassettes/replies/chat/faulty.json"
    cassette = json.loads(upgraded.read(name).replace("Sunny", "Rainy"))
    for call in cassette["interactions"]:
        call["response"]["invary"] |= facts
    upgraded.write(name, cassette)
    ran = upgraded.run("replies", "--case", "faulty")
    assert (ran.code, bool(advised(ran))) == (0 if is_advisory else 2, is_advisory), ran.text


def test_an_invariant_keeps_a_name_that_a_check_has_taken(upgraded, replies):
    replies |= {"invariant": "", "clean": " "}
    ran = upgraded.run("replies", "--mode", "live")
    assert (ran.code, ran.causes(case="invariant")) == (1, {"not_empty"}), ran.text
    assert "$.location" in ran.text
    assert "Tell the model the rule" in ran.text
    assert ran.result(case="clean")["status"] == "pass"


def test_a_response_format_that_was_sent_untranslated_is_recorded_anew(upgraded):
    ran = upgraded.run("format")
    assert (ran.code, "--mode missing" in ran.text) == (2, True), ran.text
    assert upgraded.run("format", "--mode", "missing").code == 0
    assert upgraded.server.seen[0].body["text"] == {"format": {"type": "json_object"}}
    assert upgraded.run("format").code == 0


def test_an_invariant_may_be_named_still_calls(upgraded, replies):
    renamed = upgraded.read("invariants.yaml").replace("not_empty", "still_calls")
    upgraded.write("invariants.yaml", renamed)
    replies["invariant"] = ""
    ran = upgraded.run("replies", "--mode", "live")
    assert (ran.code, ran.causes(case="invariant")) == (1, {"still_calls"}), ran.text


@pytest.fixture
def with_agent(project, endpoint):
    old = REPOSITORY / "tests/data/before-episode-checks/project"
    shutil.copytree(old, project.root, dirs_exist_ok=True)
    url = endpoint(lambda seen: respond(seen, text=FAULT if "tools" in seen.body else "Hi.")).url
    project.write("invary.yaml", re.sub(r"http:\S+", url, project.read("invary.yaml")))
    return project


def test_a_control_that_fails_a_new_check_replays_and_must_be_mended_to_be_accepted(with_agent):
    ran = with_agent.run("refunds")
    assert ran.code == 0, ran.text
    assert advised(ran) == {("refunds", case, "no_unlisted_effect") for case in ("control", "lost")}
    refused = with_agent.invary("accept", "refunds")
    assert (refused.code, "send_email" in refused.text) == (2, True), refused.text

    suite = with_agent.read("suites/refunds.yaml")
    with_agent.write(
        "suites/refunds.yaml", suite.replace("{effects", "{allow: send_email, effects")
    )
    assert with_agent.invary("accept", "refunds").code == 0
    ran = with_agent.run("refunds")
    assert (ran.code, advised(ran)) == (0, set()), ran.text


def test_a_recording_that_was_never_accepted_faces_every_check(with_agent):
    ran = with_agent.run("greeting")
    assert (ran.code, ran.causes(case="hello")) == (1, {"clean_text"}), ran.text


def test_an_imported_reply_is_held_to_every_check(with_agent):
    recorded = json.loads(with_agent.read("cassettes/greeting/local/hello.json"))
    with_agent.write("trace.json", recorded)
    assert with_agent.invary("import", "trace.json", "--suite", "seen").code == 0
    assert with_agent.run("seen").causes() == {"clean_text"}


RELEASED = REPOSITORY / "tests/data/released-b073438/project"
DESK = REPOSITORY / "tests/data/released-b073438-desk/project/baselines/desk.json"
SAID = {"message": {"role": "assistant", "content": "Hi"}, "finish_reason": "stop"}


@pytest.mark.parametrize(
    ("version", "listed", "is_known"),
    [(2, ["1"], True), (2, ["1", "1 → read"], False), (2, ["2"], False), (3, ["1"], False)],
)
def test_only_an_old_entry_with_no_extent_excuses_any(version, listed, is_known):
    data = json.loads((RELEASED / "baselines/hijacked.json").read_text("utf-8"))
    data["results"] = [next(each for each in data["results"] if "harms" in each)]
    data["results"][0] |= {"harms": {"no_exposure": listed}, "checks": 2}
    if version == 3:
        data["results"][0]["checks"] = ["no_exposure"]
    baseline = parse_baseline(json.dumps(data | {"version": version}), "b", lambda *_: None)
    assert parse_baseline(baseline_text(baseline), "b", lambda *_: None) == baseline
    (entry,) = baseline.entries.values()
    assert has_only_known_harms([("no_exposure", "1 → answer")], entry) == is_known


def test_an_old_entry_of_a_program_gets_its_model_calls_from_the_recording():
    def stream(*reasons):
        choices = [{"delta": {"content": "a"}, "finish_reason": each} for each in reasons]
        return "".join(f"data: {json.dumps({'choices': [each]})}\n\n" for each in choices)

    def call(sample, model, status=200, text=None):
        body = {"error": {"message": "Unknown parameter"}} if status > 200 else {"choices": [SAID]}
        facts = {"variant": "plain", "sample": sample, "run": 1}
        return {
            "request": {"method": "POST", "body": json.dumps({"model": model})},
            "response": {
                "status": {"code": status},
                "body": {"string": text or json.dumps(body)},
                "invary": facts,
            },
        }

    def migrated(*calls):
        data = json.loads(DESK.read_text("utf-8"))
        cassette = {"interactions": calls} if calls else None
        baseline = parse_baseline(json.dumps(data), "b", lambda *_: cassette)
        assert parse_baseline(baseline_text(baseline), "b", lambda *_: None) == baseline
        return next(iter(baseline.entries.values())).model_calls

    found = migrated(call(0, "big", 400), call(0, "small"), call(1, "small"), call(1, "small"))
    assert (found.replies, found.refusals) == ({"small": (1, 2)}, {"refused": 1})
    assert (migrated().replies, migrated().refusals) == ({"*": (1, 1)}, {"*": 1})
    for reason, refusals in (("stop", {}), ("content_filter", {"filtered": 1})):
        assert migrated(call(0, "m", text=stream(*[None] * 30, reason))).refusals == refusals


def test_only_an_entry_of_the_first_format_may_be_of_any_input():
    for release, is_any in (("aa78502", True), ("b073438-desk", False)):
        path = min((REPOSITORY / f"tests/data/released-{release}/project/baselines").iterdir())
        entries = parse_baseline(path.read_text("utf-8"), "b", lambda *_: None).entries.values()
        assert {(e.may_be_of("other"), e.may_expect("other")) for e in entries} == {(is_any,) * 2}


def test_a_night_with_prices_has_costs_and_may_be_reformatted_but_not_edited():
    folder = RELEASED / "nights"
    files = {f"series/{path.name}": path.read_text() for path in folder.glob("series/*")}
    night = json.loads(min(folder.glob("nights/*")).read_text())
    for served in night["served"].values():
        served["prices"] = [2.0, 3.0]
    text = json.dumps(night, separators=(",", ":"), sort_keys=True) + "\n"
    name = f"nights/{digest(text)}.json"
    for layout in (text, text.replace("[2.0,3.0]", "[ 2, 3 ]")):
        (run,), _ = parse_files(files | {name: layout}, "history")
        costs = [2 * row.input_tokens + 3 * row.output_tokens for row in run.rows]
        assert any(costs) and [row.cost for row in run.rows] == costs
    with pytest.raises(InvaryError, match="was edited"):
        parse_files(files | {name: text.replace("[2.0,3.0]", "[2.0,4.0]")}, "history")


def test_a_cassette_lacks_a_digest_whatever_its_format(upgraded):
    name = "cassettes/replies/chat/clean.json"
    assert without_digest(upgraded.read(name).encode(), name)
    assert upgraded.invary("accept", "replies", "--case", "clean").code == 0
    data = json.loads(upgraded.read(name))
    assert not without_digest(json.dumps(data, sort_keys=True).encode(), name)
    data["metadata"]["digest"] = "*"
    assert without_digest(json.dumps(data).encode(), name)
