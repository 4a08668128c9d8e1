"""The manual's commands print what it shows, its YAML loads, and its links and tables are true."""

import json
import re
import shutil
import subprocess

import click
import pytest
import yaml
from support.endpoint import says
from support.manual import blocks, follow, shows
from support.project import REPOSITORY

from invary_ci.cli.main import invary
from invary_ci.suite.config import CONFIG_FILE, load_project
from invary_ci.suite.invariants import INVARIANTS_FILE, load_check_settings
from invary_ci.suite.loader import load_suite
from invary_ci.suite.presets import PRESETS
from invary_ci.suite.providers import PROVIDER

DOCS = REPOSITORY / "docs"
PAGES = sorted([*REPOSITORY.glob("*.md"), *DOCS.glob("*.md")])
README, TUTORIAL = REPOSITORY / "README.md", DOCS / "tutorial.md"
TRANSLATIONS = {page: page.with_suffix(".zh-CN.md") for page in (README, TUTORIAL)}


def each_of(pages):
    return pytest.mark.parametrize("page", list(pages), ids=lambda page: page.name)


each_page = each_of(PAGES)


def quotation(page):
    return "\n".join(re.findall(r"^> ?(.*)", page.read_text("utf-8"), re.MULTILINE))


@pytest.fixture
def clone(project):
    for name in ("suites", "cassettes", "baselines", "examples", "tests/data/second-version"):
        shutil.copytree(REPOSITORY / name, project.root / name)
    shutil.copy(REPOSITORY / "invary.yaml", project.root)
    return project


@each_of(
    page
    for page in PAGES
    if any(block.runs for block in blocks(page))
    and page not in (*TRANSLATIONS, *TRANSLATIONS.values())
)
def test_the_examples_print_what_is_shown(page, clone):
    follow(page, clone)


def test_the_readme_shows_the_shipped_suite_its_failure_and_its_comment(clone):
    assert clone.read("suites/support.yaml").startswith(blocks(README, "yaml")[0].text)
    follow(README, clone)
    assert shows(quotation(README), clone.read("comment.md"))


def test_the_tutorial_leads_from_a_repository_to_a_gate(project, endpoint):
    def route(seen):
        """A simulated model that finds the billing team only if the prompt names it."""
        named = "billing" in seen.body["messages"][0]["content"]
        team = "shipping" if "parcel" in seen.text else "billing" if named else "account"
        return says(json.dumps({"team": team}))

    shutil.copy(REPOSITORY / "examples/app/support.py", project.root)
    subprocess.run(["git", "init", "--quiet"], cwd=project.root, check=True)
    follow(TUTORIAL, project, [("http://127.0.0.1:8000/v1", endpoint(route).url)])


@each_of(TRANSLATIONS)
def test_a_translation_has_the_examples_of_its_original(page):
    original, translated = (
        [block for block in blocks(each) if block.argument] for each in (page, TRANSLATIONS[page])
    )
    assert original == translated
    assert quotation(page) == quotation(TRANSLATIONS[page])


@pytest.mark.parametrize(
    ("shown", "true"),
    [
        ("one\ntwo 2\nthree", True),
        ("…\ntwo …\n…", True),
        ("one\nthree", False),
        ("one\ntwo 2", False),
        ("…\ntwo\n…", False),
        ("…\nthree\n…\none\n…", False),
        ("", False),
    ],
)
def test_only_a_marked_elision_may_leave_output_out(shown, true):
    assert shows(shown, "one\ntwo 2\nthree\n") is true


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


@each_of(page for page in PAGES if blocks(page, "yaml"))
def test_the_yaml_loads(page, clone):
    clone.write("suites/data/tickets.csv", blocks(DOCS / "importing.md", "csv")[0].text)
    for _, _, text in blocks(page, "yaml"):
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


def test_the_reference_names_every_command_preset_and_provider_key():
    reference, providers = (
        (REPOSITORY / f"docs/{name}.md").read_text("utf-8") for name in ("reference", "providers")
    )
    assert all(f"`invary {name}" in reference for name in invary.commands)
    words = [word for preset in PRESETS.values() for word in (preset.model, *preset.key_variables)]
    assert all(f"`{word}`" in providers for word in (*words, *PROVIDER["properties"]) if word)
