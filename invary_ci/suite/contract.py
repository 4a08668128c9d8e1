"""`kind: contract`."""

from collections.abc import Mapping

from invary_ci.base.node import Node
from invary_ci.checks.replies.expectation import ExpectedCall
from invary_ci.checks.replies.loop import FollowUp
from invary_ci.checks.schema import Schema
from invary_ci.suite.loops import THEN, read_steps
from invary_ci.suite.model import Case, Suite
from invary_ci.suite.prompts import (
    CASE_KEYS,
    EXPECTED_CALLS,
    SHARED_KEYS,
    Asked,
    PromptReader,
    read_expected_calls,
)
from invary_ci.suite.reading import SuiteFile, case_shape, suite_shape
from invary_ci.suite.shapes import about, words
from invary_ci.wire.formats import read_request
from invary_ci.wire.request import Prompt

_KEYS = {
    **SHARED_KEYS,
    "stream": about(
        "The variants `plain` (default), `stream`, or both.", words(False, True, "both")
    ),
}
_CASE = case_shape(
    {
        **_KEYS,
        **CASE_KEYS,
        "expect": about("The calls that must be made.", EXPECTED_CALLS),
        "then": THEN,
    }
)
SHAPE = suite_shape("contract", _KEYS, _CASE)


class ContractCase(Case, frozen=True, kw_only=True):
    asked: Asked
    variants: tuple[str, ...]
    expect: tuple[ExpectedCall, ...] | None
    steps: tuple[FollowUp, ...] = ()  # of a tool loop

    def prompt(self, stream: bool) -> Prompt:
        return Prompt(self.asked.messages, self.asked.tools.definitions, stream)

    @property
    def most_turns(self) -> int:
        return 1 + len(self.steps)

    @property
    def variant_names(self) -> tuple[str, ...]:
        return self.variants

    @property
    def tool_schemas(self) -> Mapping[str, Schema]:
        return self.asked.tools.schemas


def read(file: SuiteFile) -> Suite:
    prompts = PromptReader(file)
    cases = []
    for node, given, common in file.cases(_CASE):
        asked = prompts.read(node, given)
        if not asked.tools.definitions and ("then" in given or _must_call(asked)):
            raise node.error(f"`{node.key}` has no tools to call", "Add `tools:` to the suite.")
        expect = read_expected_calls(given["expect"], asked.tools) if "expect" in given else None
        variants = _variants(given.get("stream") or file.given.get("stream"))
        steps = read_steps(given["then"], file, asked, expect) if "then" in given else ()
        cases.append(
            ContractCase(**common, asked=asked, variants=variants, expect=expect, steps=steps)
        )
    return file.suite(cases)


def _must_call(asked: Asked) -> bool:
    demand = read_request(asked.params).tool_choice
    return demand is not None and demand.required


def _variants(node: Node | None) -> tuple[str, ...]:
    if node is None:
        return ("plain",)
    if node.text().lower() in ("true", "false", "yes", "no", "on", "off"):
        return ("stream",) if node.boolean() else ("plain",)
    node.choice(("false", "true", "both"))
    return ("plain", "stream")
