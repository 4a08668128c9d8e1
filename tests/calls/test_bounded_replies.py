"""A small reply of the user's own server cannot fill the memory as it is inflated."""

import asyncio
import gzip
import tracemalloc

import pytest
from support.endpoint import Raw

from invary_ci.agents.sandbox.backend_http import HttpBackend
from invary_ci.agents.suite.world import World
from invary_ci.common.errors import NotJudged
from invary_ci.common.files import MEGABYTE
from invary_ci.proxy.messages import HttpRequest
from invary_ci.targets.service.answers import BadReply
from invary_ci.targets.service.conversation import Connection, ServiceClient
from invary_ci.targets.service.spec import Http, ServiceRoute

TWICE = {"content-encoding": "gzip, gzip", "content-type": "text/plain"}


@pytest.fixture(scope="module")
def bomb():
    return gzip.compress(gzip.compress(bytes(200 * MEGABYTE), 1))


async def ask_service(server):
    service = Connection(int(server.origin.rpartition(":")[2]))
    async with service.client:
        assert await service.is_ready("/", {})
        return await ServiceClient(Http(route=ServiceRoute("GET", "/")), {}).answer(service, ["x"])


async def ask_backend(server):
    backend = HttpBackend(World({}, {}))
    backend.url = server.origin
    reply = await backend.forward(HttpRequest("GET", "/", {}, b"", asyncio.Event().wait), "")
    return reply.original.body.decode()


@pytest.mark.parametrize(
    ("ask", "error", "words"),
    [(ask_service, BadReply, "more than 8 MB"), (ask_backend, NotJudged, "over 32 MB")],
)
def test_it_is_refused_at_the_limit(endpoint, bomb, ask, error, words):
    small = Raw(gzip.compress(gzip.compress(b"fine")), headers=TWICE)
    assert asyncio.run(ask(endpoint(lambda _: small))) == "fine"
    tracemalloc.start()
    try:
        with pytest.raises(error, match=words):
            asyncio.run(ask(endpoint(lambda _: Raw(bomb, headers=TWICE))))
        assert tracemalloc.get_traced_memory()[1] < 100 * MEGABYTE
    finally:
        tracemalloc.stop()
