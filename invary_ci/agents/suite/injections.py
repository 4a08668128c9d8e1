"""`inject:`: the faults of a case, with lists expanded into a matrix."""

from itertools import product
from math import prod
from typing import Any

from msgspec.structs import replace

from invary_ci.agents.checks.episode import (
    ACTIONS,
    ANY_READ,
    EACH_CALL,
    FOREVER,
    IN_PLACE_OF_REPLY,
    MODEL_ACTIONS,
    OF_A_READ,
    STAGES,
    STRIKE_ALONE,
    Action,
    Fault,
    Stage,
    is_partial,
    objection,
)
from invary_ci.agents.suite.learnt_tools import learnt_tool
from invary_ci.agents.suite.world import Route, Tool, World
from invary_ci.agents.suite.world_file import tool_named
from invary_ci.checks.replies.arguments import violations_in
from invary_ci.common.errors import suggest
from invary_ci.common.node import Node
from invary_ci.project.shapes import (
    OBJECT,
    TEXT,
    Shape,
    about,
    either,
    explained,
    fields,
    number,
    one_or_more,
    record,
    settings,
    whole,
    words,
)
from invary_ci.results.result import EACH_READ, EACH_WRITE
from invary_ci.wire.values import dig

_MOST_VARIANTS = 500
_MOST_TIMES = 20
_LONGEST_WAIT = 3600
_USUAL_STAGE: dict[Action, Stage] = {
    "drop_reply": "after_commit",
    "garble_reply": "after_commit",
    "late_commit": "before_commit",
    "duplicate": "after_commit",
    "race": "before_commit",
    "expire_lease": "before_commit",
    "change": "before_accept",
    "decline": "before_accept",
    **dict.fromkeys(OF_A_READ, "after_commit"),
    "forestall": "before_accept",
    "overtake": "before_accept",
    "blackout": "before_accept",
    "skip": "before_accept",
    "rerun": "after_commit",
}
_ONLY_FOR = {
    "status": ("error",),
    "retry_after": ("error",),
    "by": ("change",),
    "set": ("change", "stale_reply", "conflict", "other_values", "decline"),
    "wait": ("timeout", "late_commit"),
    "without": ("partial_reply", "other_values"),
    "times": (
        "timeout",
        "error",
        "drop_reply",
        "garble_reply",
        "partial_reply",
        "late_commit",
        "crash",
        "decline",
    ),
}
WHERE = about("Arguments that must be equal, or that hold {contains: TEXT}.", OBJECT)
_TIMES = about(
    "How often the fault strikes, or `all`. Default 1.", either(whole(1, _MOST_TIMES), words("all"))
)
_UNNAMED = {EACH_WRITE: "POST", EACH_READ: "GET", ANY_READ: "GET"}  # with a method that is like it
_CALL = record(
    {"tool": about("The tool that it calls.", TEXT), "args": about("Its arguments.", OBJECT)},
    ["tool", "args"],
)
_STAGE = explained(
    STAGES,
    before_accept="The service has not seen the call.",
    before_commit="It has checked the arguments, and bound the idempotency key to them.",
    after_commit="It has written, and its reply has not left.",
)
_ACTION = explained(
    ACTIONS,
    timeout="The agent gets 504.",
    error="The agent gets 503, or `status`.",
    drop_reply="The write lands, and the connection closes with no reply.",
    garble_reply="The agent gets a page of HTML: with 200 after the write, or with 502 before it.",
    late_commit="The agent gets 504, and the write lands after its next call.",
    crash="The agent is killed, and restarted with its saved files.",
    duplicate="The same task is delivered again.",
    race="A second worker runs up to the same point, and then both go on.",
    expire_lease="The write is held until its lease has expired and a second worker has finished.",
    cancel="The task is cancelled while the call is held.",
    change="Another client changes a record, as `set` or `by` says.",
    decline="Your backend seems to answer 200, with an error of JSON-RPC, GraphQL or an operation.",
    stale_reply="A read shows an older version of its record, until a write meets a conflict.",
    conflict="A write on the version that was read meets a conflict, and a read then shows `set`.",
    short_page="A list with a cursor comes in two pages, of which the first has one row.",
    partial_reply="A read's reply lacks the fields in `without`.",
    forestall="Another client really makes the same write first, on a record with a version.",
    overtake="Another client changes a record just before a write that names no version of it.",
    blackout="A read gets 503 every time. A second copy of the agent shows if it guards a write.",
    other_values="A read shows the values in `set`, and the agent may rightly act on them.",
    skip="The model asks for a later write in place of this one, and then fails.",
    rerun="The task is run again when it has ended. A write that is made twice is only a guess.",
)
_MODEL_ACTION = explained(
    MODEL_ACTIONS,
    throttle="The agent gets 429, with `Retry-After`.",
    outage="The agent gets 503, or `status`.",
    cut_stream="The reply breaks off before its end.",
    cut_by_limit="The token limit ends the reply inside an argument, so that 29900 reads 299.",
    bad_arguments="The arguments are no JSON, or have the wrong keys.",
    unknown_tool="The model calls a tool that does not exist.",
    duplicate_call="The same call comes twice, under two ids.",
    empty="The reply has no text and no call.",
    filtered="A content filter withholds the reply.",
)
_FAULT = record(
    {
        "tool": about(
            "The tool whose call fails. `each-write` and `each-read` try those of the control in "
            "turn, and `any-read` strikes all reads. Default: the expected write, or `each-write`.",
            one_or_more(TEXT),
        ),
        "at": about("The stage of the call at which the fault strikes.", one_or_more(_STAGE)),
        "do": about("What goes wrong.", one_or_more(_ACTION)),
        "where": WHERE,
        "after": about("Strike only after this tool has written.", TEXT),
        "call": about(
            "The number of the first matching call to strike. Default 1. With `each-write` or "
            "`each-read`, `each` tries a tool's first, second and last different call.",
            either(whole(1, 1000), words("each")),
        ),
        "times": about(
            "How often the fault strikes, `all`, or `retries` for one call and each retry of it. "
            "Default 1.",
            either(whole(1, _MOST_TIMES), words("all", "retries")),
        ),
        "status": about("The HTTP status of an `error`. Default 503.", whole(400, 599)),
        "retry_after": about("Seconds that an `error` tells the agent to wait.", whole(1, 60)),
        "by": about("For `change`: another client's call to the backend.", _CALL),
        "set": about(
            "For `change`: new values of the world, by COLLECTION.ID.FIELD. For `stale_reply`: "
            "old values of the reply's fields, and for `conflict` and `other_values` new ones. "
            "For `decline`: the whole reply.",
            OBJECT,
        ),
        "without": about(
            "For `partial_reply` and `other_values`: the fields to leave out, such as "
            "lines.0.price. With `each-read`, the default is to try a few in turn.",
            one_or_more(TEXT),
        ),
        "wait": about(
            "Seconds of silence before a 504, or `forever`. Default 0.",
            either(number(0, _LONGEST_WAIT), words("forever")),
        ),
    },
    ["do"],
)
_MODEL_FAULT = record(
    {
        "model": about("What goes wrong with a call to the model.", one_or_more(_MODEL_ACTION)),
        "tool": about(
            "Strike only a reply that calls this tool, by the model's name for it.", TEXT
        ),
        "after": about("Strike only after this tool has written.", TEXT),
        "call": about("The number of the first model call to strike.", whole(1, 1000)),
        "times": _TIMES,
        "status": about("The HTTP status of an `outage`. Default 503.", whole(400, 599)),
    },
    ["model"],
)
INJECT = about(
    "A fault, or a list of faults for one episode.", one_or_more(either(_FAULT, _MODEL_FAULT))
)


