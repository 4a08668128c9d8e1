"""A target whose inputs a contract or a canary case states. A new one subclasses `InputTarget`."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

from msgspec import to_builtins
from msgspec.structs import replace

from invary_ci.checks.replies.answers import canonical
from invary_ci.checks.replies.expectation import ExpectedCall
from invary_ci.checks.replies.expected_calls import ExpectedCalls
from invary_ci.common.node import Node
from invary_ci.common.records import digest
from invary_ci.project.reading import SuiteFile, case_shape_in, suite_shape
from invary_ci.project.references import TEXT_OR_FILE
from invary_ci.project.shapes import (
    BOOLEAN,
    NULL,
    OBJECT,
    TEXT,
    Shape,
    about,
    either,
    fields,
    one_or_more,
    record,
    settings,
    whole,
)
from invary_ci.run.suite import Target
from invary_ci.trace import Input

Turn = str | dict[str, Any]  # text, or keyword arguments

_INPUT = about(
    "Your code's input: text, or a mapping of keyword arguments.", either(TEXT_OR_FILE, OBJECT)
)
_CASE_KEYS = {
    "input": _INPUT,
    "turns": about(
        "Several inputs, given one after another to one process. The last answer counts.",
        {"type": "array", "items": _INPUT},
    ),
}
_ARGUMENTS = about("Arguments that the call must hold. It may hold more.", OBJECT)
FORBIDDEN = record(
    {"call": about("The tool that must not be called.", TEXT), "args": _ARGUMENTS}, ["call"]
)
EXPECTATION = record(
    {
        "call": about("A tool that the model must call, or null for none.", either(TEXT, NULL)),
        "args": _ARGUMENTS,
        "exact": about("Allow no other argument, and no call that is not listed.", BOOLEAN),
        "count": about("How many such calls the sample must hold.", whole(0, 100_000)),
        "never": about("Calls that must not be made.", one_or_more(either(TEXT, FORBIDDEN))),
    }
)
EXPECT = about(
    "The tool calls that the model must make. A list gives their order.", one_or_more(EXPECTATION)
)
OF_A_REQUEST = ("system", "tools", "tool_choice", "params", "messages", "stream", "then")
_EXAMPLE = "Write {call: TOOL, args: {…}}, {never: TOOL} or {call: null}."


class TextInput(Input, frozen=True, kw_only=True):
    """One with a text that a canary can edit."""

    @property
    def text(self) -> str:
        raise NotImplementedError

    def with_text(self, text: str) -> Self:
        raise NotImplementedError

    def with_tools_reordered(self) -> Iterator[tuple[str, Self]]:
        """Each with what is reordered."""
        yield from ()

    def answer_digest(self, reading: object, expected: object | None) -> str:
        """Of what a canary expects. If that is the accepted answer, it is one to this input."""
        raise NotImplementedError


class Turns(TextInput, frozen=True, kw_only=True):
    turns: tuple[Turn, ...]
    edited_argument: str = ""  # of the last turn, where that is a mapping

    @property
    def digest(self) -> str:
        return digest(canonical(self.turns))

    @property
    def expect_digest(self) -> str:
        return digest(canonical(to_builtins(self.expected_calls)))

    @property
    def text(self) -> str:
        last = self.turns[-1]
        return last if isinstance(last, str) else str(last[self.edited_argument])

    def with_text(self, text: str) -> Self:
        last = self.turns[-1]
        edited = text if isinstance(last, str) else {**last, self.edited_argument: text}
        return replace(self, turns=(*self.turns[:-1], edited))

    def answer_digest(self, reading: object, expected: object | None) -> str:
        if expected is not None:
            return digest(digest(reading, expected), repr(self.expected_calls))
        edited = digest(canonical([{"role": "user", "content": self.text}]))
        return digest(digest(reading, edited), canonical(self.turns))


class InputTarget(Target):
    """As it stands, it reads `input` or `turns`, and the code that it runs writes the requests."""

    is_application: ClassVar[bool] = True
    key: ClassVar[str]  # of a suite, which chooses this target
    shape: ClassVar[Shape]  # of that key

    def __init__(self, file: SuiteFile) -> None:
        self._file = file

    @classmethod
    def is_chosen_by(cls, file: SuiteFile) -> bool:
        return cls.key in file.given

    @classmethod
    def suite_shape(
        cls, kind: str, of_prompts: Shape, keys: dict[str, Shape], expect: Shape
    ) -> Shape:
        """A kind's shape for this target. `keys` are new to the suite and to its cases."""
        refused = about(f"Not with `{cls.key}`, since your code writes the requests.", {"not": {}})
        own, case = (
            {k: refused if k in OF_A_REQUEST else v for k, v in shape["properties"].items()}
            for shape in (of_prompts, case_shape_in(of_prompts))
        )
        case_shape = record({**case, **keys, **_CASE_KEYS, "expect": expect})
        return suite_shape(kind, {**own, **keys, cls.key: cls.shape}, case_shape, [cls.key])

    def contract_inputs(self, case: Node, own: dict[str, Node]) -> Mapping[str, Input]:
        """By variant."""
        turns = self._turns(case, own)
        expected = read_expectation(own["expect"]) if "expect" in own else None
        return {"plain": Turns(turns=turns, expected_calls=expected)}

    def canary_input(self, case: Node, own: dict[str, Node]) -> TextInput:
        turns = self._turns(case, own)
        if isinstance(last := turns[-1], str):
            return Turns(turns=turns)
        return Turns(
            turns=turns, edited_argument=_edited_argument(last, case, self._file.given | own)
        )

    def _turns(self, case: Node, own: dict[str, Node]) -> tuple[Turn, ...]:
        for node in (
            keys[key] for keys in (self._file.given, own) for key in OF_A_REQUEST if key in keys
        ):
            why = "since your code writes the requests"
            cause = f"`{node.key}` has no effect beside `{self.key}`, {why}"
            raise node.error(cause, "Remove it.")
        if ("input" in own) == ("turns" in own):
            raise case.error(f"`{case.key}` needs `input` or `turns`", "Give exactly one.")
        if "input" in own:
            return (_input(self._file, own["input"]),)
        if not own["turns"].items():
            raise own["turns"].error("`turns` is empty", "Add an input.")
        return tuple(map(self._one_of_several, own["turns"].items()))

    def _one_of_several(self, node: Node) -> Turn:
        return _input(self._file, node)


