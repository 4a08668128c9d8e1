"""The address that a user's program is given. It outlives the samples that are attached to it.

async with Endpoint(provider, network, is_replay) as endpoint:  # one for each worker
    environment = endpoint.environment(os.environ)
    async with endpoint.sample(recording, fixed_text) as traffic:
        ...  # run the program, and end it if `traffic.stopped` is set
    traffic.calls, traffic.problem
"""

import secrets
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Self

from invary_ci.base.problem import NotJudged, Problem
from invary_ci.proxy.destinations import Address, api_path
from invary_ci.proxy.environment import model_variables, without_keys
from invary_ci.proxy.forward_proxy import ForwardProxy
from invary_ci.proxy.model_proxy import Listener, Recording
from invary_ci.proxy.server import Request, Response, Server
from invary_ci.proxy.traffic import Traffic
from invary_ci.suite.program import Network
from invary_ci.suite.providers import Provider


class Endpoint:
    def __init__(
        self,
        provider: Provider,
        network: Network,
        is_replay: bool,
        program: str = "app",
        passed: Mapping[str, str] | None = None,
    ) -> None:
        """`program` is the suite's key for the caller, by which problems name it."""
        self._provider, self._network, self._program = provider, network, program
        self._passed = passed or {}
        self._server = Server(self._handle, lambda: None)
        self._forward = ForwardProxy(self._server, provider, network, is_replay, program)
        # Other programs on this machine must not be able to spend the provider's key.
        self._prefix = f"/{secrets.token_hex(12)}"
        self._traffic: Traffic | None = None
        self.problem: Problem | None = None  # with a call that came while no sample was attached

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._server.close()

    def environment(
        self, inherited: Mapping[str, str], key_variables: Iterable[str] = ()
    ) -> dict[str, str]:
        """All of the program's variables. `key_variables` name more keys to withhold."""
        kept = without_keys(inherited, self._provider, key_variables)
        own = model_variables(self._server.origin + self._prefix, self._provider)
        return kept | own | self._forward.variables(kept)

    @asynccontextmanager
    async def sample(
        self,
        recording: Recording,
        fixed_text: str,
        local: Mapping[str, str] | None = None,
        listener: Listener | None = None,
    ) -> AsyncIterator[Traffic]:
        """Leave it once the program has ended: calls that it did not wait for are then finished.

        `fixed_text` is what the user wrote for the program, in which nothing is volatile. `local`
        gives a name to each path that differs between machines, as in {root: "root"}.
        """
        names = {**(local or {}), self._server.origin + self._prefix: "invary"}
        traffic = Traffic(
            recording, self._network, fixed_text, names, self._program, self._passed, listener
        )
        self._traffic, earlier = traffic, self._server.open_now()
        try:
            yield traffic
            await self._server.drain(but=earlier)
        finally:
            self._traffic = None
            await self._server.disconnect(but=earlier)

    async def _handle(self, request: Request) -> Response:
        traffic = self._traffic
        sample = traffic or _NoSample(self._program)
        try:
            if request.origin:
                return await self._forward.handle(request, sample)
            if not request.path.startswith(self._prefix + "/"):
                return Response.of(404, {"error": "there is nothing at this URL"})
            path = request.path.removeprefix(self._prefix)
            return await sample.model_call(request, api_path(path) or path.removeprefix("/v1"))
        except NotJudged as error:
            if traffic:
                traffic.stop(error)
                return Response(0)
            self.problem = self.problem or error.problem
            return Response.of(400, {"error": {"message": error.problem.cause}})


class _NoSample:
    """What a module calls on import belongs to no sample, so no recording could hold it."""

    def __init__(self, program: str) -> None:
        self._program = program

    async def model_call(self, request: Request, path: str) -> Response:
        cause = f"the {self._program} called the model outside any sample, as on import"
        raise NotJudged(cause, "Move that call into the function or the test.")

    async def host_call(self, request: Request, address: Address) -> Response:
        cause = f"the {self._program} called {address.host} outside any sample, as on import"
        raise NotJudged(cause, "Move that call into the function, or list the host as `pass`.")

    def was_given(self, problem: Problem) -> None:
        """The program's own error will say so."""

    def was_carried(self, host: str) -> None:
        """It made no model call of a sample's."""

    def tried_loopback(self, address: Address, is_answered: bool) -> None:
        """There is no sample whose failure this could explain."""
