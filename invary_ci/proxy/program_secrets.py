"""The secrets of a user's program, which no cassette and no report may hold."""

import base64
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TypeVar
from urllib.parse import unquote

from invary_ci.common.redaction import REDACTED, Redactor

Value = TypeVar("Value")

_WORDS = (
    "api[_-]?key|access[_-]?key(?:[_-]?id)?|private[_-]?key|secret[_-]?key|secret|passw(?:or)?d"
    "|token|authorization|credentials?|signature|cookie|session[_-]?id|assertion"
)
_NAME = rf"[\w.-]{{0,60}}?(?:{_WORDS})"
_SECRET_NAME = re.compile(rf"{_NAME}|.*(?<!idempotency)[_-]key|.*auth|.*_pat", re.IGNORECASE)
_MEMBER = re.compile(rf'("{_NAME}"\s*:\s*")((?:[^"\\]|\\.)+)(?=")', re.IGNORECASE)
_PARAMETER = re.compile(rf"((?:^|[?&])(?:{_NAME}|key|sig|sign|appid)=)([^&\s\"<>]+)", re.IGNORECASE)
_SHORTEST_IN_ENVIRONMENT = 16  # a shorter one may be a word, which only some machines would redact
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")


class ProgramSecrets:
    """One that is known by its field's name is redacted whatever its value, so a replay matches
    where the program has another. From then on it is known by its value too.
    """

    def __init__(self, passed: Mapping[str, str]) -> None:
        """`passed` are the variables that the program gets, by its names for them."""
        self._values = {
            value
            for name, value in os.environ.items()
            if _SECRET_NAME.fullmatch(name) and len(value) >= _SHORTEST_IN_ENVIRONMENT
        }
        self._values.update(_passed_secrets(passed))
        self._redactor = Redactor(self._values)

    def learn(self, headers: Mapping[str, str]) -> None:
        for name, value in headers.items():
            if _SECRET_NAME.fullmatch(name.removeprefix("set-")):
                self._add(*_parts(value))

    def without_fields(self, text: str) -> str:
        for pattern in (_MEMBER, _PARAMETER):
            found = [match[2] for match in pattern.finditer(text)]
            self._add(*found, *map(unquote, found))
            text = pattern.sub(rf"\1{REDACTED}", text)
        return self.redact(text)

    def redact(self, text: str) -> str:
        return self._redactor.redact(text)

    def redact_body(self, body: bytes) -> bytes:
        return self._redactor.redact_body(body)

    def redact_in(self, value: Value) -> Value:
        return self._redactor.redact_in(value)

    def _add(self, *values: str) -> None:
        if new := {value for value in values if " " not in value} - self._values - {REDACTED}:
            self._values |= new
            self._redactor = Redactor(self._values)


def _passed_secrets(passed: Mapping[str, str]) -> Iterator[str]:
    """A short one of letters alone is a placeholder, such as `postgres`, that prompts may hold."""
    for name, source in passed.items():
        value = os.environ.get(source, "")
        is_named_so = any(map(_SECRET_NAME.fullmatch, (name, source)))
        for secret in [value] if is_named_so else _URL_PASSWORD.findall(value):
            if len(secret) >= _SHORTEST_IN_ENVIRONMENT or not secret.isalpha():
                yield secret


def _parts(header: str) -> Iterator[str]:
    scheme, _, value = header.rpartition(" ")
    if "; " not in header:
        yield value
    yield from re.findall(rf"=([^;,\s]{{{_SHORTEST_IN_ENVIRONMENT},}})", header)
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = base64.b64decode(value).decode().partition(":")
            yield password or user
