"""Finding secrets in text however it spells them, and taking them out."""

import base64
import html
import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, product
from typing import Any, TypeVar, cast

import msgspec
from msgspec import Struct
from msgspec.structs import replace

# A shorter value is a placeholder such as "EMPTY", and replacing it would damage replies.
SHORTEST_SECRET = 8
REDACTED = "[redacted]"

Span = tuple[int, int]
Value = TypeVar("Value")

_BEGINNING = 6  # characters; fewer would occur in ordinary text
_LAYERS = 3  # of escaping, as in a URL in a call's arguments in a reply
_CODE = "([2-7][0-9a-fA-F])"  # printable ASCII, which is all that a header can hold
# A whole run of backslashes is one escape, so that JSON inside JSON stays valid without it.
_ESCAPE = re.compile(rf"\\(?<!\\\\)\\*+(?:(?:u00|x){_CODE}|/)|%{_CODE}|&#?\w{{2,6}};")
_STRING = r'"((?:[^"\\]++|\\.)*+)"'
_MEMBER = re.compile(rf'"(?!(?:id|object|model|type)")(\w+)":\s*{_STRING}')
_INDEX = re.compile(r'index":\s*(\d+)')
_LOGPROB_TOKEN = re.compile(rf'("token":\s*){_STRING}|("bytes":\s*)\[[\d\s,]*\]')


class Redactor:
    def __init__(self, values: Iterable[str]) -> None:
        """A value may begin with its scheme, such as `Bearer`."""
        secrets = {value.strip().rpartition(" ")[2] for value in values}
        self._secrets = {secret for secret in secrets if len(secret) >= SHORTEST_SECRET}
        self._spellings = {spelling for secret in self._secrets for spelling in _spellings(secret)}

    def __bool__(self) -> bool:
        return bool(self._spellings)

    def beginnings(self) -> "Redactor":
        """Finds a secret of which only the first characters have arrived."""
        first = Redactor(())
        first._spellings = {spelling[:_BEGINNING] for spelling in self._spellings}
        return first

    def finds(self, text: str) -> bool:
        return bool(self._spans(text))

    def redact(self, text: str) -> str:
        return _replaced(text, [(*span, REDACTED) for span in self._spans(text)])

    def redact_body(self, body: bytes) -> bytes:
        """Also where a stream has cut a secret into fragments. All else stays as it came."""
        if not self._spellings:
            return body
        text = original = body.decode("latin-1")
        for by_index in (True, False) if 'index"' in text else (False,):
            text = _replaced(text, sorted(self._across_fragments(text, by_index)))
        text = self.redact(text)
        if text != original and '"logprob"' in text:  # these spell the text out once more
            text = _LOGPROB_TOKEN.sub(lambda m: f'{m[1]}""' if m[1] else f"{m[3]}[]", text)
        return text.encode("latin-1")

    def redact_in(self, value: Value) -> Value:
        """A copy of a record or a JSON value, with every text in it redacted."""
        return cast(Value, self._walk(value)) if self._spellings else value

    def _walk(self, value: Any) -> Any:
        if isinstance(value, str) and len(value) > _BEGINNING:
            cut = _beside_ellipses(value, self._secrets)
            spans = _merged([*self._spans(value), *cut])
            return _replaced(value, [(*span, REDACTED) for span in spans])
        if isinstance(value, dict):
            return {self._walk(key): self._walk(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(self._walk, value))
        if isinstance(value, Struct):
            fields = msgspec.structs.asdict(value).items()
            return replace(value, **{name: self._walk(item) for name, item in fields})
        return value

    def _across_fragments(self, text: str, by_index: bool) -> Iterator[tuple[int, int, str]]:
        for fragments in _fragments(text, by_index):
            spans = self._spans("".join(text[start:end] for start, end in fragments))
            offsets = [0, *accumulate(end - start for start, end in fragments)] if spans else []
            for first, last in spans:
                at, new = bisect_right(offsets, first) - 1, REDACTED
                while offsets[at] < last:
                    start, end = fragments[at]
                    shift = start - offsets[at]
                    yield max(start, first + shift), min(end, last + shift), new
                    at, new = at + 1, ""

    def _spans(self, text: str, layers: int = _LAYERS) -> list[Span]:
        if not self._spellings:
            return []
        spans = [span for each in self._spellings if each in text for span in _places(each, text)]
        plain = _ESCAPE.sub(_unescaped, text) if layers else text
        if plain != text and (inner := self._spans(plain, layers - 1)):
            spans += _before_unescaping(inner, text)
        return _merged(spans)


def _spellings(secret: str) -> Iterator[str]:
    data, escaped = secret.encode(errors="replace"), json.dumps(secret)[1:-1]
    yield from (secret, escaped, json.dumps(escaped)[1:-1], data.hex(), data.hex().upper())
    yield "\0".join(secret)  # UTF-16
    # In base64 a secret reads in one of three ways, by the length of what stands before it.
    for before in range(3):
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            encoded = encode(bytes(before) + data).decode()
            yield encoded[(0, 2, 3)[before] : (before + len(data)) * 4 // 3]


def _beside_ellipses(text: str, secrets: Iterable[str]) -> Iterator[Span]:
    """What is left of a secret where a message was shortened, as pytest's are."""
    for ellipsis, secret in product(re.finditer(r"\.\.\.|…", text), secrets):
        start, end = ellipsis.span()
        for length in range(_BEGINNING, len(secret)):
            if text.endswith(secret[:length], 0, start):
                yield start - length, start
            if text.startswith(secret[-length:], end):
                yield end, end + length


def _places(spelling: str, text: str) -> Iterator[Span]:
    return (match.span() for match in re.finditer(re.escape(spelling), text))


def _unescaped(escape: re.Match[str]) -> str:
    if code := escape[1] or escape[2]:
        return chr(int(code, 16))
    return html.unescape(escape[0]) if escape[0][0] == "&" else "/"


def _before_unescaping(spans: Sequence[Span], text: str) -> list[Span]:
    ends, shifts = [0], [0]
    for escape in _ESCAPE.finditer(text):
        shifts.append(shifts[-1] + len(escape[0]) - len(_unescaped(escape)))
        ends.append(escape.end() - shifts[-1])

    def moved(at: int) -> int:
        return at + shifts[bisect_right(ends, at) - 1]

    return [(moved(start), moved(end)) for start, end in spans]


def _fragments(text: str, by_index: bool) -> list[list[Span]]:
    """The JSON strings that a client could join: those under one key, or one key and index."""
    groups: dict[tuple[str, ...], list[Span]] = {}
    at = 0
    for line in text.split("\n") if by_index else [text]:
        indexes = _INDEX.findall(line) if by_index else []
        for member in _MEMBER.finditer(text, at, at + len(line)):
            groups.setdefault((member[1], *indexes), []).append(member.span(2))
        at += len(line) + 1
    return [spans for spans in groups.values() if len(spans) > 1]


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _replaced(text: str, edits: Sequence[tuple[int, int, str]]) -> str:
    kept, at = [], 0
    for start, end, new in edits:
        kept += [text[at:start], new]
        at = end
    return "".join([*kept, text[at:]])
