"""`wire:`: where a request goes, with which headers, and how a suite's keys are spelt in it."""

import json
import threading

import pytest
from support.endpoint import Raw
from wire.formats import Call, respond, spelt

from invary_ci.common.documents import parse_document
from invary_ci.common.errors import InvaryError
from invary_ci.project.providers import read_provider
from invary_ci.wire.request import Prompt

TOOL = {"type": "function", "function": {"name": "now", "description": "The time."}}
NO_PARAMETERS = {"type": "object", "properties": {}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
TALK = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "When?"}, IMAGE]},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": i, "function": {"name": "now", "arguments": "{}"}} for i in "ab"],
    },
    {"role": "tool", "tool_call_id": "a", "content": "9"},
    {"role": "tool", "tool_call_id": "b", "content": "10"},
]
NAMED = {"type": "function", "function": {"name": "now"}}


def provider(name="p", **keys):
    keys = keys if name != "p" else {"base_url": "http://127.0.0.1:1/v1", "model": "m", **keys}
    return read_provider(name, parse_document(json.dumps(keys), "invary.yaml"))


def body(wire, params, own=None):
    sender = provider(wire=wire, params=own or {})
    return json.loads(sender.request(Prompt(TALK, [TOOL], stream=True), params))


def test_a_conversation_in_the_messages_format():
    source = {"type": "base64", "media_type": "image/png", "data": "AAAA"}
    uses = [{"type": "tool_use", "id": i, "name": "now", "input": {}} for i in "ab"]
    results = [
        {"type": "tool_result", "tool_use_id": i, "content": text}
        for i, text in (("a", "9"), ("b", "10"))
    ]
    assert body("messages", {"stop": "END", "temperature": 0}) == {
        "model": "m",
        "max_tokens": 8192,
        "system": "Be brief.",
        "messages": [
            {
                "role": "user",
                "content": [TALK[1]["content"][0], {"type": "image", "source": source}],
            },
            {"role": "assistant", "content": uses},
            {"role": "user", "content": results},
        ],
        "tools": [{"name": "now", "description": "The time.", "input_schema": NO_PARAMETERS}],
        "stream": True,
        "stop_sequences": ["END"],
        "temperature": 0,
    }


def test_a_conversation_in_the_responses_format():
    image = {"type": "input_image", "image_url": IMAGE["image_url"]["url"], "detail": "auto"}
    assert body("responses", {"max_tokens": 9, "tool_choice": NAMED}) == {
        "model": "m",
        "input": [
            TALK[0],
            {"role": "user", "content": [{"type": "input_text", "text": "When?"}, image]},
            *(
                {"type": "function_call", "call_id": i, "name": "now", "arguments": "{}"}
                for i in "ab"
            ),
            {"type": "function_call_output", "call_id": "a", "output": "9"},
            {"type": "function_call_output", "call_id": "b", "output": "10"},
        ],
        "tools": [
            {"type": "function", **TOOL["function"], "parameters": NO_PARAMETERS, "strict": False}
        ],
        "stream": True,
        "max_output_tokens": 9,
        "tool_choice": {"type": "function", "name": "now"},
    }


@pytest.mark.parametrize(
    ("params", "sent"),
    [
        ({"tool_choice": "auto"}, {"type": "auto"}),
        ({"tool_choice": "none", "parallel_tool_calls": False}, {"type": "none"}),
        ({"tool_choice": "required"}, {"type": "any"}),
        ({"tool_choice": NAMED}, {"type": "tool", "name": "now"}),
        ({"tool_choice": {"type": "any"}}, {"type": "any"}),
        ({"parallel_tool_calls": False}, {"type": "auto", "disable_parallel_tool_use": True}),
        ({"parallel_tool_calls": True}, None),
    ],
)
def test_tool_choice_in_the_messages_format(params, sent):
    request = body("messages", params)
    assert request.get("tool_choice") == sent
    assert "parallel_tool_calls" not in request


def test_a_param_that_a_provider_must_never_get_stays_out_under_either_name():
    for never in ("max_tokens", "max_output_tokens"):
        assert "max_output_tokens" not in body("responses", {"max_tokens": 9}, {never: None})


