"""The headers of a service's reply that are its own doing, as a recording holds them."""

import re
from typing import Any

import httpx

from invary_ci.common.returned import ANY, is_slip
from invary_ci.common.secret_rules import is_secret_name

_OF_THE_TRANSPORT = {
    *("connection", "keep-alive", "content-length", "content-encoding", "transfer-encoding"),
    *("date", "age", "via", "alt-svc", "upgrade", "server", "x-powered-by", "server-timing"),
}
_OF_THE_BODY = ("etag", "last-modified", "content-digest", "repr-digest", "content-md5")
_LISTS = re.compile(r"vary|allow|cache-control|access-control-\w+-(?:headers|methods)")
_LETS_REUSE = re.compile(r"public|immutable|(?:s-maxage|max-age|stale-[\w-]+)=0*[1-9]\d*")
_OF_A_LOGIN = re.compile(r"session|xsrf|jwt|authentication")
_OPAQUE = re.compile(r"(?<![\w+-])(?=[a-zA-Z_+-]*\d)[\w+-]{16,}=*")  # a token, a digest or an id
_USUAL_CHARSET = re.compile(r"""(?i); *charset="?utf-8"?""")


def held_headers(headers: httpx.Headers) -> dict[str, Any]:
    """Of a cookie, a credential or a digest, only that it is there."""
    held: dict[str, Any] = {}
    for name, value in headers.items():
        if name == "set-cookie":
            held[name] = dict(map(_cookie, headers.get_list(name)))
        elif _LISTS.fullmatch(name):
            if items := _items(name, value):
                held[name] = items
        elif value and name not in _OF_THE_TRANSPORT:
            is_free = name in _OF_THE_BODY or _is_credential(name, value)
            held[name] = ANY if is_free else _OPAQUE.sub(ANY, _USUAL_CHARSET.sub("", value))
    return held


def _items(name: str, value: str) -> dict[str, Any]:
    """As keys, since a list may grow. But a cache may not be let to keep a reply for longer."""
    # Compression adds to `vary`, by the size of the body.
    items = sorted(set(re.findall(r"[^\s,]+", value.lower())) - {"accept-encoding"})
    if name != "cache-control":
        return dict.fromkeys(items, True)
    lets = list(filter(_LETS_REUSE.fullmatch, items))
    return {each: True for each in items if each not in lets} | {"reuse": ", ".join(lets) or "none"}


def _is_credential(name: str, value: str) -> bool:
    return value not in ("true", "false") and bool(is_secret_name(name) or _OF_A_LOGIN.search(name))


def _cookie(line: str) -> tuple[str, dict[str, Any]]:
    """Its name, and its attributes."""
    first, *rest = (each.strip().partition("=") for each in line.split(";"))
    attributes = {name.lower(): value.lower() or True for name, _, value in rest if name}
    attributes |= {"expires": ANY} if "expires" in attributes else {}
    name = _OPAQUE.sub("*", first[0]) if first[1] else "*"
    value = first[2].strip('"')
    return name, {"value": ANY if value and not is_slip(value) else "", **attributes}
