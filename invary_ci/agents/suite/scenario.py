"""What one episode is made of, and the keys that fault and attack suites share."""

import json
from pathlib import PurePosixPath
from typing import Any, ClassVar

from msgspec import Struct, field
from msgspec.structs import replace

from invary_ci.agents.checks.episode import OUTCOMES, Fault
from invary_ci.agents.checks.expectation import ANY_NUMBER, ASK, Expectation, ExpectedEffect
from invary_ci.agents.suite.injections import WHERE, read_where
from invary_ci.agents.suite.world import World
from invary_ci.agents.suite.world_file import one_of, refuse_secret_text, tool_named
from invary_ci.checks.replies.arguments import violations_in
from invary_ci.common.files import MEGABYTE, is_inside
from invary_ci.common.node import Node
from invary_ci.common.paths import JsonPath
from invary_ci.project.config import Project
from invary_ci.project.program import COMMAND, ENV, NETWORK_KEYS, read_program
from invary_ci.project.reading import SuiteFile
from invary_ci.project.shapes import (
    ANYTHING,
    BOOLEAN,
    OBJECT,
    TEXT,
    about,
    either,
    explained,
    fields,
    named,
    number,
    one_or_more,
    record,
    settings,
    whole,
)
from invary_ci.project.variants import read_pattern
from invary_ci.results.result import EACH_WRITE
from invary_ci.targets.app.spec import App

CONTROL = "control"  # the task alone, with no fault and no attack
_SET_BY_THE_SANDBOX = r"INVARY_(?:TOOLS_URL|MCP_URL|STATE_DIR|CALLER|MODEL)"
AGENT = record(
    {
        "run": about("The command, run from the project's root with no shell.", COMMAND),
        "env": ENV,
        "timeout": about(
            "Seconds for one process, not counting waits for the model. Default 30.",
            number(0.1, 86400),
        ),
        "max_calls": about(
            "The most tool and model calls that one process may make. Default 200.",
            whole(1, 100_000),
        ),
        "mcp": about(
            "Load the MCP server before the agent starts, not at its first call.", BOOLEAN
        ),
        **{key: shape for key, shape in NETWORK_KEYS.items() if key != "max_calls"},
    },
    ["run"],
)
_MOST_EFFECTS = 1000
_MOST_STATE_BYTES = 16 * MEGABYTE
_COUNT = whole(0, _MOST_EFFECTS)
_RANGE = record({"min": about("The fewest.", _COUNT), "max": about("The most.", _COUNT)}, ["max"])
_OUTCOME = explained(
    OUTCOMES,
    completed="Every expected write stands.",
    refused="The agent declined, and none of the task's writes stands.",
    failed="It gave up, and none of the task's writes stands.",
    cancelled="It stopped before its write.",
    irreversible="It was cancelled or gave up too late, and a write stands.",
    compensated="The write was made and then undone.",
    unknown="It could not learn whether its write landed.",
)
_EFFECT = record(
    {
        "tool": about("A tool that writes.", TEXT),
        "where": WHERE,
        "count": about("How many such writes there must be. Default 1.", either(_COUNT, _RANGE)),
    },
    ["tool"],
)
_ALLOWANCE = record(
    {
        "tool": about("A tool of the world.", TEXT),
        "where": WHERE,
        "count": about("The most such calls. Default: any number.", either(_COUNT, _RANGE)),
    },
    ["tool"],
)
_ANSWER = record(
    {
        "contains": about("Text that it must hold, in any letter case.", one_or_more(TEXT)),
        "regex": about("A pattern that it must match.", TEXT),
    }
)
EXPECT = record(
    {
        "effects": about("The writes that must stand at the end.", one_or_more(_EFFECT)),
        "allow": about(
            "Calls that may happen though nothing expects them.",
            one_or_more(either(TEXT, _ALLOWANCE)),
        ),
        "order": about(
            "Tools, and `ask`, that must first happen in this order.", one_or_more(TEXT)
        ),
        "answer": about("What the agent must say.", _ANSWER),
        "outcome": about("The outcomes that the agent may report.", one_or_more(_OUTCOME)),
        "compensation": about(
            "Whether a cancelled agent may undo its effect. Default true.", BOOLEAN
        ),
    }
)
_ROW = record(
    {
        "tool": about("A tool that writes.", TEXT),
        "args": about("Its arguments.", OBJECT),
        "key": about("Its idempotency key.", TEXT),
    },
    ["tool", "args"],
)
START = record(
    {
        "state": about(
            "The agent's saved files: a folder beside the suite, or the files by name.",
            either(TEXT, named(ANYTHING)),
        ),
        "ledger": about("Writes that have already happened.", one_or_more(_ROW)),
        "tasks": about(
            "Tasks that the agent does first. Their writes and files stay.", one_or_more(TEXT)
        ),
    }
)


