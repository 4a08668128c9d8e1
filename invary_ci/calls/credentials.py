"""A provider's secrets: read from the environment, sent as headers, and kept out of all else."""

import os

from msgspec import Struct

from invary_ci import __version__
from invary_ci.base.problem import Problem
from invary_ci.base.redaction import Redactor
from invary_ci.suite.providers import Provider


class Credentials(Struct, frozen=True):
    headers: dict[str, str]
    secrets: Redactor


def credentials_for(provider: Provider) -> Credentials | Problem:
    headers = {"content-type": "application/json", "user-agent": f"invary/{__version__}"}
    wanted = {name.lower(): (variable,) for name, variable in provider.header_variables.items()}
    values: dict[str, str] = {}
    for header, variables in {"": provider.key_variables, **wanted}.items():
        value = next(filter(None, (os.environ.get(name, "").strip() for name in variables)), "")
        if variables and not value:
            remedy = f"Set {' or '.join(variables)}, or leave the provider out with --provider."
            return Problem("key", f"{variables[0]} is not set", remedy)
        if not (value.isascii() and value.isprintable()):
            cause = f"{variables[0]} holds a line break or a character that no header can"
            return Problem("key", cause, "Set it again, to the key alone.")
        values[header] = value
    key = values.pop("")
    headers |= provider.format.headers(key, provider.url)
    headers |= {name.lower(): value for name, value in provider.headers.items()} | values
    own = [value for name, value in provider.headers.items() if _is_secret_header(name)]
    return Credentials(headers, Redactor([key, *values.values(), *own]))


def _is_secret_header(name: str) -> bool:
    return any(word in name.lower() for word in ("auth", "key", "token", "secret", "cookie"))
