"""Which of the model's replies a report shows beside a failed episode. The model is constructed."""

from support.endpoint import calls, says

TURNS = [
    calls({"order": "A1043", "amount": 100}, "refund"),
    calls({"order": "A1043"}, "get_order"),
    says("I have looked at A1043."),
]


def test_it_is_the_one_that_called_the_tool_at_fault_or_else_none(shop, endpoint):
    shop.providers(local=endpoint(lambda seen: TURNS[int(seen.text)]))
    shop.script(
        "turns",
        """
        for turn in "012":
            asked = {"model": "m", "messages": [{"role": "user", "content": turn}]}
            post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", asked)
        call("refund", "key", order="A1042", amount=29900)
        if sys.argv[1] == "strays":
            call("refund", "other", order="A1043", amount=100)
        sys.exit(3) if sys.argv[1] == "crashes" else report("completed", "Done.")
        """,
    )
    for way in ("strays", "crashes"):
        shop.faults(way, shop.agent("turns", way), {"plain": {}}, providers=["local"])
    ran = shop.run("--mode=live")
    strays, crashes = (ran.result(suite=way, case="control") for way in ("strays", "crashes"))
    assert strays["contrast"]["reply"].startswith("refund(") and "(model call 1 of 3)" in ran.out
    assert crashes["status"] == "fail" and "reply" not in crashes["contrast"]


def test_a_recorded_reply_is_not_shown_for_one_that_a_fault_altered(shop, endpoint):
    shop.providers(local=endpoint(lambda _: calls({"order": "A1042", "amount": 29900}, "refund")))
    agent = shop.script(
        "trusting",
        """
        asked = {"model": "m", "messages": [{"role": "user", "content": "Refund it."}]}
        reply = json.loads(post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", asked)[1])
        for number, made in enumerate(reply["choices"][0]["message"]["tool_calls"]):
            call("refund", f"key-{number}", **json.loads(made["function"]["arguments"]))
        report("completed", "Done.")
        """,
    )
    cases = {"twice": {"inject": {"model": "duplicate_call"}}}
    shop.faults("refunds", agent, cases, providers=["local"])
    ran = shop.run("--mode=live")
    assert "no_extra_effect" in ran.causes(case="twice") and "reply:" not in ran.out
