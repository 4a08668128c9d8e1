from functools import reduce

import pytest

from invary_ci.common.returned import changes, merged, shortened

LONG = "word " * 5000
MOVED = {("2031-02-03", "2031-02-04"), ("2031-02-04", "2031-02-05"), ("1800000000", "1800000009")}


def held(*runs):
    return shortened(reduce(merged, runs))


def difference(before, now):
    return next(changes(before, now, lambda *dates: dates in MOVED), None)


def jobs(names, run):
    return [{"name": name, "id": f"{run}x{at}"} for at, name in enumerate(names)]


@pytest.mark.parametrize(
    ("recorded", "same", "other"),
    [
        ([{"a": 1}], {"a": 1.0, "b": 2}, {"b": 1}),
        ([[{"a": 1}]], [{"b": 2, "a": 1}], [{"a": True}]),
        (["Ann paid Bo, id 7", "Ann paid Bo, id 8"], "Ann paid Bo, id 12", "Bo paid Ann, id 7"),
        (["Done in 0.12s", "Done in 0.01s"], "Done in 3.5s", "Failed in 0.12s"),
        (["Hi! It is paid", "Good day! It is paid"], "It is I! It is paid", "Hi! It is open"),
        (["订单a1已退款", "订单b2已退款"], "订单c3已退款", "订单c3未退款"),
        (
            ["2020-05-06, due 2031-02-03"],
            "2020-05-06, due 2031-02-04",
            "2020-06-05, due 2031-02-03",
        ),
        ([{"at": 1800000000, "n": 5}], {"at": 1800000009, "n": 5}, {"at": 1800000000, "n": 6}),
        ([{"x1": 1, "n": 5}, {"x2": 1, "n": 5}], {"x3": 1, "n": 5}, {"x1": 1}),
        ([{"text": LONG}], {"text": LONG, "n": 1}, {"text": LONG + "."}),
        ([LONG + "2031-02-03"], LONG + "2031-02-04", LONG + "2031-03-02"),
        (
            [{"2031-02-03": 1, "2031-02-04": 2}],
            {"2031-02-04": 1, "2031-02-05": 2},
            {"2031-02-04": 2, "2031-02-05": 1},
        ),
        (
            ["at 2031-01-01 09:00:01, due 2031-02-03", "at 2031-01-01 09:00:02, due 2031-02-03"],
            "at 2031-01-02 17:30:00, due 2031-02-04",
            "at 2031-01-02 17:30:00, due 2031-02-02",
        ),
        ([[1, 2, 2], [2, 1, 2]], [2, 2, 1], [1, 1, 2]),
        ([["a", "b", "c"], ["b", "c", "a"], ["c", "a", "b"]], ["c", "b", "a"], ["c", "b"]),
        ([jobs("abc", 1), jobs("cab", 2)], jobs("bac", 3), jobs("bad", 3)),
        ([jobs("abc", 1), jobs("abc", 2)], jobs("abc", 3), jobs("bac", 3)),
        ([["x", "a"], ["b", "x"]], ["c", "d"], ["c"]),
        ([["<any>", "a"], ["a", "<any>"]], ["a", "b"], ["b", "c"]),
        ([{"id": 7}, {"id": 8}, {"id": 9}], {"id": 1.5}, {"id": "7"}),
        ([{"id": "a"}, {"id": "b"}], {"id": "c d"}, {"id": {"value": "c"}}),
        ([[1], [1, 2]], [3], "[3]"),
        ([1, "a", 2], [3], []),
        (["https://a.io/s/7f", "https://a.io/s/7c"], "https://a.io/s/e1", "https://a.io/x/7f"),
        (["See /up/2031/7f", "See /up/2031/e0"], "See /up/2032/c1", "See /down/2031/7f"),
        (["http://vm:81/a", "http://vm:82/a"], "http://ci:90/a", None),
    ],
)
def test_a_value_may_differ_only_where_it_varies(recorded, same, other):
    assert difference(held(*recorded), shortened(same)) is None
    assert difference(held(*recorded), shortened(other))


@pytest.mark.parametrize("empty", [None, "", [], {}])
def test_a_hole_is_filled_by_nothing_only_if_one_of_its_runs_had_nothing(empty):
    assert difference(merged({"id": "a"}, {"id": "b"}), {"id": empty})
    assert not difference(merged({"n": 1}, {"n": 2}), {"n": 0})
    sometimes = merged(merged({"id": "a"}, {"id": empty}), {"id": "b"})
    assert not difference(sometimes, {"id": empty}) and not difference(sometimes, {"id": "c"})


@pytest.mark.parametrize(
    ("before", "now", "lost"),
    [
        (["a", "b", "a"], ["a", "b"], ("a",)),
        (
            [{"id": "<any>", "n": 1}, {"id": "<any>", "n": 2}],
            [{"id": "x", "n": 1}],
            ({"id": "<any>", "n": 2},),
        ),
        (["a", "b", "c"], ["a", "d"], ()),
        ({"a": 1, "b": 2}, {"a": 1, "c": 2}, ("b",)),
    ],
)
def test_what_a_list_or_an_object_has_lost_is_named(before, now, lost):
    assert difference(before, now).lost == lost
