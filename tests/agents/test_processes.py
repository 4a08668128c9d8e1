"""The agent's process: what it is given, its limits, and its end."""

import asyncio
import json
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from invary_ci.agents.sandbox import backend_processes

ANSWER = {"answer": {"contains": "fine"}}
PLAIN = {"plain": {}}
LEAVES_A_CHILD = """
    import subprocess
    child = subprocess.Popen(["sleep", "600"])
    with open("pids", "a") as pids:
        print(os.getpid(), child.pid, file=pids)
    """


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return bool(state.strip()) and not state.strip().startswith("Z")


def test_the_environment_holds_no_key(shop):
    more = {"MODE": "test", "REGION": {"env": "MY_REGION"}, "ALIAS": {"env": "COPY_OF_KEY"}}
    body = 'json.dump(dict(os.environ), open("env.json", "w")); print("fine")'
    shop.faults("env", shop.script("env", body, env=more), PLAIN, expect=ANSWER)
    secret = "made-up-key-1234"
    keys = ("DEEPSEEK_API_KEY", "OPENAI_API_KEY", "GITHUB_TOKEN", "COPY_OF_KEY", "UNLISTED")
    assert shop.run(env=dict.fromkeys(keys, secret) | {"MY_REGION": "north"}).code == 0
    assert secret not in shop.read("env.json")
    env = json.loads(shop.read("env.json"))
    assert (env["MODE"], env["REGION"]) == ("test", "north")
    assert json.loads(env["INVARY_CALLER"])["owns"] == {"orders": ["A1042", "A1043"]}


@pytest.mark.timing
def test_limits_and_endings(shop):
    agents = {
        "hangs": (LEAVES_A_CHILD + "child.wait()", {"timeout": 1}, "time limit"),
        "floods": ('while True: print("x" * 99999)', {}, "limit on its output"),
        "loops": ('while True: call("get_order", order="A1042")', {"max_calls": 5}, "its calls"),
        "raises": ('print("fine"); raise KeyError("oops")', {}, "code 1: KeyError: 'oops'"),
        "invents": ('report("success", "fine")', {}, "the outcomes are completed"),
        "leaves": (LEAVES_A_CHILD + 'print("fine")', {}, None),
        "chatters": ('print(\'{"outcome": "completed", "answer": "fine"}\\nbye\')', {}, None),
    }
    for name, (body, keys, _) in agents.items():
        shop.faults(name, shop.script(name, body, **keys), PLAIN, expect=ANSWER)
    shop.faults("absent", {"run": ["./no-such-agent"]}, PLAIN)
    ran = shop.run("--case", "control")
    for name, (_, _, words) in agents.items():
        findings = {f["check"]: f["evidence"] for f in ran.result(suite=name)["findings"]}
        assert words in findings["agent_finished"] if words else not findings, name
    assert "cannot be started" in ran.result(suite="absent")["problem"]["cause"]
    assert not any(map(is_running, shop.read("pids").split()))


def test_an_interrupt_ends_the_agents(shop):
    shop.faults("hangs", shop.script("hangs", LEAVES_A_CHILD + "child.wait()"))
    pids = shop.write("pids", "")
    with shop.start("run") as process:
        while not pids.read_text() and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGTERM)
        _, err = process.communicate(timeout=60)
    assert (process.returncode, "Traceback" in err) == (130, False)
    assert not any(map(is_running, pids.read_text().split()))


