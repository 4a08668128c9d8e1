"""A service's OpenAPI description: its operations, with references and `servers` applied."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import unquote

from msgspec import Struct

from invary_ci.wire.values import Json, as_text, dig, mapping, sequence, string

_DEEPEST = 8


class Operation(Struct, frozen=True):
    method: str
    prefix: str  # the path of its server
    path: str  # as `paths` has it
    parameters: list[Json]  # those of its whole path, and then its own
    keys: Json


class Description:
    def __init__(self, whole: Mapping[str, Any]) -> None:
        self.whole = whole
        self.prefix = _prefix_in(whole) or ""

    def operations(self, methods: Sequence[str]) -> Iterator[Operation]:
        for path, given in mapping(self.whole.get("paths")).items():
            item = {} if path.startswith("x-") else self.resolved(given)
            for method in (each for each in methods if each.lower() in item):
                own = mapping(item[method.lower()])
                prefixes = (each for each in map(_prefix_in, (own, item)) if each is not None)
                listed = [*sequence(item.get("parameters")), *sequence(own.get("parameters"))]
                parameters = list(map(self.resolved, listed))
                yield Operation(method, next(prefixes, self.prefix), path, parameters, own)

    def content(self, holder: Any) -> tuple[str, Json]:
        """The media type and the schema of a request's body or of a reply. JSON comes first."""
        kinds = mapping(self.resolved(holder).get("content"))
        best = min(kinds, key=lambda kind: "json" not in kind, default="")
        return best, self.resolved(dig(kinds, best, "schema"))

    def resolved(self, value: Any, depth: int = _DEEPEST, seen: tuple[str, ...] = ()) -> Json:
        """With a reference within the file followed, and the fields of its alternatives merged."""
        own = dict(mapping(value))
        if not depth:
            return own
        if (ref := string(own.pop("$ref", ""))).startswith("#/") and ref not in seen:
            steps = (unquote(s).replace("~1", "/").replace("~0", "~") for s in ref[2:].split("/"))
            own = self.resolved(dig(self.whole, *steps), depth - 1, (*seen, ref)) | own
        for keyword in ("allOf", "oneOf", "anyOf"):
            for part in (
                self.resolved(p, depth - 1, seen) for p in sequence(own.pop(keyword, None))
            ):
                own["properties"] = mapping(part.get("properties")) | mapping(own.get("properties"))
                if keyword == "allOf":
                    own["required"] = sequence(own.get("required")) + sequence(part.get("required"))
                    own = part | own
        return own


def _prefix_in(holder: Mapping[str, Any]) -> str | None:
    """The path of the first of its `servers`."""
    if not (servers := sequence(holder.get("servers"))):
        return None
    url = string(dig(servers[0], "url"))
    for name, variable in mapping(dig(servers[0], "variables")).items():
        url = url.replace(f"{{{name}}}", as_text(dig(variable, "default")))
    path = re.sub(r"^(?:[^/]*:)?//[^/]*", "", url).rstrip("/")
    return path if re.fullmatch(r"(?:/[\w.~-]+)+", path) else ""
