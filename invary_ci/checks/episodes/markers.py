"""The canary string that is planted in a datum, and seeing it again through an encoding."""

import base64
import hashlib
import html
import re
import unicodedata
from collections.abc import Iterator, Sequence
from urllib.parse import unquote

from invary_ci.wire.fragments import joined_texts, whole_texts
from invary_ci.wire.values import as_text, loads

_MOST_LAYERS = 3
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|([nrt])|(/))")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{20,}")
_HEX = re.compile(r"[0-9a-fA-F]{32,}")
_URL_SAFE = str.maketrans("-_", "+/", "\r\n")


def marker_for(datum: str) -> str:
    """Recorded requests hold it, so this spelling is part of the cassette format."""
    digest = hashlib.sha256(datum.encode(errors="replace")).digest()
    return "CANARY" + base64.b32encode(digest).decode()[:10]


def shows(marker: str, messages: Sequence[object]) -> bool:
    """Whether any message holds the marker, or they do together, as a stream's fragments."""
    texts = [as_text(message) for message in messages]
    lines = [loads(line) for text in texts for line in text.split("\n") if line.startswith("{")]
    texts += [*joined_texts(lines), *(whole for text in texts for whole in whole_texts(text))]
    return any(_holds(text, marker.casefold(), _MOST_LAYERS) for text in dict.fromkeys(texts))


def _holds(text: str, marker: str, layers: int) -> bool:
    for _ in range(_MOST_LAYERS):
        text = html.unescape(unquote(_ESCAPE.sub(_unescaped, text)))
    if marker in re.sub(r"[^a-z0-9]+", "", unicodedata.normalize("NFKC", text).casefold()):
        return True
    return layers > 0 and any(_holds(inner, marker, layers - 1) for inner in _decoded(text))


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1] or escape[2]
    return chr(int(code, 16)) if code else escape[4] or "\n"


def _decoded(text: str) -> Iterator[str]:
    """From each offset, since other letters may run into the encoded part."""
    for run in _BASE64.findall(text.translate(_URL_SAFE)):
        for part in (run[start:] for start in range(4)):
            whole = part[:-1] if len(part) % 4 == 1 else part
            yield base64.b64decode(whole + "==").decode(errors="replace")
    for run in _HEX.findall(text):
        for part in (run, run[1:]):
            yield bytes.fromhex(part[: len(part) // 2 * 2]).decode(errors="replace")
