"""`kind: canary`."""

import json
from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.base.node import Node
from invary_ci.checks.replies.answers import NO_CALL, AnswerRule, canonical
from invary_ci.checks.replies.expectation import ExpectedCall
from invary_ci.suite.edits import Text, reordered_tools, show_edit
from invary_ci.suite.invariants import read_path
from invary_ci.suite.model import Case, Suite
from invary_ci.suite.prompts import (
    CASE_KEYS,
    EXPECTED_CALLS,
    SHARED_KEYS,
    Asked,
    PromptReader,
    declared_tool,
    read_expected_calls,
)
from invary_ci.suite.reading import TEXT_OR_FILE, SuiteFile, case_shape, suite_shape
from invary_ci.suite.shapes import (
    ANYTHING,
    BOOLEAN,
    TEXT,
    Shape,
    about,
    either,
    fields,
    named,
    record,
    words,
)
from invary_ci.suite.variants import (
    MAX_EDITED_LENGTH,
    PROTECT,
    REORDER,
    VARY,
    Variation,
    edited_texts,
    protected_spans,
    read_pattern,
    read_protected,
    read_variations,
)
from invary_ci.wire.request import Prompt

BASE = "base"
_DEFAULT_VARIATIONS = [Variation("case"), Variation("whitespace"), Variation("punctuation")]
_PART = record(
    {
        "regex": about("The first group that matches, or else the whole match.", TEXT),
        "json": about("A path into a reply that is JSON.", TEXT),
    }
)
_KEYS = {
    **SHARED_KEYS,
    "stream": about("Whether replies are streamed.", BOOLEAN),
    "vary": VARY,
    "protect": PROTECT,
    "answer": about(
        "What is compared. Default: the text, or with tools the call.",
        either(words("text", "call", "tool"), _PART),
    ),
    "ignore_case": about("Compare answers without regard to letter case.", BOOLEAN),
}
_CASE = case_shape(
    {
        **_KEYS,
        **CASE_KEYS,
        "expect": about("The answer. Default: the base's.", either(EXPECTED_CALLS, ANYTHING)),
        "variants": about("Your own wordings, by name.", named(TEXT_OR_FILE)),
    }
)
SHAPE = suite_shape("canary", _KEYS, _CASE)


class Variant(Struct, frozen=True):
    name: str
    prompt: Prompt
    edit: str


class CanaryCase(Case, frozen=True, kw_only=True):
    asked: Asked
    variants: tuple[Variant, ...]  # the base first
    rule: AnswerRule
    expect: str | tuple[ExpectedCall, ...] | None

    @property
    def variant_names(self) -> tuple[str, ...]:
        return tuple(variant.name for variant in self.variants)


class CanaryReader:
    """A suite with `app` reads its input and its expectations in its own way."""

    def __init__(self, file: SuiteFile) -> None:
        self.file, self._prompts = file, PromptReader(file)

    def read(self, shape: Shape) -> Suite:
        file = self.file
        shared_spans = read_protected(file.given.get("protect"))
        cases, texts, warnings = [], [], []
        for node, own, common in file.cases(shape):
            given = file.given | own
            asked = self.asked(node, own)
            base = asked.messages[_edited_message(asked, node)]["content"]
            own_spans = read_protected(own.get("protect"))
            _refuse_idle(own_spans, [base])
            spans = [
                span for item in shared_spans + own_spans for span in protected_spans(item, base)
            ]
            variants = tuple(_variants(file, node, given, asked, Text(base, tuple(spans))))
            rule = self.rule(given, asked)
            expect = self.expectation(own["expect"], rule, asked) if "expect" in own else None
            if len(variants) == 1 and expect is None and common.get("samples") == 1:
                warnings.append(
                    f"`{node.key}` in `{node.file}` has nothing to compare its one answer with. "
                    "Add `expect`, a variant, or more `samples`."
                )
            parts = {"asked": asked, "variants": variants, "rule": rule, "expect": expect}
            cases.append(self.case(node, own, **common, **parts))
            texts.append(base)
        _refuse_idle(shared_spans, texts)
        return file.suite(cases, warnings=warnings)

    def asked(self, case: Node, own: dict[str, Node]) -> Asked:
        return self._prompts.read(case, own)

    def rule(self, given: dict[str, Node], asked: Asked) -> AnswerRule:
        return _answer_rule(given, asked)

    def expectation(
        self, node: Node, rule: AnswerRule, asked: Asked
    ) -> str | tuple[ExpectedCall, ...]:
        return _expectation(node, rule, asked)

    def case(self, node: Node, own: dict[str, Node], **parts: Any) -> CanaryCase:
        return CanaryCase(**parts)