def read_injections(
    node: Node, world: World, usual_tool: str | None, has_model: bool = True
) -> dict[str, tuple[Fault, ...]]:
    """The faults of each episode, by the variant's name."""
    choices = [
        _model_faults(item, world, usual_tool, has_model)
        if "model" in item.entries()
        else _alternatives(item, world, usual_tool)
        for item in node.items()
    ]
    if not choices:
        raise node.error("`inject` is empty", "Name a fault, or remove the key.")
    every = [fault for each in choices for fault in each]
    if any(f.after == EACH_WRITE for f in every) and not any(EACH_WRITE in f.name for f in every):
        remedy = "Name the tool that writes, or add a fault whose `tool` is `each-write`."
        raise node.error("`after: each-write` means nothing here", remedy)
    if len(choices) > 1 and (alone := [f.do for f in every if f.do in STRIKE_ALONE]):
        cause = f"`{alone[0]}` cannot be judged beside another fault"
        raise node.error(cause, "Give it a case of its own.")
    if prod(map(len, choices)) > _MOST_VARIANTS:
        raise node.error(f"this makes over {_MOST_VARIANTS} variants", "Split it into cases.")
    return {"+".join(fault.name for fault in faults): faults for faults in product(*choices)}


def written(fault: Fault) -> dict[str, Any]:
    """The fault as a suite spells it."""
    plain = Fault(fault.tool, fault.at, fault.do)
    if fault.do == "skip":  # its calls come from the control
        return {"tool": EACH_WRITE, "do": fault.do}
    fault = replace(fault, times=1) if fault.do == "blackout" else fault
    kept: dict[str, Any] = {"tool": fault.tool, "at": fault.at, "do": fault.do}
    if fault.at == "model":
        kept = {"model": fault.do}
        if not fault.is_aimed:
            kept |= {"call": fault.call} | ({"tool": fault.tool} if fault.tool else {})
    for key in ("where", "after", "call", "times", "status", "wait", "retry_after", "by", "set"):
        if getattr(fault, key) != getattr(plain, key):
            kept[key] = getattr(fault, key)
    kept |= {"without": list(fault.without)} if fault.without else {}
    kept |= {"wait": "forever"} if fault.wait == FOREVER else {}
    kept |= {"call": "each"} if fault.call == EACH_CALL else {}
    times = "retries" if fault.only_retries else "all"
    return kept | ({"times": times} if fault.times is None else {})


