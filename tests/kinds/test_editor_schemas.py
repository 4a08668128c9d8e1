import json
import re
import shlex

import click
import pytest
import yaml
from jsonschema import Draft7Validator
from support.commands import COMMANDS
from support.endpoint import calls
from support.project import REPOSITORY

from invary_ci.kinds.editor_schemas import editor_schemas


def errors(schema, value):
    return [error.message for error in Draft7Validator(schema).iter_errors(value)]


@pytest.mark.parametrize(
    ("name", "pattern"),
    [("suite", "suites/*.yaml"), ("world", "suites/worlds/*.yaml"), ("config", "invary.yaml")],
)
def test_the_schemas_take_the_shipped_files_and_refuse_a_misspelt_key(name, pattern):
    schema, paths = editor_schemas()[name], list(REPOSITORY.glob(pattern))
    Draft7Validator.check_schema(schema)
    assert paths
    for path in paths:
        value = yaml.safe_load(path.read_text("utf-8"))
        assert errors(schema, value) == [], path
        assert errors(schema, {**value, "sampels": 1})


def test_init_points_each_file_at_the_schema_that_the_command_prints(project):
    project.invary("init")
    paths = list(project.root.rglob("*.yaml"))
    assert len(paths) == 4
    for path in paths:
        text = path.read_text("utf-8")
        schema = path.parent / re.match(r"# yaml-language-server: \$schema=(.*)", text)[1]
        assert errors(json.loads(schema.read_text("utf-8")), yaml.safe_load(text)) == []
    assert project.invary("schema").out == project.read("schemas/invary-suite.json")


def test_validate_names_every_bad_file_and_sends_nothing(project, endpoint):
    server = endpoint(lambda _: calls({"location": "a"}))
    project.providers(p=server)
    project.contract()
    (hook,) = yaml.safe_load((REPOSITORY / ".pre-commit-hooks.yaml").read_text())
    assert project.invary(*shlex.split(hook["entry"])[1:]).code == 0
    bad = (
        "suites/a.yaml",
        "suites/b.yaml",
        "baselines/weather.json",
        "cassettes/weather/p/tokyo.json",
    )
    for name in bad:
        project.write(name, "kind: canery")
    ran = project.invary("validate")
    assert (ran.code, server.seen) == (2, [])
    assert all(name in ran.err and re.search(hook["files"], name) for name in bad)


@pytest.mark.parametrize("name", list(COMMANDS))
def test_every_help_has_an_example(name):
    text = COMMANDS[name].get_help(click.Context(COMMANDS[name]))
    assert re.search(r"Examples?:\n.*(invary|INPUT_)", text)


def test_shell_completion(project):
    project.contract()
    words = {"_INVARY_COMPLETE": "bash_complete", "COMP_WORDS": "invary run we", "COMP_CWORD": "2"}
    assert project.invary(env=words).out.strip() == "plain,weather"


def test_colour_and_narrow_terminals(project):
    check = (
        "check",
        "--trace",
        REPOSITORY / "examples/trace-drift.json",
        "--schema",
        REPOSITORY / "examples/tool-schema.json",
    )
    assert "\x1b[" in project.invary(*check, env={"FORCE_COLOR": "1"}).out
    narrow = project.invary(*check, env={"FORCE_COLOR": "1", "NO_COLOR": "1", "COLUMNS": "40"}).out
    assert "\x1b[" not in narrow
    assert "no_schema_drift" in narrow.partition("Failures")[0]
    assert max(map(len, narrow.partition("Failures")[0].splitlines()[3:])) <= 40
