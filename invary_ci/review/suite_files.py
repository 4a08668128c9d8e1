"""A suite's data with the content of the files that it names, since to edit one is to edit it."""

import posixpath
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from invary_ci.common.documents import parse_document
from invary_ci.common.errors import InvaryError
from invary_ci.common.files import decode
from invary_ci.common.node import Node
from invary_ci.kinds.loader import kind_of
from invary_ci.project.case_files import read_case_file
from invary_ci.project.reading import case_shape_in
from invary_ci.wire.values import dig, mapping

CONTENTS = "$contents"  # added to an assertion that refers to a file, by whose name it is shown


def whole_suite(
    document: Node | None, read: Callable[[str], bytes], sources: Collection[str]
) -> Any:
    """Elsewhere than in `sources`, `{file: …}` may be plain data, such as a tool's argument."""
    if not document or not isinstance(data := document.data(), dict):
        return None
    files, read = frozenset(sources), cache(read)

    def name_of(written: str) -> str:
        return posixpath.normpath(posixpath.join(document.file, "..", written.replace("\\", "/")))

    @cache
    def content(name: str) -> Any:
        text = decode(read(name), name)
        with suppress(InvaryError):  # an input is text, whatever its file is called
            if name.lower().endswith((".json", ".yaml", ".yml")):
                return parse_document(text, name).data()
        return text.removesuffix("\n")

    def filled(value: Any, depth: int) -> Any:
        if not isinstance(value, dict):
            return [filled(item, depth) for item in value] if isinstance(value, list) else value
        if depth and list(value) == ["file"] and (name := name_of(str(value["file"]))) in files:
            return filled(content(name), depth - 1)
        return {key: v if key == "assert" else filled(v, depth) for key, v in value.items()}

    if isinstance(written := dig(data, "cases", "file"), str):
        keys = case_shape_in(kind_of(document).shape_of(document))["properties"]
        rows = read_case_file(read(name_of(written)), name_of(written), keys)
        data["cases"] = {case: row.data() for case, row in rows.items()}
    if isinstance(written := dig(data, "world", "file") or data.get("world"), str):
        data["world"] = content(name_of(written))
    for entry in assertions_of([data, *mapping(data.get("cases")).values()]):
        checker = str(entry.get("python", "")).rpartition(":")[0]
        written = checker or dig(entry, "json_schema", "file") or dig(entry, "schema", "file")
        if isinstance(written, str):
            entry[CONTENTS] = content(name_of(written))
    return filled(data, depth=2)  # a file of messages may name the file of a text


def assertions_of(scopes: Sequence[Any]) -> Iterator[dict[str, Any]]:
    for listed in (dig(scope, "assert") for scope in scopes):
        entries = listed if isinstance(listed, list) else [listed]
        yield from (entry for entry in entries if isinstance(entry, dict))
