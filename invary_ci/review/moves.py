"""Where a project or a suite was before a branch moved it, so that a move is no first run."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from invary_ci.gate.baseline import FOLDER, Baseline
from invary_ci.review.base import Base, Files, read_base
from invary_ci.suite.discovery import has_suite_suffix
from invary_ci.suite.model import Suite

_BASELINE = re.compile(rf"(.*/|){FOLDER}/[^/]+\.json")


class Tree(Protocol):
    """A whole repository at the base. Paths are counted from its top."""

    def paths(self) -> Collection[str]: ...

    def deleted(self) -> Collection[str]:
        """Those that the change deletes, and not those that a sparse checkout leaves out."""

    def files_in(self, folder: str) -> Files: ...


def read_following_moves(own: Files, tree: Tree, root: Path) -> Base:
    """`own` is the base's copy of the folder `root`, where the project is now."""
    base = read_base(own, root)
    if base.baselines or not (folder := _former_folder(tree, root)):
        return base
    former, prefix = read_base(tree.files_in(folder), root), f"{folder}/".removeprefix("./")
    # A suite that stayed behind was not removed.
    texts = {
        name: text
        for name, text in former.texts.items()
        if not name.startswith("suites/") or prefix + name in tree.deleted()
    }
    return replace(former, texts=texts, moved_from=folder)


def following_renames(base: Base, names: Collection[str], suites: Sequence[Suite]) -> Base:
    """A new suite stands for the removed one with which it shares the most accepted cases.

    `names` are those of all the project's suites, selected or not.
    """
    files = base.suite_files()
    removed = {
        name: {entry.case for entry in base.baselines.get(name, Baseline()).entries.values()}
        for name in files
        if name not in names
    }
    pairs = sorted(
        (-len(cases & {case.name for case in suite.cases}), suite.name, name)
        for suite in suites
        if suite.name not in files and suite.name not in base.baselines
        for name, cases in removed.items()
    )
    baselines, renamed = dict(base.baselines), dict[str, str]()
    for shared, new, old in pairs:
        if shared and new not in renamed and old in baselines:
            baselines[new], renamed[new] = baselines.pop(old), old
    return replace(base, baselines=baselines, renamed=renamed)


def _former_folder(tree: Tree, root: Path) -> str | None:
    """A folder that had baselines, and has lost all its suites, or one that `root` has now.

    Of several, it is the one that has the most files in common with `root`.
    """
    paths, left = tree.paths(), {}
    for prefix in sorted({found[1] for path in paths if (found := _BASELINE.fullmatch(path))}):
        below = [path.removeprefix(prefix) for path in paths if path.startswith(prefix)]
        suites = [name for name in below if name.startswith("suites/") and has_suite_suffix(name)]
        gone = [name for name in suites if prefix + name in tree.deleted()]
        if gone and (gone == suites or any((root / name).is_file() for name in gone)):
            left[prefix.removesuffix("/") or "."] = gone, below

    def likeness(folder: str) -> tuple[int, int]:
        files = tree.files_in(folder)
        gone, below = ([n for n in names if (root / n).is_file()] for names in left[folder])
        return sum((root / name).read_bytes() == files.read(name) for name in gone), len(below)

    return max(left, key=likeness, default=None)
