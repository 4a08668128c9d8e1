"""Names that become paths, and URLs as recordings are matched by them."""

import hashlib
import ipaddress
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from urllib.parse import SplitResult, urlsplit

from invary_ci.common.errors import InvaryError, suggest
from invary_ci.common.node import Node
from invary_ci.common.text import clip, printable

_FORBIDDEN = re.compile(r"[/\\\x00-\x1f\x7f]|^\.|^\s*$")
_NOT_ON_WINDOWS = re.compile(
    r'[<>:"|?*%/\\\x00-\x1f]|[. ]$|^(?=(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$)).', re.IGNORECASE
)
_LONGEST_BYTES = 150
_ESCAPE = re.compile(r"\\(?:\\|x([89a-f][0-9a-f])|u([0-9a-f]{4})|U(000[0-9a-f]{5}))")


def check_name(name: str, node: Node, what: str) -> None:
    if _FORBIDDEN.search(name):
        remedy = "It names a file. Leave out slashes, control characters and a leading dot."
        raise node.error(f"`{clip(name, 60)}` cannot be a {what}'s name", remedy)


def check_names(entries: Mapping[str, Node], what: str) -> None:
    seen: dict[str, str] = {}
    for name, node in entries.items():
        check_name(name, node, what)
        twin = seen.setdefault(unicodedata.normalize("NFC", name).casefold(), name)
        if twin != name:
            cause = f"`{name}` and `{twin}` would be one file on macOS and Windows"
            raise node.error(cause, f"Rename one {what}.")


def readable_id(test: str) -> str:
    """A pytest id with the characters that pytest escapes in parameters, such as Chinese."""

    def character(escape: re.Match[str]) -> str:
        code = int(escape[escape.lastindex], 16) if escape.lastindex else 0
        return chr(code) if code > 127 and printable(chr(code)) == chr(code) else escape[0]

    return _ESCAPE.sub(character, test)


@lru_cache(maxsize=4096)
def file_stem(name: str) -> str:
    """Part of the cassette format: another spelling here would orphan users' recordings."""
    name = unicodedata.normalize("NFC", name)
    stem = _NOT_ON_WINDOWS.sub(lambda match: f"%{ord(match[0]):02X}", name).encode()
    if len(stem) > _LONGEST_BYTES:
        stem = stem[: _LONGEST_BYTES - 20] + b"-" + hashlib.sha256(stem).hexdigest()[:12].encode()
    return stem.decode(errors="ignore")


_LOOPBACK_PORT = re.compile(r"^(https?://(?:localhost|127\.\d+\.\d+\.\d+|\[::1\])):\d+")


@lru_cache(maxsize=256)
def matched_url(url: str) -> str:
    """A local server's port changes from run to run."""
    return _LOOPBACK_PORT.sub(r"\1", url)


def web_url(text: str) -> SplitResult | None:
    """Its parts, if it is an http or https URL with a host and a possible port."""
    try:
        url = urlsplit(text)
        return url if url.scheme in ("http", "https") and url.hostname and url.port != 0 else None
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def chosen_names(patterns: Sequence[str], among: Iterable[str], noun: str) -> set[str]:
    """Each pattern is a name or a glob, and must match. With none, all are chosen."""
    names = dict.fromkeys(among)
    chosen = set() if patterns else set(names)
    for pattern in patterns:
        matching = [name for name in names if name == pattern or fnmatchcase(name, pattern)]
        if pattern in names and not {"*", "?"} & set(pattern):
            matching = [pattern]
        matching = matching or [name for name in names if name == readable_id(pattern)]
        if not matching:
            near = [name for name in names if pattern in name] or names
            raise InvaryError(f"no {noun} matches `{pattern}`", suggest(pattern, near))
        chosen.update(matching)
    return chosen
