"""`inject:`: the faults of a case, with lists expanded into a matrix."""

from itertools import product
from math import prod
from typing import Any

from invary_ci.base.errors import suggest
from invary_ci.base.node import Node
from invary_ci.checks.episodes.history import is_partial
from invary_ci.checks.episodes.injection import ACTIONS, STAGES, Action, Fault, Stage, objection
from invary_ci.checks.replies.arguments import violations_in
from invary_ci.suite.agents.world import Tool, World
from invary_ci.suite.agents.world_file import one_of
from invary_ci.suite.shapes import (
    OBJECT,
    TEXT,
    about,
    either,
    fields,
    number,
    one_or_more,
    record,
    settings,
    whole,
    words,
)

_MOST_VARIANTS = 500
_MOST_TIMES = 20
_USUAL_STAGE: dict[Action, Stage] = {
    "drop_reply": "after_commit",
    "late_commit": "before_commit",
    "duplicate": "after_commit",
    "race": "before_commit",
    "expire_lease": "before_commit",
}
_ONLY_FOR = {
    "status": ("error",),
    "wait": ("timeout", "late_commit"),
    "times": ("timeout", "error", "drop_reply", "late_commit", "crash"),
}
WHERE = about("Arguments that must be equal, or that hold {contains: TEXT}.", OBJECT)
_FAULT = record(
    {
        "tool": about("Default: the tool of the expected effect.", one_or_more(TEXT)),
        "at": about("The stage of the call.", one_or_more(words(*STAGES))),
        "do": about("What goes wrong.", one_or_more(words(*ACTIONS))),
        "where": WHERE,
        "call": about("The matching call that it first fires on. Default 1.", whole(1, 1000)),
        "times": about(
            "How often it fires. Default 1.", either(whole(1, _MOST_TIMES), words("all"))
        ),
        "status": about("The HTTP status of an `error`. Default 503.", whole(400, 599)),
        "wait": about("Seconds to wait for the caller to give up. Default 0.", number(0, 3600)),
    },
    ["do"],
)
INJECT = about("A fault, or a list of faults for one episode.", one_or_more(_FAULT))


def read_injections(
    node: Node, world: World, usual_tool: str | None
) -> dict[str, tuple[Fault, ...]]:
    """The faults of each episode, by the variant's name."""
    choices = [_alternatives(item, world, usual_tool) for item in node.items()]
    if not choices:
        raise node.error("`inject` is empty", "Name a fault, or remove the key.")
    if prod(map(len, choices)) > _MOST_VARIANTS:
        raise node.error(f"this makes over {_MOST_VARIANTS} variants", "Split it into cases.")
    return {"+".join(fault.name for fault in faults): faults for faults in product(*choices)}


def written(fault: Fault) -> dict[str, Any]:
    """The fault as a suite spells it."""
    plain = Fault(fault.tool, fault.at, fault.do)
    own = {key: getattr(fault, key) for key in _FAULT["properties"]}
    kept = {k: v for k, v in own.items() if k in ("tool", "at", "do") or v != getattr(plain, k)}
    return kept | ({"times": "all"} if fault.times is None else {})


def read_where(node: Node | None, tool: Tool) -> dict[str, Any]:
    where: dict[str, Any] = {}
    for name, value in node.entries().items() if node else ():
        if name not in tool.argument_names:
            cause = f"`{tool.name}` has no argument `{name}`"
            raise value.error(cause, suggest(name, tool.argument_names))
        is_text = tool.parameters["properties"][name].get("type") == "string"
        where[name] = value.text() if is_text and not value.is_mapping else value.data()
        for fault in violations_in(tool.schema, {name: where[name]}, drift=False):
            if fault.path[:1] == (name,) and not is_partial(where[name]):
                cause = f"no call of `{tool.name}` can have this `{name}`: {fault.detail}"
                raise value.error(cause, "Write the value as the tool's `parameters` have it.")
    return where


def _alternatives(node: Node, world: World, usual_tool: str | None) -> list[Fault]:
    given = fields(node, _FAULT)
    for key in ("tool", "at", "do"):
        if key in given and not given[key].items():
            raise given[key].error(f"`{key}` is empty", "Name at least one.")
    if "tool" in given:
        tools = [one_of(item, world.tools, "tool of the world") for item in given["tool"].items()]
    elif usual_tool:
        tools = [usual_tool]
    else:
        raise node.error("`tool` is missing", "Add `tool:`.")
    actions = [item.choice(ACTIONS) for item in given["do"].items()]
    stages = [item.choice(STAGES) for item in given["at"].items()] if "at" in given else [None]
    more = settings(given, _FAULT)
    if "times" in given:
        endless = given["times"].value == "all"
        more["times"] = None if endless else given["times"].integer(1, _MOST_TIMES)
        if endless and "crash" in actions:
            raise given["times"].error("the agent would be restarted for ever", "Give a number.")
    for key, fitting in _ONLY_FOR.items():
        unfit = [action for action in actions if action not in fitting]
        if key in given and (unfit if key == "times" else len(unfit) == len(actions)):
            remedy = f"It goes with {', '.join(fitting)}."
            raise given[key].error(f"`{key}` means nothing for `{unfit[0]}`", remedy)
    faults = []
    for name, stage, action in product(tools, stages, actions):
        tool = world.tools[name]
        own = {key: v for key, v in more.items() if action in _ONLY_FOR.get(key, ACTIONS)}
        at = _stage(given.get("at", node), tool, stage, action)
        faults.append(Fault(name, at, action, read_where(given.get("where"), tool), **own))
    return faults


def _stage(node: Node, tool: Tool, stage: Stage | None, action: Action) -> Stage:
    def against(each: Stage) -> str | None:
        return objection(each, action, bool(tool.writes), bool(tool.upstream))

    possible = [each for each in STAGES if not against(each)]
    if stage is None:
        if action not in _USUAL_STAGE:
            raise node.error(
                f"`{action}` needs a stage", f"Add `at:` with {' or '.join(possible)}."
            )
        usual = _USUAL_STAGE[action]
        stage = usual if usual in possible or not possible else possible[0]
    if why := against(stage):
        remedy = "Inject it into a tool that writes."
        if possible:
            remedy = f"Use {' or '.join(possible)}; in a matrix, give `{action}` a case of its own."
        raise node.error(f"`{action}` at `{stage}` of `{tool.name}` is refused: {why}", remedy)
    return stage
