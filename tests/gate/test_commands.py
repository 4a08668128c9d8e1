"""Baselines, the statistics, refresh and shards, through the command."""

import json
from collections import Counter

import pytest
from support.endpoint import calls, error

BASELINE = "baselines/weather.json"
REPLIES = {".": {"location": "Tokyo"}, "x": "{'location': 'Tokyo'}", "t": {"location": 7}}


class Model:
    """Each case goes round its own pattern of good (.) and bad (x, t) replies."""

    def __init__(self, default=".", **patterns):
        self.default, self.patterns, self.asked = default, patterns, Counter()

    def __call__(self, seen):
        pattern = self.patterns.get(seen.text, self.default)
        self.asked[seen.text] += 1
        return calls(REPLIES[pattern[(self.asked[seen.text] - 1) % len(pattern)]])


@pytest.fixture
def accepted(project, endpoint):
    def start(model, names="ab", samples=3, recorded=10, **keys):
        server = endpoint(model)
        project.providers({"concurrency": 1}, p=server)
        project.contract({name: {"input": name} for name in names}, samples=samples, **keys)
        project.record_and_accept("--samples", recorded)
        return server

    return start


def changes(ran):
    return {result["case"]: result["change"] for result in ran.results}


def entries(project):
    return {entry["case"]: entry for entry in json.loads(project.read(BASELINE))["results"]}


def test_what_regressed_was_fixed_is_known_and_is_new(project, accepted):
    server = accepted(Model(b="x", c="x"), "abcd")
    assert changes(project.run()) == {
        "a": "unchanged",
        "b": "known",
        "c": "known",
        "d": "unchanged",
    }
    assert [project.run("--fail-on", word).code for word in ("regression", "any")] == [0, 1]
    server.respond, server.served_model = Model(a="x", b="x"), "constructed-2"
    project.contract({name: {"input": name} for name in "abcde"})
    ran = project.run("--mode", "record")
    assert changes(ran) == {
        "a": "regressed",
        "b": "known",
        "c": "fixed",
        "d": "unchanged",
        "e": "new",
    }
    assert ran.code == 1
    assert "now serves constructed-2, was constructed-1" in ran.out
    never = project.run("--fail-on", "never")
    assert (never.code, never.report["verdict"], changes(never)) == (0, "fail", changes(ran))
    assert "regression accepted a" in project.invary("accept").out
    assert entries(project)["a"]["reason"] == "no reason given"
    project.invary("accept", "--reason", "cheaper")
    assert (entries(project)["a"]["reason"], "reason" in entries(project)["b"]) == (
        "cheaper",
        False,
    )
    project.invary("accept", "--case", "b", "--reason", "from the start")
    assert [entries(project)[name]["reason"] for name in "ab"] == ["cheaper", "from the start"]
    assert project.run().code == 0


def test_a_new_failing_case_fails_the_gate(project, accepted):
    accepted(Model(c="x"))
    project.contract({name: {"input": name} for name in "abc"})
    assert project.run("--mode", "missing").code == 1


def test_a_stray_failure_is_suspect_and_only_it_is_sampled_further(project, accepted):
    server = accepted(Model())
    server.respond = model = Model(a="x" + "." * 99)
    ran = project.run("--mode", "record")
    assert (ran.code, changes(ran)["a"], model.asked["b"]) == (0, "suspect", 3)
    assert 3 < model.asked["a"] <= 40
    replay = project.run()
    assert [(r["passed"], r["samples"], r["change"]) for r in replay.results] == [
        (r["passed"], r["samples"], r["change"]) for r in ran.results
    ]


def test_a_partial_fall_is_confirmed(project, accepted):
    accepted(Model()).respond = Model(a="xx.xx")
    assert changes(project.run("--mode", "live"))["a"] == "regressed"


def test_a_known_failure_does_not_hide_another(project, accepted):
    accepted(Model(a="x")).respond = Model(a="t")
    assert changes(project.run("--mode", "live"))["a"] == "regressed"


def test_a_budget_that_ends_before_the_verdict_is_inconclusive(project, accepted):
    accepted(Model()).respond = Model(a="x.")
    ran = project.run("--mode", "live", "--max-calls", 7)
    assert (ran.code, ran.report["calls"]["live"]) == (2, 7)


def test_with_one_sample_a_collapse_is_a_regression_and_a_stray_failure_is_none(project, accepted):
    server = accepted(Model(), samples=1, recorded=1)
    server.respond = Model(a="x" + "." * 99)
    ran = project.run("--mode", "live")
    assert (ran.code, changes(ran)["a"]) == (0, "suspect")
    server.respond = Model(a="x")
    ran = project.run("--mode", "live")
    assert (ran.code, changes(ran)["a"], ran.report["calls"]["live"]) == (1, "regressed", 41)


