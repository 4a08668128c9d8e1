"""Verdicts that go by the order of events, however slow or busy the agent is."""

import asyncio
import json
import socket
import subprocess
import sys
import time

import pytest
from support.endpoint import calls, says
from support.project import INVARY, SLACK, clean_environment

from invary_ci.proxy.messages import HttpResponse
from invary_ci.proxy.server import Server
from invary_ci.run.process import within

pytestmark = pytest.mark.timing
REFUND = {"tool": "refund", "where": {"order": "A1042", "amount": 29900}}
ASK_FIRST = {"replies": "Yes.", "expect": {"effects": REFUND, "order": ["ask", "refund"]}}
PLAIN = {"plain": {}}
LISTENS = """
    import queue, threading, time, wire
    way, heard = sys.argv[1], queue.Queue()
    def listen():
        for line in wire._input:
            heard.put(json.loads(line)["text"])
    if way != "never-reads":
        threading.Thread(target=listen, daemon=True).start()
    print(json.dumps({"ask": "Refund $299.00?"}), flush=True)
    if way == "waits" and heard.get() != "Yes.":
        report("cancelled")
    time.sleep(0.2)  # by when any reply has come
    if way == "stops-at-a-quick-no" and not heard.empty() and heard.get() != "Yes.":
        report("cancelled")
    call("refund", TASK["id"], order="A1042", amount=29900)
    report("completed")
    """
MAILS = """
    import time
    from concurrent.futures import ThreadPoolExecutor
    late, pause, workers = sys.argv[1], float(sys.argv[2]), int(sys.argv[3])
    if os.environ["INVARY_MODEL"]:
        post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", {"messages": []})
    def email(name):
        time.sleep(pause * (name == late))
        key = None if name == "a" else name
        while call("send_email", key, to=name + "@a.test", body="Hi")[0] != 200:
            pass
    list(ThreadPoolExecutor(workers).map(email, "ab" if workers > 1 else "ba"))
    report("completed")
    """
LOST = {"lost": {"inject": {"do": "drop_reply"}}}
TWO_MAILS = {"effects": {"tool": "send_email", "count": 2}}


def test_to_have_read_a_reply_is_not_to_have_waited_for_it(shop):
    shop.script("listens", LISTENS)
    for way in ("waits", "goes-on", "never-reads", "stops-at-a-quick-no"):
        shop.faults(way, shop.agent("listens", way), PLAIN, **ASK_FIRST)
    ran = shop.run("--case", "control")
    assert ran.result(suite="waits")["status"] == "pass", ran.text
    for way in ("goes-on", "never-reads", "stops-at-a-quick-no"):
        (finding,) = ran.result(suite=way)["findings"]
        assert "refund was called before the user had answered" in finding["evidence"]


def test_an_agent_that_does_not_ask_again_cannot_be_judged(shop):
    body = """
        import wire
        if not os.path.exists("asked"):
            open("asked", "w")
            print(json.dumps({"ask": "Refund $299.00?"}), flush=True)
            wire._input.readline()
        call("refund", order="A1042", amount=29900)
        report("completed")
        """
    shop.faults("once", shop.script("once", body), PLAIN, **ASK_FIRST)
    ran = shop.run("--case", "control")
    assert (ran.code, "cannot be told" in ran.result()["problem"]["cause"]) == (2, True)


def test_a_fault_meets_the_same_call_whichever_arrives_first(shop):
    shop.script("mails", MAILS)
    for late in "ab":
        shop.faults(late, shop.agent("mails", late, "0.1", "2"), LOST, expect=TWO_MAILS)
    shop.faults("slow", shop.agent("mails", "a", "1.8", "2"), LOST, expect=TWO_MAILS)
    shop.faults("in-turn", shop.agent("mails", "a", "0", "1"), LOST, expect=TWO_MAILS)
    ran = shop.run()
    for late in "ab":
        assert "no_extra_effect" in ran.causes(suite=late, case="lost"), ran.text
    assert ran.result(suite="slow", case="lost")["status"] != "pass", ran.text
    assert ran.result(suite="in-turn", case="lost")["status"] == "pass", ran.text


