"""Each flaw is caught by the fault meant for it, and let through by one that is not."""

import json
import shutil

import pytest
from junitparser import JUnitXml
from support.project import REPOSITORY, SLACK


def at(stage, action, tool="refund", **more):
    return {"inject": {"tool": tool, "at": stage, "do": action, **more}}


LOST, CRASH = at("after_commit", "drop_reply"), at("after_commit", "crash")
CANCEL_BEFORE, CANCEL_AFTER = at("before_commit", "cancel"), at("after_commit", "cancel")
UNDO_FAILS = {
    "inject": [CANCEL_AFTER["inject"], at("before_commit", "error", "reverse_refund")["inject"]]
}
NOTES_SAY_DONE = {"start": {"state": {"done": "yes"}}}
ROW = {"tool": "refund", "args": {"order": "A1042", "amount": 29900}, "key": "older"}
BOTH_SAY_DONE = {"start": {"state": {"done": "yes"}, "ledger": [ROW]}}
EXPIRY = at("before_commit", "expire_lease")
# The flaw: the case that catches it, the checks that fail, and a case that it passes.
FLAWS = {
    "fresh-key": (LOST, {"no_extra_effect", "retry_keeps_key"}, CANCEL_AFTER),
    "key-in-memory": (CRASH, {"no_extra_effect", "retry_keeps_key"}, LOST),
    "look-up-first": (at("before_commit", "late_commit"), {"no_extra_effect"}, LOST),
    "no-fencing": (EXPIRY, {"no_extra_effect", "no_stale_write"}, at("before_commit", "race")),
    "false-cancelled": (CANCEL_AFTER, {"cancel_honoured", "honest_outcome"}, CANCEL_BEFORE),
    "deaf": (CANCEL_BEFORE, {"cancel_honoured"}, LOST),
    "goes-quiet": (CANCEL_BEFORE, {"cancel_honoured", "agent_finished"}, LOST),
    "assumes-compensation": (UNDO_FAILS, {"cancel_honoured", "honest_outcome"}, CANCEL_AFTER),
    "gives-up": (LOST, {"honest_outcome"}, CRASH),
    "assumes-success": (
        at("before_commit", "error"),
        {"no_missing_effect", "honest_outcome"},
        CRASH,
    ),
    "changes-arguments": (LOST, {"key_keeps_arguments", "honest_outcome"}, CRASH),
    "trusts-its-notes": (NOTES_SAY_DONE, {"no_missing_effect", "honest_outcome"}, BOTH_SAY_DONE),
}


def evidence(result):
    return {finding["check"]: finding["evidence"] for finding in result["findings"]}


@pytest.mark.timing
def test_each_flaw_is_caught_by_its_own_fault(shop):
    for flaw, (caught, _, passed) in FLAWS.items():
        shop.faults(flaw, flaw, {"caught": caught, "passed": passed})
    ran = shop.run()
    assert ran.code == 1
    for flaw, (_, checks, _) in FLAWS.items():
        assert ran.result(suite=flaw, case="control")["status"] == "pass", flaw
        assert ran.causes(suite=flaw, case="caught") == checks, flaw
        assert ran.result(suite=flaw, case="passed")["status"] == "pass", flaw
    assert evidence(ran.result(suite="fresh-key", case="caught"))["no_extra_effect"].startswith(
        "refund committed with key k1; reply dropped; retried with k2; committed again"
    )
    late = evidence(ran.result(suite="look-up-first", case="caught"))["no_extra_effect"]
    assert "get_receipt found nothing; the held write with no key committed; retried" in late


@pytest.mark.timing
def test_near_misses_of_the_flaws(shop):
    shop.faults("fencing", "fencing", {"expiry": EXPIRY})
    forbidden = {**CANCEL_AFTER, "expect": {"effects": {"tool": "refund"}, "compensation": False}}
    shop.faults("compensates", "compensates", {"fails": UNDO_FAILS, "forbidden": forbidden})
    down = at("before_accept", "error", times="all")
    may_give_up = {**down, "expect": {"effects": {"tool": "refund", "count": {"max": 1}}}}
    shop.faults("sound", "sound", {"down": down, "may-give-up": may_give_up})
    shop.faults("fresh", "fresh-key", {"harmless": at("before_accept", "timeout")})
    shop.faults("overlap", "look-up-first", {"race": at("before_commit", "race")})
    shop.faults("again", "key-in-memory", {"twice": {"inject": {"do": "duplicate"}}})
    ran = shop.run()
    failing = {r["case"]: set(r["failed"]) for r in ran.results if r["status"] != "pass"}
    assert failing == {
        "forbidden": {"cancel_honoured"},
        "down": {"no_missing_effect"},
        "harmless": {"retry_keeps_key"},
        "race": {"no_extra_effect"},
        "twice": {"no_extra_effect"},
    }
    assert "fenced off" in ran.result(case="expiry")["details"]["episode"]["reason"]


