"""The same replies give the same outcome, whether or not their recording was accepted."""

import json
import subprocess
from itertools import cycle

import pytest
from support.application import edit, write_application
from support.endpoint import says
from support.manual import GIT_IDENTITY
from support.project import clean_environment

APP = """
import datetime, os, pathlib, uuid
from client import ask

WORKER = uuid.uuid4().hex

def runs():
    with open("runs", "a") as file:
        file.write(".")
        return file.tell()

def handle(text):
    team = ask("Which team? " + text).lower()
    return {"team": team, "desk": {"billing": 1}[team]}
"""
RETURNED = '"desk": {"billing": 1}[team]'


def git(project, *arguments):
    env = clean_environment(**GIT_IDENTITY)
    subprocess.run(["git", *arguments], cwd=project.root, env=env, check=True, capture_output=True)


def commit(project):
    git(project, "init", "--initial-branch=main")
    git(project, "add", "--all")
    git(project, "commit", "--message=Save")


@pytest.fixture
def model(project, endpoint):
    """An application, whose prompt was edited and recorded since it was accepted."""
    replies = cycle(["billing", "billing", "Billing"])
    server = endpoint(lambda _: says(next(replies)))
    app = {"python": "shop:handle", "workers": 1}
    suite = {"kind": "contract", "app": app, "cases": {"one": {"input": "charged"}}}
    write_application(project, server, APP, suite)
    project.record_and_accept()
    edit(project, "shop.py", "Which team?", "Kindly name the team.")
    assert project.run("--mode", "missing").code == 0
    server.seen.clear()
    return server


def verdict(ran):
    return ran.code, ran.result()["change"]


def test_a_broken_parser_is_a_regression_that_no_recording_takes_in(project, model):
    commit(project)
    edit(project, "shop.py", ".lower()", "")
    ran = project.run()
    assert verdict(ran) == (1, "regressed")
    assert "KeyError" in ran.out and "Kindly" not in ran.out
    model.respond = lambda _: says("billing")
    assert verdict(project.run("--mode", "record")) == (1, "regressed") and not model.seen
    project.invary("refresh")
    assert verdict(project.run("--mode", "missing", "--samples", 5)) == (1, "regressed")
    assert verdict(project.run()) == (1, "regressed")
    assert project.invary("accept", "--reason", "it is rare").code == 0
    assert verdict(project.run()) == (0, "known")
    assert verdict(project.run("--base", "main")) == (1, "regressed")
    assert project.run("--base", "main", "--accepted").code == 0


@pytest.mark.parametrize("renamed", ["case", "suite"])
def test_a_rename_does_not_let_a_change_excuse_its_own_regression(project, model, renamed):
    commit(project)
    if renamed == "case":
        edit(project, "suites/shop.yaml", "one:", "two:")
    else:
        (project.root / "suites/shop.yaml").rename(project.root / "suites/desk.yaml")
    assert project.invary("accept").code == 0
    assert verdict(project.run("--base", "main")) == (0, "unchanged")
    edit(project, "shop.py", ".lower()", "")
    assert project.invary("accept", "--reason", "it is rare").code == 0
    assert verdict(project.run("--base", "main")) == (1, "regressed")


def test_code_that_fails_once_does_not_undo_a_recovery(project, model):
    model.respond = lambda _: says("sales")
    assert verdict(project.run("--mode", "record")) == (1, "regressed")
    model.respond = lambda _: says("billing")
    assert project.run("--mode", "record").code == 0
    edit(project, "shop.py", "    team = ask", "    assert runs() > 1\n    team = ask")
    assert project.run().code == 0
    edit(project, "shop.py", "runs() > 1", "False")
    assert verdict(project.run()) == (1, "regressed")


def test_another_returned_value_is_a_change_until_it_is_accepted(project, model):
    commit(project)
    edit(project, "shop.py", RETURNED, '"desk": None, "worker": WORKER')
    ran = project.run("--junit", "junit.xml")
    assert verdict(ran) == (1, "changed") and "<failure" in project.read("junit.xml")
    assert "3 samples returned another value: desk is null, was 1" in ran.out
    assert verdict(project.run("--mode", "record")) == (1, "changed")
    assert project.invary("accept").code == 0 and "reason" not in project.read(
        "baselines/shop.json"
    )
    stored = project.snapshot()
    assert verdict(project.run()) == (0, "unchanged")
    reviewed = project.run("--base", "main")
    assert reviewed.code == 0 and "accepted another returned value" in reviewed.out
    assert project.invary("accept").code == 0 and project.snapshot() == stored


