"""The project as the base branch has it, whoever reads it: git, or a forge."""

import hashlib
import posixpath
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from typing import Protocol

from msgspec import Struct

from invary_ci.base.files import decode
from invary_ci.gate.baseline import FOLDER, Baseline
from invary_ci.run.baseline_files import read_baseline
from invary_ci.suite.discovery import has_suite_suffix, is_suite

CONFIG_FILES = ("invary.yaml", "invary.yml")
INVARIANTS_FILES = ("invariants.yaml", "invariants.yml")


class Files(Protocol):
    """A project's files at one commit. Paths are counted from the project's root."""

    commit: str

    def listing(self, folder: str, whole: bool) -> tuple[list[str], list[str]]:
        """Its files and its subfolders. With `whole`, a listing that may be cut is an error."""

    def read(self, name: str) -> bytes: ...

    def blob(self, name: str) -> str | None:
        """Git's id of the file's content. None where there is no such file."""


class Base(Struct, frozen=True):
    baselines: Mapping[str, Baseline]  # by suite
    texts: Mapping[str, str]  # of the settings and the suites, by path from the project's root
    fetch: Callable[[str], bytes]  # any other file
    commit: str = ""
    moved_from: str | None = None  # its folder in the repository, if the branch has it elsewhere
    warnings: tuple[str, ...] = ()
    blob: Callable[[str], str | None] = lambda name: None
    renamed: Mapping[str, str] = {}  # by a suite's name, the one it had

    def suite_files(self) -> dict[str, str]:
        """By each suite's present name. Of two with one name, the one nearest the top was run."""
        deepest_first = sorted(self.texts, key=lambda name: -name.count("/"))
        files = {PurePosixPath(name).stem: name for name in deepest_first if "/" in name}
        present = {old: new for new, old in self.renamed.items()}
        return {present.get(name, name): file for name, file in files.items()}


def is_blob(blob: str, data: bytes) -> bool:
    """Whether git has this id for this content."""
    stored = b"blob %d\0%s" % (len(data), data)
    algorithm = "sha1" if len(blob) == 40 else "sha256"
    return hashlib.new(algorithm, stored, usedforsecurity=False).hexdigest() == blob


def read_base(files: Files, root: Path) -> Base:
    stored = (PurePosixPath(name) for name in _visible(files, FOLDER)[0] if name.endswith(".json"))
    baselines = {p.stem: read_baseline(_text(files, str(p)), root, p.stem) for p in stored}
    settings = (name for name in _visible(files, ".")[0] if name in CONFIG_FILES + INVARIANTS_FILES)
    texts = {name: _text(files, name) for name in settings}
    texts |= _suites(files, "suites")
    return Base(baselines, texts, files.read, files.commit, blob=files.blob)


def _suites(files: Files, folder: str, is_top: bool = True) -> dict[str, str]:
    # A subfolder may hold any number of other files, which must not stop the review.
    names, folders = _visible(files, folder, whole=is_top)
    texts = {}
    for name in filter(has_suite_suffix, names):
        data = files.read(name)
        if is_top or is_suite(data):
            texts[name] = decode(data, name)
    for name in folders:
        texts |= _suites(files, name, is_top=False)
    return texts


def _visible(files: Files, folder: str, whole: bool = True) -> list[list[str]]:
    return [
        [name for name in names if not posixpath.basename(name).startswith(".")]
        for names in files.listing(folder, whole)
    ]


def _text(files: Files, name: str) -> str:
    return decode(files.read(name), name)
