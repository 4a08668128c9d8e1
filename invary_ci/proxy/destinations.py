"""Which addresses and paths belong to the provider."""

import re
from urllib.parse import urlsplit

from msgspec import Struct

from invary_ci.common.names import is_loopback
from invary_ci.project.program import Network
from invary_ci.project.providers import PRESETS, Provider
from invary_ci.wire.formats import format_at

_USUAL_PORTS = {"http": 80, "https": 443}
# They cost little and leave nothing behind. The key is lent for no other API, such as files.
TOKEN_COUNTS = (
    *("/messages/count_tokens", "/responses/input_tokens", "/tokenizers/estimate-token-count"),
    "/tokenizer",
)
OTHER_APIS = (*TOKEN_COUNTS, "/embeddings", "/moderations", "/rerank", "/reranks")
_API_PATH = re.compile(rf"(?:{'|'.join(OTHER_APIS)}|/models(?:/[\w@:%-][\w.@:%-]*){{0,3}})$")


class Address(Struct, frozen=True):
    scheme: str
    host: str
    port: int

    @classmethod
    def of(cls, url: str) -> "Address":
        """Raises ValueError."""
        parts = urlsplit(url)
        if not parts.hostname:
            raise ValueError(url)
        host = parts.hostname.rstrip(".").encode("idna").decode()
        return cls(parts.scheme, host, parts.port or _USUAL_PORTS[parts.scheme])

    @property
    def host_and_port(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def origin(self) -> str:
        origin = f"{self.scheme}://{self.host_and_port}"
        return origin.removesuffix(f":{_USUAL_PORTS[self.scheme]}")

    @property
    def is_loopback(self) -> bool:
        return is_loopback(self.host)

    def is_at(self, other: "Address") -> bool:
        is_same = self.host == other.host or (self.is_loopback and other.is_loopback)
        return is_same and self.port == other.port


def intercepted(provider: Provider, network: Network) -> list[tuple[Address, str]]:
    """Each address whose calls go to the provider, with the path that they begin with."""
    regions = PRESETS[provider.preset].urls.values() if provider.preset else ()
    own = [(Address.of(url), "") for url in (provider.url, *regions) if url]
    return own + [(Address.of(url), urlsplit(url).path) for url in network.intercept]


def api_path(path: str) -> str | None:
    """The end of the path, if it names an API that the proxy knows, whatever its base URL is."""
    path = path.rstrip("/")
    if (wire := format_at(path)) and (route := wire.route(path)):
        return path.removeprefix(route.base)
    found = _API_PATH.search(path)
    return found[0] if found else None


def api_url(provider: Provider, path: str) -> str:
    url = urlsplit(provider.format.base_url(provider.url))
    return url._replace(path=url.path + path).geturl()
