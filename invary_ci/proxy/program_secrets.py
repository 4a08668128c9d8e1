"""The secrets that show in a program's own calls: in its headers, and under a field's name."""

import base64
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from urllib.parse import unquote

from invary_ci.calls.secrets import Secrets
from invary_ci.common.redaction import MARK, REDACTED
from invary_ci.common.secret_rules import SHORTEST_WORD

_WORDS = (
    "api[_-]?key|access[_-]?key(?:[_-]?id)?|private[_-]?key|secret[_-]?key|secret|passw(?:or)?d"
    "|token|authorization|credentials?|signature|cookie|session[_-]?id|assertion"
)
_NAME = rf"[\w.-]{{0,60}}?(?:{_WORDS})"
_SECRET_HEADER = re.compile(rf"{_NAME}|.*(?<!idempotency)[_-]key|.*auth|.*_pat", re.IGNORECASE)
_MEMBER = re.compile(rf'("{_NAME}"\s*:\s*")((?:[^"\\]|\\.)+)(?=")', re.IGNORECASE)
_PARAMETER = re.compile(rf"((?:^|[?&])(?:{_NAME}|key|sig|sign|appid)=)([^&\s\"<>]+)", re.IGNORECASE)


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

    def possible_at(self, text: str, start: int) -> Iterator[str]:
        """What may be a secret there, or have been one on the machine that recorded."""
        yield REDACTED
        yield from (text[start:end] for first, end in self.places(text) if first == start)
        yield from filter(None, self._passed.values())
        yield from (value for value in os.environ.values() if len(value) >= SHORTEST_WORD)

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


def _parts(header: str) -> Iterator[str]:
    scheme, _, value = header.rpartition(" ")
    if "; " not in header:
        yield value
    yield from re.findall(rf"=([^;,\s]{{{SHORTEST_WORD},}})", header)
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = base64.b64decode(value).decode().partition(":")
            yield password or user
