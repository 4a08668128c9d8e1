import json
import random
import time
import uuid

import pytest
from support.endpoint import calls, completion, events

from invary_ci.agents.checks.episode import Episode
from invary_ci.agents.checks.transcript import Transcript
from invary_ci.wire.fragments import substituted
from invary_ci.wire.response import read_response


def renamed(text, fixed="", patterns=()):
    return Transcript(Episode(local={"/tmp/x/state": "state"}), fixed, patterns).text(text)


@pytest.mark.parametrize(
    ("make", "stable"),
    [
        (lambda data: str(uuid.UUID(bytes=data)), "<id-1>"),
        (lambda data: f"refund-A1042-{uuid.UUID(bytes=data)}", "refund-A1042-<id-1>"),
        (lambda data: f"req_{data.hex()}", "req_<id-1>"),
        (lambda data: data.hex()[:8], "<id-1>"),
    ],
)
def test_ids_of_one_shape_always_get_one_name(make, stable):
    chance = random.Random(1)
    names = {renamed(f"key {make(chance.randbytes(16))}.") for _ in range(500)}
    assert names == {f"key {stable}."}


@pytest.mark.parametrize("layout", ["%FT%T.123+08:00", "%F", "%T", "%s", "%s123"])
def test_times(layout):
    assert renamed(f"now: {time.strftime(layout)}, ok") == "now: <time>, ok"


def test_what_is_not_random_stays():
    text = "Refund 29900 for A1042 by getCustomerOrderHistory or acquire_lease_for_task, v1.2.3"
    assert renamed(text) == text
    assert renamed("due 2026-03-01", fixed="Pay by 2026-03-01") == "due 2026-03-01"
    assert renamed("pid 77 in /tmp/x/state/a", patterns=[r"pid \d+"]) == "<id-1> in <state>/a"


def test_same_and_fresh_ids_stay_distinct():
    assert renamed("aaaa1111 bbbb2222 aaaa1111") == "<id-1> <id-2> <id-1>"


@pytest.mark.parametrize("size", [1, 3, 100])
def test_a_value_is_put_back_across_the_events_of_a_stream(size):
    stream = "".join(events(completion(calls({"a": "old-1", "b": "old-2"})), size))
    swapped = substituted(stream, {"old-1": "old-2", "old-2": "a longer value"})
    (call,) = read_response(200, swapped.encode()).calls
    assert json.loads(call.arguments) == {"a": "old-2", "b": "a longer value"}