def test_what_varies_by_itself_and_an_added_key_are_no_change(project, model):
    varying = (
        '"note": f"Run {runs()} of {WORKER}, due {datetime.date(2030, 1, 1)}", "odd": runs() % 3'
    )
    edit(project, "shop.py", RETURNED, f"{RETURNED}, {varying}")
    assert verdict(project.run()) == (0, "unchanged")
    assert project.run("--mode", "record").code == 0
    assert verdict(project.run()) == (0, "unchanged")
    edit(project, "shop.py", "Run {", "Ran {")
    assert verdict(project.run()) == (1, "changed")


def test_a_constant_date_is_held_and_one_that_goes_by_the_clock_may_move(project, model):
    dates = (
        '"booked": str(datetime.date(2020, 3, 1)), "at": time.strftime("%d %b %Y, %H:%M"), '
        '"due": str(datetime.date.today() + datetime.timedelta(30))'
    )
    edit(project, "shop.py", "import datetime", "import time, datetime")
    edit(project, "shop.py", RETURNED, f"{RETURNED}, {dates}")
    west, east = {"TZ": "WEST+12"}, {"TZ": "EAST-14"}  # never on the same day
    assert project.invary("accept", env=west).code == 0
    stored = project.snapshot()
    assert verdict(project.run(env=east)) == (0, "unchanged")
    assert project.invary("accept", env=east).code == 0 and project.snapshot() == stored
    edit(project, "shop.py", "2020, 3, 1", "2020, 2, 29")
    ran = project.run(env=east)
    assert verdict(ran) == (1, "changed") and 'booked is "2020-02-29", was "2020-03-01"' in ran.out


def test_an_amount_that_begins_to_vary_is_a_change_and_a_duration_is_none(project, model):
    edit(project, "shop.py", "import datetime", "import time, datetime")
    edit(project, "shop.py", "    team = ask", "    start = time.time()\n    team = ask")
    edit(project, "shop.py", RETURNED, '"overhead": 0, "dice": 0.5, "total": 100')
    assert project.invary("accept").code == 0
    edit(
        project,
        "shop.py",
        '0, "dice": 0.5',
        '1 + int(time.time() - start), "dice": uuid.uuid4().int % 2',
    )
    assert verdict(project.run()) == (0, "unchanged")
    edit(project, "shop.py", "100", "100 + runs()")
    ran = project.run()
    assert verdict(ran) == (1, "changed") and "total is" in ran.out


def test_code_that_fails_once_is_only_flaky(project, model):
    edit(project, "shop.py", "    return {", "    assert runs() > 1\n    return {")
    ran = project.run()
    assert verdict(ran) == (0, "suspect") and "flaky" in ran.out


def test_a_new_assertion_has_the_room_that_pass_rate_leaves(project, endpoint):
    replies = cycle(["billing", "billing", "Billing"])
    project.providers(p=endpoint(lambda _: says(next(replies))))
    project.contract()
    project.record_and_accept()
    project.contract(system="Be brief.")
    assert project.run("--mode", "missing").code == 0
    asserted = {"system": "Be brief.", "assert": [{"regex": "^b"}]}
    project.contract(**asserted)
    assert verdict(project.run()) == (1, "regressed")
    project.contract(**asserted, pass_rate=0.6)
    assert project.run().code == 0


def test_an_older_cassette_is_held_to_its_outcomes_once_it_is_accepted(project, model):
    name = "cassettes/shop/p/one.json"
    cassette = json.loads(project.read(name))
    for call in cassette["interactions"]:
        del call["response"]["invary"]["of_sample"], call["response"]["invary"]["digest"]
    project.write(name, cassette | {"metadata": {"invary": 2}})
    baseline = json.loads(project.read("baselines/shop.json"))
    del baseline["results"][0]["traits"]  # it is as old
    project.write("baselines/shop.json", baseline)
    edit(project, "shop.py", RETURNED, f"{RETURNED} + 1")
    assert project.run().code == 0
    assert project.invary("accept").code == 0
    edit(project, "shop.py", ".lower()", "")
    assert verdict(project.run()) == (1, "regressed")
    edit(project, "shop.py", "+ text)", "+ text).lower()")
    edit(project, "shop.py", " + 1", "")
    assert verdict(project.run()) == (1, "changed")


def test_a_fall_is_blamed_only_on_what_differs_from_the_base(project, model):
    commit(project)
    edit(project, "shop.py", "+ text)", '+ text + " Be brief.")')
    model.respond = lambda _: says("sales")
    ran = project.run("--mode", "missing", "--base", "main")
    (change,) = ran.result()["contrast"]["edits"]
    assert (ran.code, change["added"].strip()) == (1, "Be brief.")
