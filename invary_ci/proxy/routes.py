"""Whose call it is: where each SDK's variable leads, and which provider has each address."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from urllib.parse import parse_qs, urlsplit

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.common.errors import NotJudged
from invary_ci.project import aws
from invary_ci.project.program import AZURE_VARIABLE, Program
from invary_ci.project.providers import NO_MODEL, PRESETS, Provider
from invary_ci.proxy.destinations import Address, base_path, is_azure, takes_v1
from invary_ci.wire import azure
from invary_ci.wire.formats import FORMATS, format_at
from invary_ci.wire.wire_format import WireFormat

DUMMY_KEY = "invary-dummy-key"


class Claim(Struct, frozen=True):
    """A provider's hold on the calls to an address."""

    address: Address
    base: str  # the path that stands for the provider's own base
    provider: Provider
    is_written: bool = False  # in `intercept`, and then only for what is below `base`


class Door(Struct, frozen=True):
    """A URL of ours that an SDK finds in its variables."""

    prefix: str
    variables: dict[str, str]  # each with the path that it ends in
    providers: Sequence[Provider]  # that it may lead to


class Called(Struct, frozen=True):
    """How a program named its provider."""

    provider: Provider
    path: str
    address: Address | None = None  # None: it came to a URL of ours
    base: str = ""  # the start of the path, where that stands for the provider's base
    is_written: bool = False  # in `intercept`

    @property
    def is_direct(self) -> bool:
        return bool(self.address and self.address.is_at(Address.of(self.provider.url)))


