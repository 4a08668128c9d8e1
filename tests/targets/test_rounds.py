"""A round of samples is one session of the user's test runner."""

import itertools
import os

import pytest
from support.application import NO_PLUGINS, edit, evidence, write_application
from support.endpoint import says

HEAD = """
import os, time, pytest
from client import ask

def note(letter):
    with open("notes", "a") as notes:
        notes.write(letter)
"""


@pytest.fixture
def team(project, endpoint):
    """Its model says something else each time, so no two samples are alike."""
    numbers = itertools.count()
    project.model = endpoint(lambda seen: says(f"{seen.text} {next(numbers)}"))

    def write(tests, samples=2, **app):
        suite = {"kind": "tests", "pytest": ["shop.py"], "samples": samples}
        app |= NO_PLUGINS | {"model": "own"}
        write_application(project, project.model, HEAD + tests, suite | {"app": app})
        return project

    return write


def accepted(project):
    ran = project.run("--mode", "record")
    assert ran.code == 0, ran.text
    assert project.invary("accept").code == 0
    project.write("notes", "")
    return project


def by_test(ran):
    return {result["case"].partition("::")[2]: result for result in ran.results}


def test_tests_are_collected_once_and_share_a_session_fixture_in_each_round(team):
    project = team("""
note("c")

@pytest.fixture(scope="session")
def database():
    note("(")
    yield
    note(")")

@pytest.mark.parametrize("letter", "zy")
def test_it(database, letter):
    note(letter)
    ask(letter)
""")
    ran = accepted(project).run()
    assert (ran.code, project.read("notes"), ran.report["warnings"]) == (0, "c(zy)(zy)", [])


@pytest.mark.skipif(os.cpu_count() < 2, reason="the workers would only take turns")
def test_workers_collect_at_the_same_time_and_each_only_once(team):
    tests = """
note("c")
while open("notes").read().count("c") < 2:
    time.sleep(0.01)

def test_it():
    note("t")
    ask("hi")
"""
    ran = accepted(project := team(tests, workers=2)).run()
    assert (ran.code, project.read("notes")) == (0, "cctt")


def test_a_fixture_that_calls_the_model_is_in_the_cassette_of_each_test_that_uses_it(team):
    project = team("""
@pytest.fixture(scope="session")
def database():
    note("d")

@pytest.fixture(scope="session")
def summary(database):
    return ask("Sum up")

def test_first(summary):
    ask(summary)

def test_second(summary):
    ask("Again: " + summary)
""")
    ran = accepted(project).run()
    assert (ran.code, project.read("notes")) == (0, "dd")
    ran = project.run("--case", "*second")
    assert (ran.code, ran.report["warnings"]) == (0, [])


def test_a_call_on_import_is_in_every_cassette(team):
    project = team("GREETING = []\ndef test_a(): ask('a')\ndef test_b(): ask('b')\n", samples=1)
    project.write("conftest.py", "import client\ntry: client.ask('hi')\nexcept Exception: pass\n")
    ran = accepted(project).run()
    assert (ran.code, [each["usage"]["replayed"] for each in ran.results]) == (0, [2, 2]), ran.text


def test_a_test_that_needs_another_is_named_when_it_is_run_alone(team):
    project = team("""
CART = []

def test_add():
    CART.append(ask("Add"))

def test_pay():
    assert CART
    assert ask("Pay " + CART[0])

def test_other():
    assert ask("Other")
""")
    ran = accepted(project).run()
    assert (ran.code, ran.report["warnings"]) == (0, [])
    ran = project.run("--case", "*pay")
    assert ran.code == 0 and "::test_pay only passes after another test" in ran.out, ran.text
    edit(project, "shop.py", 'assert ask("Other")', 'assert not ask("Other")')
    ran = project.run("--case", "*other")
    assert (ran.code, ran.report["warnings"]) == (1, [])


def test_a_test_that_another_now_breaks_is_a_regression_and_not_flaky(team):
    project = team("""
def test_first():
    ask("First")

def test_second():
    ask("Second")
    assert "DIRTY" not in os.environ
""")
    edit(accepted(project), "shop.py", 'ask("First")', 'os.environ["DIRTY"] = ask("First")')
    ran = project.run()
    assert (ran.code, by_test(ran)["test_second"]["change"]) == (1, "regressed")
    assert "::test_second passes alone, and fails after the other tests" in ran.out


def test_what_was_recorded_alone_still_replays(team):
    project = team("""
ASKED = []

@pytest.mark.parametrize("word", ["a", "b"])
def test_it(word):
    ASKED.append(word)
    ask(" and ".join(ASKED))
""")
    for case in ("*a]", "*b]"):
        assert project.run("--mode", "record", "--case", case).code == 0
    ran = project.run()
    assert ran.code == 0 and "[b] makes its recorded calls only when it runs alone" in ran.out


def test_a_crash_a_hang_or_a_miss_hides_no_other_test(team):
    project = team(
        """
def test_crashes():
    os._exit(3)

def test_leaves():
    os._exit(0)

def test_hangs():
    print("stuck")
    time.sleep(60)

def test_misses():
    ask("New")

def test_fails():
    print("its own log")
    assert 0

def test_passes():
    pass
""",
        samples=1,
        timeout=0.5,
    )
    found = by_test(project.run())
    assert "exit code 3" in evidence(found["test_crashes"])
    assert "exit code 0" in evidence(found["test_leaves"])
    assert "`timeout` of 0.5 s" in evidence(found["test_hangs"])
    assert found["test_misses"]["problem"]["kind"] == "unrecorded"
    assert "its own log" in str(found["test_fails"]) and "stuck" not in str(found["test_fails"])
    assert found["test_passes"]["passed"] == 1


def test_tests_that_fail_in_other_samples_share_their_reruns(team):
    project = team("""
@pytest.fixture(scope="session", autouse=True)
def each_round():
    note(" ")

@pytest.mark.parametrize("letter", "ab")
def test_it(letter):
    said = ask(letter)
    assert len(said)
""")
    numbers = {letter: itertools.count() for letter in "ab"}
    project.model.respond = lambda seen: says(f"{seen.text}{next(numbers[seen.text])}")
    edit(accepted(project), "shop.py", "len(said)", 'note(letter) or said not in ("a0", "b1")')
    ran = project.run()
    assert [each["change"] for each in ran.results] == ["regressed"] * 2, ran.text
    rounds = project.read("notes").split()
    assert rounds.count("ab") >= 20 and len(rounds) - rounds.count("ab") <= 4, rounds


def test_reset_runs_before_each_test(team):
    tests = "def test_a(): note(ask('a')[0])\ndef test_b(): note(ask('b')[0])\n"
    project = accepted(team(tests, samples=1, reset=["sh", "-c", "printf r >> notes"]))
    assert (project.run().code, project.read("notes")) == (0, "rrarb")
