"""The manual's commands print what it shows, its YAML loads, and its links and tables are true."""

import json
import re
import shutil
import subprocess
from collections import Counter

import click
import pytest
import yaml
from support.commands import COMMANDS
from support.endpoint import calls, says
from support.manual import GIT_IDENTITY, blocks, follow, shows
from support.project import REPOSITORY, clean_environment

from invary_ci.agents.suite.world_file import WORLD_FILE
from invary_ci.common.documents import load_document
from invary_ci.kinds.loader import load_suite
from invary_ci.project.config import CONFIG_FILE, load_project
from invary_ci.project.invariants import invariants_shape, read_check_settings

DOCS = REPOSITORY / "docs"
PAGES = sorted([*REPOSITORY.glob("*.md"), *DOCS.rglob("*.md")])
README, START = REPOSITORY / "README.md", DOCS / "start.md"
CHECKS, RECORDINGS, RESULTS = DOCS / "checks.md", DOCS / "recordings.md", DOCS / "results.md"
TRANSLATIONS = {page: page.with_suffix(".zh-CN.md") for page in (README, START)}
WORKFLOW_KEYS = {"jobs", "steps", "include"}
IN_A_WORLD = """
    kind: faults
    agent: {run: [agent]}
    world: worlds/example.yaml
    task: Do nothing
    expect: {answer: {contains: done}}
    cases: {idle: {start: {state: {notes.txt: none}}}}
"""


def each_of(pages):
    return pytest.mark.parametrize("page", list(pages), ids=lambda page: page.name)


each_page = each_of(PAGES)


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
    and page not in (*TRANSLATIONS, *TRANSLATIONS.values(), RECORDINGS)
)
def test_the_examples_print_what_is_shown(page, clone):
    follow(page, clone)


def test_the_readme_shows_the_demos_suite_and_its_failure(project):
    (suite,) = blocks(README, "yaml")
    assert suite.text == (REPOSITORY / "invary_ci/starter/orders/suites/orders.yaml").read_text()
    follow(README, project)


def test_the_first_page_leads_from_a_repository_to_a_failed_pull_request(project, endpoint):
    def route(seen):
        """A simulated model that finds the billing team only if the prompt names it."""
        named = "billing" in seen.body["messages"][0]["content"]
        team = "shipping" if "parcel" in seen.text else "billing" if named else "account"
        return says(json.dumps({"team": team}))

    address = "http://127.0.0.1:18473", endpoint(route).origin
    source = (REPOSITORY / "examples/app/support.py").read_text("utf-8")
    project.write("support.py", source.replace(*address))
    subprocess.run(["git", "init", "--quiet"], cwd=project.root, check=True)
    follow(START, project, [address], variables={"OPENAI_API_KEY": "a-constructed-key"})


def test_the_page_on_recordings_follows_one_suite(project, endpoint):
    def change_the_model(block):
        if block.startswith("$ invary refresh    # exit 1"):
            local.respond = lambda _: says(" ".join(f"Hello number {n}." for n in range(20)))

    project.providers(local=(local := endpoint(lambda _: says("Hello."))))
    follow(RECORDINGS, project, before_block=change_the_model)


def test_no_output_is_shown_that_no_test_compares():
    """These blocks need a simulated endpoint, so each has a test of its own."""
    apart = Counter(
        page.name
        for page in PAGES
        for block in blocks(page)
        if block.language in ("console", "text", "") and not (block.runs or "." in block.argument)
    )
    assert apart == {
        "checks.md": 2,
        "your-code.md": 1,  # in operations/test_exec.py
        "results.md": 3,
        "nights.md": 2,  # in nights/test_history.py
        "ci.md": 1,  # in review/test_command.py
    }


def test_the_failed_assertion_is_what_the_command_prints(clone, endpoint):
    clone.providers(kimi=endpoint(lambda _: says("I can look up the weather.")))
    (suite,) = (block.text for block in blocks(CHECKS, "yaml") if "script: han" in block.text)
    clone.write("suites/example.yaml", suite)
    assert blocks(CHECKS, "text")[1].text in clone.invary("run", "example", "--mode", "live").out


def unwrapped(text):
    return " ".join(text.split())


def test_the_guess_is_what_the_command_prints(project, endpoint):
    project.providers(kimi=endpoint(lambda _: says("Name each file [DATE]_[INST]_[RUN].csv")))
    suite = {"kind": "contract", "samples": 3, "cases": {"name": {"input": "Name the files."}}}
    project.write("suites/files.yaml", suite)
    printed = project.invary("run", "--mode", "live").out
    assert unwrapped(blocks(CHECKS, "text")[0].text) in printed


