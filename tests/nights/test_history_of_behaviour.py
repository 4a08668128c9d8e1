"""A change of behaviour over the nights, against a constructed model."""

import shutil

import pytest
from support.endpoint import says
from support.nightly import Nightly, night, quiet

REPLIES = {".": "yes", "n": "no", "f": "```\nyes\n```"}


class Asking(Nightly):
    def respond(self, seen):
        city = seen.text.split()[0]
        pattern, number = self.patterns.get(city, "."), self.asked[city]
        self.asked[city] += 1
        return says(REPLIES[pattern[min(number, len(pattern) - 1)]])

    def adopt(self, *cities, **keys):
        self.providers({"concurrency": 1}, p=self.server)
        cases = {name: {"input": f"{name} rain?"} for name in cities}
        self.write("suites/weather.yaml", {"kind": "contract", "cases": cases, **keys})
        self.run("--mode", "record", "--samples", 10), self.invary("accept")

    def shown(self, *flags):
        return self.invary("history", "--history", "history", *flags).out


@pytest.fixture
def team(tmp_path, endpoint, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return Asking(tmp_path / "project", endpoint(None))


def since(ran):
    return ran.code, {each["since"] for each in ran.report["behaviour"] if each["fails"]}


def test_a_changed_answer_stays_named_and_is_shown_until_it_recovers(team):
    team.adopt("tokyo", "oslo"), quiet(team, 2)
    shutil.copytree(team.root / "history", team.root / "other")
    team.patterns["tokyo"] = "n"
    ran = team.refresh()
    assert since(ran) == (1, {night(3)}) and f"First seen on {night(3)}" in ran.out
    team.patterns["tokyo"] = "...n"
    assert team.refresh(history="other").code == 0  # it never knew, and so ends nothing
    shutil.copytree(team.root / "other", team.root / "history", dirs_exist_ok=True)
    assert since(team.refresh()) == (1, {night(3)})
    shown = team.shown("--html", "page.html")
    assert "1 change still named" in shown and "behaviour changed" in team.read("page.html")
    assert 'The answer is now "no", was "yes"' in team.shown()
    assert "No open fall or change" in team.shown("--case", "oslo")
    team.patterns.clear()
    ran = team.refresh()
    assert ran.code == 0 and "Recovered" in ran.out
    assert "No open fall or change" in team.shown() and "was no longer named" in team.shown()


def test_a_change_goes_on_under_a_new_name(team):
    team.adopt("tokyo", "oslo"), quiet(team, 2)
    team.patterns["tokyo"] = "n"
    assert since(team.refresh()) == (1, {night(3)})
    team.write("suites/weather.yaml", team.read("suites/weather.yaml").replace("tokyo:", "japan:"))
    team.patterns["tokyo"] = "...n"  # its screening is lucky
    for _ in range(2):
        assert since(team.refresh()) == (1, {night(3)})
    team.patterns.clear()
    quiet(team, 2)
    assert "No open fall or change" in team.shown()


def test_merged_shards_keep_a_shift_across_a_suite_until_it_is_accepted(team):
    team.adopt("tokyo", "oslo", hold=["format"])

    def merged():
        for n in (1, 2):
            team.write(f"{n}.json", team.refresh("--shard", f"{n}/2", again=n == 2).report)
        return team.reported("merge", "1.json", "2.json", "--history", "history")

    team.patterns = dict.fromkeys(["tokyo", "oslo"], "f")
    assert since(merged()) == (1, {night(1)})
    team.patterns = dict.fromkeys(["tokyo", "oslo"], "...f")
    assert since(merged()) == (1, {night(1)})
    assert "weather @ p changed its behaviour" in team.shown()
    assert since(team.refresh()) == (1, {night(1)})
    assert team.invary("accept", "--cassettes", ".invary/refresh").code == 0
    ran = team.refresh("--samples", 10)
    assert ran.code == 0 and "Recovered" not in ran.out and "No open fall or change" in team.shown()


@pytest.mark.parametrize(("then", "named"), [("f", (1, {night(9)})), (".", (0, set()))])
def test_what_one_night_of_many_may_show_by_chance_is_decided_on_the_next(team, then, named):
    team.adopt("tokyo", hold=["format"]), quiet(team, 8)
    before, team.patterns["tokyo"], team.server.served_model = team.snapshot("cassettes"), "f", "2"
    ran = team.refresh()
    assert (ran.code, team.snapshot("cassettes")) == (0, before) and "May have changed" in ran.out
    team.patterns["tokyo"] = then
    assert since(team.refresh()) == named
