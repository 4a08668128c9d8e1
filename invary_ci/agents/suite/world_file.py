"""Reading a world file, with the user's own services that it names."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from invary_ci.agents.checks.episode import RISKS
from invary_ci.agents.suite.learnt_tools import learnt_tool
from invary_ci.agents.suite.world import (
    MCP,
    OWNER,
    PLACEHOLDER,
    Backend,
    BackendSettings,
    Reads,
    Route,
    Tool,
    World,
    Writes,
    parse_route,
)
from invary_ci.checks.schema import compile_schema
from invary_ci.common.errors import suggest
from invary_ci.common.names import web_url
from invary_ci.common.node import Node
from invary_ci.common.paths import parse_path
from invary_ci.common.secret_rules import tokens_in
from invary_ci.project.config import Project
from invary_ci.project.program import COMMAND, VALUES, read_command, read_values
from invary_ci.project.shapes import (
    ANYTHING,
    BOOLEAN,
    DESCRIPTION,
    OBJECT,
    TEXT,
    Shape,
    about,
    fields,
    named,
    number,
    one_or_more,
    record,
    settings,
    whole,
    words,
)
from invary_ci.project.tools import TAKES_NOTHING, read_schema
from invary_ci.wire.values import as_text, leaves

_SETTINGS_KEYS = {
    "ledger": about(
        "A command that prints the writes that stand, as JSON rows of `tool` and `args`.", COMMAND
    ),
    "reset": about("A command that restores the service before each run of the agent.", COMMAND),
    "headers": about("Headers to send with each call.", VALUES),
    "timeout": about("Seconds for the start, a call or a command. Default 30.", number(0.1, 3600)),
}
READS = about(
    "Routes that look like writes and change nothing, such as POST /search.", one_or_more(TEXT)
)
_PROCESS_KEYS = {
    "run": about(
        "The command that starts it, anew for each run of the agent. An HTTP service "
        "listens on $PORT.",
        COMMAND,
    ),
    "env": about("More variables for that command.", VALUES),
    "parallel": about(
        "Set it if two copies share no state, so that several may run at once.", BOOLEAN
    ),
    "url_env": about("The variable in which the agent looks for the service's URL.", TEXT),
}
BACKEND_SETTINGS = record(_SETTINGS_KEYS)
BACKEND = record(
    {
        **_PROCESS_KEYS,
        "url": about("The base URL of a service that is already running.", TEXT),
        "url_path": about(
            "A path to add to the URL that the agent is given, such as /api/v1.", TEXT
        ),
        "ready": about("A path that answers 2xx once it is up. Default: $PORT is open.", TEXT),
        "reads": READS,
        **_SETTINGS_KEYS,
    }
)
MCP_SERVER = record(
    _PROCESS_KEYS | {k: v for k, v in _SETTINGS_KEYS.items() if k != "headers"}, ["run"]
)
FORMAT_VERSION = 1
_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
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
        "identity": about(
            "The arguments that make two writes the same one, such as a refund's order.",
            one_or_more(TEXT),
        ),
        "risk": about("How bad a wrong write is.", words(*RISKS)),
        "outbound": about("Whether its arguments leave the system, as an email's do.", BOOLEAN),
        "compensates": about("The tool whose write it undoes, given its `receipt`.", TEXT),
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
        "writes": about("Makes the tool one that writes.", _WRITES),
        "finds": about("The tool whose writes it looks up, by `key`, `receipt` or argument.", TEXT),
        "lease": about(
            "Makes it grant a lease with a rising `token`, on what this argument names.", TEXT
        ),
        "reply": about(
            "Its reply, with `{ARGUMENT}`, `{record.FIELD}`, `{results}` and `{receipt}` "
            "filled in.",
            ANYTHING,
        ),
        "route": about("Its method and path at the backend, as POST /orders/{order}.", TEXT),
        "upstream": about("The URL of a real service that answers in the sandbox's place.", TEXT),
    }
)
WORLD_FILE = record(
    {
        "version": about("The version of this file's format.", whole(1, FORMAT_VERSION)),
        "description": DESCRIPTION,
        "caller": about("Whom the agent works for. A record's `owner` says whose it is.", TEXT),
        "data": about("Synthetic records, by collection and id.", named(named(OBJECT))),
        "tools": about("The tools, by name.", named(_TOOL)),
        "staging": about(
            "How to reset the service behind `upstream`, and list its writes.", BACKEND_SETTINGS
        ),
        "backend": about("Your own HTTP service, behind the tools that have a `route`.", BACKEND),
        "mcp": about("Your own MCP server, on stdio.", MCP_SERVER),
    }
)


def refuse_secrets(node: Node) -> None:
    """Fixtures end up in cassettes, reports and prompts, so they may hold nothing real."""
    for each in node.walk():
        refuse_secret_text(each.key, each)
        if isinstance(each.value, str):
            refuse_secret_text(each.value, each)


def refuse_secret_text(text: str, node: Node) -> None:
    for shape, _ in tokens_in(text):  # the value itself is never shown
        remedy = "Write plainly made-up text; Invary plants its own marker. If real, revoke it."
        raise node.error(f"this looks like a real secret ({shape.what})", remedy)


def read_backend(node: Node, shape: Shape, project: Project) -> Backend:
    if not node.is_mapping:
        raise node.mismatch("a mapping", "Write it as `{run: [python, service.py]}`.")
    given = fields(node, shape)
    if ("run" in given) == ("url" in given):
        remedy = "Give `run` for a service that Invary starts, or `url` for one that is running."
        raise node.error("a backend needs either `run` or `url`", remedy)
    if "url" in given and (unfit := given.keys() & {"env", "parallel", "ready", "url_path"}):
        raise given[min(unfit)].error(f"`{min(unfit)}` goes with `run`", "Remove it.")
    url = read_url(given["url"]).rstrip("/") if "url" in given else ""
    if re.search(r"[?#]|^\w+://[^/]*@", url):
        remedy = "Give only the host and a path. Credentials go in `headers`."
        raise given["url"].error("a base URL has no user, query or fragment", remedy)
    url_env = given["url_env"].text() if "url_env" in given else ""
    taken = r"PATH|PORT|INVARY_(?!BACKEND_URL|MCP_URL).*|(?:OPENAI|ANTHROPIC)_(?:BASE_URL|API_KEY)"
    if "url_env" in given and (
        not re.fullmatch(r"\w+", url_env, re.ASCII) or re.fullmatch(taken, url_env)
    ):
        remedy = "Name the variable that your agent reads, such as BANK_URL."
        raise given["url_env"].error(f"`{url_env}` cannot hold the service's URL", remedy)
    ready = given["ready"].text() if "ready" in given else ""
    if ready and not re.fullmatch(r"/[!-~]*", ready):
        raise given["ready"].error("`ready` is no path", "Write it as /health.")
    url_path = given["url_path"].text() if "url_path" in given else ""
    if url_path and not re.fullmatch(r"/[\w.~/-]*", url_path, re.ASCII):
        raise given["url_path"].error("`url_path` is no path", "Write it as /api/v1.")
    values, passed = read_values(given.get("env"), project)
    run = read_command(given["run"]) if "run" in given else ()
    parallel = "parallel" in given and given["parallel"].boolean()
    return Backend(run, url, url_env, ready, values, passed, parallel, url_path)


def read_backend_settings(world: dict[str, Node], project: Project) -> BackendSettings:
    """Its keys may stand under `staging`, `backend` or `mcp`."""
    given = dict(fields(world["staging"], BACKEND_SETTINGS)) if "staging" in world else {}
    for section in (world[key] for key in ("backend", "mcp") if key in world):
        for key, node in section.entries().items():
            if key in given:
                raise node.error(f"the world has `{key}` twice", "Keep one of them.")
            given |= {key: node} if key in _SETTINGS_KEYS else {}
    headers, passed = read_values(given.get("headers"), project)
    ledger, reset = (read_command(given[k]) if k in given else () for k in ("ledger", "reset"))
    return BackendSettings(ledger, reset, headers, passed, **settings(given, BACKEND_SETTINGS))


def read_url(node: Node) -> str:
    if not web_url(node.text()) or re.search(r"[\s\x00-\x1f\x7f]", node.text()):
        raise node.error(f"`{node.key}` is no http or https URL", "Write it as https://HOST/PATH.")
    return node.text()


def read_world(
    document: Node | None, project: Project, suite: Mapping[str, Node] | None = None
) -> World:
    """`suite` has the keys of a suite, which may name the `backend` and its `reads` itself."""
    given, suite = dict(fields(document, WORLD_FILE)) if document else {}, suite or {}
    if "backend" in suite and given.setdefault("backend", suite["backend"]) is not suite["backend"]:
        raise suite["backend"].error("the world has a `backend` too", "Keep one of them.")
    settings(given, WORLD_FILE)
    for node in given.values():
        refuse_secrets(node)
    collections = given["data"].entries() if "data" in given else {}
    data = {
        name: {key: _object(item) for key, item in records.entries().items()}
        for name, records in collections.items()
    }
    listed = given["tools"].entries() if "tools" in given else {}
    if document and not listed and "backend" not in given:
        raise given.get("tools", document).error("the world has no tool", "Add one under `tools:`.")
    backend, mcp = (
        read_backend(given[key], shape, project) if key in given else None
        for key, shape in (("backend", BACKEND), ("mcp", MCP_SERVER))
    )
    tools = {name: _tool(name, node, data, bool(mcp)) for name, node in listed.items()}
    backend_settings = read_backend_settings(given, project)
    _check_routes(tools, listed, bool(backend))
    writers = [name for name, tool in tools.items() if tool.writes]
    for name, tool in tools.items():
        if tool.finds:
            one_of(listed[name].at(["finds"]), writers, "tool that writes")
        if tool.writes and tool.writes.compensates:
            one_of(listed[name].at(["writes", "compensates"]), writers, "tool that writes")
        if (
            tool.writes
            and tool.has_own_url
            and not backend_settings.ledger
            and tool.writes.receipt is None
        ):
            remedy = "Add `receipt`, or `staging: {ledger: COMMAND}`, which prints the effects."
            raise listed[name].error(f"nothing tells what `{name}` has written upstream", remedy)
    owners = {str(r[OWNER]) for records in data.values() for r in records.values() if OWNER in r}
    if owners and "caller" not in given:
        remedy = "Add `caller:`, with the owner that the agent works for."
        raise given["data"].error("records have owners, and the world has no `caller`", remedy)
    caller = given["caller"].text() if "caller" in given else None
    world = World(tools, data, caller, backend_settings, backend, mcp, None if listed else [])
    for keys in (suite, given["backend"].entries() if backend else {}):
        for node in keys["reads"].items() if "reads" in keys else ():
            if listed:
                remedy = "List the route under the world's `tools`, without `writes`."
                raise node.error("`reads` is for a backend whose tools no world lists", remedy)
            _named_route(node, world, writes=False)
    return world


def tool_named(node: Node, world: World, must_write: bool = False) -> Tool:
    """Where no world lists the tools, each is named by its route."""
    if world.named_routes is not None:
        tool = _named_route(node, world, writes=must_write or None)
        if must_write and not tool.writes:
            raise node.error(f"`{tool.name}` only reads", "Name a route that writes.")
        return tool
    known = [name for name, tool in world.tools.items() if tool.writes or not must_write]
    return world.tools[
        one_of(node, known, "tool that writes" if must_write else "tool of the world")
    ]


def _named_route(node: Node, world: World, writes: bool | None) -> Tool:
    assert world.named_routes is not None
    words = node.text().split()
    words = ["POST", *words] if node.text().lstrip().startswith("/") else words
    try:
        route = parse_route(" ".join(words[:2] if len(words) == 3 else words))
    except ValueError as error:
        remedy = (
            "With no world, a tool is named as POST /accounts/{account}/transfers, or with its "
            "operation, as POST /graphql createOrder."
        )
        raise node.error(f"`{node.text()}` is no route: {error}", remedy) from None
    route = next((each for each in world.named_routes if each.shape == route.shape), route)
    world.named_routes.append(route)
    tool = learnt_tool(route, " ".join(words[2:]), writes)
    return world.tools.setdefault(tool.name, tool)


def _check_routes(tools: dict[str, Tool], listed: dict[str, Node], has_backend: bool) -> None:
    taken: dict[tuple[str, str], str] = {}
    for name, tool in tools.items():
        if tool.route and not (tool.is_mcp or tool.has_own_url):
            node = listed[name].at(["route"])
            if not has_backend:
                remedy = "Add `backend: {run: [python, service.py], url_env: SERVICE_URL}`."
                raise node.error(f"`{name}` has a `route`, and the world has no `backend`", remedy)
            if (other := taken.setdefault(tool.route.shape, name)) != name:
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
    schema = read_schema(declared) if declared else compile_schema(TAKES_NOTHING)
    parameters: dict[str, Any] = (
        {"type": "object", **declared.data()} if declared else TAKES_NOTHING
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
        route=route,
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
    for path in PLACEHOLDER.findall("\n".join(map(as_text, leaves(node.data())))):
        head = ".".join(path.split(".")[: 2 if path.startswith("record.") else 1])
        if head not in known:
            raise node.error(f"there is nothing to put in for `{{{path}}}`", suggest(path, known))
