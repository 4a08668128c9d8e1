"""One HTTP call, as any recorder holds it."""

import re
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

import msgspec

from invary_ci.base.errors import InvaryError
from invary_ci.wire.values import mapping

Headers = list[tuple[str, str]]  # with names in lower case

_SECRET_NAME = re.compile(r"authorization|(?:key|token|secret|password|signature|^sig)$")
_NOT_SECRET = ("idempotency-key", "x-idempotency-key")
_PARAMETER = re.compile(r"[?&]([\w-]+)=([^&#]*)")
_PASSWORD = re.compile(r"\w+://[^/@:]*:([^/@]*)@")


class Message(msgspec.Struct, frozen=True):
    headers: Headers
    body: bytes  # perhaps still compressed

    @property
    def encoding(self) -> str:
        return ",".join(value for name, value in self.headers if name == "content-encoding")


class RecordedCall(msgspec.Struct, frozen=True):
    method: str
    url: str
    request: Message
    status: int  # 0 where no response came
    response: Message

    @property
    def path(self) -> str:
        return self.url.partition("?")[0].rstrip("/")

    def keys(self) -> Iterator[str]:
        """The values in its headers and its URL that grant access."""
        named = [(name.lower(), unquote(value)) for name, value in _PARAMETER.findall(self.url)]
        for name, value in (*self.request.headers, *self.response.headers, *named):
            if _SECRET_NAME.search(name) and name not in _NOT_SECRET:
                yield value.strip().rpartition(" ")[2]
        if password := _PASSWORD.match(self.url):
            yield unquote(password[1])

    def cookies(self) -> Iterator[str]:
        for name, value in (*self.request.headers, *self.response.headers):
            if name in ("cookie", "set-cookie"):
                # What follows the first pair of a Set-Cookie is its path, domain and expiry.
                pairs = value.split(";")[: None if name == "cookie" else 1]
                yield from (pair.split("=", 1)[-1].strip(' "') for pair in pairs)


def headers_in(saved: Any) -> Headers:
    """From a mapping, a list of `{name, value}`, or a list in which names and values alternate."""
    pairs: Any = mapping(saved).items()
    if isinstance(saved, list) and all(isinstance(each, dict) for each in saved):
        pairs = [(each.get("name"), each.get("value")) for each in saved]
    elif isinstance(saved, list):
        pairs = zip(saved[::2], saved[1::2], strict=False)
    return [
        (_text(name).lower(), _text(value))
        for name, values in pairs
        for value in (values if isinstance(values, list) else [values])
    ]


def read_each(
    entries: Any, read: Callable[[Any], RecordedCall], name: str, first: int = 1
) -> Iterator[RecordedCall]:
    """A damaged entry is an error: passing over it would let it count as judged."""
    remedy = "Restore the file, or record it again."
    if not isinstance(entries, list | None):
        raise InvaryError("holds no list of calls", remedy, name)
    for number, entry in enumerate(entries or (), first):
        try:
            call = read(entry)
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError):
            cause = f"interaction {number} has no request, status or body that can be read"
            raise InvaryError(cause, remedy, name) from None
        yield call


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
