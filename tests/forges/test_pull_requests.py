"""The comment, the annotations, the summary and the outputs, through the real entry point."""

import json
import os
import shutil
import time

import pytest
from forges.hub import ACTIONS_BOT, Refusal
from forges.runner import BAD, CASES
from junitparser import Failure, JUnitXml


def test_one_comment_follows_a_regression_a_second_push_and_the_fix(regressed):
    team, hub = regressed, regressed.hub
    job = team.pull_request()
    assert (job.code, job.outputs["verdict"], job.outputs["regressions"]) == (1, "fail", "1")
    assert team.comment.startswith("## ❌ Invary **FAIL**: 1 regression")
    for expected in ("weather / tokyo / plain @ local", "was 3/3", "valid_json", "Replayed from"):
        assert expected in team.comment and expected in job.summary
    assert "`invary show weather --case tokyo --provider local`" in team.comment
    (error,) = job.commands("error")
    line = team.project.read("suites/weather.yaml").split("\n").index("  tokyo:") + 1
    assert (error.properties["file"], error.properties["line"]) == (
        "suites/weather.yaml",
        str(line),
    )
    cases = [case for suite in JUnitXml.fromstring(job.report("junit").encode()) for case in suite]
    assert [[type(r) for r in case.result] for case in cases] == [[Failure], []]

    team.record(tokyo=BAD, paris=BAD)
    team.push()
    assert team.pull_request().outputs["regressions"] == "2"
    assert "2 regressions" in team.comment

    team.record()
    team.push()
    job = team.pull_request()
    assert (job.code, job.outputs["verdict"], job.commands()) == (0, "pass", [])
    assert "resolved" in team.comment and "valid_json" not in team.comment
    team.pull_request()
    assert [write.split()[0] for write in hub.writes] == ["POST", "PATCH", "PATCH"]


def test_a_clean_run_posts_nothing_and_fetches_no_unchanged_file(team):
    team.push()
    job = team.pull_request()
    assert (job.code, team.hub.writes) == (0, [])
    assert "PASS" in job.summary
    assert not [request for request in team.hub.requests if request.endswith((".json", ".yaml"))]


def test_the_comment_is_found_on_a_later_page_and_copies_of_its_marker_are_left_alone(regressed):
    team, hub = regressed, regressed.hub
    team.pull_request()
    own = hub.comments.pop()
    for login in ["mallory", "other-app[bot]", *["dev"] * 230]:
        hub.add(hub.comments, login, on=own["on"], body=own["body"] if login != "dev" else "ok")
    hub.comments.append(own)
    team.pull_request()
    assert hub.writes[-1] == f"PATCH issues/comments/{own['id']}"
    assert len(hub.comments) == 233


@pytest.mark.parametrize("login", ["release-robot", "our-app[bot]"])
def test_a_personal_or_an_apps_token_edits_its_own_comment(regressed, login):
    team, hub = regressed, regressed.hub
    hub.login = login
    team.pull_request()
    own = hub.comments[0]
    hub.add(hub.comments, ACTIONS_BOT, on=own["on"], body=own["body"])
    hub.comments.reverse()
    team.pull_request()
    assert hub.writes[-1] == f"PATCH issues/comments/{own['id']}"


def test_each_job_keeps_its_own_comment(regressed):
    regressed.pull_request()
    regressed.pull_request(env={"GITHUB_JOB": "other"})
    regressed.pull_request({"job-key": '{"os": "windows"}'})
    regressed.pull_request({"job-key": "null"})
    assert len(regressed.hub.comments) == 3


def test_a_fork_replays_and_its_refused_comment_is_a_warning(regressed):
    regressed.hub.permissions = {"contents": "read", "pull-requests": "read"}
    regressed.provider.seen.clear()
    job = regressed.pull_request()
    assert (job.code, regressed.hub.comments, regressed.provider.seen) == (1, [], [])
    assert "pull-requests: write" in job.said("warning")
    assert "valid_json" in job.summary and "valid_json" in job.said("error")
    assert len(regressed.hub.writes) == 1  # a refusal for want of permission is not tried again


def test_the_comment_and_the_annotations_can_be_switched_off(regressed):
    job = regressed.pull_request({"comment": "false", "annotations": "false", "junit": ""})
    assert (job.code, job.commands(), regressed.hub.writes, job.outputs["junit"]) == (1, [], [], "")


def test_fail_on_never_still_reports(regressed):
    job = regressed.pull_request({"fail-on": "never"})
    assert (job.code, job.outputs["verdict"], job.commands("error")) == (0, "fail", [])
    assert "valid_json" in job.said("warning") and "valid_json" in regressed.comment


