"""How real providers misbehave, each played by a loopback endpoint."""

import gzip
import json
import signal
import ssl
import threading
import time
from itertools import chain, repeat

import pytest
import trustme
from support.endpoint import Raw, calls, completion, error, events, says

from invary_ci.calls.client import credentials_for
from invary_ci.common.documents import parse_document
from invary_ci.project.providers import read_provider
from invary_ci.wire.response import read_response

GOOD = {"location": "Tokyo"}
KEY = "sk-constructed-0123456789"
NOW = {"retry-after-ms": "1"}


def good(_=None):
    return calls(GOOD)


def script(*replies):
    """The replies in turn, and then good ones."""
    queue = chain(replies, repeat(None))
    return lambda _: next(queue) or good()


def cases(count):
    return {f"c{number}": {"input": f"Weather {number}?"} for number in range(count)}


def live(project, server, settings=None, *flags, count=1, mode="live"):
    project.providers(settings, p=server)
    project.contract(cases(count), samples=1)
    return project.run("--mode", mode, *flags)


@pytest.mark.parametrize(
    ("preset", "reply", "kind"),
    [
        ("deepseek", error(402, message="Insufficient Balance"), "balance"),
        ("deepseek", error(429), "throttled"),
        ("deepseek", error(503), "outage"),
        ("deepseek", error(422), "refused"),
        ("deepseek", error(400, message="The supported API model names are a, b"), "model"),
        ("deepseek", Raw(completion(says(""), finish="insufficient_system_resource")), "outage"),
        ("qwen", error(429, "insufficient_quota"), "throttled"),
        (None, error(429, "insufficient_quota"), "balance"),
        ("qwen", error(400, "Arrearage"), "balance"),
        ("qwen", error(400, message="InternalError.Algo.DataInspectionFailed"), "filtered"),
        ("qwen", error(404, "model_not_found"), "model"),
        ("kimi", error(429, type="exceeded_current_quota_error"), "balance"),
        ("kimi", error(429, type="rate_limit_reached_error"), "throttled"),
        ("kimi", error(429, type="engine_overloaded_error"), "throttled"),
        ("kimi", error(400, type="content_filter"), "filtered"),
        ("kimi", error(401, type="invalid_authentication_error"), "key"),
        ("glm", error(429, "1113"), "balance"),
        ("glm", error(429, "1112"), "key"),
        ("glm", error(429, "1302"), "throttled"),
        ("glm", error(400, "1301"), "filtered"),
        ("glm", Raw(completion(says(""), finish="sensitive")), "filtered"),
        (None, error(200, 429), "throttled"),
        (None, error(200, 402), "balance"),
        (None, error(200, type="invalid_request_error"), "refused"),
        (None, error(200, 502, type="invalid_request_error"), "outage"),
        (None, error(200, type="api_error"), "outage"),
    ],
)
def test_what_an_error_means(preset, reply, kind):
    assert read_response(reply.status, json.dumps(reply.body).encode(), preset).problem.kind == kind


@pytest.mark.parametrize(
    ("status", "message", "kind", "remedy"),
    [
        (400, "User location is not supported for the API use.", "key", "country"),
        (403, "Country, region, or territory not supported", "key", "country"),
        (400, "The tool's `location` is not a string", "refused", "Change the request"),
        (404, "No endpoints found that support tool use.", "refused", "No host"),
        (404, "No endpoints found matching your data policy", "model", "privacy"),
        (404, "No endpoints found for acme/one.", "model", "`model`"),
        (500, "tools param requires --jinja flag", "refused", "Restart"),
        (400, '"auto" tool choice requires --enable-auto-tool-choice', "refused", "Restart"),
        (500, "the jinja template crashed", "outage", "`base_url`"),
        (400, "thinking is enabled but reasoning_content is missing", "refused", "echo_reasoning"),
        (400, "Function call is missing a thought_signature", "refused", "sent back"),
        (400, "reasoning_content is not permitted", "refused", "Change the request"),
        (400, "tool_choice 'required' is incompatible with thinking", "refused", "no forced call"),
        (400, "tool_choice names no tool", "refused", "Change the request"),
        (400, "This model only support stream mode", "refused", "`stream: true`"),
        (429, "Too many calls with tool_choice and thinking", "throttled", "`rpm`"),
        (200, "Internal server error", "outage", "took the request"),
    ],
)
def test_the_remedy_fits_the_errors_words(status, message, kind, remedy):
    problem = read_response(status, json.dumps({"error": {"message": message}}).encode()).problem
    assert (problem.kind, remedy in problem.remedy) == (kind, True)


