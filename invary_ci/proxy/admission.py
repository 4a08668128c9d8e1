"""What a provider would turn down at once, and Invary would mend by adding its key and its URL."""

import re
from collections.abc import Iterable
from urllib.parse import parse_qs, urlsplit

from invary_ci.common.errors import NotJudged, Problem
from invary_ci.common.text import clip
from invary_ci.project import aws
from invary_ci.project.program import Network, Program
from invary_ci.project.providers import PRESETS, Provider
from invary_ci.proxy.destinations import Address, api_path, base_path
from invary_ci.proxy.messages import HttpRequest, HttpResponse
from invary_ci.proxy.onward import Onward
from invary_ci.proxy.routes import Called
from invary_ci.wire import azure

_VERSION = re.compile(r"/v\d")
_UNSET = ("", "none", "null", "undefined")  # how languages print a variable that is not there


def refusal(request: HttpRequest, called: Called, to: Onward, network: Network) -> Problem | None:
    wrong, address = None, called.address
    speaking = to.provider if to.is_chat else called.provider
    if to.api and not to.is_stand_in and address is None:
        wrong = wrong_own_path(called.path, speaking)
    elif to.api and not to.is_stand_in and address:
        written = [*network.intercept, *(each for each in network.leads if "://" in each)]
        wrong = wrong_path(called.path, address, speaking, written)
    # A server on this machine, for which the provider stands in, may need no key.
    needs_key = not (address and address.is_loopback and not called.is_direct)
    return wrong or (_missing_key(request, to.provider) if needs_key else None)


def refuse_websocket(request: HttpRequest, program: Program, where: str, remedy: str) -> None:
    if request.headers.get("upgrade", "").lower() == "websocket":
        cause = f"the {program.key} opened a WebSocket to {where}"
        raise NotJudged(f"{cause}, which Invary can neither record nor replay", remedy)


def wrong_own_path(path: str, provider: Provider) -> Problem | None:
    """`path` follows a URL that was given out. Only some SDKs add a format's version to that."""
    wire = provider.format
    given = list(wire.base_url_variables.values()) or ["", "/v1"]
    bases = {each + more for each in given for more in ("", wire.version_path)}
    if not _VERSION.search(base_path(provider)):  # then the code may add one, or take ours off
        bases |= {"", *(each + "/v1" for each in given)}
    base = _base_in(path)
    if base is None or base in bases or _before_version(base, provider) == "":
        return None
    remedy = f"Mend the URL. The base URL that the code is given ends in `{given[0] or '/'}`."
    return _not_found(path, given[0] + wire.version_path, base, remedy)


def wrong_path(
    path: str, address: Address, provider: Provider, intercept: Iterable[str]
) -> Problem | None:
    """At a host of the provider's, or one that stands for it."""
    preset = PRESETS.get(provider.preset or "")
    regions = [preset.base_url(each, provider.wire) for each in preset.urls] if preset else []
    urls = [*intercept, provider.format.base_url(provider.url), *regions]
    known = [urlsplit(url).path for url in urls if Address.of(url).is_at(address)] or [""]
    base = _base_in(path)
    if base is None or any(_is_below(base, each) for each in known):
        return None
    root = _before_version(base, provider)
    if root is not None and any(root in (each, _before_version(each, provider)) for each in known):
        return None
    remedy = "Mend the URL. If the provider does answer there, add that base URL to `intercept`."
    return _not_found(path, known[0], base, remedy)


def _missing_key(request: HttpRequest, provider: Provider) -> Problem | None:
    wire = provider.format
    if aws.region_of(provider.url) and wire.is_signed and "authorization" not in request.headers:
        cause = f"HTTP 401: the call has no signature and no key, and `{provider.name}` needs one"
        return Problem("key", cause, "Call it through an AWS SDK, or send a Bedrock API key.")
    if not provider.key_variables or request.method == "GET":  # some list their models to anyone
        return None
    sent_in = [name for name, value in wire.headers("KEY", provider.url).items() if "KEY" in value]
    sent_in += ["authorization"] if wire.takes_tokens else []
    if parse_qs(request.query).keys() & {"key", azure.KEY_HEADER}:
        return None
    for name in (*sent_in, azure.KEY_HEADER):
        value = request.headers.get(name, "")
        key = value.partition(" ")[2] if name == "authorization" else value
        if key.strip().lower() not in _UNSET:
            return None
    cause = f"HTTP 401: the call has no key in `{wire.key_header}`, and `{provider.name}` needs one"
    remedy = (
        f"Send the key, which the code finds in `{provider.key_variables[0]}`. If it reads "
        "another variable, give that any value in `env`."
    )
    return Problem("key", cause, remedy)


def response_to(problem: Problem) -> HttpResponse:
    """In a shape that the SDKs of every format read."""
    status, kind = (401, "authentication") if problem.kind == "key" else (404, "not_found")
    error = {"type": f"{kind}_error", "message": problem.cause}
    return HttpResponse.of(status, {"type": "error", "error": error})


def _base_in(path: str) -> str | None:
    """None where the path tells nothing."""
    path = path.rstrip("/")
    api = api_path(path)
    return path.removesuffix(api) if api else None


def _before_version(base: str, provider: Provider) -> str | None:
    """Where a format is served under many versions, what comes before the one that is named."""
    pattern = provider.format.other_versions
    found = re.search(f"(?:{pattern})$", base) if pattern else None
    return base[: found.start()] if found else None


def _is_below(base: str, known: str) -> bool:
    """A base URL that names no version says little of what may follow it."""
    if _VERSION.search(known):
        return base == known
    return base.startswith(known) and not re.search(r"(/v\d+)\1|/$", base)


def _not_found(path: str, right: str, base: str, remedy: str) -> Problem:
    meant = right + path.removeprefix(base)
    cause = f"HTTP 404: there is nothing at {clip(path, 100)}; the path is {clip(meant, 100)}"
    return Problem("model", cause, remedy)
