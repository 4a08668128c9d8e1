"""The keys that make a request, and those of a tool loop."""

from typing import Any

from msgspec import Struct

from invary_ci.checks.replies.arguments import violations_in
from invary_ci.checks.replies.expectation import ExpectedCall
from invary_ci.checks.replies.loop import FollowUp, ScriptedResult
from invary_ci.common.errors import suggest
from invary_ci.common.node import Node
from invary_ci.project.providers import PARAMS, read_params
from invary_ci.project.reading import SuiteFile
from invary_ci.project.references import FILE, TEXT_OR_FILE
from invary_ci.project.shapes import (
    ANYTHING,
    BOOLEAN,
    NULL,
    OBJECT,
    TEXT,
    about,
    either,
    fields,
    one_or_more,
    record,
)
from invary_ci.project.tools import Tools, read_tools, tools_in
from invary_ci.wire.formats import read_request
from invary_ci.wire.values import as_text

_ROLES = ("system", "developer", "user", "assistant", "tool")

SHARED_KEYS = {
    "system": about("The system prompt.", TEXT_OR_FILE),
    "tools": about("OpenAI tool definitions, or files of them.", one_or_more(either(FILE, OBJECT))),
    "tool_choice": about("auto, none, required or a tool's name.", either(TEXT, OBJECT)),
    "params": PARAMS,
}
CASE_KEYS = {
    "input": about("The user's message.", TEXT_OR_FILE),
    "messages": about(
        "A whole conversation, in place of `input`.",
        either({"type": "array", "items": OBJECT}, FILE),
    ),
}
_CALL = record(
    {
        "call": about("The tool that must be called, or null for no call.", either(TEXT, NULL)),
        "args": about("Arguments that the call must hold. It may hold more.", OBJECT),
        "exact": about("Allow no other argument, and no call that is not listed.", BOOLEAN),
    },
    ["call"],
)
EXPECTED_CALLS = one_or_more(_CALL)


class Asked(Struct, frozen=True):
    messages: list[dict[str, Any]]
    tools: Tools
    params: dict[str, Any]


class PromptReader:
    """Reads the suite's own settings once, and each case's over them."""

    def __init__(self, file: SuiteFile) -> None:
        self._file = file
        self._system = file.text(file.given["system"]) if "system" in file.given else None
        self._tools = self._read_tools(file.given["tools"]) if "tools" in file.given else Tools()
        self._params = read_params(file.given.get("params"))

    def read(self, case: Node, given: dict[str, Node]) -> Asked:
        if ("input" in given) == ("messages" in given):
            raise case.error(f"`{case.key}` needs `input` or `messages`", "Give exactly one.")
        if "input" in given:
            messages = [{"role": "user", "content": self._file.text(given["input"])}]
        else:
            messages = self._messages(given["messages"])
        system = self._file.text(given["system"]) if "system" in given else self._system
        if system and ("system" in given or messages[0]["role"] != "system"):
            messages.insert(0, {"role": "system", "content": system})
        tools = self._read_tools(given["tools"]) if "tools" in given else self._tools
        params = self._params | read_params(given.get("params"))
        if choice := given.get("tool_choice") or self._file.given.get("tool_choice"):
            params["tool_choice"] = _tool_choice(choice, tools)
        return Asked(messages, tools, params)

    def _read_tools(self, node: Node) -> Tools:
        listed = []
        for item in node.items():
            if not item.is_mapping:
                raise item.mismatch("a tool or a file", "Write {file: tools/NAME.json}.")
            if "file" not in item.entries():
                listed.append(item)
                continue
            document = self._file.document_at(item)
            if not (own := tools_in(document)):
                remedy = "Write {name: …, parameters: SCHEMA}, or an array of such tools."
                raise document.error("holds no named tool", remedy)
            listed += own
        return read_tools(listed)

    def _messages(self, node: Node) -> list[dict[str, Any]]:
        node = self._file.resolved(node)
        if not node.items():
            raise node.error("`messages` is empty", "Add a message with `role` and `content`.")
        return [self._message(item) for item in node.items()]

    def _message(self, node: Node) -> dict[str, Any]:
        given = node.entries()
        if "role" not in given or not {"content", "tool_calls"} & given.keys():
            node.fields(("role", "content", "name", "tool_call_id"), ("role", "content"))
        message = {**node.data(), "role": given["role"].choice(_ROLES)}
        for key in ("content", "tool_call_id"):
            value = given.get(key)
            if value and not value.is_null and not isinstance(value.value, list):
                message[key] = self._file.text(value)
        return message


def read_expected_calls(node: Node, tools: Tools) -> tuple[ExpectedCall, ...]:
    calls = []
    for item in node.items():
        if not item.is_mapping:
            raise item.mismatch("a call", "Write {call: TOOL, args: {…}}, or {call: null}.")
        given = fields(item, _CALL)
        if not given["call"].is_null:
            exact = "exact" in given and given["exact"].boolean()
            calls.append(read_expected_call(given["call"], given.get("args"), tools, exact))
        elif "args" in given or len(node.items()) > 1:
            raise item.error("`call: null` expects no call at all", "Let it stand alone.")
    return tuple(calls)


