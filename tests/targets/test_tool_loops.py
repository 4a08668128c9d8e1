"""Whole tool loops in contract cases, and exact expectations."""

import asyncio
import json

import pytest
from msgspec.structs import replace
from support.endpoint import Raw, error
from wire.formats import WIRES, Call, respond, results_in

from invary_ci.calls.client import Client, Limits
from invary_ci.checks.invariants import CheckSettings
from invary_ci.common.errors import InvaryError
from invary_ci.kinds.loader import load_suites
from invary_ci.project.config import load_project
from invary_ci.run.job import Options, Resources
from invary_ci.run.loop import sample_once

TOKYO, OSLO = '{"location": "Tokyo"}', '{"location": "Oslo"}'
ASK = {"input": "Weather in Tokyo?", "expect": {"call": "get_weather"}}
ANSWERED = {"result": {"celsius": 21}, "expect": {"call": None}, "answer": {"contains": 21}}


def thinker(seen):
    """Calls, and then repeats the results. Like DeepSeek, it demands its reasoning back."""
    if not results_in(seen):
        return respond(seen, [Call("get_weather", TOKYO)], reasoning="I must look it up.")
    if "I must look it up." not in json.dumps(seen.body):
        return error(400, message="the reasoning must be passed back")
    return respond(seen, text=" ".join(result for _, result in results_in(seen)))


def then(first, second):
    return lambda seen: second(seen) if results_in(seen) else first(seen)


def calling(*arguments, **keys):
    return lambda seen: respond(seen, [Call("get_weather", text, **keys) for text in arguments])


@pytest.fixture
def hold(project, endpoint):
    """One sample of a case, without the cost of a process."""

    def run(answer, case, settings=None, check_settings=None):
        server = endpoint(answer)
        project.providers(settings, p=server)
        project.contract({"tokyo": case})
        (suite,) = load_suites(load_project(project.root))

        async def converse():
            client = Client(suite.providers[0], Limits())
            own = replace(
                load_project(project.root), check_settings=check_settings or CheckSettings()
            )
            resources = Resources(own, Options(mode="live"), {"p": client})
            try:
                return await sample_once(suite.target, suite.cases[0], client.provider, resources)
            finally:
                await client.aclose()

        judged = asyncio.run(converse())
        return judged, [(f.check, f.evidence) for f in judged.findings if f.is_cause], server.seen

    return run


def test_a_loop_is_recorded_and_replayed_in_every_format(project, endpoint):
    server = endpoint(thinker)
    own = {"base_url": server.url, "model": "m"}
    providers = {wire: own | {"wire": wire} for wire in WIRES}
    providers |= {f"mute-{w}": own | {"wire": w, "echo_reasoning": "never"} for w in WIRES}
    project.write("invary.yaml", {"providers": providers})
    project.contract({"tokyo": ASK | {"then": [ANSWERED]}}, stream="both", samples=2)
    assert "in tool loops" in project.invary("run", "--mode", "record", "--dry-run").out
    recorded, replayed = project.run("--mode", "record"), project.run()
    assert len(server.seen) == replayed.report["calls"]["replayed"] == 6 * 2 * 2 * 2
    for ran in (recorded, replayed):
        for result in ran.results:
            is_mute = result["provider"].startswith("mute")
            checks = [finding["check"] for finding in result["findings"]]
            assert checks == (["accepts_own_turn"] if is_mute else [])
    assert "turn 2: the provider refused its own previous turn: HTTP 400" in replayed.out