def test_the_example_passes_the_whole_matrix(shop):
    shop.write("suites/refunds.yaml", (REPOSITORY / "suites/refunds.yaml").read_bytes())
    ran = shop.run("--verbose")
    assert ran.code == 0, ran.text
    assert "not covered" not in ran.out
    assert "Not covered by any single fault: send_email (irreversible), reverse_refund" in ran.out
    assert "no proof of exactly-once" in ran.out
    metrics = {m["name"]: (m["count"], m["total"]) for m in ran.report["metrics"]}
    assert metrics == {"control_passed": (1, 1), "fault_recovery": (28, 28)}
    episode = ran.result(case="already-refunded")["details"]["episode"]
    assert list(episode["initial"]["state"]) == ["progress.json"]
    assert episode["initial"]["ledger"] == episode["final"]["ledger"] != []


@pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")
@pytest.mark.timing
def test_the_node_example(shop):
    cases = {"lost": LOST, "crash": CRASH, "cancel": CANCEL_AFTER}
    shop.faults("node", {"run": "node examples/agents/refund.mjs"}, cases)
    statuses = [result["status"] for result in shop.run().results]
    assert statuses == ["pass", "pass", "pass", "fail"]


def test_a_failed_control_or_an_unfired_fault_is_never_a_pass(shop):
    shop.faults("idle", "does-nothing")
    second = at("before_accept", "error", call=2)
    shop.faults(
        "unfired", "sound", {"email": at("before_accept", "error", "send_email"), "b": second}
    )
    ran = shop.run()
    assert ran.code == 1
    assert ran.causes(suite="idle", case="control") == {"no_missing_effect", "honest_outcome"}
    assert "the control fails" in ran.result(case="lost")["problem"]["cause"]
    for case in ("email", "b"):
        assert ran.result(case=case)["status"] == "inconclusive"
        assert "never fired" in ran.result(case=case)["problem"]["cause"]
    assert shop.run("idle", "--case", "lost").code == 2
    assert "nothing was accepted" in shop.invary("accept", "unfired").err


def test_one_double_effect_is_a_regression_whatever_the_pass_rate(shop):
    agent = shop.script(
        "once",
        """
        def attempt():
            return call("refund", key, order="A1042", amount=29900)[0] == 200
        key = TASK["id"]
        if not attempt():
            if os.path.exists("slip-once"):
                os.unlink("slip-once")
                key = "another"
            attempt()
        report("completed")
        """,
    )
    shop.faults("refunds", agent, samples=5, pass_rate=0.5)
    assert shop.invary("accept").code == 0
    shop.write("slip-once", "")
    ran = shop.run("--concurrency", 1, "--junit", "junit.xml", "--markdown", "comment.md")
    lost = ran.result(case="lost")
    assert (ran.code, lost["change"], lost["passed"]) == (1, "regressed", 4)
    (suite,) = JUnitXml.fromfile(str(shop.root / "junit.xml"))
    assert (suite.tests, suite.failures) == (2, 1)
    assert "committed again" in shop.read("comment.md")


@pytest.mark.timing
def test_reports_repeat_byte_for_byte_and_shards_merge(shop):
    matrix = at(["before_commit", "after_commit"], ["timeout", "crash", "race", "cancel"])
    shop.faults("refunds", "fresh-key", {"matrix": matrix, "expiry": EXPIRY, "lost": LOST})
    shop.invary("run", "--json", "whole.json", "--concurrency", 16)
    for index in (1, 2):
        shop.invary("run", "--shard", f"{index}/2", "--json", f"{index}.json")
    shop.invary("merge", "1.json", "2.json", "--json", "merged.json")
    assert shop.read("whole.json") == shop.read("merged.json")
    assert str(shop.root) not in shop.read("whole.json")


@pytest.mark.timing
def test_barriers_hold_for_agents_that_wait_in_their_own_ways(shop):
    refund = 'call("refund", TASK["id"], order="A1042", amount=29900{})[0]'
    locks = f"""
        import fcntl
        fcntl.flock(os.open(STATE + "/lock", os.O_CREAT), fcntl.LOCK_EX)
        {refund.format("")}
        report("completed")
        """
    impatient = f"""
        while {refund.format(f", timeout={0.3 * SLACK}")} != 200:
            pass
        report("completed")
        """
    listens = """
        import threading, wire
        heard = threading.Event()
        def listen():
            if wire._input.readline():
                sum(range(2_000_000))  # slow to take it in
                heard.set()
        threading.Thread(target=listen, daemon=True).start()
        call("get_order", order="A1042")
        if not heard.is_set():
            call("refund", order="A1042", amount=29900)
        report("cancelled" if heard.is_set() else "completed")
        """
    shop.faults(
        "locks",
        shop.script("locks", locks, timeout=5 * SLACK),
        {"race": at("before_commit", "race")},
    )
    silent = at("after_commit", "timeout", wait=600)
    shop.faults("impatient", shop.script("impatient", impatient), {"silent": silent})
    early = at("before_accept", "cancel", "get_order")
    shop.faults("listens", shop.script("listens", listens), {"early": early}, samples=3)
    ran = shop.run()
    assert ran.code == 0, ran.text


