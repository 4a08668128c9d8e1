"""The secrets in a program's own calls. Each is a hole in a recording, which a replay fills."""

import base64
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from urllib.parse import unquote

from invary_ci.calls.secrets import Secrets
from invary_ci.common.redaction import MARK, REDACTED, escaped_spellings
from invary_ci.common.secret_rules import SHORTEST_WORD
from invary_ci.common.volatile import with_local_names

_SECRET_WORDS = (
    "api[_-]?key|access[_-]?key(?:[_-]?id)?|private[_-]?key|secret[_-]?key|secret|passw(?:or)?d"
    "|token|authorization|credentials?|signature|cookie|session[_-]?id|assertion"
)
_NAME = rf"[\w.-]{{0,60}}?(?:{_SECRET_WORDS})"
_SECRET_HEADER = re.compile(rf"{_NAME}|.*(?<!idempotency)[_-]key|.*auth|.*_pat", re.IGNORECASE)
_MEMBER = re.compile(rf'("{_NAME}"\s*:\s*")((?:[^"\\]|\\.)+)(?=")', re.IGNORECASE)
_PARAMETER = re.compile(rf"((?:^|[?&])(?:{_NAME}|key|sig|sign|appid)=)([^&\s\"<>]+)", re.IGNORECASE)
# What else may differ between a recording and a request, and so cannot show where a hole is.
_OTHER_HOLE = re.compile(r"<[\w-]+>")
_WORD = re.compile(r'[^\s"]{0,4096}')
_CONTEXT = 100  # characters on each side of a hole


class ProgramSecrets(Secrets):
    """One that is known by its field's name is redacted whatever its value, so a replay matches
    where the program has another. From then on it is known by its value too.
    """

    def learn(self, headers: Mapping[str, str]) -> None:
        for name, value in headers.items():
            if _SECRET_HEADER.fullmatch(name.removeprefix("set-")):
                self._learn_words(name, *_parts(value))

    def without_fields(self, text: str) -> str:
        return self._emptied(text, keeps_names=False)

    def without_secrets(self, reply: bytes) -> bytes:
        """A field that holds a known secret names it, so that a replay can put that back."""
        text = self.redact_body(reply).decode("latin-1")
        return self.redact_body(self._emptied(text, keeps_names=True).encode("latin-1"))

    def in_header(self, value: str) -> str:
        """Of a reply, as it is stored."""
        return self.without_secrets(value.encode(errors="replace")).decode(errors="replace")

    def possible_at(self, name: str, text: str, start: int) -> Iterator[str]:
        """For the hole of that name: what may be a secret there, or was one where it was recorded.

        A variable that the program gets has one value. Any word may stand for another secret.
        """
        if values := self.passed_as(name):
            yield from (each for value in values for each in escaped_spellings(value))
            return
        yield REDACTED
        yield from (text[start:end] for first, end in self.places(text) if first == start)
        yield from filter(None, self._passed.values())
        yield from (value for value in os.environ.values() if len(value) >= SHORTEST_WORD)
        # A bare mark may be the program's own text, which nothing else may replace.
        if name and (word := _WORD.match(text, start)):
            yield from (word[0][:length] for length in range(len(word[0]) + 1))

    def _emptied(self, text: str, keeps_names: bool) -> str:
        def emptied(field: re.Match[str]) -> str:
            if keeps_names and MARK.fullmatch(field[2]):
                return field[0]
            self._learn_words(field[1].strip('?&=": \t\r\n'), field[2], unquote(field[2]))
            return field[1] + REDACTED

        return _PARAMETER.sub(emptied, _MEMBER.sub(emptied, text))

    def _learn_words(self, name: str, *values: str) -> None:
        for value in values:
            if " " not in value:
                self._learn(name, value)


class Filling:
    """Of one recorded request. It only proposes: the result must still equal this run's."""

    def __init__(self, secrets: ProgramSecrets, local: Mapping[str, str]) -> None:
        """`local` has the names of this machine's paths."""
        self._secrets, self._local = secrets, local
        self.fillers: dict[str, str] = {}  # by the hole's name

    def filled(self, old: str, new: str) -> str:
        pieces, at = MARK.split(old), 0
        for n in range(1, len(pieces), 2):
            name = pieces[n] or ""
            before, after = _OTHER_HOLE.split(pieces[n - 1]), _OTHER_HOLE.split(pieces[n + 1])
            is_last = n + 2 == len(pieces) and len(after) == 1
            is_end = is_last and len(after[0]) <= _CONTEXT
            ending = re.compile(re.escape(after[0][:_CONTEXT]) + r"\Z" * is_end)
            fitting = (
                (start, filler)
                for start in _places_after(before, new, at)
                for filler in self._secrets.possible_at(name, new, start)
                if new.startswith(filler, start) and ending.match(new, start + len(filler))
            )
            if (found := next(fitting, None)) is None:
                return old
            start, filler = found
            pieces[n], at = with_local_names(filler, self._local), start + len(filler)
            if name:
                self.fillers[name] = filler
        return "".join(pieces)


def _places_after(constants: list[str], text: str, at: int) -> Iterable[int]:
    if len(constants) == 1:
        return [at + len(constants[0])] if text.startswith(constants[0], at) else []
    behind = re.compile(f"(?<={re.escape(constants[-1][-_CONTEXT:])})")
    return (match.start() for match in behind.finditer(text, at + len(constants[-1])))


def _parts(header: str) -> Iterator[str]:
    scheme, _, value = header.rpartition(" ")
    if "; " not in header:
        yield value
    yield from re.findall(rf"=([^;,\s]{{{SHORTEST_WORD},}})", header)
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = base64.b64decode(value).decode().partition(":")
            yield password or user
