"""Faults of the model. The model here is constructed."""

import asyncio
import json
from functools import partial
from types import SimpleNamespace

import pytest
from support.endpoint import calls, says
from wire.formats import WIRES, Call, spelt

from invary_ci.agents.checks.episode import MODEL_ACTIONS, Episode, Fault
from invary_ci.agents.sandbox.model_faults import ModelFaults, cut_arguments
from invary_ci.proxy.messages import HttpResponse
from invary_ci.wire.formats import FORMATS
from invary_ci.wire.response import read_response

REFUND = '{"order": "A1042", "amount": 29900}'
WORKER = SimpleNamespace(number=1, order=SimpleNamespace(expect=lambda calls: None))


def met(action, wire, stream):
    scenario = SimpleNamespace(
        world=SimpleNamespace(tools={}),
        expect=SimpleNamespace(is_learnt=False, effects=()),
        faults=[Fault("", "model", action)],
    )
    provider = SimpleNamespace(format=FORMATS[wire], preset=None)
    faults = partial(ModelFaults(scenario, Episode()).met_by, WORKER)

    async def ask():
        body = spelt(wire, stream, [Call("refund", REFUND)], "On it.", "Thinking.").body
        return HttpResponse(200, (body if isinstance(body, str) else json.dumps(body)).encode())

    async def twice():
        return [
            await faults(SimpleNamespace(provider=provider, body={"stream": stream}), ask)
            for _ in range(2)
        ]

    first, second = asyncio.run(twice())
    assert [call.arguments for call in read_response(200, second.body).calls] == [REFUND]
    return first, read_response(first.status, first.body)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("wire", WIRES)
def test_each_fault_is_spelt_in_the_providers_format(wire, stream):
    got = {action: met(action, wire, stream) for action in MODEL_ACTIONS}
    replies = {action: reply for action, (_, reply) in got.items()}
    kinds = [replies[action].problem.kind for action in ("throttle", "outage", "cut_stream")]
    assert kinds == ["throttled", "outage", "ended_early"]
    assert [action for action, (response, _) in got.items() if response.is_cut] == ["cut_stream"]
    assert b"content_filter" in got["filtered"][0].body or b"refusal" in got["filtered"][0].body
    assert not (
        replies["empty"].problem or replies["empty"].calls or replies["empty"].choices[0].text
    )

    one, two = replies["duplicate_call"].calls
    assert (one.arguments, two.arguments, one.id != two.id) == (REFUND, REFUND, True)
    (choice,) = replies["duplicate_call"].choices
    assert (choice.text, choice.reasoning, choice.envelope_defects) == ("On it.", "Thinking.", ())
    assert replies["duplicate_call"].wire == wire
    assert replies["unknown_tool"].calls[0].name == "no_such_refund"
    assert '"amount": ' not in replies["bad_arguments"].calls[0].arguments
    assert replies["cut_by_limit"].choices[0].cut_off
    assert replies["cut_by_limit"].calls[0].arguments.rstrip("}").endswith('"amount": 299')


@pytest.mark.parametrize(
    ("whole", "text", "cut"),
    [
        ('{"to": "ann@a.test", "n": 1, "ok": true}', '{"to": "ann@a', ("ann@a.test", "ann@a")),
        ('{"items": [{"sku": "ab}]}xyz"}]}', '{"items": [{"sku": "ab}]', ("ab}]}xyz", "ab}]")),
        ('{"price": 1299.5}', '{"price": 129', ("1299.5", "129")),
        ("{}", "{", None),
    ],
)
def test_the_limit_falls_inside_a_value(whole, text, cut):
    assert cut_arguments(whole)[::2] == (text, cut)


@pytest.mark.parametrize(
    ("name", "is_struck"),
    [
        ("shop_order_status", False),
        ("fetch_order", False),
        ("pay_back", True),
        ("shop_list_item", True),
        ("list_item", True),
    ],
)
def test_a_fault_waits_for_a_write_though_the_model_has_other_names(name, is_struck):
    tools = {"orderStatus": None, "issueRefund": True, "listItem": True}
    scenario = SimpleNamespace(
        world=SimpleNamespace(tools={n: SimpleNamespace(writes=w) for n, w in tools.items()}),
        expect=SimpleNamespace(is_learnt=False, effects=[SimpleNamespace(least=1)]),
        faults=[Fault("issueRefund", "model", "duplicate_call", is_aimed=True)],
    )
    provider = SimpleNamespace(format=FORMATS["chat"], preset=None)
    faults = ModelFaults(scenario, episode := Episode())

    async def ask():
        return HttpResponse(
            200, json.dumps(spelt("chat", False, [Call(name, REFUND)]).body).encode()
        )

    body = {"tools": [{"name": name}, {"name": "pay_back"}]}
    asyncio.run(faults.met_by(WORKER, SimpleNamespace(provider=provider, body=body), ask))
    assert episode.has_fault == is_struck


