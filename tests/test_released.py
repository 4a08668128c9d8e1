"""What a released commit stored, reported and exited with still holds."""

import json
import shutil

import pytest
from support.project import REPOSITORY

RELEASED = REPOSITORY / "tests/data/released-aa78502"
COMMANDS = json.loads((RELEASED / "commands.json").read_text())
# docs/compatibility.md lets the words that are meant for people change.
PROSE = {"warnings", "advice", "note", "remedy"}


def lost(old, new, at="$"):
    """Where `new` lacks or changes something of `old`. It may have more keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old:
            if key not in new:
                yield f"{at}.{key} is gone"
            elif key not in PROSE:
                yield from lost(old[key], new[key], f"{at}.{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from lost(*pair, f"{at}[{index}]")
    elif old != new:
        yield f"{at} was {old!r}, and is {new!r}"


@pytest.fixture
def released(project):
    shutil.copytree(RELEASED / "project", project.root, dirs_exist_ok=True)
    return project


@pytest.mark.parametrize("name", COMMANDS)
def test_the_exit_code_and_the_report_are_kept(released, name):
    before = released.snapshot("cassettes", "baselines", "worse")
    ran = released.reported(*COMMANDS[name]["arguments"])
    assert ran.code == COMMANDS[name]["exit_code"], ran.text
    stored = json.loads((RELEASED / f"reports/{name}.json").read_text("utf-8"))
    assert list(lost(stored, ran.report)) == []
    assert released.snapshot("cassettes", "baselines", "worse") == before


def test_accepting_again_needs_no_recording_and_changes_no_verdict(released):
    cassettes, before = released.snapshot("cassettes"), released.run()
    assert released.invary("accept").code == 0
    after = released.run()
    assert (after.code, released.snapshot("cassettes")) == (0, cassettes)
    assert [r["change"] for r in after.results] == [r["change"] for r in before.results]


def test_the_comparison_sees_a_lost_key_and_lets_a_new_one_through():
    assert list(lost({"a": [{"b": 1}]}, {"a": [{"b": 1, "c": 2}]})) == []
    assert list(lost({"a": [{"b": 1}]}, {"a": [{}]})) == ["$.a[0].b is gone"]
