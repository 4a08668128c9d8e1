"""A variable that a suite passes on, and that one machine has and another lacks."""

import pytest
from support.application import edit, shop_model, write_application

SHOP = """
import os
from client import ask

def handle(text):
    tier = os.environ.get("TIER")
    return {expression}
"""
GOLD = {"TIER": "gold"}


@pytest.fixture
def recorded(project, endpoint):
    def record(expression, env=GOLD):
        server = endpoint(shop_model)
        app = {"python": "shop:handle", "env": ["TIER", "OPTIONAL"]}
        suite = {"kind": "contract", "samples": 3, "app": app, "cases": {"one": {"input": "hi"}}}
        write_application(project, server, SHOP.format(expression=expression), suite)
        assert project.run("--mode=record", env=env).code == 0
        assert project.invary("accept", env=env).code == 0
        server.seen.clear()
        return server

    return record


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("tier.upper() and ask(text)", "TIER of `app.env` is not set, and the sample fails"),
        ("f'{ask(text)} for {tier}'", "TIER of `app.env` is not set, and the code returns"),
        ("ask(f'{text} {tier}')", "first set TIER"),
    ],
)
def test_what_follows_from_its_lack_is_not_judged(project, recorded, expression, words):
    recorded(expression)
    ran = project.run()
    assert ran.code == 2 and words in " ".join(ran.out.split()) and "OPTIONAL" not in ran.out
    assert project.run(env=GOLD).code == 0


def test_no_call_is_paid_for_without_it_unless_the_user_records_anew(project, recorded):
    server = recorded("ask(f'{text} {tier}')")
    for command in (["run", "--mode=missing"], ["refresh"]):
        ran = project.invary(*command)
        assert (ran.code, server.seen) == (2, []) and "TIER of `app.env` is not set" in ran.out
    assert project.run("--mode=record").code == 0 and project.run().code == 0


def test_one_that_the_recording_lacked_too_excuses_only_a_failure_that_names_it(project, recorded):
    recorded("ask(text)", env={})
    edit(project, "shop.py", "ask(text)", "ask(text)[99]")
    assert project.run().result()["change"] == "regressed"
    edit(project, "shop.py", "[99]", " + os.environ['OPTIONAL']")
    assert "OPTIONAL of `app.env`" in project.run().result()["problem"]["cause"]


def test_the_name_of_a_file_that_fails_is_no_mention_of_one(project, recorded):
    recorded("ask(text)", env={})
    project.write("OPTIONAL.py", "def fail():\n    raise ValueError('no stock')\n")
    edit(project, "shop.py", "ask(text)", "ask(text) + __import__('OPTIONAL').fail()")
    assert project.run().result()["change"] == "regressed"


def test_a_job_takes_an_empty_secret_for_none(project, recorded):
    recorded("ask(text) + os.environ.get('OPTIONAL', ' by default')")
    assert project.invary("action", env=GOLD | {"OPTIONAL": ""}).code == 0
