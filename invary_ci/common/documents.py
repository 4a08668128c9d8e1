"""YAML or JSON text to nodes, with limits, and with errors that name the line."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from msgspec import Struct
from msgspec.structs import replace

from invary_ci.common.errors import Conflicted, InvaryError
from invary_ci.common.files import read_text
from invary_ci.common.node import MAX_DEPTH, TOO_DEEP, Node
from invary_ci.common.text import clip

MAX_ALIAS_EXPANSION = 20_000_000  # characters that aliases may stand for, in all
MAX_VALUES = 1_000_000  # in a document, each of which becomes a node
# In JSON that is parsed whole, where `{}` takes over twenty times its size in memory.
MAX_CONTAINERS, MAX_ITEMS = 3_000_000, 12_000_000
_COUNTED_AT_ONCE = 10_000
_NODE_WEIGHT = 10  # so that aliases of empty values count too

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|[{}\[\]\n]|[^\s,:{}\[\]"]+')
_CONFLICT_MARKER = re.compile(r"^(?:<{7}|>{7})(?: |$)", re.MULTILINE)
_CONFLICT_LINE = re.compile(r"([<|=>])\1{6}(?: |$)")
_SURROGATE = re.compile("[\ud800-\udfff]")


def load_document(path: Path, name: str) -> Node:
    return parse_document(read_text(path, name), name)


def parse_document(text: str, name: str) -> Node:
    """JSON is not left to the YAML parser, which refuses tabs and surrogate pairs."""
    builder = _Builder(name)
    if name.lower().endswith(".json") and text.strip():
        parse_json(text, name)
        _feed_json(builder, text)
    elif _is_json(text, name):
        _feed_json(builder, text)
    else:
        _feed_yaml(builder, text)
    return builder.root or Node("", name, 1, plain=True)


def parse_json(text: str, name: str, remedy: str = "Mend the JSON there.", **options: Any) -> Any:
    check_json_limits(text, name)
    try:
        return json.loads(text, **options)
    except json.JSONDecodeError as error:
        cause = f"is not valid JSON: {error.msg} at column {error.colno}"
        raise _conflict(text, name, remedy) or InvaryError(
            cause, remedy, name, error.lineno
        ) from None
    except (RecursionError, ValueError):
        raise InvaryError("is nested too deeply, or holds a huge number", remedy, name) from None


def check_json_limits(text: str, name: str) -> None:
    for marks, limit in (("{[", MAX_CONTAINERS), (",", MAX_ITEMS)):
        may_have_more = len(text) > limit and sum(map(text.count, marks)) > limit
        if may_have_more and _has_more(text, marks, limit):
            what = "values" if marks == "," else "objects and lists"
            raise too_many(what, limit, name)


def too_many(what: str, limit: int, name: str, line: int | None = None) -> InvaryError:
    cause = f"holds more than the limit of {limit:,} {what}"
    return InvaryError(cause, "Split it into smaller files.", name, line)


def _has_more(text: str, marks: str, limit: int) -> bool:
    """Counts the marks outside strings, many to a match, and keeps nothing."""
    mark, string = re.escape(marks), r'"(?:[^"\\]++|\\.)*+"'
    many = re.compile(rf'(?:(?:[^"{mark}]++|{string})*+[{mark}]){{{_COUNTED_AT_ONCE}}}')
    at = 0
    for _ in range(limit // _COUNTED_AT_ONCE + 1):
        if not (match := many.match(text, at)):
            return False
        at = match.end()
    return True


def check_yaml_limits(text: str, name: str) -> None:
    """For YAML that another loader will read, with tags that only that loader knows."""
    _feed_yaml(_Builder(name), text, any_tag=True)


def _is_json(text: str, name: str) -> bool:
    check_json_limits(text, name)
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False


def _conflict(text: str, name: str, remedy: str) -> InvaryError | None:
    marker = _CONFLICT_MARKER.search(text)
    if not marker:
        return None
    line = text.count("\n", 0, marker.start()) + 1
    return Conflicted("holds merge-conflict markers", f"Resolve the conflict. {remedy}", name, line)


def conflict_sides(text: str) -> tuple[str, str]:
    """The text with each conflict resolved as ours, and as theirs."""
    ours, theirs = list[str](), list[str]()
    takers = {"<": [ours], "|": [], "=": [theirs], ">": [ours, theirs]}
    taking = takers[">"]
    for line in text.split("\n"):
        if _CONFLICT_LINE.match(line):
            taking = takers[line[0]]
        else:
            for side in taking:
                side.append(line)
    return "\n".join(ours), "\n".join(theirs)


class _Open(Struct):
    node: Node
    anchor: str | None
    size_before: int
    depth: int = 1
    key: Node | None = None
    merges: Node | None = None


class _Builder:
    def __init__(self, name: str) -> None:
        self.name = name
        self.root: Node | None = None
        self._open: list[_Open] = []
        self._anchors: dict[str, tuple[Node, int, int]] = {}
        self._size = 0
        self._expanded = 0
        self._values = 0

    def error(self, cause: str, remedy: str, line: int) -> InvaryError:
        return InvaryError(cause, remedy, self.name, line)

    def scalar(self, text: str, line: int, plain: bool, anchor: str | None = None) -> None:
        node = Node(text, self.name, line, plain)
        self._size += len(text) + _NODE_WEIGHT
        if anchor:
            self._anchors[anchor] = node, len(text) + _NODE_WEIGHT, 0
        self._attach(node, 0)

    def start(self, mapping: bool, line: int, anchor: str | None = None) -> None:
        self._check_depth(1, line)
        self._open.append(_Open(Node({} if mapping else [], self.name, line), anchor, self._size))
        self._size += _NODE_WEIGHT

    def end(self) -> None:
        done = self._open.pop()
        for source in done.merges.items() if done.merges else ():
            for key, node in source.entries().items():
                done.node.entries().setdefault(key, node)
        if done.anchor:
            self._anchors[done.anchor] = done.node, self._size - done.size_before, done.depth
        self._attach(done.node, done.depth)

    def alias(self, anchor: str, line: int) -> None:
        if anchor not in self._anchors:
            remedy = "Define the anchor above it, or quote text that starts with *."
            raise self.error(f"`*{anchor}` names no finished anchor", remedy, line)
        node, size, depth = self._anchors[anchor]
        self._size += size
        self._expanded += size
        if self._expanded > MAX_ALIAS_EXPANSION:
            cause = f"aliases expand past the limit of {MAX_ALIAS_EXPANSION:,} characters"
            raise self.error(cause, "Use fewer aliases, or set the value once for the suite.", line)
        self._check_depth(depth, line)
        self._attach(replace(node, line=line), depth)

    def _check_depth(self, more: int, line: int) -> None:
        if len(self._open) + more > MAX_DEPTH:
            raise self.error(TOO_DEEP, "Flatten it.", line)

    def _attach(self, node: Node, depth: int) -> None:
        self._values += 1
        if self._values > MAX_VALUES:
            raise too_many("values", MAX_VALUES, self.name, node.line)
        if not self._open:
            if self.root is None:
                self.root = node
            elif not node.is_null:
                raise node.error("holds a second YAML document", "Keep one document to a file.")
            return
        parent = self._open[-1]
        parent.depth = max(parent.depth, depth + 1)
        if isinstance(parent.node.value, list):
            parent.node.value.append(node)
        elif parent.key is None:
            parent.key = node
        else:
            self._set(parent, parent.key, node)
            parent.key = None

    def _set(self, parent: _Open, key: Node, node: Node) -> None:
        if not isinstance(key.value, str):
            raise key.error("a key is not text", "Put text that starts with { or [ in quotes.")
        entries = parent.node.entries()
        node.key, node.line = key.value, key.line
        if key.plain and key.value == "<<" and parent.merges is None:
            parent.merges = node
        elif key.value in entries:
            cause = (
                f"duplicate key `{clip(key.value, 60)}`, first on line {entries[key.value].line}"
            )
            raise key.error(cause, "Rename or remove one of them.")
        elif key.plain and node.plain and not node.value and re.search("[:：]", key.value):
            cause = f"`{clip(key.value, 60)}` reads as a key with no value"
            raise key.error(cause, "Write `key: value`, with an ASCII colon and a space.")
        else:
            entries[key.value] = node


def _feed_json(builder: _Builder, text: str) -> None:
    line = 1
    for match in _JSON_TOKEN.finditer(text):
        token = match[0]
        if token == "\n":
            line += 1
        elif token in "{[":
            builder.start(token == "{", line)
        elif token in "}]":
            builder.end()
        elif token[0] != '"':
            builder.scalar(token, line, plain=True)
        elif _SURROGATE.search(string := json.loads(token)):
            raise builder.error(
                "holds half of a surrogate pair", "Write the whole character.", line
            )
        else:
            builder.scalar(string, line, plain=False)


def _feed_yaml(builder: _Builder, text: str, any_tag: bool = False) -> None:
    for event in _yaml_events(text, builder.name):
        line = event.start_mark.line + 1
        tag = getattr(event, "tag", None)
        if tag and not any_tag and tag != "tag:yaml.org,2002:str":
            remedy = "Remove the tag, or quote text that starts with !."
            raise builder.error(f"the YAML tag `{tag}` is not supported", remedy, line)
        if isinstance(event, yaml.ScalarEvent):
            builder.scalar(event.value, line, not event.style and not tag, event.anchor)
        elif isinstance(event, yaml.CollectionStartEvent):
            builder.start(isinstance(event, yaml.MappingStartEvent), line, event.anchor)
        elif isinstance(event, yaml.CollectionEndEvent):
            builder.end()
        elif isinstance(event, yaml.AliasEvent):
            builder.alias(str(event.anchor), line)


def _yaml_events(text: str, name: str) -> Iterator[Any]:
    try:
        yield from yaml.parse(text, Loader=_Loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        line = mark.line + 1 if mark else 1
        if "nesting depth" in str(error.problem):  # the scanner reads ahead of our own count
            raise InvaryError(TOO_DEEP, "Flatten it.", name, line) from None
        cause = f"is not valid YAML: {error.problem}"
        if error.context_mark and error.context_mark.line + 1 != line:
            cause += f" ({error.context} from line {error.context_mark.line + 1})"
        remedy = _yaml_remedy("\n".join(text.split("\n")[max(0, line - 2) : line]))
        raise _conflict(text, name, "") or InvaryError(cause, remedy, name, line) from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        remedy = "Remove it, or write it as an escape inside double quotes."
        raise InvaryError("holds a control character", remedy, name, line) from None


def _yaml_remedy(lines: str) -> str:
    if re.search(r"^ *[\t\xa0\u3000]", lines, re.MULTILINE):
        return "Indent with plain spaces, not tabs or wide spaces."
    if re.search(r"^[\s-]*\w+：", lines, re.MULTILINE):
        return "Write an ASCII colon and a space after the key, not `：`."
    if "\\" in lines:
        return "Put text that holds backslashes in single quotes."
    return "Check the indentation, and put text that holds `: `, `#` or brackets in quotes."
