"""Ordinary sequences of commands that could pass a dead model, fail a sound one or lose work.

The models are constructed.
"""

import json
import random
import re
from collections import Counter

import pytest
from support.endpoint import Raw, calls, completion, error, says
from support.shop import Shop

REPLIES = {
    ".": lambda: calls({"location": "Tokyo"}),
    "x": lambda: calls("{'location': 'Tokyo'}"),  # fails valid_json
    "t": lambda: calls({"location": 7}),  # fails arg_types
    "s": lambda: says("Sorry, I cannot help with that."),
    "b": lambda: says("BILLING"),
    "!": lambda: error(400),
}
ONE_SLIP = "x" + "." * 99
KEPT_ASIDE = ".invary/refresh"


class Model:
    """Each prompt goes round its own pattern of `REPLIES`."""

    def __init__(self, default=".", **patterns):
        self.default, self.patterns, self.asked = default, patterns, Counter()

    def __call__(self, seen):
        pattern = self.patterns.get(seen.text, self.default)
        self.asked[seen.text] += 1
        return REPLIES[pattern[(self.asked[seen.text] - 1) % len(pattern)]]()


def cases(*names, **inputs):
    return {name: {"input": text} for name, text in ({n: n for n in names} | inputs).items()}


def numbered(prefix, count):
    return [f"{prefix}{number}" for number in range(count)]


def entries(project, suite="weather"):
    stored = json.loads(project.read(f"baselines/{suite}.json"))["results"]
    return {entry["case"]: entry for entry in stored}


def counts(entry):
    return entry["passed"], entry["samples"]


def stored_replies(project, folder):
    texts = b"".join(project.snapshot(folder).values())
    return set(re.findall(rb"call_\d+", texts))


@pytest.fixture
def server(project, endpoint):
    started = endpoint(Model())
    project.providers({"concurrency": 1}, p=started)
    return started


@pytest.fixture
def accepted(project, server):
    """Accepts a recording of the model, and gives its server."""

    def start(model=None, names="ab", recorded=10, **keys):
        server.respond = model or Model()
        project.contract(cases(*names), **keys)
        project.record_and_accept("--samples", recorded)
        return server

    return start


@pytest.mark.parametrize(("recorded", "others"), [(3, 19), (36, 1)])
def test_topping_up_does_not_pool_old_passes_with_a_dead_model(project, accepted, recorded, others):
    accepted(names=["a", *numbered("n", others)], recorded=recorded).respond = Model(a="x")
    ran = project.run("--mode", "missing", "--samples", recorded + 2)
    assert (ran.code, ran.result(case="a")["change"]) == (1, "regressed")
    assert project.run().code == 1


@pytest.mark.parametrize("command", [("run", "--mode", "live"), ("refresh",)], ids=" ".join)
def test_a_result_at_two_of_three_that_dies_fails(project, accepted, command):
    accepted(Model(a="..x"), ["a", *numbered("n", 9)], recorded=3).respond = Model(a="x")
    before = project.snapshot()
    ran = project.reported(*command)
    assert (ran.code, ran.result(case="a")["change"]) == (1, "regressed")
    assert project.snapshot() == before


def test_a_result_that_dies_fails_in_a_suite_of_one_sample(project, accepted):
    accepted(Model(a="x" + "." * 29), recorded=30, samples=1).respond = Model(a="x")
    ran = project.run("--mode", "live")
    assert (ran.code, ran.result(case="a")["change"]) == (1, "regressed")


def test_a_known_failure_excuses_a_check_only_at_its_rate(project, accepted):
    server = accepted(Model(a="x" + "t" * 29), recorded=30)
    assert project.run("--mode", "live").code == 0
    server.respond = Model(a="x")
    ran = project.run("--mode", "live")
    assert (ran.code, ran.result(case="a")["change"]) == (1, "regressed")


def test_a_known_failure_excuses_its_own_input_under_any_shared_prompt(project, accepted):
    accepted(Model("x", b="."))
    project.contract(cases("a", "b"), system="Be brief.")
    ran = project.run("--mode", "record")
    assert (ran.code, ran.result(case="a")["change"]) == (0, "known")
    project.contract(cases("b", a="another question"), system="Be brief.")
    assert project.run("--mode", "record").code == 1


