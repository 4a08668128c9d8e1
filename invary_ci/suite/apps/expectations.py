"""`expect` in a suite with `app`, whose tools are known only once it runs."""

from invary_ci.base.node import Node
from invary_ci.checks.replies.expectation import ExpectedCall
from invary_ci.checks.replies.expected_calls import ExpectedCalls
from invary_ci.suite.apps.keys import EXPECTATION, FORBIDDEN
from invary_ci.suite.shapes import fields, settings

_EXAMPLE = "Write {call: TOOL, args: {…}}, {never: TOOL} or {call: null}."


def read_expectation(node: Node) -> ExpectedCalls:
    ordered, counts, is_closed = [], [], not node.items()
    for item in node.items():
        if not item.is_mapping:
            raise item.mismatch("a call", _EXAMPLE)
        given = fields(item, EXPECTATION)
        if "call" not in given and given.keys() != {"never"}:
            raise item.error("`call` is missing", _EXAMPLE)
        if "call" in given and given["call"].is_null:
            if len(given) > 1 or len(node.items()) > 1:
                raise item.error("`call: null` expects no call at all", "Let it stand alone.")
            return ExpectedCalls(is_closed=True)
        for forbidden in given["never"].items() if "never" in given else ():
            counts.append((_forbidden(forbidden), 0))
        if "call" in given:
            own = settings(given, EXPECTATION)
            call = _call(given, own.get("exact", False))
            ordered += [call] * own.get("count", 1)
            counts += [(call, own["count"])] if "count" in own else []
            is_closed |= call.exact
    return ExpectedCalls(tuple(ordered), tuple(counts), is_closed)


def _forbidden(node: Node) -> ExpectedCall:
    if node.is_mapping:
        return _call(fields(node, FORBIDDEN), exact=False)
    if not isinstance(node.data(), str):
        raise node.mismatch("a tool's name", "Write {never: TOOL}.")
    return ExpectedCall(node.text(), {})


def _call(given: dict[str, Node], exact: bool) -> ExpectedCall:
    entries = given["args"].entries() if "args" in given else {}
    return ExpectedCall(given["call"].text(), {k: v.data() for k, v in entries.items()}, exact)
