"""The input `history`."""

from types import SimpleNamespace

import pytest
from forges.hub import TOKEN
from forges.runner import BAD, meanwhile
from msgspec.structs import replace

from invary_ci.forges.api import Api
from invary_ci.forges.event import read_event
from invary_ci.forges.github import GitHub
from invary_ci.forges.inputs import read_inputs
from invary_ci.forges.posts import Posts
from invary_ci.forges.refresh import keep_issue
from invary_ci.forges.step import JobSecrets, Step
from invary_ci.results.details import Swap
from invary_ci.results.report import Report
from invary_ci.review.change import Review

NO_RESULTS = Report(mode="refresh", night="2026-01-05", results=())


def night(team, branch="nights"):
    return team.job("schedule", {"mode": "refresh", "history": branch})


def nights(team):
    return team.hub.git("ls-tree", "--name-only", "nights", "history/nights/").split("\n")


def test_nights_go_to_a_branch_of_their_own_and_follow_another_jobs_push(team):
    git, main = team.hub.git, team.hub.git.resolve("main")
    assert (night(team).code, len(nights(team)), team.hub.issues[1:]) == (0, 1, [])
    assert git("ls-tree", "--name-only", "nights").split() == ["INVARY-HISTORY.md", "history"]
    other = git("commit-tree", "nights^{tree}", "-p", "nights", "-m", "Another job's")
    meanwhile(team.provider, lambda: git("update-ref", "refs/heads/nights", other))
    team.model.arguments = {"tokyo": BAD}
    assert (night(team).code, len(nights(team)), git.resolve("nights^")) == (1, 2, other)
    assert "valid_json" in team.hub.issues[-1]["body"] and git.resolve("main") == main


def test_a_branch_that_is_no_history_is_refused_before_any_call(team):
    job = night(team, "main")
    assert (job.code, team.provider.seen, team.hub.writes) == (2, [], [])
    assert "has no `INVARY-HISTORY.md`" in job.said("error")


@pytest.fixture
def after(team):
    hub = team.hub
    event = read_event({"GITHUB_API_URL": hub.url, "GITHUB_REPOSITORY": "acme/shop"})
    posts = Posts(GitHub(Api(event, TOKEN)), "key")
    given = {"inputs": read_inputs({}), "workspace": SimpleNamespace(), "secrets": JobSecrets({})}
    step = Step(event=event, posts=posts, **given)

    def keep(verdict, *swaps):
        report = replace(NO_RESULTS, verdict=verdict, swaps=swaps)
        keep_issue(step, Review(report=report))
        assert not hub.faults and not [r for r in step.remarks if r.level != "notice"]
        (issue,) = hub.issues[1:]
        return issue

    yield keep
    posts.api.close()


def test_a_swap_and_a_later_fall_share_one_issue_which_keeps_the_evidence(team, after):
    swap = Swap("local", "prompt_tokens", "31 tokens, was 24")
    assert "changed its model" in after("pass", swap)["title"]
    assert after("pass", swap)["state"] == "open"  # the job is run again, and comments no more
    fallen = dict(after("fail"))
    assert "regressed" in fallen["title"]
    assert after("inconclusive", replace(swap, evidence="40 tokens")) == fallen
    assert after("pass")["state"] == "closed"
    words = ("31 tokens", "regressed", "40 tokens", "resolved")
    assert all(w in comment["body"] for w, comment in zip(words, team.hub.comments, strict=True))
