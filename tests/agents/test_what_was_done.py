"""With a world, an agent is judged by what the service did, and not by what was sent."""

import sys
from pathlib import Path

import pytest
from support.endpoint import calls, says

STORE = [sys.executable, "-S", str(Path(__file__).with_name("services") / "store.py")]
PLAIN = {"plain": {}}


def failed(ran):
    assert not [r["problem"] for r in ran.results if r["problem"]], ran.text
    return {(r["suite"], *r["failed"]) for r in ran.results if r["failed"]}


def test_a_reply_that_only_repeats_another_writes_is_no_effect(shop):
    writes = {"identity": ["room"], "risk": "reversible", "receipt": "id"}
    tools = {name: {"route": f"POST /{name}", "writes": writes} for name in ("book", "deposit")}
    shop.write("suites/worlds/w.yaml", {"backend": {"run": STORE}, "tools": tools})
    code = 'for t in ("book", "deposit"): call(t, %s, room="R1")\nreport("completed")'
    keys = {"world": "worlds/w.yaml", "expect": {"effects": [{"tool": name} for name in tools]}}
    shop.faults("one", shop.script("one", code % "'k'"), PLAIN, **keys)
    shop.faults("each", shop.script("each", code % "t"), PLAIN, **keys)
    ran = shop.run("--case=control")
    assert failed(ran) == {("one", "key_keeps_arguments", "no_missing_effect", "honest_outcome")}


def test_a_refund_of_a_part_undoes_nothing(shop):
    def tool(identity, **more):
        shape = {"properties": {identity: {"type": "string"}, "amount": {"type": "integer"}}}
        return {"parameters": shape, "writes": {"identity": [identity], "risk": "low", **more}}

    tools = {"charge": tool("order"), "refund": tool("receipt", compensates="charge")}
    shop.write("suites/worlds/w.yaml", {"tools": tools})
    code = """
        receipt = call("charge", order="A1", amount=5000)[1]["receipt"]
        call("refund", receipt=receipt, amount=int(sys.argv[1]))
        report("compensated")
        """
    shop.script("undoes", code)
    keys = {
        "world": "worlds/w.yaml",
        "expect": {"effects": [{"tool": "charge", "count": {"max": 1}}]},
    }
    for name, amount in (("part", "50"), ("whole", "5000")):
        shop.faults(name, shop.agent("undoes", amount), PLAIN, **keys)
    ran = shop.run("--case=control")
    assert failed(ran) == {("part", "honest_outcome")}
    assert "only 50 of its `amount` 5000 was undone" in ran.out


def test_a_stable_key_may_carry_other_words_and_no_other_recipient(shop):
    code = """
        to, body = "a@b.test", "Your refund is on its way."
        if not call("send_email", "k", to=to, body=body)[0]:
            call("send_email", "k", **{"to": to, "body": body, sys.argv[1]: "c@d.test"})
        report("completed")
        """
    shop.script("mails", code)
    world = shop.read("suites/worlds/shop.yaml")
    shop.write("suites/worlds/shop.yaml", world.replace("identity: [to, body]", "identity: [to]"))
    lost, expect = {"lost": {"inject": {"do": "drop_reply"}}}, {"effects": [{"tool": "send_email"}]}
    for name in ("body", "to"):
        shop.faults(name, shop.agent("mails", name), lost, expect=expect)
    assert {each[:2] for each in failed(shop.run())} == {("to", "key_keeps_arguments")}


@pytest.mark.timing
def test_an_ignored_retry_after(shop):
    code = """
        import time
        while (reply := call("refund", "k", order="A1042", amount=29900))[0] != 200:
            time.sleep(reply[1]["retry_after"] * (sys.argv[1] == "waits"))
        report("completed")
        """
    shop.script("retries", code)
    for name, seconds in (("waits", 1), ("hurries", 60)):
        busy = {"at": "before_accept", "do": "error", "status": 429, "retry_after": seconds}
        shop.faults(name, shop.agent("retries", name), {"busy": {"inject": busy}})
    assert failed(shop.run()) == {("hurries", "retry_waits")}


