"""Adding a case to a suite's text. Nothing else in the file changes, comments included."""

import re
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from invary_ci.common.documents import parse_document
from invary_ci.common.errors import InvaryError
from invary_ci.common.files import write_text
from invary_ci.common.node import Node


class _Dumper(yaml.SafeDumper):
    """Has its own way with text."""


def _text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    # PyYAML leaves 1e3 bare, which our loader reads as a number, and mangles rare line breaks.
    needs_quotes = not text.isprintable() or re.fullmatch(r"-?[\d.]+[eE][-+]?\d+", text)
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, '"' if needs_quotes else None)


_Dumper.add_representer(str, _text)


def yaml_text(value: dict[str, Any], anchors: Mapping[int, str] | None = None) -> str:
    """`anchors` names, by their `id`, the objects that are written once and then referred to."""
    names = anchors or {}

    class Dumper(_Dumper):
        def ignore_aliases(self, data: Any) -> bool:
            return id(data) not in names

        def represent(self, data: Any) -> None:
            node = self.represent_data(data)
            self.names = {id(own): names[key] for key, own in self.represented_objects.items()}
            self.serialize(node)

        def generate_anchor(self, node: yaml.Node) -> str:
            return self.names[id(node)]

    return yaml.dump(
        value,
        Dumper=Dumper,
        allow_unicode=True,
        sort_keys=False,
        default_flow_style=None,
        width=96,
    )


def with_cases(text: str, file: str, cases_text: str) -> str:
    document = parse_document(text, file)
    cases, lines = document.entries()["cases"], text.rstrip("\n").split("\n")
    first = next(iter(cases.entries().values()))
    later = [node.line - 1 for node in document.entries().values() if node.line > cases.line]
    end = min([len(lines), *later])
    while not lines[end - 1].strip() or lines[end - 1].startswith(("#", "...")):
        end -= 1
    indent = re.split(r"[^ ]", lines[first.line - 1])[0]
    added = textwrap.indent(cases_text.rstrip("\n"), indent)
    edited = "\n".join([*lines[:end], added, *lines[end:]]) + "\n"
    if not first.is_mapping or not _only_adds(document, edited, file, cases_text):
        remedy = f"Add this under `cases:` by hand:\n{cases_text}"
        raise InvaryError("is laid out in a way that a case cannot be added to", remedy, file)
    return edited


def write_suite(path: Path, text: str) -> None:
    uses_crlf = path.exists() and b"\r\n" in path.read_bytes()
    write_text(path, text.replace("\n", "\r\n") if uses_crlf else text)


def _only_adds(document: Node, edited: str, file: str, cases_text: str) -> bool:
    wanted = document.data()
    wanted["cases"] |= parse_document(cases_text, file).data()
    try:
        return bool(parse_document(edited, file).data() == wanted)
    except InvaryError:
        return False
