"""Where a tool's calls go in the user's own service."""

import re
from urllib.parse import unquote

from msgspec import Struct

METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
MCP = "MCP"
_PARAMETER = re.compile(r"\{([^{}/]+)\}")


class Route(Struct, frozen=True):
    method: str  # or MCP
    path: str  # a template under the backend's URL, a whole URL, or an MCP tool's name

    @property
    def is_url(self) -> bool:
        return "://" in self.path

    @property
    def parameters(self) -> list[str]:
        return [] if self.is_url else _PARAMETER.findall(self.path)

    @property
    def shape(self) -> tuple[str, str]:
        """Two routes of one shape match the same requests."""
        return self.method, _PARAMETER.sub("{}", self.path).rstrip("/")

    @property
    def precedence(self) -> list[tuple[bool, int]]:
        """Lowest first: /orders/latest before /orders/{id}.json before /orders/{id}."""
        return [("{" in s, -len(_PARAMETER.sub("", s))) for s in self.path.strip("/").split("/")]

    def match(self, method: str, path: str) -> dict[str, str] | None:
        if method != self.method or self.is_url:
            return None
        texts = _PARAMETER.split(self.path.rstrip("/"))[::2]
        pattern = "([^/]+)".join(map(re.escape, texts))
        # Only a slash stays escaped, so that it is no step of the path.
        steps = (unquote(step).replace("/", "\0") for step in path.split("/") if step)
        found = re.fullmatch(pattern, "".join(f"/{step}" for step in steps))
        values = (value.replace("\0", "/") for value in found.groups()) if found else None
        return None if values is None else dict(zip(self.parameters, values, strict=True))

    def filled(self, values: dict[str, str]) -> str:
        return self.path if self.is_url else _PARAMETER.sub(lambda m: values[m[1]], self.path)


def parse_route(text: str) -> Route:
    """Raises ValueError, which says what is wrong."""
    method, _, path = " ".join(text.split()).partition(" ")
    route = Route(method.upper(), path)
    if route.method not in METHODS:
        raise ValueError(f"it must begin with one of {', '.join(METHODS)}")
    if not path.startswith("/") or route.is_url or re.search(r"[\s\x00-\x1f]", path):
        raise ValueError("the method must be followed by one path, which begins with /")
    if re.search(r"[?#]", path):
        raise ValueError("a query is no part of it, since its values are arguments anyway")
    if re.search(r"[{}]|/[:<]", _PARAMETER.sub("x", path)) or "}{" in path:
        raise ValueError("each parameter must be written as {name}, with text between two")
    if len(set(route.parameters)) < len(route.parameters):
        raise ValueError("two of its parameters have one name")
    return route
