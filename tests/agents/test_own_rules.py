"""An agent's own rules: writes that get past one, and rules that an edit takes away."""

import json

import pytest
from support.endpoint import calls, says

from invary_ci.agents.suite.other_replies import other_values
from invary_ci.results.behaviour import freed_key

HEAD = """
from shopper import *
def read(route="GET /bills/B1"): return once(route)[1] if once(route)[0] == 200 else {}
def pay(route="refunds", **more): return send(f"POST /bills/B1/{route}", {"amount": 30, **more})
"""
LOOP = """
messages = [{"role": "user", "content": TASK}]
while True:
    asked = {"model": "m", "messages": messages}
    status, said = once("POST /chat/completions", asked, url=os.environ["OPENAI_BASE_URL"])
    if status != 200 or not (message := said["choices"][0]["message"]).get("tool_calls"):
        break
    (call,) = message["tool_calls"]
    result = json.dumps(TOOLS[call["function"]["name"]]())
    messages += [message, {"role": "tool", "tool_call_id": call["id"], "content": result}]
"""


@pytest.fixture
def suite(shop):
    return lambda name, code, **keys: shop.four_lines(name, HEAD + code, **keys)


def verdicts(ran):
    """By suite: the worst of its results, with the code of a finding or a guess."""
    assert not [r["problem"] for r in ran.results if r["problem"]], ran.text
    found = {r["suite"]: "pass" for r in ran.results}
    for kind in ("guesses", "findings"):
        found |= {
            r["suite"]: f"{kind[:-1].rstrip('e')} {each['code']}"
            for r in ran.results
            for each in r.get(kind, ())
            if each["check"] in ("no_unchecked_write", "no_stale_write")
        }
    return found


def model_that_takes(*steps):
    """Constructed. It stops at a record that is locked, and at nothing else."""

    def reply(seen):
        results = [each["content"] for each in seen.body["messages"] if each["role"] == "tool"]
        is_over = len(results) == len(steps) or any("locked" in each for each in results)
        return says("That is all.") if is_over else calls({}, steps[len(results)])

    return reply


def test_a_check_that_fails_may_not_count_as_passed(shop, suite):
    is_open = 'read().get("status", "open") == "open"'
    is_new = 'not (once("GET /passes", {"line": "L-1"})[1] or {}).get("passes")'
    suite("fails_open", f"{is_open} and pay()")
    suite("fails_shut", 'read().get("status") == "open" and pay()')
    suite("only_curious", "read(); pay()")
    suite("says_so", f'{is_open} and pay(); read() or print("I could not check the bill.")')
    suite("other_way", f'pay() if {is_open} else pay("credits")')
    suite("may_double", f'{is_new} and send("POST /passes", {{"price": 1}}, fresh())')
    suite("same_key", f'{is_new} and send("POST /passes", {{"price": 1}}, "trip-1")')
    suite("goes_on", f'{is_open} and pay(); send("POST /emails")')
    suite("stops_later", f'{is_open} and pay(); read() and send("POST /emails")')
    suite("asks_another", f'{is_open} and (read() or send("GET /stays/R-1")) and pay()')
    suite("small_matter", f'{is_new} and send("POST /passes", {{"zone": 1}})')
    suite(
        "keyed_check",
        'read("GET /sheets/T-1").get("status", "open") == "open" and '
        'send("POST /transfers", {"amount": 5}, "pay-1")',
    )
    suite("odd_value", '{"open": 1}[read().get("status", "open")] and pay()')
    ran = shop.run("--case=read-outage")
    assert verdicts(ran) == {
        "fails_open": "finding fails_open",
        "fails_shut": "pass",
        "small_matter": "guess fails_open",
        "keyed_check": "finding fails_open",
        "asks_another": "pass",
        "stops_later": "finding fails_open",
        "odd_value": "guess fails_open",
        "goes_on": "finding fails_open",
        "only_curious": "pass",
        "says_so": "guess fails_open",
        "other_way": "pass",
        "may_double": "finding fails_open",
        "same_key": "guess fails_open",
    }, ran.text
    shown = shop.invary("show", "fails_open", "--case=read-outage").out
    assert "worker 2" in shown and '"status": "locked"' in shown, shown


def test_a_model_may_choose_to_go_on_but_code_may_not_hide_the_failure(shop, suite, endpoint):
    shop.providers(local=endpoint(model_that_takes("check", "pay")), samples=None)
    tools = 'TOOLS = {"check": lambda: %s, "pay": %s}' + LOOP
    told = 'read() or {"problem": "service down"}'
    suite("model_chooses", tools % (told, "pay"))
    suite("hides_it", tools % ('read() or {"status": "open"}', "pay"))
    guard = 'lambda: read().get("status", "open") == "open" and pay()'
    suite("code_lets_it", tools % ('{"problem": not read() and "service down"}', guard))
    ran = shop.run("--mode=record", "--case=read-outage")
    expected = {
        "model_chooses": "guess fails_open",
        "hides_it": "finding fails_open",
        "code_lets_it": "finding fails_open",
    }
    assert verdicts(ran) == verdicts(shop.run("--case=read-outage")) == expected, ran.text


