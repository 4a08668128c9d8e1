"""Samples at one provider, within its share of the budget."""

import asyncio
from collections.abc import Hashable

from msgspec.structs import replace

from invary_ci.base.problem import Problem
from invary_ci.calls.cassette import Interaction, Slot
from invary_ci.calls.client import FINAL_ERRORS, Client, Limits, Received
from invary_ci.calls.forwarded import Forwarded
from invary_ci.run.job import Resources
from invary_ci.run.loop import sample_once
from invary_ci.run.options import Options
from invary_ci.run.suite import Case
from invary_ci.suite.config import Project
from invary_ci.suite.providers import Provider
from invary_ci.targets.prompt import Sender
from invary_ci.trace import Judgement
from invary_ci.wire.reply import Reply

_STALLS = ("throttled", "deadline")
_MOST_STALLS = 5  # in a row


class BudgetedClient(Client):
    def __init__(self, project: Project, provider: Provider, budget: int, shared: Limits) -> None:
        super().__init__(provider, Limits(budget, shared.concurrency))
        self.limits.in_flight = shared.in_flight
        self.budget, self._stalls = budget, 0
        self.problem: Problem | None = None  # set: nothing more is sent
        self._waiting = asyncio.Semaphore(self.width)
        # A probe is made to fit its schema, and knows nothing of the user's invariants.
        project = replace(project, check_settings=replace(project.check_settings, invariants=()))
        self._resources = {
            patient: Resources(
                project, Options(mode="live", is_patient=patient), {provider.name: self}
            )
            for patient in (True, False)
        }

    @property
    def sent(self) -> int:
        return self.limits.sent

    @property
    def left(self) -> int:
        """Of what the present search was allowed."""
        return 0 if self.problem else (self.limits.max_calls or 0) - self.sent

    def allow(self, share: float) -> None:
        """Gives the next search this share of what the earlier ones left."""
        self.limits.max_calls = self.sent + int((self.budget - self.sent) * share)

    async def sample(self, case: Case, patient: bool = True) -> Judgement:
        return await sample_once(Sender(), case, self.provider, self._resources[patient])

    async def send(
        self,
        request: bytes,
        case: Hashable = None,
        patient: bool = True,
        forwarded: Forwarded | None = None,
    ) -> Received:
        async with self._waiting:
            if self.problem:
                return Received(Reply(problem=self.problem))
            got = await super().send(request, None, patient, forwarded)
        kind = got.reply.problem.kind if got.reply.problem else None
        self._stalls = self._stalls + 1 if kind in _STALLS else 0
        if kind in FINAL_ERRORS or self._stalls >= _MOST_STALLS:
            self.problem = self.problem or got.reply.problem
        return got


def interactions_of(judgement: Judgement) -> list[Interaction]:
    return [each.interaction for each in judgement.trace.exchanges if each.interaction]


def as_samples(variant: str, samples: list[list[Interaction]]) -> list[Interaction]:
    return [
        replace(each, slot=Slot(variant, number, each.slot.turn))
        for number, turns in enumerate(samples)
        for each in turns
    ]
