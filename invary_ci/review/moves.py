"""Where a project was before a branch moved it, so that a move is no first run."""

import re
from pathlib import Path

from invary_ci.base.git import Repository
from invary_ci.gate.baseline import FOLDER
from invary_ci.suite.discovery import has_suite_suffix


def former_folder(repository: Repository, commit: str, root: Path) -> str | None:
    """A folder that had baselines at `commit`, and has lost all its suites since.

    Of several, it is the one that has the most files in common with the project at `root`.
    """
    paths, deleted = repository.files(commit), repository.deleted_since(commit)
    baseline = re.compile(rf"(.*/|){FOLDER}/[^/]+\.json")
    shared: dict[str, tuple[int, int]] = {}
    for prefix in sorted({found[1] for path in paths if (found := baseline.fullmatch(path))}):
        below = [path.removeprefix(prefix) for path in paths if path.startswith(prefix)]
        suites = [name for name in below if name.startswith("suites/") and has_suite_suffix(name)]
        if suites and all(prefix + name in deleted for name in suites):
            unchanged = sum(
                (root / name).read_bytes() == repository.read(commit, prefix + name)
                for name in suites
                if (root / name).is_file()
            )
            same_names = sum((root / name).is_file() for name in below)
            shared[prefix.removesuffix("/") or "."] = unchanged, same_names
    return max(shared, key=shared.__getitem__, default=None)
