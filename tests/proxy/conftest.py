"""The proxy in this process, between real clients and constructed servers on loopback."""

import asyncio
import os
import socket
import ssl
from functools import partial
from types import SimpleNamespace

import pytest
import trustme

from invary_ci.calls.cassette import Slot
from invary_ci.calls.client import Client, Limits
from invary_ci.calls.recorder import Recorder
from invary_ci.calls.secrets import Secrets
from invary_ci.calls.transport import ssl_context
from invary_ci.project.program import Network, Program
from invary_ci.project.providers import Provider
from invary_ci.proxy.endpoint import Endpoint
from invary_ci.proxy.paths import Paths
from invary_ci.proxy.recording import Recording
from invary_ci.run.environment import environment
from invary_ci.trace import Input, Trace

KEY = "zq9-made-up-provider-key"


class Bench:
    """`run` calls `program(environment)` in a thread, as one sample for each."""

    def __init__(self, root):
        self.root, self.key = root, KEY
        self.others = []  # providers
        self.cassette = root / "cassettes/case.json"

    def use(self, url, wire="chat"):
        path = {"chat": "/chat/completions", "messages": "/messages"}[wire]
        self.provider = Provider("p", url + path, "m", key_variables=("MY_KEY",), wire=wire)

    def run(self, mode, *programs, clock=None, twice=False, **network):
        """`twice`: a recording gets its second run, as it does in a target."""
        return asyncio.run(self._run(mode, programs, clock, twice, Network(**network)))

    async def _run(self, mode, programs, clock, twice, network):
        providers = [self.provider, *self.others]
        provider, *others = providers
        client = None if mode == "replay" else Client(provider, Limits())
        recorder = Recorder(
            self.cassette, "c", provider, mode, client, str, Secrets(self.root), others
        )
        app = Program(values={"COPY": KEY}, withheld=frozenset({"MY_KEY"}), network=network)
        async with Endpoint(providers, app, mode == "replay") as endpoint:
            variables = environment(app) | endpoint.variables({})
            paths, values = Paths(), {}

            async def run(program, recording):
                async with endpoint.sample(recording):
                    recording.names.clock = clock or recording.names.clock
                    try:
                        values[recording] = await asyncio.to_thread(program, variables)
                    except Exception as error:
                        values[recording] = error
                return Trace(given=Input(), slot=recording.first, source="screen")

            for number, program in enumerate(programs):
                recording, once = (
                    Recording(recorder, Slot("v", number), app, ""),
                    partial(run, program),
                )
                trace = await (paths.sample(recording, once) if twice else once(recording))
        recorder.save(True)
        if client:
            await client.aclose()
        live = sum(each.live_calls for each in recording.exchanges)
        return SimpleNamespace(
            value=values[recording],
            recording=recording,
            problem=recording.problem or trace.departure,
            live=live,
            runs=len(values),
        )


@pytest.fixture
def bench(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MY_KEY", KEY)
    return Bench(tmp_path)


@pytest.fixture
def host(bench, endpoint, monkeypatch):
    """Starts a server on loopback that stands in for a reserved name."""
    authority, resolve = trustme.CA(), socket.getaddrinfo
    authority.cert_pem.write_to_path(bench.root / "hosts.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(bench.root / "hosts.pem"))
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *a, **k: resolve("127.0.0.1", *a, **k))

    def start(name, respond):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(name).configure_cert(context)
        server = endpoint(respond, tls=context)
        server.named = f"https://{name}:{server.server_address[1]}"
        return server

    ssl_context.cache_clear()
    yield start
    ssl_context.cache_clear()