class Routes:
    def __init__(self, providers: Sequence[Provider], program: Program) -> None:
        """The first provider is the one under test. One with no model is a preset with no entry."""
        self.tested, self._providers, self._program = providers[0], providers, program
        self._leads = program.network.leads
        self._named = {each.name: each for each in providers}
        # Other programs on this machine must not be able to spend a provider's key.
        self.prefix = f"/{secrets.token_hex(12)}"
        self._of_bedrock = [each for each in providers if each.format.is_signed and each.model]
        self.claims = list(self._claims())
        self.doors = list(self._doors())
        self.prefixes = {self.prefix, *(each.prefix for each in self.doors)}

    def variables(self, origin: str, environment: Mapping[str, str]) -> dict[str, str]:
        """What leads SDKs to us at `origin`, and lets them start."""
        # Code that reads its key by name must find one, also on a machine that has none.
        names = [wire.key_variable for wire in FORMATS.values() if wire.key_variable]
        names += _key_names(self.tested)
        offered = {
            name: DUMMY_KEY
            for each in self._providers
            for name in _key_names(each)
            if each.model or each.name in self._leads.values() or name in environment
        }
        found = {"OPENAI_AGENTS_DISABLE_TRACING": "1"}  # that SDK would post each sample
        for door in self.doors:
            found |= {name: origin + door.prefix + path for name, path in door.variables.items()}
            for each in door.providers[:1] if AZURE_VARIABLE in door.variables else ():
                names += _key_names(replace(each, preset="azure"))
                for version in parse_qs(urlsplit(each.url).query).get(azure.VERSION_PARAMETER, ()):
                    offered["OPENAI_API_VERSION"] = version
        for each in self._of_bedrock[:1]:
            found |= aws.stand_ins(each.url, environment, DUMMY_KEY)
        own = {*self._program.values, *self._program.passed}
        offered = {name: value for name, value in offered.items() if name not in own}
        return offered | found | dict.fromkeys(names, DUMMY_KEY)

    def behind(self, path: str, model: str) -> Called:
        """Raises NotJudged. The path begins with one of the `prefixes`."""
        prefix = "/" + path[1:].partition("/")[0]
        path = path.removeprefix(prefix)
        if not (door := next((each for each in self.doors if each.prefix == prefix), None)):
            return Called(self.tested, path)
        variable = next(iter(door.variables))
        if not door.providers:
            cause = (
                f"the {self._program.key} called `{variable}`, and no provider speaks its format"
            )
            raise NotJudged(
                cause, "Add the provider that is meant to invary.yaml, with its `wire`."
            )
        return Called(self._one_of(door.providers, variable, path, model), path)

    def at(self, address: Address) -> list[Claim]:
        claims = [each for each in self.claims if each.address.is_at(address)]
        is_named = any(each.is_written or each.provider.model for each in claims)
        return claims if is_named else list(self._in_any_region(address)) or claims

    def _in_any_region(self, address: Address) -> Iterator[Claim]:
        """Each of a cloud's hosts leads to its entry. With none, a call stays in its region."""
        if self._program.network.rule_for(address.host, address.port) not in (None, "record"):
            return
        own = []
        if aws.region_of(address.origin):
            own = [each for each in self._providers if each.format.is_signed]
        elif PRESETS["vertex"].serves(address.origin):
            own = [each for each in self._providers if each.preset == "vertex"]
        regional = (replace(each, url=each.format.url(address.origin, "-")) for each in own)
        yield from (Claim(address, "", each) for each in [e for e in own if e.model] or regional)

    def nearest(self, claims: Sequence[Claim], path: str) -> list[Claim]:
        """Of several at one host: `intercept`, an entry before a preset, the URL that is nearest,
        and then the provider under test.
        """

        def rank(claim: Claim) -> tuple[bool, bool, int, bool]:
            steps = zip(claim.base.split("/"), path.split("/"), strict=False)
            shared = len(list(takewhile(lambda pair: pair[0] == pair[1], steps)))
            provider = claim.provider
            return claim.is_written, bool(provider.model), shared, provider is self.tested

        fitting = [each for each in claims if not each.is_written or is_below(path, each.base)]
        best = max(map(rank, fitting), default=None)
        return [each for each in fitting if rank(each) == best]

    def chosen(self, claims: Sequence[Claim], path: str, model: str) -> Called:
        """Raises NotJudged."""
        named = f'"{claims[0].address.origin}{claims[0].base}"'
        provider = self._one_of([each.provider for each in claims], named, path, model)
        claim = next(each for each in claims if each.provider is provider)
        return Called(provider, path, claim.address, claim.base, claim.is_written)

    def _one_of(self, providers: Sequence[Provider], named: str, path: str, model: str) -> Provider:
        """Entries that differ only in their models are one provider to a call."""
        providers = [each for each in providers if each.format is format_at(path)] or providers
        if any(_account(each) != _account(providers[0]) for each in providers[1:]):
            key, names = self._program.key, dict.fromkeys(each.name for each in providers)
            listed = " or ".join(f"`{name}`" for name in names)
            cause = f"the {key} called {named}, which could mean {listed}"
            line = f"intercept: {{{named}: {providers[0].name}}}"
            raise NotJudged(cause, f"Say which, with a mapping under `{key}`, such as `{line}`")
        return next((each for each in providers if each.model == model), providers[0])

    def _claims(self) -> Iterator[Claim]:
        network = self._program.network
        written = dict.fromkeys(network.intercept, self.tested)
        written |= {url: self._named[to] for url, to in self._mapped().items() if "://" in url}
        for url, provider in written.items():
            yield Claim(Address.of(url), urlsplit(url).path, provider, is_written=True)
        for provider in self._providers:
            preset = PRESETS.get(provider.preset or "") if provider.model else None
            regions = [preset.base_url(own, provider.wire) for own in preset.urls] if preset else []
            for url in (provider.format.base_url(provider.url), *regions):
                address = Address.of(url)
                rule = network.rule_for(address.host, address.port)
                if provider is self.tested or rule in (None, "record"):
                    yield Claim(address, urlsplit(url).path, provider)

    def _mapped(self) -> dict[str, str]:
        return {key: to for key, to in self._leads.items() if to in self._named}

    def _doors(self) -> Iterator[Door]:
        """Much code takes Azure's variable for a sign to use Azure, so it is set only if meant."""
        unset = {name for name, to in self._leads.items() if to is None}
        # Node's AzureOpenAI, and LangChain's, refuse to start with OpenAI's variables set too.
        of_openai = self.tested.format.base_url_variables.keys()
        if self.tested.is_azure_resource and of_openai.isdisjoint(self._leads):
            unset.update(of_openai)
        families = {tuple(each.base_url_variables): each for each in reversed(FORMATS.values())}
        for names, wire in families.items():
            # With no entry, only the host that an AWS SDK calls tells its region.
            if names and unset.isdisjoint(names) and (self._of_bedrock or not wire.is_signed):
                providers = self._asked_for(names) or self._speaking(wire)
                is_main = providers[:1] == [self.tested] and takes_v1(wire)
                prefix = self.prefix if is_main else f"{self.prefix}-{wire.name}"
                yield Door(prefix, dict(wire.base_url_variables), providers)
        providers = self._asked_for([AZURE_VARIABLE]) or self._narrowed(
            [each for each in self._providers if is_azure(each)]
        )
        if providers and AZURE_VARIABLE not in unset:
            yield Door(f"{self.prefix}-azure", {AZURE_VARIABLE: ""}, providers)

    def _asked_for(self, variables: Sequence[str]) -> list[Provider]:
        return [self._named[to] for key, to in self._mapped().items() if key in variables][:1]

    def _speaking(self, wire: WireFormat) -> list[Provider]:
        entries = [each for each in self._providers if each.model or each is NO_MODEL]
        own = [e for e in entries if e.format.base_url_variables == wire.base_url_variables]
        if self.tested in own:
            return [self.tested]
        # Without its variable, the SDK would call its vendor's host.
        vendors = (
            preset
            for name, preset in PRESETS.items()
            if name == wire.name or wire.key_variable in preset.key_variables
        )
        url = next((url for preset in vendors for url in preset.urls.values()), None)
        claims = self.nearest(self.at(Address.of(url)), urlsplit(url).path) if url else []
        written = [each.provider for each in claims if each.is_written]
        return written or self._narrowed(own) or [each.provider for each in claims]

    def _narrowed(self, providers: list[Provider]) -> list[Provider]:
        if self.tested in providers:
            return [self.tested]
        return [each for each in providers if each.name in self._leads.values()] or providers


def is_below(path: str, base: str) -> bool:
    return f"{path}/".startswith(f"{base}/")


def _account(provider: Provider) -> object:
    where = Address.of(provider.url), base_path(provider)
    return where, provider.key_variables, provider.headers, provider.header_variables


def _key_names(provider: Provider) -> list[str]:
    """Azure's SDKs refuse to start with both a key and a token."""
    names = [*provider.key_variables, *provider.header_variables.values()]
    names += PRESETS[provider.preset].key_variables if provider.preset else ()
    of_azure = [name for name in names if name in PRESETS["azure"].key_variables]
    return [name for name in names if name not in of_azure] + of_azure[:1]
