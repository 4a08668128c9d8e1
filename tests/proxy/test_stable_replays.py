"""What causes a miss, and what does not. The model is constructed, and repeats its prompt."""

import json
import re
import secrets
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


def asks(*prompts, **more):
    def program(environment):
        url, said = environment["OPENAI_BASE_URL"] + "/chat/completions", []
        for prompt in prompts:
            messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
            body = json.dumps({"model": "m", "messages": messages, **more}).encode()
            with DIRECT.open(Request(url, body, {"authorization": "Bearer x"})) as reply:
                said.append(json.load(reply)["choices"][0]["message"]["content"])
        return said

    return program


def afresh(make):
    """A program whose prompts are made anew in each run."""
    return lambda environment: asks(*make())(environment)


@pytest.fixture(autouse=True)
def model(bench, endpoint):
    bench.use(endpoint(lambda seen: says(seen.text)).url)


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
        ("2031-12-25", "2032-03-01"),
        ("2030-01-31", "2032-01-02"),
        (str(uuid.UUID(int=10**37)), str(uuid.UUID(int=11**35))),
    ],
)
def test_an_edited_constant_misses_and_an_unedited_one_does_not(bench, old, new):
    bench.run("record", asks(f"The limit is {old}."), twice=True, **at(THEN))
    assert bench.run("replay", asks(f"The limit is {old}."), **at(NOW)).problem is None
    problem = bench.run("replay", asks(f"The limit is {new}."), **at(NOW)).problem
    assert problem.kind == "unrecorded"
    assert old[:10] in re.sub(r"\[-|-\]|\{\+.*?\+\}", "", problem.cause)  # a word diff's old side


@pytest.mark.parametrize("layout", ["%Y-%m-%d", "%A, %B %-d", "%Y-%m-%dT%H:%M:%SZ"])
def test_a_date_that_follows_the_clock_causes_no_miss(bench, layout):
    def prompt(now, last=30):
        today, first, due = (f"{now + timedelta(days):{layout}}" for days in (0, -1, last))
        return f"It is {today}. List orders from {first} to {due}, under the terms of 2020-01-31."

    now = datetime.now(UTC)
    later = now + timedelta(days=9)
    bench.run("record", asks(prompt(now)), twice=True)
    ran = bench.run("replay", asks(prompt(later)), **at(later))
    assert (ran.problem, ran.value) == (None, [prompt(later)])
    assert f"{now + timedelta(30):{layout}}" in ran.recording.portable(ran.value[0])
    assert bench.run("replay", asks(prompt(later, last=60)), **at(later)).problem


def test_the_machines_name_causes_no_miss_on_another(bench, monkeypatch):
    def on(machine, mode, prompt="You run on {}. Help desk-7."):
        monkeypatch.setattr("platform.node", lambda: machine)
        return bench.run(mode, asks(prompt.format(machine)), twice=True)

    on("Laptop-2.local", "record")
    for machine in ("fv-az12.internal", "runner"):
        assert on(machine, "replay").value == [f"You run on {machine}. Help desk-7."]
    assert on("Laptop-2.local", "replay", "You run on {}. Help desk-8.").problem


def test_a_constant_whose_day_has_come_stands_beside_today(bench):
    bench.run("record", asks("Today 2031-12-25, the end 2032-01-02"), **at(THEN))
    assert not bench.run("replay", asks("Today 2032-01-02, the end 2032-01-02"), **at(NOW)).problem
    assert bench.run("replay", asks("Today January 2, the end 2032-01-02"), **at(NOW)).problem


def test_calls_in_another_order_get_their_own_replies_and_ids(bench):
    def prompts():
        a, b = uuid.uuid4(), uuid.uuid4()
        return f"first {a}", f"second {b}", f"both {a} {b}", f"both {b} {a}"

    orders = iter([(0, 1, 2), (1, 0, 2)])
    shuffled = afresh(lambda: map(prompts().__getitem__, next(orders)))
    assert bench.run("record", shuffled, twice=True).problem is None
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
        'one call of the model more than was recorded, which says "a"'
        in bench.run("replay", asks("a", "b edited", "a")).problem.cause
    )


def test_a_call_that_is_put_before_a_recorded_one_gets_its_holes(bench):
    bench.run("record", asks("a"))
    ran = bench.run("missing", afresh(lambda: [f"new {uuid.uuid4()}", "a"]), twice=True)
    assert (ran.problem, ran.live) == (None, 1)
    assert bench.run("replay", asks("new x", "a")).value == ["new x", "a"]


def test_results_of_parallel_tools_match_in_any_order(bench):
    def conversation(*results):
        called = {"role": "assistant", "tool_calls": [{"id": "a"}, {"id": "b"}]}
        return [called, *({"role": "tool", "tool_call_id": i, "content": c} for i, c in results)]

    bench.run("record", asks(conversation("b2", "a1")))
    assert bench.run("replay", asks(conversation("a1", "b2"))).problem is None
    assert bench.run("replay", asks(conversation("a2", "b1"))).problem


