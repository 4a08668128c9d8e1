"""Each outcome of `mode: refresh`."""

import pytest
import yaml
from forges.runner import BAD
from support.endpoint import error


def refresh(team, **inputs):
    return team.job("schedule", {"mode": "refresh", **inputs})


def proposal(team):
    (pull,) = [pull for pull in team.hub.pulls if pull is not team.pull]
    return pull


def changed_files(team):
    return team.hub.git("diff", "--name-only", "main", proposal(team)["head"]["ref"]).split("\n")


@pytest.fixture
def swapped(team):
    team.provider.served_model = "constructed-2"
    return team


def test_no_change_makes_no_commit_and_no_noise(team):
    job = refresh(team)
    assert (job.code, job.commands(), team.hub.writes) == (0, [], [])
    assert team.provider.seen


def test_an_improvement_is_proposed_with_only_its_files(new_team, stages):
    team = new_team("app").adopt(stages["accepted"], "main")
    job = refresh(team, **{"working-directory": "app"})
    assert (job.code, job.outputs["pull-request"]) == (0, str(proposal(team)["number"]))
    assert changed_files(team) == [
        "app/baselines/weather.json",
        "app/cassettes/weather/local/tokyo.json",
    ]
    assert "`weather / tokyo / plain @ local` improved" in proposal(team)["body"]
    team.hub.git("update-ref", "refs/heads/topic", proposal(team)["head"]["ref"])
    assert team.pull_request({"working-directory": "app", "fail-on": "any"}).code == 0


def test_one_pull_request_rolls_on_and_closes_when_the_change_is_gone(swapped):
    team, hub = swapped, swapped.hub
    refresh(team)
    assert "now serves `constructed-2`, was `constructed-1`" in proposal(team)["body"]
    hub.requests.clear()
    assert (refresh(team).outputs["pull-request"], hub.writes) == (str(proposal(team)["id"]), [])

    team.project.write("README.md", "Later work on main.")
    team.push("main")
    team.provider.served_model = "constructed-3"
    refresh(team)
    assert "constructed-3" in proposal(team)["body"] and len(changed_files(team)) == 3
    assert hub.git.resolve(proposal(team)["head"]["ref"] + "^") == hub.git.resolve("main")

    team.provider.served_model = "constructed-1"
    assert (refresh(team).code, proposal(team)["state"]) == (0, "closed")


def test_someones_own_commit_on_the_branch_is_not_overwritten(swapped):
    git = swapped.hub.git
    refresh(swapped)
    branch = proposal(swapped)["head"]["ref"]
    own = git("commit-tree", f"{branch}^{{tree}}", "-p", branch, "-m", "Adjust the prompt")
    git("update-ref", f"refs/heads/{branch}", own)
    swapped.provider.served_model = "constructed-3"
    job = refresh(swapped)
    assert (job.code, git.resolve(branch)) == (2, own) and "own commits" in job.said("error")


@pytest.mark.parametrize("is_kept", [False, True], ids=["after it closed", "before it closed"])
def test_a_commit_is_overwritten_only_if_a_closed_pull_request_keeps_it(swapped, is_kept):
    git = swapped.hub.git
    refresh(swapped)
    pull = proposal(swapped)
    branch = pull["head"]["ref"]
    own = git("commit-tree", f"{branch}^{{tree}}", "-p", branch, "-m", "Adjust the prompt")
    pull["state"], pull["head"]["sha"] = "closed", own if is_kept else git.resolve(branch)
    git("update-ref", f"refs/heads/{branch}", own)
    job = refresh(swapped)
    assert (job.code, git.resolve(branch) == own) == ((0, False) if is_kept else (2, True))
    assert is_kept or "delete the branch" in job.said("error")


