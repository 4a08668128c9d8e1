"""`invary refresh --history`, night after night, against a constructed model."""

import json
import shutil
from collections import Counter
from contextlib import chdir
from datetime import date, timedelta

import pytest
from click.testing import CliRunner
from support.endpoint import calls, error
from support.project import Project, Ran

from invary_ci import InvaryError
from invary_ci.cli.main import invary
from invary_ci.operations.history import HistoryFolder

TOKYO = ("weather", "tokyo", "plain", "p")


def night(number):
    return (date(2026, 1, 1) + timedelta(number - 1)).isoformat()


class Nightly(Project):
    """Runs the commands in this process. A city's replies go round its pattern; x is a failure."""

    def __init__(self, root, server):
        super().__init__(root)
        self.server, server.respond = server, self.respond
        self.patterns, self.asked, self.nights = {}, Counter(), 0

    def respond(self, seen):
        city = seen.text.split()[0]
        pattern = self.patterns.get(city, ".")
        kind = pattern[self.asked[city] % len(pattern)]
        self.asked[city] += 1
        return error(503) if kind == "!" else calls("{" if kind == "x" else {"location": city})

    def invary(self, *arguments):
        self.asked.clear()
        with chdir(self.root), CliRunner().isolation(env={"COLUMNS": "400"}) as (*_, output):
            try:
                code = invary.main(list(map(str, arguments)), standalone_mode=False)
            except InvaryError as refused:
                return Ran(2, "", str(refused))
            return Ran(code, output.getvalue().decode(), "")

    def refresh(self, *flags, again=False, history="history"):
        self.nights += not again
        return self.reported("refresh", "--history", history, "--night", night(self.nights), *flags)

    def rows(self, key=TOKYO):
        return HistoryFolder(self.root / "history").history.rows.get(key, [])

    def cities(self, *names, **keys):
        self.contract({name: {"input": f"{name} weather?"} for name in names}, **keys)


