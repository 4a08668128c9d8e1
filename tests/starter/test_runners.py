"""What `init` writes for the runners other than pytest."""

import pytest

from invary_ci.starter.runners import junit_keys, node_keys
from invary_ci.starter.sightings import SeenRunner
from invary_ci.starter.workflows import Workflows


def test_go_test_becomes_gotestsum_and_the_workflow_installs_it(project):
    keys = junit_keys(project.root, ["go", "test", "./..."])
    assert keys["run"] == ["gotestsum", "--junitfile", keys["junit"], "--", "./..."]
    project.write("go.mod", "module shop\n")
    project.write("suites/tests.yaml", {"kind": "tests", **keys})
    steps = Workflows(project.root).files(None)[".github/workflows/invary.yml"]
    assert "setup-go" in steps and "go install gotest.tools/gotestsum@" in steps
    assert "pytest" not in steps


def test_only_a_junit_file_that_the_command_names_is_taken(project):
    project.write("out.xml", "<testsuites/>")
    project.write("pom.xml", "<project/>")
    assert junit_keys(project.root, ["rspec", "--out=out.xml"])["junit"] == "out.xml"
    assert junit_keys(project.root, ["make", "pom.xml"]) is None


def test_a_runners_options_stay_and_its_filters_go(project):
    session = SeenRunner(["run", "src", "--config", "llm.ts", "-t", "x"], {}, "vitest")
    keys = node_keys(project.root, session, ["src/a.test.ts::x"])
    assert keys == {"vitest": ["src/a.test.ts", "--config", "llm.ts"]}


@pytest.mark.parametrize(
    ("command", "script", "run"),
    [
        ("npx mocha spec", "", "npx mocha spec --reporter=xunit"),
        ("npm test", "mocha spec", "npm test -- --reporter=xunit"),
        ("npm run test", "TZ=UTC node --test t/*.js", "sh -c TZ=UTC node --test-reporter=junit"),
        ("npm test", "mocha && eslint .", ""),
        ("npm test", "node --test-only main.js", ""),
    ],
)
def test_mocha_and_node_are_given_a_reporter(project, command, script, run):
    project.write("package.json", {"scripts": {"test": script}})
    keys = junit_keys(project.root, command.split())
    assert " ".join(keys["run"]).startswith(run) if run else keys is None
