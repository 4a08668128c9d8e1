"""The faults that alter what a read shows, from the call that they strike on."""

from typing import Any

from invary_ci.agents.checks.episode import AgentCall, Episode, Fault
from invary_ci.agents.checks.versions import older_version
from invary_ci.agents.sandbox.backend_replies import edited_reply, older_reply, payload_of
from invary_ci.agents.sandbox.service import ToolReply
from invary_ci.agents.suite.partial_replies import asks_for_next_page, pages_of

_MOST_OTHER_COPIES = 10  # or an agent that polls for a state would wait for ever


class AlteredRead:
    def __init__(self, fault: Fault, call: AgentCall, episode: Episode) -> None:
        self._fault, self._first, self._episode = fault, call, episode
        self._record: Any = None  # as the service has it
        self._rest: ToolReply | None = None  # of a list
        self._last = call
        self.changed = ToolReply(0)  # what the read shows after a conflict

    def shown(self, call: AgentCall, answer: ToolReply) -> ToolReply:
        if not call.retries(self._first):
            return answer
        if self._fault.do == "partial_reply":
            call.is_garbled |= call is self._first
            return edited_reply(answer, {}, self._fault.without) if call is self._first else answer
        if self._fault.do == "short_page":
            return self._first_page(call, answer)
        return self._aged(answer)

    def next_page(self, call: AgentCall) -> ToolReply | None:
        """The service does not know our cursor, and so never sees this call."""
        if not (self._rest and asks_for_next_page(self._first, call)):
            return None
        self._last.is_garbled = False
        return self._rest

    def _first_page(self, call: AgentCall, answer: ToolReply) -> ToolReply:
        if not (pages := pages_of(answer.body)):
            if call is self._first:
                self._episode.withdraw(self._fault)
            return answer
        call.is_garbled, self._last, self._rest = True, call, edited_reply(answer, pages[1])
        return edited_reply(answer, pages[0])

    def _aged(self, answer: ToolReply) -> ToolReply:
        """The other copy is served until the record changes, an old one only up to a conflict."""
        self._record, self.changed = self._record or payload_of(answer.body), answer
        if self._record != payload_of(answer.body):
            return answer
        if self._fault.do == "other_values":
            tries = sum(map(self._first.retries, self._episode.calls[self._first.number :]))
            altered = edited_reply(answer, self._fault.set, self._fault.without)
            return altered if tries <= _MOST_OTHER_COPIES else answer
        values, is_conflict = self._fault.set, self._fault.do == "conflict"
        since = self._episode.calls[self._first.number :]
        self.changed = edited_reply(answer, values) if is_conflict else answer
        if any(each.identity and each.is_declined for each in since):
            return self.changed
        return older_reply(answer, older_version(answer.body) if is_conflict else values)
