"""Finding secrets in text however it spells them, and taking them out."""

import base64
import html
import json
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate, count, product
from typing import Any, Self, TypeVar, cast
from urllib.parse import quote, quote_plus

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from invary_ci.common.text import replaced
from invary_ci.common.walks import strings_in

# A shorter value is a placeholder such as "EMPTY", and replacing it would damage replies.
SHORTEST_SECRET = 8
SHORTEST_PASSWORD = 6  # which is then replaced only where it stands as a word
REDACTED = "[redacted]"
MARK = re.compile(r"\[redacted(?::([\w.,-]+))?\]")  # with the secret's name, if it has one

Span = tuple[int, int]
_Found = tuple[int, int, str]  # a span, and the name of the secret in it
Recognise = Callable[[str], Iterable[tuple[str, str]]]  # more names and secrets, in a text
Value = TypeVar("Value")

_BEGINNING = 6  # characters; fewer would occur in ordinary text
_LAYERS = 3  # of escaping, as in a URL in a call's arguments in a reply
_CODE = "([2-7][0-9a-fA-F])"  # printable ASCII, which is all that a header can hold
# A whole run of backslashes is one escape, so that JSON inside JSON stays valid without it.
_ESCAPE = re.compile(rf"\\(?<!\\\\)\\*+(?:(?:u00|x){_CODE}|/)|%{_CODE}|&#?\w{{2,6}};")
_ESCAPE_SIGNS = ("%", "&", "\\u00", "\\x", "\\/")  # looking for these is much quicker
_AS_A_WORD = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])){}(?![A-Za-z0-9])"
_REST_OF_BASE64 = re.compile(r"[\w+/-]{0,300}+(?![\w+/-])(?:=|%3D)*|", re.ASCII)
_STRING = r'"((?:[^"\\]++|\\.)*+)"'
_MEMBER = re.compile(rf'"(?!(?:id|object|model|type)")(\w+)":\s*{_STRING}')
_STREAM_SIGNS = ("\ndata:", "}\n{", "}\r\n{")
_INDEX = re.compile(r'index":\s*(\d+)')
_LOGPROB_TOKEN = re.compile(rf'("token":\s*){_STRING}|("bytes":\s*)\[[\d\s,]*\]')


