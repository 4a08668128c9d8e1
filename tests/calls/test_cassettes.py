import json
import re
import shlex

import httpx
import pytest
import vcr
from support.endpoint import Raw, calls, completion, error, says

CASSETTE = "cassettes/weather/p/tokyo.json"


@pytest.fixture
def server(project, endpoint):
    server = endpoint(lambda _: calls({"location": "東京"}))
    project.providers(p=server)
    project.contract(stream="both")
    assert project.run("--mode", "record").code == 0
    server.seen.clear()
    return server


def test_a_replay_opens_no_connection_and_is_the_same_every_time(project, server):
    first, text = project.run(), project.read(".report.json")
    project.run()
    assert (first.code, first.report["calls"], server.seen) == (0, {"live": 0, "replayed": 6}, [])
    assert project.read(".report.json") == text
    assert first.report["recorded"]["oldest"] in first.out
    assert "東京" in project.read(CASSETTE)


def test_stock_vcrpy_replays_our_cassettes(project, server):
    stored = json.loads(project.read(CASSETTE))["interactions"]
    options = {
        "serializer": "json",
        "record_mode": "none",
        "match_on": ["method", "uri", "raw_body"],
    }
    with (
        vcr.use_cassette(str(project.root / CASSETTE), **options),
        httpx.Client(trust_env=False) as client,
    ):
        for each in stored:
            got = client.post(each["request"]["uri"], content=each["request"]["body"].encode())
            assert got.text == each["response"]["body"]["string"]
    assert (len(stored), server.seen) == (6, [])


def test_check_reads_our_cassettes(project, server):
    ran = project.reported("check", "--trace", CASSETTE)
    assert (ran.code, len(ran.results)) == (0, 6)


def test_a_miss_shows_the_difference_and_a_command_that_mends_it(project, server):
    project.contract({"tokyo": {"input": "Weather in Tokio?"}}, stream="both")
    ran = project.run()
    assert ran.code == 2
    assert "$.messages[0].content: Weather in [-Tokyo-]{+Tokio+}?" in ran.out
    assert project.invary(*shlex.split(re.search("Record it: invary (.*)", ran.out)[1])).code == 0
    assert project.run().code == 0
    assert "Tokyo?" not in project.read(CASSETTE)


def test_only_a_loopback_port_may_differ(project, server, endpoint):
    other = endpoint(says)
    project.providers(p=other)
    assert project.run().code == 0
    other.url += "/beta"
    project.providers(p=other)
    assert "the URL differs" in project.run().out


def test_missing_records_only_the_rest(project, server):
    ran = project.run("--mode", "missing", "--samples", 4)
    assert ran.report["calls"] == {"live": 2, "replayed": 6}
    before = project.snapshot()
    project.run("--mode", "missing", "--samples", 1)
    assert project.snapshot() == before


def test_a_failed_call_never_replaces_a_recording(project, server):
    before = project.snapshot()
    server.respond = lambda _: error(500)
    assert project.run("--mode", "record").code == 2
    assert project.snapshot() == before
    server.respond = lambda seen: (
        error(500) if seen.body.get("stream") else calls({"location": "a"})
    )
    assert project.run("--mode", "record").code == 2
    assert project.run().code == 0


def test_bytes_that_are_not_utf8_replay_as_they_came(project, server):
    body = (
        json.dumps(completion(calls({"location": "?", "x": 1}))).encode().replace(b"x\\", b"\xff\\")
    )
    server.respond = lambda _: Raw(body)
    live = project.run("--mode", "record")
    assert live.code == 1
    assert project.run().results[0]["findings"] == live.results[0]["findings"]


def test_unused_cassettes_are_reported(project, server):
    assert project.run().report["unused_cassettes"] == []
    project.contract({"東京: 晴れ?": {"input": "x"}})
    ran = project.run("--mode", "record")
    assert (ran.code, ran.report["unused_cassettes"]) == (0, [CASSETTE])
    assert "cassettes/weather/p/東京%3A 晴れ%3F.json" in project.snapshot()


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: text[: len(text) // 2], "not valid JSON"),
        (lambda text: "<<<<<<< HEAD\n" + text, "merge-conflict"),
        (lambda text: text.replace('"sample"', '"simple"'), "damaged"),
        (lambda text: text.replace('"invary": 3', '"invary": 4'), "Upgrade Invary"),
    ],
)
def test_a_damaged_cassette_is_named_and_can_be_recorded_over(project, server, damage, words):
    project.write(CASSETTE, damage(project.read(CASSETTE)).encode())
    ran = project.run()
    assert ran.code == 2
    assert CASSETTE in ran.out
    assert words in ran.out
    assert (project.run("--mode", "record").code, project.run().code) == (0, 0)
