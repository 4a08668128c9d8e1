"""Gemini's `generateContent`, at Google AI Studio and at Vertex."""

import json
import re
from urllib.parse import parse_qsl, urlencode, urlsplit

from invary_ci.wire.draft import Draft
from invary_ci.wire.gemini import replies, requests
from invary_ci.wire.request import request_bytes
from invary_ci.wire.values import Json, loads, mapping, string
from invary_ci.wire.wire_format import WireFormat

_ALT = ("alt", "$alt")
_VERSION = r"/v\d+(?:(?:alpha|beta)\d*)?"
_VERTEX = re.compile(r"aiplatform\.(?:\w+\.rep\.)?googleapis\.com")


class _Gemini(WireFormat, frozen=True, kw_only=True):
    """The query's `alt` says how a reply is spelt, so a request has it too, unless it is usual."""

    def versioned(self, base_url: str) -> str:
        url = urlsplit(base_url)
        is_vertex = _VERTEX.search(url.netloc) or "/locations/" in url.path
        path = url.path
        if not re.search(f"{_VERSION}(?:/|$)", path):
            path += "/v1" if is_vertex else self.version_path
        if is_vertex and "/publishers/" not in path:
            path += "/publishers/google"
        return url._replace(path=path).geturl()

    def url(self, base_url: str, model: str, stream: bool = False) -> str:
        return super().url(base_url, model.removeprefix("models/"), stream)

    def incoming(self, path: str, body: Json, query: str = "") -> Json:
        body = super().incoming(path, body)
        alt = next((value for key, value in parse_qsl(query) if key in _ALT), "json")
        return body if alt == ("sse" if body.get("stream") else "json") else body | {"alt": alt}

    def outgoing(self, url: str, request: bytes) -> tuple[str, bytes]:
        body = mapping(loads(request.decode(errors="replace")))
        alt = string(body.pop("alt", None)) or ("sse" if body.get("stream") else "")
        sent_to, sent = super().outgoing(url, request_bytes(body))
        parts = urlsplit(sent_to)
        # A key in the query is the program's, and the provider's goes in a header.
        query = [pair for pair in parse_qsl(parts.query) if pair[0] not in (*_ALT, "key")]
        query += [("$alt" if ";" in alt else "alt", alt)] if alt else []
        return parts._replace(query=urlencode(query)).geturl(), sent

    def headers(self, key: str, url: str) -> dict[str, str]:
        is_token = key.startswith("ya29.")  # of OAuth, as `gcloud auth print-access-token` gives
        return {"authorization": f"Bearer {key}"} if is_token else super().headers(key, url)

    def stream_of(self, draft: Draft, ended: bool = True) -> bytes:
        if "alt" in draft.request:
            items = ",\r\n".join(map(json.dumps, self.write_events(draft, ended)))
            return f"[{items}{']' if ended else ''}".encode()
        return super().stream_of(draft, ended)


FORMAT = _Gemini(
    name="gemini",
    path="/models/{model}:generateContent",
    write_request=requests.write_request,
    is_request=lambda body: "contents" in body,
    read_request=requests.read_request,
    is_body=replies.is_body,
    read_body=replies.read_body,
    is_event=replies.is_body,
    read_events=replies.read_events,
    call_marker='"functionCall"',
    write_body=replies.write_body,
    write_events=replies.write_events,
    stream_path="/models/{model}:streamGenerateContent",
    version_path="/v1beta",
    other_versions=rf"{_VERSION}(?:/projects/[^/]+/locations/[^/]+)?(?:/publishers/[^/]+)?",
    key_header="x-goog-api-key",
    takes_tokens=True,
    # Not GOOGLE_VERTEX_BASE_URL: with that, the SDK forgets its project and its path.
    base_url_variables={"GOOGLE_GEMINI_BASE_URL": ""},
    key_variable="GEMINI_API_KEY",
    conversation_key="contents",
    signature_key=requests.SIGNATURE,
    options=("n", "logprobs"),
    settings_key=requests.CONFIG,
    setting_names=requests.NAMES,
    chat_params=requests.chat_params,
    chat_form=requests.in_chat_form,
    loses_in_chat_form=requests.has_reasoning,
    arguments_are_objects=True,
    read_part=replies.read_part,
    is_last=replies.is_last,
    echo_without_reasoning=requests.without_reasoning,
    draft_parts=replies.draft_parts,
    write_error=replies.write_error,
)