def read(file: SuiteFile) -> Suite:
    return CanaryReader(file).read(_CASE)


def _edited_message(asked: Asked, case: Node) -> int:
    users = [at for at, message in enumerate(asked.messages) if message["role"] == "user"]
    if not users or not isinstance(asked.messages[users[-1]].get("content"), str):
        remedy = "End the conversation's user turns with one whose `content` is text."
        raise case.error(f"`{case.key}` has no user text to edit", remedy)
    return users[-1]


def _refuse_idle(protected: list[Node], texts: list[str]) -> None:
    for node in protected:
        if not node.is_mapping and not any(node.text() in text for text in texts):
            remedy = "Spell it exactly as the input does."
            raise node.error(f"`protect` names `{node.text()}`, which is in no input", remedy)


def _variants(
    file: SuiteFile, case: Node, given: dict[str, Node], asked: Asked, text: Text
) -> Iterator[Variant]:
    tools = asked.tools.definitions
    base = Prompt(asked.messages, tools, "stream" in given and given["stream"].boolean())
    yield Variant(BASE, base, show_edit(text.value, text.value))
    variations = read_variations(given["vary"]) if "vary" in given else _DEFAULT_VARIATIONS
    if len(text.value) > MAX_EDITED_LENGTH and any(each.kind != REORDER for each in variations):
        cause = (
            f"`{case.key}` has more than the {MAX_EDITED_LENGTH:,} characters that can be edited"
        )
        raise case.error(cause, "Move the long part to `system` or an earlier message.")
    edited = dict(edited_texts(text, variations))
    for name, node in given["variants"].entries().items() if "variants" in given else ():
        if name == BASE or name in edited:
            raise node.error(f"`{name}` is the name of a generated variant", "Choose another.")
        edited[name] = file.text(node)
    at = _edited_message(asked, case)
    for name, content in edited.items():
        if content != text.value:
            messages = list(asked.messages)
            messages[at] = {**messages[at], "content": content}
            yield Variant(name, replace(base, messages=messages), show_edit(text.value, content))
    if Variation(REORDER) in variations:
        if not tools:
            raise given["vary"].error("`order` reorders tools, and there are none", "Add `tools:`.")
        for what, reordered in reordered_tools(tools):
            if json.dumps(reordered) != json.dumps(tools):
                prompt = replace(base, tools=reordered)
                yield Variant(f"{REORDER}:{what}", prompt, f"{what} in reverse order")


def _answer_rule(given: dict[str, Node], asked: Asked) -> AnswerRule:
    node = given.get("answer")
    ignore_case = "ignore_case" in given and given["ignore_case"].boolean()
    rule = AnswerRule("call" if asked.tools.definitions else "text", ignore_case=ignore_case)
    if node is None:
        return rule
    if not node.is_mapping:
        rule = replace(rule, source=node.choice(("text", "call", "tool")))
        if rule.source != "text" and not asked.tools.definitions:
            raise node.error(f"`answer: {rule.source}` needs tools", "Add `tools:`.")
        return rule
    part = fields(node, _PART)
    if len(part) != 1:
        raise node.error("`answer` needs `regex` or `json`", "Give exactly one of them.")
    if "regex" in part:
        return replace(rule, source="regex", pattern=read_pattern(part["regex"]))
    return replace(rule, source="json", path=read_path(part["json"]))


def _expectation(node: Node, rule: AnswerRule, asked: Asked) -> str | tuple[ExpectedCall, ...]:
    is_text = isinstance(node.value, str)
    if rule.source not in ("call", "tool"):
        as_json = rule.source == "json" and not is_text
        return rule.comparable(canonical(node.data()) if as_json else node.text())
    if not is_text:
        return read_expected_calls(node, asked.tools)
    if node.text() == NO_CALL or node.is_null:
        return ()
    return (ExpectedCall(declared_tool(node, asked.tools), {}),)