@pytest.mark.parametrize("hang_up", [True, False])
def test_a_stream_that_is_always_dropped_is_told_what_to_try(project, endpoint, hang_up):
    server = endpoint(lambda _: Raw(events(completion(good()))[:2], hang_up=hang_up))
    remedy = live(project, server).result()["problem"]["remedy"]
    assert ("gateway or proxy" in remedy, "base_url" in remedy) == (True, False)


def test_throttles_outages_and_broken_connections_are_retried(project, endpoint):
    cut = Raw(events(completion(good()))[:2], hang_up=True)
    in_stream = Raw('data: {"error": {"code": 502, "message": "upstream"}}\n\n', headers=NOW)
    server = endpoint(script(error(429, headers=NOW), error(503, headers=NOW), in_stream, cut))
    ran = live(project, server, {"retries": 4})
    assert (ran.code, len(server.seen), ran.report["calls"]["live"]) == (0, 5, 5)


def test_retry_after_is_waited_for(project, endpoint):
    times = []

    def respond(_):
        times.append(time.monotonic())
        return error(429, headers={"retry-after": "2"}) if len(times) == 1 else good()

    assert live(project, endpoint(respond), {"retries": 1}).code == 0
    assert times[1] - times[0] >= 2


def test_requests_per_minute(project, endpoint):
    times = []
    server = endpoint(lambda _: times.append(time.monotonic()) or good())
    assert live(project, server, {"rpm": 120}, count=5).code == 0
    assert times[-1] - times[0] >= 1


@pytest.mark.parametrize(
    ("reply", "remedy"),
    [
        (error(429, "1113"), "Top up"),
        (error(401), "api_key_env"),
        (error(404, "model_not_found"), "model"),
    ],
)
def test_a_final_error_stops_that_provider_alone(project, endpoint, reply, remedy):
    broke, fine = endpoint(lambda _: reply), endpoint(good)
    project.providers({"retries": 3, "concurrency": 1}, broke=broke, fine=fine)
    project.contract(cases(5))
    ran = project.run("--mode", "live")
    assert (ran.code, len(broke.seen), len(fine.seen)) == (2, 1, 15)
    assert remedy in ran.out


def test_a_provider_that_stays_down_is_given_up(project, endpoint):
    server = endpoint(lambda _: error(500))
    ran = live(project, server, {"concurrency": 1}, count=30)
    assert (ran.code, len(server.seen)) == (2, 5)


def test_a_contract_failure_is_never_retried(project, endpoint):
    server = endpoint(script(calls("{'location': 'Tokyo'}")))
    assert (live(project, server, {"retries": 3}).code, len(server.seen)) == (1, 1)


def test_a_withheld_call_is_the_models_fault_and_is_recorded(project, endpoint):
    attempt = json.dumps({"name": "get_weather", "arguments": {"location": 7}})
    server = endpoint(lambda _: error(400, "tool_use_failed", failed_generation=attempt))
    assert live(project, server, {"retries": 3}, mode="record").causes() == {"arg_types"}
    assert (project.run().code, len(server.seen)) == (1, 1)


def test_keep_alives_compression_and_a_stream_left_open_are_no_fault(project, endpoint):
    def left_open():
        yield from [": keep-alive\n\n", *events(completion(good()))]
        time.sleep(30)

    whole = json.dumps(completion(good()))
    zipped = Raw(gzip.compress(whole.encode()), headers={"content-encoding": "gzip"})
    server = endpoint(script(Raw("\n\n" + whole), zipped))
    assert live(project, server, {"timeout": 20}, count=2, mode="record").code == 0
    assert project.run().code == 0
    server.respond = lambda _: Raw(left_open(), headers={"content-type": "text/event-stream"})
    project.contract(stream=True, samples=1)
    assert (project.run("--mode", "record").code, project.run().code) == (0, 0)


