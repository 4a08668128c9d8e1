"""Ollama's /api/chat and /api/generate. A request is for the second if it has a `prompt`."""

import json
from urllib.parse import urlsplit

from invary_ci.wire.ollama import replies, requests
from invary_ci.wire.values import Json, loads, mapping
from invary_ci.wire.wire_format import CallPath, WireFormat

_GENERATE = "/api/generate"


class _Ollama(WireFormat, frozen=True, kw_only=True):
    def versioned(self, base_url: str) -> str:
        """Users know the server by its URL for chat completions too, which ends in /v1."""
        url = urlsplit(base_url)
        return url._replace(path=url.path.removesuffix("/v1").removesuffix("/api")).geturl()

    def route(self, path: str) -> CallPath | None:
        if path.endswith(_GENERATE):
            return CallPath(path.removesuffix(_GENERATE))
        return super().route(path)

    def incoming(self, path: str, body: Json, query: str = "") -> Json:
        """With the server's defaults spelt out, so that the body alone shows what it is."""
        talk: Json = {"prompt": ""} if path.endswith(_GENERATE) else {"messages": []}
        given = {key: value for key, value in body.items() if value is not None}
        # Many a web application has an /api/chat of its own.
        return talk | {"stream": True, "options": {}} | given if "model" in body else body

    def outgoing(self, url: str, request: bytes) -> tuple[str, bytes]:
        is_chat = "messages" in mapping(loads(request.decode(errors="replace")))
        root = urlsplit(self.base_url(url))
        path = root.path + (self.path if is_chat else _GENERATE)
        return root._replace(path=path).geturl(), request


FORMAT = _Ollama(
    name="ollama",
    path="/api/chat",
    write_request=requests.write_request,
    is_request=requests.is_request,
    read_request=requests.read_request,
    is_body=replies.is_body,
    read_body=replies.read_body,
    is_event=replies.is_body,
    read_events=replies.read_events,
    call_marker='"tool_calls"',
    write_body=replies.write_body,
    write_events=replies.write_events,
    base_url_variables={"OLLAMA_HOST": "", "OLLAMA_API_BASE": ""},  # LiteLLM reads the second
    stream_type="application/x-ndjson",
    options=("logprobs",),
    settings_key="options",
    setting_names=requests.NAMES,
    chat_params=requests.chat_params,
    chat_form=requests.in_chat_form,
    loses_in_chat_form=requests.loses_detail,
    arguments_are_objects=True,
    read_part=replies.read_part,
    is_last=lambda event: event.get("done") is True,
    frame=lambda events: "".join(f"{json.dumps(event)}\n" for event in events),
    framing_faults=replies.framing_faults,
    echo_without_reasoning=requests.without_reasoning,
    draft_parts=replies.draft_parts,
    write_error=lambda status, message: {"error": message},
)
