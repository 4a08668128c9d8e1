"""A call that would fail alone fails under Invary too, even where the code hides that."""

import json
import shutil

import httpx
import pytest
from forges.git import Git
from msgspec.structs import replace
from support.application import edit
from support.endpoint import Raw, error, says

from invary_ci.project.providers import PRESETS, Provider
from invary_ci.proxy.admission import wrong_own_path, wrong_path
from invary_ci.proxy.destinations import Address

CODE = """
import json, os, urllib.request

def ask(**more):
    body = {"model": "own", "messages": [{"role": "user", "content": "hi"}], **more}
    headers = {"Authorization": "Bearer " + os.environ.get("MY_KEY", "")}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    try:
        return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
    except OSError:
        return None

def handle(text):
    return ask() or "Sorry."

if __name__ == "__main__":
    print(json.dumps({"outcome": "completed", "answer": handle("")}))
"""
KEY = {"MY_KEY": "zq9-made-up-provider-key"}
APP = {"kind": "contract", "app": {"python": "shop:handle", "model": "own"}}


def picky(seen):
    return error(400, None, "Unknown parameter: odd") if "odd" in seen.body else says("Sorry.")


@pytest.fixture
def model(project, endpoint):
    server = endpoint(picky)
    project.providers({"api_key_env": "MY_KEY"}, p=server)
    project.write("shop.py", CODE)
    project.write("suites/shop.yaml", APP | {"samples": 3, "cases": {"one": {"input": "hi"}}})
    assert project.invary("run", "--mode", "record", env=KEY).code == 0
    assert project.invary("accept").code == 0
    return server


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('get("MY_KEY"', 'get("MY_KYE"', "HTTP 401"),
        ('"Bearer " + ', "", "HTTP 401"),
        ('"/chat/', '"/v1/chat/', "nothing at /v1/v1/chat/completions"),
    ],
)
def test_a_call_with_no_key_or_a_wrong_path_fails(project, model, old, new, said):
    edit(project, "shop.py", old, new)
    model.seen.clear()
    for mode in ("replay", "live"):
        ran = project.invary("run", "--mode", mode, env=KEY)
        assert (ran.code, said in " ".join(ran.out.split()), model.seen) == (1, True, [])


def test_a_hidden_refusal_fails_when_recorded_and_when_replayed(project, model):
    edit(project, "shop.py", "ask() or", "ask(odd=1) or")
    for mode in ("missing", "replay"):
        ran = project.invary("run", "--mode", mode, env=KEY)
        assert (ran.code, "Unknown parameter: odd" in " ".join(ran.out.split())) == (1, True)


def test_code_that_is_refused_and_falls_back_passes(project, model):
    edit(project, "shop.py", "ask() or", "ask(odd=1) or ask() or")
    for mode in ("missing", "replay"):
        assert (ran := project.invary("run", "--mode", mode, env=KEY)).code == 0, ran.text


def test_a_retired_model_fails_though_another_stands_in(project, model):
    edit(project, "shop.py", "ask() or", 'ask() or ask(model="spare") or')
    retired = error(404, "model_not_found")
    model.respond = lambda seen: retired if seen.body["model"] == "own" else says("Sorry.")
    ran = project.invary("refresh", env=KEY)
    assert (ran.code, "model_not_found" in ran.out) == (1, True)


@pytest.mark.parametrize(
    ("calls", "said"),
    [("ask(odd=1) or", "Every model call"), ("ask() and ask(odd=1) or", "A model call")],
)
def test_a_refusal_that_was_there_from_the_first_must_be_accepted_and_is_still_told(
    project, model, calls, said
):
    assert "refused" not in project.invary("run").out
    edit(project, "shop.py", "ask() or", calls)
    project.write("suites/new.yaml", APP | {"samples": 2, "cases": {"two": {"input": "ho"}}})
    for words in ("init", "add baselines", "commit -m base", "add suites", "commit -m new"):
        Git(project.root)(*words.split())
    for mode in ("record", "replay"):
        ran = project.invary("run", "new", "--mode", mode, env=KEY)
        assert (ran.code, "the code hid that" in ran.out) == (2, True), ran.text
    assert project.invary("accept", "new").code == 0
    ran = project.invary("run", "new", "--base", "HEAD^")
    out = " ".join(ran.text.split())
    assert (ran.code, said in out, "Unknown parameter: odd" in out) == (0, True, True), out


def test_a_case_that_was_accepted_with_no_model_call_may_not_hide_a_refusal(project, model):
    stored = json.loads(project.read("baselines/shop.json"))
    (entry,) = stored["results"]
    edit(project, "shop.py", "ask() or", "ask(odd=1) or")
    shutil.rmtree(project.root / "cassettes")
    # An old baseline with no recording does not tell which refusals were accepted.
    for calls, code in ((None, 2), ({"refusals": {"*": 1}}, 0)):
        own = {key: entry[key] for key in entry if key not in ("traits", "models", "model_calls")}
        own |= {"model_calls": calls} if calls else {}
        project.write("baselines/shop.json", stored | {"results": [own]})
        ran = project.invary("run", "--mode", "live", env=KEY)
        assert (ran.code, "the code hid that" in ran.out) == (code, bool(code)), ran.text


