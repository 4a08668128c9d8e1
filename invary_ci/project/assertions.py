"""Reading `assert`. It runs none of the user's code, since a fork's suites are read too."""

import ast
import json
import re
from collections.abc import Iterable, Sequence
from functools import partial

from invary_ci.checks.assertions import rules
from invary_ci.checks.assertions.assertion import Assertion, Checker, Test, assertion_name
from invary_ci.checks.check import ASSERTION_ADVICE
from invary_ci.checks.patterns import BrokenPattern
from invary_ci.checks.schema import Schema
from invary_ci.common.errors import InvaryError, suggest
from invary_ci.common.files import read_text
from invary_ci.common.node import Node
from invary_ci.common.paths import show_path
from invary_ci.common.records import digest
from invary_ci.common.text import clip
from invary_ci.project.invariants import read_path
from invary_ci.project.providers import Provider
from invary_ci.project.references import References
from invary_ci.project.shapes import (
    BOOLEAN,
    OBJECT,
    TEXT,
    about,
    fields,
    number,
    one_or_more,
    record,
    settings,
    whole,
    words,
)
from invary_ci.project.tools import read_schema

_COMPARING = ("contains", "not_contains", "equals", "one_of", "regex", "not_regex")
_OPTIONS = {"ignore_case": _COMPARING, "ignore_width": _COMPARING, "schema": ("json",)}

Read = tuple[Test | Checker, str, object]  # the test, words for its name, and its rule


_TEXTS = one_or_more(TEXT)


ASSERTION = record(
    {
        "contains": about("The text holds this, or all of these.", _TEXTS),
        "not_contains": about("The text holds none of these.", _TEXTS),
        "equals": about("The text is this, apart from white space around it.", TEXT),
        "one_of": about("The text equals one of these.", _TEXTS),
        "regex": about("Each pattern matches somewhere in the text.", _TEXTS),
        "not_regex": about("None of the patterns matches.", _TEXTS),
        "max_chars": about("The text has at most this many characters.", whole(0, 10**9)),
        "max_output_tokens": about(
            "A sample's replies have at most this many output tokens.", whole(0, 10**9)
        ),
        "max_cost": about("A sample costs at most this.", number(0, 10**9)),
        "complete": about("No token limit cut a reply off.", words(True)),
        "script": about(
            "Most letters are of this Unicode script, such as han or latin, or of those in a list.",
            _TEXTS,
        ),
        "json_schema": about("The text is JSON that meets this schema, or {file: PATH}.", OBJECT),
        "json": about("The text is JSON with a value at this path, such as items[*].id.", TEXT),
        "schema": about("The schema that the value at `json` meets, or {file: PATH}.", OBJECT),
        "python": about(
            "Your FILE.py:FUNCTION gets an invary_ci.Sample, and fails it by `assert` or by "
            "returning False.",
            TEXT,
        ),
        "ignore_case": about("Compare without regard to case.", BOOLEAN),
        "ignore_width": about("Treat full-width letters and signs as the usual ones.", BOOLEAN),
    }
)


