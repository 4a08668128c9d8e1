"""A report is never written over what is needed, and an earlier one never outlasts an error."""

import pytest
from support.endpoint import calls, completion

from invary_ci.common.errors import InvaryError
from invary_ci.operations.destinations import claim_destinations

REPORTS = {"--json": "r.json", "--junit": "r.xml", "--markdown": "r.md", "--html": "r.html"}
FLAGS = [word for pair in REPORTS.items() for word in pair]


@pytest.fixture
def server(project, endpoint):
    server = endpoint(lambda _: calls({"location": "Tokyo"}))
    project.providers(p=server)
    project.write("prompts/system.md", "Be brief.")
    project.contract(system={"file": "../prompts/system.md"}, samples=1)
    return server


@pytest.mark.parametrize(
    ("name", "refused"),
    [
        ("invary.yaml", True),
        ("invariants.yaml", True),
        ("suites/new.yaml", True),
        ("suites/tools/t.json", True),
        ("out/../baselines/w.json", True),
        ("cassettes/w/p/c.json", True),
        ("other/baselines/w.json", True),
        ("link.json", True),
        ("agent.py", True),
        ("suites/report.json", False),
        ("cassettes/report.json", False),
        ("notes.md", False),
        ("/dev/null", False),
    ],
)
def test_what_a_report_may_replace(project, name, refused):
    files = ["invary.yaml", "suites/tools/t.json", "baselines/w.json", "cassettes/w/p/c.json"]
    files += ["other/invary.yaml", "other/baselines/w.json", "agent.py", "notes.md", "out/x"]
    for file in files:
        project.write(file, "kept")
    (project.root / "link.json").symlink_to("baselines/w.json")
    if refused:
        with pytest.raises(InvaryError, match="`--json` would write over"):
            claim_destinations({"--json": project.root / name}, project.root)
    else:
        claim_destinations({"--json": project.root / name}, project.root)
    assert {project.read(file) for file in files} == {"kept"}


@pytest.mark.parametrize(
    "words",
    [
        "run --mode live --json suites/weather.yaml",
        "run --mode live --markdown prompts/system.md",
        "run --mode live --json r --junit r",
        "refresh --html invary.yaml",
        "fuzz weather --markdown prompts/system.md",
        "check --trace t.json --json t.json",
    ],
)
def test_the_refusal_comes_before_any_call(project, server, words):
    project.write("t.json", completion(calls({})))
    before = project.snapshot(".")
    ran = project.invary(*words.split())
    assert (ran.code, server.seen, project.snapshot(".")) == (2, [], before)
    assert "would write over" in ran.err


def test_an_error_leaves_no_earlier_report(project, server):
    assert project.invary("run", "--mode", "record", *FLAGS).code == 0
    written = {name: project.read(name) for name in REPORTS.values()}

    def left_by(*words):
        for name, text in written.items():
            project.write(name, text.encode())
        code = project.invary(*words).code
        return code, [name for name in written if (project.root / name).exists()]

    assert left_by("run", "--dry-run", *FLAGS) == (0, list(written))
    assert left_by("run", "no-such-suite", *FLAGS) == (2, [])
    assert left_by("run", "--sampels", "2", *FLAGS) == (2, [])
    assert left_by("merge", "absent.json", *FLAGS) == (2, [])
    assert left_by("merge", "r.json", *FLAGS) == (2, ["r.json"])
    assert left_by("merge", "r.json", "--typo", *FLAGS) == (2, ["r.json"])
