"""What `init` puts into a workflow. `make test-installers` runs the steps that install."""

import json
import re
import sysconfig
import venv

import pytest
import yaml
from forges.git import Git
from support.endpoint import says

from invary_ci.cli import init
from invary_ci.starter.workflows import Workflows, action_from

COMMIT = "a" * 40


def steps(root):
    texts = Workflows(root).files("acme/invary@v1").values()
    return [next(iter(yaml.safe_load(text)["jobs"].values()))["steps"] for text in texts]


@pytest.mark.parametrize(
    ("url", "named"),
    [
        ("https://github.com/acme/in.vary.git", "acme/in.vary"),
        ("ssh://git@github.com/acme/invary", "acme/invary"),
        ("https://user:password@github.com/acme/invary/", "acme/invary"),
        ("https://forge.example/acme/invary", None),
        ("https://github.com.example/acme/invary", None),
    ],
)
def test_the_action_is_the_commit_that_was_installed_from_github(url, named):
    origin = json.dumps({"url": url, "vcs_info": {"commit_id": COMMIT}})
    assert action_from(origin) == (named and f"{named}@{COMMIT}")
    assert action_from(json.dumps({"url": url, "archive_info": {}})) is action_from("") is None


def test_a_clone_names_its_commit_only_if_that_is_pushed_and_is_what_was_installed(project):
    git, origin = Git(project.root / "clone"), json.dumps({"url": f"{project.root.as_uri()}/clone"})
    project.write("clone/code/a.py", "first")
    installed = project.write("site/code/a.py", "first").parent
    assert action_from(origin, installed) is None
    for words in (
        "init -q",
        "add .",
        "commit -qm a",
        "remote add origin git@github.com:acme/x.git",
    ):
        git(*words.split())
    assert action_from(origin, installed) is None
    git("update-ref", "refs/remotes/origin/main", "HEAD")
    assert action_from(origin, installed) == f"acme/x@{git.resolve('HEAD')}"
    project.write("site/code/a.py", "older")
    assert action_from(origin, installed) is None


def test_with_no_known_source_it_says_what_to_fill_in(project, monkeypatch, capsys):
    monkeypatch.setattr(init, "installed_action", lambda: None)
    init.command.main(["-C", str(project.root), "--workflows"], standalone_mode=False)
    assert "fill in its <OWNER>, <REPO> and <REF>" in capsys.readouterr().out
    assert "uses: <OWNER>/<REPO>/composite@<REF>" in project.read(".github/workflows/invary.yml")
    ran = project.invary("init", "--action", "acme/invary")
    assert ran.code == 2 and "OWNER/REPO@REF" in ran.text


def test_each_job_gets_the_variables_of_the_suites_and_only_a_night_the_keys(project):
    gateway = {"base_url": "https://llm.example.test/v1", "model": "m"}
    project.write(
        "invary.yaml", {"providers": {"own": gateway | {"headers": {"x": {"env": "ORG"}}}}}
    )
    env = {"TIER": "gold", "DB": {"env": "DB_URL"}, "K": {"env": "SEARCH_KEY", "default": "none"}}
    project.write("suites/app.yaml", {"providers": ["kimi"], "app": {"run": "x", "env": env}})
    agent = {"run": "x", "env": ["REGION", "HOME", "GITHUB_SHA"]}
    project.write("suites/agent.yaml", {"agent": agent, "world": "../bank.yaml"})
    project.write("bank.yaml", {"backend": {"headers": {"x": {"env": "BANK_TOKEN"}}}})
    replay, night = (each[-1]["env"] for each in steps(project.root))
    assert replay == {
        "REGION": "${{ secrets.REGION || vars.REGION }}",
        "BANK_TOKEN": "${{ secrets.BANK_TOKEN }}",
        "DB_URL": "${{ secrets.DB_URL || vars.DB_URL }}",
    }
    assert night.keys() - replay.keys() == {"ORG", "KIMI_API_KEY", "SEARCH_KEY"}


def test_a_member_of_a_workspace_takes_its_versions_and_locks_from_above(project):
    for name in (".git/HEAD", "web/.nvmrc", "web/yarn.lock", "uv.lock", "go.mod"):
        project.write(name, "")
    project.write(".python-version", "# pinned\n3.10.4\n")
    suite = {"agent": {"run": "python a.py"}, "backend": {"run": "node b.js"}, "task": "Let us go"}
    project.write("web/bot/suites/agent.yaml", suite)
    _, python, node, install, invary = steps(project.root / "web/bot")[0]
    assert python["with"] | node["with"] == {
        "python-version": "3.10",
        "node-version-file": "web/.nvmrc",
    }
    assert "source ../../.venv/bin/activate\nuv sync" in install["run"]
    assert install["run"].endswith("(cd .. && yarn install)\n")
    assert install["working-directory"] == invary["with"]["working-directory"] == "web/bot"


@pytest.mark.parametrize(
    ("lock", "command", "script"),
    [
        ("pdm.lock", "pdm run bot", "pipx install 'pdm.* pdm sync"),
        ("Pipfile.lock", "python a.py", "pipx install pipenv .* pipenv sync --dev"),
        ("pylock.toml", "python a.py", "pipx install pipenv .* pipenv sync --dev"),
        ("bun.lock", "bun a.ts", "npm install --global bun bun install $"),
    ],
)
def test_each_lock_brings_its_installer(project, lock, command, script):
    project.write(lock, "[tool.pipenv]")
    project.write("suites/app.yaml", {"app": {"run": command}})
    assert re.match(script, steps(project.root)[0][-2]["run"].replace("\n", " "))


def test_an_environment_outside_the_project_is_reached_through_its_tool(project, endpoint):
    outside = project.root.parent / "outside"
    venv.create(outside, symlinks=True)
    (site,) = outside.glob("lib/*/site-packages")
    (site / "ours.pth").write_text(
        f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})"
    )
    project.write("tool", f'#!/bin/sh\nshift\nPATH={outside}/bin:$PATH exec "$@"').chmod(0o755)
    url = f"{endpoint(lambda _: says('Hello')).url}/chat/completions"
    call = f"httpx.post({url!r}, json=dict(model='m', messages=[dict(role='user', content='Hi')]))"
    project.write("test_shop.py", f"import httpx\ndef test():\n    {call}")
    ran = project.invary("init", "--", "./tool", "run", "python", "-m", "pytest")
    assert ran.code == 0, ran.text
    app = yaml.safe_load(project.read("suites/tests.yaml"))["app"]
    assert app["interpreter"] == ["./tool", "run", "python"]
    assert project.run("--mode", "record", "--samples", "1").code == 0


def test_with_no_pin_the_python_is_that_of_the_projects_environment(project):
    project.write("suites/tests.yaml", {"pytest": [], "app": {"interpreter": "env/bin/python"}})
    project.write("env/pyvenv.cfg", "home = /usr/bin\nversion = 3.9.2\n")
    project.write("pyproject.toml", "[project]\noptional-dependencies = {test = []}")
    _, python, install, _ = steps(project.root)[0]
    assert python["with"] == {"python-version": "3.9"}
    assert "source env/bin/activate\npip install -e '.[test]' pytest\n" in install["run"]
