"""A user's tools with their schemas compiled, and the contract that a request makes."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from msgspec import Struct

from invary_ci.checks.replies.contract import Contract
from invary_ci.checks.schema import BrokenSchema, Schema, compile_schema
from invary_ci.common.errors import InvaryError, nearest
from invary_ci.common.node import Node, node_of
from invary_ci.wire.request import Request
from invary_ci.wire.tools import (
    SCHEMA_KEYS,
    Definition,
    definitions_in,
    is_request,
    places_of_tools,
)
from invary_ci.wire.values import string

_SHAPING_KEYWORDS = ("type", "properties", "required", "$ref", "allOf", "anyOf", "oneOf")
TAKES_NOTHING = {"type": "object", "properties": {}}
_TAKES_ANYTHING = {"type": "object", "additionalProperties": True}


class Tools(Struct, frozen=True):
    definitions: list[dict[str, Any]] = []  # in OpenAI's chat form
    schemas: dict[str, Schema] = {}


def read_schema_file(node: Node) -> Tools | Schema:
    if listed := tools_in(node):
        return read_tools(listed)
    keys = node.entries().keys() if node.is_mapping else set()
    if not keys & set(_SHAPING_KEYWORDS):
        if is_request(node.data()):
            return Tools()  # a request that offers none
        remedy = "Give a tools array, one tool, a request body, or a JSON Schema."
        raise node.error("holds no tool and no JSON Schema", remedy)
    return read_schema(node)


def tools_in(node: Node) -> list[Node]:
    return list(map(node.at, places_of_tools(node.data())))


def read_tools(nodes: list[Node], recorded: bool = False) -> Tools:
    """`recorded` tools were accepted by a provider, so their oddities are not ours to refuse."""
    tools = Tools()
    for node, tool in ((each, own) for each in nodes for own in definitions_in(each.data())):
        own = node.at(tool.at)
        own.entries()
        if "name" not in tool.function:
            if recorded or tool.type not in ("function", "object"):
                continue  # a provider's built-in tool, such as web search
            raise own.error("a tool has no `name`", "Give it `name:` and `parameters:`.")
        name = string(tool.function["name"]) or own.at(["name"]).text()
        if name in tools.schemas and not recorded:
            raise own.at(["name"]).error(f"two tools are named `{name}`", "Rename or remove one.")
        tools.schemas[name] = _schema_of(tool, node, recorded)
        tools.definitions.append({"type": "function", "function": {**tool.function, "name": name}})
    return tools


def read_schema(node: Node, typos: bool = True) -> Schema:
    node.entries()
    try:
        return compile_schema(node.data(), typos)
    except BrokenSchema as error:
        raise node.at(error.at).error(f"broken schema: {error.cause}", error.remedy) from None


def _schema_of(tool: Definition, node: Node, recorded: bool) -> Schema:
    if (schema := tool.function.get("parameters")) is not None:
        own = node.at(tool.schema_at) if tool.schema_at else node_of(schema, node.file, node.line)
        return read_schema(own, typos=not recorded)
    for key in () if recorded or tool.schema_at else tool.function:
        if key in ("properties", "schema", "arguments") or nearest(key, SCHEMA_KEYS):
            remedy = "Did you mean `parameters`?"
            raise node.at((*tool.at, key)).error(f"unknown key `{key}` in a tool", remedy)
    # Anthropic's own tools, such as bash, have a type in place of a schema.
    is_vendors = recorded and tool.type != "function"
    return compile_schema(_TAKES_ANYTHING if is_vendors else TAKES_NOTHING)


def contract_of(request: Request, file: str = "the request", line: int = 0) -> Contract:
    """Raises InvaryError, at `file` and `line`, where a tool's schema is broken."""
    try:
        tools = None if request.tools is None else _schemas(json.dumps(request.tools))
    except InvaryError as error:
        raise InvaryError(error.cause, error.remedy, file, line) from None
    return contract_with(tools, request)


def contract_with(tools: Mapping[str, Schema] | None, request: Request) -> Contract:
    """For a request whose tools are read already."""
    return Contract(
        tools=tools,
        tool_choice=request.tool_choice,
        earlier_calls=request.earlier_calls,
        request=None if request.is_fragment else request,
    )


@lru_cache(maxsize=256)
def _schemas(listed: str) -> Mapping[str, Schema]:
    return read_tools(tools_in(node_of(json.loads(listed), "", 0)), recorded=True).schemas
