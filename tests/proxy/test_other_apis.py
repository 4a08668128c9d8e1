"""Whatever else a provider serves, and Azure's paths. Every server is constructed, on loopback."""

import gzip
import json

import httpx
import httpx2
import openai
import pytest
import requests
from support.endpoint import Raw, completion, events, says
from websockets.exceptions import WebSocketException

from invary_ci.common.node import node_of
from invary_ci.project.providers import read_provider

HELLO = [{"role": "user", "content": "hello"}]
SOUND = bytes(range(256)) * 9
DUMMY = {"authorization": "Bearer dummy"}


def respond(seen):
    if "/speech" in seen.path:
        return Raw(SOUND, headers={"content-type": "audio/mpeg"})
    if "/chat/" in seen.path and seen.body:
        return says("fine")
    return Raw(completion(says("fine")) | {"id": "file-1", "text": "heard", "data": []})


def gpt(env):
    return openai.OpenAI(base_url=env["OPENAI_BASE_URL"], api_key=env["MY_KEY"], max_retries=0)


def test_audio_images_and_files_replay_until_their_content_changes(bench, endpoint):
    def program(env, sound=SOUND, limit=1):
        client = gpt(env)
        heard = client.audio.transcriptions.create(model="ear", file=("a.wav", sound)).text
        spoken = client.audio.speech.create(model="voice", voice="v", input=heard).content
        client.images.generate(prompt="a cat")
        client.files.list(limit=limit)
        return heard, spoken, client.files.delete("file-1").id

    model = endpoint(respond)
    bench.use(model.url)
    for mode in ("record", "replay"):
        ran = bench.run(mode, program, twice=True)
        assert (ran.value, ran.problem, len(model.seen)) == (("heard", SOUND, "file-1"), None, 5)
    upload = model.seen[0]
    assert SOUND in upload.raw and "boundary=" in upload.headers["content-type"]
    assert {seen.headers["authorization"] for seen in model.seen} == {f"Bearer {bench.key}"}
    assert "file.content" in bench.run("replay", lambda env: program(env, SOUND * 2)).problem.cause
    assert "limit=2" in bench.run("replay", lambda env: program(env, limit=2)).problem.cause


def test_a_key_is_lent_for_nothing_beside_a_gateways_base_url(bench, host):
    def program(env):
        with httpx.Client(proxy=env["HTTPS_PROXY"], verify=False, headers=DUMMY) as http:
            return [http.get(gateway.named + path).status_code for path in ("/v1/files", "/bills")]

    gateway = host("llm.example.test", respond)
    bench.use(gateway.named + "/v1")
    assert bench.run("live", program).value == [200, 200]
    assert [bench.key in str(seen.headers) for seen in gateway.seen] == [True, False]


def chat(env, body, **headers):
    url = env["OPENAI_BASE_URL"] + "/chat/completions"
    sent = httpx.post(url, content=body, headers=DUMMY | headers, verify=False, timeout=60)
    return sent.status_code


def test_a_gzipped_request_is_sent_as_it_came_and_matched_by_its_content(bench, endpoint):
    body, zipped = json.dumps({"model": "m", "messages": HELLO}), {"content-encoding": "gzip"}
    model = endpoint(respond)
    bench.use(model.url)
    for time, mode in enumerate(("record", "replay")):
        sent = gzip.compress(body.encode(), mtime=time)
        ran = bench.run(mode, lambda env, sent=sent: chat(env, sent, **zipped))
        assert (ran.value, ran.recording.chats[0].request.messages[0].text) == (200, "hello")
    (seen,) = model.seen
    assert (gzip.decompress(seen.raw).decode(), seen.headers["content-encoding"]) == (body, "gzip")
    assert "`gzip`" in bench.run("replay", lambda env: chat(env, body, **zipped)).problem.cause


def test_a_large_request_is_sent_whole_and_stored_short(bench, endpoint):
    def program(env, letter="A"):
        image = {"type": "image_url", "image_url": {"url": letter * 34_000_000}}
        return chat(env, json.dumps({"messages": [{"role": "user", "content": [image]}]}))

    model = endpoint(respond)
    bench.use(model.url)
    assert [bench.run(mode, program).value for mode in ("record", "replay")] == [200, 200]
    assert len(model.seen[0].raw) > 34_000_000 and bench.cassette.stat().st_size < 5000
    assert bench.run("replay", lambda env: program(env, "B")).problem.kind == "unrecorded"


