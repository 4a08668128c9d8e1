"""`invary exec`."""

import os
import pty
import shlex
import shutil
import signal
import subprocess
import sys
from itertools import count

import pytest
from support.application import NO_PLUGINS, edit, write_application
from support.endpoint import Endpoint, says
from support.manual import blocks
from support.project import INVARY, REPOSITORY, Project, clean_environment

TESTS = """
import uuid
from client import ask

def test_a():
    print("a got", ask("Which?"))

def test_b(tmp_path):
    reply = ask("Which?")
    print("b got", reply)
    visitor = f"Greet {uuid.uuid4()} in {tmp_path}"
    assert ask(visitor) == visitor
    assert reply != "never"
"""
SHOP = """
import sys, uuid
from client import ask

def greet(text):
    name = f"Hello {uuid.uuid4()}"
    return ask(name) == name

if __name__ == "__main__":
    for line in sys.argv[1:]:
        try:
            print(greet(line) if line == "greet" else ask(line))
        except KeyError:
            print("refused")
"""
PYTHON = sys.executable


@pytest.fixture(scope="module")
def accepted(tmp_path_factory):
    project, numbers = Project(tmp_path_factory.mktemp("exec")), count(1)
    server = Endpoint(lambda seen: says(f"no. {next(numbers)}" if "?" in seen.text else seen.text))
    cases = {"greet": {"input": "hi"}}
    contract = {"kind": "contract", "samples": 1, "app": {"python": "shop:greet"}, "cases": cases}
    write_application(project, server, SHOP, contract)
    project.write("tests/test_shop.py", TESTS)
    suite = {"kind": "tests", "pytest": "tests -q", "samples": 2, "app": NO_PLUGINS}
    project.write("suites/tests.yaml", suite)
    project.record_and_accept()
    yield project, server
    server.stop()


@pytest.fixture
def server(accepted):
    accepted[1].seen.clear()
    return accepted[1]


@pytest.fixture
def project(accepted, tmp_path):
    shutil.copytree(accepted[0].root, tmp_path / "copy")
    return Project(tmp_path / "copy")


def first_reply(project, test, sample):
    shown = project.read(f"cassettes/tests/p/tests%2Ftest_shop.py%3A%3A{test}.json")
    return "no. " + shown.split("no. ")[sample].partition("\\")[0]


def test_each_test_gets_its_own_replies_of_the_chosen_sample(project, server):
    ran = project.invary("exec", "--sample", 2, "--", "pytest", "tests", "-s")
    assert ran.code == 0, ran.text
    assert f"a got {first_reply(project, 'test_a', 2)}\n" in ran.out
    assert f"b got {first_reply(project, 'test_b', 2)}\n" in ran.out
    assert not server.seen


def test_the_report_names_the_line_that_opens_a_debugger_on_the_failing_sample(project):
    failing = first_reply(project, "test_b", 2)
    edit(project, "tests/test_shop.py", "never", failing)
    ran = project.run("tests", "--case", "*test_b")
    line = "invary exec --suite tests --sample 2 -- pytest tests/test_shop.py::test_b -q --pdb"
    assert (ran.code, ran.results[0]["debug"]) == (1, line)
    assert line in ran.text
    assert blocks(REPOSITORY / "docs/your-code.md", "text")[0].text in ran.text
    debugged = subprocess.run(
        shlex.split(line),
        cwd=project.root,
        env=clean_environment(),
        input="p 'in pdb: ' + ask('Which?')\nc\n",
        capture_output=True,
        text=True,
    )
    assert debugged.returncode == 1
    assert f"in pdb: {failing}" in debugged.stdout


def test_a_server_may_ask_again_with_new_ids_and_goes_on_after_a_miss(project, server):
    ran = project.invary("exec", "--", PYTHON, "shop.py", "greet", "Which one?", "greet", "greet")
    assert (ran.code, ran.out.split()) == (0, ["True", "refused", "True", "True"])
    assert "test_a.json, sample 1: $.messages[0].content: Which" in ran.err
    assert "{+one+}" in ran.err
    assert "invary exec --mode missing -- " in ran.err
    assert not server.seen


def test_new_replies_are_kept_apart_from_the_suites(project, server):
    before = project.snapshot()

    def replies(mode, *lines):
        ran = project.invary("exec", "--mode", mode, "--", PYTHON, "shop.py", *lines)
        return ran.out.splitlines()

    first = replies("missing", "New?", "New?", "greet")
    assert (first[0], first[2], len(server.seen)) == (first[1], "True", 1)
    anew = replies("record", "New?", "Which?")
    assert anew[0] != first[0]
    assert replies("live", "New?") != anew[:1]
    assert replies("replay", "New?", "Which?") == anew
    assert project.snapshot() == before


def test_a_replay_lets_nothing_out(project):
    code = "import urllib.request as r; r.urlopen('http://weather.example.test/')"
    ran = project.start("exec", "--", PYTHON, "-c", code)
    assert "weather.example.test, and a replay lets no call out" in ran.communicate()[1]
    assert ran.returncode == 1


def test_the_command_has_the_users_environment_and_gives_its_exit_code(project):
    script = 'echo "$MINE $OPENAI_API_KEY"; exit 7'
    mine = {"MINE": "own", "OPENAI_API_KEY": "real"}
    ran = project.invary("exec", "sh", "-c", script, env=mine)
    assert (ran.code, ran.out) == (7, "own invary-dummy-key\n")
    absent = project.invary("exec", "--", "no-such-program")
    assert (absent.code, "cannot be started" in absent.err) == (2, True)


# It waits in short steps, since Python misses a signal that comes just before a blocking call.
WAITS = """
import os, select, signal, sys
signal.signal(signal.SIGINT, lambda *_: os.write(1, b"interrupted\\n"))
print("ready", os.isatty(0), flush=True)
while not select.select([0] if os.isatty(0) else [], [], [], 0.02)[0]:
    pass
sys.exit(int(input()))
"""


def test_signals_reach_the_command(project):
    process = project.start("exec", "--", PYTHON, "-c", WAITS.replace("os.isatty(0)", "False"))
    assert process.stdout.readline() == "ready False\n"
    process.send_signal(signal.SIGINT)
    assert process.stdout.readline() == "interrupted\n"
    process.terminate()
    process.communicate()
    assert process.returncode == 128 + signal.SIGTERM


def test_in_a_terminal_ctrl_c_reaches_it_once_and_ends_nothing(project):
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [INVARY, "exec", "--", PYTHON, "-c", WAITS],
        cwd=project.root,
        env=clean_environment(),
        preexec_fn=lambda: os.login_tty(theirs),
    ) as process:
        shown = b""
        for awaited, typed in ((b"ready True", b"\x03"), (b"interrupted", b"5\n"), (b"5", b"")):
            while awaited not in shown:
                shown += os.read(ours, 1000)
            os.write(ours, typed)
    os.close(ours), os.close(theirs)
    assert (process.returncode, shown.count(b"interrupted")) == (5, 1)
