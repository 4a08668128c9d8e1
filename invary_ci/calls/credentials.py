"""What lets a live call in: a key and headers from the environment, or AWS's signature."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from invary_ci import __version__
from invary_ci.common.errors import Problem
from invary_ci.common.redaction import Redactor
from invary_ci.common.text import clip
from invary_ci.project import aws
from invary_ci.project.providers import Provider
from invary_ci.wire import azure

if TYPE_CHECKING:
    import httpx

# These ask an address on the local network, which would stall a machine that has no such role.
_METADATA_SOURCES = ("iam-role", "container-role")
_SIGNED_HEADERS = ("host", "content-type", "x-amz")
SET_CREDENTIALS = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
_OR_A_KEY = f"Or set {aws.BEARER_VARIABLE} to a Bedrock API key."


class Credentials(Struct, frozen=True):
    headers: dict[str, str]
    secrets: Redactor
    signer: Signer | None = None


def credentials_for(provider: Provider) -> Credentials | Problem:
    headers = {"content-type": "application/json", "user-agent": f"invary/{__version__}"}
    wanted = {name.lower(): (variable,) for name, variable in provider.header_variables.items()}
    values: dict[str, str] = {}
    key_variables, is_signed = provider.key_variables, provider.format.is_signed
    if is_signed and aws.region_of(provider.url) and os.environ.get(aws.BEARER_VARIABLE):
        key_variables = key_variables or (aws.BEARER_VARIABLE,)
    for header, variables in {"": key_variables, **wanted}.items():
        value = next(filter(None, (os.environ.get(name, "").strip() for name in variables)), "")
        if variables and not value:
            remedy = f"Set {' or '.join(variables)}, or leave the provider out with --provider."
            return Problem("key", f"{variables[0]} is not set", remedy)
        if not (value.isascii() and value.isprintable()):
            cause = f"{variables[0]} holds a line break or a character that no header can"
            return Problem("key", cause, "Set it again, to the key alone.")
        values[header] = value
    key = values.pop("")
    variable = next((name for name in key_variables if os.environ.get(name, "").strip()), "")
    if key and azure.is_versioned(provider.url) and not azure.is_token(key, variable):
        headers[azure.KEY_HEADER] = key
    else:
        headers |= provider.format.headers(key, provider.url)
    headers |= {name.lower(): value for name, value in provider.headers.items()} | values
    own = [value for name, value in provider.headers.items() if _is_secret_header(name)]
    secrets = Redactor([key, *values.values(), *own])
    if is_signed and "authorization" not in headers and Signer.is_needed(provider.url):
        return Credentials(headers, secrets, Signer(secrets))
    return Credentials(headers, secrets)


def _is_secret_header(name: str) -> bool:
    return any(word in name.lower() for word in ("auth", "key", "token", "secret", "cookie"))


class Signer:
    def __init__(self, secrets: Redactor) -> None:
        self._secrets = secrets
        self._region = ""  # for a server whose name tells none
        self._source: Any = None
        self._credentials: Any = None

    @staticmethod
    def is_needed(url: str) -> bool:
        """A server that is not AWS's may be a gateway that takes no signature."""
        return bool(aws.region_of(url)) or any(map(os.environ.get, aws.SOURCE_VARIABLES))

    def renew(self) -> Problem | None:
        """Before each call, since a role's credentials may run out. Each is learned as a secret."""
        try:
            from botocore.exceptions import BotoCoreError, ClientError
        except ImportError:
            remedy = f"Run `pip install 'invary-ci[bedrock]'`. {_OR_A_KEY}"
            return Problem("key", "a signature for AWS needs botocore", remedy)
        remedy = f"{SET_CREDENTIALS} {_OR_A_KEY}"
        try:
            self._source = self._source or self._found()
            if self._source is None:
                return Problem("key", "there are no credentials for AWS", remedy)
            self._credentials = self._source.get_frozen_credentials()
        except (BotoCoreError, ClientError, OSError, RuntimeError, ValueError) as error:
            cause = f"the credentials for AWS cannot be loaded: {clip(str(error), 200)}"
            return Problem("key", cause, remedy)
        values = list(filter(None, self._credentials[:3]))
        if not all(each.isascii() and each.isprintable() for each in values):
            cause = "the credentials for AWS hold a line break or a character that no header can"
            return Problem("key", cause, "Set each of them again, to its value alone.")
        self._secrets.add_unnamed(values)
        return None

    def sign(self, request: httpx.Request) -> None:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        headers = {k: v for k, v in request.headers.items() if k.startswith(_SIGNED_HEADERS)}
        signed = AWSRequest(request.method, str(request.url), headers, request.content)
        region = aws.region_of(str(request.url)) or self._region
        SigV4Auth(self._credentials, "bedrock", region).add_auth(signed)
        request.headers.update(dict(signed.headers))

    def _found(self) -> Any:
        from botocore.session import Session

        session = Session()
        for source in _METADATA_SOURCES:
            session.get_component("credential_provider").remove(source)
        named = os.environ.get("AWS_REGION") or session.get_config_variable("region")
        self._region = named or aws.DEFAULT_REGION
        return session.get_credentials()
