"""The search for edits that change a canary's answer."""

import random

import pytest
import yaml
from support.endpoint import says
from wire.formats import respond, user_text

from invary_ci.fuzz.flips import Replacement, applied, describe, edits_of
from invary_ci.project.variants import GENERATORS, EditableText

TEXT = "Please approve if urgent"


@pytest.fixture
def fuzz(project, endpoint):
    def run(flips, *flags, wire="chat", **case):
        def answer(seen):
            return respond(seen, text="REJECT" if flips(user_text(seen)) else "APPROVE")

        server = endpoint(answer)
        project.providers({"concurrency": 1, "wire": wire}, p=server)
        project.write("suites/prompts/gate.txt", "Decide.\n")
        suite = {"kind": "canary", "system": {"file": "prompts/gate.txt"}, "vary": ["case"]}
        project.write("suites/gate.yaml", suite | {"cases": {"urgent": {"input": TEXT, **case}}})
        ran = project.reported("fuzz", "gate", *flags)
        return ran, ran.report["providers"][0]["canaries"][0], server

    return run


@pytest.mark.parametrize(
    ("case", "check"), [({}, "same_answer"), ({"expect": "APPROVE"}, "expected_answer")]
)
def test_a_flip_is_shrunk_to_one_letter_and_saved_as_a_variant(fuzz, project, case, check):
    ran, found, _ = fuzz(lambda text: text[7:8] == "A", wire="messages", **case)
    assert ran.code == 1
    assert [flip["edit"] for flip in found["flips"]] == ["`a` to `A` at column 8"]
    saved = yaml.safe_load(project.read("suites/fuzz-p-gate.yaml"))
    assert saved["cases"]["urgent"]["variants"] == {
        "a to A at column 8": "Please Approve if urgent"
    }
    replayed = project.run("fuzz-p-gate")
    assert replayed.result(variant="base")["status"] == "pass"
    assert replayed.causes(variant="a to A at column 8") == {check}


@pytest.mark.parametrize(
    ("flips", "edit"),
    [
        (lambda t: "A" in t and "U" in t, "`a` to `A` at column 8, `u` to `U` at column 19"),
        (lambda t: "urgnt" in t, "`e` removed at column 22"),
        (lambda t: "if  u" in t, "`·` to `··` at column 18"),
        (
            lambda t: t.endswith("!") and "I" in t,
            "`i` to `I` at column 16, `!` added at column 25",
        ),
    ],
)
def test_edits_that_the_suite_does_not_vary_are_searched_too(fuzz, flips, edit):
    _, found, _ = fuzz(flips)
    assert [flip["edit"] for flip in found["flips"]] == [edit]


def test_a_steady_model_passes_and_protected_text_is_never_edited(fuzz, project):
    ran, found, server = fuzz(lambda text: "approve" not in text, protect="approve")
    assert (ran.code, found["flips"]) == (0, [])
    assert found["edits_tried"] > 40
    assert len(server.seen) == found["edits_tried"] + 3
    assert not (project.root / "cassettes").exists()


def test_noise_is_blamed_on_no_edit(fuzz):
    rng = random.Random(2)
    _, found, _ = fuzz(lambda text: text != TEXT and rng.random() < 0.2)
    assert (found["flips"], found["unsteady"] > 0) == ([], True)


def test_an_unsteady_base_is_not_searched(fuzz):
    answers = iter([False, True] * 5)
    ran, found, server = fuzz(lambda _: next(answers))
    assert (ran.code, found["problem"]["kind"], len(server.seen)) == (2, "undecided", 2)


def test_the_budget_holds(fuzz):
    _, _, server = fuzz(lambda text: text.isupper(), "--max-calls", 20)
    assert len(server.seen) <= 20


def test_a_case_from_a_csv_file_is_saved_as_it_was_typed(project, endpoint):
    project.providers(p=endpoint(lambda seen: says("1.10" if seen.text == "ab 1.10" else "2")))
    project.write("suites/cases/all.csv", "name,input,expect\none,ab 1.10,1.10\n")
    project.write("suites/gate.yaml", {"kind": "canary", "cases": {"file": "cases/all.csv"}})
    assert project.invary("fuzz", "gate").code == 1
    statuses = [result["status"] for result in project.run("fuzz-p-gate").results]
    assert statuses[0] == "pass" and set(statuses[1:]) == {"fail"}


@pytest.mark.parametrize("base", [TEXT, "请批准，谢谢。", 'Straße "café"\n  two lines?', " "])
def test_the_changes_of_an_edit_add_up_to_the_generators_own_text(base):
    searched = {applied(base, edit.changes) for edit in edits_of(EditableText(base), [], 0)}
    generated = {text for edit in GENERATORS.values() for _, text in edit(EditableText(base))}
    assert generated - {base} <= searched
    assert base not in searched


def test_a_change_in_a_long_input_is_placed_by_line():
    assert describe("ab\ncd", [Replacement(4, "d", "D")]) == "`d` to `D` at line 2, column 2"


def test_a_case_gets_the_calls_that_a_later_one_left(project, endpoint):
    project.providers(p=endpoint(lambda _: says("APPROVE")))
    cases = {"first": {"input": TEXT}, "wrong": {"input": TEXT, "expect": "REJECT"}}
    project.write("suites/gate.yaml", {"kind": "canary", "cases": cases})
    (result,) = project.reported("fuzz", "gate", "--max-calls", 60).report["providers"]
    assert 30 < result["canaries"][0]["edits_tried"] < result["calls"] <= 60
