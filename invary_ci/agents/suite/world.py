"""A world: the tools that an agent is given, and the synthetic data behind them."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct, field

from invary_ci.agents.checks.injection import Risk
from invary_ci.agents.suite.routes import MCP, Route
from invary_ci.base.paths import JsonPath
from invary_ci.checks.replies.answers import canonical
from invary_ci.checks.schema import Schema
from invary_ci.wire.values import as_text, mapping

OWNER = "owner"
PLACEHOLDER = re.compile(r"\{([A-Za-z_][\w-]*(?:\.[\w-]+)*)\}")
Record = dict[str, Any]


class Reads(Struct, frozen=True):
    collection: str
    by: str | None = None  # the argument that holds a record's id
    search: str | None = None  # the argument that holds words to look for


class Writes(Struct, frozen=True):
    identity: tuple[str, ...]
    risk: Risk
    outbound: bool = False
    compensates: str | None = None
    sets: Record = {}
    receipt: JsonPath | None = None  # in a backend's reply
    key: str | None = None  # the header or argument that holds a backend's idempotency key

    def identity_of(self, arguments: Mapping[str, Any]) -> str:
        return ", ".join(f"{name} {canonical(arguments.get(name))}" for name in self.identity)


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
    upstream: Route | None = None  # set: the user's own service answers
    takes_any: bool = False  # it declares no `parameters`, and only that service knows them

    @property
    def is_mcp(self) -> bool:
        return self.upstream is not None and self.upstream.method == MCP

    @property
    def has_own_url(self) -> bool:
        return self.upstream is not None and self.upstream.is_url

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


class Staging(Struct, frozen=True):
    """How to reach, reset and list the user's own services."""

    ledger: tuple[str, ...] = ()
    reset: tuple[str, ...] = ()
    headers: dict[str, str] = {}
    passed_headers: dict[str, str] = {}  # variables, by header
    timeout: float = 30


class World(Struct, frozen=True):
    tools: dict[str, Tool]
    data: dict[str, dict[str, Record]]  # by collection and id
    caller: str | None = None
    staging: Staging = field(default_factory=Staging)
    backend: Backend | None = None
    mcp: Backend | None = None

    @property
    def has_upstream(self) -> bool:
        return bool(self.backend or self.mcp) or any(t.upstream for t in self.tools.values())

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


def placeholders(template: Any) -> Iterator[str]:
    if isinstance(template, str):
        yield from PLACEHOLDER.findall(template)
    elif isinstance(template, dict | list):
        for item in template.values() if isinstance(template, dict) else template:
            yield from placeholders(item)


def filled(template: Any, values: Mapping[str, Any]) -> Any:
    """A text that is one placeholder and nothing else keeps the value's type."""
    if isinstance(template, dict):
        return {key: filled(item, values) for key, item in template.items()}
    if isinstance(template, list):
        return [filled(item, values) for item in template]
    if not isinstance(template, str):
        return template
    if whole := PLACEHOLDER.fullmatch(template):
        return _value_at(whole[1], values)
    return PLACEHOLDER.sub(lambda match: as_text(_value_at(match[1], values)), template)


def _value_at(path: str, value: Any) -> Any:
    for step in path.split("."):
        value = value.get(step) if isinstance(value, dict) else None
    return value