@pytest.mark.parametrize(
    ("name", "keys", "url"),
    [
        ("deepseek", {"wire": "messages"}, "https://api.deepseek.com/anthropic/v1/messages"),
        ("deepseek", {"wire": "responses"}, "https://api.deepseek.com/responses"),
        (
            "kimi",
            {"wire": "messages", "region": "cn"},
            "https://api.moonshot.cn/anthropic/v1/messages",
        ),
        ("glm", {"wire": "responses"}, "https://api.z.ai/api/v1/responses"),
        (
            "qwen",
            {"wire": "messages"},
            "https://dashscope-intl.aliyuncs.com/apps/anthropic/v1/messages",
        ),
    ],
)
def test_a_preset_knows_each_formats_endpoint_and_keeps_its_key_for_its_own_hosts(name, keys, url):
    assert provider(name, **keys).url == url
    assert provider(name, **keys).key_variables
    elsewhere = provider(name, wire=keys["wire"], base_url="http://127.0.0.1:1/v1")
    assert elsewhere.key_variables == ()


@pytest.mark.parametrize("path", ["/anthropic", "/anthropic/v1/", "/anthropic/v1/messages"])
def test_a_messages_base_url_may_be_written_as_any_client_takes_it(path):
    found = provider(wire="messages", base_url=f"http://localhost{path}")
    assert found.url == "http://localhost/anthropic/v1/messages"


@pytest.mark.parametrize(
    ("keys", "remedy"),
    [
        ({"wire": "response"}, "Did you mean `responses`?"),
        ({"base_url": "http://localhost/v1/messages"}, "Set `wire: messages`"),
    ],
)
def test_a_wrong_wire_is_explained(keys, remedy):
    with pytest.raises(InvaryError, match=remedy):
        provider(**keys)


def test_one_suite_runs_on_every_format_and_only_the_broken_one_fails(project, endpoint):
    def answer(seen):
        location = 7 if seen.path == "/v1/responses" else "Tokyo"
        text = seen.headers["authorization"]
        return respond(seen, [Call("get_weather", json.dumps({"location": location}))], text)

    server = endpoint(answer)
    own = {"base_url": server.url, "model": "m", "api_key_env": "KEY"}
    wires = ("chat", "messages", "responses")
    project.write("invary.yaml", {"providers": {wire: own | {"wire": wire} for wire in wires}})
    project.contract(stream="both", samples=1)
    recorded = project.run("--mode", "record", env={"KEY": "sk-constructed-123456"})
    for ran in (recorded, project.run()):
        assert {r["provider"] for r in ran.results if r["status"] != "pass"} == {"responses"}
        assert ran.causes(provider="responses", variant="stream") == {"arg_types"}
    headers = {seen.path: seen.headers for seen in server.seen}
    assert headers["/v1/messages"]["x-api-key"] == "sk-constructed-123456"
    assert headers["/v1/messages"]["anthropic-version"] == "2023-06-01"
    assert "x-api-key" not in headers["/v1/responses"]
    assert b"constructed-123456" not in b"".join(project.snapshot().values())


def test_a_reply_in_another_format_than_was_asked_for_is_no_pass(project, endpoint):
    server = endpoint(lambda _: spelt("chat", False, [Call("get_weather", '{"location": "a"}')]))
    project.providers({"wire": "messages"}, p=server)
    project.contract(samples=1)
    ran = project.run("--mode", "live")
    assert ran.code == 2
    assert "Check the provider's" in ran.out and "wire" in ran.out


@pytest.mark.parametrize("wire", ["messages", "responses"])
def test_a_stream_that_stays_open_after_its_last_event_is_not_waited_for(project, endpoint, wire):
    release = threading.Event()

    def lingering(seen):
        yield respond(seen, [Call("get_weather", '{"location": "a"}')]).body
        release.wait(120)

    project.providers({"wire": wire}, p=endpoint(lambda seen: Raw(lingering(seen))))
    project.contract(stream=True, samples=1)
    try:
        assert project.run("--mode", "live", timeout=60).code == 0
    finally:
        release.set()
