"""`kind: canary` with `app`: the edits go to the application's input."""

from typing import Any

from msgspec.structs import replace

from invary_ci.base.node import Node
from invary_ci.checks.replies.answers import NO_CALL, AnswerRule
from invary_ci.checks.replies.expectation import ExpectedCall
from invary_ci.checks.replies.expected_calls import ExpectedCalls
from invary_ci.suite import canary
from invary_ci.suite.apps.app import App, read_app
from invary_ci.suite.apps.expectations import read_expectation
from invary_ci.suite.apps.inputs import Input, read_turns
from invary_ci.suite.apps.keys import EXPECT, with_app
from invary_ci.suite.canary import CanaryCase, CanaryReader, Variant
from invary_ci.suite.model import Suite
from invary_ci.suite.prompts import Asked
from invary_ci.suite.reading import SuiteFile, case_shape_in
from invary_ci.suite.shapes import ANYTHING, TEXT, about, either
from invary_ci.suite.tools import Tools
from invary_ci.suite.variants import REORDER, Variation, read_variations

SHAPE = with_app(
    "canary",
    canary.SHAPE,
    {"edit": about("The argument that is edited, where several are text.", TEXT)},
    about("The answer. Default: the base's.", either(EXPECT, ANYTHING)),
)


class AppCanaryCase(CanaryCase, frozen=True, kw_only=True):
    """Its prompts hold one message, which is the text that is edited."""

    app: App
    turns: tuple[Input, ...]
    edited_argument: str | None  # of the last turn, where that is a mapping
    expected_calls: ExpectedCalls | None

    @property
    def runs_code(self) -> bool:
        return True

    def turns_of(self, variant: Variant) -> tuple[Input, ...]:
        text, last = variant.prompt.messages[-1]["content"], self.turns[-1]
        edited = {**last, str(self.edited_argument): text} if isinstance(last, dict) else text
        return (*self.turns[:-1], edited)


class _AppCanaryReader(CanaryReader):
    def __init__(self, file: SuiteFile) -> None:
        self.file, self._app = file, read_app(file.given["app"], file.project)

    def asked(self, case: Node, own: dict[str, Node]) -> Asked:
        given = self.file.given | own
        if "vary" in given and Variation(REORDER) in read_variations(given["vary"]):
            cause = "`order` reorders tools, and with `app` your code lists those"
            raise given["vary"].error(cause, "Remove it.")
        last = read_turns(self.file, case, own, self._app)[-1]
        text = last if isinstance(last, str) else last[_edited_argument(last, case, given)]
        return Asked([{"role": "user", "content": text}], Tools(), {})

    def rule(self, given: dict[str, Node], asked: Asked) -> AnswerRule:
        """The application's requests may have tools, though the suite has none."""
        rule = super().rule({k: v for k, v in given.items() if k != "answer"}, asked)
        if "answer" in given and not given["answer"].is_mapping:
            return replace(rule, source=given["answer"].choice(("text", "call", "tool")))
        return super().rule(given, asked)

    def expectation(
        self, node: Node, rule: AnswerRule, asked: Asked
    ) -> str | tuple[ExpectedCall, ...]:
        if rule.source in ("call", "tool"):
            return _expected_calls(node).ordered
        return super().expectation(node, rule, asked)

    def case(self, node: Node, own: dict[str, Node], **parts: Any) -> CanaryCase:
        turns, given = read_turns(self.file, node, own, self._app), self.file.given | own
        last, reads_calls = turns[-1], isinstance(parts["expect"], tuple)
        return AppCanaryCase(
            **parts,
            app=self._app,
            turns=turns,
            edited_argument=_edited_argument(last, node, given) if isinstance(last, dict) else None,
            expected_calls=_expected_calls(own["expect"]) if reads_calls else None,
        )


def read(file: SuiteFile) -> Suite:
    return replace(_AppCanaryReader(file).read(case_shape_in(SHAPE)), runs_as="app-canary")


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


def _expected_calls(node: Node) -> ExpectedCalls:
    if not isinstance(node.value, str):
        return read_expectation(node)
    if node.is_null or node.text() == NO_CALL:
        return ExpectedCalls(is_closed=True)
    return ExpectedCalls((ExpectedCall(node.text(), {}),))
