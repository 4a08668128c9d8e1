"""`run:` and `junit:`, with Go, and with a script in a runner's place."""

import shutil
import sys

import pytest
from support.application import CLIENT, edit, evidence
from support.endpoint import Endpoint, says
from support.project import Project
from support.tools import TOOLS, node_of, on_path, program

from invary_ci.starter.runners import junit_keys

RUNNER = """
import sys
from client import ask

def case(name, passes):
    failure = "" if passes else '<failure message="wrong"/>'
    return f'<testcase classname="shop" name="{name}">{failure}</testcase>'

cases = case("known", ask("known") == "mended") + case("sound", ask("sound") == "sound")
open("out.xml", "w").write(f"<testsuites><testsuite>{cases}</testsuite></testsuites>")
sys.exit(1)
"""
NODE = """
import { describe, it } from "node:test";

const body = JSON.stringify({ model: "m", messages: [{ role: "user", content: "Hi" }] });
const url = `${process.env.OPENAI_BASE_URL}/chat/completions`;
const ask = () => fetch(url, { method: "POST", body });
describe("cards", () => {
  it("works", ask);
});
describe("parcels", () => {
  it("works", () => {});
  for (const town of ["Oslo"]) it(`go to ${town}`, () => town);
  for (const town of ["Rome"]) it("leave " + town, () => !town);
});
"""
GO = """
package shop

import (
    "io"
    "net/http"
    "os"
    "strings"
    "testing"
)

func ask(text string) string {
    body := `{"model": "m", "messages": [{"role": "user", "content": "` + text + `"}]}`
    url := os.Getenv("OPENAI_BASE_URL") + "/chat/completions"
    reply, _ := http.Post(url, "application/json", strings.NewReader(body))
    said, _ := io.ReadAll(reply.Body)
    return string(said)
}

func TestSound(t *testing.T) {
    ask("sound")
}

func TestKnown(t *testing.T) {
    if !strings.Contains(ask("known"), "mended") {
        t.Fatal("not mended")
    }
}

func TestSkipped(t *testing.T) { t.Skip("not yet") }
"""


@pytest.fixture(scope="module")
def accepted(tmp_path_factory):
    project, server = Project(tmp_path_factory.mktemp("junit")), Endpoint(lambda s: says(s.text))
    project.providers(p=server)
    project.write("client.py", CLIENT)
    project.write("runner.py", RUNNER)
    suite = {"kind": "tests", "run": [sys.executable, "runner.py"], "junit": "out.xml"}
    project.write("suites/shop.yaml", suite | {"samples": 2})
    recorded = project.run("--mode", "record")
    server.stop()
    assert len(server.seen) == 4, recorded.text
    done = project.invary("accept", "--reason", "known")
    assert done.code == 0, recorded.text + done.text
    return project


@pytest.fixture
def team(accepted, project):
    shutil.copytree(accepted.root, project.root, dirs_exist_ok=True)
    return project


def test_a_known_failure_hides_no_other(team):
    assert [path.name for path in team.root.glob("cassettes/shop/p/*")] == ["model calls.json"]
    ran = team.run()
    assert (ran.code, len(ran.results)) == (0, 3), ran.text
    edit(team, "runner.py", '== "sound"', '== "other"')
    ran = team.run("--case", "shop::sound")
    assert (ran.code, ran.result()["change"]) == (1, "regressed"), ran.text
    ran = team.invary("accept")
    assert ran.code == 2 and "1 result failed in every sample" in ran.text, ran.text


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('open("out.xml", "w").write', "str", "did not write `out.xml` anew"),
        ("</testsuites>", "", "`out.xml` is no JUnit file"),
        ("{cases}", "", "lists no test"),
        ('name="{name}"', 'name="{name}" status="notrun"', "it is now skipped"),
    ],
)
def test_a_stale_or_broken_file_is_no_pass(team, old, new, said):
    edit(team, "runner.py", old, new)
    ran = team.run()
    assert ran.code == 2 and said in ran.text and "is gone" not in ran.text, ran.text


def test_tests_that_could_not_be_listed_are_not_passed_over(team):
    team.write("broken", "")
    wait = 'import os\nif os.path.getsize("broken") < 2:\n'
    wait += '    sys.exit(open("broken", "a").write("x"))\n'
    edit(team, "runner.py", "from client", f"{wait}from client")
    ran = team.run()
    assert ran.code == 2 and "could not be listed" in ran.text, ran.text


