"""Messages and Responses replies: read by their bytes, and judged like any other."""

import json

import pytest
from wire.formats import WIRES, Call, spelt, sse

from invary_ci.calls.captures.reading import read_capture
from invary_ci.checks.invariants import CheckSettings
from invary_ci.checks.replies.contract import Contract
from invary_ci.checks.replies.judge import judge_reply
from invary_ci.checks.schema import compile_schema
from invary_ci.wire.response import read_response

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
GOOD = '{"city": "北京"}'
NEW_WIRES = WIRES[1:]


def text_of(wire, stream, *calls, **more):
    body = spelt(wire, stream, calls, **more).body
    return body if isinstance(body, str) else json.dumps(body)


def read(text, status=200):
    return read_response(status, text.encode())


def causes(text):
    reply = read(text)
    assert reply.problem is None
    findings = judge_reply(
        reply, Contract({"weather": compile_schema(CITY)}), CheckSettings()
    ).findings
    return {finding.check for finding in findings if finding.is_cause}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("wire", WIRES)
class TestEveryFormatAlike:
    def test_a_turn_reads_the_same(self, wire, stream):
        calls = Call("weather", GOOD, "a"), Call("weather", '{"city": "Oslo"}', "b")
        reply = read(text_of(wire, stream, *calls, text="Looking.", reasoning="Two cities."))
        (choice,) = reply.choices
        assert [Call(c.name, c.arguments, c.id) for c in choice.calls] == list(calls)
        assert (choice.text, choice.reasoning) == ("Looking.", "Two cities.")
        assert (reply.wire, reply.input_tokens, reply.output_tokens) == (wire, 100, 10)
        assert choice.envelope_defects == ()

    @pytest.mark.parametrize(
        ("calls", "found"),
        [
            ([Call("weather", GOOD)], set()),
            ([Call("weather", '{"city": 7}')], {"arg_types"}),
            ([Call("weather", "{}")], {"required_fields"}),
            ([Call("weather", '{"city": "a", "city": "b"}')], {"valid_json"}),
            ([Call("weather", '{"city": NaN}')], {"valid_json"}),
            ([Call("weather", '["a"]')], {"valid_json"}),
            ([Call("wether", GOOD)], {"known_tool"}),
            ([Call("weather", GOOD, "")], {"call_envelope"}),
            ([Call("weather", GOOD, "a"), Call("weather", GOOD, "a")], {"call_envelope"}),
        ],
    )
    def test_a_fault_belongs_to_the_same_check(self, wire, stream, calls, found):
        assert causes(text_of(wire, stream, *calls)) == found

    def test_a_leaked_call_is_found(self, wire, stream):
        leak = f'<tool_call>{{"name": "weather", "arguments": {GOOD}}}</tool_call>'
        assert causes(text_of(wire, stream, text=leak)) == {"no_leaked_call"}


@pytest.mark.parametrize(
    ("wire", "stream", "old", "new"),
    [
        ("messages", False, GOOD, json.dumps(GOOD)),
        ("messages", False, '"input"', '"arguments"'),
        ("messages", False, '"type": "tool_use"', '"type": "text"'),
        ("messages", True, '"index": 1', '"index": 0'),
        (
            "messages",
            True,
            '"content_block_delta", "index": 1',
            '"content_block_delta", "index": 2',
        ),
        ("responses", False, '"call_id"', '"callId"'),
        ("responses", False, json.dumps(GOOD), GOOD),
        ("responses", True, '"output_index": 1', '"output_index": 0'),
        ("responses", True, '"delta": "{\\"city\\": \\"北', '"delta": "{\\"city\\": \\"南'),
    ],
)
def test_a_breach_of_the_format_is_an_envelope_fault(wire, stream, old, new):
    text = text_of(wire, stream, Call("weather", GOOD), text="Looking.")
    assert old in text and causes(text) == set()
    assert "call_envelope" in causes(text.replace(old, new))


