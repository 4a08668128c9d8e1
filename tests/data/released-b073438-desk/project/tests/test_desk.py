import sqlite3
from pathlib import Path

from desk import file_ticket


def test_the_team_is_stored(tmp_path):
    ticket = file_ticket("charged twice", tmp_path / "own.db")["ticket"]
    rows = sqlite3.connect(tmp_path / "own.db").execute("select id, team from tickets").fetchall()
    assert rows == [(ticket, "billing")]


def test_flaky(tmp_path):
    """A count stands in for a race, so that it fails every seventh time on any machine."""
    assert file_ticket("the parcel is late", tmp_path / "own.db")["team"] == "shipping"
    with Path("runs").open("a") as runs:
        runs.write("x")
        assert runs.tell() % 7