def test_many_files_go_in_several_requests_and_one_commit(team):
    accepted = yaml.safe_load(team.project.read("suites/weather.yaml"))["cases"]
    new = {f"c{n}": {"input": f"{n}?", "samples": 1} for n in range(101)}
    team.project.contract(accepted | new)
    team.push("main")
    assert refresh(team).code == 0
    assert len(changed_files(team)) == 102
    assert [team.hub.writes.count(f"POST git/{what}") for what in ("trees", "commits")] == [2, 1]


def test_a_regression_opens_one_issue_which_an_outage_leaves_and_recovery_closes(team):
    hub = team.hub
    team.model.arguments = {"tokyo": BAD}
    job = refresh(team)
    issue = hub.issues[-1]
    assert (job.code, job.outputs["issue"], hub.writes) == (1, str(issue["id"]), ["POST issues"])
    assert "1 regression" in issue["body"] and "valid_json" in issue["body"]

    copies = [hub.add(hub.issues, "mallory", body=issue["body"]) for _ in range(120)]
    team.model.arguments = {"tokyo": BAD, "paris": BAD}
    assert refresh(team).code == 1
    assert "2 regressions" in issue["body"] and hub.writes[1:] == [f"PATCH issues/{issue['id']}"]

    team.provider.respond = lambda seen: error(503)
    assert (refresh(team).code, len(hub.writes)) == (2, 2)

    team.provider.respond, team.model.arguments = team.model, {}
    assert (refresh(team).code, issue["state"]) == (0, "closed")
    assert {copy["state"] for copy in copies} == {"open"}


def test_where_actions_may_not_open_pull_requests_the_setting_and_a_link_are_given(swapped):
    swapped.hub.may_open_pulls = False
    job = refresh(swapped)
    branch = swapped.hub.git("branch", "--list", "invary/*")
    assert job.code == 2
    assert "Allow GitHub Actions to create and approve pull requests" in job.said("error")
    assert f"https://github.example/acme/shop/compare/main...{branch}?expand=1" in job.said("error")
    swapped.hub.may_open_pulls = True
    assert refresh(swapped).code == 0 and proposal(swapped)["head"]["ref"] == branch


def test_a_missing_permission_is_named(swapped):
    swapped.hub.permissions = {"contents": "read", "pull-requests": "read"}
    job = refresh(swapped)
    assert job.code == 2
    assert "contents: write" in job.said("error") and "issues: write" in job.said("warning")


def test_the_cap_on_calls_holds(team):
    job = refresh(team, **{"max-calls": 2})
    assert (job.code, len(team.provider.seen), team.hub.writes) == (2, 2, [])


def test_only_the_branch_that_started_the_job_is_refreshed(team):
    team.push()
    job = team.pull_request({"mode": "refresh"})
    assert (job.code, team.provider.seen) == (2, []) and "`schedule`" in job.said("error")
    job = team.job("schedule", {"mode": "refresh"}, checkout=team.hub.git.resolve("topic"))
    assert (job.code, team.provider.seen) == (2, []) and "Drop `ref:`" in job.said("error")


def test_a_pull_request_that_a_person_opened_from_the_branch_is_neither_edited_nor_closed(swapped):
    refresh(swapped)
    pull = proposal(swapped)
    pull.update(user={"login": "dev"}, body="Mine")
    swapped.provider.served_model = "constructed-3"
    assert refresh(swapped).code == 0 and "constructed-3" in swapped.comment
    swapped.provider.served_model = "constructed-1"
    assert (refresh(swapped).code, pull["state"], pull["body"]) == (0, "open", "Mine")


def test_a_forge_that_lists_everyones_pull_requests_has_none_taken_for_the_refreshs(swapped):
    hub = swapped.hub
    hub.ignores_filters = True
    number = refresh(swapped).outputs["pull-request"]
    own = proposal(swapped)
    assert (number, swapped.pull.get("body")) == (str(own["number"]), None)
    own["state"] = "closed"
    forks = hub.add_pull(own["head"]["ref"], "main", "outsider", "outsider/shop", body="Mine")
    assert int(refresh(swapped).outputs["pull-request"]) > forks["number"]
    assert (forks["body"], hub.comments) == ("Mine", [])
