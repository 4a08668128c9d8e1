"""A captured request, in the parts that a case has keys for."""

import hashlib
import json
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.wire.chat_form import NoChatForm
from invary_ci.wire.values import Json, mapping, sequence, string
from invary_ci.wire.wire_format import WireFormat

_ASKING = ("messages", "tools", "functions", "stream")
# What a case says in keys of its own, and what names a person or a moment and changes no reply.
_NOT_PARAMS = (
    *(*_ASKING, "model", "function_call", "stream_options"),
    *("user", "metadata", "store", "safety_identifier", "request_id", "user_id"),
    # Logs of an SDK's arguments hold these, which never go into a body.
    *("api_key", "headers", "extra_headers", "extra_query"),
)


class CapturedRequest(Struct, frozen=True):
    """In the terms of chat completions."""

    model: Any
    messages: list[Any]
    tools: Any
    stream: bool
    params: Json
    digest: str  # the same whenever this request is read again

    @classmethod
    def of(cls, body: Json, wire: WireFormat) -> "CapturedRequest":
        """Raises NoChatForm."""
        form = wire.chat_form(body)
        if not (messages := sequence(form.get("messages"))):
            raise NoChatForm("the trace lacks the request's messages")
        params = {k: v for k, v in form.items() if k not in _NOT_PARAMS and v is not None}
        asked = json.dumps([{k: form[k] for k in _ASKING if k in form}, params], sort_keys=True)
        tools = form.get("tools") or form.get("functions") or []
        digest = hashlib.sha256(asked.encode()).hexdigest()
        return cls(form.get("model"), messages, tools, bool(form.get("stream")), params, digest)

    @property
    def question(self) -> str:
        """The user's last message, if that is plain text."""
        users = [each for each in map(mapping, self.messages) if each.get("role") == "user"]
        return string(users[-1].get("content")) if users else ""

    @property
    def is_only_a_question(self) -> bool:
        return self.messages == [{"role": "user", "content": self.question}]

    def asks_as(self, other: "CapturedRequest") -> bool:
        return self == replace(other, digest=self.digest)
