"""What a recording holds of the values in its two runs, on literal traces."""

from datetime import UTC, datetime, timedelta
from functools import partial
from json import dumps
from uuid import uuid4

import pytest

from invary_ci.calls.cassette import Slot
from invary_ci.proxy.naming import Names
from invary_ci.run.returned_values import of_both, returned_change, returned_outcome
from invary_ci.run.same_replies import is_other
from invary_ci.trace import Input, Trace


class Given(Input, frozen=True):
    digest = ""


def run(value, volatile=(), **more):
    portable = Names("", volatile).in_output
    own = {"slot": Slot("plain", 0), "source": "screen", "outputs": (dumps(value),)}
    return Trace(given=Given(), portable=portable, **own, **more)


def recorded(first, second):
    return returned_outcome(run(first, again=run(second)))


def change(before, *values, others=(), **more):
    return returned_change(before, [run(each, **more) for each in values], others)


@pytest.mark.parametrize(
    "written", [datetime.isoformat, datetime.timestamp, "Until {:%F %T.%f}, at most".format]
)
def test_a_time_that_varies_keeps_its_distance_from_the_present(written):
    def expiry(days):
        return {"any name": written(datetime.now(UTC) + timedelta(days))}

    before = recorded(expiry(3), expiry(3))
    assert not change(before, expiry(3))
    for wrong in (expiry(-3), expiry(30), {"any name": "Invalid Date"}):
        assert change(before, wrong)


def test_a_time_keeps_its_unit_and_does_not_lose_its_zone():
    def after(old, new):
        then, now = (datetime.now(UTC) - timedelta(seconds=n) for n in (1, 0))
        return change(recorded({"at": old(then)}, {"at": old(then)}), {"at": new(now)})

    def since_1970(unit):
        return lambda time: int(time.timestamp() * unit)

    naive, zulu = "{:%FT%T}".format, "{:%FT%T.%fZ}".format
    assert after(since_1970(1), since_1970(1000)) and after(since_1970(1000), since_1970(1))
    assert after(datetime.isoformat, naive)
    assert not after(datetime.isoformat, zulu) and not after(naive, zulu)


@pytest.mark.parametrize(
    "slip",
    ["None", "undefined", "[object Promise]", "${id}", "<function uuid4 at 0x7f01>", "NaN"],
)
def test_what_a_language_prints_for_a_slip_fills_no_hole(slip):
    for form in ("{}".format, "/chats/{}".format):
        before = recorded({"a": form("x1")}, {"a": form("y2")})
        assert change(before, {"a": form(slip)})
        assert not change(before, {"a": form(f"{slip}-3")})
        assert not change(recorded({"a": form(slip)}, {"a": form("y2")}), {"a": form(slip)})


def test_a_duration_or_an_id_that_looks_like_a_time_is_a_hole():
    before = recorded(["0:00:01.5", 2100000001], ["0:00:01.2", 2100000002])
    assert not change(before, ["0:00:09.1", 2100090000])


def test_places_that_had_one_id_keep_one():
    def shared(own, **more):
        return {"id": str(own), "link": f"/chats/{own}", "trace": str(uuid4())} | more

    before, same = recorded(shared(uuid4()), shared(uuid4())), uuid4()
    assert not change(before, shared(same, added=str(same)))
    assert not is_other(before, returned_outcome(run(shared(uuid4()))))
    apart = [shared(uuid4(), id=str(uuid4())) for _ in range(2)]
    assert change(before, *apart).where == "the id in id and link"
    accepted = of_both(*(returned_outcome(run(each)) for each in apart))
    assert is_other(before, accepted) and not change(accepted, *apart)


def test_a_short_name_of_the_machine_may_be_another(monkeypatch):
    on = partial(monkeypatch.setattr, "platform.node")
    on(lambda: "vm")
    before = recorded(*[{"host": "vm", "link": "http://vm/a"}] * 2)
    on(lambda: "runner")
    assert not change(before, {"host": "runner", "link": "http://runner/a"})
    assert not change(before, {"host": "vm", "link": "http://vm/a"})
    assert change(before, {"host": "other", "link": "http://runner/a"}).where == "host"


def test_a_number_that_was_equal_twice_is_excused_by_how_it_varies():
    def of(*numbers, **more):
        return change(recorded({"n": 1}, {"n": 1}), *({"n": n} for n in numbers), **more)

    assert not of(3, 2, 4, 3, seconds=0.01)
    assert of(30, 20, 40, 30, seconds=0.01) and of(2, 2, 2, 2) and of(5, 6, 7, 8)
    counted = [recorded({"n": 2}, {"n": 1})]
    assert not of(5, 6, 7, 8, others=counted) and of(5, 5, 5, 5, others=counted)


@pytest.mark.parametrize(
    ("name", "wrong", "sound"), [("rowId", 0, -7), ("id", 0, 9), ("elapsed_ms", -3, 0)]
)
def test_an_id_may_not_become_zero_nor_a_duration_negative(name, wrong, sound):
    before = recorded({name: 1, "paid": 1}, {name: 2, "paid": 2})
    assert change(before, *[{name: wrong, "paid": 1}] * 2).where == name
    assert not change(before, {name: sound, "paid": wrong})
    assert not change(before, {name: wrong, "paid": 1}, {name: 1, "paid": 1})
    accepted = recorded({name: wrong, "paid": 1}, {name: wrong - 1, "paid": 2})
    assert is_other(before, accepted) and not change(accepted, {name: wrong, "paid": 1})


@pytest.mark.parametrize(
    ("was", "now"), [(1250, (1252, 1251, 1253, 1252)), (1.5, (1.5031249, 1.4972113, 1.5000871))]
)
def test_an_amount_that_begins_to_jitter_is_no_duration(was, now):
    def of(name):
        return change(recorded(*[{name: was}] * 2), *({name: n} for n in now), seconds=0.01)

    assert of("total") and not of("took")


def test_volatile_finds_a_number_by_its_key():
    before, volatile = recorded(*[{"user": 7, "n": 7}] * 2), [r"user: \d+"]
    assert not change(before, {"user": 1, "n": 7}, volatile=volatile)
    assert change(before, {"user": 7, "n": 1}, volatile=volatile)
