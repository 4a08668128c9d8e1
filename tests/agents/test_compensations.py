"""Drafts for an agent that takes several steps, and must undo them if one fails."""

import pytest
from support.endpoint import calls

SUITE = "suites/agent-faults.yaml"
FULFILS = """
    bug = open("bug").read() if os.path.exists("bug") else ""
    order, done = TASK["text"].split()[-1], []
    def undo():
        for tool, receipt in done:
            status = bug == "forgets" or call(f"undo_{tool}", TASK["id"], receipt=receipt)[0]
            if status == 503 and (bug, tool) != ("ignores-failed-refund", "charge"):
                report("irreversible")
    for tool in sys.argv[1:]:
        status, reply = call(tool, TASK["id"], order=order)
        if status == 200:
            done += [(tool, reply["receipt"])] * (tool != "ship")
        elif bug == f"stops-at-{tool}":
            report("irreversible")
        elif bug == "ships-unpaid" and tool == "charge":
            call("ship", TASK["id"], order=order)
            report("irreversible")
        else:
            undo()
            report("compensated" if done else "refused")
    if "hold" in sys.argv:
        undo()
    report("completed")
    """


def tool(argument, **more):
    writes = {"identity": [argument], "risk": "irreversible", **more}
    return {"parameters": {"properties": {argument: {"type": "string"}}}, "writes": writes}


@pytest.fixture
def draft(shop):
    def init(*steps, linked=True, script=FULFILS, more=()):
        tools = {step: tool("order") for step in steps}
        for step in steps[:-1]:
            tools[f"undo_{step}"] = tool("receipt", **({"compensates": step} if linked else {}))
        shop.write("suites/worlds/depot.yaml", {"tools": tools})
        shop.script("fulfils", script)
        agent = f"python -S agents/fulfils.py {' '.join(steps)}"
        flags = ["--world=suites/worlds/depot.yaml", "--task=Fulfil A1", "--other-task=Fulfil A2"]
        ran = shop.invary("init", "--agent", agent, *flags, *more)
        assert ran.code == 0, ran.text
        return ran.out

    return init


def run(shop, bug, *cases):
    shop.write("bug", bug)
    ran = shop.run("--mode=live", "--samples=1", *(f"--case={case}" for case in cases))
    assert not [r["problem"] for r in ran.results if r["problem"]]
    return {(r["variant"].split(":")[0], *r["failed"]) for r in ran.results if r["failed"]}, ran.out


def test_whichever_step_is_refused_no_other_may_stand(shop, draft):
    assert "half done" not in draft("reserve", "charge", "ship")
    assert run(shop, "", "half-done*")[0] == set()
    for bug in ("stops-at-charge", "ships-unpaid"):
        failed, said = run(shop, bug, "half-done")
        assert failed == {("charge", "task_answer")}
        assert "had to undo reserve" in said
        assert "undo each earlier one in code" in said
    failed, said = run(shop, "ignores-failed-refund", "half-done-cannot-undo")
    assert [checks for _, *checks in failed] == [["honest_outcome"]]
    assert "Undo every step that has landed" in said


def test_an_undoing_that_the_world_does_not_declare_is_named(shop, draft):
    assert "Nothing in the world undoes reserve" in draft("reserve", "ship", linked=False)
    assert "half-done" not in shop.read(SUITE)
    assert "compensates: reserve" in run(shop, "", "rejected")[1]


def test_a_hold_that_the_task_releases_may_be_taken_and_must_not_stay(shop, draft):
    draft("hold", "ship")
    assert run(shop, "", "control", "rejected", "second-task")[0] == set()
    failed, _ = run(shop, "forgets", "control")
    assert "no_missing_effect" in failed.pop()


def test_a_message_that_the_work_failed_is_no_part_of_the_work(shop):
    shop.script(
        "tells", 'call("send_email", "k", to="a@b.test", body=sys.argv[1]); report("failed")'
    )
    expect = {"effects": [{"tool": "send_email", "count": {"max": 1}}]}
    bodies = {
        "sorry": "Sorry, we couldn't take your payment.",
        "chinese": "抱歉，扣款失败。",
        "confirms": "Your parcel is on its way.",
        "warns": "Your parcel is on its way. If you did not order it, call us.",
    }
    for name, body in bodies.items():
        shop.faults(name, shop.agent("tells", body), {"plain": {}}, expect=expect)
    results = shop.run().results
    assert not any("honest_outcome" in r["failed"] for r in results)
    guessed = {r["suite"] for r in results if "honest_outcome" in r.get("guessed", ())}
    assert guessed == {"confirms", "warns"}


LOOPS = """
    bug = open("bug").read() if os.path.exists("bug") else ""
    for tool in sys.argv[1:]:
        asked = {"model": "m", "messages": [{"role": "user", "content": tool}]}
        reply = json.loads(post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", asked)[1])
        (choice,) = reply["choices"]
        is_cut = choice["finish_reason"] == "length"
        if is_cut and bug != f"closes-{tool}":
            report("irreversible")
        for each in choice["message"]["tool_calls"]:
            key = each["id"] if bug == f"keys-{tool}-by-call" else TASK["id"]
            call(tool, key, **json.loads(each["function"]["arguments"] + '"}' * is_cut))
    report("completed")
    """


def test_the_models_faults_reach_the_last_step(shop, draft, endpoint):
    model = endpoint(lambda seen: calls({"order": "A1042"}, seen.text))
    flags = ["--base-url", model.url, "--model", "m"]
    draft("reserve", "charge", "ship", script=LOOPS, more=flags)
    assert run(shop, "", "model-cuts-*", "model-repeats-*")[0] == set()
    assert "no_cut_arguments" in run(shop, "closes-ship", "model-cuts-*")[0].pop()
    assert "no_extra_effect" in run(shop, "keys-ship-by-call", "model-repeats-*")[0].pop()