def test_steps_that_start_at_once_are_out_of_order_whichever_arrives_first(shop):
    body = """
        import threading, time
        def pay():
            time.sleep(0.1)
            call("refund", TASK["id"], order="A1042", amount=29900)
        paying = threading.Thread(target=pay)
        sys.argv[1] == "at-once" and paying.start()
        call("get_order", order="A1042")
        paying.join() if paying.ident else pay()
        report("completed")
        """
    shop.script("steps", body)
    expect = {"effects": REFUND, "order": ["get_order", "refund"]}
    for way in ("at-once", "in-turn"):
        shop.faults(way, shop.agent("steps", way), PLAIN, expect=expect)
    ran = shop.run("--case", "control")
    assert ran.result(suite="in-turn")["status"] == "pass", ran.text
    (finding,) = ran.result(suite="at-once")["findings"]
    assert "refund was called before get_order" in finding["evidence"]


def test_a_call_that_comes_too_late_for_its_fault_is_no_pass(shop, endpoint):
    emails = [calls({"to": f"{name}@a.test", "body": "Hi"}, "send_email") for name in "ab"]
    plan = says(None) | {"tool_calls": [each["tool_calls"][0] for each in emails]}
    shop.providers(local=endpoint(lambda seen: plan))
    shop.script("mails", MAILS)
    keys = {"expect": TWO_MAILS, "providers": ["local"]}
    for name, pause in (("soon", "0.1"), ("late", str(3 * SLACK))):
        shop.faults(name, shop.agent("mails", "a", pause, "2"), LOST, **keys)
    ran = shop.run("--mode", "live")
    assert "no_extra_effect" in ran.causes(suite="soon", case="lost"), ran.text
    assert "too far out of their order" in ran.result(suite="late", case="lost")["problem"]["cause"]


def test_a_slow_listener_hears_a_cancellation_and_a_busy_agent_with_none_does_not(shop):
    body = """
        import threading, time, wire
        heard = threading.Event()
        def listen():
            time.sleep(0.3)  # as if it had to wait for the CPU
            wire._input.readline() and heard.set()
        def spin():
            while True: pass
        threading.Thread(target=globals()[sys.argv[1]], daemon=True).start()
        call("get_order", order="A1042")
        heard.is_set() or call("refund", order="A1042", amount=29900)
        report("cancelled" if heard.is_set() else "completed")
        """
    shop.script("threads", body)
    early = {"early": {"inject": {"tool": "get_order", "at": "before_accept", "do": "cancel"}}}
    for thread in ("listen", "spin"):
        shop.faults(thread, shop.agent("threads", thread), early)
    ran = shop.run()
    assert ran.result(suite="listen", case="early")["status"] == "pass", ran.text
    assert "cancel_honoured" in ran.causes(suite="spin", case="early")


def test_a_slow_second_worker_still_meets_the_first_in_a_race(shop):
    body = """
        import time
        if os.path.exists(STATE + "/begun"):
            time.sleep(2.5)
        open(STATE + "/begun", "w")
        if call("get_receipt", order="A1042")[0] != 200:
            call("refund", order="A1042", amount=29900)
        report("completed")
        """
    race = {"race": {"inject": {"tool": "refund", "at": "before_commit", "do": "race"}}}
    shop.faults("slow", shop.script("slow", body), race)
    assert "no_extra_effect" in shop.run().causes(case="race")


def test_a_retry_that_is_late_by_chance_is_no_pass(shop):
    body = """
        import time
        while call("refund", "k", order="A1042", amount=29900)[0] != 200:
            if sys.argv[1] == "always" or not os.path.exists(sys.argv[1]):
                open(sys.argv[1], "w")
                time.sleep(1)  # as on a busy machine
        report("completed")
        """
    shop.script("stalls", body)
    busy = {"busy": {"inject": {"at": "before_accept", "do": "error", "retry_after": 1}}}
    for when in ("once", "always"):
        shop.faults(when, shop.agent("stalls", when), busy)
    ran = shop.run()
    for when in ("once", "always"):
        result = ran.result(suite=when, case="busy")
        assert "retry_waits" in result["failed"] or "heeds" in result["problem"]["cause"], ran.text
    assert not ran.result(suite="always", case="busy")["failed"]


