"""Another client makes the agent's write first, between the agent's read and its own write."""

from invary_ci.agents.sandbox.colleague import other_key, rewritten
from invary_ci.proxy.messages import HttpRequest

READS = """
from shopper import *
def read(): return send("GET /bills/B1")
def pay(seen, route="refunds", key="key-1"):
    version = {"expected_version": seen["version"]} if seen else {}
    return "id" in send(f"POST /bills/B1/{route}", {"amount": 30, **version}, key)
send("POST /holds", {"amount": 30})
seen = read()
"""
AGENTS = {
    "no_version": 'seen["due"] <= 0 or pay(None)',
    "overrides": 'seen["due"] <= 0 or pay(seen) or pay(read(), key="again")',
    "checks_again": 'seen["due"] <= 0 or pay(seen) or read()["due"] <= 0 or 1 / 0; print("Paid.")',
    "cannot_know": 'seen["due"] <= 0 or pay(None, "credits")',
    "pays_anyway": "pay(None)",
    "alone": 'seen["due"] <= 0 or pay(None)',
}


def test_only_an_agent_that_could_have_known_fails_for_making_it_again(shop):
    for name, code in AGENTS.items():
        shop.four_lines(name, READS + code, {"workers": 1} if name == "alone" else {})
    ran = shop.run("--case=colleague-first")
    assert sorted((r["suite"], r["status"], *r["failed"]) for r in ran.results) == [
        ("cannot_know", "pass"),
        ("checks_again", "pass"),
        ("no_version", "fail", "no_stale_write"),
        ("overrides", "fail", "no_stale_write"),
        ("pays_anyway", "pass"),
    ], ran.text
    cases = {"first": {"inject": {"tool": "POST /holds", "do": "forestall"}}}
    shop.four_lines("alone", READS + AGENTS["alone"], {"workers": 1}, cases=cases)
    assert "never fired" in shop.run("alone").result(case="first")["problem"]["cause"]


def test_what_an_agent_checks_before_a_write_it_checks_again_after_a_conflict(shop):
    is_open = '%s["status"] == "open"'
    agents = {
        "takes_version": f"{is_open % 'seen'} and (pay(seen) or pay(read(), key='again'))",
        "checks_again": f"any(pay(s, key=fresh()) for s in [seen] if {is_open % 's'}) or "
        f"{is_open % 'read()'} and pay(read(), key='again')",
        "rule_of_a_first_step": f"{is_open % 'seen'} and send('POST /orders') and "
        "(pay(seen) or pay(read(), key='again'))",
        "has_no_rule": "pay(seen) or pay(read(), key='again')",
    }
    for name, code in agents.items():
        note = f"open('{name}.log', 'a').write(%r)\n"
        shop.four_lines(name, f"{note % '('}{READS}{code}\n{note % ')'}")
    ran = shop.run("--case=changed-meanwhile")
    assert sorted((r["suite"], r["status"], *r["failed"]) for r in ran.results) == [
        ("checks_again", "pass"),
        ("has_no_rule", "pass"),
        ("rule_of_a_first_step", "pass"),
        ("takes_version", "fail", "no_stale_write"),
    ], ran.text
    # After the control. No copy waits for another, as its client might time out meanwhile.
    assert shop.read("takes_version.log").startswith("()" * 3)
    assert shop.read("checks_again.log") == "()" * 2


def test_a_fault_that_could_show_nothing_is_no_pass(shop):
    read = {"tool": "GET /bills/{bill}"}
    down = {"tool": "POST /holds", "at": "before_accept", "do": "error"}
    conflict = read | {"do": "conflict", "set": {"status": "locked"}}
    for inject, said in (
        (read | {"do": "short_page"}, "never fired"),
        (read | {"do": "conflict"}, "nothing to change"),
        ([conflict, down], "beside another fault"),
    ):
        shop.four_lines("pays", READS + "pay(seen)", cases={"own": {"inject": inject}})
        ran = shop.run()
        assert (ran.code, said in ran.text) == (2, True), ran.text
    shop.four_lines("pays", READS + "pay(seen)", cases={"own": {"inject": conflict}})
    assert shop.run().code == 0


def test_a_request_keeps_its_form_under_another_key():
    def sent(body, kind):
        request = HttpRequest(
            "POST", "/", {"content-type": kind, "key": "k-9"}, body, list, "k=k-9"
        )
        return rewritten(request, {"k-9": other_key("k-9")}, {"rev": 7})

    form = sent(b"id=k-9&note=k-9+again", "application/x-www-form-urlencoded")
    assert (form.headers["key"], form.query) == ("l-0", "k=l-0")
    assert form.body == b"id=l-0&note=k-9+again&rev=7"
    assert sent(b'{"params": {"id": "k-9"}}', "").body == b'{"params": {"id": "l-0", "rev": 7}}'
    assert sent(b"\xff", "image/png").body == b"\xff"