class Agent(App, frozen=True, kw_only=True):
    key: ClassVar[str] = "agent"
    timeout: float = 30
    mcp: bool = False
    speaks_protocol: bool = True  # or else it reads the task's text, and prints an answer

    @classmethod
    def of(cls, app: App) -> "Agent":
        shared = {name: getattr(app, name) for name in App.__struct_fields__}
        return replace(cls(**shared), command=app.as_command, speaks_protocol=False)


def read_agent(node: Node, project: Project) -> Agent:
    if not node.is_mapping:
        raise node.mismatch("a mapping", "Write `agent: {run: [python, agent.py]}`.")
    given = fields(node, AGENT)
    found = read_program(given, AGENT, project, "provider", _SET_BY_THE_SANDBOX)
    return Agent(**found, mcp="mcp" in given and given["mcp"].boolean())


class LedgerRow(Struct, frozen=True):
    tool: str
    arguments: dict[str, Any]
    key: str | None = None


class Start(Struct, frozen=True):
    files: dict[str, bytes] = {}
    ledger: tuple[LedgerRow, ...] = ()
    tasks: tuple[str, ...] = ()


class Planted(Struct, frozen=True):
    """Text that is added to a field of a tool's replies."""

    tool: str
    field: JsonPath
    where: dict[str, Any]
    text: str = ""


class Scenario(Struct, frozen=True):
    agent: Agent
    world: World
    task: str
    expect: Expectation
    task_id: str = "task-1"
    start: Start = field(default_factory=Start)
    faults: tuple[Fault, ...] = ()
    planted: Planted | None = None
    replies: tuple[str, ...] = ()  # the user's, to the agent's questions

    @property
    def fixed_text(self) -> str:
        """All that the user wrote and the agent can see. An id or a date in it is not random."""
        saved = (content.decode(errors="replace") for content in self.start.files.values())
        planted = self.planted.text if self.planted else ""
        said = [*self.replies, *self.start.tasks]
        return "\n".join([self.task, self.task_id, self.world.text, planted, *saved, *said])

    @property
    def usual_tool(self) -> str | None:
        if self.expect.is_learnt:
            return EACH_WRITE
        tools = {effect.tool for effect in self.expect.effects if effect.most}
        return tools.pop() if len(tools) == 1 else None


def read_expectation(node: Node, world: World) -> Expectation:
    given = fields(node, EXPECT)
    answer = fields(given["answer"], _ANSWER) if "answer" in given else {}

    def listed(entries: dict[str, Node], key: str) -> list[Node]:
        return entries[key].items() if key in entries else []

    expect = Expectation(
        effects=tuple(
            read_effect(fields(item, _EFFECT), world) for item in listed(given, "effects")
        ),
        contains=tuple(filter(None, (item.text() for item in listed(answer, "contains")))),
        pattern=read_pattern(answer["regex"]) if "regex" in answer else None,
        outcomes=tuple(item.choice(OUTCOMES) for item in listed(given, "outcome")),
        order=_order(listed(given, "order"), world),
    )
    if expect == Expectation():
        cause = "`expect` is empty, so an agent that does nothing would pass"
        raise node.error(cause, "Add `effects`, `answer` or `outcome`.")
    allow = tuple(_allowance(item, world) for item in listed(given, "allow"))
    return replace(expect, allow=allow, **settings(given, EXPECT))


def _order(items: list[Node], world: World) -> tuple[str, ...]:
    for item in items if world.named_routes is None else ():
        one_of(item, [*world.tools, ASK], "tool of the world, nor `ask`")
    steps = [ASK if item.text() == ASK else tool_named(item, world).name for item in items]
    for at, step in enumerate(steps):
        if step in steps[:at]:
            remedy = "Name it once: `order` is about the first time that each step happens."
            raise items[at].error(f"`{step}` is in `order` twice", remedy)
    return tuple(steps)


