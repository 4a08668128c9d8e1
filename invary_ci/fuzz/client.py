"""Calls to one provider within its share of the budget, kept as a cassette would keep them."""

import asyncio

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.base.problem import Problem
from invary_ci.base.records import UNKNOWN
from invary_ci.calls.cassette import Interaction, Slot, time_stamp
from invary_ci.calls.client import Client, Limits
from invary_ci.suite.providers import Provider
from invary_ci.wire.reply import Reply

_FINAL = ("balance", "key", "model", "redirect")
_STALLS = ("throttled", "deadline")
_MOST_STALLS = 5  # in a row


class Answered(Struct, frozen=True):
    reply: Reply
    interaction: Interaction


class BudgetedClient:
    def __init__(self, provider: Provider, budget: int, shared: Limits) -> None:
        self.provider, self.budget = provider, budget
        self.problem: Problem | None = None  # set: nothing more is sent
        self._limits = Limits(budget, shared.concurrency)
        self._limits.in_flight = shared.in_flight
        self._client = Client(provider, self._limits)
        self._free = asyncio.Semaphore(self._client.width)
        self._stalls = 0

    @property
    def sent(self) -> int:
        return self._limits.sent

    @property
    def left(self) -> int:
        """Of what the present search was allowed."""
        return 0 if self.problem else (self._limits.max_calls or 0) - self.sent

    def allow(self, share: float) -> None:
        """Gives the next search this share of what the earlier ones left."""
        self._limits.max_calls = self.sent + int((self.budget - self.sent) * share)

    async def ask(self, request: bytes, turn: int = 0, patient: bool = True) -> Answered:
        async with self._free:
            got = None if self.problem else await self._client.send(request, patient=patient)
        reply = got.reply if got else Reply(problem=self.problem)
        kind = reply.problem.kind if reply.problem else None
        self._stalls = self._stalls + 1 if kind in _STALLS else 0
        if kind in _FINAL or self._stalls >= _MOST_STALLS:
            self.problem = self.problem or reply.problem
        now = time_stamp()
        facts = (got.status, got.content_type, got.body) if got else (0, "", b"")
        slot, latency = Slot("", 0, turn), got.latency_ms if got else 0
        return Answered(reply, Interaction(slot, self.provider.url, request, *facts, now, latency))

    async def aclose(self) -> None:
        await self._client.aclose()


def as_samples(variant: str, samples: list[list[Interaction]]) -> list[Interaction]:
    return [
        replace(each, slot=Slot(variant, number, each.slot.turn), headers=UNKNOWN)
        for number, turns in enumerate(samples)
        for each in turns
    ]
