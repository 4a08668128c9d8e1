"""The replies with which `invary init -- COMMAND` lets the code go on."""

import json

import pytest

from invary_ci.checks.schema import compile_schema
from invary_ci.starter.constructed import TEXT, draft_for, instance_of
from invary_ci.wire.formats import DEFAULT_FORMAT, FORMATS
from invary_ci.wire.other_apis import other_reply
from invary_ci.wire.request import Prompt
from invary_ci.wire.response import read_response

ASKED = [{"role": "user", "content": "Hi"}]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


def tools(*names):
    return [{"type": "function", "function": {"name": n, "parameters": CITY}} for n in names]


def answer(wire=DEFAULT_FORMAT, messages=ASKED, names=(), stream=False, may_call=(), **params):
    body = json.loads(wire.write_request("m", Prompt(messages, tools(*names), stream), params))
    draft = draft_for(wire.read_request(body), may_call)
    reply = read_response(200, wire.stream_of(draft) if stream else wire.body_of(draft))
    assert not (reply.problem or reply.client_faults or reply.choices[0].envelope_defects)
    return reply.choices[0]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("wire", FORMATS.values(), ids=FORMATS)
def test_every_format_answers_with_text_and_with_calls(wire, stream):
    assert answer(wire, stream=stream).text == TEXT
    names = ["weather", "news"]
    assert answer(wire, names=names, stream=stream).text == TEXT
    made = answer(wire, names=names, stream=stream, may_call=names).calls
    assert [(call.name, json.loads(call.arguments)) for call in made] == [
        ("weather", {"city": "example"}),
        ("news", {"city": "example"}),
    ]


def test_a_tool_is_called_only_if_the_user_allows_it_or_no_other_reply_would_do():
    def called(names, **more):
        return [call.name for call in answer(names=names, **more).calls]

    made = {"id": "1", "type": "function", "function": {"name": "search", "arguments": "{}"}}
    later = [*ASKED, {"role": "assistant", "tool_calls": [made]}]
    both, named = ["refund", "search"], {"type": "function", "function": {"name": "search"}}
    assert called(both) == called(both, tool_choice="required") == []
    assert called(both, may_call=["search"]) == called(both, tool_choice=named) == ["search"]
    assert called(["extract"], tool_choice="required") == ["extract"]
    assert called(both, may_call=["search"], tool_choice="none") == []
    assert called(both, may_call=["search"], messages=later) == []


def test_json_follows_the_schema_in_the_request_or_in_the_prompt():
    shape = {"type": "json_schema", "json_schema": {"name": "n", "schema": CITY}}
    assert answer(response_format=shape).text == '{"city": "example"}'
    for shown, expected in ((CITY, {"city": "example"}), ({"team": "a"}, {"team": "a"})):
        prompt = [{"role": "user", "content": f"Answer in JSON: {json.dumps(shown)}."}]
        assert json.loads(answer(messages=prompt).text) == expected


NODE = {"properties": {"next": {"anyOf": [{"$ref": "#"}, {"type": "null"}]}}, "required": ["next"]}


@pytest.mark.parametrize(
    "schema",
    [
        NODE,
        {"$defs": {"a": {"enum": ["x"]}}, "type": "array", "items": {"$ref": "#/$defs/a"}},
        {"type": "array", "minItems": 3, "items": {"type": "integer", "exclusiveMinimum": 17}},
        {"type": "number", "minimum": 0, "exclusiveMaximum": 1},
        {"type": ["null", "string"], "minLength": 20},
        {"type": "string", "maxLength": 2},
        {"type": "string", "format": "date-time"},
        True,
    ],
)
def test_an_instance_fits_its_schema(schema):
    assert compile_schema(schema).errors(instance_of(schema)) == []


def test_each_input_gets_an_embedding():
    assert [
        len(e["embedding"])
        for e in other_reply({"input": ["a", "b"], "dimensions": 3}, TEXT)["data"]
    ] == [3, 3]
    assert len(other_reply({"input": [5, 6, 7]}, TEXT)["data"]) == 1  # the tokens of one text