@pytest.mark.parametrize("stream", [{}, {"stream": True}])
def test_the_turn_goes_back_as_it_came(hold, stream):
    def first(seen):
        return respond(seen, [Call("get_weather", TOKYO, "a")], reasoning="Hm.")

    def sent(wire):
        case = ASK | stream | {"tool_choice": "required", "then": {"result": "sun"}}
        _, found, seen = hold(then(first, lambda s: respond(s, text="Sun.")), case, {"wire": wire})
        assert found == []
        assert "tool_choice" in seen[0].body and "tool_choice" not in seen[1].body
        return (seen[1].body.get("messages") or seen[1].body["input"])[1:]

    function = {"name": "get_weather", "arguments": TOKYO}
    call = {"id": "a", "type": "function", "function": function}
    assert sent("chat") == [
        {"role": "assistant", "content": None, "reasoning_content": "Hm.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "sun"},
    ]
    assert [message["content"] for message in sent("messages")] == [
        [
            {"type": "thinking", "thinking": "Hm.", "signature": "signed"},
            {"type": "tool_use", "id": "a", "name": "get_weather", "input": {"location": "Tokyo"}},
        ],
        [{"type": "tool_result", "tool_use_id": "a", "content": "sun"}],
    ]
    assert [(item["type"], item.get("call_id")) for item in sent("responses")] == [
        ("reasoning", None),
        ("function_call", "a"),
        ("function_call_output", "a"),
    ]


@pytest.mark.parametrize(
    ("preset", "has_key"), [("deepseek", True), ("kimi", True), ("glm", False)]
)
def test_only_presets_that_demand_it_get_an_empty_reasoning(hold, preset, has_key):
    _, _, seen = hold(calling(TOKYO), ASK | {"then": {"result": "sun"}}, {"preset": preset})
    assert ("reasoning_content" in seen[1].body["messages"][1]) == has_key


def test_each_parallel_call_gets_its_own_result_over_several_turns(hold, project):
    project.write("suites/data/oslo.txt", "snow\n")
    oslo = {
        "call": "get_weather",
        "args": {"location": "Oslo"},
        "result": {"file": "data/oslo.txt"},
    }
    steps = [{"results": [oslo], "result": "1.10"}, {"result": [1, None]}]
    _, found, seen = hold(calling(TOKYO, OSLO), ASK | {"then": steps})
    assert found == []
    assert [text for _, text in results_in(seen[2])] == ["1.10", "snow", "[1, null]", "[1, null]"]


@pytest.mark.parametrize(
    ("answer", "step", "check", "said"),
    [
        (calling(TOKYO, id="a"), {}, "call_envelope", 'turn 2: get_weather: the id "a" was an'),
        (then(calling(TOKYO), calling("{'a'}")), {}, "valid_json", "turn 2: "),
        (then(calling(TOKYO), respond), {}, "has_answer", "no text and no call"),
        (calling(TOKYO), {"expect": {"call": None}}, "expected_call", "turn 2: expected no call"),
        (thinker, {"answer": {"contains": "rain"}}, "expected_answer", 'holds "rain", got "sun"'),
        (calling("{'a'}"), {}, "valid_json", "turn 1: "),
        (lambda seen: respond(seen, text="No."), {}, "expected_call", "expected a call to answer"),
    ],
)
def test_each_turn_is_judged_and_a_failed_one_ends_the_loop(hold, answer, step, check, said):
    _, found, seen = hold(answer, {"input": "Tokyo?", "then": {"result": "sun", **step}})
    ((failed, evidence),) = found
    assert (failed, said in evidence) == (check, True)
    assert len(seen) == int(evidence[len("turn ")])


def test_a_call_with_no_scripted_result_is_a_finding(hold):
    results = [{"call": "get_weather", "args": {"location": "Tokyo"}, "result": "sun"}]
    _, found, _ = hold(calling(OSLO), ASK | {"then": {"results": results}})
    assert found == [("expected_call", f"turn 1: no result is scripted for get_weather({OSLO})")]


@pytest.mark.parametrize(
    ("response", "off", "kind"),
    [
        (error(503), (), "outage"),
        (error(400, message="This model's maximum context length is 8 tokens"), (), "refused"),
        (error(400), ("accepts_own_turn",), "unjudgeable"),
    ],
)
def test_a_turn_that_was_not_judged_neither_fails_nor_passes(hold, response, off, kind):
    answer, check_settings = (
        then(calling(TOKYO), lambda _: response),
        CheckSettings(off=frozenset(off)),
    )
    judged, found, _ = hold(
        answer, ASK | {"then": {"result": "sun"}}, check_settings=check_settings
    )
    assert (found, judged.problem.kind) == ([], kind)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([TOKYO], None),
        (['{"location": "Tokyo", "unit": "celsius"}'], "$.unit: expected it to be absent"),
        ([TOKYO, OSLO], "expected exactly 1 call, got 2"),
    ],
)
def test_an_exact_expectation_allows_nothing_more(hold, arguments, said):
    expect = {"call": "get_weather", "args": {"location": "Tokyo"}}
    assert hold(calling(*arguments), ASK | {"expect": expect})[1] == []
    _, found, _ = hold(calling(*arguments), ASK | {"expect": expect | {"exact": True}})
    assert [said in evidence for _, evidence in found] == ([True] if said else [])