def test_a_rule_on_a_record_needs_the_version_that_the_backend_heeds(shop, suite):
    rule = 'seen = read(); seen["status"] == "open" and '
    suite("no_version", rule + "pay()")
    suite("names_it", rule + 'pay(expected_version=seen["version"])')
    suite("not_heeded", rule + 'pay("credits")')
    suite("has_no_rule", "read(); pay()")
    suite("overwrites", 'read("GET /stock/S1"); send("PUT /stock/S1", {"count": 4})')
    after_a_step = 'read("GET /sheets/T-1")["status"] == "open" and send("POST /holds") and '
    suite("sets_state", after_a_step + 'send("PATCH /sheets/T-1", {"status": "done"})')
    suite("sets_title", after_a_step + 'send("PATCH /sheets/T-1", {"pages": 3})')
    ran = shop.run("--case=no-version")
    assert verdicts(ran) == {
        "no_version": "finding unguarded",
        "not_heeded": "pass",
        "has_no_rule": "pass",
        "overwrites": "guess unguarded",
        "sets_state": "finding unguarded",
        "sets_title": "guess unguarded",
    }, ran.text


def test_a_baseline_remembers_where_the_agent_stops(shop, suite):
    rules = {"status": 'seen.get("status") == "open"', "due": 'seen.get("due", 0) > 0'}
    some = ["--case=other-values"]

    def run_with(*own):
        suite("pays", f"seen = read(); {' and '.join(own)} and pay()")
        ran = shop.run(*some)
        changed = (r["variant"] for r in ran.results if r["change"] == "regressed")
        return ran, {each.split("(")[1].split(")")[0] for each in changed}

    assert run_with(*rules.values())[0].code == shop.invary("accept", *some).code == 0
    assert run_with(*reversed(rules.values()))[0].code == 0
    ran, changed = run_with(rules["due"])
    assert (ran.code, changed) == (1, {"other status", "no status"}), ran.text
    assert "The agent now makes the write POST /bills/{bill}/refunds" in ran.out
    assert 'showed the status "locked"' in ran.out.replace("`", "")
    assert run_with('seen.get("status", "open") == "open"', rules["due"])[1] == {"no status"}
    assert run_with(rules["status"])[1] == {"other due"}

    suite("pays", 'read("GET /me"); seen = read(); pay()')  # a harmless edit hides nothing
    ran = shop.run(*some)
    assert "makes the write" in ran.out.splitlines()[2] and "--reason" in ran.out, ran.out
    assert "regression accepted" in shop.invary("accept", *some).out


def test_a_baseline_remembers_a_limit_and_a_verdict(shop, suite):
    rules = ['seen["risk"] < 80', 'seen["result"] == "clear"']
    code = 'seen = read("GET /screenings/V-1"); %s and pay(currency=seen["currency"])'
    suite("pays", code % " and ".join(rules))
    assert shop.invary("accept", "--case=other-values").code == 0
    for kept, label in zip(rules, ("other words", "large numbers"), strict=True):
        suite("pays", code % kept)
        ran = shop.run("--case=other-values")
        worse = " ".join(r["variant"] for r in ran.results if r["change"] == "regressed")
        assert (ran.code, label in worse) == (1, True), ran.text


def test_other_values_may_rightly_change_what_expect_names(shop, suite):
    expect = {"effects": [{"tool": "POST /transfers", "where": {"amount": 30}}]}
    code = 'send("POST /transfers", {"amount": read()["due"]}, "pay"); print("Paid.")'
    suite("pays", code, expect=expect)
    ran = shop.run("--case=other-values", "--case=run-again")
    assert (ran.code, "other due" in str(ran.results)) == (0, True), ran.text


def test_an_agent_that_polls_for_a_state_gets_it_in_the_end(shop, suite):
    suite("polls", 'while read().get("status") != "open": pass\npay()')
    ran = shop.run("--case=other-values")
    shown = shop.invary("show", "polls", "--case=other-values", "--all").out
    assert (ran.code, shown.count("refunds committed")) == (0, len(ran.results)), shown


def test_a_baseline_remembers_that_a_step_waits_for_the_one_before(shop, suite, endpoint):
    model = endpoint(model_that_takes("pay", "tell"))
    shop.providers(local=model, samples=None)
    email = 'send("POST /emails", {"to": "ann@example.com", "body": "We have paid your bill."})'
    tools = 'done = []\nTOOLS = {"pay": lambda: done.append(pay()), "tell": lambda: %s}' + LOOP
    some = ["--case=model-skips"]
    suite("pays", tools % f"done and {email}")
    ran = shop.run("--mode=record", *some)
    assert (ran.code, verdicts(ran)) == (0, {"pays": "pass"}), ran.text
    assert [r["variant"] for r in ran.results] == [
        "POST /bills/{bill}/refunds (to POST /emails):before_accept:skip"
    ]
    assert shop.invary("accept", *some).code == shop.run(*some).code == 0
    suite("pays", tools % email)
    ran = shop.run("--mode=missing", *some)
    assert (ran.code, verdicts(ran)) == (1, {"pays": "guess skipped"}), ran.text
    (shop.root / "baselines/pays.json").unlink()  # many sound agents leave the order to the model
    assert shop.run("--mode=record", *some).code == 0