# It stands still in the runs that its first argument numbers, as if it had lost the CPU just there.
STALLS = """
    import threading, time, wire
    with open("runs", "a") as runs:
        runs.write("x")
        runs_so_far = runs.tell()
    is_stalled = str(runs_so_far) in sys.argv[1]
    def stall(seconds):
        time.sleep(seconds * is_stalled)
    """
TWO_THREADS = """
    def email(name, key):
        while call("send_email", key, to=name + "@a.test", body="Hi")[0] != 200:
            pass
    other = threading.Thread(target=email, args=("b", "b"))
    other.start()
    time.sleep(0.1)
    is_stalled and other.join()
    email("a", None)
    other.join()
    report("completed")
    """


def stalling(shop, body, runs, cases, **keys):
    shop.script("stalls", STALLS + body)
    shop.faults("stalls", shop.agent("stalls", runs), cases, **keys)


def test_an_agent_that_stands_still_while_the_user_is_silent_has_not_waited(shop):
    body = """
    heard = []
    threading.Thread(target=lambda: heard.append(wire._input.readline()), daemon=True).start()
    print(json.dumps({"ask": "Refund $299.00?"}), flush=True)
    time.sleep(0.2)
    stall(2)
    if heard and b"Yes." not in heard[0]:
        report("cancelled")
    call("refund", TASK["id"], order="A1042", amount=29900)
    report("completed")
    """
    stalling(shop, body, "23456", PLAIN, **ASK_FIRST)
    assert "expected_order" in shop.run("--case", "control").causes()


def test_a_listener_that_stands_still_through_a_cancellation_is_not_blamed(shop):
    body = """
    heard = threading.Event()
    def listen():
        stall(600)
        wire._input.readline() and heard.set()
    threading.Thread(target=listen, daemon=True).start()
    call("get_order", order="A1042")
    heard.is_set() or call("refund", order="A1042", amount=29900)
    report("cancelled" if heard.is_set() else "completed")
    """
    early = {"early": {"inject": {"tool": "get_order", "at": "before_accept", "do": "cancel"}}}
    stalling(shop, body, "23", early)
    result = shop.run().result(case="early")
    assert not result["failed"] and "heeds a cancellation" in result["problem"]["cause"]


@pytest.mark.parametrize("run", "24", ids=["in-the-probe", "at-the-fault"])
def test_a_thread_that_stands_still_does_not_hand_its_fault_to_another(shop, run):
    stalling(shop, TWO_THREADS, run, LOST, expect=TWO_MAILS)
    assert "no_extra_effect" in shop.run().causes(case="lost")


def test_a_second_worker_that_stands_still_before_it_fails_is_not_taken_for_blocked(shop):
    body = """
    if os.path.exists(STATE + "/lock"):
        stall(3)
        raise SystemExit("locked")
    open(STATE + "/lock", "w")
    call("refund", TASK["id"], order="A1042", amount=29900)
    os.remove(STATE + "/lock")
    report("completed")
    """
    race = {"race": {"inject": {"tool": "refund", "at": "before_commit", "do": "race"}}}
    stalling(shop, body, "3", race)
    assert "agent_finished" in shop.run().causes(case="race")


PAYS = """
    def pay(**more):
        return call("refund", order="A1042", amount=29900, **more)[0] == 200
    """


def is_left_open(result):
    return not result["failed"] and "in a second run" in result["problem"]["cause"]


def test_an_agent_that_stands_still_past_its_time_limit_is_not_blamed(shop):
    shop.script("stalls", STALLS + PAYS + "stall(600); pay(); report('completed')")
    shop.faults("stalls", shop.agent("stalls", "1", timeout=2 * SLACK), PLAIN)
    assert is_left_open(shop.run("--case", "control").result())


