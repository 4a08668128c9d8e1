"""Cassettes: vcrpy's in the old layout and the new, go-vcr's, and Ruby VCR's."""

import base64
import json
import re
from io import BytesIO
from typing import Any

import yaml

from invary_ci.base.documents import check_yaml_limits
from invary_ci.base.errors import InvaryError
from invary_ci.base.text import clip
from invary_ci.calls.captures.http import HttpCall, HttpMessage, headers_in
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
        return base64.b64decode(encoded)
    body = body.get("string") if isinstance(body, dict) else body
    if isinstance(body, BytesIO):
        return body.getvalue()
    if isinstance(body, str):
        return body.encode(errors="surrogatepass")
    return body if isinstance(body, bytes) else b""
