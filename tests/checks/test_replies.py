"""Each contract check, with a fault that it catches and a near miss that it lets through."""

import json

import pytest
from support.endpoint import calls, completion, says

from invary_ci.checks.invariants import CheckSettings
from invary_ci.checks.replies.contract import Contract
from invary_ci.checks.replies.expectation import ExpectedCall
from invary_ci.checks.replies.judge import judge_reply
from invary_ci.checks.schema import compile_schema
from invary_ci.wire.formats import read_request
from invary_ci.wire.response import read_response

ORDER = {
    "type": "object",
    "$defs": {
        "line": {
            "type": "object",
            "properties": {
                "sku": {"type": "string"},
                "price": {"type": "number", "multipleOf": 0.01},
            },
            "required": ["sku"],
        }
    },
    "properties": {
        "id": {"type": "integer"},
        "lines": {"type": "array", "items": {"$ref": "#/$defs/line"}},
        "gift": {"anyOf": [{"$ref": "#/$defs/line"}, {"type": "null"}]},
        "note": {"type": "string", "nullable": True, "maxLength": 5},
        "code": {"type": ["string", "null"], "pattern": r"^\d{3}$"},
        "day": {"type": "string", "format": "date"},
        "speed": {"type": "string", "enum": ["slow", "fast"]},
        "tags": {"type": "object"},
        "pay": {
            "oneOf": [
                {
                    "type": "object",
                    "properties": {"by": {"const": "card"}, "pan": {"type": "string"}},
                    "required": ["by", "pan"],
                },
                {"type": "object", "properties": {"by": {"const": "cash"}}, "required": ["by"]},
            ]
        },
    },
    "required": ["id"],
}
TOOLS = {
    "order": compile_schema(ORDER),
    "ping": compile_schema({"type": "object", "properties": {}}),
}


def causes(message, finish=None, **contract):
    body = json.dumps(completion(message, finish=finish)).encode()
    findings = judge_reply(
        read_response(200, body), Contract(TOOLS, **contract), CheckSettings()
    ).findings
    return {finding.check: finding.evidence for finding in findings if finding.is_cause}


def together(*messages):
    return {**messages[0], "tool_calls": [call for m in messages for call in m["tool_calls"]]}


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        ("{'id': 1}", "single quotes"),
        (json.dumps('{"id": 1}'), "encoded twice"),
        ('{"id": 1, "note": "a', "cut off"),
        ('{"id": 1}{"id": 2}', "two objects joined"),
        ('{"id": 1, "id": 2}', "duplicate key"),
        ('{"id": NaN}', "not a finite"),
        ('{"id": 1e999}', "not a finite"),
        ('{"id": 1,}', "trailing comma"),
        ('{"id": 1, "note": "\\ud800"}', "surrogate"),
        ("[1]", "expected object"),
        pytest.param("[" * 200_000, "nested too deeply", id="deep"),
        ("", "empty"),
    ],
)
def test_invalid_json_is_named_by_kind_and_blames_nothing_else(arguments, kind):
    found = causes(calls(arguments, "order"))
    assert list(found) == ["valid_json"]
    assert kind in found["valid_json"]


@pytest.mark.parametrize(
    ("arguments", "check", "path"),
    [
        ({}, "required_fields", "$.id"),
        ({"id": 1, "lines": [{"price": 1}]}, "required_fields", "$.lines[0].sku"),
        ({"id": 1, "gift": {}}, "required_fields", "$.gift.sku"),
        ({"id": 1, "pay": {"by": "card"}}, "required_fields", "$.pay.pan"),
        ({"id": "1"}, "arg_types", "$.id"),
        ({"id": True}, "arg_types", "$.id"),
        ({"id": 1, "gift": "none"}, "arg_types", "$.gift"),
        ({"id": 1, "gift": {"sku": 4}}, "arg_types", "$.gift.sku"),
        ({"id": 1, "speed": 3}, "arg_types", "$.speed"),
        ({"id": 1, "zone": "UTC"}, "no_schema_drift", "$.zone"),
        ({"id": 1, "gift": {"sku": "a", "wrap": True}}, "no_schema_drift", "$.gift.wrap"),
        ({"id": 1, "speed": "Fast"}, "arg_values", "$.speed"),
        ({"id": 1, "lines": [{"sku": "a", "price": 19.995}]}, "arg_values", "$.lines[0].price"),
        ({"id": 1, "code": "123\n"}, "arg_values", "$.code"),
        ({"id": 1, "code": "１２３"}, "arg_values", "$.code"),
        ({"id": 1, "day": "2026-02-30"}, "arg_values", "$.day"),
        ({"id": 1, "note": "too long"}, "arg_values", "$.note"),
    ],
)
def test_a_schema_fault_belongs_to_one_check(arguments, check, path):
    found = causes(calls(arguments, "order"))
    assert list(found) == [check]
    assert f"{path}:" in found[check]


