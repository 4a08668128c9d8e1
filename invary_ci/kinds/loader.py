"""The kinds of suite, and loading those of a project's suites that were asked for.

Importing this makes every built-in check known by its name.
"""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec.structs import replace

from invary_ci.agents.faults import FAULTS
from invary_ci.agents.suite.attacks import ATTACKS
from invary_ci.common.documents import load_document
from invary_ci.common.errors import InvaryError, nearest, suggest
from invary_ci.common.files import is_inside, relative_name
from invary_ci.common.node import Node
from invary_ci.kinds.canary import CANARY
from invary_ci.kinds.contract import CONTRACT
from invary_ci.kinds.tests import TESTS
from invary_ci.project.config import Project
from invary_ci.project.discovery import KIND_NAMES, suite_files, yaml_files
from invary_ci.project.invariants import check_against_tools
from invary_ci.run.suite import Kind, Suite

KINDS = {each.name: each for each in (CONTRACT, CANARY, FAULTS, ATTACKS, TESTS)}
assert tuple(KINDS) == KIND_NAMES, "a suite in a subfolder is found by the name of its kind"
DETAILS = {name: each.details for name, each in KINDS.items()}


def load_suites(project: Project, wanted: Sequence[str] = ()) -> list[Suite]:
    """`wanted` holds names, globs of names, files or folders. Empty: every suite."""
    every = suite_files(project.root / "suites")
    chosen = [path for word in wanted for path in _select(project.root, word, every)]
    paths = list(dict.fromkeys(chosen or every))
    if not paths:
        remedy = "Run `invary init`, or point to your project with -C."
        raise InvaryError("there is no suite in suites/", remedy)
    by_name: dict[str, Path] = {}
    for path in (*every, *paths):
        if (twin := by_name.setdefault(path.stem.casefold(), path)) != path:
            cause = f"has the same name as {relative_name(twin, project.root)}"
            remedy = "Rename one of them: cassettes and baselines go by a suite's file name alone."
            raise InvaryError(cause, remedy, relative_name(path, project.root))
    named = {Path(word).stem for word in wanted}
    suites = [replace(load_suite(project, path), is_named=path.stem in named) for path in paths]
    tools = {tool for s in suites for case in s.cases for tool in case.tool_schemas.items()}
    # Only with every suite at hand can an unknown tool be told from another suite's.
    # An application's tools are known only once it runs.
    all_known = set(every) <= set(paths) and not any(
        suite.target.is_application for suite in suites
    )
    check_against_tools(project.check_settings, tools, all_known)
    return suites


def load_suite(project: Project, path: Path) -> Suite:
    return read_suite(project, path, load_document(path, relative_name(path, project.root)))


def read_suite(project: Project, path: Path, document: Node) -> Suite:
    kinds = ", ".join(KINDS)
    if not document.is_mapping:
        raise document.error("is no suite", f"Begin it with `kind:` and one of {kinds}.")
    given = document.entries()
    if "kind" not in given:
        if meant := nearest("kind", given, cutoff=0.7):
            raise given[meant].error(f"unknown key `{meant}`", "Did you mean `kind`?")
        remedy = f"Add `kind:` with one of {kinds}. Other files belong in a subfolder of suites/."
        raise document.error("`kind` is missing", remedy)
    return kind_of(document).suite(project, path, document)


def kind_of(document: Node) -> Kind:
    return KINDS[document.at(["kind"]).choice(list(KINDS))]


def _in_folder(folder: Path, root: Path, every: list[Path]) -> list[Path]:
    below = [path for path in every if is_inside(path.parent, folder)]
    return below if below and is_inside(folder, root / "suites") else yaml_files(folder)


def _select(root: Path, word: str, every: list[Path]) -> list[Path]:
    found = [p for p in every if word in (p.stem, p.name) or fnmatchcase(p.stem, word)]
    found = found or [p for p in every if fnmatchcase(relative_name(p, root), word)]
    for path in () if found else (root / word, Path(word).absolute(), root / "suites" / word):
        if found := [path] if path.is_file() else _in_folder(path, root, every):
            if not is_inside(path, root):
                raise InvaryError("is outside the project", "Name its project with -C.", word)
            return [root / relative_name(each, root) for each in found]
    if not found:
        stems = [path.stem for path in every]
        remedy = suggest(Path(word).stem, stems) if every else "Run `invary init` to make some."
        raise InvaryError(f"there is no suite `{word}`", remedy)
    return found
