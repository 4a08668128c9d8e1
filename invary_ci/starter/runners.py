"""The keys that choose a suite's runner, where that is not pytest."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from invary_ci.starter.sightings import SeenRunner
from invary_ci.starter.sources import manifest_in
from invary_ci.targets.rounds.with_junit import REPORT
from invary_ci.targets.rounds.with_node import options_in
from invary_ci.wire.values import dig, string

GOTESTSUM = "go install gotest.tools/gotestsum@v1.13.0"
_ONCE_OR_NOT = ("run", "watch", "dev", "--run", "--watch", "--watchAll", "--ui", "-u")
_ES_MODULES = "--experimental-vm-modules"
_NODE_REPORTS = ("--test-reporter=junit", f"--test-reporter-destination={REPORT}")
_MOCHA_REPORTS = ("--reporter=xunit", f"--reporter-option=output={REPORT}")
_USUAL_REPORTS = {
    "mvn": "**/target/surefire-reports/TEST-*.xml",
    "gradle": "**/build/test-results/test/*.xml",
}


def node_keys(root: Path, session: SeenRunner, calling: Collection[str]) -> dict[str, Any]:
    """Its own options, and the files whose tests called a model."""
    folder = root / session.folder
    files = {os.path.relpath(root / test.partition("::")[0], folder) for test in calling}
    given = [each for each in session.options if each not in _ONCE_OR_NOT]
    # A path that chose only files with no call would still choose them.
    own = [each for each in options_in(given, files) if not _is_test_path(folder, each, given)]
    if (place := os.path.relpath(folder, root)) != ".":
        own = ["--root" if session.runner == "vitest" else "--rootDir", place, *own]
        own += ["--projects", place] * (session.runner == "jest")
    return {session.runner: [*sorted(files), *own]}


def _is_test_path(folder: Path, word: str, words: Sequence[str]) -> bool:
    before = words[: words.index(word)][-1:]
    return os.path.exists(folder / word) and not any(each.startswith("-") for each in before)


def node_env(session: SeenRunner) -> dict[str, str]:
    """jest runs ES modules only under a flag of Node's."""
    flags = [*session.flags, *session.environment.get("NODE_OPTIONS", "").split()]
    return {"NODE_OPTIONS": _ES_MODULES} if _ES_MODULES in flags else {}


def junit_keys(root: Path, command: Sequence[str]) -> dict[str, Any] | None:
    """For a command that has just run: it wrote JUnit, or is known to be able to."""
    name, rest = Path(command[0]).name, list(command[1:])
    named = (word.rpartition("=")[2] for word in rest if word.endswith(".xml"))
    if written := next((each for each in named if _is_junit(root / each)), None):
        return {"run": list(command), "junit": os.path.relpath(root / written, root)}
    if name == "go" and rest[:1] == ["test"]:
        name, rest = "gotestsum", ["--", *(each for each in rest[1:] if each != "-json")]
    if name == "gotestsum":
        return {"run": [name, "--junitfile", REPORT, *rest], "junit": REPORT}
    if run := _node_with_reporter(root, command):
        return {"run": run, "junit": REPORT}
    usual = _USUAL_REPORTS.get(name.removesuffix("w"))
    if usual and any(root.glob(usual)):
        return {"run": [*command, *["--rerun-tasks"] * ("gradle" in name)], "junit": usual}
    return None


def _node_with_reporter(root: Path, command: Sequence[str]) -> list[str] | None:
    """`node --test` or mocha, also as an npm script that is one command and names no reporter."""
    line, script = " ".join(command), ""
    if named := re.fullmatch(r"npm (?:run )?([\w:-]+)", line):
        line = script = string(dig(manifest_in(root), "scripts", named[1]))
    if re.search(r"[;&|]|-reporter| -R", line):
        return None
    if re.search(r"(?:^|[ /])mocha(?: |$)", line):
        return [*command, *["--"] * bool(script), *_MOCHA_REPORTS]
    if not (node := re.search(r"(?:^|[ /])node(?= (?:.* )?--test(?: |$))", line)):
        return None
    if script:  # Node takes no option after a file, which is where npm would put it
        return ["sh", "-c", " ".join([script[: node.end()], *_NODE_REPORTS]) + script[node.end() :]]
    at = command.index("--test")
    return [*command[:at], *_NODE_REPORTS, *command[at:]]


def _is_junit(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return b"<testsuite" in file.read(2000)
    except (OSError, ValueError):
        return False
