"""A first draft of a world, from a service's OpenAPI file."""

import re
from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

from invary_ci.agents.checks.wording import words_of
from invary_ci.agents.suite.learnt_tools import SENDS
from invary_ci.agents.suite.world import METHODS, SAFE_METHODS, Route, parse_route, receipt_field
from invary_ci.common.documents import load_document
from invary_ci.common.node import Node
from invary_ci.common.text import clip
from invary_ci.project.openapi import Description, Operation
from invary_ci.project.writing import yaml_text
from invary_ci.wire.values import Json, dig, mapping, sequence, string

WORLD = "suites/worlds/backend.yaml"
_HEAD = """\
# Drafted from an OpenAPI file. Read it before you rely on it:
# - Set `backend.run` to what starts your service on $PORT, and `url_env` to what your agent reads.
# - `identity` is the arguments that make two effects the same one. `receipt` is the field of the
#   reply that names what was made. These and `risk` are guesses.
# - A tool that undoes another's write needs `compensates: THAT_TOOL` in its `writes`.
# - Take `writes` off a POST that changes nothing, and delete the tools that the agent must not use.
# - If two copies of the service share no file or database, `parallel: true` in `backend` is faster.
"""
_PREFIXED = """\
# - The routes begin with {0}, as `servers` says. If your agent expects that at the end of its
#   variable, add `url_path: {0}` to `backend`.
"""
_UNDOES = "(?:cancel|cancell?ation|refund|void|release|reverse|reversal|revoke|rollback|undo)s?"
_TYPES = ("string", "integer", "number", "boolean", "array", "object")
# Two tries of one write may differ in these.
_NO_IDENTITY = re.compile(r"(?i)idempotency|request.?id|nonce|timestamp|note|memo|reason|comment")


def drafted_world(path: Path) -> str:
    document = load_document(path, str(path))
    given = document.entries() if document.is_mapping else {}
    if "openapi" not in given or "paths" not in given:
        remedy = "Give a file with `openapi` and `paths`. Convert a Swagger 2 file first."
        raise document.error("this is no OpenAPI 3 description", remedy)
    tools: dict[str, Json] = {}
    description = _Drafter(document.data())
    for route, operation in description.routes(given["paths"]):
        words = _own_name(operation.keys, route) or f"{route.method.lower()} {route.path}"
        name = stem = re.sub(r"[^A-Za-z0-9]+", "_", words).strip("_")[:58] or "tool"
        while name in tools:
            name = f"{stem}_{len(tools) + 1}" if name == stem else f"{name}x"
        tools[name] = description.tool(route, operation)
    if not tools:
        raise given["paths"].error("there is no operation here", "Describe at least one.")
    _link_compensations(tools)
    world = {"backend": {"run": ["python", "service.py"], "url_env": "BACKEND_URL"}, "tools": tools}
    head = _HEAD + (_PREFIXED.format(description.prefix) if description.prefix else "")
    return head + yaml_text(world)


def _own_name(operation: Json, route: Route) -> str:
    """FastAPI adds the path and the method to a function's name."""
    name, steps = string(operation.get("operationId")), route.path.split("/")
    for start in range(1, len(steps)):  # the route may have the prefix of `servers`
        ending = re.sub(r"\W", "_", "/".join(["", *steps[start:], route.method.lower()]))
        if name.endswith(ending):
            return name.removesuffix(ending) or name
    return name


def _link_compensations(tools: dict[str, Json]) -> None:
    makers = {
        tool["route"].removeprefix("POST ").rstrip("/"): name
        for name, tool in tools.items()
        if tool["route"].startswith("POST ") and dig(tool, "writes", "receipt")
    }
    for name, tool in tools.items():
        for path, argument in _undone_by(tool, makers):
            if makers.get(path, name) != name:
                # The sandbox reads the receipt from the last argument of the identity.
                others = [each for each in tool["writes"]["identity"] if each != argument]
                tool["writes"] |= {"identity": [*others, argument], "compensates": makers[path]}
                break


