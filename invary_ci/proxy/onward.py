"""Where at its provider a call goes on to, and in which format."""

import re
from urllib.parse import quote, unquote_plus, urlsplit

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.project.providers import PRESETS, Provider
from invary_ci.proxy.destinations import api_path, base_path, is_azure, takes_v1
from invary_ci.proxy.messages import HttpRequest
from invary_ci.proxy.routes import DUMMY_KEY, Called, is_below
from invary_ci.wire import azure
from invary_ci.wire.formats import FORMATS, format_at
from invary_ci.wire.wire_format import WireFormat

_VERSION = r"/v\d\w*"


class Onward(Struct, frozen=True):
    provider: Provider  # with the call's format, and with its URL as it is stored
    query: str  # what is sent beside that
    is_chat: bool
    api: str = ""  # the end of the path, if that is a format's or one of the few that are known
    deployment: str = ""  # which Azure's path named
    is_stand_in: bool = False  # for Azure, so it must be told the deployment as a model


def onward(request: HttpRequest, called: Called, replaces: bool) -> Onward:
    """If it `replaces` the program's model, it does so in the path too."""
    provider, path = called.provider, called.path
    wire = format_at(path.rstrip("/")) if request.method == "POST" else None
    query = [each for each in request.query.split("&") if each and not _is_key(each)]
    versions = [each for each in query if each.startswith(f"{azure.VERSION_PARAMETER}=")]
    rest = path.removeprefix(called.base) if is_below(path, called.base) else path
    deployment = azure.deployment_in(path)
    speaking = replace(provider, wire=(wire or _format_by_key(request, provider)).name)
    is_of_azure = bool(deployment or versions or rest.startswith("/openai/v1/"))
    if is_of_azure and (called.is_direct or is_azure(provider)):
        path = path if called.is_direct else _azure_root(provider) + _below_openai(rest)
        if replaces and wire:
            own = azure.deployment_in(urlsplit(provider.url).path) or provider.model
            path = azure.DEPLOYMENT.sub(f"/deployments/{quote(own, safe='')}", path)
        url = _at(provider, path, query)
        return Onward(replace(speaking, url=url), "", bool(wire), deployment=deployment)
    if is_of_azure:
        rest = "/v1" + azure.DEPLOYMENT.sub("", _below_openai(rest)).removeprefix("/openai")
        rest, query = rest.replace("/v1/v1/", "/v1/"), [q for q in query if q not in versions]
        called = Called(provider, rest)
    if api := api_path(called.path) if wire else _known_api(request, called, rest):
        base = _base_for(wire, called, rest.rstrip("/").removesuffix(api))
        url = provider.url if wire is provider.format else _at(provider, base + api)
        if wire and wire.other_versions:
            url = wire.url(_at(provider, base), provider.model or "-")
        found = Onward(replace(speaking, url=url), "&".join(query), bool(wire), api)
    else:
        url = _at(provider, _other_path(called, rest, provider), query)
        found = Onward(replace(speaking, url=url), "", is_chat=False)
    return replace(found, deployment=deployment, is_stand_in=is_of_azure)


def _known_api(request: HttpRequest, called: Called, rest: str) -> str | None:
    """Below another base, such as Ollama's /api, the same name is another API."""
    provider, api = called.provider, api_path(called.path)
    if not api or format_at(api) or (request.method == "GET") != api.startswith("/models"):
        return None
    if called.is_written:
        return api
    given, own = (called.path, base_path(provider)) if called.is_direct else (rest, "")
    bases = given.rstrip("/").removesuffix(api), own
    is_own = len({re.sub(r"/v\d+(?=/|$)|/", "", each) for each in bases}) == 1
    return api if is_own and takes_v1(provider.format) else None


def _base_for(wire: WireFormat | None, called: Called, given: str) -> str:
    """`given` is what the program put between the base that it was given and the format's path."""
    provider, own = called.provider, base_path(called.provider)
    if wire is None:
        return own
    preset = PRESETS.get(provider.preset or "")
    paths = preset.other_paths if preset and preset.serves(provider.url) else {}
    is_kin = wire.base_url_variables == provider.format.base_url_variables
    if is_kin and wire.other_versions:
        # The program's version holds, unless a path at Vertex must stand for another.
        is_plain = re.fullmatch(_VERSION, given) and _root(provider) != own
        is_kin = not (is_plain or called.is_direct)
        paths = {}
    if is_kin and not {wire.name, provider.wire} & paths.keys():
        return own
    if called.is_direct:
        return called.path.rstrip("/").removesuffix(api_path(called.path) or "")
    if not takes_v1(wire):
        return _root(provider) + given
    if preset and paths:
        return urlsplit(preset.base_url(next(iter(preset.urls)), wire.name)).path
    return own if takes_v1(provider.format) else f"{_root(provider)}/v1"


def _other_path(called: Called, rest: str, provider: Provider) -> str:
    if called.is_direct:
        return called.path
    has_version = rest != called.path and re.search(_VERSION, called.base)
    if has_version or (rest.startswith("/v1/") and takes_v1(provider.format)):
        return base_path(provider) + (rest if has_version else rest.removeprefix("/v1"))
    return _root(provider) + rest


def _format_by_key(request: HttpRequest, provider: Provider) -> WireFormat:
    """Where the path shows no format, the header that holds the key shows whose SDK it is."""
    sent = request.headers.keys() - {"authorization"}
    found = (each for each in (provider.format, *FORMATS.values()) if each.key_header in sent)
    return next(found, provider.format)


def _at(provider: Provider, path: str, query: list[str] | None = None) -> str:
    """The origin is always the provider's, so no path can lead its key elsewhere."""
    url, query = urlsplit(provider.url), query or []
    names = {each.partition("=")[0] for each in query}
    own = [each for each in url.query.split("&") if each and each.partition("=")[0] not in names]
    return url._replace(path=path, query="&".join([*own, *query])).geturl()


def _root(provider: Provider) -> str:
    return re.sub(rf"{_VERSION}(?:/openai)?$", "", base_path(provider))


def _azure_root(provider: Provider) -> str:
    return _root(provider).partition("/openai")[0]


def _below_openai(rest: str) -> str:
    """Given OPENAI_BASE_URL, Node's client puts Azure's paths below that."""
    _, found, tail = rest.partition("/openai/")
    return f"/openai/{tail}" if found else "/openai" + rest.removeprefix("/v1")


def _is_key(parameter: str) -> bool:
    name, _, value = parameter.partition("=")
    return name in ("key", azure.KEY_HEADER) or DUMMY_KEY in unquote_plus(value)
