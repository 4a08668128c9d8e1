"""What causes a miss, and what does not. The model is constructed, and repeats its prompt."""

import json
import os
import re
import uuid
from datetime import UTC, datetime, timedelta
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from support.endpoint import says

from invary_ci.common.clock_readings import Clock

THEN = datetime(2031, 12, 25, 14, 5, 9, 123456, UTC)
NOW = THEN + timedelta(days=8, hours=-5, minutes=11)
DIRECT = build_opener(ProxyHandler({}))


def at(moment):
    return {"clock": lambda: Clock(moment.timestamp())}


def asks(*prompts):
    def program(environment):
        url, said = environment["OPENAI_BASE_URL"] + "/chat/completions", []
        for prompt in prompts:
            messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
            body = json.dumps({"model": "m", "messages": messages}).encode()
            with DIRECT.open(Request(url, body)) as reply:
                said.append(json.load(reply)["choices"][0]["message"]["content"])
        return said

    return program


@pytest.fixture(autouse=True)
def model(bench, endpoint):
    bench.use(endpoint(lambda seen: says(seen.text)).url)


def write_source(bench, text):
    (bench.root / "app.py").write_text(text)
    os.utime(bench.root / "app.py", (0, 0))


LAYOUTS = [
    *("%A, %B %-d, %Y", "%-d %b %Y", "%B %-d", "%Y-%m-%d", "%Y/%m/%d", "%m/%d/%Y", "%d.%m.%Y"),
    *("%Y年%-m月%-d日", "今天是%Y年%m月%d日 %H:%M，好", "%-m月%-d号", "%Y-%m-%d (%a)", "%Y%m%d"),
    *("%Y-%m-%dT%H:%M:%S.%fZ", "%a, %d %b %Y %H:%M:%S GMT", "%c", "%I:%M %p", "%H:%M:%S"),
    "Today is %A",
]


def test_today_causes_no_miss_and_the_reply_has_todays_values(bench):
    then, now = ([f"Note: {day:{layout}}." for layout in LAYOUTS] for day in (THEN, NOW))
    then += ["今天是2031年12月25日 星期四", "二〇三一年十二月二十五日", f"t={THEN.timestamp()}"]
    now += ["今天是2032年1月2日 星期五", "二〇三二年一月二日", f"t={NOW.timestamp()}"]
    assert bench.run("record", asks(*then), **at(THEN)).value == then
    ran = bench.run("replay", asks(*now), **at(NOW))
    assert (ran.problem, ran.value) == (None, now)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("25000000", "99000000"),
        ("1700000000", "1800000000"),
        ("2030-01-31", "2030-02-28"),
        ("2030年1月31日", "2030年2月28日"),
        ("09:30:00", "10:30:00"),
        ("2031-12-25", "2032-01-02"),  # each is today's date, on its day
        ("2031-12-25", "2032-03-01"),
        ("2030-01-31", "2032-01-02"),
        (str(uuid.UUID(int=10**37)), str(uuid.UUID(int=11**35))),
    ],
)
def test_an_edited_constant_misses_and_an_unedited_one_does_not(bench, old, new):
    write_source(bench, f'LIMIT = "{old}"')
    bench.run("record", asks(f"The limit is {old}."), **at(THEN))
    assert bench.run("replay", asks(f"The limit is {old}."), **at(NOW)).problem is None
    write_source(bench, f'LIMIT = "{new}"')
    problem = bench.run("replay", asks(f"The limit is {new}."), **at(NOW)).problem
    assert problem.kind == "unrecorded"
    assert old[:10] in re.sub(r"\[-|-\]|\{\+.*?\+\}", "", problem.cause)  # a word diff's old side


def test_a_constant_whose_day_has_come_stands_beside_today(bench):
    write_source(bench, "END = '2032-01-02'  # written on 2031-12-25")
    bench.run("record", asks("Today 2031-12-25, the end 2032-01-02"), **at(THEN))
    assert not bench.run("replay", asks("Today 2032-01-02, the end 2032-01-02"), **at(NOW)).problem
    assert bench.run("replay", asks("Today January 2, the end 2032-01-02"), **at(NOW)).problem


def test_calls_in_another_order_get_their_own_replies_and_ids(bench):
    def prompts():
        a, b = uuid.uuid4(), uuid.uuid4()
        return f"first {a}", f"second {b}", f"both {a} {b}", f"both {b} {a}"

    bench.run("record", asks(*prompts()[:3]))
    first, second, both, swapped = prompts()
    ran = bench.run("replay", asks(second, first, both))
    assert ran.value == [second, first, both]
    assert [call.reply.choices[0].text for call in ran.recording.chats] == [first, second, both]
    assert bench.run("replay", asks(second, first, swapped)).problem.kind == "unrecorded"


def test_only_the_changed_one_of_parallel_calls_is_paid_for(bench):
    bench.run("record", asks("a", "b"))
    assert bench.run("missing", asks("b edited", "a")).live == 1
    assert bench.run("replay", asks("a", "b edited")).value == ["a", "b edited"]
    assert (
        "one call of the model more"
        in bench.run("replay", asks("a", "b edited", "a")).problem.cause
    )


def test_results_of_parallel_tools_match_in_any_order(bench):
    def conversation(*results):
        called = {"role": "assistant", "tool_calls": [{"id": "a"}, {"id": "b"}]}
        return [called, *({"role": "tool", "tool_call_id": i, "content": c} for i, c in results)]

    bench.run("record", asks(conversation("b2", "a1")))
    assert bench.run("replay", asks(conversation("a1", "b2"))).problem is None
    assert bench.run("replay", asks(conversation("a2", "b1"))).problem


def test_a_short_id_that_happens_to_be_a_number(bench):
    bench.run("record", asks("id 12345678"), asks("id 1234abcd"))
    assert bench.run("replay", asks("id ffff0000")).value == ["id ffff0000"]
    assert bench.run("replay", asks("id 87654321")).value == ["id 87654321"]
    bench.run("record", asks("id 12345678"), asks("id 12345678"))
    assert bench.run("replay", asks("id 87654321")).problem
