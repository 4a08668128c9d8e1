"""Code that was accepted as failing may not fail in another way. The traffic is constructed."""

import sys

import pytest
from support.application import NO_PLUGINS, edit, write_application
from support.endpoint import says

from invary_ci.results.behaviour import say_the_same
from invary_ci.targets.app.ending import Ending, Raised
from invary_ci.targets.app.failures import failures_in, telling_lines

CHECKS = """
import unittest
from client import ask

class Shop(unittest.TestCase):
    def test_known(self):
        self.assertEqual(1, 2)

    def test_team(self):
        self.assertEqual(ask("Which team?").lower(), "billing")
"""


def test_a_known_failure_of_a_command_hides_no_other(project, endpoint):
    model = endpoint(lambda _: says("Billing"))
    app = {"run": [sys.executable, "-S", "-m", "unittest", "-v", "shop"]}
    suite = {"kind": "contract", "app": app, "hold": [], "cases": {"all": {"input": "-"}}}
    write_application(project, model, CHECKS, suite)
    project.run("--mode", "record")
    assert project.invary("accept", "--reason", "one test fails").code == 0
    sound = "    def test_error(self):\n        pass\n\n    def test_known"
    edit(project, "shop.py", "    def test_known", sound)
    assert project.run().code == 0
    edit(project, "shop.py", ".lower()", "")
    ran = project.run()
    assert ran.code == 1 and "fails in another way: FAIL: test_team" in ran.out
    assert "app_finished: it ended with exit code 1" in ran.out


def test_a_test_that_is_known_to_fail_hides_no_crash(project, endpoint):
    source = """
from client import ask

def test_team():
    team = ask("Which team?")
    assert team == "Shipping"
"""
    suite = {"kind": "tests", "pytest": "shop.py", "samples": 3, "app": NO_PLUGINS}
    write_application(project, endpoint(lambda _: says("Billing")), source, suite)
    project.run("--mode", "record")
    assert project.invary("accept", "--reason", "the model errs").code == 0
    edit(project, "shop.py", 'team == "Shipping"', 'team.lower() == "shipping", "wrong team"')
    assert project.run().code == 0
    edit(project, "shop.py", "team.lower()", "team.name")
    ran = project.run()
    assert ran.code == 1 and "fails in another way: AttributeError" in ran.out


def test_a_test_that_is_known_to_fail_may_get_further_but_not_less_far(project, endpoint):
    source = """
from client import ask

def test_order():
    ask("Which team?")
    total, team, note = 5, "Billing", ""
    assert total == 5
    assert team == "Shipping"
    assert note
"""
    suite = {"kind": "tests", "pytest": "shop.py", "samples": 3, "app": NO_PLUGINS}
    write_application(project, endpoint(lambda _: says("Billing")), source, suite)
    project.run("--mode", "record")
    assert project.invary("accept", "--reason", "the team is wrong").code == 0
    edit(project, "shop.py", '"Billing", ""', '"Shipping", ""\n    assert team')
    assert project.run().code == 0
    edit(project, "shop.py", "= 5, ", "= 6, ")
    ran = project.run()
    assert ran.code == 1 and "now fails at a line that it got past: assert total == 5" in ran.out


def test_a_known_error_may_become_the_projects_own_subclass(project, endpoint):
    source = """
from client import ask

class NoTeam(ValueError): pass

def handle(text):
    ask(text)
    raise ValueError("no team")
"""
    suite = {"kind": "contract", "app": {"python": "shop:handle"}, "cases": {"a": {"input": "-"}}}
    write_application(project, endpoint(lambda _: says("Billing")), source, suite)
    project.run("--mode", "record", "--samples", "3")
    assert project.invary("accept", "--reason", "no team yet").code == 0
    edit(project, "shop.py", "raise ValueError", "raise NoTeam")
    assert project.run().code == 0
    edit(project, "shop.py", "raise NoTeam", "raise UnicodeError")  # a subclass, but not its own
    assert "fails in another way: UnicodeError" in project.run().out


def printing(text, exit_code=1):
    return Ending(exit_code=exit_code, telling_lines=telling_lines(text))