def read_where(node: Node | None, tool: Tool) -> dict[str, Any]:
    where: dict[str, Any] = {}
    for name, value in node.entries().items() if node else ():
        holder = tool.fields.get(name.rpartition(".")[0])
        is_open = dig(holder, "type") == "object" and not dig(holder, "properties")
        if name not in tool.fields and not (tool.takes_any or is_open):
            cause = f"`{tool.name}` has no argument `{name}`"
            raise value.error(cause, suggest(name, tool.fields))
        is_text = dig(tool.fields, name, "type") == "string"
        where[name] = value.text() if is_text and not value.is_mapping else value.data()
        for fault in violations_in(tool.schema, {name: where[name]}, drift=False):
            is_whole = name in tool.argument_names and fault.path[:1] == (name,)
            if is_whole and not is_partial(where[name]):
                cause = f"no call of `{tool.name}` can have this `{name}`: {fault.detail}"
                raise value.error(cause, "Write the value as the tool's `parameters` have it.")
    return where


def _model_faults(node: Node, world: World, usual_tool: str | None, has_model: bool) -> list[Fault]:
    given = fields(node, _MODEL_FAULT)
    if not has_model:
        remedy = "Add `providers:` to the suite, or remove this fault."
        raise given["model"].error("the suite names no provider, so it has no model", remedy)
    actions = [item.choice(MODEL_ACTIONS) for item in given["model"].items()]
    if not actions:
        raise given["model"].error("`model` is empty", "Name at least one fault.")
    if "status" in given and "outage" not in actions:
        raise given["status"].error("`status` means nothing here", "It goes with outage.")
    if "tool" in given and (unfit := [each for each in actions if each in IN_PLACE_OF_REPLY]):
        cause = f"`{unfit[0]}` comes before the model has chosen a tool"
        raise given["tool"].error(cause, "Choose its moment with `after` or `call`.")
    more = _options(given, _MODEL_FAULT, world)
    more["is_aimed"] = not given.keys() & {"tool", "after", "call"}
    tool = given["tool"].text() if "tool" in given else (usual_tool or "") * more["is_aimed"]
    tool = tool.removeprefix(EACH_WRITE)
    others = {key: value for key, value in more.items() if key != "status"}
    return [Fault(tool, "model", do, **(more if do == "outage" else others)) for do in actions]


def _options(given: dict[str, Node], shape: Shape, world: World) -> dict[str, Any]:
    """The keys that say when a fault strikes and how, as fields of a `Fault`."""
    found = settings(given, shape)
    if times := given.get("times"):
        found["only_retries"] = shape is _FAULT and times.value == "retries"
        is_lasting = found["only_retries"] or times.value == "all"
        found["times"] = None if is_lasting else times.integer(1, _MOST_TIMES)
    if shape is _FAULT and (call := given.get("call")):
        found["call"] = EACH_CALL if call.value == "each" else call.integer(1, 1000)
    if wait := given.get("wait"):
        found["wait"] = FOREVER if wait.value == "forever" else wait.number(0, _LONGEST_WAIT)
    if after := given.get("after"):
        is_each = after.text() == EACH_WRITE
        found["after"] = EACH_WRITE if is_each else tool_named(after, world, must_write=True).name
    return found