def test_an_agent_that_hides_a_refusal_fails(project, model):
    agent = {"run": ["python", "shop.py"]}
    suite = {
        "kind": "faults",
        "providers": ["p"],
        "agent": agent,
        "task": "Say hi",
        "expect": {"answer": {"contains": "Sorry"}},
        "samples": 1,
    }
    project.write(
        "worlds/w.yaml",
        {
            "tools": {
                "pay": {
                    "writes": {"identity": ["to"], "risk": "reversible"},
                    "parameters": {"type": "object", "properties": {"to": {}}},
                }
            }
        },
    )
    case = {"inject": {"model": ["outage"]}}
    project.write(
        "suites/agent.yaml", suite | {"world": "../worlds/w.yaml", "cases": {"one": case}}
    )
    edit(project, "shop.py", '"Bearer " + ', "")
    ran = project.invary("run", "agent", "--mode", "live", env=KEY)
    assert (ran.code, "HTTP 401" in ran.out) == (1, True), ran.text


@pytest.mark.parametrize(
    "passing",
    [
        error(400, "billing_hard_limit_reached"),
        error(400, None, "You have reached your specified API usage limits."),
        error(503, None, "The moderation service is down."),
        error(429, "model_not_found"),
    ],
)
def test_an_error_of_the_account_or_the_moment_is_never_recorded(bench, endpoint, passing):
    def program(env):
        headers = {"authorization": "Bearer dummy"}
        httpx.post(env["OPENAI_BASE_URL"] + "/chat/completions", json={}, headers=headers)

    bench.use(endpoint(lambda _: passing).url)
    bench.provider = replace(bench.provider, retries=0)
    assert bench.run("record", program).problem
    assert not bench.cassette.exists()


def test_a_hosts_credential_and_idempotency_headers_count_by_name(bench, endpoint):
    bank = endpoint(lambda seen: Raw({}, seen.body["status"]))
    bench.use("https://llm.example.test/v1")

    def run(mode, status=402, **headers):
        def program(env):
            with httpx.Client(proxy=env["HTTP_PROXY"], verify=False, headers=headers) as http:
                return http.post(bank.url, json={"status": status}).status_code

        return bench.run(mode, program, hosts={bank.origin.removeprefix("http://"): "record"})

    for passing in (401, 429, 503):
        assert f"HTTP {passing}" in run("record", passing, authorization="a").problem.cause
    assert not bench.cassette.exists()
    assert run("record", authorization="first", **{"idempotency-key": "k-one"}).value == 402
    assert not any(value in bench.cassette.read_text() for value in ("first", "k-one"))
    others = {"idempotency-key": "k-two", "x-trace": "1", "cookie": "a=b"}
    assert run("replay", authorization="second", **others).value == 402
    assert "idempotency-key" in run("replay", authorization="first").problem.cause


@pytest.mark.parametrize(
    ("preset", "wire", "path", "is_right"),
    [
        ("openai", "chat", "/v1/chat/completions", True),
        ("openai", "chat", "/v1/embeddings", True),
        ("openai", "chat", "/chat/completions", False),
        ("openai", "chat", "/v1//chat/completions", False),
        ("openai", "chat", "/v1/v1/embeddings", False),
        ("deepseek", "chat", "/chat/completions", True),
        ("deepseek", "chat", "/v1/chat/completions", True),
        ("anthropic", "messages", "/v1/messages", True),
        ("anthropic", "messages", "/v1/v1/messages", False),
    ],
)
def test_which_paths_a_provider_has(preset, wire, path, is_right):
    end = {"chat": "/chat/completions", "messages": "/messages"}[wire]
    provider = Provider("p", PRESETS[preset].base_url("intl", wire) + end, "m", preset, wire=wire)
    assert (wrong_path(path, Address.of(provider.url), provider, ()) is None) == is_right
    assert (wrong_own_path(path, provider) is None) == is_right


def test_a_body_that_was_let_through_once_is_still_turned_down_when_sent_wrongly(bench, endpoint):
    server = endpoint(picky)
    bench.use(server.url)

    def program(variables):
        url, body = variables["OPENAI_BASE_URL"], {"model": "m", "messages": []}
        key = {"authorization": "Bearer any"}
        ways = [("", key), ("", {}), ("/v1", key), ("", key)]
        with httpx.Client(trust_env=False) as client:
            posts = (
                client.post(f"{url}{to}/chat/completions", json=body, headers=h) for to, h in ways
            )
            return [each.status_code for each in posts]

    for mode in ("record", "replay"):
        assert bench.run(mode, program).value == [200, 401, 404, 200]
