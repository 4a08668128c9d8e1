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

from invary_ci.base.problem import Problem
from invary_ci.proxy.environment import model_variables, without_keys
from invary_ci.proxy.model_proxy import Listener, Recording
from invary_ci.proxy.server import Request, Response, Server
from invary_ci.proxy.traffic import Traffic
from invary_ci.suite.network import Network
from invary_ci.suite.providers import Provider


class Endpoint:
    def __init__(
        self, provider: Provider, network: Network, is_replay: bool, program: str = "app"
    ) -> None:
        """`program` is the suite's key for the caller, by which problems name it."""
        self._provider, self._network, self._program = provider, network, program
        self._is_replay = is_replay
        self._server = Server(self._handle, lambda: None)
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
        return kept | model_variables(self._server.origin + self._prefix, self._provider)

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
        traffic = Traffic(recording, self._network, fixed_text, names, self._program, listener)
        self._traffic = traffic
        try:
            yield traffic
            await self._server.drain()
        finally:
            self._traffic = None

    async def _handle(self, request: Request) -> Response:
        if not request.path.startswith(self._prefix + "/"):
            return Response.of(404, {"error": "there is nothing at this URL"})
        if self._traffic is None:
            cause = f"the {self._program} called the model outside any sample, as on import"
            remedy = "Move that call into the function or the test."
            self.problem = Problem("unjudgeable", cause, remedy)
            return Response.of(400, {"error": {"message": cause}})
        path = request.path.removeprefix(self._prefix).removeprefix("/v1").rstrip("/")
        return await self._traffic.model_call(request, path)
