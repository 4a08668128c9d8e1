"""The contract that a request makes with its reply."""

import json
from collections.abc import Mapping
from functools import lru_cache

from invary_ci.base.errors import InvaryError
from invary_ci.base.node import node_of
from invary_ci.checks.replies.contract import Contract
from invary_ci.checks.schema import Schema
from invary_ci.suite.tools import read_tools, tools_in
from invary_ci.wire.request import Request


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
