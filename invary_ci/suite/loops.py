"""`then`: the scripted results of a contract case's tool loop."""

from invary_ci.base.node import Node
from invary_ci.checks.replies.expectation import ExpectedCall
from invary_ci.checks.replies.loop import FollowUp, ScriptedResult
from invary_ci.suite.prompts import EXPECTED_CALLS, Asked, read_expected_call, read_expected_calls
from invary_ci.suite.reading import SuiteFile
from invary_ci.suite.shapes import ANYTHING, OBJECT, TEXT, about, fields, one_or_more, record
from invary_ci.wire.values import as_text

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
            "For particular calls. The first that fits is sent.", one_or_more(_RESULT)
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
