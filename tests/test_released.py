"""What a released commit stored, reported and exited with still holds."""

import json
import re
import shutil
import subprocess

import pytest
from support.endpoint import calls, says
from support.project import REPOSITORY, clean_environment

from invary_ci.calls.cassette_file import parse_cassette

RELEASES = {name: REPOSITORY / f"tests/data/released-{name}" for name in ("aa78502", "b073438")}
COMMANDS = {
    (release, name): command
    for release, folder in RELEASES.items()
    for name, command in json.loads((folder / "commands.json").read_text("utf-8")).items()
}
STORED = ("cassettes", "baselines", "worse", "blamed", "nights", "shards")
# docs/contributing/formats.md lets the words that are meant for people change.
PROSE = {"warnings", "advice", "note", "remedy"}
# b073438 wrote these lists from sets, in an order that differed from run to run.
UNORDERED = {"reach"}
# The results that only a rule of aa78502 decided, by command. CHANGELOG.md gives their step.
UNDECIDED = {
    ("aa78502", "worse"): {("weather", "falls", "plain"), ("labels", "stated", "case:lower")},
    ("aa78502", "never"): {("weather", "falls", "plain")},
}


def lost(old, new, at="$"):
    """Where `new` lacks or changes something of `old`. It may have more keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old:
            if key not in new:
                yield f"{at}.{key} is gone"
            elif key in UNORDERED and isinstance(old[key], list) and isinstance(new[key], list):
                yield from lost(sorted(old[key]), sorted(new[key]), f"{at}.{key}")
            elif key not in PROSE:
                yield from lost(old[key], new[key], f"{at}.{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from lost(*pair, f"{at}[{index}]")
    elif old != new:
        yield f"{at} was {old!r}, and is {new!r}"


def restore(project, release):
    shutil.copytree(RELEASES[release] / "project", project.root, dirs_exist_ok=True)


def stored_report(release, name):
    return json.loads((RELEASES[release] / f"reports/{name}.json").read_text("utf-8"))


def commit_and_worsen(project):
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Record"]):
        subprocess.run([*git, *arguments], cwd=project.root, env=clean_environment(), check=True)
    shutil.copytree(project.root / "worse", project.root / "cassettes", dirs_exist_ok=True)


@pytest.mark.parametrize(
    ("release", "name"), [k for k in COMMANDS if "prints" not in COMMANDS[k] and k not in UNDECIDED]
)
def test_the_exit_code_and_the_report_are_kept(project, release, name):
    restore(project, release)
    command, before = COMMANDS[release, name], project.snapshot(*STORED)
    ran = project.reported(*command["arguments"])
    assert ran.code == command["exit_code"], ran.text
    assert list(lost(stored_report(release, name), ran.report)) == []
    assert project.snapshot(*STORED) == before


@pytest.mark.parametrize(("release", "name"), UNDECIDED)
def test_a_result_that_an_old_rule_decided_asks_for_samples_and_the_rest_is_kept(
    project, release, name
):
    restore(project, release)
    ran = project.reported(*COMMANDS[release, name]["arguments"])
    assert ran.code == (COMMANDS[release, name]["exit_code"] or 2), ran.text
    for old, new in zip(stored_report(release, name)["results"], ran.results, strict=True):
        if (old["suite"], old["case"], old["variant"]) in UNDECIDED[release, name]:
            assert new["samples"] == old["samples"]
            assert "--mode missing" in new["problem"]["remedy"]
        else:
            assert list(lost(old, new)) == []


@pytest.mark.parametrize(("release", "name"), [k for k in COMMANDS if "prints" in COMMANDS[k]])
def test_the_facts_that_a_command_printed_are_kept(project, release, name):
    restore(project, release)
    if name == "diff":
        commit_and_worsen(project)
    command, before = COMMANDS[release, name], project.snapshot(*STORED)
    ran = project.invary(*command["arguments"])
    assert ran.code == command["exit_code"], ran.text
    for text in ((RELEASES[release] / f"reports/{name}.txt").read_text("utf-8"), ran.out):
        assert [fact for fact in command["prints"] if fact not in text] == [], text
    assert project.snapshot(*STORED) == before


@pytest.mark.parametrize("release", RELEASES)
def test_accepting_again_needs_no_recording_and_changes_no_verdict(project, release):
    restore(project, release)
    cassettes = project.snapshot("cassettes")
    accepted = project.invary("accept")
    assert accepted.code == 0, accepted.text
    after = project.run()
    now = project.snapshot("cassettes")
    assert (after.code, now.keys()) == (0, cassettes.keys())
    # Each gains a digest, those of code gain its outcomes, and all keep what they held.
    for name in now:
        old, new = (parse_cassette(each[name].decode(), name) for each in (cassettes, now))
        assert (new.interactions, new.former_requests) == (old.interactions, old.former_requests)
        assert new.state == "recorded"
        if name.startswith(("cassettes/app-", "cassettes/own-tests/", "cassettes/refunds/")):
            assert any(sample.outcome for sample in new.samples.values())
    changed = {
        (new["suite"], new["case"]): new["change"]
        for old, new in zip(
            stored_report(release, "accepted")["results"], after.results, strict=True
        )
        if (old["status"], old["change"]) != (new["status"], new["change"])
    }
    # Accepting settles a suspect result, and a finding that was only advisory.
    settled = {("weather", "slips"), ("weather", "wobbles"), ("replies", "faulty")}
    assert changed == (dict.fromkeys(settled, "known") if release == "b073438" else {})


def test_an_edit_by_hand_shows_beside_the_base_and_a_later_recording_does_not(project):
    restore(project, "b073438")
    commit_and_worsen(project)
    restore(project, "b073438")
    edits = {
        "atlantis": lambda calls: calls[0]["body"].update(string=calls[0]["body"]["string"] + " "),
        "flaky": lambda calls: calls[0]["invary"].update(latency_ms=12345),
        "open": lambda calls: [each["invary"].update(run=9) for each in calls],
    }
    for case, change in edits.items():
        data = json.loads(project.read(name := f"cassettes/weather/constructed/{case}.json"))
        change([each["response"] for each in data["interactions"]])
        project.write(name, json.dumps(data).encode())
    ran = project.run("weather", "--base", "HEAD")
    edited = {each["file"].rpartition("/")[2] for each in ran.report["lapses"]}
    assert (ran.code, edited) == (2, {"atlantis.json", "flaky.json"}), ran.text


def test_an_edit_shows_beside_the_base_also_under_todays_format_with_no_digest(project):
    restore(project, "b073438")
    assert project.invary("accept", "weather").code == 0
    data = json.loads(project.read(name := "cassettes/weather/constructed/atlantis.json"))
    commit_and_worsen(project)
    data["metadata"]["digest"] = "*"
    data["interactions"][0]["response"]["body"]["string"] += " "
    project.write(name, json.dumps(data).encode())
    ran = project.run("weather", "--case", "atlantis", "--base", "HEAD")
    assert (ran.code, [each["file"] for each in ran.report["lapses"]]) == (2, [name]), ran.text


def test_the_history_opens_whole(project):
    restore(project, "b073438")
    ran = project.invary("history", "--history", "nights", "--html", "history.html")
    assert (ran.code, ran.err) == (0, ""), ran.text
    counts = re.compile(r"^ +(\d{4}-\d\d-\d\d) +(\d+/\d+)", re.MULTILINE)
    stored = counts.findall((RELEASES["b073438"] / "reports/history.txt").read_text("utf-8"))
    assert (len(stored), counts.findall(ran.out)) == (21, stored)
    assert "2026-01-06" in project.read("history.html")


def test_a_new_night_goes_on_from_the_stored_ones(project, endpoint):
    def model(seen):
        if seen.text == "night falls":
            return calls("{'location': 'Tokyo'}")
        return calls({"location": "Tokyo"}) if "tools" in seen.body else says("Cat")

    restore(project, "b073438")
    server = endpoint(model)
    server.served_model = "constructed"
    project.write("invary.yaml", re.sub(r"http:\S+", server.url, project.read("invary.yaml")))
    series, nights = project.snapshot("nights/series"), project.snapshot("nights/nights")
    ran = project.reported("refresh", "nightly", "--history", "nights", "--night", "2026-01-08")
    assert ran.code == 1, ran.text
    assert ran.result(case="falls")["fall"]["since"] == "2026-01-06"
    assert series
    assert project.snapshot("nights/series") == series
    assert project.snapshot("nights/nights").items() > nights.items()


def test_the_comparison_sees_a_lost_key_and_lets_a_new_one_through():
    assert list(lost({"a": [{"b": 1}]}, {"a": [{"b": 1, "c": 2}]})) == []
    assert list(lost({"a": [{"b": 1}]}, {"a": [{}]})) == ["$.a[0].b is gone"]
