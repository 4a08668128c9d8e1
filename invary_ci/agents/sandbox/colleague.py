"""The agent's own request as another client would send it: with another key, and a condition."""

import json
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, urlencode

from msgspec.structs import replace

from invary_ci.agents.checks.episode import AgentCall
from invary_ci.agents.checks.fields import last_name
from invary_ci.agents.checks.versions import has_condition, version_field, version_in
from invary_ci.common.walks import with_each_string
from invary_ci.proxy.messages import HttpRequest
from invary_ci.wire.values import loads

_ENVELOPES = ("params", "variables", "arguments", "args", "input")
_FAR_OFF = 1000  # ahead, since a backend may take a version of 0 for none
_ALPHABETS = ("0123456789", "abcdef", "ghijklmnopqrstuvwxyz", "ABCDEF", "GHIJKLMNOPQRSTUVWXYZ")
_NEXT = str.maketrans("".join(_ALPHABETS), "".join(each[1:] + each[0] for each in _ALPHABETS))


def other_key(key: str) -> str:
    """Of the same form, which a backend may insist on. A UUID keeps its version."""
    return key[:-6] + key[-6:].translate(_NEXT)


def conditional_forms(
    request: HttpRequest, write: AgentCall, read: AgentCall, is_wrong: bool = False
) -> Iterator[HttpRequest]:
    """With the version that was read, under each usual name, and then under fewer of them."""
    if has_condition(write):
        yield request
        return
    version, name = version_in(read) + _FAR_OFF * is_wrong, last_name(version_field(read) or "")
    tag = read.etag if read.etag and not is_wrong else f'"{version}"'
    tagged = replace(request, headers=request.headers | {"if-match": tag})
    if name:
        others = [f"expected_{name}", f"expected{name[0].upper()}{name[1:]}", f"if_{name}"]
        for names in ([name, *others], [name], others[:1]):
            yield rewritten(tagged, {}, dict.fromkeys(names, version))
    yield tagged


def rewritten(
    request: HttpRequest, values: Mapping[str, str], fields: Mapping[str, int]
) -> HttpRequest:
    """With each of `values` replaced wherever it stands, and with `fields` among its arguments."""

    def changed(value: Any) -> Any:
        return with_each_string(value, lambda text: values.get(text, text))

    def form(text: str, more: Mapping[str, int]) -> str:
        pairs = [(name, changed(v)) for name, v in parse_qsl(text, keep_blank_values=True)]
        return urlencode([*pairs, *more.items()])

    body, text = request.body, request.body.decode("utf-8-sig", "replace")
    if isinstance(sent := changed(loads(text)), dict):
        inner = (sent[name] for name in _ENVELOPES if isinstance(sent.get(name), dict))
        next(inner, sent).update(fields)
        body = json.dumps(sent).encode()
    elif "x-www-form-urlencoded" in request.headers.get("content-type", ""):
        body = form(text, fields).encode()
    headers = changed(request.headers)
    return replace(request, headers=headers, query=form(request.query, {}), body=body)
