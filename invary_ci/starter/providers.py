"""The entries of invary.yaml for the providers that a watched command called."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from urllib.parse import parse_qsl, urlencode, urlsplit

from msgspec import Struct

from invary_ci.common.errors import InvaryError
from invary_ci.common.node import node_of
from invary_ci.project import aws
from invary_ci.project.providers import PRESETS, Provider, read_provider
from invary_ci.proxy.destinations import Address, api_path
from invary_ci.starter.sightings import Sighting
from invary_ci.starter.variables import SDK_KEY_VARIABLES
from invary_ci.wire import azure
from invary_ci.wire.formats import DEFAULT_FORMAT, FORMATS

Settings = dict[str, str]


class CalledProvider(Struct, frozen=True):
    """A provider, and the calls that went to it."""

    provider: Provider
    settings: Settings  # its entry
    calls: Sequence[Sighting]

    @property
    def base_url(self) -> str:
        return _base_url(self.calls)

    @property
    def key_variable(self) -> str | None:
        return _key_variable(self.calls)

    @property
    def doubts_key(self) -> bool:
        """An SDK that is given no key falls back on its own vendor's, which must not be sent."""
        preset, key = PRESETS.get(self.provider.preset or ""), self.key_variable
        if preset and (key in preset.key_variables or not preset.key_variables):
            return False
        return key is None or key in SDK_KEY_VARIABLES


def providers_called(
    calls: Iterable[Sighting], listed: Mapping[str, Provider]
) -> list[CalledProvider]:
    """The one with most chats comes first. One that invary.yaml has `listed` keeps its name."""
    found: dict[str, CalledProvider] = {}
    for own in sorted(_by_provider(calls), key=lambda own: -sum(bool(c.wire) for c in own)):
        name = _name_for(own)
        settings = _settings(name, own)
        provider = provider_of(name, settings)
        same = [each for each in listed.values() if _place(each) == _place(provider)]
        if same := sorted(same, key=lambda each: each.model != provider.model):
            provider = same[0]
        elif name in {*found, *listed}:
            settings = {"preset": name, **settings} if name in PRESETS else settings
            names = (f"{name}-{number}" for number in range(2, 1000))
            provider = provider_of(next(n for n in names if n not in {*found, *listed}), settings)
        found.setdefault(provider.name, CalledProvider(provider, settings, own))
    return list(found.values())


def provider_of(name: str, settings: Mapping[str, str]) -> Provider:
    return read_provider(name, node_of(dict(settings), "invary.yaml", 1))


def keys_of(provider: Provider) -> list[Sequence[str]]:
    """Those that a recording needs, each with the variables that may hold it."""
    if provider.key_variables:
        return [provider.key_variables]
    is_signed = provider.format.is_signed and aws.region_of(provider.url)
    return [(name, "AWS_PROFILE") for name in aws.CREDENTIAL_VARIABLES[:2] if is_signed]


def _by_provider(calls: Iterable[Sighting]) -> list[list[Sighting]]:
    """A gateway may serve several at one host, each with its own path and key."""
    groups: dict[tuple[Address, str], list[Sighting]] = defaultdict(list)
    for call in sorted(calls, key=lambda call: (not call.wire, not call.model)):
        address, base = call.address, "" if call.preset else urlsplit(_base_url([call])).path
        known = [key for key in groups if key[0].is_at(address)]
        fitting = [key for key in known if key[1] == base]
        key = _key_variable([call])
        fitting += [each for each in known if key in (None, _key_variable(groups[each]))]
        groups[fitting[0] if fitting else (address, base)].append(call)
    return list(groups.values())


def _commonest(values: Iterable[str]) -> str | None:
    return next((value for value, _ in Counter(filter(None, values)).most_common(1)), None)


def _key_variable(calls: Iterable[Sighting]) -> str | None:
    """A signature is made of several, which are found as AWS's SDKs find them."""
    first = (name for call in calls for name in call.key_variables[:1])
    return _commonest(name for name in first if name not in aws.CREDENTIAL_VARIABLES)