class AssertionReader:
    def __init__(self, file: References) -> None:
        self._file = file
        self._modules: dict[str, tuple[str, set[str]]] = {}

    def read(self, listed: Node) -> tuple[Assertion, ...]:
        return tuple(map(self._assertion, listed.items()))

    def _assertion(self, entry: Node) -> Assertion:
        if not entry.is_mapping:
            raise entry.mismatch("an assertion such as `contains: TEXT`")
        given = fields(entry, ASSERTION)
        keys = [key for key in given if key in ASSERTION_ADVICE]
        if not keys:
            raise entry.error(
                "this entry asserts nothing", f"Add one of: {', '.join(ASSERTION_ADVICE)}."
            )
        if len(keys) > 1:
            cause = f"one entry has both `{keys[0]}` and `{keys[1]}`"
            raise entry.error(cause, "Begin each assertion with a `-` of its own.")
        key, node = keys[0], given[keys[0]]
        for option, takers in _OPTIONS.items():
            if option in given and key not in takers:
                remedy = f"Remove it. It goes with: {', '.join(takers)}."
                raise given[option].error(f"`{option}` does nothing beside `{key}`", remedy)
        test, label, rule = self._test(key, node, given)
        path = read_path(node) if key == "json" else ()
        return Assertion(assertion_name(key, label, rule), key, test, node.file, node.line, path)

    def _test(self, key: str, node: Node, given: dict[str, Node]) -> Read:
        if key in _COMPARING:
            return _comparison(key, node, rules.Folding(**settings(given, ASSERTION)))
        match key:
            case "script":
                return _script(node)
            case "python":
                return self._checker(node)
            case "json_schema":
                schema, rule = self._schema(node)
                return partial(rules.json_at, (), schema), "", rule
            case "json":
                path = read_path(node)
                part, rule = self._schema(given["schema"]) if "schema" in given else (None, "")
                return (
                    partial(rules.json_at, path, part),
                    show_path(path)[2:],
                    (show_path(path), rule),
                )
            case "complete":
                if not node.boolean():
                    raise node.error("`complete: false` checks nothing", "Remove the entry.")
                return rules.complete, "", ""
        most = settings(given, ASSERTION)[key]
        return partial(getattr(rules, key), most), str(most), str(most)

    def _schema(self, node: Node) -> tuple[Schema, str]:
        node = self._file.resolved(node)
        if not node.entries():
            raise node.error("an empty schema checks nothing", "Add a keyword, such as `type`.")
        return read_schema(node), json.dumps(node.data(), sort_keys=True)

    def _checker(self, node: Node) -> Read:
        written, _, function = node.text().rpartition(":")
        if not written.endswith(".py") or not function.isidentifier():
            raise node.mismatch("a file and a function, such as `checks.py:cites_a_source`")
        path, name = self._file.locate(Node(written, node.file, node.line))
        if name not in self._modules:
            source = read_text(path, name)
            self._modules[name] = digest(source.splitlines()), _names_in(source, name)
        source_digest, names = self._modules[name]
        if not names & {function, "*"}:
            remedy = suggest(function, sorted(names)) if names else "Define it there."
            raise node.error(f"{name} has no function `{function}`", remedy)
        return Checker(name, function, source_digest), function, (name, function)


def refuse_unpriced(assertions: Iterable[Assertion], providers: Sequence[Provider]) -> None:
    """Before any call is paid for."""
    cost = next((a for a in assertions if a.key == "max_cost"), None)
    unpriced = next((each for each in providers if not each.rates([each.model], "9999")), None)
    if cost and unpriced:
        cause = (
            f"`max_cost` cannot be evaluated: the provider `{unpriced.name}` has no prices, and "
            f"none is known for `{unpriced.model}` there"
        )
        raise InvaryError(cause, rules.PRICES_REMEDY, cost.file, cost.line)


def _comparison(key: str, node: Node, fold: rules.Folding) -> Read:
    items = [node] if key == "equals" else _some(node)
    texts = [item.text() for item in items]
    test: Test
    if key in ("equals", "one_of"):
        test = partial(rules.one_of, texts, fold)
    elif "" in texts:
        raise items[texts.index("")].error("every text holds the empty text", "Write some text.")
    elif key in ("contains", "not_contains"):
        test = partial(getattr(rules, key), texts, fold)
    else:
        rule = rules.matching if key == "regex" else rules.not_regex
        test = partial(rule, [_search(item, fold) for item in items])
    ordered = sorted(set(map(rules.composed, texts)))
    is_bare = len(ordered) == 1 and fold == rules.Folding()
    return (
        test,
        ordered[0],
        ordered[0] if is_bare else (ordered, fold.ignore_case, fold.ignore_width),
    )


def _some(node: Node) -> list[Node]:
    if not node.items():
        raise node.error(f"`{node.key}` has an empty list", "Add to it, or remove the entry.")
    return node.items()


def _search(node: Node, fold: rules.Folding) -> rules.TimedPattern:
    try:
        return rules.TimedPattern(node.text(), fold)
    except BrokenPattern as error:
        raise node.error(f"`{clip(node.text())}` {error.cause}", error.remedy) from None


def _script(node: Node) -> Read:
    names = sorted({item.text().lower() for item in _some(node)})
    try:
        if all(re.fullmatch("[a-z_]+", name) for name in names):
            test = partial(rules.script, names, rules.letters_of(names))
            return test, "-".join(names), "-".join(names)
    except BrokenPattern:
        pass
    remedy = (
        "Name a Unicode script, such as latin, han (Chinese), hangul, cyrillic or arabic. "
        "For Japanese, write [han, hiragana, katakana]."
    )
    raise node.error(f"`{clip(', '.join(names))}` is no writing system", remedy)


def _names_in(source: str, file: str) -> set[str]:
    """All that the module may bind. Whether it does is known only once it runs."""
    try:
        tree = ast.parse(source, file)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        cause, line = getattr(error, "msg", error), getattr(error, "lineno", None)
        raise InvaryError(f"is not valid Python: {cause}", "Mend it.", file, line) from None
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names
