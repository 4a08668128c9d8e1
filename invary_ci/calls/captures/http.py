"""One HTTP call, as any recorder holds it, and its bodies decompressed."""

from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

import msgspec

from invary_ci.calls.compression import Damaged, Decompressor, Undecodable
from invary_ci.common.caching import lazy_pattern
from invary_ci.common.errors import InvaryError
from invary_ci.common.redaction import REDACTED
from invary_ci.wire import aws_events
from invary_ci.wire.values import mapping

Headers = list[tuple[str, str]]  # with names in lower case

_SECRET_NAME = lazy_pattern(r"authorization|(?:key|token|secret|password|signature|^sig)$")
_NOT_SECRET = ("idempotency-key", "x-idempotency-key")
_SHORTEST_KEY = 20  # a shorter value may be a recorder's placeholder, and an ordinary word
_PARAMETER = lazy_pattern(r"[?&]([\w-]+)=([^&#]*)")
_PASSWORD = lazy_pattern(r"\w+://[^/@:]*:([^/@]*)@")


class HttpMessage(msgspec.Struct, frozen=True):
    headers: Headers
    body: bytes  # perhaps still compressed

    @property
    def encoding(self) -> str:
        return ",".join(value for name, value in self.headers if name == "content-encoding")


class HttpCall(msgspec.Struct, frozen=True):
    method: str
    url: str
    request: HttpMessage
    status: int  # 0 where no response came
    response: HttpMessage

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

    def without_keys(self, body: bytes) -> bytes:
        for key in filter(lambda each: len(each) >= _SHORTEST_KEY, self.keys()):
            body = body.replace(key.encode(errors="replace"), REDACTED.encode())
        return body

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
    entries: Any, read: Callable[[Any], HttpCall], name: str, first: int = 1
) -> Iterator[HttpCall]:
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


_MOST_LAYERS = 4
_MARKS = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    **dict.fromkeys((b"\x78\x01", b"\x78\x9c", b"\x78\xda"), "deflate"),
}
_BEGINS_AS_TEXT = lazy_pattern(rb'(?:\xef\xbb\xbf)?[ \t\r\n]*(?:\{\s*"|data:|event:|: )')
_CONTROL = lazy_pattern(rb"[\x00-\x08\x0b\x0e-\x1f]")


def decompressed(message: HttpMessage, limit: int) -> bytes:
    """Raises what a `Decompressor` does.

    It goes by the bytes first: recorders often remove Content-Encoding, or leave it on a body that
    they have decoded.
    """
    body, declared = message.body, message.encoding.lower()
    for _ in range(_MOST_LAYERS):
        marked = next((name for mark, name in _MARKS.items() if body.startswith(mark)), None)
        if aws_events.is_binary(body):
            return aws_events.as_text(body)
        if not marked and _is_text(body):
            return body
        # Brotli and raw deflate have no mark.
        encoding = marked or ("deflate" if "deflate" in declared else "br")
        try:
            inflated = b"".join(Decompressor(encoding, limit).feed(body))
            if not inflated:
                raise Damaged("it holds no data")
            body = inflated
        except Damaged:
            if marked or declared not in ("", "identity"):
                raise
            return body
    if not _is_text(body):
        raise Undecodable(f"more than {_MOST_LAYERS} layers")
    return body


def _is_text(body: bytes) -> bool:
    if _BEGINS_AS_TEXT.match(body):
        return True
    head = body[:256]
    # The last character may be cut in two.
    return not _CONTROL.search(head) and "\ufffd" not in head.decode(errors="replace")[:-1]
