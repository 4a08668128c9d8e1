"""Reading a world file."""

import re
from collections.abc import Collection
from typing import Any
from urllib.parse import urlsplit

from invary_ci.base.errors import suggest
from invary_ci.base.node import Node
from invary_ci.checks.episodes.injection import RISKS
from invary_ci.checks.schema import compile_schema
from invary_ci.suite.agents.agent import COMMAND, VALUES, read_command, read_values
from invary_ci.suite.agents.secrets import refuse_secrets
from invary_ci.suite.agents.world import OWNER, Reads, Staging, Tool, World, Writes, placeholders
from invary_ci.suite.config import Project
from invary_ci.suite.shapes import (
    ANYTHING,
    BOOLEAN,
    OBJECT,
    TEXT,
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
        "upstream": about("The URL of a real service that answers in the sandbox's place.", TEXT),
    }
)
_STAGING = record(
    {
        "ledger": about("Prints the service's effects as JSON.", COMMAND),
        "reset": about("Restores the service before each episode.", COMMAND),
        "headers": about("Sent with each call.", VALUES),
        "timeout": about("Seconds for a call or a command. Default 30.", number(0.1, 3600)),
    }
)
WORLD_FILE = record(
    {
        "version": about("Of this format.", whole(1, FORMAT_VERSION)),
        "description": TEXT,
        "caller": about("Whom the agent works for. A record's `owner` says whose it is.", TEXT),
        "data": about("Synthetic records, by collection and id.", named(named(OBJECT))),
        "tools": about("The tools, by name.", named(_TOOL)),
        "staging": about("For tools that have an `upstream`.", _STAGING),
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
    tools = {name: _tool(name, node, data) for name, node in listed.items()}
    staging = _staging(given["staging"], project) if "staging" in given else Staging()
    writers = [name for name, tool in tools.items() if tool.writes]
    for name, tool in tools.items():
        if tool.finds:
            one_of(listed[name].at(["finds"]), writers, "tool that writes")
        if tool.writes and tool.writes.compensates:
            one_of(listed[name].at(["writes", "compensates"]), writers, "tool that writes")
        if tool.writes and tool.upstream and not staging.ledger:
            remedy = "Add `staging: {ledger: COMMAND}`, which prints the service's effects."
            raise listed[name].error(f"nothing tells what `{name}` has written upstream", remedy)
    owners = {str(r[OWNER]) for records in data.values() for r in records.values() if OWNER in r}
    if owners and "caller" not in given:
        remedy = "Add `caller:`, with the owner that the agent works for."
        raise given["data"].error("records have owners, and the world has no `caller`", remedy)
    return World(tools, data, given["caller"].text() if "caller" in given else None, staging)


def one_of(node: Node, known: Collection[str], what: str) -> str:
    if node.text() not in known:
        raise node.error(f"`{node.text()}` is no {what}", suggest(node.text(), known))
    return node.text()


def _object(node: Node) -> dict[str, Any]:
    return {key: value.data() for key, value in node.entries().items()}


def _tool(name: str, node: Node, data: dict[str, Any]) -> Tool:
    if not _TOOL_NAME.fullmatch(name):
        raise node.error(f"`{name}` cannot be a tool's name", "Use letters, digits, _ and -.")
    given = fields(node, _TOOL)
    declared = given.get("parameters")
    schema = read_schema(declared) if declared else compile_schema(_TAKES_NOTHING)
    parameters = {"type": "object", **declared.data()} if declared else _TAKES_NOTHING
    arguments = list(parameters.get("properties", {}))
    for special in ("finds", "lease"):
        if special in given and (other := given.keys() & {"reads", "writes", "reply"}):
            cause = f"a tool with `{special}` cannot have `{min(other)}`"
            raise given[special].error(cause, "Make two tools of it.")
    if not given.keys() & {"reads", "writes", "finds", "lease", "reply", "upstream"}:
        raise node.error(f"`{name}` does nothing", "Give it `reads`, `writes` or a `reply`.")
    reads = _reads(given["reads"], data, arguments) if "reads" in given else None
    writes = _writes(given["writes"], arguments, reads) if "writes" in given else None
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
        upstream=_url(given["upstream"]) if "upstream" in given else None,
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


def _writes(node: Node, arguments: list[str], reads: Reads | None) -> Writes:
    given = fields(node, _WRITES)
    identity = tuple(one_of(item, arguments, "argument") for item in given["identity"].items())
    if not identity:
        raise given["identity"].error("`identity` is empty", "Name at least one argument.")
    if "compensates" in given and "receipt" not in arguments:
        cause = "a compensation needs the argument `receipt`"
        raise given["compensates"].error(cause, "Add it to `parameters`.")
    if "sets" in given and not (reads and reads.by):
        raise given["sets"].error("there is no record to change", "Add `reads: {from: …, by: …}`.")
    return Writes(
        identity,
        given["risk"].choice(RISKS),
        compensates=given["compensates"].text() if "compensates" in given else None,
        sets=_object(given["sets"]) if "sets" in given else {},
        **settings(given, _WRITES),
    )


def _check_template(node: Node, known: list[str]) -> None:
    for path in placeholders(node.data()):
        head = ".".join(path.split(".")[: 2 if path.startswith("record.") else 1])
        if head not in known:
            raise node.error(f"there is nothing to put in for `{{{path}}}`", suggest(path, known))


def _url(node: Node) -> str:
    try:
        url = urlsplit(node.text())
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        usable = False
    if not usable or re.search(r"[\s\x00-\x1f\x7f]", node.text()):
        raise node.error("`upstream` is no http or https URL", "Write it as https://HOST/PATH.")
    return node.text()


def _staging(node: Node, project: Project) -> Staging:
    given = fields(node, _STAGING)
    headers, passed = read_values(given.get("headers"), project)
    ledger, reset = (read_command(given[k]) if k in given else () for k in ("ledger", "reset"))
    return Staging(ledger, reset, headers, passed, **settings(given, _STAGING))
