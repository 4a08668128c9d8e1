"""Suites in subfolders, and the paths of reports, as the action meets them."""

from forges.runner import CASES


def move(team, old, new):
    team.project.write(new, team.project.read(old))
    (team.project.root / old).unlink()


def test_a_moved_suite_is_no_removed_suite(team):
    team.project.write("suites/worlds/shop.yaml", "tools: {}\n")
    team.project.write("suites/worlds/notes.yaml", "note: 请尽快批准\n".encode("gbk"))
    team.push("main")
    move(team, "suites/weather.yaml", "suites/team/a/weather.yaml")
    team.push()
    job = team.pull_request()
    assert job.code == 0 and "For review" not in job.summary


def test_a_suite_in_a_subfolder_of_the_base_is_compared(team):
    move(team, "suites/weather.yaml", "suites/team/weather.yaml")
    team.project.contract(CASES, name="team/deep/second")
    team.push("main")
    (team.project.root / "suites/team/deep/second.yaml").unlink()
    team.project.contract({"tokyo": CASES["tokyo"]}, name="team/weather")
    team.push()
    summary = team.pull_request().summary
    assert "removed the suite `second`" in summary
    assert "removed the case `weather / paris`" in summary


def test_a_report_replaces_no_baseline(team):
    team.push()
    job = team.pull_request({"json": "baselines/weather.json"})
    assert job.code == 2 and "`json` would write over a baseline" in job.said("error")


def test_a_broken_input_leaves_no_earlier_report(team):
    team.push()
    earlier = {"invary-reports/report.json": team.pull_request().report()}
    job = team.pull_request({"mode": "replya"}, files=earlier)
    assert job.code == 2 and not (job.workspace / "invary-reports/report.json").exists()
