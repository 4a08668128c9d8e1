"""The manual's commands run, its YAML loads, and its links and tables are true."""

import re
import shlex
import shutil
import subprocess
import sys

import click
import pytest
import yaml
from support.project import REPOSITORY, clean_environment

from invary_ci.cli.main import invary
from invary_ci.suite.config import CONFIG_FILE, load_project
from invary_ci.suite.invariants import INVARIANTS_FILE, load_check_settings
from invary_ci.suite.loader import load_suite
from invary_ci.suite.presets import PRESETS
from invary_ci.suite.providers import PROVIDER

PAGES = sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")])
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, fence):
    found = re.findall(r"^```(.*?)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    return [text for info, text in found if info == fence]


def pages_with(*fences):
    listed = [page for page in PAGES if any(blocks(page, fence) for fence in fences)]
    return pytest.mark.parametrize("page", listed, ids=lambda page: page.name)


@pytest.fixture
def clone(project):
    for name in ("suites", "cassettes", "baselines", "examples", "tests/data/second-version"):
        shutil.copytree(REPOSITORY / name, project.root / name)
    shutil.copy(REPOSITORY / "invary.yaml", project.root)
    return project


@pages_with("sh test", "python")
def test_the_examples_run(page, clone):
    commands = [
        (shlex.split(line, comments=True), line)
        for text in blocks(page, "sh test")
        for line in text.splitlines()
    ]
    commands += [([sys.executable, "-c", text], "") for text in blocks(page, "python")]
    for words, line in commands:
        done = subprocess.run(
            words, cwd=clone.root, env=clean_environment(), capture_output=True, text=True
        )
        assert done.returncode == (1 if "# exit 1" in line else 0), done.stdout + done.stderr


@each_page
def test_every_command_has_the_flags_that_it_is_shown_with(page):
    for name, rest in re.findall(
        r"(?:^\s*|`|&& )invary ([a-z]+)([^`#\n&]*)", page.read_text("utf-8"), re.MULTILINE
    ):
        command = invary.commands[name]
        known = {
            flag
            for param in command.get_params(click.Context(command))
            for flag in param.opts + param.secondary_opts
        }
        assert set(re.findall(r"(?<= )--?[a-zA-Z][\w-]*", rest)) <= known, (name, rest)


@pages_with("yaml")
def test_the_yaml_loads(page, clone):
    clone.write("suites/data/tickets.csv", blocks(REPOSITORY / "docs/importing.md", "csv")[0])
    for text in blocks(page, "yaml"):
        keys = set(yaml.safe_load(text))
        if "kind" in keys:
            suite = load_suite(load_project(clone.root), clone.write("suites/example.yaml", text))
            assert suite.cases or suite.uncollected
        elif keys <= set(CONFIG_FILE["properties"]):
            load_project(clone.write("other/invary.yaml", text).parent)
        elif keys <= set(INVARIANTS_FILE["properties"]):
            load_check_settings(clone.write("other/rules.yaml", text), page.name)


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
    ):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles
            ]


def test_the_readmes_table_is_what_the_command_prints(clone):
    printed = clone.invary("run", "weather", "--verbose").out
    for name in ("README.md", "README.zh-CN.md"):
        for line in blocks(REPOSITORY / name, "text")[0].splitlines():
            assert line in printed


def test_the_reference_names_every_command_preset_and_provider_key():
    reference, providers = (
        (REPOSITORY / f"docs/{name}.md").read_text("utf-8") for name in ("reference", "providers")
    )
    assert all(f"`invary {name}" in reference for name in invary.commands)
    words = [word for preset in PRESETS.values() for word in (preset.model, *preset.key_variables)]
    assert all(f"`{word}`" in providers for word in (*words, *PROVIDER["properties"]) if word)


def test_the_account_of_a_regression_is_what_the_command_prints(clone):
    page = REPOSITORY / "docs/reports.md"
    printed = clone.invary(*shlex.split(blocks(page, "sh test")[0], comments=True)[1:]).out
    assert printed.startswith(blocks(page, "text")[0])