def test_a_fall_is_confirmed_and_blamed_on_the_edit_or_the_provider_as_shown(project, endpoint):
    def broken(_):
        return calls("{'location': 'Tokyo'}")

    kimi = endpoint(lambda _: calls({"location": "Tokyo"}))
    project.providers(kimi=kimi)
    project.write("suites/tool.json", (REPOSITORY / "examples/tool-schema.json").read_bytes())
    project.write(
        "suites/weather.yaml",
        """
        kind: contract
        providers: [kimi]
        tools: [{file: tool.json}]
        samples: 3
        cases:
          tokyo: {input: Tokyo}
        """,
    )
    project.record_and_accept()
    good, kimi.respond = kimi.respond, broken
    confirmed = (
        "Regressions (1)\n"
        "  weather / tokyo / plain @ kimi passed 0/8 (0–33%), was 3/3 (43–100%) at "
        "suites/weather.yaml:6\n…\nFAIL: 1 regression, 0 of 1 result passed"
    )
    assert shows(confirmed, project.invary("run", "--mode", "live").out)

    project.write("suites/weather.yaml", project.read("suites/weather.yaml") + "system: Be brief.")
    of_the_edit, of_the_provider = blocks(RESULTS, "text")[0].text.splitlines()
    assert of_the_provider in (printed := project.invary("run", "--mode", "live").out), printed
    kimi.respond = lambda seen: (broken if len(seen.body["messages"]) > 1 else good)(seen)
    assert of_the_edit in (printed := project.invary("run", "--mode", "live").out), printed


def test_a_case_that_is_gone_is_told_as_shown(project, endpoint):
    project.providers(kimi=endpoint(lambda _: calls({"location": "Tokyo"})))
    project.contract({"tokyo": {"input": "Tokyo"}, "paris": {"input": "Paris"}})
    project.record_and_accept()
    project.contract({"tokyo": {"input": "Tokyo"}})
    assert blocks(RESULTS, "text")[1].text in (printed := project.invary("run").out), printed


def test_the_change_to_cassettes_is_what_the_command_prints(project, endpoint):
    def respond(seen):
        in_yaml = "YAML" in seen.body["messages"][0]["content"] and seen.text == "Tokyo"
        return calls("location: Tokyo" if in_yaml else {"location": seen.text})

    project.providers(local=endpoint(respond))
    cases = {"tokyo": {"input": "Tokyo"}, "paris": {"input": "Paris"}}
    project.contract(cases, system="Answer in JSON.")
    project.run("--mode", "record")
    for words in ("init -q", "add .", "commit -qm first", "branch origin/main"):
        environment = clean_environment(**GIT_IDENTITY)
        subprocess.run(["git", *words.split()], cwd=project.root, env=environment, check=True)
    project.contract(cases, system="Answer in YAML.")
    project.run("--mode", "missing")
    (block,) = [each for each in blocks(RESULTS, "console") if not each.runs]
    command, shown = block.text.split("\n", 1)
    printed = project.invary(*command.split()[2:]).out
    assert shows(shown, printed), printed


@each_of(TRANSLATIONS)
def test_a_translation_has_the_examples_of_its_original(page):
    original, translated = (
        [block._replace(text=re.sub(r" +# (?!exit).*", "", block.text)) for block in blocks(each)]
        for each in (page, TRANSLATIONS[page])
    )
    assert original == translated


@each_of(TRANSLATIONS)
def test_each_section_of_a_translation_has_the_same_links_names_and_figures(page):
    def facts(each):
        text = re.sub(
            r"(?ms)^```.*?^```|\.zh-CN|(?<=--reason )\S+(?=`)", "", each.read_text("utf-8")
        )
        pattern = r"\]\([^)]+\)|`[^`]+`|\d+(?:[.,]\d+)*%?"
        return [set(re.findall(pattern, section)) for section in text.split("\n## ")]

    assert facts(page) == facts(TRANSLATIONS[page])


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
        command = COMMANDS[name]
        known = {
            flag
            for param in command.get_params(click.Context(command))
            for flag in param.opts + param.secondary_opts
        }
        own = rest.partition(" -- ")[0]  # what follows is the user's own command
        assert set(re.findall(r"(?<= )--?[a-zA-Z][\w-]*", own)) <= known, (name, rest)


@each_of(page for page in PAGES if blocks(page, "yaml"))
def test_the_yaml_loads(page, clone):
    clone.write("suites/data/tickets.csv", blocks(RECORDINGS, "csv")[0].text)
    for _, _, text in blocks(page, "yaml"):
        text = text.replace("providers: [local]", "providers: [smol-360m]")  # the demo's own
        keys = set(yaml.safe_load(text))
        if "kind" in keys:
            suite = load_suite(load_project(clone.root), clone.write("suites/example.yaml", text))
            assert suite.cases or suite.target.lists_cases
        elif keys <= set(CONFIG_FILE["properties"]):
            load_project(clone.write("other/invary.yaml", text).parent)
        elif keys <= set(invariants_shape()["properties"]):
            read_check_settings(load_document(clone.write("other/rules.yaml", text), page.name))
        elif keys <= set(WORLD_FILE["properties"]):
            clone.write("suites/worlds/example.yaml", text)
            load_suite(load_project(clone.root), clone.write("suites/example.yaml", IN_A_WORLD))
        else:
            assert keys & WORKFLOW_KEYS, f"This is no whole suite, world or settings:\n{text}"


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
