"""All that one sample sends through the proxy."""

import asyncio
from collections.abc import Mapping

from invary_ci.base.problem import NotJudged, Problem
from invary_ci.base.volatile import Renamer
from invary_ci.proxy.model_proxy import Listener, ModelCall, ModelProxy, Recording
from invary_ci.proxy.server import Request, Response
from invary_ci.suite.network import Network


class Traffic:
    def __init__(
        self,
        recording: Recording,
        network: Network,
        fixed_text: str,
        local: Mapping[str, str],
        program: str,
        listener: Listener | None,
    ) -> None:
        self._network, self._listener = network, listener
        self._fixed_text, self._local = fixed_text, local
        renamer = Renamer(fixed_text, local, network.volatile)
        self._model = ModelProxy(recording, renamer, program, network.model)
        self._count = self._waits = 0
        self.stopped = asyncio.Event()  # the program is to be ended, for one of the next two
        self.problem: Problem | None = None  # why the sample cannot be judged
        self.over_limit = False  # it went past `max_calls`, which is the program's own failure
        # An error of the provider's that the program was given. If it then fails, this is why.
        self.provider_error: Problem | None = None

    @property
    def calls(self) -> list[ModelCall]:
        """The model's replies, in the same order in every replay. Embeddings are not among them."""
        return [self._model.calls[turn] for turn in sorted(self._model.calls)]

    @property
    def is_waiting(self) -> bool:
        """For the provider, which is no time of the program's own."""
        return self._waits > 0

    def stable(self, text: str) -> str:
        """For a report: the text without the ids and times that differ from run to run."""
        return Renamer(self._fixed_text, self._local, self._network.volatile).rename(text)

    async def model_call(self, request: Request, path: str) -> Response:
        self._count += 1
        if self._count > self._network.max_calls and not self.stopped.is_set():
            self.over_limit = True
            self.stopped.set()
        if self.stopped.is_set():
            return Response(0)
        self._waits += 1
        try:
            return await self._model.handle(request, path, self._listener)
        except NotJudged as error:
            self.problem = self.problem or error.problem
            self.stopped.set()
            return Response(0)
        finally:
            self._waits -= 1
