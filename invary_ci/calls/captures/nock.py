"""What nock's recorder and `nock.back` write: a JSON list, with a definition for each call."""

import json
import re
from typing import Any

from invary_ci.calls.captures.http import HttpCall, HttpMessage, headers_in

_HEX = re.compile(r"[0-9a-fA-F]+")


def is_definition(record: dict[str, Any]) -> bool:
    return "scope" in record and "path" in record


def read_definition(definition: Any) -> HttpCall:
    sent = headers_in(definition.get("reqheaders"))
    received = headers_in(definition.get("rawHeaders") or definition.get("headers"))
    body, response = definition.get("body"), definition["response"]
    is_compressed = any(name == "content-encoding" for name, _ in received)
    if isinstance(response, list) and (is_compressed or _are_chunks(response)):
        if all(isinstance(chunk, str) for chunk in response):
            response = bytes.fromhex("".join(response))
    elif definition.get("responseIsBinary"):
        response = bytes.fromhex(response)
    if _are_chunks([body]):
        body = bytes.fromhex(body)
    return HttpCall(
        method=definition.get("method", "GET").upper(),
        url=definition["scope"].strip() + definition["path"],
        request=HttpMessage(sent, _bytes(body)),
        status=int(definition.get("status", 200)),
        response=HttpMessage(received, _bytes(response)),
    )


def _are_chunks(values: list[Any]) -> bool:
    """Whether these are bytes in hexadecimal, which is how nock keeps what is not text."""
    return all(isinstance(v, str) and len(v) % 2 == 0 and _HEX.fullmatch(v) for v in values)


def _bytes(body: Any) -> bytes:
    if isinstance(body, bytes):
        return body
    text = body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)
    return text.encode(errors="backslashreplace")
