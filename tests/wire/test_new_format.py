"""A constructed format, added to the table and nowhere else, works from settings to replies."""

import asyncio
import json

import pytest
from msgspec.structs import replace
from support.endpoint import Raw

from invary_ci.base.errors import InvaryError
from invary_ci.base.node import node_of
from invary_ci.calls.client import Client, Limits
from invary_ci.suite.providers import read_provider
from invary_ci.wire.formats import FORMATS
from invary_ci.wire.reply import Choice, Reply
from invary_ci.wire.request import Prompt, Request, encoded
from invary_ci.wire.saved import read_saved
from invary_ci.wire.wire_format import WireFormat


def reply_of(text):
    return Reply((Choice(text),), wire="plain")


PLAIN = WireFormat(
    name="plain",
    path="/generate",
    version_path="/v2",
    key_header="x-plain-key",
    write_body=lambda draft: {},
    write_events=lambda draft, ended: [],
    write_request=lambda model, prompt, params: encoded(
        {"ask": prompt.messages[-1]["content"]}, params
    ),
    is_request=lambda body: "ask" in body,
    read_request=lambda body: Request(body=body),
    is_body=lambda body: "said" in body,
    read_body=lambda body: reply_of(body["said"]),
    is_event=lambda event: "word" in event,
    read_stream=lambda events, _: reply_of("".join(json.loads(each)["word"] for each in events)),
    read_part=lambda saved: reply_of(saved["logged"]) if "logged" in saved else None,
    echo_without_reasoning=lambda echo: [item for item in echo if "thought" not in item],
)


@pytest.fixture(autouse=True)
def plain_format(monkeypatch):
    monkeypatch.setitem(FORMATS, PLAIN.name, PLAIN)
    monkeypatch.setenv("PLAIN_KEY", "constructed-key")


def provider_at(url, wire="plain"):
    settings = {"base_url": url, "model": "m", "wire": wire, "api_key_env": "PLAIN_KEY"}
    return read_provider("p", node_of(settings, "invary.yaml", 1))


@pytest.mark.parametrize(
    "body", ['{"said": "hi"}', 'data: {"word": "h"}\n\ndata: {"word": "i"}\n\n']
)
def test_a_call_is_written_sent_and_read_in_it(endpoint, body):
    server = endpoint(lambda _: Raw(body))
    provider = provider_at(server.url.removesuffix("/v1"))

    async def call():
        client = Client(provider, Limits())
        try:
            return await client.send(provider.request(Prompt([{"content": "Greet me"}]), {}))
        finally:
            await client.aclose()

    assert replace(asyncio.run(call()).reply, streamed=False) == reply_of("hi")
    (seen,) = server.seen
    assert (seen.path, seen.body) == ("/v2/generate", {"ask": "Greet me"})
    assert seen.headers["x-plain-key"] == "constructed-key"


def test_its_traces_and_its_echo_go_by_the_same_value():
    assert read_saved({"logged": "hi"}) == read_saved({"said": "hi"}) == reply_of("hi")
    turn = [{"thought": "hm"}, {"said": "hi"}]
    assert PLAIN.echoed(turn, "never") == [{"said": "hi"}]
    assert PLAIN.echoed(turn, "always") == turn


def test_its_endpoint_is_refused_for_another_format():
    with pytest.raises(InvaryError, match="Set `wire: plain`"):
        provider_at("http://127.0.0.1/v2/generate", wire="chat")