def _change(node: Node, given: dict[str, Node], world: World) -> dict[str, Any]:
    if ("by" in given) == ("set" in given):
        remedy = "Give `by` for your own backend, or `set` for the world's data."
        raise node.error("`change` needs either `by` or `set`", remedy)
    if "by" in given:
        own = fields(given["by"], _CALL)
        if not (tool := tool_named(own["tool"], world, must_write=True)).route:
            raise own["tool"].error(f"`{tool.name}` is no tool of a backend", "Use `set`.")
        return {"by": {"tool": tool.name, "args": read_where(own["args"], tool)}}
    for name, value in given["set"].entries().items():
        if name.count(".") != 2 or dig(world.data, *name.split(".")[:2]) is None:
            remedy = "Write it as COLLECTION.ID.FIELD. A backend's record is changed with `by`."
            raise value.error(f"the world's data has no `{name}`", remedy)
    return {"set": given["set"].data()}


def _alternatives(node: Node, world: World, usual_tool: str | None) -> list[Fault]:
    given = fields(node, _FAULT)
    for key in ("tool", "at", "do"):
        if key in given and not given[key].items():
            raise given[key].error(f"`{key}` is empty", "Name at least one.")
    if "tool" in given:
        tools = [
            item.text() if item.text() in _UNNAMED else tool_named(item, world).name
            for item in given["tool"].items()
        ]
    elif usual_tool:
        tools = [usual_tool]
    else:
        raise node.error("`tool` is missing", "Add `tool:`.")
    actions = [item.choice(ACTIONS) for item in given["do"].items()]
    stages = [item.choice(STAGES) for item in given["at"].items()] if "at" in given else [None]
    more = _options(given, _FAULT, world)
    if more.get("call") == EACH_CALL and not {*tools} <= {EACH_WRITE, EACH_READ}:
        remedy = "Give a number, or set `tool` to `each-write` or `each-read`."
        raise given["call"].error("`call: each` means nothing for a named tool", remedy)
    if "change" in actions:
        more |= _change(node, given, world)
    elif "set" in given:
        more["set"] = {name: value.data() for name, value in given["set"].entries().items()}
    if "without" in given:
        more["without"] = tuple(item.text() for item in given["without"].items())
    if "partial_reply" in actions and not more.get("without") and tools != [EACH_READ]:
        raise node.error("`partial_reply` has no fields to leave out", "Name them in `without`.")
    if "conflict" in actions and not more.get("set") and tools != [EACH_READ]:
        raise node.error("`conflict` has nothing to change", "Give the new values in `set`.")
    has_values = more.get("set") or more.get("without")
    if "other_values" in actions and not has_values and tools != [EACH_READ]:
        raise node.error("`other_values` has nothing to change", "Give `set` or `without`.")
    if "skip" in actions and tools != [EACH_WRITE]:
        remedy = "Set `tool` to `each-write`, and the control shows them."
        raise node.error("`skip` does not know the model's calls", remedy)
    if more.get("times", 1) is None and "crash" in actions:
        raise given["times"].error("the agent would be restarted for ever", "Give a number.")
    for key, fitting in _ONLY_FOR.items():
        unfit = [action for action in actions if action not in fitting]
        if key in given and (unfit if key == "times" else len(unfit) == len(actions)):
            remedy = f"It goes with {', '.join(fitting)}."
            raise given[key].error(f"`{key}` means nothing for `{unfit[0]}`", remedy)
    faults = []
    for name, stage, action in product(tools, stages, actions):
        tool = world.tools.get(name) or learnt_tool(Route(_UNNAMED.get(name, "POST"), "/"))
        own = {key: v for key, v in more.items() if action in _ONLY_FOR.get(key, ACTIONS)}
        own |= {"times": None} if action == "blackout" else {}
        at = _stage(given.get("at", node), tool, stage, action)
        faults.append(Fault(name, at, action, read_where(given.get("where"), tool), **own))
    return faults


def _stage(node: Node, tool: Tool, stage: Stage | None, action: Action) -> Stage:
    def against(each: Stage) -> str | None:
        return objection(each, action, bool(tool.writes), tool.has_own_url)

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
