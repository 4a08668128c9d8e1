"""Replies to identical requests may reach a later request in any order."""

import pytest

from invary_ci.proxy.twins import Twins

TWINS = Twins(("v", 0), ["red", "blue"], frozenset({"red", "blue"}))
RECORDED = {"messages": [{"content": "First: red"}, {"content": "Second: blue"}]}


def asking(first, second):
    return {"messages": [{"content": f"First: {first}"}, {"content": f"Second: {second}"}]}


def test_a_request_is_put_in_the_recorded_order_and_stays_as_it_was():
    asked = asking("blue", "red")
    assert TWINS.rearranged(RECORDED, asked) == RECORDED
    assert asked == asking("blue", "red")


@pytest.mark.parametrize("replies", [("red", "blue"), ("blue", "blue")])
def test_the_same_order_or_other_replies_are_no_rearrangement(replies):
    assert TWINS.rearranged(RECORDED, asking(*replies)) is None


def test_what_stands_below_a_key_that_varies_stays_in_its_place():
    recorded = RECORDED | {"<id-1>": ["red", "blue"]}
    asked = asking("blue", "red") | {"a1b2": ["blue", "red"]}
    assert TWINS.rearranged(recorded, asked) == RECORDED | {"a1b2": ["blue", "red"]}
