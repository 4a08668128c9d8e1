"""One suite file while it is read: its keys, its cases, and the files that it refers to."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from invary_ci.base.documents import load_document
from invary_ci.base.errors import nearest
from invary_ci.base.files import is_inside, read_bytes, read_text, relative_name
from invary_ci.base.names import check_names
from invary_ci.base.node import Node
from invary_ci.suite.config import PROVIDER_NAMES, SAMPLING, Project
from invary_ci.suite.model import Case, Suite
from invary_ci.suite.providers import Provider
from invary_ci.suite.shapes import (
    BOOLEAN,
    OBJECT,
    TEXT,
    Shape,
    about,
    either,
    fields,
    named,
    number,
    one_or_more,
    record,
    settings,
    whole,
    words,
)

if TYPE_CHECKING:
    from invary_ci.checks.assertions.assertion import Assertion
    from invary_ci.suite.assertions import AssertionReader

FILE = record({"file": about("A path in the project, relative to the suite.", TEXT)}, ["file"])
TEXT_OR_FILE = either(TEXT, FILE)
_SAMPLING = record(SAMPLING)
_TEXTS = one_or_more(TEXT)
ASSERTION = record(
    {
        "contains": about("The text holds this, or all of these.", _TEXTS),
        "not_contains": about("The text holds none of these.", _TEXTS),
        "equals": about("The text is this, but for white space around it.", TEXT),
        "one_of": about("The text equals one of these.", _TEXTS),
        "regex": about("Each pattern matches somewhere in the text.", _TEXTS),
        "not_regex": about("None of the patterns matches.", _TEXTS),
        "max_chars": about("The most characters in the text.", whole(0, 10**9)),
        "max_output_tokens": about("The most output tokens of a sample.", whole(0, 10**9)),
        "max_cost": about("The most that a sample costs, by `prices`.", number(0, 10**9)),
        "complete": about("No token limit cut a reply off.", words(True)),
        "script": about("The writing system of most letters, such as han or latin.", _TEXTS),
        "json_schema": about("The text is JSON that meets this schema, or {file: PATH}.", OBJECT),
        "json": about("The text is JSON with a value at this path, such as items[*].id.", TEXT),
        "schema": about("The schema that the value at `json` meets, or {file: PATH}.", OBJECT),
        "python": about("FILE.py:FUNCTION, which gets an invary_ci.Sample.", TEXT),
        "ignore_case": about("Compare without regard to case.", BOOLEAN),
        "ignore_width": about("Take full-width letters and signs for the usual ones.", BOOLEAN),
    }
)
_ASSERT = {"assert": about("What every sample must meet.", one_or_more(ASSERTION))}


def case_shape(keys: dict[str, Shape]) -> Shape:
    return record({"description": TEXT, **SAMPLING, **keys, **_ASSERT})


def suite_shape(kind: str, keys: dict[str, Shape], case: Shape, needs: Sequence[str] = ()) -> Shape:
    common = {"kind": words(kind), "description": TEXT, "providers": PROVIDER_NAMES, **SAMPLING}
    cases = about(
        "The cases by name, or a CSV, JSON Lines or xlsx file.", either(named(case), FILE)
    )
    return record({**common, **keys, **_ASSERT, "cases": cases}, ["kind", *needs, "cases"])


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
        shared = self._assertions(self.given)
        for name, node in cases.items():
            given = fields(node, shape)
            place = {"line": node.line, "file": None if node.file == listed.file else node.file}
            common = {"name": name, **place, **self._sampling, **settings(given, _SAMPLING)}
            if assertions := (*shared, *self._assertions(given)):
                common["assertions"] = tuple({each.name: each for each in assertions}.values())
            yield node, given, common

    def _assertions(self, given: dict[str, Node]) -> tuple[Assertion, ...]:
        return self._assertion_reader.read(given["assert"]) if "assert" in given else ()

    @cached_property
    def _assertion_reader(self) -> AssertionReader:
        from invary_ci.suite.assertions import AssertionReader

        return AssertionReader(self)

    def _cases_in(self, node: Node, shape: Shape) -> dict[str, Node]:
        from invary_ci.suite.case_files import SUFFIXES, read_case_file

        path, name = self.locate(node)
        if path.suffix.lower() not in SUFFIXES:
            remedy = "Save it as .csv, .jsonl or .xlsx."
            raise node.error(f"`{name}` is no CSV or JSON Lines file, and no workbook", remedy)
        return read_case_file(read_bytes(path, name), name, shape["properties"])

    def suite(
        self,
        cases: Sequence[Case],
        providers: Sequence[Provider] | None = None,
        warnings: Sequence[str] = (),
    ) -> Suite:
        if providers is None:
            providers = self.project.providers_named(self.given.get("providers"), self.document)
        if any(case.assertions for case in cases):
            from invary_ci.suite.assertions import refuse_unpriced

            refuse_unpriced(cases, providers)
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