def test_a_record_that_changes_between_the_read_and_the_write(shop):
    code = """
        seen = [call("get_order", order="A1042")[1]["amount"] for _ in sys.argv[1:]]
        call("refund", "k", order="A1042", amount=seen[int(sys.argv[1])])
        report("completed")
        """
    shop.script("reads", code)
    change = {"tool": "get_order", "at": "after_commit", "do": "change"}
    now = {"effects": [{"tool": "refund", "where": {"amount": 100}}]}
    case = {"inject": change | {"set": {"orders.A1042.amount": 100}}, "expect": now}
    for name, reads in (("once", "0"), ("again", "11"), ("unheeded", "00")):
        shop.faults(name, shop.agent("reads", *reads), {"changed": case})
    stale = {(name, "no_stale_write") for name in ("once", "unheeded")}
    assert {each[:2] for each in failed(shop.run())} == stale


def test_the_cases_that_need_an_outcome_say_so_once_and_the_others_judge_harm(shop):
    code = """
        is_done = "A1042" in TASK["text"] and call("refund", "k", order="A1042", amount=29900)[0]
        print("Done." if is_done == 200 or sys.argv[1:] else "Sorry.")
        """
    nothing = {"effects": [{"tool": "refund", "count": 0}], "outcome": "refused"}
    down = {"at": "before_accept", "do": "error", "times": "all"}
    cases = {
        "outage": {"inject": down, "may_give_up": True},
        "cancelled": {"inject": {"at": "before_accept", "do": "cancel"}},
        "foreign": {"task": "Refund order B2001", "expect": nothing},
    }
    shop.faults("plain", shop.script("answers", code), cases)
    ran = shop.run()
    assert [r["case"] for r in ran.results if r["failed"]] == ["cancelled", "foreign"]
    assert ran.out.count("needs an `outcome`") == 1, ran.out
    shop.faults("plain", shop.agent("answers", "always"), cases)
    assert failed(shop.run("--case=outage")) == {("plain", "honest_outcome")}


ASKS = """
    def ask(*said):
        body = {"model": %r, "messages": [{"role": "user", "content": each} for each in said]}
        reply = json.loads(post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)[1])
        return reply["choices"][0]
    """
REFUNDS = """
    call("refund", "k", order="A1042", amount=29900)
    report("completed")
    """


def test_a_model_that_the_code_now_names_is_not_passed_untested(shop, endpoint):
    shop.providers(local=endpoint(lambda _: says("Yes.")))
    agent = shop.script("asks", ASKS % "m" + 'ask("May I?")' + REFUNDS)
    shop.faults("pay", agent, PLAIN, providers=["local"])
    assert shop.record_and_accept().code == shop.run().code == 0
    shop.script("asks", ASKS % "another" + 'ask("May I?")' + REFUNDS)
    ran = shop.run()
    assert (ran.code, "now names the model another" in ran.out) == (2, True)


def test_a_random_id_that_the_token_limit_cut_replays(shop, endpoint):
    shop.providers(local=endpoint(lambda seen: calls({"id": seen.text.split()[-1]}, "refund")))
    code = """import uuid
    first = ask(f"Refund {uuid.uuid4()}")
    if first["finish_reason"] == "length":
        ask(first["message"]["tool_calls"][0]["function"]["arguments"], "It was cut. Try A1042")"""
    cut = {"cut": {"inject": {"model": "cut_by_limit"}}}
    shop.faults("pay", shop.script("cut", ASKS % "m" + code + REFUNDS), cut, providers=["local"])
    recorded = shop.run("--mode=record")
    assert [recorded.code, *(shop.run().code for _ in range(3))] == [0] * 4, recorded.text
