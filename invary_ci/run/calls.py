"""The model calls of one observation."""

import hashlib

from invary_ci.calls.cassette import Interaction, Slot
from invary_ci.calls.recorder import Exchange
from invary_ci.gate.origin import Origin, Source
from invary_ci.results.result import Traffic
from invary_ci.run.job import Job
from invary_ci.run.meter import Meter
from invary_ci.wire.reply import Reply


class Calls:
    """It keeps digests and no replies, so that a run's memory does not grow with them."""

    def __init__(
        self,
        job: Job,
        meter: Meter,
        variant: str,
        number: int,
        source: Source,
        recorded: Interaction | None = None,
    ) -> None:
        """`recorded` is the reply to replay for the former request."""
        self.meter, self.number, self.source = meter, number, source
        self._job, self._variant, self._recorded = job, variant, recorded
        self.digests: list[tuple[int, bytes]] = []  # each reply's turn, and its body's hash
        self.is_live = False
        self.is_unrecorded = False
        self.stored_origin: Origin | None = None
        self.model: str | None = None
        self.traffic: Traffic | None = None

    async def ask(self, request: bytes, turn: int = 0) -> Reply:
        recorder, slot = self._job.recorder, Slot(self._variant, self.number, turn)
        if self._recorded:
            exchange = recorder.replay(self._recorded)
        elif self.source == "former":
            exchange = await recorder.ask_former(request, slot)
        else:
            exchange = await recorder.ask(request, slot)
        self.count(exchange)
        if self._job.options.keep_traffic:
            body = exchange.interaction.body if exchange.interaction else b""
            self.traffic = Traffic.of(request, body)
        return exchange.reply

    def count(self, exchange: Exchange) -> None:
        """For a call that went to the recorder by another way than `ask`."""
        self.meter.add(exchange, is_former=self.source == "former")
        if (got := exchange.interaction) is None:
            self.is_unrecorded = True
            return
        self.digests.append(reply_digest(got))
        self.model = exchange.reply.model or self.model
        self.is_live |= not exchange.replayed
        if self.stored_origin is None or got.origin.run > self.stored_origin.run:
            self.stored_origin = got.origin


def reply_digest(interaction: Interaction) -> tuple[int, bytes]:
    return interaction.slot.turn, hashlib.sha256(interaction.body).digest()