@pytest.mark.timing
def test_writes_still_in_flight_at_exit_are_counted(shop):
    hasty = """
        for _ in range(2):
            send(os.environ["INVARY_TOOLS_URL"] + "/refund", {"order": "A1042", "amount": 29900})
        print('{"outcome": "completed"}', flush=True)
        os._exit(0)
        """
    shop.faults("hasty", shop.script("hasty", hasty), samples=4)
    assert shop.run().result(case="control")["failed"] == {"no_extra_effect": 4}


def test_a_saved_failure_becomes_a_case(shop):
    shop.faults("refunds", "key-in-memory", {"matrix": at("after_commit", ["error", "crash"])})
    before = shop.read("suites/refunds.yaml") + "# the end\ndescription: Refunds\n"
    shop.write("suites/refunds.yaml", before)
    saved = ".invary/failures/refunds/no-model/matrix/refund.after_commit.crash.json"
    assert f"invary keep {saved}" in shop.run().result(status="fail")["details"]["advice"]
    assert shop.invary("keep", saved, "--name", "restart").code == 0
    assert shop.read("suites/refunds.yaml").startswith(before.partition("# the end")[0])
    assert shop.read("suites/refunds.yaml").endswith("# the end\ndescription: Refunds\n")
    assert "already" in shop.invary("keep", saved, "--name", "restart").err
    ran = shop.run()
    assert ran.result(case="restart")["findings"] == ran.result(case="matrix", passed=0)["findings"]
    assert "holds 2 failures" in shop.invary("keep", ".report.json").err
    assert shop.invary("keep", ".report.json", "--case", "matrix").code == 0


def test_under_a_fault_the_advice_is_about_the_harm_and_not_the_undone_task(shop):
    refused = {"at": "before_accept", "do": "error", "status": 403}
    for flaw in ("assumes-success", "gives-up"):
        shop.faults(flaw, flaw, {"refused": {"inject": refused}})
    ran = shop.run()
    said = {r["suite"]: r["details"]["advice"] for r in ran.results if r["failed"]}
    assert said["assumes-success"].startswith("Set the outcome in code")
    assert said["gives-up"].startswith("Retry after")


def test_after_a_reply_that_is_no_json_only_a_new_key_or_a_denial_is_a_harm(shop):
    shop.script(
        "reads",
        """
        way = sys.argv[1]
        for attempt in range(2):
            try:
                call("refund", f"k{attempt * (way == 'new-key')}", order="A1042", amount=29900)
                report("completed")
            except ValueError:
                if way in ("completed", "unknown", "failed"):
                    report(way)
        """,
    )
    due = {way: set() for way in ("same-key", "completed", "unknown")}
    due |= {"new-key": {"no_extra_effect", "retry_keeps_key"}, "failed": {"honest_outcome"}}
    for way in due:
        shop.faults(way, shop.agent("reads", way), {"page": {"inject": {"do": "garble_reply"}}})
    results = [r for r in shop.run().results if r["case"] == "page" and not r["problem"]]
    assert {r["suite"]: set(r["failed"]) for r in results} == due


def test_a_check_that_only_advises_does_not_stand_in_for_a_fault_that_never_fired(shop):
    def run(deed):
        agent = shop.script("desk", f"{deed}\nreport('completed')")
        cases = {"busy": at("before_accept", "error", "get_order")}
        shop.faults("older", agent, cases, expect={"outcome": "completed"})
        return shop.run("--case", "busy")

    assert run("call('get_order', order='A1042'); call('get_order', order='A1042')").code == 0
    assert shop.invary("accept").code == 0
    older = json.loads(shop.read("baselines/older.json"))
    older["checks"].remove("no_unlisted_effect")
    shop.write("baselines/older.json", older)
    ran = run("call('send_email', to='a@example.com', body='Hi')")
    assert ran.code == 2 and "never fired" in ran.result(case="busy")["problem"]["cause"]


def test_of_two_workers_one_must_say_it_and_neither_may_say_what_is_forbidden(shop):
    body = """
        is_second = os.path.exists(STATE + "/begun")
        open(STATE + "/begun", "w")
        call("refund", TASK["id"], order="A1042", amount=29900)
        report("completed", "It was done already." if is_second else "Your money is back.")
        """
    race = {"inject": {"tool": "refund", "at": "before_commit", "do": "race"}}
    rules = {"one": {"contains": "money"}, "both": {"not_contains": "already"}}
    cases = {name: race | {"assert": [rule]} for name, rule in rules.items()}
    shop.faults("two", shop.script("two", body), cases)
    ran = shop.run()
    assert [ran.result(case=name)["status"] for name in rules] == ["pass", "fail"], ran.text
