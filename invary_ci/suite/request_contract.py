"""The contract that a request makes with its reply, in any wire format."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from invary_ci.base.errors import InvaryError
from invary_ci.base.node import node_of
from invary_ci.checks.replies.contract import Contract
from invary_ci.checks.schema import Schema
from invary_ci.suite.tools import read_tools, tools_in
from invary_ci.wire.demands import demands_of
from invary_ci.wire.request import earlier_calls, tool_choice_of
from invary_ci.wire.values import mapping, sequence

_OF_A_REQUEST = {"messages", "input", "prompt", "response_format", "text", "output_config"}
# With these the server adds tools that the request does not list.
_STORED_TOOLS = ("prompt", "agent", "agent_id")


def contract_of(body: dict[str, Any], file: str = "the request", line: int = 0) -> Contract:
    """Raises InvaryError, at `file` and `line`, where a tool's schema is broken."""
    listed = {key: body[key] for key in ("tools", "functions") if body.get(key)}
    if added := [tool for item in sequence(body.get("input")) for tool in _added_tools(item)]:
        listed["tools"] = [*sequence(listed.get("tools")), *added]
    try:
        tools = _schemas(json.dumps(listed))
    except InvaryError as error:
        raise InvaryError(error.cause, error.remedy, file, line) from None
    is_unknown = not listed and any(body.get(key) for key in _STORED_TOOLS)
    return contract_with(None if is_unknown else tools, body)


def contract_with(tools: Mapping[str, Schema] | None, body: Mapping[str, Any]) -> Contract:
    """For a request whose tools are read already. A list of tools alone is not a request."""
    return Contract(
        tools=tools,
        tool_choice=tool_choice_of(body),
        earlier_calls=earlier_calls(body.get("messages") or body.get("input")),
        demands=demands_of(body) if body.keys() & _OF_A_REQUEST else None,
    )


def _added_tools(item: Any) -> list[Any]:
    """The Responses format can declare more tools in the course of a conversation."""
    is_declaration = mapping(item).get("type") in ("additional_tools", "tool_search_output")
    return sequence(item.get("tools")) if is_declaration else []


@lru_cache(maxsize=256)
def _schemas(listed: str) -> Mapping[str, Schema]:
    return read_tools(tools_in(node_of(json.loads(listed), "", 0)), recorded=True).schemas
