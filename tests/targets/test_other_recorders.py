"""Tests that have a recorder of their own. All their cassettes are constructed."""

import gzip
import json

import pytest
from support.application import NO_PLUGINS, edit, evidence
from support.endpoint import completion, events, says
from support.tools import TOOLS

OPENAI = "https://api.openai.com/v1/chat/completions"
KEY = "a-key-that-no-filter-took-out"
CLIENT = """
import http.client, json, os
from urllib.parse import urlsplit

def call(url, body=None):
    url = urlsplit(url)
    kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
    connection, key = kind(url.netloc), {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    path = f"{url.path}?{url.query}".rstrip("?")
    connection.request("POST" if body else "GET", path, body and json.dumps(body), key)
    return connection.getresponse().read().decode()

def ask(text, **more):
    body = {"model": "m", "messages": [{"role": "user", "content": text}], **more}
    reply = call(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
    return reply if more else json.loads(reply)["choices"][0]["message"]["content"]
"""
TESTS = """
import uuid, pytest, vcr
from client import ask, call

@pytest.mark.vcr
def test_marked(vcr):
    assert ask("Capital?") == "Paris"
    assert "Lyon" in ask("Another?", stream=True)
    assert vcr.play_count == 2

@vcr.use_cassette("elsewhere/decorated.yaml", record_mode="all")
def test_decorated():
    assert call("https://weather.example.test/now?city=Paris&api_key=mine") == "sunny"
    assert ask(f"Visit {uuid.uuid4()}").startswith("Welcome")

def test_stale():
    with vcr.use_cassette("elsewhere/stale.yaml"):
        assert ask("Today's prompt") == "old"
"""
MARKED = "tests/cassettes/test_shop/test_marked.yaml"


def interaction(uri, body, reply, status=200, method="POST", headers=None):
    return {
        "request": {"method": method, "uri": uri, "body": body, "headers": headers or {}},
        "response": {
            "status": {"code": status, "message": ""},
            "headers": {"Date": ["Tue, 03 Mar 2026 10:00:00 GMT"]},
            "body": {"string": reply},
        },
    }


def chat(text, answer, status=200, pack=str, headers=None, **more):
    body = {"model": "m", "messages": [{"role": "user", "content": text}], **more}
    whole = completion(says(answer))
    reply = "".join(events(whole)) if more else json.dumps(whole)
    return interaction(OPENAI, json.dumps(body), pack(reply), status, headers=headers)


def write_cassette(project, name, *calls):
    project.write(name, {"version": 1, "interactions": list(calls)})


def write_team(project, tests, arguments="tests", provider=None):
    provider = provider or {"preset": "openai", "model": "m"}
    project.write("invary.yaml", {"providers": {"p": provider}})
    project.write("suites/shop.yaml", {"kind": "tests", "pytest": arguments, "app": NO_PLUGINS})
    project.write("client.py", CLIENT)
    project.write("tests/test_shop.py", tests)


def by_test(ran):
    return {result["case"].partition("::")[2]: result for result in ran.results}


def test_their_cassettes_make_a_gate_that_needs_no_key(project):
    write_team(project, TESTS, "tests -p pytest_recording.plugin")
    project.write("pytest.ini", "[pytest]\naddopts = --block-network --record-mode=rewrite\n")
    write_cassette(
        project,
        MARKED,
        chat("Capital?", "busy", status=429),
        chat("Capital?", "Paris", pack=lambda reply: gzip.compress(reply.encode())),
        chat("Another?", "Lyon", stream=True),
    )
    write_cassette(
        project,
        "elsewhere/decorated.yaml",
        interaction("https://weather.example.test/now?city=Paris", None, "sunny", method="GET"),
        chat(
            "Visit 0b7e2c1a-93d4-4f58-a6b1-5c2d8e9f7a30",
            f"Welcome, {KEY}",
            headers={"Authorization": [f"Bearer {KEY}"]},
        ),
    )
    write_cassette(project, "elsewhere/stale.yaml", chat("Last year's prompt", "old"))
    theirs = project.snapshot("tests/cassettes", "elsewhere")

    ran = project.run()
    assert ran.code == 0, ran.text
    assert {name: (r["samples"], "is_stale" in r) for name, r in by_test(ran).items()} == {
        "test_marked": (1, False),
        "test_decorated": (1, False),
        "test_stale": (1, True),
    }
    assert by_test(ran)["test_marked"]["borrowed"] == [MARKED]
    assert "2026-03-03" in ran.text
    assert "gave the first sample of 3 results" in ran.text
    assert "In 1 result, a reply was recorded for another request" in ran.text
    assert not project.snapshot()
    debugged = project.invary("exec", "--", "pytest", "-p", "pytest_recording.plugin")
    assert "3 passed" in debugged.out, debugged.text

    assert "Copied the replies of 3 tests" in project.invary("accept").text
    assert not any(KEY.encode() in each for each in project.snapshot().values())

    edit(project, "client.py", '["message"]["content"]', '["message"]["role"]')
    broken = project.run("--case", "*test_marked")
    assert (broken.code, broken.results[0]["change"]) == (1, "regressed")
    assert "assistant" in evidence(broken.results[0])
    assert f"The replies are from {MARKED}" in broken.text
    assert project.snapshot("tests/cassettes", "elsewhere") == theirs


ONE = """
import vcr
from client import ask

@vcr.use_cassette("theirs.yaml")
def test_one():
    assert ask("first") == "fine"
"""


