"""Verdicts that go by the order of events, however slow or busy the agent is."""

import pytest
from support.endpoint import calls, says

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


def test_a_call_that_comes_too_late_for_its_fault_is_no_pass(shop, endpoint):
    emails = [calls({"to": f"{name}@a.test", "body": "Hi"}, "send_email") for name in "ab"]
    plan = says(None) | {"tool_calls": [each["tool_calls"][0] for each in emails]}
    shop.providers(local=endpoint(lambda seen: plan))
    shop.script("mails", MAILS)
    keys = {"expect": TWO_MAILS, "providers": ["local"]}
    for name, pause in (("soon", "0.1"), ("late", "3")):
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
        is_stalled = str(runs.tell()) in sys.argv[1]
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