def test_a_responses_stream_may_leave_out_its_output_its_deltas_or_its_indexes():
    events = [
        json.loads(line[6:])
        for line in text_of("responses", True, Call("weather", GOOD)).split("\n")
        if line.startswith("data: ")
    ]
    no_output = [*events[:-1], {**events[-1], "response": {"status": "completed"}}]
    emptied = [*events[:-1], {**events[-1], "response": {"status": "completed", "output": []}}]
    # The call is still read and sound, but the openai SDK believes an empty list.
    assert causes("".join(sse(*emptied))) == {"client_protocol"}
    no_deltas = [event for event in events if "delta" not in event]
    by_id = [{**event, "output_index": None, "item_id": "item_0"} for event in events]
    for listed in (no_output, no_deltas, by_id):
        assert causes("".join(sse(*listed))) == set()
        assert [call.arguments for call in read("".join(sse(*listed))).calls] == [GOOD]


@pytest.mark.parametrize("wire", NEW_WIRES)
def test_a_stream_cut_at_any_point_before_its_end_is_never_whole(wire):
    text = text_of(wire, True, Call("weather", GOOD))
    end = text.index("event: message_delta" if wire == "messages" else "event: response.completed")
    assert {read(text[:at]).problem.kind for at in range(7, end, 7)} == {"ended_early"}


@pytest.mark.parametrize(
    ("wire", "old", "new"),
    [
        ("messages", '"stop_reason": "tool_use"', '"stop_reason": "max_tokens"'),
        ("responses", '"status": "completed"', '"status": "incomplete"'),
    ],
)
def test_no_arguments_are_not_taken_for_empty_ones_at_the_token_limit(wire, old, new):
    contract = Contract({"now": compile_schema({"type": "object"})})
    text = text_of(wire, True, Call("now", ""))
    assert judge_reply(read(text), contract, CheckSettings()).findings == ()
    first, *_ = judge_reply(read(text.replace(old, new)), contract, CheckSettings()).findings
    assert (first.check, "token limit" in first.evidence) == ("valid_json", True)


START = {"type": "message_start", "message": {}}
FAILED = {"status": "failed", "error": {"code": "rate_limit_exceeded", "message": "slow down"}}
FILTERED = {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (529, {"type": "error", "error": {"type": "overloaded_error"}}, "outage"),
        (400, {"error": {"message": "Your credit balance is too low to go on"}}, "balance"),
        (200, [START, {"type": "error", "error": {"type": "overloaded_error"}}], "outage"),
        (200, {"type": "message", "content": [], "stop_reason": "refusal"}, "filtered"),
        (200, [{"type": "response.failed", "response": FAILED}], "throttled"),
        (
            200,
            [{"type": "response.created"}, {"type": "error", "code": 1, "message": "x"}],
            "outage",
        ),
        (200, {"object": "response", "output": [], **FILTERED}, "filtered"),
        (200, {"object": "response", "status": "completed"}, "unreadable"),
    ],
)
def test_errors_are_problems_and_no_findings(status, body, kind):
    text = "".join(sse(*body)) if isinstance(body, list) else json.dumps(body)
    assert read(text, status).problem.kind == kind


@pytest.mark.parametrize("wire", NEW_WIRES)
def test_no_value_in_any_place_crashes_a_reader(wire):
    def damaged(value):
        yield from (None, 7, "x", [], [None], {}, {"type": []})
        steps = range(len(value)) if isinstance(value, list) else value
        for step in steps if isinstance(value, dict | list) else ():
            for other in damaged(value[step]):
                copy = value.copy()
                copy[step] = other
                yield copy

    turn = {"text": "Hi", "reasoning": "Hm"}
    lines = text_of(wire, True, Call("weather", GOOD), **turn).split("\n")
    events = [json.loads(line[6:]) for line in lines if line.startswith("data: ")]
    bodies = map(json.dumps, damaged(json.loads(text_of(wire, False, Call("w", GOOD), **turn))))
    streams = (
        "".join(f"data: {json.dumps(event)}\n\n" for event in listed)
        for listed in damaged(events)
        if isinstance(listed, list)
    )
    for reply in map(read, (*bodies, *streams)):
        assert reply.choices or reply.problem


