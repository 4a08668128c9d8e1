"""A second copy of the agent, which shows what it does if a read shows something else.

It starts when the first has ended, so that no client's timeout runs while it does. It gets the
replies that the first one got, but for that record's, and none of its writes reach the backend.
"""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from invary_ci.agents.checks.episode import AgentCall
from invary_ci.agents.sandbox.service import ToolReply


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
