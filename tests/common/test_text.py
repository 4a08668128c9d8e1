import pytest

from invary_ci.common.text import first_of


@pytest.mark.parametrize(
    ("names", "shown"),
    [("a", "a"), ("ab", "a, b"), ("abc", "a, b and 1 more"), ("a" * 1202, "a, a and 1,200 more")],
    ids=["fewer", "as many", "one more", "many more"],
)
def test_a_list_says_how_much_was_cut_from_it(names, shown):
    assert first_of(list(names), 2) == shown
