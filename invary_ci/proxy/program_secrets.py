"""The secrets of a user's program, which no cassette and no report may hold."""

import base64
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from urllib.parse import unquote

from invary_ci.common.redaction import MARK, REDACTED, Redactor, mark
from invary_ci.common.secret_rules import SHORTEST_WORD, is_secret_name, secrets_in

_WORDS = (
    "api[_-]?key|access[_-]?key(?:[_-]?id)?|private[_-]?key|secret[_-]?key|secret|passw(?:or)?d"
    "|token|authorization|credentials?|signature|cookie|session[_-]?id|assertion"
)
_NAME = rf"[\w.-]{{0,60}}?(?:{_WORDS})"
_SECRET_HEADER = re.compile(rf"{_NAME}|.*(?<!idempotency)[_-]key|.*auth|.*_pat", re.IGNORECASE)
_MEMBER = re.compile(rf'("{_NAME}"\s*:\s*")((?:[^"\\]|\\.)+)(?=")', re.IGNORECASE)
_PARAMETER = re.compile(rf"((?:^|[?&])(?:{_NAME}|key|sig|sign|appid)=)([^&\s\"<>]+)", re.IGNORECASE)


class ProgramSecrets(Redactor):
    """One that is known by its field's name is redacted whatever its value, so a replay matches
    where the program has another. From then on it is known by its value too.
    """

    def __init__(self, passed: Mapping[str, str]) -> None:
        """`passed` are the variables that the program gets, by its names for them."""
        super().__init__()
        self._passed = {name: os.environ[own] for name, own in passed.items() if own in os.environ}
        self.fillers: dict[str, str] = {}  # what a replay's requests had in the holes, by name
        for name, value in self._passed.items():
            is_named_so = is_secret_name(name) or is_secret_name(passed[name])
            for own_name, secret in secrets_in(name, value, is_named_so):
                self._learn(own_name, secret)
        for name, value in sorted(os.environ.items()):
            if len(value) >= SHORTEST_WORD:
                for own_name, secret in secrets_in(name, value, is_secret_name(name)):
                    self._learn(own_name, secret)

    def learn(self, headers: Mapping[str, str]) -> None:
        for name, value in headers.items():
            if _SECRET_HEADER.fullmatch(name.removeprefix("set-")):
                self._learn_words(name, *_parts(value))

    def without_fields(self, text: str) -> str:
        def emptied(field: re.Match[str]) -> str:
            if MARK.fullmatch(field[2]):
                return field[0]
            self._learn_words(field[1].strip('?&=": \t\r\n'), field[2], unquote(field[2]))
            return field[1] + REDACTED

        return _PARAMETER.sub(emptied, _MEMBER.sub(emptied, text))

    def passed_as(self, name: str) -> list[str]:
        """The values of the variables that a hole is named after."""
        return [self._passed[each].strip() for each in name.split(",") if each in self._passed]

    def possible_at(self, text: str, start: int) -> Iterator[str]:
        """What may be a secret there, or have been one on the machine that recorded."""
        yield REDACTED
        yield from (text[start:end] for first, end in self.places(text) if first == start)
        yield from filter(None, self._passed.values())
        yield from (value for value in os.environ.values() if len(value) >= SHORTEST_WORD)

    def filler(self, name: str) -> str:
        """This run's value for a hole."""
        if name in self.fillers:
            return self.fillers[name]
        return next(iter(self.passed_as(name)), self.value_of(name) or REDACTED)

    def adopt(self, fillers: Mapping[str, str]) -> None:
        self.fillers |= fillers
        for name, filler in fillers.items():
            if not self.passed_as(name) and not self.finds(filler):
                self.add(filler, name)  # for the calls that are recorded after this one

    def with_holes(self, text: str) -> str:
        """As on the machine that recorded: also a filler such as `dummy` has its hole's name."""
        text = self.redact(text)
        for name, filler in self.fillers.items():
            if filler and not MARK.fullmatch(filler):
                text = re.sub(rf"(?<![\w:]){re.escape(filler)}(?!\w)", mark(name), text)
        return text

    def _learn_words(self, name: str, *values: str) -> None:
        for value in values:
            if " " not in value:
                self._learn(name, value)

    def _learn(self, name: str, secret: str) -> None:
        """Several variables may have one value here, and differ on another machine."""
        variables = [own for own, value in self._passed.items() if value.strip() == secret]
        self.add(secret, ",".join(variables) or name)


def _parts(header: str) -> Iterator[str]:
    scheme, _, value = header.rpartition(" ")
    if "; " not in header:
        yield value
    yield from re.findall(rf"=([^;,\s]{{{SHORTEST_WORD},}})", header)
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = base64.b64decode(value).decode().partition(":")
            yield password or user