USE = {"type": "tool_use", "id": "a", "name": "weather", "input": {"city": "北京"}}
ITEM = {"type": "function_call", "call_id": "a", "name": "weather", "arguments": GOOD}


@pytest.mark.parametrize(
    "saved",
    [
        USE,
        {"role": "assistant", "content": [USE]},
        {"type": "assistant", "message": {"role": "assistant", "content": [USE]}},
        ITEM,
        [{"type": "reasoning", "summary": []}, ITEM, {"type": "function_call_output"}],
    ],
)
def test_a_part_of_a_reply_as_logs_keep_it_is_a_trace(project, saved):
    traced = read_capture(project.write("t.json", saved), "t.json")
    assert [(c.id, c.arguments) for each in traced for c in each.reply.calls] == [("a", GOOD)]
    assert not any(choice.envelope_defects for each in traced for choice in each.reply.choices)


@pytest.mark.parametrize("as_lines", [False, True])
@pytest.mark.parametrize("wire", NEW_WIRES)
def test_each_stream_of_a_log_is_judged(project, wire, as_lines):
    text = "".join(text_of(wire, True, Call("weather", given)) for given in (GOOD, "{'a'}", GOOD))
    if as_lines:
        text = "\n".join(line[6:] for line in text.split("\n") if line.startswith("data: "))
    project.write("t.log", text.encode())
    project.write("s.json", [{"name": "weather", "input_schema": CITY}])
    ran = project.reported("check", "--trace", "t.log", "--schema", "s.json")
    assert [result["status"] for result in ran.results] == ["pass", "fail", "pass"]


@pytest.mark.parametrize(
    ("wire", "tools", "choice", "code"),
    [
        ("messages", [{"name": "weather", "type": "bash_20250124"}], {"type": "any"}, 0),
        ("messages", [{"name": "weather", "input_schema": CITY}], {"type": "none"}, 1),
        ("responses", [{"type": "web_search"}, {"name": "weather", "parameters": CITY}], None, 0),
        (
            "responses",
            [
                {
                    "type": "namespace",
                    "name": "n",
                    "tools": [{"name": "weather", "parameters": CITY}],
                }
            ],
            "required",
            0,
        ),
    ],
)
def test_a_recorded_request_gives_the_contract(project, wire, tools, choice, code):
    response = json.loads(text_of(wire, False, Call("weather", GOOD)))
    project.write(
        "t.json", {"request": {"tools": tools, "tool_choice": choice}, "response": response}
    )
    assert project.invary("check", "--trace", "t.json").code == code


def test_real_recordings_give_the_calls_in_their_index(shared_data):
    folder = shared_data / "recordings"
    index = [
        e for e in json.loads((folder / "index.json").read_text()) if e["wire"] != "openai-chat"
    ]
    assert len(index) == 10
    for entry in index:
        (traced,) = read_capture(folder / entry["folder"] / entry["trace"], "trace")
        reply, wanted = traced.reply, entry["tool_calls"]
        assert (reply.problem, reply.model) == (None, entry["served_model"])
        assert entry["wire"].endswith(reply.wire)
        assert [(c.id, c.name) for c in reply.calls] == [(c["id"], c["name"]) for c in wanted]
        for call, listed in zip(reply.calls, wanted, strict=True):
            assert listed["arguments_raw"] in (None, call.arguments)
        request = json.loads((folder / entry["folder"] / "request.json").read_text())
        tools = {
            tool["name"]: compile_schema(tool.get("parameters") or tool["input_schema"])
            for tool in request["tools"]
        }
        assert judge_reply(reply, Contract(tools), CheckSettings()).findings == ()