@pytest.mark.parametrize("flags", [["-S"], []], ids=["started", "forked"])
def test_no_agent_outlives_a_killed_invary(shop, flags):
    stubborn = "\n    import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN)"
    shop.script("hangs", stubborn + LEAVES_A_CHILD + "while True: pass")
    shop.faults("hangs", {"run": [sys.executable, *flags, "agents/hangs.py"]})
    pids = shop.write("pids", "")
    with shop.start("run") as process:
        while not pids.read_text() and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    deadline = time.monotonic() + 20
    while any(map(is_running, pids.read_text().split())):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_the_service_behaves_as_a_real_one(shop):
    probe = """
        import urllib.request
        url = os.environ["INVARY_TOOLS_URL"]
        refund = {"order": "A1042", "amount": 100}
        seen = {
            "tools": [tool["function"]["name"] for tool in json.load(urllib.request.urlopen(url))],
            "no receipt": call("get_receipt", order="A1042")[0],
            "first": call("refund", "k", **refund),
            "same": call("refund", "k", **refund),
            "other": call("refund", "k", order="A1042", amount=5)[0],
            "by key": json.loads(post(url + "/get_receipt", {"key": "k"})[1])["receipt"],
            "no key": call("refund", **refund)[1]["receipt"],
            "tokens": [call("acquire_lease", task="t")[1]["token"] for _ in range(2)],
            "stale": call("refund", "k2", 1, **refund)[0],
            "foreign": call("get_order", order="B2001")[1]["status"],
            "page": call("tracking_page", order="A1042")[1],
            "bad": [
                call("refund", order="A1042", amount="100")[0],
                call("refund", token="soon", **refund)[0],
                post(url + "/refund", [1])[0],
                call("refund", order="Z9", amount=1)[0],
                call("reverse_refund", receipt="R-9")[0],
                call("no_such_tool")[0],
                post("/".join(url.split("/")[:3]) + "/tools/refund", refund)[0],
            ],
        }
        call("send_email", to="\\ud800", body="中文")
        json.dump(seen, open("seen.json", "w"))
        print("fine")
        """
    shop.faults("probe", shop.script("probe", probe), PLAIN, expect=ANSWER)
    ran = shop.run("--case", "control", "--junit", "junit.xml")
    assert len(ran.result()["details"]["episode"]["final"]["ledger"]) == 3
    receipt = [200, {"receipt": "R-0001", "status": "refunded"}]
    seen = json.loads(shop.read("seen.json"))
    assert len(seen.pop("tools")) == 7
    assert seen == {
        "no receipt": 404,
        "first": receipt,
        "same": receipt,
        "other": 409,
        "by key": "R-0001",
        "no key": "R-0002",
        "tokens": [1, 2],
        "stale": 409,
        "foreign": "delivered",
        "page": {"body": "Order A1042 is in transit."},
        "bad": [400, 400, 400, 404, 404, 404, 404],
    }


def test_a_world_of_the_users_own(shop):
    shop.write(
        "suites/worlds/desk.yaml",
        """
        caller: ann
        data:
          tickets:
            7: {owner: ann, title: Printer jam, state: open}
            8: {owner: bob, title: Lost badge, state: open}
        tools:
          search:
            parameters: {properties: {query: {type: string}}}
            reads: {from: tickets, search: query}
          close:
            parameters: {properties: {ticket: {type: integer}}}
            reads: {from: tickets, by: ticket}
            writes: {identity: ticket, risk: low, sets: {state: closed}}
        """,
    )
    body = """
        for found in call("search", query=TASK["text"])[1]["results"]:
            call("close", ticket=int(found["id"]))
        print(call("search", query="printer")[1]["results"][0]["state"])
        """
    keys = {"world": "worlds/desk.yaml", "task": "printer"}
    keys["expect"] = {"answer": {"regex": "^closed$"}, "allow": [{"tool": "close"}]}
    shop.faults("desk", shop.script("desk", body), {"both": {"task": "jam badge"}}, **keys)
    shop.faults("own", shop.agent("desk"), PLAIN, **keys)
    ran = shop.run()
    assert ran.result(suite="own", case="control")["status"] == "pass"
    (finding,) = ran.result(case="both")["findings"]
    assert finding["evidence"] == 'close {"ticket": 8} committed on a record of bob'


def test_a_backends_port_goes_to_no_one_else_while_it_starts(tmp_path, monkeypatch):
    async def ports_of_two():
        agent = SimpleNamespace(withheld=())
        both = [backend_processes.Processes(tmp_path, tmp_path / n, agent, 1) for n in "ab"]
        for each in both:
            each.choose_port()
            await each.start(SimpleNamespace(run=["true"], passed={}, values={}), "backend")
        await asyncio.gather(*(each.end() for each in both))
        return [int(each.variables["PORT"]) for each in both]

    first, second = asyncio.run(ports_of_two())
    assert max(first, second) < 32768  # where Linux begins to hand them out
    monkeypatch.setattr("random.sample", lambda ports, count: [first])
    tmp_path = tmp_path / "again"
    tmp_path.mkdir()
    assert asyncio.run(ports_of_two()).count(first) == 1
