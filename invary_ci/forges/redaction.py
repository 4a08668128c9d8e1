"""The runner masks secrets in its log alone. This keeps them out of comments and reports too."""

import re
from collections.abc import Iterable, Mapping, MutableMapping
from typing import TypeVar

from invary_ci.base.redaction import Redactor
from invary_ci.suite.model import Suite

Value = TypeVar("Value")

_SECRET_NAME = re.compile(r"(?:API_?KEY|ACCESS_KEY|TOKEN|SECRET|SECRET_KEY|PASSWORD)$")
_RUNNERS_OWN = re.compile(r"INPUT_|ACTIONS_|GITHUB_(?:OUTPUT|ENV|PATH|STATE|STEP_SUMMARY)$")


def withdraw_runner_variables(environ: MutableMapping[str, str]) -> None:
    """Neither an agent nor a suite's `api_key_env` may reach the job's tokens or its outputs."""
    for name in [name for name in environ if _RUNNERS_OWN.match(name)]:
        del environ[name]


class Secrets:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._values: set[str] = set()
        self._add(name for name in environ if _SECRET_NAME.search(name))

    def add_keys_of(self, suites: Iterable[Suite]) -> None:
        for provider in (provider for suite in suites for provider in suite.providers):
            self._add([*provider.key_variables, *provider.header_variables.values()])

    def redact(self, value: Value) -> Value:
        """A copy of text, or of a record or a collection, with no secret in it."""
        return self._redactor.redact_in(value)

    def _add(self, variables: Iterable[str]) -> None:
        self._values |= {self._environ.get(name, "") for name in variables}
        self._redactor = Redactor(self._values)
