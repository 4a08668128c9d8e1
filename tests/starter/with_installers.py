"""A fresh clone is installed by its workflow's step, and replays. See `make test-installers`."""

import os
import subprocess
import sys

import pytest
import yaml
from forges.git import Git
from support.endpoint import says
from support.project import Project
from support.tools import node_of

PYTHON = """
import json, urllib.request
import six

def test_reply():
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Hi"}]}).encode()
    headers = {"content-type": "application/json"}
    url = "BASE_URL/chat/completions"
    assert b"Hello" in urllib.request.urlopen(urllib.request.Request(url, body, headers)).read()
"""
NODE = """
import "ms";

const body = JSON.stringify({ model: "m", messages: [{ role: "user", content: "Hi" }] });
const headers = { "content-type": "application/json" };
const url = "BASE_URL/chat/completions";
const reply = await (await fetch(url, { method: "POST", headers, body })).json();
console.log(reply.choices[0].message.content);
"""
PYPROJECT = """
[project]
name = "shop"
version = "1"
requires-python = ">=3.11"
dependencies = ["six", "pytest"]
[tool.poetry]
package-mode = false
"""
IN_PYTHON = {"test_shop.py": PYTHON, "pyproject.toml": PYPROJECT}
PACKAGE = {"name": "shop", "type": "module", "dependencies": {"ms": "2.1.3"}}
IN_NODE = {"bot.mjs": NODE, "package.json": PACKAGE}
BERRY = {"package.json": PACKAGE | {"packageManager": "yarn@4.9.2"}, "yarn.lock": ""}
COREPACK = "npm install --global --force corepack && corepack enable"
# A project's files, how its developer installs it, and the command that `init` watches.
PROJECTS = {
    "pip": (
        {"test_shop.py": PYTHON, "requirements.txt": "six"},
        "python -m venv env && env/bin/pip install six pytest",
        "env/bin/pytest",
    ),
    "uv": (IN_PYTHON, "pipx install uv && uv sync", "uv run pytest"),
    "poetry": (IN_PYTHON, "pipx install poetry && poetry install", "poetry run pytest"),
    "pdm": (
        IN_PYTHON | {"pyproject.toml": f"{PYPROJECT}[tool.pdm]\ndistribution = false\n"},
        "pipx install 'pdm[locked]' && pdm install",
        "pdm run pytest",
    ),
    "pipenv": (
        {"test_shop.py": PYTHON},
        "pipx install pipenv && pipenv install six && pipenv install --dev pytest",
        "pipenv run pytest",
    ),
    "bun": (IN_NODE, "npm install --global bun && bun install", "bun bot.mjs"),
    "npm": (IN_NODE, "npm install", "node bot.mjs"),
    "pnpm": (IN_NODE, "npx --yes pnpm@9 install", "node bot.mjs"),
    "yarn": (IN_NODE, "npx --yes yarn@1 install", "node bot.mjs"),
    "yarn4": (IN_NODE | BERRY, f"{COREPACK} && yarn install", "yarn node bot.mjs"),
}


@pytest.fixture(scope="module")
def runner_tools(tmp_path_factory):
    """What GitHub's image and its `setup-*` actions put on the PATH."""
    folder = tmp_path_factory.mktemp("pipx")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", "pipx"], check=True)
    return [folder / "bin", os.path.dirname(node_of(24))]


def machine(home, tools):
    home.mkdir()
    path = os.pathsep.join(map(str, [home / "bin", *tools, os.defpath]))
    own = {"HOME": home, "npm_config_prefix": home, "PIPX_BIN_DIR": home / "bin"}
    own |= {"GITHUB_PATH": home / "path", "PATH": path}
    return {name: str(value) for name, value in own.items()}


def shell(script, project, **more):
    env = os.environ | project.env | more
    ran = subprocess.run(
        ["bash", "-ec", script], cwd=project.root, env=env, capture_output=True, text=True
    )
    assert ran.returncode == 0, f"{script}\n{ran.stdout}{ran.stderr}"


@pytest.mark.parametrize("name", PROJECTS)
def test_the_job_installs_the_project_and_replays_it(name, tmp_path, runner_tools, endpoint):
    files, install, command = PROJECTS[name]
    own, job = Project(tmp_path / "own"), Project(tmp_path / "job")
    own.env |= machine(tmp_path / "laptop", runner_tools)
    url = endpoint(lambda _: says("Hello")).url
    for path, text in files.items():
        own.write(path, text.replace("BASE_URL", url) if isinstance(text, str) else text)
    own.write(
        ".gitignore", "env/\n.venv\nnode_modules/\n.yarn/\n.pnp.*\n__pycache__/\n.pdm-python\n"
    )
    shell(f"git init --quiet && {install}", own)
    ran = own.invary("init", "--action=acme/invary@v1", "--", *command.split())
    assert ran.code == 0, ran.text
    assert (ran := own.run("--mode", "record", "--samples", "1")).code == 0, ran.text
    for words in ("add --all", "commit --quiet -m Adopt", f"clone --quiet . {job.root}"):
        Git(own.root)(*words.split())
    (tmp_path / "laptop").rename(tmp_path / "away")

    job.env |= machine(tmp_path / "runner", runner_tools)
    steps = yaml.safe_load(job.read(".github/workflows/invary.yml"))["jobs"]["invary"]["steps"]
    shell(steps[-2]["run"], job, CI="true")
    if (added := tmp_path / "runner/path").exists():
        job.env["PATH"] = os.pathsep.join([*added.read_text().split(), job.env["PATH"]])
    assert (ran := job.run("--samples", "1")).code == 0, ran.text