def dripping():
    while True:
        time.sleep(0.05)
        yield ": keep-alive\n\n"


@pytest.mark.parametrize(
    ("reply", "settings", "kind"),
    [
        (lambda: Raw(events(completion(good()))[:-2]), {}, "ended_early"),
        (lambda: Raw(dripping()), {"timeout": 0.5}, "deadline"),
        (lambda: Raw(repeat("x" * 9999)), {"max_reply_bytes": 100_000}, "too_large"),
        (lambda: Raw("<html>Welcome</html>"), {}, "unreadable"),
        (lambda: Raw(completion(says(""), finish="content_filter")), {}, "filtered"),
    ],
)
def test_what_is_no_whole_reply_is_inconclusive_and_not_recorded(
    project, endpoint, reply, settings, kind
):
    ran = live(project, endpoint(lambda _: reply()), settings, mode="record")
    assert (ran.code, ran.result()["status"], ran.result()["problem"]["kind"]) == (
        2,
        "inconclusive",
        kind,
    )
    assert project.snapshot() == {}


@pytest.mark.parametrize(
    ("settings", "flags"), [({"concurrency": 3}, ()), ({}, ("--concurrency", 3))]
)
def test_concurrency_is_reached_and_not_passed(project, endpoint, settings, flags):
    barrier, active, peaks = threading.Barrier(3, timeout=20), [], []

    def respond(_):
        active.append(1)
        peaks.append(len(active))
        barrier.wait()
        active.pop()
        return good()

    assert live(project, endpoint(respond), settings, *flags, count=9).code == 0
    assert max(peaks) == 3


def test_dry_run_sends_nothing_and_max_calls_counts_retries(project, endpoint):
    server = endpoint(script(error(503, headers=NOW)))
    assert "6 calls would be sent" in live(project, server, {}, "--dry-run", count=6).out
    assert server.seen == []
    ran = live(project, server, {"retries": 2}, "--max-calls", 4, count=6)
    assert (ran.code, len(server.seen)) == (2, 4)


def test_tokens_and_cost(project, endpoint):
    ran = live(project, endpoint(good), {"prices": {"input": 2, "output": 10}}, count=4)
    used = ran.report["providers"]["p"]
    assert (used["input_tokens"], used["output_tokens"], used["cost"]) == (400, 40, 0.0012)


def test_only_what_all_providers_accept_is_sent_unless_asked(project, endpoint):
    server = endpoint(good)
    live(project, server)
    assert set(server.seen[0].body) == {"model", "messages", "tools"}
    project.providers({"params": {"temperature": None, "seed": 1}}, p=server)
    project.contract(params={"temperature": 0, "seed": 2}, tool_choice="required")
    project.run("--mode", "live")
    assert {
        key: server.seen[-1].body.get(key, "absent")
        for key in ("temperature", "seed", "tool_choice")
    } == {
        "temperature": "absent",
        "seed": 2,
        "tool_choice": "required",
    }


@pytest.mark.parametrize(
    ("name", "settings", "variable", "url"),
    [
        ("deepseek", "", "DEEPSEEK_API_KEY", "https://api.deepseek.com/chat"),
        ("qwen", "", "QWEN_API_KEY", "https://dashscope-intl.aliyuncs.com/compatible-mode/v1/chat"),
        ("qwen", "region: cn", "DASHSCOPE_API_KEY", "https://dashscope.aliyuncs.com/"),
        ("kimi", "", "KIMI_API_KEY", "https://api.moonshot.ai/v1/chat"),
        (
            "kimi",
            "base_url: https://api.moonshot.cn/v1/",
            "MOONSHOT_API_KEY",
            "https://api.moonshot.cn/v1/chat",
        ),
        ("glm", "", "GLM_API_KEY", "https://api.z.ai/api/paas/v4/chat"),
        (
            "mine",
            "{preset: glm, region: cn}",
            "ZAI_API_KEY",
            "https://open.bigmodel.cn/api/paas/v4/chat",
        ),
    ],
)
def test_presets(monkeypatch, name, settings, variable, url):
    provider = read_provider(name, parse_document(settings, "invary.yaml"))
    for other in provider.key_variables:
        monkeypatch.delenv(other, raising=False)
    assert provider.key_variables[0] in credentials_for(provider).cause
    monkeypatch.setenv(variable, KEY + "\n")
    assert credentials_for(provider).headers["authorization"] == f"Bearer {KEY}"
    assert provider.url.startswith(url)