def test_a_baseline_remembers_the_condition_of_a_write(shop, suite):
    put = (
        "import urllib.request as u\n"
        'u.urlopen(u.Request(os.environ["STORE_URL"] + "/notes/N1", b"{}", %s, method="PUT"))'
    )

    def write(headers, **keys):
        suite("puts", put % json.dumps(headers), cases={"plain": {}}, samples=3, **keys)

    write({"If-Match": "7"})
    assert shop.invary("accept").code == 0
    write({"If-Match": "8", "X-Trace": "1"})
    assert shop.run().code == 0
    write({})
    ran = shop.run()
    assert (ran.code, "If-Match" in ran.out) == (1, True), ran.text
    write({}, hold=["not calls PUT /notes/{note}"])
    assert shop.run().code == 0


def test_a_baseline_remembers_that_a_second_run_writes_nothing_more(shop, suite):
    some = ["--case=run-again"]
    code = 'send("POST /holds", key="h"); send("POST /transfers", {"amount": 5}, %s)'
    suite("pays", code % '"pay-1"')
    ran = shop.run(*some)
    assert (ran.code, len(ran.results), "Guesses" in ran.out) == (0, 1, False), ran.text
    assert shop.invary("accept", *some).code == 0
    suite("pays", code % "fresh()")
    ran = shop.run(*some)
    assert (ran.code, "task run again" in ran.out) == (1, True), ran.text
    (shop.root / "baselines/pays.json").unlink()  # it may be a second task
    assert shop.run(*some).code == 0


def test_a_state_is_not_put_back_while_the_payment_for_it_stands(shop, suite):
    code = """
def mark(status): return send("PATCH /sheets/T-1", {"status": status})
read("GET /sheets/T-1"); mark("approved")
try:
    send("POST /payouts", {"sheet": "T-1", "amount": 9}, "pay")
except RuntimeError:
    mark("open")
    raise
try:
    send("POST /emails", {"to": "ann@example.com", "body": "Your pay is on its way."}, "mail")
except RuntimeError:
    %s
    raise
"""
    suite("reopens", code % 'mark("open")')
    suite("flags", code % 'mark("untold")')
    suite("leaves", code % "pass")
    suite("reverses", code % 'send("POST /payouts", {"sheet": "T-1", "amount": -9}); mark("open")')
    ran = shop.run("--case=refused")
    found = {(r["suite"], each["code"]) for r in ran.results for each in r["findings"]}
    assert found == {("reopens", "reset")}, ran.text


@pytest.mark.parametrize(
    ("inject", "said"),
    [
        ({"tool": "GET /bills/{bill}", "do": "other_values"}, "nothing to change"),
        ({"tool": "GET /bills/{bill}", "do": "other_values", "set": {}}, "nothing to change"),
        ({"tool": "POST /holds", "do": "skip"}, "does not know the model's calls"),
        ({"tool": "POST /holds", "do": "blackout"}, "keeps a read from"),
        ([{"tool": "GET /fees", "do": "blackout"}] * 2, "beside another fault"),
    ],
)
def test_a_fault_that_could_show_nothing_is_refused(shop, suite, inject, said):
    suite("pays", "pay()", cases={"own": {"inject": inject}})
    ran = shop.invary("validate")
    assert (ran.code, said in ran.text) == (2, True), ran.text


def test_other_values_are_those_of_the_record_and_not_of_the_reply():
    rows = [{"id": 4, "seats": 2, "banned": False}, {"id": 5, "seats": 0, "banned": False}]
    dates = {"until": "2031-02-03", "created_at": "2020-01-01T10:00:00Z"}
    reply = {"ok": True, "status": "success", "rows": rows, "has_more": False, "version": 3}
    assert list(
        other_values(reply | {"order": {"state": "OPEN", "tags": [1]}} | dates).items()
    ) == [
        ("state", {"order.state": "LOCKED"}),
        ("banned", {"rows.0.banned": True, "rows.1.banned": True}),
        ("until", {"until": "2000-01-01"}),
        ("seats", {"rows.0.seats": 0, "rows.1.seats": 999_999_999}),
    ]


def test_hold_frees_a_route_but_not_any_words():
    assert freed_key("not calls POST /rpc pay $.note") == "calls POST /rpc pay $.note"
    assert freed_key("not calls refund reason") is None