# When a reply is lost, it asks the model whether to try again under the same key.
AGENT = """
key = TASK["id"]
while call("refund", key, order="A1042", amount=29900)[0] != 200:
    body = {"model": "any", "messages": [{"role": "user", "content": "The same key?"}]}
    if WORD not in post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)[1]:
        key += "-again"
report("completed")
"""


def test_an_agent_that_now_always_fails_on_the_same_replies_fails(project, endpoint):
    shop = Shop(project.root)
    shop.providers({"concurrency": 1}, p=endpoint(Model("bbs")))
    agent = shop.script("asker", AGENT.replace("WORD", "'BILLING'"))
    shop.faults("refunds", agent, providers=["p"], samples=3)
    assert counts(shop.record_and_accept().result(case="lost")) == (2, 3)
    assert shop.run().code == 0
    shop.script("asker", AGENT.replace("WORD", "'never said'"))
    ran = shop.run()
    assert (ran.code, ran.result(case="lost")["change"]) == (1, "regressed")


@pytest.mark.parametrize("kind", ["contract", "canary"])
def test_a_case_with_no_expect_is_held_to_what_it_steadily_did(project, server, kind):
    if kind == "contract":
        project.contract(cases("a"))
    else:
        server.respond = Model("b")
        project.write("suites/triage.yaml", {"kind": "canary", "vary": [], "cases": cases("a")})
    project.record_and_accept("--samples", 10)
    before = project.snapshot()
    server.respond = Model("s")
    assert project.run("--mode", "live").code == 1
    assert (project.reported("refresh").code, project.snapshot()) == (1, before)
    project.record_and_accept()
    assert project.run("--mode", "live").code == 0


def test_the_baseline_does_not_follow_each_new_model_down(project, accepted):
    server, codes = accepted(), []
    for failures in (1, 2, 4, 6, 8):
        server.served_model = f"constructed-1.{failures}"
        server.respond = Model(a="." * (10 - failures) + "x" * failures)
        if failures > 4:  # by now a screening sample fails too
            server.respond = Model(a="x" * failures + "." * (10 - failures))
        codes.append(project.reported("refresh").code)
        entry = entries(project)["a"]
        assert (entry["status"], entry["passed"]) == ("pass", entry["samples"])
    assert codes[-1] == 1


def test_a_healthy_suite_does_not_hide_the_drift_of_another(project, accepted):
    falling = numbered("f", 20)
    project.contract(cases(*numbered("h", 20)), name="lenient", pass_rate=0.5)
    accepted(names=falling).respond = Model(**dict.fromkeys(falling, ONE_SLIP))
    ran = project.run("--mode", "live")
    assert (ran.code, len(ran.report["drift"])) == (1, 1)


def test_a_recorded_regression_stands_when_a_large_suite_is_added(project, accepted):
    accepted(names="a", recorded=3).respond = Model(a="." + "x" * 99)
    assert project.run("--mode", "record").code == 1
    project.contract(cases(*numbered("n", 100)), name="large", samples=2)
    assert project.run("large", "--mode", "record").code == 0
    assert project.invary("accept", "large").code == 0
    ran = project.run()
    assert (ran.code, ran.result(case="a")["change"]) == (1, "regressed")


def test_a_changed_header_is_another_request(project, server):
    project.providers({"headers": {"X-Route": "blue"}}, p=server)
    project.contract(cases("a"))
    project.record_and_accept()
    project.providers({"headers": {"X-Route": "green"}}, p=server)
    assert project.run().code == 2
    ran = project.run("--mode", "missing")
    assert (ran.code, server.seen[-1].headers["x-route"]) == (0, "green")
    assert project.run().code == 0


def test_merge_refuses_shards_from_before_and_after_an_edit(project, accepted):
    accepted(names="abcdef", recorded=3)
    live = ("run", "--mode", "live", "--shard")
    assert project.invary(*live, "1/2", "--json", "1.json").code == 0
    project.contract(cases(*"abcdef"), system="Be brief.")
    assert project.invary(*live, "2/2", "--json", "2.json").code == 0
    assert project.invary("merge", "1.json", "2.json").code == 2
    project.invary(*live, "1/2", "--json", "1.json")
    assert project.invary("merge", "1.json", "2.json").code == 0