def test_a_borrowed_header_is_stored_without_the_projects_secrets(project):
    url = "https://files.example.test/new"
    tests = ONE.replace("import ask", "import ask, call") + f"    assert call({url!r}) == 'made'\n"
    write_team(project, tests)
    app = NO_PLUGINS | {"hosts": {"files.example.test": "record"}}
    project.write("suites/shop.yaml", {"kind": "tests", "pytest": "tests", "app": app})
    project.write(".env", f"FILES_TOKEN={KEY}\n")
    made = interaction(url, None, "made", method="GET")
    made["response"]["headers"]["Location"] = [f"/files/{KEY}/7"]
    write_cassette(project, "theirs.yaml", chat("first", "fine"), made)
    assert project.invary("accept").code == 0
    stored = b"".join(project.snapshot().values())
    assert b"/files/[redacted:FILES_TOKEN]/7" in stored
    assert KEY.encode() not in stored


def test_once_accepted_a_reply_answers_only_its_own_request(project):
    write_team(project, ONE)
    write_cassette(project, "theirs.yaml", chat("first", "fine"))
    assert project.invary("accept").code == 0
    edit(project, "tests/test_shop.py", '"first"', '"second"')
    edited = project.run("--samples", 1)
    assert edited.code == 2
    assert "[-first-]{+second+}" in edited.text

    edit(project, "theirs.yaml", "first", "second")  # by hand: no model has seen that
    assert project.run("--samples", 1).code == 2

    write_cassette(project, "theirs.yaml", chat("second", "fine"))  # recorded again
    assert project.run().code == 0
    assert project.invary("exec", "--", "pytest", env=NO_PLUGINS["env"]).code == 0


def test_later_recordings_are_invarys_and_replace_a_stale_reply(project, endpoint):
    server = endpoint(lambda seen: says("fine"))
    write_team(project, ONE, provider={"base_url": server.url, "model": "m"})
    write_cassette(project, "theirs.yaml", chat("older", "fine"))
    theirs = project.read("theirs.yaml")
    assert project.invary("accept").code == 0
    assert not server.seen

    ran = project.run("--mode", "missing", "--samples", 2)
    assert (ran.code, len(server.seen)) == (0, 2)
    assert "borrowed" not in ran.results[0]
    assert project.read("theirs.yaml") == theirs


def test_what_cannot_serve_is_not_judged(project):
    tests = """
        import pytest, vcr
        from client import ask, call

        @pytest.mark.parametrize("name", ["strict", "throttled", "damaged", "short", "none"])
        def test_(name):
            matched = ["uri", "body"] if name == "strict" else ["uri"]
            with vcr.use_cassette(f"{name}.yaml", match_on=matched):
                ask("now"), name == "short" and ask("more")

        @vcr.use_cassette("host.yaml")
        def test_host():
            call("https://weather.example.test/now?city=Rome")
    """
    write_team(project, tests)
    write_cassette(project, "strict.yaml", chat("then", "fine"))
    write_cassette(project, "throttled.yaml", chat("now", "busy", status=429))
    write_cassette(project, "short.yaml", chat("now", "fine"))
    weather = "https://weather.example.test/now?city=Paris"
    write_cassette(project, "host.yaml", interaction(weather, None, "sunny", method="GET"))
    project.write("damaged.yaml", "interactions: [")
    ran = project.run("--samples", 1)
    causes = {name: result["problem"]["cause"] for name, result in by_test(ran).items()}
    assert ran.code == 2
    assert "strict.yaml answers another request" in causes["test_[strict]"]
    assert "HTTP 429" in causes["test_[throttled]"]
    assert "damaged.yaml cannot be read" in causes["test_[damaged]"]
    assert "no call in short.yaml answers" in causes["test_[short]"]
    assert causes["test_[none]"].startswith("there is no cassette")
    assert "no answer to this GET" in causes["test_host"]


def test_only_the_provider_that_gave_a_reply_gets_it(project, endpoint):
    write_team(project, ONE)
    other = {"base_url": endpoint(lambda seen: says("no")).url, "model": "m"}
    project.write(
        "invary.yaml", {"providers": {"p": {"preset": "openai", "model": "m"}, "q": other}}
    )
    write_cassette(project, "theirs.yaml", chat("first", "fine"))
    ran = project.run("--samples", 1)
    assert {r["provider"]: r["status"] for r in ran.results} == {"p": "pass", "q": "inconclusive"}


@pytest.mark.skipif(
    not (TOOLS / "cassetter").is_dir(),
    reason="cassetter cannot be installed beside pytest-recording: .ci/run puts it in .tools/",
)
def test_cassetter_is_switched_off_and_serves(project):
    tests = """
        import pytest
        from client import ask

        @pytest.mark.vcr(record_mode="rewrite", on_unplayed="fail")
        def test_one(cassette):
            assert ask("first") == "fine"
            assert cassette.all_played and "first" in cassette.sent_requests[0].body
    """
    project.env = {"PYTHONPATH": str(TOOLS / "cassetter")}
    write_team(project, tests, "tests -p cassetter.pytest_plugin")
    write_cassette(project, "tests/cassettes/test_shop/test_one.yaml", chat("first", "fine"))
    theirs = project.snapshot("tests/cassettes")
    ran = project.run()
    assert ran.code == 0, ran.text
    assert ran.results[0]["borrowed"] == list(theirs)
    assert project.snapshot("tests/cassettes") == theirs
