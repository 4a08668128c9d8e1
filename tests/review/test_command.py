"""`invary run --base`, in real git repositories."""

import json
import re
import shlex
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
import yaml
from forges.git import Git
from forges.runner import BAD, CASES, Model
from support.endpoint import Endpoint, says
from support.manual import blocks, shows
from support.project import REPOSITORY, Project, clean_environment


def commit(git, branch):
    git("checkout", "--quiet", "-B", branch)
    git("add", "--all")
    git("commit", "--quiet", "--allow-empty", "--message", "Change")


def begin(project, top=None):
    git = Git(top or project.root)
    git("init", "--quiet")
    project.record_and_accept()
    commit(git, "main")
    return git


def hide(project, git):
    assert project.run("--mode=record").code == 1
    assert project.invary("accept", "--reason=agreed with the shop").code == 0
    commit(git, "topic")


@pytest.fixture(scope="module")
def hidden(tmp_path_factory):
    """A branch that accepts a regression and drops a case, in a subfolder, behind main."""
    top, model = tmp_path_factory.mktemp("hidden"), Model()
    project, provider = Project(top / "apps/天气"), Endpoint(model)
    project.providers(local=provider)
    project.contract(CASES)
    git = begin(project, top)
    model.arguments = {"tokyo": BAD}
    project.contract({"tokyo": CASES["tokyo"]})
    hide(project, git)
    provider.stop()
    git("checkout", "--quiet", "main")
    shutil.rmtree(project.root / "baselines")  # at main's tip, this would be a first run
    commit(git, "main")
    git("checkout", "--quiet", "topic")
    return project, git


def test_a_branch_cannot_hide_a_regression_and_its_review_is_in_every_output(hidden):
    project, _ = hidden
    assert project.run().code == 0
    ran = project.run("--base=main", "--markdown=out.md", "--code-quality=quality.json")
    assert (ran.code, ran.result()["change"]) == (1, "regressed")
    for words in ("removed the case", "agreed with the shop", "--accepted"):
        assert words in ran.out and words in project.read("out.md")
    for text in (ran.out, project.read("out.md")):
        assert text.count("weather / tokyo") == text.count("agreed with the shop") == 1
    regression, removal = json.loads(project.read("quality.json"))
    assert (regression["severity"], regression["check_name"]) == ("critical", "invary/valid_json")
    assert regression["location"] == {
        "path": "apps/天气/suites/weather.yaml",
        "lines": {"begin": ran.result()["line"]},
    }
    assert "weather / paris" in removal["description"]
    ran = project.invary("run", "--base=main", "--accepted", "--code-quality=-")
    accepted, *others = json.loads(ran.out)
    assert (ran.code, others) == (0, [removal]) and "lets these pass" in ran.err
    assert (accepted["severity"], accepted["location"]) == ("info", regression["location"])
    verdict = project.invary("run", "--base=main", "--accepted").out.splitlines()[-1]
    assert verdict.startswith("PASS") and "1 change for review" in verdict


def test_the_manual_shows_what_is_printed(clone):
    (block,) = [each for each in blocks(REPOSITORY / "docs/ci.md", "console") if not each.runs]
    command, shown = block.text.split("\n", 1)
    ran = clone[0].invary(*command.split()[2:])
    assert ran.code == 1 and shows(shown, ran.out), ran.out


def test_what_asks_less_is_in_json_junit_and_the_page(hidden):
    project, git = hidden
    ran = project.run("--base=main", "--junit=junit.xml", "--html=page.html")
    assert ran.report["base"] == git("merge-base", "main", "topic")
    # The lowered baseline of tokyo is not listed: the report has it as a regression.
    what = "removed the case `weather / paris`"
    removal = {"what": what, "file": "suites/weather.yaml", "line": None, "result": None}
    assert ran.report["weakened"] == [removal]
    case = ElementTree.parse(project.root / "junit.xml").find("*[@name='for review']/testcase")
    assert case.get("name") == what.replace("`", "") and case.find("skipped") is not None
    assert "removed the case <code>weather / paris</code>" in project.read("page.html")
    assert project.run().report["weakened"] == []


def test_merged_shards_are_reviewed_once(hidden):
    project, _ = hidden
    for index in (1, 2):
        project.invary("run", "--base=main", f"--shard={index}/2", f"--json={index}.json")
    for flags, code in ([], 1), (["--base=main"], 1), (["--base=main", "--accepted"], 0):
        ran = project.invary("merge", "1.json", "2.json", *flags)
        assert (ran.code, ran.out.count("removed the case")) == (code, 1)