class Redactor:
    def __init__(self, values: Iterable[str] = (), recognise: Recognise | None = None) -> None:
        self._recognise = recognise
        self._names: dict[str, str] = {}  # by value
        self._spellings: dict[str, str] = {}  # with the name of what each spells
        self._base64: dict[str, int] = {}  # of named ones, with the shared characters before each
        self._patterns: dict[str, str] = {}  # of the spellings that count only as words
        self.add_unnamed(values)

    def copy(self) -> Self:
        """What either learns from now on is its own."""
        twin = object.__new__(type(self))
        twin.__dict__ = {k: v.copy() if type(v) is dict else v for k, v in vars(self).items()}
        return twin

    def add_unnamed(self, values: Iterable[str]) -> None:
        """A value may begin with its scheme, such as `Bearer`."""
        for value in values:
            self.add(value.strip().rpartition(" ")[2])

    def add(self, secret: str, name: str = "", as_word: bool = False) -> None:
        """A name that another secret has gets a number."""
        shortest = SHORTEST_PASSWORD if as_word else SHORTEST_SECRET
        if len(secret) < shortest or secret in self._names or MARK.fullmatch(secret):
            return
        name = self._named(secret, re.sub(r"[^\w.,-]", "_", name, flags=re.ASCII))
        spellings, encoded = _all_spellings(secret)
        for spelling in (*spellings, *encoded):
            self._spellings.setdefault(spelling, name)
        self._base64 |= encoded if name else {}
        if as_word:
            self._patterns |= {each: _AS_A_WORD.format(re.escape(each)) for each in spellings}

    def value_of(self, name: str) -> str | None:
        return next((value for value, own in self._names.items() if own == name), None)

    def __bool__(self) -> bool:
        return bool(self._spellings or self._recognise)

    def beginnings(self) -> "Redactor":
        """Finds a secret of which only the first characters have arrived."""
        first = Redactor()
        first._spellings = {spelling[:_BEGINNING]: "" for spelling in self._spellings}
        return first

    def finds(self, text: str) -> bool:
        return bool(self._spans(text))

    def names_in(self, text: str) -> list[str]:
        return sorted({name for _, _, name in self._spans(text)})

    def places(self, text: str) -> list[Span]:
        return [(start, end) for start, end, _ in self._spans(text)]

    def redact(self, text: str) -> str:
        return replaced(text, self._marks(text))

    def redact_body(self, body: bytes) -> bytes:
        """Also where a stream has cut a secret into fragments. All else stays as it came."""
        if not self:
            return body
        text = original = body.decode("latin-1")
        is_joined = text.startswith("data:") or any(sign in text for sign in _STREAM_SIGNS)
        for by_index in (True, False) if 'index"' in text else (False,):
            text = replaced(text, sorted(self._across_fragments(text, by_index, is_joined)))
            is_joined = False
        text = self.redact(text)
        if text != original and '"logprob"' in text:  # these spell the text out once more
            text = _LOGPROB_TOKEN.sub(lambda m: f'{m[1]}""' if m[1] else f"{m[3]}[]", text)
        return text.encode("latin-1")

    def redact_in(self, value: Value) -> Value:
        """A copy of a record or a JSON value, with every text in it redacted."""
        return with_each_text(value, self._redact_message) if self._may_be_in(value) else value

    def _may_be_in(self, value: Any) -> bool:
        """One search of all its texts is much quicker than one of each."""
        text = "\n".join(strings_in(value)) if self else ""
        return bool(text) and (self.finds(text) or any(_beside_ellipses(text, self._names)))

    def _redact_message(self, text: str) -> str:
        if len(text) < _BEGINNING:
            return text
        text = self.redact(text)
        cut = _merged(list(_beside_ellipses(text, self._names)))
        return replaced(text, [(start, end, mark(name)) for start, end, name in cut])

    def _across_fragments(
        self, text: str, by_index: bool, is_joined: bool
    ) -> Iterator[tuple[int, int, str]]:
        """Unless a client does join them, a token that one fragment ends with goes no further."""
        for fragments in _fragments(text, by_index):
            spans = self._marks("".join(text[start:end] for start, end in fragments), is_joined)
            offsets = [0, *accumulate(end - start for start, end in fragments)] if spans else []
            for first, last, new in spans:
                at = bisect_right(offsets, first) - 1
                while offsets[at] < last:
                    start, end = fragments[at]
                    shift = start - offsets[at]
                    yield max(start, first + shift), min(end, last + shift), new
                    at, new = at + 1, ""

    def _marks(self, text: str, learns: bool = True) -> list[tuple[int, int, str]]:
        return [
            (start, end, mark(name and self._name_as_written(text[start:end], name)))
            for start, end, name in self._spans(text, learns)
        ]

    def _name_as_written(self, written: str, name: str) -> str:
        """An encoded secret gets a name of its own, so that a replay can put it back encoded."""
        with suppress(UnicodeError):
            written = written.encode("latin-1").decode()  # as a body is read
        for _ in range(_LAYERS):
            if written in self._names:
                break
            with suppress(ValueError):
                written = json.loads(f'"{written}"')
        return self._names.get(written) or self._named(written, name)

    def _named(self, secret: str, name: str) -> str:
        taken = set(self._names.values())
        if name and name in taken:
            name = next(own for n in count(2) if (own := f"{name}.{n}") not in taken)
        self._names[secret] = name
        return name

    def _spans(self, text: str, learns: bool = True, layers: int = _LAYERS) -> list[_Found]:
        if not self or len(text) < _BEGINNING:
            return []
        may_be_escaped = layers and any(sign in text for sign in _ESCAPE_SIGNS)
        plain = _ESCAPE.sub(_unescaped, text) if may_be_escaped else text
        inner = self._spans(plain, learns, layers - 1) if plain != text else []
        for name, secret in self._recognise(text) if self._recognise and learns else ():
            self.add(secret, name)
        spans = [span for each in self._spellings if each in text for span in self._at(each, text)]
        spans += _before_unescaping(inner, text) if inner else []
        marks = [match.span() for match in MARK.finditer(text)] if spans else []
        return _merged([s for s in spans if not any(a < s[1] and s[0] < b for a, b in marks)])

    def _at(self, spelling: str, text: str) -> Iterator[_Found]:
        for match in re.finditer(self._patterns.get(spelling) or re.escape(spelling), text):
            start, end = match.span()
            # All that would read otherwise with another secret, so that a replay matches.
            if spelling in self._base64 and (rest := _REST_OF_BASE64.match(text, end)):
                start, end = max(0, start - self._base64[spelling]), rest.end()
            yield start, end, self._spellings[spelling]