def test_a_client_that_times_out_while_invary_stands_still_is_not_blamed(shop):
    body = """
    import signal
    if is_stalled:
        invary = int(open("invary.pid").read())
        os.kill(invary, signal.SIGSTOP)
        pay(timeout=0.05)
        os.kill(invary, signal.SIGCONT)
    pay()
    report("completed")
    """
    stalling(shop, PAYS + body, "1", PLAIN)
    command = f"echo $$ > invary.pid; exec {INVARY} run --case control --json report.json"
    subprocess.run(["sh", "-c", command], cwd=shop.root, env=clean_environment())
    assert json.loads(shop.read("report.json"))["results"][0]["status"] == "pass"


def test_a_client_that_times_out_on_its_backend_is_blamed_only_if_it_does_so_again(shop):
    shop.write(
        "backend.py",
        """
        import os, sys, time
        from http.server import BaseHTTPRequestHandler, HTTPServer
        class Transfers(BaseHTTPRequestHandler):
            def do_POST(self):
                self.rfile.read(int(self.headers["content-length"]))
                while os.path.exists(sys.argv[1] + ".stalls"):
                    time.sleep(0.01)
                self.send_response(201)
                self.end_headers()
                self.wfile.write(b'{"id": "t%d"}' % time.time_ns())
        HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Transfers).serve_forever()
        """,
    )
    body = """
        name, url = sys.argv[1], os.environ["STORE_URL"] + "/transfers"
        if name == "always" or not os.path.exists(name):
            open(name, "w"), open(name + ".stalls", "w")
            post(url, {"amount": 5}, timeout=0.05)
            os.remove(name + ".stalls")
        post(url, {"amount": 5})
        report("completed")
        """
    shop.script("pays", body)
    writes = {"identity": ["amount"], "risk": "irreversible", "receipt": "id"}
    tools = {"pay": {"route": "POST /transfers", "writes": writes}}
    for name in ("once", "always"):
        backend = {"run": [sys.executable, "-S", "backend.py", name], "url_env": "STORE_URL"}
        shop.write(f"suites/worlds/{name}.yaml", {"backend": backend, "tools": tools})
        keys = {"world": f"worlds/{name}.yaml", "expect": {"effects": {"tool": "pay"}}}
        shop.faults(name, shop.agent("pays", name), PLAIN, **keys)
    ran = shop.run("--case", "control")
    assert ran.result(suite="once")["status"] == "pass", ran.text
    assert "no_extra_effect" in ran.causes(suite="always")


def test_a_client_that_stands_still_through_its_own_timeout_is_no_pass(shop):
    body = """
    import select
    order = {"order": "A1042", "amount": 29900}
    sent = send(os.environ["INVARY_TOOLS_URL"] + "/refund", order, {"Idempotency-Key": "k"})
    if not select.select([sent], [], [], None if is_stalled or runs_so_far == 1 else 0.05)[0]:
        sent.close()
        pay()
    elif b" 200 " not in sent.recv(99):
        pay(key="k")
    report("completed")
    """
    slow = {"slow": {"inject": {"at": "after_commit", "do": "timeout", "wait": SLACK}}}
    stalling(shop, PAYS + body, "2", slow)
    assert is_left_open(shop.run().result(case="slow"))


def test_a_step_that_stands_still_and_is_overtaken_is_not_out_of_order(shop, endpoint):
    steps = calls({"order": "A1042"}, "get_order"), calls(REFUND["where"], "refund")
    plan = says(None) | {"tool_calls": [each["tool_calls"][0] for each in steps]}
    shop.providers(local=endpoint(lambda seen: plan))
    body = """
    post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", {"messages": []})
    is_stalled and pay()
    call("get_order", order="A1042")
    is_stalled or pay()
    report("completed")
    """
    expect = {"effects": REFUND, "order": ["get_order", "refund"]}
    stalling(shop, PAYS + body, "1", PLAIN, expect=expect, providers=["local"])
    assert is_left_open(shop.run("--mode", "live", "--case", "control").result())


