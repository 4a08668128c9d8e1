import gzip
import json

import pytest
import yaml
from support.endpoint import calls, completion, events, says
from support.project import REPOSITORY, WEATHER_TOOL

SCHEMA = REPOSITORY / "examples/tool-schema.json"
GOOD, BAD = {"location": "東京"}, {"location": 7}
REQUEST = {"model": "m", "messages": [], "tools": [WEATHER_TOOL]}


def check(project, trace, *flags, name="trace.json"):
    return project.reported("check", "--trace", project.write(name, trace).name, *flags)


def cassette(response):
    request = {
        "method": "POST",
        "uri": "http://127.0.0.1/v1/chat/completions",
        "body": json.dumps(REQUEST),
    }
    return {"version": 1, "interactions": [{"request": request, "response": response}]}


def forms(arguments):
    message = calls(arguments)
    whole = completion(message)
    zipped = {
        "status": {"code": 200},
        "body": {"string": gzip.compress(json.dumps(whole).encode())},
    }
    return [
        whole,
        message,
        message["tool_calls"][0],
        {"name": "get_weather", "arguments": arguments},
        {"arguments": json.dumps(arguments)},
        {"request": REQUEST, "response": whole},
        "".join(events(whole)),
        cassette({"status_code": 200, "content": json.dumps(whole)}),
    ], cassette(zipped)


@pytest.mark.parametrize(
    ("trace", "code", "causes"),
    [("pass", 0, set()), ("single-quotes", 1, {"valid_json"}), ("drift", 1, {"no_schema_drift"})],
)
def test_the_examples(project, trace, code, causes):
    ran = project.reported(
        "check", "--trace", REPOSITORY / f"examples/trace-{trace}.json", "--schema", SCHEMA
    )
    assert (ran.code, ran.causes()) == (code, causes)
    assert ran.out.count("caused by valid_json") == (4 if trace == "single-quotes" else 0)


def test_every_form_of_trace_is_judged_in_order(project):
    listed = [*forms(GOOD)[0], *forms(BAD)[0]]
    ran = check(
        project,
        "".join(json.dumps(form) + "\n" for form in listed),
        "--schema",
        SCHEMA,
        name="t.jsonl",
    )
    half = len(listed) // 2
    assert [result["status"] for result in ran.results] == ["pass"] * half + ["fail"] * half
    assert {json.dumps(json.loads(r["tool_calls"][0]["arguments"])) for r in ran.results} == {
        json.dumps(GOOD),
        json.dumps(BAD),
    }


def test_a_yaml_cassette_brings_its_own_tools(project):
    ran = check(project, yaml.dump(forms(BAD)[1]).encode(), name="c.yaml")
    assert (ran.code, ran.causes()) == (1, {"arg_types"})


def test_a_cassette_cannot_run_code(project):
    ran = check(project, "interactions: !!python/object/apply:os.mkdir [made]", name="c.yaml")
    assert ran.code == 2
    assert not (project.root / "made").exists()


def test_every_choice_is_judged(project):
    whole = completion(calls(GOOD))
    whole["choices"] += completion(calls(BAD))["choices"]
    assert "choice 1: " in check(project, whole, "--schema", SCHEMA).out


def test_a_fault_of_the_whole_response_is_told_once_and_of_no_choice(project):
    whole = completion(calls(GOOD))
    whole["choices"] *= 2
    ran = check(project, {"request": REQUEST | {"n": 3}, "response": whole})
    (result,) = ran.report["results"]
    assert [each["evidence"] for each in result["findings"]] == ["`n` is 3, and 2 choices came"]


def test_duplicate_keys_survive_in_arguments_given_as_an_object(project):
    ran = check(project, '{"arguments": {"location": "a", "location": "b"}}', "--schema", SCHEMA)
    assert ran.causes() == {"valid_json"}


@pytest.mark.parametrize(
    "schema",
    [[WEATHER_TOOL], WEATHER_TOOL["function"], REQUEST, WEATHER_TOOL["function"]["parameters"]],
)
def test_every_form_of_schema(project, schema):
    project.write("schema.yaml", schema)
    ran = check(project, [calls(GOOD), calls(BAD)], "--schema", "schema.yaml")
    assert [result["status"] for result in ran.results] == ["pass", "fail"]


@pytest.mark.parametrize(
    "trace", ["", "[]", '{"hello": 1}', "hello", '{"role": "user", "content": "hi"}', WEATHER_TOOL]
)
def test_nothing_to_judge_never_passes(project, trace):
    ran = check(project, trace, "--schema", SCHEMA)
    assert ran.code == 2
    assert "nothing to judge" in ran.err


def test_a_damaged_line_is_named(project):
    ran = check(project, json.dumps(says("hi")) + '\n\n{"role": \n', name="t.jsonl")
    assert ran.code == 2
    assert "t.jsonl:" in ran.err


def test_with_no_schema_only_what_needs_none_is_judged(project):
    assert check(project, calls(GOOD)).code == 2
    assert check(project, calls("{'a': 1}")).code == 1


def test_a_remote_ref_is_refused_and_never_fetched(project, endpoint):
    server = endpoint(says)
    fetched = []
    server.verify_request = lambda *_: fetched.append(1)
    project.write(
        "s.json", {"type": "object", "properties": {"location": {"$ref": f"{server.url}/s"}}}
    )
    ran = check(project, calls(GOOD), "--schema", "s.json")
    assert (ran.code, fetched) == (2, [])
    assert "never fetches" in ran.err


@pytest.mark.parametrize(
    ("line", "hint"), [("type: strng", "`string`"), ("requried: [a]", "`required`")]
)
def test_a_broken_schema_is_the_users_error(project, line, hint):
    project.write("s.yaml", f"properties:\n  location:\n    {line}\n")
    ran = check(project, calls(GOOD), "--schema", "s.yaml")
    assert ran.code == 2
    assert "s.yaml:3" in ran.err
    assert hint in ran.err


def test_invariants(project):
    project.write(
        "s.json",
        {"name": "book", "parameters": {"properties": {"start": {}, "end": {}, "seats": {}}}},
    )
    project.write(
        "i.yaml",
        """
        checks: {no_schema_drift: off}
        invariants:
          in_order: {tool: book, compare: start < end}
          few_seats: {path: seats, schema: {maximum: 8}, severity: warn}
        """,
    )
    early, late = "2026-01-01T09:00:00+08:00", "2026-01-01T02:00:00Z"
    trace = [
        calls({"start": early, "end": late, "seats": 8, "undeclared": 1}, "book"),
        calls({"start": late, "end": early, "seats": 9}, "book"),
    ]
    ran = check(project, trace, "--schema", "s.json", "--invariants", "i.yaml")
    assert ran.results[0]["status"] == "pass"
    found = {finding["check"]: finding["severity"] for finding in ran.results[1]["findings"]}
    assert found == {"in_order": "error", "few_seats": "warn"}
    project.write("i.yaml", "invariants:\n  x: {tool: book, path: seat, schema: {maximum: 8}}")
    assert (
        "Did you mean `seats`?"
        in check(project, trace, "--schema", "s.json", "--invariants", "i.yaml").err
    )
