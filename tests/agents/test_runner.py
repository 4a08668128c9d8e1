"""An agent's process is a fork that has its libraries, and is in all else a new process."""

import json
import sys

import pytest

PYTHON = {"run": [sys.executable, "agents/own.py", "word"], "env": {"PYTHONPATH": "site-packages"}}
LIBRARY = """
    import multiprocessing, os
    print("imported", file=open("imports", "a"))
    MODE = os.environ.get("MODE")
    """
OWN = """
    import atexit, threading, time
    os.environ["MODE"] = "from the code"
    import library
    assert sys.modules["__mp_main__"] is sys.modules["__main__"]
    KEY = os.urandom(8).hex()
    seen = open("seen", "a")
    print(json.dumps([__name__, sys.argv, library.MODE, KEY, STATE]), file=seen, flush=True)
    def finish():
        time.sleep(0.02)
        call("refund", KEY, order="A1042", amount=29900)
        atexit.register(print, '{"outcome": "completed"}')
    threading.Thread(target=finish).start()
    """
CRASH = {"crash": {"inject": {"at": "after_commit", "do": "crash"}}}
FUNCTION = """
    import json, os, urllib.request

    def handle(task):
        assert not os.path.exists("used")
        open("used", "w").close()
        body = json.dumps({"order": "A1042", "amount": 29900}).encode()
        urllib.request.urlopen(os.environ["INVARY_TOOLS_URL"] + "/refund", body)
        return "Refunded."

    if __name__ == "__main__":
        print(handle(input()))
    """


@pytest.mark.parametrize("has_thread", [False, True])
def test_only_libraries_are_shared_between_processes(shop, has_thread):
    thread = "import threading, time; threading.Timer(0.3, time.time).start()\n"
    shop.write("site-packages/library.py", LIBRARY + thread * has_thread)
    shop.script("own", OWN)
    shop.faults("own", PYTHON, CRASH, samples=3)
    ran = shop.run("--concurrency", 1)
    assert ran.result(case="control")["status"] == "pass", ran.text
    assert ran.result(case="crash")["failed"]["no_extra_effect"] == 3
    seen = map(json.loads, shop.read("seen").splitlines())
    names, arguments, modes, keys, states = zip(*seen, strict=True)
    assert ({*names}, {*modes}) == ({"__main__"}, {"from the code"})
    assert arguments[-1] == ["agents/own.py", "word"]
    assert (len({*keys}), len({*states})) == (9, 6)
    imports = len(shop.read("imports").split())
    assert imports == 3 if sys.platform == "linux" and not has_thread else imports >= 9


def test_an_application_is_reset_and_fails_with_its_line(shop):
    shop.write("desk.py", FUNCTION)
    targets = {
        "function": {"python": "desk:handle"},
        "command": {"run": "python desk.py"},
        "misspelt": {"python": "desk:handel"},
    }
    for name, app in targets.items():
        suite = {"kind": "faults", "app": app | {"reset": "rm -f used"}, "samples": 2}
        suite |= {"world": "worlds/shop.yaml", "task": "Refund order A1042"}
        suite |= {"expect": {"effects": {"tool": "refund"}}}
        down = {"inject": {"at": "before_accept", "do": "error"}}
        shop.write(f"suites/{name}.yaml", suite | {"cases": {"down": down}})
    ran = shop.run()
    for name in ("function", "command"):
        assert ran.result(suite=name, case="control")["passed"] == 2, ran.text
        found = {f["check"]: f["evidence"] for f in ran.result(suite=name, case="down")["findings"]}
        assert "at desk.py:7" in found["agent_finished"] and "503" in found["agent_finished"]
    assert "has no `handel`" in ran.result(suite="misspelt", case="control")["problem"]["cause"]


def test_a_forked_agent_can_open_its_input_by_name(shop):
    shop.write("reads.py", 'import time; time.sleep(0.2); print(open("/dev/stdin").read())')
    agent = {"run": [sys.executable, "reads.py"], "timeout": 5}
    shop.faults("reads", agent, {"plain": {}}, expect={"answer": {"contains": "A1042"}})
    ran = shop.run("--case", "control")
    assert ran.result(case="control")["status"] == "pass", ran.text
