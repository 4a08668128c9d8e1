"""HAR, as browsers, proxies and Polly.JS write it."""

import json
from base64 import b64decode
from collections.abc import Callable
from typing import Any

from invary_ci.calls.captures.http import HttpCall, HttpMessage, headers_in
from invary_ci.wire.values import mapping


def read_entry(entry: Any) -> HttpCall:
    request, response = entry["request"], entry["response"]
    return HttpCall(
        method=request["method"].upper(),
        url=request["url"].strip(),
        request=_message(request, request.get("postData")),
        status=max(0, int(response["status"])),
        response=_message(response, response.get("content")),
    )


def _message(message: dict[str, Any], content: Any) -> HttpMessage:
    cookies = [("cookie", f"{name}={value}") for name, value in headers_in(message.get("cookies"))]
    return HttpMessage(headers_in(message.get("headers")) + cookies, _body(mapping(content)))


def _body(content: dict[str, Any]) -> bytes:
    text: str = content.get("text") or ""
    decode: Callable[[str], bytes]
    if content.get("encoding") == "base64":
        decode = _from_base64
    elif content.get("_isBinary") or content.get("encoding") == "hex":
        decode = bytes.fromhex
    else:
        return text.encode(errors="surrogatepass")
    # Polly.JS keeps a compressed body as a JSON list of the chunks that it came in.
    return b"".join(map(decode, json.loads(text) if text.startswith("[") else [text]))


def _from_base64(text: str) -> bytes:
    return b64decode("".join(text.split()), validate=True)
