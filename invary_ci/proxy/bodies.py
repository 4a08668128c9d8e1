"""A request to a provider as a value that is the same in each run, whatever its encoding."""

import hashlib
import re
from collections.abc import Mapping
from email.message import Message
from email.parser import HeaderParser
from email.utils import collapse_rfc2231_value
from typing import Any

from invary_ci.calls.compression import Damaged, Decompressor, TooLarge, Undecodable
from invary_ci.common.errors import NotJudged
from invary_ci.common.files import MEGABYTE
from invary_ci.common.text import clip
from invary_ci.proxy.naming import mapped
from invary_ci.wire.request import request_bytes
from invary_ci.wire.values import loads

MOST_REQUEST_BYTES = 512 * MEGABYTE  # OpenAI takes no larger file
_MOST_WHOLE = 32 * MEGABYTE  # of JSON
_LONGEST_TEXT = MEGABYTE  # of a file, or of one value in larger JSON
TOO_LARGE = (
    f"a request is larger than {MOST_REQUEST_BYTES // MEGABYTE} MB, the most that Invary takes",
    "Give the case a smaller file.",
)


def unzipped(body: bytes, headers: Mapping[str, str]) -> bytes:
    """Raises NotJudged."""
    if not (encoding := headers.get("content-encoding")):
        return body
    try:
        return b"".join(Decompressor(encoding, MOST_REQUEST_BYTES).feed(body))
    except TooLarge:
        raise NotJudged(*TOO_LARGE) from None
    except (Undecodable, Damaged):
        cause = f"a request that says it is compressed as `{clip(encoding, 40)}` cannot be read"
        raise NotJudged(cause, "Compress it with gzip, or not at all.") from None


def document_in(body: bytes, content_type: str) -> Any:
    """JSON's value, a form's fields without its random boundary, or else the content."""
    header = Message()
    header["content-type"] = content_type
    if boundary := header.get_boundary():
        return _fields(body, boundary.encode(errors="replace"))
    if body[:1000].lstrip()[:1] in (b"{", b"["):
        value = loads(body.decode(errors="replace"))
        if value is not None:
            return value
    return _content(body)


def document_of(body: bytes) -> Any:
    """Where no header tells its type."""
    if form := form_in(body):
        return form
    text = body.decode(errors="surrogateescape")
    value = loads(text) if text.lstrip()[:1] in ("{", "[") else None
    return text if value is None else value


def bytes_of(document: Any) -> bytes:
    if isinstance(document, str):
        return document.encode(errors="surrogateescape")
    return request_bytes(document)


def form_in(body: bytes) -> dict[str, Any] | None:
    """The fields of a multipart body. A recording has no header, so the body tells its boundary."""
    found = re.match(rb"(?:\r\n)?--([^\r\n]{1,200})\r\n", body)
    if found and body.rstrip().endswith(b"\r\n--" + found[1] + b"--"):
        return _fields(body, found[1])
    return None


def abridged(document: Any, size: int) -> Any:
    """As it is stored. The media in a very large request would soon fill a cassette."""

    def short(_: str, value: Any) -> Any:
        is_long = isinstance(value, str) and len(value) > _LONGEST_TEXT
        return _digest(value.encode(errors="replace")) if is_long else value

    return mapped(document, short) if size > _MOST_WHOLE else document


def _fields(body: bytes, boundary: bytes) -> dict[str, Any]:
    """The email package would take minutes over a large file, so it gets only the headers."""
    fields: dict[str, list[Any]] = {}
    for part in (b"\r\n" + body).split(b"\r\n--" + boundary)[1:-1]:
        head, _, content = part.partition(b"\r\n\r\n")
        headers = HeaderParser().parsestr(head.decode(errors="replace").lstrip())
        value: Any = _content(content)
        if (filename := headers.get_filename()) is not None:
            value = {"filename": filename, "content": value}
        name = headers.get_param("name", "", "content-disposition")
        fields.setdefault(collapse_rfc2231_value(name), []).append(value)
    return {name: own[0] if len(own) == 1 else own for name, own in fields.items()}


def _content(data: bytes) -> str:
    """A text stays one, so that its ids can be holes and an edit can be shown."""
    if len(data) <= _LONGEST_TEXT and b"\0" not in data:
        text = data.decode(errors="replace")
        if text.encode() == data:
            return text
    return _digest(data)


def _digest(data: bytes) -> str:
    """One word, so a file that differs in each run, as by its time stamp, becomes a hole."""
    return f"sha256-{hashlib.sha256(data).hexdigest()}"
