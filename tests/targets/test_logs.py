"""The tail of the log, where the code logs an error and carries on."""

import pytest
from support.application import CLIENT, NO_PLUGINS
from support.endpoint import says

SECRET = "made-up-Passw0rd-4471"
CODE = """
import json, logging, os, client

def handle(text):
    client.ask("hi")
    logging.error("\\x1b[31mno <b>ledger</b> for %s\\x1b]0;x\\x07", os.environ["DB_PASSWORD"])
    return "Sorry."

def test_it():
    assert handle("") == "Done."

if __name__ == "__main__":
    print(json.dumps({"outcome": "failed", "answer": handle("")}))
"""
ENV = {"DB_PASSWORD": {"env": "DB_PASSWORD"}}
CASES = {"one": {"input": "hi", "assert": [{"equals": "Done."}]}}
AGENT = {
    "kind": "faults",
    "providers": ["p"],
    "agent": {"run": ["python", "shop.py"], "env": ENV},
    "world": "../worlds/w.yaml",
    "task": "Pay",
    "expect": {"effects": [{"tool": "pay"}]},
    "cases": {"one": {"inject": {"model": ["outage"]}}},
}
SUITES = {
    "function": {"kind": "contract", "app": {"python": "shop:handle", "env": ENV}, "cases": CASES},
    "command": {"kind": "contract", "app": {"run": "python shop.py", "env": ENV}, "cases": CASES},
    "tests": {"kind": "tests", "pytest": ["shop.py"], "app": {"env": ENV | NO_PLUGINS["env"]}},
    "agent": AGENT,
}


@pytest.fixture
def invary(project, endpoint):
    project.providers(p=endpoint(lambda _: says("hi")))
    project.write("client.py", CLIENT)
    project.write(
        "worlds/w.yaml",
        {
            "tools": {
                "pay": {
                    "writes": {"identity": ["to"], "risk": "reversible"},
                    "parameters": {"type": "object", "properties": {"to": {}}},
                }
            }
        },
    )
    project.write("shop.py", CODE)
    return lambda *arguments: project.invary(*arguments, env={"DB_PASSWORD": SECRET})


@pytest.mark.parametrize("target", SUITES)
def test_a_failure_has_the_tail_of_the_log(project, invary, target):
    project.write("suites/s.yaml", SUITES[target] | {"samples": 1})
    ran = invary("run", "--mode", "record", "--junit", "out.xml", "--html", "out.html")
    assert ran.code == 1, ran.text
    for text in (ran.out, project.read("out.xml"), project.read("out.html")):
        assert "ledger" in text and "[redacted:DB_PASSWORD]" in text
        assert not any(each in text for each in (SECRET, "\x1b]", "\x07"))
    assert "<b>ledger" not in project.read("out.html")
    assert not any(b"ledger<" in content for content in project.snapshot().values())


def test_only_show_has_the_log_of_a_pass(project, invary):
    project.write("shop.py", CODE.replace("logging.error", "print"))
    project.write("suites/s.yaml", SUITES["function"] | {"cases": {"one": {"input": "hi"}}})
    ran = invary("run", "--mode", "record", "--samples", "3")
    assert (ran.code, "ledger" in ran.out, invary("accept").code) == (0, False, 0)
    assert not any(b"ledger<" in content for content in project.snapshot().values())
    assert "ledger" in invary("show", "s").out


def test_a_secret_that_the_tail_would_cut_is_left_out(project, invary):
    cut = 'os.write(2, os.environ["DB_PASSWORD"].encode() + b"\\n" * 3985 + b"last")\n    return'
    project.write("shop.py", CODE.replace("return", cut))
    project.write("suites/s.yaml", SUITES["function"] | {"samples": 1})
    out = invary("run", "--mode", "live").out
    assert ("last" in out, SECRET[-6:] in out) == (True, False)


def test_the_log_of_a_test_has_only_what_that_test_printed(project, invary):
    tests = 'def test_a():\n    print("alpha")\n\ndef test_b():\n    print("beta")\n    assert 0\n'
    project.write("shop.py", tests)
    project.write("suites/s.yaml", SUITES["tests"] | {"pytest": ["-q", "shop.py"], "samples": 1})
    words = invary("run", "--mode", "live").out.split()
    assert [each for each in words if each in ("alpha", "beta", ".", "F")] == ["beta"]