def test_a_skipped_test_is_told_once_and_excuses_only_itself(team, endpoint):
    skipped = """'<testcase classname="shop" name="sound"><skipped/></testcase>'"""
    edit(team, "runner.py", 'case("sound", ask("sound") == "sound")', skipped)
    ran = team.run()
    assert ran.code == 2 and "it is now skipped" in ran.text, ran.text
    assert "model calls" not in ran.text, ran.text
    edit(team, "suites/shop.yaml", "junit", "may_skip: [shop::sound]\njunit")
    assert (ran := team.run()).code == 0, ran.text
    baseline = team.read("baselines/shop.json")
    assert team.invary("accept").code == 0 and team.read("baselines/shop.json") == baseline
    team.providers(p=endpoint(lambda seen: says(seen.text)))
    assert (ran := team.invary("refresh")).code == 0, ran.text
    edit(team, "runner.py", skipped, 'case("sound", True)')
    ran = team.run()
    assert ran.code == 1 and "asks the model once, was twice" in ran.text, ran.text


def test_a_failure_before_any_call_is_not_blamed_on_a_cache(team):
    edit(team, "runner.py", 'ask("known") == "mended"', "False")
    edit(team, "runner.py", 'ask("sound") == "sound"', "False")
    ran = team.run()
    assert ran.code == 1 and "delete the cassette" not in ran.text, ran.text


def test_a_test_with_only_a_file_is_found_by_its_title_and_may_be_renamed(team):
    team.write("a.js", 'describe("shop", () => {\n  it("sound", () => ask("sound"));\n});\n')
    edit(team, "runner.py", 'classname="shop"', 'classname="shop" file="a.js"')
    assert team.invary("accept").code == 0
    edit(team, "runner.py", 'case("sound"', 'case("fine"')
    edit(team, "a.js", 'it("sound"', 'it("fine"')
    ran = team.run()
    assert (ran.code, ran.result(case="shop::fine")["line"]) == (0, 2), ran.text


def test_nodes_tests_are_named_by_their_describe_and_may_be_renamed(project, endpoint):
    on_path(project, node_of(20))
    project.providers(p=endpoint(lambda seen: says(seen.text)))
    project.write("a.test.mjs", NODE)
    keys = junit_keys(project.root, ["node", "--test"])
    project.write("suites/shop.yaml", {"kind": "tests", "samples": 1, **keys})
    ran = project.run("--mode", "record")
    cases = {result["case"] for result in ran.results}
    parcels = {f"parcels::{title}" for title in ("works", "go to Oslo", "leave Rome")}
    assert (ran.code, cases) == (0, {"model calls", "cards::works", *parcels}), ran.text
    assert project.invary("accept").code == 0
    edit(project, "a.test.mjs", '"works", () => {}', '"arrive", () => {}')
    edit(project, "a.test.mjs", "go to", "reach")
    edit(project, "a.test.mjs", "leave", "come from")
    ran = project.run()
    assert (ran.code, ran.result(case="parcels::arrive")["line"]) == (0, 10), ran.text
    edit(project, "a.test.mjs", '"works", ask', '"others", () => ask()')
    edit(project, "a.test.mjs", "Oslo", "Bern")
    ran = project.run()
    assert ran.code == 2 and "no longer judged (2)" in ran.text, ran.text


def test_go_tests_are_cases_at_their_lines(project, endpoint):
    on_path(project, program("go", "go"), program("gotestsum", "gotestsum"))
    project.providers(p=endpoint(lambda seen: says(seen.text)))
    project.write("go.mod", "module example.test/shop\n")
    project.write("shop_test.go", GO)
    env = {"GOCACHE": str(TOOLS / "go-cache"), "CGO_ENABLED": "0", "GOFLAGS": "-vet=off"}
    suite = {"kind": "tests", "run": "gotestsum --junitfile out.xml", "junit": "out.xml"}
    project.write("suites/shop.yaml", suite | {"samples": 1, "app": {"env": env}})
    ran = project.run("--mode", "record")
    results = {result["case"].rpartition("::")[2]: result for result in ran.results}
    found = {name: (result["status"], result["line"]) for name, result in results.items()}
    assert found.pop("model calls")[0] == "pass", ran.text
    assert found == {"TestSound": ("pass", 19), "TestKnown": ("fail", 25)}
    assert "at shop_test.go:25: not mended" in evidence(results["TestKnown"])
