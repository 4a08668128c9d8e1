"""An endpoint with two providers. Both are constructed, and on loopback."""

import json
import ssl

import httpx
import pytest
from support.endpoint import Raw, says

from invary_ci.project.providers import Provider

OTHER_KEY = "zq9-made-up-second-key"
HELLO = [{"role": "user", "content": "hello"}]
SECOND = {"type": "message", "role": "assistant", "content": [{"type": "text", "text": "second"}]}


def respond(seen):
    if seen.path.endswith("/messages"):
        return Raw(SECOND | {"stop_reason": "end_turn"})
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
