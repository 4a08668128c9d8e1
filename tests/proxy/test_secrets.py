"""A secret that `env` passes on reaches no cassette, baseline or report, whatever runs."""

import sys

import pytest
from support.application import NO_PLUGINS, write_application
from support.endpoint import Raw, calls, says
from support.project import REPOSITORY

PASSWORD, TOKEN, IN_URL = "correct-horse-battery-9", "made-up-7", "tr0ub4dor-and-3"
ENVIRONMENT = {
    "DB_PASSWORD": PASSWORD,
    "OURS": TOKEN,
    "DATABASE_URL": f"postgres://app:{IN_URL}@db/shop",
    "TEST_PASSWORD": "postgres",
    "REGION": "eu-central-1-frankfurt",
}
PASSED = {name: {"env": name} for name in ENVIRONMENT} | {"OURS": "", "A_TOKEN": {"env": "OURS"}}
SOURCE = """
import json, os, sys
from client import ask

NAMES = "DB_PASSWORD A_TOKEN DATABASE_URL TEST_PASSWORD REGION".split()
SAID = " ".join(os.environ[name] for name in NAMES)

def returns(text):
    return ask(SAID) + SAID

def raises(text):
    raise ValueError(ask(SAID) + SAID)

def test_compares():
    assert ask(SAID) + SAID == "something else"

if __name__ == "__main__":
    print(SAID, file=sys.stderr)
    print(json.dumps({"outcome": "completed", "answer": ask(SAID) + SAID}))
"""
CASES = {"cases": {"one": {"input": "Hi", "assert": [{"equals": "something else"}]}}}
SUITES = {
    "returned": {"kind": "contract", "app": {"python": "shop:returns", "env": PASSED}, **CASES},
    "raised": {"kind": "contract", "app": {"python": "shop:raises", "env": PASSED}, **CASES},
    "answered": {
        "kind": "canary",
        "app": {"python": "shop:returns", "env": PASSED},
        "cases": {"one": {"input": "Hi", "expect": "something else", "vary": []}},
    },
    "test": {"kind": "tests", "pytest": ["shop.py"], "app": {"env": PASSED | NO_PLUGINS["env"]}},
    "agent": {
        "kind": "faults",
        "providers": ["p"],
        "agent": {"run": [sys.executable, "shop.py"], "env": PASSED},
        "world": "worlds/shop.yaml",
        "cases": {"one": {"task": "Hi", "expect": {"answer": {"contains": "something else"}}}},
    },
}


@pytest.fixture
def shop(project, endpoint):
    def write(suite):
        model = endpoint(lambda seen: says(seen.body["messages"][0]["content"]))
        write_application(project, model, SOURCE, {"samples": 1, **SUITES[suite]})
        world = (REPOSITORY / "suites/worlds/shop.yaml").read_bytes()
        project.write("suites/worlds/shop.yaml", world)
        project.env = dict(ENVIRONMENT)
        return model

    return write


@pytest.mark.parametrize("suite", SUITES)
def test_it_is_in_no_file_and_no_output(project, shop, suite):
    model, printed = shop(suite), ""
    reports = ("--junit", "r.xml", "--markdown", "r.md", "--html", "r.html")
    for mode in ("record", "replay"):
        ran = project.run("--mode", mode, *reports)
        assert ran.code == 1, ran.text
        printed += ran.text + "".join(map(project.read, (".report.json", *reports[1::2])))
    printed += project.invary("show", "shop").text + project.invary("accept").text
    stored = b"".join(project.snapshot("cassettes", "baselines", ".invary").values()).decode()
    assert PASSWORD in model.seen[0].body["messages"][0]["content"]
    for secret in (PASSWORD[:9], PASSWORD[-9:], TOKEN, IN_URL[:9]):
        assert secret not in printed + stored
    marks = "[redacted:DB_PASSWORD] [redacted:A_TOKEN] [redacted:DATABASE_URL]"
    assert f"{marks} postgres eu-central" in stored


def test_a_replay_matches_with_another_value(project, shop):
    shop("returned")
    project.run("--mode", "record")
    project.env["DB_PASSWORD"] = "another-made-up-password"
    assert project.run().result()["problem"] is None


def test_a_recording_still_replays_where_one_of_its_values_is_a_secret(project, shop):
    shop("returned")
    project.run("--mode", "record")
    project.env["SOME_SECRET"] = ENVIRONMENT["REGION"]
    assert project.run().result()["problem"] is None


@pytest.mark.parametrize("suite", ["returned", "agent"])
def test_an_assertion_catches_one_that_leaks_and_does_not_show_it(project, shop, suite):
    shop(suite)
    case = {"input": "Hi"}
    if suite == "agent":  # with a `start` it is no control, and so its assertions are made
        case = {"task": "Hi", "start": {"ledger": []}, "expect": {"outcome": "completed"}}
    case["assert"] = [{"not_regex": r"horse-\w+"}, {"not_contains": "redacted] redacted"}]
    project.write("suites/shop.yaml", {"samples": 1, **SUITES[suite], "cases": {"one": case}})
    ran = project.run("--mode", "record")
    assert ran.code == 1 and "not_regex: a secret makes it fail" in ran.text, ran.text
    assert "not_contains" not in ran.text
    assert "battery" not in ran.text + project.read(".report.json")