def _base_url(calls: Sequence[Sighting]) -> str:
    wire = _commonest(call.wire for call in calls)
    url = urlsplit(next(call.url for call in calls if call.wire == (wire or "")))
    path = url.path.rstrip("/")
    if wire and (route := FORMATS[wire].route(path)):
        path = route.base
    elif api := api_path(path):
        path = path.removesuffix(api)
    else:
        path = next(iter(re.findall(r"^.*?/v\d\w*", path)), "")
    version = [pair for pair in parse_qsl(url.query) if pair[0] == azure.VERSION_PARAMETER]
    return url._replace(
        path=azure.DEPLOYMENT.sub("", f"{path}/")[:-1], query=urlencode(version)
    ).geturl()


def _name_for(calls: Sequence[Sighting]) -> str:
    address = calls[0].address
    if preset := calls[0].preset or ("azure" if azure.is_versioned(calls[0].url) else None):
        return preset
    labels = [label for label in address.host.split(".")[:-1] if label not in ("api", "www")]
    name = "local" if address.is_loopback else next(iter(labels), "")
    return name if name[:1].isalpha() and name not in PRESETS else "gateway"


def _settings(name: str, calls: Sequence[Sighting]) -> Settings:
    """The shortest entry that leads where the calls went, with the key that they had."""
    preset, base_url = PRESETS.get(name), _base_url(calls)
    wire = _commonest(call.wire for call in calls) or (preset or PRESETS["openai"]).wire
    models = [_commonest(c.model for c in calls if c.wire == wire), preset.model if preset else ""]
    model = next(filter(None, [*models, _commonest(call.model for call in calls)]), "unknown")
    own: Settings = {"model": model}
    own |= (
        {} if wire == DEFAULT_FORMAT.name == (preset.wire if preset else wire) else {"wire": wire}
    )
    spelled = {"base_url": base_url, **own}
    wanted = _base_of(provider_of(name, spelled))
    for settings in _shorter(own, list(preset.urls) if preset else [], base_url):
        with suppress(InvaryError):
            if _base_of(provider_of(name, settings)) == wanted:
                spelled = settings
                break
    key = _key_variable(calls)
    if key and key not in provider_of(name, spelled).key_variables:
        spelled["api_key_env"] = key
    return spelled


def _shorter(own: Settings, regions: Sequence[str], base_url: str) -> Iterator[Settings]:
    for region in ["", *regions[1:], aws.region_of(base_url)] if regions else ():
        entry = {"region": region, **own} if region else own
        yield {key: value for key, value in entry.items() if key != "wire"}
        yield dict(entry)


def _base_of(provider: Provider) -> tuple[str, str]:
    return provider.wire, provider.format.base_url(provider.url)


def _place(provider: Provider) -> tuple[object, ...]:
    """Two entries with the same one differ only in what they ask for."""
    address, path = Address.of(provider.url), urlsplit(provider.format.base_url(provider.url)).path
    return address.is_loopback or address.host, address.port, path


def leads(
    called: Sequence[CalledProvider], listed: Mapping[str, Provider], environment: Mapping[str, str]
) -> dict[str, str | None]:
    """Where several speak one SDK's format, its variable must lead where it did when watched."""
    every = {**listed, **{each.provider.name: each.provider for each in called}}
    found: dict[str, str | None] = {}
    for variables in {tuple(each.provider.format.base_url_variables) for each in called} - {()}:
        if sum(tuple(each.format.base_url_variables) == variables for each in every.values()) < 2:
            continue
        url = next(filter(None, map(environment.get, variables)), "")
        with suppress(ValueError, KeyError):
            found[variables[0]] = None
            at = [each for each in called if each.calls[0].address.is_at(Address.of(url))]
            at.sort(key=lambda each: not each.base_url.startswith(url.rstrip("/")))
            found[variables[0]] = at[0].provider.name if at else None
    return dict(sorted(found.items()))
