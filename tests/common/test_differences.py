"""The one differ of JSON values, which misses, reports and fuzzing all present."""

import pytest

from invary_ci.common.paths import ABSENT, differences


@pytest.mark.parametrize(
    ("old", "new", "due"),
    [
        ({"a": [1, {"b": None}]}, {"a": [1, {"b": None}]}, []),
        ({"a": {"b": 1}}, {"a": {"b": True}}, [(("a", "b"), 1, True)]),
        ({"a": None}, {"b": None}, [(("a",), None, ABSENT), (("b",), ABSENT, None)]),
        (["x", "y"], ["new", "x", "y"], [((0,), ABSENT, "new")]),
        (["gone", "x", {"n": 1}], ["x", {"n": 2}], [((0,), "gone", ABSENT), ((1, "n"), 1, 2)]),
    ],
)
def test_only_what_differs_is_found(old, new, due):
    assert [(each.path, each.old, each.new) for each in differences(old, new)] == due


def test_another_order_of_keys_is_told_apart_from_another_value():
    found = differences({"a": 1, "b": 2}, {"b": 3, "a": 1})
    assert [(each.path, each.is_of_order) for each in found] == [((), True), (("b",), False)]
