"""The GitHub workflows that `invary init` offers, and where they take the action from."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from invary_ci.common.documents import load_document
from invary_ci.common.errors import InvaryError
from invary_ci.common.files import relative_name
from invary_ci.common.git import Repository, is_blob, repository_of
from invary_ci.common.secret_rules import is_secret_name
from invary_ci.project.config import load_project
from invary_ci.project.discovery import suite_files
from invary_ci.project.providers import READY_PRESETS
from invary_ci.starter.installing import setup_steps
from invary_ci.starter.project import shipped_files
from invary_ci.starter.providers import keys_of, provider_of
from invary_ci.starter.variables import NOT_THE_PROJECTS
from invary_ci.wire.values import dig, loads, mapping, sequence, string

ACTION = re.compile(r"(?:https?://[\w.:/-]+/)?\w[\w.-]*/[\w.-]+@[\w./+-]+", re.ASCII)
# On another forge, the same owner and name may be a stranger's.
_ON_GITHUB = re.compile(
    r"(?:(?:https|ssh|git)://)?(?:[^@/]+@)?github\.com[:/]([\w-]+/[\w.-]+?)(?:\.git)?/?", re.ASCII
)
_PACKAGE = Path(__file__).parents[1]
_FILL_IN = "      # Fill in your copy of Invary's repository, and its tag or commit.\n"
_UNNAMED = "<OWNER>/<REPO>/composite@<REF>"  # nobody can register it, and so get the job's keys
_STEP = f"{_FILL_IN}      - uses: {_UNNAMED}\n        with:\n"
_KEYS = "        env:\n"
_CHECKOUT = "          persist-credentials: false\n"
# Of an application's requests, only git has the accepted ones once the cassettes are replaced.
_HISTORY = "          fetch-depth: 0 # so that a report can show how a prompt was edited\n"
_SECTIONS = ("app", "agent", "backend", "mcp", "staging")
_STARTS = ("run", "serve", "python", "interpreter", "pytest", "vitest", "jest", "reset", "ledger")


class Workflows:
    """From the suites as they are written, since a draft may not load until it is filled in."""

    def __init__(self, project: Path, keys: Iterable[str] = ()) -> None:
        """`keys` are the variables that a recording is known to need."""
        self.repository = repository_of(project)
        self._folder = project.relative_to(self.repository).as_posix()
        suites = {path: _data(path, project) for path in suite_files(project / "suites")}
        sections = [each for path in suites for each in _sections(path, suites[path], project)]
        starts = (json.dumps({k: each[k]}) for each in sections for k in _STARTS if k in each)
        programs = "\n".join(starts)
        self._setup = setup_steps(project, programs) if programs else []

        providers = dict(load_project(project).providers)
        for named in (suite.get("providers") for suite in suites.values()):
            for name in map(string, sequence(named) or [named]):
                if name in READY_PRESETS:
                    providers.setdefault(name, provider_of(name, {}))
        self.providers = list(providers.values())
        keys = [*keys, *(names[0] for each in self.providers for names in keys_of(each))]
        keys += [name for each in self.providers for name in each.header_variables.values()]
        passed = [each for section in sections for each in _passed(section)]
        # A replay starts without a key that has a default, so a pull request does not get it.
        needed = (
            name for name, has_default in passed if not (has_default and is_secret_name(name))
        )
        self.for_replays = list(dict.fromkeys(needed))
        self.for_nights = list(dict.fromkeys([*keys, *(name for name, _ in passed)]))

    def files(self, action: str | None) -> dict[str, str]:
        """Texts by path from the top of the repository."""
        step = "".join(f"      {line}\n" for line in self._setup)
        step += (
            _STEP.replace(_FILL_IN, "").replace(_UNNAMED, _composite(action)) if action else _STEP
        )
        if self._folder != ".":
            step += f"          working-directory: {json.dumps(self._folder, ensure_ascii=False)}\n"
        replay = _from_template("pull-request.yml", step, self.for_replays)
        if self._setup:
            replay = replay.replace(_CHECKOUT, _CHECKOUT + _HISTORY)
        night = _from_template("refresh.yml", step, self.for_nights)
        return {
            ".github/workflows/invary.yml": replay,
            ".github/workflows/invary-refresh.yml": night,
        }


def _composite(action: str) -> str:
    """The container action would build its image in each job, and see none of its packages."""
    return action.replace("@", "/composite@")


def _from_template(name: str, step: str, variables: Sequence[str]) -> str:
    text = shipped_files("templates")[name].partition(_KEYS)[0]
    lines = [f"          {each}: ${{{{ {_source(each)} }}}}\n" for each in variables]
    return text.replace(_STEP, step) + _KEYS * bool(lines) + "".join(lines)


def _source(name: str) -> str:
    """A setting may be private too, as a database's URL is."""
    return f"secrets.{name}" if is_secret_name(name) else f"secrets.{name} || vars.{name}"


def _data(path: Path, project: Path) -> dict[str, Any]:
    return mapping(load_document(path, relative_name(path, project)).data())


def _sections(path: Path, suite: dict[str, Any], project: Path) -> list[dict[str, Any]]:
    """The parts of a suite and of its world that can start a program."""
    named = string(dig(suite, "world", "file") or suite.get("world"))
    world = _data(path.parent / named, project) if named else {}
    parts = (mapping(document.get(key)) for document in (suite, world) for key in _SECTIONS)
    return [{key: suite[key] for key in _STARTS if key in suite}, *parts]


def _passed(section: dict[str, Any]) -> Iterator[tuple[str, bool]]:
    """Each variable that the job must give, and whether it has a default."""
    for given in (section.get("env"), section.get("headers")):
        listed = ({"env": name} for name in sequence(given) or [given])
        for each in map(mapping, given.values() if isinstance(given, dict) else listed):
            name = string(each.get("env"))
            if name.isascii() and name.isidentifier() and not NOT_THE_PROJECTS.fullmatch(name):
                yield name, "default" in each


def installed_action() -> str | None:
    """OWNER/REPO@COMMIT, if that is where this very code is on GitHub."""
    with suppress(metadata.PackageNotFoundError):
        return action_from(metadata.distribution("invary-ci").read_text("direct_url.json") or "")
    return None


def action_from(direct_url: str, package: Path = _PACKAGE) -> str | None:
    """From what the installer wrote down (PEP 610)."""
    origin = loads(direct_url)
    url, commit = string(dig(origin, "url")), string(dig(origin, "vcs_info", "commit_id"))
    if not url.startswith("file:"):
        return _named([url], commit) if commit else None
    with suppress(InvaryError, OSError):
        clone = Repository(Path(url2pathname(urlsplit(url).path)))
        commit = clone.commit(commit or "HEAD")
        files = clone.files(commit, package.name)
        # The clone may have been edited or pulled since.
        if files and all(_holds(package.parent / name, blob) for name, blob in files.items()):
            return _named(clone.remotes_with(commit), commit)
    return None


def _holds(path: Path, blob: str) -> bool:
    data = path.read_bytes()
    return is_blob(blob, data) or is_blob(blob, data.replace(b"\r\n", b"\n"))


def _named(urls: list[str], commit: str) -> str | None:
    return next(
        (f"{found[1]}@{commit}" for found in map(_ON_GITHUB.fullmatch, urls) if found), None
    )