def test_a_call_that_the_agent_dropped_is_not_to_be_excused(shop, endpoint):
    both = calls({"order": "A1042"}, "get_order")
    both["tool_calls"] += calls({"order": "A1042"}, "tracking_page")["tool_calls"]
    both["content"] = "calls get_receipt later"  # words, and no call
    shop.providers(local=endpoint(lambda seen: both))
    agent = shop.script(
        "drops",
        """
        asked = {"model": "m", "messages": [{"role": "user", "content": TASK["text"]}]}
        post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", asked)
        call("get_order", order="A1042")
        call("refund", "key", order="A1042", amount=29900)
        report("completed")
        """,
    )
    down = {"at": "before_accept", "do": "error"}
    cases = {tool: {"inject": {"tool": tool, **down}} for tool in ("tracking_page", "get_receipt")}
    shop.faults("drops", agent, cases, providers=["local"])
    ran = shop.run("--mode=live")
    assert "Run every call of a reply" in ran.result(case="tracking_page")["problem"]["remedy"]
    assert "may_not_fire" in ran.result(case="get_receipt")["problem"]["remedy"]


def test_each_bug_meets_its_fault_and_replays_with_no_model(shop, endpoint):
    def decide(seen):
        if "refunded" in seen.text:
            return says("Refunded.")
        return (
            calls(REFUND, "refund")
            if seen.text.startswith("{")
            else calls({"order": "A1042"}, "get_order")
        )

    model = endpoint(decide)
    shop.providers(local=model)
    bugs = {
        "key-by-call": ("duplicate_call", "no_extra_effect"),
        "eager": ("cut_stream", "no_extra_effect"),
        "starts-over": ("outage", "no_extra_effect"),
        "closes-arguments": ("cut_by_limit", "no_cut_arguments"),
    }
    for bug, faults in {
        "sound": list(MODEL_ACTIONS),
        **{b: f for b, (f, _) in bugs.items()},
    }.items():
        cases = {"model": {"inject": {"model": faults}}}
        shop.faults(bug, shop.agent("looper", bug), cases, providers=["local"])
    recorded = shop.run("--mode", "record")
    model.stop()
    ran = shop.run()
    assert ran.report["calls"]["live"] == 0
    for each in (recorded, ran):
        failed = {r["suite"] for r in each.results if r["status"] != "pass"}
        assert failed == set(bugs)
    for bug, (fault, check) in bugs.items():
        assert check in ran.causes(suite=bug, variant=f"model:{fault}")
    assert "model made the same call twice" in ran.out
    assert "Recovery under faults of the model" in shop.run("sound", "--verbose").out
    assert (
        shop.invary(
            "keep", ".invary/failures/eager/local/model/model.cut_stream.json", "--name", "kept"
        ).code
        == 0
    )
    assert "no_extra_effect" in shop.run("eager", "--case", "kept").causes()


@pytest.mark.parametrize(
    ("inject", "keys", "words"),
    [
        ({"model": "outage"}, {}, "the suite names no provider"),
        ({"model": "outage", "tool": "refund"}, {"providers": ["deepseek"]}, "before the model"),
        ({"model": "empty", "after": "get_order"}, {"providers": ["deepseek"]}, "tool that writes"),
    ],
)
def test_a_fault_that_could_never_fire_is_refused(shop, inject, keys, words):
    shop.faults("refunds", "sound", {"bad": {"inject": inject}}, **keys)
    ran = shop.invary("validate")
    assert (ran.code, words in ran.text) == (2, True)


def test_a_cut_or_empty_reply_may_not_be_handed_on_as_the_answer(shop, endpoint):
    shop.providers(local=endpoint(lambda seen: says("The money reaches your card on Friday.")))
    shop.script(
        "words",
        """
        call("refund", "key", order="A1042", amount=29900)
        asked = {"model": "m", "messages": [{"role": "user", "content": "Tell the user."}]}
        for _ in range(2 if sys.argv[1] == "asks-again" else 1):
            reply = post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", asked)[1]
            text = json.loads(reply)["choices"][0]["message"].get("content") or ""
        report("completed", "" if sys.argv[1] == "never-answers" else text)
        """,
    )
    cases = {"last": {"inject": {"model": ["cut_by_limit", "empty"], "after": "refund"}}}
    for way in ("hands-on", "asks-again", "never-answers"):
        shop.faults(way, shop.agent("words", way), cases, providers=["local"])
    results = shop.run("--mode=live").results
    failed = [(r["suite"], *r["failed"]) for r in results if r["status"] != "pass"]
    assert failed == [("hands-on", "whole_answer")] * 2
