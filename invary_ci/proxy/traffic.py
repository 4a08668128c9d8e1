"""All that one sample sends through the proxy, whether it is an application's or an agent's."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from invary_ci.base.problem import NotJudged, Problem
from invary_ci.calls.cassette import Slot
from invary_ci.proxy.constants import Constants
from invary_ci.proxy.destinations import Address
from invary_ci.proxy.model_proxy import Listener, ModelCall, ModelProxy, Recording
from invary_ci.proxy.naming import Names
from invary_ci.proxy.program_secrets import ProgramSecrets
from invary_ci.proxy.recorded_calls import RecordedCalls
from invary_ci.proxy.server import Request, Response
from invary_ci.suite.program import Network


class Traffic:
    def __init__(
        self,
        recording: Recording,
        network: Network,
        fixed_text: str,
        local: Mapping[str, str],
        program: str,
        passed: Mapping[str, str],
        listener: Listener | None = None,
    ) -> None:
        self._network, self._listener = network, listener
        recorder, first = recording.recorder, Slot(recording.variant, recording.sample)
        self.names = Names(Constants(fixed_text, recorder.root), local, network.volatile)
        self.secrets = ProgramSecrets(passed)
        self.names.redact = self.secrets.redact
        recorded = RecordedCalls(
            recorder, first, recording.count, self.names, self.secrets, program
        )
        self.recorded = recorded
        self.model = ModelProxy(recording, recorded, program, network.model)
        if "record" in network.hosts.values():
            from invary_ci.proxy.host_calls import HostCalls

            self.hosts = HostCalls(recorded)
        self._count = self._waits = 0
        self._given: Problem | None = None
        self.stopped = asyncio.Event()  # the program is to be ended, for one of the next two
        self.problem: Problem | None = None  # why the sample cannot be judged
        self.over_limit = False  # it went past `max_calls`, which is the program's own failure
        self.carried: set[str] = set()  # the hosts that it reached unseen
        self.unanswered: set[str] = set()  # the loopback addresses at which nothing listens

    @property
    def calls(self) -> list[ModelCall]:
        """The model's replies, in the same order in every replay. Errors are not among them."""
        replies = (call for call in self.model.calls if not call.reply.problem)
        return sorted(replies, key=lambda call: call.turn)

    @property
    def provider_error(self) -> Problem | None:
        """An error from outside that the program was given. If it then fails, this is why."""
        errors = self.model.errors
        return errors[max(errors)] if errors else self._given

    @property
    def is_waiting(self) -> bool:
        """For the provider or a recorded host, which is no time of the program's own."""
        return self._waits > 0

    def stable(self, text: str) -> str:
        """For a report: the text without the ids and times that differ from run to run."""
        try:
            return self.names.in_report(text)
        except TimeoutError:
            return self.names.prepared(text)

    def stop(self, error: NotJudged) -> None:
        if not self.stopped.is_set():
            self.problem = error.problem
        self.stopped.set()

    def was_given(self, problem: Problem) -> None:
        self._given = self._given or problem

    def was_carried(self, host: str) -> None:
        self.carried.add(host)

    def tried_loopback(self, address: Address, is_answered: bool) -> None:
        """Only the last try counts, since a program may be waiting for a server to start."""
        (self.unanswered.discard if is_answered else self.unanswered.add)(address.host_and_port)

    async def model_call(self, request: Request, path: str) -> Response:
        if not self._admits_call():
            return Response(0)
        with self._waiting():
            return await self.model.handle(request, path, self._listener)

    async def host_call(self, request: Request, address: Address) -> Response:
        if not self._admits_call():
            return Response(0)
        with self._waiting():
            return await self.hosts.handle(request, address)

    def _admits_call(self) -> bool:
        self._count += 1
        if self._count > self._network.max_calls and not self.stopped.is_set():
            self.over_limit = True
            self.stopped.set()
        return not self.stopped.is_set()

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        self._waits += 1
        try:
            yield
        finally:
            self._waits -= 1
