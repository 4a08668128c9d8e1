import pytest

from invary_ci.checks.replies.expected_calls import unmet_sequence
from invary_ci.common.documents import parse_document
from invary_ci.targets.inputs import read_expectation
from invary_ci.wire.reply import Choice, ToolCall


def reply(text):
    """`pay:2 look` is one reply with two calls, the first with the argument n."""
    named = (word.partition(":") for word in text.split())
    return Choice(calls=tuple(ToolCall("id", name, f'{{"n": {n or 0}}}') for name, _, n in named))


@pytest.mark.parametrize(
    ("expect", "met", "unmet"),
    [
        ("{call: pay, args: {n: 2}}", "look, pay:2, done", "look, pay:3"),
        ("[{call: look}, {call: pay}]", "pay, look, pay", "pay, look"),
        ("[{call: look}, {call: pay}]", "pay look", "pay"),
        ("[{call: pay}, {call: pay}]", "pay pay", "pay, look"),
        ("{call: pay, count: 1}", "look, pay", "pay, pay"),
        ("{call: pay, count: 2}", "pay, pay", "pay"),
        ("{call: pay, count: 2}", "pay pay", "look"),
        ("{call: pay, count: 0}", "look", "pay"),
        ("{never: [pay, mail]}", "look", "look, mail"),
        ("{never: {call: pay, args: {n: 9}}}", "pay:1", "pay:9"),
        ("{never: {call: pay, args: {n: 9}}}", "look:oops", "pay:oops"),
        ("{call: pay, args: {n: 0}, exact: true}", "pay, ", "look, pay"),
        ("{call: null}", ", ", ", look"),
    ],
)
def test_an_expectation_catches_its_fault_and_lets_the_near_miss_through(expect, met, unmet):
    expected = read_expectation(parse_document(f"expect: {expect}", "s.yaml").at(["expect"]))
    found = [list(unmet_sequence(expected, [*map(reply, t.split(","))])) for t in (met, unmet)]
    assert (found[0], len(found[1])) == ([], 1)