def test_a_short_id_that_happens_to_be_a_number(bench):
    ids = iter(["12345678", "1234abcd"])
    bench.run("record", afresh(lambda: [f"id {next(ids)}"]), twice=True)
    assert bench.run("replay", asks("id ffff0000")).value == ["id ffff0000"]
    assert bench.run("replay", asks("id 87654321")).value == ["id 87654321"]
    bench.run("record", asks("id 12345678"), twice=True)
    assert bench.run("replay", asks("id 87654321")).problem


def test_samples_with_one_path_are_run_again_once_and_all_get_its_holes(bench):
    program = afresh(lambda: [f"key {(key := secrets.token_urlsafe(9))}", f"again {key}."])
    recorded = bench.run("record", *[program] * 4, twice=True)
    assert (recorded.runs, recorded.problem) == (5, None)
    ran = bench.run("replay", *[asks("key k-1", "again k-1.")] * 4)
    assert (ran.problem, ran.value) == (None, ["key k-1", "again k-1."])
    assert bench.run("replay", asks("key k-1", "again k-2.")).problem
    assert bench.run("replay", asks("key k 1")).problem


def test_a_word_in_which_samples_differ_is_a_hole_though_each_repeats_itself(bench):
    hi, hello = asks("Hi. Say Hi or Hello."), asks("Hello. Say Hi or Hello.")
    bench.run("record", hi, hi, hello, twice=True)
    for programs in ([hello], [hi, hello], [hi, hi, hi]):
        assert bench.run("replay", *programs).problem is None
    assert bench.run("replay", asks("Hi. Say Hey or Hello.")).problem


def test_parallel_calls_that_differ_in_a_word_make_no_hole(bench):
    one, other = asks("To French", "To German"), asks("To German", "To French")
    bench.run("record", one, other, twice=True)
    assert bench.run("replay", asks("To Dutch", "To German")).problem


def pasted(problem):
    return json.loads(re.search(r"`volatile: (.*)`", problem.remedy)[1])


@pytest.mark.parametrize(
    "make",
    [
        lambda n: asks(f"It took {n}.{n}5 s (of 60) for {uuid.uuid4()}."),
        lambda n: asks(f"At 127.0.0.1:{n}000/a"),
        lambda n: asks("Notes: " + "more " * n + "end."),
        lambda n: asks("Hello", seed=n, max_tokens=7),
    ],
)
def test_more_than_a_word_is_named_with_a_line_that_mends_it(bench, make):
    runs = iter([1, 2])
    problem = bench.run("record", lambda own: make(next(runs))(own), twice=True).problem
    assert "cannot be replayed" in problem.cause
    assert bench.run("replay", make(3)).problem
    volatile = pasted(problem)
    assert bench.run("replay", make(3), volatile=volatile).problem is None
    assert bench.run("replay", asks("Hello", seed=1, max_tokens=8), volatile=volatile).problem
    runs = iter([1, 2])
    again = bench.run("record", lambda own: make(next(runs))(own), twice=True, volatile=volatile)
    assert again.problem is None


def test_a_miss_by_one_word_gives_its_line_and_a_larger_one_does_not(bench):
    bench.run("record", afresh(lambda: [f"{uuid.uuid4()} on host alpha, today"]), twice=True)
    problem = bench.run("replay", asks("x1 on host beta, today")).problem
    assert "<id-1> on host [-alpha" in problem.cause
    ran = bench.run("replay", asks("x1 on host beta, today"), volatile=pasted(problem))
    assert ran.value == ["x1 on host beta, today"]
    assert "volatile" not in bench.run("replay", asks("x1 at host beta, today")).problem.remedy


def test_the_order_of_keys_counts_only_inside_a_schema(bench):
    def program(message, fields, function=dict):
        own = function(name="f", parameters={"properties": {each: {} for each in fields}})
        return asks([dict(message)], tools=[{"type": "function", "function": own}])

    message = [("role", "user"), ("content", "Hi")]
    bench.run("record", program(message, "ab"))
    reordered = program(message[::-1], "ab", lambda **keys: dict(reversed(keys.items())))
    assert bench.run("replay", reordered).problem is None
    assert "another order" in bench.run("replay", program(message, "ba")).problem.cause


def test_a_long_number_that_varied_between_samples_of_format_2_is_a_hole(bench):
    def recorded_in_format_2(*numbers):
        bench.run("record", *(asks(f"id {n}", seed=n) for n in numbers))
        data = json.loads(bench.cassette.read_text())
        bench.cassette.write_text(json.dumps(data | {"metadata": {"invary": 2}}))

    recorded_in_format_2(12345678, 23456789)
    assert bench.run("replay", asks("id 87654321", seed=87654321)).value == ["id 87654321"]
    recorded_in_format_2(12345678, 12345678)
    assert bench.run("replay", asks("id 87654321", seed=87654321)).problem
