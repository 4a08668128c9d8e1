"""One address for the tests of a session, each of which has a recording of its own."""

import asyncio
import copy
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from itertools import count
from urllib.parse import unquote

from invary_ci.common.errors import Problem
from invary_ci.project.program import Program
from invary_ci.project.providers import Provider
from invary_ci.proxy.endpoint import Endpoint
from invary_ci.proxy.lender import Lender
from invary_ci.proxy.messages import HttpRequest, HttpResponse
from invary_ci.proxy.recording import Recording

TAG_HEADER, BESIDE = "invary-test", "beside "


class SharedEndpoint(Endpoint):
    """A test's part of it is a copy, which has the same server and counts for itself."""

    _hangs_up = False  # no SDK tries a 400 again, so the test ends, and the session goes on

    def __init__(self, providers: Sequence[Provider], program: Program, is_replay: bool) -> None:
        super().__init__(providers, program, is_replay)
        self.tag = ""  # of a part
        self.beside: set[str] = set()  # how the ids begin of tests whose shared hooks made a call
        self._parts: dict[str, SharedEndpoint] = {}
        self._tags = map(str, count(1))
        self._handling: set[asyncio.Future[None]] = set()

    @asynccontextmanager
    async def session(self) -> AsyncIterator[None]:
        """Leave it once the program has ended, as with `sample`."""
        self.problem, earlier = None, self.server.open_now()
        self.beside.clear()
        try:
            yield
            await self.server.drain(but=earlier)
        finally:
            self._parts.clear()
            await self.server.disconnect(but=earlier)

    def open_part(self, recording: Recording) -> "SharedEndpoint":
        part = copy.copy(self)
        part.tag, part._parts, part._handling, part.lender = next(self._tags), {}, set(), Lender()
        part.attach(recording)
        self._parts[part.tag] = part
        return part

    async def close_part(self, part: "SharedEndpoint") -> None:
        """The calls that its test did not wait for are finished first."""
        while part._handling:
            await asyncio.wait(part._handling)
        self._parts.pop(part.tag, None)

    async def _handle(self, request: HttpRequest) -> HttpResponse:
        tag, parts = request.headers.pop(TAG_HEADER, ""), list(self._parts.values())
        if tag.startswith(BESIDE):
            self.beside.add(unquote(tag.removeprefix(BESIDE)))
            return HttpResponse.of(400, {"error": {"message": "this call belongs to no test"}})
        # A tunnel is nobody's, and each request in it comes here again.
        is_clear = (len(parts) == 1 and not tag) or (parts and request.method == "CONNECT")
        part = self._parts.get(tag) or (parts[-1] if is_clear else self)
        handled = asyncio.get_running_loop().create_future()
        part._handling.add(handled)
        try:
            return await Endpoint._handle(part, request)
        finally:
            part._handling.discard(handled)
            handled.set_result(None)

    def _fail(self, problem: Problem) -> None:
        is_clear = len(self._parts) == 1
        Endpoint._fail(next(iter(self._parts.values())) if is_clear else self, problem)
