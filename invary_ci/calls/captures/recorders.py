"""Other recorders' files: the cassettes of vcrpy, go-vcr and Ruby VCR, HAR, and nock's."""

import json
import re
from base64 import b64decode
from collections.abc import Callable
from io import BytesIO
from typing import Any

import yaml

from invary_ci.calls.captures.http import HttpCall, HttpMessage, headers_in
from invary_ci.common.documents import check_yaml_limits
from invary_ci.common.errors import InvaryError
from invary_ci.common.text import clip
from invary_ci.wire.values import mapping, string

LIST_KEYS = ("interactions", "http_interactions")


def load_yaml(text: str, name: str) -> Any:
    check_yaml_limits(text, name)
    try:
        if re.search("^http_interactions:", text, re.MULTILINE):
            return _load_ruby(text)
        # vcrpy's loader knows the harmless Python tags of old cassettes, and refuses all others.
        from vcr.serializers import yamlserializer

        return yamlserializer.deserialize(text)
    except (yaml.YAMLError, ValueError, TypeError, LookupError, AttributeError) as error:
        cause = f"cannot be read as YAML: {clip(str(getattr(error, 'problem', error)))}"
        remedy = "Restore it, or record it again with a current vcrpy, go-vcr or VCR."
        raise InvaryError(cause, remedy, name) from None


def _load_ruby(text: str) -> Any:
    loader: Any = type("RubyLoader", (getattr(yaml, "CSafeLoader", yaml.SafeLoader),), {})
    loader.add_constructor("!binary", loader.construct_yaml_binary)
    loader.add_multi_constructor("!ruby/", _untagged)
    return yaml.load(text, loader)


def _untagged(loader: Any, _: str, node: yaml.Node) -> Any:
    """A Ruby object as plain data. A string of a subclass keeps its text under `str`."""
    if isinstance(node, yaml.MappingNode):
        fields = loader.construct_mapping(node, deep=True)
        return fields.get("str", fields)
    is_list = isinstance(node, yaml.SequenceNode)
    return loader.construct_sequence(node, deep=True) if is_list else loader.construct_scalar(node)


def read_interaction(interaction: Any) -> HttpCall:
    request, response = interaction["request"], interaction["response"]
    status = response.get("status_code") or response.get("code") or response["status"]["code"]
    return HttpCall(
        method=string(request.get("method")).upper(),
        url=string(request.get("uri") or request.get("url")),
        request=HttpMessage(headers_in(request.get("headers")), _body(request)),
        status=int(status),
        response=HttpMessage(headers_in(response.get("headers")), _body(response)),
    )


def _body(message: dict[str, Any]) -> bytes:
    if "parsed_body" in message:  # a popular serializer stores JSON bodies parsed
        return json.dumps(message["parsed_body"], default=str).encode()
    body = message.get("body", message.get("content"))
    if encoded := mapping(body).get("base64_string") or mapping(message.get("invary")).get(
        "base64"
    ):
        return b64decode(encoded)
    body = body.get("string") if isinstance(body, dict) else body
    if isinstance(body, BytesIO):
        return body.getvalue()
    if isinstance(body, str):
        return body.encode(errors="surrogatepass")
    return body if isinstance(body, bytes) else b""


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
    return HttpMessage(headers_in(message.get("headers")) + cookies, _har_body(mapping(content)))


def _har_body(content: dict[str, Any]) -> bytes:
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