def _undone_by(tool: Json, paths: Iterable[str]) -> Iterator[tuple[str, str]]:
    """The paths whose work it may undo, each with the argument that says which.

    DELETE /charges/{id}, POST /charges/{id}/void and POST /refunds with `charge_id` undo a charge.
    """
    method, own = tool["route"].rstrip("/").split(" ", 1)
    ending = f"(?:/{_UNDOES})?" if method == "DELETE" else f"/{_UNDOES}"
    if method in SAFE_METHODS:
        return
    if found := re.fullmatch(rf"(.*)/\{{([^/]+)\}}{ending}", own):
        yield found[1], found[2]
    elif re.search(f"/{_UNDOES}$", own):
        for argument, path in product(mapping(dig(tool, "parameters", "properties")), paths):
            thing = "".join(words_of(argument)).removesuffix("id")
            if "".join(words_of(path.rpartition("/")[2])) in (thing, f"{thing}s"):
                yield path, argument


class _Drafter(Description):
    def routes(self, paths: Node) -> Iterator[tuple[Route, Operation]]:
        """Of two operations on one route, the first."""
        seen = set()
        for each in self.operations(METHODS):
            try:
                route = parse_route(f"{each.method} {each.prefix}{re.split('[?#]', each.path)[0]}")
            except ValueError as error:
                cause = f"this path cannot be a route: {error}"
                raise paths.at([each.path]).error(cause, "Mend or remove it.") from None
            if route.shape not in seen:
                seen.add(route.shape)
                yield route, each

    def tool(self, route: Route, operation: Operation) -> Json:
        properties: Json = {name: {"type": "string"} for name in route.parameters}
        required, key = list(route.parameters), None
        for each in operation.parameters:
            name = string(each.get("name"))
            if name and each.get("in") in ("path", "query"):
                properties[name] = self._outline(each.get("schema"))
                required += [name] * (each.get("required") is True)
            elif each.get("in") == "header" and "idempoten" in name.lower():
                key = name
        _, body = self.content(operation.keys.get("requestBody"))
        fields = {"body": body} if body.get("type") == "array" else mapping(body.get("properties"))
        properties |= {n: self._outline(s) for n, s in fields.items() if n not in properties}
        required += [name for name in sequence(body.get("required")) if string(name) in fields]
        about = clip(" ".join(string(operation.keys.get("summary")).split()), 200)
        tool: Json = {"description": about} if about else {}
        tool["route"] = f"{route.method} {route.path}"
        if properties:
            tool["parameters"] = {"type": "object", "properties": properties}
        if route.method not in SAFE_METHODS:
            named = (
                [n for n in names if not _NO_IDENTITY.search(n)] for names in (required, properties)
            )
            receipt = self._receipt(operation.keys, route, properties)
            tool["writes"] = {
                "identity": list(
                    dict.fromkeys(next(filter(None, named), [*properties] or ["body"]))
                ),
                "risk": "reversible" if route.method in ("PUT", "PATCH") else "irreversible",
                **({"outbound": True} if SENDS.search(route.path) else {}),
                **({"receipt": receipt} if receipt else {}),
                **({"key": key} if key else {}),
            }
        return tool

    def _receipt(self, operation: Json, route: Route, arguments: Json) -> str | None:
        replies = mapping(operation.get("responses"))
        reply = self.resolved(
            next((replies[s] for s in sorted(replies) if s.startswith("2")), None)
        )
        fields = mapping(self.content(reply)[1].get("properties"))
        inner = mapping(self.resolved(fields.get("data")).get("properties"))
        for prefix, names in (("", fields), ("data.", inner)):
            if name := receipt_field(names, route.path, arguments):
                return prefix + name
        return next(
            (name for name in mapping(reply.get("headers")) if name.lower() == "location"), None
        )

    def _outline(self, schema: Any, depth: int = 2) -> Json:
        """Little but the type, since the service does the validating."""
        own = self.resolved(schema)
        if own.get("type") not in _TYPES:
            return {}
        if own.get("format") == "date":
            return {"type": own["type"], "format": "date"}
        if depth and (inner := mapping(own.get("properties"))):
            fields = {name: self._outline(each, depth - 1) for name, each in inner.items()}
            return {"type": own["type"], "properties": fields}
        items = self.resolved(own.get("items")).get("type")
        return {"type": own["type"], **({"items": {"type": items}} if items in _TYPES else {})}
