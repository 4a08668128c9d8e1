"""An endpoint with two providers. Both are constructed, and on loopback."""

import json
import ssl

import httpx
import pytest
from msgspec.structs import replace
from support.endpoint import Raw, says

from invary_ci.project.config import Project
from invary_ci.project.providers import PRESETS, Provider
from invary_ci.run.environment import preset_keys

OTHER_KEY = "zq9-made-up-second-key"
HELLO = [{"role": "user", "content": "hello"}]
SECOND = {"type": "message", "role": "assistant", "content": [{"type": "text", "text": "second"}]}


def respond(seen):
    if seen.path.endswith("/messages"):
        return Raw(SECOND | {"stop_reason": "end_turn"})
    if seen.path.endswith("/embeddings"):
        return Raw({"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 10}})
    return says("first") if seen.path.endswith("/completions") else Raw({"paid": 1}, 201)


def use(bench, monkeypatch, first, second, **settings):
    monkeypatch.setenv("OTHER_KEY", OTHER_KEY)
    bench.use(first)
    own = {"key_variables": ("OTHER_KEY",), "wire": "messages", **settings}
    bench.others = [Provider("q", f"{second}/messages", "n", **own)]


def post(env, url, model, **options):
    assert OTHER_KEY not in json.dumps(env)
    body, headers = {"model": model, "messages": HELLO}, {"x-api-key": env["OTHER_KEY"]}
    if "messages" not in url:
        headers = {"authorization": f"Bearer {env['MY_KEY']}"}
    return httpx.post(url, json=body, headers=headers, **options).status_code


def keys_sent(bench, requests):
    return [[k for k in (bench.key, OTHER_KEY) if k in str(each.headers)] for each in requests]


def said(ran):
    return [(each.request.model, each.reply.choices[0].text) for each in ran.recording.chats]


def test_each_sdks_url_leads_to_its_provider_with_that_key_alone(bench, endpoint, monkeypatch):
    def program(env):
        post(env, env["ANTHROPIC_BASE_URL"] + "/v1/messages", "n")
        post(env, env["OPENAI_BASE_URL"] + "/chat/completions", "m")

    first, second = endpoint(respond), endpoint(respond)
    use(bench, monkeypatch, first.url, second.url, headers={"x-team": "a"})
    for mode in ("record", "replay"):
        assert said(bench.run(mode, program)) == [("n", "second"), ("m", "first")]
        assert keys_sent(bench, first.seen) == [[bench.key]]
        assert keys_sent(bench, second.seen) == [[OTHER_KEY]]
    stored = json.loads(bench.cassette.read_text())["interactions"]
    assert [each["request"]["uri"] for each in stored] == [bench.others[0].url, bench.provider.url]
    use(bench, monkeypatch, first.url, second.url, headers={"x-team": "b"})
    assert bench.run("replay", program).problem.kind == "unrecorded"


@pytest.mark.parametrize("shares_host", [False, True])
def test_intercepted_calls_and_a_hosts_are_listed_in_order(bench, host, monkeypatch, shares_host):
    def program(env):
        trust = ssl.create_default_context(cafile=env["SSL_CERT_FILE"])
        urls = bench.others[0].url, f"{payments.named}/refund", bench.provider.url
        return [
            post(env, url, model, proxy=env["HTTPS_PROXY"], verify=trust)
            for url, model in zip(urls, "nnm", strict=True)
        ]

    first, payments = host("llm.example.test", respond), host("pay.example.test", respond)
    second = first if shares_host else host("other.example.test", respond)
    use(bench, monkeypatch, f"{first.named}/one/v1", f"{second.named}/two/v1")
    for mode in ("record", "replay"):
        ran = bench.run(mode, program, hosts={"pay.example.test": "record"})
        assert (ran.value, said(ran)) == ([200, 201, 200], [("n", "second"), ("m", "first")])
        listed = [(each.interaction.target, each.replayed) for each in ran.recording.exchanges]
        assert listed == [(target, mode == "replay") for target in ("chat", "host", "chat")]
    asked = first.seen if shares_host else second.seen + first.seen
    assert keys_sent(bench, asked + payments.seen) == [[OTHER_KEY], [bench.key], []]


def test_one_provider_takes_each_format_at_its_path(bench, endpoint):
    def program(env):
        return [post(env | {"OTHER_KEY": ""}, env["OPENAI_BASE_URL"] + path, "m") for path in paths]

    output = [{"type": "message", "content": [{"type": "output_text", "text": "second"}]}]
    response = Raw({"object": "response", "status": "completed", "output": output})
    model = endpoint(lambda seen: response if seen.path == "/v1/responses" else says("first"))
    paths = "/chat/completions", "/responses"
    bench.use(model.url)
    for mode in ("record", "replay"):
        assert said(bench.run(mode, program)) == [("m", "first"), ("m", "second")]
    assert len(model.seen) == 2


def ask_claude(env):
    return post(env, env["ANTHROPIC_BASE_URL"] + "/v1/messages", "n")


@pytest.mark.parametrize("key", ["ANTHROPIC_BASE_URL", "https://api.anthropic.com"])
def test_an_ambiguous_variable_asks_for_a_mapping(bench, endpoint, monkeypatch, key):
    first, second, third = (endpoint(respond) for _ in range(3))
    use(bench, monkeypatch, first.url, second.url)
    bench.others.append(replace(bench.others[0], name="r", model="larger"))
    assert bench.run("live", ask_claude).value == 200  # they differ only in their models
    bench.others[1] = replace(bench.others[1], url=f"{third.url}/messages")
    problem = bench.run("record", ask_claude).problem
    assert "`q` or `r`" in problem.cause and "intercept: {ANTHROPIC_BASE_URL: q}" in problem.remedy
    assert bench.run("record", ask_claude, leads={key: "r"}).value == 200
    assert (len(second.seen), len(third.seen)) == (1, 1)
    assert "now goes to `q`" in bench.run("replay", ask_claude, leads={key: "q"}).problem.cause


@pytest.mark.parametrize("hosts", [{}, {"vendor.example.test": "record"}])
def test_a_presets_host_needs_no_entry(bench, host, monkeypatch, hosts):
    def program(env):
        body, key = {"model": "own", "messages": HELLO}, {"x-api-key": env["ANTHROPIC_API_KEY"]}
        with httpx.Client(proxy=env["HTTPS_PROXY"], verify=False, headers=key) as http:
            spelled = http.post(f"{vendor.named}/v1/messages", json=body)
        led = httpx.post(env["ANTHROPIC_BASE_URL"] + "/v1/messages", json=body, headers=key)
        return spelled.status_code, led.status_code

    vendor = host("vendor.example.test", respond)
    preset = replace(PRESETS["anthropic"], urls={"intl": f"{vendor.named}/v1"})
    monkeypatch.setitem(PRESETS, "anthropic", preset)
    bench.use("https://llm.example.test/v1")
    bench.others = Project(bench.root).reachable(bench.provider)[1:]
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    problem = bench.run("record", program, hosts=hosts).problem
    assert "also calls `anthropic`: ANTHROPIC_API_KEY is not set" in problem.cause
    assert "--provider" not in problem.remedy
    monkeypatch.setenv("ANTHROPIC_API_KEY", OTHER_KEY)
    for mode in ("record", "replay"):
        ran = bench.run(mode, program, hosts=hosts, model="provider")
        assert (ran.value, said(ran)) == ((200, 200), [("own", "second")] * 2)
    assert keys_sent(bench, vendor.seen) == [[OTHER_KEY]] * 2


TWO_VENDORS = """
import json, os, urllib.request

def post(url, body):
    request = urllib.request.Request(url, json.dumps(body).encode(), {"x-api-key": "dummy"})
    return json.load(urllib.request.urlopen(request))

def handle(text):
    if text != "alone":
        post(os.environ["OPENAI_BASE_URL"] + "/embeddings", {"model": "m", "input": text})
        post(os.environ["OPENAI_BASE_URL"] + "/files/file-7/cancel", {})
        post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", {"model": "m", "messages": []})
    body = {"model": "c", "max_tokens": 9, "messages": [{"role": "user", "content": text}]}
    return post(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", body)["content"][0]["text"]
"""


def test_every_provider_is_checked_priced_and_watched(project, endpoint):
    reply = SECOND | {"stop_reason": "end_turn", "model": "c-1"}
    reply["usage"] = {"input_tokens": 1000, "output_tokens": 0}
    first, second = endpoint(respond), endpoint(lambda _: Raw(reply))
    providers = {
        "p": {"base_url": first.url, "model": "m", "prices": {"input": 1000, "output": 0}},
        "q": {"base_url": second.url, "model": "c", "prices": {"input": 2000, "output": 0}},
    }
    providers["q"]["wire"] = "messages"
    project.write("invary.yaml", {"providers": providers, "defaults": {"samples": 1}})
    project.write("shop.py", TWO_VENDORS)
    suite = {"kind": "contract", "providers": ["p"], "app": {"python": "shop:handle"}}
    project.write("suites/shop.yaml", suite | {"cases": {"one": {"input": "hi"}}})
    ran = project.record_and_accept()
    assert (ran.result()["usage"]["replies"], ran.result()["usage"]["cost"]) == (2, 2.11)
    _, warning = [each for each in ran.report["warnings"] if "not checked" in each]
    assert "`POST /v1/files/…/cancel` at `p`" in warning
    reply |= {"model": "c-2", "content": [{"type": "text", "text": "<|im_end|>"}]}
    ran = project.run("--mode", "live")
    assert ran.causes() == {"clean_text"} and "q now serves c-2, was c-1" in ran.out
    reply["content"] = SECOND["content"]
    for names, code in ((["p"], 0), (["p", "q"], 2)):
        cases = {"providers": names, "cases": {"one": {"input": "alone"}}}
        project.write("suites/alone.yaml", suite | cases)
        ran = project.run("alone", "--mode", "live")
        assert (ran.code, "`p` is not tested" in json.dumps(ran.report)) == (code, True), ran.text


def test_a_preset_has_a_dummy_key_where_it_is_recorded_or_could_be(tmp_path, monkeypatch):
    for variable in (name for each in PRESETS.values() for name in each.key_variables):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("MINIMAX_API_KEY", OTHER_KEY)
    (folder := tmp_path / "shop/p").mkdir(parents=True)
    call = {"invary": {"provider": "siliconflow/cn"}, "body": json.dumps({"provider": "glm"})}
    (folder / "one.json").write_text(json.dumps(call))
    assert [*preset_keys("shop", [tmp_path], is_replay=True)] == ["SILICONFLOW_API_KEY"]
    assert [*preset_keys("other", [tmp_path], is_replay=False)] == ["MINIMAX_API_KEY"]
