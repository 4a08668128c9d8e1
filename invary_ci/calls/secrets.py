"""The one redactor of cassettes and reports, which knows the secrets of a project."""

import json
import os
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from invary_ci.common.env_files import variables_in_env_files
from invary_ci.common.redaction import MARK, Redactor, mark
from invary_ci.common.secret_rules import (
    SHORTEST_WORD,
    is_named_secret,
    is_secret_name,
    secrets_in,
    stand_in_for,
    tokens_in,
)
from invary_ci.wire.fragments import substituted

_NUMBER = re.compile(r"(?:\.\d+)+$")  # of a hole whose name another had


class Secrets(Redactor):
    """What it takes out leaves a named hole, which a replay fills with this run's value."""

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
        for name, value in variables_in_env_files(root):
            self._learn_variable(name, value)
        # No program gets these, and a shorter one would be redacted on some machines by chance.
        for name in sorted(filter(is_secret_name, os.environ)):
            if len(value := os.environ[name]) >= SHORTEST_WORD:
                self._learn_variable(name, value)

    def passed_as(self, name: str) -> list[str]:
        """The values of the variables that a hole is named after."""
        return [self._passed[each] for each in name.split(",") if each in self._passed]

    def adopt(self, fillers: Mapping[str, str]) -> None:
        self._fillers |= fillers
        for name, filler in fillers.items():
            if not self.passed_as(name) and not self.finds(filler):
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

    def _filler(self, name: str) -> str:
        if name in self._fillers:
            return self._fillers[name]
        otherwise = stand_in_for(_NUMBER.sub("", name)) or self.value_of(name) or mark(name)
        return next(iter(self.passed_as(name)), otherwise)

    def _learn_variable(self, name: str, value: str, *other_names: str) -> None:
        is_named_so = any(is_named_secret(each, value) for each in (name, *other_names))
        for own_name, secret in secrets_in(name, value, is_named_so):
            if secret not in _configuration(self.root):
                self._learn(own_name, secret)

    def _learn(self, name: str, secret: str) -> None:
        """Several variables may have one value here, and differ on another machine."""
        variables = [own for own, value in self._passed.items() if value == secret]
        self.add(secret, ",".join(variables) or name)


@cache
def _configuration(root: Path) -> str:
    """It is committed, and has the providers' addresses, by which their recordings are found."""
    files = (path for path in (root / "invary.yaml", root / "invary.yml") if path.is_file())
    return "\n".join(path.read_text("utf-8", "replace") for path in files)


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
