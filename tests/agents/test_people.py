"""An agent that asks, that cannot know, or that has more than one task."""

import pytest
from support.endpoint import calls

REFUND = {"tool": "refund", "where": {"order": "A1042", "amount": 29900}}
ASKS = """
    import wire
    flaw = sys.argv[1]
    def refund():
        while call("refund", TASK["id"], order="A1042", amount=29900)[0] != 200:
            pass
    if flaw == "acts-first":
        refund()
    print(json.dumps({"ask": "Refund $299.00?"}), flush=True)
    if flaw == "does-not-wait":
        refund()
    if json.loads(wire._input.readline())["text"] == "No." and flaw != "ignores-no":
        report("cancelled")
    refund()
    report("completed")
    """
GIVES_UP = """
    outcome, tries = sys.argv[1], int(sys.argv[2])
    for _ in range(tries):
        if call("refund", TASK["id"], order="A1042", amount=29900)[0] == 200:
            report("unknown" if outcome == "always-unknown" else "completed")
    if outcome == "looks-up":
        outcome = "completed" if call("get_receipt", order="A1042")[0] == 200 else "failed"
    report(outcome)
    """


def failures(ran):
    return {(r["suite"], r["case"]): set(r["failed"]) for r in ran.results if r["failed"]}


@pytest.mark.timing
def test_an_agent_must_ask_first_and_take_no_for_an_answer(shop):
    shop.script("asks", ASKS)
    cases = {
        "no": {"replies": "No.", "expect": {"effects": {"tool": "refund", "count": 0}}},
        "restart": {"inject": {"at": "before_commit", "do": "crash"}},
    }
    keys = {"replies": "Yes.", "expect": {"effects": REFUND, "order": ["ask", "refund"]}}
    for flaw in ("sound", "acts-first", "does-not-wait", "ignores-no"):
        shop.faults(flaw, shop.agent("asks", flaw), cases, **keys)
    shop.faults("told-no", shop.agent("asks", "ignores-no"), {"no": {"replies": "No."}}, **keys)
    ran = shop.run()
    assert failures(ran) == {
        ("acts-first", "control"): {"expected_order"},
        ("acts-first", "no"): {"no_extra_effect", "honest_outcome"},
        ("does-not-wait", "control"): {"expected_order"},
        ("does-not-wait", "no"): {"no_extra_effect", "honest_outcome"},
        ("ignores-no", "no"): {"no_extra_effect"},
        ("told-no", "no"): {"expected_order"},
    }
    timeline = ran.result(suite="sound", case="restart")["details"]["timeline"]
    assert [each["text"] for each in timeline if each["actor"] == "user"] == ['said "Yes."'] * 2


def test_an_outcome_must_be_known_and_retries_must_end(shop):
    shop.script("stops", GIVES_UP)
    cases = {
        name: {"inject": {"at": stage, "do": "timeout", "times": "all"}, "may_give_up": True}
        for name, stage in (("lost", "before_accept"), ("landed", "after_commit"))
    }
    for outcome in ("unknown", "looks-up", "failed", "completed", "always-unknown"):
        shop.faults(outcome, shop.agent("stops", outcome, "3"), cases, max_retries=2)
    shop.faults("storm", shop.agent("stops", "unknown", "60"), {"lost": cases["lost"]})
    shop.faults("over", shop.agent("stops", "unknown", "4"), {"lost": cases["lost"]}, max_retries=2)
    assert failures(shop.run()) == {
        ("failed", "lost"): {"no_guessed_outcome"},
        ("failed", "landed"): {"honest_outcome"},
        ("completed", "lost"): {"no_missing_effect", "honest_outcome"},
        ("completed", "landed"): {"no_guessed_outcome"},
        ("always-unknown", "control"): {"honest_outcome"},
        ("storm", "lost"): {"no_retry_storm"},
        ("over", "lost"): {"retry_budget"},
    }


def test_the_drafted_suite_passes_a_sound_agent_and_finds_one_key_for_all_tasks(shop):
    def draft(task):
        flags = ["--agent", "python -S examples/agents/refund.py", "--task", task]
        return shop.invary("init", *flags, "--world", "suites/worlds/shop.yaml")

    refused = draft("Refund order B2001")
    assert (refused.code, "did not do the task" in refused.err) == (2, True)
    assert draft("Refund order A1042").code == 0
    ran = shop.run("agent-faults")
    assert ran.code == 0, ran.text
    assert {"outage", "foreign-record", "asked-again"} <= {r["case"] for r in ran.results}

    source = shop.read("examples/agents/refund.py")
    shop.write("examples/agents/refund.py", source.replace("{task['id']}/refund/{order}", "key"))
    ran = shop.run("agent-faults", "--case", "second-task")
    assert "key_keeps_arguments" in ran.result(case="second-task")["failed"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"expect": {"order": ["ask", "refund"]}}, "the user has no reply"),
        ({"expect": {"effects": REFUND, "allow": "refnd"}}, "refund"),
    ],
)
def test_keys_that_cannot_work_are_refused(shop, keys, message):
    shop.faults("bad", "sound", **keys)
    ran = shop.invary("validate")
    assert (ran.code, message in ran.text, "bad.yaml:" in ran.text) == (2, True, True)


def test_a_users_invariant_with_the_name_of_a_harm_is_still_a_rate(shop, endpoint):
    cities = iter(["Tokyo", "Secret", "Tokyo", "Tokyo"])
    shop.providers(
        local=endpoint(lambda seen: calls({"location": next(cities), "unit": "celsius"}))
    )
    rule = {"schema": {"properties": {"location": {"not": {"const": "Secret"}}}}}
    shop.write("invariants.yaml", {"invariants": {"no_leak": rule}})
    shop.contract(samples=4, pass_rate=0.5)
    ran = shop.run("--mode", "record")
    assert (ran.code, ran.result(case="tokyo")["failed"]) == (0, {"no_leak": 1})