@pytest.fixture
def team(tmp_path, endpoint, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    team = Nightly(tmp_path / "project", endpoint(None))
    team.providers({"concurrency": 1, "prices": {"input": 1, "output": 2}}, p=team.server)
    team.cities("tokyo", "oslo")
    team.record_and_accept()
    return team


def quiet(team, nights):
    assert [team.refresh().code for _ in range(nights)] == [0] * nights


def test_a_fall_that_the_baseline_cannot_show_is_named_until_it_recovers(team):
    committed = team.snapshot()
    quiet(team, 20)
    assert team.snapshot() == committed
    team.patterns["tokyo"], team.server.served_model = "x.", "constructed-2"
    assert team.run("--mode", "live").result(case="tokyo")["change"] == "suspect"

    named = team.refresh()
    fall = named.result(case="tokyo")["fall"]
    assert (named.code, fall["since"], fall["before"]["samples"]) == (1, night(21), 63)
    assert f"Since the night of {night(21)}" in named.out
    assert "the served model became" in named.out
    assert "constructed-2" in fall["changes"][0]

    team.patterns["tokyo"] = "....xxxx"  # the screening passes
    team.cities("tokyo", "oslo", system="Be kind.")
    for _ in range(3):
        assert team.refresh().result(case="tokyo")["fall"]["since"] == night(21)
    team.patterns["tokyo"] = "!"
    assert team.refresh().code == 2
    team.patterns["tokyo"] = "x."
    assert team.refresh().result(case="tokyo")["fall"]["changes"] == fall["changes"]

    team.patterns.clear()
    team.cities("tokyo", "oslo")
    quiet(team, 1)
    team.patterns["tokyo"] = "x" + "." * 99  # the old fall lends this slip no weight
    quiet(team, 1)
    team.patterns["tokyo"] = "x."  # and has not lowered the usual rate
    assert team.refresh().result(case="tokyo")["fall"]["since"] >= night(28)


def test_only_accept_ends_a_fall_that_lasts(team):
    quiet(team, 20)
    team.patterns["tokyo"] = "x."
    assert team.refresh().code == 1
    assert team.invary("accept").code == 0  # of the old recording, which changes nothing
    team.patterns["tokyo"], team.server.served_model = "...xxx", "constructed-2"
    assert "Rewrote" in team.invary("refresh").out  # with no history
    assert team.invary("accept").code == 0
    assert team.refresh().code == 1

    assert team.invary("accept", "--cassettes", ".invary/refresh", "--reason", "Known").code == 0
    quiet(team, 2)
    assert len({row.series.level for row in team.rows()}) == 2


def test_an_edited_request_starts_a_series(team):
    quiet(team, 2)
    assert team.refresh().result(case="tokyo")["trend"]["nights"] == 2
    team.cities("tokyo", "oslo", system="Be kind.")
    assert "trend" not in team.refresh().result(case="tokyo")
    assert team.refresh().result(case="tokyo")["trend"]["nights"] == 1


def test_a_night_counts_once_however_it_went(team):
    quiet(team, 1)
    assert team.refresh(again=True).code == 0
    assert team.refresh("--max-calls", 1, again=True).code == 2
    assert team.refresh("--max-calls", 2).code == 2
    assert team.refresh(again=True).code == 0
    team.patterns = {"tokyo": "!", "oslo": "!"}
    assert team.refresh().code == 2
    team.patterns.clear()
    team.nights += 1
    for shard in ("1/2", "2/2", "1/2"):
        assert team.refresh("--shard", shard, again=True).code == 0
    kept = [(row.night, row.passed, row.samples) for row in team.rows()]
    assert kept == [(night(n), 3, 3) for n in (1, 2, 4)]
    assert (team.rows()[0].input_tokens, team.rows()[0].output_tokens) == (100, 10)


def test_two_copies_of_a_history_merge_and_neither_ends_the_others_fall(team):
    quiet(team, 2)
    shutil.copytree(team.root / "history", team.root / "other")
    assert team.refresh(history="other").code == 0
    team.patterns["tokyo"] = "x"
    assert team.refresh(again=True).code == 1
    ours, theirs = team.snapshot("history"), team.snapshot("other")
    for name, text in theirs.items():  # git merges files that only one side has, or both alike
        assert ours.get(name.replace("other", "history"), text) == text
    shutil.copytree(team.root / "other", team.root / "history", dirs_exist_ok=True)
    assert [bool(row.rare.fall) for row in team.rows()] == [False, False, True]


def test_broad_drift_in_shards_stays_named_until_it_is_accepted(team):
    cities = [f"city{n}" for n in range(12)]
    team.cities(*cities)
    team.record_and_accept()
    quiet(team, 3)

    def sharded():
        team.nights += 1
        for index in (1, 2):
            report = team.refresh("--shard", f"{index}/2", again=True).report
            team.write(f"shard-{index}.json", report)
        return team.reported("merge", "shard-1.json", "shard-2.json", "--history", "history")

    team.patterns = dict.fromkeys(cities, "x" + "." * 99)
    merged = sharded()
    assert (merged.code, merged.report["drift"][0]["since"]) == (1, night(4))
    team.patterns = dict.fromkeys(cities[:5], "x" + "." * 99)  # too few to be named alone
    assert team.refresh("--case", "city11").code == 0
    assert team.refresh().report["drift"][0]["since"] == night(4)
    assert team.invary("accept", "--cassettes", ".invary/refresh").code == 0
    quiet(team, 1)


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda text: text[:40], "is damaged"),
        (lambda text: "<<<<<<< ours\n" + text, "is damaged"),
        (lambda text: text.replace('"version":1', '"version":2'), "Upgrade Invary"),
        (lambda text: text.replace('"passed":[3', '"passed":[4'), "impossible counts"),
        (lambda text: text.replace('"passed":[3,', '"passed":['), "impossible counts"),
        (lambda text: text.replace('"rows":{"', '"rows":{"x'), "which is missing"),
        (lambda text: json.dumps([text]), "is damaged"),
    ],
)
def test_a_damaged_history_is_named_before_any_call(team, damage, said):
    quiet(team, 1)
    (path,) = (team.root / "history/nights").iterdir()
    path.write_text(damage(path.read_text()))
    ran = team.refresh()
    assert (ran.code, team.asked) == (2, {})
    assert path.name in ran.err
    assert said in ran.err
