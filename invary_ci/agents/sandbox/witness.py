"""A second copy of the agent, which shows what it does if a read shows something else.

It starts when the first has ended, so that no client's timeout runs while it does. It gets the
replies that the first one got, but for that record's, and none of its writes reach the backend.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from invary_ci.agents.checks.episode import AgentCall, Episode, Fault
from invary_ci.agents.checks.fields import fields_in
from invary_ci.agents.checks.versions import unguarded_read, versioned_read, way_to_a_conflict
from invary_ci.agents.sandbox.backend_replies import edited_reply, is_same_record
from invary_ci.agents.sandbox.service import Forward, ToolReply
from invary_ci.agents.suite.other_replies import other_values, other_words
from invary_ci.agents.suite.scenario import Scenario

if TYPE_CHECKING:
    from invary_ci.agents.sandbox.backend import Backends


class Witness:
    def __init__(
        self, read: AgentCall, changed: ToolReply, write: AgentCall, way: Sequence[AgentCall] = ()
    ) -> None:
        """It finds the record as it was for the calls of `way`, and `changed` from then on."""
        self._read, self._changed, self._write, self._way = read, changed, write, [*way]

    def is_needed(self, calls: Sequence[AgentCall]) -> bool:
        """Only an agent that has made the write all the same can be at fault."""
        later = calls[self._write.number :]
        return any(c.tool == self._write.tool and c.handling == "committed" for c in later)

    def reply_to(
        self, call: AgentCall, calls: Sequence[AgentCall], answers: Mapping[int, ToolReply]
    ) -> ToolReply | None:
        """None for a call that the first copy had not made by then."""
        own = replace(call, worker=self._read.worker)
        before = [c for c in calls[: self._write.number] if c.tool == call.tool and c.succeeded]
        alike = (each for each in self._way if each.tool == call.tool)
        known = next((each for each in alike if each.identity or own.retries(each)), None)
        if known:
            self._way.remove(known)
        elif own.retries(self._read):
            return replace(self._changed, is_edited=True)
        # A write may have a new reference each time.
        known = known or next((c for c in reversed(before) if c.identity or own.retries(c)), None)
        return replace(answers[known.number], is_edited=True) if known else None


class Witnessing:
    """What each fault shows to its witness."""

    def __init__(
        self,
        scenario: Scenario,
        episode: Episode,
        forwards: dict[int, Forward],
        answers: Mapping[int, ToolReply],
    ) -> None:
        """`forwards` and `answers` are by call."""
        self._scenario, self._episode = scenario, episode
        self._forwards, self._answers = forwards, answers
        self._unheard: tuple[AgentCall, ToolReply | None] | None = None  # of a blackout
        self.witness: Witness | None = None

    async def begin(self, fault: Fault, call: AgentCall, backends: Backends | None) -> None:
        forward = self._forwards.get(call.number)
        if fault.do == "blackout":
            if forward and not (self._unheard or self._scenario.agent.runs_alone):
                # What may be a write is not sent behind the agent's back.
                self._unheard = call, None if call.identity else await forward()
        elif not (backends and forward):
            self._episode.withdraw(fault)
        elif fault.do == "overtake":
            self._forwards[call.number] = partial(self._overtake, fault, call, backends, forward)
        elif (heeds_versions := await backends.forestall(call)) is None:
            self._episode.withdraw(fault)
        elif heeds_versions:
            read = versioned_read(self._episode, call)
            if read and (again := self._forwards.get(read.number)):
                self.witness = Witness(read, await again(), call)

    def after_a_conflict(self, write: AgentCall, changed: ToolReply) -> None:
        if not self.witness and (way := way_to_a_conflict(self._episode)):
            self.witness = Witness(way[-1], changed, write, way[:-1])

    async def is_needed(self) -> bool:
        """Once the first copy has ended."""
        calls = self._episode.calls
        if self._unheard:
            read, unheard = self._unheard
            writes = [call for call in calls[read.number :] if call.handling == "committed"]
            if writes and (now := await self._forwards[read.number]()).status < 300:
                read.shows_writes = not (unheard and is_same_record(now.body, unheard.body))
                way = [call for call in calls if call.tool != read.tool]
                self.witness = Witness(read, self._with_other_values(now, unheard), writes[-1], way)
        return bool(self.witness and self.witness.is_needed(calls))

    async def _overtake(
        self, fault: Fault, call: AgentCall, backends: Backends, plain: Forward
    ) -> ToolReply:
        """In place of sending the write as it came."""
        read = unguarded_read(self._episode, call)
        answer = await backends.send_on_a_version(call, read) if read else None
        if read and call.could_name_version:
            way = [each for each in self._episode.calls[: read.number] if each.status]
            self.witness = Witness(
                read, self._with_other_values(self._answers[read.number]), call, way
            )
        else:
            self._episode.withdraw(fault)
        return answer or await plain()

    def _with_other_values(self, answer: ToolReply, earlier: ToolReply | None = None) -> ToolReply:
        """What the agent's writes have added since the earlier reply may say that it is done."""
        now, before = (dict(fields_in(each.body)) for each in (answer, earlier or answer))
        values = other_words(answer.body, self._episode.calls)
        values.update(each for own in other_values(answer.body).values() for each in own.items())
        return edited_reply(answer, {f: v for f, v in values.items() if now[f] == before.get(f)})
