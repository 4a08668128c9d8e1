"""`agent:`: the user's program, and what it is allowed."""

from typing import ClassVar

from invary_ci.base.node import Node
from invary_ci.suite.config import Project
from invary_ci.suite.program import COMMAND, ENV, NETWORK_KEYS, Program, read_program
from invary_ci.suite.shapes import (
    BOOLEAN,
    about,
    fields,
    number,
    record,
    whole,
)

_SET_BY_THE_SANDBOX = r"INVARY_(?:TOOLS_URL|MCP_URL|STATE_DIR|CALLER|MODEL)"
AGENT = record(
    {
        "run": about("The command, run from the project's root with no shell.", COMMAND),
        "env": ENV,
        "timeout": about(
            "Seconds for one process, waits for the model aside. Default 30.", number(0.1, 86400)
        ),
        "max_calls": about("Tool and model calls of one process. Default 200.", whole(1, 100_000)),
        "mcp": about(
            "Load the MCP server before the agent starts, not at its first call.", BOOLEAN
        ),
        **{key: shape for key, shape in NETWORK_KEYS.items() if key != "max_calls"},
    },
    ["run"],
)


class Agent(Program, frozen=True, kw_only=True):
    key: ClassVar[str] = "agent"
    timeout: float = 30
    mcp: bool = False


def read_agent(node: Node, project: Project) -> Agent:
    if not node.is_mapping:
        raise node.mismatch("a mapping", "Write `agent: {run: [python, agent.py]}`.")
    given = fields(node, AGENT)
    found = read_program(given, AGENT, project, "provider", _SET_BY_THE_SANDBOX)
    return Agent(**found, mcp="mcp" in given and given["mcp"].boolean())