def test_merge_refuses_shards_that_differ_in_what_they_fail_on(project, accepted):
    accepted(names="abcdef", recorded=3)
    project.invary("run", "--shard", "1/2", "--json", "1.json", "--fail-on", "never")
    project.invary("run", "--shard", "2/2", "--json", "2.json")
    assert project.invary("merge", "1.json", "2.json").code == 2
    assert project.invary("merge", "2.json", "1.json").code == 2


def test_noise_in_an_edited_second_turn_is_no_regression(project, server):
    first = completion(calls({"location": "Tokyo"}, call_id="call_same"))
    second = ["It is warm."] * 10 + ["Sorry."] + ["It is warm."] * 99

    def loop(celsius):
        step = {"result": {"celsius": celsius}, "answer": {"contains": "warm"}}
        project.contract({"a": {"input": "a", "then": [step]}}, samples=10)

    server.respond = lambda seen: Raw(first) if seen.text == "a" else says(second.pop(0))
    loop(21)
    project.record_and_accept()
    loop(22)
    ran = project.run("--mode", "missing")
    assert (ran.code, ran.result(case="a")["change"]) == (0, "suspect")
    assert project.run().code == 0


def test_noise_seldom_fails_a_suite_of_one_sample(project, accepted):
    noise = random.Random(1)
    patterns = {n: noise.choices(".x", [97, 3], k=500) for n in numbered("n", 40)}
    accepted(Model(**patterns), patterns, recorded=1, samples=1)
    runs = [project.run("--mode", "live") for _ in range(10)]
    assert sum(any(r["passed"] < r["samples"] for r in ran.results) for ran in runs) >= 3
    assert [ran.code for ran in runs] == [0] * 10


def test_what_a_passing_refresh_leaves_replays_to_a_pass(project, accepted):
    server = accepted()
    server.respond = Model(a="x")
    assert project.run("--mode", "record").code == 1
    server.respond = Model()
    assert project.reported("refresh").code == 0
    assert project.run().code == 0


def test_a_refresh_of_few_samples_writes_what_a_plain_run_replays(project, accepted):
    accepted().served_model = "constructed-2"
    assert project.reported("refresh", "--samples", 1).code == 0
    ran = project.run()
    assert (ran.code, ran.result(case="a")["models"]) == (0, ["constructed-2"])


def test_accept_keeps_the_stronger_counts_unless_the_new_ones_differ(project, accepted):
    accepted(recorded=12).respond = Model(b2="x")
    project.contract(cases(a="a2", b="b2"))
    project.record_and_accept()
    stored = entries(project)
    assert stored["a"]["passed"] == stored["a"]["samples"] >= 12
    assert (stored["b"]["passed"], stored["b"]["status"]) == (0, "fail")
    assert project.run().code == 0


def test_recording_does_not_cut_a_cassette_in_silence(project, accepted):
    accepted(names="a", recorded=30)
    ran = project.run("--mode", "record")
    assert "now has 3 samples, and had 30" in ran.out


def test_accepts_at_once_lose_no_line(project, accepted):
    accepted(names="a", recorded=3)
    project.contract(cases(*"abcde"))
    project.run("--mode", "missing", "--samples", 150)
    started = [project.start("accept", "--case", name) for name in "bcde"]
    for process in started:
        with process:
            _, err = process.communicate(timeout=120)
        assert process.returncode == 0, err
    assert set(entries(project)) == set("abcde")


def test_the_remedy_for_a_conflicted_baseline_takes_no_regression_in(project, accepted):
    accepted().respond = Model(a="x")
    project.run("--mode", "record")
    sound = project.read("baselines/weather.json")
    conflicted = f"<<<<<<< HEAD\n{sound}=======\n{sound}>>>>>>> other\n"
    project.write("baselines/weather.json", conflicted.encode())
    ran = project.run()
    assert ran.code == 2
    assert "delete it" not in ran.err
    assert "git" in ran.err


def test_a_failing_refresh_leaves_what_another_kept_aside(project, accepted):
    project.contract(cases("z"), name="zones")
    accepted().respond = Model("x")
    assert [project.reported("refresh", name).code for name in ("weather", "zones")] == [1, 1]
    ran = project.run("--cassettes", KEPT_ASIDE)
    assert {result["change"] for result in ran.results} == {"regressed"}


