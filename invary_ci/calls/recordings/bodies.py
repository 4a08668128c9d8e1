"""Undoing a recorded body's compression.

It goes by the bytes first: recorders often remove Content-Encoding, or leave it on a body that
they have decoded.
"""

import re

from invary_ci.calls.compression import Damaged, Decompressor, Undecodable
from invary_ci.calls.recordings.call import Message

_MOST_LAYERS = 4
_MARKS = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    **dict.fromkeys((b"\x78\x01", b"\x78\x9c", b"\x78\xda"), "deflate"),
}
_BEGINS_AS_TEXT = re.compile(rb'(?:\xef\xbb\xbf)?[ \t\r\n]*(?:\{\s*"|data:|event:|: )')
_CONTROL = re.compile(rb"[\x00-\x08\x0b\x0e-\x1f]")


def decompressed(message: Message, limit: int) -> bytes:
    """Raises what a `Decompressor` does."""
    body, declared = message.body, message.encoding.lower()
    for _ in range(_MOST_LAYERS):
        marked = next((name for mark, name in _MARKS.items() if body.startswith(mark)), None)
        if not marked and _is_text(body):
            return body
        # Brotli and raw deflate have no mark.
        encoding = marked or ("deflate" if "deflate" in declared else "br")
        try:
            body = b"".join(Decompressor(encoding, limit).feed(body)) or _no_output()
        except Damaged:
            if marked or declared not in ("", "identity"):
                raise
            return body
    if not _is_text(body):
        raise Undecodable(f"more than {_MOST_LAYERS} layers")
    return body


def _no_output() -> bytes:
    raise Damaged("it holds no data")


def _is_text(body: bytes) -> bool:
    if _BEGINS_AS_TEXT.match(body):
        return True
    head = body[:256]
    # The last character may be cut in two.
    return not _CONTROL.search(head) and "\ufffd" not in head.decode(errors="replace")[:-1]
