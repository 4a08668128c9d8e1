"""What the commands say of an application: its return value, its model, and what to do next."""

import re
import shlex

import pytest
from forges.git import Git
from support.application import SHOP, edit, shop_model, write_application
from support.endpoint import says

from invary_ci.targets.app.ending import Ending, Raised, failure_of
from invary_ci.targets.app.spec import App

SUITE = """
kind: contract
app: {python: "shop:handle"}
providers: [p]
samples: 3
cases:
  refund: {input: Refund it, assert: [{contains: "billing: refunded"}]}
"""
HERE = (("shop.py", 3),)


def other_topic(seen):
    return shop_model(seen) if "tools" in seen.body else says("account")


@pytest.fixture
def server(project, endpoint):
    server = endpoint(shop_model)
    write_application(project, server, SHOP, SUITE)
    project.record_and_accept()
    return server


def advised(project, ran):
    """Runs the `show` command that a report ends with."""
    return project.invary(*shlex.split(re.search(r"in full: invary (.*)", ran.out)[1]))


def test_a_failed_refresh_is_shown_with_no_further_call(project, server):
    server.respond = other_topic
    refreshed = project.invary("refresh")
    assert "the provider now answers differently" in refreshed.out
    assert "may have changed too" not in refreshed.out  # there was no edit to tell it from
    paid = len(server.seen)
    shown = advised(project, refreshed).out
    assert re.search(r"Your code returned: .*failed.*\n +»account: refunded 1250«", shown)
    assert len(server.seen) == paid


def test_an_edit_to_the_code_is_told_from_one_to_the_prompt(project, server):
    edit(project, "shop.py", ": refunded", ": paid")
    ran = project.invary("run")
    assert "the same reply to every call" in ran.out and "a change in your code" in ran.out
    assert "Replayed from" in ran.out
    edit(project, "shop.py", "in cents.", "in cents. Be kind.")
    ran = project.invary("run", "--mode", "missing")
    assert "in cents. {+Be kind.+}" in ran.out and "a change in your code" not in ran.out
    assert re.search(r"Sent \d+ calls, and replayed 3 from", ran.out)


def test_code_that_breaks_before_its_last_call_is_not_blamed_on_the_provider(project, server):
    edit(project, "shop.py", 'ask("Topic: " + text)', 'int(ask("Topic: " + text))')
    ran = project.invary("run")
    assert "a change in your code" in ran.out and "answers differently" not in ran.out


@pytest.mark.parametrize(("said", "is_told"), [("KeyError: 'cents'", True), ("Thanks", False)])
def test_a_further_call_shows_the_error_that_it_tells_the_model(project, server, said, is_told):
    again = f"    chat([system, {{'role': 'user', 'content': {said!r}}}])\n    arguments ="
    edit(project, "shop.py", "    arguments =", again)
    ran = project.invary("run")
    assert ran.code == 2 and "more than was recorded" in ran.out
    assert said in ran.out and ("now fails on a recorded reply" in ran.out) == is_told


def test_a_comparison_shows_the_turn_that_differs_and_keeps_its_cassettes(
    project, server, endpoint
):
    project.providers(p=server, q=endpoint(other_topic))
    compared = project.invary("compare", "p", "q", "--mode", "missing")
    assert "q says: »account«" in compared.out
    assert "p makes your code return: billing: refunded 1250" in compared.out
    assert "account: refunded 1250" in advised(project, compared).out
    project.write("cassettes/shop/q/renamed.json", "{}")
    assert project.run().report["unused_cassettes"] == ["cassettes/shop/q/renamed.json"]


def test_a_model_that_is_never_asked_is_named(project, server):
    edit(project, "invary.yaml", "model: m", "model: newer")
    (warning,) = project.run().report["warnings"]
    assert "(`newer`) is not tested" in warning and "`model: provider`" in warning
    edit(project, "suites/shop.yaml", 'handle"', 'handle", model: own')
    assert project.run().report["warnings"] == []
    forecast = project.invary("run", "--mode", "record", "--dry-run").out
    assert "samples of your code" in forecast
    assert "agent" not in forecast and "0 calls" not in forecast


def test_one_call_that_moves_to_the_model_of_another_does_not_pass(project, endpoint):
    suite = SUITE.replace('handle"', 'handle", model: provider')
    source = SHOP.replace("tools=TOOLS", 'tools=TOOLS, model="m"')
    write_application(project, endpoint(shop_model), source, suite)
    project.record_and_accept()
    assert project.run().code == 0
    edit(project, "shop.py", '"m"', '"own"')
    ran = project.run()
    assert ran.code == 2 and "your code now names the model own" in ran.out


def test_a_change_of_the_codes_model_does_not_pass_on_the_old_ones_replies(project, endpoint):
    suite = SUITE.replace('handle"', 'handle", model: provider')
    write_application(project, endpoint(shop_model), SHOP, suite)
    edit(project, "client.py", '"own"', '"m"')
    project.record_and_accept()
    for words in ("init", "add .", "commit -m first"):
        Git(project.root)(*words.split())
    edit(project, "client.py", '"m"', '"cheap"')
    ran = project.invary("run")
    assert ran.code == 2 and "your code now names the model cheap" in ran.out
    recorded = project.invary(*shlex.split(re.search(r"tested: invary (.*)", ran.out)[1]))
    assert recorded.code == 0 and "now names the model cheap, was m" in recorded.out
    assert "which is not asked: [-m-]{+cheap+}" in project.invary("diff").out
    assert project.run().report["warnings"] == []

    # A provider that is a stand-in has not tried a third model either.
    edit(project, "client.py", '"cheap"', '"cheaper"')
    ran = project.invary("run")
    assert ran.code == 2 and "your code now names the model cheaper" in ran.out
    edit(project, "invary.yaml", "model: m", "model: cheaper")
    ran = project.run("--mode", "missing")
    assert ran.code == 0 and ran.report["warnings"] == []


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        (Ending(limit="time"), "`app.timeout`"),
        (Ending(limit="calls"), "`app.max_calls`"),
        (Ending(limit="output"), "print less"),
        (Ending(error=Raised("KeyError", "'KEY'", HERE, at_import=True)), "Mend the import"),
        (Ending(error=Raised("OSError", "", HERE, phase="setup")), "Mend the fixture"),
        (Ending(error=Raised("TypeError", "")), "by hand"),
        (Ending(exit_code=-11), "crash"),
        (Ending(exit_code=3), "return or raise"),
    ],
)
def test_each_ending_has_its_own_advice(ending, words, tmp_path):
    assert words in failure_of(ending, App(), tmp_path).advice


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("assert 'a' == 'b'\n  \n  - b\n  ? ^\n  + a", "assert 'a' == 'b'"),
        ("assert 1 == 2\n +  where 1 = f()", "assert 1 == 2, where 1 = f()"),
        (
            "assert 1 == 2\n +  where 1 = <function f at 0x7f12345678>(3)\n"
            " +    where <function f at 0x7f12345678> = shop.f",
            "assert 1 == 2, where 1 = f(3)",
        ),
        ("assert 1 + 1 == 3", "assert 1 + 1 == 3"),
        ("assert 'a...' == 'b...'\n  - bc\n  ? ^\n  + ac", "assert 'a...' == 'b...' - bc + ac"),
    ],
)
def test_pytests_diff_stays_only_where_it_adds_something(message, shown, tmp_path):
    ending = Ending(error=Raised("AssertionError", message, HERE))
    assert failure_of(ending, App(), tmp_path).evidence == f"AssertionError at shop.py:3: {shown}"
