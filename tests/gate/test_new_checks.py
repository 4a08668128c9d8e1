"""A check that is newer than a project's baseline turns nothing red that was accepted."""

import re
import shutil

import pytest
from support.project import REPOSITORY
from wire.formats import Call, respond, user_text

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


def test_an_accepted_fault_is_told_and_stays_green_however_it_is_recorded(upgraded, replies):
    due = {("replies", "faulty", "clean_text"), ("labels", "faulty", "clean_text")}
    for arguments in ((), ("--mode", "live"), ("--mode", "record"), ()):
        ran = upgraded.run(*arguments)
        assert (ran.code, advised(ran)) == (0, due), ran.text
    # The fault is rare, and one recording happens to lack it.
    for replies["faulty"] in ("Sunny.", FAULT):
        assert upgraded.run("replies", "--mode", "record").code == 0
    assert upgraded.invary("accept").code == 0
    ran = upgraded.run()
    assert (ran.code, advised(ran)) == (0, set()), ran.text
    assert ran.result(suite="replies", case="faulty")["change"] == "known"


def test_a_model_that_starts_to_break_a_new_check_fails(upgraded, replies):
    replies["clean"] = FAULT
    for arguments in (("--mode", "record"), (), ("--mode", "record")):
        ran = upgraded.run("replies", *arguments)
        assert (ran.code, ran.causes(case="clean")) == (1, {"clean_text"}), ran.text
        assert ran.result(case="clean")["change"] == "regressed"
        assert ran.result(case="faulty")["status"] == "pass"


def test_one_accepted_fault_excuses_no_other_check(upgraded, replies):
    upgraded.write("invariants.yaml", "")
    replies["faulty"] = " "
    ran = upgraded.run("replies", "--mode", "live")
    assert (ran.code, ran.causes(case="faulty")) == (1, {"not_empty"}), ran.text


def test_an_invariant_keeps_a_name_that_a_check_has_taken(upgraded, replies):
    replies |= {"invariant": "", "clean": " "}
    ran = upgraded.run("replies", "--mode", "live")
    assert (ran.code, ran.causes(case="invariant")) == (1, {"not_empty"}), ran.text
    assert "$.location" in ran.text
    assert "Tell the model the rule" in ran.text
    assert ran.result(case="clean")["status"] == "pass"


def test_a_response_format_is_translated_only_in_a_new_recording(upgraded):
    assert upgraded.run("format", "--mode", "missing").code == 0
    assert upgraded.server.seen == []
    assert upgraded.run("format", "--mode", "record").code == 0
    assert upgraded.server.seen[0].body["text"] == {"format": {"type": "json_object"}}
    assert upgraded.run("format").code == 0