@pytest.mark.parametrize(
    ("case", "said"),
    [
        ({"then": []}, "`then` is empty"),
        ({"then": [{"expect": {"call": None}}]}, "has no result"),
        ({"then": [{"reslut": 1}]}, "Did you mean `result`?"),
        ({"then": [{"results": [{"call": "get_wether", "result": 1}]}]}, "`get_weather`"),
        ({"then": [{"result": 1, "answer": {"contains": ""}}]}, "checks nothing"),
        ({"then": [ANSWERED, ANSWERED]}, "there is none to answer"),
        ({"expect": {"call": "get_weather", "exact": True}}, "remove `exact`"),
    ],
)
def test_a_loop_that_could_never_run_is_refused_with_its_line(project, case, said):
    project.contract({"tokyo": ASK | case}, providers=["kimi"])
    with pytest.raises(InvaryError, match=said) as raised:
        load_suites(load_project(project.root))
    assert (raised.value.file, raised.value.line > 1) == ("suites/weather.yaml", True)


def test_fragments_of_reasoning_go_back_whole_and_older_cassettes_match(project, endpoint):
    block = {"type": "reasoning.text", "index": 0}
    sealed = [{"type": "reasoning.encrypted", "index": 0, "data": data} for data in "ab"]
    fragments = [
        block | {"text": "Let"},
        block | {"text": " me"},
        block | {"signature": "s"},
        *sealed,
    ]
    call = {"index": 0, "id": "a", "type": "function"}
    call["function"] = {"name": "get_weather", "arguments": '{"location": "Tokyo"}'}
    deltas = [*({"reasoning_details": [each]} for each in fragments), {"tool_calls": [call]}]
    choices = [*({"delta": each} for each in deltas), {"delta": {}, "finish_reason": "tool_calls"}]
    usage = {"prompt_tokens": 1, "completion_tokens": 1}
    chunks = [{"choices": [{"index": 0, **choice}], "usage": usage} for choice in choices]
    stream = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
    server = endpoint(then(lambda _: Raw(stream), lambda seen: respond(seen, text="Sun.")))
    project.providers(p=server)
    project.contract({"tokyo": ASK | {"then": {"result": "sun"}}}, stream=True, samples=1)
    recorded = project.run("--mode", "record")
    whole = [block | {"text": "Let me", "signature": "s"}, *sealed]
    assert server.seen[1].body["messages"][1]["reasoning_details"] == whole, recorded.text

    def stored(value):
        return json.dumps(json.dumps(value, separators=(",", ":")))[1:-1]

    cassette = project.read("cassettes/weather/p/tokyo.json")
    assert stored(whole) in cassette
    of_format_1 = cassette.replace(stored(whole), stored(fragments)).replace('"run": 1,', "")
    of_format_1 = of_format_1.replace('"invary": 3', '"invary": 1')
    project.write("cassettes/weather/p/tokyo.json", of_format_1)
    replayed = project.run()
    assert (replayed.result()["problem"], replayed.report["calls"]["replayed"]) == (None, 2)