def declared_tool(node: Node, tools: Tools) -> str:
    if node.text() not in tools.schemas:
        remedy = suggest(node.text(), tools.schemas) if tools.schemas else "Add `tools:`."
        raise node.error(f"`{node.text()}` is not one of the case's tools", remedy)
    return node.text()


def read_expected_call(
    call: Node, arguments: Node | None, tools: Tools, exact: bool = False
) -> ExpectedCall:
    name = declared_tool(call, tools)
    if arguments is None and not exact:
        return ExpectedCall(name, {})
    arguments = arguments or Node({}, call.file, call.line)
    arguments.entries()
    schema = tools.schemas[name]
    try:
        violations = violations_in(schema, arguments.data())
    except (TimeoutError, RecursionError):
        violations = []
    # The expectation may be partial, so only what no fuller call could mend is refused.
    for violation in violations:
        at = arguments.at(violation.path)
        if violation.check == "no_schema_drift":
            remedy = suggest(at.key, schema.root.get("properties", ()))
            raise at.error(f"no valid call of `{name}` has {violation}", remedy)
        if violation.check == "required_fields" and exact:
            remedy = "Add the argument to `args`, or remove `exact`."
            raise at.error(f"no valid call of `{name}` has {violation}", remedy)
        if violation.check != "required_fields" and isinstance(at.value, str):
            remedy = (
                "Mend the expectation or the schema. Put text that looks like a number in quotes."
            )
            raise at.error(f"no valid call of `{name}` has {violation}", remedy)
    return ExpectedCall(name, arguments.data(), exact)


def _tool_choice(node: Node, tools: Tools) -> Any:
    if node.is_mapping:
        demand = read_request({"tool_choice": node.data()}).tool_choice
        for name in (demand and demand.allowed) or ():
            declared_tool(Node(name, node.file, node.line), tools)
        return node.data()
    choice = node.choice(("auto", "none", "required", *tools.schemas))
    if choice in ("auto", "none", "required"):
        return choice
    return {"type": "function", "function": {"name": choice}}


_VALUE = "Text, {file: PATH}, or any other value, which is sent as JSON."
_RESULT = record(
    {
        "call": about("The tool whose calls get this result.", TEXT),
        "args": about("Only calls that hold these arguments.", OBJECT),
        "result": about(_VALUE, ANYTHING),
    },
    ["call", "result"],
)
_ANSWER = record(
    {"contains": about("Text that the answer must hold, as typed.", one_or_more(TEXT))},
    ["contains"],
)
_STEP = record(
    {
        "result": about(f"For each call that `results` does not cover. {_VALUE}", ANYTHING),
        "results": about(
            "Results for particular calls. The first that fits is sent.", one_or_more(_RESULT)
        ),
        "expect": about("The calls that the next turn must make.", EXPECTED_CALLS),
        "answer": about("What the next turn must say.", _ANSWER),
    }
)
THEN = about("A tool loop: for each further turn, the results to send back.", one_or_more(_STEP))


def read_steps(
    node: Node, file: SuiteFile, asked: Asked, expect: tuple[ExpectedCall, ...] | None
) -> tuple[FollowUp, ...]:
    """`expect` is that of the first turn."""
    if not node.items():
        raise node.error("`then` is empty", "Add a step with `result:`, or remove `then`.")
    if asked.params.get("tool_choice") == "none":
        expect = ()
    steps = []
    for item in node.items():
        if expect == ():
            cause = "the turn before this step may make no call, so there is none to answer"
            raise item.error(cause, "Remove the step, or expect a call before it.")
        step = _step(item, file, asked)
        answered = {result.call and result.call.name for result in step.results}
        for call in () if None in answered else expect or ():
            if call.name not in answered:
                cause = f"a call of `{call.name}` is expected, and this step has no result for it"
                raise item.error(cause, "Add it to `results`, or give `result:` for any call.")
        steps.append(step)
        expect = step.expect
    return tuple(steps)


def _step(node: Node, file: SuiteFile, asked: Asked) -> FollowUp:
    given = fields(node, _STEP)
    results = []
    for item in given["results"].items() if "results" in given else ():
        own = fields(item, _RESULT)
        call = read_expected_call(own["call"], own.get("args"), asked.tools)
        results.append(ScriptedResult(_text(own["result"], file), call))
    if "result" in given:
        results.append(ScriptedResult(_text(given["result"], file)))
    if not results:
        raise node.error("a step of `then` has no result", "Add `result:` or `results:`.")
    wanted = fields(given["answer"], _ANSWER)["contains"].items() if "answer" in given else []
    if "answer" in given and not (wanted and all(part.text() for part in wanted)):
        raise given["answer"].error("an empty `contains` checks nothing", "Give it some text.")
    return FollowUp(
        results=tuple(results),
        expect=read_expected_calls(given["expect"], asked.tools) if "expect" in given else None,
        contains=tuple(part.text() for part in wanted),
    )


def _text(node: Node, file: SuiteFile) -> str:
    is_file = node.is_mapping and list(node.entries()) == ["file"]
    return file.text(node) if is_file or isinstance(node.value, str) else as_text(node.data())
