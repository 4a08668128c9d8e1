import json

import yaml
from support.endpoint import calls, completion, events, says
from support.project import WEATHER_TOOL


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
