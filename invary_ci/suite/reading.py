"""One suite file while it is read: its keys, its cases, and the files that it refers to."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from invary_ci.base.documents import load_document
from invary_ci.base.errors import nearest
from invary_ci.base.files import is_inside, read_text, relative_name
from invary_ci.base.node import Node
from invary_ci.suite.case_files import SUFFIXES, read_case_file
from invary_ci.suite.config import PROVIDER_NAMES, SAMPLING, Project
from invary_ci.suite.model import Case, Suite
from invary_ci.suite.names import check_names
from invary_ci.suite.providers import Provider
from invary_ci.suite.shapes import (
    TEXT,
    Shape,
    about,
    either,
    fields,
    named,
    record,
    settings,
    words,
)

FILE = record({"file": about("A path in the project, relative to the suite.", TEXT)}, ["file"])
TEXT_OR_FILE = either(TEXT, FILE)
_SAMPLING = record(SAMPLING)


def case_shape(keys: dict[str, Shape]) -> Shape:
    return record({"description": TEXT, **SAMPLING, **keys})


def suite_shape(kind: str, keys: dict[str, Shape], case: Shape, needs: Sequence[str] = ()) -> Shape:
    common = {"kind": words(kind), "description": TEXT, "providers": PROVIDER_NAMES, **SAMPLING}
    cases = about("The cases by name, or a CSV or JSON Lines file.", either(named(case), FILE))
    return record({**common, **keys, "cases": cases}, ["kind", *needs, "cases"])


def case_shape_in(suite: Shape) -> Shape:
    """Of a shape that `suite_shape` made."""
    shape: Shape = suite["properties"]["cases"]["anyOf"][0]["additionalProperties"]
    return shape


class SuiteFile:
    def __init__(self, project: Project, path: Path, document: Node, shape: Shape) -> None:
        self.project = project
        self.path = path
        self.document = document
        self.given = fields(document, shape)
        self._sources: dict[str, None] = {}
        self._texts: dict[str, str] = {}
        self._sampling = project.default_sampling | settings(self.given, _SAMPLING)

    def cases(self, shape: Shape) -> Iterator[tuple[Node, dict[str, Node], dict[str, Any]]]:
        """Each case's node, its keys, and the arguments that every `Case` takes."""
        listed = self.given["cases"]
        if not listed.is_mapping or not listed.entries():
            raise listed.mismatch("a mapping of names to cases", "Write `NAME:` above each case.")
        cases = listed.entries()
        if "file" in cases and not cases["file"].is_mapping:  # or else it is a case of that name
            cases = self._cases_in(fields(listed, FILE)["file"], shape)
        check_names(cases, "case")
        for name, node in cases.items():
            given = fields(node, shape)
            place = {"line": node.line, "file": None if node.file == listed.file else node.file}
            yield (
                node,
                given,
                {"name": name, **place, **self._sampling, **settings(given, _SAMPLING)},
            )

    def _cases_in(self, node: Node, shape: Shape) -> dict[str, Node]:
        path, name = self.locate(node)
        if path.suffix.lower() not in SUFFIXES:
            raise node.error(f"`{name}` is no CSV or JSON Lines file", "Save it as .csv or .jsonl.")
        return read_case_file(read_text(path, name), name, shape["properties"])

    def suite(
        self,
        cases: Sequence[Case],
        providers: Sequence[Provider] | None = None,
        warnings: Sequence[str] = (),
    ) -> Suite:
        if providers is None:
            providers = self.project.providers_named(self.given.get("providers"), self.document)
        return Suite(
            name=self.path.stem,
            kind=self.given["kind"].text(),
            file=self.document.file,
            providers=tuple(providers),
            cases=tuple(cases),
            warnings=tuple(warnings),
            sources=tuple(self._sources),
        )

    def text(self, node: Node) -> str:
        """Text given in place, or as `{file: …}` without the line end that editors add."""
        if not node.is_mapping:
            return node.text()
        if "file" not in node.entries() and not any(nearest(k, ["file"]) for k in node.entries()):
            raise node.mismatch("text or {file: PATH}", "Put text that holds `: ` in quotes.")
        path, name = self.locate(fields(node, FILE)["file"])
        if name not in self._texts:  # many cases may share one long prompt
            self._texts[name] = read_text(path, name).removesuffix("\n")
        return self._texts[name]

    def document_at(self, node: Node) -> Node:
        return load_document(*self.locate(node))

    def locate(self, node: Node) -> tuple[Path, str]:
        """The file that the node names, and its name in messages."""
        root, written = self.project.root, node.text().replace("\\", "/")
        path = self.path.parent / written
        # .git holds the checkout's token, and whatever a suite reads is sent to a provider.
        if "\0" in written or not is_inside(path, root) or is_inside(path, root / ".git"):
            raise node.error(f"`{written}` is outside the project", "Move the file into it.")
        try:
            if path.is_file():
                self._sources[name := relative_name(path, root)] = None
                return path, name
            beside = [other.name for other in path.parent.iterdir()]
        except OSError:
            beside = []
        remedy = "Paths are relative to the suite's own folder."
        if (close := nearest(path.name, beside)) and close != path.name:
            remedy = f"Did you mean `{Path(written).with_name(close).as_posix()}`?"
        raise node.error(f"there is no file `{written}`", remedy)
