"""The steps with which a job installs a project, as the project's own files say it."""

import json
import re
import shlex
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

from invary_ci.common.files import MAX_DOCUMENT_BYTES, relative_name, skimmed_text
from invary_ci.common.git import repository_of
from invary_ci.starter.runners import GOTESTSUM
from invary_ci.starter.sources import manifest_in
from invary_ci.wire.values import dig, mapping

_COREPACK = "npm install --global --force corepack && corepack enable"
_BUN = "npm install --global bun"
_SHARED_LOCK = "pylock.toml"  # any tool may write it, and a new Pipenv writes no other
# By their files, the first of which counts. Each installs into the active environment.
_PYTHON_INSTALLERS = {
    "uv.lock": "uv sync --active --locked --all-extras",
    "poetry.lock": "poetry install --all-extras",
    "pdm.lock": "pdm sync",  # the groups that are locked
    "Pipfile.lock": "pipenv sync --dev",
    "Pipfile": "pipenv install --dev",
    _SHARED_LOCK: "pipenv sync --dev",
}
_PACKAGES = {"pdm": "pdm[locked]"}  # the newest of its dependencies may break it
_NODE_LOCKS = ("pnpm-lock.yaml", "yarn.lock", "package-lock.json", "bun.lock", "bun.lockb")
_FOR_TESTS = ("test", "tests", "testing", "dev")
_PYTHON = r"\b(?:python[\d.]*|pytest|uv|poetry|pdm|pipenv|[gu]\w+corn|fastapi|flask)\b|\.py\b"
_NODE = r"\b(?:node|np[mx]|pnpm|yarn|bunx?|tsx|vitest|jest)\b|node_modules|\.[cm]js\b"
_GO = r"\bgo(?:testsum)?\b"
_IN_A_VENV = r'[" ]([\w.][\w./-]*)/bin/(?:python|pytest|[gu]\w+corn|fastapi|flask)'


def setup_steps(project: Path, programs: str) -> list[str]:
    """Their lines. `programs` is the text of the keys with which the suites start code."""
    is_python, is_node, is_go = (re.search(each, programs) for each in (_PYTHON, _NODE, _GO))
    is_unknown = not (is_python or is_node or is_go)  # a script or `make` may start any
    named = re.search(_IN_A_VENV, programs)
    venv = named[1] if named else None
    lines = _uses("setup-python@v7", "python-version", _python_version(project, venv))
    commands = list(_python_commands(project, venv, programs)) if is_python or is_unknown else []
    module = _nearest(project, "go.mod") if is_go or is_unknown else None
    if module:
        lines += _uses("setup-go@v6", "go-version-file", _from_top(project, module))
        commands += ["go mod download", *[GOTESTSUM] * ("gotestsum" in programs)]
    if is_node or (is_unknown and (project / "package.json").exists()):
        pin = _nearest(project, ".nvmrc", ".node-version")
        version = (
            ("node-version-file", _from_top(project, pin)) if pin else ("node-version", "lts/*")
        )
        lines += _uses("setup-node@v7", *version)
        commands += _node_commands(project, programs)
    if commands:
        lines += ["- name: Install the project", "  run: |", *(f"    {c}" for c in commands)]
        if (folder := _from_top(project, project)) != ".":
            lines.append(f"  working-directory: {json.dumps(folder, ensure_ascii=False)}")
    return lines


def _uses(action: str, key: str, value: str) -> list[str]:
    quoted = json.dumps(value, ensure_ascii=False)
    return [f"- uses: actions/{action}", "  with:", f"    {key}: {quoted}"]


def _nearest(project: Path, *names: str) -> Path | None:
    """A workspace keeps its lock and its versions above its members."""
    top = repository_of(project)
    folders = (each for each in (project, *project.parents) if each.is_relative_to(top))
    return next((f / name for f in folders for name in names if (f / name).is_file()), None)


def _from_top(project: Path, path: Path) -> str:
    return relative_name(path, repository_of(project))


def _node_commands(project: Path, programs: str) -> Iterator[str]:
    lock = _nearest(project, *_NODE_LOCKS)
    manager = re.split("[-.]", lock.name)[0].replace("package", "npm") if lock else "npm"
    if manager == "bun" or re.search(r"\bbunx?\b", programs):
        yield _BUN
    if not lock:
        yield from ["npm install"] * bool(_nearest(project, "package.json"))
    else:
        is_named = manifest_in(lock.parent).get("packageManager")
        if manager == "pnpm" and not is_named:
            yield f"npm install --global pnpm@{_pnpm_for(lock)}"
        elif manager in ("pnpm", "yarn"):
            yield _COREPACK
        install = "npm ci" if manager == "npm" else f"{manager} install"
        above = relative_name(lock.parent, project)
        yield install if above == "." else f"(cd {above} && {install})"
    scripts = mapping(manifest_in(project).get("scripts"))
    if "build" in scripts and re.search(r'\b(?:dist|build)/|"serve": .*\bstart\b', programs):
        yield f"{manager} run build"


def _pnpm_for(lock: Path) -> int:
    """The newest pnpm reads no older lock, and runs on no older Node."""
    found = re.match(r"lockfileVersion: '?(\d+)", skimmed_text(lock, MAX_DOCUMENT_BYTES))
    return {"5": 7, "6": 8}.get(found[1] if found else "", 10)


def _python_commands(project: Path, venv: str | None, programs: str) -> Iterator[str]:
    lock = _nearest(project, *_PYTHON_INSTALLERS)
    if (
        lock
        and lock.name == _SHARED_LOCK
        and "[tool.pipenv" not in skimmed_text(lock, MAX_DOCUMENT_BYTES)
    ):
        lock = None
    # `uv run` and its like look for it beside the lock.
    folder = venv or relative_name((lock.parent if lock else project) / ".venv", project)
    tool_of = {file: command.split()[0] for file, command in _PYTHON_INSTALLERS.items()}
    tools = {name for name in tool_of.values() if re.search(rf"\b{name}\W+run\b", programs)}
    tools |= {tool_of[lock.name]} if lock else set()
    yield from (shlex.join(["pipx", "install", _PACKAGES.get(n, n)]) for n in sorted(tools))
    wanted = [*_requirements(project), *["pytest"] * ("pytest" in programs)]
    if not (lock or wanted or venv):
        return
    yield f"python -m venv {folder} && source {folder}/bin/activate"
    if lock:
        yield _PYTHON_INSTALLERS[lock.name]
    elif wanted:
        yield shlex.join(["pip", "install", *wanted])
    yield f'echo "$PWD/{folder}/bin" >> "$GITHUB_PATH"'


def _requirements(project: Path) -> list[str]:
    files = ["requirements.txt", *(f"requirements-{name}.txt" for name in _FOR_TESTS)]
    if listed := [word for name in files if (project / name).exists() for word in ("-r", name)]:
        return listed
    try:
        data = tomllib.loads(skimmed_text(project / "pyproject.toml"))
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


def _python_version(project: Path, venv: str | None) -> str:
    """The one that is pinned, or else the one that the recordings are made with."""
    files = (
        _nearest(project, name) for name in (".python-version", f"{venv or '.venv'}/pyvenv.cfg")
    )
    text = "\n".join(skimmed_text(path) for path in files if path)
    found = re.search(r"(?m)^(?:version\w* = |cpython[-@]?)?(3\.\d+)", text)
    return found[1] if found else f"3.{sys.version_info.minor}"
