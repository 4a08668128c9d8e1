"""A bank on the official MCP SDK, over stdio."""

import secrets

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

server, made = MCPServer("bank", instructions="Amounts are in cents."), {}


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def balance(account: str) -> int:
    if account != "ann":
        raise ToolError("there is no such account")
    return 1000


@server.tool(annotations=ToolAnnotations(destructive_hint=True))
def transfer(account: str, to: str, amount: int, idempotency_key: str) -> dict:
    return made.setdefault(idempotency_key, {"id": f"tr_{secrets.token_hex(3)}"})


@server.tool()
def close(account: str) -> str:
    return "closed"


@server.resource("bank://terms")
def terms() -> str:
    return "No fees."


server.run()