def test_shards_that_ran_with_no_base_hide_nothing(hidden):
    project, _ = hidden
    assert project.invary("run", "--shard=1/1", "--json=1.json").code == 0
    ran = project.invary("merge", "1.json", "--base=main")
    assert ran.code == 2 and "the same `--base` as the merge" in ran.err


@pytest.mark.parametrize("fetched", [False, True])
def test_a_base_that_a_clone_lacks_is_an_error_whose_command_fetches_it(hidden, tmp_path, fetched):
    git = Git(tmp_path)
    every = ["--no-single-branch"] * fetched
    git("clone", "--quiet", "--depth=1", *every, "-b", "topic", f"file://{hidden[1].folder}", ".")
    project = Project(tmp_path / "apps/天气")
    project.write("quality.json", "[]\n")
    ran = project.invary("run", "--base=origin/main", "--accepted", "--code-quality=quality.json")
    assert ran.code == 2 and not (project.root / "quality.json").exists()
    git(*shlex.split(re.search("`git (fetch .*)`", ran.err)[1]))
    assert project.invary("run", "--base=origin/main").code == 1


@pytest.mark.parametrize(
    ("flag", "words"), [("--base=", "is empty"), ("--accepted", "goes with --base")]
)
def test_no_base_is_never_taken_for_consent(hidden, flag, words):
    ran = hidden[0].invary("run", flag)
    assert ran.code == 2 and words in ran.err


GITLAB = yaml.safe_load((REPOSITORY / "examples/workflows/gitlab-ci.yml").read_text())


@pytest.mark.parametrize(
    ("name", "is_request", "code"),
    [("invary", True, 1), ("invary-accept", True, 0), ("invary", False, 0)],
)
def test_the_gitlab_examples_label_alone_is_no_consent(hidden, name, is_request, code):
    project, git = hidden
    job = GITLAB["invary"] | GITLAB[name]
    base = git("merge-base", "main", "topic")
    request = {"IID": "7", "DIFF_BASE_SHA": base, "LABELS": "accept-regression"}
    given = {f"CI_MERGE_REQUEST_{k}": v for k, v in request.items() if is_request}
    env = clean_environment(**given, **job["variables"])
    script = "\n".join(job["script"][1:])
    assert subprocess.run(["bash", "-ec", script], cwd=project.root, env=env).returncode == code
    assert all(project.read(name) for name in job["artifacts"]["reports"].values())


def test_on_gitlab_a_job_may_fail_only_where_a_reviewer_must_start_the_other():
    (excuse,) = (rule for rule in GITLAB["invary"]["rules"] if rule.get("allow_failure"))
    gate = {"if": excuse["if"], "when": "manual", "allow_failure": False}
    assert GITLAB["invary-accept"]["rules"] == [gate]
    pattern = excuse["if"].split("/")[1]
    assert re.search(pattern, "a,accept-regression")
    assert not re.search(pattern, "accept-regression-2")


@pytest.mark.parametrize("check", ["stable_answer", "still_calls"])
def test_a_reviewer_can_accept_a_departure_from_the_reference(project, endpoint, check):
    provider = endpoint(Model())
    project.providers(local=provider)
    project.contract()
    if check == "stable_answer":
        provider.respond = lambda seen: says("BILLING")
        cases = {"twice": {"input": "Charged twice"}}
        project.write("suites/weather.yaml", {"kind": "canary", "vary": ["case"], "cases": cases})
    git = begin(project)
    provider.respond = lambda seen: says("BUG")
    hide(project, git)
    ran = project.run("--base=main")
    assert ran.code == 1 and any(check in result["failed"] for result in ran.results)
    ran = project.run("--base=main", "--accepted")
    assert ran.code == 0 and "agreed with the shop" in ran.out, ran.text


def test_branches_that_add_or_record_different_cases_merge(project, endpoint):
    project.providers(local=endpoint(Model()))
    project.contract(CASES)
    git = begin(project)
    added = {name: {"input": f"{name}?"} for name in ("oslo", "lima")}
    for branch, cases, again in (
        ("one", {"tokyo": CASES["tokyo"], "oslo": added["oslo"], "paris": CASES["paris"]}, "paris"),
        ("two", {**CASES, "lima": added["lima"]}, "tokyo"),
    ):
        git("checkout", "--quiet", "main")
        project.contract(cases)
        project.invary("run", "--mode=record", "--samples=4", f"--case={again}")
        project.invary("run", "--mode=missing")
        assert project.invary("accept").code == 0
        commit(git, branch)
    git("merge", "--quiet", "--no-edit", "one")
    merged = project.snapshot()
    assert [result["change"] for result in project.run().results] == ["unchanged"] * 4
    assert project.invary("accept").code == 0 and project.snapshot() == merged