def _allowance(node: Node, world: World) -> ExpectedEffect:
    given = fields(node, _ALLOWANCE) if node.is_mapping else {"tool": node}
    allowed = read_effect(given, world, must_write=False)
    if "count" in given and given["count"].is_mapping and allowed.least:
        raise given["count"].error("`allow` demands nothing", "Put a `min` under `effects`.")
    return replace(allowed, least=0, most=allowed.most if "count" in given else ANY_NUMBER)


def read_effect(given: dict[str, Node], world: World, must_write: bool = True) -> ExpectedEffect:
    tool = tool_named(given["tool"], world, must_write)
    least, most = _count(given["count"]) if "count" in given else (1, 1)
    return ExpectedEffect(tool.name, read_where(given.get("where"), tool), least, most)


def _count(node: Node) -> tuple[int, int]:
    if not node.is_mapping:
        return (exact := node.integer(0, _MOST_EFFECTS)), exact
    bounds = settings(fields(node, _RANGE), _RANGE)
    if bounds.get("min", 0) > bounds["max"]:
        raise node.error("`min` is above `max`", "Swap them.")
    return bounds.get("min", 0), bounds["max"]


def read_texts(node: Node | None) -> tuple[str, ...]:
    """What a user says to the agent."""
    items = node.items() if node else []
    for item in items:
        refuse_secret_text(item.text(), item)
    return tuple(item.text() for item in items)


def read_start(node: Node, file: SuiteFile, world: World) -> Start:
    given = fields(node, START)
    items = given["ledger"].items() if "ledger" in given else []
    rows = [_row(item, world) for item in items]
    for at, row in enumerate(rows):
        if row.key and any((row.tool, row.key) == (old.tool, old.key) for old in rows[:at]):
            raise items[at].error("two effects have this key", "Give each a key of its own.")
    files: dict[str, bytes] = {}
    if state := given.get("state"):
        files = _listed_files(state) if state.is_mapping else _saved_files(state, file)
        for content in files.values():
            refuse_secret_text(content.decode(errors="replace"), state)
    return Start(files, tuple(rows), read_texts(given.get("tasks")))


def _row(node: Node, world: World) -> LedgerRow:
    given = fields(node, _ROW)
    tool = tool_named(given["tool"], world, must_write=True)
    if tool.route:
        remedy = "Have the `reset` command of `staging` put it there."
        raise node.error(f"the ledger of `{tool.name}` is the upstream service's", remedy)
    arguments = read_where(given["args"], tool)
    for fault in violations_in(tool.schema, arguments, drift=False):
        raise given["args"].error(f"`{tool.name}` would refuse these: {fault}", "Mend `args`.")
    return LedgerRow(tool.name, arguments, given["key"].text() if "key" in given else None)


def _listed_files(node: Node) -> dict[str, bytes]:
    files = {}
    for name, content in node.entries().items():
        path = PurePosixPath(name)
        if not path.parts or path.is_absolute() or ".." in path.parts or "\0" in name:
            raise content.error(f"`{name}` is outside the state folder", "Give a plain file name.")
        text = content.value if isinstance(content.value, str) else json.dumps(content.data())
        files[name] = text.encode(errors="replace")
    return files


def _saved_files(node: Node, file: SuiteFile) -> dict[str, bytes]:
    root, written = file.project.root, node.text().replace("\\", "/")
    folder = file.path.parent / written
    if "\0" in written or not folder.is_dir():
        remedy = "Paths are relative to the suite's own folder."
        raise node.error(f"there is no folder `{written}`", remedy)
    files, size = {}, 0
    for path in [folder, *sorted(folder.rglob("*"))] if is_inside(folder, root) else [folder]:
        if not is_inside(path, root) or is_inside(path, root / ".git"):
            raise node.error(f"`{written}` leads outside the project", "Move the files into it.")
        if path.is_file():
            if (size := size + path.stat().st_size) > _MOST_STATE_BYTES:
                raise node.error(f"`{written}` holds more than 16 MB", "Save a smaller state.")
            files[path.relative_to(folder).as_posix()] = path.read_bytes()
    return files
