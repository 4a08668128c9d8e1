"""Reading a world file."""

import re
from collections.abc import Collection
from typing import Any

from invary_ci.agents.checks.injection import RISKS
from invary_ci.agents.suite.backend_keys import (
    BACKEND,
    MCP_SERVER,
    STAGING,
    read_backend,
    read_staging,
    read_url,
)
from invary_ci.agents.suite.routes import MCP, Route, parse_route
from invary_ci.agents.suite.secrets import refuse_secrets
from invary_ci.agents.suite.world import OWNER, Reads, Tool, World, Writes, placeholders
from invary_ci.base.errors import suggest
from invary_ci.base.node import Node
from invary_ci.base.paths import parse_path
from invary_ci.checks.schema import compile_schema
from invary_ci.suite.config import Project
from invary_ci.suite.shapes import (
    ANYTHING,
    BOOLEAN,
    OBJECT,
    TEXT,
    about,
    fields,
    named,
    one_or_more,
    record,
    settings,
    whole,
    words,
)
from invary_ci.suite.tools import read_schema

FORMAT_VERSION = 1
_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_TAKES_NOTHING = {"type": "object", "properties": {}}
_READS = record(
    {
        "from": about("A collection of `data`.", TEXT),
        "by": about("The argument that holds one record's id.", TEXT),
        "search": about("The argument whose words the records must hold.", TEXT),
    },
    ["from"],
)
_WRITES = record(
    {
        "identity": about("The arguments that make two effects the same one.", one_or_more(TEXT)),
        "risk": about("How bad a wrong effect is.", words(*RISKS)),
        "outbound": about("Whether its arguments leave the system.", BOOLEAN),
        "compensates": about("The tool whose effect it undoes, given its `receipt`.", TEXT),
        "sets": about("Fields to change in the record that the tool `reads`.", OBJECT),
        "receipt": about("The field of the backend's reply that names what was made.", TEXT),
        "key": about("The header or argument that holds the backend's idempotency key.", TEXT),
    },
    ["identity", "risk"],
)
_TOOL = record(
    {
        "description": about("What the agent is told about the tool.", TEXT),
        "parameters": about("The arguments, as JSON Schema.", OBJECT),
        "reads": about("The data that it looks up.", _READS),
        "writes": about("Makes each call an effect in the ledger.", _WRITES),
        "finds": about("The tool whose effects it looks up, by `key` or by argument.", TEXT),
        "lease": about("Makes it grant leases, on what this argument names.", TEXT),
        "reply": about("The reply, with {ARGUMENT}, {record.FIELD} and {receipt}.", ANYTHING),
        "route": about("Its method and path at the backend, as POST /orders/{order}.", TEXT),
        "upstream": about("The URL of a real service that answers in the sandbox's place.", TEXT),
    }
)
WORLD_FILE = record(
    {
        "version": about("Of this format.", whole(1, FORMAT_VERSION)),
        "description": TEXT,
        "caller": about("Whom the agent works for. A record's `owner` says whose it is.", TEXT),
        "data": about("Synthetic records, by collection and id.", named(named(OBJECT))),
        "tools": about("The tools, by name.", named(_TOOL)),
        "staging": about("How to reset and list your own service.", STAGING),
        "backend": about("Your own HTTP service, behind the tools that have a `route`.", BACKEND),
        "mcp": about("Your own MCP server, on stdio.", MCP_SERVER),
    },
    ["tools"],
)


def read_world(document: Node, project: Project) -> World:
    given = fields(document, WORLD_FILE)
    settings(given, WORLD_FILE)
    refuse_secrets(document)
    collections = given["data"].entries() if "data" in given else {}
    data = {
        name: {key: _object(item) for key, item in records.entries().items()}
        for name, records in collections.items()
    }
    listed = given["tools"].entries()
    if not listed:
        raise given["tools"].error("the world has no tool", "Add one under `tools:`.")
    backend, mcp = (
        read_backend(given[key], shape, project) if key in given else None
        for key, shape in (("backend", BACKEND), ("mcp", MCP_SERVER))
    )
    tools = {name: _tool(name, node, data, bool(mcp)) for name, node in listed.items()}
    staging = read_staging(given, project)
    _check_routes(tools, listed, bool(backend))
    writers = [name for name, tool in tools.items() if tool.writes]
    for name, tool in tools.items():
        if tool.finds:
            one_of(listed[name].at(["finds"]), writers, "tool that writes")
        if tool.writes and tool.writes.compensates:
            one_of(listed[name].at(["writes", "compensates"]), writers, "tool that writes")
        if tool.writes and tool.has_own_url and not staging.ledger and tool.writes.receipt is None:
            remedy = "Add `receipt`, or `staging: {ledger: COMMAND}`, which prints the effects."
            raise listed[name].error(f"nothing tells what `{name}` has written upstream", remedy)
    owners = {str(r[OWNER]) for records in data.values() for r in records.values() if OWNER in r}
    if owners and "caller" not in given:
        remedy = "Add `caller:`, with the owner that the agent works for."
        raise given["data"].error("records have owners, and the world has no `caller`", remedy)
    caller = given["caller"].text() if "caller" in given else None
    return World(tools, data, caller, staging, backend, mcp)


def _check_routes(tools: dict[str, Tool], listed: dict[str, Node], has_backend: bool) -> None:
    taken: dict[tuple[str, str], str] = {}
    for name, tool in tools.items():
        if tool.upstream and not (tool.is_mcp or tool.has_own_url):
            node = listed[name].at(["route"])
            if not has_backend:
                remedy = "Add `backend: {run: [python, service.py], url_env: SERVICE_URL}`."
                raise node.error(f"`{name}` has a `route`, and the world has no `backend`", remedy)
            if (other := taken.setdefault(tool.upstream.shape, name)) != name:
                raise node.error(f"`{other}` has the same route", "Keep one of the two tools.")