def test_a_presets_key_goes_to_another_host_only_when_named(project, endpoint):
    server = endpoint(good)
    project.env["KIMI_API_KEY"] = KEY
    project.contract(samples=1)
    for settings in ({}, {"api_key_env": "KIMI_API_KEY"}):
        project.providers(settings, kimi=server)
        project.run("--mode", "live")
    assert [seen.headers.get("authorization") for seen in server.seen] == [None, f"Bearer {KEY}"]


def test_a_missing_key_is_named_and_nothing_is_sent(project, endpoint):
    server = endpoint(good)
    ran = live(project, server, {"api_key_env": "MY_KEY"})
    assert (ran.code, server.seen) == (2, [])
    assert "MY_KEY is not set" in ran.out


def test_no_redirect_is_followed(project, endpoint):
    other = endpoint(good)
    moved = Raw("", 307, {"location": f"{other.url}/chat/completions"})
    assert (live(project, endpoint(lambda _: moved)).code, other.seen) == (2, [])


def test_no_secret_is_stored_or_shown(project, endpoint):
    headers = {"set-cookie": "session=cookie-value", "msh-org-id": "account-value"}
    echo = Raw(completion(says(f"Your keys are {KEY} and team-secret-value")), headers=headers)
    server = endpoint(script(echo, error(401, message=f"Bad key {KEY}")))
    project.env |= {"MY_KEY": KEY, "TEAM": "team-secret-value"}
    settings = {
        "api_key_env": "MY_KEY",
        "concurrency": 1,
        "headers": {"X-Team": {"env": "TEAM"}, "X-App": "ci"},
    }
    ran = live(project, server, settings, count=2, mode="record")
    assert (server.seen[0].headers["x-team"], server.seen[0].headers["x-app"]) == (
        "team-secret-value",
        "ci",
    )
    everything = ran.text + json.dumps(ran.report) + project.read("cassettes/weather/p/c0.json")
    for secret in (KEY, "team-secret-value", "cookie-value", "account-value"):
        assert secret not in everything


def test_proxy_variables(project, endpoint):
    proxy, server = endpoint(good), endpoint(good)
    project.env["HTTP_PROXY"] = proxy.origin
    assert live(project, server).code == 0
    assert ([seen.path for seen in proxy.seen], server.seen) == (
        [f"{server.url}/chat/completions"],
        [],
    )
    project.env["NO_PROXY"] = "127.0.0.1"
    live(project, server)
    assert (len(proxy.seen), len(server.seen)) == (1, 1)


def test_a_private_certificate_authority(project, endpoint):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    server = endpoint(good, tls=context)
    refused = live(project, server)
    assert refused.code == 2
    assert "SSL_CERT_FILE" in refused.out
    project.env["SSL_CERT_FILE"] = str(project.write("ca.pem", authority.cert_pem.bytes()))
    assert live(project, server).code == 0


@pytest.mark.parametrize(
    ("stop", "left"), [(signal.SIGINT, 8), (signal.SIGTERM, 8), (signal.SIGKILL, 8)]
)
def test_a_stopped_recording_goes_on_from_where_it_was(project, endpoint, stop, left):
    reached, release = threading.Event(), threading.Event()

    def respond(_):
        if len(server.seen) == 8:
            reached.set()
            release.wait(30)
        return good()

    server = endpoint(respond)
    project.providers({"concurrency": 1}, p=server)
    project.contract(cases(5))
    with project.start("run", "--mode", "record") as process:
        assert reached.wait(60)
        process.send_signal(stop)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    release.set()
    assert process.returncode != 0
    resumed = project.run("--mode", "missing")
    assert (resumed.code, resumed.report["calls"]["live"]) == (0, left)
    assert project.run().code == 0
