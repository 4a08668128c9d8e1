"""A write that a backend has only accepted, and what later replies show of its operation."""

import copy
import re
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.agents.checks.episode import AgentCall
from invary_ci.agents.checks.fields import fields_in, last_name
from invary_ci.agents.checks.wording import singular, singular_words, words_of
from invary_ci.agents.sandbox import backend_replies as replies
from invary_ci.agents.sandbox.service import ToolReply
from invary_ci.agents.suite.learnt_tools import deed_of
from invary_ci.common.walks import values_in
from invary_ci.wire.values import as_text, leaves, mapping

_UNDER_WAY = re.compile(
    r"accepted|pending|queued|scheduled|submitted|running|processing|retrying|in.?progress"
)
_NAMING = {"name", "operation", "job", "task", "url", "uri", "href", "self", "link", "location"}
_LAST_ID = re.compile(r"(?:.*/)?(?!v\d+\b)([\w.-]*\d[\w.-]*)(?:/[a-z]*)?")
_PROGRESS = re.compile(r"(?i)progress|percent")


class Operation(Struct, frozen=True):
    call: AgentCall
    accepted: ToolReply
    name: str | None
    field: str  # where a reply has that name. Empty for its `Location`

    @classmethod
    def begun_by(cls, call: AgentCall, answer: ToolReply, name: str | None) -> Self | None:
        if answer.status != 202 and not _is_under_way(answer.body):
            return None
        answer = replace(answer, body=copy.deepcopy(answer.body))  # a payload may be put in it
        given = {call.key, *map(as_text, leaves(call.arguments))}
        for field, value in fields_in(answer.body):
            is_naming = not _NAMING.isdisjoint(words_of(last_name(field))[-1:])
            own = _id_in(value)
            is_own = is_naming and isinstance(value, str) and given.isdisjoint({own, value})
            if as_text(value) == name or (own and not name and is_own):
                return cls(call, answer, name or own, field)
        return cls(call, answer, name, "")

    def is_shown_again(self, call: AgentCall, answer: ToolReply, is_retry: bool) -> bool:
        """By its name. A reply that names none must show the same write to be further along."""
        now = dict(fields_in(answer.body))
        named = now.get(self.field) if self.field else replies.place_of(answer)
        if self.name and named:
            return self._is_named(named)
        first = self.accepted.body
        has_progressed = any(
            _PROGRESS.search(field) and _number(now.get(field)) > _number(value)
            for field, value in fields_in(first)
        )
        has_ended = _is_under_way(first) and not _is_under_way(answer.body)
        has_moved_on = has_progressed or has_ended or _state(answer.body) != _state(first)
        return is_retry and has_moved_on and call.key == self.call.key

    def has_failed(self, call: AgentCall, answer: ToolReply) -> bool:
        """By a poll or a retry. A poll that fails says nothing, and a finished job may list errors.

        Another write may reject a record that was waiting, but that record was made.
        """
        if not self.name or answer.status >= 300 or (call.identity and call.tool != self.call.tool):
            return False
        key = last_name(self.field)
        # A bare number may be another table's.
        kinds = set(map(singular, deed_of(self.call.tool)))
        if self.name.isdigit() and singular_words(call.tool).isdisjoint(kinds | _NAMING):
            return False
        records = [r for r in map(mapping, values_in(answer.body)) if self._is_named(r.get(key))]
        if not call.identity and any(map(self._is_named, leaves(call.arguments))):
            records.append(mapping(answer.body))
        return any(
            _state(each) in replies.FAILED
            or bool(each.get("done") is True and not _state(each) and each.get("error"))
            for each in records
        )

    def _is_named(self, value: Any) -> bool:
        return self.name in (as_text(value), _id_in(value))


def _id_in(value: Any) -> str | None:
    """As 7 is in /v1/jobs/7/status."""
    return found[1] if (found := _LAST_ID.fullmatch(as_text(value))) else None


def _state(body: Any) -> str:
    said = mapping(replies.payload_of(body)) | mapping(body)
    states = (said.get(key) for key in ("status", "state"))
    return next((each.casefold() for each in states if isinstance(each, str)), "")


def _is_under_way(body: Any) -> bool:
    said = mapping(replies.payload_of(body)) | mapping(body)
    return said.get("done") is False or bool(_UNDER_WAY.fullmatch(_state(body)))


def _number(value: Any) -> float:
    return float(found[0]) if (found := re.search(r"\d+(?:\.\d+)?", as_text(value))) else 0
