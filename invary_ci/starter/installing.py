"""The workflow steps that give a job the project's own programs and packages."""

import json
import re
import shlex
import sys
import tomllib
from pathlib import Path

from invary_ci.base.errors import InvaryError
from invary_ci.base.files import read_text
from invary_ci.suite.discovery import suite_files
from invary_ci.wire.values import dig, mapping

_FOR_TESTS = ("test", "tests", "testing", "dev")


def setup_steps(project: Path, folder: str) -> str | None:
    """None if no suite runs an application. `folder` is the project's in its repository."""
    texts = map(_text, suite_files(project / "suites"))
    suites = "\n".join(text for text in texts if re.search(r"(?m)^(?:app:|kind: tests)", text))
    if not suites:
        return None
    lines = [
        "- uses: actions/setup-python@v7",
        "  with:",
        f"    python-version: {_version(project)}",
    ]
    found = re.search(r"([\w.-]+)/bin/python", suites)
    commands = _python_commands(project, found and found[1], "kind: tests" in suites)
    if (project / "package.json").exists() and re.search(r"\b(?:node|npx)\b", suites):
        commands.append("npm ci" if (project / "package-lock.json").exists() else "npm install")
    if commands:
        lines += ["- name: Install the project", "  run: |", *(f"    {c}" for c in commands)]
        lines += [f"  working-directory: {json.dumps(folder, ensure_ascii=False)}"] * (
            folder != "."
        )
    return "".join(f"      {line}\n" for line in lines)


def _python_commands(project: Path, venv: str | None, needs_pytest: bool) -> list[str]:
    folder = venv or ".venv"
    commands = [f"python -m venv {folder}"]
    if (project / "uv.lock").exists():
        commands = [f"UV_PROJECT_ENVIRONMENT={folder} pipx run uv sync --locked --all-extras"]
    elif (project / "poetry.lock").exists():
        commands.append(f"source {folder}/bin/activate && pipx run poetry install")
    elif wanted := [*_requirements(project), *["pytest"] * needs_pytest]:
        commands.append(shlex.join([f"{folder}/bin/pip", "install", *wanted]))
    elif not venv:
        return []
    return commands if venv else [*commands, f'echo "$PWD/{folder}/bin" >> "$GITHUB_PATH"']


def _requirements(project: Path) -> list[str]:
    files = ["requirements.txt", *(f"requirements-{name}.txt" for name in _FOR_TESTS)]
    if listed := [word for name in files if (project / name).exists() for word in ("-r", name)]:
        return listed
    try:
        data = tomllib.loads(_text(project / "pyproject.toml"))
    except tomllib.TOMLDecodeError:
        data = {}
    if "project" not in data and not (project / "setup.py").exists():
        return []
    extras = [n for n in _FOR_TESTS if n in mapping(dig(data, "project", "optional-dependencies"))]
    groups = (dig(data, "dependency-groups", name) for name in _FOR_TESTS)
    grouped = [
        w for group in groups if isinstance(group, list) for w in group if isinstance(w, str)
    ]
    return ["-e", f".[{','.join(extras)}]" if extras else ".", *grouped]


def _version(project: Path) -> str:
    pinned = re.match(r"3\.\d+", _text(project / ".python-version").strip())
    return json.dumps(pinned[0] if pinned else f"3.{sys.version_info.minor}")


def _text(path: Path) -> str:
    try:
        return read_text(path, path.name)
    except InvaryError:
        return ""