def _route(name: str, given: dict[str, Node], has_mcp: bool) -> Route | None:
    if "route" in given and (other := given.keys() & {"upstream", "reply"}):
        raise given["route"].error(f"a tool with a `route` cannot have `{min(other)}`", "Keep one.")
    if "upstream" in given:
        return Route("POST", read_url(given["upstream"]))
    if "route" in given:
        try:
            return parse_route(given["route"].text())
        except ValueError as error:
            remedy = "Write it as POST /accounts/{account}/transfers."
            raise given["route"].error(f"this is no route: {error}", remedy) from None
    is_simulated = given.keys() & {"reads", "finds", "lease", "reply"}
    return Route(MCP, name) if has_mcp and not is_simulated else None


class _AnyName(list[str]):
    """The arguments of a tool that declares none, because its own service knows them."""

    def __contains__(self, name: object) -> bool:
        return True


def one_of(node: Node, known: Collection[str], what: str) -> str:
    if node.text() not in known:
        raise node.error(f"`{node.text()}` is no {what}", suggest(node.text(), known))
    return node.text()


def _object(node: Node) -> dict[str, Any]:
    return {key: value.data() for key, value in node.entries().items()}


def _tool(name: str, node: Node, data: dict[str, Any], has_mcp: bool) -> Tool:
    if not _TOOL_NAME.fullmatch(name):
        raise node.error(f"`{name}` cannot be a tool's name", "Use letters, digits, _ and -.")
    given = {} if has_mcp and node.is_null else fields(node, _TOOL)
    route = _route(name, given, has_mcp)
    declared = given.get("parameters")
    schema = read_schema(declared) if declared else compile_schema(_TAKES_NOTHING)
    parameters: dict[str, Any] = (
        {"type": "object", **declared.data()} if declared else _TAKES_NOTHING
    )
    if route and route.parameters:
        in_path = {each: {"type": "string"} for each in route.parameters}
        parameters = {**parameters, "properties": in_path | parameters.get("properties", {})}
    takes_any = bool(route and not declared)
    arguments = (_AnyName if takes_any else list)(parameters.get("properties", {}))
    for special in ("finds", "lease"):
        if special in given and (other := given.keys() & {"reads", "writes", "reply"}):
            cause = f"a tool with `{special}` cannot have `{min(other)}`"
            raise given[special].error(cause, "Make two tools of it.")
    if not (route or given.keys() & {"reads", "writes", "finds", "lease", "reply"}):
        raise node.error(f"`{name}` does nothing", "Give it `reads`, `writes` or a `reply`.")
    reads = _reads(given["reads"], data, arguments) if "reads" in given else None
    writes = _writes(given["writes"], arguments, reads, route) if "writes" in given else None
    if writes and not route and (writes.receipt is not None or writes.key):
        remedy = "Give the tool a `route`, or remove them."
        raise given["writes"].error("`receipt` and `key` are for a backend's tools", remedy)
    known = [*arguments, *["receipt"] * bool(writes)]
    if reads and reads.by:
        columns = {column for each in data[reads.collection].values() for column in each}
        known += ["record", *(f"record.{column}" for column in sorted(columns))]
    elif reads:
        known.append("results")
    for template in (given.get("reply"), given["writes"].entries().get("sets") if writes else None):
        if template:
            _check_template(template, known)
    return Tool(
        name=name,
        description=given["description"].text() if "description" in given else "",
        parameters=parameters,
        schema=schema,
        reads=reads,
        writes=writes,
        finds=given["finds"].text() if "finds" in given else None,
        lease=one_of(given["lease"], arguments, "argument") if "lease" in given else None,
        reply=given["reply"].data() if "reply" in given else None,
        upstream=route,
        takes_any=takes_any,
    )


def _reads(node: Node, data: dict[str, Any], arguments: list[str]) -> Reads:
    given = fields(node, _READS)
    if "by" in given and "search" in given:
        raise node.error("`by` and `search` both choose the records", "Keep one of them.")
    by, search = (
        one_of(given[key], arguments, "argument") if key in given else None
        for key in ("by", "search")
    )
    return Reads(one_of(given["from"], data, "collection of `data`"), by, search)


def _writes(node: Node, arguments: list[str], reads: Reads | None, route: Route | None) -> Writes:
    given = fields(node, _WRITES)
    identity = tuple(one_of(item, arguments, "argument") for item in given["identity"].items())
    if not identity:
        raise given["identity"].error("`identity` is empty", "Name at least one argument.")
    if "compensates" in given and "receipt" not in arguments and not route:
        cause = "a compensation needs the argument `receipt`"
        raise given["compensates"].error(cause, "Add it to `parameters`.")
    if "sets" in given and not (reads and reads.by):
        raise given["sets"].error("there is no record to change", "Add `reads: {from: …, by: …}`.")
    try:
        receipt = parse_path(given["receipt"].text()) if "receipt" in given else None
    except ValueError:
        raise given["receipt"].error("this is no path", "Write it as id, or data.id.") from None
    return Writes(
        identity,
        given["risk"].choice(RISKS),
        compensates=given["compensates"].text() if "compensates" in given else None,
        sets=_object(given["sets"]) if "sets" in given else {},
        receipt=receipt,
        key=given["key"].text() if "key" in given else None,
        **settings(given, _WRITES),
    )


def _check_template(node: Node, known: list[str]) -> None:
    for path in placeholders(node.data()):
        head = ".".join(path.split(".")[: 2 if path.startswith("record.") else 1])
        if head not in known:
            raise node.error(f"there is nothing to put in for `{{{path}}}`", suggest(path, known))
