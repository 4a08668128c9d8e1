"""Reading every file of a project, and gathering what is wrong with each."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from invary_ci.calls.cassette_file import read_cassette
from invary_ci.calls.salvage import EDITED
from invary_ci.common.errors import InvaryError
from invary_ci.common.files import relative_name
from invary_ci.gate.baseline import FOLDER
from invary_ci.kinds.loader import load_suite, load_suites
from invary_ci.project.config import load_project
from invary_ci.project.discovery import suite_files
from invary_ci.run.baseline_files import load_baseline


def validate(root: Path) -> tuple[list[InvaryError], list[str], dict[str, int]]:
    """The first error of each file, the warnings, and how many files of each kind were read."""
    project = load_project(root)
    suites = suite_files(root / "suites")
    baselines = sorted((root / FOLDER).glob("*.json"))
    cassettes = sorted((root / "cassettes").glob("*/*/*.json"))
    errors = list(_errors([partial(load_suite, project, path) for path in suites]))
    warnings: list[str] = []
    if not errors:  # what shows only with all the suites at hand
        try:
            warnings = [warning for suite in load_suites(project) for warning in suite.warnings]
        except InvaryError as error:
            errors.append(error)
    errors += _errors([partial(load_baseline, root, path.stem) for path in baselines])
    errors += _errors([partial(_check_cassette, p, relative_name(p, root)) for p in cassettes])
    counts = {"suite": len(suites), "baseline": len(baselines), "cassette": len(cassettes)}
    return list({str(error): error for error in errors}.values()), warnings, counts


def _check_cassette(path: Path, name: str) -> None:
    if read_cassette(path, name).state == "edited":
        raise InvaryError(EDITED, "`invary run` says how to go on.", name)


def _errors(loaders: list[Callable[[], object]]) -> Iterator[InvaryError]:
    for load in loaders:
        try:
            load()
        except InvaryError as error:
            yield error