@pytest.mark.parametrize(
    "arguments",
    [
        '  {"id": 1.0, "note": "it\'s"}\n',
        '{"id": 1, "note": "\\ud83d\\ude00"}',
        {"id": 1, "gift": None, "note": None, "code": None},
        {"id": 1, "lines": [{"sku": "a", "price": 19.99}], "day": "2028-02-29"},
        {"id": 1, "tags": {"free": "form"}, "pay": {"by": "cash"}},
    ],
)
def test_valid_arguments_pass(arguments):
    assert causes(calls(arguments, "order")) == {}


def test_empty_arguments_pass_only_for_a_whole_reply_to_a_tool_that_needs_none():
    assert causes(calls("", "ping")) == {}
    assert list(causes(calls("", "ping"), finish="length")) == ["valid_json"]


def test_an_undeclared_tool_is_named_with_the_nearest():
    assert "nearest is order" in causes(calls({"id": 1}, "Order"))["known_tool"]


def test_the_envelope():
    first, twin, other = (calls({}, "ping", call_id) for call_id in ("a", "a", "b"))
    assert causes(together(first, other)) == {}
    assert "share the id" in causes(together(first, twin))["call_envelope"]
    assert list(causes(says("Done."), finish="tool_calls")) == ["call_envelope"]
    assert causes(first, finish="stop") == {}
    other["tool_calls"][0]["function"] = {"name": "ping", "parameters": "{}"}
    assert "renamed" in causes(other)["call_envelope"]


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name": "order", "arguments": {"id": 1}}</tool_call>',
        'Sure.\n```json\n{"name": "order", "parameters": {"id": 1}}\n```',
        "<function=order><parameter=id>1</parameter></function>",
        '<|tool_call_begin|>functions.order:0<|tool_call_argument_begin|>{"id": 1}',
        'I will place it.order{"id": 1}',
        '好的order{"id": 1}',
        'order\n{"id": 1}',
        "call:order{id:1}",
        "```tool_code\nprint(default_api.order(id=1))\n```",
        '[Called order with args: {"id": 1}]',
        'Sure.\n[Tool call: order({"id": 1})]',
    ],
)
def test_a_call_in_the_text_or_the_reasoning_is_a_leak(text):
    assert list(causes(says(text))) == ["no_leaked_call"]
    assert list(causes({**says("Done."), "reasoning_content": text})) == ["no_leaked_call"]
    assert causes({**calls({"id": 1}, "order"), "reasoning_content": text}) == {}


@pytest.mark.parametrize(
    "text",
    [
        "I can use the order tool for that.",
        '{"name": "Ada", "id": 1}',
        "Templates write `<tool_call>`.",
        'Here is your order {"id": 1}',
        'The type is reorder{"id": 1}',
        'order\n{"type": "object", "properties": {}}',
        'For example: `order{"id": 1}`',
        "[Called order support, and got no answer]",
    ],
)
def test_talk_of_tools_is_no_leak(text):
    assert causes(says(text)) == {}


def test_expected_calls():
    expect = (ExpectedCall("order", {"id": 1}), ExpectedCall("ping", {}))
    ping = calls({}, "ping")
    assert causes(together(ping, calls({"id": 1, "note": "more"}, "order")), expect=expect) == {}
    wrong = causes(together(ping, calls({"id": 2}, "order")), expect=expect)
    assert wrong == {"expected_call": "order $.id: expected 1, got 2"}
    assert list(causes(ping, expect=())) == ["expected_call"]
    assert causes(says("Hello."), expect=()) == {}
    assert list(causes(calls("{'id': 1}", "order"), expect=expect[:1])) == ["valid_json"]


def test_an_ignored_tool_choice():
    required, none = (
        read_request({"tool_choice": word}).tool_choice for word in ("required", "none")
    )
    assert list(causes(says("No."), tool_choice=required)) == ["expected_call"]
    assert list(causes(calls({}, "ping"), tool_choice=none)) == ["expected_call"]
    assert causes(calls({}, "ping"), tool_choice=required) == {}


def test_a_tool_that_the_provider_runs_meets_a_demand_for_a_call():
    def failing(*content):
        body = {"type": "message", "role": "assistant", "content": content}
        reply = read_response(200, json.dumps(body | {"stop_reason": "end_turn"}).encode())
        contract = Contract(
            TOOLS, tool_choice=read_request({"tool_choice": "required"}).tool_choice
        )
        return [each.check for each in judge_reply(reply, contract, CheckSettings()).findings]

    text = {"type": "text", "text": "It has shipped."}
    search = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "a"}}
    assert failing(search, text) == []
    assert failing(text) == ["expected_call"]
