"""A service's `http`: requests to try from its OpenAPI document, and the keys that one shows."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, urlencode

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.common.paths import JsonPath, leaves_by_path, show_path, with_value_at
from invary_ci.project.openapi import Description, Operation
from invary_ci.starter.constructed import TEXT, instance_of
from invary_ci.targets.service.answers import ServiceReply
from invary_ci.wire.values import Json, dig, loads, mapping, sequence, string

_MOST_TRIES = 5
_FOR_INPUT = re.compile(r"(?i)(user_?)?(message|prompt|question|query|input|text|content|msg|q)")
_OF_A_CHAT = re.compile(r"(?i)chat|ask|answer|complet|generat|agent|assist|invoke|summar|classif")
# The service really runs, and nobody asked for this request.
_HARMFUL = re.compile(r"(?i)delete|remove|drop|purge|reset|send|mail|sms|notif|publish|pay|admin")
_OF_A_CONVERSATION = re.compile(r"(?i)(conversation|thread|session|chat)_?id")
_SECRET = re.compile(r"(?i)auth|key|token|secret|password|session|csrf|xsrf")


class Example(Struct, frozen=True):
    """One request."""

    method: str
    path: str
    body: bytes = b""
    headers: dict[str, str] = {}


def examples_in(document: Mapping[str, Any], text: str) -> list[Example]:
    """Those that take a text, and so may lead to a model. The likeliest come first."""
    description = Description(document)
    found = [
        (each.prefix, example)
        for each in description.operations(("POST", "GET"))
        if each.path.startswith("/") and "{" not in each.path and not _HARMFUL.search(each.path)
        if (example := _example(each, description, text))
    ]
    found.sort(key=lambda each: not _OF_A_CHAT.search(each[1].path))
    # The prefix may be that of a gateway, which is not in front of the service here.
    return [
        replace(example, path=start + example.path)
        for prefix, example in found[:_MOST_TRIES]
        for start in dict.fromkeys([prefix, ""])
    ]


def _example(operation: Operation, description: Description, text: str) -> Example | None:
    method, path, root = operation.method, operation.path, description.whole
    own = [each for each in operation.parameters if each.get("in") == "query"]
    of_query = {
        "properties": {string(each.get("name")): each.get("schema") for each in own},
        "required": [each.get("name") for each in own if each.get("required")],
    }
    kind, schema = description.content(operation.keys.get("requestBody"))
    is_likely = bool(_OF_A_CHAT.search(path))
    if "json" in kind and schema:
        body = _with_text(schema, root, text, is_likely)
        sent = json.dumps(body).encode()
        return Example(method, path, sent, {"content-type": "application/json"}) if body else None
    query = _with_text(of_query, root, text, is_likely)
    return Example(method, f"{path}?{urlencode(query)}") if query else None


def _with_text(schema: Json, root: Any, text: str, is_likely: bool) -> Json | None:
    """Its required keys, and the one that takes the text."""
    whole = mapping(instance_of(schema, root))
    body = {
        key: whole[key] for key in map(string, sequence(dig(schema, "required"))) if key in whole
    }
    texts = [key for key, value in whole.items() if isinstance(value, str)]
    if isinstance(whole.get("messages"), list):
        return body | {"messages": [{"role": "user", "content": text}]}
    named = [key for key in texts if _FOR_INPUT.fullmatch(key)]
    others = [key for key in texts if key in body and not key.lower().endswith("id")]
    key = next(iter(named or (others if is_likely or len(body) == 1 else ())), None)
    return body | {key: text} if key else None


def http_of(example: Example, reply: ServiceReply) -> tuple[Json, str] | None:
    """With the input that the request held."""
    path, _, query = example.path.partition("?")
    text, kind = example.body.decode(errors="replace"), example.headers.get("content-type", "")
    body = loads(text)
    is_form = body is None and "x-www-form-urlencoded" in kind and "=" in text
    body = dict(parse_qsl(text)) if is_form else text if body is None else body
    if "multipart" in kind:
        return None
    if found := _template(body):
        body, given = found
    elif found := _template(dict(parse_qsl(query))):
        query, given = urlencode(found[0], safe="{}"), found[1]
    else:
        return None
    headers = {"content-type": kind} if is_form else {}
    for name, value in example.headers.items():
        is_plain = name.startswith("x-") and not _SECRET.search(name)
        headers |= {name: value} if is_plain or "{env." in value else {}
    route = f"{example.method} {path}" + f"?{query}" * bool(query)
    keys = {"route": route, "body": body, "answer": _answer_in(reply), "headers": headers}
    return {key: value for key, value in keys.items() if value}, given


def _template(body: Any) -> tuple[Any, str] | None:
    if messages := sequence(dig(body, "messages")):
        said = [text for _, text in _texts(messages[-1], ("content", "text"))]
        is_ui = dig(messages[-1], "parts") is not None
        own = {"messages": "{ui_messages}" if is_ui else "{messages}"}
        own |= {"id": "{conversation}"} if "id" in body else {}
        return (_for_any_conversation(body) | own, said[0]) if said else None

    def rank(found: tuple[JsonPath, str]) -> tuple[bool, int]:
        return bool(found[0] and _FOR_INPUT.fullmatch(str(found[0][-1]))), len(found[1])

    if not (best := max(_texts(body), key=rank, default=None)):
        return None
    return with_value_at(_for_any_conversation(body), best[0], "{input}"), best[1]


def _for_any_conversation(body: Any) -> Any:
    """Samples that shared one id would share a history."""
    own = [key for key, value in mapping(body).items() if isinstance(value, str)]
    ids = dict.fromkeys(filter(_OF_A_CONVERSATION.fullmatch, own), "{conversation}")
    return body | ids if ids else body


def _texts(value: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[JsonPath, str]]:
    for at, leaf in leaves_by_path(value):
        if isinstance(leaf, str) and leaf.strip() and (not keys or set(at[-1:]) & set(keys)):
            yield at, leaf


def _answer_in(reply: ServiceReply) -> str | None:
    """Where the constructed reply came out. None leaves it to the default."""
    if any(dig(each, "type") == "text-delta" for each in reply.values):
        return None
    joined: dict[JsonPath, str] = {}
    for path, text in (found for value in reply.values for found in _texts(value)):
        joined[path] = joined.get(path, "") + text.replace(" ", "")
    own = (path for path, text in joined.items() if TEXT.replace(" ", "") in text)
    path = min(own, key=len, default=())
    return show_path(path).removeprefix("$").removeprefix(".") or None
