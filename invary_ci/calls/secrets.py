"""The one redactor of cassettes and reports, which knows the secrets of a project."""

import base64
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from invary_ci.common.caching import lazy_pattern
from invary_ci.common.env_files import variables_in_env_files
from invary_ci.common.git import Repository
from invary_ci.common.redaction import MARK, REDACTED, Redactor, escaped_spellings, mark
from invary_ci.common.secret_rules import (
    SHORTEST_WORD,
    is_named_secret,
    is_secret_name,
    secrets_in,
    stand_in_for,
    tokens_in,
    weak_passwords_in,
)
from invary_ci.wire.fragments import substituted

_NUMBER = re.compile(r"(?:\.\d+)+$")  # of a hole whose name another had
_SECRET_WORDS = (
    "api[_-]?key|access[_-]?key(?:[_-]?id)?|private[_-]?key|secret[_-]?key|secret|passw(?:or)?d"
    "|token|authorization|credentials?|signature|cookie|session[_-]?id|assertion"
)
_NAME = rf"[\w.-]{{0,60}}?(?:{_SECRET_WORDS})"
_SECRET_HEADER = lazy_pattern(rf"{_NAME}|.*(?<!idempotency)[_-]key|.*auth|.*_pat", re.IGNORECASE)
_MEMBER = lazy_pattern(rf'("{_NAME}"\s*:\s*")((?:[^"\\]|\\.)+)(?=")', re.IGNORECASE)
_PARAMETER = lazy_pattern(rf"(?i)((?:^|[?&])(?:{_NAME}|key|sig|sign|appid)=)([^&\s\"<>]+)")
_WORD = re.compile(r'[^\s"]{0,4096}')


class Secrets(Redactor):
    """What it takes out leaves a named hole, which a replay fills with this run's value.

    In a program's own calls, one that is known by its field's name is redacted whatever its value,
    so a replay matches where the program has another. From then on it is known by its value too.
    """

    def __init__(self, root: Path, passed: Mapping[str, str] = {}) -> None:
        """`passed` are the variables that a program gets, by its names for them."""
        super().__init__(recognise=lambda text: ((s.name, token) for s, token in tokens_in(text)))
        self.root = root
        self._passed = {
            name: os.environ[own].strip() for name, own in passed.items() if own in os.environ
        }
        self._fillers: dict[str, str] = {}  # what a replay's requests had in the holes, by name
        for name, value in self._passed.items():
            self._learn_variable(name, value, passed[name])
        self.settings = set(self._passed.values())  # secret or not, another machine has its own
        for name, value in variables_in_env_files(root):
            self.settings.add(value)
            self._learn_variable(name, value)
        # No program gets these, and a shorter one would be redacted on some machines by chance.
        for name in sorted(filter(is_secret_name, os.environ)):
            if len(value := os.environ[name]) >= SHORTEST_WORD:
                self._learn_variable(name, value)

    def adopt(self, fillers: Mapping[str, str]) -> None:
        self._fillers |= fillers
        for name, filler in fillers.items():
            if not self._passed_as(name) and not self.finds(filler):
                self.add(filler, name)  # for the calls that are recorded after this one

    def redact_reply(self, body: bytes, request: bytes) -> bytes:
        """To a request that is stored in clear. What it only repeats of that is no secret."""
        redacted = self.redact_body(body)
        if redacted == body:
            return body
        public = _holes_in(self.redact_body(request))
        if _holes_in(redacted) <= public:
            return body
        return _filled(redacted, {mark(name): self.value_of(name) or mark(name) for name in public})

    def put_back(self, body: bytes) -> bytes:
        """A recorded reply with this run's values in its holes."""
        return _filled(body, {mark(name): self._filler(name) for name in _holes_in(body)})

    def with_holes(self, text: str) -> str:
        """The same text on every machine: also a filler such as `dummy` has its hole's name."""
        text = self.redact(text)
        for name, filler in self._fillers.items():
            if filler and not MARK.fullmatch(filler):
                text = re.sub(rf"(?<![\w:]){re.escape(filler)}(?!\w)", mark(name), text)
        return MARK.sub(lambda hole: mark(_NUMBER.sub("", hole[1] or "")), text)

    def learn(self, headers: Mapping[str, str]) -> None:
        for name, value in headers.items():
            if _SECRET_HEADER.fullmatch(name.removeprefix("set-")):
                self._learn_words(name, *_secrets_in_header(value))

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
        if values := self._passed_as(name):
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

    def _passed_as(self, name: str) -> list[str]:
        """The values of the variables that a hole is named after."""
        return [self._passed[each] for each in name.split(",") if each in self._passed]

    def _filler(self, name: str) -> str:
        if name in self._fillers:
            return self._fillers[name]
        otherwise = stand_in_for(_NUMBER.sub("", name)) or self.value_of(name) or mark(name)
        return next(iter(self._passed_as(name)), otherwise)

    def _learn_variable(self, name: str, value: str, *other_names: str) -> None:
        is_named_so = any(is_named_secret(each, value) for each in (name, *other_names))
        for own_name, secret in secrets_in(name, value, is_named_so):
            if secret not in _configuration(self.root):
                self._learn(own_name, secret)
        for own_name, secret in (
            e for n in (name, *other_names) for e in weak_passwords_in(n, value)
        ):
            if not _is_public(self.root, secret):
                self._learn(own_name, secret, as_word=True)

    def _learn(self, name: str, secret: str, as_word: bool = False) -> None:
        """Several variables may have one value here, and differ on another machine."""
        variables = [own for own, value in self._passed.items() if value == secret]
        self.add(secret, ",".join(variables) or name, as_word)


@cache
def _configuration(root: Path) -> str:
    """It is committed, and has the providers' addresses, by which their recordings are found."""
    files = (path for path in (root / "invary.yaml", root / "invary.yml") if path.is_file())
    return "\n".join(path.read_text("utf-8", "replace") for path in files)


@cache
def _is_public(root: Path, word: str) -> bool:
    """The project's own files spell it out, and so its prompts and labels may have it too."""
    files = map(Path, Repository(root).files_with(word))
    return any(f.parts[0] not in ("cassettes", "baselines") and ".env" not in f.name for f in files)


def _holes_in(body: bytes) -> set[str]:
    return set(MARK.findall(body.decode("latin-1"))) - {""} if b"[redacted:" in body else set()


def _filled(body: bytes, values: Mapping[str, str]) -> bytes:
    if not values:
        return body
    text = body.decode(errors="surrogateescape")
    if any(json.dumps(value) != f'"{value}"' for value in values.values()):
        text = substituted(text, values)  # which escapes them, if the text is JSON or a stream
    text = MARK.sub(lambda hole: values.get(hole[0], hole[0]), text)
    return text.encode(errors="surrogateescape")


def _secrets_in_header(header: str) -> Iterator[str]:
    scheme, _, value = header.rpartition(" ")
    if "; " not in header:
        yield value
    yield from re.findall(rf"=([^;,\s]{{{SHORTEST_WORD},}})", header)
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = base64.b64decode(value).decode().partition(":")
            yield password or user
