"""What may end a named fall, and what may not, against a constructed model."""

import json
import re
import shlex
import shutil

import pytest
from support.nightly import Nightly, night, quiet

# Its screening passes, so only a history that remembers the fall can fail such a night.
LUCKY = "....xxxx"


@pytest.fixture
def team(tmp_path, endpoint, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    team = Nightly(tmp_path / "project", endpoint(None))
    team.providers({"concurrency": 1}, p=team.server)
    team.cities("tokyo", "oslo")
    team.run("--mode", "record", "--samples", 10)
    team.invary("accept")
    quiet(team, 4)
    return team


def fall(team):
    team.patterns["tokyo"] = "xxx."
    ran = team.refresh()
    assert ran.code == 1
    team.patterns["tokyo"] = LUCKY
    return ran


def shown(team):
    return team.invary("history", "--history", "history").out


def copy(team, source, target):
    shutil.copytree(team.root / source, team.root / target, dirs_exist_ok=True)


@pytest.mark.parametrize("later", [(True,), (False, False)], ids=["next night", "same night"])
def test_a_branch_that_never_knew_of_a_fall_does_not_end_it(team, later):
    copy(team, "history", "other")
    fall(team)
    for is_later in later:
        assert team.refresh(history="other", again=not is_later).code == 0
    copy(team, "other", "history")
    assert "1 fall still named" in shown(team)
    assert "recovered" not in shown(team)
    assert team.refresh().result(case="tokyo")["fall"]["since"] == night(5)


def test_a_branch_that_saw_the_recovery_ends_it(team):
    fall(team)
    copy(team, "history", "other")
    team.patterns.clear()
    assert team.refresh(history="other").code == 0
    copy(team, "other", "history")
    assert "No open fall or change" in shown(team)
    assert f"last named on {night(5)}" in shown(team)
    team.patterns["tokyo"] = LUCKY
    quiet(team, 1)


def lower_rate(team):
    team.cities("tokyo", "oslo", pass_rate=0.2)


def switch_off(team):
    checks = ("valid_json", "required_fields", "arg_types", "no_schema_drift", "arg_values")
    team.write("invariants.yaml", {"checks": dict.fromkeys(checks, "off")})


def other_prompt(team):
    team.cities("tokyo", "oslo", system="Be kind.")
    team.patterns.clear()


@pytest.mark.parametrize("again", [False, True])
@pytest.mark.parametrize("edit", [lower_rate, switch_off, other_prompt])
def test_a_fall_that_an_edit_ended_is_back_when_the_edit_is_undone(team, edit, again):
    fall(team)
    edit(team)
    ran = team.refresh(again=again)
    assert ran.code == 0
    assert again or "If that is undone" in ran.out
    quiet(team, 1)

    team.cities("tokyo", "oslo")
    (team.root / "invariants.yaml").unlink(missing_ok=True)
    team.patterns["tokyo"] = LUCKY
    assert team.refresh().result(case="tokyo")["fall"]["since"] == night(5)
    team.patterns.clear()
    ran = team.refresh()
    assert (ran.code, "Recovered" in ran.out, "undone" in ran.out) == (0, True, False)
    team.patterns["tokyo"] = LUCKY
    quiet(team, 1)


def test_a_higher_bar_brings_back_no_fall_that_recovered_under_its_own(team):
    team.cities("tokyo", "oslo", pass_rate=0.9)
    fall(team)
    team.patterns.clear()
    quiet(team, 1)
    team.cities("tokyo", "oslo")
    team.patterns["tokyo"] = LUCKY
    quiet(team, 1)


def drift_and_half_recover(team):
    cities = [f"city{n}" for n in range(12)]
    team.cities(*cities)
    team.record_and_accept()
    quiet(team, 2)
    team.patterns = dict.fromkeys(cities, "x" + "." * 99)
    assert team.refresh().report["drift"]
    team.patterns = dict.fromkeys(cities[:5], "x" + "." * 99)  # too few to be named alone
    return cities


def test_a_drift_that_a_lower_bar_ended_is_back_with_the_bar(team):
    cities = drift_and_half_recover(team)
    team.cities(*cities, pass_rate=0.5)
    quiet(team, 1)
    team.cities(*cities)
    for _ in range(2):
        assert team.refresh().report["drift"][0]["since"] == night(7)
    assert shown(team).count("began a broad drift") == 2  # as still named, and as what happened
    team.patterns.clear()
    assert 0 in [team.refresh().code for _ in range(3)]
    quiet(team, 1)


def rename_case(team):
    team.contract({"japan": {"input": "tokyo weather?"}, "oslo": {"input": "oslo weather?"}})


def rename_provider(team):
    team.providers({"concurrency": 1}, q=team.server)


def rename_suite(team):
    (team.root / "suites/weather.yaml").rename(team.root / "suites/sky.yaml")
    (team.root / "baselines/weather.json").unlink()
    assert team.record_and_accept().code == 0


@pytest.mark.parametrize("rename", [rename_case, rename_provider, rename_suite])
def test_a_fall_goes_on_under_a_new_name(team, rename):
    fall(team)
    rename(team)
    first = team.refresh()
    assert first.code == 1 or "a fall of weather / tokyo / plain @ p" in first.out
    ran = team.refresh()
    assert [r["fall"]["since"] for r in ran.results if "fall" in r] == [night(5)]
    assert "never recovered" not in ran.out
    assert "1 fall still named" in shown(team)
    team.patterns.clear()
    quiet(team, 1)
    assert "No open fall or change" in shown(team)


def test_a_renamed_provider_keeps_its_nights_and_its_drift(team):
    drift_and_half_recover(team)
    rename_provider(team)
    for _ in range(2):
        (drift,) = team.refresh().report["drift"]
        assert (drift["provider"], drift["since"]) == ("q", night(7))
    team.patterns.clear()
    assert 0 in [team.refresh().code for _ in range(4)]
    quiet(team, 1)


def test_a_deleted_fall_is_told_for_a_month_and_a_filtered_one_is_not(team):
    fall(team)
    assert "never recovered" not in team.refresh("--case", "oslo").out
    team.cities("oslo", "rome")
    assert team.invary("accept", "--case", "tokyo").code == 0
    for _ in range(2):
        ran = team.refresh()
        assert (ran.code, "never recovered" in ran.out) == (0, True)
    team.nights += 30
    assert "never recovered" not in team.refresh().out


@pytest.mark.parametrize(
    ("part", "old", "new"),
    [("series", '"tokyo"', '"kyoto"'), ("nights", '"passed":[3', '"passed":[2')],
)
def test_an_edited_file_is_refused_before_any_call(team, part, old, new):
    path = min((team.root / "history" / part).iterdir())
    path.write_text(path.read_text().replace(old, new))
    ran = team.refresh()
    assert (ran.code, team.asked) == (2, {})
    assert f"{path.name}: was edited" in ran.err


def test_a_reformatted_or_copied_file_is_not_an_edited_one(team):
    fall(team)
    for path in list(team.root.glob("history/*/*.json")):
        text = json.dumps(json.loads(path.read_text()), indent=2, sort_keys=True)
        for target in (path, path.with_name(f"0-copy-{path.name[:10]}.json")):
            target.write_bytes(text.replace("\n", "\r\n").encode())
    assert team.refresh().result(case="tokyo")["fall"]["since"] == night(5)
    assert len(team.rows()) == 6


@pytest.mark.parametrize("flags", [(), ("--max-calls=9",)], ids=["whole", "cut short"])
def test_the_advised_acceptance_takes_only_what_fell(team, flags):
    fall(team)
    team.patterns = {"tokyo": "xxx.", "oslo": "x" + "." * 99}
    before = team.read("cassettes/weather/p/oslo.json")
    advice = team.refresh(*flags).out.split("if this is the new normal")[1]
    commands = re.findall(r"with invary (.*?)(?:, and|$)", advice, re.MULTILINE)
    assert len(commands) == 1 + len(flags)
    assert [team.invary(*shlex.split(words)).code for words in commands][-1] == 0
    assert team.read("cassettes/weather/p/oslo.json") == before
    ran = team.refresh()
    assert (ran.code, ran.result(case="oslo")["trend"]["nights"]) == (0, 6)


def test_a_night_in_the_future_is_pointed_out(team):
    ran = team.invary("refresh", "--history=history", "--night=2962-01-01")
    assert "2962-01-01 is in the future" in ran.out