def with_each_text(value: Value, change: Callable[[str], str]) -> Value:
    """A copy of a record or a JSON value."""

    def walk(item: Any) -> Any:
        if isinstance(item, str):
            return change(item)
        if isinstance(item, dict):
            return {walk(key): walk(own) for key, own in item.items()}
        if isinstance(item, list | tuple):
            return type(item)(map(walk, item))
        if isinstance(item, Struct):
            fields = msgspec.structs.asdict(item).items()
            return replace(item, **{name: walk(own) for name, own in fields})
        return item

    return cast(Value, walk(value))


def mark(name: str) -> str:
    return f"[redacted:{name}]" if name else REDACTED


def escaped_spellings(value: str) -> Iterator[str]:
    """As it is, in a JSON string, in JSON inside a JSON string, in a URL, and by Python."""
    yield value
    for is_ascii in (True, False):
        yield (escaped := json.dumps(value, ensure_ascii=is_ascii)[1:-1])
        yield json.dumps(escaped, ensure_ascii=is_ascii)[1:-1]
    data = value.encode(errors="replace")
    yield from (quote(data), quote(data, ""), quote_plus(data))
    yield from (repr(value)[1:-1], ascii(value)[1:-1], repr(data)[2:-1])


@lru_cache(maxsize=1024)  # each sample has a redactor of its own
def _all_spellings(secret: str) -> tuple[list[str], dict[str, int]]:
    return list(dict.fromkeys(_spellings(secret))), dict(_in_base64(secret))


def _spellings(secret: str) -> Iterator[str]:
    for spelling in escaped_spellings(secret):
        yield from (spelling, spelling.encode(errors="replace").decode("latin-1"))
    data = secret.encode(errors="replace")
    yield from (data.hex(), data.hex().upper(), secret.casefold())
    yield "\0".join(secret)  # UTF-16


def _in_base64(secret: str) -> Iterator[tuple[str, int]]:
    """It reads in one of three ways, by the length of what stands before it."""
    data = secret.encode(errors="replace")
    for before, encode in product(range(3), (base64.b64encode, base64.urlsafe_b64encode)):
        encoded = encode(bytes(before) + data).decode()
        yield encoded[(0, 2, 3)[before] : (before + len(data)) * 4 // 3], min(before, 1)


def _beside_ellipses(text: str, names: Mapping[str, str]) -> Iterator[_Found]:
    """What is left of a secret where a message was shortened, as pytest's are."""
    for ellipsis, (secret, name) in product(re.finditer(r"\.\.\.|…", text), names.items()):
        start, end = ellipsis.span()
        before = text[max(0, start - len(secret)) : start].casefold()
        is_near = secret[:_BEGINNING].casefold() in before
        is_near = is_near or secret[-_BEGINNING:] in text[end : end + len(secret)]
        for length in range(_BEGINNING, len(secret)) if is_near else ():
            if text.endswith((secret[:length], secret[:length].casefold()), 0, start):
                yield start - length, start, name
            if text.startswith(secret[-length:], end):
                yield end, end + length, name


def _unescaped(escape: re.Match[str]) -> str:
    if code := escape[1] or escape[2]:
        return chr(int(code, 16))
    return html.unescape(escape[0]) if escape[0][0] == "&" else "/"


def _before_unescaping(spans: Sequence[_Found], text: str) -> list[_Found]:
    ends, shifts = [0], [0]
    for escape in _ESCAPE.finditer(text):
        shifts.append(shifts[-1] + len(escape[0]) - len(_unescaped(escape)))
        ends.append(escape.end() - shifts[-1])

    def moved(at: int) -> int:
        return at + shifts[bisect_right(ends, at) - 1]

    return [(moved(start), moved(end), name) for start, end, name in spans]


@lru_cache(maxsize=2)  # a reply is searched for the provider's key, and then for other secrets
def _fragments(text: str, by_index: bool) -> list[list[Span]]:
    """The JSON strings that a client could join: those under one key, or one key and index."""
    groups: dict[tuple[str, ...], list[Span]] = {}
    lines = (line.span() for line in re.finditer(r"[^\n]+", text))
    for start, end in lines if by_index else [(0, len(text))]:
        indexes = _INDEX.findall(text, start, end) if by_index else []
        for member in _MEMBER.finditer(text, start, end):
            groups.setdefault((member[1], *indexes), []).append(member.span(2))
    return [spans for spans in groups.values() if len(spans) > 1]


def _merged(spans: list[_Found]) -> list[_Found]:
    merged: list[_Found] = []
    for start, end, name in sorted(spans, key=lambda span: (span[0], -span[1])):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1]), merged[-1][2]
        else:
            merged.append((start, end, name))
    return merged
