"""`agent:`: the user's program, and what it is allowed."""

import re
import shlex

from msgspec import Struct, field

from invary_ci.base.node import Node
from invary_ci.suite.config import Project
from invary_ci.suite.network import NETWORK_KEYS, Network, read_network
from invary_ci.suite.presets import RESERVED_KEY_VARIABLES
from invary_ci.suite.shapes import (
    BOOLEAN,
    TEXT,
    about,
    either,
    fields,
    named,
    number,
    one_or_more,
    record,
    settings,
    whole,
)

_KEY_VARIABLE = re.compile(
    r"(?:GITHUB|GH)_\w*(?:TOKEN|PAT)|ACTIONS_\w+|INPUT_.+|(?:OPENAI|ANTHROPIC)_(?:API_KEY|AUTH_TOKEN)"
)
_SET_BY_INVARY = re.compile(
    r"INVARY_(?:TOOLS_URL|MCP_URL|STATE_DIR|CALLER|MODEL)|(?:OPENAI|ANTHROPIC)_(?:BASE_URL|API_KEY)"
)
_FROM_ENVIRONMENT = record({"env": about("The variable that holds the value.", TEXT)}, ["env"])
COMMAND = one_or_more(TEXT)
VALUES = named(either(TEXT, _FROM_ENVIRONMENT))
AGENT = record(
    {
        "run": about("The command, run from the project's root with no shell.", COMMAND),
        "env": about("More variables: values, or the names to pass on.", either(VALUES, COMMAND)),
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


class Agent(Struct, frozen=True):
    command: tuple[str, ...]
    values: dict[str, str] = {}
    passed: dict[str, str] = {}  # our variables, by the agent's names
    network: Network = field(default_factory=lambda: Network("provider"))
    key_variables: frozenset[str] = frozenset()  # whose values it must never get
    timeout: float = 30
    max_calls: int = 200
    mcp: bool = False


def read_agent(node: Node, project: Project) -> Agent:
    if not node.is_mapping:
        raise node.mismatch("a mapping", "Write `agent: {run: [python, agent.py]}`.")
    given = fields(node, AGENT)
    values, passed = read_values(given.get("env"), project)
    for name in (*values, *passed):
        if _SET_BY_INVARY.fullmatch(name):
            raise given["env"].at([name]).error(f"`{name}` is set by the sandbox", "Remove it.")
    return Agent(
        read_command(given["run"]),
        values,
        passed,
        read_network(given, model="provider"),
        key_variables(project) | {"GITHUB_TOKEN", "GH_TOKEN"},
        **settings(given, AGENT),
    )


def read_command(node: Node) -> tuple[str, ...]:
    """A list of words, or one text that is split as a shell would split it."""
    try:
        words = shlex.split(node.text()) if isinstance(node.value, str) else None
    except ValueError as error:
        raise node.error(f"the command cannot be split: {error}", "Write it as a list.") from None
    words = words if words is not None else [item.text() for item in node.items()]
    if not words or not words[0] or any("\0" in word for word in words):
        raise node.error("this is no command", "Write it as [python, agent.py].")
    return tuple(words)


def read_values(node: Node | None, project: Project) -> tuple[dict[str, str], dict[str, str]]:
    """The values that are given in place, and the variables that hold the others."""
    values: dict[str, str] = {}
    sources: dict[str, Node] = {}
    if node and node.is_mapping:
        for name, item in node.entries().items():
            if item.is_mapping:
                sources[name] = fields(item, _FROM_ENVIRONMENT)["env"]
            else:
                values[name] = item.text()
    elif node:
        sources = {item.text(): item for item in node.items()}
    for name in (*values, *sources):
        if node and (not re.fullmatch(r"[\w.-]+", name, re.ASCII) or "\0" in values.get(name, "")):
            raise node.at([name]).error("this is no name with a value", "Write `NAME: value`.")
    for source in sources.values():
        variable = source.text()
        if variable in key_variables(project) or _KEY_VARIABLE.fullmatch(variable):
            remedy = "Remove it. The recording proxy adds the provider's key to the agent's calls."
            raise source.error(f"`{variable}` is a provider's or GitHub's key", remedy)
    return values, {name: source.text() for name, source in sources.items()}


def key_variables(project: Project) -> frozenset[str]:
    names = set(RESERVED_KEY_VARIABLES)
    for provider in project.providers.values():
        names |= {*provider.key_variables, *provider.header_variables.values()}
    return frozenset(names)