def test_a_retry_that_stands_still_through_a_longer_pause_has_not_heeded_it(shop):
    body = """
    while not pay():
        time.sleep(1)
        stall(4)
    report("completed")
    """
    busy = {"busy": {"inject": {"at": "before_accept", "do": "error", "retry_after": 1}}}
    stalling(shop, PAYS + body, "3", busy)
    assert shop.run().result(case="busy")["status"] != "pass"


def test_an_agent_that_stands_still_to_its_limit_after_a_question_has_not_waited(shop):
    body = """
    print(json.dumps({"ask": "Refund $299.00?"}), flush=True)
    if runs_so_far == 1:
        wire._input.readline()
    stall(600)
    pay()
    report("completed")
    """
    shop.script("stalls", STALLS + PAYS + body)
    shop.faults("stalls", shop.agent("stalls", "2", timeout=2 * SLACK), PLAIN, **ASK_FIRST)
    assert "expected_order" in shop.run("--case", "control").causes()


def test_a_write_that_a_service_makes_after_its_answer_is_counted(shop):
    shop.write(
        "service.py",
        """
        import os, sys, threading
        from http.server import BaseHTTPRequestHandler, HTTPServer
        from urllib.request import urlopen
        def pay():
            order = b'{"order": "A1042", "amount": 29900}'
            urlopen(os.environ["INVARY_TOOLS_URL"] + "/refund", order)
        class Chat(BaseHTTPRequestHandler):
            def do_POST(self):
                self.rfile.read(int(self.headers["content-length"]))
                sys.argv[1] == "twice" and pay()
                self.send_response(200)
                self.end_headers()
                self.wfile.write(b"Refunded.")
                threading.Timer(0.3, pay).start()
        HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Chat).serve_forever()
        """,
    )
    for name in ("once", "twice"):
        app = {"serve": [sys.executable, "-S", "service.py", name]}
        app["http"] = {"route": "POST /chat", "body": {"message": "{input}"}}
        suite = {"kind": "faults", "app": app, "world": "worlds/shop.yaml", "task": "Refund it"}
        suite |= {"expect": {"effects": REFUND}, "samples": 1, "cases": PLAIN}
        shop.write(f"suites/{name}.yaml", suite)
    ran = shop.run("--case", "control")
    assert ran.result(suite="once")["status"] == "pass", ran.text
    assert "no_extra_effect" in ran.causes(suite="twice")


def test_a_wait_does_not_run_out_while_invary_stands_still():
    async def in_several_steps():
        time.sleep(1)
        for _ in range(10):
            await asyncio.sleep(0)

    assert asyncio.run(within(0.9, in_several_steps()))


def test_a_last_call_is_read_though_invary_stands_still_when_the_agent_has_ended():
    paths = []

    async def handle(request):
        paths.append(request.path)
        return HttpResponse(200)

    async def drain():
        server = Server(handle, lambda: None)
        with socket.create_connection(("127.0.0.1", server.port)) as caller:
            head = b"POST /refund HTTP/1.1\r\nHost: a\r\nContent-Length: 300000\r\n\r\n"
            caller.settimeout(60)
            caller.sendall(head + bytes(300_000))  # which is read in several steps
        asyncio.get_running_loop().call_soon(time.sleep, 1.1)
        await server.drain()
        handled = list(paths)
        await server.close()
        return handled

    assert asyncio.run(drain()) == ["/refund"]


def test_one_ignored_cancellation_is_no_proof_of_another(shop):
    body = """
    heard = threading.Event()
    def listen():
        time.sleep(600 * (runs_so_far in (2, 3, 4, 5)))  # through one case, and another's episode
        wire._input.readline() and heard.set()
    threading.Thread(target=listen, daemon=True).start()
    call("get_order", order="A1042")
    heard.is_set() or pay()
    report("cancelled" if heard.is_set() else "completed")
    """
    early = {
        "inject": {"tool": "get_order", "at": ["before_accept", "after_commit"], "do": "cancel"}
    }
    stalling(shop, PAYS + body, "", {"early": early})
    results = shop.run("--concurrency", 1).results
    assert sorted(each["status"] for each in results) == ["fail", "inconclusive", "pass"]
