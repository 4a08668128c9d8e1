"""The project as the base branch has it, whoever reads it, and wherever the change has moved it."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, Protocol

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.calls.cassette import Cassette
from invary_ci.calls.cassette_file import parse_cassette
from invary_ci.common.documents import load_document, parse_document
from invary_ci.common.errors import InvaryError, Refused
from invary_ci.common.files import MAX_TRAFFIC_BYTES, decode, is_inside, read_bytes
from invary_ci.common.git import is_blob
from invary_ci.common.node import Node
from invary_ci.gate.baseline import FOLDER, Baseline
from invary_ci.project.config import Project
from invary_ci.project.discovery import has_suite_suffix, is_suite
from invary_ci.report.blocks import Code, Line
from invary_ci.results.report import Weakening
from invary_ci.results.result import ResultKey
from invary_ci.run.baselines import read_baseline
from invary_ci.run.suite import Suite, Task

CONFIG_FILES = ("invary.yaml", "invary.yml")
INVARIANTS_FILES = ("invariants.yaml", "invariants.yml")


class Files(Protocol):
    """A project's files at one commit. A name is counted from its root, and a path from the top."""

    commit: str

    def listing(self, folder: str, whole: bool) -> tuple[list[str], list[str]]:
        """Its files and its subfolders. With `whole`, a listing that may be cut is an error."""

    def read(self, name: str) -> bytes: ...

    def blob(self, name: str) -> str | None:
        """Git's id of the file's content. None where there is no such file."""

    def paths(self) -> Collection[str]:
        """Of the whole repository."""

    @property
    def deleted(self) -> Collection[str]:
        """The paths that the change deletes, and not those that a sparse checkout leaves out."""

    def at(self, path: str) -> "Files":
        """Those of a project in that folder."""


class Base(Struct, frozen=True):
    baselines: Mapping[str, Baseline]  # by suite
    texts: Mapping[str, str]  # of the settings and the suites, by path from the project's root
    fetch: Callable[[str], bytes]  # any other file
    commit: str = ""
    moved_from: str | None = None  # its folder in the repository, if the branch has it elsewhere
    warnings: tuple[str, ...] = ()
    blob: Callable[[str], str | None] = lambda name: None
    renamed: Mapping[str, str] = {}  # by a suite's name, the one it had
    former_cases: Mapping[tuple[str, str], tuple[str, str]] = {}  # likewise, by suite and case
    former_cassettes: Mapping[str, str] = {}  # likewise, by path

    def cassette_for(self, name: str) -> str:
        return name if self.blob(name) else self.former_cassettes.get(name, name)

    def cassette(self, name: str) -> Cassette | None:
        """None if it is broken."""
        try:
            return parse_cassette(decode(self.fetch(name), name), name)
        except InvaryError as error:
            _raise_if_unreachable(error)
            return None

    def suite_files(self) -> dict[str, str]:
        """By each suite's present name. Of two with one name, the one nearest the top was run."""
        deepest_first = sorted(self.texts, key=lambda name: -name.count("/"))
        files = {PurePosixPath(name).stem: name for name in deepest_first if "/" in name}
        present = {old: new for new, old in self.renamed.items()}
        return {present.get(name, name): file for name, file in files.items()}


def _raise_if_unreachable(error: InvaryError) -> None:
    if isinstance(error, Refused) and error.status != 404:
        raise error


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


_BASELINE = re.compile(rf"(.*/|){FOLDER}/[^/]+\.json")


def read_following_moves(own: Files, root: Path) -> Base:
    """`own` is the base's copy of the folder `root`, where the project is now."""
    base = read_base(own, root)
    if base.baselines or not (folder := _former_folder(own, root)):
        return base
    former, prefix = read_base(own.at(folder), root), f"{folder}/".removeprefix("./")
    # A suite that stayed behind was not removed.
    texts = {
        name: text
        for name, text in former.texts.items()
        if not name.startswith("suites/") or prefix + name in own.deleted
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


def _former_folder(own: Files, root: Path) -> str | None:
    """A folder that had baselines, and has lost all its suites, or one that `root` has now.

    Of several, it is the one that has the most files in common with `root`.
    """
    paths, left = own.paths(), {}
    for prefix in sorted({found[1] for path in paths if (found := _BASELINE.fullmatch(path))}):
        below = [path.removeprefix(prefix) for path in paths if path.startswith(prefix)]
        suites = [name for name in below if name.startswith("suites/") and has_suite_suffix(name)]
        gone = [name for name in suites if prefix + name in own.deleted]
        if gone and (gone == suites or any((root / name).is_file() for name in gone)):
            left[prefix.removesuffix("/") or "."] = gone, below

    def likeness(folder: str) -> tuple[int, int]:
        files = own.at(folder)
        gone, below = ([n for n in names if (root / n).is_file()] for names in left[folder])
        return sum((root / name).read_bytes() == files.read(name) for name in gone), len(below)

    return max(left, key=likeness, default=None)


class Sides:
    def __init__(self, base: Base, project: Project) -> None:
        self.base, self.project = base, project
        self.unreadable: list[Weakening] = []
        self.old_config = data_of(self.old(*CONFIG_FILES))
        self.new_config = data_of(self.new(*CONFIG_FILES))

    def old(self, *names: str) -> Node | None:
        for name in (name for name in names if name in self.base.texts):
            with self.comparing(name):
                return parse_document(self.base.texts[name], name)
        return None

    def new(self, *names: str) -> Node | None:
        name = next((name for name in names if (self.project.root / name).exists()), None)
        return load_document(self.project.root / name, name) if name else None

    def cassette_on_both(self, task: Task) -> tuple[str, str]:
        """Its path now, and at the base. A rename may leave it where it was."""
        name = f"cassettes/{task.own_cassette}"
        old_name = self.base.cassette_for(name)
        return name if (self.project.root / name).exists() else old_name, old_name

    def edited(self, name: str, old_name: str | None = None) -> bytes | None:
        """What a file holds now, if the base has it too, with other content."""
        path = self.project.root / name
        if not path.is_file() or not (blob := self.base.blob(old_name or name)):
            return None
        data = bytes(read_bytes(path, name, MAX_TRAFFIC_BYTES))
        return None if is_blob(blob, data) else data

    def at_base(self, name: str) -> bytes:
        """Only a file that differs costs a request."""
        path = self.project.root / name
        on_both = is_inside(path, self.project.root) and path.is_file() and self.base.blob(name)
        if on_both and self.edited(name) is None:
            return bytes(read_bytes(path, name))
        return self.base.fetch(name)

    @contextmanager
    def comparing(self, file: str) -> Iterator[None]:
        """A broken file on the base is no error: this pull request may be the one that mends it."""
        try:
            yield
        except InvaryError as error:
            _raise_if_unreachable(error)
            what: Line = ["not compared, as the base branch's copy is broken: ", Code(error.cause)]
            self.unreadable.append(weakening(what, file))


def weakening(
    what: Line, file: str, line: int | None = None, result: ResultKey | None = None
) -> Weakening:
    # A backtick in a name would end its quotation, and the rest would pass for our own words.
    words = (
        each if isinstance(each, str) else each.text.replace("`", "'").join("``") for each in what
    )
    return Weakening("".join(words), file, line, result)


def data_of(document: Node | None) -> Any:
    return document.data() if document else None