@pytest.mark.parametrize(
    ("before", "now", "is_other"),
    [
        ("FAIL: a\nFAILED (failures=1)", "FAIL: b\nFAILED (failures=1)", True),
        ("FAIL: a\nERROR: b\nFAILED (failures=1, errors=1)", "FAIL: a\nFAILED (failures=1)", False),
        ("FAILED (failures=1)", "FAILED (failures=1, skipped=2, expected failures=1)", False),
        (
            "--- FAIL: TestA (0.00s)\nFAIL\tshop\t0.1s",
            "--- FAIL: TestA (1.5s)\nFAIL\tshop\t2s",
            False,
        ),
        ("--- FAIL: TestA1 (0.00s)", "--- FAIL: TestA2 (0.00s)", True),
        ("FAILED t.py::a[1] - assert 1", "FAILED t.py::a[1] - assert 'x' in...", False),
        ("FAILED t.py::a[1] - assert 1", "FAILED t.py::a[2] - assert 1", True),
        ("not ok 1 - pays", "ok 1 - tells what failed\nnot ok 2 - pays", False),
        ("t.py::a FAILED [100%]", "t.py::a FAILED [ 50%]\nt.py::b PASSED [100%]", False),
        ("KeyError: 'job_x7Kq'", "KeyError: 'job_Zp2w'", False),
        ("not ok 1 - pays", "not ok 1 - refunds", True),
        ("  1) pays\n  1 failing", "  1) refunds\n  1 failing", True),
        ("3 runs, 1 failures, 0 errors", "9 runs, 1 failures, 0 errors", False),
        ("3 runs, 1 failures, 0 errors", "3 runs, 1 failures, 1 errors", True),
        ("Failed: 1, Passed: 3", "Failed: 1, Passed: 4", False),
        ("test a ... FAILED", "test a ... \x1b[31mFAILED\x1b[0m\ntest b ... ok", False),
        ("12:00:01 FAILED in /a/b.py: 'x'", "13:10:02 FAILED in /c/d/b.py: 'y'", False),
        ('File "a.py", line 3\nKeyError: 1', 'File "b.py", line 9\n  ^^^\nKeyError: 2', False),
        ("KeyError: 'team'", "KeyError: 'desk'", True),
        ("OSError: 订单12已关闭", "OSError: 订单34已关闭", False),
        ("OSError: 订单12已关闭", "OSError: 订单12不存在", True),
        ("OSError: no /tmp/a on 2026-01-02", "OSError: no /var/b on 2026-01-03", False),
        ("KeyError: 'team'", "json.decoder.JSONDecodeError: Expecting value", True),
        ("KeyError: 1", "ERROR:root:the model said hello\nKeyError: 1", False),
        ("FAIL: a", "Segmentation fault", True),
    ],
)
def test_what_a_command_says_has_failed(before, now, is_other):
    known, found = failures_in(printing(before)), failures_in(printing(now))
    assert any(times > known.get(what, 0) for what, times in found.items()) == is_other


def test_an_exit_code_counts_where_nothing_else_tells():
    assert failures_in(printing("no", 1)) != failures_in(printing("no", 2))
    assert failures_in(printing("  1) a", 1)) == failures_in(printing("  1) a", 2))
    first, second = (Ending(exit_code=1, stderr=said) for said in ("no team", "no desk"))
    assert failures_in(first) != failures_in(second)


def test_an_exception_counts_with_its_message_and_without_its_line():
    found = failures_in(Ending(error=Raised("KeyError", "'team'", (("shop.py", 3),))))
    assert found == {"failure KeyError": 1, "failure saying KeyError: 'team'": 1}


def test_a_known_failure_may_name_the_settings_of_its_machine(project, endpoint):
    source = """
from client import ask

def handle(text):
    ask(text)
    env = dict(line.split("=") for line in open(".env").read().split())
    raise OSError(f"test login 1 to {env['DB_HOST']} refused, with '{env['DB_PASSWORD']}'")
"""
    suite = {"kind": "contract", "app": {"python": "shop:handle"}, "cases": {"a": {"input": "-"}}}
    write_application(project, endpoint(lambda _: says("Billing")), source, suite)
    project.write(".env", "DB_HOST=laptop.local\nDB_PASSWORD=hunter2hunter2\n")
    project.run("--mode", "record", "--samples", "3")
    assert project.invary("accept", "--reason", "no database").code == 0
    project.write(".env", "DB_HOST=db\nDB_PASSWORD=test\nDEBUG=1\n")
    assert project.run().code == 0
    edit(project, "shop.py", "refused", "hung")
    assert project.run().code == 1


def test_an_id_may_happen_to_have_no_digit():
    known, same, other = (
        max(failures_in(printing(f"OSError: {said}")))
        for said in ("no job caTKAFqN", "no job x7KqZp2w", "lost job x7KqZp2w")
    )
    assert say_the_same(known, same) and not say_the_same(known, other)


def test_a_known_failure_may_name_the_day():
    saturday, sunday = (
        failures_in(printing(f"OSError: closed on {day}"))
        for day in ("Saturday 31 January", "Sunday 1 February")
    )
    assert saturday == sunday != failures_in(printing("OSError: closed on holidays"))
