import json

import pytest
import yaml
from support.endpoint import calls, completion, events, says
from support.project import WEATHER_TOOL

from invary_ci.wire.formats import FORMATS, format_of_request
from invary_ci.wire.request import Prompt


def request(text, **more):
    return {
        "model": "m",
        "tools": [WEATHER_TOOL],
        "messages": [{"role": "user", "content": text}],
        **more,
    }


def cases(project, suite="imported"):
    return list(yaml.safe_load(project.read(f"suites/{suite}.yaml"))["cases"].values())


def test_captured_traffic_becomes_cases_that_replay(project, endpoint):
    server = endpoint(lambda _: calls({"location": "a"}))
    project.providers(p=server)
    pairs = [
        (request("NO", temperature=0, user="customer-7"), completion(calls({"location": "Oslo"}))),
        (
            request("东京天气？\n1e3", stream=True),
            "".join(events(completion(calls("{'location': 1}")))),
        ),
        (request("1e3"), completion(says("Hello"))),
        ({"model": "m", "messages": []}, completion(says("No tools here"))),
    ]
    project.write(
        "log.jsonl", "\n".join(json.dumps({"request": a, "response": b}) for a, b in pairs)
    )
    assert "3 cases added" in project.invary("import", "log.jsonl").out
    assert [case["expect"]["call"] for case in cases(project)] == [
        "get_weather",
        "get_weather",
        None,
    ]
    ran = project.run()
    assert ([r["status"] for r in ran.results], server.seen) == (["pass", "fail", "pass"], [])
    assert b"customer-7" not in b"".join(project.snapshot("suites", "cassettes").values())
    assert "3 requests there already" in project.invary("import", "log.jsonl").out
    project.run("--mode", "live")
    assert {seen.text for seen in server.seen} == {"NO", "东京天气？\n1e3", "1e3"}


def test_a_case_is_added_to_a_suite_and_its_comments_stay(project, endpoint):
    project.providers(p=endpoint(says))
    project.contract()
    before = "# mine\n" + project.read("suites/weather.yaml")
    project.write("suites/weather.yaml", before + "samples: 1  # keep\n")
    project.write("request.json", {**request("Oslo?"), "model": "another"})
    project.write("reply.json", completion(calls({"location": "Oslo"})))
    assert "lacks the request" in project.invary("import", "reply.json").err
    flags = ("--request", "request.json", "--suite", "weather", "--case", "oslo", "--pin-args")
    assert project.invary("import", "reply.json", *flags).code == 0
    assert project.read("suites/weather.yaml").startswith(before)
    assert cases(project, "weather")[1]["expect"] == {
        "call": "get_weather",
        "args": {"location": "Oslo"},
    }
    assert project.snapshot() == {}, "another model's reply is not this provider's recording"


def test_someone_elses_cassette(project, shared_data):
    added = 0
    for number, cassette in enumerate(shared_data.glob("recordings/**/*.cassette.yaml")):
        ran = project.invary("import", cassette, "--provider", "kimi", "--suite", f"s{number}")
        assert ran.code == 0, ran.text
        added += ran.code == 0
    assert added >= 2
    assert project.invary("validate").code == 0


SHAPE = {"type": "object", "properties": {"sky": {"type": "string"}}, "required": ["sky"]}
AS_JSON = {"type": "json_schema", "json_schema": {"name": "reply", "schema": SHAPE}}
CALL = {"name": "get_weather", "arguments": '{"location": "Oslo"}'}
HISTORY = [
    {"role": "system", "content": "Be brief."},
    {
        "role": "user",
        "content": [
            {"type": "text", "text": "Weather here?"},
            {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
        ],
    },
    {
        "role": "assistant",
        "content": "Looking.",
        "tool_calls": [{"id": "a", "type": "function", "function": CALL}],
    },
    {"role": "tool", "tool_call_id": "a", "content": "sun"},
]


@pytest.mark.parametrize("wire", ["messages", "responses"])
def test_a_request_is_written_again_as_it_was_captured(wire):
    forced = {"type": "function", "function": {"name": "get_weather"}}
    params = {"tool_choice": forced, "parallel_tool_calls": False, "max_tokens": 9}
    params |= {"response_format": AS_JSON}
    sent = json.loads(FORMATS[wire].write_request("m", Prompt(HISTORY, [WEATHER_TOOL]), params))
    assert "response_format" not in sent, "each format has a place of its own for it"
    form = format_of_request(sent).chat_form(sent)
    assert (form["messages"], form["response_format"]) == (HISTORY, AS_JSON)
    prompt = Prompt(form.pop("messages"), form.pop("tools"))
    assert json.loads(FORMATS[wire].write_request("m", prompt, form)) == sent


def test_requests_with_no_tools_in_each_format(project, endpoint):
    server, text = endpoint(says), '{"sky": "clear"}'
    own = {"base_url": server.url}
    project.write("invary.yaml", {"providers": {w: own | {"model": w, "wire": w} for w in FORMATS}})
    asked = [{"role": "user", "content": "Sky?"}]
    flat = {"type": "json_schema", "schema": SHAPE}
    said = {"type": "message", "content": [{"type": "output_text", "text": text}]}
    response = {"object": "response", "status": "completed", "output": [said]}
    message = {"content": [{"type": "text", "text": text}], "stop_reason": "end_turn"}
    captured = {
        "chat": ({"messages": asked, "response_format": AS_JSON}, completion(says(text))),
        "messages": (
            {"messages": asked, "max_tokens": 9, "output_config": {"format": flat}},
            message,
        ),
        "responses": ({"input": "Sky?", "text": {"format": flat | {"name": "reply"}}}, response),
    }
    stored = {"request": {"input": "And?", "previous_response_id": "r"}, "response": response}
    for wire, (sent, reply) in captured.items():
        project.write("log.json", [{"request": sent | {"model": wire}, "response": reply}, stored])
        ran = project.invary("import", "log.json", "--suite", wire)
        assert "with its cassette" in ran.out, ran.text
        assert "1 call passed over: part of its conversation is stored" in ran.out
        assert cases(project, wire)[0]["params"]["response_format"] == AS_JSON
    ran = project.run()
    assert ([result["status"] for result in ran.results], server.seen) == (["pass"] * 3, [])


def test_a_case_with_no_tools_does_not_get_those_of_its_suite(project, endpoint):
    project.providers(p=endpoint(says))
    project.contract()
    project.write(
        "log.json", {"request": request("Hi", tools=None), "response": completion(says("Hello"))}
    )
    assert "with its cassette" in project.invary("import", "log.json", "--suite", "weather").out


def test_a_cassette_for_one_of_several_providers_is_called_so(project, endpoint):
    url = endpoint(says).url
    listed = {"p": {"base_url": url, "model": "m"}, "q": {"base_url": url, "model": "other"}}
    project.write("invary.yaml", {"providers": listed})
    project.write(
        "log.json", {"request": request("Hi", tools=None), "response": completion(says("Hello"))}
    )
    ran = project.invary("import", "log.json", "--provider", "p", "--provider", "q")
    assert "with a cassette for p only" in ran.out, ran.text
