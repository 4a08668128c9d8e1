"""A sound project of b073438, with a flaky test, a database and fresh ids, holds what it held."""

import json
import shutil

import pytest
from support.application import edit
from support.project import REPOSITORY

from invary_ci.run.baselines import load_baseline

FROZEN = REPOSITORY / "tests/data/released-b073438-desk"
# By the case that each breaks.
BREAKS = {
    "charged": ('answer["team"].lower()', 'answer["team"]'),  # on half of its replies
    "*is_stored": ("where id = ?", "where message = ?"),
}


@pytest.fixture
def desk(project):
    shutil.copytree(FROZEN / "project", project.root, dirs_exist_ok=True)
    return project


def verdicts(results):
    return [[each[key] for key in ("case", "change", "passed", "samples")] for each in results]


def model_calls(desk):
    baselines = (load_baseline(desk.root, suite) for suite in ("desk", "desk-tests"))
    return {key: each.model_calls for own in baselines for key, each in own.entries.items()}


def assert_that_a_break_fails(desk, case):
    whole = desk.read("desk.py")
    edit(desk, "desk.py", *BREAKS[case])
    ran = desk.run("desk" if case == "charged" else "desk-tests", "--case", case)
    assert (ran.code, ran.result()["change"]) == (1, "regressed"), ran.text
    desk.write("desk.py", whole)


def test_it_stays_green_and_a_break_is_red_before_and_after_it_is_accepted_again(desk):
    before, ran = desk.snapshot(), desk.run()
    stored = json.loads((FROZEN / "report.json").read_text("utf-8"))
    assert (ran.code, verdicts(ran.results)) == (0, verdicts(stored["results"])), ran.text
    assert desk.snapshot() == before
    assert_that_a_break_fails(desk, "charged")

    desk.write("runs", "")
    migrated = model_calls(desk)
    assert desk.invary("accept").code == 0
    assert model_calls(desk) == migrated and all(migrated.values())
    assert desk.snapshot("baselines").items().isdisjoint(before.items())
    desk.write("runs", "x" * 5)  # so the flaky test fails twice, and on other replies
    ran = desk.run()
    assert (ran.code, ran.report["calls"]["live"]) == (0, 0), ran.text
    for case in BREAKS:
        assert_that_a_break_fails(desk, case)


def test_its_tests_may_be_renamed_though_the_baseline_does_not_know_their_code(desk):
    edit(desk, "tests/test_desk.py", "test_the_team_is_stored", "test_kept")
    edit(desk, "tests/test_desk.py", "test_flaky", "test_the_team_is_shipping")
    ran = desk.run("desk-tests", "--case=*test_kept")
    assert (ran.code, ran.result()["change"], ran.result()["samples"]) == (0, "unchanged", 10)
