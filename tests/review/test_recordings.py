import pytest
from msgspec.structs import replace

from invary_ci.calls.cassette import Cassette, Interaction, Slot
from invary_ci.calls.cassette_file import write_cassette
from invary_ci.gate.evidence import Origin
from invary_ci.kinds.loader import load_suites
from invary_ci.project.config import load_project
from invary_ci.review.base import Base, Sides
from invary_ci.review.recordings import edited_cassettes

# Constructed, as is every call below.
CALL = Interaction(
    Slot("plain", 0), "http://127.0.0.1:1/v1", b"asked", 200, "text/plain", b"said", "2026-01", 9
)
ANEW = {"sent": b"other", "recorded_at": "2026-02", "origin": Origin(run=1)}


def review(project, changes):
    """With a case for each change. Gives what is listed, and the base's files that were read."""
    cases = {f"c{number:02}": {"input": "x"} for number in range(len(changes))}
    project.write("suites/s.yaml", {"kind": "contract", "providers": ["kimi"], "cases": cases})
    write_cassette(project.root / "old.json", Cassette([CALL]))
    for case, change in zip(cases, changes, strict=True):
        write_cassette(
            project.root / f"cassettes/s/kimi/{case}.json", Cassette([replace(CALL, **change)])
        )
    read = []

    def fetch(name):
        read.append(name)
        return (project.root / "old.json").read_bytes()

    loaded = load_project(project.root)
    sides = Sides(Base({}, {}, fetch, blob=lambda name: "0" * 40), loaded)
    return list(edited_cassettes(sides, *load_suites(loaded))), read


@pytest.mark.parametrize(
    ("change", "is_listed"),
    [
        ({"sent": b"other"}, True),
        ({"body": b"other"}, True),
        ({"url": "http://127.0.0.1:1/v2"}, True),
        ({"url": "http://127.0.0.1:2/v1"}, False),
        ({}, False),
        (ANEW, False),
    ],
)
def test_a_call_that_differs_and_was_not_made_again_is_listed(project, change, is_listed):
    assert len(review(project, [change])[0]) == is_listed


def test_one_edit_among_many_new_recordings_is_found_with_few_reads(project):
    (found,), read = review(project, [ANEW] * 30 + [{"body": b"other"}])
    assert "in at least 1 cassette of `s`" in found.what and len(read) == 10
    assert found.file == "cassettes/s/kimi/c30.json"
