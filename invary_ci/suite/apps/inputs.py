"""What a case gives the application."""

from typing import Any

from invary_ci.base.node import Node
from invary_ci.suite.apps.app import App
from invary_ci.suite.apps.keys import OF_A_REQUEST
from invary_ci.suite.reading import SuiteFile

Input = str | dict[str, Any]  # text, or keyword arguments


def read_turns(file: SuiteFile, case: Node, given: dict[str, Node], app: App) -> tuple[Input, ...]:
    for node in (keys[key] for keys in (file.given, given) for key in OF_A_REQUEST if key in keys):
        cause = f"`{node.key}` has no effect beside `app`, since your code writes the requests"
        raise node.error(cause, "Remove it.")
    if ("input" in given) == ("turns" in given):
        raise case.error(f"`{case.key}` needs `input` or `turns`", "Give exactly one.")
    if "input" in given:
        return (_input(file, given["input"]),)
    listed = given["turns"].items()
    if not listed:
        raise given["turns"].error("`turns` is empty", "Add an input.")
    turns = tuple(_input(file, node) for node in listed)
    for node, turn in zip(listed, turns, strict=True):
        if app.command and isinstance(turn, str) and "\n" in turn:
            remedy = "Remove the line break, or give a mapping, which is sent as JSON."
            raise node.error("a command gets each turn as one line", remedy)
    return turns


def _input(file: SuiteFile, node: Node) -> Input:
    if isinstance(node.value, list):
        raise node.mismatch("text or a mapping", "Name the argument: `input: {NAME: […]}`.")
    if not node.is_mapping or _names_a_file(node):
        return file.text(node)
    entries = node.entries().items()
    return {key: file.text(item) if _names_a_file(item) else item.data() for key, item in entries}


def _names_a_file(node: Node) -> bool:
    return node.is_mapping and list(node.entries()) == ["file"]