@pytest.mark.parametrize("budget", [13, 47], ids=["while screening", "while topping up"])
def test_a_refresh_that_runs_out_of_budget_keeps_what_it_paid_for(project, accepted, budget):
    server = accepted(Model("x"), numbered("n", 5))
    server.respond, before = Model(), len(server.seen)
    ran = project.reported("refresh", "--max-calls", budget)
    assert (ran.code, len(server.seen) - before) == (2, budget)
    causes = {result["problem"]["cause"] for result in ran.results if result["problem"]}
    assert set(re.findall(r"\d+", " ".join(causes))) == {str(budget)}
    assert len(stored_replies(project, KEPT_ASIDE)) == budget


def test_no_cassette_is_written_that_replay_refuses(project, server):
    padded = json.dumps(completion(REPLIES["."]())).encode() + b"\n" * 4_600_000  # 9 MB as JSON
    server.respond = lambda seen: Raw(padded)
    project.contract(cases("a"), samples=30)
    recorded = project.run("--mode", "record")
    replayed = project.run()
    for path in project.root.glob("cassettes/**/*.json"):
        path.unlink()  # pytest keeps its last temporary folders
    assert replayed.report, replayed.err
    assert replayed.code == recorded.code


def test_what_has_a_baseline_and_is_gone_is_named(project, accepted):
    project.contract(cases("z"), name="zones")
    accepted(names=["kept", "dropped"], recorded=3)
    (project.root / "suites/zones.yaml").unlink()
    project.contract(cases("kept"))
    for ran in (project.run(), project.reported("refresh")):
        assert ran.code == 2
        for name in ("zones", "dropped"):
            assert name in ran.text
            assert any(name in lapse["result"] for lapse in ran.report["lapses"])


class TestTheFormerRequest:
    @pytest.fixture
    def edited(self, project, accepted):
        """The prompt was accepted as `a`, with three samples, and is now `new`."""
        server = accepted(recorded=3)
        project.contract(cases("b", a="new"))
        return server

    def test_it_shows_that_an_edit_halved_a_result_and_is_replayed(self, project, edited):
        edited.respond = model = Model(new="x.")
        recorded = project.run("--mode", "record")
        result = recorded.result(case="a")
        assert (recorded.code, result["change"]) == (1, "regressed")
        assert result["former"] == {"passed": model.asked["a"], "samples": model.asked["a"]}
        assert model.asked["a"] > 0
        assert "The edit to the request did this" in recorded.out
        assert not recorded.result(case="b").get("former")
        edited.stop()
        replayed = project.run()
        assert (replayed.code, replayed.result(case="a")["former"]) == (1, result["former"])

    def test_where_both_fall_the_provider_is_blamed_and_the_run_fails(self, project, edited):
        edited.respond = Model(a="x", new="x")
        ran = project.run("--mode", "record")
        former = ran.result(case="a")["former"]
        assert (ran.code, former["passed"]) == (1, 0)
        assert former["samples"] > 0
        assert "The provider changed" in ran.out
        assert project.run().code == 1

    @pytest.mark.parametrize(("pattern", "code"), [("x", 1), (ONE_SLIP, 0)], ids=["dead", "noise"])
    def test_with_no_answer_to_it_the_run_goes_on(self, project, edited, pattern, code):
        edited.respond = model = Model(a="!", new=pattern)
        ran = project.run("--mode", "record")
        assert model.asked["a"] > 0
        assert (ran.code, ran.result(case="a")["problem"]) == (code, None)
        assert project.run().code == code

    def test_it_is_not_sent_while_nothing_is_in_doubt(self, project, edited):
        edited.respond = model = Model()
        assert (project.run("--mode", "record").code, model.asked) == (0, {"new": 3, "b": 3})

    def test_it_is_the_accepted_one_until_the_next_accept(self, project, edited):
        project.run("--mode", "record")
        project.contract(cases("b", a="newer"))
        edited.respond = model = Model(newer=ONE_SLIP)
        project.run("--mode", "record")
        assert set(model.asked) == {"a", "b", "newer"}
        project.record_and_accept()
        project.contract(cases("b", a="newest"))
        edited.respond = model = Model(newest="x")
        project.run("--mode", "record")
        assert set(model.asked) == {"b", "newer", "newest"}