def test_what_cannot_be_recorded_is_said(bench, monkeypatch):
    def listen(env):
        with pytest.raises((WebSocketException, OSError)), gpt(env).realtime.connect(model="m"):
            pass

    bench.use("https://llm.example.test/v1")
    assert "WebSocket" in bench.run("record", listen).problem.cause
    for module in ("endpoint", "connection"):
        monkeypatch.setattr(f"invary_ci.proxy.{module}.MOST_REQUEST_BYTES", 1000)
    assert "larger than" in bench.run("record", lambda env: chat(env, "x" * 200_000)).problem.cause


def test_a_stream_keeps_its_charset(bench, endpoint):
    def program(env):
        url, body = env["OPENAI_BASE_URL"] + "/chat/completions", {"messages": HELLO}
        with requests.post(url, json=body, headers=DUMMY, stream=True) as response:
            return "".join(response.iter_lines(decode_unicode=True))

    headers = {"content-type": "text/event-stream; charset=utf-8"}
    bench.use(endpoint(lambda _: Raw(events(completion(says("你好"))), headers=headers)).url)
    for mode in ("record", "replay"):
        assert "你好" in bench.run(mode, program).value


def use_azure(bench, url, **keys):
    keys = {"base_url": url, "model": "own", "api_key_env": "MY_KEY", **keys}
    bench.provider = read_provider("azure", node_of(keys, "invary.yaml", 1))


def azure(env, deployment="one", version="2024-10-21", **options):
    options = options or {"api_key": env["AZURE_OPENAI_API_KEY"]}
    place = {"azure_endpoint": env["AZURE_OPENAI_ENDPOINT"], "azure_deployment": deployment}
    options["http_client"] = httpx2.Client(verify=False)  # loading the roots takes long
    client = openai.AzureOpenAI(**place, api_version=version, max_retries=0, **options)
    return client.chat.completions.create(model="gpt", messages=HELLO).choices[0].message.content


def test_a_deployment_and_a_version_are_part_of_the_request(bench, endpoint):
    model = endpoint(respond)
    for path in ("/openai/v1", ""):
        use_azure(bench, model.origin + path)
        assert bench.provider.url == f"{model.origin}/openai/v1/chat/completions"
        assert ("OPENAI_BASE_URL" in bench.run("replay", dict).value) == bool(path)
    assert [bench.run(mode, azure).value for mode in ("record", "replay")] == ["fine", "fine"]
    (seen,) = model.seen
    assert seen.path == "/openai/deployments/one/chat/completions?api-version=2024-10-21"
    assert (seen.headers["api-key"], "authorization" in seen.headers) == (bench.key, False)
    swapped = bench.run("replay", lambda env: azure(env, "two")).problem
    assert "/two/" in swapped.cause and "volatile" not in swapped.remedy
    assert "2025" in bench.run("replay", lambda env: azure(env, version="2025")).problem.cause
    ran = bench.run("live", azure, model="provider")
    assert "/own/" in model.seen[1].path and ran.recording.chats[0].named_model == "one"


def test_an_entra_token_is_invarys_or_else_the_programs(bench, endpoint, monkeypatch):
    def program(env):
        return azure(env, azure_ad_token_provider=lambda: "made-up-token-of-the-program")

    model = endpoint(respond)
    monkeypatch.setenv("AZURE_OPENAI_AD_TOKEN", "made-up-entra-token")
    for variable in ("AZURE_OPENAI_AD_TOKEN", None):
        use_azure(bench, model.origin, api_key_env=variable)
        assert bench.run("record", program).value == "fine"
    sent = [(seen.headers["authorization"], "api-key" in seen.headers) for seen in model.seen]
    tokens = "made-up-entra-token", "made-up-token-of-the-program"
    assert sent == [(f"Bearer {token}", False) for token in tokens]
    assert "made-up" not in bench.cassette.read_text()


def test_a_stand_in_for_azure_is_told_the_deployment_as_the_model(bench, endpoint):
    model, leads = endpoint(respond), {"AZURE_OPENAI_ENDPOINT": "p"}
    bench.use(model.url)
    assert "AZURE_OPENAI_ENDPOINT" not in bench.run("replay", dict).value
    assert bench.run("record", azure, leads=leads).value == "fine"
    assert (model.seen[0].path, model.seen[0].body["model"]) == ("/v1/chat/completions", "one")
    assert bench.run("replay", lambda env: azure(env, "two"), leads=leads).problem
