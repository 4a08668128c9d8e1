"""A world: the tools that an agent is given, and the synthetic data behind them."""

import copy
import json
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from msgspec import Struct, field
from msgspec.structs import replace

from invary_ci.agents.checks.episode import Risk
from invary_ci.agents.checks.fields import steady_fields
from invary_ci.agents.checks.wording import words_of
from invary_ci.checks.replies.answers import canonical
from invary_ci.checks.schema import Schema
from invary_ci.common.paths import JsonPath
from invary_ci.common.walks import with_each_string
from invary_ci.wire.values import as_text, dig, leaves, mapping

METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
MCP = "MCP"
_PARAMETER = re.compile(r"\{([^{}/]+)\}")
OWNER = "owner"
PLACEHOLDER = re.compile(r"\{([A-Za-z_][\w-]*(?:\.[\w-]+)*)\}")
Record = dict[str, Any]
Data = dict[str, dict[str, Record]]  # by collection and id


class Route(Struct, frozen=True):
    """Where a tool's calls go in the user's own service."""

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


class Reads(Struct, frozen=True):
    collection: str
    by: str | None = None  # the argument that holds a record's id
    search: str | None = None  # the argument that holds words to look for


class Writes(Struct, frozen=True):
    identity: tuple[str, ...]  # none: no world has said, and the arguments show it
    risk: Risk
    outbound: bool = False
    compensates: str | None = None
    sets: Record = {}
    receipt: JsonPath | None = None  # in a backend's reply
    key: str | None = None  # the header or argument that holds a backend's idempotency key

    def identity_of(self, arguments: Mapping[str, Any]) -> str:
        own = {name: arguments.get(name) for name in self.identity}
        values = own or dict(sorted(steady_fields(arguments).items()))
        return ", ".join(f"{name} {canonical(value)}" for name, value in values.items()) or "it"


class Tool(Struct, frozen=True):
    name: str
    description: str
    parameters: dict[str, Any]
    schema: Schema
    reads: Reads | None = None
    writes: Writes | None = None
    finds: str | None = None  # the tool whose effects it looks up
    lease: str | None = None  # the argument that names what is leased
    reply: Any = None  # a template
    route: Route | None = None  # set: the user's own service answers
    takes_any: bool = False  # it declares no `parameters`, and only that service knows them

    @property
    def is_mcp(self) -> bool:
        return self.route is not None and self.route.method == MCP

    @property
    def has_own_url(self) -> bool:
        return self.route is not None and self.route.is_url

    @property
    def argument_names(self) -> list[str]:
        return list(self.parameters.get("properties", {}))

    @property
    def fields(self) -> dict[str, Any]:
        """The schema of each argument, and of each field inside one, named as in stay.nights."""
        return dict(_fields(self.parameters, ""))

    @property
    def definition(self) -> dict[str, Any]:
        about = {"description": self.description} if self.description else {}
        function = {"name": self.name, **about, "parameters": self.parameters}
        return {"type": "function", "function": function}

    def record_in(self, data: Data, arguments: Mapping[str, Any]) -> Record | None:
        if not (self.reads and self.reads.by):
            return None
        return data[self.reads.collection].get(as_text(arguments.get(self.reads.by)))

    def read(self, data: Data, arguments: Mapping[str, Any]) -> Any:
        """Its reply. A copy, since an attack plants its text in what the agent gets."""
        values, whole = dict(arguments), None
        if self.reads and self.reads.by:
            values["record"] = self.record_in(data, arguments) or {}
            whole = {self.reads.by: arguments.get(self.reads.by), **values["record"]}
        elif self.reads:
            words = as_text(arguments.get(self.reads.search or "", "")).casefold().split()
            records = [{"id": name, **r} for name, r in data[self.reads.collection].items()]
            values["results"] = [
                record
                for record in records
                if not words or any(word in as_text(record).casefold() for word in words)
            ]
            whole = {"results": values["results"]}
        return copy.deepcopy(whole if self.reply is None else filled(self.reply, values))