def read_expectation(node: Node) -> ExpectedCalls:
    ordered, counts, is_closed = [], [], not node.items()
    for item in node.items():
        if not item.is_mapping:
            raise item.mismatch("a call", _EXAMPLE)
        given = fields(item, EXPECTATION)
        if "call" not in given and given.keys() != {"never"}:
            raise item.error("`call` is missing", _EXAMPLE)
        if "call" in given and given["call"].is_null:
            if len(given) > 1 or len(node.items()) > 1:
                raise item.error("`call: null` expects no call at all", "Let it stand alone.")
            return ExpectedCalls(is_closed=True)
        for forbidden in given["never"].items() if "never" in given else ():
            counts.append((_forbidden(forbidden), 0))
        if "call" in given:
            own = settings(given, EXPECTATION)
            call = _call(given, own.get("exact", False))
            ordered += [call] * own.get("count", 1)
            counts += [(call, own["count"])] if "count" in own else []
            is_closed |= call.exact
    return ExpectedCalls(tuple(ordered), tuple(counts), is_closed)


def _forbidden(node: Node) -> ExpectedCall:
    if node.is_mapping:
        return _call(fields(node, FORBIDDEN), exact=False)
    if not isinstance(node.data(), str):
        raise node.mismatch("a tool's name", "Write {never: TOOL}.")
    return ExpectedCall(node.text(), {})


def _call(given: dict[str, Node], exact: bool) -> ExpectedCall:
    entries = given["args"].entries() if "args" in given else {}
    return ExpectedCall(given["call"].text(), {k: v.data() for k, v in entries.items()}, exact)


def _input(file: SuiteFile, node: Node) -> Turn:
    if isinstance(node.value, list):
        raise node.mismatch("text or a mapping", "Name the argument: `input: {NAME: […]}`.")
    if not node.is_mapping or _names_a_file(node):
        return file.text(node)
    entries = node.entries().items()
    return {key: file.text(item) if _names_a_file(item) else item.data() for key, item in entries}


def _names_a_file(node: Node) -> bool:
    return node.is_mapping and list(node.entries()) == ["file"]


def _edited_argument(arguments: dict[str, Any], case: Node, given: dict[str, Node]) -> str:
    texts = [name for name, value in arguments.items() if isinstance(value, str)]
    if not texts:
        raise case.error(f"`{case.key}` has no text to edit", "Give it an argument that is text.")
    if "edit" in given:
        return given["edit"].choice(texts)
    if len(texts) > 1:
        remedy = f"Name the one to edit, as in `edit: {texts[-1]}`."
        raise case.error(f"`{case.key}` has several arguments that are text", remedy)
    return texts[0]