@pytest.fixture
def clone(hidden, tmp_path):
    """The branch of `hidden`, to change."""
    git = Git(tmp_path)
    git("clone", "--quiet", "-b", "topic", str(hidden[1].folder), ".")
    return Project(tmp_path / "apps/天气"), git


@pytest.mark.parametrize("folder", ["moved", ".", "apps/天气/below"])
def test_a_moved_project_is_compared_with_the_folder_that_it_left(clone, folder):
    project, git = clone
    files = list(project.root.iterdir())
    (git.folder / folder).mkdir(exist_ok=True)
    for path in files:
        path.rename(git.folder / folder / path.name)
    commit(git, "topic")
    ran = Project(git.folder / folder).run("--base=origin/main")
    assert (ran.code, ran.result()["change"]) == (1, "regressed")
    assert "was in the folder apps/天气" in ran.out and "removed the case" in ran.out


def test_a_suite_that_moves_alone_is_compared_with_the_project_that_it_left(clone):
    project, git = clone
    git("checkout", "--quiet", "--detach", "origin/main~")
    project.write("suites/stays.yaml", project.read("suites/weather.yaml"))
    commit(git, "base")
    git("checkout", "origin/topic", "--", ".")
    shutil.copytree(project.root, git.folder / "split", ignore=shutil.ignore_patterns("stays.*"))
    (project.root / "suites/weather.yaml").unlink()
    commit(git, "split")
    ran = Project(git.folder / "split").run("--base=base")
    assert (ran.code, ran.result()["change"]) == (1, "regressed")
    assert "was in the folder apps/天气" in ran.out and "removed the suite" not in ran.out


@pytest.mark.parametrize("ref", ["HEAD", "origin/topic", "ID", "ahead"])
def test_a_branch_is_not_compared_with_itself(clone, ref):
    project, git = clone
    git("branch", "ahead", git("commit-tree", "HEAD^{tree}", "-p", "HEAD", "-m", "Ahead"))
    ran = project.invary("run", f"--base={ref.replace('ID', git.resolve('HEAD'))}")
    assert ran.code == 2 and "compared with itself" in ran.err


def test_a_base_that_leaves_part_of_the_branch_unreviewed_is_said_to(clone):
    def said(ref):
        ran = project.invary("run", f"--base={ref}")
        assert ran.code == 0, ran.text
        return " ".join(ran.out.split())

    project, git = clone
    project.write("suites/weather.yaml", project.read("suites/weather.yaml") + "# An edit\n")
    assert "only uncommitted changes are reviewed" in said("HEAD")
    commit(git, "topic")
    assert "an earlier state of this same branch" in said("origin/topic")
    git("update-ref", "refs/remotes/origin/main", "HEAD")
    assert "no change to review" in said("origin/main")
    commit(git, "main")
    assert "The base" not in said("origin/main")


def test_a_second_project_is_a_first_run_whose_accepted_failures_are_listed(clone):
    project, git = clone
    shutil.copytree(project.root, git.folder / "second")
    commit(git, "topic")
    git("sparse-checkout", "set", "second")
    assert not project.root.exists()
    ran = Project(git.folder / "second").run("--base=origin/main")
    assert ran.code == 0 and "accepted 1 failure in a first baseline" in ran.out


def test_a_merge_that_is_not_committed_brings_the_bases_acceptances(clone):
    project, git = clone
    git("checkout", "--quiet", "--detach", "topic~")
    commit(git, "behind")
    git("merge", "--quiet", "--no-commit", "--no-ff", "topic")
    ran = project.run("--base=topic")
    assert (ran.code, ran.result()["change"]) == (0, "known")


def test_a_name_that_is_unclear_is_refused_with_the_name_to_use(clone):
    project, git = clone
    ran = project.invary("run", "--base=main")
    assert ran.code == 2 and "has it as `origin/main`" in ran.err
    git("tag", "origin/main", "topic")
    ran = project.invary("run", "--base=origin/main")
    assert ran.code == 2 and "`refs/remotes/origin/main` or `refs/tags/origin/main`" in ran.err
    git("tag", "--force", "origin/main", "refs/remotes/origin/main")
    assert project.invary("run", "--base=origin/main").code == 1