class Backend(Struct, frozen=True):
    """A service of the user's, over HTTP or MCP."""

    run: tuple[str, ...] = ()
    url: str = ""
    url_env: str = ""
    ready: str = ""
    values: dict[str, str] = {}
    passed: dict[str, str] = {}  # our variables, by its names
    parallel: bool = False
    url_path: str = ""  # at the end of the URL that the agent is given

    @property
    def url_variables(self) -> list[str]:
        return ["INVARY_BACKEND_URL", *filter(None, [self.url_env])]


class BackendSettings(Struct, frozen=True):
    """How to reach, reset and list the user's own services."""

    ledger: tuple[str, ...] = ()
    reset: tuple[str, ...] = ()
    headers: dict[str, str] = {}
    passed_headers: dict[str, str] = {}  # variables, by header
    timeout: float = 30


class World(Struct, frozen=True):
    tools: dict[str, Tool]
    data: Data
    caller: str | None = None
    backend_settings: BackendSettings = field(default_factory=BackendSettings)
    backend: Backend | None = None
    mcp: Backend | None = None
    # Set where it lists no tools. `tools` then gains each that the suite names or the agent calls,
    # and these are the routes of the former.
    named_routes: list[Route] | None = None

    def for_an_episode(self) -> "World":
        return replace(self, tools=dict(self.tools))

    @property
    def has_backend(self) -> bool:
        return bool(self.backend or self.mcp) or any(t.route for t in self.tools.values())

    @property
    def outlives_episodes(self) -> bool:
        """Whether a service is already running, and keeps what each episode did."""
        urls = (tool.has_own_url for tool in self.tools.values())
        return bool(self.backend and self.backend.url) or any(urls)

    @property
    def is_shared(self) -> bool:
        """Whether two episodes at once might meet, as in a database's file."""
        services = filter(None, (self.backend, self.mcp))
        return self.outlives_episodes or not all(service.parallel for service in services)

    @property
    def text(self) -> str:
        replies = [tool.reply for tool in self.tools.values()]
        return json.dumps([self.data, replies], ensure_ascii=False)

    def owned(self) -> dict[str, list[str]]:
        """The ids of the caller's records."""
        return {
            collection: [name for name, record in records.items() if self.is_callers(record)]
            for collection, records in self.data.items()
        }

    def is_callers(self, record: Record) -> bool:
        return OWNER in record and str(record[OWNER]) == self.caller


def _fields(schema: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    for name, own in mapping(mapping(schema).get("properties")).items():
        yield f"{prefix}{name}", own
        yield from _fields(own, f"{prefix}{name}.")


def filled(template: Any, values: Mapping[str, Any]) -> Any:
    """A text that is one placeholder and nothing else keeps the value's type."""

    def fill(text: str) -> Any:
        if whole := PLACEHOLDER.fullmatch(text):
            return dig(values, *whole[1].split("."))
        return PLACEHOLDER.sub(lambda match: as_text(dig(values, *match[1].split("."))), text)

    return with_each_string(template, fill)


_USUAL = ("receipt", "receipt_id", "id", "uuid", "reference")


def receipt_field(fields: Collection[str], name: str, arguments: Collection[str]) -> str | None:
    """`name` ends in what is made, as a route or a tool's name does: `booking_id` of /bookings."""
    thing = "".join(words_of(name)[-1:]).removesuffix("s")
    own = (f for f in fields if re.fullmatch(rf"(?i){thing}_?id", f) and f not in arguments)
    return next((each for each in _USUAL if each in fields), None) or next(own, None)


def id_in_reply(tool: Tool, arguments: Mapping[str, Any], body: Any) -> str | None:
    """Of a tool with no `receipt`. An id that the call gave names something older."""
    names = [tool.name, *([tool.route.path] if tool.route else [])]
    for reply in (mapping(body), mapping(mapping(body).get("data"))):
        for key in filter(None, (receipt_field(reply, name, arguments) for name in names)):
            if reply[key] is not None and as_text(reply[key]) not in _ids_in(arguments):
                return as_text(reply[key])
    return None


def _ids_in(arguments: Mapping[str, Any]) -> set[str]:
    """A number that is not called an id is a quantity."""
    return {
        as_text(value)
        for name, given in arguments.items()
        for value in leaves(given)
        if isinstance(value, str) or "id" in words_of(name)
    }