def test_subfolders_of_the_workspace_and_the_repository_on_enterprise_server(new_team, stages):
    team = new_team("apps/天气 bot", api_prefix="/api/v3").adopt(stages["accepted"])
    inputs = {"working-directory": "code/apps/天气 bot", "junit": "out/j.xml"}
    job = team.pull_request(inputs, path="code")
    assert job.outputs["regressions"] == "1" and "1 regression" in team.comment
    assert job.commands("error")[0].properties["file"] == "apps/天气 bot/suites/weather.yaml"
    assert job.outputs["junit"] == "code/apps/天气 bot/out/j.xml" and job.report("junit")


def test_a_changed_served_model_is_worth_a_comment(team):
    team.provider.served_model = "constructed-2"
    team.record()
    team.accept()
    team.push()
    assert team.pull_request().code == 0
    assert "now serves `constructed-2`, was `constructed-1`" in team.comment


def test_rate_limits_and_outages_are_waited_out(regressed):
    regressed.hub.mishaps = [
        ("GET git/commits", Refusal(502, "Bad Gateway")),
        ("POST issues", Refusal(403, "secondary rate limit", {"retry-after": 1})),
    ]
    job = regressed.pull_request()
    assert (job.code, job.commands("warning"), len(regressed.hub.comments)) == (1, [], 1)


def test_a_limit_that_lasts_an_hour_is_not_waited_for(regressed):
    spent = {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time()) + 3600}
    regressed.hub.mishaps = [("GET issues", Refusal(403, "API rate limit exceeded", spent))]
    job = regressed.pull_request()
    assert job.code == 1 and "That is a rate limit" in job.said("warning")


def test_a_broken_suite_is_an_error_on_its_line_and_replaces_the_comment(regressed):
    regressed.pull_request()
    regressed.project.write("suites/weather.yaml", "kind: contract\nsampels: 3\ncases: {}\n")
    regressed.push()
    job = regressed.pull_request()
    assert (job.code, job.outputs["verdict"], job.outputs["json"]) == (2, "inconclusive", "")
    (error,) = job.commands("error")
    assert (error.properties["file"], error.properties["line"]) == ("suites/weather.yaml", "2")
    assert "Did you mean `samples`?" in regressed.comment and "INCONCLUSIVE" in job.summary


def test_a_missing_recording_does_not_pass(team):
    team.project.contract({**CASES, "oslo": {"input": "Weather in Oslo?"}})
    team.push()
    job = team.pull_request()
    assert (job.code, job.outputs["verdict"]) == (2, "inconclusive")
    assert "--mode missing" in job.said("error") and "--mode missing" in team.comment


@pytest.mark.parametrize("event", ["push", "schedule", "workflow_dispatch"])
def test_other_events_go_by_their_own_baseline_and_never_call_github(team, stages, event):
    team.adopt(stages["regressed"], "main")
    job = team.job(event, {"github-token": ""})
    assert (job.code, job.outputs["regressions"], team.hub.requests) == (1, "1", [])


def test_pull_request_target_refuses_live_modes_and_says_what_it_checked_out(regressed):
    regressed.provider.seen.clear()
    job = regressed.pull_request({"mode": "live"}, "pull_request_target")
    assert (job.code, regressed.provider.seen) == (2, [])
    assert "refused under `pull_request_target`" in job.said("error")
    assert "were not tested" in regressed.pull_request({}, "pull_request_target").said("warning")
    head = regressed.hub.git.resolve("topic")
    job = regressed.pull_request({}, "pull_request_target", checkout=head)
    assert (job.code, job.commands("warning")) == (1, [])


def test_shards_merge_into_one_verdict_and_one_comment(team):
    team.record(tokyo=BAD, paris=BAD)
    team.push()
    quiet = {"comment": "false", "fail-on": "never"}
    shards = [team.pull_request({"shard": f"{n}/2", **quiet}) for n in (1, 2)]
    assert [shard.code for shard in shards] == [0, 0]
    files = {f"shards/{n}.json": json.loads(shard.report()) for n, shard in enumerate(shards)}
    job = team.pull_request({"merge": "shards/*.json"}, files=files)
    assert (job.code, job.outputs["regressions"]) == (1, "2") and "2 regressions" in team.comment
    shutil.rmtree(team.project.root / "suites")
    team.push()
    job = team.pull_request({"merge": "shards/*.json"}, files=files)
    assert job.code == 1 and "Add actions/checkout" in job.said("warning")
    job = team.pull_request({"merge": "shards/0.json"}, files=files)
    assert job.code == 2 and "shard 2/2 is missing" in job.said("error")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root's files need to be handed over")
def test_files_that_root_writes_belong_to_the_workspaces_owner(team):
    launch = team.launch

    def as_in_a_container(folder, *arguments):
        for path in (folder / "workspace", *(folder / "workspace").rglob("*")):
            os.chown(path, 1001, 121)
        return launch(folder, *arguments)

    team.launch = as_in_a_container
    job = team.job("push", {"mode": "record"})
    assert job.code == 0 and job.report()
    assert {(p.stat().st_uid, p.stat().st_gid) for p in job.workspace.rglob("*")} == {(1001, 121)}
