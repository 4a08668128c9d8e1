"""One suite file while it is read: its keys, its cases, and the files that it refers to."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from invary_ci.checks.assertions.assertion import Assertion
from invary_ci.common.files import read_bytes
from invary_ci.common.names import check_names
from invary_ci.common.node import Node
from invary_ci.project.assertions import ASSERTION, AssertionReader
from invary_ci.project.case_files import SUFFIXES, read_case_file
from invary_ci.project.config import PROVIDER_NAMES, SAMPLING, Project, sampling_in
from invary_ci.project.references import FILE, References
from invary_ci.project.shapes import (
    DESCRIPTION,
    Shape,
    about,
    either,
    fields,
    named,
    one_or_more,
    record,
    words,
)

_ASSERT = {
    "assert": about("Your own assertions, which every sample must meet.", one_or_more(ASSERTION))
}


def case_shape(keys: dict[str, Shape]) -> Shape:
    return record({"description": DESCRIPTION, **SAMPLING, **keys, **_ASSERT})


def suite_shape(kind: str, keys: dict[str, Shape], case: Shape, needs: Sequence[str] = ()) -> Shape:
    common = {
        "kind": words(kind),
        "description": DESCRIPTION,
        "providers": PROVIDER_NAMES,
        **SAMPLING,
    }
    cases = about(
        "The cases by name, or a CSV, JSON Lines or xlsx file.", either(named(case), FILE)
    )
    return record({**common, **keys, **_ASSERT, "cases": cases}, ["kind", *needs, "cases"])


def case_shape_in(suite: Shape) -> Shape:
    """Of a shape that `suite_shape` made."""
    shape: Shape = suite["properties"]["cases"]["anyOf"][0]["additionalProperties"]
    return shape


class SuiteFile(References):
    def __init__(self, project: Project, path: Path, document: Node, shape: Shape) -> None:
        super().__init__(project, path)
        self.document = document
        self.given, self._shape = fields(document, shape), shape
        self._assertion_reader = AssertionReader(self)
        self.sampling = project.default_sampling | sampling_in(self.given)

    def cases(self) -> Iterator[tuple[Node, dict[str, Node], dict[str, Any]]]:
        """Each case's node, its keys, and the arguments that every `Case` takes."""
        listed, shape = self.given["cases"], case_shape_in(self._shape)
        if not listed.is_mapping or not listed.entries():
            raise listed.mismatch("a mapping of names to cases", "Write `NAME:` above each case.")
        cases = listed.entries()
        if "file" in cases and not cases["file"].is_mapping:  # or else it is a case of that name
            cases = self._cases_in(listed, shape)
        check_names(cases, "case")
        shared = self._assertions(self.given)
        for name, node in cases.items():
            given = fields(node, shape)
            place = {"line": node.line, "file": None if node.file == listed.file else node.file}
            common = {"name": name, **place, **self.sampling, **sampling_in(given)}
            if assertions := (*shared, *self._assertions(given)):
                common["assertions"] = tuple({each.name: each for each in assertions}.values())
            yield node, given, common

    def _assertions(self, given: dict[str, Node]) -> tuple[Assertion, ...]:
        return self._assertion_reader.read(given["assert"]) if "assert" in given else ()

    def _cases_in(self, node: Node, shape: Shape) -> dict[str, Node]:
        path, name = self.locate(node)
        if path.suffix.lower() not in SUFFIXES:
            cause = f"`{name}` is no CSV or JSON Lines file, and no workbook"
            raise node.at(["file"]).error(cause, "Save it as .csv, .jsonl or .xlsx.")
        return read_case_file(read_bytes(path, name), name, shape["properties"])
