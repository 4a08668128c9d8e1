"""What the calls of one result cost, and who answered them."""

from dataclasses import dataclass, field

from invary_ci.base.text import clip
from invary_ci.calls.recorder import Exchange
from invary_ci.results.result import Usage


@dataclass(slots=True)
class Meter:
    prices: tuple[float, float] | None
    usage: Usage = field(default_factory=Usage)
    models: set[str] = field(default_factory=set)
    fingerprints: set[str] = field(default_factory=set)
    days: set[str] = field(default_factory=set)

    def add(self, exchange: Exchange) -> None:
        usage, reply, interaction = self.usage, exchange.reply, exchange.interaction
        usage.live += exchange.live_calls
        usage.replayed += exchange.replayed
        if interaction is None:
            return
        usage.replies += 1
        usage.replies_with_call += any(c.calls or c.rejection for c in reply.choices)
        usage.tool_calls += sum(len(c.calls) + bool(c.rejection) for c in reply.choices)
        usage.input_tokens += reply.input_tokens
        usage.output_tokens += reply.output_tokens
        usage.latency_ms += interaction.latency_ms
        usage.slowest_ms = max(usage.slowest_ms, interaction.latency_ms)
        if self.prices:
            cost = usage.input_tokens * self.prices[0] + usage.output_tokens * self.prices[1]
            usage.cost = round(cost / 1e6, 10)
        if reply.model:
            self.models.add(clip(reply.model))
        if reply.fingerprint:
            self.fingerprints.add(clip(reply.fingerprint))
        if exchange.replayed:
            self.days.add(interaction.recorded_at[:10])

    @property
    def recorded(self) -> tuple[str, ...]:
        return (min(self.days), max(self.days)) if self.days else ()