def test_the_same_replies_with_another_verdict_are_a_regression(project, accepted):
    project.write("invariants.yaml", "checks: {arg_types: off}")
    accepted(Model(a=".........t"))
    project.write("invariants.yaml", "")
    ran = project.run()
    assert (ran.code, ran.result(case="a")["passed"], changes(ran)["a"]) == (1, 9, "regressed")


def test_a_baseline_too_small_to_confirm_says_how_many_to_record(project, accepted):
    server = accepted(Model(), recorded=3)
    project.write("invary.yaml", project.read("invary.yaml") + "max_samples: 4\n")
    server.respond = Model(a="x")
    ran = project.run("--mode", "live")
    assert ran.code == 2
    assert "Record 10 samples" in ran.out


def test_broad_drift_fails_the_whole_run_and_its_merged_shards_alike(project, accepted):
    server = accepted(Model(), "abcdefghijkl")
    server.respond = Model("x" + "." * 99)
    assert project.run("--mode", "record").code == 1
    # This one confirms every result, so that a shard has nothing left to ask for.
    assert project.run("--mode", "missing", "--fail-on", "never").code == 0
    whole, text = project.run(), project.read(".report.json")
    assert (whole.code, set(changes(whole).values()), len(whole.report["drift"])) == (
        1,
        {"suspect"},
        1,
    )
    names = [f"{index}.json" for index in (1, 2, 3)]
    for index, name in enumerate(names, 1):
        assert project.invary("run", "--shard", f"{index}/3", "--json", name).code == 0
    assert project.reported("merge", *reversed(names)).code == 1
    assert project.read(".report.json") == text
    assert "3/3 is missing" in project.invary("merge", *names[:2]).err
    assert "1/3 is repeated" in project.invary("merge", *names, names[0]).err
    project.invary("run", "--shard", "3/3", "--case", "a", "--json", names[2])
    assert "another run" in project.invary("merge", *names).err


def test_accept_refuses_what_was_not_judged_and_keeps_what_was_not_selected(project, accepted):
    server = accepted(Model())
    before = project.snapshot()
    assert "unchanged" in project.invary("accept").out
    project.contract({name: {"input": name} for name in "abc"})
    assert (project.invary("accept").code, project.snapshot()) == (2, before)
    server.respond = Model("x")
    project.run("--mode", "record")
    project.invary("accept", "--case", "a")
    assert {name: entry["status"] for name, entry in entries(project).items()} == {
        "a": "fail",
        "b": "pass",
    }
    assert len([line for line in project.read(BASELINE).splitlines() if '"case"' in line]) == 2


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"version": 3', '"version": 4', "Upgrade Invary"),
        ('"checks": [', '"cheques": [', "lists no `checks`"),
        (' "results"', '<<<<<<< HEAD\n "results"', "merge-conflict"),
        ('"passed": 10', '"passed": 11', "impossible counts"),
        ('"passed": 10', '"passed": "10"', "damaged"),
    ],
)
def test_a_damaged_baseline_is_named(project, accepted, old, new, words):
    accepted(Model())
    project.write(BASELINE, project.read(BASELINE).replace(old, new).encode())
    ran = project.run()
    assert ran.code == 2
    assert BASELINE in ran.err
    assert words in ran.err


def refreshed(project):
    before, ran = project.snapshot(), project.reported("refresh")
    return ran, {name for name, data in project.snapshot().items() if before.get(name) != data}


def test_refresh_ignores_noise(project, accepted):
    accepted(Model(b=".x")).respond = Model(a="x" + "." * 99, b="...x.x.xx")
    ran, changed = refreshed(project)
    assert (ran.code, changed) == (0, set())


def test_refresh_takes_in_an_improvement_and_nothing_else(project, accepted):
    accepted(Model(b="x")).respond = Model()
    untouched = entries(project)["a"]
    ran, changed = refreshed(project)
    assert (ran.code, changed) == (0, {BASELINE, "cassettes/weather/p/b.json"})
    assert (entries(project)["a"], entries(project)["b"]["passed"]) == (untouched, 10)
    assert set(changes(project.run()).values()) == {"unchanged"}


def test_refresh_takes_in_a_new_served_model(project, accepted):
    accepted(Model()).served_model = "constructed-2"
    ran, changed = refreshed(project)
    assert (ran.code, len(changed)) == (0, 3)
    assert [entry["models"] for entry in entries(project).values()] == [["constructed-2"]] * 2


def test_refresh_keeps_a_regression_aside(project, accepted):
    accepted(Model(b="x")).respond = Model(a="x")
    ran, changed = refreshed(project)
    assert (ran.code, changed) == (1, set())
    assert "single quotes" in ran.out
    assert changes(project.run("--cassettes", ".invary/refresh"))["a"] == "regressed"


def test_refresh_changes_nothing_in_an_outage(project, accepted):
    server = accepted(Model(b="x"))
    server.respond = lambda seen: error(503) if seen.text == "a" else Model()(seen)
    ran, changed = refreshed(project)
    assert (ran.code, changed) == (2, set())
