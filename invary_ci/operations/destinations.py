"""Where a report may be written: never over a file that the project or the command needs."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from invary_ci.common.errors import InvaryError
from invary_ci.common.files import is_inside
from invary_ci.project.config import Project, find_root
from invary_ci.run.suite import Suite

_SETTINGS = ("invary.yaml", "invary.yml", "invariants.yaml", "invariants.yml")
_YAML = (".yaml", ".yml")
# Of suites, worlds, cases and agents, wherever they are kept. No report has such a format.
_SOURCES = (*_YAML, ".csv", ".tsv", ".jsonl", ".ndjson", ".py", ".js", ".mjs", ".ts", ".sh")
_REPORT_START = re.compile(
    rb'\{\s*"version": ?\d+,.*?"(?:verdict|dry_run)":'
    rb'|\[(?:\]\n\Z|\n \{\n  "description": )'
    rb"|<\?xml[^>]*>\s*<testsuites"
    rb"|###? (?:\S+ )?Invary\b"
    rb"|<!doctype html>.*?<title>Invary",
    re.DOTALL,
)


def files_of(project: Project, suites: Iterable[Suite]) -> list[Path]:
    return [project.root / name for suite in suites for name in (suite.file, *suite.sources)]


def claim_destinations(
    destinations: Mapping[str, Path], root: Path, inputs: Collection[Path] = (), clear: bool = True
) -> None:
    """Refuses a destination that is needed, and removes earlier reports from the others.

    So a command that ends in an error leaves nothing to be taken for its result. `destinations`
    are keyed by the flag or input that names them. `inputs` are files, or folders of cassettes.
    """
    refusals, named = [], dict[str, str]()
    for flag, path in destinations.items():
        if _is_stream(path):
            continue
        if what := _needed_as(path, root, inputs):
            refusals.append((f"`{flag}` would write over {what}", path))
            continue
        if (twin := named.setdefault(os.path.realpath(path), flag)) != flag:
            refusals.append((f"`{twin}` and `{flag}` would write over each other", path))
        if clear and _is_report(path):
            _remove(path)
    for cause, path in refusals:
        remedy = "Give the report a path of its own, such as one in invary-reports/."
        raise InvaryError(cause, remedy, os.path.relpath(path, root if path.is_absolute() else "."))


def _is_stream(path: Path) -> bool:
    """/dev/stdout is one even while it leads to a file."""
    is_device = path.is_symlink() and path.absolute().parts[1] in ("dev", "proc")
    return str(path) == "-" or is_device or (path.exists() and not path.is_file())


def _needed_as(path: Path, root: Path, inputs: Collection[Path]) -> str | None:
    real, exists = Path(os.path.realpath(path)), path.exists()
    if exists and any(each.exists() and path.samefile(each) for each in inputs):
        return "a file that this command reads"
    suffix, is_users = real.suffix.lower(), exists and not _is_report(path)
    for project in (root, find_root(real.parent)):
        if real.name in _SETTINGS and real.parent == project.resolve():
            return "the project's settings"
        if is_inside(real, project / "suites") and (is_users or suffix in _YAML):
            return "a suite, or a file of one"
        if is_inside(real, project / "baselines") and (is_users or suffix == ".json"):
            return "a baseline"
    for folder in (root / "cassettes", find_root(real.parent) / "cassettes", *inputs):
        is_below = folder.is_dir() and is_inside(real, folder)
        if is_below and suffix == ".json" and real.parents[2:3] == (folder.resolve(),):
            return "a cassette"
    if is_users and suffix in _SOURCES and path.stat().st_size:
        return f"a {suffix} file that is no report"
    return None


def _is_report(path: Path) -> bool:
    try:
        with open(path, "rb") as stream:
            return bool(_REPORT_START.match(stream.read(4096)))
    except OSError:
        return False


def _remove(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        cause = f"holds an earlier report, which cannot be removed: {error.strerror}"
        raise InvaryError(cause, "Check the path and its permissions.", str(path)) from None