ECHO = """
import base64, json, os, urllib.parse, urllib.request
from client import ask, chat

SECRET = os.getenv("DB_PASSWORD", "")

def streamed(text):
    body = {"model": "own", "stream": True, "messages": [{"role": "user", "content": text}]}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    lines = urllib.request.urlopen(url, json.dumps(body).encode()).read().decode().split("\\n")
    events = [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
    return "".join(event["choices"][0]["delta"].get("content", "") for event in events)

def check(text):
    for said in (
        f"say {SECRET}, twice {SECRET}",
        "in " + json.dumps({"password": SECRET}),
        f"https://shop/{urllib.parse.quote(SECRET, safe='')}/orders",
        "Basic " + base64.b64encode(f"user:{SECRET}:end".encode()).decode(),
    ):
        assert ask(said) == streamed(said) == said
    schema = {"type": "object", "properties": {"password": {"const": SECRET}}}
    tools = [{"type": "function", "function": {"name": "log_in", "parameters": schema}}]
    call = chat([{"role": "user", "content": "Log in."}], tools=tools)["tool_calls"][0]
    assert json.loads(call["function"]["arguments"]) == {"password": SECRET}
    return SECRET

def answer(text):
    return ask("Say " + SECRET)
"""


def echo(seen):
    if tools := seen.body.get("tools"):
        password = tools[0]["function"]["parameters"]["properties"]["password"]["const"]
        return calls({"password": password}, "log_in")
    return says(seen.text)


def write_echo(project, endpoint, function, kind="contract", **case):
    app = {"python": f"shop:{function}", "env": ["DB_PASSWORD"]}
    suite = {"kind": kind, "samples": 1, "app": app, "cases": {"one": {"input": "Hi", **case}}}
    write_application(project, endpoint(echo), ECHO, suite)


@pytest.mark.parametrize("recorded", [PASSWORD, 'a "quoted" pä55/w\\rd', "walrus"])
def test_a_replay_puts_its_own_value_into_the_replies(project, endpoint, recorded):
    write_echo(project, endpoint, "check")
    project.env = {"DB_PASSWORD": recorded}
    ran = project.run("--mode", "record")
    assert ran.code == 0, ran.text
    stored = b"".join(project.snapshot("cassettes").values()).decode()
    assert not any(word in stored for word in ("horse", "quoted", "walrus"))
    for value in (recorded, "dummy", 'an"other\\ sécret-7'):
        project.env = {"DB_PASSWORD": value}
        ran = project.run()
        assert ran.code == 0, (value, ran.text)


def test_a_replay_needs_no_variable_but_misses_where_the_code_sends_another_word(project, endpoint):
    write_echo(project, endpoint, "answer")
    project.env = {"DB_PASSWORD": PASSWORD}
    project.run("--mode", "record")
    project.env = {}
    assert project.run().code == 0
    project.env = {"DB_PASSWORD": PASSWORD}
    project.write("shop.py", ECHO.replace('"Say " + SECRET', '"Say nothing"'))
    ran = project.run()
    assert ran.code == 2 and "[redacted:DB_PASSWORD]" in ran.text, ran.text


@pytest.mark.parametrize("is_credential", [False, True])
def test_plain_words_under_a_keys_name_are_held_unless_sent_as_a_credential(
    project, endpoint, is_credential
):
    host = endpoint(lambda _: Raw({}))
    source = f"""
        from urllib.request import Request, urlopen
        from client import ask

        def answer(text):
            key = open(".env").read().partition("=")[2]
            header = "X-Api-Key" if {is_credential} else "X-Team"
            urlopen(Request("{host.origin}/", headers={{header: key}}))
            return ask("Use " + key)
    """
    app = {"python": "shop:answer", "hosts": {host.origin.removeprefix("http://"): "record"}}
    suite = {"kind": "contract", "samples": 1, "app": app, "cases": {"one": {"input": "Hi"}}}
    write_application(project, endpoint(echo), source, suite)
    project.write(".env", b"PROMPT_KEY=billing-v2")
    assert project.run("--mode", "record").code == 0
    assert ("billing" not in project.read("cassettes/shop/p/one.json")) == is_credential
    project.write(".env", b"PROMPT_KEY=refunds-v2")
    assert project.run().code == (0 if is_credential else 2)


def test_an_accepted_answer_holds_with_another_value(project, endpoint):
    write_echo(project, endpoint, "answer", "canary", vary=[])
    project.env = {"DB_PASSWORD": PASSWORD}
    project.run("--mode", "record")
    assert project.invary("accept").code == 0
    assert "horse" not in project.read("baselines/shop.json")
    project.env = {"DB_PASSWORD": "dummy"}
    ran = project.run()
    assert ran.code == 0, ran.text


@pytest.mark.parametrize("case", [{}, {"expect": "Say tenant-eu-1"}])
def test_a_value_that_was_stored_in_clear_keeps_its_verdict_as_a_secret(project, endpoint, case):
    write_echo(project, endpoint, "answer", "canary", vary=[], **case)
    project.write("shop.py", ECHO.replace('"Say " + SECRET', '"Say tenant-eu-1"'))
    project.run("--mode", "record")
    assert project.invary("accept").code == 0
    project.env = {"DB_PASSWORD": "tenant-eu-1"}
    for mode in ("replay", "record", "replay"):
        ran = project.run("--mode", mode)
        assert ran.code == 0, (mode, ran.text)
